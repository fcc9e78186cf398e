//! The frame around every page, and the page for a refusal.

use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

use super::{assets, widgets::Icon, words};
use crate::{
    domain::{Code, Refusal},
    web,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Executions,
    Conversations,
    Notebooks,
    Playground,
}

pub const SECTIONS: [(Section, &str, &str); 4] = [
    (Section::Executions, "/", "Executions"),
    (Section::Conversations, "/conversations", "Conversations"),
    (Section::Notebooks, "/notebooks", "Notebooks"),
    (Section::Playground, "/playground", "Playground"),
];

pub struct Page {
    /// Browsers keep it in their history, so it holds no question and no value.
    title: String,
    status: u16,
    content: Markup,
}

impl Page {
    pub fn new(title: impl Into<String>, content: Markup) -> Self {
        Self { title: title.into(), status: 200, content }
    }

    pub fn with_status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    pub fn refused(refusal: &Refusal) -> Self {
        let title = refusal.code.describe().1;
        let content = html! {
            div.blank {
                p.eyebrow { (refusal.status) }
                h1 { (title) }
                p { (words::message(&refusal.detail)) }
                @if refusal.code == Code::NotFound { p { "It may have been erased, or belong to another tenant." } }
                a.button href="/" { "All executions" }
            }
        };
        Self::new(title, content).with_status(refusal.status)
    }

    /// The page with no navigation, for someone who is not signed in.
    pub fn bare(self) -> Response {
        self.below(html! {})
    }

    pub fn below(self, top: Markup) -> Response {
        let document = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta name="color-scheme" content="light dark";
                    title { (self.title) " · Tallybox" }
                    link rel="icon" href=(assets::link("icon.svg"));
                    link rel="stylesheet" href=(assets::link("console.css"));
                    script type="module" src=(assets::link("console.js")) {}
                }
                body {
                    (top)
                    main #main tabindex="-1" { (self.content) }
                    div #announcer .unsighted role="status" {}
                }
            }
        };
        (web::status(self.status), Html(document.into_string())).into_response()
    }
}

pub fn brand() -> Markup {
    html! { span.mark { (Icon::Tally) } "Tallybox" }
}
