//! The sandbox that a request's access token opens, and running a command in it.

use axum::{body::Body, extract::FromRequestParts, http::request::Parts};
use serde::de::DeserializeOwned;

use super::{connect, paths};
use crate::{
    compat::{
        endings::{self, Finished},
        shared::{OnLeaving, Shared},
    },
    domain::{Code, Refusal, cell::Call, front::Front, record::Status, request::ExecRequest, shorten::clip},
    service::Lease,
    web::{self, Problem},
};

/// The statuses by which this front's own scripts say what is wrong with a path.
pub const MISSING: i32 = 64;
pub const EXISTS: i32 = 65;

#[derive(Clone)]
pub struct Sandbox {
    pub shared: Shared,
    pub lease: Lease,
}

impl FromRequestParts<Shared> for Sandbox {
    type Rejection = Problem;

    async fn from_request_parts(Parts { headers, .. }: &mut Parts, shared: &Shared) -> Result<Self, Problem> {
        let token = web::text(headers, "x-access-token").or(web::text(headers, "e2b-traffic-access-token"));
        // The SDK knows a dead sandbox by this status and these words.
        let gone = || Refusal { status: 502, ..Code::NotFound.refuse("The sandbox was not found.") };
        let lease = shared.service.leases.opened_by(Front::E2b, token).await?.ok_or_else(gone)?;
        if web::text(headers, "e2b-sandbox-id").is_some_and(|named| named != lease.id) {
            return Err(Code::Unauthorized.refuse("This access token is another sandbox's.").into());
        }
        Ok(Self { shared: shared.clone(), lease })
    }
}

impl Sandbox {
    pub async fn json<T: DeserializeOwned + Send + 'static>(&self, body: Body) -> Result<T, Refusal> {
        self.shared.json(&self.lease.holder, body).await
    }

    /// It runs at home, unless `call` says where.
    pub fn command(&self, command: String, mut call: Call) -> ExecRequest {
        call.cwd.get_or_insert(paths::HOME.into());
        let notebook_id = Some(self.lease.notebook.clone());
        ExecRequest { command: Some(command), notebook_id, call: Some(call), ..ExecRequest::default() }
    }

    /// Runs one of the front's own scripts with `$path` set, and returns what it printed.
    pub async fn script(&self, path: &str, script: &str) -> Result<String, Refusal> {
        let request = self.command(format!("path={}\n{script}", paths::quoted(path)), Call::default());
        let submission = self.shared.submit(&self.lease.holder, request, OnLeaving::Stop).await?;
        let Finished { record, stdout, stderr } = endings::finished(submission).await?;
        match (record.exit_code, &record.error) {
            _ if record.status == Status::Succeeded => {
                endings::cut_stream(&record).map_or(Ok(stdout), |why| Err(Code::TooLarge.refuse(why)))
            }
            (Some(MISSING), _) => Err(Code::NotFound.refuse(format!("The path '{path}' does not exist."))),
            (Some(EXISTS), _) => Err(connect::already_exists(format!("The path '{path}' exists already."))),
            _ if !stderr.trim().is_empty() => Err(Refusal::invalid(clip(stderr.trim(), 2000))),
            (_, Some(failure)) => Err(Code::Conflict.refuse(endings::account(failure))),
            (_, None) => Err(Code::Conflict.refuse("The operation was stopped.")),
        }
    }
}
