//! Lists, a page at a time. A cursor is the key of the last item, so pages never shift.

use crate::domain::Refusal;

#[derive(Clone, Copy, Debug)]
pub struct Paging {
    pub(super) before: i64,
    pub(super) limit: usize,
}

impl Paging {
    pub fn new(cursor: Option<&str>, limit: Option<u32>) -> Result<Self, Refusal> {
        let before = cursor.map_or(Ok(i64::MAX), str::parse);
        let before = before.map_err(|_| Refusal::invalid("`cursor` must be the `next_cursor` of an earlier page."))?;
        Ok(Self { before, limit: limit.unwrap_or(50).clamp(1, 200) as usize })
    }

    /// For a list that runs oldest first: the key that the page starts after.
    pub(super) fn after(self) -> i64 {
        if self.before == i64::MAX { 0 } else { self.before }
    }

    /// A page of the numbers from 1 to `count`.
    pub fn of_numbers(self, count: u32) -> Page<u32> {
        let numbers = (1..=count).filter(|number| i64::from(*number) > self.after());
        self.page(numbers.take(self.fetch() as usize).map(|number| (number.into(), number)).collect())
    }

    /// One more than the page holds, to learn whether another follows.
    pub(super) fn fetch(self) -> i64 {
        self.limit as i64 + 1
    }

    pub(super) fn page<T>(self, mut rows: Vec<(i64, T)>) -> Page<T> {
        let next_cursor = (rows.len() > self.limit).then(|| rows[self.limit - 1].0.to_string());
        rows.truncate(self.limit);
        Page { items: rows.into_iter().map(|(_, item)| item).collect(), next_cursor }
    }
}

#[derive(Debug, serde::Serialize, utoipa::ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass it as `cursor` for the next page. Null on the last.
    pub next_cursor: Option<String>,
}
