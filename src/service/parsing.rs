//! The memory and the threads for parsing, which all tenants share.
//!
//! Whatever reads a large body, stored rows or a job's output into memory first gets a permit for what that takes.
//! Permits are handed out as jobs are admitted: tenants take turns, and some room is kept for those that hold none.
//! Nothing may ask for a permit while it holds one, or it could wait for itself.

use std::{fmt, io, path::PathBuf, sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use prometheus::IntGauge;

use super::offload::off_the_runtime;
use crate::{
    domain::{Code, Refusal, content::Content, ids::TenantId, json, limits::MIB},
    engine::{Admission, Capacity, EngineSettings, MemoryLimit, Spool, Ticket},
    metrics::Metrics,
};

/// Work that takes no more memory than this is done on the spot, with no wait: JSON of up to 37 KiB.
const TRIVIAL: u64 = MIB;
const LEAST_MEMORY: u64 = 128 * MIB;
const SPARE_MEMORY: u64 = 16 * MIB;
const SPARE_THREADS: usize = 4;
const MAX_WAITING: usize = 512;
const MAX_WAIT: Duration = Duration::from_secs(300);

pub struct Parsing {
    admission: Arc<Admission>,
    /// The most that one permit is for.
    pub(super) max_memory: u64,
    spool_folder: PathBuf,
    running: IntGauge,
    queued: IntGauge,
}

/// Adds one to a gauge for as long as it lives.
struct Counted(IntGauge);

impl Counted {
    fn within(gauge: &IntGauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

struct Held {
    ticket: Mutex<Ticket>,
    _running: Counted,
}

/// Leave to take some memory and a thread, until it and all its clones are dropped. Trivial work has an empty one.
#[derive(Clone, Default)]
pub struct Permit(Option<Arc<Held>>);

impl fmt::Debug for Permit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Permit")
    }
}

impl Permit {
    /// The permit stays taken until `work` ends, even if its caller leaves.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let Some(held) = self.0.clone() else { return work() };
        off_the_runtime(move || (work(), drop(held)).0).await
    }

    /// Gives back all but a trivial amount of the memory, and keeps the place.
    pub fn release_memory(&self) {
        self.0.iter().for_each(|held| held.ticket.lock().shrink(TRIVIAL));
    }
}

impl Parsing {
    pub(super) fn new(settings: &EngineSettings, metrics: &Metrics) -> Self {
        let max_memory = LEAST_MEMORY.max(settings.limits.max_rows_bytes() / 3 * 8);
        Self::with(
            std::thread::available_parallelism().map_or(1, usize::from),
            max_memory,
            &settings.spool_folder,
            metrics,
        )
    }

    fn with(threads: usize, max_memory: u64, spool_folder: impl Into<PathBuf>, metrics: &Metrics) -> Self {
        let admission = Admission::new(Capacity {
            max_running: threads,
            spare_running: SPARE_THREADS,
            max_queued: MAX_WAITING,
            tenant_max_running: threads,
        });
        admission.limit_memory(Some(MemoryLimit { ordinary: max_memory, with_spare: max_memory + SPARE_MEMORY }));
        let [running, queued] = ["running", "queued"].map(|state| metrics.parses.with_label_values(&[state]));
        Self { admission, max_memory, spool_folder: spool_folder.into(), running, queued }
    }

    /// What a file may take under a permit for `memory`. With the largest permit it is read alone, and may take twice
    /// that, which millions of very short rows need.
    pub(super) fn allowed(&self, memory: u64) -> u64 {
        if memory < self.max_memory { memory } else { 2 * self.max_memory }
    }

    /// A place for bytes that wait to be parsed or stored.
    pub fn spool(&self) -> Spool {
        Spool::new(&self.spool_folder)
    }

    pub async fn permit(&self, tenant: &TenantId, memory: u64) -> Result<Permit, Refusal> {
        if memory <= TRIVIAL {
            return Ok(Permit::default());
        }
        let busy = || Code::Overloaded.refuse("Too many large bodies are waiting to be parsed.");
        let mut ticket = self.admission.enter(tenant, memory.min(self.max_memory)).map_err(|_| busy())?;
        let _queued = Counted::within(&self.queued);
        tokio::time::timeout(MAX_WAIT, ticket.admitted()).await.map_err(|_| busy())?;
        Ok(Permit(Some(Arc::new(Held { ticket: Mutex::new(ticket), _running: Counted::within(&self.running) }))))
    }

    /// For a job's output, which has no caller to send it again.
    pub(super) async fn permit_without_fail(&self, tenant: &TenantId, memory: u64) -> Permit {
        loop {
            match self.permit(tenant, memory).await {
                Ok(permit) => return permit,
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }

    /// Gives `parse` the bytes of a JSON body. The permit covers what it returns.
    pub async fn json<T: Send + 'static>(
        &self,
        tenant: &TenantId,
        body: &Content,
        parse: impl FnOnce(Bytes) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<(T, Permit), Refusal> {
        let permit = self.permit(tenant, json::memory_to_parse(body.part.bytes)).await?;
        let body = body.clone();
        Ok((permit.run(move || parse(body.whole().map_err(not_kept)?)).await?, permit))
    }
}

/// A spool could not be written or read.
pub fn not_kept(error: io::Error) -> Refusal {
    Code::StoreUnavailable.refuse(format!("The body could not be kept in TALLYBOX_DATA_DIR: {error}."))
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, future::join_all};

    use super::*;

    #[tokio::test]
    async fn one_tenants_parsing_neither_exceeds_the_memory_nor_starves_another() {
        let parsing = Parsing::with(2, 100 * MIB, "", &Metrics::default());
        let (flood, other, large) = ("flood".into(), "other".into(), "large".into());
        let first = parsing.permit(&flood, u64::MAX).await.unwrap();
        let mut backlog = std::pin::pin!(join_all((0..30).map(|_| parsing.permit(&flood, 60 * MIB))));
        assert!(backlog.as_mut().now_or_never().is_none());
        assert_eq!((parsing.running.get(), parsing.queued.get()), (1, 30));

        assert!(parsing.permit(&flood, TRIVIAL).now_or_never().is_some());
        assert!(parsing.permit(&other, SPARE_MEMORY).now_or_never().is_some());
        let mut next = std::pin::pin!(parsing.permit(&large, 90 * MIB));
        assert!(next.as_mut().now_or_never().is_none());
        first.release_memory();
        assert!(next.now_or_never().is_some(), "it goes before the backlog");
    }

    #[tokio::test]
    async fn work_runs_off_the_runtime_and_keeps_its_permit_when_its_caller_leaves() {
        let parsing = Parsing::with(1, 100 * MIB, "", &Metrics::default());
        let tenant = "a".into();
        let permit = parsing.permit(&tenant, 2 * MIB).await.unwrap();
        let (finish, finished) = std::sync::mpsc::channel::<()>();
        assert!(permit.run(move || finished.recv_timeout(Duration::from_secs(30))).now_or_never().is_none());
        drop(permit);
        assert_eq!((parsing.running.get(), parsing.queued.get()), (1, 0));
        drop(finish);
        parsing.permit(&tenant, 2 * MIB).await.unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_does_not_wait_for_ever() {
        let (parsing, tenant) = (Parsing::with(1, 100 * MIB, "", &Metrics::default()), "a".into());
        let _held = parsing.permit(&tenant, 2 * MIB).await.unwrap();
        assert_eq!(parsing.permit(&tenant, 2 * MIB).await.unwrap_err().code, Code::Overloaded);
    }
}
