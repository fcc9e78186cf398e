//! Reading a notebook's past cells from the store, a page at a time.

use std::collections::BTreeMap;

use futures_util::{Stream, TryStreamExt, stream};

use crate::{
    domain::{
        cell::OnRebuild,
        hash::Sha256,
        ledger::{CellNotes, Ledger},
        part::{self, Part},
        record::Record,
        report::Report,
    },
    store::{ExecutionKey, Input, NotebookKey, Store, StoreError},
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
}

pub struct PastCell {
    pub record: Record,
    pub inputs: Vec<Input>,
    pub outputs: Vec<Input>,
}

impl PastCell {
    pub async fn read(store: &Store, key: &ExecutionKey) -> Result<Self, StoreError> {
        let (execution, parts) = (store.reread(key).await?, store.parts(key).await?);
        let [inputs, outputs] =
            [parts.inputs, parts.outputs].map(|parts| parts.iter().map(|part| execution.blob(part).into()).collect());
        Ok(Self { record: execution.record()?, inputs, outputs })
    }

    pub fn on_rebuild(&self) -> OnRebuild {
        self.record.notebook.as_ref().map(|cell| cell.on_rebuild).unwrap_or_default()
    }

    /// Whether a rerun gave the same output. Files do not count, since they are put back from the records.
    pub fn is_repeated_by(&self, report: &Report) -> bool {
        fn hashes<'a>(parts: impl Iterator<Item = &'a Part>) -> BTreeMap<&'a str, Sha256> {
            let answers = parts.filter(|part| part.file_path().is_none() && part.name != part::REMOVED);
            answers.map(|part| (part.name.as_str(), part.sha256)).collect()
        }
        hashes(self.outputs.iter().map(|output| &output.part)) == hashes(report.parts.iter().map(|each| &each.part))
    }
}
