"""Replication packages: getting one, and the two programs that check and rerun it."""

import io
import re
import subprocess
import sys
import zipfile

from .service import BINARY, environment


def unpack(content, folder):
    folder.with_suffix(".zip").write_bytes(content)
    zipfile.ZipFile(io.BytesIO(content)).extractall(folder)
    return folder


def download(service, path, folder):
    reply = service.http.get(f"{path}/package")
    assert (reply.status_code, reply.headers["content-type"]) == (200, "application/zip"), reply.text
    return unpack(reply.content, folder)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    return done.returncode, done.stdout + done.stderr


def run_py(folder, *arguments):
    return run(sys.executable, folder / "run.py", *arguments, cwd="/")


def verify(scratch, *arguments, **settings):
    return run(BINARY, "verify", *arguments, env=environment(scratch, **settings))


def verdicts(output):
    return dict(re.findall(r"^(ex_\w+): (identical|close|different|not rerun)", output, re.MULTILINE))
