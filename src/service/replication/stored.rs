//! Confirming that what is stored for an execution still matches its hashes.

use crate::{
    domain::{Code, Refusal, hash::Sha256, manifest::Manifest, part::Parts, record::Record},
    store::{Execution, Store},
};

/// An execution's parts, once each has been read through and found to be what the record's hashes say.
pub async fn verified_parts(store: &Store, execution: &Execution, record: &Record) -> Result<Parts, Refusal> {
    let parts = store.parts(&execution.key).await?;
    for (name, recorded, actual) in [
        ("code", Some(record.hashes.code), Some(Sha256::of(&record.code))),
        ("data", record.hashes.data, Manifest::Data.hash(&parts.inputs)),
        ("result", record.hashes.result, Manifest::Result.hash(&parts.outputs)),
    ] {
        if recorded != actual {
            return Err(Code::HashMismatch
                .refuse(format!("What is stored for `{}` no longer matches its {name} hash.", record.id)));
        }
    }
    for part in parts.inputs.iter().chain(&parts.outputs) {
        store.verify_blob(&execution.blob(part)).await?;
    }
    Ok(parts)
}
