//! A notebook's sandbox, whose one stream carries several requests at once. Each request has a lane, which is used
//! just as a whole sandbox is by a stateless job.

use std::{
    collections::HashMap,
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::{Sink, SinkExt, StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, PollSender};

use super::{
    frame::Frame,
    launcher::Inquest,
    protocol::{GuestMessage, HostMessage, Open},
    session::{FromGuest, Sandbox, ToGuest},
    stderr::Stderr,
};

/// How many frames may wait in each direction.
const QUEUED_FRAMES: usize = 16;

#[derive(Default)]
struct Routes {
    last_id: u32,
    lanes: HashMap<u32, mpsc::Sender<Frame>>,
    preloaded: Vec<String>,
}

/// Dropping it ends the sandbox.
pub struct SharedSandbox {
    outbox: mpsc::Sender<Frame>,
    routes: Arc<Mutex<Routes>>,
    stderr: Stderr,
    inquest: Option<Inquest>,
    ended: CancellationToken,
}

impl SharedSandbox {
    /// The future carries the frames, and must be run until it ends.
    pub fn open(sandbox: Sandbox, open: Open) -> (Self, impl Future<Output = ()> + Send + 'static) {
        let Sandbox { to_guest, from_guest, cleanup } = sandbox;
        let (outbox, queued) = mpsc::channel(QUEUED_FRAMES);
        let routes = Arc::new(Mutex::new(Routes { preloaded: from_guest.preloaded().to_vec(), ..Routes::default() }));
        let ended = CancellationToken::new();
        let shared = Self {
            outbox,
            routes: routes.clone(),
            stderr: from_guest.stderr.clone(),
            inquest: from_guest.inquest.clone(),
            ended: ended.clone(),
        };
        let carry = async move {
            let _cleanup = cleanup;
            tokio::select! {
                () = ended.cancelled() => {}
                Err(error) = route(from_guest, &routes) => tracing::debug!(%error, "a notebook's sandbox has ended"),
                // Otherwise the sandbox is gone, and the reader still has to pass on its last frames.
                Ok(()) = write(to_guest, open, queued) => {}
            }
            ended.cancel();
            routes.lock().lanes.clear();
        };
        (shared, carry)
    }

    pub fn lane(&self) -> (ToGuest, FromGuest) {
        let (sender, mut inbox) = mpsc::channel(QUEUED_FRAMES);
        let mut routes = self.routes.lock();
        routes.last_id += 1;
        let id = routes.last_id;
        routes.lanes.retain(|_, lane| !lane.is_closed());
        routes.lanes.extend(self.is_alive().then_some((id, sender)));
        let to_guest = ToGuest::new(LaneWriter { id, outbox: PollSender::new(self.outbox.clone()) });
        let frames = stream::poll_fn(move |context| inbox.poll_recv(context)).map(Ok).boxed();
        (to_guest, FromGuest::new(frames, self.stderr.clone(), self.inquest.clone()))
    }

    /// The libraries that it had imported before its first cell.
    pub fn preloaded(&self) -> Vec<String> {
        self.routes.lock().preloaded.clone()
    }

    pub fn is_alive(&self) -> bool {
        !self.ended.is_cancelled()
    }

    pub fn end(&self) {
        self.ended.cancel();
    }
}

impl Drop for SharedSandbox {
    fn drop(&mut self) {
        self.end();
    }
}

/// Tags one request's frames. Once the sandbox has gone it fails every time, where `sink_map_err` would panic the second.
struct LaneWriter {
    id: u32,
    outbox: PollSender<Frame>,
}

impl Sink<Frame> for LaneWriter {
    type Error = io::Error;

    fn poll_ready(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.outbox.poll_reserve(context).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn start_send(mut self: Pin<&mut Self>, frame: Frame) -> io::Result<()> {
        let tagged = frame.tagged(self.id);
        self.outbox.send_item(tagged).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// Passes each frame to its request's lane. Those of a request that has ended are dropped.
async fn route(mut from_guest: FromGuest, routes: &Mutex<Routes>) -> io::Result<()> {
    loop {
        let frame = from_guest.next_frame().await?;
        if let Some((id, inner)) = frame.untagged() {
            let lane = routes.lock().lanes.get(&id).cloned();
            if let Some(lane) = lane {
                let _ = lane.send(inner).await;
            }
        } else if let GuestMessage::Ready(_) = from_guest.take_in(frame)? {
            routes.lock().preloaded = from_guest.preloaded().to_vec();
        } else {
            return Err(io::Error::other("it sent a frame that belongs to no request"));
        }
    }
}

/// Each lane bounds its own wait, so this has no deadline.
async fn write(mut to_guest: ToGuest, open: Open, mut queued: mpsc::Receiver<Frame>) -> io::Result<()> {
    to_guest.frames.send(HostMessage::Open(open).into()).await?;
    let mut frames = stream::poll_fn(|context| queued.poll_recv(context)).map(Ok);
    to_guest.frames.send_all(&mut frames).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        domain::limits::Limits,
        sandbox::{
            Order, Preload, Starter,
            fake::{FakeLauncher, image},
        },
    };

    #[tokio::test]
    async fn a_sandbox_that_goes_while_a_cell_is_being_sent_is_reported_by_the_reader() {
        let (image, limits, preload) = (&image("any"), &Limits::standard(), &Preload::default());
        let order = Order { image, limits, preload, reuse: false, max_wait: std::time::Duration::from_secs(1) };
        let sandbox = Starter::new(Arc::new(FakeLauncher::default())).start(order).await.unwrap();
        let (shared, carry) = SharedSandbox::open(sandbox, Open { idle_seconds: 1, idle_cpu_seconds: 1.0 });
        let (mut to_guest, mut from_guest) = shared.lane();
        shared.end();
        carry.await;
        for _ in 0..3 {
            to_guest.send(HostMessage::PartEnd).await.unwrap();
        }
        assert!(from_guest.next().await.is_err());
    }
}
