//! Recognising callers, and handing out keys and conversation tokens.

use std::time::Duration;

use governor::clock::Clock;
use serde::Serialize;
use subtle::ConstantTimeEq;
use utoipa::ToSchema;

use super::{ApiKey, Service};
use crate::domain::{
    Code, Refusal,
    access::{KEY_PREFIX, Principal, TOKEN_PREFIX},
    hash::Sha256,
    names,
    record::now,
    seal::Seal,
};

const MAX_TOKEN_SECONDS: u64 = 86_400;
const SESSION_SECONDS: i64 = 12 * 3600;

#[derive(Debug, Serialize, ToSchema)]
pub struct Token {
    /// Send it as `Authorization: Bearer`.
    pub token: String,
    pub conversation_id: String,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: jiff::Timestamp,
}

impl Service {
    pub fn has_administrator_key(&self) -> bool {
        self.settings.administrator_key.is_some()
    }

    pub async fn authenticate(&self, credential: Option<&str>) -> Result<Principal, Refusal> {
        let (text, hash) = (credential.unwrap_or_default(), Sha256::of(credential.unwrap_or_default()));
        let found = match self.settings.administrator_key {
            Some(key) if key.as_bytes().ct_eq(hash.as_bytes()).into() => Some(Principal::administrator()),
            _ if text.starts_with(KEY_PREFIX) => self.store.key_holder(hash).await?,
            _ if text.starts_with(TOKEN_PREFIX) => self.store.token_holder(hash).await?,
            // Many clients insist on sending some key, even to a service that has none.
            key => key.is_none().then(Principal::administrator),
        };
        found.ok_or_else(|| {
            Code::Unauthorized.refuse(match credential {
                Some(_) => "This key or token is unknown, revoked or expired.",
                None => "Send a key or token as `Authorization: Bearer …`.",
            })
        })
    }

    /// Exchanges a key for the value of a session cookie. The key travels sealed inside it, so any replica can open the
    /// session, revoking the key ends it, and the cookie never gives the key away.
    pub async fn open_session(&self, key: &str) -> Result<String, Refusal> {
        self.authenticate(Some(key)).await?.require_key()?;
        let expiry = now().as_second() + SESSION_SECONDS;
        Ok(hex::encode(self.session_seal().seal("session", &format!("{expiry} {key}"))?))
    }

    pub async fn authenticate_session(&self, cookie: &str) -> Result<Principal, Refusal> {
        let opened = hex::decode(cookie).ok().and_then(|sealed| self.session_seal().open("session", &sealed));
        let fresh = |(expiry, _): &(&str, &str)| expiry.parse().is_ok_and(|expiry: i64| expiry > now().as_second());
        self.authenticate(opened.as_deref().and_then(|text| text.split_once(' ')).filter(fresh).map(|(_, key)| key))
            .await
    }

    fn session_seal(&self) -> Seal {
        Seal::new(*Sha256::of_json(&("session", self.settings.administrator_key)).as_bytes())
    }

    pub(super) fn charge_rate(&self, tenant: &str) -> Result<(), Refusal> {
        let Some(rate) = &self.rate else { return Ok(()) };
        rate.check_key(&tenant.to_owned()).map_err(|denied| Refusal {
            retry_after: Some(denied.wait_time_from(rate.clock().now()).as_secs() + 1),
            ..Code::Overloaded.refuse("This tenant is over its rate of executions (TALLYBOX_TENANT_RATE).")
        })
    }

    pub async fn create_key(&self, caller: &Principal, tenant: &str) -> Result<ApiKey, Refusal> {
        caller.require_administrator()?;
        if !self.has_administrator_key() {
            tracing::warn!("tenant keys keep no one out until TALLYBOX_API_KEY is set");
        }
        self.store.create_key(tenant).await
    }

    pub async fn keys(&self, caller: &Principal) -> Result<Vec<ApiKey>, Refusal> {
        caller.require_administrator()?;
        self.store.keys().await
    }

    /// The tokens that the key made end with it.
    pub async fn revoke_key(&self, caller: &Principal, id: &str) -> Result<(), Refusal> {
        caller.require_administrator()?;
        self.store.revoke_key(id).await
    }

    pub async fn create_token(
        &self,
        caller: &Principal,
        conversation: &str,
        ttl_seconds: Option<u64>,
    ) -> Result<Token, Refusal> {
        caller.require_key()?;
        names::caller_id("conversation_id", conversation)?;
        let seconds = ttl_seconds.unwrap_or(900);
        if !(1..=MAX_TOKEN_SECONDS).contains(&seconds) {
            return Err(Refusal::invalid(format!("`ttl_seconds` must be from 1 to {MAX_TOKEN_SECONDS}.")));
        }
        let (token, expires_at) = (names::new_credential(TOKEN_PREFIX), now() + Duration::from_secs(seconds));
        self.store.create_token(caller, conversation, Sha256::of(&token), expires_at).await?;
        Ok(Token { token, conversation_id: conversation.into(), expires_at })
    }
}
