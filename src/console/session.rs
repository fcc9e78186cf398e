//! Signing in and out.

use std::{sync::Arc, time::Duration};

use axum::{
    Form,
    extract::{FromRequest, Query, Request, State},
    http::{HeaderMap, header},
    response::{IntoResponse, Redirect, Response},
};
use maud::html;
use serde::Deserialize;

use super::{
    layout::{self, Page},
    visit::is_https,
    widgets,
};
use crate::{
    domain::{Code, Refusal},
    service::Service,
    web::{self, SESSION_COOKIE},
};

const FORM_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SignIn {
    key: String,
    next: String,
}

impl SignIn {
    /// Where to go afterwards: one of the console's own pages, whatever the link said.
    fn destination(&self) -> &str {
        let is_page =
            ["/?", "/executions/", "/conversations", "/playground"].iter().any(|it| self.next.starts_with(it));
        if is_page && self.next.bytes().all(|byte| byte.is_ascii_graphic()) { &self.next } else { "/" }
    }

    fn page(&self, refusal: Option<&Refusal>) -> Response {
        let content = html! {
            div.sign-in {
                p.brand { (layout::brand()) }
                form.card method="post" action="/sign-in" {
                    h1 { "Sign in" }
                    p.muted { "See exactly what ran, on which rows, and what came of it." }
                    @if let Some(refusal) = refusal { (widgets::refusal(refusal)) }
                    input type="hidden" name="next" value=(self.destination());
                    label.field {
                        "API key"
                        input type="password" name="key" required autofocus autocomplete="current-password";
                    }
                    button.button.primary { "Sign in" }
                }
                p.muted { "Use a tenant's key, or the administrator's from " code { "TALLYBOX_API_KEY" } "." }
            }
        };
        Page::new("Sign in", content).with_status(refusal.map_or(200, |refusal| refusal.status)).bare()
    }
}

pub async fn form(State(service): State<Arc<Service>>, Query(link): Query<SignIn>) -> Response {
    if service.access.has_administrator_key() {
        link.page(None)
    } else {
        Redirect::to(link.destination()).into_response()
    }
}

pub async fn sign_in(State(service): State<Arc<Service>>, request: Request) -> Response {
    let headers = request.headers().clone();
    if let Err(refusal) = require_own_form(&headers) {
        return Page::refused(&refusal).bare();
    }
    let Ok(Ok(Form(form))) = tokio::time::timeout(FORM_TIMEOUT, Form::<SignIn>::from_request(request, &())).await
    else {
        return SignIn::default().page(Some(&Refusal::malformed("The form could not be read. Try again.")));
    };
    match service.access.open_session(form.key.trim()).await {
        Ok(session) => with_cookie(&headers, &session, Redirect::to(form.destination())),
        Err(refusal) => form.page(Some(&refusal)),
    }
}

pub async fn sign_out(State(service): State<Arc<Service>>, headers: HeaderMap) -> Response {
    if let Err(refusal) = require_own_form(&headers) {
        return Page::refused(&refusal).bare();
    }
    let reply = match service.access.end_session(&web::session(&headers).unwrap_or_default()).await {
        Ok(()) => Redirect::to("/sign-in").into_response(),
        // The browser drops its cookie all the same, since the next person at it must not find it signed in.
        Err(why) => {
            let detail = format!(
                "This browser is signed out, but a copy of its cookie would work until the session expires. {}",
                why.detail
            );
            SignIn::default().page(Some(&Refusal { detail, ..why }))
        }
    };
    with_cookie(&headers, "", reply)
}

/// Another site must not sign a browser out, or into a tenant of its choosing.
fn require_own_form(headers: &HeaderMap) -> Result<(), Refusal> {
    let is_own = web::is_own_request(headers);
    if is_own { Ok(()) } else { Err(Code::Forbidden.refuse("This form was sent from another site.")) }
}

/// An empty `session` removes the cookie.
fn with_cookie(request: &HeaderMap, session: &str, reply: impl IntoResponse) -> Response {
    let secure = if is_https(request) { "; Secure" } else { "" };
    let expiry = if session.is_empty() { "; Max-Age=0" } else { "" };
    let cookie = format!("{SESSION_COOKIE}={session}; Path=/; HttpOnly; SameSite=Lax{secure}{expiry}");
    ([(header::SET_COOKIE, cookie)], reply).into_response()
}
