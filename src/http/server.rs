//! Accepting connections, with a cap on their number and a timeout on every way that one can stall.

use std::{pin::Pin, sync::Arc, time::Duration};

use axum::Router;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

const MAX_CONNECTIONS: usize = 2048;
/// How long replies in flight get at shutdown, and a closing client to finish sending.
const LINGER: Duration = Duration::from_secs(5);

/// Serves until `closing`, and then lets the replies in flight go out.
pub async fn serve(listener: TcpListener, router: Router, timeout: Duration, closing: CancellationToken) {
    let (slots, mut connections) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), JoinSet::new());
    let accept = async {
        while let Ok(slot) = slots.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((socket, _)) => {
                    let served = connection(socket, router.clone(), timeout, closing.clone());
                    connections.spawn(async move { (served.await, drop(slot)) });
                }
                Err(error) => {
                    tracing::warn!(%error, "a connection was not accepted");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
            while connections.try_join_next().is_some() {}
        }
    };
    closing.run_until_cancelled(accept).await;
    drop(listener);
    let _ = tokio::time::timeout(LINGER, async { while connections.join_next().await.is_some() {} }).await;
}

async fn connection(socket: TcpStream, router: Router, timeout: Duration, closing: CancellationToken) {
    let _ = socket.set_nodelay(true);
    let mut stream = tokio_io_timeout::TimeoutStream::new(socket);
    stream.set_write_timeout(Some(timeout));
    let mut http = hyper::server::conn::http1::Builder::new();
    // The header timeout also runs between requests, so it closes idle connections too.
    http.timer(TokioTimer::new()).header_read_timeout(timeout).max_buf_size(128 << 10);
    let mut serving =
        http.serve_connection(TokioIo::new(Box::pin(stream)), TowerToHyperService::new(router)).with_upgrades();
    let Some(served) = closing.run_until_cancelled(&mut serving).await else {
        Pin::new(&mut serving).graceful_shutdown();
        return drop(serving.await);
    };
    // Closing with unread input would reset the connection, and a client that is still sending a body which was refused
    // would never see the refusal. A connection that has become a WebSocket has no parts left.
    if let Some(mut socket) = serving.into_parts().filter(|_| served.is_ok()).map(|parts| parts.io.into_inner()) {
        let _ = socket.shutdown().await;
        let (mut rest, mut nowhere) = (socket.take(1 << 30), tokio::io::sink());
        closing.run_until_cancelled(tokio::time::timeout(LINGER, tokio::io::copy(&mut rest, &mut nowhere))).await;
    }
}
