//! What tells one sandbox from another.

use tokio::time::Instant;

use crate::{
    domain::{
        hash::Sha256,
        ids::{ScopeId, TenantId},
        limits::Profile,
    },
    engine::settings::Reuse,
    sandbox::{Image, Preload},
};

/// Sandboxes of one class have the same files and limits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Class {
    pub image: Image,
    pub profile: Profile,
}

/// What a job needs, or what a sandbox has. Blank sandboxes of one kind are interchangeable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kind {
    pub class: Class,
    pub imports: Preload,
}

impl Kind {
    /// Whether a sandbox of this kind may go to a job that `needs` that.
    pub(super) fn is_allowed_for(&self, needs: &Self) -> bool {
        self.class == needs.class && self.imports.is_allowed_for(&needs.imports)
    }

    /// Whether it may, and leaves that job nothing to import.
    pub(super) fn covers(&self, needs: &Self) -> bool {
        self.is_allowed_for(needs) && needs.imports.beyond(&self.imports) == 0
    }
}

/// Whose jobs a sandbox may serve once it has run one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    Conversation(ScopeId),
    Tenant(TenantId),
}

impl Owner {
    /// For a job of this tenant and conversation. `None` if its sandbox is not to be kept.
    pub fn of(reuse: Reuse, tenant: &TenantId, scope: Option<ScopeId>) -> Option<Self> {
        match reuse {
            Reuse::Never => None,
            Reuse::Conversation => scope.map(Self::Conversation),
            Reuse::Tenant => Some(Self::Tenant(tenant.clone())),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Contents {
    Blank,
    /// It has loaded the rows with this hash, ahead of the conversation's job.
    Loaded(ScopeId, Sha256),
    /// It has run this owner's jobs.
    Kept(Owner),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SandboxId(pub u64);

/// A sandbox in the pool.
#[derive(Clone, Debug)]
pub struct Waiting {
    pub id: SandboxId,
    pub kind: Kind,
    pub contents: Contents,
    pub bytes: u64,
    pub since: Instant,
    /// It is alive, and has not expired.
    pub is_usable: bool,
}
