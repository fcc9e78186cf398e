//! The command line. With no subcommand, it serves.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod allocator;
mod build_context;
mod compose_values;
mod database;
mod doctor;
mod keys;
mod progress;
mod run;
mod scratch;
mod serve;
mod signing_key;
mod verify;

use std::{io::IsTerminal, process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::config::{self, Config, LogFormat};

/// Runs a chat model's Python on the original rows of a query, in a single-use sandbox, and records how to recompute
/// the answer.
#[derive(Parser)]
#[command(name = "tallybox", version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    config: Config,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the API and the console (the default)
    Serve,
    /// Run a script on a file of rows, and exit with the job's code
    Run(run::Arguments),
    /// Check a replication package's hashes and receipts, and optionally rerun it
    Verify(verify::Arguments),
    /// Check the backend, the image and the database, and prove each limit in a real sandbox
    Doctor,
    /// Write what `docker build` needs to make an environment's image
    BuildContext(build_context::Arguments),
    /// Create, list and revoke tenants' API keys
    #[command(subcommand)]
    Keys(keys::Command),
    /// Create, show and rotate the key that signs receipts
    #[command(subcommand)]
    SigningKey(signing_key::Command),
    /// Print how much each tenant stores
    Usage,
    /// Write a snapshot of the database to a file, also while the service runs
    Backup(database::Backup),
    /// Copy a SQLite database into PostgreSQL, and check every hash
    MoveToPostgres(database::Move),
    /// Print the OpenAPI document
    Openapi,
    /// Exit with 0 if the service on this machine answers
    Health,
}

pub fn main() -> ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    allocator::return_freed_memory();
    let matches = Cli::command().mut_args(config::refine).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let serving = matches!(cli.command, None | Some(Command::Serve));
    start_logging(&cli.config, if serving { LevelFilter::INFO } else { LevelFilter::WARN });
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(dispatch(cli));
        runtime.shutdown_timeout(Duration::from_secs(2));
        outcome
    });
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

async fn dispatch(Cli { command, config }: Cli) -> Result<ExitCode> {
    match command.unwrap_or(Command::Serve) {
        Command::Run(arguments) => return run::run(config, arguments).await,
        Command::Verify(arguments) => return verify::verify(config, arguments).await,
        Command::Doctor => return doctor::doctor(config).await,
        Command::MoveToPostgres(arguments) => return database::move_to_postgres(&config, arguments).await,
        Command::BuildContext(arguments) => build_context::build_context(&config, arguments).await?,
        Command::Backup(arguments) => database::backup(&config, arguments).await?,
        Command::Usage => database::usage(&config).await?,
        Command::Serve => serve::serve(config).await?,
        Command::Keys(command) => keys::keys(&config, command).await?,
        Command::SigningKey(command) => signing_key::signing_key(&config, command)?,
        Command::Openapi => print!("{}", crate::http::document()),
        Command::Health => {
            let client = reqwest::Client::builder()
                .no_proxy()
                .tls_built_in_root_certs(false)
                .timeout(Duration::from_secs(5))
                .build()?;
            let status = client.get(format!("{}/healthz", crate::app::url(config.listen))).send().await?.status();
            ensure!(status.is_success(), "the service answered {status}");
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Only this crate ever logs: at some levels, libraries print requests, which hold code and rows.
fn start_logging(config: &Config, default: LevelFilter) {
    let is_terminal = std::io::stderr().is_terminal();
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let lines = match config.log_format {
        LogFormat::Auto if is_terminal || default != LevelFilter::INFO => {
            lines.with_ansi(is_terminal).without_time().boxed()
        }
        LogFormat::Text => lines.with_ansi(is_terminal).boxed(),
        _ => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("tallybox", config.log.unwrap_or(default)))
        .init();
}
