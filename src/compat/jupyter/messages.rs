//! The messages of Jupyter's protocol, version 5.3, as JSON text frames.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::domain::{
    Refusal,
    clock::now,
    json::{self, Raw},
    names::new_id,
};

pub const VERSION: &str = "5.3";
/// Every message that answers a request repeats its header.
const MAX_HEADER_BYTES: usize = 4096;

pub struct Request {
    pub kind: String,
    pub content: Raw,
    pub replies: Replies,
}

/// Sends the messages that answer one request.
pub struct Replies {
    parent: Raw,
    /// `shell` or `control`.
    channel: &'static str,
    reply_kind: String,
    outbox: Outbox,
}

/// One connection's.
#[derive(Clone)]
pub struct Outbox {
    pub frames: mpsc::Sender<String>,
    pub session: String,
}

impl Request {
    pub fn parse(frame: &[u8], outbox: &Outbox) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct Frame {
            header: Raw,
            content: Option<Raw>,
            channel: Option<String>,
        }
        #[derive(Deserialize)]
        struct Header {
            msg_type: String,
        }
        let Frame { header, content, channel } = json::parse(frame)?;
        if header.get().len() > MAX_HEADER_BYTES {
            return Err(Refusal::invalid("A message's `header` is over 4 KiB."));
        }
        let Header { msg_type: kind } = json::parse(header.get().as_bytes())?;
        let channel = if channel.as_deref() == Some("control") { "control" } else { "shell" };
        let reply_kind = kind.replace("_request", "_reply");
        let replies = Replies { parent: header, channel, reply_kind, outbox: outbox.clone() };
        Ok(Self { kind, content: content.unwrap_or_else(|| json::to_raw(&json!({}))), replies })
    }
}

/// The content of an `error` message that is the service's, and not the code's.
pub fn error(why: &str) -> Value {
    json!({ "ename": "SandboxError", "evalue": why, "traceback": [why] })
}

pub fn error_reply(why: &str) -> Value {
    let mut reply = error(why);
    reply["status"] = "error".into();
    reply
}

impl Replies {
    pub async fn reply(&self, content: Value) {
        self.send(self.channel, &self.reply_kind, &content).await;
    }

    pub async fn refuse(&self, refusal: &Refusal) {
        self.reply(error_reply(&refusal.detail)).await;
    }

    pub async fn publish(&self, kind: &str, content: &impl Serialize) {
        self.send("iopub", kind, content).await;
    }

    pub async fn status(&self, state: &str) {
        self.publish("status", &json!({ "execution_state": state })).await;
    }

    /// The connection's reader notices if it has closed.
    async fn send(&self, channel: &str, kind: &str, content: &impl Serialize) {
        #[derive(Serialize)]
        struct Frame<'a, T> {
            #[serde(flatten)]
            fields: Value,
            parent_header: &'a Raw,
            content: &'a T,
        }
        let id = new_id("msg");
        let header = json!({
            "msg_id": id, "msg_type": kind, "session": self.outbox.session, "username": "tallybox",
            "date": format!("{:.6}", now()), "version": VERSION,
        });
        let fields = json!({
            "header": header, "msg_id": id, "msg_type": kind, "channel": channel, "metadata": {}, "buffers": [],
        });
        let frame = json::to_string(&Frame { fields, parent_header: &self.parent, content });
        let _ = self.outbox.frames.send(frame).await;
    }
}
