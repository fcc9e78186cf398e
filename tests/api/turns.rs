//! Which rows a job gets, and when it is refused instead.

use futures_util::{StreamExt, stream};
use reqwest::Method;
use serde_json::{Value, json};

use crate::test_app::{Reply, TestApp, assert_has, until};

suite!(sqlite postgres: [
    rows_reach_python_exactly_as_sent,
    a_failed_empty_or_pending_latest_query_is_refused_even_when_an_older_one_has_rows,
    a_new_turn_hides_earlier_results_and_a_repair_does_not,
    parallel_queries_keep_their_call_order,
    a_rejected_post_counts_as_failed_until_it_is_corrected("--heavy-limits=rows_bytes=64KiB", "--standard-limits=rows_bytes=64KiB"),
    an_unreadable_post_is_not_hidden_by_a_parallel_query,
    a_repeated_result_is_accepted_only_if_equal,
    a_call_that_is_posted_again_with_another_outcome_loses_its_first_rows,
    a_failed_query_can_be_tried_again_under_its_id_and_is_then_the_latest,
    a_refused_start_of_a_turn_ends_the_turn_before,
    a_refused_repair_or_retry_leaves_the_turn_as_it_is,
    a_result_for_a_turn_that_never_started_ends_the_current_one,
    an_upload_is_pending_from_its_first_byte_and_stays_in_its_turn,
    a_stale_turn_is_refused_for_code_and_for_results,
    partial_and_left_out_sources_are_flagged("--standard-limits=rows_bytes=4KiB"),
    defaults_serve_a_caller_that_sends_only_code,
    failures_in_a_row_are_counted_within_the_turn,
    concurrent_posts_to_a_new_conversation_share_one_turn,
]);

const RESULTS: &str = "/v1/conversations/c/results";
const TURNS: &str = "/v1/conversations/c/turns";

async fn data(app: &TestApp) -> Reply {
    app.post("/v1/exec", json!({ "code": "data", "conversation_id": "c" })).await
}

async fn rows_reach_python_exactly_as_sent(app: &TestApp) {
    let rows =
        r#"[{"z": 1.0, "a": 123456789012345678901234567890, "t": "00420\u0000é", "f": 0.1000000000000000055511}]"#;
    let posted = app
        .post_raw(RESULTS, format!(r#"{{"tool_call_id": "q", "tool": "sql", "unit": 1e3, "data": {rows}}}"#))
        .await
        .expect(201);
    assert_eq!(posted["columns"][1], json!({ "name": "a", "type": "integer" }));
    let code = "import json\nprint(data)\nassert json.load(open('/workspace/data.json')) == {'data': data, 'results': results}\n\
                assert results[0].pop('data') == data\nresults[0]";
    let record = app.exec(json!({ "code": code, "conversation_id": "c" })).await;
    assert_eq!(record["stdout"], "[{'z': 1.0, 'a': 123456789012345678901234567890, 't': '00420\\x00é', 'f': 0.1}]\n");
    let meta = json!({ "row_count": 1, "truncated": false });
    assert_eq!(
        record["result"],
        json!({ "tool_call_id": "q", "tool": "sql", "status": "ok", "meta": meta, "assumptions": [], "source": null, "unit": 1000.0 })
    );
}

async fn a_failed_empty_or_pending_latest_query_is_refused_even_when_an_older_one_has_rows(app: &TestApp) {
    data(app).await.refused(409, "no_source");
    app.rows("old", json!([{ "v": 1 }])).await;
    for (post, code) in [
        (
            json!({ "tool_call_id": "a", "status": "error", "error": "no such table", "data": [{ "v": 2 }] }),
            "source_failed",
        ),
        (json!({ "tool_call_id": "b", "data": [] }), "source_empty"),
        (json!({ "tool_call_id": "c", "status": "pending" }), "source_pending"),
    ] {
        app.post(RESULTS, post).await.expect(201);
        let refusal = data(app).await;
        refusal.refused(409, code);
        assert_has(&refusal.expect(409)["text"], "was not run");
    }
    assert_eq!(
        app.result(json!({ "code": "data", "conversation_id": "c", "data_ref": "old" })).await,
        json!([{ "v": 1 }])
    );
    let unknown = app.post("/v1/exec", json!({ "code": "data", "conversation_id": "c", "data_ref": "nope" })).await;
    assert!(unknown.refused(409, "no_source").contains("old, a, b, c"));

    let code = "'data' in globals(), [r['tool_call_id'] for r in results]";
    let record = app.exec(json!({ "code": code, "conversation_id": "c", "require_data": false })).await;
    assert_eq!((&record["result"], &record["sources"]["missing"]), (&json!([false, ["old", "b"]]), &json!(["a", "c"])));
    assert_eq!(
        app.get("/v1/executions").await.expect(200)["items"].as_array().unwrap().len(),
        2,
        "a refusal is not a record"
    );
}

async fn a_new_turn_hides_earlier_results_and_a_repair_does_not(app: &TestApp) {
    app.post(TURNS, json!({ "id": "t1", "question": "Why\0?" })).await.expect(201);
    app.rows("q", json!([1])).await;
    assert_eq!(app.post(TURNS, json!({ "id": "r1", "kind": "repair" })).await.expect(200)["id"], "t1");
    for seen in ["t1", "r1"] {
        assert_eq!(app.post(TURNS, json!({ "id": seen })).await.expect(200)["id"], "t1");
    }
    assert_eq!(data(app).await.expect(200)["result"], json!([1]));

    app.post_raw(TURNS, "").await.expect(201);
    assert_eq!(app.post(TURNS, json!({ "id": "t1" })).await.expect(200)["current"], false);
    data(app).await.refused(409, "no_source");
    app.post("/v1/exec", json!({ "code": "data", "conversation_id": "c", "data_ref": "q" }))
        .await
        .refused(409, "no_source");
    app.rows("q", json!([2])).await;
    let turns = &app.get("/v1/conversations/c").await.expect(200)["turns"];
    assert_eq!(
        (&turns[0]["question"], &turns[0]["repairs"], &turns[1]["results"][0]["row_count"]),
        (&json!("Why\0?"), &json!(1), &json!(1))
    );
}

async fn parallel_queries_keep_their_call_order(app: &TestApp) {
    for id in ["first", "second"] {
        for status in [201, 200] {
            app.post(RESULTS, json!({ "tool_call_id": id, "status": "pending" })).await.expect(status);
        }
    }
    app.post_raw(RESULTS, r#"{"data": [NaN], "tool_call_id": "second"}"#).await.expect(400);
    app.rows("second", json!([2])).await;
    app.rows("first", json!([1])).await;
    let record = data(app).await.expect(200);
    assert_eq!((&record["result"], &record["sources"]["tool_call_ids"]), (&json!([2]), &json!(["first", "second"])));
}

async fn a_rejected_post_counts_as_failed_until_it_is_corrected(app: &TestApp) {
    app.rows("old", json!([0])).await;
    let huge = |bytes| format!(r#"{{"tool_call_id": "ID", "data": ["{}"]}}"#, "x".repeat(bytes));
    let posts = [
        (r#"{"tool_call_id": "ID", "rows": [1]}"#.into(), 422, "`rows`"),
        (r#"{"tool_call_id": "ID", "data": [1], "truncated": true}"#.into(), 422, "`truncated`"),
        (r#"{"tool_call_id": "ID", "data": [{"v": NaN}]}"#.into(), 400, "NaN"),
        (r#"{"tool_call_id": "ID"}"#.into(), 422, "`data`"),
        (r#"{"data": [1]}"#.into(), 422, "`tool_call_id`"),
        ("not JSON".into(), 400, "JSON"),
        (huge(70_000), 413, "64 KiB"),
        (huge(5_000_000), 413, "limit"),
    ];
    for (number, (body, status, cause)) in posts.into_iter().enumerate() {
        let id = format!("q{number}");
        let detail = app
            .post_raw(RESULTS, body.replace("ID", &id))
            .await
            .refused(status, if status == 413 { "too_large" } else { "invalid_request" });
        assert!(detail.contains(cause), "{detail}");
        data(app).await.refused(409, "source_failed");
        app.rows(&id, json!([number])).await;
    }
    let record = data(app).await.expect(200);
    assert_eq!((&record["result"], &record["sources"]["missing"]), (&json!([7]), &json!([])));

    app.post(&format!("{RESULTS}?tool_call_id=a%00"), json!({ "data": [1] })).await.expect(422);
    data(app).await.refused(409, "source_failed");
}

async fn an_unreadable_post_is_not_hidden_by_a_parallel_query(app: &TestApp) {
    app.post(RESULTS, json!({ "tool_call_id": "slow", "status": "pending" })).await.expect(201);
    app.post_raw(RESULTS, "{").await.expect(400);
    app.rows("slow", json!([1])).await;
    data(app).await.refused(409, "source_failed");
}

async fn a_repeated_result_is_accepted_only_if_equal(app: &TestApp) {
    let post = json!({ "tool_call_id": "q", "data": [{ "v": 1, "w": "a b" }] });
    app.post(RESULTS, post.clone()).await.expect(201);
    app.post(RESULTS, post.clone()).await.expect(200);
    app.post_raw(RESULTS, format!("{post:#}")).await.expect(200);
    for other in [
        json!({ "data": [{ "v": 1, "w": "ab" }] }),
        json!({ "status": "pending" }),
        json!({ "status": "partial", "data": post["data"] }),
    ] {
        app.post(&format!("{RESULTS}?tool_call_id=q"), other).await.refused(409, "conflict");
    }
    app.post(RESULTS, json!({ "tool_call_id": "q", "rows": [] })).await.expect(422);
    data(app).await.refused(409, "source_failed");
    app.post(RESULTS, post.clone()).await.expect(200);
    assert_eq!(data(app).await.expect(200)["result"], post["data"]);
}

async fn a_call_that_is_posted_again_with_another_outcome_loses_its_first_rows(app: &TestApp) {
    let with = |fields: Value| {
        let mut request = json!({ "code": "[r['tool_call_id'] for r in results]", "conversation_id": "c" });
        request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        app.post("/v1/exec", request)
    };
    let q = format!("{RESULTS}?tool_call_id=q");
    for other in
        [json!({ "status": "error" }), json!({ "status": "pending" }), json!({ "data": [] }), json!({ "data": [2] })]
    {
        app.post_raw(TURNS, "").await.expect(201);
        app.rows("q", json!([1])).await;
        app.rows("between", json!([0])).await;
        let first = with(json!({ "data_ref": "q" })).await.expect(200);

        assert!(app.post(&q, other).await.refused(409, "conflict").contains("new `tool_call_id`"));
        data(app).await.refused(409, "source_failed");
        with(json!({ "data_ref": "q" })).await.refused(409, "source_failed");
        let record = with(json!({ "data_ref": "between" })).await.expect(200);
        assert_eq!((&record["result"], &record["sources"]["missing"]), (&json!(["between"]), &json!(["q"])));
        assert_has(&with(json!({ "edited_from": first["id"] })).await.expect(200)["text"], "moved on");

        app.post(&q, json!({ "data": [1] })).await.expect(200);
        assert_eq!(data(app).await.expect(200)["result"], json!([1]), "the run that gave them again is the latest");
    }
}

async fn a_failed_query_can_be_tried_again_under_its_id_and_is_then_the_latest(app: &TestApp) {
    let post = |fields: Value| app.post("/v1/conversations/c/results?tool_call_id=q", fields);
    post(json!({ "status": "error", "error": "locked" })).await.expect(201);
    app.rows("between", json!([0])).await;
    post(json!({ "status": "error", "error": "locked" })).await.expect(200);
    assert_eq!(data(app).await.expect(200)["result"], json!([0]), "a repeat changes nothing");
    post(json!({ "status": "error", "error": "timed out" })).await.expect(201);
    assert!(data(app).await.refused(409, "source_failed").contains("timed out"));
    post(json!({ "status": "pending" })).await.expect(201);
    data(app).await.refused(409, "source_pending");
    post(json!({ "data": [1] })).await.expect(201);
    let record = data(app).await.expect(200);
    assert_eq!((&record["result"], &record["sources"]["missing"]), (&json!([1]), &json!([])));
}

async fn a_refused_start_of_a_turn_ends_the_turn_before(app: &TestApp) {
    let too_long = json!({ "id": "t", "question": "x".repeat(3 << 20) }).to_string();
    for (body, status) in [
        (r#"{"id": 2}"#, 422),
        (r#"{"id": ""}"#, 422),
        (r#"{"id": "t", "text": "Why?"}"#, 422),
        (r#"{"id": "t", "question": "Why \ud83d"}"#, 400),
        (r#"{"id": "t", "kind": "new"}"#, 422),
        ("Why?", 400),
        (&too_long, 413),
    ] {
        app.rows("q", json!([1])).await;
        assert_has(&app.post_raw(TURNS, body.to_owned()).await.expect(status)["detail"], "no longer used");
        data(app).await.refused(409, "no_source");
    }
    let turns = async || app.get("/v1/conversations/c").await.expect(200)["turns"].as_array().unwrap().len();
    let before = turns().await;
    app.post(TURNS, json!({ "id": 2 })).await.expect(422);
    assert_eq!(turns().await, before, "empty turns do not pile up");
    app.post(TURNS, json!({ "id": "t" })).await.expect(201);

    app.post("/v1/conversations/new/turns", json!({ "id": 2 })).await.expect(422);
    app.get("/v1/conversations/new").await.expect(404);
}

async fn a_refused_repair_or_retry_leaves_the_turn_as_it_is(app: &TestApp) {
    app.post(TURNS, json!({ "id": "t" })).await.expect(201);
    app.rows("q", json!([1])).await;
    let token = app.post("/v1/tokens", json!({ "conversation_id": "c" })).await.expect(201);
    app.client(token["token"].as_str()).post(TURNS, json!({ "id": 2 })).await.expect(403);
    for body in [json!({ "id": 2, "kind": "repair" }), json!({ "id": "t", "text": "Why?" })] {
        app.post(TURNS, body).await.expect(422);
    }
    assert_eq!(data(app).await.expect(200)["result"], json!([1]));
}

async fn a_result_for_a_turn_that_never_started_ends_the_current_one(app: &TestApp) {
    for (post, status) in [(json!({ "data": [2] }), 409), (json!({ "status": "pending" }), 409), (json!({}), 422)] {
        app.rows("old", json!([1])).await;
        app.post(&format!("{RESULTS}?tool_call_id=q&turn_id=lost"), post).await.expect(status);
        data(app).await.refused(409, "no_source");
    }
    app.rows("old", json!([1])).await;
    app.post(TURNS, json!({ "id": "again", "kind": "repair" })).await.expect(200);
    app.post(RESULTS, json!({ "tool_call_id": "q", "turn_id": "again", "data": [2] })).await.refused(409, "stale_turn");
    data(app).await.refused(409, "source_failed");
}

/// Begins to upload a CSV as the call `id`, and waits until that counts. The future sends the last line.
async fn begin_upload(app: &TestApp, id: &str) -> impl Future<Output = Reply> + use<> {
    let (finish, finished) = tokio::sync::oneshot::channel();
    let body = stream::iter([Ok("kg\n")]).chain(stream::once(finished));
    let request = app.request(Method::POST, &format!("{RESULTS}?tool_call_id={id}")).header("content-type", "text/csv");
    let reply = tokio::spawn(Reply::of(request.body(reqwest::Body::wrap_stream(body))));
    until("the upload to count", async || data(app).await.text().contains("source_pending").then_some(())).await;
    async {
        finish.send("70\n").unwrap();
        reply.await.unwrap()
    }
}

async fn an_upload_is_pending_from_its_first_byte_and_stays_in_its_turn(app: &TestApp) {
    app.rows("old", json!([1])).await;
    for status in [201, 200] {
        begin_upload(app, "file").await.await.expect(status);
        assert_eq!(data(app).await.expect(200)["result"], json!([{ "kg": 70 }]));
    }
    drop(begin_upload(app, "broken").await);
    until("the upload to fail", async || data(app).await.text().contains("source_failed").then_some(())).await;

    let late = begin_upload(app, "late").await;
    app.post_raw(TURNS, "").await.expect(201);
    late.await.refused(409, "stale_turn");
    data(app).await.refused(409, "no_source");
}

async fn a_stale_turn_is_refused_for_code_and_for_results(app: &TestApp) {
    for id in ["t1", "t2"] {
        app.post(TURNS, json!({ "id": id })).await.expect(201);
    }
    app.rows("q", json!([1])).await;
    app.post(RESULTS, json!({ "tool_call_id": "late", "turn_id": "t1", "data": [0] })).await.refused(409, "stale_turn");
    app.post(RESULTS, json!({ "tool_call_id": "late", "turn_id": "t1", "rows": [0] })).await.expect(422);
    app.post("/v1/exec", json!({ "code": "data", "conversation_id": "c", "turn_id": "t1" }))
        .await
        .refused(409, "stale_turn");
    assert_eq!(app.result(json!({ "code": "data", "conversation_id": "c", "turn_id": "t2" })).await, json!([1]));
}

async fn partial_and_left_out_sources_are_flagged(app: &TestApp) {
    let large = json!(["x".repeat(3000)]);
    app.rows("large", large.clone()).await;
    app.post(RESULTS, json!({ "tool_call_id": "some", "status": "partial", "data": [1] })).await.expect(201);
    app.post(RESULTS, json!({ "tool_call_id": "cut", "meta": { "truncated": true }, "data": large })).await.expect(201);
    let record = data(app).await.expect(200);
    assert_eq!(
        record["sources"],
        json!({ "tool_call_ids": ["some", "cut"], "data_ref": "cut", "missing": ["large"], "incomplete": true, "partial": ["some", "cut"], "left_out": ["large"] })
    );
    assert_has(&record["text"], "incomplete: some, cut");
    assert_has(&record["text"], "large did not fit");

    app.rows("huge", json!(["x".repeat(5000)])).await;
    assert!(data(app).await.refused(413, "too_large").contains("4 KiB"));
    app.result(json!({ "code": "1", "conversation_id": "c", "profile": "heavy" })).await;
}

async fn defaults_serve_a_caller_that_sends_only_code(app: &TestApp) {
    let file = app.upload("name=note.txt", "hello").await;
    let defaults = json!({ "profile": "heavy", "files": [file], "require_data": false, "labels": { "user_id": "u1", "app": "a" } });
    app.put("/v1/conversations/c", json!({ "defaults": defaults })).await.expect(200);
    let record =
        app.exec(json!({ "code": "open('note.txt').read()", "conversation_id": "c", "labels": { "app": "b" } })).await;
    assert_eq!((&record["result"], &record["limits"]["timeout_seconds"]), (&json!("hello"), &json!(120)));
    assert_eq!(record["labels"], json!({ "user_id": "u1", "app": "b" }));
    assert!(
        app.put("/v1/conversations/c", json!({ "defaults": { "profil": "x" } }))
            .await
            .refused(422, "invalid_request")
            .contains("profil")
    );
}

async fn failures_in_a_row_are_counted_within_the_turn(app: &TestApp) {
    let run = async |code: &str| -> Value {
        app.exec(json!({ "code": code, "conversation_id": "c", "require_data": false })).await
    };
    for (code, count) in [("1/0", 1), ("1/0", 2), ("1", 0), ("1/0", 1)] {
        let record = run(code).await;
        assert_eq!(record["consecutive_failures"], count);
        assert_eq!(record["text"].to_string().contains("rethink"), count == 2);
    }
    app.post_raw(TURNS, "").await.expect(201);
    assert_eq!(run("1/0").await["consecutive_failures"], 1);
}

async fn concurrent_posts_to_a_new_conversation_share_one_turn(app: &TestApp) {
    futures_util::future::join_all((0..12).map(async |n| app.rows(&format!("q{n}"), json!([n])).await)).await;
    assert_eq!(app.result(json!({ "code": "sum(r['data'][0] for r in results)", "conversation_id": "c" })).await, 66);
}
