//! One running sandbox, as a typed stream in each direction. Dropping it ends it.

use std::{io, path::PathBuf, pin::Pin, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, Sink, SinkExt, StreamExt, stream::BoxStream};
use tokio_util::codec::{FramedRead, FramedWrite};

use super::{
    Preload,
    error::Error,
    frame::{Codec, Frame},
    guest,
    images::Image,
    launcher::{Cleanup, Launcher},
    protocol::{GuestMessage, HostMessage, ResourceLimits, Start},
    stderr::Stderr,
};
use crate::domain::limits::Limits;

/// The supervisor exits after this long without a job. The pool replaces a sandbox well before.
pub const IDLE_LIMIT: Duration = Duration::from_secs(900);
const MAX_WRITE_WAIT: Duration = Duration::from_secs(30);
const MAX_READY_WAIT: Duration = Duration::from_secs(120);
const PIECE: usize = 256 * 1024;

pub struct Sandbox {
    pub to_guest: ToGuest,
    pub from_guest: FromGuest,
    pub(super) cleanup: Cleanup,
}

pub struct ToGuest {
    pub(super) frames: Pin<Box<dyn Sink<Frame, Error = io::Error> + Send>>,
    /// How long the sandbox may leave what it is sent unread.
    pub max_wait: Duration,
}

pub struct FromGuest {
    frames: BoxStream<'static, io::Result<Frame>>,
    pub(super) stderr: Stderr,
    /// What the latest `Ready` listed.
    pub preloaded: Vec<String>,
}

impl Sandbox {
    /// Starts a sandbox. It can be sent a job at once, without waiting for `ready`.
    pub async fn start(
        launcher: &dyn Launcher,
        image: &Image,
        limits: &Limits,
        preload: Preload,
        reuse: bool,
    ) -> Result<Self, Error> {
        let launched = launcher.launch(image, limits).await?;
        let root = launched.scratch.clone().unwrap_or_else(|| PathBuf::from("/"));
        let start = Start {
            idle_seconds: IDLE_LIMIT.as_secs(),
            preload: preload.libraries(),
            reuse,
            workspace: root.join("workspace"),
            tmp: root.join("tmp"),
            rlimits: launched.self_limited.then_some(ResourceLimits {
                memory_bytes: limits.memory_bytes,
                processes: limits.processes,
                open_files: limits.open_files,
                file_bytes: limits.workspace_bytes,
            }),
            remove_on_exit: launched.scratch,
        };
        let mut frames = FramedWrite::new(launched.input, Codec);
        frames.set_backpressure_boundary(PIECE);
        frames.write_buffer_mut().extend_from_slice(&guest::BUNDLE);
        let to_guest = ToGuest::new(frames);
        let from_guest = FromGuest::new(FramedRead::new(launched.output, Codec).boxed(), launched.stderr);
        let mut sandbox = Self { to_guest, from_guest, cleanup: launched.cleanup };
        sandbox.to_guest.send(HostMessage::Start(start)).await.map_err(did_not_start)?;
        Ok(sandbox)
    }

    /// Waits until the libraries are imported.
    pub async fn ready(&mut self) -> Result<(), Error> {
        match tokio::time::timeout(MAX_READY_WAIT, self.from_guest.next()).await {
            Ok(Ok(GuestMessage::Ready(_))) => Ok(()),
            Ok(Err(error)) => Err(did_not_start(error)),
            Ok(Ok(_)) => Err(did_not_start(io::Error::other("it sent something else before `Ready`"))),
            Err(_) => Err(did_not_start(io::ErrorKind::TimedOut.into())),
        }
    }

    /// What it has imported.
    pub fn imported(&self) -> Preload {
        Preload::covering(&self.from_guest.preloaded)
    }

    /// Whether an idle sandbox is still there, as far as is known without waiting.
    pub fn is_alive(&mut self) -> bool {
        loop {
            match self.from_guest.next().now_or_never() {
                None => return true,
                Some(Ok(GuestMessage::Ready(_))) => {}
                Some(_) => return false,
            }
        }
    }
}

fn did_not_start(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::TimedOut => {
            Error::TimedOut("Python did not start in the sandbox in time. Check the machine's load.".into())
        }
        _ => Error::Unavailable(format!("Python did not start in the sandbox: {error}.")),
    }
}

/// The clock is looked at first: a write that got halfway would count as done when polled again, and win a second wait.
async fn within(max_wait: Duration, write: impl Future<Output = io::Result<()>>) -> io::Result<()> {
    tokio::select! {
        biased;
        () = tokio::time::sleep(max_wait) => Err(io::ErrorKind::TimedOut.into()),
        written = write => match written {
            // The sandbox is gone. The reader reports that, since only the reader can say why.
            Err(error) if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) => Ok(()),
            written => written,
        },
    }
}

impl ToGuest {
    pub(super) fn new(frames: impl Sink<Frame, Error = io::Error> + Send + 'static) -> Self {
        Self { frames: Box::pin(frames), max_wait: MAX_WRITE_WAIT }
    }

    /// Buffers a message; `send` flushes.
    pub async fn feed(&mut self, message: HostMessage) -> io::Result<()> {
        within(self.max_wait, self.frames.feed(message.into())).await
    }

    pub async fn send(&mut self, message: HostMessage) -> io::Result<()> {
        within(self.max_wait, self.frames.send(message.into())).await
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        within(self.max_wait, self.frames.flush()).await
    }

    pub async fn part_data(&mut self, mut bytes: Bytes) -> io::Result<()> {
        while !bytes.is_empty() {
            self.feed(HostMessage::PartData(bytes.split_to(bytes.len().min(PIECE)))).await?;
        }
        Ok(())
    }
}

impl FromGuest {
    pub(super) fn new(frames: BoxStream<'static, io::Result<Frame>>, stderr: Stderr) -> Self {
        Self { frames, stderr, preloaded: Vec::new() }
    }

    /// The next message. The end of the stream is an error, since a job ends with `Exit`. It is safe to cancel.
    pub async fn next(&mut self) -> io::Result<GuestMessage> {
        let frame = self.next_frame().await?;
        self.take_in(frame)
    }

    pub(super) async fn next_frame(&mut self) -> io::Result<Frame> {
        match self.frames.next().await {
            Some(Ok(frame)) => Ok(frame),
            Some(Err(error)) if error.kind() == io::ErrorKind::InvalidData => Err(error),
            Some(Err(error)) => Err(self.stderr.failed_start().map_or(error, io::Error::other)),
            None => Err(io::Error::other(self.stderr.failed_start().unwrap_or("its stream closed".into()))),
        }
    }

    pub(super) fn take_in(&mut self, frame: Frame) -> io::Result<GuestMessage> {
        let message = GuestMessage::try_from(frame)?;
        if let GuestMessage::Ready(ready) = &message {
            self.stderr.mark_ready();
            self.preloaded = Preload::known(&ready.preloaded);
        }
        Ok(message)
    }
}
