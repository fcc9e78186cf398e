//! What a browser needs to draw a plotly figure: the figure, and the plotly.js of the environment that made it.
//!
//! The script is read out of the image by a job. Only the few that were used last are kept, in memory.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use parking_lot::Mutex;

use super::{error::unavailable, files::Download, inputs::reader, records::Records, runtimes::Runtimes};
use crate::{
    domain::{
        Refusal,
        access::Principal,
        ids::ExecutionId,
        limits::Limits,
        part::{self, OutputName},
        record::RuntimeInfo,
    },
    engine::{Engine, JobSpec},
    sandbox::recipes,
    store::Store,
};

const SCRIPTS_KEPT: usize = 3;
/// plotly.js takes about 5 MiB.
const MAX_SCRIPT_BYTES: u64 = 12 << 20;

pub struct Chart {
    /// Whatever the job sent under that name, which need not even be JSON.
    pub figure: Download,
    /// It holds nothing that would end a script element.
    pub script: Bytes,
}

pub struct Charts {
    store: Store,
    engine: Arc<Engine>,
    runtimes: Arc<Runtimes>,
    records: Arc<Records>,
    /// For the job that reads the script.
    limits: Limits,
    /// By the image that a record names, the last used first.
    scripts: Mutex<VecDeque<(String, Bytes)>>,
    /// Reading takes a sandbox outside the queue, so one script is read at a time.
    reading: tokio::sync::Mutex<()>,
}

impl Charts {
    pub(super) fn new(
        store: Store,
        engine: Arc<Engine>,
        runtimes: Arc<Runtimes>,
        records: Arc<Records>,
        limits: &Limits,
    ) -> Self {
        let limits = Limits {
            timeout_seconds: 60.0,
            output_bytes: MAX_SCRIPT_BYTES,
            workspace_bytes: limits.workspace_bytes.max(2 * MAX_SCRIPT_BYTES),
            entries: 1,
            ..limits.clone()
        };
        Self { store, engine, runtimes, records, limits, scripts: Mutex::default(), reading: Default::default() }
    }

    /// `name` is that of an entry of the record's `figures`.
    pub async fn chart(&self, caller: &Principal, id: &ExecutionId, name: &str) -> Result<Chart, Refusal> {
        let record = self.records.get(caller, id).await?.record()?;
        if !record.figures.iter().any(|figure| figure.name == name && figure.is_plotly()) {
            return Err(Refusal::not_found("plotly figure", name));
        }
        let figure = self.records.output(caller, id, &format!("{}{name}", part::FIGURES)).await?;
        Ok(Chart { figure, script: self.script(&record.environment).await? })
    }

    async fn script(&self, environment: &RuntimeInfo) -> Result<Bytes, Refusal> {
        if let Some(script) = self.kept(&environment.image) {
            return Ok(script);
        }
        let _turn = self.reading.lock().await;
        if let Some(script) = self.kept(&environment.image) {
            return Ok(script);
        }
        let script = self.read_script(environment).await?;
        let mut scripts = self.scripts.lock();
        scripts.push_front((environment.image.clone(), script.clone()));
        scripts.truncate(SCRIPTS_KEPT);
        Ok(script)
    }

    fn kept(&self, image: &str) -> Option<Bytes> {
        let mut scripts = self.scripts.lock();
        let place = scripts.iter().position(|(known, _)| known == image)?;
        scripts.make_contiguous()[..=place].rotate_right(1);
        Some(scripts[0].1.clone())
    }

    async fn read_script(&self, environment: &RuntimeInfo) -> Result<Bytes, Refusal> {
        if !environment.inventory.packages.contains_key("plotly") {
            return Err(Refusal::invalid(format!("The environment `{}` had no plotly.", environment.name)));
        }
        let image = self.runtimes.recorded_runtime(environment).await?.image;
        let spec = JobSpec::internal(recipes::PLOTLY_SCRIPT.into(), image, self.limits.clone());
        let report = self.engine.run_alone(&spec, reader(&self.store, Vec::new())).await.map_err(unavailable)?;
        let script = report
            .parts
            .iter()
            .find(|content| OutputName::classify(&content.part.name) == Some(OutputName::File("plotly.js")));
        match (script, report.outcome.message) {
            (Some(script), None) => script.whole().map_err(unavailable),
            (_, why) => Err(unavailable(format!(
                "plotly.js could not be read from the environment `{}`: {}",
                environment.name,
                why.as_deref().unwrap_or("it is too large.")
            ))),
        }
    }
}
