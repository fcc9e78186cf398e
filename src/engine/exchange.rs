//! One job's exchange with its sandbox: inputs in, output out, under the host's own deadline.

use std::{io, time::Duration};

use futures_util::{FutureExt, TryStreamExt, future::Fuse};
use tokio::{sync::mpsc, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    application::{Application, send_answers},
    capture::Capture,
    egress::Egress,
    live::LiveJob,
    settings::EngineSettings,
    spec::{JobSpec, ReadInput},
};
use crate::{
    domain::{
        mask::Masker,
        part::{InputName, Part},
        report::{Kind, Outcome, Report},
    },
    metrics::Metrics,
    sandbox::{
        Death, FromGuest, Sandbox, ToGuest,
        protocol::{Cell, GuestMessage, HostMessage},
    },
    tasks::Tasks,
};

/// How long past a job's deadline the host waits for the supervisor's report, and for the job to begin.
const GRACE: Duration = Duration::from_secs(8);
const STOP_GRACE: Duration = Duration::from_secs(3);

/// The longest that a job waits for a backend or a sandbox that has fallen silent.
pub(super) fn max_wait(spec: &JobSpec) -> Duration {
    Duration::from_secs_f64(spec.limits.timeout_seconds) + GRACE
}

pub(super) struct Exchange<'a> {
    spec: &'a JobSpec,
    live: &'a LiveJob,
    application: Option<&'a dyn Application>,
    tasks: &'a Tasks,
    metrics: &'a Metrics,
    capture: Capture,
    egress: Egress,
    /// The supervisor has taken the job, so it may have had effects.
    pub began: bool,
}

pub(super) enum SendError {
    Sandbox(io::Error),
    /// Why an input's bytes cannot be had.
    Input(String),
}

impl From<io::Error> for SendError {
    fn from(error: io::Error) -> Self {
        Self::Sandbox(error)
    }
}

impl<'a> Exchange<'a> {
    pub fn new(
        spec: &'a JobSpec,
        masker: Masker,
        (live, application): (&'a LiveJob, Option<&'a dyn Application>),
        settings: &EngineSettings,
        tasks: &'a Tasks,
        metrics: &'a Metrics,
    ) -> Self {
        let shown = live.start(settings.holds_output_back);
        let capture = Capture::new(&settings.spool_folder, &spec.limits, masker, shown);
        let egress = Egress::new(&settings.egress, &spec.hosts, &spec.limits);
        Self { spec, live, application, tasks, metrics, capture, egress, began: false }
    }

    /// All that the job sent and used.
    pub fn finish(self, outcome: Outcome) -> Report {
        Report { traffic: self.egress.traffic(|text| self.capture.mask(text, 300)), ..self.capture.finish(outcome) }
    }

    /// With `has_rows`, the sandbox has already loaded the rows among the job's inputs.
    pub async fn run(&mut self, sandbox: &mut Sandbox, read: &ReadInput, has_rows: bool) -> Outcome {
        let Sandbox { to_guest, from_guest, .. } = sandbox;
        let live = self.live;
        let sent = tokio::select! {
            biased;
            () = live.stop.cancelled() => return Outcome::stopped(),
            sent = self.send(to_guest, None, read, has_rows) => sent,
        };
        match sent {
            Ok(()) => self.follow(to_guest, from_guest).await,
            Err(outcome) => *outcome,
        }
    }

    /// Sends all that the job needs. The error is how the job ended instead.
    pub async fn send(
        &mut self,
        to_guest: &mut ToGuest,
        cell: Option<Cell>,
        read: &ReadInput,
        has_rows: bool,
    ) -> Result<(), Box<Outcome>> {
        let Self { spec, tasks, .. } = *self;
        to_guest.max_wait = max_wait(spec);
        let send = async {
            if let Some(cell) = cell {
                to_guest.feed(HostMessage::Cell(cell)).await?;
            }
            if !has_rows {
                send_rows(to_guest, &spec.inputs_to_send(), read, spec.limits.memory_bytes).await?;
            }
            for part in spec.inputs.iter().filter(|part| !part.is(InputName::holds_rows)) {
                send_part(to_guest, part, read).await?;
            }
            Ok(to_guest.send(HostMessage::Run(Box::new(spec.run_message()))).await?)
        };
        tokio::select! {
            biased;
            () = tasks.stopping() => Err(shutdown().into()),
            sent = send => sent.map_err(|error| match error {
                SendError::Sandbox(error) => self.lost(&error).into(),
                SendError::Input(why) => Outcome::by_host(Kind::Interrupted, why).into(),
            }),
        }
    }

    /// Takes in the output of a job that has been sent, until it ends.
    pub async fn follow(&mut self, to_guest: &mut ToGuest, from_guest: &mut FromGuest) -> Outcome {
        let Self { live, tasks, .. } = *self;
        // Reading and writing go on side by side, so that neither end can block the other.
        let (outbox, queued) = mpsc::channel(16);
        tokio::select! {
            biased;
            ended = self.read(from_guest, outbox) => match ended {
                Ok(outcome) | Err(outcome) => *outcome,
            },
            () = write(to_guest, queued, &live.stop) => Outcome::stopped(),
            () = tasks.stopping() => shutdown(),
        }
    }

    /// The supervisor's report, or as the error the host's own.
    async fn read(
        &mut self,
        from_guest: &mut FromGuest,
        outbox: mpsc::Sender<HostMessage>,
    ) -> Result<Box<Outcome>, Box<Outcome>> {
        let mut deadline = Instant::now() + max_wait(self.spec);
        let (mut answering, mut sending) = (Box::pin(Fuse::terminated()), Box::pin(Fuse::terminated()));
        // Since when the job has been waiting for answers. Its deadline does not count meanwhile.
        let mut asked_at = None::<Instant>;
        loop {
            let message = tokio::select! {
                biased;
                answers = &mut answering => {
                    deadline += asked_at.take().map_or(Duration::ZERO, |at| at.elapsed());
                    sending.set(send_answers(answers?, outbox.clone()).fuse());
                    continue;
                }
                sent = &mut sending => {
                    sent?;
                    continue;
                }
                message = from_guest.next() => Some(message),
                () = tokio::time::sleep_until(deadline), if asked_at.is_none() => None,
            };
            // Checked here too, since a guest that always has a frame ready would never let the timer fire.
            let message = message.filter(|_| asked_at.is_some() || Instant::now() < deadline);
            let message = match message {
                Some(Ok(message)) => message,
                Some(Err(error)) => {
                    return Err(Box::new(match from_guest.death().await {
                        // Kubernetes kills the supervisor with the job.
                        Some(Death::OutOfMemory) if self.began => {
                            Outcome::by_host(Kind::OutOfMemory, "The job ran out of memory.")
                        }
                        Some(Death::OutOfMemory) => self.lost(&io::Error::other("it ran out of memory")),
                        Some(Death::Other(why)) => self.lost(&io::Error::other(why)),
                        None => self.lost(&error),
                    }));
                }
                None if self.began => {
                    return Err(Outcome::by_host(Kind::Timeout, "The job did not end at its deadline.").into());
                }
                None => return Err(self.lost(&io::Error::other("it did not take the job")).into()),
            };
            match message {
                GuestMessage::Began if !self.began => {
                    self.began = true;
                    deadline = Instant::now() + max_wait(self.spec);
                }
                GuestMessage::Began | GuestMessage::Ready(_) | GuestMessage::Compiled(_) => {}
                GuestMessage::Stdout(bytes) => self.capture.print(0, &bytes, false)?,
                GuestMessage::Stderr(bytes) => self.capture.print(1, &bytes, false)?,
                GuestMessage::Progress(progress) => self.capture.progress(progress),
                GuestMessage::PartBegin(name) => self.capture.begin_part(name)?,
                GuestMessage::PartData(bytes) => self.capture.part_data(&bytes, false)?,
                GuestMessage::PartEnd => self.capture.end_part()?,
                GuestMessage::NetOpen(request) => self.egress.open(request, outbox.clone()),
                GuestMessage::NetData(id, bytes) => self.egress.forward(id, bytes),
                GuestMessage::NetClose(id) => self.egress.close(id),
                GuestMessage::Calls(calls) => {
                    let application = self.application.filter(|_| asked_at.is_none());
                    let application =
                        application.ok_or_else(|| self.lost(&io::Error::other("it called a tool out of turn")))?;
                    asked_at = Some(Instant::now());
                    answering.set(application.answer(calls, self.capture.masker()).fuse());
                }
                GuestMessage::Exit(outcome) => return Ok(outcome),
            }
        }
    }

    fn lost(&self, error: &io::Error) -> Outcome {
        self.metrics.engine_error("stream");
        tracing::warn!(%error, "a sandbox was lost");
        Outcome::by_host(Kind::SandboxLost, format!("The sandbox went away before the job reported: {error}."))
    }
}

fn shutdown() -> Outcome {
    Outcome::by_host(Kind::Interrupted, "The service shut down before the job finished.")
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

/// Sends the rows among `inputs`, and has them parsed while the rest follows.
pub(super) async fn send_rows(
    to_guest: &mut ToGuest,
    inputs: &[Part],
    read: &ReadInput,
    memory_bytes: u64,
) -> Result<(), SendError> {
    for part in inputs.iter().filter(|part| part.is(InputName::holds_rows)) {
        send_part(to_guest, part, read).await?;
    }
    Ok(to_guest.feed(HostMessage::Load { memory_bytes }).await?)
}

async fn send_part(to_guest: &mut ToGuest, part: &Part, read: &ReadInput) -> Result<(), SendError> {
    to_guest.feed(HostMessage::PartBegin(part.name.clone())).await?;
    let mut chunks = read(part);
    while let Some(chunk) = chunks.try_next().await.map_err(SendError::Input)? {
        to_guest.part_data(chunk).await?;
    }
    Ok(to_guest.feed(HostMessage::PartEnd).await?)
}
