//! The document that draws a plotly figure inside a frame. It brings all that it needs, and may load nothing.

use std::future::ready;

use axum::{
    body::{Body, Bytes},
    extract::Path,
    http::header,
    response::{Html, IntoResponse, Response},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use maud::{DOCTYPE, Markup, html};

use super::{links, visit::Visit};
use crate::{
    domain::{ids::ExecutionId, names::new_id},
    service::Chart,
    web,
};

/// The document has an origin of its own, and no source here is a place on the network. Where it may navigate is for
/// the `frame-src` of the page around it to say. Plots drawn with WebGL compile code, which takes `unsafe-eval`.
const POLICY: &str = "sandbox allow-scripts; default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; \
    style-src 'unsafe-inline'; img-src data: blob:; form-action 'none'; base-uri 'none'; frame-ancestors 'self'";
const HEAD: &str = concat!(
    "<!DOCTYPE html><html lang=\"en\"><meta charset=\"utf-8\"><title>Figure</title><style>",
    include_str!("assets/chart.css"),
    "</style>"
);
const DRAW: &str = include_str!("assets/chart.js");

pub fn frame(id: &str, name: &str) -> Markup {
    html! {
        iframe sandbox="allow-scripts" loading="lazy" referrerpolicy="no-referrer" src=(links::chart(id, name))
            title={ "The figure " (name) ", drawn by the code" } {}
    }
}

pub async fn show(visit: Visit, Path((id, name)): Path<(ExecutionId, String)>) -> Response {
    let nonce = new_id("n");
    // Both policies apply. The second lets only the document's own scripts run; alone, it would let them load others.
    let policies = format!("{POLICY}, script-src 'nonce-{nonce}' 'unsafe-eval'");
    let headers = [(header::CONTENT_SECURITY_POLICY, policies), (header::X_DNS_PREFETCH_CONTROL, "off".into())];
    match visit.service.charts.chart(&visit.caller, &id, &name).await {
        Ok(chart) => (headers, Html(document(chart, &nonce))).into_response(),
        Err(refusal) => {
            let page = html! { (DOCTYPE) p role="alert" { "The figure cannot be shown. " (refusal.detail) } };
            (web::status(refusal.status), headers, Html(page.into_string())).into_response()
        }
    }
}

/// It is streamed, since a figure can be as large as a job's whole output.
fn document(Chart { figure, script }: Chart, nonce: &str) -> Body {
    let before = format!(
        "{HEAD}<p id=\"note\" role=\"alert\"></p><div id=\"chart\"></div><script id=\"figure\" type=\"application/json\">"
    );
    let next_script = Bytes::from(format!("</script><script nonce=\"{nonce}\">"));
    let after = [next_script.clone(), script, next_script, DRAW.into(), "</script>".into()];
    let figure = figure.read(0..figure.bytes()).map_ok(|piece| without_markup(&piece));
    Body::from_stream(stream::once(ready(Ok(before.into()))).chain(figure).chain(stream::iter(after.map(Ok))))
}

/// JSON has `<` only inside strings, where the escape means the same.
fn without_markup(json: &[u8]) -> Bytes {
    json.split(|byte| *byte == b'<').collect::<Vec<_>>().join(&br"\u003c"[..]).into()
}
