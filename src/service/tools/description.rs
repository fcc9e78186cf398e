//! The description of `python_exec`.
//!
//! Some providers keep only about 1,024 characters, so what a model needs for a right answer comes first. It holds no
//! value from any row, and every name that a user chose is a JSON string within a bounded list.

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use super::{
    quoting::{bounded, names, quoted},
    tables::Tables,
};
use crate::domain::{
    environment::{Inventory, SCIENCE, requirement_names},
    limits::{Limits, size},
    names::secret_variable,
    query_result::ResultSummary,
    request::Defaults,
    selection::RequireData,
    tool::Tool,
};

/// Named ahead of other packages, most of which are only there to support these.
const WELL_KNOWN: &str = "pandas numpy scipy matplotlib statsmodels scikit-learn lifelines seaborn plotnine polars \
    pyarrow duckdb plotly sympy openpyxl xlsxwriter xlrd python-docx reportlab pypdf tabulate requests";
const INSTALLERS: [&str; 3] = ["pip", "setuptools", "wheel"];

const NOTEBOOK: &str = "Each new query replaces `data` and `df`, with any changes that you made to them, so keep a cleaned \
    copy under another name. Other variables and files keep what they took from older rows: the reply names those that \
    a call read, and any that were lost. Compute them again when the question is about the new rows.";

const WEBASSEMBLY: &str = "It is WebAssembly: no processes, threads, shell, SQL, Parquet, Arrow or JPEG. Code that is \
    stopped or runs out of time is killed, not interrupted. numpy gives inf and nan with no warning, so check with \
    `np.isfinite`. In its pandas, `df[c].fillna(x, inplace=True)` changes nothing, and times may be in other units than \
    nanoseconds.";

pub struct Installed {
    /// The environment's.
    pub name: String,
    pub inventory: Inventory,
    pub requested: Vec<String>,
}

pub struct ToolContext<'a> {
    /// False when calls cannot belong to a conversation.
    pub has_rows: bool,
    pub limits: Limits,
    pub defaults: &'a Defaults,
    pub installed: Option<Installed>,
    pub files: Vec<String>,
    /// What the backend does not enforce.
    pub skipped: Vec<String>,
    pub policy: &'a [String],
    /// The turn's, if a conversation is known.
    pub results: Option<Vec<ResultSummary>>,
    /// The latest tables of earlier turns, newest first.
    pub earlier: Vec<ResultSummary>,
}

impl ToolContext<'_> {
    pub fn describe(&self) -> String {
        let tables = Tables { limits: &self.limits, has_frames: self.has("pandas"), has_sql: self.has("duckdb") };
        let paragraphs = [
            Some(self.purpose()),
            self.results.as_deref().and_then(|results| tables.size_warning(results)),
            self.tool_names(),
            Some(self.answer()),
            Some(self.confinement()),
            self.installed.as_ref().filter(|found| found.inventory.is_webassembly()).map(|_| WEBASSEMBLY.into()),
            Some(self.installed.as_ref().map_or_else(|| "The installed packages are not known yet.".into(), packages)),
            Some(self.workspace()),
            self.tools(),
            self.variables(),
            self.secrets(),
            self.forbidden(),
            self.is_notebook().then(|| NOTEBOOK.into()),
            self.has_rows.then(|| self.caveats()),
            self.has_rows.then(|| self.follow_ups()),
            self.results.as_deref().map(|results| tables.of_turn(results)),
            tables.of_earlier_turns(&self.earlier),
        ];
        paragraphs.into_iter().flatten().collect::<Vec<_>>().join("\n")
    }

    /// Whether an argument could name anything. A model that is offered one in vain makes up an id.
    pub fn offers(&self, argument: &str) -> bool {
        match argument {
            "data_ref" => self.may_refer_to_rows(),
            // Even before there is any, since a client may keep its tools for later turns.
            "earlier" => self.has_rows,
            _ => true,
        }
    }

    pub fn is_notebook(&self) -> bool {
        self.defaults.notebook == Some(true)
    }

    /// Whether the environment has a package, or may have.
    fn has(&self, package: &str) -> bool {
        self.installed.as_ref().is_none_or(|found| found.inventory.packages.contains_key(package))
    }

    fn may_refer_to_rows(&self) -> bool {
        self.has_rows && self.results.as_ref().is_none_or(|results| results.iter().any(|result| result.row_count > 0))
    }

    fn purpose(&self) -> String {
        if !self.has_rows {
            return "Run Python in a sandbox, for any calculation. This connection has no conversation, so there are \
                no query rows: `data` is undefined."
                .into();
        }
        format!(
            "Run Python on the original rows of this turn's queries. Use it for every calculation; never retype rows \
             into the code. `data` is the latest query's rows{}, a list of dicts{}. `results` lists the turn's \
             successful queries, each a dict with tool_call_id, tool, status, meta and data. After `import tallybox`: \
             {}`tallybox.cite(rows)` cites an answer's source rows, given as rows or `rid`s.",
            if self.may_refer_to_rows() { " (or data_ref's)" } else { "" },
            if self.has("pandas") { ", and `df` the same as a typed DataFrame" } else { "" },
            if self.has("duckdb") {
                "`tallybox.sql(query)` runs DuckDB on `data` and on each table by name; "
            } else {
                ""
            },
        )
    }

    fn answer(&self) -> String {
        let lacks = |name| !self.has(name);
        let tables = if lacks("pandas") { "`tallybox.table(rows)`" } else { "`display(frame)`" };
        format!(
            "You get back an execution id, printed output, the variable `{}` (or a final expression), tables from \
             {tables}, {}new files, and on failure a traceback and a hint. Long output is cut.",
            self.defaults.return_var.as_deref().unwrap_or("result"),
            if lacks("matplotlib") { "" } else { "matplotlib figures, " },
        )
    }

    fn confinement(&self) -> String {
        let Limits { timeout_seconds, max_timeout_seconds, memory_bytes, .. } = self.limits;
        let network = match self.defaults.network.as_deref().unwrap_or_default() {
            [] if self.skipped.iter().any(|limit| limit == "network") => "Do not use the network".into(),
            [] => "No network".into(),
            hosts => format!("Network only to {}", names(hosts, 400)),
        };
        let lasting = match self.is_notebook() {
            true => "Variables, imports and files last between calls, as in a notebook",
            false => "Variables and files do not last between calls",
        };
        format!(
            "{lasting}. Limits: {timeout_seconds} s (at most \
             {max_timeout_seconds}), {} of memory. {network}; no pip install.",
            size(memory_bytes)
        )
    }

    fn workspace(&self) -> String {
        let staged = match self.files.as_slice() {
            [] => "Any files that the application stages are there.".into(),
            files => format!("Staged there: {}.", names(files, 1500)),
        };
        let (output, figures) = (size(self.limits.output_bytes), self.limits.figures);
        format!(
            "The working directory is /workspace. {staged} Up to {output} of files and {figures} figures come back."
        )
    }

    /// It comes early, and the details later.
    fn tool_names(&self) -> Option<String> {
        let tools = self.defaults.tools.as_ref().filter(|tools| !tools.is_empty())?;
        let names = names(tools.iter().map(|tool| &tool.name), 150);
        Some(format!(
            "Code can call `tallybox.tools.call(name, **arguments)` for: {names}. `tallybox.tools.list()` describes them."
        ))
    }

    fn tools(&self) -> Option<String> {
        let tools = self.defaults.tools.as_ref().filter(|tools| !tools.is_empty())?;
        let line = |tool: &Tool| {
            let kind = if tool.is_query() { " (query)" } else { "" };
            let description =
                tool.description.as_ref().map(|text| format!(": {}", quoted(text, 600))).unwrap_or_default();
            let schema = tool.parameters.as_ref().and_then(|schema| serde_json::from_str::<Value>(schema.get()).ok());
            let schema = schema.map(|schema| schema.to_string()).map(|schema| match schema.len() {
                ..=1500 => format!(" Arguments: {schema}"),
                _ => " Arguments: see `tallybox.tools.schema(name)`".into(),
            });
            format!("- {}{kind}{description}{}", quoted(&tool.name, 200), schema.unwrap_or_default())
        };
        let queries = match tools.iter().any(Tool::is_query) && self.has("pandas") {
            true => {
                " `tallybox.query(name, **arguments)` returns a query's rows as a DataFrame: use that value, since `data` \
                 and `df` change only for your next call. After a failed query, only code that has a query's name in \
                 quotes is run."
            }
            false => "",
        };
        Some(format!(
            "Make all the tool calls that you need in one script. For many at once: `await asyncio.gather(*(\
             tallybox.tools.acall(name, x=x) for x in xs))`. A failure raises `tallybox.ToolError`.{queries}\n{}",
            bounded(tools.iter().map(line), "\n", 12_000)
        ))
    }

    fn variables(&self) -> Option<String> {
        let variables: IndexMap<String, serde::de::IgnoredAny> =
            serde_json::from_str(self.defaults.variables.as_ref()?.get()).ok()?;
        (!variables.is_empty()).then(|| format!("Variables already defined: {}.", names(variables.keys(), 600)))
    }

    fn secrets(&self) -> Option<String> {
        let variables: Vec<_> = self.defaults.secrets.iter().flatten().map(|name| secret_variable(name)).collect();
        (!variables.is_empty()).then(|| format!("Secrets in os.environ: {}.", names(&variables, 400)))
    }

    fn forbidden(&self) -> Option<String> {
        let rules = self.policy.iter().map(|rule| match rule.as_str() {
            "process_spawn" => "starts processes (subprocess, multiprocessing, os.system)".into(),
            "native_ffi" => "uses ctypes or cffi".into(),
            "dynamic_code_execution" => "uses eval, exec, compile or dynamic imports".into(),
            rule => rule.replacen("import:", "imports ", 1),
        });
        (!self.policy.is_empty()).then(|| format!("Code is blocked if it: {}.", bounded(rules, "; ", 800)))
    }

    fn caveats(&self) -> String {
        let has_tools = self.defaults.tools.as_ref().is_some_and(|tools| !tools.is_empty());
        let implied = (self.is_notebook() || has_tools).then_some(RequireData::IfQueried);
        let refusal = match self.defaults.require_data.or(implied).unwrap_or_default() {
            RequireData::IfQueried if self.is_notebook() => {
                "With no query in this turn, `data` and `df` stay as they were; if the latest is failed or empty, the call \
                 is refused"
            }
            RequireData::Always => "If the query is missing, failed or empty, the call is refused, so query first",
            RequireData::IfQueried => {
                "With no query the code runs with `data` undefined; if the latest is failed or empty, the call is refused"
            }
            RequireData::Never => "If the query is missing, failed or empty, the code runs with `data` undefined",
        };
        let sql = match self.has("duckdb") {
            true => " For millions of rows, or exact sums of decimals, use SQL, which returns a DataFrame.",
            false => "",
        };
        format!(
            "{refusal}. In `data`, which holds up to {} of JSON, dates are strings and missing values None.{sql} If the \
             reply says that the data is incomplete, say so too.",
            size(self.limits.rows_bytes)
        )
    }

    fn follow_ups(&self) -> String {
        let mut text = match self.is_notebook() {
            true => "`earlier` gives one call the tables of earlier turns, which then need no new query. Read one",
            false => {
                "Earlier turns' rows are gone unless `earlier` names their tables, which then need no new query. They \
                 are never `data` or `df`: read one"
            }
        }
        .to_owned();
        text +=
            if self.has("duckdb") { " with `tallybox.frame(name)` or in SQL" } else { " with `tallybox.frame(name)`" };
        text += ". Query again when the question is about other or current rows";
        if let Some(tables) = self.defaults.earlier.as_ref().filter(|tables| !tables.is_empty()) {
            text += &format!(". Given unless you name others: {}", names(tables, 600));
        }
        text + "."
    }
}

fn packages(Installed { name, inventory, requested }: &Installed) -> String {
    // `science` requests its supporting packages too, in order to pin them.
    let is_science = name == SCIENCE;
    let requested =
        if is_science { Vec::new() } else { Vec::from_iter(requirement_names("", requested).unwrap_or_default()) };
    let others = inventory.packages.keys().filter(|other| !is_science && !INSTALLERS.contains(&other.as_str()));
    let ordered: IndexSet<&str> =
        requested.iter().map(String::as_str).chain(WELL_KNOWN.split(' ')).chain(others.map(String::as_str)).collect();
    let versions: Vec<_> =
        ordered.iter().filter_map(|package| Some(format!("{package} {}", inventory.packages.get(*package)?))).collect();
    let holds = if versions.is_empty() { "only the standard library".into() } else { bounded(versions, ", ", 600) };
    format!("Python {} (environment {name}) with {holds}.", inventory.python)
}

/// Cuts a description to at most `length` bytes, which is no more characters however a provider counts them. It ends
/// after a whole sentence or line where it can.
pub fn shorten(description: &mut String, length: usize) {
    if description.len() > length {
        let fitting = &description[..description.floor_char_boundary(length)];
        let end = fitting.rfind('\n').max(fitting.rfind(". ").map(|stop| stop + 1));
        description.truncate(end.unwrap_or(fitting.len()));
    }
}
