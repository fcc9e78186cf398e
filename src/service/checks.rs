//! Pinned checks: registering them, and confirming that what is to run is exactly what was pinned.

use std::collections::BTreeMap;

use crate::{
    domain::{
        Code, Refusal,
        access::Principal,
        check::{Check, Libraries, module_name},
        content::Content,
        names,
        part::InputName,
        record::CheckRun,
        request::ExecRequest,
    },
    store::{Input, Store},
};

/// A check whose script and libraries have been found to match their hashes.
pub(super) struct VerifiedCheck {
    pub run: CheckRun,
    /// Its libraries and context.
    pub inputs: Vec<Input>,
}

/// The checks that the administrator offers to every tenant.
pub struct Checks {
    pub(super) store: Store,
}

impl Checks {
    pub async fn put(&self, caller: &Principal, name: &str, check: &Check) -> Result<(), Refusal> {
        caller.require_administrator()?;
        names::slug("name", name)?;
        check.validate()?;
        Ok(self.store.put_check(name, check).await?)
    }

    /// Only the administrator's list holds each check's context. It is no secret, though: a run's package holds it too.
    pub async fn list(&self, caller: &Principal) -> Result<Vec<(String, Check)>, Refusal> {
        let mut checks = self.store.checks().await?;
        if caller.require_administrator().is_err() {
            checks.iter_mut().for_each(|(_, check)| check.context = None);
        }
        Ok(checks)
    }

    pub async fn delete(&self, caller: &Principal, name: &str) -> Result<(), Refusal> {
        caller.require_administrator()?;
        Ok(self.store.delete_check(name).await?)
    }

    /// Confirms that `request.code` is exactly the script of the check `name`. An empty `code` is filled in with the
    /// script that was registered with the check.
    pub(super) async fn verify(
        &self,
        caller: &Principal,
        name: &str,
        request: &mut ExecRequest,
        mut libraries: Libraries,
    ) -> Result<VerifiedCheck, Refusal> {
        if caller.is_token() && request.data.is_some() {
            return Err(
                Code::Forbidden.refuse("A token can run a check on its conversation's rows, but not on inline `data`.")
            );
        }
        let check = self.store.check(name).await?;
        if request.code.is_empty() {
            let missing =
                || Refusal::invalid(format!("`code` is required, since `{name}` was registered without its script."));
            (request.code, libraries) = (check.code.clone().ok_or_else(missing)?, check.sources.clone());
        }
        check.verify(&request.code, &libraries)?;
        let libraries =
            libraries.into_iter().map(|(name, source)| (InputName::CheckLibrary(module_name(&name).into()), source));
        let context = check.context.map(|context| (InputName::CheckContext, context.get().to_owned()));
        // `a` and `a.py` are one library.
        let by_name: BTreeMap<String, _> = libraries.chain(context).map(|(name, text)| (name.into(), text)).collect();
        Ok(VerifiedCheck {
            run: CheckRun { name: name.into(), expected_exit_code: check.expected_exit_code.into(), passed: None },
            inputs: by_name.into_iter().map(|(name, text)| Content::new(name, text).into()).collect(),
        })
    }
}
