//! A replay or an edit of a cell. It runs after the cells before it in a sandbox of its own, with no network, and leaves
//! the notebook as it is.

use std::{sync::Arc, time::Duration};

use super::{
    rebuild::{Rebuilder, Stuck},
    rerun::Rerun,
    start::ending,
};
use crate::{
    domain::{
        Refusal,
        record::CellEnding,
        report::{Kind, Outcome, Report},
        shorten::list,
    },
    engine::{AdmittedJob, Application, JobSpec, LiveOutput},
    service::execution::{
        active::ActiveJob,
        place::AsidePlan,
        plan::Plan,
        run::{FirstCommit, JobRunner, committed_inputs},
    },
    store::{Execution, Idempotency, Input},
};

pub struct AsideRunner {
    pub jobs: Arc<JobRunner>,
    pub rebuilder: Arc<Rebuilder>,
}

impl AsideRunner {
    pub(in crate::service::execution) async fn execute(
        &self,
        job: &ActiveJob,
        (plan, aside): (Plan, AsidePlan),
        mut admitted: AdmittedJob,
        idempotency: Option<Idempotency>,
        committed: FirstCommit,
    ) -> Result<Execution, Refusal> {
        let JobRunner { engine, store, desks, judge, .. } = &*self.jobs;
        let Plan { spec, record, inputs, turn, hints, .. } = plan;
        let key = self.jobs.commit_first(job, &spec, record.clone(), inputs.clone(), idempotency, committed).await?;
        let inputs = committed_inputs(inputs, key.scope, false);
        let seat = admitted.seat();
        let desk = desks.open((&key, &record), &inputs, (&job.live, &job.answered), move || seat.clone());
        let ran = async {
            engine.wait_for_turn(&mut admitted, &job.live).await?;
            let _ = store.mark_running(&key, &record.running(admitted.queued())).await;
            self.run((job, desk.as_deref()), &spec, &inputs, &aside).await
        };
        let (ran, queued) = (ran.await, admitted.queued());
        drop(admitted);
        let (report, cell) = match ran {
            Ok(report) => {
                let mut report = judge.released(&spec, report).await;
                let cell = ending(&aside.ledger, aside.number, &aside.opening, false, &mut report);
                (report, cell)
            }
            Err(outcome) => (engine.report_from(&spec.limits, LiveOutput::default(), *outcome), CellEnding::default()),
        };
        Ok(self.jobs.commit_final(&key, turn, &record, Report { queued, ..report }, hints, cell).await?)
    }

    async fn run(
        &self,
        (job, application): (&ActiveJob, Option<&dyn Application>),
        spec: &JobSpec,
        inputs: &[Input],
        aside: &AsidePlan,
    ) -> Result<Report, Box<Outcome>> {
        let JobRunner { engine, store, .. } = &*self.jobs;
        let failed = |why: String| Box::new(Outcome::by_host(Kind::Interrupted, why));
        let sandbox = engine.open_notebook(spec, Duration::ZERO).await.map_err(|error| failed(error.to_string()))?;
        let mut rerun = Rerun::new(engine, store, sandbox, spec);
        let doubts =
            match job.live.stop.run_until_cancelled(self.rebuilder.run_through(&aside.history, &mut rerun)).await {
                Some(Ok(doubts)) => doubts,
                Some(Err(Stuck::Cell(why))) => return Err(failed(why)),
                Some(Err(Stuck::Store(error))) => return Err(failed(error.to_string())),
                None => return Err(Outcome::stopped().into()),
            };
        let mut report =
            rerun.run(spec, aside.opening.is_command, inputs, (&job.live, application)).await.map_err(failed)?;
        let doubtful: Vec<_> = doubts.names().difference(&aside.opening.loss.forget).collect();
        if !doubtful.is_empty() {
            report.outcome.warnings.push(format!(
                "Earlier cells could not be repeated exactly, so these are missing or may have other values than in the \
                 notebook: {}.",
                list(doubtful, 700)
            ));
        }
        Ok(report)
    }
}
