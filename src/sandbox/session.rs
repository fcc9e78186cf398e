//! One running sandbox, as a typed stream in each direction. Dropping it ends it.

use std::{io, path::PathBuf, pin::Pin, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, Sink, SinkExt, StreamExt, stream::BoxStream};
use tokio::io::AsyncWriteExt;
use tokio_util::codec::{FramedRead, FramedWrite};

use super::{
    Preload,
    error::Error,
    frame::{Codec, Frame},
    guest,
    launcher::{Cleanup, Death, Enforcement, Inquest, Launched},
    protocol::{GuestMessage, HostMessage, Ready, ResourceLimits, Start},
    stderr::Stderr,
};
use crate::domain::limits::Limits;

/// The supervisor exits after this long without a job. The pool replaces a sandbox well before.
pub const IDLE_LIMIT: Duration = Duration::from_secs(900);
const MAX_WRITE_WAIT: Duration = Duration::from_secs(30);
const MAX_READY_WAIT: Duration = Duration::from_secs(120);
/// The supervisor's own measure counts libraries' files, which a cgroup does not, so beside one it gets this limit.
const UNREACHABLE_BYTES: u64 = 1 << 50;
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
    pub(super) inquest: Option<Inquest>,
    asked: Preload,
    /// The first `Ready`, which came before any job. Its libraries are among those that were asked for.
    ready: Option<Ready>,
}

/// What the host has of the guest's bytecode, for the Python that is starting.
pub(super) enum Bytecode {
    Known(Bytes),
    Unknown,
    /// The sandbox is to send it.
    Asked,
}

pub(super) struct Launch<'a> {
    pub limits: &'a Limits,
    pub preload: &'a Preload,
    pub reuse: bool,
    pub bytecode: Bytecode,
}

impl Sandbox {
    /// Sends the guest and `Start`. The sandbox can be sent a job at once, without waiting for `ready`.
    pub(super) async fn start(mut launched: Launched, launch: Launch<'_>) -> Result<Self, Error> {
        let Launch { limits, preload, reuse, bytecode } = launch;
        let root = launched.scratch.clone().unwrap_or_else(|| PathBuf::from("/"));
        let supervised = |memory_bytes, has_cgroup| {
            let Limits { processes, open_files, workspace_bytes: file_bytes, .. } = *limits;
            Some(ResourceLimits { memory_bytes, has_cgroup, processes, open_files, file_bytes })
        };
        let (rlimits, wasm) = match launched.enforcement {
            Enforcement::ByCgroup => (None, None),
            Enforcement::MemoryByCgroup => (supervised(UNREACHABLE_BYTES, true), None),
            Enforcement::BySupervisor => (supervised(limits.memory_bytes, false), None),
            Enforcement::ByWasmtime(wasm) => (None, Some(wasm)),
        };
        let start = Start {
            idle_seconds: IDLE_LIMIT.as_secs(),
            preload: preload.libraries().map(String::from).collect(),
            reuse,
            compile: matches!(bytecode, Bytecode::Asked),
            workspace: root.join("workspace"),
            tmp: root.join("tmp"),
            rlimits,
            wasm,
            remove_on_exit: launched.scratch,
        };
        let modules = if let Bytecode::Known(known) = &bytecode { known } else { guest::SOURCES.as_bytes() };
        for piece in [&guest::length_of(modules), modules] {
            within(MAX_WRITE_WAIT, launched.input.write_all(piece)).await.map_err(did_not_start)?;
        }
        let mut frames = FramedWrite::new(launched.input, Codec);
        frames.set_backpressure_boundary(PIECE);
        let to_guest = ToGuest::new(frames);
        let frames = FramedRead::new(launched.output, Codec).boxed();
        let from_guest =
            FromGuest { asked: preload.clone(), ..FromGuest::new(frames, launched.stderr, launched.inquest) };
        let mut sandbox = Self { to_guest, from_guest, cleanup: launched.cleanup };
        sandbox.to_guest.send(HostMessage::Start(start)).await.map_err(did_not_start)?;
        Ok(sandbox)
    }

    /// Waits until the libraries are imported. Returns the guest's bytecode, if the sandbox sent it.
    pub(super) async fn ready(&mut self) -> Result<Option<Bytes>, Error> {
        let wait = async {
            let mut compiled = None;
            loop {
                match self.from_guest.next().await? {
                    GuestMessage::Ready(_) => return Ok(compiled),
                    // A copy, which does not keep the stream's whole buffer alive.
                    GuestMessage::Compiled(bytecode) => compiled = Some(Bytes::copy_from_slice(&bytecode)),
                    _ => return Err(io::Error::other("it sent something else before `Ready`")),
                }
            }
        };
        let waited = tokio::time::timeout(MAX_READY_WAIT, wait).await;
        waited.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())).map_err(did_not_start)
    }

    /// The memory of its interpreter, before any job.
    pub fn resident_bytes(&self) -> u64 {
        self.from_guest.ready.as_ref().map_or(0, |ready| ready.resident_bytes)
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
    pub(super) fn new(frames: BoxStream<'static, io::Result<Frame>>, stderr: Stderr, inquest: Option<Inquest>) -> Self {
        Self { frames, stderr, inquest, asked: Preload::default(), ready: None }
    }

    /// Why the stream has ended, if it has and the backend knows. Finding out can take some seconds.
    pub fn death(&self) -> impl Future<Output = Option<Death>> + use<> {
        let inquest = self.inquest.clone();
        async move { inquest?.await }
    }

    /// What the sandbox has imported ahead, in that order.
    pub fn preloaded(&self) -> &[String] {
        self.ready.as_ref().map_or(&[], |ready| &ready.preloaded)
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
        if let GuestMessage::Ready(ready) = &message
            && self.ready.is_none()
        {
            self.stderr.mark_ready();
            let imported = self.asked.libraries().filter(|name| ready.preloaded.iter().any(|each| each == name));
            self.ready = Some(Ready { preloaded: imported.map(String::from).collect(), ..*ready });
        }
        Ok(message)
    }
}
