//! Confirming that what is stored for an execution still matches its hashes.

use std::collections::HashSet;

use crate::{
    domain::{Code, Refusal, hash::Sha256, part::Parts, record::Record},
    store::{Execution, Store},
};

/// An execution's parts, once each has been read through and found to be what the record's hashes say. Those whose hash
/// is in `verified` are not read again, and the others are added to it.
pub async fn verified_parts(
    store: &Store,
    execution: &Execution,
    record: &Record,
    verified: &mut HashSet<Sha256>,
) -> Result<Parts, Refusal> {
    let parts = store.parts(&execution.key).await?;
    if let Some(name) = record.unmatched_hash(&parts) {
        return Err(
            Code::HashMismatch.refuse(format!("What is stored for `{}` no longer matches its {name} hash.", record.id))
        );
    }
    for part in parts.inputs.iter().chain(&parts.outputs) {
        if verified.insert(part.sha256) {
            store.verify_blob(&execution.blob(part)).await?;
        }
    }
    Ok(parts)
}
