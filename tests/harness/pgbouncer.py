"""A throw-away PgBouncer on loopback, in front of a test's PostgreSQL."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from .ports import reserved_port
from .service import ROOT
from .waiting import until


def find_programs():
    """The system's, and the one that scripts/newer-pgbouncer unpacks, as far as they are there."""
    folders = (f"{os.environ['PATH']}:/usr/sbin", f"{ROOT}/target/pgbouncer/bin")
    return [program for folder in folders if (program := shutil.which("pgbouncer", path=folder))]


def can_track_statements(program):
    banner = subprocess.run([program, "--version"], capture_output=True, text=True, check=True).stdout
    return tuple(map(int, re.search(r"(\d+)\.(\d+)", banner).groups())) >= (1, 21)


@contextlib.contextmanager
def pgbouncer(program, postgres, database_url, **settings):
    """Yields the URL of the same database through PgBouncer, which has its defaults but for `settings`."""
    port = reserved_port()
    with tempfile.TemporaryDirectory(prefix="pgbouncer-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "users").write_text('"tallybox" ""\n')
        settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": ""}
        settings |= {"auth_type": "trust", "auth_file": folder / "users"}
        # It refuses to run as root.
        settings |= {"user": "nobody"} if os.geteuid() == 0 else {}
        lines = ["[databases]", f"* = host=127.0.0.1 port={postgres.port}", "[pgbouncer]"]
        (folder / "ini").write_text("\n".join(lines + [f"{key} = {value}" for key, value in settings.items()]) + "\n")

        def listens():
            assert process.poll() is None, (folder / "log").read_text()
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", port)) == 0

        with open(folder / "log", "w") as log, subprocess.Popen([program, folder / "ini"], stderr=log) as process:
            try:
                until(listens, "PgBouncer to listen")
                yield database_url.replace(f":{postgres.port}/", f":{port}/")
            finally:
                process.kill()
