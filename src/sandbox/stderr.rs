//! A sandbox's own standard error, as opposed to its job's, which arrives in frames.
//!
//! Until the sandbox is ready, no job's code has run and no input has been parsed, so whatever the runtime or Python
//! writes is kept, to explain a sandbox that dies. From then on only the supervisor's own reports are used, which it
//! writes without any user data.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::domain::shorten::clip;

/// Starts each line that `guest/tallybox_guest/supervisor/reports.py` writes.
const REPORT_MARK: &str = "tallybox supervisor: ";
const MAX_REPORTS: usize = 4;
const MAX_LINE_BYTES: usize = 600;
/// The cause is at the end: a traceback's last line, or a runtime's only one.
const KEPT_LINES: usize = 4;

#[derive(Clone, Default)]
pub(super) struct Stderr(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    unfinished_line: Vec<u8>,
    last_lines: Vec<String>,
    reports: usize,
    was_ready: bool,
}

impl State {
    fn finish_line(&mut self) {
        let line = std::mem::take(&mut self.unfinished_line);
        let line = clip(String::from_utf8_lossy(&line).replace(char::is_control, " ").trim(), MAX_LINE_BYTES);
        if let Some(report) = line.strip_prefix(REPORT_MARK).filter(|_| self.reports < MAX_REPORTS) {
            self.reports += 1;
            tracing::error!(report, "a sandbox's supervisor reported a fault");
        }
        if !self.was_ready && !line.is_empty() {
            self.last_lines.push(line);
            self.last_lines.drain(..self.last_lines.len().saturating_sub(KEPT_LINES));
        }
    }
}

impl Stderr {
    pub fn push(&self, bytes: &[u8]) {
        let mut state = self.0.lock();
        for &byte in bytes {
            if byte == b'\n' {
                state.finish_line();
            } else if state.unfinished_line.len() <= MAX_LINE_BYTES {
                state.unfinished_line.push(byte);
            }
        }
    }

    pub fn mark_ready(&self) {
        let mut state = self.0.lock();
        state.was_ready = true;
        state.last_lines.clear();
    }

    /// Why the sandbox ended before it was ready, and what to do about it. `None` if it was ready once.
    pub fn failed_start(&self) -> Option<String> {
        let mut state = self.0.lock();
        state.finish_line();
        let said = state.last_lines.join(" | ");
        (!state.was_ready).then(|| match said.is_empty() {
            true => format!("it ended before it was ready, and wrote no error. {SILENT_END}"),
            false => format!("it ended before it was ready, with `{said}`. {}", remedy(&said).unwrap_or(OTHER_ERROR)),
        })
    }
}

const SILENT_END: &str = "Check that nothing kills the containers, that `memory_bytes` is enough for Python to start, \
                          and that the image's `python3` is Python 3.10 or later";
const OTHER_ERROR: &str = "If that is about Python, the image needs `python3`, version 3.10 or later, on its PATH and \
                           readable by any user. Otherwise see the engine's and the kernel's logs";

/// What to do about an error of a container runtime or of bubblewrap, if it is a well-known one. It has no full stop.
pub(super) fn remedy(error: &str) -> Option<&'static str> {
    let error = error.to_lowercase();
    let has_any = |signs: &[&str]| signs.iter().any(|sign| error.contains(sign));
    if error.contains("bwrap:") {
        has_any(&["rtm_newaddr", "uid map", "new namespace"]).then_some(
            "This host restricts user namespaces. On Ubuntu 24.04 AppArmor does: install `apparmor-profiles`, copy \
             /usr/share/apparmor/extra-profiles/bwrap-userns-restrict to /etc/apparmor.d/, and load it with \
             `apparmor_parser -r`. Elsewhere, check the sysctls `user.max_user_namespaces` and \
             `kernel.unprivileged_userns_clone`. Or use Docker",
        )
    } else if has_any(&["exec /", "exec user process"]) && error.contains("operation not permitted") {
        Some(
            "The host forbids starting a program under `no-new-privileges`, as AppArmor does when Docker is installed \
             as a snap. The image is not at fault. Install Docker from apt (`docker.io` or `docker-ce`) instead",
        )
    } else if error.contains("exec format error") {
        Some("The image is for another CPU architecture than the engine's. Pull or build it for this one")
    } else if error.contains("cgroup") && has_any(&["controller", "cpu.max", "memory.max", "pids.max"]) {
        Some("A rootless engine needs cgroup v2, with the controllers `cpu`, `memory` and `pids` delegated to its user")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn explained(pieces: &[&str]) -> String {
        let stderr = Stderr::default();
        pieces.iter().for_each(|piece| stderr.push(piece.as_bytes()));
        stderr.failed_start().unwrap()
    }

    #[test]
    fn each_well_known_error_is_quoted_with_its_own_remedy() {
        for (error, advice) in [
            ("exec /usr/local/bin/python3: operation not permitted", "snap"),
            ("standard_init_linux.go:211: exec user process caused \"operation not permitted\"", "snap"),
            ("exec /usr/local/bin/python3: exec format error", "architecture"),
            ("bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted", "bwrap-userns-restrict"),
            ("bwrap: setting up uid map: Permission denied", "bwrap-userns-restrict"),
            ("crun: the requested cgroup controller `cpu` is not available", "delegated"),
            ("SyntaxError: invalid syntax", "3.10 or later"),
        ] {
            let text = explained(&[&error[..9], &error[9..]]);
            assert!(text.contains(error) && text.contains(advice), "{text}");
        }
    }

    #[test]
    fn a_flood_is_cut_to_its_last_lines() {
        let text = explained(&[&"x".repeat(1 << 20), &"\nnoise".repeat(1000), "\nthe cause\n"]);
        assert!(text.contains("the cause") && text.len() < 500, "{text}");
    }

    #[test]
    fn nothing_is_kept_once_a_job_may_have_run() {
        let stderr = Stderr::default();
        stderr.mark_ready();
        stderr.push(b"a patient's name\n");
        assert_eq!(stderr.failed_start(), None);
        assert!(stderr.0.lock().last_lines.is_empty());
    }
}
