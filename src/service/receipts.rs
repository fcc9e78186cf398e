//! Reading receipts, and the keys that verify them. Nothing is signed here: that happens only with a commit.

use std::sync::Arc;

use crate::{
    domain::{
        Code, Refusal,
        access::Principal,
        ids::ExecutionId,
        receipt::{PublicKey, SigningKeys},
    },
    store::Store,
};

pub struct Receipts {
    pub(super) store: Store,
    pub(super) keys: Arc<SigningKeys>,
}

impl Receipts {
    pub fn keys(&self) -> &[PublicKey] {
        self.keys.public()
    }

    pub async fn of_execution(&self, caller: &Principal, id: &ExecutionId) -> Result<String, Refusal> {
        let execution = self.store.execution(caller, id).await?;
        if !execution.status.is_final() {
            return Err(Code::Conflict.refuse(format!("`{id}` has not finished.")));
        }
        let unsigned = || Code::NotFound.refuse(format!("`{id}` has no receipt: it finished before signing began."));
        self.store.receipt(&execution.key).await?.ok_or_else(unsigned)
    }
}
