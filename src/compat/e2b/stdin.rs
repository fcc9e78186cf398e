//! Sending a command its standard input. The command asks for each piece by a tool call, so the record holds them all.

use axum::{Json, body::Body};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{processes::Selector, sandbox::Sandbox};
use crate::{
    domain::{Code, Refusal, content::Content, names::new_id},
    service::{Given, GivenAnswer},
    web::Reply,
};

#[derive(Deserialize)]
struct Sent {
    process: Selector,
    #[serde(default)]
    input: Input,
}

#[derive(Default, Deserialize)]
struct Input {
    /// In base64.
    #[serde(default)]
    stdin: String,
}

pub async fn send(sandbox: Sandbox, body: Body) -> Reply<Json<Value>> {
    let Sent { process, input } = sandbox.json(body).await?;
    STANDARD.decode(&input.stdin).map_err(|_| Refusal::invalid("`input.stdin` must be base64."))?;
    give(&sandbox, &process, Some(input.stdin)).await
}

pub async fn close(sandbox: Sandbox, body: Body) -> Reply<Json<Value>> {
    give(&sandbox, &sandbox.json::<Sent>(body).await?.process, None).await
}

/// Waits until the command has taken the piece before, which its deadline bounds.
async fn give(sandbox: &Sandbox, process: &Selector, bytes: Option<String>) -> Reply<Json<Value>> {
    let (service, caller, id) = (&sandbox.shared.service, &sandbox.lease.holder, process.execution(sandbox).await?);
    // With the id, two requests that send the same bytes at once are not taken for one that was repeated.
    let piece = Content::new("piece", json!({ "bytes": bytes, "id": new_id("piece") }).to_string());
    loop {
        let execution = service.records.find(caller, &id).await?.ok_or_else(|| process.gone())?;
        if !execution.record()?.call.as_ref().is_some_and(|call| call.stdin) {
            return Err(Code::Conflict.refuse("The command was started without `stdin`.").into());
        }
        let record = service.following.next_reply(&id, execution).await?.record()?;
        let call = record.tool_calls.first().ok_or_else(|| process.gone())?;
        let answer = || vec![GivenAnswer { id: call.id.clone(), given: Given::Json(piece.clone()) }];
        // A repeat is refused if another request's piece has won the call.
        let taken = async {
            service.tool_answers.take(caller, &id, answer()).await?;
            service.tool_answers.take(caller, &id, answer()).await
        };
        match taken.await {
            Err(refusal) if refusal.code == Code::Conflict => {}
            taken => return Ok(taken.map(|_| Json(json!({})))?),
        }
    }
}
