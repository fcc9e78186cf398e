//! What is read from the service's replies, other than a record.

use serde::Deserialize;

/// Each reply has some of these fields.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub id: String,
    pub text: String,
    pub detail: String,
}
