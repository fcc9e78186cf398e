//! The scripts that make images, and the host's side of running them.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    process::{Child, Command},
};

use super::{Error, LogLine};
use crate::domain::{hash::Sha256, json};

const PACK: &str = include_str!("recipes/pack.py");
pub(super) const BUILD: &str = include_str!("recipes/build.py");
const ARCHIVE_MODULES: &str = include_str!("recipes/archive_modules.py");
/// Where an image that was built here has its module archive.
pub(super) const MODULE_ARCHIVE: &str = "/opt/env/modules";
/// A job's code, whose result is an `Inventory`.
pub const INVENTORY: &str = include_str!("recipes/inventory.py");
/// A job's code, which writes the file `plotly.js`.
pub const PLOTLY_SCRIPT: &str = include_str!("recipes/plotly_script.py");
const DOCKERFILE: &str = include_str!("recipes/environment.dockerfile");
const SCIENCE: &str = include_str!("recipes/science.txt");

/// The pins of `science` that have no wheel, each with the SHA-256 of its source archive. A wheels-only build runs the
/// set-up code of these very archives and of no other, so read an archive's `setup.py` before you list it.
const TRUSTED_SOURCES: [(&str, &str); 1] =
    [("autograd-gamma==0.5.0", "f27abb7b8bb9cffc8badcbf59f3fe44a9db39e124ecacf1992b6d952934ac9c4")];

/// The exit code by which the build script says that it could not reach the package index.
pub(super) const INDEX_UNREACHABLE: i64 = 75;
/// Where an image has its font cache.
pub(super) const FONT_CACHE: &str = "/opt/env/fonts";
pub(super) const FONT_CACHE_VARIABLE: &str = "TALLYBOX_FONT_CACHE";

pub fn science_requirements() -> Vec<String> {
    let lines = SCIENCE.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
    lines.filter(|line| !line.is_empty()).map(String::from).collect()
}

/// The same on every machine for one set of pins, so that its image is built once however many databases use it.
pub fn science_revision_id() -> String {
    format!("science_{}", Sha256::of(science_requirements().join("\n")).short())
}

/// For an image that is made of recorded versions, and that no environment owns.
pub fn revision_id_of_pins(pins: &[String]) -> String {
    format!("package_{}", Sha256::of_json(&pins).short())
}

pub fn is_science_revision(id: &str) -> bool {
    id.starts_with("science_")
}

/// What the operator passes through to builds. It has no `Debug`, because URLs may hold passwords.
#[derive(Clone)]
pub struct BuildSettings {
    /// Index and proxy variables.
    pub variables: BTreeMap<String, String>,
    pub ca_pem: Option<String>,
    /// The Docker network.
    pub network: Option<String>,
    /// Nothing is built from source, except `TRUSTED_SOURCES`.
    pub wheels_only: bool,
    pub timeout: Duration,
}

/// What the build script is asked to do. `Request` in `build.py` describes the fields.
#[derive(Default, Serialize)]
struct Request<'a> {
    requirements: &'a [String],
    font_cache: PathBuf,
    timeout_seconds: u64,
    ca_pem: Option<&'a str>,
    venv: Option<&'a Path>,
    env: Option<&'a BTreeMap<String, String>>,
    wheels_only: bool,
    trusted_sources: BTreeMap<&'a str, &'a str>,
    hashes: Option<&'a BTreeMap<String, Vec<String>>>,
    module_archive: Option<[&'a str; 2]>,
}

impl Request<'_> {
    fn line(&self) -> String {
        json::to_string(self) + "\n"
    }
}

impl BuildSettings {
    /// It holds no variable, since those may hold passwords.
    fn public_request<'a>(&'a self, requirements: &'a [String], font_cache: &Path) -> Request<'a> {
        let (timeout_seconds, ca_pem) = (self.timeout.as_secs(), self.ca_pem.as_deref());
        Request { requirements, font_cache: font_cache.into(), timeout_seconds, ca_pem, ..Request::default() }
    }

    /// The line that the build script reads. It goes through standard input, so that no credential ends up in a
    /// container's or an image's configuration.
    pub(super) fn request(&self, requirements: &[String], venv: Option<&Path>, font_cache: &Path) -> String {
        let request = Request {
            venv,
            env: Some(&self.variables),
            wheels_only: self.wheels_only,
            trusted_sources: TRUSTED_SOURCES.into(),
            // A virtual environment's files are the host's, which has them cached.
            module_archive: venv.is_none().then_some([ARCHIVE_MODULES, MODULE_ARCHIVE]),
            ..self.public_request(requirements, font_cache)
        };
        request.line()
    }

    /// The line by which the build script only unpacks wheels into `venv`: for each pin, one with one of these hashes.
    pub(super) fn download_request(&self, hashes: &BTreeMap<String, Vec<String>>, venv: &Path) -> String {
        let pins = Vec::from_iter(hashes.keys().cloned());
        let request = Request {
            venv: Some(venv),
            env: Some(&self.variables),
            wheels_only: true,
            hashes: Some(hashes),
            ..self.public_request(&pins, venv)
        };
        request.line()
    }

    /// The files from which `docker build` makes the same environment.
    pub fn context(&self, base_image: &str, requirements: &[String]) -> [(&'static str, String); 3] {
        let request = serde_json::json!(self.public_request(requirements, Path::new(FONT_CACHE)));
        [
            (
                "Dockerfile",
                format!("ARG BASE_IMAGE={base_image}\n{DOCKERFILE}ENV {FONT_CACHE_VARIABLE}={FONT_CACHE}\n"),
            ),
            ("request.json", format!("{request:#}\n")),
            ("build.py", BUILD.into()),
        ]
    }

    /// Reports each line of a build's output until it ends, and returns the line that best explains a failure.
    pub(super) async fn follow(&self, output: impl AsyncRead + Unpin, log: LogLine<'_>) -> Result<String, Error> {
        let (mut output, mut line, mut why) = (BufReader::new(output), Vec::new(), Vec::new());
        let read = async {
            while (&mut output).take(16 << 10).read_until(b'\n', &mut line).await.is_ok_and(|count| count > 0) {
                let text = String::from_utf8_lossy(&line).trim_end().to_owned();
                log(&text);
                if text.to_ascii_lowercase().starts_with("error") {
                    why.truncate(2);
                    why.push(crate::domain::shorten::clip(&text, 300));
                }
                line.clear();
            }
        };
        let ended = tokio::time::timeout(self.timeout + Duration::from_secs(30), read).await;
        ended.map_err(|_| Error::BuildFailed("The build outlasted TALLYBOX_BUILD_TIMEOUT.".into()))?;
        Ok(if why.is_empty() { "The build failed; its log says why.".into() } else { why.join(" ") })
    }
}

/// The Python that is installed where the service runs.
#[derive(Clone, Debug, Deserialize)]
pub struct HostPython {
    pub executable: PathBuf,
    pub version: String,
    fingerprint: String,
}

impl HostPython {
    pub async fn find(program: &Path) -> Result<Self, Error> {
        let described = Command::new(program).args(["-I", "-c", PACK, "describe"]).kill_on_drop(true).output();
        let why = match tokio::time::timeout(Duration::from_secs(30), described).await {
            Ok(Ok(output)) => match serde_json::from_slice(&output.stdout) {
                Ok(python) => return Ok(python),
                Err(_) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
            },
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it did not answer".into(),
        };
        Err(Error::Unavailable(format!(
            "`{}` cannot be used ({why}). Install Python 3.10 or later, or set TALLYBOX_PYTHON.",
            program.display()
        )))
    }

    /// Changes with the interpreter and with the way that it is packed.
    pub(super) fn tag(&self) -> String {
        let version: String = self.version.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '.').collect();
        format!("{version}-{}", &Sha256::of(format!("{}{PACK}", self.fingerprint)).short()[..12])
    }

    /// Packs the interpreter as a tar file, which is deleted when closed.
    pub(super) async fn pack(&self) -> Result<std::fs::File, Error> {
        let failed =
            |why: &dyn std::fmt::Display| Error::Unavailable(format!("The host's Python could not be packed: {why}"));
        let mut archive = tempfile::tempfile().map_err(|error| failed(&error))?;
        let packer: std::io::Result<Child> = archive.try_clone().and_then(|file| {
            let mut command = Command::new(&self.executable);
            command.args(["-I", "-c", PACK, "tar"]).stdout(file).stderr(Stdio::piped()).kill_on_drop(true).spawn()
        });
        let packed =
            tokio::time::timeout(Duration::from_secs(600), packer.map_err(|error| failed(&error))?.wait_with_output());
        let output = packed.await.map_err(|error| failed(&error))?.map_err(|error| failed(&error))?;
        if !output.status.success() {
            return Err(failed(&String::from_utf8_lossy(&output.stderr).trim()));
        }
        std::io::Seek::rewind(&mut archive).map_err(|error| failed(&error))?;
        Ok(archive)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_trusted_source_is_a_pin_of_science() {
        let pins = science_requirements();
        assert!(TRUSTED_SOURCES.iter().all(|(pin, _)| pins.iter().any(|line| line == pin)));
    }
}
