//! Registering and running pinned checks.

use std::sync::Arc;

use super::{Service, Submission, SubmitOptions, Tool, plan::Plan};
use crate::domain::{
    Code, Refusal,
    access::Principal,
    check::{Check, Libraries, module_name},
    content::Content,
    names, part,
    record::CheckRun,
    request::ExecRequest,
};

impl Service {
    pub async fn put_check(&self, caller: &Principal, name: &str, check: &Check) -> Result<(), Refusal> {
        caller.require_administrator()?;
        names::slug("name", name)?;
        check.validate()?;
        self.store.put_check(name, check).await
    }

    /// Only the administrator's list holds each check's context. It is no secret, though: a run's package holds it too.
    pub async fn checks(&self, caller: &Principal) -> Result<Vec<(String, Check)>, Refusal> {
        let mut checks = self.store.checks().await?;
        if caller.require_administrator().is_err() {
            checks.iter_mut().for_each(|(_, check)| check.context = None);
        }
        Ok(checks)
    }

    pub async fn delete_check(&self, caller: &Principal, name: &str) -> Result<(), Refusal> {
        caller.require_administrator()?;
        self.store.delete_check(name).await
    }

    /// Runs `request.code` as the check `name`, if it is exactly the pinned script. Without `code`, it is the script
    /// that was registered with the check.
    pub async fn run_check(
        self: &Arc<Self>,
        caller: &Principal,
        name: &str,
        mut request: ExecRequest,
        mut libraries: Libraries,
        options: SubmitOptions,
    ) -> Result<Submission, Refusal> {
        self.settings.require_tool(Tool::RunCheck)?;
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
        let pin = |plan: &mut Plan| {
            let libraries = libraries
                .iter()
                .map(|(name, source)| (format!("check/libraries/{}.py", module_name(name)), source.clone()));
            let context =
                check.context.as_ref().map(|context| (part::CHECK_CONTEXT.to_owned(), context.get().to_owned()));
            let pinned: std::collections::BTreeMap<_, _> = libraries.chain(context).collect();
            // A variable from the conversation's defaults could stand in for a built-in, and so alter the script.
            plan.inputs.retain(|input| input.part.name != part::VARIABLES);
            plan.add_inputs(pinned.into_iter().map(|(name, text)| Content::new(name, text).into()));
            plan.record.check =
                Some(CheckRun { name: name.into(), expected_exit_code: check.expected_exit_code.into(), passed: None });
            (plan.turn, plan.record.return_var) = (None, None);
        };
        self.submit_as(caller, request, options, &format!("check {name}"), pin).await
    }
}
