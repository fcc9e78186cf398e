//! Each wall and each limit, tried from inside a real sandbox.

use serde_json::{Value, json};

use crate::test_app::{TestApp, assert_has, docker, text, until};

mod confined {
    use super::*;

    suite!(docker bubblewrap: [
        a_job_is_nobody_with_no_privileges,
        a_job_cannot_reach_the_service_or_the_hosts_files,
        a_job_cannot_touch_its_supervisor,
        the_image_is_read_only_and_scratch_space_is_sized("--standard-limits=workspace_bytes=4MiB,tmp_bytes=4MiB,shm_bytes=4MiB"),
    ]);
}

mod limited {
    use super::*;

    suite!(docker bubblewrap process: [
        processes_and_open_files_are_limited("--standard-limits=processes=16,open_files=64"),
        a_job_sees_nothing_of_the_services_environment_or_of_an_earlier_job,
        a_record_lists_what_its_backend_did_not_enforce,
    ]);
}

suite!(docker: [the_engine_is_given_every_flag, cpu_time_is_limited("--standard-limits=cpus=0.25")]);
suite!(process: [the_descendants_of_a_plain_process_end_with_the_job]);

async fn a_job_is_nobody_with_no_privileges(app: &TestApp) {
    let code = "import ctypes, os\nstatus = dict(line.split(':', 1) for line in open('/proc/self/status'))\n\
                new_user_namespace = ctypes.CDLL(None).unshare(0x10000000)\n\
                [os.getuid(), os.getgid(), new_user_namespace] + [int(status[k], 16) for k in ('CapEff', 'CapBnd', 'NoNewPrivs', 'Seccomp')]";
    assert_eq!(app.result(json!({ "code": code })).await, json!([65534, 65534, -1, 0, 0, 1, 2]));
}

async fn a_job_cannot_reach_the_service_or_the_hosts_files(app: &TestApp) {
    let code = "import os, socket\nrefused = socket.socket().connect_ex(('127.0.0.1', port)) != 0\n\
                refused, [name for _, name in socket.if_nameindex()], [path for path in paths if os.path.exists(path)]";
    let port: u16 = app.url.rsplit(':').next().unwrap().parse().unwrap();
    let paths = json!([app.folder.path(), env!("CARGO_MANIFEST_DIR"), "/var/run/docker.sock", "/run/docker.sock"]);
    assert_eq!(
        app.result(json!({ "code": code, "variables": { "port": port, "paths": paths } })).await,
        json!([true, ["lo"], []])
    );
}

async fn a_job_cannot_touch_its_supervisor(app: &TestApp) {
    let code = "import os, signal\nassert os.getppid() == 1\n\
                for number in (signal.SIGINT, signal.SIGTERM, signal.SIGSTOP, signal.SIGKILL): os.kill(1, number)\n\
                def readable(path):\n    try: open(path).close()\n    except OSError: return False\n    return True\n\
                [readable(f'/proc/1/{name}') for name in ('mem', 'environ', 'fd/3', 'fd/4')]";
    assert_eq!(app.result(json!({ "code": code })).await, json!([false, false, false, false]));
}

async fn the_image_is_read_only_and_scratch_space_is_sized(app: &TestApp) {
    let record = app.run("import os\nopen(os.path.dirname(os.__file__) + '/planted.py', 'w')").await;
    assert_eq!((&record["error"]["kind"], &record["error"]["category"]), (&json!("blocked"), &json!("policy_denied")));
    let code = "import errno, os\ndef fill(path):\n    try:\n        with open(path, 'wb') as file: file.write(bytes(5 << 20))\n    \
                except OSError as error: return errno.errorcode[error.errno] in ('ENOSPC', 'EFBIG')\n    finally: os.remove(path)\n\
                [(fill(f'{d}/big'), os.statvfs(d).f_blocks * os.statvfs(d).f_frsize >> 20) for d in ('/workspace', '/tmp', '/dev/shm')]";
    assert_eq!(app.result(json!({ "code": code })).await, json!([[true, 4], [true, 4], [true, 4]]));
    assert_eq!(app.run("open('big', 'wb').write(bytes(5 << 20))").await["error"]["kind"], "output_limit");
}

async fn processes_and_open_files_are_limited(app: &TestApp) {
    let record = app.run("import os, time\nfor _ in range(40):\n    if os.fork() == 0: break\ntime.sleep(10)").await;
    assert_eq!(record["error"]["kind"], "process_limit", "{}", record["text"]);
    assert_has(&record["error"]["hint"], "16");
    assert_has(&app.run("import os\n[os.dup(0) for _ in range(64)]").await["error"]["message"], "Too many open files");
}

async fn a_job_sees_nothing_of_the_services_environment_or_of_an_earlier_job(app: &TestApp) {
    assert!(std::env::var_os("CARGO_MANIFEST_DIR").is_some(), "the test runner sets it");
    let code = "import os, tempfile\nseen = [os.path.exists(tempfile.gettempdir() + '/mark'), 'CARGO_MANIFEST_DIR' in os.environ]\n\
                open(tempfile.gettempdir() + '/mark', 'w').close()\nseen";
    for _ in 0..2 {
        assert_eq!(app.result(json!({ "code": code })).await, json!([false, false]));
    }
}

async fn a_record_lists_what_its_backend_did_not_enforce(app: &TestApp) {
    let skipped = app.run("pass").await["limits"]["skipped"].clone();
    let lists = |name: &str| skipped.as_array().unwrap().contains(&json!(name));
    assert_eq!(
        [lists("cpus"), lists("network"), lists("filesystem")],
        [app.variant != "docker", app.variant == "process", app.variant == "process"]
    );
}

async fn the_engine_is_given_every_flag(app: &TestApp) {
    until("the first test job's container to go", async || app.containers().is_empty().then_some(())).await;
    let path = app.occupy(json!({ "profile": "heavy" })).await;
    let inspected: Value = serde_json::from_str(&docker(&["inspect", &app.containers()[0]])).unwrap();
    let wanted = json!({
        "NetworkMode": "none", "ReadonlyRootfs": true, "Privileged": false, "CapDrop": ["ALL"], "SecurityOpt": ["no-new-privileges"],
        "Memory": 2u64 << 30, "MemorySwap": 2u64 << 30, "NanoCpus": 1_000_000_000, "PidsLimit": 64, "Binds": null, "AutoRemove": true,
    });
    for (flag, value) in wanted.as_object().unwrap() {
        assert_eq!(&inspected[0]["HostConfig"][flag], value, "{flag}");
    }
    assert_eq!(
        (&inspected[0]["HostConfig"]["LogConfig"]["Type"], &inspected[0]["Mounts"]),
        (&json!("none"), &json!([]))
    );
    assert_eq!(app.stop(&path).await["environment"]["image"], inspected[0]["Image"]);
    until("the container to go", async || app.containers().is_empty().then_some(())).await;
}

/// A busy machine slows a job too, so this waits for the kernel to say that it throttled the job at its quota.
async fn cpu_time_is_limited(app: &TestApp) {
    let code = r"
import os, re, time
folder = '/sys/fs/cgroup/' if os.path.exists('/sys/fs/cgroup/cpu.max') else '/sys/fs/cgroup/cpu/'
def read(*names): return ' '.join(open(folder + name).read() for name in names if os.path.exists(folder + name))
def throttled(): return int(re.search(r'nr_throttled (\d+)', read('cpu.stat'))[1])
wall, cpu, before = time.monotonic(), time.process_time(), throttled()
while time.monotonic() < wall + 1 or throttled() == before: pass
quota, period = map(int, read('cpu.max', 'cpu.cfs_quota_us', 'cpu.cfs_period_us').split())
quota / period, (time.process_time() - cpu) / (time.monotonic() - wall)";
    let record = app.exec(json!({ "code": code, "timeout_seconds": 30 })).await;
    assert_eq!(record["result"][0], record["limits"]["cpus"], "{}", record["text"]);
    assert!(record["result"][1].as_f64().unwrap() < 0.35);
}

async fn the_descendants_of_a_plain_process_end_with_the_job(app: &TestApp) {
    let code = "import os, subprocess\nprint(os.getcwd(), end='')\nsubprocess.Popen(['sleep', '600'], start_new_session=cfg).pid";
    let record = app.exec(json!({ "code": code, "variables": { "cfg": cfg!(target_os = "linux") } })).await;
    let pid = rustix::process::Pid::from_raw(record["result"].as_i64().unwrap() as i32).unwrap();
    let gone =
        || rustix::process::test_kill_process(pid).is_err() && !std::path::Path::new(text(&record["stdout"])).exists();
    until("the child and the scratch folder to go", async || gone().then_some(())).await;
}
