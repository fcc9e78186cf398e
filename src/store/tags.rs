//! Tags: the strings by which an execution can be found. Their spelling is part of the stored format.

use crate::domain::{
    hash::Sha256,
    ids::ExecutionId,
    record::{Record, Status},
};

/// Pairs grow with the square of the labels, so an execution with more has `UNPAIRED` instead.
pub(super) const MAX_PAIRED: usize = 6;
pub(super) const UNPAIRED: &str = "unpaired";

/// A label's name and value.
pub(super) type Label<'a> = (&'a String, &'a String);

pub(super) fn hash_tag(hash: Sha256) -> String {
    format!("hash\n{hash}")
}

/// One tag for each thing that can be searched for.
pub(super) fn tags<'a>(
    hashes: impl IntoIterator<Item = Sha256>,
    labels: impl IntoIterator<Item = Label<'a>>,
    edited_from: &Option<ExecutionId>,
    replay_of: &Option<ExecutionId>,
) -> Vec<String> {
    let mut tags: Vec<_> = hashes.into_iter().map(hash_tag).collect();
    tags.extend(edited_from.iter().map(|id| format!("edited_from\n{id}")));
    tags.extend(replay_of.iter().map(|id| format!("replay_of\n{id}")));
    tags.extend(labels.into_iter().map(|(name, value)| format!("label\n{name}\n{value}")));
    tags
}

/// A label within a tag for two filters. Those only narrow a search, so the start of a long one is enough.
fn shortened((name, value): Label<'_>) -> String {
    format!("{name}\n{value}").chars().take(100).collect()
}

/// For a label together with a final status.
pub(super) fn status_tags<'a>(status: Status, labels: impl IntoIterator<Item = Label<'a>>) -> Vec<String> {
    labels.into_iter().filter(|_| status.is_final()).map(|label| format!("{status}\n{}", shortened(label))).collect()
}

/// For two labels together.
pub(super) fn pair_tags<'a>(labels: impl IntoIterator<Item = Label<'a>>) -> Vec<String> {
    let labels: Vec<_> = labels.into_iter().map(shortened).collect();
    let pairs = labels.iter().flat_map(|first| labels.iter().map(move |second| (first, second)));
    pairs.filter(|(first, second)| first < second).map(|(first, second)| format!("pair\n{first}\n{second}")).collect()
}

/// The tags that are known before a job runs.
pub(super) fn first_tags(record: &Record) -> Vec<String> {
    let hashes = [record.hashes.code].into_iter().chain(record.hashes.data);
    let pairs = if record.labels.len() > MAX_PAIRED { vec![UNPAIRED.into()] } else { pair_tags(&record.labels) };
    [tags(hashes, &record.labels, &record.edited_from, &record.replay_of), pairs].concat()
}

pub(super) fn final_tags(record: &Record) -> Vec<String> {
    [Vec::from_iter(record.hashes.result.map(hash_tag)), status_tags(record.status, &record.labels)].concat()
}
