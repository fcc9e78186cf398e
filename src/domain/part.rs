//! Parts: the named byte strings that a job reads and writes. Their names are fixed by `docs/hashes.md`.

use std::fmt;

use super::hash::Sha256;

pub const CODE: &str = "code.py";
pub const OUTCOME: &str = "outcome.txt";
pub const STDOUT: &str = "stdout";
pub const STDERR: &str = "stderr";
pub const RESULT: &str = "result.json";
pub const EXPRESSION: &str = "expression.json";
pub const CITATIONS: &str = "citations.json";
pub const FILES: &str = "files/";

/// The role of one of a job's inputs. It prints as the part's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InputName {
    /// Rows that came with the request.
    InlineRows,
    /// Says which query result's rows are `data`.
    DataRef,
    /// The rows of the query result at this index in `results`, from 0.
    Rows(usize),
    /// That query result without its rows.
    Envelope(usize),
    Variables,
    /// A staged file, by its path in the workspace.
    File(String),
    CheckContext,
    /// A pinned check's library, by its module name.
    CheckLibrary(String),
}

impl fmt::Display for InputName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InlineRows => out.write_str("data.json"),
            Self::DataRef => out.write_str("data.ref"),
            Self::Rows(index) => write!(out, "results/{}/rows.json", index + 1),
            Self::Envelope(index) => write!(out, "results/{}/result.json", index + 1),
            Self::Variables => out.write_str("variables.json"),
            Self::File(path) => write!(out, "{FILES}{path}"),
            Self::CheckContext => out.write_str("check/context.json"),
            Self::CheckLibrary(module) => write!(out, "check/libraries/{module}.py"),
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
        let index = |number: &str| number.parse::<usize>().ok()?.checked_sub(1);
        Some(match name.splitn(3, '/').collect::<Vec<_>>()[..] {
            ["data.json"] => Self::InlineRows,
            ["data.ref"] => Self::DataRef,
            ["results", number, "rows.json"] => Self::Rows(index(number)?),
            ["results", number, "result.json"] => Self::Envelope(index(number)?),
            ["variables.json"] => Self::Variables,
            ["check", "context.json"] => Self::CheckContext,
            ["check", "libraries", file] => Self::CheckLibrary(file.strip_suffix(".py")?.into()),
            _ => Self::File(name.strip_prefix(FILES)?.into()),
        })
    }

    /// Whether it makes up `data` and `results`, which a sandbox can load before the code arrives.
    pub fn holds_rows(&self) -> bool {
        matches!(self, Self::InlineRows | Self::DataRef) || self.is_query_result()
    }

    /// Whether it comes from a stored query result.
    pub fn is_query_result(&self) -> bool {
        matches!(self, Self::Rows(_) | Self::Envelope(_))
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

/// What a part sent by a job is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputName<'a> {
    Result,
    Expression,
    Citations,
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
            Some(("tables", rest)) if numbered(rest, "", ".json") => Some(Self::Table),
            Some(("figures", rest)) if numbered(rest, "figure-", ".png") => Some(Self::Figure(rest)),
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
            (InputName::Rows(0), "results/1/rows.json"),
            (InputName::Envelope(11), "results/12/result.json"),
            (InputName::Variables, "variables.json"),
            (InputName::File("results/1/rows.json".into()), "files/results/1/rows.json"),
            (InputName::CheckContext, "check/context.json"),
            (InputName::CheckLibrary("units".into()), "check/libraries/units.py"),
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
