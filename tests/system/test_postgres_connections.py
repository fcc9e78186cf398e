"""Reaching PostgreSQL through a real PgBouncer, and over TLS."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.pgbouncer import can_track_statements, find_programs, pgbouncer
from harness.postgres import Postgres
from harness.prerequisites import require, require_program
from harness.service import BINARY, Service, environment
from harness.waiting import until


@pytest.fixture
def programs():
    return require(find_programs(), "PgBouncer")


def refusal(folder, url):
    env = environment(folder, DATABASE_URL=url, TALLYBOX_BACKEND="process")
    done = subprocess.run([BINARY], env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2, done.stderr
    return done.stderr


def assert_callers_get_their_own_rows(folder, url):
    with Service(folder, DATABASE_URL=url, TALLYBOX_BACKEND="process") as service:

        def converse(number):
            path = f"/v1/conversations/c{number}"
            for call in range(5):
                service.call("POST", f"{path}/results", json={"tool_call_id": f"q{call}", "data": [{"n": number}]})
                assert service.call("GET", path)["id"] == f"c{number}"
            return service.exec("data[0]['n']", conversation_id=f"c{number}")["result"]

        with ThreadPoolExecutor(8) as callers:
            assert list(callers.map(converse, range(8))) == list(range(8))
        assert "the database failed" not in service.log()


def test_a_pgbouncer_with_its_default_settings_works(programs, postgres, tmp_path):
    for program in programs:
        with pgbouncer(program, postgres, postgres.new_database()) as url:
            assert_callers_get_their_own_rows(tmp_path, url)


def test_transaction_mode_works_when_pgbouncer_tracks_prepared_statements(programs, postgres, tmp_path):
    require(can_track_statements(programs[-1]), "PgBouncer 1.21 or later (scripts/newer-pgbouncer)")
    settings = {"pool_mode": "transaction", "max_prepared_statements": 200, "default_pool_size": 3}
    settings |= {"server_round_robin": 1}
    with pgbouncer(programs[-1], postgres, postgres.new_database(), **settings) as url:
        # The second start finds several server connections, and gets another for each transaction.
        for number in range(3):
            assert_callers_get_their_own_rows(tmp_path / str(number), url)
            assert postgres.sql("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'") == "0"


@pytest.mark.parametrize(("round_robin", "size"), [(0, 3), (1, 1), (1, 2), (1, 3)])
@pytest.mark.parametrize("mode", ["transaction", "statement"])
def test_a_mode_that_would_mix_up_statements_stops_start_up(programs, postgres, tmp_path, mode, round_robin, size):
    for program in programs:
        settings = {"pool_mode": mode, "server_round_robin": round_robin, "min_pool_size": size}
        settings |= {"default_pool_size": size}
        settings |= {"max_prepared_statements": 0} if can_track_statements(program) else {}
        with pgbouncer(program, postgres, postgres.new_database(), **settings) as url:
            # The second start meets whatever the first left on the server's connections.
            for _ in range(2):
                said = refusal(tmp_path, url)
                assert "session mode" in said and ("does not keep each" in said) == (mode == "transaction"), said
            assert "`statement-cache-capacity=0` is refused" in refusal(tmp_path, f"{url}?statement-cache-capacity=0")
            assert postgres.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'", url) == "0"


def test_a_private_authority_is_trusted_through_sslrootcert(postgres, tmp_path):
    def certify(name, *options):
        command = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2"]
        command += ["-subj", f"/CN={name}", "-out", f"{name}.crt", "-keyout", f"{name}.key", *options]
        subprocess.run([require_program("openssl"), *command], cwd=tmp_path, check=True, capture_output=True)

    certify("authority")
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    certify("server", "-CA", "authority.crt", "-CAkey", "authority.key", *extensions)
    with Postgres() as server:
        for name in ("server.crt", "server.key"):
            copy = shutil.copy(tmp_path / name, server.folder / "data")
            shutil.chown(copy, server.folder.stat().st_uid)
        server.sql("ALTER SYSTEM SET ssl = on")
        server.sql("SELECT pg_reload_conf()")
        until(lambda: server.sql("SHOW ssl") == "on", "TLS to be on")

        url = f"{server.url}?sslmode=verify-full"
        assert "UnknownIssuer" in refusal(tmp_path, url)
        assert "UnknownIssuer" in refusal(tmp_path, f"{server.url}?sslrootcert=system")
        assert f"{tmp_path}/absent.crt cannot be read" in refusal(tmp_path, f"{url}&sslrootcert={tmp_path}/absent.crt")
        url += f"&sslrootcert={tmp_path}/authority.crt"
        with Service(tmp_path, DATABASE_URL=url, TALLYBOX_BACKEND="process") as service:
            assert service.exec("6 * 7")["result"] == 42
            encrypted = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)"
            assert server.sql(f"{encrypted} WHERE application_name = 'tallybox'") == "t"
