//! One job's exchange with its sandbox: inputs in, output out, under the host's own deadline.

use std::{io, time::Duration};

use futures_util::TryStreamExt;
use tokio::{sync::mpsc, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    Service,
    capture::{Capture, Captured},
    egress::Egress,
};
use crate::{
    domain::{
        Refusal,
        failure::{Kind, Outcome},
        limits::Limits,
        mask::Masker,
    },
    sandbox::{
        self, FromGuest, Image, Preload, Sandbox, ToGuest,
        protocol::{GuestMessage, HostMessage, Run},
    },
    store::{BlobRef, Input, Origin},
};

/// How long past a job's deadline the host waits for the supervisor's report, and for the job to begin.
const GRACE: Duration = Duration::from_secs(8);
const STOP_GRACE: Duration = Duration::from_secs(3);

/// The longest that a job with this timeout waits for an engine or a sandbox that has fallen silent.
pub(super) fn patience(timeout_seconds: f64) -> Duration {
    Duration::from_secs_f64(timeout_seconds) + GRACE
}

pub(super) struct Dispatch<'a> {
    pub service: &'a Service,
    pub capture: Capture,
    pub egress: Egress,
    pub stop: &'a CancellationToken,
    /// The supervisor has taken the job, so it may have had effects.
    pub began: bool,
}

pub(super) enum SendError {
    Sandbox(io::Error),
    Store(Refusal),
}

impl From<io::Error> for SendError {
    fn from(error: io::Error) -> Self {
        Self::Sandbox(error)
    }
}

impl Dispatch<'_> {
    /// With `loaded`, the sandbox already has the rows among `inputs`.
    pub async fn run(&mut self, sandbox: &mut Sandbox, inputs: &[Input], loaded: bool, run: &Run) -> Outcome {
        let (service, stop, Sandbox { to_guest, from_guest, .. }) = (self.service, self.stop, sandbox);
        let shutdown = || Outcome::by_host(Kind::Interrupted, "The service shut down before the job finished.");
        to_guest.patience = patience(run.timeout_seconds);
        let send = async {
            if !loaded {
                service.send_rows(to_guest, inputs).await?;
            }
            for input in inputs.iter().filter(|input| !input.part.holds_rows()) {
                service.send_part(to_guest, input).await?;
            }
            Ok(to_guest.send(HostMessage::Run(Box::new(run.clone()))).await?)
        };
        tokio::select! {
            biased;
            () = stop.cancelled() => return Outcome::stopped(),
            () = service.stopping.cancelled() => return shutdown(),
            sent = send => match sent {
                Ok(()) => {}
                Err(SendError::Sandbox(error)) => return self.lost(&error),
                Err(SendError::Store(refusal)) => return Outcome::by_host(Kind::Interrupted, refusal.detail),
            },
        }
        // Reading and writing go on side by side, so that neither end can block the other.
        let (outbox, queued) = mpsc::channel(16);
        tokio::select! {
            biased;
            ended = self.read(from_guest, outbox, Duration::from_secs_f64(run.timeout_seconds)) => match ended {
                Ok(outcome) | Err(outcome) => *outcome,
            },
            () = write(to_guest, queued, stop) => Outcome::stopped(),
            () = service.stopping.cancelled() => shutdown(),
        }
    }

    /// The supervisor's report, or as the error the host's own.
    async fn read(
        &mut self,
        from_guest: &mut FromGuest,
        outbox: mpsc::Sender<HostMessage>,
        timeout: Duration,
    ) -> Result<Box<Outcome>, Box<Outcome>> {
        let mut deadline = Instant::now() + timeout + GRACE;
        loop {
            // Checked here too, since a guest that always has a frame ready would never let the timer fire.
            let message =
                tokio::time::timeout_at(deadline, from_guest.next()).await.ok().filter(|_| Instant::now() < deadline);
            let message = match message {
                Some(message) => message.map_err(|error| self.lost(&error))?,
                None if self.began => {
                    return Err(Outcome::by_host(Kind::Timeout, "The job did not end at its deadline.").into());
                }
                None => return Err(self.lost(&io::Error::other("it did not take the job")).into()),
            };
            match message {
                GuestMessage::Began if !self.began => (self.began, deadline) = (true, Instant::now() + timeout + GRACE),
                GuestMessage::Began | GuestMessage::Ready(_) => {}
                GuestMessage::Stdout(bytes) => self.capture.print(0, &bytes, false)?,
                GuestMessage::Stderr(bytes) => self.capture.print(1, &bytes, false)?,
                GuestMessage::Progress(progress) => self.capture.progress(progress),
                GuestMessage::PartBegin(name) => self.capture.begin_part(name)?,
                GuestMessage::PartData(bytes) => self.capture.part_data(&bytes, false)?,
                GuestMessage::PartEnd => self.capture.end_part()?,
                GuestMessage::NetOpen(request) => self.egress.open(request, outbox.clone()),
                GuestMessage::NetData(id, bytes) => self.egress.forward(id, bytes),
                GuestMessage::NetClose(id) => self.egress.close(id),
                GuestMessage::Exit(outcome) => return Ok(outcome),
            }
        }
    }

    fn lost(&self, error: &io::Error) -> Outcome {
        self.service.metrics.engine_error("stream");
        tracing::warn!(%error, "a sandbox was lost");
        Outcome::by_host(Kind::SandboxLost, format!("The sandbox went away before the job reported: {error}."))
    }
}

/// Sends what the proxy queues. It returns only when a job that was asked to stop has had its time to report.
async fn write(to_guest: &mut ToGuest, mut queued: mpsc::Receiver<HostMessage>, stop: &CancellationToken) {
    // A failed write means that the sandbox is gone, which the reader reports.
    let relay = async {
        while let Some(message) = queued.recv().await {
            let _ = to_guest.send(message).await;
        }
    };
    stop.run_until_cancelled(relay).await;
    stop.cancelled().await;
    let _ = tokio::join!(
        tokio::time::timeout(STOP_GRACE, to_guest.send(HostMessage::Stop)),
        tokio::time::sleep(STOP_GRACE)
    );
}

impl Service {
    /// Sends the rows among `inputs`, and has them parsed while the rest follows.
    pub(super) async fn send_rows(&self, to_guest: &mut ToGuest, inputs: &[Input]) -> Result<(), SendError> {
        for input in inputs.iter().filter(|input| input.part.holds_rows()) {
            self.send_part(to_guest, input).await?;
        }
        Ok(to_guest.feed(HostMessage::Load).await?)
    }

    async fn send_part(&self, to_guest: &mut ToGuest, Input { part, origin }: &Input) -> Result<(), SendError> {
        to_guest.feed(HostMessage::PartBegin(part.name.clone())).await?;
        match origin {
            Origin::Request(content) => {
                for chunk in content.chunks(256 << 10) {
                    to_guest.part_data(chunk?).await?;
                }
            }
            Origin::Stored(owner) => {
                let mut chunks = self.store.read_blob(&BlobRef { owner: *owner, part: part.clone() });
                while let Some(chunk) = chunks.try_next().await.map_err(SendError::Store)? {
                    to_guest.part_data(chunk).await?;
                }
            }
        }
        Ok(to_guest.feed(HostMessage::PartEnd).await?)
    }

    /// Runs one of the service's own jobs in a new sandbox, with no network and no record.
    pub(super) async fn run_unrecorded(
        &self,
        image: &Image,
        limits: &Limits,
        preload: Vec<String>,
        inputs: &[Input],
        run: &Run,
    ) -> Result<Captured, sandbox::Error> {
        let mut sandbox = Sandbox::start(&*self.backend, image, limits, Preload::covering(&preload), false).await?;
        sandbox.ready().await?;
        let mut dispatch = Dispatch {
            service: self,
            capture: Capture::new(&self.settings.spool_folder, limits, Masker::default(), None),
            egress: Egress::new(&self.settings.egress, &[], limits),
            stop: &CancellationToken::new(),
            began: false,
        };
        let outcome = dispatch.run(&mut sandbox, inputs, false, run).await;
        Ok(dispatch.capture.finish(outcome))
    }
}
