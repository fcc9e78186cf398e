//! Who is asking, and how far they can see.

use serde::{Deserialize, Serialize};

use super::{Code, Refusal};

/// The administrator's tenant, and everyone's when the service has no key.
pub const DEFAULT_TENANT: &str = "default";

/// The cookie that holds a signed-in browser's session.
pub const SESSION_COOKIE: &str = "tallybox_session";
pub const KEY_PREFIX: &str = "tbk_";
pub const TOKEN_PREFIX: &str = "tbt_";

/// The internal id of whatever owns stored bytes: a conversation, or a lone execution or file. It is never reused, so
/// nothing bound to an erased conversation can reach a new one of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OwnerId(pub i64);

#[derive(Clone, Debug)]
pub struct Principal {
    pub tenant: String,
    pub role: Role,
}

#[derive(Clone, Debug)]
pub enum Role {
    Administrator,
    Key { id: String },
    Token { owner: OwnerId, conversation: String },
}

impl Principal {
    pub fn administrator() -> Self {
        Self { tenant: DEFAULT_TENANT.into(), role: Role::Administrator }
    }

    /// The one conversation that a token can see.
    pub fn bound_owner(&self) -> Option<OwnerId> {
        match self.role {
            Role::Token { owner, .. } => Some(owner),
            _ => None,
        }
    }

    pub fn is_token(&self) -> bool {
        self.bound_owner().is_some()
    }

    /// Whether something of this principal's tenant that belongs to `owner` is visible.
    pub fn sees(&self, owner: OwnerId) -> bool {
        self.bound_owner().is_none_or(|bound| bound == owner)
    }

    pub fn require_administrator(&self) -> Result<(), Refusal> {
        match self.role {
            Role::Administrator => Ok(()),
            _ => Err(Code::Forbidden.refuse("This needs the administrator key (TALLYBOX_API_KEY).")),
        }
    }

    pub fn require_key(&self) -> Result<(), Refusal> {
        match self.role {
            Role::Token { .. } => {
                Err(Code::Forbidden.refuse("This needs an API key; a conversation token cannot do it."))
            }
            _ => Ok(()),
        }
    }

    /// The conversation that a request is about: the one it names, which for a token can only be its own.
    pub fn conversation<'a>(&'a self, named: Option<&'a str>) -> Result<Option<&'a str>, Refusal> {
        match (&self.role, named) {
            (Role::Token { conversation, .. }, Some(named)) if named != conversation => {
                Err(Code::Forbidden.refuse("This token is bound to another conversation."))
            }
            (Role::Token { conversation, .. }, _) => Ok(Some(conversation)),
            (_, Some(named)) => super::names::caller_id("conversation_id", named).map(|()| Some(named)),
            (_, None) => Ok(None),
        }
    }
}

/// The session in a `Cookie` header.
pub fn session_cookie(header: &str) -> Option<&str> {
    header.split(';').find_map(|cookie| cookie.trim().strip_prefix(SESSION_COOKIE)?.strip_prefix('='))
}

/// The credential in an `Authorization` header.
pub fn bearer(header: &str) -> Option<&str> {
    let (scheme, credential) = header.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| credential.trim())
}

/// Whether a browser made a request for one of the service's own pages, or no browser made it.
pub fn is_own_request<'a>(header: impl Fn(&str) -> Option<&'a str>) -> bool {
    match (header("sec-fetch-site"), header("origin")) {
        // It holds behind a proxy that rewrites Host, but browsers send it only to HTTPS and loopback origins.
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, host)| Some(host) == header("host")),
        (None, None) => true,
    }
}
