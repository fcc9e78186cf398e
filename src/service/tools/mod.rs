//! The tools that a model is offered, and the arguments that it may give them.
//!
//! No argument names a conversation or carries rows: the application binds those. Definitions work while no job can
//! run.

mod description;
mod paging;
mod quoting;
mod tables;

use std::sync::Arc;

pub use paging::{OutputPage, OutputPages, OutputPart, PageRequest};
use serde_json::{Map, Value, json};

use self::{
    description::{Installed, ToolContext, shorten},
    quoting::{bounded, quoted},
};
use super::{
    checks::Checks,
    runtimes::Runtimes,
    settings::{Settings, Tool},
};
use crate::{
    domain::{
        Refusal,
        access::Principal,
        check::Check,
        environment::{BASE, normalise_name},
        ids::ConversationId,
        limits::Limits,
        request::Defaults,
        turn,
    },
    store::{Conversation, Store, if_found},
};

pub const MIN_DESCRIPTION_LENGTH: u32 = 256;
const EARLIER_LISTED: u64 = 20;

/// What passes a model's call on to the service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolClient<'a> {
    /// It can add a conversation, or a check's script, to each call.
    Application {
        /// `None` if it may hold any check's script.
        held_checks: Option<&'a [&'a str]>,
        /// False if it keeps the definitions for later turns, when a list of results would mislead.
        lists_results: bool,
    },
    /// The call arrives as the model made it.
    Mcp,
}

impl ToolClient<'_> {
    fn holds_script(self, check: &str) -> bool {
        matches!(self, Self::Application { held_checks, .. } if held_checks.is_none_or(|held| held.contains(&check)))
    }
}

#[derive(Debug)]
pub struct ToolDefinition {
    pub tool: Tool,
    pub description: String,
    /// A JSON Schema of the arguments.
    pub parameters: Map<String, Value>,
}

pub struct Tools {
    pub(super) settings: Arc<Settings>,
    pub(super) store: Store,
    pub(super) runtimes: Arc<Runtimes>,
    pub(super) checks: Arc<Checks>,
}

impl Tools {
    /// The tools that are not turned off, described as they would work now in this conversation.
    pub async fn definitions(
        &self,
        caller: &Principal,
        conversation: Option<&ConversationId>,
        client: ToolClient<'_>,
        max_description_length: Option<u32>,
    ) -> Result<Vec<ToolDefinition>, Refusal> {
        if max_description_length.is_some_and(|length| length < MIN_DESCRIPTION_LENGTH) {
            return Err(Refusal::invalid(format!(
                "`max_description_length` must be at least {MIN_DESCRIPTION_LENGTH}."
            )));
        }
        let name = caller.conversation(conversation)?;
        let found = self.visible_conversation(caller, name).await?;
        let lists_results = name.is_some() && !matches!(client, ToolClient::Application { lists_results: false, .. });
        let earlier = match found.as_ref().filter(|_| lists_results) {
            Some(found) => self.store.earlier_tables(found.scope, EARLIER_LISTED).await?,
            None => Vec::new(),
        };
        let (defaults, turn) = found.map(|found| (found.defaults, found.turn)).unwrap_or_default();
        let entries = turn.map(|turn| turn.results).unwrap_or_default();
        let results =
            lists_results.then(|| turn::standing(&entries).into_iter().map(|result| result.summary.clone()).collect());
        let context = ToolContext {
            has_rows: name.is_some() || client != ToolClient::Mcp,
            limits: self
                .settings
                .limits()
                .of(defaults.profile.unwrap_or_default())
                .with_timeout(defaults.timeout_seconds),
            installed: self.installed(&defaults).await?,
            files: self.default_file_names(caller, &defaults).await?,
            skipped: self.runtimes.base().map(|base| base.skipped.clone()).unwrap_or_default(),
            policy: &self.settings.policy,
            defaults: &defaults,
            results,
            earlier,
        };
        let mut checks = self.checks.list(caller).await?;
        checks.retain(|(name, check)| check.code.is_some() || client.holds_script(name));

        let mut tools = vec![python_exec(&context)];
        tools.extend((!checks.is_empty()).then(|| run_check(&checks)));
        if client == ToolClient::Mcp {
            tools.extend([read_output(), list_environments()]);
        }
        for ToolDefinition { description, parameters, .. } in &mut tools {
            if let Some(length) = max_description_length.or(self.settings.max_description_length) {
                shorten(description, length as usize);
            }
            if let Some(properties) = parameters["properties"].as_object_mut() {
                properties.retain(|name, _| context.offers(name));
            }
        }
        tools.retain(|definition| self.settings.require_tool(definition.tool).is_ok());
        Ok(tools)
    }

    /// The environment that a conversation's defaults name. A token may learn this much of them.
    pub async fn chosen_environment(
        &self,
        caller: &Principal,
        conversation: Option<&ConversationId>,
    ) -> Result<Option<String>, Refusal> {
        let found = self.visible_conversation(caller, caller.conversation(conversation)?).await?;
        Ok(found.and_then(|found| found.defaults.environment))
    }

    async fn visible_conversation(
        &self,
        caller: &Principal,
        name: Option<&ConversationId>,
    ) -> Result<Option<Conversation>, Refusal> {
        let Some(name) = name else { return Ok(None) };
        Ok(self.store.conversation(&caller.tenant, name).await?.filter(|found| caller.sees(found.scope)))
    }

    /// `None` until the environment has been looked inside.
    async fn installed(&self, defaults: &Defaults) -> Result<Option<Installed>, Refusal> {
        let name = match &defaults.environment {
            Some(name) => normalise_name(name).unwrap_or_default(),
            None => self.runtimes.default_or_configured_name(),
        };
        if name == BASE {
            let inventory = self.runtimes.base().ok().map(|base| base.inspected.inventory.clone());
            return Ok(inventory.map(|inventory| Installed { name, inventory, requested: Vec::new() }));
        }
        Ok(self.store.environment(&name).await?.and_then(|stored| {
            let inventory = stored.environment.revisions.last()?.inventory.clone();
            Some(Installed { name, inventory, requested: stored.environment.packages })
        }))
    }

    async fn default_file_names(&self, caller: &Principal, defaults: &Defaults) -> Result<Vec<String>, Refusal> {
        // The defaults may grant a token any of the tenant's files.
        let tenant = caller.whole_tenant();
        let mut names = Vec::new();
        for id in defaults.files.iter().flatten() {
            names.extend(if_found(self.store.file(&tenant, id).await)?.map(|file| file.name));
        }
        Ok(names)
    }
}

fn define(tool: Tool, description: impl Into<String>, required: &[&str], properties: Value) -> ToolDefinition {
    let schema = [
        ("type", "object".into()),
        ("properties", properties),
        ("required", required.into()),
        ("additionalProperties", false.into()),
    ];
    let parameters = schema.into_iter().map(|(name, value)| (name.into(), value)).collect();
    ToolDefinition { tool, description: description.into(), parameters }
}

fn data_ref() -> Value {
    json!({
        "type": "string",
        "description": "The tool_call_id of a query in this turn, whose rows become `data`. Omit it for the latest query.",
    })
}

fn python_exec(context: &ToolContext<'_>) -> ToolDefinition {
    let Limits { timeout_seconds: usual, min_timeout_seconds: least, max_timeout_seconds: most, .. } = context.limits;
    let code = match context.is_notebook() {
        true => "The next Python cell. It can use what earlier calls defined.",
        false => "A whole Python script, with its imports.",
    };
    let properties = json!({
        "code": {"type": "string", "description": code},
        "timeout_seconds": {"type": "number", "description": format!("From {least} to {most}. Omit it for {usual}.")},
        "data_ref": data_ref(),
        "earlier": {
            "type": "array",
            "items": {"type": "string"},
            "description": "Table names of earlier turns' results, for a follow-up on those same rows. Omit it otherwise.",
        },
    });
    define(Tool::PythonExec, context.describe(), &["code"], properties)
}

fn run_check(checks: &[(String, Check)]) -> ToolDefinition {
    let lines = checks.iter().map(|(name, check)| match &check.description {
        Some(purpose) => format!("- {name}: {}", quoted(purpose, 1000)),
        None => format!("- {name}"),
    });
    let description = format!(
        "Run a vetted script, which you cannot alter, on the rows of this turn's latest query. You get back whether \
         the check passed, and its output. Prefer a check to your own code when one fits. The checks:\n{}",
        bounded(lines, "\n", 4000)
    );
    let names: Vec<_> = checks.iter().map(|(name, _)| name).collect();
    let properties = json!({
        "name": {"type": "string", "enum": names, "description": "The check to run."},
        "data_ref": data_ref(),
    });
    define(Tool::RunCheck, description, &["name"], properties)
}

fn read_output() -> ToolDefinition {
    let (usual, least, most) = (paging::USUAL_BYTES, paging::MIN_BYTES, paging::MAX_BYTES);
    let properties = json!({
        "execution_id": {"type": "string", "description": "The id from the execution's reply, starting with ex_."},
        "part": {"type": "string", "enum": ["stdout", "stderr", "result", "table"], "description": "Omit it for stdout."},
        "table": {"type": "string", "description": "With the part `table`: its name. Omit it if there is only one."},
        "offset": {"type": "integer", "description": "In bytes: 0, or the next_offset of the page before."},
        "limit": {"type": "integer", "description": format!("In bytes, from {least} to {most}. Omit it for {usual}.")},
    });
    let description = "Read one page of a finished execution's whole output, when its reply was cut. The result and \
        tables are JSON text. To find something in long output, it is usually quicker to run code that prints less.";
    define(Tool::ReadOutput, description, &["execution_id"], properties)
}

fn list_environments() -> ToolDefinition {
    let description = "List the Python environments with the version of every installed package, and show which one \
        your code runs in. Only the application can choose another.";
    define(Tool::ListEnvironments, description, &[], json!({}))
}
