//! Fitting plain text into a number of bytes, with a mark wherever something is left out.

/// At most `limit` bytes, ending in an ellipsis if cut.
pub fn clip(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        text.into()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(limit.saturating_sub(3))])
    }
}

/// As many items as fit in `budget` bytes, and a count of the rest.
pub fn list(items: impl IntoIterator<Item = impl AsRef<str>>, budget: usize) -> String {
    let (mut text, mut more) = (String::new(), 0);
    for item in items {
        if more > 0 || text.len() + item.as_ref().len() > budget {
            more += 1;
        } else {
            text += if text.is_empty() { "" } else { ", " };
            text += item.as_ref();
        }
    }
    if more > 0 { format!("{text} and {more} more") } else { text }
}

/// The largest cap such that the lengths, each held to it, sum to at most `budget`.
pub fn fair_share(lengths: impl IntoIterator<Item = usize>, mut budget: usize) -> usize {
    let mut lengths: Vec<_> = lengths.into_iter().collect();
    lengths.sort_unstable();
    for (index, length) in lengths.iter().enumerate() {
        let share = budget / (lengths.len() - index);
        if *length > share {
            return share;
        }
        budget -= length;
    }
    usize::MAX
}

/// At most `limit` bytes from the start of `head` and the end of `tail`, which are the two ends of `total` bytes.
/// Lines are kept whole where that costs little, so that a number is not cut in two.
pub fn head_and_tail(head: &str, tail: &str, total: u64, limit: usize) -> String {
    if head.len() <= limit && head.len() as u64 >= total {
        return head.into();
    }
    let half = limit.saturating_sub(64) / 2;
    let head = &head[..head.floor_char_boundary(half)];
    let tail = &tail[tail.ceil_char_boundary(tail.len().saturating_sub(half))..];
    let head = head.rfind('\n').filter(|end| head.len() - end < 500).map_or(head, |end| &head[..end]);
    let tail =
        tail.find('\n').filter(|start| *start < 500 && start + 1 < tail.len()).map_or(tail, |start| &tail[start + 1..]);
    let left_out = total.saturating_sub((head.len() + tail.len()) as u64);
    format!("{head}\n[… {left_out} bytes left out …]\n{tail}")
}

/// The length of `bytes` without a character that is still incomplete at its end.
pub fn whole_characters(bytes: &[u8]) -> usize {
    let unfinished = |start: &usize| {
        std::str::from_utf8(&bytes[*start..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (bytes.len().saturating_sub(3)..bytes.len()).find(unfinished).unwrap_or(bytes.len())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn head_and_tail_fit_the_limit(text in "[a\n语]{0,900}", limit in 100usize..1000) {
            prop_assert!(head_and_tail(&text, &text, text.len() as u64, limit).len() <= limit);
        }
    }
}
