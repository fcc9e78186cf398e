//! Getting one verdict on a job's code or output. Without one, nothing passes.

use std::{sync::Arc, time::Instant};

use futures_util::{StreamExt, stream};

use super::{
    endpoint::{Endpoint, JudgeSettings},
    material::Material,
};
use crate::{
    domain::{
        Code, Refusal,
        ids::TenantId,
        judgement::{Judgement, Reason, Side},
        report::{Outcome, Report, Traffic},
    },
    engine::{Admission, Capacity, Engine, JobSpec, LiveOutput},
    metrics::Metrics,
    store::{Input, NotebookKey, Store},
    tasks::Tasks,
};

const CAPACITY: Capacity = Capacity { max_running: 8, spare_running: 8, max_queued: 1024, tenant_max_running: 8 };
const CALLS_AT_ONCE: usize = 4;

pub struct Judge {
    /// `None` while it is off.
    endpoint: Option<Endpoint>,
    admission: Arc<Admission>,
    store: Store,
    engine: Arc<Engine>,
    tasks: Tasks,
    metrics: Metrics,
}

impl Judge {
    pub fn new(
        settings: Option<JudgeSettings>,
        store: Store,
        engine: Arc<Engine>,
        tasks: Tasks,
        metrics: Metrics,
    ) -> Self {
        Self {
            endpoint: settings.map(Endpoint::new),
            admission: Admission::new(CAPACITY),
            store,
            engine,
            tasks,
            metrics,
        }
    }

    /// `None` if that side is not judged.
    fn begin(&self, side: Side) -> Option<(&Endpoint, Material)> {
        let endpoint = self.endpoint.as_ref().filter(|endpoint| endpoint.settings.sides.contains(&side))?;
        Some((endpoint, Material::new(endpoint.settings.call_bytes)))
    }

    /// The judgement, if the code must not run. `script` is the path of the file that runs in place of the code.
    pub async fn review_code(
        &self,
        (spec, inputs): (&JobSpec, &[Input]),
        notebook: Option<&NotebookKey>,
        script: Option<&str>,
    ) -> Result<Option<Judgement>, Refusal> {
        let Some((endpoint, mut material)) = self.begin(Side::Code) else { return Ok(None) };
        let files = match notebook {
            Some(notebook) => self.store.workspace(notebook).await?,
            None => Vec::new(),
        };
        let workspace = files.into_iter().filter_map(|file| file.blob.map(Input::from)).collect();
        material.add_code(&self.store, spec, inputs, workspace, script).await;
        match self.verdict(endpoint, Side::Code, &spec.tenant, &material).await {
            Some(Judgement { reason: Reason::Unavailable, .. }) => Err(Code::JudgeUnavailable
                .refuse("Code must be reviewed before it runs, and there was no verdict.")
                .with_remedy("The service's log names the cause.")),
            judgement => Ok(judgement),
        }
    }

    /// The judgement, if these tool calls must not reach the application.
    pub async fn review_calls(&self, tenant: &TenantId, calls: impl Iterator<Item = &str>) -> Option<Judgement> {
        let (endpoint, mut material) = self.begin(Side::Output)?;
        calls.for_each(|call| material.add("tool call", call));
        self.verdict(endpoint, Side::Output, tenant, &material).await
    }

    /// The report if it may be released. Otherwise one that has nothing of the job's but what it used, and that leaves its
    /// sandbox unfit for more.
    pub async fn released(&self, spec: &JobSpec, report: Report) -> Report {
        let Some((endpoint, mut material)) = self.begin(Side::Output) else { return report };
        let judgement = match report.outcome.judge {
            Some(of_its_calls) => Some(of_its_calls),
            None => {
                material.add_output(&report);
                self.verdict(endpoint, Side::Output, &spec.tenant, &material).await
            }
        };
        let Some(judgement) = judgement else { return report };
        let Report {
            outcome: Outcome { wall_ms, cpu_ms, peak_rss_bytes, .. }, queued, start, preloaded, traffic, ..
        } = report;
        let warnings =
            Vec::from_iter(material.pieces().err().map(|why| format!("The output went unreviewed because {why}.")));
        let outcome = Outcome { wall_ms, cpu_ms, peak_rss_bytes, warnings, ..Outcome::judged(judgement) };
        let traffic = Traffic { bytes: traffic.bytes, ..Traffic::default() };
        Report {
            queued,
            start,
            preloaded,
            traffic,
            ..self.engine.report_from(&spec.limits, LiveOutput::default(), outcome)
        }
    }

    async fn verdict(
        &self,
        endpoint: &Endpoint,
        side: Side,
        tenant: &TenantId,
        material: &Material,
    ) -> Option<Judgement> {
        let (began, pieces) = (Instant::now(), material.pieces());
        if pieces.as_ref().is_ok_and(Vec::is_empty) {
            return None;
        }
        let asked = async { self.ask(endpoint, side, tenant, pieces?).await };
        let asked = tokio::select! {
            asked = asked => asked,
            () = tokio::time::sleep(endpoint.settings.timeout) => Err("it took too long (TALLYBOX_JUDGE_TIMEOUT)".into()),
            () = self.tasks.stopping() => Err("the service is shutting down".into()),
        };
        let (verdict, reason) = match asked {
            Ok(None) => ("allowed", None),
            Ok(denied) => ("denied", denied),
            Err(cause) => {
                tracing::warn!(%side, cause, "the judge gave no verdict");
                ("unavailable", Some(Reason::Unavailable))
            }
        };
        self.metrics.verdicts.with_label_values(&[&side.to_string(), verdict]).inc();
        self.metrics.phase("judge", began.elapsed());
        reason.map(|reason| Judgement { side, reason })
    }

    /// The first piece that is not allowed decides.
    async fn ask(
        &self,
        endpoint: &Endpoint,
        side: Side,
        tenant: &TenantId,
        pieces: Vec<&str>,
    ) -> Result<Option<Reason>, String> {
        let mut ticket = self.admission.enter(tenant, 0).map_err(|_| "too many reviews are waiting")?;
        ticket.admitted().await;
        let calls =
            pieces.iter().enumerate().map(|(index, piece)| endpoint.ask(side, (index + 1, pieces.len()), piece));
        let mut verdicts = stream::iter(Vec::from_iter(calls)).buffered(CALLS_AT_ONCE);
        while let Some(verdict) = verdicts.next().await {
            if verdict != Ok(None) {
                return verdict;
            }
        }
        Ok(None)
    }
}
