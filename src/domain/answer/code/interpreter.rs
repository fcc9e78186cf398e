//! Following the constants of a job, or of a notebook's cells in order.

use std::{borrow::Cow, ops::ControlFlow, sync::LazyLock};

use regex::Regex;
use tree_sitter::{ParseOptions, ParseState, Parser, Tree};

use super::{
    constants::Constants,
    held::Held,
    walk::{Namespace, Walk},
};
use crate::domain::record::RecordFields;

/// Longer code is not parsed, and any number in it may be an echo.
const MAX_CODE_BYTES: usize = 256 << 10;
const MEMORY_PER_BYTE: u64 = 200;
/// The parser reports every hundred steps. Broken code can take it far more steps than bytes.
const MAX_PARSER_REPORTS: usize = 20_000;

#[derive(Clone, Default)]
pub struct Interpreter(Namespace);

impl Interpreter {
    pub fn memory_to_run(code_bytes: usize) -> u64 {
        MEMORY_PER_BYTE * code_bytes.min(MAX_CODE_BYTES) as u64
    }

    pub fn run(&mut self, record: &RecordFields) -> Constants {
        if record.call.as_ref().is_some_and(|call| call.script_path.is_some()) {
            return Constants::default();
        }
        let follow = || self.follow(&record.code, record.return_var.as_deref(), record.error.is_some());
        (!record.is_command()).then(follow).flatten().unwrap_or_else(|| Constants::of_text(&record.code))
    }

    /// `None` if the code cannot be followed.
    pub(super) fn follow(&mut self, code: &str, return_var: Option<&str>, has_failed: bool) -> Option<Constants> {
        let code = python_of(code);
        let tree = parse(&code)?;
        let mut walk = Walk::new(&code, &mut self.0);
        // Any line of code that failed may not have run.
        walk.frame.branches = has_failed.into();
        let last = walk.run(tree.root_node());
        let name = return_var.unwrap_or("result");
        let is_returned = return_var.is_some() || walk.frame.shadowed.contains_key(name);
        let result = if is_returned { walk.variable(name) } else { Held::default() };
        [last, result].into_iter().for_each(|held| walk.show(held));
        walk.frame.shown.iter().for_each(|constant| walk.constants.echo(constant));
        (!walk.has_given_up()).then_some(walk.constants)
    }
}

/// Without what the job leaves out too: the Markdown around Python, and IPython's commands.
fn python_of(code: &str) -> Cow<'_, str> {
    static NOT_PYTHON: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m)^[ \t]*(?:```.*|%matplotlib.*|[!%]pip .*)$").expect("a valid pattern"));
    NOT_PYTHON.replace_all(code, "")
}

fn parse(code: &str) -> Option<Tree> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_python::LANGUAGE.into()).expect("a grammar of the parser's version");
    let mut reports = 0..MAX_PARSER_REPORTS;
    let mut goes_on = |_: &ParseState| reports.next().map_or(ControlFlow::Break(()), |_| ControlFlow::Continue(()));
    let mut read = |at: usize, _| code.as_bytes().get(at..).unwrap_or_default();
    let options = ParseOptions::new().progress_callback(&mut goes_on);
    (code.len() <= MAX_CODE_BYTES).then(|| parser.parse_with_options(&mut read, None, Some(options)))?
}
