//! The code interpreter: `run_code`, whose reply is one JSON object a line, and its contexts.

use std::{collections::BTreeMap, convert::Infallible};

use axum::{
    Json,
    body::Body,
    extract::Path,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::{paths, sandbox::Sandbox};
use crate::{
    compat::{
        cell::{self, Audience, Bundle, Output},
        shared::{OnLeaving, only_python},
    },
    domain::{
        Code, Refusal,
        cell::{Call, Style},
        clock::now,
        json,
        request::ExecRequest,
    },
    service::NotebookView,
    web::Reply,
};

/// The variable of a context's notebook that holds its first working directory.
const FOLDER: &str = "PWD";
/// The media types that a result has a field for. The rest go in `extra`.
const FIELDS: [(&str, &str); 11] = [
    ("text/plain", "text"),
    ("text/html", "html"),
    ("text/markdown", "markdown"),
    ("text/latex", "latex"),
    ("image/svg+xml", "svg"),
    ("image/png", "png"),
    ("image/jpeg", "jpeg"),
    ("application/pdf", "pdf"),
    ("application/json", "json"),
    ("application/javascript", "javascript"),
    ("e2b/data", "data"),
];

#[derive(Deserialize)]
struct RunCode {
    code: String,
    context_id: Option<String>,
    language: Option<String>,
    env_vars: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct NewContext {
    language: Option<String>,
    cwd: Option<String>,
}

fn require_python(language: Option<String>) -> Result<(), Refusal> {
    language.filter(|name| !name.eq_ignore_ascii_case("python")).map_or(Ok(()), |name| Err(only_python(&name)))
}

pub async fn execute(sandbox: Sandbox, body: Body) -> Reply<Response> {
    let RunCode { code, context_id, language, env_vars } = sandbox.json(body).await?;
    require_python(language)?;
    let (lease, contexts) = (&sandbox.lease, &sandbox.shared.service.contexts);
    let (notebook, settings) = match context_id.filter(|id| id != "default") {
        Some(id) => contexts.get(lease, &id).await.map(|context| (context.id, context.settings))?,
        None => (lease.notebook.clone(), lease.settings.clone()),
    };
    let cwd = Some(settings.env.get(FOLDER).map_or(paths::HOME, String::as_str).to_owned());
    let code = if code.trim().is_empty() { "pass".into() } else { code };
    let call = Call { cwd, env: env_vars.unwrap_or_default(), ..Call::default() };
    let request = cell::request(&notebook, code, Style::E2b, call);

    // In a task of its own, since a context gives its files back even if the caller has left.
    let ((lines, mut unsent), (accepted, acceptance)) = (mpsc::channel(4), oneshot::channel());
    tokio::spawn(async move { run(&sandbox, request, accepted, Lines(lines)).await });
    acceptance.await.map_err(|_| Code::InternalError.refuse("The cell's task failed."))??;
    let lines = stream::poll_fn(move |context| unsent.poll_recv(context)).map(Ok::<_, Infallible>);
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}

async fn run(
    Sandbox { shared, lease }: &Sandbox,
    request: ExecRequest,
    accepted: oneshot::Sender<Result<(), Refusal>>,
    mut lines: Lines,
) {
    let (service, watched) = (&shared.service, lines.0.clone());
    let started = async {
        let entered = service.contexts.enter(lease, &request.notebook_id.clone().unwrap_or_default()).await?;
        Ok((entered, shared.submit(&lease.holder, request, OnLeaving::Stop).await?))
    };
    let (entered, submission) = tokio::select! {
        started = started => match started {
            Ok(started) => started,
            Err(refusal) => return drop(accepted.send(Err(refusal))),
        },
        () = watched.closed() => return,
    };
    let (id, _) = (submission.id.clone(), accepted.send(Ok(())));
    lines.send(&json!({ "type": "number_of_executions", "execution_count": cell::number(&submission) })).await;
    let has_left = tokio::select! {
        () = cell::relay(shared, &lease.holder, submission, Style::E2b, &mut lines) => false,
        () = watched.closed() => true,
    };
    if let Some(entered) = entered {
        if has_left {
            let _ = service.records.stop(&lease.holder, &id).await;
        }
        if let Err(refusal) = service.contexts.leave(lease, entered).await {
            let detail = format!("The cell ran, but its files did not all reach the sandbox. {}", refusal.detail);
            lines.show(Refusal { detail, ..refusal }.into()).await;
        }
    }
    lines.send(&json!({ "type": "end_of_execution" })).await;
}

struct Lines(mpsc::Sender<String>);

impl Lines {
    /// The SDK also ends a line at Unicode's separators. In JSON they can only be within a string.
    async fn send(&self, message: &(impl Serialize + Sync)) {
        let mut line = json::to_string(message);
        for separator in ['\u{85}', '\u{2028}', '\u{2029}'] {
            line = line.replace(separator, &format!("\\u{:04x}", u32::from(separator)));
        }
        let _ = self.0.send(line + "\n").await;
    }
}

impl Audience for Lines {
    async fn show(&mut self, output: Output) {
        match output {
            Output::Stream { name, text } => {
                self.send(&json!({ "type": name, "text": text, "timestamp": now().as_nanosecond() as i64 })).await
            }
            Output::Display { bundle, is_result } => self.send(&result(bundle, is_result)).await,
            Output::Error { name, value, traceback } => {
                self.send(&json!({ "type": "error", "name": name, "value": value, "traceback": traceback })).await
            }
        }
    }
}

fn result(mut bundle: Bundle, is_result: bool) -> Bundle {
    let mut fields = Bundle::from_iter(
        FIELDS.into_iter().filter_map(|(kind, field)| Some((field.to_owned(), bundle.shift_remove(kind)?))),
    );
    // E2B gives a string without its quotes.
    if let Some(Ok(text)) = fields.get("text").map(|text| serde_json::from_str::<String>(text.get()))
        && let Some(inner) = ['\'', '"'].iter().find_map(|quote| text.strip_prefix(*quote)?.strip_suffix(*quote))
    {
        fields.insert("text".into(), json::to_raw(inner));
    }
    fields.extend([("type".into(), json::to_raw("result")), ("is_main_result".into(), json::to_raw(&is_result))]);
    fields.extend((!bundle.is_empty()).then(|| ("extra".into(), json::to_raw(&bundle))));
    fields
}

fn describe(context: &NotebookView) -> Value {
    let cwd = context.settings.env.get(FOLDER).map_or(paths::HOME, String::as_str);
    json!({ "id": context.id, "language": "python", "cwd": cwd })
}

pub async fn create_context(sandbox: Sandbox, body: Body) -> Reply<Json<Value>> {
    let NewContext { language, cwd } = sandbox.json(body).await?;
    require_python(language)?;
    let env = [(FOLDER.into(), paths::absolute(&cwd.unwrap_or_default())?)].into();
    Ok(Json(describe(&sandbox.shared.service.contexts.create(&sandbox.lease, env).await?)))
}

pub async fn list_contexts(Sandbox { shared, lease }: Sandbox) -> Reply<Json<Value>> {
    Ok(Json(shared.service.contexts.list(&lease).await?.iter().map(describe).collect()))
}

pub async fn restart_context(Sandbox { shared, lease }: Sandbox, Path(id): Path<String>) -> Reply<StatusCode> {
    let context = shared.service.contexts.get(&lease, &id).await?;
    shared.service.notebooks.restart(&lease.holder, &context.id).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn remove_context(Sandbox { shared, lease }: Sandbox, Path(id): Path<String>) -> Reply<StatusCode> {
    let context = shared.service.contexts.get(&lease, &id).await?;
    if context.id == lease.notebook {
        return Err(Code::Conflict.refuse("The default context holds the sandbox's files. Restart it instead.").into());
    }
    shared.service.notebooks.delete(&lease.holder, &context.id).await?;
    Ok(StatusCode::NO_CONTENT)
}
