//! `tallybox verify`: check a replication package, and rerun it in a sandbox.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};

use super::scratch::with_service;
use crate::{
    config::Config,
    domain::{environment::BASE, receipt::PublicKey},
    service::{CheckedReceipts, Package, Verdict},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The zip, or the folder that it was unpacked to
    package: PathBuf,
    /// Also rerun each execution in a sandbox, with its recorded versions
    #[arg(long)]
    run: bool,
    /// Also require a valid receipt for each record and answer, by a key in this PEM file. It may be repeated
    #[arg(long, value_name = "FILE")]
    key: Vec<PathBuf>,
}

/// A package's text could otherwise move the cursor and overwrite a verdict.
fn say(line: impl AsRef<str>) {
    println!("{}", line.as_ref().replace(char::is_control, "\u{fffd}"));
}

fn trusted_keys(files: &[PathBuf]) -> Result<Vec<PublicKey>> {
    let read = |file: &PathBuf| -> Result<_> { Ok(PublicKey::all_in(&std::fs::read(file)?)?) };
    let keys = files.iter().map(|file| read(file).with_context(|| format!("--key: cannot use {}", file.display())));
    Ok(keys.collect::<Result<Vec<_>>>()?.concat())
}

pub async fn verify(mut config: Config, Arguments { package: path, run, key }: Arguments) -> Result<ExitCode> {
    let keys = trusted_keys(&key)?;
    let package = Package::open(&path).with_context(|| format!("{} is not a readable package", path.display()))?;
    let (mut problems, records) = (package.problems(), package.records());
    let receipts = (!keys.is_empty()).then(|| CheckedReceipts::of(&package, &keys));
    problems.extend(receipts.iter().flat_map(|receipts| receipts.problems.clone()));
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
    match receipts {
        Some(CheckedReceipts { valid, gaps, .. }) => {
            gaps.iter().for_each(|gap| say(format!("NOTE {gap}")));
            say(format!("Every record and answer is signed by a given key. Receipts: {valid}."));
            say("No receipt covers conversation.json, job.json, requirements.txt, translations or the runner.");
        }
        None => say("No receipt was checked. That needs --key."),
    }
    if !run {
        return Ok(ExitCode::SUCCESS);
    }
    config.default_environment = Some(BASE.into());
    with_service(config, async |scratch| {
        let (mut code, mut notebook) = (ExitCode::SUCCESS, None);
        for record in &records {
            let Some(comparison) = scratch.service.reruns.rerun(&package, record, &mut notebook).await? else {
                let or = if record.notebook.is_some() { ", or is a cell that cannot be repeated" } else { "" };
                say(format!("{}: not rerun, since it was stopped, interrupted or blocked{or}", record.id));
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
