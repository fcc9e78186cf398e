//! What a job's code shows signs of reading, judged by its words.
//!
//! It decides which large inputs are worth sending. A wrong guess never changes a number: the guest raises an error when
//! code reaches for something that it was not sent.

use std::{collections::HashSet, sync::LazyLock};

use regex::Regex;

/// With any of these, code may reach `results` or the file `data.json` without naming them.
const INDIRECT: &str =
    "cite json open os pathlib glob shutil subprocess globals locals vars eval exec inspect __main__";

pub struct CodeUse {
    /// In lower case.
    words: HashSet<String>,
    /// It calls `tallybox.sql` or `tallybox.frame`.
    pub calls_tables: bool,
    /// It makes a DataFrame out of `data`.
    builds_frame: bool,
    opens_data_file: bool,
    /// More code runs than was seen here.
    is_partial: bool,
}

impl CodeUse {
    /// `has_modules` if staged modules or a check's libraries run too.
    pub fn of(code: &str, has_modules: bool) -> Self {
        static CALL: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?-u)\b(?:sql|frame)(?:\s*\(| +as\b)|tallybox\.(?:sql|frame)\b").expect("a valid pattern")
        });
        static BUILD: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?-u)(?:DataFrame|from_records|json_normalize)\(\s*(?:data|results)\b")
                .expect("a valid pattern")
        });
        let words = code.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty());
        Self {
            words: words.map(str::to_ascii_lowercase).collect(),
            calls_tables: code.contains("tallybox") && CALL.is_match(code),
            builds_frame: BUILD.is_match(code),
            opens_data_file: code.contains("data.json"),
            is_partial: has_modules,
        }
    }

    /// For code that is not all in the request: a script, or a cell, which later cells build on.
    pub fn unknown() -> Self {
        Self { calls_tables: true, ..Self::of("", true) }
    }

    pub fn mentions(&self, word: &str) -> bool {
        self.words.contains(&word.to_ascii_lowercase())
    }

    /// Whether it reads rows as columns, which takes far less memory than `data` does.
    pub fn reads_columns(&self) -> bool {
        self.calls_tables || (self.mentions("df") && !self.builds_frame)
    }

    /// Whether it may read a result other than the chosen one without naming its table.
    pub fn may_read_any(&self, is_json: bool) -> bool {
        let is_indirect = is_json && INDIRECT.split(' ').any(|word| self.mentions(word));
        self.is_partial || self.opens_data_file || self.mentions("results") || is_indirect
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_word_data_beside_df_is_no_sign_of_needing_dicts() {
        for (code, reads_columns) in [
            ("# summarise the data\ndf.v.sum()", true),
            ("results = sns.histplot(data=df)", true),
            ("df = pd.DataFrame(data)", false),
            ("len(data)", false),
        ] {
            assert_eq!(CodeUse::of(code, false).reads_columns(), reads_columns, "{code}");
        }
    }

    #[test]
    fn only_the_two_calls_count_as_using_tables_by_name() {
        for (code, calls) in [
            ("import tallybox\ntallybox.sql('SELECT 1')", true),
            ("from tallybox import frame\nframe ('t1')", true),
            ("from tallybox import sql as q\nq('SELECT 1')", true),
            ("import tallybox\nlist(map(tallybox.frame, names))", true),
            ("import tallybox\nframe = pd.DataFrame(data)\ntallybox.cite(frame.x.to_frame())", false),
            ("duckdb.sql('SELECT 1')", false),
        ] {
            assert_eq!(CodeUse::of(code, false).calls_tables, calls, "{code}");
        }
    }
}
