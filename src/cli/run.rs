//! `tallybox run`: one script from the terminal, through the HTTP API of a given service or of a private one.

use std::{
    io::Write,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use futures_util::TryStreamExt;
use reqwest::{Method, RequestBuilder, Response};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};

use super::scratch::with_service;
use crate::{
    config::Config,
    domain::{
        json,
        limits::Profile,
        names,
        record::{Progress, Record},
        request::ExecRequest,
    },
    service::Format,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The Python script, or `-` for standard input
    script: PathBuf,
    /// Rows for `data`: a JSON list, or a .csv, .tsv, .jsonl or .xlsx file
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

pub async fn run(mut config: Config, arguments: Arguments) -> Result<ExitCode> {
    let code = match arguments.script.to_str() {
        Some("-") => std::io::read_to_string(std::io::stdin())?,
        _ => std::fs::read_to_string(&arguments.script)
            .with_context(|| format!("cannot read {}", arguments.script.display()))?,
    };
    for file in arguments.data.iter().chain(&arguments.file) {
        std::fs::metadata(file).with_context(|| format!("cannot read {}", file.display()))?;
    }
    let http =
        reqwest::Client::builder().connect_timeout(Duration::from_secs(10)).read_timeout(Duration::from_secs(120));
    if let Some(url) = arguments.url.as_ref().filter(|url| !url.is_empty()) {
        let client = Client { http: http.build()?, url: url.trim_end_matches('/').into(), key: config.api_key };
        return client.run(code, &arguments).await;
    }
    config.default_environment = arguments.environment.clone().or(config.default_environment);
    with_service(config, async |scratch| {
        Client { http: http.no_proxy().build()?, url: scratch.url, key: Some(scratch.key) }.run(code, &arguments).await
    })
    .await
}

struct Client {
    http: reqwest::Client,
    url: String,
    key: Option<String>,
}

/// The fields that are read from any reply but a record.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    id: String,
    text: String,
    detail: String,
    warnings: Vec<String>,
}

async fn send(request: RequestBuilder) -> Result<Response> {
    let response = request.send().await.context("the service cannot be reached")?;
    match response.status() {
        status if status.is_success() => Ok(response),
        status => bail!("{status}: {}", response.json::<Reply>().await.unwrap_or_default().detail),
    }
}

impl Client {
    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.key.iter().fold(self.http.request(method, format!("{}{path}", self.url)), RequestBuilder::bearer_auth)
    }

    async fn run(&self, code: String, arguments: &Arguments) -> Result<ExitCode> {
        let conversation = (arguments.data.is_some() || !arguments.file.is_empty()).then(|| names::new_id("run"));
        if let (Some(file), Some(conversation)) = (&arguments.data, &conversation) {
            self.post_rows(conversation, file, &arguments.read).await.with_context(|| file.display().to_string())?;
        }
        let mut files = Vec::new();
        for file in &arguments.file {
            let query = [
                ("name", file.file_name().and_then(|name| name.to_str())),
                ("conversation_id", conversation.as_deref()),
            ];
            let upload = self.request(Method::POST, "/v1/files").query(&query).body(tokio::fs::File::open(file).await?);
            files.push(send(upload).await?.json::<Reply>().await?.id);
        }
        let request = ExecRequest {
            code: code.trim_start_matches('\u{feff}').into(),
            conversation_id: conversation,
            require_data: Some(arguments.data.is_some()),
            files: Some(files),
            timeout_seconds: arguments.timeout,
            profile: arguments.heavy.then_some(Profile::Heavy),
            environment: arguments.environment.clone(),
            seed: arguments.seed,
            ..ExecRequest::default()
        };
        let record = stream(
            send(self.request(Method::POST, "/v1/exec").header("accept", "text/event-stream").json(&request)).await?,
        )
        .await?;
        self.report(&record, &arguments.out).await?;
        Ok(ExitCode::from(record.exit_code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1)))
    }

    async fn post_rows(&self, conversation: &str, file: &Path, options: &[String]) -> Result<()> {
        let bytes = std::fs::read(file)?;
        let text = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&bytes).trim_ascii_start();
        let (content_type, body) = match Format::from_file_name(&file.to_string_lossy()) {
            Some(Format::Csv) => ("text/csv", bytes),
            Some(Format::Tsv) => ("text/tab-separated-values", bytes),
            Some(Format::JsonLines) => ("application/x-ndjson", bytes),
            Some(Format::Xlsx) => ("application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", bytes),
            None if text.starts_with(b"[") => ("application/json", [b"{\"data\":", text, b"}"].concat()),
            None => bail!("expected a JSON list of rows, or a name that ends in .csv, .tsv, .jsonl or .xlsx"),
        };
        let mut query: Vec<_> = options.iter().map(|option| option.split_once('=').unwrap_or((option, ""))).collect();
        query.push(("tool_call_id", "data"));
        let post = self.request(Method::POST, &format!("/v1/conversations/{conversation}/results")).query(&query);
        let posted: Reply = send(post.header("content-type", content_type).body(body)).await?.json().await?;
        posted.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
        Ok(())
    }

    /// Answers go to standard output, and everything about them to standard error.
    async fn report(&self, record: &Record, out: &Path) -> Result<()> {
        if record.result.is_some() {
            println!(
                "{}",
                send(self.request(Method::GET, &format!("/v1/executions/{}/result", record.id))).await?.text().await?
            );
        }
        record.tables.iter().for_each(|table| println!("\n{}", crate::domain::text::table(table)));
        for file in record.figures.iter().chain(&record.files) {
            names::file_name(&file.name)?;
            let path = out.join(&file.name);
            std::fs::create_dir_all(path.parent().unwrap_or(out))?;
            let mut download = send(self.request(Method::GET, &format!("/v1/files/{}", file.id))).await?;
            let mut saved =
                tokio::fs::File::create(&path).await.with_context(|| format!("cannot write {}", path.display()))?;
            while let Some(piece) = download.chunk().await? {
                saved.write_all(&piece).await?;
            }
            saved.flush().await?;
            eprintln!("saved {}", path.display());
        }
        record.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
        for cut in record.truncation.iter().filter(|cut| cut.part.starts_with("fi")) {
            eprintln!("warning: {} was cut to {} of {} {}", cut.part, cut.kept, cut.total, cut.unit);
        }
        if let Some(error) = &record.error {
            eprintln!("{}\nhint: {}", error.traceback.as_ref().unwrap_or(&error.message).trim_end(), error.hint);
        }
        eprintln!(
            "{} {} in {} ms, seed {}",
            record.id,
            json::variant_name(&record.status),
            record.metrics.wall_ms,
            record.seed
        );
        Ok(())
    }
}

/// Passes a job's output on as it comes, and returns its record.
async fn stream(response: Response) -> Result<Record> {
    let mut lines = tokio_util::io::StreamReader::new(response.bytes_stream().map_err(std::io::Error::other)).lines();
    let (mut event, mut printed) = (String::new(), 0);
    while let Some(line) = lines.next_line().await? {
        let Some(data) = line.strip_prefix("data: ") else {
            event = line.strip_prefix("event: ").map_or(event, String::from);
            continue;
        };
        match event.as_str() {
            "stdout" => {
                let text = serde_json::from_str::<Reply>(data)?.text;
                printed += text.len() as u64;
                std::io::stdout().write_all(text.as_bytes()).and_then(|()| std::io::stdout().flush())?;
            }
            "stderr" => eprint!("{}", serde_json::from_str::<Reply>(data)?.text),
            "progress" => {
                let Progress { message, fraction } = serde_json::from_str(data)?;
                let percent = fraction.map(|fraction| format!("{:.0}% ", fraction * 100.0));
                eprintln!("[{}{}]", percent.unwrap_or_default(), message.unwrap_or_default());
            }
            "finished" => {
                let record: Record = serde_json::from_str(data)?;
                if let Some(cut) = record.truncation.iter().find(|cut| cut.part == "stdout" && cut.total > printed) {
                    eprintln!("\nwarning: only the first {printed} of {} bytes of output were shown", cut.total);
                }
                return Ok(record);
            }
            "error" => bail!("{}", serde_json::from_str::<Reply>(data)?.detail),
            _ => {}
        }
    }
    bail!("the service closed the stream before the job finished")
}
