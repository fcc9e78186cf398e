//! Watching an execution as it runs, on this replica or another.
//!
//! A job appends to a bounded snapshot and never waits for a follower; each follower keeps its own place in it.

use std::{
    collections::VecDeque,
    sync::{Arc, OnceLock},
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Execution, Service};
use crate::{
    domain::{
        Refusal,
        access::{OwnerId, Principal},
        json, part,
        record::{Progress, Status},
    },
    store::Run,
};

/// How much of each stream is shown live. The rest follows from the store once the job has ended.
const LIVE_BYTES: usize = 2 << 20;
const EVENT_BYTES: usize = 64 << 10;
pub(super) const POLL: Duration = Duration::from_millis(200);

pub enum Event {
    Started {
        id: String,
    },
    Stdout(String),
    Stderr(String),
    Progress(Progress),
    /// Always the last, unless the stream ends in a refusal.
    Finished(Execution),
}

#[derive(Clone, Default)]
pub(super) struct Snapshot {
    started: bool,
    pub streams: [Vec<u8>; 2],
    pub progress: Vec<Progress>,
}

impl Snapshot {
    fn decode(json: &str) -> Option<Self> {
        let (streams, progress): ([String; 2], _) = serde_json::from_str(json).ok()?;
        Some(Self { started: true, streams: streams.map(|text| STANDARD.decode(text).unwrap_or_default()), progress })
    }
}

#[derive(Default)]
struct State {
    output: Snapshot,
    end: Option<Result<Execution, Refusal>>,
}

/// An execution that this process is responsible for.
#[derive(Default)]
pub(super) struct Job {
    /// Set once its first record is committed.
    pub owner: OnceLock<OwnerId>,
    pub stop: CancellationToken,
    state: watch::Sender<State>,
}

impl Job {
    pub fn start(&self) {
        self.state.send_modify(|state| state.output.started = true);
    }

    pub fn print(&self, stream: usize, bytes: &[u8]) {
        self.state.send_if_modified(|state| {
            let kept = &mut state.output.streams[stream];
            let count = bytes.len().min(LIVE_BYTES - kept.len());
            kept.extend_from_slice(&bytes[..count]);
            count > 0
        });
    }

    pub fn report(&self, progress: Progress) {
        self.state.send_modify(|state| state.output.progress.push(progress));
    }

    /// Only the first call counts.
    pub fn end(&self, end: Result<Execution, Refusal>) {
        self.state.send_modify(|state| _ = state.end.get_or_insert(end));
    }

    pub async fn ended(&self) -> Result<Execution, Refusal> {
        let mut state = self.state.subscribe();
        let state = state.wait_for(|state| state.end.is_some()).await.expect("self holds the sender");
        state.end.clone().expect("it was waited for")
    }

    /// The snapshot's size and its text for other replicas, if it has grown past `published`.
    pub fn grown_past(&self, published: usize) -> Option<(usize, String)> {
        let Snapshot { started, streams, progress } = &self.state.borrow().output;
        let size = usize::from(*started) + streams[0].len() + streams[1].len() + progress.len();
        (published < size)
            .then(|| (size, json::to_string(&(streams.each_ref().map(|bytes| STANDARD.encode(bytes)), progress))))
    }
}

/// One follower's place.
struct Follower {
    service: Arc<Service>,
    id: String,
    run: Run,
    local: Option<watch::Receiver<State>>,
    started: bool,
    offsets: [usize; 2],
    reports: usize,
    due: VecDeque<Event>,
    ended: bool,
    /// The stored output, once it is needed.
    outputs: Option<Vec<part::Part>>,
}

impl Follower {
    /// Queues what `output` holds beyond this follower's place.
    fn catch_up(&mut self, output: &Snapshot, end: Option<Execution>) {
        if (output.started || end.is_some()) && !std::mem::replace(&mut self.started, true) {
            self.due.push_back(Event::Started { id: self.id.clone() });
        }
        for ((bytes, offset), event) in output.streams.iter().zip(&mut self.offsets).zip([Event::Stdout, Event::Stderr])
        {
            let fresh = bytes.get(*offset..).unwrap_or_default();
            let fresh =
                &fresh[..if end.is_some() && bytes.len() < LIVE_BYTES { fresh.len() } else { whole_characters(fresh) }];
            *offset += fresh.len();
            let mut text = &*String::from_utf8_lossy(fresh);
            while !text.is_empty() {
                let (piece, rest) = text.split_at(text.floor_char_boundary(EVENT_BYTES));
                self.due.push_back(event(piece.into()));
                text = rest;
            }
        }
        self.due.extend(output.progress.iter().skip(self.reports).cloned().map(Event::Progress));
        self.reports = self.reports.max(output.progress.len());
        self.ended = end.is_some();
        self.due.extend(end.map(Event::Finished));
    }

    async fn next(&mut self) -> Result<Option<Event>, Refusal> {
        while self.due.is_empty() && !self.ended {
            if let Some(mut local) = self.local.take() {
                {
                    let state = local.borrow_and_update();
                    self.catch_up(&state.output, state.end.clone().transpose()?);
                }
                let still_here = !self.due.is_empty() || local.changed().await.is_ok();
                self.local = still_here.then_some(local);
            } else if let Some(output) = self.service.remote_output(&self.run).await? {
                self.catch_up(&output, None);
                if self.due.is_empty() {
                    tokio::time::sleep(POLL).await;
                }
            } else {
                let execution = self.service.store.reread(&self.run).await?;
                let mut output = self.service.stored_output(&execution).await?;
                if self.reports > 0 && output.progress.len() == super::summarise::PROGRESS_KEPT {
                    // The record has only the last reports, so this follower's place among them is unknown.
                    output.progress.clear();
                }
                self.catch_up(&output, Some(execution));
            }
        }
        Ok(self.overflow().await?.or_else(|| self.due.pop_front()))
    }

    /// Just before the last event: the next piece of a stream that outgrew what is kept live.
    async fn overflow(&mut self) -> Result<Option<Event>, Refusal> {
        let (Some(Event::Finished(execution)), store) = (self.due.front(), &self.service.store) else {
            return Ok(None);
        };
        let streams = self.offsets.iter_mut().zip([part::STDOUT, part::STDERR]).zip([Event::Stdout, Event::Stderr]);
        // A character may have been held back at the cap.
        for ((offset, name), event) in streams.filter(|((offset, _), _)| **offset + 4 > LIVE_BYTES) {
            if self.outputs.is_none() {
                self.outputs = Some(store.parts(&self.run).await?.outputs);
            }
            let unsent = |part: &&part::Part| part.name == name && part.bytes > *offset as u64;
            let Some(part) = self.outputs.iter().flatten().find(unsent) else { continue };
            let end = part.bytes.min((*offset + EVENT_BYTES) as u64);
            let bytes =
                store.read_range(&execution.blob(part), *offset as u64..end).map_ok(Vec::from).try_concat().await?;
            let bytes = if end == part.bytes { &bytes[..] } else { &bytes[..whole_characters(&bytes)] };
            *offset += bytes.len();
            return Ok(Some(event(String::from_utf8_lossy(bytes).into())));
        }
        Ok(None)
    }
}

/// The length of `bytes` without a character that is still incomplete at its end.
pub(super) fn whole_characters(bytes: &[u8]) -> usize {
    let unfinished = |start: &usize| {
        std::str::from_utf8(&bytes[*start..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (bytes.len().saturating_sub(3)..bytes.len()).find(unfinished).unwrap_or(bytes.len())
}

impl Service {
    /// Every event of an execution from its start, whenever it is asked for. Dropping the stream stops nothing.
    pub async fn follow(
        self: &Arc<Self>,
        caller: &Principal,
        id: &str,
    ) -> Result<BoxStream<'static, Result<Event, Refusal>>, Refusal> {
        let run = self.store.execution(caller, id).await?.run;
        Ok(self.events(id, run, self.local_job(id)))
    }

    pub(super) fn events(
        self: &Arc<Self>,
        id: &str,
        run: Run,
        job: Option<Arc<Job>>,
    ) -> BoxStream<'static, Result<Event, Refusal>> {
        let follower = Follower {
            service: self.clone(),
            id: id.into(),
            run,
            local: job.map(|job| job.state.subscribe()),
            started: false,
            offsets: [0; 2],
            reports: 0,
            due: VecDeque::new(),
            ended: false,
            outputs: None,
        };
        futures_util::stream::try_unfold(follower, |mut follower| async {
            Ok(follower.next().await?.map(|event| (event, follower)))
        })
        .boxed()
    }

    pub(super) fn local_job(&self, id: &str) -> Option<Arc<Job>> {
        self.jobs.lock().get(id).cloned()
    }

    /// Waits for the final record, wherever the job runs.
    pub(super) async fn finished(&self, run: &Run, job: Option<Arc<Job>>) -> Result<Execution, Refusal> {
        if let Some(job) = job {
            return job.ended().await;
        }
        loop {
            let execution = self.store.reread(run).await?;
            if execution.status.is_final() {
                return Ok(execution);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// What a running job has printed so far.
    pub(super) async fn output_so_far(&self, id: &str, execution: &Execution) -> Result<Option<Snapshot>, Refusal> {
        match self.local_job(id) {
            _ if execution.status != Status::Running => Ok(None),
            Some(job) => Ok(Some(job.state.borrow().output.clone())),
            None => self.remote_output(&execution.run).await,
        }
    }

    /// `None` once the execution is final.
    pub(super) async fn remote_output(&self, run: &Run) -> Result<Option<Snapshot>, Refusal> {
        let (unfinished, live) = self.store.live(run).await?;
        Ok(unfinished.then(|| live.as_deref().and_then(Snapshot::decode).unwrap_or_default()))
    }

    async fn stored_output(&self, execution: &Execution) -> Result<Snapshot, Refusal> {
        let mut output = Snapshot { progress: execution.record()?.progress, ..Snapshot::default() };
        for part in self.store.parts(&execution.run).await?.outputs {
            if let Some(stream) = [part::STDOUT, part::STDERR].iter().position(|name| *name == part.name) {
                let pieces = self.store.read_range(&execution.blob(&part), 0..part.bytes.min(LIVE_BYTES as u64));
                output.streams[stream] = pieces.map_ok(Vec::from).try_concat().await?;
            }
        }
        Ok(output)
    }
}
