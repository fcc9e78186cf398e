//! How a job runs and ends, on every backend.

use serde_json::{Value, json};

use crate::test_app::{TestApp, assert_has, path_of, text};

suite!(docker bubblewrap process: [
    code_runs_as_a_script_on_exact_rows,
    each_way_of_ending_is_told_apart,
    a_timeout_keeps_the_output_so_far,
    running_out_of_memory_keeps_the_output_so_far("--standard-limits=memory_bytes=128MiB"),
    memory_that_runs_out_while_rows_load_is_not_blamed_on_the_code("--standard-limits=memory_bytes=64MiB"),
    a_flood_keeps_its_head_and_tail_and_an_endless_one_is_ended("--standard-limits=stream_bytes=1MiB"),
    any_bytes_and_any_child_can_print,
    a_stopped_job_is_never_a_timeout,
]);

async fn code_runs_as_a_script_on_exact_rows(app: &TestApp) {
    let code = "import json, os, tempfile, warnings\nwarnings.warn('dated')\n\
                for folder in ('.', os.path.expanduser('~'), tempfile.gettempdir()): open(folder + '/probe', 'w').close()\n\
                def main(): print(data[0], len(data), json.load(open('/workspace/data.json'))['data'] == data)\n\
                if __name__ == '__main__': main()";
    let filler = format!(r#",{{"t": "{}"}}"#, "ü".repeat(300)).repeat(9000);
    let body =
        format!(r#"{{"code": {}, "data": [{{"b": true, "a": 18446744073709551617, "x": 2.0}}{filler}]}}"#, json!(code));
    let record = app.post_raw("/v1/exec", body).await.expect(200);
    assert_eq!(record["stdout"], "{'b': True, 'a': 18446744073709551617, 'x': 2.0} 9001 True\n", "{}", record["text"]);
    assert_eq!((&record["status"], &record["backend"]), (&json!("succeeded"), &json!(app.variant)));
    assert_has(&record["stderr"], "dated");
}

async fn each_way_of_ending_is_told_apart(app: &TestApp) {
    for (code, kind, exit_code, line) in [
        ("raise SystemExit", Value::Null, 0, Value::Null),
        ("\nimport sys\nsys.exit(137)", json!("exit"), 137, json!(3)),
        ("import os\nos._exit(124)", json!("exit"), 124, Value::Null),
        ("import os\nos.kill(os.getpid(), 9)", json!("crash"), 137, Value::Null),
        ("import ctypes\nctypes.string_at(0)", json!("crash"), 139, Value::Null),
        ("x = 1\ndef f(:", json!("syntax_error"), 1, json!(2)),
        ("def f():\n    return {}['k']\nf()", json!("exception"), 1, json!(2)),
        ("input()", json!("exception"), 1, json!(1)),
        ("import not_installed", json!("missing_module"), 1, json!(1)),
    ] {
        let record = app.run(code).await;
        assert_eq!((&record["error"]["kind"], &record["exit_code"]), (&kind, &json!(exit_code)), "{code}");
        assert!(line.is_null() || record["error"]["line"] == line, "{}", record["error"]);
        assert!(kind.is_null() || !text(&record["error"]["hint"]).is_empty());
        assert!(
            !record["error"]["traceback"].to_string().contains("tallybox"),
            "a runner frame shows: {}",
            record["error"]
        );
    }
}

async fn a_timeout_keeps_the_output_so_far(app: &TestApp) {
    let code = "import signal\nfor s in (signal.SIGTERM, signal.SIGINT, signal.SIGALRM): signal.signal(s, signal.SIG_IGN)\n\
                open('half.txt', 'w').write('half')\nprint('begun', end='')\nwhile True: pass";
    let record = app.exec(json!({ "code": code, "timeout_seconds": 0.001 })).await;
    assert_eq!(
        (&record["error"]["kind"], &record["exit_code"], &record["stdout"]),
        (&json!("timeout"), &json!(124), &json!("begun"))
    );
    assert_eq!((&record["limits"]["timeout_seconds"], &record["files"][0]["name"]), (&json!(1), &json!("half.txt")));
    assert_has(&record["error"]["hint"], "1 s");
    assert_eq!(app.exec(json!({ "code": "pass", "timeout_seconds": 1e9 })).await["limits"]["timeout_seconds"], 30);
}

async fn running_out_of_memory_keeps_the_output_so_far(app: &TestApp) {
    let record = app.run("print('begun')\nheld = [bytearray(b'x' * 2**20) for _ in range(400)]").await;
    assert_eq!(
        (&record["error"]["kind"], &record["error"]["category"]),
        (&json!("out_of_memory"), &json!("resource_limit"))
    );
    assert_eq!(record["stdout"], "begun\n");
    assert_has(&record["error"]["hint"], "128 MiB");
}

async fn memory_that_runs_out_while_rows_load_is_not_blamed_on_the_code(app: &TestApp) {
    let record = app
        .post_raw("/v1/exec", format!(r#"{{"code": "len(data)", "data": [{{}}{}]}}"#, ",{}".repeat(1_500_000)))
        .await
        .expect(200);
    assert_eq!(record["error"]["kind"], "out_of_memory");
    assert_has(&record["error"]["hint"], "not at fault");
}

async fn a_flood_keeps_its_head_and_tail_and_an_endless_one_is_ended(app: &TestApp) {
    let record =
        app.run("import sys\nprint('\\n'.join(f'{n}語' for n in range(50_000)))\nsys.stderr.write('é' * 90_000)").await;
    let (stdout, stderr) = (text(&record["stdout"]), text(&record["stderr"]));
    assert!(
        stdout.starts_with("0語\n1語\n") && stdout.ends_with("\n49999語\n") && stdout.len() + stderr.len() <= 40_000
    );
    assert!(!stdout.contains('\u{fffd}') && !stderr.contains('\u{fffd}') && text(&record["text"]).len() <= 40_000);
    assert_eq!((&record["output_incomplete"], &record["truncation"][1]["total"]), (&json!(true), &json!(180_000)));
    assert_eq!(app.get(&format!("{}/stdout", path_of(&record))).await.text().lines().count(), 50_000);

    assert_eq!(app.run("while True: print('x' * 60_000)").await["error"]["kind"], "output_limit");
}

async fn any_bytes_and_any_child_can_print(app: &TestApp) {
    let code = "import os, subprocess, sys\nos.write(1, b'\\0\\xff\\r\\n')\nsubprocess.run([sys.executable, '-c', 'print(7)'])\n\
                child = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(600)'], start_new_session=True)";
    let record = app.run(code).await;
    assert_eq!((&record["status"], &record["stdout"]), (&json!("succeeded"), &json!("\0\u{fffd}\r\n7\n")));
    assert_eq!(app.get(&format!("{}/stdout", path_of(&record))).await.bytes, b"\0\xff\r\n7\n");
}

async fn a_stopped_job_is_never_a_timeout(app: &TestApp) {
    let path = app.occupy(json!({})).await;
    let record = app.stop(&path).await;
    assert_eq!(
        (&record["status"], &record["error"], &record["stdout"]),
        (&json!("stopped"), &Value::Null, &json!("up\n"))
    );
    assert_eq!(app.stop(&path).await, record);
}
