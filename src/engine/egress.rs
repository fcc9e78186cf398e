//! The host's end of a job's proxy: it makes the connections that the sandbox, which has no network, cannot.
//!
//! A name is resolved once, and the address that was checked is the address connected to.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::mpsc,
    task::JoinSet,
};

use crate::{
    domain::{
        egress::{AllowList, Destination},
        limits::{Limits, size},
        report::Traffic,
    },
    sandbox::protocol::{HostMessage, NetOpen},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Requests past the limit on connections that are still answered. A guest that goes on is ignored.
const REFUSALS_ANSWERED: u64 = 256;
const REFUSALS_WARNED: usize = 5;

/// Dropping it closes every connection.
pub(super) struct Egress {
    shared: Arc<Shared>,
    granted: Vec<Destination>,
    max_connections: u64,
    requests: u64,
    /// Each queue is bounded by the job's byte budget, which is charged before anything is queued.
    uploads: HashMap<u32, mpsc::UnboundedSender<Bytes>>,
    tunnels: JoinSet<()>,
}

struct Shared {
    allowed: AllowList,
    max_bytes: u64,
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    contacted: BTreeSet<String>,
    /// Each with the reason.
    blocked: BTreeMap<String, String>,
    bytes: u64,
    over_budget: bool,
}

enum NotConnected {
    Blocked(String),
    Unreachable(String),
}

impl Egress {
    pub fn new(allowed: &AllowList, granted: &[Destination], limits: &Limits) -> Self {
        Self {
            shared: Arc::new(Shared {
                allowed: allowed.clone(),
                max_bytes: limits.network_bytes,
                log: Mutex::default(),
            }),
            granted: granted.to_vec(),
            max_connections: limits.network_connections,
            requests: 0,
            uploads: HashMap::new(),
            tunnels: JoinSet::new(),
        }
    }

    pub fn open(&mut self, NetOpen { id, host, port }: NetOpen, outbox: mpsc::Sender<HostMessage>) {
        self.requests += 1;
        if self.requests > self.max_connections + REFUSALS_ANSWERED {
            return;
        }
        let destination = Destination::new(&host, port);
        let name = destination.as_ref().map_or("an invalid host".into(), Destination::to_string);
        let verdict = match destination.filter(|wanted| self.granted.iter().any(|granted| granted.covers(wanted))) {
            None => Err("it is not among the hosts in this execution's `network`".into()),
            Some(_) if self.requests > self.max_connections => {
                Err(format!("a job may make {} connections (`network_connections`)", self.max_connections))
            }
            Some(destination) => Ok(destination),
        };
        let (shared, (upload, uploaded)) = (self.shared.clone(), mpsc::unbounded_channel());
        self.uploads.insert(id, upload);
        self.tunnels.spawn(async move {
            let connected = match verdict {
                Ok(destination) => shared.connect(destination.host(), port).await,
                Err(why) => Err(NotConnected::Blocked(why)),
            };
            let (error, blocked) = match &connected {
                Ok(_) => (None, false),
                Err(NotConnected::Blocked(why)) => (Some(why.clone()), true),
                Err(NotConnected::Unreachable(why)) => (Some(why.clone()), false),
            };
            if let Err(NotConnected::Blocked(why)) = &connected {
                shared.log.lock().blocked.insert(name, why.clone());
            } else if connected.is_ok() {
                shared.log.lock().contacted.insert(name);
            }
            if let (Ok(()), Ok(socket)) = (outbox.send(HostMessage::NetOpened { id, error, blocked }).await, connected)
            {
                shared.tunnel(id, socket, uploaded, &outbox).await;
            }
        });
    }

    pub fn forward(&mut self, id: u32, bytes: Bytes) {
        match self.uploads.get(&id) {
            Some(upload) if !bytes.is_empty() && self.shared.charge(bytes.len()) => {
                drop(upload.send(Bytes::copy_from_slice(&bytes)))
            }
            _ => self.close(id),
        }
    }

    pub fn close(&mut self, id: u32) {
        self.uploads.remove(&id);
    }

    /// `mask` hides secrets, since a job can put one in a host name.
    pub fn traffic(&self, mask: impl Fn(&str) -> String) -> Traffic {
        let log = self.shared.log.lock();
        // The code may have caught the refusal and carried on with less than it wanted.
        let refusals = log.blocked.iter().take(REFUSALS_WARNED);
        let mut warnings: Vec<_> =
            refusals.map(|(name, why)| format!("A connection to {} was blocked: {why}.", mask(name))).collect();
        if log.over_budget {
            let limit = size(self.shared.max_bytes);
            warnings.push(format!(
                "Connections were cut at the limit of {limit} (`network_bytes`), so a download may be incomplete."
            ));
        }
        Traffic {
            contacted: log.contacted.iter().cloned().collect(),
            blocked: log.blocked.keys().map(|name| mask(name)).collect(),
            bytes: log.bytes,
            warnings,
        }
    }
}

impl Shared {
    fn charge(&self, bytes: usize) -> bool {
        let mut log = self.log.lock();
        log.over_budget |= log.bytes + bytes as u64 > self.max_bytes;
        log.bytes += if log.over_budget { 0 } else { bytes as u64 };
        !log.over_budget
    }

    async fn connect(&self, host: &str, port: u16) -> Result<TcpStream, NotConnected> {
        let connect = async {
            let found = tokio::net::lookup_host((host, port))
                .await
                .map_err(|error| NotConnected::Unreachable(error.to_string()))?;
            let permitted: Vec<_> = found.filter(|address| self.allowed.permits(*address)).collect();
            if permitted.is_empty() {
                return Err(NotConnected::Blocked(
                    "its address is not public, and TALLYBOX_EGRESS_ALLOW does not list that address and port".into(),
                ));
            }
            TcpStream::connect(&permitted[..]).await.map_err(|error| NotConnected::Unreachable(error.to_string()))
        };
        tokio::time::timeout(CONNECT_TIMEOUT, connect)
            .await
            .unwrap_or_else(|_| Err(NotConnected::Unreachable("timed out".into())))
    }

    async fn tunnel(
        &self,
        id: u32,
        mut socket: TcpStream,
        mut uploaded: mpsc::UnboundedReceiver<Bytes>,
        outbox: &mpsc::Sender<HostMessage>,
    ) {
        let _ = socket.set_nodelay(true);
        let (mut reader, mut writer) = socket.split();
        let upload = async {
            while let Some(bytes) = uploaded.recv().await {
                writer.write_all(&bytes).await?;
            }
            writer.shutdown().await
        };
        let download = async {
            let mut buffer = BytesMut::new();
            loop {
                buffer.reserve(32 << 10);
                if !reader.read_buf(&mut buffer).await.is_ok_and(|count| count > 0 && self.charge(count)) {
                    return outbox.send(HostMessage::NetClose(id)).await;
                }
                outbox.send(HostMessage::NetData(id, buffer.split().freeze())).await?;
            }
        };
        let _ = tokio::join!(upload, download);
    }
}
