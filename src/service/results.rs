//! Storing query results. Whatever becomes of a post, the rows before it never pass as the latest: it counts as pending
//! while it arrives, and as a failed query if it is refused.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{TryStreamExt, future::maybe_done};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Format, FormatOptions, Service, conversations::authorise, unstored::Request};
use crate::{
    domain::{
        Code, Refusal,
        access::Principal,
        json, limits,
        part::Part,
        placement,
        preview::clip,
        query_result::{Address, QueryResult, ResultSummary},
        rows::Column,
        turn,
    },
    ingest,
    store::{AddedResult, BlobRef, Conversation},
};

/// A body of at most this size that follows its headers within this time is stored as soon as a pending mark would be.
const PROMPT: (usize, Duration) = (32 << 10, Duration::from_millis(2));

/// What the request line and headers say of a post to a conversation's results.
pub struct ResultPost {
    /// `None` for a JSON query result; otherwise the body is the rows.
    pub format: Option<Format>,
    pub parameters: Vec<(String, String)>,
}

/// As much of a body as arrived, and if that is not all of it, why.
pub type Received = (Bytes, Option<Refusal>);

#[derive(Debug, Serialize, ToSchema)]
pub struct PostedResult {
    #[serde(flatten)]
    pub summary: ResultSummary,
    /// The turn that it joined.
    pub turn_id: String,
    /// False for a repeat of what was already stored.
    #[serde(skip)]
    pub created: bool,
}

impl ResultPost {
    fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// As the query string gives it, unchecked.
    pub fn address(&self) -> Address {
        let [tool_call_id, turn_id] = ["tool_call_id", "turn_id"].map(|name| self.parameter(name).map(String::from));
        Address { tool_call_id, turn_id }
    }

    /// About how many bytes parsing `body` handles. A small spreadsheet can unpack to a large one.
    fn weight(&self, body: &[u8]) -> usize {
        if self.format == Some(Format::Xlsx) { usize::MAX } else { body.len() }
    }

    fn parse(&self, body: &Bytes, max_bytes: u64) -> Result<QueryResult, Refusal> {
        let (address, tool) = (self.address(), self.parameter("tool"));
        let mut others =
            self.parameters.iter().filter(|(name, _)| !["tool_call_id", "turn_id", "tool"].contains(&name.as_str()));
        let result = match self.format {
            None if let Some((name, _)) = others.next() => {
                return Err(Refusal::invalid(format!(
                    "The parameter `{name}` needs a CSV, TSV, JSON Lines or xlsx content type."
                )));
            }
            None => QueryResult::parse(body, &address, tool).map_err(suggest_content_type)?,
            Some(format) => {
                let mut options = FormatOptions::default();
                for (name, value) in others.filter(|(name, _)| name != "status" && name != "truncated") {
                    options.set(name, value).map_err(refusal)?;
                }
                let truncated = self.parameter("truncated").map_or(Ok(false), str::parse);
                let truncated = truncated.map_err(|_| Refusal::invalid("`truncated` must be true or false."))?;
                let table = ingest::read(format, body, &options, max_bytes as usize).map_err(refusal)?;
                let rows = String::from_utf8(table.rows).map_err(|error| Refusal::invalid(error.to_string()))?;
                let mut result = QueryResult::from_rows(rows, &address, tool, self.parameter("status"), truncated)?;
                // The reader knows more than the JSON shows: which text columns are dates.
                let columns = table
                    .columns
                    .into_iter()
                    .take(500)
                    .map(|(name, kind)| Column { name: clip(&name, 200), kind: kind.into() });
                result.summary.columns = columns.collect();
                result.summary.set_warnings(table.warnings);
                result
            }
        };
        if result.summary.bytes > max_bytes {
            let cause = format!("The rows are over the limit of {} (`rows_bytes`).", limits::size(max_bytes));
            return Err(Code::TooLarge.refuse(cause).with_remedy("Upload them as a file."));
        }
        Ok(result)
    }

    /// The result, or the refusal with as much of the post's address as can be read.
    fn read(&self, (body, cut_short): Received, max_bytes: u64) -> Result<QueryResult, (Address, Refusal)> {
        let parse = std::panic::AssertUnwindSafe(|| cut_short.map_or_else(|| self.parse(&body, max_bytes), Err));
        let parsed = std::panic::catch_unwind(parse).unwrap_or_else(|_| Err(Refusal::invalid("The file is damaged.")));
        parsed.map_err(|why| (self.address().salvage(if self.format.is_none() { &body } else { &[] }), why))
    }
}

fn suggest_content_type(refusal: Refusal) -> Refusal {
    if !refusal.detail.contains("must be a JSON object") {
        return refusal;
    }
    refusal.with_remedy(
        "Send `{\"tool_call_id\": …, \"data\": [rows]}`, or name the file's format in Content-Type, such as text/csv.",
    )
}

fn refusal(error: ingest::Error) -> Refusal {
    match error {
        ingest::Error::Invalid(why) => Refusal::invalid(why),
        ingest::Error::TooLarge(why) => Code::TooLarge.refuse(why),
    }
}

impl Service {
    /// Adds a query result to the current turn.
    pub async fn post_result(
        &self,
        caller: &Principal,
        conversation: &str,
        post: ResultPost,
        body: impl Future<Output = Received>,
    ) -> Result<PostedResult, Refusal> {
        authorise(caller, conversation)?;
        let tenant = &caller.tenant;
        let mut body = std::pin::pin!(maybe_done(body));
        let _ = tokio::time::timeout(PROMPT.1, &mut body).await;
        let is_prompt = body.as_mut().output_mut().is_some_and(|(bytes, _)| post.weight(bytes) <= PROMPT.0);
        let address = post.address().salvage(&[]);
        // A post belongs to the turn in which it began, however long it takes.
        let mut began_in = None;
        if !is_prompt && address.tool_call_id.is_some() {
            match self.mark_arriving(tenant, conversation, address.clone()).await {
                Ok(turn_id) => began_in = Some(turn_id),
                Err(why) => return Err(self.count_as_failed(tenant, conversation, address, None, why).await),
            }
        }
        (&mut body).await;
        let received = body.take_output().expect("it was awaited");

        let max_bytes = self.settings.max_rows_bytes();
        let mut result = match super::offload(post.weight(&received.0), move || post.read(received, max_bytes)).await {
            Ok(result) => result,
            Err((address, why)) => {
                let address = Address { turn_id: address.turn_id.or(began_in), ..address };
                return Err(self.count_as_failed(tenant, conversation, address, None, why).await);
            }
        };
        result.turn_id = result.turn_id.or(began_in);
        match self.add_result(tenant, conversation, &mut result).await {
            Ok(AddedResult { owner, turn_id, changed, is_repeat }) => {
                if changed {
                    self.rows_changed(tenant, conversation, owner, result.summary.status.has_rows());
                }
                Ok(PostedResult { summary: result.summary, turn_id, created: !is_repeat })
            }
            Err(why) => Err(self.count_as_failed(tenant, conversation, result.address(), Some(&result), why).await),
        }
    }

    /// Makes the call count as pending, and returns the id of its turn.
    async fn mark_arriving(&self, tenant: &str, conversation: &str, address: Address) -> Result<String, Refusal> {
        self.catch_up(conversation).await?;
        let mark = QueryResult::arriving(address);
        // A call that its application has announced needs no write.
        if let Some(Conversation { turn: Some(turn), .. }) = self.store.conversation(tenant, conversation).await?
            && placement::place(&turn.results, &mark)?.changes_nothing()
        {
            return turn::require_current(Some(&turn), mark.turn_id.as_deref()).map(|()| turn.id);
        }
        let added = self.store.add_result(tenant, conversation, &mark).await?;
        self.rows_changed(tenant, conversation, added.owner, false);
        Ok(added.turn_id)
    }

    /// Notes that a post was refused, and returns what to tell its sender. `post` is given if it could be read.
    async fn count_as_failed(
        &self,
        tenant: &str,
        conversation: &str,
        address: Address,
        post: Option<&QueryResult>,
        why: Refusal,
    ) -> Refusal {
        let request = Request::post(address, post, &why);
        // With the database away, the caller should not have to wait for a second failure.
        if why.code == Code::StoreUnavailable {
            self.unstored.remember(tenant, conversation, request);
            return why;
        }
        self.store_or_remember(tenant, conversation, request).await.err().unwrap_or(why)
    }

    /// A repeat that was only serialised differently becomes the result that is already stored.
    async fn add_result(
        &self,
        tenant: &str,
        conversation: &str,
        result: &mut QueryResult,
    ) -> Result<AddedResult, Refusal> {
        self.catch_up(conversation).await?;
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
}
