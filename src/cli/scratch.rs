//! A private service for one command: its own throw-away database, key and port, and no pool.

use std::{process::ExitCode, sync::Arc};

use anyhow::Result;
use tokio::{
    net::TcpListener,
    signal::unix::{Signal, SignalKind, signal},
};

use super::progress::until_ready;
use crate::{
    app::{self, App},
    config::{BackendChoice, Config},
    domain::names,
    service::Service,
    signing_key,
};

pub struct Scratch {
    pub service: Arc<Service>,
    pub url: String,
    pub key: String,
}

/// A signal ended the command.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted(SignalKind);

impl Interrupted {
    /// What a shell reports for that signal.
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(128 + self.0.as_raw_value() as u8)
    }
}

/// Once this exists, Ctrl-C and SIGTERM no longer end the process before it has tidied up.
pub struct Signals(Signal, Signal);

impl Signals {
    pub fn listen() -> Result<Self> {
        Ok(Self(signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?))
    }

    /// Drops `work` at the first signal, even one that came earlier.
    pub async fn interrupt<T>(mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            _ = self.0.recv() => Err(Interrupted(SignalKind::interrupt()).into()),
            _ = self.1.recv() => Err(Interrupted(SignalKind::terminate()).into()),
            outcome = work => outcome,
        }
    }
}

/// Runs `work` against a service that is ready, and removes all trace of it afterwards, also after Ctrl-C.
pub async fn with_service<T>(mut config: Config, work: impl AsyncFnOnce(Scratch) -> Result<T>) -> Result<T> {
    let signals = Signals::listen()?;
    let (folder, key) = (tempfile::tempdir()?, names::new_credential(""));
    config.database_url = Some(format!("sqlite:{}", folder.path().join("scratch.db").display()));
    (config.api_key, config.pool_size, config.preload_slots) = (Some(key.clone()), Some(0), Some(0));
    if config.signing_key.is_none() {
        signing_key::create(config.signing_key.insert(folder.path().join("signing-key.pem")))?;
    }
    // Docker and a cluster keep their images themselves, so the working directory need not even be writable.
    if config.uses_docker()? || config.backend == BackendChoice::Kubernetes {
        config.data_dir = folder.path().into();
    }
    let had_data_folder = config.data_dir.exists();
    let app = App::start(&config, TcpListener::bind("127.0.0.1:0").await?).await?;
    let scratch = Scratch { service: app.service.clone(), url: app::url(app.address), key };
    let when_ready = async {
        until_ready(&app.service, false).await?;
        work(scratch).await
    };
    let outcome = signals.interrupt(when_ready).await;
    app.stop().await;
    if !had_data_folder {
        // It stays only if it holds environments, which take long to build.
        let _ = std::fs::remove_dir(&config.data_dir);
    }
    outcome
}
