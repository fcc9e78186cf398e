//! Tables' names, earlier results, and turns that have no query.

use reqwest::Method;
use serde_json::{Value, json};

use crate::test_app::{Reply, TestApp, assert_has, path_of, text};

suite!(sqlite postgres: [
    tables_are_named_in_order_or_as_asked_and_never_twice,
    an_earlier_result_is_given_only_by_name_and_is_never_data,
    naming_an_earlier_result_does_not_lift_the_refusal_of_this_turns_query,
    an_earlier_result_that_its_own_turn_would_refuse_is_refused,
    if_queried_runs_only_a_turn_without_any_query,
    one_default_changes_and_the_others_stay,
    a_turn_keeps_its_refusals_and_its_queries_arguments,
    declared_types_are_checked_and_hashed,
    the_tool_lists_results_in_order_and_offers_earlier_ones,
    only_tables_that_a_job_can_get_are_suggested,
    a_large_result_is_loaded_only_for_code_that_may_read_it,
]);

const CONVERSATION: &str = "/v1/conversations/c";
const RESULTS: &str = "/v1/conversations/c/results";

async fn next_turn(app: &TestApp) {
    app.post("/v1/conversations/c/turns", json!({})).await.expect(201);
}

async fn exec(app: &TestApp, mut fields: Value) -> Reply {
    fields["conversation_id"] = "c".into();
    fields["code"] = fields.get("code").cloned().unwrap_or("sorted(globals().keys() & {'data', 'df'})".into());
    app.post("/v1/exec", fields).await
}

async fn tables_are_named_in_order_or_as_asked_and_never_twice(app: &TestApp) {
    let post = async |id: &str, name: Option<&str>| {
        let query = name.map_or(String::new(), |name| format!("?table_name={name}"));
        app.post(&format!("{RESULTS}{query}"), json!({ "tool_call_id": id, "data": [{ "v": 1 }] })).await
    };
    assert_eq!(post("a", None).await.expect(201)["table_name"], "t1");
    assert_eq!(post("a", None).await.expect(200)["table_name"], "t1");
    assert_eq!(post("b", Some("Visits")).await.expect(201)["table_name"], "Visits");
    next_turn(app).await;
    assert_eq!(post("c", Some("t7")).await.expect(201)["table_name"], "t7");
    assert_eq!(post("d", None).await.expect(201)["table_name"], "t8");

    assert!(post("e", Some("visits")).await.refused(409, "conflict").contains("table_name"));
    exec(app, json!({})).await.refused(409, "source_failed");
    for name in ["2x", "select", "data", "a%22b"] {
        assert!(post("e", Some(name)).await.refused(422, "invalid_request").contains("table_name"));
    }
    let named = app.post(RESULTS, json!({ "tool_call_id": "e", "table_name": "labs", "data": [1] })).await;
    assert_eq!(named.expect(201)["table_name"], "labs");
}

async fn an_earlier_result_is_given_only_by_name_and_is_never_data(app: &TestApp) {
    app.rows("old", json!([{ "kg": 70 }])).await;
    next_turn(app).await;
    exec(app, json!({})).await.refused(409, "no_source");
    exec(app, json!({ "earlier": [] })).await.refused(409, "no_source");
    assert!(exec(app, json!({ "earlier": ["t9"] })).await.refused(409, "no_source").contains("t1"));

    let record = exec(app, json!({ "earlier": ["T1", "t1"] })).await.expect(200);
    assert_eq!((&record["result"], &record["sources"]["earlier"]), (&json!([]), &json!(["t1"])));
    assert_eq!((&record["sources"]["data_ref"], &record["sources"]["tool_call_ids"]), (&Value::Null, &json!([])));
    assert_has(&record["text"], "Given from earlier turns, and not queried again: t1");
    assert_ne!(
        record["hashes"]["data"],
        exec(app, json!({ "require_data": false })).await.expect(200)["hashes"]["data"]
    );

    app.rows("new", json!([{ "kg": 80 }])).await;
    let both = exec(app, json!({ "earlier": ["t1"], "code": "data, len(results)" })).await.expect(200);
    assert_eq!(both["result"], json!([[{ "kg": 80 }], 1]));
    let again = app.post(&format!("{}/replay", path_of(&record)), json!({})).await.expect(200);
    assert_eq!(again["verdict"], "identical");
    let edit = app.exec(json!({ "edited_from": both["id"], "code": "data" })).await;
    assert_eq!((&edit["sources"]["earlier"], &edit["hashes"]["data"]), (&json!(["t1"]), &both["hashes"]["data"]));

    let other = json!({ "code": "1", "conversation_id": "other", "earlier": ["t1"], "require_data": false });
    app.post("/v1/exec", other).await.refused(409, "no_source");
    app.post("/v1/exec", json!({ "code": "1", "earlier": ["t1"] })).await.refused(422, "invalid_request");
}

/// Each way in which a query has no usable rows, and the refusal for it.
fn unusable() -> [(Value, &'static str); 3] {
    [
        (json!({ "tool_call_id": "p", "status": "pending" }), "source_pending"),
        (json!({ "tool_call_id": "f", "status": "error", "error": "down" }), "source_failed"),
        (json!({ "tool_call_id": "e", "data": [] }), "source_empty"),
    ]
}

async fn naming_an_earlier_result_does_not_lift_the_refusal_of_this_turns_query(app: &TestApp) {
    app.rows("old", json!([1])).await;
    for (post, code) in unusable() {
        next_turn(app).await;
        app.post(RESULTS, post).await.expect(201);
        exec(app, json!({ "earlier": ["t1"] })).await.refused(409, code);
    }
}

async fn an_earlier_result_that_its_own_turn_would_refuse_is_refused(app: &TestApp) {
    app.rows("changed", json!([1])).await;
    app.post(RESULTS, json!({ "tool_call_id": "changed", "data": [2] })).await.refused(409, "conflict");
    app.rows("empty", json!([])).await;
    app.post(RESULTS, json!({ "tool_call_id": "part", "status": "partial", "data": [3] })).await.expect(201);
    next_turn(app).await;
    exec(app, json!({ "earlier": ["t1"] })).await.refused(409, "source_failed");
    exec(app, json!({ "earlier": ["t2"] })).await.refused(409, "source_empty");
    let record = exec(app, json!({ "earlier": ["t3"] })).await.expect(200);
    assert_eq!((&record["sources"]["incomplete"], &record["sources"]["partial"]), (&json!(true), &json!(["t3"])));
}

async fn if_queried_runs_only_a_turn_without_any_query(app: &TestApp) {
    let fields = || json!({ "require_data": "if_queried" });
    assert_eq!(exec(app, fields()).await.expect(200)["result"], json!([]));
    app.rows("old", json!([1])).await;
    assert_eq!(
        exec(app, json!({ "require_data": "if_queried", "code": "data" })).await.expect(200)["result"],
        json!([1])
    );
    next_turn(app).await;
    assert_eq!(exec(app, fields()).await.expect(200)["result"], json!([]));
    exec(app, json!({ "require_data": "if_queried", "data_ref": "old" })).await.refused(409, "no_source");
    for (post, code) in unusable() {
        app.post(RESULTS, post).await.expect(201);
        exec(app, fields()).await.refused(409, code);
    }
    assert!(exec(app, json!({ "require_data": "maybe" })).await.refused(422, "invalid_request").contains("if_queried"));
}

async fn one_default_changes_and_the_others_stay(app: &TestApp) {
    let change = async |defaults: Value| {
        Reply::of(app.request(Method::PATCH, CONVERSATION).json(&json!({ "defaults": defaults }))).await
    };
    app.put(CONVERSATION, json!({ "defaults": { "seed": 3, "variables": { "n": 1 } } })).await.expect(200);
    let (first, second) =
        tokio::join!(change(json!({ "require_data": "if_queried" })), change(json!({ "seed": null })));
    assert_eq!((first.status, second.status), (200, 200));
    assert!(change(json!({ "sead": 1 })).await.refused(422, "invalid_request").contains("sead"));
    let wanted = json!({ "variables": { "n": 1 }, "require_data": "if_queried" });
    assert_eq!(app.get(CONVERSATION).await.expect(200)["defaults"], wanted);
    assert_eq!(exec(app, json!({ "code": "n" })).await.expect(200)["result"], 1);
}

async fn a_turn_keeps_its_refusals_and_its_queries_arguments(app: &TestApp) {
    let arguments = json!({ "sql": "SELECT 1" });
    app.post(RESULTS, json!({ "tool_call_id": "q", "status": "pending", "arguments": arguments })).await.expect(201);
    for n in 0..25 {
        exec(app, json!({ "code": n.to_string() })).await.refused(409, "source_pending");
    }
    app.rows("q", json!([1])).await;
    let turn = &app.get(CONVERSATION).await.expect(200)["turns"][0];
    assert_eq!(turn["results"][0]["arguments"], arguments);
    let kept: Vec<_> = turn["refusals"].as_array().unwrap().iter().map(|refusal| text(&refusal["python"])).collect();
    assert_eq!(kept, Vec::from_iter((5..25).map(|n| n.to_string())));
    assert_eq!(turn["refusals"][0]["code"], "source_pending");

    let long = json!({ "tool_call_id": "long", "data": [1], "arguments": { "sql": "x".repeat(100_000) } });
    app.post(RESULTS, long).await.expect(201);
    let cut = &app.get(CONVERSATION).await.expect(200)["turns"][0]["results"][1]["arguments"];
    assert!(text(&cut["sql"]).len() < 17_000 && text(&cut["…"]).contains("longer"), "{cut}");
    app.delete(CONVERSATION).await.expect(204);
    let left = "SELECT CAST((SELECT count(*) FROM refusals) + (SELECT count(*) FROM table_names) AS TEXT)";
    crate::test_app::until("them to be erased", async || (app.sql(left).await == ["0"]).then_some(())).await;
}

async fn declared_types_are_checked_and_hashed(app: &TestApp) {
    let post = async |types: &str| {
        let rows = json!([{ "price": "0.10", "at": "2031-01-01T10:00:00+01:00" }, { "price": 2, "at": null }]);
        app.post(&format!("{RESULTS}?{types}"), json!({ "tool_call_id": "q", "data": rows })).await
    };
    assert!(post("types=price:integer").await.refused(422, "invalid_request").contains("row 1 has \"0.10\""));
    assert!(post("types=cost:decimal").await.refused(422, "invalid_request").contains("no row has that column"));
    assert_eq!(post("").await.expect(201)["frame_types"], json!({ "at": "datetime (UTC)" }));
    let plain = exec(app, json!({ "code": "data" })).await.expect(200);
    assert_eq!(post("types=price:decimal").await.expect(200)["columns"][0]["type"], "decimal");
    let typed = exec(app, json!({ "code": "data" })).await.expect(200);
    assert_eq!(typed["result"], plain["result"]);
    assert_ne!(typed["hashes"]["data"], plain["hashes"]["data"]);
}

async fn the_tool_lists_results_in_order_and_offers_earlier_ones(app: &TestApp) {
    let tool = async || {
        let tools = app.get("/v1/tools?format=anthropic&conversation_id=c").await.expect(200);
        tools.get("tools").unwrap_or(&tools)[0].clone()
    };
    app.rows("first", json!([{ "day": "2031-01-01" }])).await;
    app.rows("second", json!([{ "kg": 70.5 }])).await;
    let own = tool().await;
    let lines = "- \"first\": ok, 1 row; columns \"day\" date; table t1\n- \"second\": ok, 1 row; columns \"kg\" number; table t2";
    assert_has(&own["description"], lines);
    assert_eq!(own["input_schema"]["properties"]["earlier"]["type"], "array");
    next_turn(app).await;
    let later = tool().await;
    assert_has(&later["description"], "Tables of earlier turns, for `earlier`, newest first:\n- \"second\"");
    assert_eq!(later["input_schema"]["properties"]["earlier"]["type"], "array");
}

async fn only_tables_that_a_job_can_get_are_suggested(app: &TestApp) {
    for (id, rows) in [("good", json!([1])), ("empty", json!([])), ("replaced", json!([2]))] {
        app.rows(id, rows).await;
    }
    app.post(RESULTS, json!({ "tool_call_id": "replaced", "status": "error", "error": "lost" })).await;
    next_turn(app).await;
    for fields in [json!({}), json!({ "earlier": ["unknown"] })] {
        let detail = exec(app, fields).await.refused(409, "no_source");
        assert!(detail.ends_with("`earlier` can name: t1."), "{detail}");
    }
}

async fn a_large_result_is_loaded_only_for_code_that_may_read_it(app: &TestApp) {
    app.rows("large", json!(vec![json!({ "v": 1 }); 30_000])).await;
    app.rows("small", json!([{ "v": 2 }])).await;
    let alone = exec(app, json!({ "code": "data[0]['v']" })).await.expect(200);
    let both = exec(app, json!({ "code": "len(results[0]['data'])" })).await.expect(200);
    assert_eq!((&alone["result"], &alone["sources"]["withheld"]), (&json!(2), &json!(["results/1"])));
    assert_eq!((&both["result"], &both["hashes"]["data"]), (&json!(30_000), &alone["hashes"]["data"]));
    assert_eq!(app.post(&format!("{}/replay", path_of(&alone)), json!({})).await.expect(200)["verdict"], "identical");
}
