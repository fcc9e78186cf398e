//! The list of executions, its filters, and the line that stands for one execution in any list.

use axum::{
    extract::Query,
    response::{IntoResponse, Redirect, Response},
};
use maud::{Markup, html};

use super::{
    layout::{Page, Section},
    links, outcome,
    visit::Visit,
    welcome,
    widgets::{self, Icon},
    words,
};
use crate::{
    domain::{
        Refusal,
        hash::Sha256,
        record::{Record, Status},
        shorten,
    },
    service::{Execution, ExecutionFilter},
};

const STATUSES: [Status; 6] =
    [Status::Running, Status::Waiting, Status::Queued, Status::Succeeded, Status::Failed, Status::Stopped];

/// The query string: the API's filters, and `q` from the search box.
struct Filters(Vec<(String, String)>);

impl Filters {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// A link to the first page, without the filters that `dropped` picks and with `added`.
    fn link(&self, dropped: impl Fn(&str, &str) -> bool, added: Option<(&str, &str)>) -> String {
        let pairs = self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let kept = pairs.filter(|pair| pair.0 != "cursor" && !dropped(pair.0, pair.1) && Some(*pair) != added);
        links::with_query("/", &kept.chain(added).collect::<Vec<_>>())
    }

    fn with_status(&self, status: Option<&str>) -> String {
        self.link(|name, _| name == "status", status.map(|status| ("status", status)))
    }

    /// Those that have no control of their own.
    fn chips(&self) -> impl Iterator<Item = &(String, String)> {
        self.0.iter().filter(|(name, _)| !["status", "since", "until", "cursor"].contains(&name.as_str()))
    }
}

pub async fn list(visit: Visit, Query(mut parameters): Query<Vec<(String, String)>>) -> Response {
    parameters.retain(|(_, value)| !value.trim().is_empty());
    let filters = Filters(parameters);
    match filters.get("q") {
        Some(text) => Redirect::to(&search(&visit, &filters, text.trim()).await).into_response(),
        None => visit.show(Section::Executions, page(&visit, &filters).await).await,
    }
}

/// Where the text of the search box leads, by what it names.
async fn search(Visit { service, caller, .. }: &Visit, filters: &Filters, text: &str) -> String {
    let filter = match text {
        _ if service.conversations.get(caller, &text.into()).await.is_ok() => "conversation_id",
        _ if text.parse::<Sha256>().is_ok() => "hash",
        _ if text.contains('=') => "label",
        _ if text.starts_with("ex_") => return links::execution(text),
        _ => "conversation_id",
    };
    filters.link(|name, _| name == "q" || (name == filter && name != "label"), Some((filter, text)))
}

async fn page(visit: &Visit, filters: &Filters) -> Result<Page, Refusal> {
    let (found, status) = match ExecutionFilter::parse(&filters.0) {
        Err(refusal) => (widgets::refusal(&refusal), refusal.status),
        Ok((filter, paging)) => {
            let page = visit.service.records.list(&visit.caller, &filter, paging).await?;
            if page.items.is_empty() && filters.0.is_empty() {
                return Ok(Page::new(
                    "Welcome",
                    html! { div #executions data-region data-watch { (welcome::steps(visit)) } },
                ));
            }
            let records = page.items.iter().map(Execution::record).collect::<Result<Vec<_>, _>>()?;
            (matches(filters, &records, page.next_cursor.as_deref()), 200)
        }
    };
    let content = html! {
        div #executions data-region data-watch[status == 200 && filters.get("cursor").is_none()] {
            header.heading { div { h1 { "Executions" } p.muted { "Every run of code, newest first." } } }
            (controls(filters))
            div #matches data-region { (found) }
        }
    };
    Ok(Page::new("Executions", content).with_status(status))
}

fn controls(filters: &Filters) -> Markup {
    let status = filters.get("status");
    html! {
        form.filters method="get" action="/" role="search" {
            @for (name, value) in filters.chips() { input type="hidden" name=(name) value=(value); }
            @if let Some(status) = status { input type="hidden" name="status" value=(status); }
            label.field.search {
                "Find"
                span { (Icon::Search) input type="search" name="q" spellcheck="false" autocapitalize="off"
                    placeholder="Id, conversation, hash or label=value"; }
            }
            @for (name, label) in [("since", "From (UTC)"), ("until", "Before (UTC)")] {
                @let value = filters.get(name);
                // A date field would silently drop a time that came in a link.
                @let kind = if value.is_none_or(|value| value.len() == 10) { "date" } else { "text" };
                label.field { (label) input type=(kind) name=(name) value=[value]; }
            }
            button.button { "Filter" }
        }
        div.facets {
            nav.segments aria-label="Status" {
                a href=(filters.with_status(None)) aria-current=[status.is_none().then_some("true")] { "All" }
                @for choice in STATUSES {
                    @let name = choice.to_string();
                    a href=(filters.with_status(Some(&name))) aria-current=[(status == Some(&name)).then_some("true")] {
                        (words::caption(&choice))
                    }
                }
            }
            @for (name, value) in filters.chips() {
                a.chip.active href=(filters.link(|n, v| n == name && v == value, None)) {
                    span.unsighted { "Remove the filter " }
                    span.muted { (name.trim_end_matches("_id").replace('_', " ")) }
                    " " (words::visible(value)) (Icon::Cross)
                }
            }
        }
    }
}

fn matches(filters: &Filters, records: &[Record], next: Option<&str>) -> Markup {
    let newest = filters.get("cursor").map(|_| filters.link(|_, _| false, None));
    let older = next.map(|cursor| filters.link(|_, _| false, Some(("cursor", cursor))));
    html! {
        @if records.is_empty() {
            div.card.blank { h2 { "No execution matches" } a.button href="/" { "Clear the filters" } }
        } @else {
            ol.card.entries { @for record in records { (entry(record, true)) } }
        }
        (widgets::pager(newest, older))
    }
}

/// With `context`, it also names the conversation and the labels.
pub fn entry(record: &Record, context: bool) -> Markup {
    html! {
        li.entry.run {
            div { (widgets::status(record.status)) }
            div.gist {
                a.whole href=(links::execution(&record.id)) { code { (words::visible(&opening(&record.code))) } }
                p.muted {
                    @if let Some(cell) = &record.notebook { span.tag { "Cell " (cell.cell) } }
                    @if record.notebook.as_ref().is_some_and(|cell| !cell.earlier.is_empty()) {
                        span.tag.warn { "Earlier rows" }
                    }
                    @if record.replay_of.is_some() { span.tag { "Replay" } }
                    @if record.edited_from.is_some() { span.tag { "Edit" } }
                    @if let Some(check) = &record.check { span.tag { "Check " (check.name) } }
                    @if record.sources.incomplete { span.tag.warn { "Incomplete data" } }
                    (words::visible(&ending(record)))
                }
            }
            div.context {
                @if context {
                    @if let Some(id) = &record.conversation_id {
                        a.chip.active href=(links::conversation(id)) title="Conversation" { (words::visible(id)) }
                    }
                    (widgets::labels(&record.labels))
                }
            }
            div.when {
                (words::ago(record.created_at))
                @if record.status.is_final() { span.muted { (words::duration(record.metrics.wall_ms)) } }
            }
        }
    }
}

/// The first line that tells one script from another.
fn opening(code: &str) -> String {
    let mut lines = code.lines().map(str::trim).filter(|line| !line.is_empty());
    let telling = lines.clone().find(|line| !["import ", "from ", "```"].iter().any(|start| line.starts_with(start)));
    shorten::clip(telling.or_else(|| lines.next()).unwrap_or_default(), 160)
}

/// What came of it. A result is given whole or not at all, since half a number is a wrong one.
fn ending(record: &Record) -> String {
    if let Some(error) = &record.error {
        let kind = error.class.clone().unwrap_or_else(|| words::caption(&error.kind));
        return shorten::clip(format!("{kind}: {}", error.message).trim_end_matches([':', ' ']), 160);
    }
    let result = outcome::own_result(record).map(|result| match result.get() {
        json if json.len() <= 60 => format!("→\u{A0}{json}"),
        _ => "A result".into(),
    });
    let made = [(record.tables.len(), "table"), (record.figures.len(), "figure"), (record.files.len(), "file")];
    let made =
        made.into_iter().filter(|(number, _)| *number > 0).map(|(number, noun)| words::count(number as u64, noun));
    match result.into_iter().chain(made).collect::<Vec<_>>() {
        _ if !record.status.is_final() => "Not finished yet".into(),
        parts if parts.is_empty() && record.stdout.is_empty() && record.stderr.is_empty() => "No output".into(),
        parts if parts.is_empty() => "Printed output".into(),
        parts => parts.join(" · "),
    }
}
