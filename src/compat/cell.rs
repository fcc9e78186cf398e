//! A Python cell's output as a kernel gives it: what it printed and displayed, then its error.
//!
//! Displays are known only once the cell has ended. So where the guest marks their places in stdout, the text from the first
//! mark on waits for them.

use std::collections::VecDeque;

use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::TryStreamExt;
use indexmap::IndexMap;
use serde::Deserialize;

use super::{endings, shared::Shared};
use crate::{
    domain::{
        Refusal,
        access::Principal,
        cell::{Call, Style},
        ids::NotebookId,
        json::{self, Raw},
        part,
        record::{OutputFile, Record, Status},
        request::ExecRequest,
    },
    service::{Event, Submission},
};

const PLACE_OF_DISPLAY: char = '\u{FDD0}';
/// More than a cell's displays and figures can be.
const MAX_MARKS: usize = 20_000;

/// One value's forms, by media type. They stay as text, so that no digit is lost.
pub type Bundle = IndexMap<String, Raw>;

pub enum Output {
    Stream { name: &'static str, text: String },
    Display { bundle: Bundle, is_result: bool },
    Error { name: String, value: String, traceback: String },
}

impl From<Refusal> for Output {
    fn from(refusal: Refusal) -> Self {
        let (name, value) = ("SandboxError".to_owned(), refusal.detail);
        Self::Error { traceback: format!("{name}: {value}"), name, value }
    }
}

/// Where a front sends a cell's output.
pub trait Audience {
    fn show(&mut self, output: Output) -> impl Future<Output = ()> + Send;
}

/// The cell's result, as the guest's `interactive/screen.py` writes it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Screen {
    displays: Vec<Display>,
    /// The number of the figure that is the cell's value.
    result_figure: Option<usize>,
    /// Whole, where the record's is not.
    error_message: Option<String>,
}

#[derive(Deserialize)]
struct Display {
    data: Bundle,
    is_result: bool,
    /// How many figures came before it.
    after_figures: usize,
}

pub fn request(notebook: &NotebookId, code: String, style: Style, call: Call) -> ExecRequest {
    let call = Some(Call { style: Some(style), ..call });
    ExecRequest { code, notebook_id: Some(notebook.clone()), call, ..ExecRequest::default() }
}

/// The cell's number in its notebook, or 0 if it was kept out of that.
pub fn number(submission: &Submission) -> u32 {
    submission.execution.record().ok().and_then(|record| Some(record.notebook.as_ref()?.cell)).unwrap_or(0)
}

pub async fn relay(
    shared: &Shared,
    caller: &Principal,
    submission: Submission,
    style: Style,
    audience: &mut impl Audience,
) {
    let (mut events, mut held) = (submission.events(), Held::default());
    let relayed = async {
        while let Some(event) = events.try_next().await? {
            match event {
                Event::Stdout(text) if style == Style::Jupyter => held.take(&text, audience).await,
                Event::Stdout(text) => audience.show(Output::Stream { name: part::STDOUT, text }).await,
                Event::Stderr(text) => audience.show(Output::Stream { name: part::STDERR, text }).await,
                Event::Finished(execution) => {
                    Ended { shared, caller, record: execution.record()? }.show(&mut held, audience).await?
                }
                _ => {}
            }
        }
        Ok::<_, Refusal>(())
    };
    if let Err(refusal) = relayed.await {
        held.show_all(audience).await;
        audience.show(refusal.into()).await;
    }
}

/// For each mark so far, the pieces of stdout that follow it.
#[derive(Default)]
struct Held(VecDeque<Vec<String>>);

impl Held {
    async fn take(&mut self, text: &str, audience: &mut impl Audience) {
        for (place, piece) in text.split(PLACE_OF_DISPLAY).enumerate() {
            // Code that prints nothing but marks must not cost more than their bytes.
            if place > 0 && self.0.len() < MAX_MARKS {
                self.0.push_back(Vec::new());
            }
            match self.0.back_mut() {
                _ if piece.is_empty() => {}
                Some(pieces) => match pieces.last_mut().filter(|last| last.len() + piece.len() <= text.len()) {
                    Some(last) => last.push_str(piece),
                    None => pieces.push(piece.into()),
                },
                None => audience.show(Output::Stream { name: part::STDOUT, text: piece.into() }).await,
            }
        }
    }

    async fn show_next(&mut self, audience: &mut impl Audience) {
        for text in self.0.pop_front().unwrap_or_default() {
            audience.show(Output::Stream { name: part::STDOUT, text }).await;
        }
    }

    async fn show_all(&mut self, audience: &mut impl Audience) {
        while !self.0.is_empty() {
            self.show_next(audience).await;
        }
    }
}

struct Ended<'a> {
    shared: &'a Shared,
    caller: &'a Principal,
    record: Record,
}

impl Ended<'_> {
    async fn show(&self, held: &mut Held, audience: &mut impl Audience) -> Result<(), Refusal> {
        let record = &self.record;
        let screen = match record.result {
            Some(_) => serde_json::from_slice(&self.read(part::RESULT).await?)
                .map_err(|_| Refusal::invalid("The cell's code has tampered with what it displayed."))?,
            None => Screen::default(),
        };
        let mut displays = screen.displays.into_iter().peekable();
        for (before, figure) in record.figures.iter().map(Some).chain([None]).enumerate() {
            while let Some(next) = displays.next_if(|next| figure.is_none() || next.after_figures <= before) {
                audience.show(Output::Display { bundle: next.data, is_result: next.is_result }).await;
                held.show_next(audience).await;
            }
            if let Some(figure) = figure {
                let is_result = screen.result_figure == Some(before + 1);
                audience.show(Output::Display { bundle: self.figure(figure).await?, is_result }).await;
                held.show_next(audience).await;
            }
        }
        held.show_all(audience).await;
        for caution in endings::cautions(record) {
            audience.show(Output::Stream { name: part::STDERR, text: format!("Tallybox: {caution}\n") }).await;
        }
        if let Some(failure) = &record.error {
            let (name, traceback) = (endings::exception_name(failure).into(), endings::account(failure));
            let own_message = screen.error_message.filter(|_| failure.class.as_deref() != Some("KeyboardInterrupt"));
            let value = own_message.filter(|message| !message.is_empty()).unwrap_or_else(|| failure.message.clone());
            audience.show(Output::Error { name, value, traceback }).await;
        } else if record.status == Status::Stopped {
            let name = "KeyboardInterrupt".to_owned();
            audience.show(Output::Error { traceback: name.clone(), name, value: String::new() }).await;
        }
        Ok(())
    }

    async fn figure(&self, figure: &OutputFile) -> Result<Bundle, Refusal> {
        let bytes = self.read(&format!("{}{}", part::FIGURES, figure.name)).await?;
        let form = match figure.is_plotly() {
            true => serde_json::from_slice(&bytes).ok(),
            false => Some(json::to_raw(&STANDARD.encode(bytes))),
        };
        let caption = ("text/plain".to_owned(), json::to_raw(&format!("<Figure {}>", figure.name)));
        Ok(std::iter::once(caption).chain(form.map(|form| (figure.media_type.clone(), form))).collect())
    }

    async fn read(&self, name: &str) -> Result<Vec<u8>, Refusal> {
        self.shared.service.records.output(self.caller, &self.record.id, name).await?.whole().await
    }
}
