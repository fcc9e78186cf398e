"""Has a release's binary store one of everything, and keeps that as fixtures: make_fixtures.py BINARY FOLDER

Run it once for each release that changes a stored format, with `tests` on PYTHONPATH. Fixtures are never made again or
edited: they stand for the data that users have.
"""

import gzip
import json
import sqlite3
import sys
import tempfile
from pathlib import Path

from harness.jobs import ASYNC, read, sha256
from harness.package_index import PACKAGE, PackageIndex
from harness.postgres import Postgres
from harness.service import Service
from harness.waiting import until

SETTINGS = {"TALLYBOX_SECRET_KEY": "ab" * 32, "TALLYBOX_EGRESS_ALLOW": "127.0.0.1:9", "TALLYBOX_MAX_RUNNING": 2}
CONVERSATION = "/v1/conversations/study"
KEYED_REQUEST = {"code": "len(data)", "conversation_id": "study", "timeout_seconds": 20, "labels": {"retried": "yes"}}
VISITS = '[{"rid": "r1", "kg": 70.0, "id": 1180591620717411303425}, {"rid": "r2", "kg": 73, "note": "é"}]'
CHECK = "import rule, sys, time\ntime.sleep(data[0].get('wait', 0))\nprint(rule.count(data), context)\nsys.exit(2)\n"
LIBRARY = "def count(rows): return len(rows)\n"
SLOW = "import time\nprint('begun')\ntime.sleep(25)"
CODE = {
    "mean": "sum(row['kg'] for row in data) / len(data)",
    "outputs": "import random, sys, tallybox\nprint(open('notes/é.txt').read(), k, len(results))\n"
    "print('careful', file=sys.stderr)\ntallybox.table(data, 'visits')\ntallybox.cite(data[1])\n"
    "tallybox.progress('half', 0.5)\nopen('out 春.csv', 'w').write('a,b')\nresult = {'draw': random.random()}",
    "long": "import tallybox\nfor n in range(60_000): print('line', n % 7)\n"
    "tallybox.table([{'n': 1}] * 1500)\nresult = {'rows': [7] * 60_000, 'total': 3}",
    "exception": "print('before')\ndata[0]['weight']",
    "exit": "import sys\nresult = 1\nsys.exit(3)",
    "secret": "import os\nprint(os.environ['SECRET_LAB'], len(os.environ['SECRET_LAB']))",
    "loop variable": "total = 0\nfor result in results:\n    total += len(result['data'])\ntotal",
}
FIGURE = (
    "import matplotlib.pyplot as plt, pandas as pd\nframe = pd.DataFrame(data)[['rid', 'kg']]\nprint(frame)\n"
    "plt.bar(frame.rid, frame.kg); plt.title('Weight')\nresult = frame.set_index('rid')"
)


def store_turns(service):
    def post(call, **fields):
        return service.http.post(f"{CONVERSATION}/results", json={"tool_call_id": call, **fields})

    service.call("POST", f"{CONVERSATION}/turns", json={"id": "t1", "question": "Who came?"})
    post("earlier", data=[{"n": 1}])
    service.call("POST", f"{CONVERSATION}/turns", json={"id": "t2", "question": "What do they weigh? ⚖"})
    service.call("POST", f"{CONVERSATION}/turns", json={"id": "again", "kind": "repair"})
    post("failed", status="error", error="no such table")
    post("waiting", status="pending")
    assert post("rejected", rows=[]).status_code == 422
    post("empty", data=[])
    post("some", status="partial", data=[{"n": 2}], meta={"truncated": True}, assumptions=["kg"], source="sql", unit=1)
    file = {"content": "day;fee\n05.03.2031;1,5\n", "headers": {"Content-Type": "text/csv"}}
    service.call("POST", f"{CONVERSATION}/results?tool_call_id=file", **file)
    body = f'{{"tool_call_id": "visits", "tool": "sql", "data": {VISITS}}}'
    service.call("POST", f"{CONVERSATION}/results", content=body)


def store_catalogue(service):
    service.call("PUT", "/v1/secrets/lab", json={"value": "not a real secret"})
    check = {"sha256": sha256(CHECK.encode()), "expected_exit_code": 2, "context": {"least": 5}, "code": CHECK}
    check |= {"libraries": {"rule": sha256(LIBRARY.encode())}, "sources": {"rule": LIBRARY}, "description": "Counts"}
    service.call("PUT", "/v1/checks/size", json=check)
    hints = [{"type": "KeyError", "contains": "kg", "hint": "Weights are in kg."}]
    for name, packages in (("sample", [PACKAGE]), ("science", [])):
        service.call("POST", "/v1/environments", json={"name": name, "packages": packages, "hints": hints})
    for name in ("sample", "science"):
        path = f"/v1/environments/{name}"
        until(lambda path=path: service.call("GET", path)["status"] == "ready", f"{name} to be built", 900)


def store_executions(service):
    """The ids of the executions, by what each shows."""
    file = service.call("POST", "/v1/files?name=notes/é.txt&conversation_id=study", content=b"fasting")["id"]
    service.call("POST", "/v1/files?name=alone.bin", content=bytes(range(256)))
    defaults = {"environment": "base", "profile": "standard", "timeout_seconds": 25, "files": [file], "seed": 7}
    defaults |= {"require_data": True, "variables": {"k": 2}, "labels": {"user_id": "u1"}}
    every_default = defaults | {"return_var": "answer", "secrets": ["lab"], "network": ["127.0.0.1:9"]}
    service.call("PUT", CONVERSATION, json={"defaults": defaults})
    service.call("PUT", "/v1/conversations/settings", json={"defaults": every_default})

    def run(code, **fields):
        return service.exec(code, conversation_id="study", **fields)["id"]

    def stopped(id):
        until(lambda: read(service, id)["status"] == "running")
        return service.call("POST", f"/v1/executions/{id}/stop")["id"]

    ids = {name: run(code, secrets=["lab"] if name == "secret" else None) for name, code in CODE.items()}
    ids["figure"] = run(FIGURE, environment="science")
    ids["timeout"] = run(SLOW, timeout_seconds=1)
    ids["stopped"] = stopped(run(SLOW, headers=ASYNC))
    ids["edit"] = run("answer = max(row['kg'] for row in data)", edited_from=ids["mean"], return_var="answer")
    ids["replay"] = service.call("POST", f"/v1/executions/{ids['mean']}/replay")["execution"]["id"]
    ids["keyed"] = service.exec(**KEYED_REQUEST, headers={"Idempotency-Key": "once"})["id"]
    ids["check"] = service.call("POST", "/v1/checks/size/run", json={"conversation_id": "study"})["execution"]["id"]
    waiting = service.call("POST", "/v1/checks/size/run", json={"data": [{"wait": 10}]}, headers=ASYNC)
    ids["stopped check"] = stopped(waiting["execution"]["id"])
    ids["inline"] = service.exec("data[0]", data=[{"v": 1.5}], profile="heavy", network=["127.0.0.1:9"])["id"]
    ids["environment"] = service.exec(f"import {PACKAGE}\n{PACKAGE}.VERSION", environment="sample")["id"]
    service.call("PUT", f"/v1/executions/{ids['mean']}/translations/r", json={"code": "mean(kg)"})
    return ids


def store_everything(service):
    """What a later release must still answer. It ends by killing the service, which leaves one job unfinished."""
    store_turns(service)
    store_catalogue(service)
    ids = store_executions(service)
    key = service.call("POST", "/v1/keys", json={"tenant": "clinic"})["key"]
    tenants = service.client(key).post("/v1/exec", json={"code": "6 * 7"}).json()["id"]
    service.call("POST", "/v1/tokens", json={"conversation_id": "study"})

    paths = [CONVERSATION, "/v1/conversations/settings", "/v1/files", "/v1/keys", "/v1/secrets", "/v1/checks"]
    paths += ["/v1/environments/sample", *(f"/v1/executions/{ids['mean']}/{it}" for it in ("lineage", "translations"))]
    known = {
        "ids": ids,
        "records": {id: service.http.get(f"/v1/executions/{id}").text for id in ids.values()},
        "replies": {path: service.call("GET", path) for path in paths},
        "tenant": {"key": key, "execution": tenants},
    }
    package = service.http.get(f"{CONVERSATION}/package").content
    known["unfinished"] = service.exec(SLOW, headers=ASYNC)["id"]
    service.kill()
    return known, package


def main(binary, target):
    def keep(name, content):
        (target / f"{name}.gz").write_bytes(gzip.compress(content, mtime=0))

    target.mkdir()
    with tempfile.TemporaryDirectory() as name, PackageIndex(Path(name, "index")) as index, Postgres() as postgres:
        folder, known = Path(name), {}
        index.publish("1.0")
        for database, url in (("sqlite", f"sqlite:{folder}/fixture.db"), ("postgres", postgres.url)):
            with Service(folder / database, binary=binary, DATABASE_URL=url, **SETTINGS, **index.settings) as service:
                known[database], package = store_everything(service)
        sqlite3.connect(folder / "fixture.db").execute("PRAGMA wal_checkpoint(TRUNCATE)")
        keep("sqlite.db", (folder / "fixture.db").read_bytes())
        keep("postgres.sql", postgres.run("pg_dump", "--no-owner", postgres.url).encode())
        keep("known.json", json.dumps(known, indent=1).encode())
        (target / "package.zip").write_bytes(package)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
