//! Prometheus metrics. Every label comes from a fixed set: never a tenant, an id or anything else that a caller chose.

use std::time::Duration;

use prometheus::{
    HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder, core::Collector,
};
use strum::VariantNames;

use crate::domain::{
    Code,
    answer::NumberStatus,
    cell::CellState,
    judgement::Side,
    report::{Kind, Start},
};

const SECONDS: [f64; 17] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 30.0, 120.0, 600.0];

#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    pub executions: IntCounterVec,
    pub refusals: IntCounterVec,
    pub sandbox_starts: IntCounterVec,
    pub engine_errors: IntCounterVec,
    pub http_requests: IntCounterVec,
    pub http_seconds: HistogramVec,
    pub store_seconds: HistogramVec,
    phase_seconds: HistogramVec,
    pub task_panics: IntCounterVec,
    pub jobs: IntGaugeVec,
    pub parses: IntGaugeVec,
    pub pool: IntGaugeVec,
    pub pool_starting: IntGauge,
    pub pool_bytes: IntGauge,
    pub notebooks: IntGaugeVec,
    pub notebook_cells: IntCounterVec,
    pub notebook_evictions: IntCounterVec,
    pub answers: IntCounterVec,
    pub answer_numbers: IntCounterVec,
    pub tool_calls: IntCounterVec,
    pub verdicts: IntCounterVec,
    pub ready: IntGaugeVec,
    pub storage: IntGaugeVec,
    pub storage_quota: IntGauge,
}

impl Default for Metrics {
    fn default() -> Self {
        let registry = Registry::new();
        fn add<C: Collector + Clone + 'static>(registry: &Registry, collector: prometheus::Result<C>) -> C {
            let collector = collector.expect("metric names are valid");
            registry.register(Box::new(collector.clone())).expect("metric names are distinct");
            collector
        }
        let options = |name: &str, help: &str| Opts::new(name, help).namespace("tallybox");
        let counter = |name, help, labels| add(&registry, IntCounterVec::new(options(name, help), labels));
        let gauge = |name, help, labels| add(&registry, IntGaugeVec::new(options(name, help), labels));
        let number = |name, help| add(&registry, IntGauge::with_opts(options(name, help)));
        let histogram = |name, help, labels| {
            add(&registry, HistogramVec::new(HistogramOpts::from(options(name, help)).buckets(SECONDS.into()), labels))
        };
        #[cfg(target_os = "linux")]
        registry
            .register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))
            .expect("it is the only one");
        let metrics = Self {
            executions: counter("executions_total", "Finished executions.", &["status", "kind"]),
            refusals: counter("refusals_total", "Requests that were turned down.", &["code"]),
            sandbox_starts: counter(
                "sandbox_starts_total",
                "Jobs by where their sandbox came from; cold is a pool miss.",
                &["start"],
            ),
            engine_errors: counter("engine_errors_total", "Failed calls to the sandbox backend.", &["operation"]),
            task_panics: counter(
                "task_panics_total",
                "Panics of background loops, each followed by a restart.",
                &["task"],
            ),
            http_requests: counter("http_requests_total", "HTTP requests.", &["method", "route", "status"]),
            http_seconds: histogram("http_request_seconds", "Time until the response's headers.", &["route"]),
            store_seconds: histogram(
                "store_seconds",
                "Time of database reads and of committed writes.",
                &["operation"],
            ),
            phase_seconds: histogram("phase_seconds", "Time that executions spend in each phase.", &["phase"]),
            jobs: gauge("jobs", "Jobs that are running, queued, or waiting for tools.", &["state"]),
            parses: gauge("parses", "Large bodies and outputs that are being parsed or wait for that.", &["state"]),
            pool: gauge("pool_sandboxes", "Sandboxes that wait for a job.", &["state"]),
            pool_starting: number("pool_starting_sandboxes", "Sandboxes that the pool is starting."),
            pool_bytes: number("pool_memory_bytes", "The memory of the waiting sandboxes, without their rows."),
            notebooks: gauge("notebooks", "Notebooks that have a sandbox.", &["state"]),
            notebook_cells: counter(
                "notebook_cells_total",
                "Cells, by what they found of earlier variables.",
                &["state"],
            ),
            notebook_evictions: counter(
                "notebook_evictions_total",
                "Waiting notebooks that gave up their sandbox.",
                &["reason"],
            ),
            answers: counter("answers_total", "Checked answers.", &["supported"]),
            answer_numbers: counter(
                "answer_numbers_total",
                "Numbers in checked answers, by their source.",
                &["status"],
            ),
            tool_calls: counter("tool_calls_total", "Jobs' tool calls, by what became of them.", &["outcome"]),
            verdicts: counter("judge_verdicts_total", "What the judge made of code and output.", &["side", "verdict"]),
            ready: gauge("ready", "1 while a part of the service works.", &["part"]),
            storage: gauge("storage_bytes", "What all tenants store, and the largest of them.", &["of"]),
            storage_quota: number("tenant_storage_quota_bytes", "What a tenant may store; 0 for no limit."),
            registry,
        };
        // A counter that first appears at 1 has no increase for an alert to see.
        for operation in ["prepare", "launch", "stream", "reap", "quota"] {
            metrics.engine_errors.with_label_values(&[operation]);
        }
        metrics.executions.with_label_values(&["succeeded", "none"]);
        for &kind in Kind::VARIANTS {
            let labels = if kind == "stopped" { ["stopped", "none"] } else { ["failed", kind] };
            metrics.executions.with_label_values(&labels);
        }
        for code in Code::VARIANTS {
            metrics.refusals.with_label_values(&[code]);
        }
        for start in Start::VARIANTS {
            metrics.sandbox_starts.with_label_values(&[start]);
        }
        for state in CellState::VARIANTS {
            metrics.notebook_cells.with_label_values(&[state]);
        }
        for reason in ["idle", "count", "memory"] {
            metrics.notebook_evictions.with_label_values(&[reason]);
        }
        for supported in ["true", "false"] {
            metrics.answers.with_label_values(&[supported]);
        }
        for status in NumberStatus::VARIANTS {
            metrics.answer_numbers.with_label_values(&[status]);
        }
        for outcome in ["answered", "failed", "refused", "timed_out"] {
            metrics.tool_calls.with_label_values(&[outcome]);
        }
        for &side in Side::VARIANTS {
            for verdict in ["allowed", "denied", "unavailable"] {
                metrics.verdicts.with_label_values(&[side, verdict]);
            }
        }
        let info = add(&metrics.registry, IntGaugeVec::new(options("build_info", "Always 1."), &["version"]));
        info.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        metrics
    }
}

impl Metrics {
    pub fn phase(&self, phase: &'static str, took: Duration) {
        self.phase_seconds.with_label_values(&[phase]).observe(took.as_secs_f64());
    }

    pub fn engine_error(&self, operation: &'static str) {
        self.engine_errors.with_label_values(&[operation]).inc();
    }

    pub fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}
