//! SHA-256 and the manifests that the data and result hashes cover, as `docs/hashes.md` defines them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use sha2::Digest;

use super::part::Part;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Sha256([u8; 32]);

impl Sha256 {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(sha2::Sha256::digest(bytes).into())
    }

    /// The hash of a value's JSON, without holding that JSON.
    pub fn of_json(value: &impl Serialize) -> Self {
        let mut hasher = Hasher::default();
        serde_json::to_writer(&mut hasher, value).expect("our types serialise");
        hasher.finish()
    }

    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// Enough digits to name an image or a folder.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..12])
    }
}

impl fmt::Display for Sha256 {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for Sha256 {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl FromStr for Sha256 {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text, &mut bytes).map_err(|_| "expected a SHA-256 as 64 hex digits")?;
        Ok(Self(bytes))
    }
}

impl TryFrom<String> for Sha256 {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Sha256> for String {
    fn from(hash: Sha256) -> Self {
        hash.to_string()
    }
}

impl utoipa::PartialSchema for Sha256 {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
        utoipa::openapi::ObjectBuilder::new()
            .schema_type(utoipa::openapi::Type::String)
            .pattern(Some("^[0-9a-fA-F]{64}$"))
            .into()
    }
}

impl utoipa::ToSchema for Sha256 {}

/// Hashes and counts bytes as they pass.
#[derive(Default)]
pub struct Hasher {
    digest: sha2::Sha256,
    bytes: u64,
}

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.digest.update(bytes);
        self.bytes += bytes.len() as u64;
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn finish(self) -> Sha256 {
        Sha256(self.digest.finalize().into())
    }
}

impl std::io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub const MANIFEST_VERSION: u32 = 1;

#[derive(Clone, Copy, Debug)]
pub enum Manifest {
    Data,
    Result,
}

impl Manifest {
    pub fn name(self) -> &'static str {
        match self {
            Self::Data => "data",
            Self::Result => "result",
        }
    }

    pub fn text<'a>(self, parts: impl IntoIterator<Item = &'a Part>) -> String {
        let mut parts: Vec<_> = parts.into_iter().collect();
        parts.sort_by_key(|part| &part.name);
        let lines: String = parts.iter().map(|part| format!("{}  {}\n", part.sha256, part.name)).collect();
        format!("# tallybox {} manifest {MANIFEST_VERSION}\n{lines}", self.name())
    }

    /// `None` when there are no parts.
    pub fn hash<'a>(self, parts: impl IntoIterator<Item = &'a Part>) -> Option<Sha256> {
        let mut parts = parts.into_iter().peekable();
        parts.peek().is_some().then(|| Sha256::of(self.text(parts)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_is_the_documented_text_whatever_the_order_of_its_parts() {
        let parts = [Part::of("variables.json", b"abc"), Part::of("data.json", b"")];
        assert_eq!(
            Manifest::Data.text(&parts),
            "# tallybox data manifest 1\n\
             e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855  data.json\n\
             ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad  variables.json\n"
        );
        assert_eq!(Manifest::Data.hash(&[]), None);
    }
}
