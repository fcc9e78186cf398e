//! Secrets: sealed to their tenant and name, and opened only to be given to a job.

use std::collections::BTreeMap;

use crate::{
    domain::{Code, Refusal, access::Principal, ids::TenantId, names, seal::Seal},
    store::{SecretInfo, Store},
};

const MAX_PER_JOB: usize = 32;

fn binding(tenant: &TenantId, name: &str) -> String {
    format!("{tenant}\n{}", names::secret_variable(name))
}

/// Tenants' secrets.
pub struct Secrets {
    pub(super) store: Store,
    /// `None` turns secrets off.
    pub(super) key: Option<[u8; 32]>,
}

impl Secrets {
    fn cipher(&self) -> Result<Seal, Refusal> {
        let key = self.key.ok_or_else(|| {
            Code::Forbidden
                .refuse("Secrets are off. Set TALLYBOX_SECRET_KEY to 64 hex digits, as from `openssl rand -hex 32`.")
        })?;
        Ok(Seal::new(key))
    }

    pub async fn put(&self, caller: &Principal, name: &str, value: &str) -> Result<SecretInfo, Refusal> {
        caller.require_key()?;
        let cipher = self.cipher()?;
        names::slug("name", name)?;
        // Masking a very short value would shred ordinary output, and give the value away.
        if value.trim().len() < 4 || value.len() > 16 << 10 || value.contains('\0') {
            return Err(Refusal::invalid("`value` must be 4 bytes to 16 KiB long, with no NUL."));
        }
        Ok(self.store.put_secret(&caller.tenant, name, &cipher.seal(&binding(&caller.tenant, name), value)?).await?)
    }

    pub async fn list(&self, caller: &Principal) -> Result<Vec<SecretInfo>, Refusal> {
        caller.require_key().and(self.cipher())?;
        Ok(self.store.secrets(&caller.tenant).await?)
    }

    pub async fn delete(&self, caller: &Principal, name: &str) -> Result<(), Refusal> {
        caller.require_key().and(self.cipher())?;
        Ok(self.store.delete_secret(&caller.tenant, name).await?)
    }

    /// Each named secret's variable and value.
    pub(super) async fn reveal(
        &self,
        tenant: &TenantId,
        names: &[String],
    ) -> Result<BTreeMap<String, String>, Refusal> {
        if names.len() > MAX_PER_JOB {
            return Err(Refusal::invalid(format!("`secrets` holds at most {MAX_PER_JOB} names.")));
        }
        let mut values = BTreeMap::new();
        for name in names {
            let (cipher, stored) = (self.cipher()?, self.store.sealed_secret(tenant, name).await?);
            let value = cipher.open(&binding(tenant, name), &stored).ok_or_else(|| {
                Code::Conflict.refuse(format!(
                    "The secret `{name}` was stored under another TALLYBOX_SECRET_KEY. Store it again."
                ))
            })?;
            values.insert(names::secret_variable(name), value);
        }
        Ok(values)
    }
}
