//! An execution as it is read from the store.

use bytes::Bytes;

use super::{blobs::BlobRef, database::document, error::StoreError};
use crate::domain::{
    ids::{ScopeId, TenantId},
    part::Part,
    record::{Record, Status},
};

/// The condition that the execution in the row `e` has not been erased with its scope.
pub(super) const IS_VISIBLE: &str = "(SELECT erased FROM owners WHERE owners.id = e.owner) = 0";

/// Names an execution's row.
#[derive(Clone, Debug)]
pub struct ExecutionKey {
    pub(super) seq: i64,
    pub scope: ScopeId,
    pub tenant: TenantId,
}

/// An execution as stored.
#[derive(Clone, Debug)]
pub struct Execution {
    pub key: ExecutionKey,
    pub status: Status,
    /// The record, as callers receive it.
    pub json: Bytes,
}

impl Execution {
    pub(super) fn from_row(
        (seq, scope, tenant, status, json): (i64, i64, String, String, String),
    ) -> Result<Self, StoreError> {
        let status = status.parse().map_err(StoreError::damaged)?;
        Ok(Self { key: ExecutionKey { seq, scope: ScopeId(scope), tenant: tenant.into() }, status, json: json.into() })
    }

    pub fn record(&self) -> Result<Record, StoreError> {
        document(&String::from_utf8_lossy(&self.json))
    }

    pub fn blob(&self, part: &Part) -> BlobRef {
        BlobRef { scope: self.key.scope, part: part.clone() }
    }
}
