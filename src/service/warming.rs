//! Having a sandbox ready before its job: refilling the pool, and loading a turn's rows while the model is still writing.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    Service,
    dispatch::patience,
    plan::{Plan, row_inputs, rows_hash},
};
use crate::{
    domain::{Refusal, access::OwnerId, limits::Profile, record::Start, turn},
    sandbox::{self, Image, Preload, Sandbox, pool::Class},
};

/// Fewer rows than this parse in less time than a job would notice.
const WORTH_LOADING: u64 = 32 << 10;
/// A client that sends jobs back to back leaves no gap this long, so refilling never slows it down.
const QUIET: Duration = Duration::from_millis(40);
/// Jobs that have all run this long no longer hold up a refill on a free core.
const LONG_JOB: Duration = Duration::from_secs(2);
/// No model writes its next job this soon after the last.
const BACK_TO_BACK: Duration = Duration::from_millis(250);
/// This many jobs back to back are worth another container.
const STREAK: u32 = 8;
/// How long the engine may take over a sandbox that no job is waiting for.
const UNHURRIED: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Warming {
    refill: Notify,
    load: Notify,
    /// The tenants and conversations whose rows are to be loaded, newest last.
    to_load: Mutex<VecDeque<(String, String)>>,
    /// When a job last gave up its sandbox.
    last_release: Mutex<Option<std::time::Instant>>,
}

/// A sandbox in a job's hands.
pub(super) struct Lease {
    pub sandbox: Sandbox,
    pub start: Start,
    class: Class,
}

fn class_of(image: &Image, profile: Profile) -> Class {
    Class { image: image.id.clone(), profile }
}

impl Service {
    pub(super) async fn lease(self: &Arc<Self>, plan: &Plan) -> Result<Lease, Refusal> {
        let (started, class) = (std::time::Instant::now(), class_of(&plan.runtime.image, plan.record.profile));
        self.unqueue_load(&plan.tenant, plan.record.conversation_id.as_deref());
        let needs = match &plan.preload {
            Some(libraries) => Preload::covering(libraries),
            None if self.settings.reuse => Preload::for_code(&plan.record.code),
            None => Preload::Nothing,
        };
        // A replay has to find the same imports as its original did.
        let suits = |sandbox: &Sandbox| {
            if plan.preload.is_some() { sandbox.weight() == needs } else { sandbox.preload >= needs }
        };
        let waiting = self.pool.take(&class, plan.owner, rows_hash(&plan.inputs), &suits);
        let mut lease = match waiting {
            Some((sandbox, start)) => Lease { sandbox, start, class },
            None => self.cold_lease(plan).await?,
        };
        if let (Start::Reused, Some(owner)) = (lease.start, plan.owner) {
            self.lighten(&mut lease, plan, owner, needs);
        }
        self.metrics.phase("sandbox", started.elapsed());
        Ok(lease)
    }

    pub(super) async fn cold_lease(&self, plan: &Plan) -> Result<Lease, Refusal> {
        // Importing ahead only pays in a sandbox that will be kept.
        let keep = self.settings.reuse && plan.owner.is_some() && plan.preload.is_none();
        let preload =
            if keep { Preload::Everything } else { Preload::covering(plan.preload.as_deref().unwrap_or_default()) };
        let (image, profile) = (&plan.runtime.image, plan.record.profile);
        let patience = patience(plan.record.limits.values.timeout_seconds);
        let started = self.start_sandbox(image, profile, preload, keep, patience).await;
        let sandbox = started.map_err(super::readiness::unavailable)?;
        Ok(Lease { sandbox, start: Start::Cold, class: class_of(image, profile) })
    }

    /// Jobs that come back to back wait for each fork, which takes longer the more is imported. So a conversation that
    /// sends such jobs is given a further sandbox, with only what they need.
    fn lighten(
        self: &Arc<Self>,
        Lease { sandbox, class, .. }: &mut Lease,
        plan: &Plan,
        owner: OwnerId,
        needs: Preload,
    ) {
        let is_wasteful = sandbox.weight() > needs && sandbox.idle_since.elapsed() < BACK_TO_BACK;
        sandbox.streak = if is_wasteful { sandbox.streak + 1 } else { 0 };
        if sandbox.streak == STREAK {
            let (service, image, class) = (self.clone(), plan.runtime.image.clone(), class.clone());
            self.spawn(async move {
                if let Ok(light) = service.start_sandbox(&image, class.profile, needs, true, UNHURRIED).await {
                    service.pool.hold(class, owner, None, light);
                }
            });
        }
    }

    /// Destroys a job's sandbox, unless it can be kept for the conversation `keep_for`.
    pub(super) fn release(&self, lease: Option<Lease>, keep_for: Option<OwnerId>) {
        match (lease, keep_for.filter(|_| self.settings.reuse)) {
            (Some(lease), Some(owner)) => self.pool.hold(lease.class, owner, None, lease.sandbox),
            // Tearing it down takes more CPU than the reply does, so the reply goes first.
            (lease, _) => self.spawn(tokio::time::sleep(Duration::from_millis(5)).map(|()| drop(lease))),
        }
        *self.warming.last_release.lock() = Some(std::time::Instant::now());
        self.refill_soon();
    }

    pub(super) fn refill_soon(&self) {
        self.warming.refill.notify_one();
    }

    /// With anything to preload, it waits for that, so that no deadline pays for it. `patience` is for the engine.
    async fn start_sandbox(
        &self,
        image: &Image,
        profile: Profile,
        preload: Preload,
        reuse: bool,
        patience: Duration,
    ) -> Result<Sandbox, sandbox::Error> {
        let start = async {
            let starting = Sandbox::start(&*self.backend, image, self.settings.limits(profile), preload, reuse);
            let mut sandbox = tokio::time::timeout(patience, starting).await.map_err(|_| {
                sandbox::Error::Unavailable("No sandbox started in time. Check the engine, or restart it.".into())
            })??;
            if preload != Preload::Nothing {
                sandbox.ready().await?;
            }
            Ok(sandbox)
        };
        start.await.inspect_err(|error| {
            tracing::warn!(%error, "a sandbox did not start");
            self.metrics.engine_error("launch");
            self.doubt_executor();
        })
    }

    /// How many sandboxes may warm up now without taking a core from a job.
    fn spare_cores(&self) -> usize {
        let ((running, queued), cpus) = (self.admission.census(), self.settings.cpus);
        let since = |moment: Option<std::time::Instant>| moment.map_or(Duration::MAX, |moment| moment.elapsed());
        match (running, queued) {
            (0, 0) if since(*self.warming.last_release.lock()) >= QUIET => cpus.div_ceil(2),
            (1.., 0) if since(self.admission.last_start()) >= LONG_JOB => cpus.saturating_sub(running).div_ceil(2),
            _ => (cpus / 2).saturating_sub(running + queued + 1),
        }
    }

    pub(super) async fn keep_pool_full(self: Arc<Self>) {
        self.spawn(self.clone().keep_loading());
        let mut warming = FuturesUnordered::new();
        loop {
            let image =
                self.default_runtime().ok().filter(|_| !self.draining.is_cancelled()).map(|runtime| runtime.image);
            let missing = self.pool.tidy(image.as_ref().map(|image| class_of(image, Profile::Standard)).as_ref());
            let wanted = if image.is_some() { missing } else { 0 };
            let room = wanted.min(self.spare_cores()).saturating_sub(warming.len());
            for image in image.iter().cycle().take(room) {
                let (service, image) = (&self, image.clone());
                warming.push(async move {
                    let reuse = service.settings.reuse;
                    match service.start_sandbox(&image, Profile::Standard, Preload::Everything, reuse, UNHURRIED).await
                    {
                        Ok(sandbox) => service.pool.add_blank(class_of(&image, Profile::Standard), sandbox),
                        Err(_) => tokio::time::sleep(Duration::from_secs(5)).await,
                    }
                    service.warming.load.notify_one();
                });
            }
            let is_short = wanted > warming.len();
            tokio::select! {
                Some(()) = warming.next() => {}
                () = self.warming.refill.notified() => {}
                () = tokio::time::sleep(if is_short { QUIET } else { Duration::from_secs(1) }) => {}
            }
        }
    }

    /// Destroys what holds a conversation's old rows, and with `load` has its new ones loaded.
    pub(super) fn rows_changed(&self, tenant: &str, conversation: &str, owner: OwnerId, load: bool) {
        self.pool.outdate(owner);
        let mut queue = self.warming.to_load.lock();
        queue.retain(|queued| (&*queued.0, &*queued.1) != (tenant, conversation));
        queue.extend(load.then(|| (tenant.into(), conversation.into())));
        let excess = queue.len().saturating_sub(self.settings.pool.preload_slots);
        queue.drain(..excess);
        self.warming.load.notify_one();
    }

    fn unqueue_load(&self, tenant: &str, conversation: Option<&str>) {
        self.warming.to_load.lock().retain(|queued| (&*queued.0, Some(&*queued.1)) != (tenant, conversation));
    }

    async fn keep_loading(self: Arc<Self>) {
        loop {
            self.warming.load.notified().await;
            // Results of parallel queries arrive together, and each would outdate the one before.
            tokio::time::sleep(QUIET).await;
            let queued: Vec<_> = self.warming.to_load.lock().iter().rev().cloned().collect();
            for (tenant, conversation) in queued {
                self.load_ahead(&tenant, &conversation).await;
            }
        }
    }

    /// Whatever goes wrong here, the job only loads its rows itself. The sandbox is used only if their hash still
    /// matches at dispatch.
    async fn load_ahead(self: &Arc<Self>, tenant: &str, name: &str) -> Option<()> {
        let conversation = self.store.conversation(tenant, name).await.ok()??;
        let (runtime, defaults) = (self.default_runtime().ok()?, &conversation.defaults);
        let class = class_of(&runtime.image, defaults.profile.unwrap_or_default());
        let selection =
            turn::select(&conversation.turn.as_ref()?.results, None, true, self.settings.standard.rows_bytes);
        let inputs = selection.map(|selection| row_inputs(conversation.owner, &selection)).unwrap_or_default();
        let in_default = defaults.environment.as_ref().is_none_or(|name| *name == runtime.info.name);
        if !in_default || inputs.iter().map(|input| input.part.bytes).sum::<u64>() < WORTH_LOADING {
            self.unqueue_load(tenant, Some(name));
            return None;
        }
        // With no spare sandbox the conversation stays queued, and is tried again after the next refill.
        let mut sandbox = self.pool.take_spare(&class, conversation.owner)?;
        self.unqueue_load(tenant, Some(name));
        self.send_rows(&mut sandbox.to_guest, &inputs).await.ok()?;
        sandbox.to_guest.flush().await.ok()?;
        self.pool.outdate(conversation.owner);
        self.pool.hold(class, conversation.owner, rows_hash(&inputs), sandbox);
        self.refill_soon();
        Some(())
    }
}
