//! Parts: the named byte strings that a job reads and writes. Their names are fixed by `docs/hashes.md`.

use super::hash::Sha256;

pub const CODE: &str = "code.py";
pub const INLINE_ROWS: &str = "data.json";
pub const DATA_REF: &str = "data.ref";
pub const VARIABLES: &str = "variables.json";
pub const CHECK_CONTEXT: &str = "check/context.json";
pub const OUTCOME: &str = "outcome.txt";
pub const STDOUT: &str = "stdout";
pub const STDERR: &str = "stderr";
pub const RESULT: &str = "result.json";
pub const EXPRESSION: &str = "expression.json";
pub const CITATIONS: &str = "citations.json";
pub const FILES: &str = "files/";

/// The rows of a job's query result at `index`, from 0.
pub fn result_rows(index: usize) -> String {
    format!("results/{}/rows.json", index + 1)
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

    /// Whether this input is sent before `Load`: it makes up `data` and `results`.
    pub fn holds_rows(&self) -> bool {
        self.name == INLINE_ROWS || self.name == DATA_REF || self.is_query_result()
    }

    /// Whether it comes from a stored query result, and so lasts as long as its conversation.
    pub fn is_query_result(&self) -> bool {
        self.name.starts_with("results/")
    }
}

/// All that is stored for one execution.
#[derive(Clone, Debug, Default)]
pub struct Parts {
    pub code: Option<Part>,
    pub inputs: Vec<Part>,
    pub outputs: Vec<Part>,
}

/// What a part sent by a job is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output<'a> {
    Result,
    Expression,
    Citations,
    Table,
    Figure(&'a str),
    File(&'a str),
}

impl<'a> Output<'a> {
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
    fn a_job_cannot_name_a_part_outside_its_folders() {
        for name in ["stdout", "outcome.txt", "files/../x", "files//x", "files/a\nb", "tables/x.json", "figures/a.png"]
        {
            assert_eq!(Output::classify(name), None, "{name}");
        }
        assert_eq!(Output::classify("files/out/春.csv"), Some(Output::File("out/春.csv")));
    }
}
