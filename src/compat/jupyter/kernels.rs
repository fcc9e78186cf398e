//! Finding the kernel that a request is about.
//!
//! Some clients send no credential on the WebSocket. So the id that a new kernel is given is a token that opens it, and
//! only its hash is stored. Lists show another id, which works only with a key.

use std::time::Duration;

use axum::{
    extract::{FromRequestParts, Query},
    http::{header, request::Parts},
};
use serde::Deserialize;

use crate::{
    compat::shared::Shared,
    domain::{Code, Refusal, access::Principal, front::Front},
    service::Lease,
    web::{self, Problem},
};

/// A kernel ends when it has run nothing for this long.
pub const IDLE_LIFE: Duration = Duration::from_secs(86_400);

/// The key that a request carries, in any of the ways that Jupyter takes its token.
#[derive(Clone, Deserialize)]
pub struct Credential {
    token: Option<String>,
}

impl FromRequestParts<Shared> for Credential {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &Shared) -> Result<Self, Problem> {
        let in_header = web::text(&parts.headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let in_query = Query::<Self>::try_from_uri(&parts.uri).ok().and_then(|query| query.0.token);
        let token = in_header.map(|(_scheme, key)| key.trim().to_owned()).or(in_query);
        Ok(Self { token: token.filter(|token| !token.is_empty()) })
    }
}

impl Credential {
    pub async fn caller(&self, shared: &Shared) -> Result<Principal, Refusal> {
        shared.key_holder(self.token.as_deref()).await
    }

    /// Either of its ids will do.
    pub async fn kernel(&self, shared: &Shared, id: &str) -> Result<Lease, Refusal> {
        let (caller, leases) = (self.caller(shared).await?, &shared.service.leases);
        let found = match leases.opened_by(Front::Jupyter, Some(id)).await {
            Err(refusal) if refusal.code == Code::Unauthorized => {
                leases.find(&caller, Front::Jupyter, &id.replace('-', "")).await?
            }
            found => found?,
        };
        found.filter(|lease| lease.holder.tenant == caller.tenant).ok_or_else(gone)
    }

    /// As `kernel`, but with no key at all the secret id is enough.
    pub async fn kernel_to_talk_to(&self, shared: &Shared, id: &str) -> Result<Lease, Refusal> {
        if self.token.is_none() {
            match shared.service.leases.opened_by(Front::Jupyter, Some(id)).await {
                Err(refusal) if refusal.code == Code::Unauthorized => {}
                found => return found?.ok_or_else(gone),
            }
        }
        self.kernel(shared, id).await
    }
}

/// It does not quote the id, which may be secret.
fn gone() -> Refusal {
    Code::NotFound.refuse("Kernel does not exist.")
}

pub fn new_secret_id() -> String {
    in_groups(&hex::encode(rand::random::<[u8; 16]>()))
}

/// 32 digits in the shape of a UUID, which is the only one that jupyter-server routes.
pub fn in_groups(digits: &str) -> String {
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| digits.get(group).unwrap_or_default()).join("-")
}
