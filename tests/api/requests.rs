//! Bad requests, and the service's description of itself.

use futures_util::{StreamExt, stream};
use reqwest::{Body, Method};
use serde_json::json;

use crate::test_app::{Reply, TestApp, until};

suite!(sqlite: [
    a_bad_request_is_a_problem_that_names_its_cause,
    large_bodies_share_one_budget("--body-budget=1MiB"),
    a_body_that_has_begun_keeps_the_room_that_it_announced("--body-budget=1MiB"),
    a_disallowed_tool_is_refused_while_results_are_still_stored("--disallowed-tools=[other, python_exec]"),
    the_openapi_document_is_the_committed_one_and_its_page_needs_no_internet,
]);

async fn a_bad_request_is_a_problem_that_names_its_cause(app: &TestApp) {
    let deep = format!(r#"{{"code": "1", "data": {}}}"#, "[".repeat(100_000));
    let long = format!(r#"{{"code": "{}"}}"#, "#".repeat(2 << 20));
    let wide = format!(r#"{{"code": "1", "data": ["{}"]}}"#, "x".repeat(13 << 20));
    let huge = " ".repeat(51 << 20);
    for (body, status, code, cause) in [
        ("print(1)", 400, "invalid_request", "JSON object"),
        (r#"{"code": "1"} x"#, 400, "invalid_request", "trailing"),
        ("{}", 422, "invalid_request", "`code`"),
        (r#"{"code": "1", "timeout": 3}"#, 422, "invalid_request", "`timeout`"),
        (r#"{"code": "1", "seed": -1}"#, 422, "invalid_request", "`seed`"),
        (r#"{"code": "1", "profile": "big"}"#, 422, "invalid_request", "`profile`"),
        (r#"{"code": "1", "data": {}}"#, 422, "invalid_request", "`data`"),
        (r#"{"code": "1", "data": [1], "conversation_id": "c"}"#, 422, "invalid_request", "`conversation_id`"),
        (r#"{"code": "1", "data_ref": "q"}"#, 422, "invalid_request", "`conversation_id`"),
        (r#"{"code": "1", "variables": {"a b": 1}}"#, 422, "invalid_request", "`a b`"),
        (r#"{"code": "1", "variables": {"data": []}}"#, 422, "invalid_request", "`data`"),
        (r#"{"code": "1", "language": "r"}"#, 422, "language_not_executable", "python"),
        (r#"{"code": "1", "data": [ ]}"#, 409, "source_empty", "`data`"),
        (r#"{"code": "1", "environment": "nope"}"#, 404, "not_found", "base"),
        (r#"{"code": "1", "network": ["a.test"]}"#, 403, "forbidden", "TALLYBOX_EGRESS_ALLOW"),
        (r#"{"code": "1", "secrets": ["a"]}"#, 403, "forbidden", "TALLYBOX_SECRET_KEY"),
        (&deep, 422, "invalid_request", "nested"),
        (&long, 413, "too_large", "1 MiB"),
        (&wide, 413, "too_large", "12 MiB"),
        (&huge, 413, "too_large", "50 MiB"),
    ] {
        let reply = app.post_raw("/v1/exec", body.to_owned()).await;
        let detail = reply.refused(status, code);
        assert!(detail.contains(cause) && reply.expect(status)["text"].is_string(), "{detail}");
    }
    app.get("/v1/nothing").await.refused(404, "not_found");
    app.get("/v1/exec").await.refused(405, "invalid_request");
    for path in ["/v1/executions/%FF", "/v1/executions/a%00", "/v1/files?limit=many"] {
        app.get(path).await.refused(400, "invalid_request");
    }
}

async fn large_bodies_share_one_budget(app: &TestApp) {
    let post = |id: u8, bytes: usize| {
        app.post("/v1/conversations/c/results", json!({ "tool_call_id": id.to_string(), "data": ["x".repeat(bytes)] }))
    };
    assert!(post(0, 2 << 20).await.refused(429, "overloaded").contains("TALLYBOX_BODY_BUDGET"));
    app.post("/v1/exec", json!({ "code": "data", "conversation_id": "c" })).await.refused(409, "source_failed");
    for id in 0..3 {
        post(id, 700_000).await.expect(201);
    }
}

async fn a_body_that_has_begun_keeps_the_room_that_it_announced(app: &TestApp) {
    let (header, rows) = ("kg\n".to_owned(), "70\n".repeat(200_000));
    let request = app.request(Method::POST, "/v1/conversations/first/results?tool_call_id=q");
    let request = request.header("content-type", "text/csv").header("content-length", header.len() + rows.len());
    let (finish, finished) = tokio::sync::oneshot::channel();
    let body = Body::wrap_stream(stream::iter([Ok(header)]).chain(stream::once(finished)));
    let first = tokio::spawn(Reply::of(request.body(body)));
    let run = async || app.post("/v1/exec", json!({ "code": "data", "conversation_id": "first" })).await;
    until("the upload to count", async || run().await.text().contains("source_pending").then_some(())).await;

    let second = json!({ "tool_call_id": "q", "data": ["x".repeat(600_000)] });
    app.post("/v1/conversations/second/results", second).await.refused(429, "overloaded");
    finish.send(rows).unwrap();
    assert_eq!(first.await.unwrap().expect(201)["row_count"], 200_000);
}

async fn a_disallowed_tool_is_refused_while_results_are_still_stored(app: &TestApp) {
    app.rows("q", json!([1])).await;
    for path in ["/v1/exec", "/exec"] {
        app.post(path, json!({ "code": "1" })).await.refused(403, "tool_disabled");
    }
}

async fn the_openapi_document_is_the_committed_one_and_its_page_needs_no_internet(app: &TestApp) {
    let anyone = app.client(None);
    let is_current = anyone.get("/openapi.json").await.text() == include_str!("../../openapi/openapi.json");
    assert!(is_current, "run `cargo run -- openapi > openapi/openapi.json`");
    let page = anyone.get("/docs").await.text();
    let assets: Vec<_> = page.split('"').filter(|word| word.ends_with(".js") || word.ends_with(".css")).collect();
    assert!(assets.len() >= 3 && !page.contains("://") && page.contains(r#"<base href="docs/">"#));
    for asset in assets {
        assert_eq!(anyone.get(&format!("/docs/{asset}")).await.status, 200, "{asset}");
    }
    assert!(anyone.get("/docs/swagger-initializer.js").await.text().contains(r#""validatorUrl": "none""#));
}
