//! Reading a notebook's past cells from the store, a page at a time.

use futures_util::{Stream, TryStreamExt, stream};

use super::rerun::PastCell;
use crate::{
    domain::ledger::{CellNotes, Ledger},
    store::{ExecutionKey, NotebookKey, Store, StoreError},
};

/// The cells that one interpreter has started.
#[derive(Clone)]
pub struct History {
    pub notebook: NotebookKey,
    pub first_cell: u32,
    pub last_cell: u32,
}

impl History {
    pub fn notes(&self, store: &Store) -> impl Stream<Item = Result<(CellNotes, ExecutionKey), StoreError>> + use<> {
        let pages = stream::try_unfold((self.clone(), store.clone()), async |(rest, store)| {
            let page = store.cell_notes(&rest.notebook, rest.first_cell, rest.last_cell).await?;
            let next = page.last().map(|(notes, _)| (Self { first_cell: notes.number + 1, ..rest }, store));
            Ok::<_, StoreError>(next.map(|next| (stream::iter(page.into_iter().map(Ok)), next)))
        });
        pages.try_flatten()
    }

    /// Adds up their notes, on top of `ledger`.
    pub async fn added_to(&self, mut ledger: Ledger, store: &Store) -> Result<Ledger, StoreError> {
        let mut notes = std::pin::pin!(self.notes(store));
        while let Some((notes, _)) = notes.try_next().await? {
            ledger.add(&notes);
        }
        let is_empty = self.last_cell < self.first_cell;
        ledger.has_gap |= !is_empty && (ledger.first_cell, ledger.last_started) != (self.first_cell, self.last_cell);
        ledger.last_started = self.last_cell;
        Ok(ledger)
    }

    pub async fn cell(store: &Store, key: &ExecutionKey) -> Result<PastCell, StoreError> {
        let (execution, parts) = (store.reread(key).await?, store.parts(key).await?);
        let [inputs, outputs] =
            [parts.inputs, parts.outputs].map(|parts| parts.iter().map(|part| execution.blob(part).into()).collect());
        Ok(PastCell { record: execution.record()?, inputs, outputs })
    }
}
