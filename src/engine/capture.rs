//! Takes in what a job sends: masks secrets, enforces every cap, and hashes. Nothing from the guest is trusted.

use std::{collections::HashSet, path::Path};

use super::{live::LiveJob, spool::Spool};
use crate::domain::{
    content::Content,
    limits::{KIB, Limits},
    mask::Masker,
    part::{self, OutputName},
    report::{Kind, Outcome, Progress, Report},
    shorten::clip,
};

/// What the supervisor may add to a stream that it has cut: its tail, and a line that says so.
const STREAM_SLACK: u64 = 33 * KIB;
const MAX_PROGRESS: usize = 2000;

pub struct Capture {
    limits: Limits,
    masker: Masker,
    live: LiveJob,
    /// Stdout and stderr.
    streams: [(Spool, Masker); 2],
    parts: Spool,
    open: Option<(String, Masker)>,
    names: HashSet<String>,
    progress: Vec<Progress>,
    warnings: Vec<String>,
    /// The paths of the files that hold a secret.
    withheld: Vec<String>,
}

type Step = Result<(), Box<Outcome>>;

fn over_limit(what: &str) -> Box<Outcome> {
    Outcome::by_host(Kind::OutputLimit, format!("The job sent more {what} than the limits allow.")).into()
}

fn spool_failed(error: std::io::Error) -> Box<Outcome> {
    tracing::error!(%error, "a job's output could not be spooled");
    Outcome::by_host(Kind::Interrupted, format!("The service could not keep the job's output: {error}.")).into()
}

impl Capture {
    /// `live` is shown the output as it comes.
    pub fn new(folder: &Path, limits: &Limits, masker: Masker, live: LiveJob) -> Self {
        Self {
            limits: limits.clone(),
            streams: [0, 1].map(|_| (Spool::new(folder), masker.clone())),
            parts: Spool::new(folder),
            masker,
            live,
            open: None,
            names: HashSet::new(),
            progress: Vec::new(),
            warnings: Vec::new(),
            withheld: Vec::new(),
        }
    }

    pub fn masker(&self) -> Masker {
        self.masker.clone()
    }

    pub fn mask(&self, text: &str, limit: usize) -> String {
        clip(&self.masker.text(text), limit)
    }

    /// `stream` is 0 for stdout and 1 for stderr.
    pub fn print(&mut self, stream: usize, bytes: &[u8], last: bool) -> Step {
        let (spool, masker) = &mut self.streams[stream];
        let bytes = masker.push(bytes, last);
        if spool.open_bytes() + bytes.len() as u64 > self.limits.stream_bytes + STREAM_SLACK {
            return Err(over_limit("output"));
        }
        spool.write(&bytes).map_err(spool_failed)?;
        self.live.print(stream, &bytes);
        Ok(())
    }

    pub fn progress(&mut self, progress: Progress) {
        let message = progress.message.map(|message| self.mask(&message, 300));
        let progress = Progress { message, fraction: progress.fraction.map(|fraction| fraction.clamp(0.0, 1.0)) };
        if self.progress.len() < MAX_PROGRESS {
            self.live.report(progress.clone());
            self.progress.push(progress);
        }
    }

    pub fn begin_part(&mut self, name: String) -> Step {
        self.parts.end_part(None);
        let Limits { tables, figures, entries, .. } = self.limits;
        if self.names.len() as u64 >= tables + figures + entries + 4 {
            return Err(over_limit("files"));
        }
        let usable = OutputName::classify(&name).is_some() && !self.names.contains(&name);
        self.open = usable.then(|| (name, self.masker.clone()));
        Ok(())
    }

    pub fn part_data(&mut self, bytes: &[u8], last: bool) -> Step {
        let Some((name, masker)) = &mut self.open else { return Ok(()) };
        let Limits { output_bytes, result_bytes, .. } = self.limits;
        let each = if is_binary(name) { output_bytes } else { result_bytes };
        let more = bytes.len() as u64;
        if self.parts.open_bytes() + more > each || self.parts.total_bytes() + more > output_bytes + 3 * result_bytes {
            return Err(over_limit("output"));
        }
        match masker.is_active() {
            true => self.parts.write(&masker.push(bytes, last)),
            false => self.parts.write(bytes),
        }
        .map_err(spool_failed)
    }

    pub fn end_part(&mut self) -> Step {
        self.part_data(&[], true)?;
        let Some((name, masker)) = self.open.take() else { return Ok(()) };
        let shown = self.masker.text(&name);
        // Masking could corrupt a file without anyone noticing, so it is withheld whole.
        let withheld = shown != name || (masker.found() && is_binary(&name));
        if withheld {
            self.withheld.extend(shown.strip_prefix(part::FILES).map(String::from));
            self.warnings.push(format!("`{}` holds a secret and was withheld.", shown.trim_start_matches(part::FILES)));
        }
        self.names.insert(name.clone());
        self.parts.end_part((!withheld).then_some(name));
        Ok(())
    }

    pub fn finish(mut self, mut outcome: Outcome) -> Report {
        for stream in 0..2 {
            // At worst this loses the few bytes that were held back, of a job that is already over a limit.
            let _ = self.print(stream, &[], true);
        }
        let texts = [
            (&mut outcome.class, 200),
            (&mut outcome.message, 1 << 16),
            (&mut outcome.traceback, 1 << 15),
            (&mut outcome.hint, 4000),
        ];
        for (text, limit) in texts {
            *text = text.as_deref().filter(|_| outcome.kind.is_some()).map(|text| self.mask(text, limit));
        }
        outcome.line = outcome.line.filter(|_| outcome.kind.is_some());
        outcome.warnings =
            self.warnings.iter().chain(&outcome.warnings).take(50).map(|text| self.mask(text, 1000)).collect();
        outcome.left_out.truncate(100);
        for cut in &mut outcome.left_out {
            (cut.part, cut.unit) = (self.mask(&cut.part, 1100), self.mask(&cut.unit, 20));
        }
        outcome.cell.iter_mut().for_each(|trace| trace.unsaved.append(&mut self.withheld));
        outcome.cell = outcome.cell.map(|trace| trace.cleaned(|name| self.mask(name, 1100)));
        let mut parts = vec![Content::new(part::OUTCOME, outcome.hashed_text())];
        for ((mut spool, _), name) in self.streams.into_iter().zip([part::STDOUT, part::STDERR]) {
            spool.end_part(Some(name.into()));
            parts.extend(spool.finish());
        }
        parts.extend(self.parts.finish());
        Report { outcome, parts, progress: self.progress, ..Report::default() }
    }
}

fn is_binary(name: &str) -> bool {
    matches!(OutputName::classify(name), Some(OutputName::File(_) | OutputName::Figure(_)))
}
