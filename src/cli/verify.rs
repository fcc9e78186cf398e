//! `tallybox verify`: check a replication package, and rerun it in a sandbox.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};

use super::scratch::with_service;
use crate::{
    config::Config,
    domain::environment::BASE,
    service::{Package, Verdict},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The zip, or the folder that it was unpacked to
    package: PathBuf,
    /// Also rerun each execution in a sandbox, with its recorded versions
    #[arg(long)]
    run: bool,
}

/// A package's text could otherwise move the cursor and overwrite a verdict.
fn say(line: impl AsRef<str>) {
    println!("{}", line.as_ref().replace(char::is_control, "\u{fffd}"));
}

pub async fn verify(mut config: Config, Arguments { package: path, run }: Arguments) -> Result<ExitCode> {
    let package = Package::open(&path).with_context(|| format!("{} is not a readable package", path.display()))?;
    let (problems, records) = (package.problems(), package.records());
    if !problems.is_empty() {
        problems.iter().for_each(|problem| say(format!("FAILED {problem}")));
        return Ok(ExitCode::FAILURE);
    }
    for record in &records {
        let hash = |hash: Option<_>| hash.map_or("none".into(), String::from);
        let hashes =
            [("code", Some(record.hashes.code)), ("data", record.hashes.data), ("result", record.hashes.result)];
        say(format!("{}: hashes verified", record.id));
        hashes.into_iter().for_each(|(name, value)| say(format!("  {name:<6} {}", hash(value))));
    }
    say(format!("Every file matches SHA256SUMS. Executions: {}.", records.len()));
    if !run {
        return Ok(ExitCode::SUCCESS);
    }
    config.default_environment = Some(BASE.into());
    with_service(config, async |scratch| {
        let (mut code, mut notebook) = (ExitCode::SUCCESS, None);
        for record in &records {
            let Some(comparison) = scratch.service.reruns.rerun(&package, record, &mut notebook).await? else {
                let or = if record.notebook.is_some() { ", or is a cell that cannot be repeated" } else { "" };
                say(format!("{}: not rerun, since it was stopped or interrupted{or}", record.id));
                continue;
            };
            say(format!("{}: {}", record.id, comparison.verdict));
            comparison.differences.iter().for_each(|difference| {
                say(format!("  {} ({}): {}", difference.part, difference.kind, difference.detail))
            });
            comparison.causes.iter().for_each(|cause| say(format!("  likely cause: {cause}")));
            if comparison.verdict == Verdict::Different {
                code = ExitCode::FAILURE;
            }
        }
        Ok(code)
    })
    .await
}
