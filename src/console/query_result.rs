//! The rows of one query result, a page at a time.

use axum::{
    extract::{Path, Query},
    response::Response,
};
use maud::html;
use serde::Deserialize;

use super::{
    conversations,
    layout::{Page, Section},
    links, values,
    visit::Visit,
    widgets, words,
};
use crate::domain::{Code, Refusal, ids::ConversationId, limits};

const ROWS_SHOWN: u64 = 100;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Place {
    turn: String,
    call: String,
    start: u32,
}

pub async fn show(visit: Visit, Path(id): Path<ConversationId>, Query(place): Query<Place>) -> Response {
    visit.show(Section::Conversations, page(&visit, &id, &place).await).await
}

async fn page(Visit { service, caller, .. }: &Visit, id: &ConversationId, place: &Place) -> Result<Page, Refusal> {
    let (view, Place { turn, call, .. }) = (service.conversations.get(caller, id).await?, place);
    let mut results = view.turns.iter().filter(|each| each.id == *turn).flat_map(|turn| &turn.results);
    let result = results.find(|result| result.tool_call_id.as_ref() == Some(call) && result.status.has_rows());
    let result = result.ok_or_else(|| Refusal::not_found("query result", call))?;
    let start = u64::from(place.start).min(result.row_count.saturating_sub(1));
    let end = (start + ROWS_SHOWN).min(result.row_count);
    let rows = service.source_rows.of_query(caller, id, result, start..end).await;
    // Other pages may still be shown.
    let rows = match rows {
        Err(refusal) if refusal.code != Code::TooLarge => return Err(refusal),
        rows => rows,
    };
    let content = html! {
        header.heading {
            div {
                nav.trail aria-label="Breadcrumb" {
                    a href="/conversations" { "Conversations" }
                    a href=(links::conversation(id)) { (words::visible(id)) }
                }
                h1 { (words::visible(result.tool.as_deref().unwrap_or("Query result"))) }
                p.byline {
                    code { (words::visible(call)) }
                    @if let Some(table) = &result.table_name { span { "Table " code { (table) } } }
                    span { (limits::size(result.bytes)) }
                    @if result.is_incomplete() { span.tag.warn { "Incomplete" } }
                }
                (conversations::arguments(result))
            }
        }
        @for warning in &result.warnings { (widgets::warning(words::message(warning))) }
        section.card.tall {
            header {
                h2 { "Rows" }
                span.muted {
                    @if end - start < result.row_count {
                        (words::grouped(start + 1)) " to " (words::grouped(end)) " of "
                    }
                    (words::count(result.row_count, "row"))
                }
            }
            @match rows {
                Ok(rows) => (values::rows("Rows", &rows)),
                Err(refusal) => (widgets::refusal(&refusal)),
            }
        }
        nav.pager aria-label="Pages" {
            @if start > 0 {
                a.button href=(links::rows(id, turn, call, start.saturating_sub(ROWS_SHOWN))) rel="prev" { "Previous" }
            }
            @if end < result.row_count { a.button href=(links::rows(id, turn, call, end)) rel="next" { "Next" } }
            @if end + ROWS_SHOWN < result.row_count {
                a.button href=(links::rows(id, turn, call, (result.row_count - 1) / ROWS_SHOWN * ROWS_SHOWN)) { "Last" }
            }
        }
    };
    Ok(Page::new("Query result", content))
}
