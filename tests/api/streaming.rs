//! Live output, the queue, and callers that leave.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

use crate::test_app::{Reply, TestApp, docker, text, until};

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

/// How stdout, stderr and progress interleave is not kept. Each keeps its own order, between the first and last event.
async fn a_stream_and_a_late_follower_get_the_same_events(app: &TestApp) {
    let code = "import os, sys, tallybox, time\nfor step, byte in enumerate('語\\n'.encode()):\n \
                os.write(1, bytes([byte])); print(step, file=sys.stderr); tallybox.progress(step, 4); time.sleep(0.1)\n7";
    let live = events(&app.exec_with(("accept", "text/event-stream"), json!({ "code": code })).await);
    let late = events(&app.get(&format!("/v1/executions/{}/events", text(&live[0].1["id"]))).await);
    assert_eq!((live.first(), live.last()), (late.first(), late.last()));
    for events in [live, late] {
        let [(first, _), between @ .., (last, record)] = &events[..] else { panic!("{events:?}") };
        assert_eq!((first.as_str(), last.as_str(), &record["result"]), ("started", "finished", &json!(7)));
        let of = |wanted: &'static str| between.iter().filter(move |(name, _)| name == wanted).map(|(_, data)| data);
        let printed = |stream| of(stream).map(|data| text(&data["text"])).collect::<String>();
        assert_eq!((printed("stdout"), printed("stderr")), ("語\n".into(), "0\n1\n2\n3\n".into()));
        let reports: Vec<_> = of("progress").map(|report| &report["fraction"]).collect();
        assert_eq!(json!(reports), json!([0.0, 0.25, 0.5, 0.75]));
        assert_eq!(between.len(), of("stdout").count() + of("stderr").count() + reports.len());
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
        let code = "import os, time\nprint('up')\nwhile not os.path.exists('/tmp/go'): time.sleep(0.02)";
        let running = async || {
            let listed = app.get("/v1/executions?status=running").await.expect(200);
            let id = listed["items"][0]["id"].as_str()?.to_owned();
            (app.get(&format!("/v1/executions/{id}")).await.expect(200)["stdout"] == "up\n").then_some(id)
        };
        let id = tokio::select! {
            _ = app.exec_with(header, json!({ "code": code, "timeout_seconds": 30 })) => panic!("it ended before it was seen"),
            id = until("the job to start", running) => id,
        };
        if status == "succeeded" {
            // A whole further job leaves a wrongful stop the time to arrive.
            let held = app.containers();
            app.run("1").await;
            assert_eq!(app.get(&format!("/v1/executions/{id}")).await.expect(200)["status"], "running");
            docker(&["exec", "--detach", &held[0], "python3", "-Sc", "open('/tmp/go', 'w')"]);
        }
        assert_eq!(app.ended(&format!("/v1/executions/{id}")).await["status"], status);
        until("its container to go", async || app.containers().is_empty().then_some(())).await;
    }
}

async fn a_full_queue_is_refused_and_waiting_is_not_charged_to_the_job(app: &TestApp) {
    let blocker = app.occupy(json!({})).await;
    let waiting = app.submit(json!({ "code": "data", "data": [1], "timeout_seconds": 4 })).await;
    let past_its_timeout = tokio::time::sleep(Duration::from_millis(4100));
    let abandoned = app.submit(json!({ "code": "2" })).await;
    let refused = app.post("/v1/exec", json!({ "code": "3" })).await;
    assert!(refused.refused(429, "overloaded").contains("TALLYBOX_MAX_QUEUED") && refused.header("retry-after") == "2");
    assert_eq!(app.get(&waiting).await.expect(200)["status"], "queued");
    assert_eq!(app.stop(&abandoned).await["status"], "stopped");

    past_its_timeout.await;
    assert_eq!(app.stop(&blocker).await["status"], "stopped");
    let record = app.ended(&waiting).await;
    assert!(record["result"] == json!([1]) && record["metrics"]["queue_ms"].as_u64() > Some(4000), "{record}");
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
