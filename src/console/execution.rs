//! The page of one execution: its heading and buttons, and its code beside its translations.

use crate::domain::ids::ExecutionId;
use axum::{extract::Path, response::Response};
use maud::{Markup, html};

use super::{
    code,
    layout::{Page, Section},
    links, outcome, playground, provenance, tool_calls,
    visit::Visit,
    widgets::{self, Icon},
    words,
};
use crate::{
    domain::{Refusal, record::Record, shorten, translation::Translation},
    service::TurnView,
};

pub async fn show(visit: Visit, Path(id): Path<ExecutionId>) -> Response {
    visit.show(Section::Executions, page(&visit, &id).await).await
}

async fn page(visit: &Visit, id: &ExecutionId) -> Result<Page, Refusal> {
    let Visit { service, caller, .. } = visit;
    let execution = service.records.get(caller, id).await?;
    let (record, translations) = (execution.record()?, service.records.translations(caller, id).await?);
    let turn = match &record.conversation_id {
        Some(conversation) => service.conversations.get(caller, conversation).await?.turns,
        None => Vec::new(),
    };
    let turn = turn.into_iter().find(|turn| Some(&turn.id) == record.turn_id.as_ref());
    let content = html! {
        (heading(visit, &record, turn.as_ref()))
        (widgets::refusal_slot())
        (verdict_slot())
        div.columns {
            div.stack {
                div #cautions .stack data-region { (outcome::cautions(&record)) }
                div #code data-region { (sources(&record, &translations)) }
                div #tool-calls data-region { (tool_calls::card(visit, &record).await) }
                div #outcome .outcome data-region { (outcome::cards(visit, &execution, &record).await) }
            }
            aside #provenance .stack data-region aria-label="Provenance and sources" {
                (provenance::cards(visit, &record, turn.as_ref()).await?)
            }
        }
    };
    Ok(Page::new(&**id, content))
}

fn heading(visit: &Visit, record: &Record, turn: Option<&TurnView>) -> Markup {
    let title = match (&record.check, turn.and_then(|turn| turn.question.as_deref())) {
        (Some(check), _) => format!("Check {}", check.name),
        (None, Some(question)) if !question.trim().is_empty() => shorten::clip(question, 200),
        _ => "Execution".into(),
    };
    html! {
        header #heading .heading data-region {
            div {
                nav.trail aria-label="Breadcrumb" {
                    @if let Some(id) = &record.conversation_id {
                        a href="/conversations" { "Conversations" }
                        a href=(links::conversation(id)) { (words::visible(id)) }
                    } @else {
                        a href="/" { "Executions" }
                    }
                }
                h1 { (words::visible(&title)) }
                p.byline {
                    (widgets::status(record.status))
                    @match record.check.as_ref().and_then(|check| check.passed) {
                        Some(true) => span.badge.good { "Check passed" },
                        Some(false) => span.badge.bad { "Check failed" },
                        None if record.check.is_some() && record.status.is_final() => {
                            span.badge.quiet { "Check has no verdict" }
                        },
                        None => {},
                    }
                    span { code { (record.id) } (widgets::copy_button("the id", &record.id)) }
                    @if let Some(cell) = &record.notebook {
                        a href=(links::with_query(&links::notebook(&cell.id), &[("until", cell.cell.to_string())])) {
                            @if cell.is_aside { "In place of cell " } @else { "Cell " } (cell.cell) " of a notebook"
                        }
                    }
                    (words::moment(record.created_at))
                }
            }
            div.actions { (actions(visit, record)) }
        }
    }
}

fn actions(visit: &Visit, record: &Record) -> Markup {
    let id = &record.id;
    if !record.status.is_final() {
        return widgets::stop_button(id);
    }
    let unavailable = |icon: Icon, name: &str, why: Refusal| {
        html! {
            button.button type="button" aria-disabled="true" title=(why.detail) data-why=(why.detail) { (icon) (name) }
        }
    };
    html! {
        @match visit.service.replays.require_replayable(record) {
            Ok(()) => button.button.primary type="button" data-replay=(links::api(id, "replay")) {
                (Icon::Replay) "Replay"
            },
            Err(why) => (unavailable(Icon::Replay, "Replay", why)),
        }
        @match playground::require_editable(visit, record) {
            Ok(()) => a.button href={ (links::execution(id)) "/edit" } { (Icon::Edit) "Edit and run" },
            Err(why) => (unavailable(Icon::Edit, "Edit and run", why)),
        }
        a.button href=(links::api(id, "package")) { (Icon::Download) "Download package" }
    }
}

/// A script shows the verdict that a replay gave, and lists the differences.
fn verdict_slot() -> Markup {
    let verdicts = [
        (
            "running",
            "busy",
            Icon::Spinner,
            "Replaying",
            "Running the same code on the same inputs, with the same seed.",
        ),
        ("identical", "good", Icon::Check, "Identical", "The replay gave the same result hash, byte for byte."),
        ("close", "warn", Icon::Check, "Close", "Only time stamps, or numbers within the tolerance, differ."),
        ("different", "bad", Icon::Cross, "Different", "The replay did not give the same answer."),
    ];
    html! {
        section #verdict aria-label="Replay" aria-live="polite" {
            @for (verdict, tone, icon, title, meaning) in verdicts {
                div.notice.(tone) data-verdict=(verdict) hidden {
                    (icon)
                    div {
                        p { strong { (title) ". " } (meaning) @if verdict != "running" { " " a { "Open the replay" } } }
                        ul.differences {}
                    }
                }
            }
        }
    }
}

fn sources(record: &Record, translations: &[Translation]) -> Markup {
    let failing = record.error.as_ref().and_then(|error| error.line);
    html! {
        section.card aria-label="Code" {
            header {
                div.tabs role="tablist" aria-label="Language" {
                    button #tab-Python type="button" role="tab" aria-selected="true" aria-controls="source-Python" {
                        @if record.is_command() { "Shell" } @else { "Python" }
                    }
                    @for name in translations.iter().map(|translation| translation.language.title()) {
                        button id={ "tab-" (name) } type="button" role="tab" aria-selected="false" tabindex="-1"
                            aria-controls={ "source-" (name) } { (name) " " span.tag { "Not run" } }
                    }
                }
            }
            div #source-Python .snippet role="tabpanel" aria-labelledby="tab-Python" {
                (code::PYTHON.listing(&record.code, failing))
                (widgets::copy_button("the code", &record.code))
            }
            @for Translation { language, code, .. } in translations {
                @let name = language.title();
                div id={ "source-" (name) } role="tabpanel" aria-labelledby={ "tab-" (name) } hidden {
                    (widgets::warning(html! {
                        strong { "Not run. " } "This " (name) " is for readers. Every result here came from the Python."
                    }))
                    div.snippet {
                        (code::grammar(*language).listing(code, None)) (widgets::copy_button("the code", code))
                    }
                }
            }
        }
    }
}
