//! The files that pages load, embedded in the binary. Their folder is named after their hash, so browsers keep them.

use std::sync::LazyLock;

use axum::{
    extract::Path,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};

use crate::domain::hash::Sha256;

const STYLES: &str = concat!(
    include_str!("assets/base.css"),
    include_str!("assets/widgets.css"),
    include_str!("assets/cards.css"),
    include_str!("assets/lists.css"),
    include_str!("assets/execution.css"),
    include_str!("assets/playground.css"),
    include_str!("assets/welcome.css"),
);

/// Each file's name, media type and content.
const FILES: [(&str, &str, &str); 10] = [
    ("console.css", "text/css", STYLES),
    ("console.js", "text/javascript", include_str!("assets/console.js")),
    ("requests.js", "text/javascript", include_str!("assets/requests.js")),
    ("live.js", "text/javascript", include_str!("assets/live.js")),
    ("playground.js", "text/javascript", include_str!("assets/playground.js")),
    ("notebook.js", "text/javascript", include_str!("assets/notebook.js")),
    ("editor.js", "text/javascript", include_str!("assets/editor.js")),
    ("upload.js", "text/javascript", include_str!("assets/upload.js")),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("example.csv", "text/csv", include_str!("assets/example.csv")),
];

static VERSION: LazyLock<String> = LazyLock::new(|| Sha256::of_json(&FILES).short());

pub fn link(name: &str) -> String {
    format!("/assets/{}/{name}", *VERSION)
}

pub async fn serve(Path((version, name)): Path<(String, String)>) -> Response {
    let Some((_, media_type, content)) = FILES.iter().find(|(known, ..)| *known == name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    // During an upgrade, another replica's page may ask for its own version.
    let keep = if version == *VERSION { "public, max-age=31536000, immutable" } else { "no-store" };
    let headers =
        [(header::CONTENT_TYPE, format!("{media_type}; charset=utf-8")), (header::CACHE_CONTROL, keep.into())];
    (headers, *content).into_response()
}
