//! Environments: named sets of packages on top of the base image, each built as a series of revisions.

use std::{collections::BTreeMap, sync::LazyLock};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Refusal, json::KnownFields, shorten::clip};

pub const BASE: &str = "base";
pub const SCIENCE: &str = "science";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum BuildStatus {
    Building,
    Ready,
    Failed,
}

/// What an image holds, as read from inside it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Inventory {
    /// The Python version.
    pub python: String,
    /// The CPU architecture.
    pub arch: String,
    /// The exact version of each installed package.
    pub packages: BTreeMap<String, String>,
}

impl Inventory {
    /// Then it has no processes, threads or sockets, and no package can be added.
    pub fn is_webassembly(&self) -> bool {
        self.arch == "wasm32"
    }

    /// The requirements that rebuild this inventory on top of `base`.
    pub fn pins_over(&self, base: &Self) -> Vec<String> {
        let added = |(name, version): &(&String, &String)| *name != "pip" && base.packages.get(*name) != Some(version);
        self.packages.iter().filter(added).map(|(name, version)| format!("{name}=={version}")).collect()
    }

    /// Those of `requirements` whose package it lacks, or has in another version than is pinned. Ranges are not compared,
    /// and a requirement with a marker may not apply.
    pub fn unmet<'a>(&self, requirements: &'a [String]) -> Vec<&'a str> {
        let is_met = |requirement: &&String| {
            let pin =
                requirement.split_once("==").map(|(_, pin)| pin.trim()).filter(|pin| !pin.contains([',', '*', '=']));
            let release =
                |version: &str| version.split('+').next().unwrap_or_default().trim_end_matches(".0").to_owned();
            let found = self.packages.get(&package_name(requirement));
            requirement.contains(';') || found.is_some_and(|found| pin.is_none_or(|pin| release(pin) == release(found)))
        };
        requirements.iter().filter(|requirement| !is_met(requirement)).map(String::as_str).collect()
    }
}

/// One successful build.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Revision {
    pub number: u32,
    pub id: String,
    #[serde(flatten)]
    pub inventory: Inventory,
    /// The id of its image, if that was named and not built.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The requirements that it took from the environment that it extended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inherited: Vec<String>,
    #[schema(value_type = String, format = DateTime)]
    pub built_at: Timestamp,
}

/// A hint that is added when a job in this environment fails in a matching way.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HintRule {
    /// The exception's class, such as `KeyError`.
    #[serde(rename = "type")]
    pub class: Option<String>,
    /// Text that the exception's message contains.
    pub contains: Option<String>,
    pub hint: String,
}

impl HintRule {
    pub fn matches(&self, class: Option<&str>, message: &str) -> bool {
        self.class.as_deref().is_none_or(|wanted| Some(wanted) == class)
            && self.contains.as_deref().is_none_or(|wanted| message.contains(wanted))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Environment {
    pub name: String,
    pub description: String,
    /// Of the latest build. After a failure, the last good revision stays in use.
    pub status: BuildStatus,
    /// The environment whose packages and hints it has beside its own.
    pub extends: Option<String>,
    /// The container image that it names. Then nothing is installed, and the image must hold `packages`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The requirements that were asked for.
    pub packages: Vec<String>,
    /// The requirements that the latest build took from `extends`.
    #[serde(default)]
    pub inherited: Vec<String>,
    /// The requirements of a build that is running or has failed.
    pub attempted: Option<Vec<String>>,
    /// Why the latest build failed.
    pub error: Option<String>,
    #[serde(deserialize_with = "stored_hints")]
    pub hints: Vec<HintRule>,
    /// The number of the revision in use.
    pub revision: Option<u32>,
    /// The exact versions in that revision.
    pub installed: BTreeMap<String, String>,
    /// Oldest first.
    pub revisions: Vec<Revision>,
}

fn stored_hints<'de, D: serde::Deserializer<'de>>(reader: D) -> Result<Vec<HintRule>, D::Error> {
    Ok(Vec::deserialize(reader)?.into_iter().map(|KnownFields(rule)| rule).collect())
}

impl Environment {
    pub fn new(name: &str, description: String, packages: Vec<String>) -> Self {
        Self {
            name: name.into(),
            description,
            status: BuildStatus::Building,
            extends: None,
            image: None,
            inherited: Vec::new(),
            attempted: Some(packages.clone()),
            packages,
            error: None,
            hints: Vec::new(),
            revision: None,
            installed: BTreeMap::new(),
            revisions: Vec::new(),
        }
    }

    pub fn begin_build(&mut self, packages: Vec<String>) {
        if self.revisions.is_empty() {
            self.packages.clone_from(&packages);
        }
        (self.status, self.attempted, self.error) = (BuildStatus::Building, Some(packages), None);
    }

    pub fn finish_build(&mut self, id: String, inventory: Inventory, image: Option<String>) {
        let number = self.revision.unwrap_or(0) + 1;
        self.packages = self.attempted.take().unwrap_or_else(|| self.packages.clone());
        (self.status, self.error, self.revision) = (BuildStatus::Ready, None, Some(number));
        self.installed.clone_from(&inventory.packages);
        let inherited = self.inherited.clone();
        self.revisions.push(Revision { number, id, image, inventory, inherited, built_at: super::clock::now() });
    }

    pub fn fail_build(&mut self, why: String) {
        (self.status, self.error) = (BuildStatus::Failed, Some(why));
    }

    /// All that the revision in use was asked to hold, or that the first is to.
    pub fn requirements(&self) -> Vec<String> {
        combine(self.revisions.last().map_or(&self.inherited, |revision| &revision.inherited), &self.packages)
    }

    /// All that the build that is running or has failed is to install.
    pub fn attempted_requirements(&self) -> Vec<String> {
        combine(&self.inherited, self.attempted.as_deref().unwrap_or_default())
    }

    /// Those of `offered` whose package it does not ask for and has never held, so that none was removed on purpose.
    pub fn never_had(&self, offered: Vec<String>) -> Vec<String> {
        let asked: Vec<_> = self.packages.iter().map(package_name).collect();
        let held = |name: &String| self.revisions.iter().any(|revision| revision.inventory.packages.contains_key(name));
        let is_new = |name: String| !asked.contains(&name) && !held(&name);
        offered.into_iter().filter(|requirement| is_new(package_name(requirement))).collect()
    }

    /// The requirements after a change. An added requirement replaces any other for the same package.
    pub fn packages_after(&self, add: &[String], remove: &[String]) -> Result<Vec<String>, Refusal> {
        let mut dropped = requirement_names("add_packages", add)?;
        let known = requirement_names("packages", self.packages.iter().chain(self.attempted.iter().flatten()))?;
        for name in requirement_names("remove_packages", remove)? {
            if !known.contains(&name) {
                let is_inherited = self.inherited.iter().any(|requirement| package_name(requirement) == name);
                return Err(Refusal::invalid(match self.extends.as_ref().filter(|_| is_inherited) {
                    Some(parent) => {
                        format!("`remove_packages`: `{name}` comes from `{parent}`, and cannot be removed here.")
                    }
                    None => format!("`remove_packages`: `{name}` is not among this environment's packages."),
                }));
            }
            dropped.push(name);
        }
        let kept = self.packages.iter().zip(known).filter(|(_, name)| !dropped.contains(name));
        Ok(kept.map(|(package, _)| package).chain(add).map(|package| package.trim().to_owned()).collect())
    }
}

/// An own requirement replaces the inherited ones for the same package.
fn combine(inherited: &[String], own: &[String]) -> Vec<String> {
    let replaced: Vec<_> = own.iter().map(package_name).collect();
    inherited.iter().filter(|requirement| !replaced.contains(&package_name(requirement))).chain(own).cloned().collect()
}

/// Of a requirement that is known to be valid.
fn package_name(requirement: &String) -> String {
    requirement_names("packages", [requirement]).unwrap_or_default().concat()
}

/// Lower case, with each run of spaces and separators as one hyphen.
fn hyphenate(name: &str) -> String {
    let words = name.split(|c: char| c.is_whitespace() || "-_.".contains(c)).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_lowercase()
}

pub fn normalise_name(name: &str) -> Result<String, Refusal> {
    let name = hyphenate(name);
    if name.is_empty() || name.len() > 64 || !name.chars().all(|c| c.is_alphanumeric() || c == '-') {
        return Err(Refusal::invalid(
            "An environment's `name` holds 1 to 64 letters, digits, spaces, `-`, `_` and `.`.",
        ));
    }
    Ok(name)
}

/// Checks the name of a container image, which goes into a pod's spec or a URL.
pub fn image_name(name: &str) -> Result<String, Refusal> {
    let name = name.trim();
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:@".contains(c);
    let is_step = |step: &str| step.starts_with(|c: char| c.is_ascii_alphanumeric());
    if name.len() > 512 || !name.chars().all(is_allowed) || !name.split('/').all(is_step) {
        return Err(Refusal::invalid("`image` must be a name such as `registry.example.org/team/lab:3`."));
    }
    Ok(name.into())
}

/// The normalised package name of each requirement specifier. Anything else that pip would take (an option, a URL, a
/// path, an archive) is refused.
pub fn requirement_names<'a>(field: &str, list: impl IntoIterator<Item = &'a String>) -> Result<Vec<String>, Refusal> {
    static SPECIFIER: LazyLock<regex::Regex> = LazyLock::new(|| {
        let clause = r"(?:===|==|~=|!=|<=|>=|<|>) *[0-9v][0-9A-Za-z.*+!_-]*";
        let (name, extras, marker) = (
            r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?",
            r"\[[A-Za-z0-9._, -]*\]",
            r#"; *[a-z(][A-Za-z0-9 _.'"<>=!~()]*"#,
        );
        regex::Regex::new(&format!("^({name}) *(?:{extras})? *(?:{clause}(?: *, *{clause})*)? *(?:{marker})?$"))
            .expect("a valid pattern")
    });
    const ARCHIVES: [&str; 12] =
        [".whl", ".zip", ".tar", ".gz", ".tgz", ".bz2", ".tbz", ".xz", ".txz", ".tlz", ".lz", ".lzma"];
    let name_of = |requirement: &String| {
        let name = SPECIFIER.captures(requirement.trim()).map(|found| found[1].to_lowercase());
        name.filter(|name| requirement.len() <= 300 && !ARCHIVES.iter().any(|ending| name.ends_with(ending)))
            .map(|name| hyphenate(&name))
            .ok_or_else(|| {
                Refusal::invalid(format!(
                    "`{field}`: `{}` is not a requirement specifier such as `polars` or `polars>=1,<2`. \
                     Options, URLs and paths are not accepted.",
                    clip(requirement, 100)
                ))
            })
    };
    list.into_iter().map(name_of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_meets_a_requirement_by_its_name_and_its_pin() {
        let packages = [("scikit-learn", "1.7.0"), ("torch", "2.9.1+cpu")].map(|(name, at)| (name.into(), at.into()));
        let inventory = Inventory { packages: packages.into(), ..Inventory::default() };
        let met = ["Scikit_Learn==1.7", "torch == 2.9.1", "torch>=2", "torch==2.*", "pywin32; os_name == 'nt'"];
        assert_eq!(inventory.unmet(&met.map(String::from)), [""; 0]);
        assert_eq!(inventory.unmet(&["polars", "torch==2.8"].map(String::from)), ["polars", "torch==2.8"]);
    }

    #[test]
    fn an_images_name_cannot_leave_its_place_in_a_url() {
        assert_eq!(image_name(" example.org:5000/a/b_c:1.2 ").unwrap(), "example.org:5000/a/b_c:1.2");
        assert!(["", "a b", "../containers", "a/../b", "a?x", "a+b"].iter().all(|name| image_name(name).is_err()));
    }

    #[test]
    fn names_are_normalised() {
        assert_eq!(normalise_name("  My  Stats__v1.2 ").unwrap(), "my-stats-v1-2");
        assert!(normalise_name("a/b").is_err() && normalise_name("--").is_err());
    }

    fn list(requirements: &str) -> Vec<String> {
        requirements.split(' ').map(String::from).collect()
    }

    #[test]
    fn own_requirements_replace_inherited_ones_and_a_failed_build_passes_nothing_on() {
        let mut child = Environment::new("child", String::new(), list("Foo_Bar>=2 own"));
        child.inherited = list("foo-bar==1;python_version<'3.11' foo.bar==1.5;python_version>='3.11' kept");
        assert_eq!(child.attempted_requirements(), list("kept Foo_Bar>=2 own"));
        child.finish_build("rev".into(), Inventory::default(), None);

        child.begin_build(list("own"));
        child.inherited = list("absent");
        child.fail_build("There is no such package.".into());
        assert_eq!(child.attempted_requirements(), list("absent own"));
        assert_eq!(child.requirements(), list("kept Foo_Bar>=2 own"));
    }

    #[test]
    fn a_package_that_was_removed_or_chosen_is_not_new() {
        let mut science = Environment::new(SCIENCE, String::new(), list("chosen<2"));
        let packages = BTreeMap::from([("removed".into(), "1".into())]);
        science.finish_build("rev".into(), Inventory { packages, ..Inventory::default() }, None);
        assert_eq!(science.never_had(list("chosen==3 removed==2 new==1")), list("new==1"));
    }

    #[test]
    fn only_requirement_specifiers_reach_pip() {
        let name = |text: &str| requirement_names("packages", &[text.to_owned()]).map(|names| names.concat());
        for good in ["Foo_Bar", "foo.bar[a,b] >=1.0, <2", "foo-bar==1.*; python_version < '3.12'"] {
            assert_eq!(name(good).unwrap(), "foo-bar");
        }
        for bad in ["-r x", "a --pre", "./a", "a @ file:///a", "git+ssh://a/b", "a.whl", "a\n--pre", "a; --pre", ""] {
            assert!(name(bad).is_err(), "{bad}");
        }
    }
}
