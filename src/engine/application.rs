//! Whoever answers a job's tool calls, as the engine sees it.

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::TryStreamExt;
use tokio::sync::mpsc;

use super::spec::ReadInput;
use crate::{
    domain::{
        mask::Masker,
        part::Part,
        report::{Kind, Outcome},
    },
    sandbox::protocol::HostMessage,
};

const PIECE_BYTES: usize = 256 << 10;

#[async_trait]
pub trait Application: Send + Sync {
    /// `calls` is as the job sent it, and `masker` knows its secrets. Returns the parts of all the answers. The error is how
    /// the job ends instead.
    async fn answer(&self, calls: Bytes, masker: Masker) -> Result<(Vec<Part>, ReadInput), Box<Outcome>>;
}

/// Queues answers for the sandbox. If that has gone, the reader reports it.
pub(super) async fn send_answers(
    (parts, read): (Vec<Part>, ReadInput),
    outbox: mpsc::Sender<HostMessage>,
) -> Result<(), Box<Outcome>> {
    for part in parts {
        let send = |piece| outbox.send(HostMessage::Answer(part.name.clone(), piece));
        if part.bytes == 0 {
            let _ = send(Bytes::new()).await;
        }
        let mut chunks = read(&part);
        while let Some(mut chunk) = chunks.try_next().await.map_err(|why| Outcome::by_host(Kind::Interrupted, why))? {
            while !chunk.is_empty() {
                let _ = send(chunk.split_to(chunk.len().min(PIECE_BYTES))).await;
            }
        }
    }
    let _ = outbox.send(HostMessage::Answered).await;
    Ok(())
}
