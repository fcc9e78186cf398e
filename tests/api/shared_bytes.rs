//! A tenant's bytes are stored once, counted against its quota, and kept exactly as long as something uses them.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use crate::test_app::{Client, Reply, TestApp, path_of, text, until};

suite!(sqlite postgres: [
    a_staged_file_is_stored_once_until_its_last_user_is_erased,
    tenants_share_no_bytes,
    rows_that_a_later_post_replaces_are_not_kept,
    storing_bytes_again_repairs_a_damaged_copy,
    equal_files_survive_being_uploaded_and_erased_at_once,
    a_large_conversation_is_erased_whole,
    a_large_file_is_written_and_erased_in_many_short_transactions,
    an_interrupted_erasure_and_an_interrupted_upload_are_cleaned_up,
    past_its_quota_a_tenant_can_only_read_and_erase("--tenant-storage=3MiB"),
    retention_keeps_a_file_while_jobs_stage_it("--retention=4s"),
]);

const MIB: usize = 1 << 20;

async fn number(app: &TestApp, sql: &'static str) -> usize {
    app.sql(sql).await.concat().parse().unwrap()
}

async fn stored_bytes(app: &TestApp) -> usize {
    number(app, "SELECT CAST(coalesce(sum(length(bytes)), 0) AS TEXT) FROM chunks").await
}

/// The running total that the quota uses equals a count of what is there.
async fn assert_total_is_exact(app: &TestApp) {
    let rows = "SELECT CAST(coalesce(sum(bytes), 0) AS TEXT) FROM ( \
        SELECT octet_length(record) AS bytes FROM executions WHERE running_on IS NULL \
        UNION ALL SELECT octet_length(receipt) FROM executions \
        UNION ALL SELECT octet_length(document || receipt) FROM answers \
        UNION ALL SELECT octet_length(summary || envelope) FROM results UNION ALL SELECT length(question) FROM turns \
        UNION ALL SELECT octet_length(defaults) - 2 FROM owners UNION ALL SELECT octet_length(document) FROM translations \
    ) AS sizes";
    let total = app.metric(r#"tallybox_storage_bytes{of="all_tenants"}"#).await as usize;
    assert_eq!(total, stored_bytes(app).await + number(app, rows).await);
}

async fn until_empty(app: &TestApp) {
    let rows = "SELECT CAST((SELECT count(*) FROM chunks) + (SELECT count(*) FROM blobs) + (SELECT count(*) FROM owners) \
                + (SELECT count(*) FROM released) + (SELECT count(*) FROM open_batches) AS TEXT)";
    until("everything to go", async || (number(app, rows).await == 0).then_some(())).await;
    assert_eq!(number(app, "SELECT CAST(count(*) AS TEXT) FROM tenants WHERE bytes <> 0").await, 0);
}

async fn size_in_a_job(client: &Client, file: &str, conversation: Option<&str>) -> Value {
    let code = "import os\nos.path.getsize('big')";
    client.exec(json!({ "code": code, "files": [file], "conversation_id": conversation, "require_data": false })).await
}

async fn verdict(client: &Client, record: &Value) -> Value {
    let replay = client.post_raw(&format!("{}/replay", path_of(record)), "").await.expect(200);
    client.delete(&path_of(&replay["execution"])).await.expect(204);
    replay["verdict"].clone()
}

async fn a_staged_file_is_stored_once_until_its_last_user_is_erased(app: &TestApp) {
    let file = app.upload("name=big", vec![7; 3 * MIB]).await;
    let twin = app.upload("name=big&conversation_id=b", vec![7; 3 * MIB]).await;
    let alone = size_in_a_job(app, &file, None).await;
    let in_a = size_in_a_job(app, &file, Some("a")).await;
    assert_eq!(size_in_a_job(app, &twin, Some("b")).await["result"], 3 * MIB);
    assert!((3 * MIB..3 * MIB + 1000).contains(&stored_bytes(app).await));
    assert_total_is_exact(app).await;

    for path in [format!("/v1/files/{file}"), "/v1/conversations/b".into(), path_of(&alone)] {
        app.delete(&path).await.expect(204);
        assert_eq!(verdict(app, &in_a).await, "identical", "after erasing {path}");
        assert_total_is_exact(app).await;
    }
    app.delete("/v1/conversations/a").await.expect(204);
    assert_eq!(stored_bytes(app).await, 0, "the bytes are gone before the reply");
    until_empty(app).await;
}

async fn tenants_share_no_bytes(app: &TestApp) {
    let other = app.tenant("other").await;
    let (mine, theirs) = (app.upload("name=a", "same").await, other.upload("name=a", "same").await);
    assert_eq!(stored_bytes(app).await, 8);
    app.delete(&format!("/v1/files/{mine}")).await.expect(204);
    assert_eq!((stored_bytes(app).await, other.get(&format!("/v1/files/{theirs}")).await.text()), (4, "same".into()));
}

async fn rows_that_a_later_post_replaces_are_not_kept(app: &TestApp) {
    for options in ["", "&null_values=1"] {
        let post = app.request(reqwest::Method::POST, &format!("/v1/conversations/c/results?tool_call_id=q{options}"));
        Reply::of(post.header("content-type", "text/csv").body("code\n1\n2\n")).await.expect(201);
    }
    let kept = app.get("/v1/conversations/c").await.expect(200)["turns"][0]["results"][0]["bytes"].clone();
    until("the first reading to go", async || (kept == stored_bytes(app).await).then_some(())).await;
    assert_total_is_exact(app).await;
}

async fn storing_bytes_again_repairs_a_damaged_copy(app: &TestApp) {
    let record = app.exec(json!({ "code": "data", "data": [1] })).await;
    app.sql(match app.variant {
        "sqlite" => "UPDATE chunks SET bytes = CAST('[7]' AS BLOB) WHERE bytes = CAST('[1]' AS BLOB)",
        _ => "UPDATE chunks SET bytes = '[7]' WHERE bytes = '[1]'",
    })
    .await;
    app.post_raw(&format!("{}/replay", path_of(&record)), "").await.refused(409, "hash_mismatch");
    app.rows("q", json!([1])).await;
    assert_eq!(app.result(json!({ "code": "data", "conversation_id": "c" })).await, json!([1]));
    assert_eq!(verdict(app, &record).await, "identical");
    assert_total_is_exact(app).await;
}

async fn equal_files_survive_being_uploaded_and_erased_at_once(app: &TestApp) {
    let churn = async |seed: u64| {
        let mut chance = StdRng::seed_from_u64(seed);
        for _ in 0..12 {
            let content = vec![chance.random_range(0..2); [10, MIB + 1][chance.random_range(0..2)]];
            let in_conversation = chance.random_bool(0.5);
            let query = if in_conversation { format!("name=a&conversation_id=c{seed}") } else { "name=a".into() };
            let file = format!("/v1/files/{}", app.upload(&query, content.clone()).await);
            assert!(app.get(&file).await.bytes == content);
            app.delete(&if in_conversation { format!("/v1/conversations/c{seed}") } else { file }).await.expect(204);
        }
    };
    futures_util::future::join_all((0..6).map(churn)).await;
    until_empty(app).await;
}

async fn a_large_file_is_written_and_erased_in_many_short_transactions(app: &TestApp) {
    let commits = async || app.metric(r#"tallybox_store_seconds_count{operation="write"}"#).await;
    let at_start = commits().await;
    app.upload("name=a&conversation_id=c", vec![1; 20 * MIB]).await;
    let after_upload = commits().await;
    app.delete("/v1/conversations/c").await.expect(204);
    assert!(after_upload - at_start > 20.0 && commits().await - after_upload > 20.0);
}

async fn a_large_conversation_is_erased_whole(app: &TestApp) {
    for number in 0..150 {
        app.post("/v1/conversations/c/turns", json!({ "question": "why?" })).await.expect(201);
        app.post("/v1/conversations/c/turns", json!({ "kind": "repair", "question": "ähm?" })).await.expect(200);
        app.post("/v1/conversations/c/results", json!({ "tool_call_id": "q", "status": "pending" })).await.expect(201);
        app.rows("q", json!([number])).await;
        app.upload("name=a&conversation_id=c", format!("file {number}")).await;
    }
    let code = "for n in range(15): open(f'out{n}', 'w').write(f'{n:<100000}')";
    let record = app.exec(json!({ "code": code, "conversation_id": "c" })).await;
    assert_eq!(record["files"].as_array().unwrap().len(), 15);
    for text in ["first", "the second"] {
        app.put(&format!("{}/translations/r", path_of(&record)), json!({ "code": text })).await.expect(200);
        app.put("/v1/conversations/c", json!({ "defaults": { "variables": { "x": text } } })).await.expect(200);
        app.post("/v1/conversations/c/answers", json!({ "text": text })).await.expect(201);
    }
    assert_total_is_exact(app).await;
    app.delete("/v1/conversations/c").await.expect(204);
    assert_eq!(stored_bytes(app).await, 0);
    until_empty(app).await;
}

async fn an_interrupted_erasure_and_an_interrupted_upload_are_cleaned_up(app: &TestApp) {
    app.rows("q", json!([1])).await;
    let record = app.exec(json!({ "code": "open('out', 'w').write('x')", "conversation_id": "c" })).await;
    let token = app.post("/v1/tokens", json!({ "conversation_id": "c" })).await.expect(201);
    // What a replica leaves that dies after the first transaction of each.
    for sql in [
        "INSERT INTO blobs (batch, sha256, tenant, size, state) VALUES (1, 'ab', 'gone', 5, 'writing')",
        "INSERT INTO chunks SELECT 1, 'gone', 'ab', 0, bytes FROM chunks LIMIT 1",
        "INSERT INTO tenants VALUES ('gone', 5)",
        "INSERT INTO open_batches VALUES (1, 'gone', 'a dead replica')",
        "UPDATE owners SET erased = 1, conversation = NULL",
    ] {
        app.sql(sql).await;
    }
    for path in [path_of(&record), format!("/v1/files/{}", text(&record["files"][0]["id"]))] {
        app.get(&path).await.refused(404, "not_found");
    }
    for list in ["/v1/executions", "/v1/files", "/v1/conversations"] {
        assert_eq!(app.get(list).await.expect(200)["items"], json!([]));
    }
    app.client(token["token"].as_str()).get("/v1/executions").await.expect(401);
    until_empty(app).await;
}

async fn past_its_quota_a_tenant_can_only_read_and_erase(app: &TestApp) {
    let other = app.tenant("other").await;
    app.rows("older", json!([1])).await;
    let file = app.upload("name=big", vec![1; 2 * MIB]).await;
    app.upload("name=same&conversation_id=twin", vec![1; 2 * MIB]).await;
    let detail = app.post_raw("/v1/files?name=b", vec![2; 2 * MIB]).await.refused(413, "too_large");
    assert!(detail.contains("4 MiB") && detail.contains("3 MiB (TALLYBOX_TENANT_STORAGE)"), "{detail}");

    // A job that was accepted keeps its output, although that takes the tenant past the quota.
    let record = app.exec(json!({ "code": "open('out', 'w').write('x' * (2 << 20))", "conversation_id": "c" })).await;
    assert_eq!(app.get(&format!("/v1/files/{}", text(&record["files"][0]["id"]))).await.bytes.len(), 2 * MIB);
    app.post("/v1/exec", json!({ "code": "1" })).await.refused(413, "too_large");
    app.post_raw("/v1/files?name=c", "c").await.refused(413, "too_large");
    let newer = json!({ "tool_call_id": "newer", "data": [2] });
    app.post("/v1/conversations/c/results", newer.clone()).await.refused(413, "too_large");
    let failure = json!({ "tool_call_id": "q", "status": "error", "error": "x".repeat(1000) });
    app.post("/v1/conversations/d/results", failure).await.refused(413, "too_large");
    app.post("/v1/conversations/d/turns", json!({})).await.refused(413, "too_large");
    other.upload("name=b", vec![2; 2 * MIB]).await;
    assert_eq!(app.metric("tallybox_tenant_storage_quota_bytes").await as usize, 3 * MIB);
    assert_eq!(app.metric(r#"tallybox_storage_bytes{of="largest_tenant"}"#).await as usize / MIB, 4);
    assert_total_is_exact(app).await;

    app.delete(&format!("/v1/files/{file}")).await.expect(204);
    app.delete("/v1/conversations/twin").await.expect(204);
    let job = json!({ "code": "data", "conversation_id": "c" });
    app.post("/v1/exec", job.clone()).await.refused(409, "source_failed");
    app.post("/v1/conversations/c/results", newer).await.expect(201);
    assert_eq!(app.result(job).await, json!([2]));
}

async fn retention_keeps_a_file_while_jobs_stage_it(app: &TestApp) {
    let held = app.upload("name=held", "by one long job").await;
    let running = app.occupy(json!({ "files": [held] })).await;
    let staged = app.upload("name=big", "by many jobs").await;
    let unused = format!("/v1/files/{}", app.upload("name=big", "by none").await);
    until("the newer, unused file to go", async || {
        assert_eq!(size_in_a_job(app, &staged, None).await["result"], 12);
        (app.get(&unused).await.status == 404).then_some(())
    })
    .await;
    for file in [held, staged] {
        assert_eq!(app.get(&format!("/v1/files/{file}")).await.status, 200);
    }
    app.stop(&running).await;
    until_empty(app).await;
}
