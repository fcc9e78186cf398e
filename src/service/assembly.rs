//! Putting the service's parts together, starting their loops, and stopping them.
//!
//! The service owns every running task: a job outlives the request that started it, and shutdown waits for both.

use std::{sync::Arc, time::Duration};

use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    access::Access,
    answers::Answers,
    charts::Charts,
    checks::Checks,
    conversations::Conversations,
    environments::Environments,
    execution::{
        ActiveJobs, AsideRunner, CellRunner, FileSync, Following, Handover, JobRunner, Line, Planner, Rebuilder,
        Runners, Sessions, Submissions,
    },
    files::Files,
    health::Health,
    job_tools::{Desks, ToolAnswers, ToolCalls, TurnQueries},
    judge::Judge,
    key_locks::KeyLocks,
    lookahead::Lookahead,
    monitor::Monitor,
    notebooks::{Contexts, JupyterFiles, Leases, Notebooks, Workspaces},
    parsing::Parsing,
    receipts::Receipts,
    records::Records,
    recovery::{Reaper, Recovery},
    refused::RefusedRequests,
    replicas::Replicas,
    replication::{Comparer, Exports, Replays, Reruns},
    results::Results,
    retention::Retention,
    runtimes::Runtimes,
    secrets::Secrets,
    settings::Settings,
    source_rows::SourceRows,
    tools::{OutputPages, Tools},
};
use crate::{
    domain::receipt::SigningKeys,
    engine::Engine,
    metrics::Metrics,
    sandbox::Backend,
    store::{Store, StoreError},
    tasks::Tasks,
};

pub struct Service {
    pub settings: Arc<Settings>,
    pub metrics: Metrics,
    pub access: Arc<Access>,
    pub answers: Arc<Answers>,
    pub charts: Arc<Charts>,
    pub checks: Arc<Checks>,
    pub contexts: Arc<Contexts>,
    pub conversations: Arc<Conversations>,
    pub environments: Arc<Environments>,
    pub exports: Arc<Exports>,
    pub files: Arc<Files>,
    pub following: Arc<Following>,
    pub handover: Arc<Handover>,
    pub health: Arc<Health>,
    pub jupyter_files: Arc<JupyterFiles>,
    pub leases: Arc<Leases>,
    pub notebooks: Arc<Notebooks>,
    pub output_pages: Arc<OutputPages>,
    pub parsing: Arc<Parsing>,
    pub receipts: Arc<Receipts>,
    pub records: Arc<Records>,
    pub refused: Arc<RefusedRequests>,
    pub replays: Arc<Replays>,
    pub reruns: Arc<Reruns>,
    pub results: Arc<Results>,
    pub secrets: Arc<Secrets>,
    pub source_rows: Arc<SourceRows>,
    pub submissions: Arc<Submissions>,
    pub tool_answers: Arc<ToolAnswers>,
    pub tool_calls: Arc<ToolCalls>,
    pub tools: Arc<Tools>,
    pub workspaces: Arc<Workspaces>,
    store: Store,
    engine: Arc<Engine>,
    replicas: Arc<Replicas>,
    tasks: Tasks,
}

impl Service {
    /// Starts the background work. It does not wait until a job can run: results can be stored before that.
    /// `instance` names this replica, and `cleanup` is the tracker on which the backend removes its sandboxes.
    pub async fn start(
        settings: Settings,
        keys: SigningKeys,
        store: Store,
        backend: Backend,
        instance: String,
        cleanup: TaskTracker,
    ) -> Result<Arc<Self>, StoreError> {
        let (settings, keys) = (Arc::new(settings), Arc::new(keys));
        let limits = settings.limits();
        let metrics = Metrics::default();
        let timings = metrics.store_seconds.clone();
        let store =
            store.observed(move |operation, took| timings.with_label_values(&[operation]).observe(took.as_secs_f64()));
        let store = store.serving(&instance, settings.tenant_storage);
        metrics.storage_quota.set(settings.tenant_storage.unwrap_or(0) as i64);
        let tasks = Tasks::new(cleanup, metrics.task_panics.clone());
        let draining = CancellationToken::new();
        let parsing = Arc::new(Parsing::new(&settings.engine, &metrics));
        let source_rows = Arc::new(SourceRows { store: store.clone(), parsing: parsing.clone() });

        // Running jobs.
        let engine =
            Arc::new(Engine::start(settings.engine.clone(), backend.launcher.clone(), tasks.clone(), metrics.clone()));
        let runtimes = Arc::new(Runtimes::new(
            store.clone(),
            backend.images.clone(),
            engine.clone(),
            tasks.clone(),
            settings.default_environment.clone(),
            &limits.standard,
        ));
        let lookahead = Arc::new(Lookahead {
            store: store.clone(),
            pool: engine.pool.clone(),
            runtimes: runtimes.clone(),
            limits: limits.clone(),
        });
        let refused = Arc::new(RefusedRequests::new(store.clone(), lookahead.clone()));
        let jobs = Arc::new(ActiveJobs::default());
        let following = Arc::new(Following { store: store.clone(), jobs: jobs.clone() });
        let checks = Arc::new(Checks { store: store.clone() });
        let secrets = Arc::new(Secrets { store: store.clone(), key: settings.secret_key });
        let results = Arc::new(Results {
            store: store.clone(),
            refused: refused.clone(),
            lookahead: lookahead.clone(),
            parsing: parsing.clone(),
            limits: limits.clone(),
        });
        let judge =
            Arc::new(Judge::new(settings.judge.clone(), store.clone(), engine.clone(), tasks.clone(), metrics.clone()));
        let queries = Arc::new(TurnQueries { store: store.clone(), results: results.clone() });
        let runner = Arc::new(JobRunner {
            desks: Desks {
                store: store.clone(),
                queries: queries.clone(),
                parsing: parsing.clone(),
                judge: judge.clone(),
                metrics: metrics.clone(),
                max_wait: settings.tool_wait,
            },
            judge: judge.clone(),
            engine: engine.clone(),
            parsing: parsing.clone(),
            store: store.clone(),
            keys: keys.clone(),
            metrics: metrics.clone(),
            instance: instance.clone(),
        });
        let planner = Planner {
            settings: settings.clone(),
            backend: backend.name,
            store: store.clone(),
            refused: refused.clone(),
            runtimes: runtimes.clone(),
            secrets: secrets.clone(),
            source_rows: source_rows.clone(),
        };
        let sessions = Arc::new(Sessions::new(store.clone(), instance.clone()));
        let rebuilder = Arc::new(Rebuilder {
            store: store.clone(),
            engine: engine.clone(),
            secrets: secrets.clone(),
            metrics: metrics.clone(),
            max_idle: settings.notebook_idle,
        });
        let line = Arc::new(Line::new(store.clone(), following.clone(), tasks.clone(), instance.clone()));
        let file_sync = Arc::new(FileSync {
            store: store.clone(),
            engine: engine.clone(),
            sessions: sessions.clone(),
            line: line.clone(),
            judge,
            tasks: tasks.clone(),
            instance: instance.clone(),
        });
        let cells = Arc::new(CellRunner {
            jobs: runner.clone(),
            sessions: sessions.clone(),
            line,
            rebuilder: rebuilder.clone(),
            tasks: tasks.clone(),
        });
        let asides = AsideRunner { jobs: runner.clone(), rebuilder };
        let runners = Runners { jobs: runner.clone(), cells: cells.clone(), asides, tasks: TaskTracker::new() };
        let handover = Arc::new(Handover {
            cells,
            file_sync: file_sync.clone(),
            active: jobs.clone(),
            runtimes: runtimes.clone(),
            secrets: secrets.clone(),
            egress: settings.engine.egress.clone(),
            job_tasks: runners.tasks.clone(),
            draining: draining.clone(),
            woken: Default::default(),
        });
        let submissions =
            Arc::new(Submissions::new(planner, runners, checks.clone(), following.clone(), draining.clone()));
        let records = Arc::new(Records { store: store.clone(), following: following.clone() });
        let comparer = Arc::new(Comparer {
            store: store.clone(),
            engine: engine.clone(),
            runtimes: runtimes.clone(),
            limits: limits.heavy.clone(),
        });
        let environments = Arc::new(Environments {
            store: store.clone(),
            runtimes: runtimes.clone(),
            images: backend.images.clone(),
            tasks: tasks.clone(),
            instance: instance.clone(),
            max_image_use: Duration::from_secs_f64(limits.heavy.max_timeout_seconds) + settings.engine.pool.idle,
            science_image: settings.science_image.clone().into(),
            builds: Default::default(),
            changed: Default::default(),
        });

        // The parts that only work in the background.
        let (lease, url) = (settings.replica_lease, settings.advertise_url.clone());
        let replicas =
            Arc::new(Replicas { store: store.clone(), jobs: jobs.clone(), instance: instance.clone(), lease, url });
        let recovery = Arc::new(Recovery {
            store: store.clone(),
            engine: engine.clone(),
            runner,
            following: following.clone(),
            instance: instance.clone(),
        });
        let reaper = Arc::new(Reaper {
            store: store.clone(),
            launcher: backend.launcher.clone(),
            runtimes: runtimes.clone(),
            metrics: metrics.clone(),
            instance,
            lease,
        });
        let monitor = Arc::new(Monitor {
            store: store.clone(),
            backend: backend.clone(),
            engine: engine.clone(),
            runtimes: runtimes.clone(),
            environments: environments.clone(),
            metrics: metrics.clone(),
            assumed_cpus: settings.engine.pool.cpus,
            logged: Default::default(),
        });
        let retention = Arc::new(Retention { store: store.clone(), max_age: settings.retention });

        replicas.join().await?;
        match recovery.close_orphans().await {
            // Erasure needs a running service, and the loop closes them once there is room.
            Ok(()) | Err(StoreError::Full) => {}
            Err(error) => return Err(error),
        }
        tasks.spawn_loop("readiness", &monitor, Monitor::keep_ready);
        tasks.spawn_loop("environments", &environments, Environments::keep_current);
        tasks.spawn_loop("heartbeat", &replicas, Replicas::keep_beating);
        tasks.spawn_loop("relay", &replicas, Replicas::keep_relaying);
        tasks.spawn_loop("notebooks", &sessions, Sessions::keep_sweeping);
        tasks.spawn_loop("handover", &handover, Handover::keep_claiming);
        tasks.spawn_loop("recovery", &recovery, Recovery::keep_recovering);
        tasks.spawn_loop("reaper", &reaper, Reaper::keep_reaping);
        tasks.spawn_loop("retention", &retention, Retention::keep_erasing);
        tasks.spawn_loop("clean_up", &retention, Retention::keep_cleaning_up);
        tasks.spawn_loop("refused_posts", &refused, RefusedRequests::keep_catching_up);
        tasks.spawn_loop("rate_limits", &submissions, Submissions::keep_forgetting_rates);

        let access = Arc::new(Access::start(store.clone(), settings.administrator_key).await);
        let notebooks = Arc::new(Notebooks {
            store: store.clone(),
            sessions: sessions.clone(),
            jobs: jobs.clone(),
            records: records.clone(),
            runtimes: runtimes.clone(),
            secrets: secrets.clone(),
            egress: settings.engine.egress.clone(),
        });
        let workspaces = Arc::new(Workspaces { store: store.clone(), file_sync, limits: limits.clone() });
        let leases = Arc::new(Leases { store: store.clone(), notebooks: notebooks.clone(), access: access.clone() });
        let contexts = Arc::new(Contexts {
            notebooks: notebooks.clone(),
            workspaces: workspaces.clone(),
            store: store.clone(),
            turns: KeyLocks::new(),
        });
        if !settings.fronts.is_empty() {
            tasks.spawn_loop("leases", &leases, Leases::keep_ending);
        }

        Ok(Arc::new(Self {
            answers: Arc::new(Answers::new(refused.clone(), source_rows.clone(), keys.clone(), metrics.clone())),
            charts: Arc::new(Charts::new(
                store.clone(),
                engine.clone(),
                runtimes.clone(),
                records.clone(),
                &limits.standard,
            )),
            conversations: Arc::new(Conversations {
                store: store.clone(),
                refused: refused.clone(),
                lookahead: lookahead.clone(),
                jobs: jobs.clone(),
                pool: engine.pool.clone(),
                sessions: sessions.clone(),
                egress: settings.engine.egress.clone(),
            }),
            exports: Arc::new(Exports { store: store.clone(), records: records.clone(), tasks: tasks.clone() }),
            files: Arc::new(Files {
                store: store.clone(),
                spool_folder: settings.engine.spool_folder.clone(),
                max_bytes: limits.max_file_bytes(),
            }),
            health: Arc::new(Health {
                backend: backend.name,
                store: store.clone(),
                engine: engine.clone(),
                runtimes: runtimes.clone(),
                tasks: tasks.clone(),
                metrics: metrics.clone(),
                draining,
            }),
            jupyter_files: Arc::new(JupyterFiles { store: store.clone() }),
            output_pages: Arc::new(OutputPages { records: records.clone() }),
            receipts: Arc::new(Receipts { store: store.clone(), keys }),
            replays: Arc::new(Replays {
                settings: settings.clone(),
                store: store.clone(),
                submissions: submissions.clone(),
                comparer: comparer.clone(),
            }),
            reruns: Arc::new(Reruns {
                backend: backend.name,
                limits: limits.clone(),
                store: store.clone(),
                engine: engine.clone(),
                runtimes: runtimes.clone(),
                comparer,
            }),
            tool_answers: Arc::new(ToolAnswers { store: store.clone(), queries, jobs, metrics: metrics.clone() }),
            tool_calls: Arc::new(ToolCalls { store: store.clone(), parsing: parsing.clone() }),
            tools: Arc::new(Tools {
                settings: settings.clone(),
                store: store.clone(),
                runtimes,
                checks: checks.clone(),
            }),
            settings,
            metrics,
            access,
            checks,
            contexts,
            environments,
            following,
            handover,
            leases,
            notebooks,
            parsing,
            records,
            refused,
            results,
            secrets,
            source_rows,
            submissions,
            workspaces,
            store,
            engine,
            replicas,
            tasks,
        }))
    }

    /// Refuses new jobs, and waits for those already accepted.
    pub async fn drain(&self) {
        self.engine.pool.close();
        self.submissions.drain().await;
    }

    /// Interrupts the jobs that remain, and removes every sandbox.
    pub async fn stop(&self) {
        self.tasks.stop();
        let ended = async {
            self.drain().await;
            self.tasks.wait().await;
            self.refused.catch_up_before_exit().await;
            self.replicas.leave().await;
        };
        if tokio::time::timeout(Duration::from_secs(25), ended).await.is_err() {
            tracing::warn!("some clean-up did not finish; the next start will do it");
        }
    }

    /// After `stop`, once no request is left.
    pub async fn close(&self) {
        let _ = tokio::time::timeout(Duration::from_secs(5), self.store.close()).await;
    }
}
