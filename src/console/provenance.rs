//! The side of an execution's page: all that it takes to recompute the answer, and its edits and replays.

use maud::{Markup, html};

use super::{links, visit::Visit, widgets, words};
use crate::{
    domain::{Refusal, ids::ExecutionId, limits, record::Record},
    service::TurnView,
};

const RELATIVES_SHOWN: usize = 5;

pub async fn cards(visit: &Visit, record: &Record, turn: Option<&TurnView>) -> Result<Markup, Refusal> {
    Ok(html! { (hashes(record)) (sources(record, turn)) (lineage(visit, record).await?) (run(record)) })
}

fn hashes(record: &Record) -> Markup {
    let hashes = [
        ("Code hash", Some(record.hashes.code), ""),
        ("Data hash", record.hashes.data, "The code had no inputs"),
        ("Result hash", record.hashes.result, if record.status.is_final() { "None" } else { "Not known yet" }),
    ];
    let environment = &record.environment;
    html! {
        section.card aria-label="Provenance" {
            header { h2 { "Provenance" } span.aside { "SHA-256" } }
            dl.facts {
                @for (name, hash, absent) in hashes {
                    div.hash {
                        dt { (name) }
                        dd {
                            @if let Some(hash) = hash.map(String::from) {
                                a href=(links::search("hash", &hash)) title="Executions with this hash" {
                                    code { (hash) }
                                }
                                (widgets::copy_button(&format!("the {}", name.to_lowercase()), &hash))
                            } @else { span.muted { (absent) } }
                        }
                    }
                }
                div { dt { "Seed" } dd { code { (record.seed) } } }
                div {
                    dt { "Environment" }
                    dd { (environment.name) @if let Some(revision) = environment.revision { ", revision " (revision) } }
                }
                div { dt { "Python" } dd { (environment.inventory.python) " on " (environment.inventory.arch) } }
                @if let Some(runner) = &record.runner {
                    div { dt { "Runner" } dd title=(runner.guest_sha256) { (runner.version) ", " code { (runner.guest_sha256.short()[..12]) } } }
                }
            }
            details {
                summary { "Image and " (words::count(environment.inventory.packages.len() as u64, "package")) }
                pre.text tabindex="0" {
                    (environment.image) "\n"
                    @for (name, version) in &environment.inventory.packages { "\n" (name) "==" (version) }
                }
            }
        }
    }
}

fn sources(record: &Record, turn: Option<&TurnView>) -> Markup {
    let sources = &record.sources;
    let result = |id: &String| turn?.results.iter().find(|result| result.tool_call_id.as_ref() == Some(id));
    let link = |id| Some(links::rows(record.conversation_id.as_deref()?, &turn?.id, id, 0));
    let has_named = !(sources.tool_call_ids.is_empty()
        && sources.missing.is_empty()
        && sources.earlier.is_empty()
        && sources.queried.is_empty()
        && record.staged.is_empty());
    html! {
        section.card aria-label="Sources" {
            header { h2 { "Sources" } }
            ul.items {
                @for id in &sources.tool_call_ids {
                    li {
                        @if let Some(link) = link(id) { a href=(link) { code { (words::visible(id)) } } }
                        @else { code { (words::visible(id)) } }
                        @if sources.data_ref.as_ref() == Some(id) { span.tag title="These rows were `data`" { "data" } }
                        @if sources.partial.contains(id) { span.tag.warn { "Incomplete" } }
                        @if let Some(result) = result(id) {
                            p.muted {
                                @if let Some(tool) = &result.tool { (words::visible(tool)) " · " }
                                (words::count(result.row_count, "row"))
                            }
                        }
                    }
                }
                @for table in &sources.tables {
                    @if let Some((conversation, turn)) = record.conversation_id.as_deref().zip(table.turn_id.as_deref()) {
                        li {
                            a href=(links::rows(conversation, turn, &table.tool_call_id, 0)) { code { (table.table_name) } }
                            span.tag.warn title="These rows were not queried again" { "Earlier turn" }
                            @if sources.partial.contains(&table.table_name) { span.tag.warn { "Incomplete" } }
                            p.muted { (words::visible(&table.tool_call_id)) }
                        }
                    }
                }
                @if !sources.queried.is_empty() {
                    li { (words::count(sources.queried.len() as u64, "result")) p.muted { "Queried by the job itself: see its tool calls." } }
                }
                @for id in &sources.missing {
                    li {
                        code { (words::visible(id)) } span.tag.warn { "Missing" }
                        p.muted {
                            @if sources.left_out.contains(id) { "Its rows did not fit within the limit." }
                            @else { "It had failed, or had not finished." }
                        }
                    }
                }
                @for file in &record.staged {
                    li {
                        code { (words::visible(&file.name)) }
                        p.muted { "Staged file · " (limits::size(file.bytes)) }
                    }
                }
                @if !has_named {
                    li.muted { @if record.hashes.data.is_some() { "Values sent with the request." } @else { "None." } }
                }
            }
        }
    }
}

async fn lineage(visit: &Visit, record: &Record) -> Result<Markup, Refusal> {
    let lineage = visit.service.records.lineage(&visit.caller, &record.id).await?;
    let groups = [
        ("Replay of", record.replay_of.as_slice(), None),
        ("Edited from", &lineage.ancestors[..], None),
        ("Edits", &lineage.children[..], Some("edited_from")),
        ("Replays", &lineage.replays[..], Some("replay_of")),
    ];
    if groups.iter().all(|(_, ids, _)| ids.is_empty()) {
        return Ok(html! {});
    }
    Ok(html! {
        section.card aria-label="Lineage" {
            header { h2 { "Lineage" } }
            @for (title, ids, filter) in groups.into_iter().filter(|(_, ids, _)| !ids.is_empty()) {
                h3.footnote { (title) }
                ul.items {
                    @for id in ids.iter().take(RELATIVES_SHOWN) { li { (relative(visit, record, id).await?) } }
                    @if ids.len() > RELATIVES_SHOWN {
                        li.muted {
                            @if let Some(filter) = filter { a href=(links::search(filter, &record.id)) { "See all" } }
                            @else { "And earlier versions." }
                        }
                    }
                }
            }
        }
    })
}

async fn relative(visit: &Visit, record: &Record, id: &ExecutionId) -> Result<Markup, Refusal> {
    let Some(other) = visit.service.records.find(&visit.caller, id).await? else {
        return Ok(html! { code { (id) } p.muted { "Erased" } });
    };
    let other = other.record()?;
    Ok(html! {
        a href=(links::execution(&other.id)) { code { (other.id) } }
        p.muted {
            (words::caption(&other.status))
            @if let Some((own, theirs)) = record.hashes.result.zip(other.hashes.result) {
                @if own == theirs { " · same result hash" } @else { " · another result hash" }
            }
        }
    })
}

fn run(record: &Record) -> Markup {
    let (metrics, applied, network) = (&record.metrics, &record.limits.values, &record.network);
    let lists = [
        ("Not enforced", &record.limits.skipped),
        ("Rules", &record.policy),
        ("Secrets", &record.secrets),
        ("Hosts allowed", &network.allowed),
        ("Hosts reached", &network.contacted),
        ("Hosts blocked", &network.blocked),
    ];
    html! {
        section.card aria-label="Run" {
            header { h2 { "Run" } a.aside href={ "/v1" (links::execution(&record.id)) } { "JSON" } }
            dl.facts {
                @if record.status.is_final() {
                    div {
                        dt { "Time" }
                        dd { (words::duration(metrics.wall_ms)) span.muted { " of " (applied.timeout_seconds) " s" } }
                    }
                    div { dt { "CPU" } dd { (words::duration(metrics.cpu_ms)) } }
                    div {
                        dt { "Memory" }
                        dd {
                            (limits::size(metrics.peak_rss_bytes))
                            span.muted { " of " (limits::size(applied.memory_bytes)) }
                        }
                    }
                    div { dt { "Queued" } dd { (words::duration(metrics.queue_ms)) } }
                } @else {
                    div { dt { "Limits" } dd { (applied.timeout_seconds) " s, " (limits::size(applied.memory_bytes)) } }
                }
                @if let Some(code) = record.exit_code { div { dt { "Exit code" } dd { (code) } } }
                div {
                    dt { "Sandbox" }
                    dd {
                        (record.backend) ", " (record.profile.to_string())
                        @if let Some(start) = &metrics.start { ", " (start.to_string()) }
                    }
                }
                @for (name, list) in lists.into_iter().filter(|(_, list)| !list.is_empty()) {
                    div { dt { (name) } dd { (words::visible(&list.join(", "))) } }
                }
                @if !record.labels.is_empty() {
                    div { dt { "Labels" } dd.context { (widgets::labels(&record.labels)) } }
                }
            }
            @if record.status.is_final() {
                details {
                    summary { "What the model was told" }
                    pre.text tabindex="0" { (words::visible(&record.text)) }
                }
            }
        }
    }
}
