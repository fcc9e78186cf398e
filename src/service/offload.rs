//! Keeping long computations off the async runtime.

/// Does `work` on the spot if it handles few bytes, and otherwise where it cannot hold up other requests.
pub async fn offload<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    if bytes < 256 << 10 { work() } else { off_the_runtime(work).await }
}

pub(super) async fn off_the_runtime<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
