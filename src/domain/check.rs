//! Pinned checks: vetted scripts that a caller may run but not alter.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Code, Refusal, hash::Sha256, json::Raw, names};

const MAX_SCRIPT_BYTES: usize = 256 * 1024;
const MAX_LIBRARIES: usize = 32;

/// Module names and their sources.
pub type Libraries = BTreeMap<String, String>;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Check {
    /// The hash of the script's UTF-8 bytes.
    pub sha256: Sha256,
    /// The check passes when the script finishes, or calls `sys.exit`, with this code.
    pub expected_exit_code: u8,
    /// Helper modules that the script imports: each module's name and the hash of its source.
    #[serde(default)]
    pub libraries: BTreeMap<String, Sha256>,
    /// Given to the script, read-only, as `context`.
    #[schema(value_type = Option<serde_json::Value>)]
    pub context: Option<Raw>,
    /// What the check is for, as the model is told.
    pub description: Option<String>,
    /// The script itself, if callers should be able to run the check by its name alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    /// With `code`, the source of each library.
    #[serde(default, skip_serializing_if = "Libraries::is_empty")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub sources: Libraries,
}

/// `stats.py` and `stats` name the same module.
pub fn module_name(name: &str) -> &str {
    name.strip_suffix(".py").unwrap_or(name)
}

impl Check {
    pub fn validate(&self) -> Result<(), Refusal> {
        if self.libraries.len() > MAX_LIBRARIES {
            return Err(Refusal::invalid(format!("`libraries` holds at most {MAX_LIBRARIES} modules.")));
        }
        if self.description.as_ref().is_some_and(|text| text.len() > 1000) {
            return Err(Refusal::invalid("`description` holds at most 1,000 bytes."));
        }
        self.libraries.keys().try_for_each(|name| names::identifier("libraries", module_name(name)))?;
        match &self.code {
            Some(code) => self.verify(code, &self.sources),
            None if self.sources.is_empty() => Ok(()),
            None => Err(Refusal::invalid("`sources` needs `code`.")),
        }
    }

    /// Refuses anything but exactly the pinned script and libraries.
    pub fn verify(&self, code: &str, libraries: &Libraries) -> Result<(), Refusal> {
        verify_script("`code`", code, Some(self.sha256))?;
        for (name, source) in libraries {
            let pinned = self.libraries.iter().find(|(pinned, _)| module_name(pinned) == module_name(name));
            verify_script(
                &format!("The library `{}`", super::shorten::clip(name, 100)),
                source,
                pinned.map(|(_, hash)| *hash),
            )?;
        }
        match self
            .libraries
            .keys()
            .find(|pinned| !libraries.keys().any(|name| module_name(name) == module_name(pinned)))
        {
            Some(name) => {
                Err(Code::HashMismatch.refuse(format!("The pinned library `{name}` is missing from `libraries`.")))
            }
            None => Ok(()),
        }
    }
}

fn verify_script(what: &str, source: &str, pinned: Option<Sha256>) -> Result<(), Refusal> {
    if source.len() > MAX_SCRIPT_BYTES {
        return Err(Code::TooLarge.refuse(format!("{what} is over the limit of 256 KiB for a check's scripts.")));
    }
    match (Sha256::of(source), pinned) {
        (actual, Some(pinned)) if actual == pinned => Ok(()),
        (actual, Some(pinned)) => {
            Err(Code::HashMismatch.refuse(format!("{what} has the hash {actual}, but the check pins {pinned}.")))
        }
        (_, None) => Err(Code::HashMismatch.refuse(format!("{what} is not pinned by this check."))),
    }
}
