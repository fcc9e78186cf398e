//! Running a stored execution again, and saying whether the answer is the same.

use std::{collections::HashSet, sync::Arc};

use super::{
    compare::{Comparer, Comparison, EarlierCells},
    stored::verified_parts,
};
use crate::{
    domain::{Code, Refusal, access::Principal, ids::ExecutionId, part::Part, record::Record},
    service::{
        error::unavailable,
        execution::{Parent, Submissions},
        settings::{Settings, Tool},
    },
    store::{Execution, Store},
};

pub struct Replay {
    pub comparison: Comparison,
    pub execution: Execution,
}

pub struct Replays {
    pub(in crate::service) settings: Arc<Settings>,
    pub(in crate::service) store: Store,
    pub(in crate::service) submissions: Arc<Submissions>,
    pub(in crate::service) comparer: Arc<Comparer>,
}

impl Replays {
    pub async fn replay(&self, caller: &Principal, id: &ExecutionId) -> Result<Replay, Refusal> {
        let parent = Parent::load(&self.store, caller, id).await?;
        let original = &parent.record;
        self.require_replayable(original)?;
        let parts = verified_parts(&self.store, &parent.execution, original, &mut HashSet::new()).await?;

        let execution = self.submissions.submit_replay(caller, &parent).await?.finished().await?;
        let rerun = execution.record()?;
        if let Some(error) = rerun.error.as_ref().filter(|_| !rerun.has_answer()) {
            let why = format!("The replay `{}` did not finish: {}", rerun.id, error.message);
            return Err(if rerun.judge.is_some() { Code::Forbidden.refuse(why) } else { unavailable(why) });
        }
        let stored = |of: &Execution, parts: &[Part]| parts.iter().map(|part| of.blob(part).into()).collect();
        let before = stored(&parent.execution, &parts.outputs);
        let after = stored(&execution, &self.store.parts(&execution.key).await?.outputs);
        let mut earlier = EarlierCells::default();
        if let Some(cell) = original.notebook.as_ref().filter(|_| original.hashes.result != rerun.hashes.result) {
            let notebook = self.store.notebook_of_record(execution.key.scope, &cell.id).await?;
            for id in self.store.cell_ids(&notebook, cell.first_cell, cell.cell - 1).await? {
                earlier = earlier.and(&*self.store.execution(caller, &id).await?.record()?);
            }
        }
        let comparison = self.comparer.compare(&caller.tenant, (original, earlier), before, &rerun, after).await?;
        Ok(Replay { comparison, execution })
    }

    /// Refuses an execution that `replay` would refuse without trying.
    pub fn require_replayable(&self, record: &Record) -> Result<(), Refusal> {
        // A replay runs as the same tool as its original.
        self.settings.require_tool(if record.check.is_some() { Tool::RunCheck } else { Tool::PythonExec })?;
        if record.judge.is_some() {
            let why = format!("The judge blocked `{}`, so it has no answer to compare with.", record.id);
            return Err(Code::Conflict.refuse(why));
        }
        if !record.has_answer() || record.notebook.as_ref().is_some_and(|cell| cell.state.is_none()) {
            return Err(Code::Conflict.refuse(format!(
                "`{}` is unfinished, or was stopped or interrupted, so it has no answer to compare with. \
                 Run its code again with `edited_from`.",
                record.id
            )));
        }
        Ok(())
    }
}
