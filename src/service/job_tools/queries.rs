//! A query tool's call as a query of the job's turn. It is posted like any other, so that every rule of the turn holds.

use std::sync::Arc;

use serde_json::{json, value::RawValue};

use super::{given::Given, steps::Answer};
use crate::{
    domain::{
        Code, Refusal,
        access::Principal,
        content::Content,
        part::{InputName, Slot},
        preview,
        query_result::{QueryResult, QueryStatus},
        record::Record,
        shorten::clip,
        tool::{Reply, ToolCall},
        turn::{self, StoredResult},
    },
    service::{
        inputs::result_inputs,
        offload::offload,
        parsing::not_kept,
        result_post::{Received, ResultPost},
        results::Results,
    },
    store::{ExecutionKey, Store},
};

const ARGUMENTS_BYTES: usize = 16 << 10;

/// What a job is told of a query that can no longer join its turn.
pub const TURN_IS_OVER: &str = "the conversation has moved on to a new turn";

pub struct TurnQueries {
    pub store: Store,
    pub results: Arc<Results>,
}

/// The execution that made a call.
pub type Job<'a> = (&'a ExecutionKey, &'a Record);

impl TurnQueries {
    /// Makes the call the turn's latest query, which is pending.
    pub async fn announce(&self, job: Job<'_>, call: &ToolCall) -> Result<(), Refusal> {
        let (arguments, _) = preview::shrink("arguments", &call.arguments, ARGUMENTS_BYTES);
        self.post_note(job, call, format!(r#"{{"status":"pending","arguments":{}}}"#, arguments.get())).await
    }

    /// In a turn that is over, nothing depends on it.
    pub async fn fail(&self, job: Job<'_>, call: &ToolCall, why: &str) -> Result<(), Refusal> {
        match self.post_note(job, call, json!({"status": "error", "error": clip(why, 500)}).to_string()).await {
            // A conflict with rows that were posted has made the call count as failed too.
            Err(refusal) if matches!(refusal.code, Code::StaleTurn | Code::Conflict) => Ok(()),
            posted => posted,
        }
    }

    /// Fails the queries that a job has left pending. If this does not work they stay so, which is as safe.
    pub async fn fail_unanswered(&self, job @ (key, record): Job<'_>) {
        let has_queries = record.has_application() && record.tools.iter().any(|tools| !tools.queries.is_empty());
        let Some(turn_id) = record.turn_id.as_ref().filter(|_| has_queries) else { return };
        for entry in self.store.turn_results(key.scope, turn_id).await.unwrap_or_default() {
            let id = entry.summary.tool_call_id.filter(|id| id.starts_with(&*record.id));
            if let Some((id, name)) =
                id.zip(entry.summary.tool).filter(|_| entry.summary.status == QueryStatus::Pending)
            {
                let call = ToolCall { id, name, arguments: RawValue::NULL.to_owned() };
                let _ = self.fail(job, &call, "The job that asked for it ended first").await;
            }
        }
    }

    /// Takes the rows for a call, and stores them in its turn if it has one.
    pub async fn take(&self, job: Job<'_>, (call, number): (&ToolCall, u32), given: Given) -> Result<Answer, Refusal> {
        let (key, record) = job;
        let post = self.post_of(job, call, given).await?;
        let Some((conversation, turn_id)) = record.conversation_id.as_ref().zip(record.turn_id.as_ref()) else {
            let post =
                post.ok_or_else(|| Refusal::invalid(format!("`{}` needs a `result` or an `error`.", call.id)))?;
            let QueryResult { summary, envelope, rows, .. } = self.results.read(&key.tenant, post).await?;
            return answer_from(key, number, &StoredResult { key: 0, summary, envelope }, rows);
        };
        if let Some((post, body)) = post {
            self.results.post(&Principal::service_for(&key.tenant), conversation, post, async { body }).await?;
        }
        let entries = self.store.turn_results(key.scope, turn_id).await?;
        let own = turn::standing(&entries).into_iter().find(|own| own.summary.tool_call_id.as_ref() == Some(&call.id));
        answer_from(key, number, own.ok_or_else(|| Refusal::not_found("query", &call.id))?, None)
    }

    /// The rows of an answer to a call that has had one. The turn is left as it is.
    pub async fn rows_again(&self, job: Job<'_>, call: &ToolCall, given: Given) -> Result<Option<Content>, Refusal> {
        match self.post_of(job, call, given).await? {
            Some(post) => Ok(self.results.read(&job.0.tenant, post).await?.rows),
            None => Ok(None),
        }
    }

    async fn post_note(&self, job @ (key, record): Job<'_>, call: &ToolCall, json: String) -> Result<(), Refusal> {
        let Some(conversation) = &record.conversation_id else { return Ok(()) };
        let (post, body) = (addressed(job, call, None), async { (Content::new("body", json), None) });
        self.results.post(&Principal::service_for(&key.tenant), conversation, post, body).await.map(drop)
    }

    /// An answer as the post of a query result. `None` if it has no rows of its own.
    async fn post_of(
        &self,
        job: Job<'_>,
        call: &ToolCall,
        given: Given,
    ) -> Result<Option<(ResultPost, Received)>, Refusal> {
        let json = match given {
            Given::File(post, body) => return Ok(Some((addressed(job, call, Some(post)), body))),
            Given::Json(json) => json,
            Given::Nothing | Given::Error(_) => return Ok(None),
        };
        let body = match &*json.range(0, 1).map_err(not_kept)? {
            b"n" => return Ok(None),
            b"{" => json,
            _ => {
                let (mut spool, bytes) = (self.results.parsing.spool(), json.part.bytes as usize);
                let wrap = move || {
                    spool.write(br#"{"data":"#)?;
                    json.chunks(256 << 10).try_for_each(|chunk| spool.write(&chunk?))?;
                    spool.write(b"}").map(|()| spool.finish_as("body"))
                };
                offload(bytes, wrap).await.map_err(not_kept)?
            }
        };
        Ok(Some((addressed(job, call, None), (body, None))))
    }
}

/// The last of a parameter counts, so the application cannot name another call or turn.
fn addressed((_, record): Job<'_>, call: &ToolCall, post: Option<ResultPost>) -> ResultPost {
    let mut post = post.unwrap_or(ResultPost { format: None, parameters: Vec::new() });
    post.parameters.extend([("tool_call_id".into(), call.id.clone()), ("tool".into(), call.name.clone())]);
    post.parameters.extend(record.turn_id.clone().map(|id| ("turn_id".into(), id)));
    post
}

/// `rows` are given if the result is not stored.
fn answer_from(
    key: &ExecutionKey,
    number: u32,
    result: &StoredResult,
    rows: Option<Content>,
) -> Result<Answer, Refusal> {
    let summary = &result.summary;
    match summary.status {
        QueryStatus::Pending => {
            let id = summary.tool_call_id.as_deref().unwrap_or_default();
            Err(Code::SourcePending
                .refuse(format!("`{id}` has no rows yet. Give them as `result`, or post them first.")))
        }
        QueryStatus::Error | QueryStatus::Rejected => {
            Ok(Answer::error(number, summary.error.as_deref().unwrap_or("the query failed")))
        }
        QueryStatus::Ok | QueryStatus::Partial => {
            let mut inputs = result_inputs(key.scope, Slot::Queried(number), result);
            if let Some((input, rows)) =
                inputs.iter_mut().find(|input| input.part.is(|name| matches!(name, InputName::Rows(..)))).zip(rows)
            {
                *input = rows.renamed(&input.part.name).into();
            }
            let reply = Reply::Rows { count: summary.row_count, is_incomplete: summary.is_incomplete() };
            Ok(Answer { reply, inputs, warnings: summary.warnings.clone() })
        }
    }
}
