"""Runs a command with TALLYBOX_TEST_POSTGRES set to the URL of a throw-away PostgreSQL."""

import os
import subprocess
import sys

from harness.postgres import Postgres, find_binaries

if not find_binaries():
    print("PostgreSQL is not installed, so its tests are skipped, or fail in CI.", file=sys.stderr)
    sys.exit(subprocess.call(sys.argv[1:]))
with Postgres() as server:
    status = subprocess.call(sys.argv[1:], env=os.environ | {"TALLYBOX_TEST_POSTGRES": server.url})
sys.exit(status)
