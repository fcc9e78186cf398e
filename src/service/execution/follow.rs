//! Watching an execution as it runs, on this replica or another. Each follower keeps its own place in the job's output.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};

use super::active::{ActiveJob, ActiveJobs};
use crate::{
    domain::{
        Refusal,
        access::Principal,
        ids::ExecutionId,
        json, part,
        record::{PROGRESS_KEPT, Status},
        report::Progress,
        shorten::whole_characters,
    },
    engine::{LIVE_BYTES, LiveOutput},
    store::{Execution, ExecutionKey, Store, StoreError},
};

const EVENT_BYTES: usize = 64 << 10;
pub const POLL: Duration = Duration::from_millis(200);

pub enum Event {
    Started {
        id: ExecutionId,
    },
    Stdout(String),
    Stderr(String),
    Progress(Progress),
    /// Always the last, unless the stream ends in a refusal.
    Finished(Execution),
}

/// A running job's output as it is stored for other replicas.
pub fn encode_live_output(output: &LiveOutput) -> String {
    json::to_string(&(output.streams.each_ref().map(|bytes| STANDARD.encode(bytes)), &output.progress))
}

fn decode_live_output(json: &str) -> Option<LiveOutput> {
    let (streams, progress): ([String; 2], _) = serde_json::from_str(json).ok()?;
    Some(LiveOutput { started: true, streams: streams.map(|text| STANDARD.decode(text).unwrap_or_default()), progress })
}

/// One follower's place.
struct Follower {
    following: Arc<Following>,
    id: ExecutionId,
    key: ExecutionKey,
    local: Option<Arc<ActiveJob>>,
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
    fn catch_up(&mut self, output: &LiveOutput, end: Option<Execution>) {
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
            if let Some(job) = self.local.clone() {
                // The end is read first, since all output has been written by then.
                let end = job.ending().transpose()?;
                let mut output = job.live.watch();
                self.catch_up(&output.borrow_and_update(), end);
                if self.due.is_empty() {
                    tokio::select! { _ = output.changed() => {}, _ = job.ended() => {} }
                }
            } else if let Some(output) = self.following.remote_output(&self.key).await? {
                self.catch_up(&output, None);
                if self.due.is_empty() {
                    tokio::time::sleep(POLL).await;
                }
            } else {
                let execution = self.following.store.reread(&self.key).await?;
                let mut output = self.following.stored_output(&execution).await?;
                if self.reports > 0 && output.progress.len() == PROGRESS_KEPT {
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
        let (Some(Event::Finished(execution)), store) = (self.due.front(), &self.following.store) else {
            return Ok(None);
        };
        let streams = self.offsets.iter_mut().zip([part::STDOUT, part::STDERR]).zip([Event::Stdout, Event::Stderr]);
        // A character may have been held back at the cap.
        for ((offset, name), event) in streams.filter(|((offset, _), _)| **offset + 4 > LIVE_BYTES) {
            if self.outputs.is_none() {
                self.outputs = Some(store.parts(&self.key).await?.outputs);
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

/// Lets callers watch executions, and wait for them.
pub struct Following {
    pub(in crate::service) store: Store,
    pub(in crate::service) jobs: Arc<ActiveJobs>,
}

impl Following {
    /// Every event of an execution from its start, whenever it is asked for. Dropping the stream stops nothing.
    pub async fn follow(
        self: &Arc<Self>,
        caller: &Principal,
        id: &ExecutionId,
    ) -> Result<BoxStream<'static, Result<Event, Refusal>>, Refusal> {
        let key = self.store.execution(caller, id).await?.key;
        Ok(self.events(id, key, self.jobs.get(id)))
    }

    pub(in crate::service) fn events(
        self: &Arc<Self>,
        id: &ExecutionId,
        key: ExecutionKey,
        job: Option<Arc<ActiveJob>>,
    ) -> BoxStream<'static, Result<Event, Refusal>> {
        let follower = Follower {
            following: self.clone(),
            id: id.clone(),
            key,
            local: job,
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

    /// Waits for the final record, wherever the job runs.
    pub(in crate::service) async fn finished(
        &self,
        key: &ExecutionKey,
        job: Option<Arc<ActiveJob>>,
    ) -> Result<Execution, Refusal> {
        if let Some(job) = job {
            return job.ended().await;
        }
        loop {
            let execution = self.store.reread(key).await?;
            if execution.status.is_final() {
                return Ok(execution);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// What a running job has printed so far.
    pub(in crate::service) async fn output_so_far(
        &self,
        id: &ExecutionId,
        execution: &Execution,
    ) -> Result<Option<LiveOutput>, StoreError> {
        match self.jobs.get(id) {
            _ if execution.status != Status::Running => Ok(None),
            Some(job) => Ok(Some(job.live.watch().borrow().clone())),
            None => self.remote_output(&execution.key).await,
        }
    }

    /// `None` once the execution is final.
    pub(in crate::service) async fn remote_output(&self, key: &ExecutionKey) -> Result<Option<LiveOutput>, StoreError> {
        let (unfinished, live) = self.store.live(key).await?;
        Ok(unfinished.then(|| live.as_deref().and_then(decode_live_output).unwrap_or_default()))
    }

    pub(super) async fn stored_output(&self, execution: &Execution) -> Result<LiveOutput, Refusal> {
        let mut output = LiveOutput { progress: execution.record()?.progress.clone(), ..LiveOutput::default() };
        for part in self.store.parts(&execution.key).await?.outputs {
            if let Some(stream) = [part::STDOUT, part::STDERR].iter().position(|name| *name == part.name) {
                let pieces = self.store.read_range(&execution.blob(&part), 0..part.bytes.min(LIVE_BYTES as u64));
                output.streams[stream] = pieces.map_ok(Vec::from).try_concat().await?;
            }
        }
        Ok(output)
    }
}
