//! `tallybox run`: one script from the terminal, through the HTTP API of a given service or of a private one.

mod folder;
mod reply;
mod terminal;

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde::de::IgnoredAny;

use self::{reply::Reply, terminal::Terminal};
use super::scratch::{Interrupted, Signals, with_service};
use crate::{
    config::Config,
    domain::{
        environment::{BASE, SCIENCE, normalise_name},
        limits::Profile,
        names, part,
        record::{Record, Status, text},
        request::ExecRequest,
    },
    service::Format,
};

/// What a shell reports for a program that SIGPIPE ended.
const PIPE_CLOSED: u8 = 141;

#[derive(clap::Args)]
pub struct Arguments {
    /// The Python script, or `-` for standard input
    script: PathBuf,
    /// Rows for `data` and `df`: a JSON list, or a .csv, .tsv, .jsonl, .xlsx, .parquet or .arrow file
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// How to read that file, such as `decimal=,` or `types=zip:text`. It may be repeated
    #[arg(long, value_name = "NAME=VALUE", requires = "data")]
    read: Vec<String>,
    /// A file to stage in /workspace. It may be repeated
    #[arg(long, value_name = "FILE")]
    file: Vec<PathBuf>,
    /// Where figures and files are saved
    #[arg(long, value_name = "FOLDER", default_value = "tallybox-out")]
    out: PathBuf,
    /// The service to use. Without one, the job runs here
    #[arg(long, env = "TALLYBOX_URL")]
    url: Option<String>,
    /// The environment to run in
    #[arg(long)]
    environment: Option<String>,
    /// Use the `heavy` limits
    #[arg(long)]
    heavy: bool,
    /// The deadline
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<f64>,
    /// Seeds `random` and numpy
    #[arg(long)]
    seed: Option<u64>,
}

pub async fn run(config: Config, arguments: Arguments) -> Result<ExitCode> {
    attempt(config, &arguments).await.or_else(|error| {
        if let Some(interrupted) = error.downcast_ref::<Interrupted>() {
            return Ok(interrupted.exit_code());
        }
        match error.downcast_ref::<std::io::Error>().map(std::io::Error::kind) {
            Some(ErrorKind::BrokenPipe) => Ok(PIPE_CLOSED.into()),
            _ => Err(error),
        }
    })
}

async fn attempt(mut config: Config, arguments: &Arguments) -> Result<ExitCode> {
    let code = match arguments.script.to_str() {
        Some("-") => std::io::read_to_string(std::io::stdin()),
        _ => std::fs::read_to_string(&arguments.script),
    };
    let code = code.with_context(|| format!("cannot read {}", arguments.script.display()))?;
    // All that can be refused here is, before a service is started for it.
    let rows = arguments.data.as_deref().map(Rows::read).transpose()?;
    for file in &arguments.file {
        let found = std::fs::metadata(file).with_context(|| format!("cannot read {}", file.display()))?;
        ensure!(!found.is_dir(), "--file: {} is a folder", file.display());
    }
    ensure!(!arguments.out.is_file(), "--out: {} is a file, not a folder", arguments.out.display());
    ensure!(arguments.timeout.is_none_or(f64::is_finite), "--timeout must be a number of seconds");

    let http =
        reqwest::Client::builder().connect_timeout(Duration::from_secs(10)).read_timeout(Duration::from_secs(120));
    if let Some(url) = arguments.url.as_ref().filter(|url| !url.is_empty()) {
        let is_http = Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        ensure!(is_http, "--url or TALLYBOX_URL must be an address such as http://127.0.0.1:8080");
        let client = Client { http: http.build()?, url: url.trim_end_matches('/').into(), key: config.api_key };
        return Signals::listen()?.interrupt(client.run(code, rows, arguments)).await;
    }
    if let Some(name) = arguments.environment.as_deref().map(normalise_name).transpose()? {
        ensure!(
            name == BASE || name == SCIENCE,
            "without --url there are only the environments `{BASE}` and `{SCIENCE}`; a service holds the others"
        );
        config.default_environment = Some(name);
    }
    with_service(config, async |scratch| {
        let http = http.no_proxy().tls_built_in_root_certs(false).build()?;
        Client { http, url: scratch.url, key: Some(scratch.key) }.run(code, rows, arguments).await
    })
    .await
}

/// A file of rows, as a body for the results route.
struct Rows<'a> {
    file: &'a Path,
    content_type: &'static str,
    body: Vec<u8>,
}

impl<'a> Rows<'a> {
    fn read(file: &'a Path) -> Result<Self> {
        let name = file.display();
        let bytes = std::fs::read(file).with_context(|| format!("cannot read {name}"))?;
        let text = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&bytes);
        let (content_type, body) = match Format::from_file_name(&file.to_string_lossy()) {
            Some(format) => (format.media_type(), bytes),
            None if text.trim_ascii_start().starts_with(b"[") => {
                serde_json::from_slice::<IgnoredAny>(text).with_context(|| format!("{name} is not valid JSON"))?;
                ("application/json", [b"{\"data\":", text, b"}"].concat())
            }
            None => bail!(
                "{name}: expected a JSON list of rows, or a name that ends in .csv, .tsv, .jsonl, .xlsx, .parquet or .arrow"
            ),
        };
        Ok(Self { file, content_type, body })
    }
}

struct Client {
    http: reqwest::Client,
    url: String,
    key: Option<String>,
}

async fn send(request: RequestBuilder) -> Result<Response> {
    let response = request.send().await.context("no reply from the service")?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    match response.json::<Reply>().await.unwrap_or_default().detail {
        detail if detail.is_empty() => bail!("the reply was {status}; is that a Tallybox URL?"),
        _ if status == StatusCode::UNAUTHORIZED => bail!("the service needs a valid key in TALLYBOX_API_KEY"),
        detail => bail!("{detail}"),
    }
}

impl Client {
    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.key.iter().fold(self.http.request(method, format!("{}{path}", self.url)), RequestBuilder::bearer_auth)
    }

    async fn run(&self, code: String, rows: Option<Rows<'_>>, arguments: &Arguments) -> Result<ExitCode> {
        let (mut terminal, conversation) = (Terminal::new(), names::new_id("run"));
        let has_rows = rows.is_some();
        if let Some(rows) = rows {
            let name = rows.file.display().to_string();
            self.post_rows(&conversation, rows, &arguments.read).await.context(name)?;
        }
        let mut files = Vec::new();
        for file in &arguments.file {
            files.push(self.upload(&conversation, file).await.with_context(|| file.display().to_string())?);
        }
        let request = ExecRequest {
            code: code.trim_start_matches('\u{feff}').into(),
            conversation_id: (has_rows || !files.is_empty()).then(|| conversation.into()),
            require_data: Some(has_rows.into()),
            files: Some(files),
            timeout_seconds: arguments.timeout,
            profile: arguments.heavy.then_some(Profile::Heavy),
            environment: arguments.environment.clone(),
            seed: arguments.seed,
            ..ExecRequest::default()
        };
        let exec = self.request(Method::POST, "/v1/exec").header("accept", "text/event-stream").json(&request);
        let record = terminal.follow(send(exec).await?).await?;
        self.report(&record, &arguments.out, &mut terminal).await?;
        let code = record.exit_code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1);
        Ok(code.max(u8::from(record.status != Status::Succeeded)).into())
    }

    async fn post_rows(&self, conversation: &str, rows: Rows<'_>, options: &[String]) -> Result<()> {
        let mut query: Vec<_> = options.iter().map(|option| option.split_once('=').unwrap_or((option, ""))).collect();
        query.push(("tool_call_id", "data"));
        let post = self.request(Method::POST, &format!("/v1/conversations/{conversation}/results")).query(&query);
        send(post.header("content-type", rows.content_type).body(rows.body)).await.map(drop)
    }

    async fn upload(&self, conversation: &str, file: &Path) -> Result<String> {
        let name = file.file_name().and_then(|name| name.to_str()).context("its name is not UTF-8")?;
        let post = self.request(Method::POST, "/v1/files").query(&[("name", name), ("conversation_id", conversation)]);
        Ok(send(post.body(tokio::fs::File::open(file).await?)).await?.json::<Reply>().await?.id)
    }

    async fn output(&self, record: &Record, part: &str) -> Result<Response> {
        send(self.request(Method::GET, &format!("/v1/executions/{}/{part}", record.id))).await
    }

    async fn report(&self, record: &Record, out: &Path, terminal: &mut Terminal) -> Result<()> {
        if record.result.is_some() {
            terminal.out.line(self.output(record, "result").await?.text().await?).await?;
        }
        if let Some(value) = &record.final_expression {
            terminal.err.line(format!("final expression: {}", value.get())).await?;
        }
        for table in &record.tables {
            terminal.out.line(format!("\n{}", text::table(table))).await?;
        }
        // Most cuts are only of the record's previews, which were not what was shown.
        let shown = [terminal.out.shown as u64, terminal.err.shown as u64];
        let lost = record.truncation.iter().filter(|cut| match cut.part.as_str() {
            part::STDOUT => cut.total > shown[0],
            part::STDERR => cut.total > shown[1],
            part::RESULT | "tables" | "figures" | "files" => true,
            other => other.starts_with(part::FILES),
        });
        let lost = lost.map(|cut| format!("{} was cut to {} of {} {}", cut.part, cut.kept, cut.total, cut.unit));
        terminal.warn(record.warnings.iter().cloned().chain(lost)).await?;
        if let Some(error) = &record.error {
            let cause = error.traceback.as_ref().unwrap_or(&error.message).trim_end();
            terminal.err.line(format!("{cause}\nhint: {}", error.hint)).await?;
        }
        for (name, file) in folder::named(record) {
            let download = send(self.request(Method::GET, &format!("/v1/files/{}", file.id))).await?;
            terminal.err.line(format!("saved {}", folder::save(out, &name, download).await?.display())).await?;
        }
        let crate::domain::record::RecordFields { id, status, seed, metrics, .. } = &**record;
        terminal.err.line(format!("{id} {status} in {} ms, seed {seed}", metrics.wall_ms)).await
    }
}
