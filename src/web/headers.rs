//! What the fronts read from a request's headers.

use axum::http::{HeaderMap, header::AsHeaderName};
use axum_extra::headers::{Authorization, Cookie, HeaderMapExt, authorization::Bearer};

/// The cookie that holds a signed-in browser's session.
pub const SESSION_COOKIE: &str = "tallybox_session";

/// A header's value. One that is not visible ASCII reads as empty.
pub fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// The credential in `Authorization`.
pub fn bearer(headers: &HeaderMap) -> Option<String> {
    headers.typed_get::<Authorization<Bearer>>().map(|header| header.token().into())
}

pub fn session(headers: &HeaderMap) -> Option<String> {
    headers.typed_get::<Cookie>()?.get(SESSION_COOKIE).map(String::from)
}

/// Whether a browser made a request for one of the service's own pages, or no browser made it.
pub fn is_own_request(headers: &HeaderMap) -> bool {
    match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        // It holds behind a proxy that rewrites Host, but browsers send it only to HTTPS and loopback origins.
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, host)| Some(host) == text(headers, "host")),
        (None, None) => true,
    }
}
