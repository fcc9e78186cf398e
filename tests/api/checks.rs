//! Pinned checks.

use serde_json::{Value, json};
use tallybox::domain::hash::Sha256;

use crate::test_app::{Reply, TestApp, assert_has, path_of};

suite!(docker: [
    a_check_runs_only_its_pinned_bytes_on_the_turns_rows,
    a_check_passes_only_by_finishing_or_sys_exit_with_the_expected_code,
    a_stopped_check_has_no_verdict,
]);

const RUN: &str = "/v1/checks/dose/run";

async fn a_check_runs_only_its_pinned_bytes_on_the_turns_rows(app: &TestApp) {
    let (code, library) =
        ("import fractions, units\nassert units.mg(data[0]) <= context['max']", "def mg(grams): return grams * 1000");
    let check = json!({ "sha256": Sha256::of(code), "expected_exit_code": 0, "libraries": { "units": Sha256::of(library) }, "context": { "max": 2000 } });
    app.put("/v1/checks/dose", check).await.expect(200);
    let run = |code: &str, libraries: Value| {
        app.post(RUN, json!({ "code": code, "libraries": libraries, "conversation_id": "c" }))
    };
    run(code, json!({ "units": library })).await.refused(409, "no_source");
    app.rows("q", json!([2])).await;
    for (code, libraries) in [
        (format!("{code}\n"), json!({ "units": library })),
        (code.into(), json!({ "units": "def mg(grams): return 0" })),
        (code.into(), json!({})),
        (code.into(), json!({ "units": library, "fractions": "" })),
    ] {
        run(&code, libraries).await.refused(409, "hash_mismatch");
    }
    run(&"#".repeat(300_000), json!({})).await.refused(413, "too_large");

    let shadows = [
        app.upload("name=units.py", "raise SystemExit(9)").await,
        app.upload("name=fractions.py", "raise SystemExit(9)").await,
    ];
    app.put(
        "/v1/conversations/c",
        json!({ "defaults": { "files": shadows, "variables": { "context": { "max": 0 } } } }),
    )
    .await
    .expect(200);
    let passed = run(code, json!({ "units.py": library })).await.expect(200);
    assert_eq!((&passed["passed"], &passed["execution"]["check"]["name"]), (&json!(true), &json!("dose")), "{passed}");
    assert_eq!(
        app.post_raw(&format!("{}/replay", path_of(&passed["execution"])), "").await.expect(200)["verdict"],
        "identical"
    );
    let token = app.post("/v1/tokens", json!({ "conversation_id": "c" })).await.expect(201);
    let made_up = json!({ "code": code, "libraries": { "units": library }, "data": [1] });
    app.client(token["token"].as_str()).post(RUN, made_up).await.refused(403, "forbidden");
    app.rows("q2", json!([3])).await;
    assert_eq!(run(code, json!({ "units": library })).await.expect(200)["passed"], false);
}

async fn a_check_passes_only_by_finishing_or_sys_exit_with_the_expected_code(app: &TestApp) {
    for (code, expected, passes) in [
        ("import sys\nsys.exit(3)", 3, true),
        ("pass", 3, false),
        ("context['max'] = 1", 1, false),
        ("import os\nos._exit(0)", 0, false),
        ("import os\nos.kill(os.getpid(), 9)", 137, false),
    ] {
        let check = json!({ "sha256": Sha256::of(code), "expected_exit_code": expected, "context": { "max": 0 }, "code": code });
        app.put("/v1/checks/dose", check).await.expect(200);
        let reply = app.post(RUN, json!({})).await.expect(200);
        assert_eq!(
            (&reply["passed"], &reply["execution"]["exit_code"]),
            (&json!(passes), &json!(if code == "pass" { 0 } else { expected })),
            "{code}"
        );
    }
}

async fn a_stopped_check_has_no_verdict(app: &TestApp) {
    let code = "import time\ntime.sleep(60)";
    let check = json!({ "sha256": Sha256::of(code), "expected_exit_code": 0, "code": code });
    app.put("/v1/checks/dose", check).await.expect(200);
    let run = |prefer| {
        Reply::of(app.request(reqwest::Method::POST, RUN).header("idempotency-key", "k").header("prefer", prefer))
    };
    app.stop(&path_of(&run("respond-async").await.expect(202)["execution"])).await;
    let reply = run("").await.expect(200);
    assert_eq!((&reply["passed"], &reply["execution"]["check"]["passed"]), (&Value::Null, &Value::Null));
    assert_has(&reply["execution"]["text"], "has no verdict");
}
