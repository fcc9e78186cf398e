//! A launcher for testing the pool alone. Its sandboxes only report that they are ready, one second after they start.

use std::time::Duration;

use async_trait::async_trait;
use futures_util::{SinkExt, StreamExt};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, DuplexStream};
use tokio_util::{codec::Framed, sync::CancellationToken, task::TaskTracker};

use super::{
    Error, Image, Launcher,
    frame::{Codec, Frame},
    launcher::{Cleanup, Enforcement, Launched},
};
use crate::domain::limits::Limits;

pub const START_TIME: Duration = Duration::from_secs(1);
pub const RESIDENT_BYTES: u64 = 100 << 20;
/// A library that no image has.
pub const ABSENT: &str = "absent";
/// One whose import kills the interpreter.
pub const FATAL: &str = "fatal";

pub fn image(id: &str) -> Image {
    Image::plain(id.into())
}

#[derive(Default)]
pub struct FakeLauncher {
    /// One for each launch. It is cancelled when that sandbox ends, and cancelling it kills the sandbox.
    pub launched: Mutex<Vec<CancellationToken>>,
    pub is_broken: Mutex<bool>,
}

impl FakeLauncher {
    pub fn alive(&self) -> usize {
        self.launched.lock().iter().filter(|ended| !ended.is_cancelled()).count()
    }
}

#[async_trait]
impl Launcher for FakeLauncher {
    async fn launch(&self, _: &Image, _: &Limits) -> Result<Launched, Error> {
        let ended = CancellationToken::new();
        self.launched.lock().push(ended.clone());
        let end_on_drop = ended.clone().drop_guard();
        if *self.is_broken.lock() {
            return Err(Error::Unavailable("The fake launcher is broken.".into()));
        }
        let (host_end, guest_end) = tokio::io::duplex(64 << 10);
        tokio::spawn(ended.run_until_cancelled_owned(play_guest(guest_end)));
        let (output, input) = tokio::io::split(host_end);
        let cleanup = Cleanup::new(&TaskTracker::new(), async { drop(end_on_drop) });
        Ok(Launched {
            input: Box::pin(input),
            output: Box::pin(output),
            stderr: Default::default(),
            scratch: None,
            enforcement: Enforcement::ByCgroup,
            inquest: None,
            cleanup,
        })
    }
}

async fn play_guest(mut stream: DuplexStream) -> std::io::Result<()> {
    let modules = stream.read_u32().await?;
    stream.read_exact(&mut vec![0; modules as usize]).await?;
    let mut frames = Framed::new(stream, Codec);
    let start: serde_json::Value = serde_json::from_slice(&frames.next().await.expect("`Start` is sent")?.payload)?;
    tokio::time::sleep(START_TIME).await;
    let asked = start["preload"].as_array().expect("a list");
    if asked.iter().any(|name| name == FATAL) {
        return Ok(());
    }
    let ready = serde_json::json!({
        "preloaded": asked.iter().take_while(|name| *name != ABSENT).collect::<Vec<_>>(),
        "resident_bytes": RESIDENT_BYTES,
    });
    frames.send(Frame { kind: 8, payload: ready.to_string().into() }).await?;
    while frames.next().await.is_some() {}
    Ok(())
}
