//! A kernel's WebSocket. Cells run one after another, and every other request is answered at once.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use axum::{
    extract::{
        Path, State, WebSocketUpgrade,
        ws::{CloseFrame, Message, WebSocket, close_code, rejection::WebSocketUpgradeRejection},
    },
    http::{HeaderMap, header},
    response::Response,
};
use futures_util::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::timeout};

use super::{
    execute::Execute,
    kernels::Credential,
    messages::{self, Outbox, Replies, Request, VERSION},
};
use crate::{
    compat::shared::{MAX_WEB_SOCKETS, MESSAGE_BYTES, Shared, unsupported},
    domain::{Code, Refusal, access::Principal, json, limits::MIB, names::new_id, shorten::clip},
    service::Lease,
    web::{self, Charge, Reply},
};

/// As when someone runs a whole notebook.
const MAX_QUEUED: usize = 1024;
const PING_EVERY: Duration = Duration::from_secs(30);
/// Python's `websockets` package drops the connection at a larger frame than the first, and Tornado at 10 MiB.
const FRAME_BYTES: (u64, u64) = (MIB, 8 * MIB);
const MAX_CLOSE_REASON_BYTES: usize = 110;

struct Connection {
    shared: Shared,
    credential: Credential,
    kernel_id: String,
    holder: Principal,
    frame_bytes: usize,
    is_busy: AtomicBool,
}

/// A cell that waits its turn. Its code is charged to the body budget.
type Queued = (Execute, Replies, Charge);

pub async fn connect(
    State(shared): State<Shared>,
    credential: Credential,
    Path(kernel_id): Path<String>,
    headers: HeaderMap,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Reply<Response> {
    let holder = credential.kernel_to_talk_to(&shared, &kernel_id).await?.holder;
    let upgrade = upgrade.map_err(|why| Refusal::malformed(format!("This route is a WebSocket. {why}.")))?;
    let full = |_| Code::Overloaded.refuse(format!("This replica has {MAX_WEB_SOCKETS} WebSockets open."));
    let slot = shared.web_sockets.clone().try_acquire_owned().map_err(full)?;
    let takes_little = web::text(&headers, header::USER_AGENT).is_some_and(|agent| agent.contains("websockets/"));
    let frame_bytes = if takes_little { FRAME_BYTES.0 } else { FRAME_BYTES.1 } as usize;
    let connection = Connection { shared, credential, kernel_id, holder, frame_bytes, is_busy: false.into() };
    let upgrade = upgrade.read_buffer_size(8 << 10).max_message_size(MESSAGE_BYTES as usize);
    Ok(upgrade.max_frame_size(MESSAGE_BYTES as usize).on_upgrade(|socket| async move {
        connection.serve(socket).await;
        drop(slot);
    }))
}

impl Connection {
    async fn serve(&self, socket: WebSocket) {
        let ((frames, mut unsent), (cells, queued)) = (mpsc::channel(4), mpsc::channel(MAX_QUEUED));
        let ((mut sink, stream), outbox) = (socket.split(), Outbox { frames, session: new_id("session") });
        let why = tokio::select! {
            biased;
            () = write(&mut sink, &mut unsent) => return,
            why = self.read(stream, &outbox, cells) => why.err(),
            () = self.run_cells(queued) => None,
            why = self.until_the_kernel_ends() => Some(why),
        };
        let reason = why.as_ref().map(|why| clip(&why.detail, MAX_CLOSE_REASON_BYTES)).unwrap_or_default().into();
        let code = if why.is_some() { close_code::POLICY } else { close_code::NORMAL };
        let closed = async {
            while let Ok(frame) = unsent.try_recv() {
                sink.send(Message::text(frame)).await?;
            }
            sink.send(Message::Close(Some(CloseFrame { code, reason }))).await
        };
        let _ = timeout(PING_EVERY, closed).await;
    }

    /// It is looked up for each use, since the kernel may have been deleted or the key revoked.
    async fn lease(&self) -> Result<Lease, Refusal> {
        self.credential.kernel_to_talk_to(&self.shared, &self.kernel_id).await
    }

    async fn until_the_kernel_ends(&self) -> Refusal {
        loop {
            tokio::time::sleep(PING_EVERY).await;
            if let Err(refusal @ Refusal { status: ..500, .. }) = self.lease().await {
                return refusal;
            }
        }
    }

    /// A client may answer pings only while it reads, so silence ends nothing. A ping to one that has gone fails.
    async fn read(
        &self,
        mut stream: SplitStream<WebSocket>,
        outbox: &Outbox,
        cells: mpsc::Sender<Queued>,
    ) -> Result<(), Refusal> {
        while let Some(message) = stream.next().await {
            let frame = match message.map_err(|error| Refusal::malformed(error.to_string()))? {
                frame @ (Message::Text(_) | Message::Binary(_)) => frame.into_data(),
                Message::Close(_) => break,
                Message::Ping(_) | Message::Pong(_) => continue,
            };
            let Request { kind, content, replies } = Request::parse(&frame, outbox)?;
            if kind == "execute_request" {
                let mut charge = self.shared.bodies.budget.charge(&self.holder);
                let accepted = charge.raise_to(frame.len() as u64).and_then(|_| {
                    let full = |_| Code::Overloaded.refuse(format!("{MAX_QUEUED} cells are waiting already."));
                    Ok((json::parse(content.get().as_bytes())?, cells.try_reserve().map_err(full)?))
                });
                match accepted {
                    Ok((execute, place)) => place.send((execute, replies, charge)),
                    Err(refusal) => refuse_cell(&replies, &refusal).await,
                }
            } else if kind.ends_with("_request") {
                self.answer_now(&kind, content.get(), &replies).await;
                if kind == "shutdown_request" && self.lease().await.is_err() {
                    break;
                }
            }
        }
        Ok(())
    }

    async fn run_cells(&self, mut queued: mpsc::Receiver<Queued>) {
        while let Some((execute, replies, _charge)) = queued.recv().await {
            self.is_busy.store(true, Relaxed);
            replies.status("busy").await;
            let stops_on_error = execute.stop_on_error != Some(false);
            let has_succeeded = execute.run(&self.shared, self.lease().await, &replies, self.frame_bytes).await;
            // Only those that were sent before the client could know of the error.
            let aborted = if stops_on_error && !has_succeeded { queued.len() } else { 0 };
            replies.status("idle").await;
            for (_, replies, _) in (0..aborted).map_while(|_| queued.try_recv().ok()) {
                replies.status("busy").await;
                replies.reply(json!({ "status": "aborted" })).await;
                replies.status("idle").await;
            }
            self.is_busy.store(false, Relaxed);
        }
    }

    async fn answer_now(&self, kind: &str, content: &str, replies: &Replies) {
        // A client would take the kernel for idle.
        let tells_status = !self.is_busy.load(Relaxed);
        if tells_status {
            replies.status("busy").await;
        }
        match self.answer(kind, content).await {
            Ok(mut content) => {
                content.as_object_mut().map(|fields| fields.entry("status").or_insert("ok".into()));
                replies.reply(content).await;
            }
            Err(refusal) => replies.refuse(&refusal).await,
        }
        if tells_status {
            replies.status("idle").await;
        }
    }

    /// Completion and inspection would run code outside any record, so they find nothing.
    async fn answer(&self, kind: &str, content: &str) -> Result<Value, Refusal> {
        let (lease, service) = (self.lease().await?, &self.shared.service);
        let asked: Value = json::parse(content.as_bytes())?;
        let cursor = asked["cursor_pos"].as_u64().unwrap_or(0);
        Ok(match kind {
            "kernel_info_request" => kernel_info(),
            "complete_request" => {
                json!({ "matches": [], "cursor_start": cursor, "cursor_end": cursor, "metadata": {} })
            }
            "inspect_request" => json!({ "found": false, "data": {}, "metadata": {} }),
            "is_complete_request" => json!({ "status": "unknown" }),
            "history_request" => json!({ "history": [] }),
            "comm_info_request" => json!({ "comms": {} }),
            "interrupt_request" => {
                service.notebooks.interrupt(&lease.holder, &lease.notebook).await.map(|_| json!({}))?
            }
            "shutdown_request" if asked["restart"] == true => {
                service.notebooks.restart(&lease.holder, &lease.notebook).await.map(|_| json!({ "restart": true }))?
            }
            "shutdown_request" => service.leases.end(&lease).await.map(|()| json!({ "restart": false }))?,
            _ => return Err(unsupported(&format!("`{}`", clip(kind, 100)))),
        })
    }
}

/// Some clients watch only the outputs, and wait for the kernel to be idle.
async fn refuse_cell(replies: &Replies, refusal: &Refusal) {
    replies.publish("error", &messages::error(&refusal.detail)).await;
    replies.refuse(refusal).await;
    replies.status("idle").await;
}

async fn write(sink: &mut SplitSink<WebSocket, Message>, unsent: &mut mpsc::Receiver<String>) {
    loop {
        let message = match timeout(PING_EVERY, unsent.recv()).await {
            Ok(Some(frame)) => Message::text(frame),
            Ok(None) => return,
            Err(_) => Message::Ping(Default::default()),
        };
        if sink.send(message).await.is_err() {
            return;
        }
    }
}

fn kernel_info() -> Value {
    let language = json!({
        "name": "python", "version": "3", "mimetype": "text/x-python", "file_extension": ".py",
        "pygments_lexer": "ipython3", "codemirror_mode": { "name": "ipython", "version": 3 },
        "nbconvert_exporter": "python",
    });
    json!({
        "protocol_version": VERSION, "implementation": "tallybox", "implementation_version": env!("CARGO_PKG_VERSION"),
        "language_info": language, "banner": "Tallybox", "help_links": [], "debugger": false,
    })
}
