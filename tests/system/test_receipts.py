"""Receipts, checked by other people's verifiers and by `tallybox verify --key`."""

import base64
import hashlib
import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from harness.jobs import ASYNC, final
from harness.packages import download, run, verify
from harness.prerequisites import require
from harness.service import BINARY, ROOT, environment
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import SSlibKey

EXECUTION, ANSWER = "urn:tallybox:execution:v1", "urn:tallybox:answer:v1"


def keys_of(service):
    return service.client(None).get("/v1/receipts/keys").json()["items"]


def receipt_of(service, record):
    return service.call("GET", f"/v1/executions/{record['id']}/receipt")


def opened(receipt, keys):
    """The statement, if securesystemslib finds it signed by one of the keys."""
    trusted = [SSlibKey.from_crypto(serialization.load_pem_public_key(key["pem"].encode()), key["id"]) for key in keys]
    envelope = Envelope.from_dict(json.loads(json.dumps(receipt)))
    envelope.verify(trusted, 1)
    return json.loads(envelope.payload)


def with_changed_byte(receipt):
    payload = base64.b64decode(receipt["payload"]).replace(b'"tenant":"d', b'"tenant":"e')
    assert payload != base64.b64decode(receipt["payload"])
    return receipt | {"payload": base64.b64encode(payload).decode()}


def converse(service, name):
    service.call("POST", f"/v1/conversations/{name}/results", json={"tool_call_id": "q", "data": [70, 73]})
    record = service.exec("sum(data) / len(data)", conversation_id=name, seed=7)
    return record, service.call("POST", f"/v1/conversations/{name}/answers", json={"text": "It is 71.5."})


@pytest.fixture(scope="module")
def signed(service, tmp_path_factory):
    """A record, an answer, their package, and a file with the public key."""
    folder = tmp_path_factory.mktemp("signed")
    (folder / "key.pem").write_text(keys_of(service)[0]["pem"])
    return (
        *converse(service, "signed"),
        download(service, "/v1/conversations/signed", folder / "package"),
        folder / "key.pem",
    )


def test_securesystemslib_verifies_a_receipt_and_refuses_a_changed_byte(service, signed):
    record, answer, *_ = signed
    receipt, keys = receipt_of(service, record), keys_of(service)
    statement = opened(receipt, keys)
    stored = hashlib.sha256(service.http.get(f"/v1/executions/{record['id']}").content).hexdigest()
    hashes = [stored, *(record["hashes"][name] for name in ("code", "data", "result"))]
    assert [subject["digest"]["sha256"] for subject in statement["subject"]] == hashes
    assert (statement["_type"], statement["predicateType"]) == ("https://in-toto.io/Statement/v1", EXECUTION)
    said = statement["predicate"]
    assert (said["seed"], said["sources"]["data_ref"], said["finished_at"]) == (7, "q", record["finished_at"])
    assert said["environment"]["image"] == record["environment"]["image"]

    answers_receipt = service.call("GET", f"/v1/answers/{answer['id']}/receipt")
    assert opened(answers_receipt, keys)["predicate"]["records"] == {record["id"]: stored}
    for each in (receipt, answers_receipt):
        with pytest.raises(VerificationError):
            opened(with_changed_byte(each), keys)


def test_cosign_verifies_a_packages_files_and_refuses_a_changed_byte(signed, tmp_path):
    program = require(
        shutil.which("cosign", path=ROOT / "target/cosign/bin") or shutil.which("cosign"), "the program cosign"
    )
    record, answer, package, key = signed

    def cosign(kind, receipt, file):
        options = ("--key", key, "--type", kind, "--insecure-ignore-tlog", "--signature", receipt)
        return run(program, "verify-blob-attestation", *options, file)

    for kind, folder, names in (
        (
            EXECUTION,
            package / "executions" / record["id"],
            ("record.json", "code.py", "data.manifest", "result.manifest"),
        ),
        (ANSWER, package / "answers" / answer["id"], ("answer.json", "answer.txt")),
    ):
        for name in names:
            status, output = cosign(kind, folder / "receipt.json", folder / name)
            assert status == 0, output
        (tmp_path / "file").write_bytes((folder / names[0]).read_bytes().replace(b"71.5", b"71.6", 1))
        assert cosign(kind, folder / "receipt.json", tmp_path / "file")[0] != 0
        (tmp_path / "receipt").write_text(
            json.dumps(with_changed_byte(json.loads((folder / "receipt.json").read_text())))
        )
        assert cosign(kind, tmp_path / "receipt", folder / names[0])[0] != 0


def rewrite_sums(package):
    names = [line.split("  ", 1)[1] for line in (package / "SHA256SUMS").read_text().splitlines()]
    sums = [
        f"{hashlib.sha256((package / name).read_bytes()).hexdigest()}  {name}\n"
        for name in names
        if (package / name).exists()
    ]
    (package / "SHA256SUMS").write_text("".join(sums))


def test_a_forgery_with_fresh_sums_fails_only_with_the_key(signed, tmp_path):
    record, answer, package, key = signed
    status, output = verify(tmp_path, package.with_suffix(".zip"), "--key", key)
    assert status == 0 and "Receipts: 2" in output, output

    def replace(old, new):
        return lambda file: file.write_text(file.read_text().replace(old, new))

    for index, (name, forge) in enumerate(
        (
            (f"executions/{record['id']}/record.json", replace(record["finished_at"], "2020-01-01T00:00:00Z")),
            (f"answers/{answer['id']}/answer.txt", replace("71.5", "75.1")),
            (f"executions/{record['id']}/receipt.json", lambda file: file.unlink()),
        )
    ):
        forged = shutil.copytree(package, tmp_path / str(index))
        forge(forged / name)
        rewrite_sums(forged)
        assert verify(tmp_path, forged)[0] == 0
        status, output = verify(tmp_path, forged, "--key", key)
        assert status == 1 and name in output, output


def test_a_record_that_is_rewritten_in_the_database_is_not_signed_again(start_service, tmp_path):
    service = start_service()
    record, _ = converse(service, "c")
    receipt, data = receipt_of(service, record), service.folder / "data"
    service.stop()
    secret = (data / "signing-key.pem").read_text().splitlines()[1].encode()
    (database,) = data.glob("*.db")
    assert secret not in database.read_bytes() and (data / "signing-key.pem").stat().st_mode & 0o077 == 0
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute(
            "UPDATE executions SET record = replace(record, ?, '2020-01-01T00:00:00Z')", [record["finished_at"]]
        )
    service.start()
    assert receipt_of(service, record) == receipt
    (tmp_path / "key.pem").write_text(keys_of(service)[0]["pem"])
    package = download(service, f"/v1/executions/{record['id']}", tmp_path / "package")
    status, output = verify(tmp_path, package, "--key", tmp_path / "key.pem")
    assert status == 1 and "record.json: not what its receipt signs" in output


def test_failed_and_stopped_jobs_are_signed_once_they_have_ended(service):
    running = service.exec("import time\ntime.sleep(10)", headers=ASYNC)
    assert service.http.get(f"/v1/executions/{running['id']}/receipt").status_code == 409
    service.call("POST", f"/v1/executions/{running['id']}/stop")
    for record, status in ((final(service, running["id"]), "stopped"), (service.exec("1 / 0"), "failed")):
        assert opened(receipt_of(service, record), keys_of(service))["predicate"]["status"] == status


def test_after_a_rotation_old_receipts_verify_with_the_old_key_alone(start_service, tmp_path):
    service = start_service()
    old, (old_key,) = service.exec("1"), keys_of(service)
    service.stop()
    assert run(BINARY, "signing-key", "rotate", env=service.env)[0] == 0
    service.start()
    new_key, retired = keys_of(service)
    assert retired == old_key != new_key
    assert run(BINARY, "signing-key", "public", env=service.env) == (0, new_key["pem"] + old_key["pem"])
    for record, own, other in ((old, old_key, new_key), (service.exec("2"), new_key, old_key)):
        assert opened(receipt_of(service, record), [own])["predicate"]["id"] == record["id"]
        with pytest.raises(VerificationError):
            opened(receipt_of(service, record), [other])


def test_replicas_share_a_key_that_another_program_made(start_service, postgres, tmp_path):
    private, file = Ed25519PrivateKey.generate(), tmp_path / "shared.pem"
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    file.write_bytes(private.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    shared = {"DATABASE_URL": postgres.new_database(), "TALLYBOX_SIGNING_KEY": file}
    one, other = start_service(**shared), start_service(**shared)
    public = private.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo).decode()
    assert [key["pem"] for key in keys_of(other)] == [public]
    record, answer = converse(one, "c")
    assert opened(receipt_of(other, record), keys_of(other))["predicate"]["id"] == record["id"]
    assert opened(other.call("GET", f"/v1/answers/{answer['id']}/receipt"), keys_of(other))["predicate"]["supported"]


@pytest.mark.parametrize("content", [None, "not a key"])
def test_a_key_file_that_cannot_be_used_stops_the_start(tmp_path, content):
    if content:
        (tmp_path / "key.pem").write_text(content)
    status, output = run(BINARY, env=environment(tmp_path, TALLYBOX_SIGNING_KEY=tmp_path / "key.pem"))
    assert status != 0 and "TALLYBOX_SIGNING_KEY" in output and "key.pem" in output
