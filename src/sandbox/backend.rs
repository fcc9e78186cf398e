//! A way of confining jobs, such as Docker.

use std::sync::Arc;

use super::{images::Images, launcher::Launcher};

#[derive(Clone)]
pub struct Backend {
    /// As records name it.
    pub name: &'static str,
    pub launcher: Arc<dyn Launcher>,
    pub images: Arc<dyn Images>,
}
