//! The calls that a job made to the application's tools, on its execution's page.

use maud::{Markup, html};

use super::{links, visit::Visit, widgets, words};
use crate::{
    domain::record::Record,
    service::{ListedCall, Page, Paging},
};

pub async fn card(visit: &Visit, record: &Record) -> Markup {
    let Some(tools) = record.tools.as_ref().filter(|tools| tools.calls > 0) else { return html! {} };
    let listed =
        async { visit.service.tool_calls.list(&visit.caller, &record.id, Paging::new(None, Some(100))?).await };
    let Page { items, next_cursor } = match listed.await {
        Ok(page) => page,
        Err(refusal) => return widgets::refusal(&refusal),
    };
    html! {
        section.card aria-label="Tool calls" {
            header {
                h2 { "Tool calls" }
                a.aside href=(links::api(&record.id, "tool-calls")) { (words::count(tools.calls.into(), "call")) " · JSON" }
            }
            ol.items { @for call in &items { li { (entry(record, call)) } } }
            @if next_cursor.is_some() { p.footnote { "These are the first " (items.len()) ". The JSON has them all." } }
        }
    }
}

fn entry(record: &Record, call: &ListedCall) -> Markup {
    let turn = record.conversation_id.as_deref().zip(record.turn_id.as_deref());
    html! {
        code { (call.name) " " (words::visible(call.arguments.get())) }
        @if call.result.is_none() && call.row_count.is_none() { span.tag.warn { (words::caption(&call.status)) } }
        @if record.sources.partial.contains(&call.id) { span.tag.warn { "Incomplete" } }
        @if call.shortened { span.tag { "Shortened" } }
        p.muted {
            @if let Some(result) = &call.result { code { (words::visible(result.get())) } }
            @if let Some(error) = &call.error { (words::visible(error)) }
            @match (call.row_count.map(|count| words::count(count, "row")), turn) {
                (Some(rows), Some((conversation, turn))) => a href=(links::rows(conversation, turn, &call.id, 0)) { (rows) },
                (Some(rows), None) => (rows),
                (None, _) => {}
            }
        }
    }
}
