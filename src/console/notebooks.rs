//! Notebooks: their list, and one notebook's cells, files and editor.

use axum::{
    extract::{Path, Query},
    response::Response,
};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    assets, code, editor,
    layout::{Page, Section},
    links, outcome,
    visit::{Visit, disabled_notice},
    widgets::{self, Icon},
    words,
};
use crate::{
    domain::{
        Refusal,
        cell::CellState,
        ids::{ConversationId, NotebookId},
        limits,
    },
    service::{Execution, NotebookView, Paging, Tool, WorkspaceEntry},
};

const NOTEBOOKS_SHOWN: u32 = 25;
const CELLS_SHOWN: u32 = 25;
const FILES_SHOWN: usize = 200;

#[derive(Deserialize)]
pub struct Listed {
    conversation_id: Option<ConversationId>,
    cursor: Option<String>,
}

pub async fn list(visit: Visit, Query(listed): Query<Listed>) -> Response {
    visit.show(Section::Notebooks, list_page(&visit, &listed).await).await
}

async fn list_page(Visit { service, caller, .. }: &Visit, listed: &Listed) -> Result<Page, Refusal> {
    let (conversation, cursor) = (listed.conversation_id.as_ref(), listed.cursor.as_deref());
    let page = service.notebooks.list(caller, conversation, Paging::new(cursor, Some(NOTEBOOKS_SHOWN))?).await?;
    let link = |cursor: Option<&str>| {
        let pairs = [("conversation_id", conversation.map(|id| &**id)), ("cursor", cursor)];
        links::with_query(
            "/notebooks",
            &Vec::from_iter(pairs.iter().filter_map(|(name, value)| Some((name, (*value)?)))),
        )
    };
    let content = html! {
        header.heading { div { h1 { "Notebooks" } p.muted { "Runs that share variables and files, newest first." } } }
        div {
            @if page.items.is_empty() {
                div.card.blank {
                    h2 { "No notebooks yet" }
                    p { "One begins when code runs in a conversation that has " code { "notebook: true" } " in its defaults." }
                }
            } @else {
                ol.card.entries { @for notebook in &page.items { (entry(notebook)) } }
            }
            (widgets::pager(cursor.map(|_| link(None)), page.next_cursor.as_deref().map(|next| link(Some(next)))))
        }
    };
    Ok(Page::new("Notebooks", content))
}

fn entry(notebook: &NotebookView) -> Markup {
    html! {
        li.entry.conversation {
            div.gist {
                a.whole href=(links::notebook(&notebook.id)) { (words::visible(title(notebook))) }
                p.muted { (words::count(notebook.cells.into(), "cell")) @if notebook.is_live { " · has a sandbox" } }
            }
            div.when { (words::ago(notebook.created_at)) }
        }
    }
}

fn title(notebook: &NotebookView) -> &str {
    notebook.conversation_id.as_deref().unwrap_or(&notebook.id)
}

#[derive(Deserialize)]
pub struct Shown {
    /// The number of the last cell to show, unless that is the latest.
    until: Option<u32>,
}

pub async fn show(visit: Visit, Path(id): Path<NotebookId>, Query(shown): Query<Shown>) -> Response {
    visit.show(Section::Notebooks, page(&visit, &id, shown.until).await).await
}

async fn page(visit: &Visit, id: &NotebookId, until: Option<u32>) -> Result<Page, Refusal> {
    let Visit { service, caller, .. } = visit;
    let notebook = service.notebooks.get(caller, id).await?;
    let last = until.unwrap_or(u32::MAX).min(notebook.cells);
    let after = last.saturating_sub(CELLS_SHOWN);
    let paging = Paging::new(Some(&after.to_string()), Some(last - after))?;
    let mut cells = Vec::new();
    for execution in &service.notebooks.cells(caller, id, paging).await?.items {
        cells.push(cell(visit, execution).await?);
    }
    let (here, can_run) = (links::notebook(id), service.settings.require_tool(Tool::PythonExec).is_ok());
    let older = (after > 0).then(|| links::with_query(&here, &[("until", after.to_string())]));
    let content = html! {
        (heading(&notebook))
        div.columns {
            div.stack {
                div #cells .stack data-region data-watch[until.is_none()] {
                    (widgets::pager(until.map(|_| here.clone()), older))
                    @if cells.is_empty() { p.card.footnote { "No cell has run yet." } }
                    @for cell in cells { (cell) }
                }
                (widgets::refusal_slot())
                (disabled_notice(visit))
                @if can_run && until.is_none() {
                    div #next-cell data-notebook=(id) {
                        (editor::form("", html! { p.muted { "It runs as the next cell, and later cells see what it changes." } }))
                    }
                    script type="module" src=(assets::link("notebook.js")) {}
                }
            }
            aside #workspace .stack data-region aria-label="Workspace" {
                (files(id, &service.workspaces.stored(caller, id).await?))
            }
        }
    };
    Ok(Page::new("Notebook", content))
}

fn heading(notebook: &NotebookView) -> Markup {
    let api = format!("/v1{}", links::notebook(&notebook.id));
    html! {
        header #heading .heading data-region {
            div {
                nav.trail aria-label="Breadcrumb" {
                    a href="/notebooks" { "Notebooks" }
                    @if let Some(id) = &notebook.conversation_id { a href=(links::conversation(id)) { "Its conversation" } }
                }
                h1 { (words::visible(title(notebook))) }
                p.byline {
                    span { code { (notebook.id) } (widgets::copy_button("the id", &notebook.id)) }
                    span { (words::count(notebook.cells.into(), "cell")) }
                    @if notebook.is_live { span.tag { "Has a sandbox" } }
                    (widgets::labels(&notebook.settings.labels))
                }
            }
            div.actions {
                a.button href={ (api) "/ipynb" } { (Icon::Download) "Download for Jupyter" }
                a.button href={ (api) "/package" } { (Icon::Download) "Download package" }
            }
        }
    }
}

async fn cell(visit: &Visit, execution: &Execution) -> Result<Markup, Refusal> {
    let record = execution.record()?;
    let place = record.notebook.clone().unwrap_or_default();
    Ok(html! {
        article.cell.stack id={ "cell-" (place.cell) } aria-label={ "Cell " (place.cell) } {
            div.card {
                header {
                    h2 { a href=(links::execution(&record.id)) { "Cell " (place.cell) } }
                    (widgets::status(record.status))
                    @if record.is_command() { span.tag { "Shell" } }
                    @if place.state == Some(CellState::New) && place.cell > 1 { span.tag { "After a restart" } }
                    @if place.state == Some(CellState::Rebuilt) { span.tag { "Variables rebuilt" } }
                    @if !record.status.is_final() { (widgets::stop_button(&record.id)) }
                    span.aside { (words::ago(record.created_at)) }
                }
                div.snippet { (code::PYTHON.listing(&record.code, None)) (widgets::copy_button("the code", &record.code)) }
            }
            (outcome::cautions(&record))
            div.outcome { (outcome::cards(visit, execution, &record).await) }
        }
    })
}

fn files(id: &NotebookId, files: &[WorkspaceEntry]) -> Markup {
    html! {
        section.card {
            header {
                h2 { "Workspace" }
                span.muted {
                    @if files.len() > FILES_SHOWN { "First " (FILES_SHOWN) " of " } (words::count(files.len() as u64, "file"))
                }
            }
            ul.files {
                @for file in files.iter().take(FILES_SHOWN) {
                    li {
                        (Icon::File)
                        a href=(links::workspace_file(id, &file.path)) { (words::visible(&file.path)) }
                        span.muted { (limits::size(file.bytes)) }
                    }
                }
            }
        }
    }
}
