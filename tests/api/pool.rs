//! Sandboxes that wait: warm ones, ones with rows loaded ahead, and ones kept for a conversation.

use serde_json::{Value, json};

use crate::test_app::{TestApp, path_of, until};

suite!(docker bubblewrap: [
    a_warm_sandbox_serves_one_job_and_is_replaced("--pool-size=1", "--preload-slots=0"),
    rows_loaded_ahead_go_only_to_their_own_conversation_and_only_while_current("--pool-size=1", "--preload-slots=1"),
    a_slot_is_refilled_once_the_next_conversation_would_find_none("--pool-size=1", "--preload-slots=2"),
    unused_rows_are_destroyed_soon("--pool-size=1", "--preload-slots=1", "--hold-time=1s"),
    nothing_carries_over_in_a_kept_sandbox("--reuse=conversation"),
    a_timeout_a_stop_or_a_secret_retires_a_kept_sandbox("--reuse=conversation", "--secret-key=00000000000000000000000000000000000000000000000000000000000000aa"),
]);

mod science {
    use super::*;

    suite!(docker: [jobs_back_to_back_move_to_a_lighter_sandbox_and_still_replay_alike("--reuse=conversation", "--pool-size=1", "--preload-slots=0", "--default-environment=science")]);
}

async fn pool_has(app: &TestApp, state: &str, count: u8) {
    let series = format!(r#"tallybox_pool_sandboxes{{state="{state}"}}"#);
    until(&format!("{count} {state}"), async || (app.metric(&series).await == f64::from(count)).then_some(())).await;
}

fn many(value: u8) -> Value {
    json!(vec![json!({ "v": value }); 10_000])
}

async fn run_in(app: &TestApp, conversation: &str, code: &str) -> (Value, Value) {
    let record = app.exec(json!({ "code": code, "conversation_id": conversation, "require_data": false })).await;
    (record["metrics"]["start"].clone(), record["result"].clone())
}

async fn a_warm_sandbox_serves_one_job_and_is_replaced(app: &TestApp) {
    for _ in 0..2 {
        pool_has(app, "waiting", 1).await;
        let record =
            app.run("import os\nseen = os.path.exists('/tmp/mark')\nopen('/tmp/mark', 'w').close()\nseen").await;
        assert_eq!(
            (&record["metrics"]["start"], &record["result"], &record["preloaded"][0]),
            (&json!("warm"), &json!(false), &json!("stdlib"))
        );
    }
    pool_has(app, "waiting", 1).await;
    assert_eq!(
        app.exec(json!({ "code": "1", "profile": "heavy" })).await["metrics"]["start"],
        "cold",
        "it has other limits"
    );
}

async fn rows_loaded_ahead_go_only_to_their_own_conversation_and_only_while_current(app: &TestApp) {
    const SUM: &str = "sum(row['v'] for row in data)";
    app.rows("q1", many(1)).await;
    pool_has(app, "loaded", 1).await;
    assert!(app.metric(r#"tallybox_pool_sandboxes{state="waiting"}"#).await >= 1.0, "it took no job's sandbox");
    assert_eq!(run_in(app, "other", "'data' in globals()").await, (json!("warm"), json!(false)));
    assert_eq!(run_in(app, "c", SUM).await, (json!("loaded"), json!(10_000)));

    // Changed behind this replica's back, as another replica would, so that only the hash at dispatch can tell.
    app.rows("q2", many(2)).await;
    pool_has(app, "loaded", 1).await;
    app.sql("DELETE FROM results WHERE summary LIKE '%\"q2\"%'").await;
    let (start, sum) = run_in(app, "c", SUM).await;
    assert!(start != "loaded" && sum == 10_000, "{start} {sum}");

    app.delete("/v1/conversations/c").await.expect(204);
    assert_eq!(app.metric(r#"tallybox_pool_sandboxes{state="loaded"}"#).await, 0.0);
}

async fn a_slot_is_refilled_once_the_next_conversation_would_find_none(app: &TestApp) {
    pool_has(app, "waiting", 3).await;
    for (name, loaded) in [("a", 1), ("b", 2)] {
        let result = json!({ "tool_call_id": "q", "data": many(loaded) });
        app.post(&format!("/v1/conversations/{name}/results"), result).await.expect(201);
        pool_has(app, "loaded", loaded).await;
    }
    pool_has(app, "waiting", 2).await;
    for (name, value) in [("a", 1), ("b", 2)] {
        assert_eq!(run_in(app, name, "data[0]['v']").await, (json!("loaded"), json!(value)));
    }
    pool_has(app, "waiting", 3).await;
}

async fn unused_rows_are_destroyed_soon(app: &TestApp) {
    app.rows("q", many(1)).await;
    pool_has(app, "loaded", 1).await;
    pool_has(app, "loaded", 0).await;
}

async fn nothing_carries_over_in_a_kept_sandbox(app: &TestApp) {
    let litter = "import builtins, json, math, os, subprocess\nleft = builtins.left = math.pi = json.loads = os.environ['LEFT'] = 'x'\n\
                  for folder in ('/workspace', '/tmp', '/dev/shm', os.environ['HOME']): open(folder + '/left', 'w').close()\n\
                  subprocess.Popen(['sleep', '600'], start_new_session=True)\nos.chdir('/tmp')\nos.stat('/proc/1').st_ctime_ns";
    let look = "import builtins, glob, json, math, os\n\
                others = [p for p in os.listdir('/proc') if p.isdigit() and int(p) not in (1, os.getppid(), os.getpid())]\n\
                files = [path for folder in ('/workspace', '/tmp', '/dev/shm') for path in glob.glob(folder + '/**/left', recursive=True)]\n\
                ['left' in globals(), hasattr(builtins, 'left'), 'LEFT' in os.environ, math.pi > 3, json.loads('1'), os.getcwd(), files, others]";
    assert_eq!(run_in(app, "c", litter).await.0, "cold");
    assert_eq!(
        run_in(app, "c", look).await,
        (json!("reused"), json!([false, false, false, true, 1, "/workspace", [], []]))
    );
    assert_eq!(run_in(app, "other", "1").await.0, "cold");
    app.delete("/v1/conversations/c").await.expect(204);
    assert_eq!(run_in(app, "c", "1").await.0, "cold", "the same name is now another conversation");
}

async fn a_timeout_a_stop_or_a_secret_retires_a_kept_sandbox(app: &TestApp) {
    app.put("/v1/secrets/token", json!({ "value": "hush-hush" })).await.expect(200);
    app.put("/v1/conversations/c", json!({ "defaults": { "require_data": false } })).await.expect(200);
    let kept = async || app.metric(r#"tallybox_pool_sandboxes{state="kept"}"#).await;
    app.exec(json!({ "code": "1/0", "conversation_id": "c" })).await;
    assert_eq!(kept().await, 1.0, "an exception does not");
    app.exec(json!({ "code": "while True: pass", "conversation_id": "c", "timeout_seconds": 1 })).await;
    assert_eq!(kept().await, 0.0);
    app.exec(json!({ "code": "1", "conversation_id": "c", "secrets": ["token"] })).await;
    assert_eq!(kept().await, 0.0);
    app.stop(&app.occupy(json!({ "conversation_id": "c" })).await).await;
    assert_eq!(kept().await, 0.0);
}

async fn jobs_back_to_back_move_to_a_lighter_sandbox_and_still_replay_alike(app: &TestApp) {
    let job = |code: &str| json!({ "code": code, "conversation_id": "c", "require_data": false });
    let plain = job("import sys\n'pandas' in sys.modules");
    pool_has(app, "waiting", 1).await;
    let heavy = app.exec(plain.clone()).await;
    until("a lighter sandbox", async || (app.exec(plain.clone()).await["result"] == false).then_some(())).await;
    let light = app.exec(plain.clone()).await;
    assert_eq!(
        (&heavy["result"], &light["preloaded"], &light["metrics"]["start"]),
        (&json!(true), &json!(["stdlib"]), &json!("reused"))
    );
    assert_eq!(app.exec(job("import pandas, matplotlib")).await["preloaded"], heavy["preloaded"]);
    for record in [heavy, light] {
        assert_eq!(app.post_raw(&format!("{}/replay", path_of(&record)), "").await.expect(200)["verdict"], "identical");
    }
}
