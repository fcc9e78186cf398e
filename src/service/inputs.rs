//! A job's inputs, wherever their bytes are, in the form that the engine takes.

use std::{collections::HashMap, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, stream};

use crate::{
    domain::{
        content::Content,
        ids::ScopeId,
        json,
        part::{InputName, Part, Slot},
        selection::Selection,
        turn::StoredResult,
    },
    engine::ReadInput,
    store::{BlobRef, Input, Origin, Store},
};

const CHUNK_BYTES: usize = 256 << 10;

pub fn parts_of(inputs: &[Input]) -> Vec<Part> {
    inputs.iter().map(|input| input.part.clone()).collect()
}

/// Reads each of `inputs` from the request that brought it, or from the store.
pub fn reader(store: &Store, inputs: Vec<Input>) -> ReadInput {
    let origins: HashMap<_, _> = inputs.into_iter().map(|input| (input.part.name, input.origin)).collect();
    let store = store.clone();
    Arc::new(move |part| match &origins[&part.name] {
        Origin::Request(content) => {
            stream::iter(content.chunks(CHUNK_BYTES)).map_err(|error| error.to_string()).boxed()
        }
        Origin::Stored(scope) => {
            store.read_blob(&BlobRef { scope: *scope, part: part.clone() }).map_err(|error| error.to_string()).boxed()
        }
    })
}

/// The parts that make up `data` and `results`. Each result's rows are sent once, however often they are shown.
pub fn row_inputs(scope: ScopeId, selection: &Selection<'_>) -> Vec<Input> {
    let chosen =
        selection.data.map(|index| InputName::Rows(Slot::Turn(index), selection.results[index].summary.format));
    let data_ref = chosen.map(|name| Content::new(InputName::DataRef, name.to_string()).into());
    let results = selection.results.iter().enumerate();
    data_ref
        .into_iter()
        .chain(results.flat_map(|(index, result)| result_inputs(scope, Slot::Turn(index), result)))
        .collect()
}

pub fn result_inputs(scope: ScopeId, slot: Slot, StoredResult { summary, envelope, .. }: &StoredResult) -> Vec<Input> {
    let mut inputs = vec![Content::new(InputName::Envelope(slot), envelope.clone()).into()];
    if !summary.declared_types.is_empty() {
        inputs.push(Content::new(InputName::Types(slot), json::to_string(&summary.declared_types)).into());
    }
    if let Some(sha256) = summary.sha256 {
        let part = Part { name: InputName::Rows(slot, summary.format).into(), sha256, bytes: summary.bytes };
        inputs.push(BlobRef { scope, part }.into());
    }
    inputs
}
