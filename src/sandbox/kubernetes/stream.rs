//! A sandbox's stream, over the WebSocket of an `exec` session. The first byte of each message names its channel.
//!
//! The crate's `AttachedProcess` reads and writes in one loop, so a full pipe in one direction would stop the other.

use std::{io, pin::Pin, time::Duration};

use bytes::{Buf, BufMut, BytesMut};
use futures_util::{Sink, SinkExt, StreamExt, TryStreamExt, stream};
use kube::{
    api::AttachParams,
    core::{Request, Status},
};
use tokio::io::{AsyncBufRead, AsyncReadExt, DuplexStream};
use tokio_tungstenite::tungstenite::Message;
use tokio_util::{io::StreamReader, sync::CancellationToken, task::AbortOnDropHandle};

use super::{client::Cluster, manifest};
use crate::sandbox::{Error, stderr::Stderr};

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
/// How the session ended, such as that the API server could not reach the kubelet.
const STATUS: u8 = 3;
const PIECE: usize = 128 << 10;
/// Proxies in front of an API server close a connection that is silent for a minute or so.
const PING_EVERY: Duration = Duration::from_secs(25);

pub(super) struct Stream {
    pub input: DuplexStream,
    pub output: Pin<Box<dyn AsyncBufRead + Send>>,
    pub stderr: Stderr,
}

/// `ended` is cancelled when the other side ends the session. Dropping `output` ends it from this side.
pub(super) async fn open(cluster: &Cluster, pod: &str, ended: CancellationToken) -> Result<Stream, Error> {
    let options = AttachParams::default().container(manifest::RELAY).stdin(true);
    let request = Request::new(format!("/api/v1/namespaces/{}/pods", cluster.namespace));
    let connect = async {
        let request = request.exec(pod, manifest::hand_over(), &options).map_err(kube::Error::BuildRequest)?;
        cluster.client.connect(request).await
    };
    let (sink, messages) = cluster.call(connect).await?.into_stream().split();
    let (input, to_send) = tokio::io::duplex(PIECE);
    let sending = AbortOnDropHandle::new(tokio::spawn(send(to_send, sink)));

    let stderr = Stderr::default();
    let stdout = messages.map_err(io::Error::other).try_filter_map({
        let stderr = stderr.clone();
        move |message| {
            let mut bytes = if message.is_binary() { message.into_data() } else { Default::default() };
            std::future::ready(Ok(match bytes.try_get_u8() {
                Ok(STDOUT) => Some(bytes),
                Ok(STDERR) => {
                    stderr.push(&bytes);
                    None
                }
                Ok(STATUS) => {
                    let status = serde_json::from_slice::<Status>(&bytes).ok();
                    status.inspect(|status| stderr.push(format!("\n{}\n", status.message).as_bytes()));
                    None
                }
                _ => None,
            }))
        }
    });
    let end = stream::poll_fn(move |_| {
        let _until_now = &sending;
        ended.cancel();
        std::task::Poll::Ready(None)
    });
    // An error of the connection says nothing of use. The pod's status does, so to the reader it is just the end.
    let output = stdout.take_while(|piece| std::future::ready(piece.is_ok())).chain(end);
    Ok(Stream { input, output: Box::pin(StreamReader::new(output)), stderr })
}

async fn send(mut input: DuplexStream, mut sink: impl Sink<Message> + Unpin) {
    let mut piece = BytesMut::new();
    loop {
        piece.clear();
        piece.reserve(PIECE);
        piece.put_u8(STDIN);
        let message = match tokio::time::timeout(PING_EVERY, input.read_buf(&mut piece)).await {
            Ok(Ok(0) | Err(_)) => return,
            Ok(Ok(_)) => Message::Binary(piece.split().freeze()),
            Err(_) => Message::Ping(Default::default()),
        };
        if sink.send(message).await.is_err() {
            return;
        }
    }
}
