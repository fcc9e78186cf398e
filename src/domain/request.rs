//! What a caller asks to have run.

use std::{borrow::Cow, collections::BTreeMap};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{
    Code, Refusal,
    cell::Call,
    ids::{ConversationId, ExecutionId, NotebookId},
    json::{self, Raw},
    limits::{self, MIB, Profile},
    names,
    selection::RequireData,
    table,
    tool::Tool,
    tool_schemas::ToolSchemas,
};

pub type Labels = BTreeMap<String, String>;

const MAX_CODE_BYTES: u64 = MIB;
const MAX_LISTED: usize = 256;
const MAX_EARLIER: usize = 64;
const MAX_LABELS: usize = 32;

/// Code to run, and what to run it on. Only `code` is required, or `command` or `script_path` in its place.
// Its JSON is hashed and stored to recognise retries. So a new field must be left out of that JSON when it is not
// given, or a retry that spans an upgrade would be a conflict.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"code": "sum(row['kg'] for row in data) / len(data)", "data": [{"kg": 70}, {"kg": 73}]}))]
pub struct ExecRequest {
    /// Python source.
    #[serde(default)]
    #[schema(required = false)]
    pub code: String,
    /// In place of `code`: a shell command. It needs an API key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// In place of `code`: a Python file that is staged, or in the notebook's workspace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script_path: Option<String>,
    /// A function in `script_path` to call. Its value is the result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function_name: Option<String>,
    /// That function's keyword arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub args: Option<Raw>,
    /// Run as the next cell of the conversation's own notebook, whose variables and files last. `require_data` is then
    /// `"if_queried"` unless it is given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notebook: Option<bool>,
    /// Run as the next cell of this notebook.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub notebook_id: Option<NotebookId>,
    /// Use this conversation's current turn.
    #[schema(value_type = Option<String>)]
    pub conversation_id: Option<ConversationId>,
    /// Refuse with `stale_turn` unless this is the current turn.
    pub turn_id: Option<String>,
    /// The `tool_call_id` whose rows become `data`. Default, also for `""`: the latest query.
    #[serde(default, deserialize_with = "json::unless_blank")]
    pub data_ref: Option<String>,
    /// `false` runs even when that query is missing, pending, failed or empty; `data` is then undefined.
    /// `"if_queried"` runs when the turn has no query at all, and otherwise refuses as `true` does.
    pub require_data: Option<RequireData>,
    /// The `table_name`s of earlier turns' results to give the job too. With any, a turn that has no query runs.
    #[serde(default, deserialize_with = "json::list_unless_blank", skip_serializing_if = "Option::is_none")]
    pub earlier: Option<Vec<String>>,
    /// Rows given inline, in place of a conversation.
    #[schema(value_type = Option<Vec<serde_json::Value>>)]
    pub data: Option<Raw>,
    /// Names to define.
    #[schema(value_type = Option<Object>)]
    pub variables: Option<Raw>,
    /// The name to return in place of `result`.
    pub return_var: Option<String>,
    /// File ids, staged in `/workspace` under their names.
    pub files: Option<Vec<String>>,
    /// Clamped to the profile's range. 0 stands for the default.
    #[serde(default, deserialize_with = "json::unless_blank")]
    pub timeout_seconds: Option<f64>,
    pub profile: Option<Profile>,
    pub environment: Option<String>,
    /// Seeds `random` and numpy. Default: a new one.
    pub seed: Option<u64>,
    /// Can only be `python`.
    pub language: Option<String>,
    /// Stored secrets, given to the job as `SECRET_<NAME>` variables.
    pub secrets: Option<Vec<String>>,
    /// Hosts that the job may reach, as `host` or `host:port`.
    pub network: Option<Vec<String>>,
    /// The application's tools, which the code may call. It needs an API key. `require_data` is then `"if_queried"` unless
    /// it is given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<Tool>>,
    /// An earlier execution, whose rows, variables, files, seed, profile and environment revision are inherited.
    #[schema(value_type = Option<String>)]
    pub edited_from: Option<ExecutionId>,
    /// Strings kept for audit.
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub labels: Option<Labels>,
    /// How another protocol's front has a cell run. No request can give it.
    #[serde(skip)]
    pub call: Option<Call>,
}

impl ExecRequest {
    /// The size of the fields that can be large.
    pub fn bytes(&self) -> usize {
        let values = [&self.data, &self.variables, &self.args].into_iter().flatten();
        let schemas = self.tools.iter().flatten().filter_map(|tool| tool.parameters.as_ref());
        self.text().len() + values.chain(schemas).map(|raw| raw.get().len()).sum::<usize>()
    }

    /// The code or the command.
    fn text(&self) -> &str {
        self.command.as_deref().unwrap_or(&self.code)
    }

    /// Moves a command, or a caption for a script, into `code`. Returns what is to run, unless that is plain code.
    pub fn take_call(&mut self) -> Option<Call> {
        if let Some(command) = self.command.take() {
            self.code = command;
            return Some(Call { command: true, ..self.call.take().unwrap_or_default() });
        }
        let Some(path) = self.script_path.take() else { return self.call.take() };
        let path = workspace_path(&path).to_owned();
        let calls = self.function_name.as_ref().map(|name| format!(", and calls {name}")).unwrap_or_default();
        self.code = format!("# Runs the file {path}{calls}.\n");
        Some(Call { script_path: Some(path), function_name: self.function_name.take(), ..Call::default() })
    }

    /// What its tools make of `require_data`, if it has any. Code that queries may be the correction of a failed query, and
    /// could otherwise never run.
    pub fn data_required_with_tools(&self) -> Option<RequireData> {
        let tools = self.tools.as_ref().filter(|tools| !tools.is_empty())?;
        let is_named =
            |tool: &Tool| ['"', '\''].iter().any(|quote| self.code.contains(&format!("{quote}{}{quote}", tool.name)));
        let may_query = tools.iter().any(|tool| tool.is_query() && is_named(tool));
        let asks_for_rows = self.data.is_some() || self.data_ref.is_some();
        Some(if may_query && !asks_for_rows { RequireData::Never } else { RequireData::IfQueried })
    }

    pub fn required_data(&self) -> RequireData {
        match self.require_data.unwrap_or_default() {
            RequireData::Always if self.earlier.as_ref().is_some_and(|names| !names.is_empty()) => {
                RequireData::IfQueried
            }
            required => required,
        }
    }

    /// Checks all that can be checked without the store.
    pub fn validate(&self) -> Result<(), Refusal> {
        if let Some(language) = self.language.as_ref().filter(|language| !language.eq_ignore_ascii_case("python")) {
            return Err(Code::LanguageNotExecutable.refuse(format!(
                "`language` is `{}`, but only `python` is run. \
                 R, Stata, SPSS and SAS can be attached to an execution as translations.",
                super::shorten::clip(language, 50)
            )));
        }
        self.validate_call()?;
        self.call.iter().try_for_each(|call| names::environment_variables(&call.env))?;
        // Measured as it is sent to the sandbox, where it has to fit in one frame.
        if self.text().len() as u64 > MAX_CODE_BYTES || json::to_string(self.text()).len() as u64 > MAX_CODE_BYTES {
            let limit = limits::size(MAX_CODE_BYTES);
            let refusal = Code::TooLarge.refuse(format!("`code` is over its limit of {limit}."));
            return Err(refusal.with_remedy("Pass values as `data`."));
        }
        if self.data.is_some() && (self.conversation_id.is_some() || self.data_ref.is_some()) {
            return Err(Refusal::invalid("Inline `data` cannot be combined with `conversation_id` or `data_ref`."));
        }
        if self.data.as_ref().is_some_and(|data| !data.get().starts_with('[')) {
            return Err(Refusal::invalid("`data` must be a list of rows."));
        }
        if self.seed.is_some_and(|seed| seed > i64::MAX as u64) {
            return Err(Refusal::invalid("`seed` must be an integer from 0 to 2^63 - 1."));
        }
        let ids = [
            ("turn_id", self.turn_id.as_deref()),
            ("data_ref", self.data_ref.as_deref()),
            ("edited_from", self.edited_from.as_deref()),
            ("notebook_id", self.notebook_id.as_deref()),
        ];
        for (field, id) in ids {
            id.iter().try_for_each(|id| names::caller_id(field, id))?;
        }
        if self.earlier.as_ref().is_some_and(|names| names.len() > MAX_EARLIER) {
            return Err(Refusal::invalid(format!("`earlier` holds at most {MAX_EARLIER} names.")));
        }
        self.earlier.iter().flatten().try_for_each(|name| table::validate_name("earlier", name))?;
        self.return_var.iter().try_for_each(|name| names::identifier("return_var", name))?;
        self.variables.as_deref().map(validate_variables).transpose()?;
        self.tools.as_deref().map(ToolSchemas::of).transpose()?;
        validate_lists(&self.files, &self.secrets, &self.network, &self.labels)
    }

    fn validate_call(&self) -> Result<(), Refusal> {
        let given = [!self.code.is_empty(), self.command.is_some(), self.script_path.is_some()];
        let problem = match &self.command {
            _ if given.iter().filter(|given| **given).count() > 1 => {
                "Give only one of `code`, `command` and `script_path`."
            }
            Some(command) if command.trim().is_empty() => "`command` is empty.",
            Some(command) if command.contains('\0') => "`command` cannot hold a NUL.",
            None if self.script_path.is_none() && self.code.trim().is_empty() => "`code` is empty.",
            _ if self.function_name.is_some() && self.script_path.is_none() => "`function_name` needs a `script_path`.",
            _ if self.args.is_some() && self.function_name.is_none() => "`args` needs a `function_name`.",
            _ if self.args.as_ref().is_some_and(|args| !args.get().starts_with('{')) => {
                "`args` must be an object of names and values."
            }
            _ if self.notebook == Some(false) && self.notebook_id.is_some() => {
                "`notebook_id` cannot be combined with `notebook: false`."
            }
            _ if self.script_path.as_ref().is_some_and(|path| names::file_name(workspace_path(path)).is_err()) => {
                "`script_path` must be the path of a file within /workspace."
            }
            _ => return self.function_name.iter().try_for_each(|name| names::identifier("function_name", name)),
        };
        Err(Refusal::invalid(problem))
    }
}

/// A path as callers may write it, without what says that it starts in the workspace.
fn workspace_path(path: &str) -> &str {
    path.strip_prefix("/workspace/").or(path.strip_prefix("./")).unwrap_or(path)
}

/// Execution fields that a conversation supplies to callers who send only code.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Defaults {
    /// The conversation's calls share variables and files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notebook: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<Profile>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub require_data: Option<RequireData>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub earlier: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub variables: Option<Raw>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub return_var: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<u64>,
    /// Also the most that a conversation token may ask for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secrets: Option<Vec<String>>,
    /// Also the most that a conversation token may ask for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<Vec<String>>,
    /// The model's tool description lists them, and a token's jobs may call them too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<Tool>>,
    /// Added to each execution's own. A token cannot override them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub labels: Option<Labels>,
}

impl Defaults {
    /// Defaults are valid when a request made of them alone is.
    pub fn validate(&self) -> Result<(), Refusal> {
        let mut request = ExecRequest { code: "pass".into(), ..ExecRequest::default() };
        self.fill_inheritable(&mut request);
        self.fill_rest(&mut request, false);
        request.validate()
    }

    /// These defaults with each of `changes` set, or removed if it is null.
    pub fn changed(&self, changes: &BTreeMap<String, Raw>) -> Result<Self, Refusal> {
        let mut fields: BTreeMap<String, Raw> = json::parse(json::to_string(self).as_bytes())?;
        fields.extend(changes.clone());
        json::parse(json::to_string(&fields).as_bytes())
    }

    /// Fills in the fields that an `edited_from` run takes from its parent instead.
    pub fn fill_inheritable(&self, request: &mut ExecRequest) {
        fill(&mut request.environment, &self.environment);
        fill(&mut request.profile, &self.profile);
        fill(&mut request.files, &self.files);
        fill(&mut request.variables, &self.variables);
        fill(&mut request.seed, &self.seed);
        fill(&mut request.earlier, &self.earlier);
        fill(&mut request.tools, &self.tools);
    }

    pub fn fill_rest(&self, request: &mut ExecRequest, labels_are_fixed: bool) {
        fill(&mut request.timeout_seconds, &self.timeout_seconds);
        fill(&mut request.require_data, &self.require_data);
        fill(&mut request.return_var, &self.return_var);
        fill(&mut request.secrets, &self.secrets);
        fill(&mut request.network, &self.network);
        let labels = request.labels.get_or_insert_default();
        for (name, value) in self.labels.iter().flatten() {
            if labels_are_fixed || !labels.contains_key(name) {
                labels.insert(name.clone(), value.clone());
            }
        }
    }

    /// Refuses secrets and hosts that these defaults do not list. It is applied to conversation tokens.
    pub fn require_covers(&self, secrets: &[String], network: &[String]) -> Result<(), Refusal> {
        for (field, asked, granted) in [("secrets", secrets, &self.secrets), ("network", network, &self.network)] {
            if let Some(name) =
                asked.iter().find(|name| !granted.iter().flatten().any(|ok| ok.eq_ignore_ascii_case(name)))
            {
                return Err(Code::Forbidden.refuse(format!(
                    "`{field}`: a token cannot ask for `{name}`, which the conversation's defaults do not list."
                )));
            }
        }
        Ok(())
    }
}

fn fill<T: Clone>(field: &mut Option<T>, default: &Option<T>) {
    if field.is_none() {
        field.clone_from(default);
    }
}

fn validate_variables(variables: &RawValue) -> Result<(), Refusal> {
    let malformed = || Refusal::invalid("`variables` must be an object of names and values.");
    if !variables.get().starts_with('{') {
        return Err(malformed());
    }
    json::items(variables.get().as_bytes()).step_by(2).try_for_each(|key| {
        // What is far too long for a name is refused as it stands, without being copied.
        let name: Cow<'_, str> = match key.get() {
            long if long.len() > 4096 => long.into(),
            key => serde_json::from_str::<String>(key).map_err(|_| malformed())?.into(),
        };
        if ["data", "results"].contains(&&*name) {
            let why = format!("`variables` cannot define `{name}`, which holds the query's own rows.");
            return Err(Refusal::invalid(why));
        }
        names::identifier("variables", &name)
    })
}

fn validate_lists(
    files: &Option<Vec<String>>,
    secrets: &Option<Vec<String>>,
    network: &Option<Vec<String>>,
    labels: &Option<Labels>,
) -> Result<(), Refusal> {
    for (field, list) in [("files", files), ("secrets", secrets), ("network", network)] {
        if list.as_ref().is_some_and(|list| list.len() > MAX_LISTED) {
            return Err(Refusal::invalid(format!("`{field}` holds at most {MAX_LISTED} entries.")));
        }
        list.iter().flatten().try_for_each(|entry| names::caller_id(field, entry))?;
    }
    if labels.as_ref().is_some_and(|labels| labels.len() > MAX_LABELS) {
        return Err(Refusal::invalid(format!("`labels` holds at most {MAX_LABELS} entries.")));
    }
    labels.iter().flatten().try_for_each(|(name, value)| {
        names::caller_id("labels", name)?;
        if value.len() > 1024 || value.contains('\0') {
            return Err(Refusal::invalid(format!("`labels.{name}` must be at most 1,024 bytes long, with no NUL.")));
        }
        Ok(())
    })
}
