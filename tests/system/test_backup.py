"""Backup, restore and going back a version, as docs/deployment.md describes them."""

import contextlib
import sqlite3
import subprocess

import pytest
from harness.prerequisites import require_program
from harness.service import BINARY, environment
from harness.waiting import until

SETTINGS = {"TALLYBOX_SECRET_KEY": "ab" * 32, "TALLYBOX_REPLICA_LEASE": "1s"}
CODE = "open('out.txt', 'w').write(open('in.txt').read() * 2)\nsum(row['n'] for row in data)"


class SqliteBackup:
    def __init__(self, request, folder):
        self.original, self.copy = folder / "original.db", folder / "copy.db"
        self.url = f"sqlite:{self.original}"

    def restored(self):
        subprocess.run([require_program("sqlite3"), self.original, f".backup '{self.copy}'"], check=True, timeout=60)
        return f"sqlite:{self.copy}"


class PostgresBackup:
    def __init__(self, request, folder):
        self.server = request.getfixturevalue("postgres")
        self.url = self.server.new_database()

    def restored(self):
        copy = self.server.new_database()
        self.server.run("pg_dump", "--format=custom", "--file=tallybox.dump", self.url)
        self.server.run("pg_restore", "--no-owner", "--single-transaction", f"--dbname={copy}", "tallybox.dump")
        # The step for a copy that runs beside its original.
        self.server.sql("DELETE FROM deployment", copy)
        return copy


@pytest.mark.parametrize("database", [SqliteBackup, PostgresBackup])
def test_a_live_backup_restores_records_rows_files_keys_and_secrets(database, start_service, request, tmp_path):
    backup = database(request, tmp_path)
    original = start_service(DATABASE_URL=backup.url, **SETTINGS)
    key = original.call("POST", "/v1/keys", json={"tenant": "clinic"})["key"]
    original.http = original.client(key)
    original.call("PUT", "/v1/secrets/TOKEN", json={"value": "twelve chars"})
    original.call("POST", "/v1/conversations/c/results", json={"tool_call_id": "q", "data": [{"n": 2**70}, {"n": 1}]})
    staged = original.call("POST", "/v1/files?name=in.txt", content="größe".encode())
    record = original.exec(CODE, conversation_id="c", files=[staged["id"]])
    assert record["result"] == 2**70 + 1
    running = original.exec("import time; time.sleep(120)", {"Prefer": "respond-async"}, profile="heavy")["id"]

    copy = start_service(DATABASE_URL=backup.restored(), **SETTINGS)
    copy.http = copy.client(key)

    assert copy.call("GET", f"/v1/executions/{record['id']}") == record
    assert copy.http.get(f"/v1/files/{record['files'][0]['id']}").text == "größegröße"
    assert copy.call("POST", f"/v1/executions/{record['id']}/replay")["verdict"] == "identical"
    code = "import os\n[len(os.environ['SECRET_TOKEN']), data[0]['n']]"
    again = copy.exec(code, conversation_id="c", secrets=["TOKEN"])
    assert again.get("result") == [12, 2**70], again["text"]
    error = until(lambda: copy.call("GET", f"/v1/executions/{running}")["error"], "the copy to close the running job")
    assert error["kind"] == "interrupted"
    assert copy.deployment != original.deployment
    assert original.call("GET", f"/v1/executions/{running}")["status"] == "running"
    original.call("POST", f"/v1/executions/{running}/stop")


def test_a_database_that_a_newer_version_has_migrated_is_refused_at_start(tmp_path):
    def tallybox(*arguments):
        env = environment(tmp_path)
        return subprocess.run([BINARY, *arguments], env=env, capture_output=True, text=True, timeout=60)

    assert tallybox("keys", "create", "clinic").returncode == 0
    with contextlib.closing(sqlite3.connect(tmp_path / "data/tallybox.db")) as database, database:
        columns = "version, description, success, checksum, execution_time"
        database.execute(f"INSERT INTO _sqlx_migrations ({columns}) VALUES (9999, 'newer', 1, x'00', 0)")
    refused = tallybox("serve")
    assert refused.returncode == 2 and "migration 9999" in refused.stderr
