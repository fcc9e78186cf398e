//! Cancellation for clients of protocol versions before 2026-07-28.
//!
//! Later clients cancel a call by closing its connection. Earlier ones leave it open and post a notification with the
//! request's id, which is unique only within one client. So `initialize` hands out a session id. It is only a label
//! that tells clients apart: nothing is stored under it between calls, and it grants nothing.

use std::collections::{HashMap, hash_map::Entry};

use axum::http::{HeaderName, HeaderValue};
use parking_lot::Mutex;
use rmcp::model::RequestId;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use crate::domain::{
    access::Principal,
    ids::{ScopeId, TenantId},
};

pub const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");

/// As much of a JSON-RPC message as tells which call it starts or cancels.
#[derive(Default, Deserialize)]
pub struct Envelope {
    method: String,
    id: Option<RequestId>,
    params: Option<Params>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Params {
    request_id: Option<RequestId>,
}

impl Envelope {
    /// What is malformed is left for the transport to answer.
    pub fn of(body: &[u8]) -> Self {
        serde_json::from_slice(body).unwrap_or_default()
    }

    pub fn opens_session(&self) -> bool {
        self.method == "initialize"
    }
}

/// The tenant, a token's conversation, the session and the request.
type Key = (TenantId, Option<ScopeId>, HeaderValue, RequestId);

/// The calls that this replica is answering: at most a batch for each open connection.
#[derive(Default)]
pub struct InFlight(Mutex<HashMap<Key, CancellationToken>>);

/// A call can be cancelled for as long as this lives.
pub struct Call<'a> {
    pub cancelled: CancellationToken,
    in_flight: &'a InFlight,
    key: Key,
}

impl InFlight {
    /// Registers the call that a message starts, or cancels the one that it names.
    pub fn note(&self, caller: &Principal, session: HeaderValue, message: &Envelope) -> Option<Call<'_>> {
        let key = |id: &RequestId| (caller.tenant.clone(), caller.bound_scope(), session, id.clone());
        match message.method.as_str() {
            "tools/call" => match self.0.lock().entry(key(message.id.as_ref()?)) {
                Entry::Occupied(_) => None,
                Entry::Vacant(place) => {
                    let key = place.key().clone();
                    Some(Call { cancelled: place.insert(CancellationToken::new()).clone(), in_flight: self, key })
                }
            },
            "notifications/cancelled" => {
                self.0.lock().get(&key(message.params.as_ref()?.request_id.as_ref()?))?.cancel();
                None
            }
            _ => None,
        }
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.in_flight.0.lock().remove(&self.key);
    }
}
