"""An operator recovers from a full disk through the API alone, and gets the space back."""

import contextlib
import gzip
import itertools
import os
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness.jobs import ASYNC, assert_whole, ending, final, sha256
from harness.packages import run
from harness.postgres import Postgres, find_binaries
from harness.prerequisites import require
from harness.service import BINARY, environment
from harness.small_disk import SmallDisk
from harness.waiting import until

MIB = 1 << 20
RELEASED = Path(__file__).parents[1] / "released/0.1.0/sqlite.db.gz"


@pytest.fixture
def disk(tmp_path):
    with SmallDisk(tmp_path / "disk", 96) as disk:
        yield disk


@pytest.fixture
def start_on_disk(disk, start_service):
    settings = {"TALLYBOX_DATA_DIR": disk.folder, "TALLYBOX_BACKEND": "process", "TALLYBOX_SECRET_KEY": "ab" * 32}
    return lambda **options: start_service(launcher=disk.launcher, **settings, **options)


def upload(service, content, conversation=""):
    return service.http.post(f"/v1/files?name=a{conversation and '&conversation_id='}{conversation}", content=content)


def assert_full(reply):
    assert (reply.status_code, reply.json()["code"]) == (503, "store_unavailable"), reply.text
    assert "disk is full" in reply.json()["detail"]


@pytest.mark.parametrize("restart", ["no", "stop", "kill"])
def test_every_delete_works_on_a_full_disk_and_gives_the_space_back(disk, start_on_disk, restart):
    service = start_on_disk()
    kept = os.urandom(6 * MIB)
    assert upload(service, os.urandom(30 * MIB), "large").is_success
    ids = [upload(service, content).json()["id"] for content in (b"small", kept)]
    record, key = service.exec("6 * 7"), service.call("POST", "/v1/keys", json={"tenant": "clinic"})
    service.call("PUT", "/v1/secrets/TOKEN", json={"value": "twelve chars"})
    service.call("PUT", "/v1/checks/one", json={"sha256": sha256(b"1"), "expected_exit_code": 0})
    unfinished = service.exec("import time; time.sleep(20)", ASYNC, profile="heavy")["id"]
    if restart != "no":
        getattr(service, restart)()
        disk.fill()
        service.wait_ready = False
        service.start()
        until(lambda: service.metric('tallybox_ready{part="executor"}'), "jobs to be possible")

    small = [f"files/{ids[0]}", f"executions/{record['id']}", f"keys/{key['id']}", "secrets/TOKEN", "checks/one"]
    for path in [*small, "conversations/large"]:
        # Twice, since the service makes a little room by emptying its log.
        for _ in range(2):
            disk.fill()
            ready = service.http.get("/readyz")
        assert_full(ready)
        assert_full(upload(service, b"x"))
        assert service.metric('tallybox_ready{part="disk"}') == 0
        disk.fill()
        service.call("DELETE", f"/v1/{path}")

    assert (disk.outside / "tallybox.db").stat().st_size < 7 * MIB
    assert disk.free() > 20 * MIB
    service.until_ready()
    assert service.metric('tallybox_ready{part="disk"}') == 1
    assert service.http.get(f"/v1/files/{ids[1]}").content == kept
    assert_whole(service, service.exec("1 + 1"))
    if restart != "no":
        assert ending(final(service, unfinished)) == ("failed", "interrupted")


def test_a_disk_that_the_service_filled_is_emptied_while_writers_keep_trying(disk, start_on_disk):
    service, done = start_on_disk(), False

    def write_until_done():
        client = service.client(service.key)
        while not done:
            client.post("/v1/files?name=a&conversation_id=writers", content=os.urandom(200_000))

    assert upload(service, os.urandom(35 * MIB), "large").is_success
    with ThreadPoolExecutor() as writers:
        running = [writers.submit(write_until_done) for _ in range(3)]
        try:
            until(lambda: service.http.get("/readyz").status_code == 503, "the disk to fill")
            service.call("DELETE", "/v1/conversations/large")
        finally:
            done = True
        [writer.result() for writer in running]
    service.call("DELETE", "/v1/conversations/writers")
    assert disk.free() > 85 * MIB


def test_a_post_that_a_full_disk_refused_still_counts_as_failed_after_a_crash(disk, start_on_disk):
    service = start_on_disk()
    service.call("POST", "/v1/conversations/c/results", json={"tool_call_id": "older", "data": [1]})
    with disk.leaving(0):
        until(lambda: disk.fill() or service.http.get("/readyz").status_code == 503, "the disk to be full")
        assert_full(service.http.post("/v1/conversations/c/results", json={"tool_call_id": "newer", "data": [2]}))
        service.kill()
    service.start()
    assert (
        service.http.post("/v1/exec", json={"code": "data", "conversation_id": "c"}).json()["code"] == "source_failed"
    )


def test_an_erasure_beside_a_long_reader_waits_instead_of_filling_the_disk(disk, start_on_disk):
    service = start_on_disk()
    assert upload(service, os.urandom(30 * MIB), "large").is_success
    disk.fill(leaving=20 * MIB)
    command = [*disk.launcher, "sqlite3", disk.folder / "tallybox.db"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as reader:
        print("BEGIN; SELECT count(*) FROM files;", file=reader.stdin, flush=True)
        assert reader.stdout.readline() == "1\n"
        assert "such as a backup" in service.http.delete("/v1/conversations/large").json()["detail"]
        assert service.http.get("/v1/conversations/large").status_code == 404
        assert upload(service, b"small").is_success
    until(lambda: disk.free() > 48 * MIB, "the erasure to finish")


def released_database_with(folder, files, copies=1):
    """The released fixture, with each file added in conversations of its own as that version stored it."""
    (folder / "released.db").write_bytes(gzip.decompress(RELEASED.read_bytes()))
    with contextlib.closing(sqlite3.connect(folder / "released.db")) as database, database:
        assert database.execute("PRAGMA auto_vacuum").fetchone() == (0,)
        (tenant,) = database.execute("SELECT tenant FROM owners WHERE conversation = 'study'").fetchone()
        for name, content in ((f"{name}{copy}", content) for name, content in files.items() for copy in range(copies)):
            add = "INSERT INTO owners (tenant, conversation, used_at) VALUES (?, ?, 1)"
            owner, digest = database.execute(add, (tenant, name)).lastrowid, sha256(content)
            pieces = enumerate(content[start : start + MIB // 4] for start in range(0, len(content), MIB // 4))
            database.executemany(
                "INSERT INTO chunks VALUES (?, ?, ?, ?, ?)", ((owner, tenant, digest, *piece) for piece in pieces)
            )
            file = (f"file_{name}", owner, tenant, digest, len(content))
            database.execute("INSERT INTO files VALUES (NULL, ?, ?, NULL, ?, 'a', 'text/plain', ?, ?, 1)", file)
    return (folder / "released.db").read_bytes()


def test_a_released_database_gives_space_back_although_there_is_no_room_to_rewrite_it(disk, start_on_disk, tmp_path):
    files = {name: os.urandom(26 * MIB) for name in "abc"}
    database = disk.outside / "tallybox.db"
    database.write_bytes(released_database_with(tmp_path, files))
    service = start_on_disk()
    disk.fill()

    service.call("DELETE", "/v1/conversations/a0")
    assert disk.free() > 24 * MIB and database.stat().st_size > 78 * MIB
    files["new"] = os.urandom(8 * MIB)
    new = upload(service, files["new"]).json()["id"]
    service.kill()
    service.start()
    for name, id in (("b", "file_b0"), ("c", "file_c0"), ("new", new)):
        assert service.http.get(f"/v1/files/{id}").content == files[name]
    check = ["sqlite3", disk.folder / "tallybox.db", "PRAGMA integrity_check"]
    assert subprocess.run([*disk.launcher, *check], capture_output=True, text=True).stdout == "ok\n"

    service.call("DELETE", "/v1/conversations/b0")
    service.call("DELETE", "/v1/conversations/c0")
    assert database.stat().st_size < 10 * MIB
    service.call("DELETE", f"/v1/files/{new}")
    assert database.stat().st_size < 2 * MIB


def test_an_upgrade_on_a_full_disk_names_the_way_out_which_works(disk, start_service, tmp_path):
    (disk.outside / "tallybox.db").write_bytes(released_database_with(tmp_path, {"a": b"content"}))
    disk.fill(leaving=40 << 10)
    env = environment(tmp_path, TALLYBOX_DATA_DIR=disk.folder)
    status, output = run(*disk.launcher, BINARY, "serve", env=env)
    assert status == 2 and "disk is full" in output and "tallybox backup" in output, output
    assert "first start" in run(*disk.launcher, BINARY, "usage", env=env)[1]
    assert run(*disk.launcher, BINARY, "backup", tmp_path / "copy.db", env=env)[0] == 0
    service = start_service(DATABASE_URL=f"sqlite:{tmp_path / 'copy.db'}", TALLYBOX_BACKEND="process")
    assert service.http.get("/v1/files/file_a0").content == b"content"


def test_the_upgrade_keeps_one_whole_copy_of_those_that_the_released_version_made(disk, start_on_disk, tmp_path):
    content = os.urandom(5 * MIB)
    # The newest copy, which the migration chooses, is damaged.
    before, _, after = released_database_with(tmp_path, {"a": content}, copies=4).rpartition(content[:16])
    (disk.outside / "tallybox.db").write_bytes(before + bytes(16) + after)
    service = start_on_disk()
    until(lambda: (disk.outside / "tallybox.db").stat().st_size < 7 * MIB, "the file to shrink")
    for copy in (3, 0, 1):
        service.call("DELETE", f"/v1/conversations/a{copy}")
        assert service.http.get("/v1/files/file_a2").content == content


class PostgresOnSmallDisk(Postgres):
    """Its tables are on the disk, and its write-ahead log is not: PostgreSQL stops when that cannot be written."""

    def __enter__(self):
        self.disk = SmallDisk(self.folder / "disk", 80).__enter__()
        self.launcher = [*self.disk.launcher, f"--wdns={self.folder}"]
        if self.user:
            self.launcher, self.user = [*self.launcher, "--setuid=65534", "--setgid=65534"], {}
        self.data = "disk/data"
        return super().__enter__(f"--waldir={self.folder}/wal")

    def __exit__(self, *_):
        self.stop()
        self.disk.__exit__()
        super().__exit__()


def test_erasure_works_and_readiness_fails_when_the_disk_under_postgres_is_full(start_service):
    require(find_binaries(), "PostgreSQL's server binaries")
    with PostgresOnSmallDisk() as postgres:
        service = start_service(DATABASE_URL=postgres.url, TALLYBOX_BACKEND="process")
        record = service.exec("6 * 7")
        assert upload(service, os.urandom(25 * MIB), "large").is_success
        until(lambda: postgres.sql("SELECT pg_relation_size('reserve') > 0") == "t", "the reserve")
        postgres.disk.fill()
        assert_full(upload(service, os.urandom(MIB // 2)))
        assert_full(service.http.get("/readyz"))

        postgres.disk.fill()
        service.call("DELETE", "/v1/conversations/large")
        until(lambda: postgres.disk.free() > 24 * MIB, "the space to come back")
        service.until_ready()
        assert upload(service, os.urandom(10 * MIB)).is_success
        assert_whole(service, record)
        service.stop()


def test_postgres_can_erase_after_writers_have_taken_every_page(start_service):
    require(find_binaries(), "PostgreSQL's server binaries")
    with PostgresOnSmallDisk() as postgres:
        service, names = start_service(DATABASE_URL=postgres.url, TALLYBOX_BACKEND="process"), itertools.count()
        until(lambda: int(postgres.sql("SELECT pg_relation_size('reserve')")) >= 8 * MIB, "the reserve")
        for erased in range(3):
            for size in (8 * MIB, MIB, 100_000, 5000):
                while upload(service, os.urandom(size), f"c{next(names)}").is_success:
                    pass
            service.call("DELETE", f"/v1/conversations/c{erased}")
            until(lambda: upload(service, os.urandom(4 * MIB)).is_success, "the space to be reused")
        service.stop()
