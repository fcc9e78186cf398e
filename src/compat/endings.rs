//! What these protocols have no field for, in words: why a job ended, and what its output lacks.

use futures_util::TryStreamExt;

use crate::{
    domain::{
        Code, Refusal,
        limits::size,
        part,
        record::{Failure, Record, text},
        report::Kind,
        shorten::list,
    },
    service::{Event, Submission},
};

/// A finished job, with all that is stored of what it printed.
pub struct Finished {
    pub record: Record,
    pub stdout: String,
    pub stderr: String,
}

pub async fn finished(submission: Submission) -> Result<Finished, Refusal> {
    let (mut events, mut stdout, mut stderr) = (submission.events(), String::new(), String::new());
    while let Some(event) = events.try_next().await? {
        match event {
            Event::Stdout(text) => stdout += &text,
            Event::Stderr(text) => stderr += &text,
            Event::Finished(execution) => return Ok(Finished { record: execution.record()?, stdout, stderr }),
            _ => {}
        }
    }
    Err(Code::InternalError.refuse("The job's events ended before its record."))
}

/// The traceback, and advice unless it is the code's own exception.
pub fn account(failure: &Failure) -> String {
    let named = || format!("{}: {}", exception_name(failure), failure.message);
    let account = failure.traceback.as_deref().map_or_else(named, |traceback| traceback.trim_end().into());
    match failure.kind {
        Kind::Exception | Kind::Exit => account,
        _ => format!("{account}\n{}", failure.hint_for_model()),
    }
}

pub fn exception_name(failure: &Failure) -> &str {
    match (failure.kind, &failure.class) {
        (Kind::Timeout, _) => "TimeoutError",
        (Kind::OutOfMemory, _) => "MemoryError",
        (Kind::Blocked, _) => "PermissionError",
        (_, Some(class)) => class,
        (_, None) => "SandboxError",
    }
}

/// Says so if the job printed more than is stored.
pub fn cut_stream(record: &Record) -> Option<String> {
    let limit = record.limits.values.stream_bytes;
    let is_stream = |name: &str| [part::STDOUT, part::STDERR].contains(&name);
    let cut = record.truncation.iter().find(|cut| is_stream(&cut.part) && cut.total > limit)?;
    Some(format!("{} is incomplete: it is over the limit of {} (`stream_bytes`).", cut.part, size(limit)))
}

/// Names the files and figures that were over the limits on output.
fn not_stored(record: &Record) -> Option<String> {
    let left_out = record
        .truncation
        .iter()
        .filter(|cut| ["figures", "files"].contains(&&*cut.part) || cut.part.starts_with(part::FILES));
    let left_out = list(left_out.map(|cut| &cut.part), 500);
    (!left_out.is_empty()).then(|| format!("Not all stored, for the limits on output: {left_out}."))
}

/// All that the reader of a cell's output has to know beside it.
pub fn cautions(record: &Record) -> Vec<String> {
    let cautions = text::doubts_of_cell(record).into_iter().chain(cut_stream(record)).chain(not_stored(record));
    cautions.chain(record.warnings.iter().cloned()).collect()
}
