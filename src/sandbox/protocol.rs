//! The messages of `docs/protocol.md`, one enum for each direction.

use std::{collections::BTreeMap, io, path::PathBuf};

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

use super::frame::Frame;
use crate::domain::{
    json,
    limits::Limits,
    report::{Outcome, Progress},
};

#[derive(Serialize)]
pub struct Start {
    pub idle_seconds: u64,
    pub preload: Vec<String>,
    pub reuse: bool,
    pub compile: bool,
    pub workspace: PathBuf,
    pub tmp: PathBuf,
    pub rlimits: Option<ResourceLimits>,
    pub remove_on_exit: Option<PathBuf>,
    pub wasm: Option<Wasm>,
}

/// What the supervisor needs to run its worker in WebAssembly.
#[derive(Clone, Serialize)]
pub struct Wasm {
    pub folder: PathBuf,
    /// A file of the guest's modules.
    pub guest: PathBuf,
    pub bootstrap: &'static str,
    pub memory_bytes: u64,
    pub open_files: u64,
    pub workspace_bytes: u64,
    pub tmp_bytes: u64,
}

#[derive(Serialize)]
pub struct ResourceLimits {
    pub memory_bytes: u64,
    /// The sandbox has a cgroup of its own, whose counters tell of a kill.
    pub has_cgroup: bool,
    pub processes: u64,
    pub open_files: u64,
    pub file_bytes: u64,
}

/// It has no `Debug`, because it holds code and secrets.
#[derive(Clone, Serialize)]
pub struct Run {
    /// `None` only in a package, which has the code in a file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    pub seed: u64,
    pub return_var: Option<String>,
    pub timeout_seconds: f64,
    pub limits: RunLimits,
    pub env: BTreeMap<String, String>,
    pub network: bool,
    pub deny: Vec<String>,
    pub check: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<String>,
    /// Only if an application answers tool calls: the longest that the answers can take.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_seconds: Option<f64>,
}

#[derive(Clone, Serialize)]
pub struct RunLimits {
    memory_bytes: u64,
    processes: u64,
    stream_bytes: u64,
    stream_kill_bytes: u64,
    result_bytes: u64,
    output_bytes: u64,
    tables: u64,
    figures: u64,
    entries: u64,
}

impl From<&Limits> for RunLimits {
    fn from(limits: &Limits) -> Self {
        Self {
            memory_bytes: limits.memory_bytes,
            processes: limits.processes,
            stream_bytes: limits.stream_bytes,
            stream_kill_bytes: limits.stream_kill_bytes(),
            result_bytes: limits.result_bytes,
            output_bytes: limits.output_bytes,
            tables: limits.tables,
            figures: limits.figures,
            entries: limits.entries,
        }
    }
}

/// Makes a sandbox a notebook's.
#[derive(Serialize)]
pub struct Open {
    pub idle_seconds: u64,
    /// How much its background processes may compute between two cells.
    pub idle_cpu_seconds: f64,
}

/// Begins one request to a notebook's sandbox.
#[derive(Default, Serialize)]
pub struct Cell {
    pub command: bool,
    /// Files to delete from the workspace.
    pub remove: Vec<String>,
    /// Its files are written over those that exist, so that what a variable has open stays the same file.
    pub in_place: bool,
}

/// The kind of a frame that wraps another, after the id of its request.
const TAGGED: u8 = 19;

impl Frame {
    pub(super) fn tagged(self, request: u32) -> Self {
        Self { kind: TAGGED, payload: [&request.to_be_bytes()[..], &[self.kind], &self.payload].concat().into() }
    }

    /// The request's id and the inner frame. `None` if it is not a tagged one.
    pub(super) fn untagged(&self) -> Option<(u32, Self)> {
        let mut payload = (self.kind == TAGGED).then(|| self.payload.clone())?;
        Some((payload.try_get_u32().ok()?, Self { kind: payload.try_get_u8().ok()?, payload }))
    }
}

pub enum HostMessage {
    Start(Start),
    Open(Open),
    Cell(Cell),
    Load {
        memory_bytes: u64,
    },
    Run(Box<Run>),
    Stop,
    PartBegin(String),
    PartData(Bytes),
    PartEnd,
    NetOpened {
        id: u32,
        error: Option<String>,
        blocked: bool,
    },
    NetData(u32, Bytes),
    NetClose(u32),
    /// A piece of the part with this name, which answers a tool call.
    Answer(String, Bytes),
    Answered,
}

impl From<HostMessage> for Frame {
    fn from(message: HostMessage) -> Self {
        let (kind, payload): (u8, Bytes) = match message {
            HostMessage::Start(start) => (1, json::to_string(&start).into()),
            HostMessage::Open(open) => (18, json::to_string(&open).into()),
            HostMessage::Cell(cell) => (20, json::to_string(&cell).into()),
            HostMessage::Load { memory_bytes } => {
                (2, serde_json::json!({ "memory_bytes": memory_bytes }).to_string().into())
            }
            HostMessage::Run(run) => (3, json::to_string(&run).into()),
            HostMessage::Stop => (4, Bytes::new()),
            HostMessage::PartBegin(name) => (5, name.into()),
            HostMessage::PartData(bytes) => (6, bytes),
            HostMessage::PartEnd => (7, Bytes::new()),
            HostMessage::NetOpened { id, error, blocked } => {
                (14, serde_json::json!({ "id": id, "error": error, "blocked": blocked }).to_string().into())
            }
            HostMessage::NetData(id, bytes) => (15, [&id.to_be_bytes()[..], &bytes].concat().into()),
            HostMessage::NetClose(id) => (16, id.to_be_bytes().to_vec().into()),
            HostMessage::Answer(name, piece) => (23, [name.as_bytes(), b"\n", &piece].concat().into()),
            HostMessage::Answered => (24, Bytes::new()),
        };
        Self { kind, payload }
    }
}

#[derive(Deserialize)]
pub struct Ready {
    pub preloaded: Vec<String>,
    pub resident_bytes: u64,
}

#[derive(Deserialize)]
pub struct NetOpen {
    pub id: u32,
    pub host: String,
    pub port: u16,
}

pub enum GuestMessage {
    Compiled(Bytes),
    Ready(Ready),
    Began,
    Stdout(Bytes),
    Stderr(Bytes),
    Progress(Progress),
    PartBegin(String),
    PartData(Bytes),
    PartEnd,
    Exit(Box<Outcome>),
    NetOpen(NetOpen),
    NetData(u32, Bytes),
    NetClose(u32),
    /// A JSON list of tool calls. The job is suspended until they are answered.
    Calls(Bytes),
}

impl TryFrom<Frame> for GuestMessage {
    type Error = io::Error;

    fn try_from(Frame { kind, mut payload }: Frame) -> io::Result<Self> {
        // The parser's own message could quote the job's data, and this one is logged.
        let invalid = || io::Error::new(io::ErrorKind::InvalidData, format!("an invalid frame of kind {kind}"));
        Ok(match kind {
            5 => Self::PartBegin(String::from_utf8(payload.into()).map_err(|_| invalid())?),
            6 => Self::PartData(payload),
            7 => Self::PartEnd,
            8 => Self::Ready(serde_json::from_slice(&payload).map_err(|_| invalid())?),
            9 => Self::Stdout(payload),
            10 => Self::Stderr(payload),
            11 => Self::Progress(serde_json::from_slice(&payload).map_err(|_| invalid())?),
            12 => Self::Exit(serde_json::from_slice(&payload).map_err(|_| invalid())?),
            13 => Self::NetOpen(serde_json::from_slice(&payload).map_err(|_| invalid())?),
            15 => Self::NetData(payload.try_get_u32().map_err(|_| invalid())?, payload),
            16 => Self::NetClose(payload.try_get_u32().map_err(|_| invalid())?),
            17 => Self::Began,
            21 => Self::Compiled(payload),
            22 => Self::Calls(payload),
            _ => return Err(invalid()),
        })
    }
}
