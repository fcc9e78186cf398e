//! A job's inputs, wherever their bytes are, in the form that the engine takes.

use std::{collections::HashMap, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, stream};

use crate::{
    domain::{
        content::Content,
        ids::ScopeId,
        part::{InputName, Part},
        turn::Selection,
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
    let data_ref = selection.data.map(|index| Content::new(InputName::DataRef, InputName::Rows(index).to_string()));
    let mut inputs = Vec::from_iter(data_ref.map(Input::from));
    for (index, result) in selection.results.iter().enumerate() {
        inputs.push(Content::new(InputName::Envelope(index), result.envelope.clone()).into());
        if let Some(sha256) = result.summary.sha256 {
            let part = Part { name: InputName::Rows(index).into(), sha256, bytes: result.summary.bytes };
            inputs.push(BlobRef { scope, part }.into());
        }
    }
    inputs
}
