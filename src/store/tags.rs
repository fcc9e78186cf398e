//! Tags: the strings by which an execution can be found. Their spelling is part of the stored format.

use crate::domain::{hash::Sha256, ids::ExecutionId, record::Record};

pub(super) fn hash_tag(hash: Sha256) -> String {
    format!("hash\n{hash}")
}

pub(super) fn tags<'a>(
    hashes: impl IntoIterator<Item = Sha256>,
    labels: impl IntoIterator<Item = (&'a String, &'a String)>,
    edited_from: &Option<ExecutionId>,
    replay_of: &Option<ExecutionId>,
) -> Vec<String> {
    let mut tags: Vec<_> = hashes.into_iter().map(hash_tag).collect();
    tags.extend(edited_from.iter().map(|id| format!("edited_from\n{id}")));
    tags.extend(replay_of.iter().map(|id| format!("replay_of\n{id}")));
    tags.extend(labels.into_iter().map(|(name, value)| format!("label\n{name}\n{value}")));
    tags
}

/// The tags that are known before a job runs.
pub(super) fn first_tags(record: &Record) -> Vec<String> {
    let hashes = [record.hashes.code].into_iter().chain(record.hashes.data);
    tags(hashes, &record.labels, &record.edited_from, &record.replay_of)
}
