//! Reading request bodies within a size limit, a time limit, and one memory budget shared by all requests.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use tokio::time::Instant;

use super::{budget::Charge, state::Api};
use crate::domain::{Code, Refusal, access::Principal, limits};

/// Bodies up to this size are not charged, so that large ones cannot starve them. The cap on connections bounds them.
const FREE: usize = 16 << 10;
/// A body must keep up this many bytes a second. It can fall behind by one timeout, and cannot get ahead.
const MIN_RATE: u64 = 8 << 10;

/// A body that stays charged to the budget until the last slice of it is dropped.
struct Charged {
    bytes: Vec<u8>,
    charge: Charge,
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
        match tokio::time::timeout_at(deadline, pieces.next()).await {
            Ok(None) => Ok(None),
            Ok(Some(Ok(piece))) => {
                let earned = Duration::from_secs_f64(piece.len() as f64 / MIN_RATE as f64);
                Ok(Some((piece, (pieces, (deadline + earned).min(Instant::now() + timeout)))))
            }
            Ok(Some(Err(_))) => Err(Refusal::malformed("The body ended before it was complete.")),
            Err(_) => {
                Err(Refusal { status: 408, ..Refusal::invalid("The body arrived too slowly (TALLYBOX_HTTP_TIMEOUT).") })
            }
        }
    })
}

impl Api {
    pub(super) async fn read(&self, caller: &Principal, body: Body, limit: u64) -> Result<Bytes, Refusal> {
        let (bytes, cut_short) = self.read_some(caller, body, limit).await;
        cut_short.map_or(Ok(bytes), Err)
    }

    /// As much of a body as could be read, and if that is not all of it, why.
    pub(super) async fn read_some(&self, caller: &Principal, body: Body, limit: u64) -> (Bytes, Option<Refusal>) {
        let announced = body.size_hint().lower();
        let mut pieces = std::pin::pin!(paced(body, self.settings.timeout));
        let mut read = Charged {
            bytes: Vec::with_capacity(if announced <= limit { announced as usize } else { 0 }),
            charge: self.budget.charge(caller),
        };
        let filled = async {
            while let Some(piece) = pieces.next().await.transpose()? {
                read.bytes.extend_from_slice(&piece);
                if announced.max(read.bytes.len() as u64) > limit {
                    return Err(Code::TooLarge
                        .refuse(format!("The body is over this route's limit of {}.", limits::size(limit))));
                }
                if read.bytes.len() > FREE {
                    read.charge.add(piece.len() as u64)?;
                }
            }
            Ok(())
        };
        let cut_short = filled.await.err();
        (Bytes::from_owner(read), cut_short)
    }
}
