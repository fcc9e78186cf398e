//! What came of an execution: its error, output, result, tables, figures, files and cited rows. Whatever is not shown
//! whole says so, and links to the rest.

use maud::{Markup, html};
use serde_json::value::RawValue;

use super::{
    chart, links, values,
    visit::Visit,
    widgets::{self, Icon},
    words,
};
use crate::{
    domain::{
        cell::CellState,
        limits, part,
        preview::{self, Cut, Head},
        record::{Cell, Failure, OutputFile, Record, Status, Table},
        report::Category,
        shorten,
    },
    service::Execution,
};

const ROWS_SHOWN: usize = 200;
const FILES_SHOWN: usize = 200;
const PICTURES_SHOWN: usize = 20;
const PICTURE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// What to know before reading any number.
pub fn cautions(record: &Record) -> Markup {
    html! {
        @if let Some(error) = &record.error { (failure(record, error)) }
        @if record.status == Status::Stopped {
            div.notice.quiet { (Icon::Stop) div { strong { "Stopped. " } "The code did not run to its end." } }
        }
        @if record.sources.incomplete {
            (widgets::warning(html! {
                strong { "The data is incomplete. " } "A source was partial, truncated or left out."
            }))
        }
        @if let Some(cell) = &record.notebook { (notebook_cautions(cell)) }
        @for warning in &record.warnings { (widgets::warning(words::message(warning))) }
    }
}

fn notebook_cautions(cell: &Cell) -> Markup {
    let earlier = cell.earlier.iter().map(|each| format!("{} (cell {})", each.name, each.cell));
    html! {
        @if cell.state == Some(CellState::Lost) {
            (widgets::warning(html! {
                strong { "Variables were lost before this cell. " } (words::visible(&shorten::list(&cell.lost, 2000)))
            }))
        }
        @if !cell.earlier.is_empty() {
            (widgets::warning(html! {
                strong { "It read values from an earlier turn's rows. " } (words::visible(&shorten::list(earlier, 2000)))
            }))
        }
    }
}

fn failure(record: &Record, error: &Failure) -> Markup {
    // A notebook's page marks no lines, since it has many listings.
    let is_cell = record.notebook.as_ref().is_some_and(|cell| !cell.is_aside);
    let listing = if is_cell { links::execution(&record.id) } else { String::new() };
    let category = match error.category {
        Category::UserError => "Error in the code",
        Category::PolicyDenied => "Not allowed",
        Category::ResourceLimit => "Over a limit",
        Category::InternalError => "Fault of the service",
    };
    html! {
        section.card.failure aria-label="Error" {
            header {
                h2 { (words::visible(&error.class.clone().unwrap_or_else(|| words::caption(&error.kind)))) }
                @if let Some(line) = error.line { a href={ (listing) "#failing-line" } data-line=(line) { "Line " (line) } }
                span.aside { (category) }
            }
            @if !error.message.is_empty() { pre.text tabindex="0" { (words::visible(&error.message)) } }
            p.hint { strong { "Hint " } (words::message(&error.hint)) }
            @if let Some(traceback) = &error.traceback {
                details { summary { "Traceback" } pre.text tabindex="0" { (words::visible(traceback)) } }
            }
        }
    }
}

/// The result, unless it only names a table or a figure, which is shown anyway.
pub fn own_result(record: &Record) -> Option<&RawValue> {
    let is_shown = |key: &str, name: &RawValue| {
        let name = preview::cell(name.get());
        (key == "\"table\"" && record.tables.iter().any(|table| table.name == name))
            || (key == "\"figure\"" && record.figures.iter().any(|figure| figure.name == name))
    };
    let is_pointer = |head: Head<'_>| matches!(head.items[..], [(key, name)] if is_shown(key, name));
    record.result.as_deref().filter(|result| !Head::of(result, 2).is_some_and(is_pointer))
}

pub async fn cards(visit: &Visit, execution: &Execution, record: &Record) -> Markup {
    if !record.status.is_final() {
        return live(record);
    }
    let streams = [(part::STDOUT, "Output", &record.stdout), (part::STDERR, "Standard error", &record.stderr)];
    let pictures = record.files.iter().filter(|file| PICTURE_TYPES.contains(&file.media_type.as_str()));
    let cards = html! {
        @if let Some(value) = own_result(record) { (result(record, value)) }
        @if let Some(value) = &record.final_expression { (final_expression(record, value)) }
        @for (name, title, text) in streams {
            @if !text.is_empty() { (stream(record, name, title, text)) }
        }
        @for each in &record.tables { (table(record, each)) }
        @for each in &record.figures { (figure(record, part::FIGURES, each)) }
        @for each in pictures.take(PICTURES_SHOWN) { (figure(record, part::FILES, each)) }
        @if !record.files.is_empty() { (files(record)) }
        @if !record.citations.is_empty() { (citations(visit, execution, record).await) }
        @if record.output_incomplete { (cuts(&record.truncation)) }
    };
    if cards.0.is_empty() && record.status == Status::Succeeded {
        return html! { p.card.footnote { "The code printed nothing and returned nothing." } };
    }
    cards
}

/// A script follows the events, and fetches the page again after the last.
fn live(record: &Record) -> Markup {
    let silence = if record.status == Status::Queued { "Waiting for its turn…" } else { "Nothing printed yet…" };
    html! {
        section.card.live data-follow=(links::api(&record.id, "events"))
            data-status=(words::caption(&record.status)) aria-label="Live output" {
            header { h2 { "Live output" } span.aside.doing {} progress aria-label="Progress" {} }
            pre.text tabindex="0" data-empty=(silence) {
                (words::visible(&record.stdout)) (words::visible(&record.stderr))
            }
        }
    }
}

fn download(record: &Record, part: &str, what: &str) -> Markup {
    let label = format!("Download {what}");
    html! { a.copy href=(links::output(&record.id, part)) aria-label=(label) title=(label) { (Icon::Download) } }
}

fn result(record: &Record, value: &RawValue) -> Markup {
    html! {
        section.card aria-label="Result" {
            header {
                h2 { "Result" }
                @if let Some(name) = &record.return_var { code { (name) } }
                @if record.truncation.iter().any(|cut| cut.part.starts_with("result")) { span.tag.warn { "Shortened" } }
                (download(record, part::RESULT, "the result"))
            }
            (values::result(value))
        }
    }
}

fn final_expression(record: &Record, value: &RawValue) -> Markup {
    let is_cut = record.truncation.iter().any(|cut| cut.part.starts_with("final_expression"));
    html! {
        section.card aria-label="Final expression" {
            header {
                h2 { "Final expression" }
                @if is_cut { span.tag.warn { "Shortened" } }
                (download(record, part::EXPRESSION, "the final expression"))
            }
            (values::result(value))
        }
    }
}

fn stream(record: &Record, name: &str, title: &str, text: &str) -> Markup {
    html! {
        section.card aria-label=(title) {
            header {
                h2 { (title) }
                @if record.truncation.iter().any(|cut| cut.part == name) { span.tag.warn { "Shortened" } }
                (download(record, name, name))
            }
            // A parser drops one line feed at the start of this element.
            pre.text tabindex="0" { "\n" (words::visible(text)) }
        }
    }
}

fn table(record: &Record, table: &Table) -> Markup {
    let shown = table.rows.len().min(ROWS_SHOWN) as u64;
    html! {
        section.card.table {
            header {
                h2 { (words::visible(&table.name)) }
                span.muted {
                    @if shown < table.total_rows { "First " (shown) " of " } (words::count(table.total_rows, "row"))
                }
                (download(record, &table.part, "the whole table"))
            }
            (values::table(&table.name, &table.columns, &table.rows, ROWS_SHOWN))
        }
    }
}

fn figure(record: &Record, folder: &str, file: &OutputFile) -> Markup {
    let part = format!("{folder}{}", file.name);
    html! {
        section.card.figure {
            header { h2 { (words::visible(&file.name)) } (download(record, &part, "the figure")) }
            @if file.is_plotly() {
                (chart::frame(&record.id, &file.name))
            } @else {
                div { img src=(links::output(&record.id, &part)) alt={ "The figure " (file.name) ", drawn by the code" }; }
            }
        }
    }
}

fn files(record: &Record) -> Markup {
    html! {
        section.card aria-label="Files" {
            header {
                h2 { "Files" }
                span.muted {
                    @if record.files.len() > FILES_SHOWN { "First " (FILES_SHOWN) " of " }
                    (words::count(record.files.len() as u64, "file"))
                }
            }
            ul.files {
                @for file in record.files.iter().take(FILES_SHOWN) {
                    li {
                        (Icon::File)
                        a href=(links::output(&record.id, &format!("{}{}", part::FILES, file.name))) {
                            (words::visible(&file.name))
                        }
                        span.muted { (limits::size(file.bytes)) }
                    }
                }
            }
        }
    }
}

async fn citations(visit: &Visit, execution: &Execution, record: &Record) -> Markup {
    let cut = record.truncation.iter().find(|cut| cut.part == "citations");
    let total = cut.map_or(record.citations.len() as u64, |cut| cut.total);
    let cited = visit.service.source_rows.cited(execution, ROWS_SHOWN).await;
    let shown: u64 = cited.iter().flatten().map(|source| source.rows.len() as u64).sum();
    html! {
        section.card aria-label="Cited rows" {
            header {
                h2 { "Cited rows" }
                span.muted {
                    @if shown < total { (shown) " of " } (words::count(total, "row")) ", as the query returned them"
                }
                (download(record, part::CITATIONS, "the citations"))
            }
            @match cited {
                Err(refusal) => (widgets::refusal(&refusal)),
                Ok(cited) => @for source in cited {
                    @if let Some(name) = source.table_name.as_ref().or(source.tool_call_id.as_ref()) {
                        h3.footnote {
                            "From " code { (words::visible(name)) }
                            @if source.table_name.is_some() { ", of an earlier turn" }
                        }
                    }
                    (values::rows(source.tool_call_id.as_deref().unwrap_or("Inline rows"), &source.rows))
                },
            }
        }
    }
}

fn cuts(cuts: &[Cut]) -> Markup {
    widgets::warning(html! {
        p { strong { "Some output was cut. " } "The downloads and the package hold all that was stored." }
        ul {
            @for Cut { part, kept, total, unit } in cuts {
                li {
                    code { (words::visible(part)) }
                    ": " (words::grouped(*kept)) " of " (words::grouped(*total)) " " (unit)
                }
            }
        }
    })
}
