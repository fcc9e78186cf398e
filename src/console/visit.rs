//! Recognising who asks for a page, and framing the page for them.

use std::sync::Arc;

use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, request::Parts},
    response::{IntoResponse, Redirect, Response},
};
use maud::{Markup, html};

use super::{
    layout::{Page, SECTIONS, Section, brand},
    links, widgets, words,
};
use crate::{
    domain::{
        Refusal,
        access::{Principal, Role},
    },
    service::{AccessError, Service, Tool},
    web::{self, text},
};

/// A request from someone who holds a key. Anyone else is sent to sign in.
pub struct Visit {
    pub service: Arc<Service>,
    pub caller: Principal,
    /// The service's address, as this browser knows it.
    pub origin: String,
}

pub fn is_https(headers: &HeaderMap) -> bool {
    ["origin", "x-forwarded-proto"]
        .into_iter()
        .filter_map(|name| text(headers, name))
        .any(|said| said.starts_with("https"))
}

impl FromRequestParts<Arc<Service>> for Visit {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, service: &Arc<Service>) -> Result<Self, Response> {
        let headers = &request.headers;
        let bearer = web::bearer(headers);
        // Unlike the API, a page takes the cookie from any site's link: it changes nothing and cannot be framed.
        let caller = match (&bearer, web::session(headers)) {
            (None, Some(session)) => service.access.authenticate_session(&session).await,
            _ => service.access.authenticate(bearer.as_deref()).await,
        };
        match caller {
            Ok(caller) => {
                caller.require_key().map_err(|refusal| Page::refused(&refusal).bare())?;
                let scheme = if is_https(headers) { "https" } else { "http" };
                let origin = format!("{scheme}://{}", text(headers, "host").unwrap_or("localhost"));
                Ok(Self { service: service.clone(), caller, origin })
            }
            Err(AccessError::Missing | AccessError::Unknown) if bearer.is_none() => {
                let here = request.uri.path_and_query().map(|target| target.as_str()).filter(|here| *here != "/");
                let next = here.map(|here| ("next", here));
                Err(Redirect::to(&links::with_query("/sign-in", next.as_slice())).into_response())
            }
            Err(error) => Err(Page::refused(&error.into()).bare()),
        }
    }
}

impl Visit {
    pub async fn show(&self, section: Section, page: Result<Page, Refusal>) -> Response {
        let trouble = match self.service.health.readiness().await {
            Ok(ready) => ready.note.map(|note| words::message(&note)),
            Err(why) => Some(html! { strong { "Code cannot run right now. " } (words::message(&why.detail)) }),
        };
        page.unwrap_or_else(|refusal| Page::refused(&refusal)).below(html! {
            a.skip.button href="#main" { "Skip to content" }
            header.top {
                a.brand href="/" { (brand()) }
                nav aria-label="Sections" {
                    @for (this, link, name) in SECTIONS {
                        a href=(link) aria-current=[(this == section).then_some("page")] { (name) }
                    }
                }
                div.account {
                    a href="/docs/" { "API" }
                    @if self.service.access.has_administrator_key() {
                        span.chip title="Signed in as" {
                            @if matches!(self.caller.role, Role::Administrator) { "Administrator" }
                            @else { (self.caller.tenant) }
                        }
                        form method="post" action="/sign-out" { button.plain { "Sign out" } }
                    }
                }
            }
            div #trouble data-region { @if let Some(trouble) = trouble { (widgets::warning(trouble)) } }
        })
    }
}

pub fn disabled_notice(visit: &Visit) -> Markup {
    html! {
        @if let Err(why) = visit.service.settings.require_tool(Tool::PythonExec) {
            (widgets::warning(html! { strong { "Running code is turned off. " } (words::message(&why.detail)) }))
        }
    }
}
