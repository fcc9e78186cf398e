//! Reading request bodies within a size limit, a time limit, and one memory budget shared by all requests.

use std::{sync::Arc, time::Duration};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

use super::Api;
use crate::domain::{Code, Refusal, limits};

/// Bodies up to this size are not charged, so that large ones cannot starve them. The cap on connections bounds them.
const FREE: usize = 16 << 10;
/// After the first timeout's worth of time, a body must keep up this many bytes a second on average.
const MIN_RATE: u64 = 8 << 10;

#[derive(Clone)]
pub struct Budget(Arc<Semaphore>);

impl Budget {
    pub fn new(bytes: u64) -> Self {
        Self(Arc::new(Semaphore::new(bytes as usize)))
    }
}

/// A body that stays charged to the budget until the last slice of it is dropped.
#[derive(Default)]
struct Charged {
    bytes: Vec<u8>,
    charge: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// The pieces of a body, ending in an error if it stalls or trickles.
pub fn paced(body: Body, timeout: Duration) -> impl Stream<Item = Result<Bytes, Refusal>> + Send {
    let start = (body.into_data_stream(), Instant::now() + timeout);
    futures_util::stream::try_unfold(start, move |(mut pieces, deadline)| async move {
        match tokio::time::timeout_at(deadline.min(Instant::now() + timeout), pieces.next()).await {
            Ok(None) => Ok(None),
            Ok(Some(Ok(piece))) => {
                let earned = Duration::from_secs_f64(piece.len() as f64 / MIN_RATE as f64);
                Ok(Some((piece, (pieces, deadline + earned))))
            }
            Ok(Some(Err(_))) => Err(Refusal::malformed("The body ended before it was complete.")),
            Err(_) => {
                Err(Refusal { status: 408, ..Refusal::invalid("The body arrived too slowly (TALLYBOX_HTTP_TIMEOUT).") })
            }
        }
    })
}

impl Api {
    pub(super) async fn read(&self, body: Body, limit: u64) -> Result<Bytes, Refusal> {
        let (bytes, cut_short) = self.read_some(body, limit).await;
        cut_short.map_or(Ok(bytes), Err)
    }

    /// As much of a body as could be read, and if that is not all of it, why.
    pub(super) async fn read_some(&self, body: Body, limit: u64) -> (Bytes, Option<Refusal>) {
        let announced = body.size_hint().lower();
        let mut pieces = std::pin::pin!(paced(body, self.settings.timeout));
        let mut read = Charged {
            bytes: Vec::with_capacity(if announced <= limit { announced as usize } else { 0 }),
            charge: None,
        };
        let filled = async {
            while let Some(piece) = pieces.next().await.transpose()? {
                read.bytes.extend_from_slice(&piece);
                if announced.max(read.bytes.len() as u64) > limit {
                    return Err(Code::TooLarge
                        .refuse(format!("The body is over this route's limit of {}.", limits::size(limit))));
                }
                if read.bytes.len() > FREE {
                    let more = self.budget.0.clone().try_acquire_many_owned(piece.len() as u32);
                    let more = more.map_err(|_| {
                        Code::Overloaded.refuse("Too many large bodies are arriving at once (TALLYBOX_BODY_BUDGET).")
                    })?;
                    match &mut read.charge {
                        Some(charge) => charge.merge(more),
                        none => *none = Some(more),
                    }
                }
            }
            Ok(())
        };
        let cut_short = filled.await.err();
        (Bytes::from_owner(read), cut_short)
    }
}
