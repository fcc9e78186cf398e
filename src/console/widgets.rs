//! The small pieces that several pages are made of.

use maud::{Markup, Render, html};

use super::{links, words};
use crate::domain::{Refusal, record::Status, request::Labels};

#[derive(Clone, Copy)]
pub enum Icon {
    Tally,
    Check,
    Cross,
    Clock,
    Spinner,
    Stop,
    Play,
    Replay,
    Edit,
    Download,
    Upload,
    Copy,
    Search,
    Warning,
    Rows,
    File,
}

impl Render for Icon {
    fn render(&self) -> Markup {
        let outline = match self {
            Self::Tally => "M3.5 3v10M6.5 3v10M9.5 3v10M12.5 3v10M1.5 11l13-6",
            Self::Check => "M3.5 8.5l3 3 6-7",
            Self::Cross => "M4.5 4.5l7 7M11.5 4.5l-7 7",
            Self::Clock => "M8 2.5a5.5 5.5 0 1 0 0 11a5.5 5.5 0 0 0 0-11M8 5v3l2 1.5",
            Self::Spinner => "M8 2.5a5.5 5.5 0 1 0 5.5 5.5",
            Self::Stop => "M4.5 4.5h7v7h-7z",
            Self::Play => "M5 3l8 5-8 5z",
            Self::Replay => "M3 6a5.3 5.3 0 1 1 0 4M2.5 2.5V6.2H6.2",
            Self::Edit => "M2.5 13.5l.8-3.3 7.7-7.7 2.5 2.5-7.7 7.7zM9.5 4l2.5 2.5",
            Self::Download => "M8 2.5v8M4.5 7l3.5 3.5L11.5 7M3 13.5h10",
            Self::Upload => "M8 10.5v-8M4.5 6L8 2.5 11.5 6M3 13.5h10",
            Self::Copy => "M6 6h7.5v7.5H6zM3.5 10h-1V2.5H10v1",
            Self::Search => "M7 2.5a4.5 4.5 0 1 0 0 9a4.5 4.5 0 0 0 0-9M10.5 10.5l3 3",
            Self::Warning => "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1",
            Self::Rows => "M2.5 3h11v10h-11zM2.5 6.5h11M6.5 6.5V13",
            Self::File => "M3.5 2h5.5l3.5 3.5V14h-9zM9 2v3.5h3.5",
        };
        let fill = matches!(self, Self::Stop | Self::Play).then_some("currentColor");
        html! { svg.icon viewBox="0 0 16 16" aria-hidden="true" { path d=(outline) fill=[fill] {} } }
    }
}

/// Colour is never the only sign: each status has its own word and shape.
pub fn status(status: Status) -> Markup {
    let (tone, icon) = match status {
        Status::Queued | Status::Waiting => ("quiet", Icon::Clock),
        Status::Running => ("busy", Icon::Spinner),
        Status::Succeeded => ("good", Icon::Check),
        Status::Failed => ("bad", Icon::Cross),
        Status::Stopped => ("quiet", Icon::Stop),
    };
    html! { span.badge.status.(tone) { (icon) (words::caption(&status)) } }
}

pub fn warning(content: Markup) -> Markup {
    html! { div.notice.warn { (Icon::Warning) div { (content) } } }
}

pub fn refusal(refusal: &Refusal) -> Markup {
    html! { div.notice.bad role="alert" { (Icon::Warning) div { (words::message(&refusal.detail)) } } }
}

/// Where a script says why a button's request was refused.
pub fn refusal_slot() -> Markup {
    html! { div #refusal .notice.bad role="alert" hidden { (Icon::Warning) div {} } }
}

pub fn copy_button(what: &str, text: &str) -> Markup {
    let label = format!("Copy {what}");
    html! { button.copy type="button" data-copy=(text) aria-label=(label) title=(label) { (Icon::Copy) (Icon::Check) } }
}

pub fn stop_button(id: &str) -> Markup {
    html! { button.button.danger type="button" data-stop=(links::api(id, "stop")) { (Icon::Stop) "Stop" } }
}

/// Each leads to the executions that share it.
pub fn labels(labels: &Labels) -> Markup {
    html! {
        @for (name, value) in labels {
            a.chip href=(links::search("label", &format!("{name}={value}"))) {
                span.muted { (words::visible(name)) "=" } (words::visible(value))
            }
        }
    }
}

/// Links to the first page, unless this is it, and to the next.
pub fn pager(newest: Option<String>, older: Option<String>) -> Markup {
    html! {
        @if newest.is_some() || older.is_some() {
            nav.pager aria-label="Pages" {
                @if let Some(link) = newest { a.button href=(link) { "Newest" } }
                @if let Some(link) = older { a.button href=(link) rel="next" { "Older" } }
            }
        }
    }
}
