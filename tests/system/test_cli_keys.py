"""`tallybox keys`, beside a running service and before there is one."""

import subprocess

from harness.prerequisites import require
from harness.service import BINARY, environment


def keys(env, *arguments):
    require(BINARY.exists(), "the binary (cargo build)")
    return subprocess.run([BINARY, "keys", *arguments], env=env, capture_output=True, text=True, timeout=60)


def test_a_running_service_honours_a_new_key_and_its_revocation_at_once(service):
    key = keys(service.env, "create", "clinic").stdout.strip()
    http = service.client(key)
    token = service.client(http.post("/v1/tokens", json={"conversation_id": "c"}).json()["token"])
    assert token.get("/v1/tools").status_code == 200

    listing = keys(service.env, "list").stdout
    (id,) = (line.split("\t")[0] for line in listing.splitlines() if "\tclinic\t" in line)
    assert key not in listing
    assert keys(service.env, "revoke", id).returncode == 0
    assert (http.get("/v1/tools").status_code, token.get("/v1/tools").status_code) == (401, 401)
    again = keys(service.env, "revoke", id)
    assert again.returncode == 2 and id in again.stderr


def test_a_key_can_be_made_before_the_first_start_and_only_its_hash_is_stored(start_service, tmp_path):
    made = keys(environment(tmp_path), "create", "early")
    key = made.stdout.strip()
    assert "new database" in made.stderr and key not in made.stderr
    assert not any(key.encode() in path.read_bytes() for path in (tmp_path / "data").iterdir())
    service = start_service(ready=False, TALLYBOX_DATA_DIR=tmp_path / "data")
    assert service.client(key).get("/v1/executions").status_code == 200


def test_a_wrong_folder_or_tenant_is_named_and_starts_no_database(tmp_path):
    for arguments, cause in [
        (["list"], "TALLYBOX_DATA_DIR"),
        (["revoke", "k"], "no database"),
        (["create", "a b"], "tenant"),
    ]:
        done = keys(environment(tmp_path), *arguments)
        assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr
    assert list(tmp_path.iterdir()) == []
