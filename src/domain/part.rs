//! Parts: the named byte strings that a job reads and writes. Their names are fixed by `docs/hashes.md`.

use std::fmt;

use super::{hash::Sha256, table::RowsFormat};

pub const CODE: &str = "code.py";
pub const OUTCOME: &str = "outcome.txt";
pub const STDOUT: &str = "stdout";
pub const STDERR: &str = "stderr";
pub const RESULT: &str = "result.json";
pub const EXPRESSION: &str = "expression.json";
pub const CITATIONS: &str = "citations.json";
/// The workspace's files that a cell deleted.
pub const REMOVED: &str = "removed.json";
pub const FIGURES: &str = "figures/";
pub const FILES: &str = "files/";

/// The folder of one query result among a job's inputs. Indexes count from 0, and folders from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    /// An entry of `results`.
    Turn(usize),
    /// A result of an earlier turn.
    Earlier(usize),
    /// The rows that a query tool gave, by the number of the job's call.
    Queried(u32),
}

impl fmt::Display for Slot {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Turn(index) => write!(out, "results/{}", index + 1),
            Self::Earlier(index) => write!(out, "earlier/{}", index + 1),
            Self::Queried(number) => write!(out, "tools/{number}"),
        }
    }
}

/// The role of one of a job's inputs. It prints as the part's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InputName {
    /// Rows that came with the request.
    InlineRows,
    /// Says which query result's rows are `data`.
    DataRef,
    Rows(Slot, RowsFormat),
    /// A query result without its rows.
    Envelope(Slot),
    /// The column types that were declared for a result's rows.
    Types(Slot),
    /// Says which result each table's name stands for.
    TableNames,
    Variables,
    /// A staged file, by its path in the workspace.
    File(String),
    CheckContext,
    /// A pinned check's library, by its module name.
    CheckLibrary(String),
    /// Says that a command or a script runs.
    Call,
    /// A notebook's environment variables.
    Env,
    /// A cell's place in its notebook.
    Cell,
    /// Variables from a conversation's defaults, which a notebook defines again only when they change.
    LastingVariables,
    /// The declarations of the job's tools.
    Tools,
    /// One call to a tool, by its number from 1.
    ToolCall(u32),
    ToolAnswer(u32),
    /// What the call got in place of an answer.
    ToolError(u32),
}

impl fmt::Display for InputName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InlineRows => out.write_str("data.json"),
            Self::DataRef => out.write_str("data.ref"),
            Self::Rows(slot, format) => write!(out, "{slot}/{}", format.file_name()),
            Self::Envelope(slot) => write!(out, "{slot}/result.json"),
            Self::Types(slot) => write!(out, "{slot}/types.json"),
            Self::TableNames => out.write_str("names.json"),
            Self::Variables => out.write_str("variables.json"),
            Self::File(path) => write!(out, "{FILES}{path}"),
            Self::CheckContext => out.write_str("check/context.json"),
            Self::CheckLibrary(module) => write!(out, "check/libraries/{module}.py"),
            Self::Call => out.write_str("call.json"),
            Self::Env => out.write_str("env.json"),
            Self::Cell => out.write_str("notebook/cell.json"),
            Self::LastingVariables => out.write_str("notebook/variables.json"),
            Self::Tools => out.write_str("tools.json"),
            Self::ToolCall(number) => write!(out, "tools/{number}/call.json"),
            Self::ToolAnswer(number) => write!(out, "tools/{number}/answer.json"),
            Self::ToolError(number) => write!(out, "tools/{number}/error.txt"),
        }
    }
}

impl From<InputName> for String {
    fn from(name: InputName) -> Self {
        name.to_string()
    }
}

impl InputName {
    /// `None` for a name that no input has.
    pub fn parse(name: &str) -> Option<Self> {
        Some(match name.splitn(3, '/').collect::<Vec<_>>()[..] {
            ["data.json"] => Self::InlineRows,
            ["data.ref"] => Self::DataRef,
            ["tools.json"] => Self::Tools,
            ["tools", number, "call.json"] => Self::ToolCall(number.parse().ok()?),
            ["tools", number, "answer.json"] => Self::ToolAnswer(number.parse().ok()?),
            ["tools", number, "error.txt"] => Self::ToolError(number.parse().ok()?),
            [folder @ ("results" | "earlier" | "tools"), number, file] => {
                let number = number.parse::<u32>().ok()?;
                let slot = match (folder, number.checked_sub(1)? as usize) {
                    ("results", index) => Slot::Turn(index),
                    ("earlier", index) => Slot::Earlier(index),
                    _ => Slot::Queried(number),
                };
                match file {
                    "result.json" => Self::Envelope(slot),
                    "types.json" => Self::Types(slot),
                    _ => Self::Rows(slot, RowsFormat::ALL.into_iter().find(|format| format.file_name() == file)?),
                }
            }
            ["names.json"] => Self::TableNames,
            ["variables.json"] => Self::Variables,
            ["check", "context.json"] => Self::CheckContext,
            ["check", "libraries", file] => Self::CheckLibrary(file.strip_suffix(".py")?.into()),
            ["call.json"] => Self::Call,
            ["env.json"] => Self::Env,
            ["notebook", "cell.json"] => Self::Cell,
            ["notebook", "variables.json"] => Self::LastingVariables,
            _ => Self::File(name.strip_prefix(FILES)?.into()),
        })
    }

    /// Whether it makes up `data` and `results`, which a sandbox can load before the code arrives.
    pub fn holds_rows(&self) -> bool {
        matches!(self, Self::InlineRows | Self::DataRef) || matches!(self.slot(), Some(Slot::Turn(_)))
    }

    /// The stored query result that it comes from.
    pub fn slot(&self) -> Option<Slot> {
        match self {
            Self::Rows(slot, _) | Self::Envelope(slot) | Self::Types(slot) => Some(*slot),
            _ => None,
        }
    }

    /// Whether it comes from a result that was stored before the job began.
    pub fn is_query_result(&self) -> bool {
        self.slot().is_some() && !self.belongs_to_tools()
    }

    /// The number of the tool call that it records or answers.
    pub fn call_number(&self) -> Option<u32> {
        match (self, self.slot()) {
            (Self::ToolCall(number) | Self::ToolAnswer(number) | Self::ToolError(number), _) => Some(*number),
            (_, Some(Slot::Queried(number))) => Some(number),
            _ => None,
        }
    }

    pub fn belongs_to_tools(&self) -> bool {
        *self == Self::Tools || self.call_number().is_some()
    }

    /// Whether it holds the rows of one of the results in `folders`.
    pub fn is_rows_of(&self, folders: &[String]) -> bool {
        matches!(self, Self::Rows(slot, _) if folders.contains(&slot.to_string()))
    }

    pub fn belongs_to_check(&self) -> bool {
        matches!(self, Self::CheckContext | Self::CheckLibrary(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub name: String,
    pub sha256: Sha256,
    pub bytes: u64,
}

impl Part {
    pub fn of(name: impl Into<String>, content: &[u8]) -> Self {
        Self { name: name.into(), sha256: Sha256::of(content), bytes: content.len() as u64 }
    }

    /// Its role, if it is an input.
    pub fn input_name(&self) -> Option<InputName> {
        InputName::parse(&self.name)
    }

    /// Its path in the workspace, if it is a file that a job was given or wrote.
    pub fn file_path(&self) -> Option<&str> {
        self.name.strip_prefix(FILES)
    }

    /// Whether it is an input whose role passes `test`.
    pub fn is(&self, test: impl FnOnce(&InputName) -> bool) -> bool {
        self.input_name().is_some_and(|name| test(&name))
    }
}

/// All that is stored for one execution.
#[derive(Clone, Debug, Default)]
pub struct Parts {
    pub code: Option<Part>,
    pub inputs: Vec<Part>,
    pub outputs: Vec<Part>,
}

impl Parts {
    /// `side` is as the store spells it: `code`, `input` or `output`.
    pub fn add(&mut self, side: &str, part: Part) {
        match side {
            "code" => self.code = Some(part),
            "input" => self.inputs.push(part),
            _ => self.outputs.push(part),
        }
    }
}

/// How the name of a plotly figure ends. Any other figure is a PNG.
const PLOTLY_ENDING: &str = ".plotly.json";
pub const PLOTLY_MEDIA_TYPE: &str = "application/vnd.plotly.v1+json";

/// The media type of one part of a job's output.
pub fn media_type(name: &str) -> String {
    match name {
        STDOUT | STDERR => "text/plain; charset=utf-8".into(),
        _ if name.starts_with(FIGURES) && name.ends_with(PLOTLY_ENDING) => PLOTLY_MEDIA_TYPE.into(),
        _ => super::names::media_type(name),
    }
}

/// What a part sent by a job is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputName<'a> {
    Result,
    Expression,
    Citations,
    Removed,
    Table,
    Figure(&'a str),
    File(&'a str),
}

impl<'a> OutputName<'a> {
    /// `None` for any name that a job may not use.
    pub fn classify(name: &'a str) -> Option<Self> {
        let numbered = |text: &str, prefix, suffix| {
            let digits = text.strip_prefix(prefix).and_then(|rest: &str| rest.strip_suffix(suffix));
            digits.is_some_and(|n: &str| (1..=6).contains(&n.len()) && n.bytes().all(|byte| byte.is_ascii_digit()))
        };
        match name.split_once('/') {
            None if name == RESULT => Some(Self::Result),
            None if name == EXPRESSION => Some(Self::Expression),
            None if name == CITATIONS => Some(Self::Citations),
            None if name == REMOVED => Some(Self::Removed),
            Some(("tables", rest)) if numbered(rest, "", ".json") => Some(Self::Table),
            Some(("figures", rest))
                if [".png", PLOTLY_ENDING].iter().any(|ending| numbered(rest, "figure-", ending)) =>
            {
                Some(Self::Figure(rest))
            }
            Some(("files", rest)) if super::names::file_name(rest).is_ok() => Some(Self::File(rest)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_inputs_role_prints_as_its_documented_name_and_is_read_back() {
        for (role, name) in [
            (InputName::InlineRows, "data.json"),
            (InputName::DataRef, "data.ref"),
            (InputName::Rows(Slot::Turn(0), RowsFormat::Json), "results/1/rows.json"),
            (InputName::Rows(Slot::Earlier(1), RowsFormat::ArrowStream), "earlier/2/rows.arrows"),
            (InputName::Envelope(Slot::Turn(11)), "results/12/result.json"),
            (InputName::Types(Slot::Turn(0)), "results/1/types.json"),
            (InputName::TableNames, "names.json"),
            (InputName::Variables, "variables.json"),
            (InputName::File("results/1/rows.json".into()), "files/results/1/rows.json"),
            (InputName::CheckContext, "check/context.json"),
            (InputName::CheckLibrary("units".into()), "check/libraries/units.py"),
            (InputName::Call, "call.json"),
            (InputName::Env, "env.json"),
            (InputName::Cell, "notebook/cell.json"),
            (InputName::LastingVariables, "notebook/variables.json"),
            (InputName::Tools, "tools.json"),
            (InputName::ToolCall(1), "tools/1/call.json"),
            (InputName::ToolAnswer(2), "tools/2/answer.json"),
            (InputName::ToolError(3), "tools/3/error.txt"),
            (InputName::Rows(Slot::Queried(4), RowsFormat::Parquet), "tools/4/rows.parquet"),
        ] {
            assert_eq!((role.to_string(), InputName::parse(name)), (name.into(), Some(role)));
        }
        assert_eq!(InputName::parse("results/0/rows.json"), None);
    }

    #[test]
    fn a_job_cannot_name_a_part_outside_its_folders() {
        for name in ["stdout", "outcome.txt", "files/../x", "files//x", "files/a\nb", "tables/x.json", "figures/a.png"]
        {
            assert_eq!(OutputName::classify(name), None, "{name}");
        }
        assert_eq!(OutputName::classify("files/out/春.csv"), Some(OutputName::File("out/春.csv")));
    }
}
