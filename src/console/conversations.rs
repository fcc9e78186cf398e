//! Conversations: their list, and one conversation's turns with their queries and runs.

use std::ops::Range;

use axum::{
    extract::{Path, Query},
    response::Response,
};
use indexmap::IndexMap;
use jiff::Timestamp;
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    answers, executions,
    layout::{Page, Section},
    links,
    visit::Visit,
    widgets::{self, Icon},
    words,
};
use crate::{
    domain::{
        Refusal,
        answer::Answer,
        ids::ConversationId,
        json::Raw,
        query_result::{QueryStatus, ResultSummary},
        record::Record,
        shorten,
    },
    service::{Execution, ExecutionFilter, Paging, Tool, TurnRefusal, TurnView},
};

const CONVERSATIONS_SHOWN: u32 = 25;
const RUNS_SHOWN: u32 = 200;
const ANSWERS_SHOWN: u32 = 200;
const COLUMNS_SHOWN: usize = 24;

#[derive(Deserialize)]
pub struct Cursor {
    cursor: Option<String>,
}

pub async fn list(visit: Visit, Query(Cursor { cursor }): Query<Cursor>) -> Response {
    visit.show(Section::Conversations, list_page(&visit, cursor.as_deref()).await).await
}

async fn list_page(Visit { service, caller, .. }: &Visit, cursor: Option<&str>) -> Result<Page, Refusal> {
    let page = service.conversations.list(caller, Paging::new(cursor, Some(CONVERSATIONS_SHOWN))?).await?;
    let mut entries = Vec::new();
    for summary in &page.items {
        let question = summary.latest_question.as_deref();
        entries.push(html! {
            li.entry.conversation {
                div.gist {
                    a.whole href=(links::conversation(&summary.id)) { (words::visible(&summary.id)) }
                    p.muted { (words::visible(&shorten::clip(question.unwrap_or("No question was recorded."), 200))) }
                }
                div.when { (words::ago(summary.used_at)) }
            }
        });
    }
    let older = page.next_cursor.map(|next| links::with_query("/conversations", &[("cursor", next)]));
    let content = html! {
        header.heading { div { h1 { "Conversations" } p.muted { "Each with its latest question, newest first." } } }
        div {
            @if entries.is_empty() {
                div.card.blank {
                    h2 { "No conversations yet" }
                    p {
                        "One begins when an application stores a query's rows, or you drop a file into the playground."
                    }
                    a.button href="/playground" { "Open the playground" }
                }
            } @else {
                ol.card.entries { @for entry in entries { (entry) } }
            }
            (widgets::pager(cursor.map(|_| "/conversations".into()), older))
        }
    };
    Ok(Page::new("Conversations", content))
}

pub async fn show(visit: Visit, Path(id): Path<ConversationId>) -> Response {
    visit.show(Section::Conversations, page(&visit, &id).await).await
}

async fn page(Visit { service, caller, .. }: &Visit, id: &ConversationId) -> Result<Page, Refusal> {
    let view = service.conversations.get(caller, id).await?;
    let filter = ExecutionFilter { conversation: Some(id.clone()), ..ExecutionFilter::default() };
    let page = service.records.list(caller, &filter, Paging::new(None, Some(RUNS_SHOWN))?).await?;
    let runs = page.items.iter().rev().map(Execution::record).collect::<Result<Vec<_>, _>>()?;
    let checked = service.answers.list(caller, id, Paging::new(None, Some(ANSWERS_SHOWN))?).await?;
    let is_in = |run: &Record, turn: &TurnView| run.turn_id.as_ref() == Some(&turn.id);
    let has_more = page.next_cursor.is_some()
        || checked.next_cursor.is_some()
        || runs.iter().any(|run| !view.turns.iter().any(|turn| is_in(run, turn)));
    let can_run = service.settings.require_tool(Tool::PythonExec).is_ok();
    let notebooks = match &service.notebooks.list(caller, Some(id), Paging::new(None, Some(2))?).await?.items[..] {
        [] => None,
        [only] => Some((links::notebook(&only.id), "Open its notebook")),
        _ => Some((links::with_query("/notebooks", &[("conversation_id", &**id)]), "See its notebooks")),
    };
    let content = html! {
        header.heading {
            div {
                nav.trail aria-label="Breadcrumb" { a href="/conversations" { "Conversations" } }
                h1 { (words::visible(id)) }
                @if let Some(labels) = &view.defaults.labels { p.context { (widgets::labels(labels)) } }
            }
            div.actions {
                @if let Some((link, name)) = notebooks { a.button href=(link) { (name) } }
                @if can_run && view.turns.last().is_some_and(|turn| !turn.results.is_empty()) {
                    a.button href=(links::with_query("/playground", &[("conversation", &**id)])) {
                        (Icon::Play) "Run code on this turn"
                    }
                }
                @if runs.iter().any(|run| run.status.is_final()) {
                    a.button href={ "/v1" (links::conversation(id)) "/package" } { (Icon::Download) "Download package" }
                }
            }
        }
        div #turns .stack data-region data-watch {
            @if has_more {
                (widgets::warning(html! {
                    "Only the latest turns, runs and answers are shown. "
                    a href=(links::search("conversation_id", id)) { "See all its executions" }
                }))
            }
            @if view.turns.is_empty() { div.card.blank { h2 { "No turn has started" } } }
            ol.turns {
                @for each in &view.turns {
                    @let runs: Vec<_> = runs.iter().filter(|run| is_in(run, each)).collect();
                    @let answers: Vec<_> = checked.items.iter().rev().filter(|answer| answer.turn_id == each.id).collect();
                    (turn(id, each, &runs, &answers, view.current_turn.as_ref() == Some(&each.id)))
                }
            }
        }
    };
    Ok(Page::new("Conversation", content))
}

fn turn(conversation: &str, turn: &TurnView, runs: &[&Record], answers: &[&Answer], is_current: bool) -> Markup {
    // Results carry no time. Each run names the calls that came before it, which is enough to put both in order.
    let (mut steps, mut placed) = (Vec::new(), 0);
    let mut refusals = turn.refusals.iter().peekable();
    // The queries in a range, and the refusals among them that came before `time`.
    let mut queries = |range: Range<usize>, time: Timestamp| {
        html! {
            @for index in range.start..=range.end {
                @let is_last = index == range.end;
                @let is_due = |next: &&TurnRefusal| next.after_results.min(turn.results.len()) <= index && (!is_last || next.at < time);
                @while let Some(next) = refusals.next_if(is_due) { (refusal(next)) }
                @if !is_last { (query(conversation, &turn.id, &turn.results[index])) }
            }
        }
    };
    let mut later_answers = answers.iter().peekable();
    for run in runs {
        steps.extend(
            std::iter::from_fn(|| later_answers.next_if(|answer| answer.created_at < run.created_at))
                .map(|answer| answers::entry(answer)),
        );
        let knew = |id: &String| run.sources.tool_call_ids.contains(id) || run.sources.missing.contains(id);
        let is_earlier = |result: &ResultSummary| result.tool_call_id.as_ref().is_some_and(knew);
        let before = turn.results.iter().rposition(is_earlier).map_or(0, |index| index + 1).max(placed);
        steps.extend([queries(placed..before, run.created_at), executions::entry(run, false)]);
        placed = before;
    }
    steps.push(queries(placed..turn.results.len(), Timestamp::MAX));
    steps.extend(later_answers.map(|answer| answers::entry(answer)));
    html! {
        li.turn.current[is_current] id=(links::turn_anchor(&turn.id)) {
            @match &turn.question {
                Some(question) => h2 { (words::visible(question)) },
                None => h2.muted { "No question was recorded" },
            }
            p.byline {
                code { (words::visible(&turn.id)) }
                @if turn.repairs > 0 { span { (words::count(turn.repairs.into(), "repair")) } }
                @if is_current { span.tag { "Current turn" } }
            }
            @if runs.is_empty() && answers.is_empty() && turn.results.is_empty() && turn.refusals.is_empty() { p.card.footnote { "No queries or runs to show." } }
            @else { ol.card.entries { @for step in steps { (step) } } }
        }
    }
}

fn refusal(refusal: &TurnRefusal) -> Markup {
    html! {
        li.entry.query {
            div { span.badge.bad { "Refused" } }
            div.gist {
                code { (refusal.code) }
                p.muted { (words::message(&refusal.detail)) }
                pre.arguments { (words::visible(&refusal.python)) }
            }
            div.when { (words::ago(refusal.at)) }
        }
    }
}

/// What the query was asked, such as its SQL.
pub fn arguments(result: &ResultSummary) -> Markup {
    let given =
        result.arguments.as_ref().and_then(|json| serde_json::from_str::<IndexMap<String, Raw>>(json.get()).ok());
    html! {
        @for (name, value) in given.iter().flatten() {
            @let text = serde_json::from_str::<String>(value.get()).unwrap_or_else(|_| value.get().into());
            pre.arguments { span.muted { (words::visible(name)) ": " } (words::visible(&text)) }
        }
    }
}

fn query(conversation: &str, turn: &str, result: &ResultSummary) -> Markup {
    let (tone, status) = match result.status {
        QueryStatus::Ok => ("quiet", "Query"),
        QueryStatus::Partial => ("warn", "Partial query"),
        QueryStatus::Pending => ("warn", "Query pending"),
        QueryStatus::Error => ("bad", "Query failed"),
        QueryStatus::Rejected => ("bad", "Rejected"),
    };
    let call = result.tool_call_id.as_deref().unwrap_or("No readable id");
    let name =
        html! { code { @if let Some(tool) = &result.tool { (words::visible(tool)) " · " } (words::visible(call)) } };
    html! {
        li.entry.query {
            div { span.badge.(tone) { (Icon::Rows) (status) } }
            div.gist {
                @if result.row_count > 0 {
                    a.whole href=(links::rows(conversation, turn, call, 0)) { (name) }
                } @else {
                    (name)
                }
                (arguments(result))
                @if let Some(error) = &result.error { p.muted { (words::visible(error)) } }
                @for warning in &result.warnings { p.muted { (words::message(warning)) } }
                (columns(result))
            }
            div.when {
                @if let Some(table) = &result.table_name { code title="Its name in SQL" { (table) } }
                @if result.status.has_rows() { span { (words::count(result.row_count, "row")) } }
                @if !result.warnings.is_empty() { span.tag.warn { (words::count(result.warnings.len() as u64, "warning")) } }
                @if result.truncated { span.tag.warn { "Truncated" } }
            }
        }
    }
}

pub fn columns(result: &ResultSummary) -> Markup {
    html! {
        p.context {
            @for column in result.columns.iter().take(COLUMNS_SHOWN) {
                span.chip { (words::visible(&column.name)) " " span.muted { (words::visible(&result.type_of(column))) } }
            }
            @if result.columns.len() > COLUMNS_SHOWN { span.muted { "and more" } }
        }
    }
}
