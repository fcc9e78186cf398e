//! Answering an `execute_request` with a cell.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    kernels::IDLE_LIFE,
    messages::{Replies, error_reply},
};
use crate::{
    compat::{
        cell::{self, Audience, Bundle, Output},
        shared::{OnLeaving, Shared},
    },
    domain::{
        Refusal,
        cell::{Call, Style},
        json,
        limits::size,
        shorten::clip,
    },
    service::{Lease, Submission},
};

/// Of a frame, this much is left for all but a display's forms.
const ENVELOPE_BYTES: usize = 16 << 10;
/// Text of this length fits the smallest frame, however many of its characters are escaped.
const TEXT_BYTES: usize = 64 << 10;

#[derive(Deserialize)]
pub struct Execute {
    code: String,
    #[serde(default)]
    silent: bool,
    pub stop_on_error: Option<bool>,
    user_expressions: Option<BTreeMap<String, IgnoredAny>>,
}

struct Client<'a> {
    replies: &'a Replies,
    frame_bytes: usize,
    is_silent: bool,
    count: u32,
    /// The content of the `error` message, if there was one.
    error: Option<Value>,
}

impl Execute {
    /// Returns whether it succeeded.
    pub async fn run(
        self,
        shared: &Shared,
        lease: Result<Lease, Refusal>,
        replies: &Replies,
        frame_bytes: usize,
    ) -> bool {
        let mut client = Client { replies, frame_bytes, is_silent: self.silent, count: 0, error: None };
        match self.submit(shared, lease).await {
            Ok(None) => {}
            Ok(Some((lease, submission))) => {
                client.count = cell::number(&submission);
                let input = json!({ "code": clip(&self.code, TEXT_BYTES), "execution_count": client.count });
                client.publish("execute_input", &input).await;
                cell::relay(shared, &lease.holder, submission, Style::Jupyter, &mut client).await;
            }
            Err(refusal) => client.show(refusal.into()).await,
        }
        let has_succeeded = client.error.is_none();
        let mut reply = client.error.unwrap_or_else(|| json!({ "payload": [], "user_expressions": self.refusals() }));
        reply["status"] = if has_succeeded { "ok" } else { "error" }.into();
        reply["execution_count"] = client.count.into();
        replies.reply(reply).await;
        has_succeeded
    }

    /// `None` if there is nothing to run.
    async fn submit(
        &self,
        shared: &Shared,
        lease: Result<Lease, Refusal>,
    ) -> Result<Option<(Lease, Submission)>, Refusal> {
        let lease = lease?;
        if self.code.trim().is_empty() {
            return Ok(None);
        }
        shared.service.leases.renew(&lease, IDLE_LIFE).await?;
        let request = cell::request(&lease.notebook, self.code.clone(), Style::Jupyter, Call::default());
        let submission = shared.submit(&lease.holder, request, OnLeaving::GoOn).await?;
        Ok(Some((lease, submission)))
    }

    /// An expression would be code that runs outside any record.
    fn refusals(&self) -> Value {
        let refused = error_reply("Tallybox does not evaluate user_expressions. Run it as a cell.");
        self.user_expressions.iter().flatten().take(100).map(|(name, _)| (clip(name, 200), refused.clone())).collect()
    }
}

impl Client<'_> {
    async fn publish(&self, kind: &str, content: &(impl Serialize + Sync)) {
        if !self.is_silent {
            self.replies.publish(kind, content).await;
        }
    }

    /// Leaves out the largest forms until the rest fit a frame, and says so.
    async fn fit(&self, bundle: &mut Bundle) {
        while json::to_string(bundle).len() + ENVELOPE_BYTES > self.frame_bytes {
            let largest = bundle.iter().max_by_key(|(kind, form)| kind.len() + form.get().len());
            let kind = largest.map(|(kind, _)| kind.clone()).unwrap_or_default();
            bundle.shift_remove(&kind);
            let text = format!(
                "Tallybox: The {} of a value was left out, since this client takes at most {} in a message. The \
                 execution's record has it.\n",
                clip(&kind, 100),
                size(self.frame_bytes as u64)
            );
            self.publish("stream", &json!({ "name": "stderr", "text": text })).await;
        }
    }
}

impl Audience for Client<'_> {
    async fn show(&mut self, output: Output) {
        #[derive(Serialize)]
        struct Display {
            data: Bundle,
            metadata: Value,
            #[serde(skip_serializing_if = "Option::is_none")]
            execution_count: Option<u32>,
        }
        match output {
            Output::Stream { name, text } => self.publish("stream", &json!({ "name": name, "text": text })).await,
            Output::Display { mut bundle, is_result } => {
                self.fit(&mut bundle).await;
                let kind = if is_result { "execute_result" } else { "display_data" };
                let execution_count = is_result.then_some(self.count);
                self.publish(kind, &Display { data: bundle, metadata: json!({}), execution_count }).await;
            }
            Output::Error { name, value, traceback } => {
                let lines = Vec::from_iter(traceback.lines());
                let error = json!({ "ename": name, "evalue": clip(&value, TEXT_BYTES), "traceback": lines });
                self.publish("error", &error).await;
                self.error = Some(error);
            }
        }
    }
}
