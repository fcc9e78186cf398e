//! Files in and out, and output that is too large for a reply.

use reqwest::Method;
use serde_json::json;
use tallybox::domain::hash::Sha256;

use crate::test_app::{Reply, TestApp, assert_has, path_of, text};

suite!(sqlite postgres: [
    a_file_is_staged_whole_and_one_that_a_job_wrote_can_be_staged_next,
    any_range_of_a_download_can_be_read,
    a_small_form_can_name_its_file_and_conversation,
    a_file_deleted_as_its_job_starts_is_a_refusal_or_a_whole_record,
]);
suite!(docker: [
    a_download_keeps_its_name_and_never_renders,
    bad_and_oversized_files_are_refused_by_name("--standard-limits=staged_bytes=1KiB", "--heavy-limits=staged_bytes=4KiB"),
    what_is_over_a_cap_is_left_out_and_named("--standard-limits=output_bytes=64KiB,entries=3,tables=2"),
    a_cut_result_and_a_cut_table_can_be_read_whole,
]);

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|n| (n % 251) as u8).collect()
}

async fn a_file_is_staged_whole_and_one_that_a_job_wrote_can_be_staged_next(app: &TestApp) {
    let content = pattern(3_000_000);
    let form = [
        b"--b\r\nContent-Disposition: form-data; name=\"f\"; filename=\"in.bin\"\r\n\r\n",
        &content[..],
        b"\r\n--b--\r\n",
    ]
    .concat();
    let upload =
        app.request(Method::POST, "/v1/files").header("content-type", "multipart/form-data; boundary=b").body(form);
    let file = Reply::of(upload).await.expect(201);
    assert_eq!(
        (&file["name"], &file["bytes"], &file["sha256"]),
        (&json!("in.bin"), &json!(3_000_000), &json!(Sha256::of(&content)))
    );

    let empty = app.upload("name=empty", "").await;
    let code = "import os\nos.mkdir('out')\nopen('out/copy.bin', 'wb').write(open('in.bin', 'rb').read() + open('empty', 'rb').read())";
    let first = app.exec(json!({ "code": code, "files": [file["id"], empty] })).await;
    assert_eq!(first["files"].as_array().unwrap().len(), 1, "unchanged staged files are not output");
    let code = "import hashlib\nhashlib.sha256(open('out/copy.bin', 'rb').read()).hexdigest()";
    let second = app.exec(json!({ "code": code, "files": [first["files"][0]["id"]] })).await;
    assert_eq!(second["result"], file["sha256"]);

    assert_eq!(app.get("/v1/files").await.expect(200)["items"].as_array().unwrap().len(), 3);
    app.delete(&path_of(&first)).await.expect(204);
    assert_eq!(app.post_raw(&format!("{}/replay", path_of(&second)), "").await.expect(200)["verdict"], "identical");
}

async fn any_range_of_a_download_can_be_read(app: &TestApp) {
    let content = pattern(1_400_000);
    let path = format!("/v1/files/{}", app.upload("name=a.bin", content.clone()).await);
    let range =
        async |range: &str| Reply::of(app.request(Method::GET, &path).header("range", format!("bytes={range}"))).await;
    for (asked, start, end) in [
        ("0-0", 0, 1),
        ("262143-262144", 262_143, 262_145),
        ("100-", 100, 1_400_000),
        ("-5", 1_399_995, 1_400_000),
        ("1399990-9999999", 1_399_990, 1_400_000),
        ("-9999999", 0, 1_400_000),
    ] {
        let reply = range(asked).await;
        assert_eq!(
            (reply.status, reply.header("content-range")),
            (206, &*format!("bytes {start}-{}/1400000", end - 1)),
            "{asked}"
        );
        assert!(reply.bytes == content[start..end], "{asked}");
    }
    range("1400000-").await.refused(416, "invalid_request");
    assert!(app.get(&path).await.bytes == content);
}

async fn a_download_keeps_its_name_and_never_renders(app: &TestApp) {
    let record = app.run("open('春 \"a\";.html', 'w').write('<script>1</script>')").await;
    let reply = app.get(&format!("/v1/files/{}", text(&record["files"][0]["id"]))).await;
    assert_eq!(
        reply.header("content-disposition"),
        "attachment; filename=\"_ _a__.html\"; filename*=UTF-8''%E6%98%A5%20%22a%22%3B.html"
    );
    assert_eq!(
        (reply.header("content-type"), reply.header("x-content-type-options")),
        ("application/octet-stream", "nosniff")
    );
    assert!(reply.header("content-security-policy").starts_with("sandbox"));
}

async fn bad_and_oversized_files_are_refused_by_name(app: &TestApp) {
    for name in ["../a", "/a", "a%5Cb", "a%0Ab", ""] {
        assert!(
            app.post_raw(&format!("/v1/files?name={name}"), "x")
                .await
                .refused(422, "invalid_request")
                .contains("`name`")
        );
    }
    assert!(app.post_raw("/v1/files?name=a", pattern(5000)).await.refused(413, "too_large").contains("4 KiB"));
    let (large, twin, rows) = (
        app.upload("name=a", pattern(2000)).await,
        app.upload("name=a/b", "x").await,
        app.upload("name=data.json", "[]").await,
    );
    assert!(
        app.post("/v1/exec", json!({ "code": "1", "files": [large] }))
            .await
            .refused(413, "too_large")
            .contains("1 KiB")
    );
    app.post("/v1/exec", json!({ "code": "1", "files": [large, twin], "profile": "heavy" }))
        .await
        .refused(422, "invalid_request");
    assert!(
        app.post("/v1/exec", json!({ "code": "1", "files": [rows] }))
            .await
            .refused(422, "invalid_request")
            .contains("data.json")
    );
    app.post("/v1/exec", json!({ "code": "1", "files": ["file_0"] })).await.refused(404, "not_found");
}

async fn what_is_over_a_cap_is_left_out_and_named(app: &TestApp) {
    let code = "import tallybox\nopen('a-big', 'wb').write(bytes(70_000))\nfor n in range(5): open(f'f{n}', 'w').write('x')\n\
                for n in range(3): tallybox.table([{'n': n}])";
    let record = app.run(code).await;
    let count = |field: &str| record[field].as_array().unwrap().len();
    assert_eq!(
        (&record["status"], count("files"), count("tables"), &record["output_incomplete"]),
        (&json!("succeeded"), 3, 2, &json!(true))
    );
    assert_has(&record["text"], "files/a-big");
    assert_has(&record["text"], "tables (2 of 3");
}

async fn a_cut_result_and_a_cut_table_can_be_read_whole(app: &TestApp) {
    let record = app.run("import tallybox\ntallybox.table([{'n': n} for n in range(5000)], 'all')\n{'ns': list(range(99_999)), 'last': 2**80}").await;
    let (kept, table) = (record["result"]["ns"].as_array().unwrap().len(), &record["tables"][0]);
    assert!(
        record["truncation"]
            .as_array()
            .unwrap()
            .contains(&json!({ "part": "result.ns", "kept": kept, "total": 99_999, "unit": "items" }))
    );
    assert_eq!((table["rows"].as_array().unwrap().len(), &table["total_rows"]), (1000, &json!(5000)));
    assert!(
        app.get(&format!("{}/result", path_of(&record)))
            .await
            .text()
            .ends_with("99998],\"last\":1208925819614629174706176}")
    );
    assert_eq!(
        app.get(&format!("{}/outputs?name={}", path_of(&record), text(&table["part"]))).await.expect(200)["rows"][4999],
        json!([4999])
    );
}

async fn a_small_form_can_name_its_file_and_conversation(app: &TestApp) {
    let field = |disposition: &str, content: &str| {
        format!("--b\r\nContent-Disposition: form-data; {disposition}\r\n\r\n{content}\r\n")
    };
    let post = |fields: &[&str]| {
        let request = app.request(Method::POST, "/v1/files").header("content-type", "multipart/form-data; boundary=b");
        Reply::of(request.body(fields.concat() + "--b--\r\n"))
    };
    let file = field(r#"name="file"; filename="a.csv""#, "x");
    assert_eq!(post(&[&file]).await.expect(201)["name"], "a.csv");
    let stored = post(&[&field("name=conversation_id", "c"), &file, &field("name=name", "b.csv")]).await.expect(201);
    assert_eq!(
        (&stored["name"], &stored["conversation_id"], &stored["bytes"]),
        (&json!("b.csv"), &json!("c"), &json!(1))
    );
    post(&[&file, &file]).await.refused(422, "invalid_request");
    post(&[&file, &field("name=name", "../b")]).await.refused(422, "invalid_request");
}

async fn a_file_deleted_as_its_job_starts_is_a_refusal_or_a_whole_record(app: &TestApp) {
    for (round, query) in ["name=a", "name=a&conversation_id=c"].iter().cycle().take(8).enumerate() {
        let file = app.upload(query, round.to_string()).await;
        let job =
            json!({ "code": "int(open('a').read())", "files": [file], "conversation_id": "c", "require_data": false });
        let path = format!("/v1/files/{file}");
        let (reply, _) = tokio::join!(app.post("/v1/exec", job), app.delete(&path));
        assert!(reply.status == 404 || reply.expect(200)["result"] == round, "{}", reply.text());
    }
}
