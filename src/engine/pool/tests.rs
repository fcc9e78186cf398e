//! The pool's loop, on a fake launcher and a paused clock.

use futures_util::{StreamExt, stream};
use tokio::time::sleep;

use super::*;
use crate::{
    domain::{
        limits::Limits,
        part::{InputName, Part},
    },
    engine::{Reuse, spec::rows_hash},
    sandbox::fake::{ABSENT, FATAL, FakeLauncher, RESIDENT_BYTES, START_TIME, image},
};

const SCOPE: ScopeId = ScopeId(1);
const HOLD_TIME: Duration = Duration::from_secs(60);
const IDLE: Duration = Duration::from_secs(300);
const A_WHILE: Duration = Duration::from_secs(10);

/// A pool of two with one preload slot, on two cores.
fn running_pool() -> (Arc<Pool>, Arc<FakeLauncher>) {
    let settings = EngineSettings {
        max_notebooks: 0,
        limits: Profiles { standard: Limits::standard(), heavy: Limits::heavy() },
        pool: PoolSettings {
            size: 2,
            preload_slots: 1,
            memory_bytes: 1 << 30,
            idle: IDLE,
            hold_time: HOLD_TIME,
            reuse: Reuse::Never,
            cpus: 2,
        },
        max_running: 2,
        spare_running: 0,
        max_waiting: 0,
        holds_output_back: false,
        max_queued: 2,
        tenant_max_running: 2,
        egress: Default::default(),
        spool_folder: Default::default(),
    };
    let launcher = Arc::new(FakeLauncher::default());
    let pool = Arc::new(Pool::new(
        &settings,
        Arc::new(Starter::new(launcher.clone())),
        Admission::new(settings.capacity()),
        Metrics::default(),
    ));
    pool.set_default_image(Some(image("default")));
    tokio::spawn(pool.clone().keep_ready());
    (pool, launcher)
}

fn rows(digit: u8) -> Rows {
    let bytes = bytes::Bytes::from(vec![digit; 100_000]);
    let parts = vec![Part::of(InputName::InlineRows, &bytes)];
    Rows { parts, read: Arc::new(move |_| stream::iter([Ok(bytes.clone())]).boxed()) }
}

fn class() -> Class {
    Class { image: image("default"), profile: Profile::Standard }
}

fn job(code: &str) -> Wanted {
    let kind = Kind { class: class(), imports: Preload::for_code(code, false) };
    Wanted { kind, exactly: false, scope: Some(SCOPE), rows: None, owner: None }
}

async fn get(pool: &Pool, wanted: Wanted) -> (Taken, Start) {
    pool.get(wanted, Instant::now(), A_WHILE).await.unwrap()
}

async fn start_of_job(pool: &Pool, rows: &Rows) -> Start {
    get(pool, Wanted { rows: rows_hash(&rows.parts), ..job("") }).await.1
}

async fn preloaded_for(pool: &Pool, code: &str) -> String {
    get(pool, job(code)).await.0.sandbox.from_guest.preloaded().join(" ")
}

#[tokio::test(start_paused = true)]
async fn it_fills_and_replaces_sandboxes_that_die_or_are_taken() {
    let (pool, launcher) = running_pool();
    sleep(START_TIME * 3 / 2).await;
    assert_eq!((pool.counts().blank, pool.counts().starting, launcher.alive()), (2, 1, 3));
    sleep(A_WHILE).await;
    assert_eq!((pool.counts().blank, launcher.alive()), (3, 3));
    assert_eq!(pool.counts().bytes, 3 * (RESIDENT_BYTES + policy::SANDBOX_OVERHEAD_BYTES));

    launcher.launched.lock()[0].cancel();
    sleep(A_WHILE).await;
    assert_eq!((pool.counts().blank, launcher.alive(), launcher.launched.lock().len()), (3, 3, 4));

    assert_eq!(start_of_job(&pool, &rows(b'1')).await, Start::Warm);
    sleep(A_WHILE).await;
    assert_eq!((pool.counts().blank, launcher.alive()), (3, 3));
    assert_eq!(launcher.launched.lock().len(), 5);
}

#[tokio::test(start_paused = true)]
async fn it_learns_a_kind_forgets_it_when_idle_and_recalls_it_when_the_conversation_comes_back() {
    let (pool, launcher) = running_pool();
    sleep(A_WHILE).await;
    assert_eq!(preloaded_for(&pool, "import scipy").await, "stdlib numpy pandas matplotlib");
    sleep(A_WHILE).await;
    assert_eq!(preloaded_for(&pool, "import scipy").await, "stdlib numpy scipy");
    sleep(IDLE + A_WHILE).await;
    assert_eq!(launcher.alive(), 3);

    pool.expect(&"tenant".into(), SCOPE, class(), None);
    sleep(A_WHILE).await;
    assert_eq!(preloaded_for(&pool, "import scipy").await, "stdlib numpy scipy");
}

#[tokio::test(start_paused = true)]
async fn a_job_waits_for_a_sandbox_that_is_on_its_way_instead_of_starting_another() {
    let (pool, _launcher) = running_pool();
    sleep(START_TIME / 2).await;
    let began = Instant::now();
    let (taken, start) = get(&pool, job("import pandas, matplotlib")).await;
    assert_eq!((start, taken.kind.imports, began.elapsed()), (Start::Cold, Preload::all_common(), START_TIME / 2));
}

#[tokio::test(start_paused = true)]
async fn a_library_that_cannot_be_imported_ahead_is_tried_once_and_its_sandbox_goes_to_no_one() {
    for library in [ABSENT, FATAL] {
        let (pool, launcher) = running_pool();
        let failures = pool.start_failures();
        for _ in 0..2 {
            sleep(A_WHILE).await;
            assert_eq!(preloaded_for(&pool, &format!("import {library}")).await, "stdlib numpy pandas matplotlib");
        }
        sleep(A_WHILE).await;
        assert_eq!((launcher.alive(), launcher.launched.lock().len()), (3, 3 + 2 + 1));
        assert!(!failures.has_changed().unwrap());
    }
}

#[tokio::test(start_paused = true)]
async fn rows_are_loaded_where_their_own_conversation_is_likely_to_need_them() {
    let (pool, _launcher) = running_pool();
    sleep(A_WHILE).await;
    preloaded_for(&pool, "import scipy").await;
    for (scope, code) in [(ScopeId(2), "import pandas"), (SCOPE, "import scipy")] {
        sleep(A_WHILE).await;
        pool.expect(&"tenant".into(), scope, class(), Some(rows(b'1')));
        sleep(A_WHILE).await;
        let wanted = Wanted { scope: Some(scope), rows: rows_hash(&rows(b'1').parts), ..job(code) };
        assert_eq!(get(&pool, wanted).await.1, Start::Loaded, "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenants_sandbox_ends_with_any_conversation_that_it_served_and_with_age() {
    let (pool, _launcher) = running_pool();
    sleep(A_WHILE).await;
    let owner = Owner::Tenant("tenant".into());
    let begin = async |scope| {
        get(
            &pool,
            Wanted { scope: Some(ScopeId(scope)), owner: Some(owner.clone()), ..job("import pandas, matplotlib") },
        )
        .await
    };
    let end = |(taken, start)| {
        pool.job_ended(Some((owner.clone(), taken)));
        (start, pool.counts().kept)
    };
    assert_eq!([end(begin(1).await), end(begin(2).await)], [(Start::Warm, 1), (Start::Reused, 1)]);
    pool.forget(ScopeId(9));
    let running = begin(3).await;
    pool.forget(ScopeId(1));
    assert_eq!(end(running), (Start::Reused, 0));
    assert_eq!(end(begin(4).await), (Start::Warm, 1));
    pool.forget(ScopeId(4));
    assert_eq!(pool.counts().kept, 0);

    let long_job = begin(5).await;
    sleep(policy::TENANT_SANDBOX_LIFE - A_WHILE).await;
    assert_eq!(end(long_job).1, 1);
    sleep(A_WHILE).await;
    assert_eq!(begin(6).await.1, Start::Warm);
}

#[tokio::test(start_paused = true)]
async fn loaded_rows_serve_only_while_they_are_current_and_not_for_ever() {
    let (pool, _launcher) = running_pool();
    let load = async |digit| {
        pool.withdraw_rows(SCOPE);
        pool.expect(&"tenant".into(), SCOPE, class(), Some(rows(digit)));
        sleep(A_WHILE).await;
        assert_eq!(pool.counts().loaded, 1);
    };
    load(b'1').await;
    load(b'2').await;
    assert_eq!(start_of_job(&pool, &rows(b'1')).await, Start::Warm);
    assert_eq!(start_of_job(&pool, &rows(b'2')).await, Start::Loaded);

    load(b'3').await;
    sleep(HOLD_TIME).await;
    assert_eq!((pool.counts().blank, pool.counts().loaded), (3, 0));
    load(b'4').await;
    pool.forget(SCOPE);
    assert_eq!(pool.scopes(), []);
}

#[tokio::test(start_paused = true)]
async fn a_broken_backend_is_reported_and_tried_again_only_now_and_then() {
    let (pool, launcher) = running_pool();
    let failures = pool.start_failures();
    *launcher.is_broken.lock() = true;
    sleep(Duration::from_secs(12)).await;
    assert_eq!((launcher.launched.lock().len(), failures.has_changed().unwrap()), (2 * 3, true));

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
    assert_eq!((launcher.alive(), launcher.launched.lock().len()), (0, 3));
}
