//! How much a sandbox imports ahead of its job. More saves a job its imports, but makes each fork dearer.

use std::sync::LazyLock;

use regex::Regex;

use crate::domain::code_use::CodeUse;

/// In the order that they are imported, as far as the image has them.
const LIBRARIES: [&str; 4] = ["stdlib", "numpy", "pandas", "matplotlib"];
/// Modules that are known to import none of the libraries.
const PLAIN: &str = "base64 bisect calendar collections copy csv dataclasses datetime decimal enum fractions functools \
    hashlib heapq io itertools json math operator os pathlib pprint random re statistics string sys tallybox textwrap \
    time typing uuid zoneinfo";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Preload {
    Nothing,
    Stdlib,
    Pandas,
    Everything,
}

impl Preload {
    pub fn libraries(self) -> Vec<String> {
        LIBRARIES[..[0, 1, 3, 4][self as usize]].iter().map(|name| name.to_string()).collect()
    }

    /// The least that covers what a sandbox or a record lists.
    pub fn covering(libraries: &[String]) -> Self {
        let of = |name: &String| match name.as_str() {
            "stdlib" => Self::Stdlib,
            "numpy" | "pandas" => Self::Pandas,
            _ => Self::Everything,
        };
        libraries.iter().map(of).max().unwrap_or(Self::Nothing)
    }

    /// A guess from the code's imports. A wrong one costs time, and changes no answer.
    pub fn for_code(code: &str) -> Self {
        static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?m)(?:^|[;:])[ \t]*(?:from[ \t]+([A-Za-z0-9_]+)|import[ \t]+([^\n;#]+))")
                .expect("a valid pattern")
        });
        let of = |module: &str| match module.trim_start().split([' ', '.', '\r']).next().unwrap_or_default() {
            name if PLAIN.split(' ').any(|plain| plain == name) => Self::Stdlib,
            // pandas imports matplotlib by itself to draw.
            "numpy" | "pandas" if !code.contains("plot") && !code.contains(".hist(") => Self::Pandas,
            _ => Self::Everything,
        };
        let lists = IMPORT.captures_iter(code).filter_map(|found| found.get(1).or(found.get(2)));
        let for_tables = CodeUse::of(code, false).reads_columns().then_some("pandas");
        lists.flat_map(|list| list.as_str().split(',')).chain(for_tables).map(of).fold(Self::Stdlib, Self::max)
    }

    /// Leaves out whatever else a guest claims to have imported.
    pub(super) fn known(libraries: &[String]) -> Vec<String> {
        Self::Everything.libraries().into_iter().filter(|name| libraries.contains(name)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::{Preload::*, *};

    #[test]
    fn code_is_given_what_it_imports_and_everything_when_in_doubt() {
        for (code, wanted) in [
            ("sum(data)  # import pandas later", Stdlib),
            ("import json, os.path as p\r\nfrom math import pi, tau", Stdlib),
            ("import json; import pandas as pd", Pandas),
            ("def f():\n    from numpy.linalg import inv", Pandas),
            ("import pandas\npandas.DataFrame(data).plot()", Everything),
            ("df.kg.mean()", Pandas),
            ("import math, seaborn", Everything),
            ("import staged_module", Everything),
        ] {
            assert_eq!(Preload::for_code(code), wanted, "{code}");
            assert_eq!(Preload::covering(&wanted.libraries()), wanted);
        }
    }
}
