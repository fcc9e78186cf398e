//! What to do about a failure, and about a job that came close to a limit.

use super::fields::{Failure, RecordFields};
use crate::domain::{
    environment::{BASE, HintRule},
    limits::{Profile, size},
    report::{Category, Kind, Outcome},
};

/// The record's `error`. `rules` are the environment's own hints.
pub fn failure(outcome: &Outcome, record: &RecordFields, rules: &[HintRule]) -> Option<Failure> {
    let kind = outcome.kind.filter(|kind| *kind != Kind::Stopped)?;
    let message = outcome.message.clone().unwrap_or_default();
    let own =
        rules.iter().filter(|rule| rule.matches(outcome.class.as_deref(), &message)).map(|rule| rule.hint.clone());
    let general = general_hint(outcome, kind, record);
    // The guest knows the code, and the host knows the limits and the environment.
    let mut hints = match (&outcome.hint, kind.category()) {
        (Some(hint), category) if category != Category::ResourceLimit && kind != Kind::MissingModule => {
            vec![hint.clone()]
        }
        _ => vec![general],
    };
    hints.extend(own);
    let (for_model, remedy) = (hints.join(" "), remedy(outcome, kind, record));
    Some(Failure {
        category: kind.category(),
        kind,
        class: outcome.class.clone(),
        message,
        line: outcome.line,
        traceback: outcome.traceback.clone(),
        hint: remedy.as_ref().map_or(for_model.clone(), |remedy| format!("{for_model} {remedy}")),
        model_hint: remedy.map(|_| for_model),
    })
}

/// What only the application or the operator can do about a failure.
fn remedy(outcome: &Outcome, kind: Kind, record: &RecordFields) -> Option<String> {
    let heavier = (record.profile == Profile::Standard).then_some("The `heavy` profile allows more.");
    match (kind, record.environment.name.as_str()) {
        _ if outcome.loading && kind.category() == Category::ResourceLimit => {
            Some(["The data can be staged as a file instead."].into_iter().chain(heavier).collect::<Vec<_>>().join(" "))
        }
        (Kind::Timeout | Kind::OutOfMemory, _) => heavier.map(String::from),
        (Kind::MissingModule, _) if record.environment.inventory.is_webassembly() => {
            Some("In WebAssembly no package can be added. The operator can choose another backend.".into())
        }
        (Kind::MissingModule, BASE) => {
            Some("An administrator can create an environment that has it (POST /v1/environments).".into())
        }
        (Kind::MissingModule, name) => {
            Some(format!("An administrator can add it (PATCH /v1/environments/{name} with `add_packages`)."))
        }
        (Kind::Blocked, _) if !record.network.blocked.is_empty() => {
            Some("A job reaches only the hosts that its request lists in `network` and the operator allows.".into())
        }
        (Kind::FileNotFound, _) if record.notebook.is_some() => {
            Some("An upload must be staged with `files`, or put into the notebook's workspace.".into())
        }
        (Kind::FileNotFound, _) => {
            Some("An upload, or a file from an earlier run, must be staged with `files`.".into())
        }
        _ => None,
    }
}

fn general_hint(outcome: &Outcome, kind: Kind, record: &RecordFields) -> String {
    let limits = &record.limits.values;
    match kind {
        _ if outcome.loading && kind.category() == Category::ResourceLimit => format!(
            "The code is not at fault: it had not started. Loading the rows exceeded the limits ({} of memory, {} s). \
             Query fewer rows or columns.{}",
            size(limits.memory_bytes),
            limits.timeout_seconds,
            sql_advice(record)
        ),
        Kind::Exception | Kind::Exit if record.is_command() => "Its output and standard error say why.".into(),
        Kind::SyntaxError if record.notebook.is_some() => {
            "Fix the syntax on that line and send this cell again.".into()
        }
        Kind::Exception if record.notebook.is_some() => "Fix the line named in the traceback. Earlier cells and the \
            lines before it have run, so take care not to apply their changes twice."
            .into(),
        Kind::SyntaxError => "Fix the syntax on that line and send the whole script again.".into(),
        Kind::Exception => "Fix the line named in the traceback and send the whole script again: \
            nothing is kept between runs."
            .into(),
        Kind::MissingModule => format!(
            "That module is not in the environment `{}`, and a job cannot install packages. Use what is installed.",
            record.environment.name
        ),
        Kind::FileNotFound => "Only the files in /workspace exist here. The query's rows are in `data`.".into(),
        Kind::Exit => "The code ended itself with a non-zero status. Let it run to its end, or exit with 0.".into(),
        Kind::Crash => "The interpreter was killed by a signal, usually in native code or by runaway recursion. \
            Do that step another way."
            .into(),
        Kind::Blocked => "The sandbox has no network and can write only to /workspace and /tmp.".into(),
        Kind::Timeout => format!(
            "The time limit was {} s; `timeout_seconds` can be at most {}. Look for an endless loop or a wait, \
             vectorise, or use fewer iterations.",
            limits.timeout_seconds, limits.max_timeout_seconds
        ),
        Kind::OutOfMemory => format!(
            "The memory limit is {}, files in /workspace and /tmp included. Work in chunks, keep only the \
             columns needed, and avoid large intermediate arrays.{}",
            size(limits.memory_bytes),
            sql_advice(record)
        ),
        Kind::ProcessLimit => format!(
            "The limit is {} processes and threads, on {} CPU. Use a small pool, or a plain loop.",
            limits.processes, limits.cpus
        ),
        Kind::OutputLimit => format!(
            "A job can print {}, and write {} to /workspace and {} to /tmp. Print a summary and write less.",
            size(limits.stream_kill_bytes()),
            size(limits.workspace_bytes),
            size(limits.tmp_bytes)
        ),
        Kind::Interrupted | Kind::SandboxLost if record.tools.iter().any(|tools| tools.passed_on() > 0) => {
            "This was a fault of the service, not of the code. Run it again only if its tool calls are safe to repeat."
                .into()
        }
        Kind::Interrupted | Kind::SandboxLost | Kind::Stopped => {
            "This was a fault of the service, not of the code. Run the same code again.".into()
        }
    }
}

fn sql_advice(record: &RecordFields) -> String {
    let table = record.sources.data_ref.as_ref().map(|_| "data").or(record.sources.earlier.first().map(String::as_str));
    let table = table.filter(|_| record.environment.inventory.packages.contains_key("duckdb"));
    table.map_or(String::new(), |table| {
        format!(
            " If the rows are too many for `data` or `df`, aggregate or filter them in SQL, which does not load them: \
             `import tallybox; tallybox.sql(\"SELECT count(*) FROM {table}\")`."
        )
    })
}

/// Warnings for a job that succeeded within a fifth of a limit.
pub fn near_limits(outcome: &Outcome, record: &RecordFields) -> Vec<String> {
    let limits = &record.limits.values;
    let mut warnings = Vec::new();
    if outcome.kind.is_none() && outcome.wall_ms > limits.timeout_seconds * 800.0 {
        let (took, limit) = (outcome.wall_ms / 1000.0, limits.timeout_seconds);
        warnings.push(format!("The job took {took:.1} s, close to its time limit of {limit} s."));
    }
    if outcome.kind.is_none() && outcome.peak_rss_bytes > limits.memory_bytes / 5 * 4 {
        let (used, limit) = (size(outcome.peak_rss_bytes), size(limits.memory_bytes));
        warnings.push(format!("The job used {used}, close to its memory limit of {limit}."));
    }
    warnings
}
