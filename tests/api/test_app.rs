//! A real service in the test's own process, on a free port and with a database of its own.

use std::{io::Write, path::PathBuf, process::Command, time::Duration};

use clap::{Args, FromArgMatches};
use reqwest::{Method, RequestBuilder, header::HeaderMap};
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection};
use tallybox::{app::App, config::Config, domain::names::new_id};

pub const KEY: &str = "test-administrator-key";

/// Runs each `async fn(&TestApp)` once for each variant.
macro_rules! suite {
    ($($variant:ident)+: $tests:tt) => {
        $(suite!(@variant $variant $tests);)+
    };
    (@variant $variant:ident [$($test:ident $(($($flag:expr),*))?),* $(,)?]) => {
        mod $variant {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $test() {
                let Some(app) = crate::test_app::TestApp::start(stringify!($variant), &[$($($flag),*)?]).await else { return };
                super::$test(&app).await;
                app.finish().await;
            })*
        }
    };
}

pub struct TestApp {
    app: App,
    pub config: Config,
    pub url: String,
    pub variant: &'static str,
    pub folder: tempfile::TempDir,
    pub admin: Client,
}

/// Fails in CI. Elsewhere it writes past the test runner's capture, so that the skip is seen.
fn require<T>(found: Option<T>, what: &str) -> Option<T> {
    if found.is_none() {
        assert!(std::env::var_os("CI").is_none(), "this test needs {what}");
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        let _ = writeln!(std::io::stderr(), "SKIPPED {test}: it needs {what}");
    }
    found
}

fn output(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).unwrap())
}

pub fn docker(arguments: &[&str]) -> String {
    output("docker", arguments).unwrap_or_else(|| panic!("docker {arguments:?} failed"))
}

/// The settings that these flags give, whatever the environment holds. A later flag overrides an earlier one.
pub fn config(flags: &[&str]) -> Config {
    let command = Config::augment_args(clap::Command::new("tallybox").no_binary_name(true).args_override_self(true));
    Config::from_arg_matches(&command.mut_args(|arg| arg.env(None)).try_get_matches_from(flags).unwrap()).unwrap()
}

pub async fn until<T>(what: &str, mut condition: impl AsyncFnMut() -> Option<T>) -> T {
    let poll = async {
        loop {
            if let Some(value) = condition().await {
                return value;
            }
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(90), poll).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

impl TestApp {
    /// `variant` is a backend, on SQLite; or `sqlite` or `postgres`, on the quickest backend. The flag `--no-key` drops
    /// the administrator key. `None` if a prerequisite is missing.
    pub async fn start(variant: &'static str, flags: &[&str]) -> Option<Self> {
        let folder = tempfile::tempdir().unwrap();
        let mut database = format!("sqlite:{}/test.db", folder.path().display());
        let backend = match variant {
            "docker" => require(output("docker", &["version"]), "a Docker engine").map(|_| variant)?,
            "bubblewrap" => require(output("bwrap", &["--unshare-all", "--ro-bind", "/", "/", "true"]), "bubblewrap")
                .map(|_| variant)?,
            "postgres" => {
                let server =
                    require(std::env::var("TALLYBOX_TEST_POSTGRES").ok(), "PostgreSQL (scripts/test starts one)")?;
                let (name, mut connection) = (new_id("test"), sqlx::PgConnection::connect(&server).await.unwrap());
                sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}"))).execute(&mut connection).await.unwrap();
                database = format!("{}/{name}", server.rsplit_once('/').unwrap().0);
                "process"
            }
            _ => "process",
        };
        // Shared, so that the host's Python is copied for bubblewrap only once.
        let data = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("data");
        let mut all = vec![
            "--image-pull=never",
            "--default-environment=base",
            "--pool-size=0",
            "--policy-deny=none",
            "--max-running=2",
        ];
        all.extend(["--backend", backend, "--database-url", &database, "--data-dir", data.to_str().unwrap()]);
        all.extend(["--api-key", KEY].iter().filter(|_| !flags.contains(&"--no-key")));
        all.extend(flags.iter().filter(|flag| **flag != "--no-key"));
        Some(Self::serve(config(&all), variant, folder).await)
    }

    async fn serve(config: Config, variant: &'static str, folder: tempfile::TempDir) -> Self {
        // One Docker service starts at a time, so that the image is packed once.
        static STARTING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let _turn = if variant == "docker" { Some(STARTING.lock().await) } else { None };
        let app = App::start(&config, tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap()).await.unwrap();
        app.service.health.until_ready(false, |_| {}).await.unwrap();
        let url = format!("http://{}", app.address);
        let admin = Client::new(&url, config.api_key.as_deref());
        Self { app, config, url, variant, folder, admin }
    }

    /// Stops the service, and starts another on the same database.
    pub async fn restart(self) -> Self {
        self.app.stop().await;
        Self::serve(self.config, self.variant, self.folder).await
    }

    pub fn service(&self) -> &tallybox::service::Service {
        &self.app.service
    }

    pub fn containers(&self) -> Vec<String> {
        let label = format!("label=tallybox.instance={}", self.app.instance);
        docker(&["ps", "-aq", "--filter", &label]).lines().map(String::from).collect()
    }

    /// Stops the service, and fails if that leaves a container.
    pub async fn finish(self) {
        self.app.service.stop().await;
        if self.variant == "docker" {
            until("the containers to go", async || self.containers().is_empty().then_some(())).await;
        }
        self.app.stop().await;
    }

    pub fn client(&self, key: Option<&str>) -> Client {
        Client::new(&self.url, key)
    }

    pub async fn tenant(&self, name: &str) -> Client {
        self.client(self.post("/v1/keys", json!({ "tenant": name })).await.expect(201)["key"].as_str())
    }

    pub async fn metric(&self, series: &str) -> f64 {
        let text = self.get("/metrics").await.text();
        text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok()).unwrap_or(0.0)
    }

    /// Runs SQL behind the service's back, and returns the first column of each row.
    pub async fn sql(&self, sql: &'static str) -> Vec<String> {
        let url = self.config.database_url.as_ref().unwrap();
        match self.variant {
            "postgres" => sqlx::query_scalar(sql).fetch_all(&mut sqlx::PgConnection::connect(url).await.unwrap()).await,
            _ => sqlx::query_scalar(sql).fetch_all(&mut sqlx::SqliteConnection::connect(url).await.unwrap()).await,
        }
        .unwrap()
    }
}

impl std::ops::Deref for TestApp {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.admin
    }
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    url: String,
    key: Option<String>,
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub bytes: Vec<u8>,
}

impl Reply {
    pub async fn of(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        Self {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            bytes: response.bytes().await.unwrap().into(),
        }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text());
        serde_json::from_slice(&self.bytes).unwrap_or_default()
    }

    /// The problem's `detail`.
    #[track_caller]
    pub fn refused(&self, status: u16, code: &str) -> String {
        let problem = self.expect(status);
        assert_eq!(self.header("content-type"), "application/problem+json");
        assert_eq!((&problem["code"], &problem["status"]), (&json!(code), &json!(status)), "{problem}");
        problem["detail"].as_str().unwrap().into()
    }
}

impl Client {
    fn new(url: &str, key: Option<&str>) -> Self {
        let http =
            reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false).timeout(Duration::from_secs(120));
        Self { http: http.build().unwrap(), url: url.into(), key: key.map(String::from) }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.key.iter().fold(self.http.request(method, format!("{}{path}", self.url)), RequestBuilder::bearer_auth)
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::of(self.request(Method::GET, path)).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        Reply::of(self.request(Method::DELETE, path)).await
    }

    pub async fn put(&self, path: &str, body: Value) -> Reply {
        Reply::of(self.request(Method::PUT, path).json(&body)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        self.post_raw(path, body.to_string()).await
    }

    /// With no content type, as `curl -d` has no useful one.
    pub async fn post_raw(&self, path: &str, body: impl Into<reqwest::Body>) -> Reply {
        Reply::of(self.request(Method::POST, path).body(body)).await
    }

    pub async fn exec_with(&self, header: (&str, &str), body: Value) -> Reply {
        Reply::of(self.request(Method::POST, "/v1/exec").header(header.0, header.1).json(&body)).await
    }

    /// The record of an execution, whether or not it succeeded.
    pub async fn exec(&self, body: Value) -> Value {
        self.post("/v1/exec", body).await.expect(200)
    }

    pub async fn run(&self, code: &str) -> Value {
        self.exec(json!({ "code": code })).await
    }

    /// The result of an execution that must succeed.
    pub async fn result(&self, body: Value) -> Value {
        let record = self.exec(body).await;
        assert_eq!(record["status"], "succeeded", "{}", record["text"]);
        record["result"].clone()
    }

    /// Starts an asynchronous execution, and returns its path.
    pub async fn submit(&self, body: Value) -> String {
        self.exec_with(("prefer", "respond-async"), body).await.header("location").to_owned()
    }

    /// Starts a job that prints `up` and then waits to be stopped. Returns its path once it has printed.
    pub async fn occupy(&self, mut body: Value) -> String {
        body["code"] = "import time\nprint('up')\ntime.sleep(60)".into();
        body["timeout_seconds"] = 30.into();
        let path = self.submit(body).await;
        until("the job to print", async || (self.get(&path).await.expect(200)["stdout"] == "up\n").then_some(())).await;
        path
    }

    pub async fn stop(&self, path: &str) -> Value {
        self.post_raw(&format!("{path}/stop"), "").await.expect(200)
    }

    pub async fn ended(&self, path: &str) -> Value {
        let is_final = |record: &Value| record["status"] != "queued" && record["status"] != "running";
        until("the job to end", async || Some(self.get(path).await.expect(200)).filter(is_final)).await
    }

    /// Posts rows as the result of the call `id` in the conversation `c`.
    pub async fn rows(&self, id: &str, rows: Value) {
        self.post("/v1/conversations/c/results", json!({ "tool_call_id": id, "data": rows })).await.expect(201);
    }

    /// Returns the file's id.
    pub async fn upload(&self, query: &str, content: impl Into<reqwest::Body>) -> String {
        text(&self.post_raw(&format!("/v1/files?{query}"), content).await.expect(201)["id"]).into()
    }
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

pub fn path_of(record: &Value) -> String {
    format!("/v1/executions/{}", text(&record["id"]))
}

#[track_caller]
pub fn assert_has(value: &Value, part: &str) {
    assert!(text(value).contains(part), "{part:?} is not in {value}");
}
