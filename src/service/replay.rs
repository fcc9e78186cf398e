//! Running a stored execution again, and saying whether the answer is the same.
//!
//! Outputs that differ are compared inside a sandbox, by the same `compare.py` that replication packages carry. So both
//! give the same verdict, and the service never parses an archive or an image that a job made.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::{Execution, Service, Tool, readiness::unavailable};
use crate::{
    domain::{
        Code, Refusal,
        access::Principal,
        content::Content,
        failure::Category,
        hash::{Manifest, Sha256},
        part::{self, Part, Parts},
        record::{CheckRun, Record, Status},
        request::ExecRequest,
    },
    sandbox::protocol::Run,
    store::Input,
};

pub(super) const COMPARE: &str = include_str!("../replication/compare.py");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The result hashes are equal.
    Identical,
    /// Only numbers within the tolerance differ, or time stamps that libraries embed.
    Close,
    Different,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Difference {
    /// Its name in the result manifest.
    pub part: String,
    /// `numbers`, `timestamps`, `content`, `missing` or `added`.
    pub kind: String,
    /// This difference alone would leave the verdict at `close`.
    pub close: bool,
    pub detail: String,
    pub causes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Tolerance {
    pub relative: f64,
    pub absolute: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Comparison {
    pub verdict: Verdict,
    pub differences: Vec<Difference>,
    /// The likely causes of all differences.
    pub causes: Vec<String>,
    /// What numbers were compared with. Null when nothing differed.
    pub tolerance: Option<Tolerance>,
}

pub struct Replay {
    pub comparison: Comparison,
    pub execution: Execution,
}

/// What may explain a difference, as `compare.py` reads it.
pub(super) fn facts(record: &Record) -> serde_json::Value {
    let (image, found) = (&record.environment.image, &record.environment.inventory);
    json!({ "runner": record.runner, "image": image, "backend": record.backend, "python": found.python, "arch": found.arch, "packages": found.packages })
}

/// Whether the job ended by itself, so that there is an answer to compare with.
pub(super) fn can_rerun(record: &Record) -> bool {
    record.status == Status::Succeeded
        || record.error.as_ref().is_some_and(|error| error.category != Category::InternalError)
}

/// The tool that a replay of this record runs as.
pub(super) fn tool_of(record: &Record) -> Tool {
    if record.check.is_some() { Tool::RunCheck } else { Tool::PythonExec }
}

impl Service {
    pub async fn replay(self: &Arc<Self>, caller: &Principal, id: &str) -> Result<Replay, Refusal> {
        let parent = self.parent(caller, id).await?;
        let original = &parent.record;
        self.settings.require_tool(tool_of(original))?;
        if !can_rerun(original) {
            return Err(Code::Conflict.refuse(format!(
                "`{id}` is unfinished, or was stopped or interrupted, so it has no answer to compare with. \
                 Run its code again with `edited_from`."
            )));
        }
        let parts = self.verified_parts(&parent.execution, original).await?;
        let request = ExecRequest {
            code: original.code.clone(),
            return_var: original.return_var.clone(),
            timeout_seconds: Some(original.limits.values.timeout_seconds),
            secrets: Some(original.secrets.clone()),
            network: Some(original.network.allowed.clone()),
            labels: Some(original.labels.clone()),
            ..ExecRequest::default()
        };
        let mut plan = self.plan(caller, request, Some(&parent), true).await?;
        plan.add_inputs(parent.inherit(|part| part.name.starts_with("check/")));
        plan.record.check = original.check.clone().map(|check| CheckRun { passed: None, ..check });
        (plan.record.replay_of, plan.preload) = (Some(id.into()), Some(original.preloaded.clone()));

        let execution = self.launch(plan, None, false).await?.finished().await?;
        let rerun = execution.record()?;
        if let Some(error) = rerun.error.as_ref().filter(|_| !can_rerun(&rerun)) {
            return Err(unavailable(format!("The replay `{}` did not finish: {}", rerun.id, error.message)));
        }
        let stored = |of: &Execution, parts: &[Part]| parts.iter().map(|part| of.blob(part).into()).collect();
        let (before, after) = (
            stored(&parent.execution, &parts.outputs),
            stored(&execution, &self.store.parts(&execution.run).await?.outputs),
        );
        let comparison = self.compare(&caller.tenant, original, before, &rerun, after).await?;
        Ok(Replay { comparison, execution })
    }

    /// An execution's parts, once each has been read through and found to be what the record's hashes say.
    pub(super) async fn verified_parts(&self, execution: &Execution, record: &Record) -> Result<Parts, Refusal> {
        let parts = self.store.parts(&execution.run).await?;
        for (name, recorded, actual) in [
            ("code", Some(record.hashes.code), Some(Sha256::of(&record.code))),
            ("data", record.hashes.data, Manifest::Data.hash(&parts.inputs)),
            ("result", record.hashes.result, Manifest::Result.hash(&parts.outputs)),
        ] {
            if recorded != actual {
                return Err(Code::HashMismatch
                    .refuse(format!("What is stored for `{}` no longer matches its {name} hash.", record.id)));
            }
        }
        for part in parts.inputs.iter().chain(&parts.outputs) {
            self.store.verify_blob(&execution.blob(part)).await?;
        }
        Ok(parts)
    }

    /// Compares two runs' outputs, part by part.
    pub(super) async fn compare(
        &self,
        tenant: &str,
        original: &Record,
        before: Vec<Input>,
        rerun: &Record,
        after: Vec<Input>,
    ) -> Result<Comparison, Refusal> {
        let [old, new] = [&before, &after].map(|side| {
            side.iter().map(|input| (&input.part.name, input)).collect::<std::collections::BTreeMap<_, _>>()
        });
        let (mut staged, mut differing) = (Vec::new(), Vec::new());
        for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            let sides = [old.get(name), new.get(name)];
            if sides[0].map(|input| input.part.sha256) != sides[1].map(|input| input.part.sha256) {
                let [original, replay] = sides.map(|side| {
                    let (input, path) = (side?, staged.len().to_string());
                    staged.push(Input {
                        part: Part { name: format!("{}{path}", part::FILES), ..input.part.clone() },
                        origin: input.origin.clone(),
                    });
                    Some(path)
                });
                differing.push(json!({ "name": name, "original": original, "replay": replay }));
            }
        }
        if differing.is_empty() {
            return Ok(Comparison {
                verdict: Verdict::Identical,
                differences: Vec::new(),
                causes: Vec::new(),
                tolerance: None,
            });
        }
        let (network, secrets) = (!original.network.allowed.is_empty(), !original.secrets.is_empty());
        let facts =
            json!({ "original": facts(original), "replay": facts(rerun), "network": network, "secrets": secrets });
        let question = json!({ "question": { "parts": differing, "code": original.code, "facts": facts } });
        staged.push(Content::new(part::VARIABLES, question.to_string()).into());

        let limits = &self.settings.heavy;
        let mut ticket = self.admission.enter(tenant, limits.memory_bytes)?;
        let waited = tokio::time::timeout(super::execute::QUEUE_TIMEOUT, ticket.admitted()).await;
        waited
            .map_err(|_| Code::Overloaded.refuse("The outputs differ, but the queue was too long to compare them."))?;
        let run = Run::plain(format!("{COMPARE}\nresult = compare(**question)\n"), limits);
        let captured = self
            .run_unrecorded(&self.ground()?.built.image, limits, Vec::new(), &staged, &run)
            .await
            .map_err(unavailable)?;
        captured.result().map_err(|why| unavailable(format!("The outputs differ, but comparing them failed: {why}")))
    }
}
