//! What handlers are given: the service's parts, and the HTTP front's own settings.

use std::{sync::Arc, time::Duration};

use axum::{extract::FromRef, http::HeaderValue};

use crate::service::{
    Access, Answers, Checks, Conversations, Environments, Exports, Files, Following, Handover, Health, JupyterFiles,
    Notebooks, Receipts, Records, Replays, Secrets, Service, Submissions, ToolCalls, Tools, Workspaces,
};
use crate::web::Bodies;

#[derive(Clone, Debug)]
pub struct HttpSettings {
    pub cors_origins: Vec<HeaderValue>,
    /// How long a connection may idle, or stall in either direction.
    pub timeout: Duration,
    /// The bytes of all request bodies that are held at once.
    pub body_budget: u64,
}

#[derive(Clone)]
pub struct Api {
    pub service: Arc<Service>,
    pub settings: Arc<HttpSettings>,
    pub bodies: Arc<Bodies>,
}

/// A handler's argument that is one of the service's use cases.
pub type UseCase<T> = axum::extract::State<Arc<T>>;

macro_rules! parts {
    ($($field:ident: $type:ty),* $(,)?) => {
        $(impl FromRef<Api> for Arc<$type> {
            fn from_ref(api: &Api) -> Self {
                api.service.$field.clone()
            }
        })*
    };
}

parts! {
    access: Access,
    answers: Answers,
    checks: Checks,
    conversations: Conversations,
    environments: Environments,
    exports: Exports,
    files: Files,
    following: Following,
    handover: Handover,
    health: Health,
    jupyter_files: JupyterFiles,
    notebooks: Notebooks,
    receipts: Receipts,
    records: Records,
    replays: Replays,
    secrets: Secrets,
    submissions: Submissions,
    tool_calls: ToolCalls,
    tools: Tools,
    workspaces: Workspaces,
}
