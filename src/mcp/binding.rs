//! What a request is bound to. It comes from the credential and the headers, never from a tool's arguments.

use tokio_util::sync::CancellationToken;

use crate::domain::{access::Principal, ids::ConversationId};

/// On whose behalf a request is made.
#[derive(Clone)]
pub struct Binding {
    pub caller: Principal,
    pub conversation: Option<ConversationId>,
    pub turn: Option<String>,
    /// The client has sent a notification that cancels the request.
    pub cancelled: CancellationToken,
}
