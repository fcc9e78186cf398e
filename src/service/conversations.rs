//! Turns, query results, defaults and erasure. None of it needs an executor.

use bytes::Bytes;
use futures_util::TryStreamExt;
use serde::Serialize;
use utoipa::ToSchema;

use super::{ConversationSummary, ConversationView, Format, FormatOptions, OpenedTurn, Page, Paging, Service};
use crate::{
    domain::{
        Code, Refusal,
        access::{OwnerId, Principal},
        environment::normalise_name,
        json, limits, names,
        part::Part,
        preview::clip,
        query_result::{Address, QueryResult, ResultSummary},
        request::Defaults,
        rows::Column,
    },
    ingest,
    store::{BlobRef, Conversation},
};

/// A post to a conversation's results, whether or not it arrived whole.
pub struct ResultPost {
    /// `None` for a JSON query result; otherwise the body is the rows.
    pub format: Option<Format>,
    pub parameters: Vec<(String, String)>,
    pub body: Bytes,
    /// Why the body is only a beginning.
    pub cut_short: Option<Refusal>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct PostedResult {
    #[serde(flatten)]
    pub summary: ResultSummary,
    /// The turn that it joined.
    pub turn_id: String,
    pub warnings: Vec<String>,
    /// False for a repeat of what was already stored.
    #[serde(skip)]
    pub created: bool,
}

impl ResultPost {
    fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    fn address(&self) -> Address {
        let [tool_call_id, turn_id] = ["tool_call_id", "turn_id"].map(|name| self.parameter(name).map(String::from));
        Address { tool_call_id, turn_id }
    }

    fn parse(&self, max_bytes: u64) -> Result<(QueryResult, Vec<String>), Refusal> {
        self.cut_short.clone().map_or(Ok(()), Err)?;
        let (address, tool) = (self.address(), self.parameter("tool"));
        let mut others =
            self.parameters.iter().filter(|(name, _)| !["tool_call_id", "turn_id", "tool"].contains(&name.as_str()));
        let (result, warnings) = match self.format {
            None if let Some((name, _)) = others.next() => {
                return Err(Refusal::invalid(format!(
                    "The parameter `{name}` needs a CSV, TSV, JSON Lines or xlsx content type."
                )));
            }
            None => (QueryResult::parse(&self.body, &address, tool).map_err(suggest_content_type)?, Vec::new()),
            Some(format) => {
                let mut options = FormatOptions::default();
                for (name, value) in others.filter(|(name, _)| name != "status" && name != "truncated") {
                    options.set(name, value).map_err(refusal)?;
                }
                let truncated = self.parameter("truncated").map_or(Ok(false), str::parse);
                let truncated = truncated.map_err(|_| Refusal::invalid("`truncated` must be true or false."))?;
                let table = ingest::read(format, &self.body, &options, max_bytes as usize).map_err(refusal)?;
                let rows = String::from_utf8(table.rows).map_err(|error| Refusal::invalid(error.to_string()))?;
                let mut result = QueryResult::from_rows(rows, &address, tool, self.parameter("status"), truncated)?;
                // The reader knows more than the JSON shows: which text columns are dates.
                let columns = table
                    .columns
                    .into_iter()
                    .take(500)
                    .map(|(name, kind)| Column { name: clip(&name, 200), kind: kind.into() });
                result.summary.columns = columns.collect();
                (result, table.warnings)
            }
        };
        if result.summary.bytes > max_bytes {
            let limit = limits::size(max_bytes);
            return Err(Code::TooLarge
                .refuse(format!("The rows are over the limit of {limit} (`rows_bytes`). Upload them as a file.")));
        }
        Ok((result, warnings))
    }
}

fn suggest_content_type(mut refusal: Refusal) -> Refusal {
    if refusal.detail.contains("must be a JSON object") {
        refusal.detail += " Send `{\"tool_call_id\": …, \"data\": [rows]}`, or name the file's format in Content-Type, such as text/csv.";
    }
    refusal
}

fn refusal(error: ingest::Error) -> Refusal {
    match error {
        ingest::Error::Invalid(why) => Refusal::invalid(why),
        ingest::Error::TooLarge(why) => Code::TooLarge.refuse(why),
    }
}

/// Conversations are the application's business, not a token's.
fn authorise(caller: &Principal, id: &str) -> Result<(), Refusal> {
    caller.require_key()?;
    names::caller_id("conversation id", id)
}

impl Service {
    pub async fn open_turn(
        &self,
        caller: &Principal,
        conversation: &str,
        id: Option<&str>,
        repair: bool,
        question: Option<&str>,
    ) -> Result<OpenedTurn, Refusal> {
        authorise(caller, conversation)?;
        id.iter().try_for_each(|id| names::caller_id("id", id))?;
        // It is only a caption, and a long one must not leave the old turn current.
        let question = question.map(|question| clip(question, 16 << 10));
        let (owner, turn) = self.store.open_turn(&caller.tenant, conversation, id, repair, question.as_deref()).await?;
        if turn.opened {
            self.rows_changed(&caller.tenant, conversation, owner, false);
        }
        Ok(turn)
    }

    /// Adds a query result to the current turn. A post that is refused is stored as a failed query, so that an older
    /// result cannot pass as the latest.
    pub async fn post_result(
        &self,
        caller: &Principal,
        conversation: &str,
        post: ResultPost,
    ) -> Result<PostedResult, Refusal> {
        authorise(caller, conversation)?;
        let tenant = &caller.tenant;
        let max_bytes = self.settings.max_rows_bytes();
        // A small spreadsheet can unpack to a large one.
        let weight = if post.format == Some(Format::Xlsx) { usize::MAX } else { post.body.len() };
        let (parsed, address) = super::offload(weight, move || {
            let parse = std::panic::AssertUnwindSafe(|| post.parse(max_bytes));
            let parsed =
                std::panic::catch_unwind(parse).unwrap_or_else(|_| Err(Refusal::invalid("The file is damaged.")));
            let body = if post.format.is_none() && parsed.is_err() { &post.body[..] } else { &[] };
            (parsed, post.address().salvage(body))
        })
        .await;
        let (address, why) = match parsed {
            Err(why) => (address, why),
            Ok((mut result, warnings)) => match self.add_result(tenant, conversation, &mut result).await {
                Ok((owner, turn_id, created)) => {
                    if created {
                        self.rows_changed(tenant, conversation, owner, result.rows.is_some());
                    }
                    return Ok(PostedResult { summary: result.summary, turn_id, warnings, created });
                }
                Err(why) if matches!(why.code, Code::StaleTurn | Code::Conflict) => return Err(why),
                Err(why) => (Address { tool_call_id: result.summary.tool_call_id, turn_id: result.turn_id }, why),
            },
        };
        match self.store.add_result(tenant, conversation, &QueryResult::rejected(address, &why)).await {
            Ok((owner, ..)) => self.rows_changed(tenant, conversation, owner, false),
            Err(failed) if failed.code == Code::StoreUnavailable => return Err(failed),
            // It was meant for an earlier turn, so it says nothing about this one.
            Err(_) => {}
        }
        Err(why)
    }

    /// A repeat that was only serialised differently becomes the result that is already stored.
    async fn add_result(
        &self,
        tenant: &str,
        conversation: &str,
        result: &mut QueryResult,
    ) -> Result<(OwnerId, String, bool), Refusal> {
        let conflict = match self.store.add_result(tenant, conversation, result).await {
            Err(refusal) if refusal.code == Code::Conflict => refusal,
            added => return added,
        };
        let Some(Conversation { owner, turn: Some(turn), .. }) = self.store.conversation(tenant, conversation).await?
        else {
            return Err(conflict);
        };
        let first = turn.results.into_iter().find(|first| first.summary.tool_call_id == result.summary.tool_call_id);
        let first = first.filter(|first| json::equal(first.envelope.as_bytes(), result.envelope.as_bytes()));
        let Some(first) = first else { return Err(conflict) };
        if let Some((rows, sha256)) = result.rows.take().zip(first.summary.sha256) {
            let part = Part { sha256, bytes: first.summary.bytes, ..rows.part.clone() };
            let stored: Vec<u8> = self.store.read_blob(&BlobRef { owner, part }).map_ok(Vec::from).try_concat().await?;
            let same = move || rows.whole().is_ok_and(|rows| json::equal(&stored, &rows));
            if !super::offload(first.summary.bytes as usize, same).await {
                return Err(conflict);
            }
        }
        // Naming the turn keeps this from being added, without its rows, to one that has begun meanwhile.
        (result.summary, result.envelope, result.turn_id) = (first.summary, first.envelope, Some(turn.id));
        self.store.add_result(tenant, conversation, result).await
    }

    pub async fn set_defaults(
        &self,
        caller: &Principal,
        id: &str,
        mut defaults: Defaults,
    ) -> Result<ConversationView, Refusal> {
        authorise(caller, id)?;
        defaults.validate()?;
        defaults.environment = defaults.environment.as_deref().map(normalise_name).transpose()?;
        self.settings.egress.grant(defaults.network.as_deref().unwrap_or_default())?;
        for file in defaults.files.iter().flatten() {
            self.store.file(caller, file).await?;
        }
        self.store.set_defaults(&caller.tenant, id, &defaults).await?;
        self.store.conversation_view(&caller.tenant, id).await
    }

    pub async fn conversation(&self, caller: &Principal, id: &str) -> Result<ConversationView, Refusal> {
        authorise(caller, id)?;
        self.store.conversation_view(&caller.tenant, id).await
    }

    pub async fn conversations(
        &self,
        caller: &Principal,
        paging: Paging,
    ) -> Result<Page<ConversationSummary>, Refusal> {
        caller.require_key()?;
        self.store.conversations(&caller.tenant, paging).await
    }

    /// Stops a conversation's jobs, and erases it with its results, executions, files and tokens.
    pub async fn erase_conversation(&self, caller: &Principal, id: &str) -> Result<(), Refusal> {
        authorise(caller, id)?;
        let found = self.store.conversation(&caller.tenant, id).await?;
        let owner = found.ok_or_else(|| Refusal::not_found("conversation", id))?.owner;
        let stop_jobs = || {
            self.jobs.lock().values().filter(|job| job.owner.get() == Some(&owner)).for_each(|job| job.stop.cancel());
            self.pool.forget(owner);
        };
        stop_jobs();
        let erased = self.store.erase(owner).await;
        // Again, for any job that was recorded in between.
        stop_jobs();
        erased
    }
}
