//! Who is asking, and how far they can see.

use super::{
    Code, Refusal,
    ids::{ConversationId, ScopeId, TenantId},
    names,
};

pub const KEY_PREFIX: &str = "tbk_";
/// That of the administrator key, when the service makes one.
pub const GENERATED_KEY_PREFIX: &str = "tba_";
pub const TOKEN_PREFIX: &str = "tbt_";

#[derive(Clone, Debug)]
pub struct Principal {
    pub tenant: TenantId,
    pub role: Role,
}

#[derive(Clone, Debug)]
pub enum Role {
    Administrator,
    Key { id: String },
    Token { scope: ScopeId, conversation: ConversationId },
}

impl Principal {
    pub fn administrator() -> Self {
        Self { tenant: TenantId::administrators(), role: Role::Administrator }
    }

    /// The same tenant, without a token's restriction to one conversation.
    pub fn whole_tenant(&self) -> Self {
        Self::service_for(&self.tenant)
    }

    /// The service itself, acting within one tenant.
    pub fn service_for(tenant: &TenantId) -> Self {
        Self { tenant: tenant.clone(), role: Role::Administrator }
    }

    /// The one conversation that a token can see.
    pub fn bound_scope(&self) -> Option<ScopeId> {
        match self.role {
            Role::Token { scope, .. } => Some(scope),
            _ => None,
        }
    }

    pub fn is_token(&self) -> bool {
        self.bound_scope().is_some()
    }

    /// Whether something of this principal's tenant that belongs to `scope` is visible.
    pub fn sees(&self, scope: ScopeId) -> bool {
        self.bound_scope().is_none_or(|bound| bound == scope)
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

    /// Conversations are the application's business, not a token's.
    pub fn require_key_for(&self, conversation: &ConversationId) -> Result<(), Refusal> {
        self.require_key()?;
        names::caller_id("conversation id", conversation)
    }

    /// The conversation that a request is about: the one it names, which for a token can only be its own.
    pub fn conversation<'a>(
        &'a self,
        named: Option<&'a ConversationId>,
    ) -> Result<Option<&'a ConversationId>, Refusal> {
        match (&self.role, named) {
            (Role::Token { conversation, .. }, Some(named)) if named != conversation => {
                Err(Code::Forbidden.refuse("This token is bound to another conversation."))
            }
            (Role::Token { conversation, .. }, _) => Ok(Some(conversation)),
            (_, Some(named)) => names::caller_id("conversation_id", named).map(|()| Some(named)),
            (_, None) => Ok(None),
        }
    }
}
