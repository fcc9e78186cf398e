//! Why no sandbox can start, or no image can be built.

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// No sandbox can start. The text gives the cause and the remedy.
    #[error("{0}")]
    Unavailable(String),
    /// The backend did not answer in time. It may only be busy.
    #[error("{0}")]
    TimedOut(String),
    /// The backend has as many sandboxes as it allows. One can start when another has ended.
    #[error("{0}")]
    NoRoom(String),
    /// The backend works, but has found no place for this sandbox, and waiting longer is no use.
    #[error("{0}")]
    NoPlace(String),
    #[error("The sandbox image is gone, and is being restored.")]
    ImageMissing,
    #[error("{0}")]
    BuildFailed(String),
}

impl Error {
    /// Then the sandboxes that are there already go on working.
    pub fn is_for_lack_of_space(&self) -> bool {
        matches!(self, Self::NoRoom(_) | Self::NoPlace(_))
    }
}
