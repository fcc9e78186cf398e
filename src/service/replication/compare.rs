//! Saying whether two runs gave the same answer.
//!
//! Outputs that differ are compared inside a sandbox, by the same `compare.py` that replication packages carry. So both
//! give the same verdict, and the service never parses an archive or an image that a job made.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use crate::{
    domain::{
        Code, Refusal,
        cell::OnRebuild,
        content::Content,
        ids::TenantId,
        limits::Limits,
        part::{InputName, Part},
        record::RecordFields,
    },
    engine::{Engine, JobSpec, LiveJob},
    service::{
        error::unavailable,
        inputs::{parts_of, reader},
        runtimes::Runtimes,
    },
    store::{Input, Store},
};

pub(super) const COMPARE: &str = include_str!("../../replication/compare.py");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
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

/// What may explain a difference, as `compare.py` reads it.
pub(super) fn facts(record: &RecordFields) -> serde_json::Value {
    let (image, found) = (&record.environment.image, &record.environment.inventory);
    json!({ "runner": record.runner, "image": image, "backend": record.backend, "python": found.python, "arch": found.arch, "packages": found.packages })
}

/// The Python cells that ran before a notebook's cell, any of which may explain a difference in it.
#[derive(Default)]
pub(super) struct EarlierCells {
    rerun: Vec<serde_json::Value>,
    code_bytes: usize,
    skipped: Vec<u32>,
    had_secrets: bool,
}

impl EarlierCells {
    const MAX_CODE_BYTES: usize = 4 << 20;

    pub fn and(mut self, record: &RecordFields) -> Self {
        let Some(cell) = record.notebook.as_ref().filter(|_| !record.is_command()) else { return self };
        match cell.on_rebuild {
            OnRebuild::Rerun if self.code_bytes < Self::MAX_CODE_BYTES => {
                self.code_bytes += record.code.len();
                self.had_secrets |= !record.secrets.is_empty();
                self.rerun.push(json!({ "cell": cell.cell, "code": record.code }));
            }
            OnRebuild::Skip => self.skipped.push(cell.cell),
            _ => {}
        }
        self
    }
}

pub(in crate::service) struct Comparer {
    pub store: Store,
    pub engine: Arc<Engine>,
    pub runtimes: Arc<Runtimes>,
    /// For the job that compares.
    pub limits: Limits,
}

impl Comparer {
    /// Compares two runs' outputs, part by part.
    pub(super) async fn compare(
        &self,
        tenant: &TenantId,
        (original, earlier): (&RecordFields, EarlierCells),
        before: Vec<Input>,
        rerun: &RecordFields,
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
                        part: Part { name: InputName::File(path.clone()).into(), ..input.part.clone() },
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
        let facts = json!({
            "original": facts(original), "replay": facts(rerun), "network": network,
            "secrets": secrets || earlier.had_secrets, "command": original.is_command(),
            "earlier_cells": earlier.rerun, "skipped_cells": earlier.skipped,
        });
        let question = json!({ "question": { "parts": differing, "code": original.code, "facts": facts } });
        staged.push(Content::new(InputName::Variables, question.to_string()).into());

        let code = format!("{COMPARE}\nresult = compare(**question)\n");
        let image = self.runtimes.base()?.inspected.image.clone();
        let spec = JobSpec {
            tenant: tenant.clone(),
            inputs: parts_of(&staged),
            ..JobSpec::internal(code, image, self.limits.clone())
        };
        let mut admitted = self.engine.admit(&spec)?;
        let waited = self.engine.wait_for_turn(&mut admitted, &LiveJob::default()).await;
        waited.map_err(|ended| {
            let why = ended.message.unwrap_or_default();
            Code::Overloaded.refuse(format!("The outputs differ, but could not be compared. {why}"))
        })?;
        let report = self.engine.run_alone(&spec, reader(&self.store, staged)).await.map_err(unavailable)?;
        report.result().map_err(|why| unavailable(format!("The outputs differ, but comparing them failed: {why}")))
    }
}
