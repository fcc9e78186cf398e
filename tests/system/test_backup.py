"""Backup, restore, the move to PostgreSQL and going back a version, as docs/storage.md describes them."""

import contextlib
import os
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.jobs import assert_whole
from harness.prerequisites import require_program
from harness.service import BINARY, environment
from harness.waiting import until

SETTINGS = {"TALLYBOX_SECRET_KEY": "ab" * 32, "TALLYBOX_REPLICA_LEASE": "1s"}
CODE = "open('out.txt', 'w').write(open('in.txt').read() * 2)\nsum(row['n'] for row in data)"


def tallybox(folder, *arguments, **settings):
    env = environment(folder, **settings)
    return subprocess.run([BINARY, *arguments], env=env, capture_output=True, text=True, timeout=120)


def succeed(folder, *arguments, **settings):
    done = tallybox(folder, *arguments, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class SqliteBackup:
    def __init__(self, request, folder):
        self.original, self.copy = folder / "original.db", folder / "copy.db"
        self.url = f"sqlite:{self.original}"

    def restored(self):
        subprocess.run([require_program("sqlite3"), self.original, f".backup '{self.copy}'"], check=True, timeout=60)
        return f"sqlite:{self.copy}"


class PostgresBackup:
    def __init__(self, request, folder):
        self.server, self.folder = request.getfixturevalue("postgres"), folder
        self.url = self.server.new_database()

    def restored(self):
        copy = self.server.new_database()
        self.server.run("pg_dump", "--format=custom", "--file=tallybox.dump", self.url)
        self.server.run("pg_restore", "--no-owner", "--single-transaction", f"--dbname={copy}", "tallybox.dump")
        # The step for a copy that runs beside its original.
        self.server.sql("DELETE FROM deployment", copy)
        return copy


class OwnSqliteBackup(SqliteBackup):
    def restored(self):
        succeed(self.copy.parent, "backup", self.copy, DATABASE_URL=self.url)
        assert self.copy.stat().st_mode & 0o777 == 0o600
        return f"sqlite:{self.copy}"


class OwnPostgresBackup(PostgresBackup):
    """It is a SQLite file, so this also tests the move."""

    def restored(self):
        file, copy = self.folder / "copy.db", self.server.new_database()
        succeed(self.folder, "backup", file, DATABASE_URL=self.url)
        assert "Every hash matches: 2 executions" in succeed(
            self.folder, "move-to-postgres", copy, DATABASE_URL=f"sqlite:{file}"
        )
        return copy


@pytest.mark.parametrize("database", [SqliteBackup, PostgresBackup, OwnSqliteBackup, OwnPostgresBackup])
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
    succeed(tmp_path, "keys", "create", "clinic")
    with contextlib.closing(sqlite3.connect(tmp_path / "data/tallybox.db")) as database, database:
        columns = "version, description, success, checksum, execution_time"
        database.execute(f"INSERT INTO _sqlx_migrations ({columns}) VALUES (9999, 'newer', 1, x'00', 0)")
    refused = tallybox(tmp_path, "serve")
    assert refused.returncode == 2 and "migration 9999" in refused.stderr


def test_a_backup_among_uploads_and_erasures_is_whole(start_service, postgres, tmp_path):
    service, done = start_service(TALLYBOX_BACKEND="process"), False
    record = service.exec("data", data=[1])

    def churn():
        client = service.client(service.key)
        while not done:
            assert client.post("/v1/files?name=a&conversation_id=c", content=os.urandom(5 << 20)).is_success
            assert client.delete("/v1/conversations/c").is_success

    with ThreadPoolExecutor() as writers:
        writer = writers.submit(churn)
        try:
            for number in range(3):
                file, copy = tmp_path / f"{number}.db", postgres.new_database()
                with file.open("wb") as output:
                    subprocess.run([BINARY, "backup", "-"], env=service.env, stdout=output, check=True, timeout=60)
                succeed(tmp_path, "move-to-postgres", copy, DATABASE_URL=f"sqlite:{file}")
        finally:
            done = True
        writer.result()
    assert_whole(start_service(DATABASE_URL=copy, TALLYBOX_BACKEND="process"), record)


def test_a_backup_replaces_nothing_and_makes_no_database(tmp_path):
    assert "there is no database" in tallybox(tmp_path, "backup", tmp_path / "copy.db").stderr
    succeed(tmp_path, "keys", "create", "clinic")
    assert "already exists" in tallybox(tmp_path, "backup", tmp_path / "data/tallybox.db").stderr
    assert "cannot write to" in tallybox(tmp_path, "backup", tmp_path / "absent/copy.db").stderr
    assert "clinic" in succeed(tmp_path, "keys", "list")


def test_an_interrupted_backup_leaves_no_copy(start_service, tmp_path):
    service, scratch = start_service(TALLYBOX_BACKEND="process"), tmp_path / "scratch"
    service.call("POST", "/v1/files?name=a", content=os.urandom(1 << 20))
    scratch.mkdir()
    with subprocess.Popen(
        [BINARY, "backup", "-"], env=service.env | {"TMPDIR": scratch}, stdout=subprocess.PIPE
    ) as backup:
        assert backup.stdout.read(6) == b"SQLite"
        backup.terminate()
        assert backup.wait(30) == 2
    assert list(scratch.iterdir()) == []


def test_a_move_needs_both_services_stopped_and_an_unused_target(start_service, postgres):
    url = postgres.new_database()
    source, target = (start_service(TALLYBOX_BACKEND="process", DATABASE_URL=url) for url in (None, url))
    record = source.exec("data", data=[1], labels={"user": "7"})
    assert "stop the service first" in tallybox(source.folder, "move-to-postgres", url).stderr
    source.stop()
    assert "connected to the target" in tallybox(source.folder, "move-to-postgres", url).stderr
    target.stop()

    succeed(source.folder, "move-to-postgres", url)
    assert "already holds" in tallybox(source.folder, "move-to-postgres", url).stderr
    assert succeed(source.folder, "usage", DATABASE_URL=url) == succeed(source.folder, "usage") != ""
    target.start()
    newer = target.exec("2", labels={"user": "7"})
    assert target.call("GET", "/v1/executions?label=user=7&status=succeeded")["items"] == [newer, record]


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        ("UPDATE chunks SET bytes = CAST('[2]' AS BLOB) WHERE bytes = CAST('[1]' AS BLOB)", "`data.json` in the"),
        ("DELETE FROM chunks WHERE bytes = CAST('file' AS BLOB)", "the file `file_"),
        ("DELETE FROM blobs WHERE size = 6", "a query result in the conversation `c`"),
        ("DELETE FROM parts WHERE side = 'input'", "does not match its data hash"),
        ("UPDATE executions SET record = replace(record, 'len(data)', 'sum(data)')", "does not match its code hash"),
    ],
)
def test_a_move_names_what_is_damaged_and_leaves_the_target_empty(start_service, postgres, damage, problem):
    service, url = start_service(TALLYBOX_BACKEND="process"), postgres.new_database()
    service.exec("len(data)", data=[1])
    service.call("POST", "/v1/files?name=a", content=b"file")
    service.call("POST", "/v1/conversations/c/results", json={"tool_call_id": "q", "data": [1234]})
    service.stop()
    with contextlib.closing(sqlite3.connect(service.folder / "data/tallybox.db")) as database, database:
        assert database.execute(damage).rowcount == 1
    refused = tallybox(service.folder, "move-to-postgres", url)
    assert refused.returncode == 1 and problem in refused.stdout, refused.stdout + refused.stderr
    assert postgres.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'", url) == "0"
