//! A job as others see it while it runs. It appends to a bounded buffer, and never waits for whoever reads that.

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::domain::{report::Progress, tool::ToolCall};

/// How much of each stream is shown live.
pub const LIVE_BYTES: usize = 2 << 20;

#[derive(Clone, Default)]
pub struct LiveOutput {
    pub started: bool,
    /// The beginnings of stdout and stderr.
    pub streams: [Vec<u8>; 2],
    pub progress: Vec<Progress>,
    /// The tool calls that it waits to have answered.
    pub calls: Vec<ToolCall>,
    /// The streams and progress stay empty here, and can be read only from the final record.
    pub is_held_back: bool,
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

    pub fn show_calls(&self, calls: Vec<ToolCall>) {
        self.output.send_modify(|output| output.calls = calls);
    }

    /// Returns where the job's output is to go as it comes.
    pub(super) fn start(&self, is_held_back: bool) -> Self {
        self.output.send_modify(|output| (output.started, output.is_held_back) = (true, is_held_back));
        if is_held_back { Self::default() } else { self.clone() }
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
