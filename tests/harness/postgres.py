"""A throw-away PostgreSQL on loopback."""

import glob
import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

from .ports import reserved_port


def find_binaries():
    initdb = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    return Path(initdb).resolve().parent if initdb else None


class Postgres:
    data = "data"
    # A command that each of the server's programs is run through.
    launcher = ()

    def __init__(self, host="127.0.0.1", is_durable=False):
        """Another `host` is this machine's end of a link to a test's own network.

        Unless it `is_durable`, a commit never waits for the disk. It still outlasts a crash of the server.
        """
        self.host, self.is_durable = host, is_durable
        self.binaries = find_binaries()
        self.folder = Path(tempfile.mkdtemp(prefix="tallybox-postgres-"))
        # The server refuses to run as root.
        self.user = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
        if self.user:
            os.chown(self.folder, 65534, 65534)
        self.port = reserved_port()
        self.url = f"postgres://tallybox@{host}:{self.port}/postgres"

    def __enter__(self, *options):
        options += ("-U", "tallybox", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        self.run("initdb", "-D", self.data, *options)
        if self.host != "127.0.0.1":
            (self.folder / self.data / "pg_hba.conf").write_text(f"host all all {self.host}/15 trust\n")
        self.start()
        return self

    def __exit__(self, *_):
        if (self.folder / self.data / "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.folder)

    def run(self, program, *arguments):
        command = [*self.launcher, self.binaries / program, *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=120, **self.user)
        assert done.returncode == 0, f"{done.stderr}{self.log()[-3000:]}"
        return done.stdout

    def log(self):
        path = self.folder / "log"
        return path.read_text() if path.exists() else ""

    def start(self):
        options = f"-p {self.port} -h {self.host} -k '' -c max_connections=200 -c fsync={self.is_durable}"
        self.run("pg_ctl", "-D", self.data, "-l", "log", "-o", options, "-w", "start")

    def stop(self):
        self.run("pg_ctl", "-D", self.data, "-m", "immediate", "-w", "stop")

    def sql(self, statement, url=None):
        return self.run("psql", "-XAtc", statement, url or self.url).strip()

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        self.sql(f"CREATE DATABASE {name}")
        return f"{self.url.rpartition('/')[0]}/{name}"
