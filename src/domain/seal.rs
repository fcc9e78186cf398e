//! Authenticated encryption of short texts, with XChaCha20-Poly1305.

use chacha20poly1305::{
    KeyInit, XChaCha20Poly1305,
    aead::{Aead, Payload},
};

use super::{Code, Refusal};

/// The sealed form is this byte, a random nonce, and the ciphertext with its tag.
const FORMAT: u8 = 1;
const NONCE: usize = 24;

pub struct Seal(XChaCha20Poly1305);

impl Seal {
    pub fn new(key: [u8; 32]) -> Self {
        Self(XChaCha20Poly1305::new(&key.into()))
    }

    /// It opens only for the same `purpose`, so it cannot be moved to another place.
    pub fn seal(&self, purpose: &str, text: &str) -> Result<Vec<u8>, Refusal> {
        let nonce = rand::random::<[u8; NONCE]>();
        let sealed = self.0.encrypt(&nonce.into(), Payload { msg: text.as_bytes(), aad: purpose.as_bytes() });
        let sealed = sealed.map_err(|_| Code::InternalError.refuse("Encryption failed."))?;
        Ok([&[FORMAT][..], &nonce, &sealed].concat())
    }

    pub fn open(&self, purpose: &str, sealed: &[u8]) -> Option<String> {
        let (nonce, msg) = sealed.strip_prefix(&[FORMAT])?.split_first_chunk::<NONCE>()?;
        String::from_utf8(self.0.decrypt(nonce.into(), Payload { msg, aad: purpose.as_bytes() }).ok()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_text_opens_only_with_its_key_and_for_its_purpose() {
        let sealed = Seal::new([1; 32]).seal("a", "text").unwrap();
        assert_eq!(Seal::new([1; 32]).open("a", &sealed).as_deref(), Some("text"));
        assert_eq!(Seal::new([1; 32]).open("b", &sealed), None);
        assert_eq!(Seal::new([2; 32]).open("a", &sealed), None);
    }
}
