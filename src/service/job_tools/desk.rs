//! Takes a running job's tool calls: checks and stores them, and waits until the store has their answers.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::TryStreamExt;
use serde_json::value::RawValue;
use tokio::{
    sync::{Mutex, Notify, OnceCell},
    time::Instant,
};

use super::{
    queries::{TURN_IS_OVER, TurnQueries},
    steps::{Answer, Steps},
};
use crate::{
    domain::{
        Code, json,
        limits::size,
        mask::Masker,
        part::{InputName, Part},
        record::{Record, Status},
        report::{Kind, Outcome},
        tool::{self, Asked, MAX_ARGUMENTS_BYTES, MAX_CALLS, Tool, ToolCall},
        tool_schemas::ToolSchemas,
    },
    engine::{Application, LiveJob, QUEUE_TIMEOUT, ReadInput, Seat},
    metrics::Metrics,
    service::{inputs::reader, judge::Judge, offload::off_the_runtime, parsing::Parsing},
    store::{BlobRef, Execution, ExecutionKey, Input, Store},
};

/// The pauses between looks for an answer that another replica has taken.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
const NO_ANSWER: &str = "the application did not answer in time, and may still act on the call";
const NO_TIME: &str = "the job has used up its time for waiting on tools";

type Ended = Box<Outcome>;

fn interrupted(why: impl ToString) -> Ended {
    Outcome::by_host(Kind::Interrupted, format!("A tool call could not be passed on. {}", why.to_string())).into()
}

/// What the desks of all jobs share.
pub struct Desks {
    pub store: Store,
    pub queries: Arc<TurnQueries>,
    pub parsing: Arc<Parsing>,
    pub judge: Arc<Judge>,
    pub metrics: Metrics,
    /// For all of one job's calls together.
    pub max_wait: Duration,
}

/// One job's.
struct Desk<'a> {
    desks: &'a Desks,
    key: &'a ExecutionKey,
    record: &'a Record,
    live: &'a LiveJob,
    /// Signals that this replica has stored an answer.
    answered: &'a Notify,
    /// The slot that the job may give up just now.
    seat: Box<dyn Fn() -> Option<Seat> + Send + Sync + 'a>,
    declarations: Input,
    schemas: OnceCell<Arc<ToolSchemas>>,
    used: Mutex<Used>,
}

#[derive(Default)]
struct Used {
    calls: u32,
    argument_bytes: u64,
    waited: Duration,
}

/// A call, its JSON, and why the application is not to hear of it.
type Checked = (Asked, String, Option<String>);

impl Desks {
    /// How long a sandbox must be prepared to wait for one batch of answers.
    pub fn longest_wait(max_wait: Duration) -> Duration {
        max_wait.saturating_add(2 * QUEUE_TIMEOUT)
    }

    /// `None` unless an application answers the job's calls.
    pub fn open<'a>(
        &'a self,
        (key, record): (&'a ExecutionKey, &'a Record),
        inputs: &[Input],
        (live, answered): (&'a LiveJob, &'a Notify),
        seat: impl Fn() -> Option<Seat> + Send + Sync + 'a,
    ) -> Option<Box<dyn Application + 'a>> {
        let declarations = inputs.iter().find(|input| input.part.is(|name| *name == InputName::Tools));
        let declarations = declarations.filter(|_| record.has_application())?.clone();
        let (seat, schemas, used) = (Box::new(seat), OnceCell::new(), Mutex::default());
        Some(Box::new(Desk { desks: self, key, record, live, answered, seat, declarations, schemas, used }))
    }
}

#[async_trait]
impl Application for Desk<'_> {
    async fn answer(&self, calls: Bytes, masker: Masker) -> Result<(Vec<Part>, ReadInput), Ended> {
        let Self { desks: Desks { store, .. }, key, .. } = *self;
        let used = &mut *self.used.lock().await;
        let (first, bytes) = (used.calls + 1, calls.len() as u64);
        let checked = self.check(calls, masker).await?;
        (used.calls, used.argument_bytes) = (used.calls + checked.len() as u32, used.argument_bytes + bytes);
        if let Some(ending) = self.ending_for(&checked, used).await {
            // The job wanted newer rows than its turn has.
            let is_query = |(_, (asked, ..)): &(u32, &Checked)| self.record.is_query(&asked.name);
            if let Some((number, (asked, ..))) = (first..).zip(&checked).find(is_query) {
                let why = "The job was ended before the query was passed on";
                let call = self.call(number, asked);
                self.desks.queries.fail((key, self.record), &call, why).await.map_err(interrupted)?;
            }
            return Err(ending.into());
        }
        let time_left = self.desks.max_wait.saturating_sub(used.waited);
        let execution = self.store_calls(first, checked, time_left.is_zero()).await?;
        if execution.status == Status::Waiting {
            let (seat, began) = ((self.seat)(), Instant::now());
            seat.iter().for_each(Seat::leave);
            self.wait(execution, began + time_left).await?;
            used.waited += began.elapsed();
            self.desks.metrics.phase("tools", began.elapsed());
            if let Some(seat) = seat {
                let no_slot = |_| interrupted("The job waited 15 minutes for a slot.");
                tokio::time::timeout(QUEUE_TIMEOUT, seat.come_back()).await.map_err(no_slot)?;
            }
        }
        let mut parts = store.tool_parts(key, &Vec::from_iter(first..=used.calls)).await.map_err(interrupted)?;
        parts.retain(|part| !part.is(|name| matches!(name, InputName::ToolCall(_))));
        let stored = parts.iter().map(|part| BlobRef { scope: key.scope, part: part.clone() }.into());
        Ok((parts.clone(), reader(store, stored.collect())))
    }
}

impl Desk<'_> {
    fn call(&self, number: u32, Asked { name, arguments }: &Asked) -> ToolCall {
        ToolCall { id: tool::call_id(&self.record.id, number), name: name.clone(), arguments: arguments.clone() }
    }

    /// How the job ends, if it must not make these calls.
    async fn ending_for(&self, checked: &[Checked], used: &Used) -> Option<Outcome> {
        let most_bytes = self.record.limits.values.output_bytes;
        if used.calls > MAX_CALLS || used.argument_bytes > most_bytes {
            let why = format!("A job may make {MAX_CALLS} tool calls, with {} of arguments in all.", size(most_bytes));
            return Some(Outcome::by_host(Kind::OutputLimit, why));
        }
        let texts = checked.iter().map(|(_, text, _)| text.as_str());
        self.desks.judge.review_calls(&self.key.tenant, texts).await.map(Outcome::judged)
    }

    async fn check(&self, calls: Bytes, masker: Masker) -> Result<Vec<Checked>, Ended> {
        let schemas = self.schemas.get_or_try_init(|| self.read_schemas()).await?.clone();
        let permit =
            self.desks.parsing.permit_without_fail(&self.key.tenant, json::memory_to_parse(calls.len() as u64)).await;
        let malformed = || Outcome::by_host(Kind::Crash, "The job sent a malformed tool call.").into();
        off_the_runtime(move || (check_all(&calls, &schemas, &masker), drop(permit)).0).await.ok_or_else(malformed)
    }

    async fn read_schemas(&self) -> Result<Arc<ToolSchemas>, Ended> {
        let chunks = reader(&self.desks.store, vec![self.declarations.clone()])(&self.declarations.part);
        let json = chunks.map_ok(Vec::from).try_concat().await.map_err(interrupted)?;
        let tools: Vec<Tool> = serde_json::from_slice(&json).map_err(interrupted)?;
        off_the_runtime(move || ToolSchemas::of(&tools).map(Arc::new).map_err(interrupted)).await
    }

    /// A query joins its turn first, so that the application cannot answer one of which the turn knows nothing.
    async fn store_calls(&self, first: u32, checked: Vec<Checked>, is_late: bool) -> Result<Execution, Ended> {
        let Self { desks: Desks { store, queries, metrics, .. }, key, record, .. } = *self;
        let mut new = Steps::default();
        for (number, (asked, text, refusal)) in (first..).zip(checked) {
            let mut refusal = refusal.or(is_late.then(|| NO_TIME.into()));
            if record.is_query(&asked.name) {
                let call = self.call(number, &asked);
                let noted = match &refusal {
                    Some(why) => queries.fail((key, record), &call, why).await,
                    None => queries.announce((key, record), &call).await,
                };
                match noted {
                    Ok(()) => {}
                    Err(why) if why.code == Code::StaleTurn => refusal = Some(TURN_IS_OVER.into()),
                    Err(why) if why.status < 500 => refusal = refusal.or(Some(why.cause().into())),
                    Err(why) => return Err(interrupted(why)),
                }
            }
            metrics.tool_calls.with_label_values(&["refused"]).inc_by(refusal.is_some().into());
            new.ask(number, (asked, text), refusal.as_deref());
        }
        let stored = store.add_tool_steps(key, &new.steps, &new.inputs).await.map_err(interrupted)?;
        stored.ok_or_else(|| Outcome::stopped().into())
    }

    /// Returns when every call has an answer, which at the `deadline` is an error.
    async fn wait(&self, mut execution: Execution, deadline: Instant) -> Result<(), Ended> {
        let (store, began) = (&self.desks.store, Instant::now());
        let mut shown = Bytes::new();
        while execution.status == Status::Waiting {
            if shown != execution.json {
                shown = execution.json.clone();
                self.live.show_calls(execution.record().map_err(interrupted)?.tool_calls.clone());
            }
            if Instant::now() >= deadline {
                self.give_up(&execution.record().map_err(interrupted)?).await?;
            } else {
                let pause = (began.elapsed() / 8).clamp(FIRST_PAUSE, LONGEST_PAUSE);
                let until = if store.is_shared() { deadline.min(Instant::now() + pause) } else { deadline };
                let _ = tokio::time::timeout_at(until, self.answered.notified()).await;
            }
            match store.reread(self.key).await {
                Ok(stored) => execution = stored,
                // The answer that was signalled is looked for again.
                Err(error) if error.is_outage() && Instant::now() < deadline => {
                    tokio::time::sleep(LONGEST_PAUSE).await;
                    self.answered.notify_one();
                }
                Err(error) => return Err(interrupted(error)),
            }
        }
        self.live.show_calls(Vec::new());
        if execution.status.is_final() { Err(Outcome::stopped().into()) } else { Ok(()) }
    }

    async fn give_up(&self, record: &Record) -> Result<(), Ended> {
        let Self { desks: Desks { store, queries, metrics, .. }, key, .. } = *self;
        let mut new = Steps::default();
        for number in record.tool_calls.iter().filter_map(|call| tool::call_number(&call.id)) {
            new.answer(number, Answer::error(number, NO_ANSWER));
        }
        if store.add_tool_steps(key, &new.steps, &new.inputs).await.map_err(interrupted)?.is_some() {
            metrics.tool_calls.with_label_values(&["timed_out"]).inc_by(new.steps.len() as u64);
            for call in record.tool_calls.iter().filter(|call| record.is_query(&call.name)) {
                queries.fail((key, record), call, NO_ANSWER).await.map_err(interrupted)?;
            }
        }
        Ok(())
    }
}

/// `None` if the guest's own code would not have sent these calls.
fn check_all(calls: &[u8], schemas: &ToolSchemas, masker: &Masker) -> Option<Vec<Checked>> {
    let calls: Vec<&RawValue> = serde_json::from_slice(calls).ok()?;
    let check = |call: &&RawValue| {
        let asked: Asked = serde_json::from_str(call.get()).ok().filter(|_| call.get().starts_with('{'))?;
        let arguments = asked.arguments.get();
        if !schemas.has(&asked.name)
            || !arguments.starts_with('{')
            || call.get().len() as u64 > MAX_ARGUMENTS_BYTES + 100
        {
            return None;
        }
        if masker.text(arguments) != arguments {
            let asked = Asked { arguments: json::to_raw(&serde_json::Map::new()), ..asked };
            let text = json::to_string(&asked);
            return Some((asked, text, Some("its arguments hold a secret, so it was not passed on".into())));
        }
        let refusal = schemas.check(&asked.name, &asked.arguments).err();
        Some((asked, call.get().to_owned(), refusal))
    };
    calls.iter().map(check).collect::<Option<Vec<_>>>().filter(|checked| !checked.is_empty())
}
