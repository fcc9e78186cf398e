//! Live output, the queue, and callers that leave.

use reqwest::Method;
use serde_json::{Value, json};

use crate::test_app::{Reply, TestApp, text, until};

suite!(docker: [
    output_arrives_while_the_job_runs_and_a_follower_that_leaves_stops_nothing,
    a_caller_that_leaves_stops_its_job_unless_it_has_a_key,
]);
suite!(sqlite postgres: [
    a_stream_and_a_late_follower_get_the_same_events,
    a_stream_holds_output_beyond_what_is_kept_live,
    a_full_queue_is_refused_and_waiting_is_not_charged_to_the_job("--max-running=1", "--max-queued=2"),
    one_tenants_flood_does_not_starve_another("--max-running=1", "--max-queued=3"),
    a_tenant_over_its_rate_is_told_when_to_come_back("--tenant-rate=2"),
]);

fn events(reply: &Reply) -> Vec<(String, Value)> {
    assert_eq!(reply.header("content-type"), "text/event-stream");
    let event = |block: &str| {
        let (name, data) = block.strip_prefix("event: ")?.split_once("\ndata: ")?;
        Some((name.to_owned(), serde_json::from_str(data).unwrap()))
    };
    reply.text().split("\n\n").filter_map(event).collect()
}

async fn a_stream_and_a_late_follower_get_the_same_events(app: &TestApp) {
    let code = "import os, sys, tallybox, time\nfor byte in '語\\n'.encode(): os.write(1, bytes([byte])); time.sleep(0.02)\n\
                print('oh', file=sys.stderr)\ntallybox.progress('half', 0.5)\n7";
    let live = events(&app.exec_with(("accept", "text/event-stream"), json!({ "code": code })).await);
    let late = events(&app.get(&format!("/v1/executions/{}/events", text(&live[0].1["id"]))).await);
    for events in [live, late] {
        let joined = |wanted: &str| {
            events.iter().filter(|(name, _)| name == wanted).map(|(_, data)| text(&data["text"])).collect::<String>()
        };
        assert_eq!(
            (events[0].0.as_str(), joined("stdout"), joined("stderr")),
            ("started", "語\n".into(), "oh\n".into())
        );
        assert!(events.contains(&("progress".into(), json!({ "message": "half", "fraction": 0.5 }))));
        assert!(events.last().is_some_and(|(name, record)| name == "finished" && record["result"] == 7));
    }
}

async fn output_arrives_while_the_job_runs_and_a_follower_that_leaves_stops_nothing(app: &TestApp) {
    let path = app.occupy(json!({})).await;
    let (mut follower, mut seen) =
        (app.request(Method::GET, &format!("{path}/events")).send().await.unwrap(), String::new());
    while !seen.contains("up") {
        seen += &String::from_utf8_lossy(&follower.chunk().await.unwrap().unwrap());
    }
    drop(follower);
    app.run("pass").await;
    assert_eq!(app.get(&path).await.expect(200)["status"], "running");
    app.get(&format!("{path}/stdout")).await.refused(409, "conflict");
}

async fn a_caller_that_leaves_stops_its_job_unless_it_has_a_key(app: &TestApp) {
    for (header, status) in [
        (("accept", "*/*"), "stopped"),
        (("accept", "text/event-stream"), "stopped"),
        (("idempotency-key", "k"), "succeeded"),
    ] {
        let code = format!("import time\ntime.sleep({})", if status == "stopped" { 60 } else { 2 });
        let running = async || {
            app.get("/v1/executions?status=running").await.expect(200)["items"][0]["id"].as_str().map(String::from)
        };
        let id = tokio::select! {
            _ = app.exec_with(header, json!({ "code": code, "timeout_seconds": 30 })) => panic!("it ended before it was seen"),
            id = until("the job to start", running) => id,
        };
        assert_eq!(app.ended(&format!("/v1/executions/{id}")).await["status"], status);
        until("its container to go", async || app.containers().is_empty().then_some(())).await;
    }
}

async fn a_full_queue_is_refused_and_waiting_is_not_charged_to_the_job(app: &TestApp) {
    let blocker = app.submit(json!({ "code": "import time\ntime.sleep(2)" })).await;
    let waiting = app.submit(json!({ "code": "data", "data": [1], "timeout_seconds": 1 })).await;
    let abandoned = app.submit(json!({ "code": "2" })).await;
    let refused = app.post("/v1/exec", json!({ "code": "3" })).await;
    assert!(refused.refused(429, "overloaded").contains("TALLYBOX_MAX_QUEUED") && refused.header("retry-after") == "2");
    assert_eq!(app.get(&waiting).await.expect(200)["status"], "queued");
    assert_eq!(app.stop(&abandoned).await["status"], "stopped");

    assert_eq!(app.ended(&blocker).await["status"], "succeeded");
    let record = app.ended(&waiting).await;
    assert!(record["result"] == json!([1]) && record["metrics"]["queue_ms"].as_u64() > Some(0), "{record}");
}

async fn one_tenants_flood_does_not_starve_another(app: &TestApp) {
    let (flood, other) = (app.tenant("flood").await, app.tenant("other").await);
    let first = flood.occupy(json!({})).await;
    let slow = json!({ "code": "import time\ntime.sleep(60)", "timeout_seconds": 30 });
    let queued = [flood.submit(slow.clone()).await, flood.submit(slow.clone()).await, flood.submit(slow.clone()).await];
    flood.post("/v1/exec", slow).await.refused(429, "overloaded");
    let quick = other.submit(json!({ "code": "1" })).await;
    flood.stop(&first).await;
    assert_eq!(other.ended(&quick).await["status"], "succeeded");
    assert!(flood.get(&queued[0]).await.expect(200)["finished_at"].is_null());
}

async fn a_tenant_over_its_rate_is_told_when_to_come_back(app: &TestApp) {
    let job = json!({ "code": "1" });
    for _ in 0..2 {
        app.submit(job.clone()).await;
    }
    let refused = app.post("/v1/exec", job.clone()).await;
    assert!(refused.refused(429, "overloaded").contains("TALLYBOX_TENANT_RATE"));
    assert!((1..=31).contains(&refused.header("retry-after").parse::<u8>().unwrap()));
    app.tenant("other").await.exec(job).await;
}

async fn a_stream_holds_output_beyond_what_is_kept_live(app: &TestApp) {
    let reply = app.exec_with(("accept", "text/event-stream"), json!({ "code": "print('語' * 800_000, 'end')" })).await;
    let printed: String =
        events(&reply).iter().filter(|(name, _)| name == "stdout").map(|(_, data)| text(&data["text"])).collect();
    assert!(printed == "語".repeat(800_000) + " end\n");
}
