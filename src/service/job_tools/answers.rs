//! Taking the application's answers to a job's tool calls. It needs only the store, so any replica can do it.

use std::{collections::HashSet, sync::Arc};

use super::{
    given::{Given, GivenAnswer},
    queries::{Job, TURN_IS_OVER, TurnQueries},
    steps::{Answer, Steps},
};
use crate::{
    domain::{
        Code, Refusal,
        access::Principal,
        content::Content,
        ids::ExecutionId,
        json::{self, Raw},
        limits::MIB,
        part::{InputName, Part},
        record::{self, Record},
        shorten::clip,
        tool::{self, Asked, Reply, ToolCall},
    },
    metrics::Metrics,
    service::{execution::ActiveJobs, inputs::parts_of, parsing::not_kept},
    store::{BlobRef, Execution, ExecutionKey, Store},
};

/// A larger answer is a repeat only if it has the very same bytes.
const MAX_COMPARED: u64 = MIB;

pub struct ToolAnswers {
    pub(in crate::service) store: Store,
    pub(in crate::service) queries: Arc<TurnQueries>,
    pub(in crate::service) jobs: Arc<ActiveJobs>,
    pub(in crate::service) metrics: Metrics,
}

impl ToolAnswers {
    /// Stores the answers, and returns the execution as it then stands. One that is refused does not keep the others from
    /// being stored, unless its id is wrong.
    pub async fn take(
        &self,
        caller: &Principal,
        id: &ExecutionId,
        given: Vec<GivenAnswer>,
    ) -> Result<Execution, Refusal> {
        caller.require_key()?;
        let mut execution = self.store.execution(caller, id).await?;
        if execution.status.is_final() {
            return Ok(execution);
        }
        let (key, record) = (execution.key.clone(), execution.record()?);
        let (numbers, job) = (numbers_of(&record, &given)?, (&key, &record));
        let (mut new, mut refusal) = (Steps::default(), None);
        for (GivenAnswer { id, given }, number) in given.into_iter().zip(numbers) {
            let taken = match record.tool_calls.iter().find(|call| call.id == id) {
                Some(call) => self.add(job, (call, number), given, &mut new).await,
                None => self.require_repeat(job, number, given).await,
            };
            refusal = refusal.or(taken.err());
        }
        while !new.steps.is_empty() {
            if let Some(stored) = self.store.add_tool_steps(&key, &new.steps, &new.inputs).await? {
                execution = stored;
                break;
            }
            // Another request has answered some at this very moment, and its answers stand. Or the job has ended.
            execution = self.store.reread(&key).await?;
            let open: HashSet<_> =
                execution.record()?.tool_calls.iter().map(|call| tool::call_number(&call.id)).collect();
            new.steps.retain(|step| open.contains(&Some(step.number)));
            new.inputs.retain(|input| input.part.is(|name| open.contains(&name.call_number())));
        }
        for step in &new.steps {
            let outcome = if step.reply == Some(Reply::Error) { "failed" } else { "answered" };
            self.metrics.tool_calls.with_label_values(&[outcome]).inc();
        }
        self.jobs.get(id).inspect(|job| job.answered.notify_one());
        refusal.map_or(Ok(execution), Err)
    }

    async fn add(
        &self,
        job: Job<'_>,
        (call, number): (&ToolCall, u32),
        given: Given,
        new: &mut Steps,
    ) -> Result<(), Refusal> {
        let is_query = job.1.is_query(&call.name);
        let answer = match given {
            Given::Error(why) => {
                if is_query {
                    self.queries.fail(job, call, &why).await?;
                }
                Answer::error(number, &why)
            }
            _ if is_query => match self.queries.take(job, (call, number), given).await {
                // No other answer could do better, so the job need not wait for one.
                Err(stale) if stale.code == Code::StaleTurn => {
                    new.answer(number, Answer::error(number, TURN_IS_OVER));
                    return Err(stale);
                }
                answer => answer?,
            },
            Given::Json(json) => Answer::value(number, &json),
            Given::Nothing | Given::File(..) => return Err(not_a_query(call)),
        };
        match record::require_room_for_answer(job.1, &new.steps, answer.reply, &parts_of(&answer.inputs)) {
            Ok(()) => {
                new.answer(number, answer);
                Ok(())
            }
            // The rows are in the turn already, where no smaller answer could replace them.
            Err(too_large) if is_query && job.1.turn_id.is_some() => {
                self.queries.fail(job, call, too_large.cause()).await?;
                new.answer(number, Answer::error(number, too_large.cause()));
                let outcome = "The query counts as failed, and the job has got a `ToolError`.";
                Err(Code::TooLarge.refuse(too_large.cause()).with_remedy(outcome))
            }
            Err(too_large) => Err(too_large),
        }
    }

    /// Refuses an answer that differs from the one which its call already has.
    async fn require_repeat(&self, job @ (key, record): Job<'_>, number: u32, given: Given) -> Result<(), Refusal> {
        let parts = self.store.tool_parts(key, &[number]).await?;
        let find = |test: fn(&InputName) -> bool| parts.iter().find(|part| part.is(test));
        let (value, rows) =
            (find(|name| matches!(name, InputName::ToolAnswer(_))), find(|name| matches!(name, InputName::Rows(..))));
        let id = tool::call_id(&record.id, number);
        let is_same = match (given, value, rows) {
            (Given::Error(_), None, None) => true,
            (Given::Error(_), ..) => false,
            (Given::Json(json), Some(value), _) => self.is_same(key, value, &json).await?,
            (given, _, Some(rows)) => {
                let asked = find(|name| matches!(name, InputName::ToolCall(_)))
                    .ok_or_else(|| Refusal::not_found("call", &id))?;
                let Asked { name, arguments } = json::parse(&self.read(key, asked).await?)?;
                match self.queries.rows_again(job, &ToolCall { id: id.clone(), name, arguments }, given).await? {
                    Some(again) => self.is_same(key, rows, &again).await?,
                    None => true,
                }
            }
            // It stands for whatever was posted to the turn, which may have been a failure.
            (given, ..) => matches!(given, Given::Nothing) && value.is_none(),
        };
        let stored = match value.or(rows) {
            _ if is_same => return Ok(()),
            Some(_) => "has another answer",
            None => "has failed, by an `error` or at TALLYBOX_TOOL_WAIT",
        };
        Err(Code::Conflict.refuse(format!("`{id}` already {stored}, and that stands.")))
    }

    async fn is_same(&self, key: &ExecutionKey, stored: &Part, again: &Content) -> Result<bool, Refusal> {
        let is_comparable = stored.name.ends_with(".json") && stored.bytes.max(again.part.bytes) <= MAX_COMPARED;
        if stored.sha256 == again.part.sha256 || !is_comparable {
            return Ok(stored.sha256 == again.part.sha256);
        }
        let again = again.whole().map_err(not_kept)?;
        Ok(serde_json::from_slice::<Raw>(&again).is_ok() && json::equal(&self.read(key, stored).await?, &again))
    }

    async fn read(&self, key: &ExecutionKey, part: &Part) -> Result<Vec<u8>, Refusal> {
        Ok(self.store.whole_blob(&BlobRef { scope: key.scope, part: part.clone() }).await?)
    }
}

fn not_a_query(call: &ToolCall) -> Refusal {
    Refusal::invalid(format!(
        "`{}` needs a JSON `result` or an `error`, since `{}` is no query tool.",
        call.id, call.name
    ))
}

/// The number of each answer's call.
fn numbers_of(record: &Record, given: &[GivenAnswer]) -> Result<Vec<u32>, Refusal> {
    let calls = record.tools.as_ref().filter(|_| record.has_application()).map_or(0, |tools| tools.calls);
    let mut seen = HashSet::new();
    let number = |GivenAnswer { id, .. }: &GivenAnswer| {
        let is_own = |number: &u32| (1..=calls).contains(number) && tool::call_id(&record.id, *number) == *id;
        match tool::call_number(id).filter(is_own) {
            Some(number) if seen.insert(number) => Ok(number),
            Some(_) => Err(Refusal::invalid(format!("`results` answers `{id}` twice."))),
            None => Err(Refusal::invalid(format!("`{}` is no call that `{}` has made.", clip(id, 100), record.id))),
        }
    };
    given.iter().map(number).collect()
}
