//! The pool's loop, on a fake launcher and a paused clock.

use futures_util::stream;
use tokio::time::sleep;

use super::*;
use crate::{
    domain::{limits::Limits, part::InputName},
    engine::PoolSettings,
    sandbox::fake::{FakeLauncher, START_TIME, image},
};

const SCOPE: ScopeId = ScopeId(1);
const HOLD_TIME: Duration = Duration::from_secs(60);
const A_WHILE: Duration = Duration::from_secs(10);

/// A pool of two with one preload slot, on two cores.
fn running_pool() -> (Arc<Pool>, Arc<FakeLauncher>) {
    let settings = EngineSettings {
        max_notebooks: 0,
        limits: Profiles { standard: Limits::standard(), heavy: Limits::heavy() },
        pool: PoolSettings { size: 2, preload_slots: 1, hold_time: HOLD_TIME, reuse: false, cpus: 2 },
        max_running: 2,
        spare_running: 0,
        max_queued: 2,
        tenant_max_running: 2,
        egress: Default::default(),
        spool_folder: Default::default(),
    };
    let launcher = Arc::new(FakeLauncher::default());
    let pool =
        Arc::new(Pool::new(&settings, launcher.clone(), Admission::new(settings.capacity()), Metrics::default()));
    pool.set_default_image(Some(image("default")));
    tokio::spawn(pool.clone().keep_ready());
    (pool, launcher)
}

fn rows(digit: u8) -> Rows {
    let bytes = bytes::Bytes::from(vec![digit; 100_000]);
    let parts = vec![Part::of(InputName::InlineRows, &bytes)];
    Rows {
        profile: Profile::Standard,
        memory_bytes: 1 << 29,
        parts,
        read: Arc::new(move |_| stream::iter([Ok(bytes.clone())]).boxed()),
    }
}

fn start_of_job(pool: &Pool, rows: &Rows) -> Option<Start> {
    let class = Class { image: image("default"), profile: Profile::Standard };
    let wanted =
        Wanted { class, scope: Some(SCOPE), rows: rows_hash(&rows.parts), imports: Preload::Nothing, exactly: false };
    pool.take(&wanted).map(|(_, start)| start)
}

#[tokio::test(start_paused = true)]
async fn it_fills_one_sandbox_at_a_time_and_replaces_those_that_die_or_are_taken() {
    let (pool, launcher) = running_pool();
    sleep(START_TIME * 3 / 2).await;
    assert_eq!((pool.counts().blank, launcher.alive()), (1, 2));
    sleep(A_WHILE).await;
    assert_eq!((pool.counts().blank, launcher.alive()), (3, 3));

    launcher.launched.lock()[0].cancel();
    sleep(A_WHILE).await;
    assert_eq!((pool.counts().blank, launcher.alive(), launcher.launched.lock().len()), (3, 3, 4));

    assert_eq!(start_of_job(&pool, &rows(b'1')), Some(Start::Warm));
    sleep(A_WHILE).await;
    assert_eq!((pool.counts().blank, launcher.alive()), (3, 3));
    assert_eq!(launcher.launched.lock().len(), 5);
}

#[tokio::test(start_paused = true)]
async fn loaded_rows_serve_only_while_they_are_current_and_not_for_ever() {
    let (pool, _launcher) = running_pool();
    let load = async |digit| {
        pool.rows_changed(SCOPE, Some(rows(digit)));
        sleep(A_WHILE).await;
        assert_eq!(pool.counts().loaded, 1);
    };
    load(b'1').await;
    load(b'2').await;
    assert_eq!(start_of_job(&pool, &rows(b'1')), Some(Start::Warm));
    assert_eq!(start_of_job(&pool, &rows(b'2')), Some(Start::Loaded));

    load(b'3').await;
    pool.forget(SCOPE);
    assert_eq!(pool.scopes(), []);
    load(b'4').await;
    sleep(HOLD_TIME).await;
    assert_eq!(pool.counts(), PoolCounts { blank: 3, loaded: 0, kept: 0 });
}

#[tokio::test(start_paused = true)]
async fn a_broken_backend_is_reported_and_tried_again_only_now_and_then() {
    let (pool, launcher) = running_pool();
    let failures = pool.start_failures();
    *launcher.is_broken.lock() = true;
    sleep(Duration::from_secs(12)).await;
    assert_eq!((launcher.launched.lock().len(), failures.has_changed().unwrap()), (3, true));

    *launcher.is_broken.lock() = false;
    sleep(A_WHILE).await;
    assert_eq!(pool.counts().blank, 3);
}

#[tokio::test(start_paused = true)]
async fn closing_it_destroys_even_a_sandbox_that_was_still_starting() {
    let (pool, launcher) = running_pool();
    sleep(START_TIME * 3 / 2).await;
    pool.close();
    pool.set_default_image(Some(image("default")));
    sleep(A_WHILE).await;
    assert_eq!((launcher.alive(), launcher.launched.lock().len()), (0, 2));
}
