//! Sending stored bytes: by range, under their Unicode names, and never as a page of the service's origin.

use axum::{
    body::Body,
    http::{HeaderMap, HeaderName, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::problem::{Problem, Reply};
use crate::{domain::Refusal, service::Download};

/// The OpenAPI entry of every download.
#[derive(utoipa::IntoResponses)]
#[expect(dead_code, reason = "it only documents")]
pub enum Bytes {
    /// All the bytes
    #[response(status = 200)]
    Whole,
    /// The bytes that `Range` asked for
    #[response(status = 206)]
    Range,
}

pub fn attachment(name: &str) -> [(HeaderName, String); 2] {
    let name = name.rsplit('/').next().unwrap_or(name);
    let plain: String =
        name.chars().map(|c| if c.is_ascii_alphanumeric() || "-_. ".contains(c) { c } else { '_' }).collect();
    const KEPT: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
    let disposition = format!("attachment; filename=\"{plain}\"; filename*=UTF-8''{}", utf8_percent_encode(name, KEPT));
    [
        (header::CONTENT_DISPOSITION, disposition),
        (header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'".into()),
    ]
}

pub async fn send(download: Download, request: &HeaderMap) -> Reply<Response> {
    let (size, tag) = (download.bytes(), format!("\"{}\"", download.sha256()));
    let asked =
        request.get(header::RANGE).filter(|_| request.get(header::IF_RANGE).is_none_or(|wanted| *wanted == tag));
    // A malformed range is ignored, as are several at once.
    let asked = asked.and_then(|range| http_range_header::parse_range_header(range.to_str().ok()?).ok());
    let range = match asked
        .filter(|asked| asked.ranges.len() == 1)
        .map(|asked| (asked.validate(size), asked.ranges[0].start))
    {
        None => None,
        Some((Ok(ranges), _)) if size > 0 => Some(*ranges[0].start()..ranges[0].end() + 1),
        Some((_, http_range_header::StartPosition::FromLast(1..))) => (size > 0).then_some(0..size),
        Some(_) => {
            let refusal =
                Refusal { status: 416, ..Refusal::invalid(format!("`Range` lies outside the {size} bytes.")) };
            return Ok(([(header::CONTENT_RANGE, format!("bytes */{size}"))], Problem(refusal)).into_response());
        }
    };
    let sent = range.clone().unwrap_or(0..size);
    // The first piece is read before the headers go, so that damage to a small blob gets a proper refusal.
    let mut pieces = download.read(sent.clone());
    let first = pieces.next().await.transpose()?;

    // A script or style sheet of this origin could be loaded by a page, whatever its disposition.
    let is_active = ["html", "xml", "script", "css"].iter().any(|word| download.media_type.ends_with(word));
    let headers = [
        (header::CONTENT_TYPE, if is_active { "application/octet-stream".into() } else { download.media_type.clone() }),
        (header::CONTENT_LENGTH, (sent.end - sent.start).to_string()),
        (header::ACCEPT_RANGES, "bytes".into()),
        (header::ETAG, tag),
    ];
    let status = if range.is_some() { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
    let range = range.map(|range| [(header::CONTENT_RANGE, format!("bytes {}-{}/{size}", range.start, range.end - 1))]);
    Ok((
        status,
        headers,
        range,
        attachment(&download.name),
        Body::from_stream(stream::iter(first.map(Ok)).chain(pieces)),
    )
        .into_response())
}
