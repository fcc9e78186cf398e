"""A test that lacks a program or service that it needs fails in CI, and is skipped elsewhere."""

import functools
import os
import shutil
import subprocess

import pytest


def require(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
    return present


def require_program(name):
    return require(shutil.which(name), f"the program {name}")


@functools.cache
def has_docker():
    return bool(shutil.which("docker")) and subprocess.run(["docker", "version"], capture_output=True).returncode == 0
