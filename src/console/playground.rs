//! Running code by hand: on a dropped file, on a conversation's current turn, or as an edit of an execution.
//!
//! A dropped file becomes the query result of a new conversation, so it takes the same way as an application's rows.
//! The fields that a run is sent with stand in `data-request`, for the script to add the code to.

use crate::domain::ids::{ConversationId, ExecutionId};
use axum::{
    extract::{Path, Query},
    response::{Html, IntoResponse, Response},
};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use super::{
    assets, conversations, editor,
    layout::{Page, Section},
    links, outcome, values,
    visit::{Visit, disabled_notice},
    widgets::{self, Icon},
    words,
};
use crate::{
    domain::{
        Code, Refusal,
        environment::BuildStatus,
        limits::{self, Profile},
        record::Record,
    },
    service::{EnvironmentView, Tool},
};

const ROWS_SHOWN: u64 = 10;

pub fn require_editable(visit: &Visit, record: &Record) -> Result<(), Refusal> {
    visit.service.settings.require_tool(Tool::PythonExec)?;
    match (&record.check, &record.call) {
        (Some(_), _) => Err(Code::Conflict.refuse("A pinned check runs only its pinned code, so it cannot be edited.")),
        (_, Some(_)) => Err(Code::Conflict.refuse("Only Python that was sent as `code` can be edited here.")),
        (None, None) => Ok(()),
    }
}

#[derive(Deserialize)]
pub struct Chosen {
    conversation: Option<ConversationId>,
    /// The id of a file to stage.
    file: Option<String>,
}

pub async fn show(visit: Visit, Query(chosen): Query<Chosen>) -> Response {
    visit.show(Section::Playground, page(&visit, &chosen).await).await
}

async fn page(visit: &Visit, chosen: &Chosen) -> Result<Page, Refusal> {
    let heading = html! {
        header.heading { div { h1 { "Playground" } p.muted { "Run Python on your own rows, just as a model would." } } }
    };
    if visit.service.settings.require_tool(Tool::PythonExec).is_err() {
        return Ok(Page::new("Playground", html! { (heading) (disabled_notice(visit)) }));
    }
    let environments = visit.service.environments.list().await?;
    let can_plot = |view: &EnvironmentView| {
        view.default && ["pandas", "matplotlib"].iter().all(|name| view.environment.installed.contains_key(*name))
    };
    let example = match environments.iter().any(can_plot) {
        true => include_str!("assets/example-science.txt"),
        false => include_str!("assets/example-base.txt"),
    };
    let is_usable =
        |view: &&EnvironmentView| view.environment.revision.is_some() || view.environment.status == BuildStatus::Ready;
    let inputs = html! {
        section.card aria-label="Data" {
            header {
                h2 { "Data" }
                button #example .plain.aside type="button" data-file=(assets::link("example.csv")) data-code=(example) {
                    "Use the example"
                }
            }
            label #drop .drop {
                input #file .unsighted type="file" data-limit=(visit.service.settings.limits().max_file_bytes());
                (Icon::Upload)
                span { strong { "Drop a file here" } ", or choose one" }
                span.muted {
                    "CSV, JSON, TSV, JSON Lines, xlsx, Parquet or Arrow, up to "
                    (limits::size(visit.service.settings.limits().max_rows_bytes()))
                }
            }
            (dataset(visit, chosen).await?)
            ul #assumed .footnote hidden {}
            form #reading .reading hidden {
                label.field {
                    "Reading options"
                    input name="options" placeholder="date_order=dmy&decimal=comma"
                        spellcheck="false" autocapitalize="off";
                }
                button.button { "Read again" }
            }
        }
    };
    let options = html! {
        label.field {
            "Environment"
            select name="environment" {
                option value="" { "Default" }
                @for view in environments.iter().filter(is_usable) { option { (view.environment.name) } }
            }
        }
        (limit_fields(None))
    };
    Ok(Page::new("Playground", html! { (heading) (workbench(inputs, "", options)) }))
}

/// What the code will see.
async fn dataset(Visit { service, caller, .. }: &Visit, chosen: &Chosen) -> Result<Markup, Refusal> {
    let Some(id) = &chosen.conversation else { return Ok(html! { div #dataset data-request="{}" {} }) };
    let turn = service.conversations.get(caller, id).await?.turns.pop();
    let latest = turn.as_ref().and_then(|turn| turn.results.last());
    let file = match &chosen.file {
        Some(file) => Some(service.files.download(caller, file).await?.name),
        None => None,
    };
    let has_rows = latest.is_some_and(|result| result.row_count > 0);
    let request = json!({
        "conversation_id": id,
        // Trying something out must not change the model's variables.
        "notebook": false,
        "turn_id": turn.as_ref().map(|turn| &turn.id),
        // The rows that are shown, even if the application queries again meanwhile.
        "data_ref": latest.filter(|_| has_rows).map(|result| &result.tool_call_id),
        "files": chosen.file.as_ref().map(|file| [file]),
        "require_data": has_rows || file.is_none(),
    });
    Ok(html! {
        div #dataset data-request=(request) data-has-rows[has_rows] {
            @match latest {
                Some(result) if has_rows => {
                    @let name = file.as_deref().or(result.tool.as_deref()).unwrap_or(id);
                    div.about {
                        p {
                            code { "data" } " holds " strong { (words::count(result.row_count, "row")) } " from "
                            a href=(links::conversation(id)) { (words::visible(name)) }
                            @if result.is_incomplete() {
                                " " span.tag.warn { "Incomplete" }
                            }
                        }
                        (conversations::columns(result))
                    }
                    details {
                        summary { "The first rows" }
                        (values::rows("The first rows", &service.source_rows.of_query(caller, id, result, 0..ROWS_SHOWN).await?))
                    }
                },
                _ => (widgets::warning(html! {
                    p { strong { "There are no rows, so " code { "data" } " is undefined." } }
                    @if let Some(error) = latest.and_then(|result| result.error.as_ref()) { (words::message(error)) }
                })),
            }
            @if let Some(name) = &file {
                p.footnote { "The file itself is at " code { "/workspace/" (words::visible(name)) } "." }
            }
        }
    })
}

pub async fn edit(visit: Visit, Path(id): Path<ExecutionId>) -> Response {
    visit.show(Section::Playground, edit_page(&visit, &id).await).await
}

async fn edit_page(visit: &Visit, id: &ExecutionId) -> Result<Page, Refusal> {
    let record = visit.service.records.get(&visit.caller, id).await?.record()?;
    require_editable(visit, &record)?;
    // An edit inherits its inputs, but not these.
    let request = json!({
        "edited_from": id, "return_var": record.return_var,
        "secrets": record.secrets, "network": record.network.allowed,
    });
    let inputs = html! {
        div #dataset .notice.quiet data-request=(request) {
            (Icon::Rows)
            div {
                "The edit runs on the original's rows, files and environment, with its seed, " code { (record.seed) }
                ". The original stays as it is."
                @if record.notebook.as_ref().is_some_and(|cell| cell.state.is_some()) {
                    " So does its notebook: the cells before it are run again in another sandbox, with no network."
                }
                @for (what, names) in [("secrets", &record.secrets), ("hosts", &record.network.allowed)] {
                    @if !names.is_empty() { " It is given the same " (what) ": " (names.join(", ")) "." }
                }
            }
        }
    };
    let content = html! {
        header.heading {
            div {
                nav.trail aria-label="Breadcrumb" { a href="/" { "Executions" } a href=(links::execution(id)) { (id) } }
                h1 { "Edit and run" }
            }
        }
        (workbench(inputs, &record.code, limit_fields(Some(&record))))
    };
    Ok(Page::new("Edit and run", content))
}

fn limit_fields(original: Option<&Record>) -> Markup {
    let timeout = original.map(|record| record.limits.values.timeout_seconds);
    html! {
        label.field {
            "Profile"
            select name="profile" {
                @if original.is_none() { option value="" { "Default" } }
                @for profile in [Profile::Standard, Profile::Heavy] {
                    option selected[original.is_some_and(|record| record.profile == profile)] {
                        (profile.to_string())
                    }
                }
            }
        }
        label.field {
            "Time limit (s)"
            input type="number" name="timeout_seconds" min="0" step="any" placeholder="Default" value=[timeout];
        }
    }
}

fn workbench(inputs: Markup, code: &str, options: Markup) -> Markup {
    html! {
        noscript { (widgets::warning(html! { "Running code from this page needs JavaScript." })) }
        div.workbench {
            div.stack {
                (inputs)
                (editor::form(code, options))
            }
            div.stack {
                (widgets::refusal_slot())
                div #pane .stack data-region {}
                div.blank.waiting {
                    h2 { "Results appear here" }
                    p {
                        "The rows are in " code { "data" } ". Print, set " code { "result" } ", call "
                        code { "display(frame)" } " or draw a plot."
                    }
                }
            }
        }
        script type="module" src=(assets::link("playground.js")) {}
    }
}

/// What stands beside the editor once code has been sent.
pub async fn outcome_pane(visit: Visit, Path(id): Path<ExecutionId>) -> Response {
    let pane = async {
        let execution = visit.service.records.get(&visit.caller, &id).await?;
        let record = execution.record()?;
        Ok::<_, Refusal>(html! {
            div #pane .stack data-region data-source={ (links::execution(&id)) "/outcome" } {
                div.card.byline.bar {
                    (widgets::status(record.status))
                    @if record.status.is_final() { span { (words::duration(record.metrics.wall_ms)) } }
                    a href=(links::execution(&id)) { "Open the execution" }
                    @if !record.status.is_final() { (widgets::stop_button(&id)) }
                }
                (outcome::cautions(&record))
                div.outcome { (outcome::cards(&visit, &execution, &record).await) }
            }
        })
    };
    match pane.await {
        Ok(pane) => Html(pane.into_string()).into_response(),
        Err(refusal) => Page::refused(&refusal).bare(),
    }
}
