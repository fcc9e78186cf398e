//! `tallybox serve`: start, say how to begin, and shut down gracefully.

use std::io::Write;

use anyhow::{Context, Result};
use rustix::process::{Resource, Signal, getrlimit, setrlimit};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use super::progress::until_ready;
use crate::{
    app::{self, App},
    config::Config,
};

pub async fn serve(mut config: Config) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut signalled = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    // With this signal caught, a write past a file size limit fails like one to a full disk, instead of killing us.
    let _ = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?;
    // The usual soft limit is below the cap on connections.
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.current.max(Some(files.maximum.unwrap_or(u64::MAX).min(8192)));
    let _ = setrlimit(Resource::Nofile, files);

    if config.generate_key && config.api_key.is_none() {
        let ((key, is_new), file) = (app::generated_key(&config)?, config.data_dir.join(app::KEY_FILE));
        match is_new {
            true => println!(
                "A new administrator key was made, and is kept in {}:\n\n  export TALLYBOX_API_KEY={key}\n",
                file.display()
            ),
            false => println!("The administrator key is in {}.", file.display()),
        }
        config.api_key = Some(key);
    }
    config.check_exposure(config.listen)?;
    let listener = TcpListener::bind(config.listen)
        .await
        .with_context(|| format!("TALLYBOX_LISTEN: cannot listen on {}", config.listen))?;
    let app = App::start(&config, listener).await?;

    let greet = async {
        while until_ready(&app.service, true).await.is_err() {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
        let url = app::url(app.address);
        let key = if config.api_key.is_some() { r#" -H "Authorization: Bearer $TALLYBOX_API_KEY""# } else { "" };
        let job = r#"{"code": "sum(row[\"kg\"] for row in data) / len(data)", "data": [{"kg": 70}, {"kg": 73}]}"#;
        // `println!` would panic if nobody reads the output any more.
        let _ = writeln!(
            std::io::stdout(),
            "Tallybox is ready. Its console is at {url}/ and its API page at {url}/docs. Try:\n\n  curl {url}/v1/exec{key} -d '{job}'\n"
        );
        std::future::pending().await
    };
    tokio::select! { () = signalled() => {}, () = greet => {} }

    // Requests are still answered meanwhile, so that callers can collect their results.
    tracing::info!("shutting down once the accepted jobs have finished; a second signal interrupts them");
    tokio::select! { () = signalled() => {}, _ = tokio::time::timeout(config.shutdown_timeout, app.service.drain()) => {} }
    app.stop().await;
    Ok(())
}
