//! Showing a person how far the service is from being able to run a job.

use std::{io::IsTerminal, time::Duration};

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use crate::{
    domain::Refusal,
    service::{Readiness, Service},
};

/// Waits until a job can run, with a spinner on a terminal and otherwise a line every few seconds.
pub async fn until_ready(service: &Service, is_serving: bool) -> Result<Readiness, Refusal> {
    let spinner = ProgressBar::new_spinner()
        .with_style(ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}").expect("a valid template"));
    spinner.enable_steady_tick(Duration::from_millis(120));
    let logged = Mutex::new((std::time::Instant::now(), String::new()));
    let progress = |step: &str| {
        spinner.set_message(step.to_owned());
        let mut logged = logged.lock();
        if !std::io::stderr().is_terminal() && logged.0.elapsed().as_secs() >= 3 && logged.1 != step {
            // A command logs only warnings, and must not look hung while an image is built.
            if is_serving {
                tracing::info!("{step}")
            } else {
                eprintln!("{step}")
            }
            *logged = (std::time::Instant::now(), step.into());
        }
    };
    let ready = service.health.until_ready(is_serving, progress).await;
    spinner.finish_and_clear();
    ready
}
