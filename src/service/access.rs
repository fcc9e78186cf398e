//! Recognising callers, and handing out keys and conversation tokens.

use std::time::Duration;

use serde::Serialize;
use subtle::ConstantTimeEq;
use utoipa::ToSchema;

use crate::{
    domain::{
        Code, Refusal,
        access::{KEY_PREFIX, Principal, TOKEN_PREFIX},
        clock::now,
        hash::Sha256,
        ids::ConversationId,
        names,
        seal::Seal,
    },
    store::{ApiKey, Store, StoreError},
};

const MAX_TOKEN_SECONDS: u64 = 86_400;
const SESSION_SECONDS: i64 = 12 * 3600;

#[derive(Debug, Serialize, ToSchema)]
pub struct Token {
    /// Send it as `Authorization: Bearer`.
    pub token: String,
    #[schema(value_type = String)]
    pub conversation_id: ConversationId,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: jiff::Timestamp,
}

/// Why a caller was not recognised.
#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error("Send a key or token as `Authorization: Bearer …`.")]
    Missing,
    #[error("This key or token is unknown, revoked or expired.")]
    Unknown,
    /// The credential could not be looked up.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<AccessError> for Refusal {
    fn from(error: AccessError) -> Self {
        match error {
            AccessError::Store(error) => error.into(),
            error => Code::Unauthorized.refuse(error.to_string()),
        }
    }
}

/// What a console cookie holds.
struct Session {
    /// The hash of the sealed bytes. Those cannot be altered, whereas their hex digits can be written in either case.
    id: Sha256,
    expires_at: jiff::Timestamp,
    key: String,
}

/// Keys, tokens and console sessions.
pub struct Access {
    store: Store,
    /// Its hash. Without one, a request with no credential is the administrator's.
    administrator_key: Option<Sha256>,
}

impl Access {
    pub(super) async fn start(store: Store, administrator_key: Option<Sha256>) -> Self {
        if let Err(error) = store.bind_older_tokens(administrator_key).await {
            tracing::warn!(%error, "tokens that the administrator made before the upgrade are refused");
        }
        Self { store, administrator_key }
    }

    pub fn has_administrator_key(&self) -> bool {
        self.administrator_key.is_some()
    }

    pub async fn authenticate(&self, credential: Option<&str>) -> Result<Principal, AccessError> {
        let (text, hash) = (credential.unwrap_or_default(), Sha256::of(credential.unwrap_or_default()));
        let found = match self.administrator_key {
            Some(key) if key.as_bytes().ct_eq(hash.as_bytes()).into() => Some(Principal::administrator()),
            _ if text.starts_with(KEY_PREFIX) => self.store.key_holder(hash).await?,
            _ if text.starts_with(TOKEN_PREFIX) => self.store.token_holder(hash, self.administrator_key).await?,
            // Many clients insist on sending some key, even to a service that has none.
            key => key.is_none().then(Principal::administrator),
        };
        found.ok_or(if credential.is_some() { AccessError::Unknown } else { AccessError::Missing })
    }

    /// Exchanges a key for the value of a session cookie. The key travels sealed inside it, so any replica can open the
    /// session, revoking the key ends it, and the cookie never gives the key away.
    pub async fn open_session(&self, key: &str) -> Result<String, Refusal> {
        self.authenticate(Some(key)).await?.require_key()?;
        let expiry = now().as_second() + SESSION_SECONDS;
        Ok(hex::encode(self.session_seal().seal("session", &format!("{expiry} {key}"))?))
    }

    pub async fn authenticate_session(&self, cookie: &str) -> Result<Principal, AccessError> {
        match self.unexpired_session(cookie) {
            Some(session) if self.store.has_session_ended(session.id).await? => Err(AccessError::Unknown),
            session => self.authenticate(session.as_ref().map(|session| session.key.as_str())).await,
        }
    }

    /// Ends a session on every replica, for whoever holds a copy of its cookie.
    pub async fn end_session(&self, cookie: &str) -> Result<(), Refusal> {
        let Some(session) = self.unexpired_session(cookie) else { return Ok(()) };
        Ok(self.store.end_session(session.id, session.expires_at).await?)
    }

    fn unexpired_session(&self, cookie: &str) -> Option<Session> {
        let sealed = hex::decode(cookie).ok()?;
        let opened = self.session_seal().open("session", &sealed)?;
        let (expiry, key) = opened.split_once(' ')?;
        let expires_at = jiff::Timestamp::from_second(expiry.parse().ok()?).ok()?;
        (expires_at > now()).then(|| Session { id: Sha256::of(&sealed), expires_at, key: key.into() })
    }

    fn session_seal(&self) -> Seal {
        Seal::new(*Sha256::of_json(&("session", self.administrator_key)).as_bytes())
    }

    pub async fn create_key(&self, caller: &Principal, tenant: &str) -> Result<ApiKey, Refusal> {
        caller.require_administrator()?;
        if !self.has_administrator_key() {
            tracing::warn!("tenant keys keep no one out until TALLYBOX_API_KEY is set");
        }
        Ok(self.store.create_key(&names::tenant(tenant)?).await?)
    }

    pub async fn keys(&self, caller: &Principal) -> Result<Vec<ApiKey>, Refusal> {
        caller.require_administrator()?;
        Ok(self.store.keys().await?)
    }

    /// The tokens that the key made end with it.
    pub async fn revoke_key(&self, caller: &Principal, id: &str) -> Result<(), Refusal> {
        caller.require_administrator()?;
        Ok(self.store.revoke_key(id).await?)
    }

    pub async fn create_token(
        &self,
        caller: &Principal,
        conversation: &ConversationId,
        ttl_seconds: Option<u64>,
    ) -> Result<Token, Refusal> {
        caller.require_key()?;
        names::caller_id("conversation_id", conversation)?;
        let seconds = ttl_seconds.unwrap_or(900);
        if !(1..=MAX_TOKEN_SECONDS).contains(&seconds) {
            return Err(Refusal::invalid(format!("`ttl_seconds` must be from 1 to {MAX_TOKEN_SECONDS}.")));
        }
        let (token, expires_at) = (names::new_credential(TOKEN_PREFIX), now() + Duration::from_secs(seconds));
        self.store.create_token(caller, conversation, Sha256::of(&token), self.administrator_key, expires_at).await?;
        Ok(Token { token, conversation_id: conversation.clone(), expires_at })
    }

    pub(super) async fn create_lease_token(
        &self,
        caller: &Principal,
        conversation: &ConversationId,
        token: &str,
        expires_at: jiff::Timestamp,
    ) -> Result<(), Refusal> {
        caller.require_key()?;
        Ok(self.store.create_token(caller, conversation, lease_hash(token), self.administrator_key, expires_at).await?)
    }

    pub(super) async fn authenticate_lease_token(&self, token: Option<&str>) -> Result<Principal, Refusal> {
        let found = self.store.token_holder(lease_hash(token.unwrap_or_default()), self.administrator_key).await?;
        found.ok_or_else(|| Code::Unauthorized.refuse("The sandbox's access token is missing, unknown or revoked."))
    }
}

/// A lease's token is stored like a conversation's, but under another hash, so that neither can pass as the other.
fn lease_hash(token: &str) -> Sha256 {
    Sha256::of_json(&("lease", token))
}
