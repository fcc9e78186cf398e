//! What the model is told: every warning and every answer, no flood, and only advice that it can follow.

use reqwest::Method;
use serde_json::{Value, json};

use crate::test_app::{Reply, TestApp, assert_has, path_of, text};

suite!(sqlite: [
    the_file_readers_warnings_reach_the_record_the_text_and_the_tool_description,
    numbers_sent_as_json_strings_are_warned_of,
    a_final_expression_beside_the_result_is_shown_and_hashed,
    progress_colours_and_base64_stay_out_of_the_text_and_stdout_stays_exact,
    the_text_gives_only_advice_that_the_models_tool_can_follow("--standard-limits=rows_bytes=1KiB"),
    a_table_of_64_groups_is_shown_whole,
    blank_optional_arguments_count_as_absent,
]);

async fn upload(app: &TestApp, query: &str, csv: &'static str) -> Reply {
    let request = app.request(Method::POST, &format!("/v1/conversations/c/results?{query}"));
    Reply::of(request.header("content-type", "text/csv").body(csv)).await
}

async fn on_rows(app: &TestApp) -> Value {
    app.exec(json!({ "code": "len(data)", "conversation_id": "c" })).await
}

async fn the_file_readers_warnings_reach_the_record_the_text_and_the_tool_description(app: &TestApp) {
    let csv = "item,fee\na,$9\nb,$1234\nc,$35\n";
    let posted = upload(app, "tool_call_id=fees", csv).await.expect(201);
    let warning = text(&posted["warnings"][0]);
    let record = on_rows(app).await;
    let replay = app.post_raw(&format!("{}/replay", path_of(&record)), "").await.expect(200);
    for record in [&record, &replay["execution"]] {
        for told in [&record["text"], &record["warnings"][0], &record["sources"]["warnings"][0]] {
            assert_has(told, warning);
        }
    }
    let tools = app.get("/v1/tools?conversation_id=c&format=anthropic").await.expect(200);
    assert_has(&tools[0]["description"], "; warnings \"");
    assert!(!["$9", "1234", "$35"].iter().any(|value| text(&tools[0]["description"]).contains(value)), "{tools}");

    upload(app, "tool_call_id=fees&types=fee:text", csv).await.expect(200);
    let settled = on_rows(app).await;
    assert_eq!((&settled["warnings"], &settled["hashes"]), (&json!([]), &record["hashes"]));

    assert!(warning.contains("`types=fee:number`"), "{warning}");
    upload(app, "tool_call_id=fees&types=fee:number", csv).await.expect(201);
    let most = json!({ "code": "max(row['fee'] for row in data), len(results)", "conversation_id": "c" });
    assert_eq!(app.result(most).await, json!([1234, 1]), "the advice works under the same id");
    upload(app, "tool_call_id=fees&types=fee:number", "item,fee\na,$1\n").await.refused(409, "conflict");
}

async fn numbers_sent_as_json_strings_are_warned_of(app: &TestApp) {
    let rows = json!([{ "fee": "10.50", "zip": "00420" }, { "fee": "9.25", "zip": "10115" }]);
    app.rows("q", rows.clone()).await;
    for record in [on_rows(app).await, app.exec(json!({ "code": "1", "data": rows })).await] {
        assert_has(&record["text"], "until they are converted: \"fee\".");
    }
}

async fn a_final_expression_beside_the_result_is_shown_and_hashed(app: &TestApp) {
    let (mean, most) =
        (app.run("result = [1, 4]\nsum(result) / 2").await, app.run("result = [1, 4]\nmax(result)").await);
    assert_eq!(
        (&mean["result"], &mean["final_expression"], &mean["stdout"]),
        (&json!([1, 4]), &json!(2.5), &json!(""))
    );
    assert_has(&mean["text"], "Result:\n[1,4]\n\nFinal expression:\n2.5");
    assert_ne!(mean["hashes"]["result"], most["hashes"]["result"]);
    assert_eq!(app.run("result = [1, 4]\nresult").await.get("final_expression"), None);
}

async fn progress_colours_and_base64_stay_out_of_the_text_and_stdout_stays_exact(app: &TestApp) {
    let code = "import base64, random\nfor n in range(9000): print(f'\\rdraw {n}', end='')\n\
                print('\\n\\x1b[1mp = 0.03\\x1b[0m')\nprint(base64.b64encode(random.randbytes(90_000)))\n\
                result = {'png': base64.b64encode(random.randbytes(9000)), 'mean': 71.5}";
    let record = app.run(code).await;
    assert!(text(&record["text"]).len() < 1000, "{}", record["text"]);
    for kept in ["draw 8999\np = 0.03\n", "\"mean\":71.5"] {
        assert_has(&record["text"], kept);
    }
    assert_has(&record["stdout"], "\rdraw 0\rdraw 1\r");
    assert!(app.get(&format!("{}/stdout", path_of(&record))).await.text().contains("\x1b[1mp = 0.03\x1b[0m"));
}

async fn the_text_gives_only_advice_that_the_models_tool_can_follow(app: &TestApp) {
    for (code, remedy) in [
        ("while True: pass", "`heavy`"),
        ("bytearray(1 << 60)", "`heavy`"),
        ("import absent", "/v1/environments"),
        ("open('a.csv')", "`files`"),
    ] {
        let record =
            app.exec(json!({ "code": code, "timeout_seconds": if code.starts_with("while") { 1 } else { 15 } })).await;
        assert_has(&record["error"]["hint"], remedy);
        assert_has(&record["text"], text(&record["error"]["model_hint"]));
        for word in [remedy, "profile", "administrator"] {
            assert!(!text(&record["text"]).contains(word), "{}", record["text"]);
        }
        assert_eq!(text(&record["text"]).contains("memory limit is 512 MiB"), code.starts_with("bytearray"));
    }
    let refusal = app.post("/v1/exec", json!({ "code": "1", "data": ["x".repeat(2000)] })).await.expect(413);
    assert_has(&refusal["detail"], "`heavy`");
    assert!(!text(&refusal["text"]).contains("`heavy`"), "{refusal}");
}

async fn a_table_of_64_groups_is_shown_whole(app: &TestApp) {
    let shown =
        async |rows: u32| app.run(&format!("import tallybox\ntallybox.table([[n] for n in range({rows})])")).await;
    assert_has(&shown(64).await["text"], "| 62 |\n| 63 |");
    assert_has(&shown(101).await["text"], "first 20 of 101 rows");
}

async fn blank_optional_arguments_count_as_absent(app: &TestApp) {
    app.rows("q", json!([1])).await;
    for blank in [json!(""), json!(0), json!(null)] {
        let record = app
            .exec(json!({ "code": "data", "conversation_id": "c", "data_ref": blank, "timeout_seconds": blank }))
            .await;
        assert_eq!((&record["result"], &record["limits"]["timeout_seconds"]), (&json!([1]), &json!(15)));
    }
    let slip = app.post("/v1/exec", json!({ "code": "1", "timeout_seconds": "soon" })).await;
    assert!(slip.refused(422, "invalid_request").contains("timeout_seconds"));
}
