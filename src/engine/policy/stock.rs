//! Which blank sandboxes there should be, and how that differs from those that there are.

use tokio::time::Instant;

use super::{
    demand::USUAL_BYTES,
    kinds::{Contents, Kind, Waiting},
    observed::{Expected, Observed, QUIET},
};

pub(super) struct Stock<'a> {
    /// The most urgent first.
    pub missing: Vec<Kind>,
    pub surplus: Vec<&'a Waiting>,
    /// The surplus fits in the memory that is left.
    pub has_room: bool,
}

/// How many sandboxes of one kind would be of use.
struct Wish<'a> {
    kind: &'a Kind,
    count: usize,
    bytes: u64,
}

/// `loading` are the kinds of the sandboxes into which rows are being loaded.
pub(super) fn compare<'a>(observed: &Observed, waiting: &[&'a Waiting], loading: &[&Kind], now: Instant) -> Stock<'a> {
    let held = waiting.iter().filter(|each| each.contents != Contents::Blank).map(|each| each.bytes).sum();
    let (wanted, room) = fitted(observed, &wishes(observed, waiting, now), observed.memory_bytes.saturating_sub(held));

    // Loaded rows mean that a job is near, which a refill would slow down. So their sandbox is replaced after that job,
    // unless the next conversation would find none to load its own into.
    let loaded = waiting.iter().filter(|each| matches!(each.contents, Contents::Loaded(..))).map(|each| &each.kind);
    let promised = loaded.chain(loading.iter().copied()).take(observed.settings.preload_slots.saturating_sub(1));
    let blank = waiting.iter().rev().filter(|each| each.contents == Contents::Blank);
    let mut unused: Vec<_> = promised.chain(&observed.starting).map(|kind| (kind, None)).collect();
    unused.extend(blank.map(|each| (&each.kind, Some(*each))));

    let mut missing = wanted;
    for serves in [Kind::eq, Kind::covers] {
        missing.retain(|needs| unused.extract_if(.., |(kind, _)| serves(kind, needs)).next().is_none());
    }
    let surplus: Vec<_> = unused.into_iter().filter_map(|(_, each)| each).collect();
    let has_room = surplus.iter().map(|each| each.bytes).sum::<u64>() <= room;
    Stock { missing: missing.into_iter().cloned().collect(), surplus, has_room }
}

/// For the kinds of recent jobs, and for those of expected ones. The most important come first.
fn wishes<'a>(observed: &'a Observed, waiting: &[&Waiting], now: Instant) -> Vec<Wish<'a>> {
    let Some(standing) = observed.standing.as_ref().filter(|_| observed.settings.size > 0) else { return Vec::new() };
    let mut wishes = Vec::new();
    for demand in &observed.demands {
        let is_left_to_standing = !demand.is_established() && standing.covers(&demand.kind);
        let count = if is_left_to_standing { 0 } else { demand.stock(observed.settings.idle, now) };
        wishes.push(Wish { kind: &demand.kind, count, bytes: demand.bytes });
    }
    let has_own = |expected: &&Expected| {
        let own = expected.owner.clone().map(Contents::Kept);
        waiting.iter().any(|each| Some(&each.contents) == own.as_ref() && each.kind.covers(&expected.likely))
    };
    let due = observed.expected.iter().filter(|expected| now - expected.since >= QUIET && !has_own(expected));
    let likely: Vec<_> = due.map(|expected| &expected.likely).collect();
    for &kind in likely.iter().rev() {
        let count = likely.iter().filter(|other| **other == kind).count();
        match wishes.iter_mut().find(|wish| wish.kind == kind) {
            Some(wish) => wish.count = wish.count.max(count),
            None => wishes.push(Wish { kind, count, bytes: USUAL_BYTES }),
        }
    }
    wishes
}

/// One entry for each sandbox that is wanted, and the memory that they leave of `room`.
///
/// Every kind gets its first sandbox before any gets its second. The standing sandboxes need no room. One of them always
/// has all common libraries, and the others make way for kinds that need fewer.
fn fitted<'a>(observed: &'a Observed, wishes: &[Wish<'a>], mut room: u64) -> (Vec<&'a Kind>, u64) {
    let Some(standing) = &observed.standing else { return (Vec::new(), 0) };
    let mut places = observed.settings.size + observed.settings.preload_slots;
    let mut first = (places > 0).then_some(standing);
    places = places.saturating_sub(1);
    let mut wanted = Vec::new();
    for round in 0..wishes.iter().map(|wish| wish.count).max().unwrap_or(0) {
        for wish in wishes.iter().filter(|wish| wish.count > round) {
            if first == Some(wish.kind) {
                first = None;
            } else if places > 0 && standing.covers(wish.kind) {
                places -= 1;
            } else if let Some(left) = room.checked_sub(wish.bytes) {
                room = left;
            } else {
                continue;
            }
            wanted.push(wish.kind);
        }
        wanted.extend(first.take());
    }
    wanted.extend(first.into_iter().chain(std::iter::repeat_n(standing, places)));
    (wanted, room)
}
