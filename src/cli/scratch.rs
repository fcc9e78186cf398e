//! A private service for one command: its own throw-away database, key and port, and no pool.

use std::{io::IsTerminal, sync::Arc, time::Duration};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use tokio::net::TcpListener;

use crate::{
    app::App,
    config::Config,
    domain::{Refusal, names},
    service::{Readiness, Service},
};

pub struct Scratch {
    pub service: Arc<Service>,
    pub url: String,
    pub key: String,
}

/// Runs `work` against a service that is ready, and removes all trace of it afterwards, also after Ctrl-C.
pub async fn with_service<T>(mut config: Config, work: impl AsyncFnOnce(Scratch) -> Result<T>) -> Result<T> {
    let (folder, key) = (tempfile::tempdir()?, names::new_credential(""));
    config.database_url = Some(format!("sqlite:{}", folder.path().join("scratch.db").display()));
    (config.api_key, config.pool_size, config.preload_slots) = (Some(key.clone()), Some(0), Some(0));
    let had_data_folder = config.data_dir.exists();
    let app = App::start(&config, TcpListener::bind("127.0.0.1:0").await?).await?;
    let scratch = Scratch { service: app.service.clone(), url: super::serve::url(app.address), key };
    let outcome = tokio::select! {
        outcome = async { until_ready(&app.service, false).await?; work(scratch).await } => outcome,
        _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted")),
    };
    app.stop().await;
    if !had_data_folder {
        // It stays only if it holds environments, which take long to build.
        let _ = std::fs::remove_dir(&config.data_dir);
    }
    outcome
}

/// Waits for the executor, with a spinner on a terminal and otherwise a log line every few seconds.
pub async fn until_ready(service: &Service, patient: bool) -> Result<Readiness, Refusal> {
    let spinner = ProgressBar::new_spinner()
        .with_style(ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}").expect("a valid template"));
    spinner.enable_steady_tick(Duration::from_millis(120));
    let logged = Mutex::new((std::time::Instant::now(), String::new()));
    let progress = |step: &str| {
        spinner.set_message(step.to_owned());
        let mut logged = logged.lock();
        if !std::io::stderr().is_terminal() && logged.0.elapsed().as_secs() >= 3 && logged.1 != step {
            tracing::info!("{step}");
            *logged = (std::time::Instant::now(), step.into());
        }
    };
    let ready = service.until_ready(patient, progress).await;
    spinner.finish_and_clear();
    ready
}
