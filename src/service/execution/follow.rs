//! Watching an execution as it runs, on this replica or another. Each follower keeps its own place in the job's output.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::{StreamExt, TryFutureExt, TryStreamExt, stream::BoxStream};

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
        tool::{ToolCall, call_number},
    },
    engine::{LIVE_BYTES, LiveOutput},
    store::{Execution, ExecutionKey, Store, StoreError},
};

const EVENT_BYTES: usize = 64 << 10;
const FIRST_POLL: Duration = Duration::from_millis(2);
pub const POLL: Duration = Duration::from_millis(200);

pub enum Event {
    Started {
        id: ExecutionId,
    },
    Stdout(String),
    Stderr(String),
    Progress(Progress),
    /// A call that is still to be answered. `more` of the same batch follow it.
    ToolCall {
        call: ToolCall,
        execution: ExecutionId,
        more: usize,
    },
    /// Always the last, unless the stream ends in a refusal.
    Finished(Execution),
}

/// A running job's output as it is stored for other replicas.
pub fn encode_live_output(output: &LiveOutput) -> String {
    json::to_string(&(output.streams.each_ref().map(|bytes| STANDARD.encode(bytes)), &output.progress))
}

fn decode_live_output(json: &str) -> Option<LiveOutput> {
    let (streams, progress): ([String; 2], _) = serde_json::from_str(json).ok()?;
    let streams = streams.map(|text| STANDARD.decode(text).unwrap_or_default());
    Some(LiveOutput { started: true, streams, progress, ..LiveOutput::default() })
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
    /// The number of the last tool call that it was told of.
    last_call: Option<u32>,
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
        let calls = output.calls.iter().filter(|call| end.is_none() && call_number(&call.id) > self.last_call);
        let calls = Vec::from_iter(calls);
        for (call, more) in calls.iter().zip((0..calls.len()).rev()) {
            self.last_call = call_number(&call.id);
            self.due.push_back(Event::ToolCall { call: (*call).clone(), execution: self.id.clone(), more });
        }
        self.ended = end.is_some();
        self.due.extend(end.map(Event::Finished));
    }

    async fn next(&mut self) -> Result<Option<Event>, Refusal> {
        while self.due.is_empty() && !self.ended {
            if let Some(job) = self.local.clone() {
                // The end is read first, since all output has been written by then.
                let end = job.ending().transpose()?;
                let mut output = job.live.watch();
                if end.is_some() && output.borrow().is_held_back {
                    self.local = None;
                    continue;
                }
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
            last_call: None,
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

    /// Waits until an execution has tool calls to be answered, or has ended. `execution` is as it was last read.
    pub async fn next_reply(&self, id: &ExecutionId, mut execution: Execution) -> Result<Execution, Refusal> {
        let (job, began) = (self.jobs.get(id), Instant::now());
        // The job is shown with the calls that have just been answered until it has heard of that.
        let mut last_call = None;
        while execution.status != Status::Waiting && !execution.status.is_final() {
            if let Some(job) = &job {
                let newest = |output: &LiveOutput| output.calls.last().and_then(|call| call_number(&call.id));
                let mut output = job.live.watch();
                let asks = output.wait_for(|output| newest(output) > last_call).map_ok(|output| newest(&output));
                tokio::select! {
                    biased;
                    ended = job.ended() => return ended,
                    Ok(newest) = asks => last_call = newest,
                }
            } else {
                tokio::time::sleep((began.elapsed() / 8).clamp(FIRST_POLL, POLL)).await;
            }
            execution = self.store.reread(&execution.key).await?;
        }
        Ok(execution)
    }

    /// What a running job has printed so far.
    pub(in crate::service) async fn output_so_far(
        &self,
        id: &ExecutionId,
        execution: &Execution,
    ) -> Result<Option<LiveOutput>, StoreError> {
        match self.jobs.get(id) {
            _ if !matches!(execution.status, Status::Running | Status::Waiting) => Ok(None),
            Some(job) => Ok(Some(job.live.watch().borrow().clone())),
            None => self.remote_output(&execution.key).await,
        }
    }

    /// `None` once the execution is final.
    pub(in crate::service) async fn remote_output(&self, key: &ExecutionKey) -> Result<Option<LiveOutput>, StoreError> {
        Ok(self.store.live(key).await?.map(|(live, calls)| {
            let output = live.as_deref().and_then(decode_live_output).unwrap_or_default();
            LiveOutput { started: output.started || !calls.is_empty(), calls, ..output }
        }))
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
