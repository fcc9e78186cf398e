//! What stays stored, and what is really gone.

use serde_json::json;

use crate::test_app::{TestApp, path_of, text, until};

suite!(sqlite postgres: [
    erasing_a_conversation_stops_its_jobs_and_removes_its_bytes,
    erasing_an_execution_keeps_the_bytes_that_others_share,
    damaged_rows_are_reported_and_never_used,
    stored_documents_may_lack_newer_fields_and_hold_unknown_ones,
    retention_erases_what_has_not_been_used("--retention=5s"),
]);

async fn count(app: &TestApp) -> String {
    app.sql("SELECT CAST((SELECT count(*) FROM chunks) + (SELECT count(*) FROM owners) + (SELECT count(*) FROM answers) AS TEXT)").await.concat()
}

fn on_disk(app: &TestApp, word: &str) -> bool {
    let holds = |bytes: Vec<u8>| bytes.windows(word.len()).any(|window| window == word.as_bytes());
    app.folder.path().read_dir().unwrap().any(|file| holds(std::fs::read(file.unwrap().path()).unwrap()))
}

async fn erasing_a_conversation_stops_its_jobs_and_removes_its_bytes(app: &TestApp) {
    app.post("/v1/conversations/c/turns", json!({ "question": "diagnosis?" })).await.expect(201);
    app.rows("q", json!(vec![json!({ "note": "diagnosis" }); 20_000])).await;
    let file = app.upload("name=diagnosis.txt&conversation_id=c", "diagnosis").await;
    let code = "open('out', 'w').write('diagnosis')\nprint(data[0])";
    let done = app.exec(json!({ "code": code, "conversation_id": "c", "labels": { "why": "diagnosis" } })).await;
    let answer = app.post("/v1/conversations/c/answers", json!({ "text": "diagnosis" })).await.expect(201);
    let answer = format!("/v1/answers/{}", answer["id"].as_str().unwrap());
    app.get(&answer).await.expect(200);
    let running = app.occupy(json!({ "conversation_id": "c" })).await;
    assert_eq!(on_disk(app, "diagnosis"), app.variant == "sqlite");

    app.delete("/v1/conversations/c").await.expect(204);
    for path in [
        "/v1/conversations/c".into(),
        path_of(&done),
        answer,
        running,
        format!("/v1/files/{file}"),
        format!("/v1/files/{}", text(&done["files"][0]["id"])),
    ] {
        app.get(&path).await.refused(404, "not_found");
    }
    assert!(!on_disk(app, "diagnosis"));
    until("the job to stop", async || (app.metric(r#"tallybox_jobs{state="running"}"#).await == 0.0).then_some(()))
        .await;
    assert_eq!(count(app).await, "0");
    app.post("/v1/exec", json!({ "code": "data", "conversation_id": "c" })).await.refused(409, "no_source");
}

async fn erasing_an_execution_keeps_the_bytes_that_others_share(app: &TestApp) {
    app.rows("q", json!(["shared"])).await;
    let kept = app.exec(json!({ "code": "print(data[0])", "conversation_id": "c" })).await;
    let before = count(app).await;
    let twin = app.exec(json!({ "code": "print(data[0])\n'private'", "conversation_id": "c" })).await;
    let inline = app.exec(json!({ "code": "data", "data": ["private"] })).await;
    for record in [twin, inline] {
        app.delete(&path_of(&record)).await.expect(204);
    }
    assert!(count(app).await == before && !on_disk(app, "private"));
    assert_eq!(app.post_raw(&format!("{}/replay", path_of(&kept)), "").await.expect(200)["verdict"], "identical");
}

async fn damaged_rows_are_reported_and_never_used(app: &TestApp) {
    app.rows("q", json!([1])).await;
    let good = app.exec(json!({ "code": "print(data)", "conversation_id": "c" })).await;
    app.sql(match app.variant {
        "sqlite" => "UPDATE chunks SET bytes = CAST('[7]' AS BLOB) WHERE bytes = CAST('[1]' AS BLOB)",
        _ => "UPDATE chunks SET bytes = '[7]' WHERE bytes = '[1]'",
    })
    .await;
    let record = app.exec(json!({ "code": "print(data)", "conversation_id": "c" })).await;
    assert_eq!((&record["error"]["category"], &record["stdout"]), (&json!("internal_error"), &json!("")));
    assert!(
        app.post_raw(&format!("{}/replay", path_of(&good)), "")
            .await
            .refused(409, "hash_mismatch")
            .contains("rows.json")
    );
    app.get(&format!("{}/package", path_of(&good))).await.refused(409, "hash_mismatch");
}

async fn stored_documents_may_lack_newer_fields_and_hold_unknown_ones(app: &TestApp) {
    app.rows("q", json!([1])).await;
    app.put("/v1/conversations/c", json!({ "defaults": { "seed": 3 } })).await.expect(200);
    let check = json!({ "sha256": tallybox::domain::hash::Sha256::of("1"), "expected_exit_code": 0, "code": "1" });
    app.put("/v1/checks/one", check).await.expect(200);
    let record = app.exec(json!({ "code": "data", "conversation_id": "c" })).await;
    // Each field is renamed, so it is both missing and unknown.
    for rename in [
        r#"UPDATE executions SET record = replace(replace(record, '"progress"', '"later"'), '"entries"', '"more"')"#,
        r#"UPDATE results SET summary = replace(summary, '"warnings"', '"later"')"#,
        r#"UPDATE owners SET defaults = replace(defaults, '{', '{"later":true,')"#,
        r#"UPDATE checks SET document = replace(document, '"description"', '"later"')"#,
    ] {
        app.sql(rename).await;
    }
    assert_eq!(app.post_raw(&format!("{}/replay", path_of(&record)), "").await.expect(200)["verdict"], "identical");
    let run = app.post("/v1/checks/one/run", json!({ "conversation_id": "c" })).await.expect(200);
    assert_eq!((&run["passed"], &run["execution"]["seed"]), (&json!(true), &json!(3)));
}

async fn retention_erases_what_has_not_been_used(app: &TestApp) {
    let running = app.occupy(json!({})).await;
    let in_use = "/v1/conversations/in-use";
    app.post(&format!("{in_use}/results"), json!({ "tool_call_id": "q", "data": [7] })).await.expect(201);
    app.rows("q", json!([1])).await;
    let file = format!("/v1/files/{}", app.upload("name=a", "a").await);
    until("the newer, unused conversation and file to go", async || {
        app.post(&format!("{in_use}/turns"), json!({ "kind": "repair" })).await.expect(200);
        (app.get("/v1/conversations/c").await.status == 404 && app.get(&file).await.status == 404).then_some(())
    })
    .await;
    assert_eq!(app.result(json!({ "code": "data", "conversation_id": "in-use" })).await, json!([7]));
    assert_eq!(app.stop(&running).await["status"], "stopped", "a running job is never erased");
    until("everything to go", async || (count(app).await == "0").then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn both_databases_have_the_same_tables_and_keep_records_across_a_restart() {
    let mut seen = Vec::new();
    for (variant, describe) in
        [("sqlite", include_str!("schema_sqlite.sql")), ("postgres", include_str!("schema_postgres.sql"))]
    {
        let Some(app) = TestApp::start(variant, &[]).await else { return };
        app.rows("q", json!([1, 2])).await;
        let job =
            json!({ "code": "import random\nrandom.sample(range(99), 5), data", "conversation_id": "c", "seed": 3 });
        let record = app.exec(job.clone()).await;
        let app = app.restart().await;
        assert_eq!(app.get(&path_of(&record)).await.expect(200), record);
        let mut schema = app.sql(describe).await;
        schema.sort();
        for kind in
            ["column results.summary text required", "index tags (tenant,tag,execution)", "reference turns.owner"]
        {
            assert!(schema.iter().any(|line| line.starts_with(kind)), "{kind} is not in {schema:?}");
        }
        seen.push((schema, app.exec(job).await["hashes"].clone()));
        app.finish().await;
    }
    assert_eq!(seen[0], seen[1]);
}
