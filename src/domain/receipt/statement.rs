//! What a receipt says: an in-toto Statement v1. Its subjects are named as the files of a replication package.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::domain::{
    answer::Answer,
    hash::Sha256,
    ids::{ExecutionId, TenantId},
    manifest::Manifest,
    part,
    record::RecordFields,
};

pub const RECORD_FILE: &str = "record.json";
pub const RECEIPT_FILE: &str = "receipt.json";
pub const ANSWER_FILE: &str = "answer.json";
pub const ANSWER_TEXT_FILE: &str = "answer.txt";

const STATEMENT: &str = "https://in-toto.io/Statement/v1";
const EXECUTION: &str = "urn:tallybox:execution:v1";
const ANSWER: &str = "urn:tallybox:answer:v1";

#[derive(Debug, Serialize, Deserialize)]
pub struct Statement {
    #[serde(rename = "_type")]
    kind: String,
    subject: Vec<Subject>,
    #[serde(rename = "predicateType")]
    predicate_type: String,
    predicate: Value,
}

#[derive(Debug, Serialize, Deserialize)]
struct Subject {
    name: String,
    digest: Digest,
}

#[derive(Debug, Serialize, Deserialize)]
struct Digest {
    sha256: Sha256,
}

impl Statement {
    /// `stored` is the record's JSON. The three hashes leave out the seed, the environment, the sources and the time, so
    /// the predicate names them for a reader who has only the receipt.
    pub fn of_execution(tenant: &TenantId, record: &RecordFields, stored: &str) -> Self {
        let RecordFields { hashes, environment, sources, .. } = record;
        let subjects = [
            (RECORD_FILE.into(), Some(Sha256::of(stored))),
            (part::CODE.into(), Some(hashes.code)),
            (format!("{}.manifest", Manifest::Data), hashes.data),
            (format!("{}.manifest", Manifest::Result), hashes.result),
        ];
        let predicate = json!({
            "id": record.id, "tenant": tenant, "conversation_id": record.conversation_id, "turn_id": record.turn_id,
            "status": record.status, "error_kind": record.error.as_ref().map(|error| error.kind),
            "hashes": hashes, "seed": record.seed, "runner": record.runner, "backend": record.backend,
            "environment": {"name": environment.name, "revision": environment.revision, "image": environment.image},
            "sources": {
                "tool_call_ids": sources.tool_call_ids, "data_ref": sources.data_ref, "earlier": sources.earlier,
                "incomplete": sources.incomplete,
            },
            "created_at": record.created_at, "finished_at": record.finished_at,
        });
        Self::new(subjects, EXECUTION, predicate)
    }

    /// `stored` is the answer's JSON, and `records` has the hash of each record in which a number was found.
    pub fn of_answer(
        tenant: &TenantId,
        answer: &Answer,
        stored: &str,
        records: &BTreeMap<ExecutionId, Sha256>,
    ) -> Self {
        let subjects = [(ANSWER_FILE, stored), (ANSWER_TEXT_FILE, &answer.answer)];
        let predicate = json!({
            "id": answer.id, "tenant": tenant, "conversation_id": answer.conversation_id, "turn_id": answer.turn_id,
            "supported": answer.supported, "records": records, "version": env!("CARGO_PKG_VERSION"),
            "created_at": answer.created_at,
        });
        Self::new(subjects.map(|(name, text)| (name.into(), Some(Sha256::of(text)))), ANSWER, predicate)
    }

    fn new(subjects: impl IntoIterator<Item = (String, Option<Sha256>)>, kind: &str, predicate: Value) -> Self {
        let subject = |(name, hash): (_, Option<_>)| Some(Subject { name, digest: Digest { sha256: hash? } });
        let subject = subjects.into_iter().filter_map(subject).collect();
        Self { kind: STATEMENT.into(), subject, predicate_type: kind.into(), predicate }
    }

    /// The id of the execution or answer that it is about.
    pub fn id(&self) -> &str {
        self.predicate["id"].as_str().unwrap_or_default()
    }

    /// Each file that it vouches for, with its hash.
    pub fn subjects(&self) -> impl Iterator<Item = (&str, Sha256)> {
        self.subject.iter().map(|subject| (&*subject.name, subject.digest.sha256))
    }

    /// For an answer, the records that it was checked against.
    pub fn records(&self) -> BTreeMap<ExecutionId, Sha256> {
        BTreeMap::deserialize(&self.predicate["records"]).unwrap_or_default()
    }
}
