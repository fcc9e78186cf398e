//! What tenants share: the slots for jobs, and the memory for parsing.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};
use tallybox::{domain::hash::Sha256, service::Permit};

use crate::test_app::{Client, Reply, TestApp, config, until};

suite!(sqlite postgres: [
    a_tenant_that_runs_nothing_starts_while_another_holds_every_slot("--spare-running=1"),
    every_route_waits_for_its_own_tenants_parsing_and_for_no_other,
    a_post_that_waits_to_be_parsed_is_pending_and_stays_in_its_turn,
    bodies_and_rows_that_pass_through_files_stay_exact,
    a_body_of_very_many_values_is_refused_unless_they_are_rows_or_variables,
]);

const RESULTS: &str = "/v1/conversations/c/results";

#[test]
fn there_are_spare_slots_by_default_and_a_given_maximum_stays_the_maximum() {
    let slots = |flags: &[&str]| {
        let engine = config(flags)
            .service(tallybox::sandbox::Machine { cpus: 3, memory_bytes: None, ..tallybox::sandbox::Machine::local() })
            .unwrap()
            .engine;
        (engine.max_running, engine.spare_running)
    };
    assert_eq!(slots(&[]), (3, 4));
    assert_eq!(slots(&["--max-running=3"]), (3, 0));
    assert_eq!(slots(&["--max-running=3", "--spare-running=2"]), (3, 2));
}

async fn a_tenant_that_runs_nothing_starts_while_another_holds_every_slot(app: &TestApp) {
    let (flood, other, third) = (app.tenant("flood").await, app.tenant("other").await, app.tenant("third").await);
    let status = async |client: &Client, path: &str| client.get(path).await.expect(200)["status"].clone();
    let running = [flood.occupy(json!({})).await, flood.occupy(json!({})).await];
    let behind = flood.submit(json!({ "code": "1" })).await;
    assert_eq!(other.result(json!({ "code": "2" })).await, 2);

    let spare = other.occupy(json!({})).await;
    let waiting = third.submit(json!({ "code": "3" })).await;
    assert_eq!(status(&third, &waiting).await, "queued", "the spare slots are bounded too");
    other.stop(&spare).await;
    assert_eq!(third.ended(&waiting).await["result"], 3);
    assert_eq!(status(&flood, &behind).await, "queued");
    for path in running {
        assert_eq!(status(&flood, &path).await, "running");
    }
}

/// Takes all the memory for parsing that the administrator's tenant can have, as its largest file would.
async fn take_all_parsing(app: &TestApp) -> Permit {
    app.service().parsing.permit(&"default".into(), u64::MAX).await.unwrap()
}

async fn until_parsing_waits(app: &TestApp, count: usize) {
    let waiting = async || (app.metric(r#"tallybox_parses{state="queued"}"#).await == count as f64).then_some(());
    until(&format!("{count} to wait for parsing"), waiting).await;
}

async fn post_file(client: &Client, call: &str, media_type: &str, body: impl Into<reqwest::Body>) -> Reply {
    let request = client.request(Method::POST, &format!("{RESULTS}?tool_call_id={call}"));
    Reply::of(request.header("content-type", media_type).body(body)).await
}

/// One request of each kind that has something to parse. Returns their statuses.
async fn parse_in_every_way(client: &Client) -> [u16; 9] {
    let long = "x".repeat(50_000);
    let ping = json!({ "jsonrpc": "2.0", "id": 1, "method": "ping", "params": { "_meta": { "note": long } } });
    let mcp = client.request(Method::POST, "/mcp").header("accept", "application/json, text/event-stream").json(&ping);
    let replies = tokio::join!(
        post_file(client, "csv", "text/csv", "a\n1"),
        post_file(client, "lines", "application/x-ndjson", r#"{"a": 1}"#),
        client.post(RESULTS, json!({ "tool_call_id": "json", "data": [long] })),
        client.post("/v1/conversations/d/turns", json!({ "question": long })),
        client.put("/v1/conversations/e", json!({ "defaults": { "variables": { "long": long } } })),
        client.post("/v1/exec", json!({ "code": "1", "data": [long] })),
        client.post("/v1/exec", json!({ "code": "'x' * 50_000" })),
        client.post("/v1/checks/absent/run", json!({ "data": [long] })),
        Reply::of(mcp),
    );
    <[Reply; 9]>::from(replies).map(|reply| reply.status)
}

async fn every_route_waits_for_its_own_tenants_parsing_and_for_no_other(app: &TestApp) {
    let (other, taken) = (app.tenant("other").await, take_all_parsing(app).await);
    let meanwhile = async {
        until_parsing_waits(app, 9).await;
        assert_eq!(app.result(json!({ "code": "data", "data": [1] })).await, json!([1]), "small JSON never waits");
        let statuses = parse_in_every_way(&other).await;
        until_parsing_waits(app, 9).await;
        drop(taken);
        statuses
    };
    let (own, others) = tokio::join!(parse_in_every_way(app), meanwhile);
    assert_eq!([own, others], [[201, 201, 201, 201, 200, 200, 200, 404, 200]; 2]);
}

async fn a_post_that_waits_to_be_parsed_is_pending_and_stays_in_its_turn(app: &TestApp) {
    let job = json!({ "code": "data", "conversation_id": "c" });
    let rows = json!(["x".repeat(50_000)]);
    let bodies = [
        ("text/csv", "?tool_call_id=q", "a\n1".to_owned()),
        ("application/json", "", format!(r#"{{"tool_call_id": "q", "data": {rows}}}"#)),
        ("application/json", "", format!(r#"{{"data": {rows}, "tool_call_id": "q"}}"#)),
    ];
    for (media_type, query, body) in bodies {
        app.rows("older", json!([1])).await;
        let taken = take_all_parsing(app).await;
        let post = app.request(Method::POST, &format!("{RESULTS}{query}")).header("content-type", media_type);
        let meanwhile = async {
            until_parsing_waits(app, 1).await;
            let code = async || app.post("/v1/exec", job.clone()).await.text().contains("source_pending");
            until("the post to be pending", async || code().await.then_some(())).await;
            app.post("/v1/conversations/c/turns", json!({})).await.expect(201);
            drop(taken);
        };
        tokio::join!(Reply::of(post.body(body)), meanwhile).0.refused(409, "stale_turn");
        app.post("/v1/exec", job.clone()).await.refused(409, "no_source");
    }
}

async fn bodies_and_rows_that_pass_through_files_stay_exact(app: &TestApp) {
    let question = "How often? ".repeat(100) + "Why?";
    let surveys = (0..6).map(async |n| {
        let file = format!("{question}\n{}", format!("{n}\n").repeat(1_000));
        let posted = post_file(app, &format!("survey{n}"), "text/csv", file.clone()).await.expect(201);
        let rows = json!(vec![json!({ &question: n }); 1_000]);
        assert_eq!(posted["sha256"], json!(Sha256::of(rows.to_string())));
        assert_eq!((&posted["file_sha256"], &posted["row_count"]), (&json!(Sha256::of(file)), &json!(1_000)));
    });
    join_all(surveys).await;
    let total = format!("sum(row['{question}'] for row in data)");
    assert_eq!(app.result(json!({ "code": total, "conversation_id": "c", "data_ref": "survey5" })).await, 5_000);

    // It needs more memory than is first tried.
    assert_eq!(post_file(app, "narrow", "text/csv", "a\n".repeat(400_001)).await.expect(201)["row_count"], 400_000);

    let large = json!(["é".repeat(9 << 19), 7]);
    let post = json!({ "tool_call_id": "large", "data": large });
    assert_eq!(app.post(RESULTS, post.clone()).await.expect(201)["sha256"], json!(Sha256::of(large.to_string())));
    app.post_raw(RESULTS, format!("{post:#}")).await.expect(200);
    for source in [json!({ "conversation_id": "c", "data_ref": "large" }), json!({ "data": large })] {
        let mut job = source;
        job["code"] = "[data[0].count('é'), data[1]]".into();
        assert_eq!(app.result(job).await, json!([9 << 19, 7]));
    }
}

async fn a_body_of_very_many_values_is_refused_unless_they_are_rows_or_variables(app: &TestApp) {
    let many = json!(vec![""; 140_000]);
    let keys: Value = (0..140_000).map(|n| (format!("k{n}"), json!(0))).collect();
    for (method, path, body) in [
        (Method::POST, "/v1/exec", json!({ "code": "1", "files": many })),
        (Method::POST, "/v1/exec", json!({ "code": "1", "data_ref": many })),
        (Method::POST, RESULTS, keys.clone()),
        (Method::PUT, "/v1/conversations/c", json!({ "defaults": { "secrets": many } })),
        (Method::POST, "/mcp", json!({ "method": "ping", "params": { "data": vec![0; 5_000] } })),
    ] {
        assert!(Reply::of(app.request(method, path).json(&body)).await.refused(413, "too_large").contains("values"));
    }
    assert_eq!(app.result(json!({ "code": "len(data) + k9", "data": many, "variables": keys })).await, 140_000);
}
