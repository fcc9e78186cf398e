//! Commands. Each is a cell, whose number stands for its process id, so any replica can find it.

use std::collections::BTreeMap;

use axum::{Json, body::Body, http::HeaderMap, response::Response};
use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::{StreamExt, stream, stream::BoxStream};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{connect, paths, sandbox::Sandbox};
use crate::{
    compat::{
        cell, endings,
        shared::{OnLeaving, unsupported},
    },
    domain::{
        Code, Refusal,
        cell::Call,
        ids::ExecutionId,
        record::{Record, Status},
        report::Kind,
        request::ExecRequest,
    },
    service::Event,
    web::{self, Reply},
};

const SHELL: &str = "/bin/bash";
/// The shell's status for a program that it found and could not start.
const CANNOT_EXECUTE: i32 = 126;

#[derive(Deserialize)]
struct Start {
    process: Program,
    stdin: Option<bool>,
    pty: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Program {
    cmd: String,
    args: Vec<String>,
    envs: BTreeMap<String, String>,
    cwd: Option<String>,
}

#[derive(Deserialize)]
pub struct Selector {
    pid: u32,
}

#[derive(Deserialize)]
struct Chosen {
    process: Selector,
}

impl Program {
    /// A login shell is not started as one, since its profile would drop the environment's Python from the path.
    fn command(&self) -> String {
        match (&*self.cmd, &Vec::from_iter(self.args.iter().map(String::as_str))[..]) {
            (SHELL, ["-l", "-c", script] | ["-c", script]) if script.trim().is_empty() => "true".into(),
            (SHELL, ["-l", "-c", script] | ["-c", script]) => (*script).into(),
            (program, words) => Vec::from_iter([program].iter().chain(words).map(|word| paths::quoted(word))).join(" "),
        }
    }
}

impl Selector {
    pub async fn execution(&self, sandbox: &Sandbox) -> Result<ExecutionId, Refusal> {
        let found = running(sandbox).await?.into_iter().find(|(pid, _)| *pid == self.pid);
        Ok(found.ok_or_else(|| self.gone())?.1)
    }

    pub fn gone(&self) -> Refusal {
        Code::NotFound.refuse(format!("The process {} was not found.", self.pid))
    }
}

async fn running(Sandbox { shared, lease }: &Sandbox) -> Result<Vec<(u32, ExecutionId)>, Refusal> {
    let cells = shared.service.notebooks.unfinished(&lease.holder, &lease.notebook).await?;
    Ok(cells.into_iter().filter(|cell| cell.is_command).map(|cell| (cell.number, cell.id)).collect())
}

/// The command goes on if its caller leaves.
pub async fn start(sandbox: Sandbox, headers: HeaderMap, body: Body) -> Reply<Response> {
    let Sandbox { shared, lease } = &sandbox;
    let Start { process, stdin, pty } = connect::request(shared, &lease.holder, body).await?;
    if pty.is_some() {
        return Err(unsupported("terminals").into());
    }
    let milliseconds = web::text(&headers, "connect-timeout-ms").and_then(|text| text.parse::<u64>().ok());
    let (command, cwd) = (process.command(), process.cwd.as_deref().map(paths::absolute).transpose()?);
    let call = Call { cwd, env: process.envs, stdin: stdin == Some(true), ..Call::default() };
    let timeout_seconds = milliseconds.filter(|limit| *limit > 0).map(|limit| limit as f64 / 1000.0);
    let request = ExecRequest { timeout_seconds, ..sandbox.command(command, call) };
    let submission = shared.submit(&lease.holder, request, OnLeaving::GoOn).await?;
    Ok(follow(cell::number(&submission), submission.events()))
}

/// It gets all the output, from the command's start.
pub async fn connect(sandbox: Sandbox, body: Body) -> Reply<Response> {
    let Sandbox { shared, lease } = &sandbox;
    let Chosen { process } = connect::request(shared, &lease.holder, body).await?;
    Ok(follow(process.pid, shared.service.following.follow(&lease.holder, &process.execution(&sandbox).await?).await?))
}

fn follow(pid: u32, events: BoxStream<'static, Result<Event, Refusal>>) -> Response {
    let events = events.flat_map(|event| {
        stream::iter(match event {
            Ok(Event::Stdout(text)) => vec![Ok(data("stdout", &text))],
            Ok(Event::Stderr(text)) => vec![Ok(data("stderr", &text))],
            Ok(Event::Finished(execution)) => match execution.record() {
                Ok(record) => end(&record),
                Err(error) => vec![Err(error.into())],
            },
            Ok(_) => Vec::new(),
            Err(refusal) => vec![Err(refusal)],
        })
    });
    let events = stream::iter([Ok(json!({ "start": { "pid": pid } }))]).chain(events);
    connect::reply(events.map(|event| Ok(json!({ "event": event? }))))
}

fn data(stream: &str, text: &str) -> Value {
    json!({ "data": { stream: STANDARD.encode(text) } })
}

/// A command that did not end by itself, or whose output was cut, fails with the reason in its stderr.
fn end(record: &Record) -> Vec<Result<Value, Refusal>> {
    let mut notes = endings::cautions(record);
    let last = match &record.error {
        _ if record.status == Status::Stopped => {
            Ok(json!({ "end": { "exitCode": -1, "status": "signal: killed", "error": "signal: killed" } }))
        }
        Some(failure) if failure.kind == Kind::Timeout => {
            let seconds = record.limits.values.timeout_seconds;
            let detail = format!("The command was ended after {seconds} s. Tallybox's `max_timeout_seconds` caps that");
            Err(Refusal { status: connect::DEADLINE_EXCEEDED, ..Refusal::invalid(detail) })
        }
        _ => Ok(exit(record, &mut notes)),
    };
    notes.iter().map(|note| Ok(data("stderr", &format!("Tallybox: {note}\n")))).chain([last]).collect()
}

/// The last event of a command that was neither stopped nor timed out. What explains its failure is added to `notes`.
fn exit(record: &Record, notes: &mut Vec<String>) -> Value {
    let exit_code = record.exit_code.unwrap_or(-1);
    let (exit_code, why) = match &record.error {
        Some(failure) if failure.kind != Kind::Exit => {
            let account = endings::account(failure);
            notes.push(account.clone());
            (if exit_code == 0 { -1 } else { exit_code }, Some(account))
        }
        _ => endings::cut_stream(record).map_or((exit_code, None), |why| (-1, Some(why))),
    };
    if exit_code == CANNOT_EXECUTE {
        notes.push(
            "A file in the workspace or /tmp may not be executable. Give it to its interpreter, as in `bash run.sh`."
                .into(),
        );
    }
    let status = format!("exit status {exit_code}");
    let error = why.or((exit_code != 0).then(|| status.clone()));
    json!({ "end": { "exitCode": exit_code, "exited": true, "status": status, "error": error } })
}

pub async fn list(sandbox: Sandbox, body: Body) -> Reply<Json<Value>> {
    sandbox.json::<IgnoredAny>(body).await?;
    let mut processes = Vec::new();
    for (pid, id) in running(&sandbox).await? {
        let Some(execution) = sandbox.shared.service.records.find(&sandbox.lease.holder, &id).await? else { continue };
        let record = execution.record()?;
        let Call { env, cwd, .. } = record.call.clone().unwrap_or_default();
        let config = json!({ "cmd": SHELL, "args": ["-l", "-c", record.code], "envs": env, "cwd": cwd });
        processes.push(json!({ "pid": pid, "config": config }));
    }
    Ok(Json(json!({ "processes": processes })))
}

/// Any signal stops the command.
pub async fn signal(sandbox: Sandbox, body: Body) -> Reply<Json<Value>> {
    let id = sandbox.json::<Chosen>(body).await?.process.execution(&sandbox).await?;
    sandbox.shared.service.records.stop(&sandbox.lease.holder, &id).await?;
    Ok(Json(json!({})))
}
