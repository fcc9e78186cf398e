//! The manifests that the data and result hashes cover, as `docs/hashes.md` defines them.

use super::{hash::Sha256, part::Part};

pub const MANIFEST_VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Manifest {
    Data,
    Result,
}

impl Manifest {
    pub fn text<'a>(self, parts: impl IntoIterator<Item = &'a Part>) -> String {
        let mut parts: Vec<_> = parts.into_iter().collect();
        parts.sort_by_key(|part| &part.name);
        let lines: String = parts.iter().map(|part| format!("{}  {}\n", part.sha256, part.name)).collect();
        format!("# tallybox {self} manifest {MANIFEST_VERSION}\n{lines}")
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
