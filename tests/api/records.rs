//! What is recorded, how it is found again, and idempotent retries.

use serde_json::{Value, json};
use tallybox::domain::hash::Sha256;

use crate::test_app::{TestApp, path_of, text};

suite!(sqlite postgres: [
    the_reply_is_the_stored_record_and_its_hashes_follow_the_documented_manifests,
    executions_are_found_by_each_filter_a_page_at_a_time,
    concurrent_retries_with_one_key_run_once,
    an_edit_inherits_its_inputs_however_far_the_conversation_has_moved,
]);

async fn the_reply_is_the_stored_record_and_its_hashes_follow_the_documented_manifests(app: &TestApp) {
    let reply = app.post_raw("/exec", r#"{"code": "print('é')\nsum(data)", "data": [1, 2], "seed": 5}"#).await;
    let record = reply.expect(200);
    assert_eq!(app.get(&path_of(&record)).await.bytes, reply.bytes);
    let manifest = |kind: &str, parts: &[(&str, &str)]| {
        let lines: String = parts.iter().map(|(name, content)| format!("{}  {name}\n", Sha256::of(content))).collect();
        Sha256::of(format!("# tallybox {kind} manifest 1\n{lines}"))
    };
    let outcome = "exit_code=0\nkind=\ntype=\nline=\nmessage=\n";
    let result =
        manifest("result", &[("outcome.txt", outcome), ("result.json", "3"), ("stderr", ""), ("stdout", "é\n")]);
    let data = manifest("data", &[("data.json", "[1, 2]")]);
    assert_eq!(
        record["hashes"],
        json!({ "code": Sha256::of("print('é')\nsum(data)"), "data": data, "result": result, "version": 1 })
    );
    assert_eq!((&record["seed"], &record["backend"]), (&json!(5), &json!("process")));
    assert!(
        text(&record["environment"]["python"]).starts_with("3.")
            && record["metrics"]["peak_rss_bytes"].as_u64() > Some(1 << 20)
    );

    let [first, second] = [app.run("pass").await, app.run("pass").await];
    assert!(first["hashes"]["data"].is_null() && first.get("result").is_none());
    assert_ne!(first["seed"], second["seed"]);
}

async fn executions_are_found_by_each_filter_a_page_at_a_time(app: &TestApp) {
    app.rows("q", json!([1])).await;
    let a = app.exec(json!({ "code": "1", "conversation_id": "c", "labels": { "user": "a=b", "app": "x" } })).await;
    let b = app.exec(json!({ "code": "1/0", "labels": { "app": "x" } })).await;
    let c = app.exec(json!({ "code": "print('x' * 39_000)", "edited_from": a["id"] })).await;
    let ids =
        |page: &Value| page["items"].as_array().unwrap().iter().map(|record| record["id"].clone()).collect::<Vec<_>>();
    for (query, wanted) in [
        (String::new(), vec![&c, &b, &a]),
        ("conversation_id=c".into(), vec![&c, &a]),
        ("conversation_id=other".into(), vec![]),
        ("status=failed".into(), vec![&b]),
        ("conversation_id=c&status=succeeded&label=app=x".into(), vec![&a]),
        ("label=app=x".into(), vec![&b, &a]),
        ("label=app=x&label=user=a=b".into(), vec![&a]),
        (format!("hash={}", text(&b["hashes"]["code"])), vec![&b]),
        (format!("hash={}", text(&a["hashes"]["data"])), vec![&c, &a]),
        (format!("hash={}", text(&c["hashes"]["result"])), vec![&c]),
        (format!("edited_from={}", text(&a["id"])), vec![&c]),
        (format!("since={}&until={}", text(&b["created_at"]), text(&c["created_at"])), vec![&b]),
    ] {
        let found = ids(&app.get(&format!("/v1/executions?{query}")).await.expect(200));
        assert_eq!(found, wanted.iter().map(|record| record["id"].clone()).collect::<Vec<_>>(), "{query}");
    }
    let first = app.get("/v1/executions?limit=2").await.expect(200);
    app.run("2").await;
    let second = app.get(&format!("/v1/executions?limit=2&cursor={}", text(&first["next_cursor"]))).await.expect(200);
    assert_eq!((ids(&second), &second["next_cursor"], &first["items"][0]), (vec![a["id"].clone()], &Value::Null, &c));
    assert!(app.get("/v1/executions?colour=red").await.refused(422, "invalid_request").contains("colour"));
}

async fn concurrent_retries_with_one_key_run_once(app: &TestApp) {
    let (key, body) = (("idempotency-key", "k"), json!({ "code": "import uuid\nuuid.uuid4().hex" }));
    let replies = futures_util::future::join_all((0..8).map(|_| app.exec_with(key, body.clone()))).await;
    let first = replies[0].expect(200);
    assert!(first["status"] == "succeeded" && replies.iter().all(|reply| reply.expect(200) == first));
    assert_eq!(app.exec_with(key, body.clone()).await.expect(200), first);
    app.exec_with(key, json!({ "code": "2" })).await.refused(409, "conflict");

    let in_conversation = json!({ "code": "2", "conversation_id": "c", "require_data": false });
    assert_ne!(app.exec_with(key, in_conversation).await.expect(200)["id"], first["id"]);
    assert_ne!(app.tenant("other").await.exec_with(key, body).await.expect(200)["id"], first["id"]);
}

async fn an_edit_inherits_its_inputs_however_far_the_conversation_has_moved(app: &TestApp) {
    app.rows("q", json!([1, 2])).await;
    let file = app.upload("name=k.txt", "100").await;
    let parent = app.exec(json!({ "code": "1", "conversation_id": "c", "variables": { "n": 10 }, "files": [file], "profile": "heavy" })).await;
    app.delete(&format!("/v1/files/{file}")).await.expect(204);
    app.post_raw("/v1/conversations/c/turns", "").await.expect(201);
    app.rows("q", json!([5])).await;

    let code = "sum(data) + n + int(open('k.txt').read())";
    let child = app.exec(json!({ "code": code, "edited_from": parent["id"] })).await;
    assert_eq!((&child["result"], &child["hashes"]["data"]), (&json!(113), &parent["hashes"]["data"]));
    for field in ["seed", "profile", "conversation_id", "turn_id", "sources"] {
        assert_eq!(child[field], parent[field], "{field}");
    }
    assert!(text(&child["text"]).contains("moved on"));
    let turn = &app.get("/v1/conversations/c").await.expect(200)["current_turn"];
    app.post("/v1/exec", json!({ "code": code, "edited_from": parent["id"], "conversation_id": "c", "turn_id": turn }))
        .await
        .refused(409, "stale_turn");
    let grandchild =
        app.exec(json!({ "code": code, "edited_from": child["id"], "data_ref": "q", "variables": { "n": 0 } })).await;
    assert_eq!(grandchild["result"], 105);
    let lineage = app.get(&format!("{}/lineage", path_of(&child))).await.expect(200);
    assert_eq!((&lineage["ancestors"], &lineage["children"]), (&json!([parent["id"]]), &json!([grandchild["id"]])));
}
