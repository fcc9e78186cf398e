//! DSSE 1.0: a payload, and signatures over it and its type.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    keys::{PublicKey, SigningKeys},
    statement::Statement,
};
use crate::domain::json;

const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";

/// A DSSE envelope around an in-toto statement.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Receipt)]
pub struct Envelope {
    #[serde(rename = "payloadType")]
    payload_type: String,
    /// The statement's JSON, in base64.
    payload: String,
    signatures: Vec<Signature>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
struct Signature {
    /// An `id` of `/v1/receipts/keys`.
    keyid: String,
    /// Ed25519, in base64.
    sig: String,
}

/// What is signed, which DSSE calls the pre-authentication encoding.
fn message(payload: &[u8]) -> Vec<u8> {
    [format!("DSSEv1 {} {PAYLOAD_TYPE} {} ", PAYLOAD_TYPE.len(), payload.len()).as_bytes(), payload].concat()
}

impl Envelope {
    /// The JSON of a new receipt.
    pub fn sign(statement: &Statement, keys: &SigningKeys) -> String {
        let payload = json::to_string(statement);
        let sig = BASE64_STANDARD.encode(keys.sign(&message(payload.as_bytes())));
        json::to_string(&Self {
            payload_type: PAYLOAD_TYPE.into(),
            payload: BASE64_STANDARD.encode(payload),
            signatures: vec![Signature { keyid: keys.public()[0].id().to_string(), sig }],
        })
    }

    /// The statement in a receipt that one of `keys` has signed.
    pub fn open(receipt: &str, keys: &[PublicKey]) -> Result<Statement, &'static str> {
        let envelope = serde_json::from_str::<Self>(receipt).ok().filter(|it| it.payload_type == PAYLOAD_TYPE);
        let envelope = envelope.ok_or("not a DSSE envelope around an in-toto statement")?;
        let payload = BASE64_STANDARD.decode(&envelope.payload).map_err(|_| "its payload is not base64")?;
        let message = message(&payload);
        let is_valid = |signature: &Signature| {
            BASE64_STANDARD
                .decode(&signature.sig)
                .is_ok_and(|sig| keys.iter().any(|key| key.has_signed(&message, &sig)))
        };
        let names_a_key = |signature: &Signature| keys.iter().any(|key| key.id().to_string() == signature.keyid);
        if envelope.signatures.iter().any(is_valid) {
            serde_json::from_slice(&payload).map_err(|_| "its payload is not an in-toto statement")
        } else if envelope.signatures.iter().any(names_a_key) {
            Err("its signature is wrong, so it was changed after signing")
        } else {
            Err("not signed by any of the given keys")
        }
    }
}
