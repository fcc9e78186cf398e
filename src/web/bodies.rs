//! Reading request bodies within a size limit, a time limit, and one budget shared by all requests.

use std::{io, sync::Arc, time::Duration};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::budget::{Budget, Charge};
use crate::{
    domain::{
        Code, Refusal,
        access::Principal,
        content::{Content, Source},
        json,
        limits::{self, MIB},
    },
    service::{Permit, Received, Service, not_kept},
};

/// Bodies up to this size are not charged, so that large ones cannot starve them. The cap on connections bounds them.
pub const FREE: u64 = 16 << 10;
/// Once all bodies together hold this much, those that are arriving go to files.
const IN_MEMORY: u64 = 8 * MIB;
/// A body must keep up this many bytes a second. It can fall behind by one timeout, and cannot get ahead.
const MIN_RATE: u64 = 8 << 10;

/// A body that stays charged to the budget until the last slice of it is dropped.
struct Charged {
    content: Content,
    _charge: Charge,
}

impl Source for Charged {
    fn read_at(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        self.content.range(offset, length)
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

pub struct Bodies {
    pub(super) service: Arc<Service>,
    /// How long a body may stall.
    pub timeout: Duration,
    pub budget: Arc<Budget>,
    /// For tables that are larger than any other body. They wait on disk.
    table_budget: Arc<Budget>,
}

impl Bodies {
    pub fn new(service: Arc<Service>, timeout: Duration, budget: u64) -> Arc<Self> {
        let budget = Budget::new(budget, "TALLYBOX_BODY_BUDGET");
        let table_budget =
            Budget::new(service.settings.limits().max_table_bytes().saturating_mul(2), "twice `table_bytes`");
        Arc::new(Self { service, timeout, budget, table_budget })
    }

    pub async fn read(&self, caller: &Principal, body: Body, limit: u64) -> Result<Content, Refusal> {
        let (content, cut_short) = self.read_some(caller, body, limit).await;
        cut_short.map_or(Ok(content), Err)
    }

    /// As much of a body as could be read, and if that is not all of it, why.
    pub async fn read_some(&self, caller: &Principal, body: Body, limit: u64) -> Received {
        self.spool(body, limit, self.budget.charge(caller)).await
    }

    /// As `read_some`, for a table that may be far larger than any other body.
    pub async fn read_table(&self, caller: &Principal, body: Body, limit: u64) -> Received {
        match self.service.files.require_room().await {
            Ok(()) => self.spool(body, limit, self.table_budget.charge(caller)).await,
            Err(why) => (Content::new("body", ""), Some(why)),
        }
    }

    async fn spool(&self, body: Body, limit: u64, mut charge: Charge) -> Received {
        let announced = body.size_hint().lower();
        let mut pieces = std::pin::pin!(paced(body, self.timeout));
        let mut spool = self.service.parsing.spool();
        spool.keep_in_memory(if announced > IN_MEMORY && announced <= limit { FREE } else { IN_MEMORY } as usize);
        let filled = async {
            while let Some(piece) = pieces.next().await.transpose()? {
                // An announced length is charged whole. Bodies that grew side by side would all run out of room halfway.
                let bytes = announced.max(spool.total_bytes() + piece.len() as u64);
                let all = if bytes > FREE && bytes <= limit { charge.raise_to(bytes) } else { Ok(0) };
                if all.as_ref().is_ok_and(|all| *all > IN_MEMORY) {
                    spool.keep_in_memory(0);
                }
                // Even a piece that is refused is kept, since it may say which call has failed.
                spool.write(&piece).map_err(not_kept)?;
                if bytes > limit {
                    return Err(Code::TooLarge
                        .refuse(format!("The body is over this route's limit of {}.", limits::size(limit))));
                }
                all?;
            }
            Ok(())
        };
        let cut_short = filled.await.err();
        let content = spool.finish_as("body");
        (Content::within(content.part.clone(), Arc::new(Charged { content, _charge: charge }), 0), cut_short)
    }

    /// Parses a JSON body, of which an empty one is an empty object. The permit covers the memory of the value.
    pub async fn parse<T>(&self, caller: &Principal, body: &Content) -> Result<(T, Permit), Refusal>
    where
        T: DeserializeOwned + Send + 'static,
    {
        self.service
            .parsing
            .json(&caller.tenant, body, |json| json::parse(if json.is_empty() { b"{}" } else { &json }))
            .await
    }
}
