//! Showing a job. Answers go to standard output, and everything about them to standard error.

use anyhow::{Context, Result, bail};
use futures_util::TryStreamExt;
use reqwest::Response;
use tokio::io::{AsyncBufReadExt, AsyncWrite, AsyncWriteExt};

use super::reply::Reply;
use crate::domain::{record::Record, report::Progress};

/// Writes are asynchronous, so that Ctrl-C is still heard while a pager holds them up.
pub struct Stream {
    sink: Box<dyn AsyncWrite + Unpin>,
    /// Bytes of the job's own text.
    pub shown: usize,
    line_is_open: bool,
}

impl Stream {
    fn new(sink: impl AsyncWrite + Unpin + 'static) -> Self {
        Self { sink: Box::new(sink), shown: 0, line_is_open: false }
    }

    async fn write(&mut self, text: &str) -> Result<()> {
        self.line_is_open = text.chars().last().map_or(self.line_is_open, |last| last != '\n');
        self.sink.write_all(text.as_bytes()).await?;
        Ok(self.sink.flush().await?)
    }

    async fn relay(&mut self, text: &str) -> Result<()> {
        self.shown += text.len();
        self.write(text).await
    }

    pub async fn line(&mut self, text: impl AsRef<str>) -> Result<()> {
        self.write(&format!("{}{}\n", if self.line_is_open { "\n" } else { "" }, text.as_ref())).await
    }
}

pub struct Terminal {
    pub out: Stream,
    pub err: Stream,
}

impl Terminal {
    pub fn new() -> Self {
        Self { out: Stream::new(tokio::io::stdout()), err: Stream::new(tokio::io::stderr()) }
    }

    pub async fn warn(&mut self, warnings: impl IntoIterator<Item = String>) -> Result<()> {
        for warning in warnings {
            self.err.line(format!("warning: {warning}")).await?;
        }
        Ok(())
    }

    /// Passes a job's output on as it comes, and returns its record.
    pub async fn follow(&mut self, events: Response) -> Result<Record> {
        let bytes = events.bytes_stream().map_err(std::io::Error::other);
        let (mut lines, mut event) = (tokio_util::io::StreamReader::new(bytes).lines(), String::new());
        while let Some(line) = lines.next_line().await.context("the connection to the service was lost")? {
            let Some(data) = line.strip_prefix("data: ") else {
                event = line.strip_prefix("event: ").map_or(event, String::from);
                continue;
            };
            match event.as_str() {
                "stdout" => self.out.relay(&serde_json::from_str::<Reply>(data)?.text).await?,
                "stderr" => self.err.relay(&serde_json::from_str::<Reply>(data)?.text).await?,
                "progress" => {
                    let Progress { message, fraction } = serde_json::from_str(data)?;
                    let percent = fraction.map(|fraction| format!("{:.0}%", fraction * 100.0));
                    self.err
                        .line(format!("[{}]", Vec::from_iter(percent.into_iter().chain(message)).join(" ")))
                        .await?;
                }
                "finished" => return Ok(serde_json::from_str(data)?),
                "error" => bail!("{}", serde_json::from_str::<Reply>(data)?.detail),
                _ => {}
            }
        }
        bail!("the reply ended before the job finished; is that a Tallybox URL?")
    }
}
