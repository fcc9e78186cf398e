//! Reading the kinds of value that several settings have.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};

pub fn address(text: &str) -> Result<SocketAddr> {
    std::net::ToSocketAddrs::to_socket_addrs(text)?.min().context("it has no address")
}

/// Reads `30s`, `15m`, `30d`, or a plain number of seconds.
pub fn duration(text: &str) -> Result<Duration> {
    let span: jiff::Span = text
        .parse()
        .or_else(|_| format!("{text}s").parse())
        .map_err(|_| anyhow!("expected a time such as 30s, 15m or 30d"))?;
    let duration = Duration::try_from(span.to_duration(jiff::SpanRelativeTo::days_are_24_hours())?)?;
    ensure!(!duration.is_zero(), "it must be longer than zero");
    Ok(duration)
}

pub fn web_address(text: &str) -> Result<String> {
    let is_web = reqwest::Url::parse(text).is_ok_and(|url| ["http", "https"].contains(&url.scheme()));
    ensure!(is_web, "expected an address such as http://10.0.0.5:8080");
    Ok(text.trim_end_matches('/').into())
}

/// The entries of `a,b`, `[a, b]` or `["a", "b"]`.
pub fn list(text: &Option<String>) -> Vec<&str> {
    let text = text.as_deref().unwrap_or_default().trim();
    let inner = text
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
        .filter(|inner| !inner.contains([':', ']']) || inner.contains('"'));
    inner
        .unwrap_or(text)
        .split(',')
        .map(|entry| entry.trim().trim_matches(['"', '\'']))
        .filter(|entry| !entry.is_empty())
        .collect()
}
