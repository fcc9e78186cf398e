//! Signing in and out, and recognising who asks for a page.

use std::{sync::Arc, time::Duration};

use axum::{
    Form,
    extract::{FromRequest, FromRequestParts, Query, Request, State},
    http::{HeaderMap, header, request::Parts},
    response::{IntoResponse, Redirect, Response},
};
use maud::html;
use serde::Deserialize;

use super::{
    layout::{self, Page},
    links, widgets,
};
use crate::{
    domain::{
        Code, Refusal,
        access::{self, Principal, SESSION_COOKIE, session_cookie},
    },
    service::Service,
};

const FORM_TIMEOUT: Duration = Duration::from_secs(10);

/// A request from someone who holds a key. Anyone else is sent to sign in.
pub struct Visit {
    pub service: Arc<Service>,
    pub caller: Principal,
    /// The service's address, as this browser knows it.
    pub origin: String,
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn is_https(headers: &HeaderMap) -> bool {
    ["origin", "x-forwarded-proto"].iter().filter_map(|name| text(headers, name)).any(|said| said.starts_with("https"))
}

impl FromRequestParts<Arc<Service>> for Visit {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, service: &Arc<Service>) -> Result<Self, Response> {
        let headers = &request.headers;
        let bearer = text(headers, "authorization").and_then(access::bearer);
        // Unlike the API, a page takes the cookie from any site's link: it changes nothing and cannot be framed.
        let caller = match (bearer, text(headers, "cookie").and_then(session_cookie)) {
            (None, Some(session)) => service.authenticate_session(session).await,
            _ => service.authenticate(bearer).await,
        };
        match caller.and_then(|caller| caller.require_key().map(|()| caller)) {
            Ok(caller) => {
                let scheme = if is_https(headers) { "https" } else { "http" };
                let origin = format!("{scheme}://{}", text(headers, "host").unwrap_or("localhost"));
                Ok(Self { service: service.clone(), caller, origin })
            }
            Err(refusal) if refusal.code == Code::Unauthorized && bearer.is_none() => {
                let here = request.uri.path_and_query().map(|target| target.as_str()).filter(|here| *here != "/");
                let next = here.map(|here| ("next", here));
                Err(Redirect::to(&links::with_query("/sign-in", next.as_slice())).into_response())
            }
            Err(refusal) => Err(Page::refused(&refusal).bare()),
        }
    }
}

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
    if service.has_administrator_key() { link.page(None) } else { Redirect::to(link.destination()).into_response() }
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
    match service.open_session(form.key.trim()).await {
        Ok(session) => with_cookie(&headers, &session, form.destination()),
        Err(refusal) => form.page(Some(&refusal)),
    }
}

pub async fn sign_out(headers: HeaderMap) -> Response {
    match require_own_form(&headers) {
        Ok(()) => with_cookie(&headers, "", "/sign-in"),
        Err(refusal) => Page::refused(&refusal).bare(),
    }
}

/// Another site must not sign a browser out, or into a tenant of its choosing.
fn require_own_form(headers: &HeaderMap) -> Result<(), Refusal> {
    let is_own = access::is_own_request(|name| text(headers, name));
    if is_own { Ok(()) } else { Err(Code::Forbidden.refuse("This form was sent from another site.")) }
}

/// An empty `session` removes the cookie.
fn with_cookie(request: &HeaderMap, session: &str, destination: &str) -> Response {
    let secure = if is_https(request) { "; Secure" } else { "" };
    let expiry = if session.is_empty() { "; Max-Age=0" } else { "" };
    let cookie = format!("{SESSION_COOKIE}={session}; Path=/; HttpOnly; SameSite=Lax{secure}{expiry}");
    ([(header::SET_COOKIE, cookie)], Redirect::to(destination)).into_response()
}
