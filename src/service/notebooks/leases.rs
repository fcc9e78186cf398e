//! What another protocol calls a sandbox or a kernel: a notebook with an end, and tokens that open only it.
//!
//! Each has a conversation of its own, so that its cells' records outlast it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::manage::{NewNotebook, Notebooks};
use crate::{
    domain::{
        Refusal,
        access::Principal,
        clock::now,
        front::Front,
        ids::{ConversationId, NotebookId},
        names,
        notebook::NotebookSettings,
        refusal::unless_gone,
    },
    service::access::Access,
    store::{Page, Paging, Store, StoredLease},
};

/// However often it is renewed.
const MAX_LIFE: Duration = Duration::from_secs(30 * 86_400);
const SWEEP_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Lease {
    /// 32 hex digits. It is no secret.
    pub id: String,
    pub front: Front,
    /// Whoever holds the lease acts for its tenant, but only on its notebooks.
    pub holder: Principal,
    pub conversation: ConversationId,
    pub notebook: NotebookId,
    pub settings: NotebookSettings,
    pub created_at: Timestamp,
    pub ends_at: Timestamp,
}

impl Lease {
    /// `None` if it is another front's.
    fn of(front: Front, stored: StoredLease) -> Option<Self> {
        let StoredLease { tenant, conversation, notebook, settings, created_at, ends_at, .. } = stored;
        let (id, holder) = (conversation.strip_prefix(&format!("{front}-"))?.into(), Principal::service_for(&tenant));
        Some(Self { id, front, holder, conversation, notebook, settings, created_at, ends_at })
    }
}

pub struct Leases {
    pub(in crate::service) store: Store,
    pub(in crate::service) notebooks: Arc<Notebooks>,
    pub(in crate::service) access: Arc<Access>,
}

impl Leases {
    pub async fn open(
        &self,
        caller: &Principal,
        front: Front,
        new: NewNotebook,
        life: Duration,
    ) -> Result<Lease, Refusal> {
        let id = hex::encode(rand::random::<[u8; 16]>());
        let conversation = ConversationId::from(format!("{front}-{id}"));
        let new = NewNotebook { conversation_id: Some(conversation.clone()), ..new };
        let made = self.notebooks.create(caller, new).await?;
        let ends_at = made.created_at + life.min(MAX_LIFE);
        self.store.set_lease(&made.id, front, ends_at).await?;
        let (holder, notebook, settings, created_at) = (caller.whole_tenant(), made.id, made.settings, made.created_at);
        Ok(Lease { id, front, holder, conversation, notebook, settings, created_at, ends_at })
    }

    /// Lets `token` open the lease, for as long as the caller's key is valid.
    pub async fn grant(&self, caller: &Principal, lease: &Lease, token: &str) -> Result<(), Refusal> {
        self.access.create_lease_token(caller, &lease.conversation, token, lease.created_at + MAX_LIFE).await
    }

    /// `None` if there is none, or it has ended.
    pub async fn find(&self, caller: &Principal, front: Front, id: &str) -> Result<Option<Lease>, Refusal> {
        caller.require_key()?;
        if names::caller_id("id", id).is_err() {
            return Ok(None);
        }
        let found = self.store.lease(&caller.tenant, &format!("{front}-{id}").into()).await?;
        Ok(found.and_then(|found| Lease::of(front, found)))
    }

    /// The lease that a token opens, or `None` if that has ended.
    pub async fn opened_by(&self, front: Front, token: Option<&str>) -> Result<Option<Lease>, Refusal> {
        let holder = self.access.authenticate_lease_token(token).await?;
        let Some(conversation) = holder.conversation(None)? else { return Ok(None) };
        Ok(self.store.lease(&holder.tenant, conversation).await?.and_then(|found| Lease::of(front, found)))
    }

    /// Up to `limit` of those that are `wanted`, newest first.
    pub async fn list(
        &self,
        caller: &Principal,
        front: Front,
        (mut cursor, limit): (Option<String>, usize),
        wanted: impl Fn(&Lease) -> bool,
    ) -> Result<Page<Lease>, Refusal> {
        caller.require_key()?;
        let mut items = Vec::new();
        loop {
            let batch = self.store.leases(&caller.tenant, front, Paging::new(cursor.as_deref(), Some(200))?).await?;
            if batch.is_empty() {
                return Ok(Page { items, next_cursor: None });
            }
            for stored in batch {
                let place = stored.place.to_string();
                if let Some(lease) = Lease::of(front, stored).filter(&wanted) {
                    if items.len() == limit {
                        return Ok(Page { items, next_cursor: cursor });
                    }
                    items.push(lease);
                }
                cursor = Some(place);
            }
        }
    }

    /// It then ends after `life`, which may be sooner than it would have.
    pub async fn renew(&self, lease: &Lease, life: Duration) -> Result<(), Refusal> {
        let ends_at = (now() + life.min(MAX_LIFE)).min(lease.created_at + MAX_LIFE);
        Ok(self.store.set_lease(&lease.notebook, lease.front, ends_at).await?)
    }

    /// Stops its cells, and deletes its variables and files.
    pub async fn end(&self, lease: &Lease) -> Result<(), Refusal> {
        self.renew(lease, Duration::ZERO).await?;
        self.end_notebooks(&lease.holder, &lease.conversation).await
    }

    pub(in crate::service) async fn keep_ending(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            // The store logs its own failures, and the next round tries again.
            for lapsed in self.store.lapsed_leases().await.unwrap_or_default() {
                let _ = self.end_notebooks(&Principal::service_for(&lapsed.tenant), &lapsed.conversation).await;
            }
        }
    }

    /// The lease's own notebook is the oldest and goes last, so the sweep finds what an interrupted call has left.
    async fn end_notebooks(&self, holder: &Principal, conversation: &ConversationId) -> Result<(), Refusal> {
        for notebook in self.notebooks.list(holder, Some(conversation), Paging::new(None, Some(200))?).await?.items {
            // The sweep, here or on another replica, may be quicker.
            unless_gone(self.notebooks.delete(holder, &notebook.id).await)?;
        }
        Ok(())
    }
}
