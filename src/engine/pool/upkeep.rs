//! The pool's loop: observe, plan, act.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::time::Instant;

use super::{
    Pool, Rows,
    state::{Starting, State, Taken},
};
use crate::{
    domain::ids::ScopeId,
    engine::{
        exchange::send_rows,
        policy::{self, Action, Contents, Kind, Load, Observed, SandboxId},
        settings::Reuse,
        spec::rows_hash,
    },
    sandbox::{FailedStart, Preload},
};

impl Pool {
    pub(in crate::engine) async fn keep_ready(self: Arc<Self>) {
        // After a panic, the work that was under way is gone.
        self.state.lock().starting.clear();
        self.state.lock().loading.clear();
        let mut work = FuturesUnordered::new();
        loop {
            let (begun, pause) = self.act();
            work.extend(begun);
            tokio::select! {
                Some(()) = work.next() => {}
                () = self.changed.notified() => {}
                () = tokio::time::sleep(pause) => {}
            }
        }
    }

    /// Does what the policy says now. Returns the work that takes time, and when to look again.
    fn act(&self) -> (Vec<BoxFuture<'_, ()>>, Duration) {
        let mut state = self.state.lock();
        let now = Instant::now();
        let (mut begun, mut pause) = (Vec::new(), Duration::MAX);
        for action in policy::plan(&self.observe(&mut state, now), now) {
            match action {
                Action::Destroy(id) => drop(state.remove(id)),
                Action::SkipLoading(scope) => drop(state.take_rows(scope)),
                Action::StopExpecting(scope) => state.stop_expecting(scope),
                Action::Start(kind) => {
                    let id = state.new_id();
                    state.starting.push(Starting { id, kind: kind.clone(), claim: None });
                    begun.push(self.start_blank(id, kind).boxed());
                }
                Action::Load { scope, into } => {
                    if let Some(rows) = state.take_rows(scope)
                        && let Some(taken) = state.remove(into)
                    {
                        state.loading.push((scope, taken.kind.clone()));
                        begun.push(self.load(taken, scope, rows).boxed());
                    }
                }
                Action::Wait(time) => pause = time,
            }
        }
        (begun, pause)
    }

    fn observe(&self, state: &mut State, now: Instant) -> Observed {
        state.refresh();
        let (running, queued) = self.admission.counts();
        let unclaimed = state.starting.iter().filter(|each| each.claim.is_none());
        Observed {
            settings: self.settings,
            max_kept: self.max_kept,
            memory_bytes: self.settings.memory_bytes.min(self.admission.free_memory()),
            standing: self.standing_kind(state),
            starting: unclaimed.map(|each| each.kind.clone()).collect(),
            demands: state.demands.recent(self.settings.idle, now).to_vec(),
            expected: state.expected.iter().map(|(expected, _)| expected.clone()).collect(),
            waiting: state.waiting.iter().map(|(waiting, _)| waiting.clone()).collect(),
            loading: state.loading.clone(),
            load: Load { jobs: running + queued, ..state.load },
            last_failed_start: state.last_failed_start,
        }
    }

    async fn start_blank(&self, id: SandboxId, kind: Kind) {
        let began = Instant::now();
        let started = self.start(&kind, self.settings.reuse != Reuse::Never, policy::BACKGROUND_START).await;
        let mut state = self.state.lock();
        let started = started.map(|taken| unless_spoiled(&mut state, &kind, taken));
        let claim = state.starting.extract_if(.., |each| each.id == id).next().and_then(|starting| starting.claim);
        match started {
            Ok(Some(taken)) => {
                state.demands.note_start(&kind, began.elapsed(), taken.bytes());
                let unclaimed = match claim {
                    Some(claim) => claim.send(taken).err(),
                    None => Some(taken),
                };
                unclaimed.into_iter().for_each(|taken| state.add(taken, Contents::Blank));
            }
            Ok(None) => {}
            Err(failed) => self.note_failure(&mut state, &kind, failed),
        }
    }

    fn note_failure(&self, state: &mut State, kind: &Kind, failed: FailedStart) {
        let untried = kind.imports.keeping(|name| !Preload::is_well_known(name));
        if failed.was_launched && !untried.is_empty() {
            // One of them has crashed, hung or filled the memory, which is no reason to pause the others' refills.
            untried.libraries().for_each(|library| state.note_unavailable(&kind.class, library));
        } else {
            self.report(failed.error);
            state.last_failed_start = Some(Instant::now());
            // Its image may be gone. The standing sandboxes are tried again regardless.
            state.stop_wanting(|other| other == kind);
        }
    }

    /// Whatever goes wrong here, the job only loads its rows itself. The sandbox goes only to a job whose rows have the
    /// same hash, so rows that are outdated meanwhile are never used.
    async fn load(&self, mut taken: Taken, scope: ScopeId, rows: Rows) {
        taken.served.insert(scope);
        let (memory_bytes, to_guest) =
            (self.limits.of(taken.kind.class.profile).memory_bytes, &mut taken.sandbox.to_guest);
        let is_sent =
            send_rows(to_guest, &rows.parts, &rows.read, memory_bytes).await.is_ok() && to_guest.flush().await.is_ok();
        let mut state = self.state.lock();
        state.loading.retain(|(other, _)| *other != scope);
        if let Some(hash) = rows_hash(&rows.parts).filter(|_| is_sent) {
            state.destroy_loaded(scope);
            state.add(taken, Contents::Loaded(scope, hash));
        }
    }
}

/// Learns what a new sandbox did not import of `asked`. One that stopped at a further library is of no use: that import
/// may have left traces, and its name, which came from some tenant's code, is in the sandbox's memory.
fn unless_spoiled(state: &mut State, asked: &Kind, taken: Taken) -> Option<Taken> {
    let lacking = asked.imports.keeping(|name| !taken.kind.imports.libraries().any(|imported| imported == name));
    let (common, further) = (lacking.only_common(), lacking.only_further());
    let stopped_at = further.libraries().next();
    common.libraries().chain(stopped_at).for_each(|library| state.note_unavailable(&asked.class, library));
    stopped_at.is_none().then_some(taken)
}
