//! What a request is for, and what follows from that alone.

use super::parent::Parent;
use crate::{
    domain::{
        Code, Refusal,
        access::Principal,
        cell::Call,
        content::Content,
        part::InputName,
        record::CheckRun,
        request::{Defaults, ExecRequest},
        selection::RequireData,
    },
    engine::Purpose,
    service::checks::VerifiedCheck,
    store::Input,
};

pub(in crate::service) enum Intent<'a> {
    Run,
    /// Running other code on what an earlier execution was given.
    Edit(&'a Parent),
    Replay(&'a Parent),
    Check(VerifiedCheck),
}

impl<'a> Intent<'a> {
    pub fn parent(&self) -> Option<&'a Parent> {
        match self {
            Self::Edit(parent) | Self::Replay(parent) => Some(parent),
            Self::Run | Self::Check(_) => None,
        }
    }

    /// Fills in what `request` leaves out.
    pub(super) fn complete(&self, request: &mut ExecRequest, defaults: &Defaults, caller: &Principal) {
        match self.parent() {
            None => defaults.fill_inheritable(request),
            Some(Parent { record, .. }) => {
                request.seed.get_or_insert(record.seed);
                request.profile.get_or_insert(record.profile);
                request.earlier.get_or_insert_with(|| record.sources.earlier.clone());
            }
        }
        if !matches!(self, Self::Replay(_)) {
            defaults.fill_rest(request, caller.is_token());
        }
        if matches!(self, Self::Check(_)) {
            // A variable from the conversation's defaults could stand in for a built-in, and so alter the script.
            (request.variables, request.return_var, request.tools) = (None, None, None);
        }
        request.require_data = request.require_data.or(request.data_required_with_tools());
    }

    /// What the engine is told, what the record says of a check, and that check's inputs.
    pub(super) fn into_parts(self) -> (Purpose, Option<CheckRun>, Vec<Input>) {
        match self {
            Self::Run | Self::Edit(_) => (Purpose::Code, None, Vec::new()),
            Self::Check(check) => (Purpose::Check, Some(check.run), check.inputs),
            Self::Replay(parent) => {
                let check = parent.record.check.clone().map(|check| CheckRun { passed: None, ..check });
                let purpose = Purpose::Replay { preloaded: parent.record.preloaded.clone(), of_check: check.is_some() };
                (purpose, check, parent.inherit(InputName::belongs_to_check))
            }
        }
    }

    /// What runs if that is not `request.code` as Python, and the input that says so. `policy` has the preflight rules.
    pub(super) fn take_call(
        &self,
        request: &mut ExecRequest,
        caller: &Principal,
        policy: &[String],
    ) -> Result<(Option<Call>, Vec<Input>), Refusal> {
        let (call, input) = match self {
            Self::Replay(parent) => (parent.record.call.clone(), parent.inherit(|name| *name == InputName::Call)),
            _ => {
                let (call, args) = (request.take_call(), request.args.take());
                let input = call.as_ref().map(|call| Content::new(InputName::Call, call.to_json(args.as_ref())).into());
                (call, Vec::from_iter(input))
            }
        };
        if call.as_ref().is_some_and(|call| call.command) {
            caller.require_key()?;
            if policy.iter().any(|rule| rule == "process_spawn") {
                return Err(
                    Code::Forbidden.refuse("`command` is turned off by `process_spawn` in TALLYBOX_POLICY_DENY.")
                );
            }
            if !reads_rows(request) {
                request.require_data = Some(RequireData::Never);
            }
        }
        Ok((call, input))
    }
}

/// A command can get at rows only through that file, so most need no query.
pub(super) fn reads_rows(command: &ExecRequest) -> bool {
    command.code.contains(&InputName::InlineRows.to_string()) || command.data.is_some() || command.data_ref.is_some()
}
