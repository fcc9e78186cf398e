//! The libraries that a sandbox imports ahead of its job.
//!
//! Any job can be given the *common* ones, whether or not it asks for them. A *further* one takes more of the job's
//! memory, and may be any package of the image, so it goes only to a job whose own code imports it.

use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock},
};

use regex::Regex;

use crate::domain::code_use::CodeUse;

/// In the order that they are imported. `stdlib` stands for the guest's own code and the usual standard modules.
const COMMON: [&str; 4] = ["stdlib", "numpy", "pandas", "matplotlib"];
/// Well-known libraries, and the others that using each one imports.
const BRINGS: [(&str, &[&str]); 10] = [
    ("numpy", &[]),
    ("pandas", &["numpy"]),
    ("matplotlib", &["numpy"]),
    ("scipy", &["numpy"]),
    ("plotly", &["numpy", "pandas"]),
    ("sklearn", &["numpy", "pandas", "scipy"]),
    ("statsmodels", &["numpy", "pandas", "scipy"]),
    ("seaborn", &["numpy", "pandas", "matplotlib", "scipy"]),
    ("lifelines", &["numpy", "pandas", "scipy"]),
    ("plotnine", &["numpy", "pandas", "matplotlib", "scipy"]),
];
/// Quick to import, or part of the guest.
const STANDARD: &str = "IPython abc argparse array ast asyncio atexit base64 binascii bisect builtins bz2 calendar cmath \
    code codecs collections colorsys concurrent configparser contextlib contextvars copy csv ctypes dataclasses datetime \
    decimal difflib dis email enum errno faulthandler fcntl fnmatch fractions functools gc getpass glob graphlib grp gzip \
    hashlib heapq hmac html http importlib inspect io ipaddress itertools json keyword locale logging lzma marshal math \
    mimetypes mmap multiprocessing numbers operator os pathlib pickle pkgutil platform pprint pty pwd queue random re \
    resource runpy sched secrets select selectors shelve shlex shutil signal site socket sqlite3 ssl stat statistics string \
    struct subprocess sys sysconfig tallybox tarfile tempfile textwrap threading time timeit token tokenize tomllib \
    traceback tracemalloc types typing unicodedata unittest urllib uuid warnings wave weakref xml zipfile zlib zoneinfo";
const MAX_FURTHER: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Preload {
    /// A bit for each of `COMMON`.
    common: u8,
    /// Sorted.
    further: Arc<[String]>,
}

impl Preload {
    /// From a sandbox's or a record's list.
    pub fn of<Name: AsRef<str>>(libraries: impl IntoIterator<Item = Name>) -> Self {
        let (mut common, mut further) = (0, BTreeSet::new());
        for name in libraries {
            match COMMON.iter().position(|known| *known == name.as_ref()) {
                Some(index) => common |= 1 << index,
                None => drop(further.insert(name.as_ref().to_owned())),
            }
        }
        Self { common, further: further.into_iter().collect() }
    }

    pub fn all_common() -> Self {
        Self::of(COMMON)
    }

    /// What it takes to build `df` ahead.
    pub fn for_tables() -> Self {
        Self::of(["stdlib", "numpy", "pandas"])
    }

    /// A guess from the code's imports.
    ///
    /// A package may read its surroundings as it is imported. So no further one is named if the code may change those,
    /// or if the job `has_variables` in its environment.
    pub fn for_code(code: &str, has_variables: bool) -> Self {
        static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
            let name = r"[A-Za-z][A-Za-z0-9_.]{0,99}";
            let item = format!(r"{name}(?:[ \t]+as[ \t]+[A-Za-z0-9_]+)?");
            let pattern = format!(
                r"(?m)(?:^|[;:])[ \t]*(?:from[ \t]+({name})[ \t]+import|import[ \t]+({item}(?:[ \t]*,[ \t]*{item})*))"
            );
            Regex::new(&pattern).expect("a valid pattern")
        });
        static CHANGES_SURROUNDINGS: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?-u)\b(?:environb?|putenv|chdir|sys\.path|sys\.modules)\b").expect("a valid pattern")
        });
        let lists = IMPORT.captures_iter(code).filter_map(|found| found.get(1).or(found.get(2)));
        let packages = lists.flat_map(|list| list.as_str().split(',')).filter_map(|item| {
            item.trim_start()
                .split([' ', '\t', '.'])
                .next()
                .map(|name| if name == "pylab" { "matplotlib" } else { name })
        });
        let mut named: BTreeSet<_> = packages.collect();
        named.extend(CodeUse::of(code, false).reads_columns().then_some("pandas"));
        // pandas imports matplotlib by itself to draw.
        let may_draw =
            named.contains("pandas") && [".plot", ".hist(", ".boxplot("].iter().any(|call| code.contains(call));
        named.extend(may_draw.then_some("matplotlib"));

        let (mut known, mut unknown) = (vec!["stdlib"], Vec::new());
        for name in named {
            match BRINGS.iter().find(|(library, _)| *library == name) {
                Some((library, others)) => known.extend([library].into_iter().chain(*others)),
                None if !STANDARD.split(' ').any(|standard| standard == name) => unknown.push(name),
                None => {}
            }
        }
        let all = Self::of(known.into_iter().chain(unknown.into_iter().take(MAX_FURTHER)));
        if has_variables || CHANGES_SURROUNDINGS.is_match(code) { all.only_common() } else { all }
    }

    /// In the order that they are imported.
    pub fn libraries(&self) -> impl Iterator<Item = &str> {
        let common = COMMON.into_iter().enumerate().filter(|(index, _)| self.common >> index & 1 == 1);
        common.map(|(_, name)| name).chain(self.further.iter().map(String::as_str))
    }

    pub fn is_empty(&self) -> bool {
        self.common == 0 && self.further.is_empty()
    }

    pub fn keeping(&self, is_kept: impl Fn(&str) -> bool) -> Self {
        Self::of(self.libraries().filter(|name| is_kept(name)))
    }

    /// Whether this project has tried importing the library ahead. Any other name came from some job's code.
    pub fn is_well_known(library: &str) -> bool {
        library == COMMON[0] || BRINGS.iter().any(|(known, _)| *known == library)
    }

    pub fn only_further(&self) -> Self {
        Self { common: 0, further: self.further.clone() }
    }

    pub fn only_common(&self) -> Self {
        Self { common: self.common, ..Self::default() }
    }

    /// With the common libraries of `other` too.
    pub fn with_common_of(&self, other: &Self) -> Self {
        Self { common: self.common | other.common, further: self.further.clone() }
    }

    /// The most that a sandbox can have if it is to go to a job with either of these needs.
    pub fn for_either(&self, other: &Self) -> Self {
        let further = self.further.iter().filter(|name| other.further.contains(name));
        Self { common: self.common | other.common, further: further.cloned().collect() }
    }

    /// Whether a job with these `needs` may be given a sandbox that has imported this.
    pub fn is_allowed_for(&self, needs: &Self) -> bool {
        self.further.iter().all(|name| needs.further.contains(name))
    }

    /// How many of these libraries `other` does not have.
    pub fn beyond(&self, other: &Self) -> usize {
        let further = self.further.iter().filter(|name| !other.further.contains(name));
        (self.common & !other.common).count_ones() as usize + further.count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(preload: &Preload) -> String {
        preload.libraries().collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn code_needs_what_it_imports_and_what_that_brings() {
        for (code, wanted) in [
            ("sum(data)  # import pandas later", ""),
            ("import json, os.path as p\r\nfrom math import pi, tau\nfrom __future__ import annotations", ""),
            ("import json; import pandas as pd", "numpy pandas"),
            ("def f():\n    from numpy.linalg import inv", "numpy"),
            ("import pandas\npandas.DataFrame(data).plot()", "numpy pandas matplotlib"),
            ("import matplotlib.pyplot as plt\nplt.plot(1)", "numpy matplotlib"),
            ("df.kg.mean()", "numpy pandas"),
            ("from scipy.stats import ttest_ind", "numpy scipy"),
            ("import math as m,\tseaborn as sns", "numpy pandas matplotlib scipy seaborn"),
            ("import statsmodels.formula.api as smf, polars", "numpy pandas polars scipy statsmodels"),
            ("from . import sibling\n'''\nfrom then on\n'''", ""),
        ] {
            let needs = Preload::for_code(code, false);
            assert_eq!(names(&needs), format!("stdlib {wanted}").trim(), "{code}");
            assert_eq!(Preload::of(needs.libraries()), needs);
        }
    }

    #[test]
    fn a_further_package_is_left_to_the_job_if_its_surroundings_may_differ() {
        let imports = "import polars, scipy";
        assert_eq!(names(&Preload::for_code(imports, true)), "stdlib numpy");
        let code = format!("import os\nos.environ['POLARS_MAX_THREADS'] = '2'\n{imports}");
        assert_eq!(names(&Preload::for_code(&code, false)), "stdlib numpy");
        assert_eq!(names(&Preload::for_code("import scipy  # by environment", false)), "stdlib numpy scipy");
        let many: String = (0..1000).map(|number| format!("import m{number}\n")).collect();
        assert_eq!(Preload::for_code(&many, false).libraries().count(), 1 + MAX_FURTHER);
    }

    #[test]
    fn a_further_library_goes_only_to_jobs_that_import_it() {
        let [plain, t_test, fit] =
            ["1", "import scipy", "import statsmodels"].map(|code| Preload::for_code(code, false));
        assert!(Preload::all_common().is_allowed_for(&plain) && t_test.is_allowed_for(&fit));
        assert!(!t_test.is_allowed_for(&plain) && !fit.is_allowed_for(&t_test));
        assert_eq!(names(&fit.for_either(&t_test)), "stdlib numpy pandas scipy");
        assert_eq!((fit.beyond(&t_test), t_test.beyond(&fit)), (2, 0));
    }
}
