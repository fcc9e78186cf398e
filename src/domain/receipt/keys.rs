//! Ed25519 keys, and the PEM files that hold them.

use base64::{Engine, prelude::BASE64_STANDARD};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use rustls_pki_types::pem::{PemObject, SectionKind};

use crate::domain::hash::Sha256;

/// What stands before a key's 32 bytes in its DER encoding (RFC 8410).
const PUBLIC_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";
const PRIVATE_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    #[error("it is not a well-formed PEM file")]
    Malformed,
    #[error("it holds a key that is not Ed25519")]
    OtherAlgorithm,
    #[error("it holds no unencrypted private key, such as `openssl genpkey -algorithm ed25519` writes")]
    NoPrivateKey,
    #[error("it holds no key in PEM form, which begins with -----BEGIN PUBLIC KEY-----")]
    NoKey,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey(Vec<u8>);

impl PublicKey {
    /// Every key in a PEM file. A private one stands for its public half.
    pub fn all_in(pem: &[u8]) -> Result<Vec<Self>, KeyError> {
        Some(read(pem)?.1).filter(|keys| !keys.is_empty()).ok_or(KeyError::NoKey)
    }

    /// The id that TUF and securesystemslib give this key, so that they need not be told it.
    pub fn id(&self) -> Sha256 {
        let public = hex::encode(&self.0);
        Sha256::of(format!(r#"{{"keytype":"ed25519","keyval":{{"public":"{public}"}},"scheme":"ed25519"}}"#))
    }

    pub fn pem(&self) -> String {
        pem("PUBLIC KEY", PUBLIC_PREFIX, &self.0)
    }

    pub(super) fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, &self.0).verify(message, signature).is_ok()
    }
}

/// The key that signs, and the public keys of those that did before. None of them comes from the database, where a forger
/// could add their own.
pub struct SigningKeys {
    current: Ed25519KeyPair,
    public: Vec<PublicKey>,
}

impl SigningKeys {
    /// The file's first private key signs. Its other keys are only published.
    pub fn from_pem(pem: &[u8]) -> Result<Self, KeyError> {
        let (current, public) = read(pem)?;
        Ok(Self { current: current.ok_or(KeyError::NoPrivateKey)?, public })
    }

    /// The text of a key file with a new private key, which goes on publishing `retired`.
    pub fn new_pem(retired: &[PublicKey]) -> String {
        let private = pem("PRIVATE KEY", PRIVATE_PREFIX, &rand::random::<[u8; 32]>());
        private + &retired.iter().map(PublicKey::pem).collect::<String>()
    }

    /// The one that signs comes first.
    pub fn public(&self) -> &[PublicKey] {
        &self.public
    }

    pub(super) fn sign(&self, message: &[u8]) -> Vec<u8> {
        self.current.sign(message).as_ref().to_vec()
    }
}

/// Either encoding fits on one line.
fn pem(label: &str, prefix: &[u8], key: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode([prefix, key].concat()))
}

/// The first private key, and every key's public half with that one's in front.
fn read(pem: &[u8]) -> Result<(Option<Ed25519KeyPair>, Vec<PublicKey>), KeyError> {
    let (mut first, mut public) = (None, Vec::new());
    for section in <(SectionKind, Vec<u8>)>::pem_slice_iter(pem) {
        let (key, pair) = match section.map_err(|_| KeyError::Malformed)? {
            (SectionKind::PrivateKey, der) => {
                let pair = Ed25519KeyPair::from_pkcs8_maybe_unchecked(&der).map_err(|_| KeyError::OtherAlgorithm)?;
                (PublicKey(pair.public_key().as_ref().into()), Some(pair))
            }
            (SectionKind::PublicKey, der) => {
                let key = der.strip_prefix(PUBLIC_PREFIX).filter(|key| key.len() == 32);
                (PublicKey(key.ok_or(KeyError::OtherAlgorithm)?.into()), None)
            }
            _ => return Err(KeyError::OtherAlgorithm),
        };
        if first.is_none() && pair.is_some() {
            first = pair;
            public.retain(|known| *known != key);
            public.insert(0, key);
        } else if !public.contains(&key) {
            public.push(key);
        }
    }
    Ok((first, public))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_private_key_signs_wherever_it_stands_and_each_key_is_published_once() {
        let [old, new] = [(); 2].map(|()| SigningKeys::new_pem(&[]));
        let [old_key, new_key] = [&old, &new].map(|pem| PublicKey::all_in(pem.as_bytes()).unwrap().remove(0));
        let file = format!("A comment\r\n{}{}{new}{old}", old_key.pem(), new_key.pem()).replace('\n', "\r\n");
        let keys = SigningKeys::from_pem(file.as_bytes()).unwrap();
        assert_eq!(keys.public(), [new_key.clone(), old_key.clone()]);
        assert!(new_key.has_signed(b"x", &keys.sign(b"x")) && !old_key.has_signed(b"x", &keys.sign(b"x")));
    }

    #[test]
    fn a_file_that_cannot_sign_says_why() {
        let public = PublicKey(vec![7; 32]).pem();
        for (file, why) in [
            (public.clone(), KeyError::NoPrivateKey),
            (public.replace("-----END PUBLIC KEY-----", ""), KeyError::Malformed),
            (pem("PRIVATE KEY", PUBLIC_PREFIX, &[7; 32]), KeyError::OtherAlgorithm),
        ] {
            assert_eq!(SigningKeys::from_pem(file.as_bytes()).err(), Some(why));
        }
        assert_eq!(PublicKey::all_in(b"{}"), Err(KeyError::NoKey));
    }
}
