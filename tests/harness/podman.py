"""A throw-away Podman that serves Docker's API, with its own storage and settings and no registry."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from .waiting import until

# Podman's own default limits are above what a machine may allow.
SETTINGS = """
[containers]
default_ulimits = ["nproc=4096:4096", "nofile=1024:1024"]
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
tmp_dir = "{folder}/tmp"
lock_type = "file"
[network]
network_config_dir = "{folder}/networks"
"""
STORAGE = """
[storage]
driver = "{driver}"
graphroot = "{folder}/images"
rootless_storage_path = "{folder}/images"
runroot = "{folder}/run"
"""


class Podman:
    """With `user`, a UID, it is rootless."""

    def __init__(self, user=None, **variables):
        # Not under pytest's folder, whose paths can be too long for a socket.
        self.folder = Path(tempfile.mkdtemp(prefix="podman-"))
        self.socket = self.folder / "podman.sock"
        self.url = f"unix://{self.socket}"
        self.user = {"user": user, "group": user, "extra_groups": []} if user else {}
        (self.folder / "containers.conf").write_text(SETTINGS.format(folder=self.folder))
        (self.folder / "storage.conf").write_text(
            STORAGE.format(folder=self.folder, driver="vfs" if user else "overlay")
        )
        if user:
            os.chown(self.folder, user, user)
        self.env = variables | {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "XDG_RUNTIME_DIR": str(self.folder),
            "CONTAINERS_CONF": str(self.folder / "containers.conf"),
            "CONTAINERS_STORAGE_CONF": str(self.folder / "storage.conf"),
        }

    def __enter__(self):
        with open(self.folder / "log", "w") as log:
            command = ["podman", "system", "service", "--time=0", self.url]
            self.process = subprocess.Popen(
                command, env=self.env, cwd=self.folder, stderr=log, process_group=0, **self.user
            )
        until(self._listens, "Podman to listen")
        return self

    def __exit__(self, *_):
        self.run("rm", "--all", "--force", "--time=0")
        # A rootless Podman serves from a child process.
        os.killpg(self.process.pid, signal.SIGTERM)
        self.process.wait(60)
        if self.user:
            # Ends the process that holds the user namespace open.
            self.run("system", "migrate")
        else:
            subprocess.run(["umount", self.folder / "images/overlay"], capture_output=True)
        shutil.rmtree(self.folder)

    def _listens(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with socket.socket(socket.AF_UNIX) as client:
            return client.connect_ex(str(self.socket)) == 0

    def has_image(self, image):
        """Listing the images instead would fail while one of them is being removed."""
        return self._attempt("image", "exists", image).returncode != 1

    def _attempt(self, *arguments):
        return subprocess.run(
            ["podman", *arguments], env=self.env, cwd=self.folder, capture_output=True, timeout=120, **self.user
        )

    def run(self, *arguments):
        done = self._attempt(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()
