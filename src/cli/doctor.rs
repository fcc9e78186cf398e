//! `tallybox doctor`: check each thing that the service depends on, and prove each limit in a real sandbox.

use std::process::ExitCode;

use anyhow::{Result, anyhow};

use super::{
    compose_values,
    scratch::{Scratch, with_service},
};
use crate::{
    app,
    config::{BackendChoice, Config},
    domain::{
        access::Principal,
        environment::{BASE, SCIENCE},
        json,
        record::Record,
        report::Kind,
        request::ExecRequest,
    },
    sandbox::{docker::Daemon, kubernetes::Cluster},
    service::SubmitOptions,
};

const PROBES: &str = include_str!("probes.py");
const WASM_PROBES: &str = include_str!("wasm_probes.py");
const WASMTIME: &str = "Check TALLYBOX_WASM_BUILD.";
const CGROUPS: &str = "Enable that cgroup controller for the engine; rootless Docker needs cgroup v2 with delegation.";
const RUNTIME: &str =
    "The engine or its runtime ignored a container setting. Check `docker info` and TALLYBOX_DOCKER_RUNTIME.";
const GVISOR: &str = "gVisor runs its own kernel, and may not apply this limit to what runs inside. Try a newer runsc.";
const NODE: &str = "Check the kubelet's configuration, the runtime class, and any webhook that changes pods.";
/// The host sees only gVisor's own system calls, threads and CPU time, and a job sees none of those.
const HIDDEN_BY_GVISOR: [&str; 3] = ["seccomp", "processes", "cpus"];

/// Each probe's name, which is also its name in `limits.skipped`; what it shows; the failure that also shows it; and
/// the remedy.
const LIMITS: [(&str, &str, Option<Kind>, &str); 10] = [
    ("user", "jobs run as 65534 with no capabilities and no new privileges", None, RUNTIME),
    ("seccomp", "system calls are filtered", None, "Run the engine with its default seccomp profile."),
    ("network", "there is no network", None, RUNTIME),
    ("filesystem", "the image is read-only", None, RUNTIME),
    ("workspace_bytes", "scratch space is limited", None, RUNTIME),
    ("open_files", "open files are limited", None, RUNTIME),
    ("processes", "processes and threads are limited", Some(Kind::ProcessLimit), CGROUPS),
    ("cpus", "CPU time is limited", None, CGROUPS),
    ("memory_bytes", "memory is limited", Some(Kind::OutOfMemory), CGROUPS),
    ("timeout_seconds", "the deadline ends a job", Some(Kind::Timeout), RUNTIME),
];

/// What only a pod has to show.
const IN_A_POD: [(&str, &str, Option<Kind>, &str); 2] = [
    ("token", "jobs have no service account's token", None, NODE),
    ("pod_log", "jobs cannot write to the pod's log or status", None, NODE),
];

#[derive(Default)]
struct Findings {
    failures: usize,
    unproved: usize,
}

impl Findings {
    fn note(&mut self, subject: &str, finding: Result<String, String>) {
        self.failures += usize::from(finding.is_err());
        let (mark, text) = finding.map_or_else(|why| ("FAILED", why), |what| ("ok", what));
        println!("{mark:<7} {subject:<16} {text}");
    }

    fn skip(&mut self, limit: &str, why: &str) {
        self.unproved += 1;
        println!("{:<7} {limit:<16} {why}", "skipped");
    }

    fn conclude(self) -> ExitCode {
        match (self.failures, self.unproved) {
            (0, 0) => println!("\nAll is well."),
            (0, count) => println!("\nNo check failed. Limits that were not proved: {count}."),
            (count, _) => println!("\nChecks that failed: {count}."),
        }
        if self.failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

pub async fn doctor(mut config: Config) -> Result<ExitCode> {
    let mut findings = Findings::default();
    findings.note("database", database(&config).await.map_err(|error| format!("{error:#}")));
    let answers = match config.backend {
        BackendChoice::Kubernetes => cluster(&config, &mut findings).await?,
        _ => !config.uses_docker()? || daemon(&config, &mut findings).await?,
    };
    if answers {
        // The probes are the service's own code, which its tool and policy settings are not meant for.
        // An image that is named for `science` needs no build, so it is tried too.
        let environment = if config.science_image.is_some() { SCIENCE } else { BASE };
        (config.default_environment, config.policy_deny) = (Some(environment.into()), Some("none".into()));
        (config.disallowed_tools, config.tenant_rate) = (None, None);
        if let Err(error) = with_service(config, async |scratch| sandbox(scratch, &mut findings).await).await {
            findings.note("sandbox", Err(format!("{error:#}")));
        }
    }
    Ok(findings.conclude())
}

async fn database(config: &Config) -> Result<String> {
    let url = config.database()?;
    app::make_data_folder(config)?;
    let remedy = match url.sqlite_file() {
        Some(_) => "Check that this user can write to the file and its folder, and that it is a Tallybox database.",
        None => "Check that the server is up, that the URL is right, and that its user may create tables.",
    };
    let explain = |error: anyhow::Error| anyhow!("{}. {remedy}", format!("{error:#}").trim_end_matches('.'));
    let store = app::open_store(&url).await.map_err(explain)?;
    store.deployment_id().await.map_err(|refusal| explain(refusal.into()))?;
    store.close().await;
    Ok(format!("{url:?} is writable and up to date"))
}

/// Says whether Docker answers.
async fn daemon(config: &Config, findings: &mut Findings) -> Result<bool> {
    let search = config.socket_search()?;
    let daemon = Daemon::connect(&search).await;
    let finding = daemon.as_ref().map(|daemon| format!("{} at {}", daemon.version, daemon.socket.display()));
    findings.note("engine", finding.map_err(ToString::to_string));
    let socket = daemon.as_ref().map(|daemon| daemon.socket.clone()).ok().or_else(|| search.first_candidate());
    if let Some(socket) = socket
        && let Some(advice) = compose_values::advice(socket, daemon.as_ref().ok()).await
    {
        println!("\n{advice}\n");
    }
    Ok(daemon.is_ok())
}

/// Says whether the API server answers, and lets the service see the namespace.
async fn cluster(config: &Config, findings: &mut Findings) -> Result<bool> {
    let settings = config.kubernetes()?;
    let describe = async {
        let cluster = Cluster::configured(settings).await?;
        let (version, jobs) = (cluster.version().await?, cluster.machine().await?.cpus);
        let Cluster { server, namespace, .. } = cluster;
        Ok(format!("Kubernetes {version} at {server}, with room in `{namespace}` for {jobs} jobs at once"))
    };
    let finding = describe.await.map_err(|error: crate::sandbox::Error| error.to_string());
    let answers = finding.is_ok();
    findings.note("cluster", finding);
    Ok(answers)
}

async fn sandbox(Scratch { service, .. }: Scratch, findings: &mut Findings) -> Result<()> {
    let ready = service.health.readiness().await?;
    findings.note("image", Ok(format!("{}, on the {} backend", ready.image, ready.backend)));
    if let Some(image) = &service.settings.science_image {
        let works = ready.environment == SCIENCE;
        findings.note(SCIENCE, if works { Ok(image.clone()) } else { Err(ready.note.clone().unwrap_or_default()) });
    }
    let run = async |code: String, timeout_seconds| {
        let limits = service.settings.limits().standard.with_timeout(timeout_seconds);
        let variables = Some(json::to_raw(&serde_json::json!({ "limits": limits })));
        let request = ExecRequest { code, variables, timeout_seconds, ..ExecRequest::default() };
        service
            .submissions
            .submit(&Principal::administrator(), request, SubmitOptions::default())
            .await?
            .finished()
            .await?
            .record()
            .map_err(crate::domain::Refusal::from)
    };
    let is_true = |record: &Record| record.result.as_ref().is_some_and(|result| result.get() == "true");
    let in_wasm = ready.backend == "wasm";
    let probes = if in_wasm { WASM_PROBES } else { PROBES };
    let first = run(format!("{probes}\nresult = in_gvisor()"), None).await?;
    let in_gvisor = is_true(&first);
    let in_pod = ready.backend == "kubernetes";
    for (name, shows, ending, remedy) in LIMITS.into_iter().chain(IN_A_POD.into_iter().filter(|_| in_pod)) {
        // Docker is expected to enforce everything; the other backends say what they cannot.
        if first.limits.skipped.iter().any(|limit| limit == name) && ready.backend != "docker" {
            findings.skip(name, &format!("the {} backend does not enforce it here", ready.backend));
            continue;
        }
        if in_gvisor && HIDDEN_BY_GVISOR.contains(&name) {
            findings.skip(name, "it applies to gVisor as a whole, which a job cannot observe");
            continue;
        }
        let record =
            run(format!("{probes}\nresult = {name}(limits)"), (ending == Some(Kind::Timeout)).then_some(1.0)).await?;
        let held = match record.error.as_ref().map(|error| error.kind) {
            // To the host, gVisor is one process, so running out of memory ends the supervisor too.
            Some(Kind::SandboxLost) => in_gvisor && ending == Some(Kind::OutOfMemory),
            Some(kind) => Some(kind) == ending,
            None => is_true(&record),
        };
        let why = record.error.as_ref().map(|error| error.class.clone().unwrap_or_default() + " " + &error.message);
        let why = why.map(|why| format!(" ({})", why.trim())).unwrap_or_default();
        let remedy = match () {
            () if in_gvisor => GVISOR,
            () if in_pod => NODE,
            () if in_wasm => WASMTIME,
            () => remedy,
        };
        findings.note(
            name,
            if held { Ok(shows.into()) } else { Err(format!("could not show that {shows}{why}. {remedy}")) },
        );
    }
    Ok(())
}
