//! A job as others see it while it runs. It appends to a bounded buffer, and never waits for whoever reads that.

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::domain::report::Progress;

/// How much of each stream is shown live.
pub const LIVE_BYTES: usize = 2 << 20;

#[derive(Clone, Default)]
pub struct LiveOutput {
    pub started: bool,
    /// The beginnings of stdout and stderr.
    pub streams: [Vec<u8>; 2],
    pub progress: Vec<Progress>,
}

/// Clones refer to the same job.
#[derive(Clone, Default)]
pub struct LiveJob {
    /// Cancel it to stop the job.
    pub stop: CancellationToken,
    output: watch::Sender<LiveOutput>,
}

impl LiveJob {
    pub fn watch(&self) -> watch::Receiver<LiveOutput> {
        self.output.subscribe()
    }

    /// Shows the output of a job that runs elsewhere.
    pub fn mirror(&self, output: LiveOutput) {
        self.output.send_replace(output);
    }

    pub(super) fn start(&self) {
        self.output.send_modify(|output| output.started = true);
    }

    pub(super) fn print(&self, stream: usize, bytes: &[u8]) {
        self.output.send_if_modified(|output| {
            let kept = &mut output.streams[stream];
            let count = bytes.len().min(LIVE_BYTES - kept.len());
            kept.extend_from_slice(&bytes[..count]);
            count > 0
        });
    }

    pub(super) fn report(&self, progress: Progress) {
        self.output.send_modify(|output| output.progress.push(progress));
    }
}
