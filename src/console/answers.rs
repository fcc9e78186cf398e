//! A turn's checked answer, with each number linked to its source.

use maud::{Markup, html};

use super::{links, words};
use crate::domain::answer::{Answer, CheckedNumber, NumberStatus};

pub fn entry(answer: &Answer) -> Markup {
    let text: Vec<_> = answer.answer.chars().collect();
    let between =
        |start: usize, end: usize| words::visible(&String::from_iter(text.get(start..end).unwrap_or_default()));
    let ends = [0].into_iter().chain(answer.numbers.iter().map(|number| number.end));
    let flagged: Vec<_> = answer.numbers.iter().filter(|number| number.status.is_flagged()).collect();
    html! {
        li.entry.query.answer {
            div {
                @if answer.supported { span.badge.good { "Supported" } } @else { span.badge.bad { "Unsupported" } }
            }
            div.gist {
                p.said {
                    @for (number, start) in answer.numbers.iter().zip(ends) {
                        (between(start, number.start)) (marked(answer, number))
                    }
                    (between(answer.numbers.last().map_or(0, |last| last.end), text.len()))
                }
                @for number in flagged {
                    p.muted { (words::visible(&number.text)) ": " (words::visible(&explanation(number))) }
                }
                @if !answer.not_searched.is_empty() {
                    p.muted { "Not searched: " (words::message(&answer.not_searched.join("; "))) }
                }
            }
            div.when {
                (words::ago(answer.created_at))
                a href={ "/v1/answers/" (answer.id) "/receipt" } { "Receipt" }
            }
        }
    }
}

fn marked(answer: &Answer, number: &CheckedNumber) -> Markup {
    let origin = &number.origin;
    let link = match (&origin.tool_call_id, &origin.turn_id) {
        // The turn of a cited earlier table is not known here, but the execution's page links to it.
        (Some(call), Some(turn)) if origin.execution_id.is_none() || number.status == NumberStatus::Source => {
            Some(links::rows(&answer.conversation_id, turn, call, number.position.unwrap_or(0)))
        }
        (_, Some(turn)) if number.status == NumberStatus::Question => Some(format!("#{}", links::turn_anchor(turn))),
        _ => origin.execution_id.as_ref().or(number.nearest_execution_id.as_ref()).map(|id| links::execution(id)),
    };
    html! {
        mark.(number.status) title=(explanation(number)) {
            @let shown = words::visible(&number.text);
            @if let Some(link) = link { a href=(link) { (shown) } } @else { (shown) }
        }
    }
}

fn explanation(number: &CheckedNumber) -> String {
    let spot = number.spot.as_deref().unwrap_or_default();
    let nearest = number.nearest.zip(number.nearest_where.as_ref());
    let nearest = nearest.map(|(value, spot)| format!(" The nearest computed value is {value:?} ({spot})."));
    match number.status {
        NumberStatus::Computed => format!("Computed: {spot}"),
        NumberStatus::Source => format!("From the rows: {spot}"),
        NumberStatus::Question => "From the question".into(),
        NumberStatus::Earlier => format!("From an earlier turn: {spot}"),
        NumberStatus::Typed => format!("Typed into the code, not computed.{}", nearest.unwrap_or_default()),
        NumberStatus::Unsupported => format!("No source.{}", nearest.unwrap_or_default()),
    }
}
