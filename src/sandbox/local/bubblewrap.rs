//! The `bubblewrap` backend: new namespaces of every kind around a read-only copy of the host's Python.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    process::Stdio,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use async_trait::async_trait;
use command_fds::{CommandFdExt, FdMapping};
use tokio::process::Command;

use super::{
    confinement::{Confinement, Invocation},
    folder::COMPLETE,
    seccomp,
};
use crate::{
    domain::limits::Limits,
    sandbox::{Error, LogLine, recipes::HostPython, stderr},
};

const NOBODY: u32 = 65534;
const VENV: &str = "/opt/env";
const PYTHON: &str = "/usr/local/bin/python3";
/// What a build needs of the host's, to resolve names.
const RESOLVER_FILES: [&str; 2] = ["/etc/resolv.conf", "/etc/hosts"];

pub struct Bubblewrap {
    program: Option<PathBuf>,
    /// `--size` needs bubblewrap 0.7.
    sized: AtomicBool,
    /// The service is root, and starts bubblewrap as nobody so that the job is nobody outside its namespace too.
    drop_root: AtomicBool,
}

impl Bubblewrap {
    /// `program` is `bwrap`, if it is installed.
    pub fn new(program: Option<PathBuf>) -> Self {
        Self { program, sized: AtomicBool::new(false), drop_root: AtomicBool::new(false) }
    }

    pub fn is_installed(&self) -> bool {
        self.program.is_some()
    }

    /// Fails unless `bwrap` is installed and allowed to make namespaces here.
    pub async fn check(&self) -> Result<(), Error> {
        let arguments = ["--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"];
        succeeds(self.command().map_err(unusable)?.args(arguments)).await.map(drop).map_err(unusable)
    }

    fn command(&self) -> io::Result<Command> {
        Ok(Command::new(self.program.as_ref().ok_or_else(|| io::Error::other("`bwrap` is not installed"))?))
    }

    fn confined(&self, root: &Path) -> io::Result<Command> {
        let mut command = self.command()?;
        command.args(["--unshare-all", "--unshare-user", "--uid", "65534", "--gid", "65534", "--cap-drop", "ALL"]);
        command.args(["--die-with-parent", "--new-session", "--hostname", "sandbox"]);
        command.arg("--ro-bind").arg(root.join("rootfs")).args(["/", "--proc", "/proc", "--dev", "/dev"]);
        let mut filters = Vec::new();
        for (child_fd, filter) in (3..).zip(seccomp::filters()?) {
            // A filter is a few KiB, well within a pipe's buffer.
            let (reader, mut writer) = io::pipe()?;
            writer.write_all(&filter)?;
            filters.push(FdMapping { parent_fd: reader.into(), child_fd });
            command.args(["--add-seccomp-fd", &child_fd.to_string()]);
        }
        command.fd_mappings(filters).map_err(io::Error::other)?;
        Ok(command)
    }

    async fn try_python(&self, root: &Path) -> io::Result<()> {
        succeeds(self.job(root, None, &Limits::standard())?.command.args(["-I", "-c", "pass"])).await.map(drop)
    }
}

fn unusable(error: io::Error) -> Error {
    let usual = "Install version 0.6 or later and allow unprivileged user namespaces, or use Docker";
    let remedy = stderr::remedy(&error.to_string()).unwrap_or(usual);
    Error::Unavailable(format!("bubblewrap cannot be used: {error}. {remedy}."))
}

/// The command's output, or what it said when it failed.
async fn succeeds(command: &mut Command) -> io::Result<Vec<u8>> {
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(std::time::Duration::from_secs(30), output).await??;
    match output.status.success() {
        true => Ok(output.stdout),
        false => Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned())),
    }
}

fn unpack(archive: std::fs::File, rootfs: &Path) -> io::Result<()> {
    let _ = std::fs::remove_dir_all(rootfs);
    tar::Archive::new(io::BufReader::new(archive)).unpack(rootfs)?;
    let mut mount_points = std::fs::OpenOptions::new();
    mount_points.create(true).append(true);
    RESOLVER_FILES.iter().try_for_each(|file| mount_points.open(rootfs.join(&file[1..])).map(drop))
}

/// Makes /mnt/data and /home/user links to the workspace, unless the host's Python is there. They are not in the archive,
/// whose hash names every environment built on it.
fn link_workspace(rootfs: &Path) -> io::Result<()> {
    use std::os::unix::fs::{PermissionsExt, symlink};
    for (folder, name) in [(rootfs.join("mnt"), "data"), (rootfs.join("home"), "user")] {
        if folder.join(name).symlink_metadata().is_err() {
            std::fs::create_dir_all(&folder)?;
            std::fs::set_permissions(&folder, std::fs::Permissions::from_mode(0o755))?;
            symlink("../workspace", folder.join(name))?;
        }
    }
    Ok(())
}

#[async_trait]
impl Confinement for Bubblewrap {
    const NAME: &'static str = "bubblewrap";

    async fn prepare(&self, python: &HostPython, root: &Path, report: LogLine<'_>) -> Result<Vec<String>, Error> {
        let help = succeeds(self.command().map_err(unusable)?.arg("--help")).await.map_err(unusable)?;
        self.sized.store(String::from_utf8_lossy(&help).contains("--size"), Relaxed);
        if !root.join(COMPLETE).exists() {
            report(&format!("Copying the host's Python {} into {}", python.version, root.display()));
            let (archive, rootfs) = (python.pack().await?, root.join("rootfs"));
            let unpacked = tokio::task::spawn_blocking(move || unpack(archive, &rootfs)).await;
            unpacked.unwrap_or_else(|panic| Err(io::Error::other(panic))).map_err(unusable)?;
        }
        link_workspace(&root.join("rootfs")).map_err(unusable)?;
        let mut skipped = vec!["cpus", "swap"];
        skipped.extend(["workspace_bytes", "tmp_bytes", "shm_bytes"].iter().filter(|_| !self.sized.load(Relaxed)));
        self.drop_root.store(rustix::process::geteuid().is_root(), Relaxed);
        if self.drop_root.load(Relaxed) && self.try_python(root).await.is_err() {
            self.drop_root.store(false, Relaxed);
            skipped.push("user");
        }
        self.try_python(root).await.map_err(unusable)?;
        if skipped.contains(&"user") {
            tracing::warn!(
                "The service runs as root and UID 65534 cannot reach the data folder, so jobs are root outside their namespace."
            );
        }
        Ok(skipped.into_iter().map(String::from).collect())
    }

    fn job(&self, root: &Path, venv: Option<&Path>, limits: &Limits) -> io::Result<Invocation> {
        let mut command = self.confined(root)?;
        if self.drop_root.load(Relaxed) {
            command.uid(NOBODY).gid(NOBODY);
        }
        for (path, bytes) in
            [("/workspace", limits.workspace_bytes), ("/tmp", limits.tmp_bytes), ("/dev/shm", limits.shm_bytes)]
        {
            if self.sized.load(Relaxed) {
                command.args(["--size", &bytes.to_string()]);
            }
            command.args(["--tmpfs", path]);
        }
        if let Some(venv) = venv {
            command.arg("--ro-bind").arg(venv).arg(VENV);
        }
        command
            .args(["--remount-ro", "/dev", "--as-pid-1"])
            .arg(venv.map_or(PYTHON.into(), |_| format!("{VENV}/bin/python")));
        Ok(Invocation { command, venv: venv.map(|_| VENV.into()), scratch: None })
    }

    fn build(&self, root: &Path, venv: &Path) -> io::Result<Invocation> {
        let mut command = self.confined(root)?;
        command.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin").env("HOME", "/tmp");
        command.args(RESOLVER_FILES.iter().flat_map(|file| ["--ro-bind-try", file, file]));
        command.args(["--share-net", "--tmpfs", "/tmp", "--bind"]).arg(venv).args([VENV, PYTHON]);
        Ok(Invocation { command, venv: Some(VENV.into()), scratch: None })
    }
}
