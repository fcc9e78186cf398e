//! The execution that an edit or a replay inherits from.

use crate::{
    domain::{
        access::Principal,
        ids::ExecutionId,
        part::{InputName, Part},
        record::Record,
    },
    store::{Execution, Input, Store, StoreError},
};

pub struct Parent {
    pub execution: Execution,
    pub record: Record,
    inputs: Vec<Part>,
}

impl Parent {
    pub async fn load(store: &Store, caller: &Principal, id: &ExecutionId) -> Result<Self, StoreError> {
        let execution = store.execution(caller, id).await?;
        Ok(Self { record: execution.record()?, inputs: store.parts(&execution.key).await?.inputs, execution })
    }

    /// Its inputs whose role is `wanted`.
    pub fn inherit(&self, wanted: impl Fn(&InputName) -> bool) -> Vec<Input> {
        self.inputs.iter().filter(|part| part.is(&wanted)).map(|part| self.execution.blob(part).into()).collect()
    }
}
