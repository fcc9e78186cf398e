//! What every front's handlers are given, and how a front writes refusals in its protocol's form.

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    http::{HeaderValue, header},
    middleware,
    response::Response,
};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use crate::{
    domain::{Code, Refusal, access::Principal, limits::MIB, request::ExecRequest},
    service::{Service, Submission, SubmitOptions},
    web::{self, Bodies, Written},
};

/// Room for the longest code that can be run.
pub const MESSAGE_BYTES: u64 = 2 * MIB;
pub const MAX_WEB_SOCKETS: usize = 1024;

#[derive(Clone)]
pub struct Shared {
    pub service: Arc<Service>,
    pub bodies: Arc<Bodies>,
    /// An upgraded connection no longer counts toward the server's own cap.
    pub web_sockets: Arc<Semaphore>,
}

/// Whether a job goes on when its caller has left.
#[derive(Clone, Copy, PartialEq)]
pub enum OnLeaving {
    Stop,
    GoOn,
}

impl Shared {
    pub fn new(service: Arc<Service>, bodies: Arc<Bodies>) -> Self {
        Self { service, bodies, web_sockets: Arc::new(Semaphore::new(MAX_WEB_SOCKETS)) }
    }

    /// A conversation token opens no front.
    pub async fn key_holder(&self, key: Option<&str>) -> Result<Principal, Refusal> {
        let caller = self.service.access.authenticate(key).await.map_err(|error| match Refusal::from(error) {
            refusal if refusal.code == Code::Unauthorized && key.is_none() => {
                Code::Unauthorized.refuse("Give a Tallybox API key, where the client takes its key or token.")
            }
            refusal => refusal,
        })?;
        caller.require_key().map(|()| caller)
    }

    pub async fn json<T: DeserializeOwned + Send + 'static>(
        &self,
        caller: &Principal,
        body: Body,
    ) -> Result<T, Refusal> {
        let body = self.bodies.read(caller, body, MESSAGE_BYTES).await?;
        Ok(self.bodies.parse(caller, &body).await?.0)
    }

    /// Unless the request has a timeout, it gets the longest, since most of these protocols cannot ask for one.
    pub async fn submit(
        &self,
        caller: &Principal,
        mut request: ExecRequest,
        on_leaving: OnLeaving,
    ) -> Result<Submission, Refusal> {
        request.timeout_seconds.get_or_insert(f64::MAX);
        let options = SubmitOptions { detached: on_leaving == OnLeaving::GoOn, ..SubmitOptions::default() };
        self.service.submissions.submit(caller, request, options).await
    }
}

/// Has `write` answer for every refusal of these routes, the router's own too.
pub fn refusing_with(write: fn(&Refusal) -> Response, routes: Router<Shared>) -> Router<Shared> {
    routes.route_layer(middleware::map_response(move |mut response: Response| async move {
        let Some(refusal) = web::refusal_of(&mut response).await else { return response };
        let mut response = write(&refusal);
        response.headers_mut().extend(refusal.retry_after.map(|wait| (header::RETRY_AFTER, HeaderValue::from(wait))));
        response.extensions_mut().insert(Written(refusal.code));
        response
    }))
}

pub fn unsupported(what: &str) -> Refusal {
    Refusal { status: 501, ..Refusal::invalid(format!("Tallybox does not support {what}.")) }
}

pub fn only_python(language: &str) -> Refusal {
    let language = crate::domain::shorten::clip(language, 50);
    Code::LanguageNotExecutable.refuse(format!("Tallybox runs only Python, not `{language}`."))
}
