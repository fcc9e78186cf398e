//! The tool calls of a running job. They need no table: each call and answer is one of the execution's inputs, and its
//! record lists those that are open. So any replica can take an answer.

use super::{
    database::{Param, Store, params},
    error::StoreError,
    executions::{Input, part_of, sorted_by_origin},
    stored_execution::{Execution, ExecutionKey},
    usage::Quota,
};
use crate::domain::{
    json,
    part::Part,
    tool::{self, Reply, Step},
};

/// How many calls' parts one statement looks for.
const PER_STATEMENT: usize = 64;

impl Store {
    /// Commits new calls and answers, whose parts are `inputs`. `None`, with nothing stored, if the job has ended or one of
    /// the answered calls is no longer open.
    pub async fn add_tool_steps(
        &self,
        key: &ExecutionKey,
        steps: &[Step],
        inputs: &[Input],
    ) -> Result<Option<Execution>, StoreError> {
        // A call, and an error in place of its answer, have to be recorded for the job to go on at all.
        let has_content = steps.iter().any(|step| step.reply.is_some_and(|reply| reply != Reply::Error));
        let quota = if has_content { Quota::Enforced } else { Quota::Waived };
        let (fresh, stored, _) = sorted_by_origin(inputs);
        let (mut tx, blobs) = self.begin_with_blobs(&key.tenant, &fresh, &stored, quota).await?;
        tx.lock(key.scope).await?;
        let Some(record) = tx.unfinished_record(key).await?.and_then(|record| record.calling(steps)) else {
            return Ok(None);
        };
        let json = json::to_string(&record);
        let sql = "UPDATE executions SET status = $2, record = $3 WHERE seq = $1";
        tx.execute(sql, params![key.seq, record.status.to_string(), &json]).await?;
        tx.put_parts(key, &Vec::from_iter(inputs.iter().map(|input| ("input", &input.part)))).await?;
        let added = tx.add_blobs(&blobs).await?;
        tx.commit_counting(&key.tenant, added, quota).await?;
        Ok(Some(Execution { key: key.clone(), status: record.status, json: json.into() }))
    }

    /// The parts of these calls and of their answers.
    pub async fn tool_parts(&self, key: &ExecutionKey, numbers: &[u32]) -> Result<Vec<Part>, StoreError> {
        let mut parts = Vec::new();
        for numbers in numbers.chunks(PER_STATEMENT) {
            let names = Vec::from_iter(numbers.iter().copied().flat_map(tool::part_names).map(String::from));
            let places = Vec::from_iter((0..names.len()).map(|index| format!("${}", index + 2))).join(", ");
            let sql = format!(
                "SELECT name, sha256, size FROM parts WHERE execution = $1 AND side = 'input' AND name IN ({places})"
            );
            let values: Vec<Param<'_>> = [key.seq.into()].into_iter().chain(names.iter().map(Param::from)).collect();
            for row in self.all(&sql, &values).await? {
                parts.push(part_of(row)?);
            }
        }
        Ok(parts)
    }
}
