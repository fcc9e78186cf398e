"""Secrets, allow-listed HTTP and the preflight policy, on each backend. Every server is one that these tests start."""

import io
import json
import types
import zipfile

import pytest
from harness.prerequisites import has_docker, require, require_program
from harness.service import Service, docker
from harness.waiting import until
from loopback_sites import Api, make_certificate, serving

SECRET, SECRET_KEY = Api.TOKEN, "5e" * 32
GET = "from urllib.request import Request, urlopen\n"
TOKEN = "import os\ntoken = os.environ['SECRET_LAB_TOKEN']\n"


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    certificate = make_certificate(tmp_path_factory.mktemp("sites"))
    with serving(Api) as plain, serving(Api, certificate) as secure, serving(Api) as unlisted:
        # The name of `unlisted` is allowed and its address is not.
        names = [f"localhost:{site.server_port}" for site in (secure, unlisted)]
        settings = {
            "TALLYBOX_EGRESS_ALLOW": ",".join([plain.address, secure.address, *names]),
            "TALLYBOX_SECRET_KEY": SECRET_KEY,
            "TALLYBOX_STANDARD_LIMITS": "network_connections=4,network_bytes=4MiB",
            "TALLYBOX_LOG": "debug",
        }
        yield types.SimpleNamespace(plain=plain, secure=secure, unlisted=unlisted, settings=settings, ca=certificate)
        assert unlisted.connections == 0


def equip(service, sites):
    service.call("PUT", "/v1/secrets/lab-token", json={"value": SECRET})
    service.ca = [service.call("POST", "/v1/files?name=ca.pem", content=sites.ca.read_bytes())["id"]]
    return service


@pytest.fixture(scope="module", params=["docker", "bubblewrap", "process"])
def online(request, tmp_path_factory, sites):
    require(request.param != "docker" or has_docker(), "a Docker engine")
    if request.param == "bubblewrap":
        require_program("bwrap")
    with Service(tmp_path_factory.mktemp("online"), TALLYBOX_BACKEND=request.param, **sites.settings) as service:
        yield equip(service, sites)


def events(service, code, **fields):
    with service.http.stream(
        "POST", "/v1/exec", json={"code": code, **fields}, headers={"Accept": "text/event-stream"}
    ) as reply:
        assert reply.status_code == 200, reply.read()
        yield from (json.loads(line[5:]) for line in reply.iter_lines() if line.startswith("data:"))


def test_a_secret_serves_as_a_bearer_token_over_https_and_is_then_nowhere(online, sites):
    code = (
        GET
        + TOKEN
        + (
            "import json, ssl, sys, tallybox, time\n"
            "request = Request(url, headers={'Authorization': 'Bearer ' + token})\n"
            "result = json.load(urlopen(request, context=ssl.create_default_context(cafile='ca.pem')))\n"
            "for letter in f'<{token}>': print(letter, end=''); time.sleep(0.01)\n"
            "print(dict(os.environ), file=sys.stderr); tallybox.progress(token)\n"
            "tallybox.table([{token: token}], token)\n"
            "json.dump(result, open('reply.json', 'w')); open(token.replace('/', '-')[:8], 'w').write('harmless')\n"
            "sys.exit(token)"
        )
    )
    fields = {"secrets": ["lab-token"], "network": [sites.secure.address], "files": online.ca}
    stream = list(events(online, code, variables={"url": f"{sites.secure.url}/private"}, **fields))
    record = stream[-1]
    assert record["result"] == {"readings": [3, 4], "you_sent": "Bearer ***"}, record["text"]
    assert (record["stdout"], record["error"]["message"], record["tables"][0]["rows"]) == ("<***>", "***", [["***"]])
    assert "".join(event.get("text", "") for event in stream[:-1]).startswith("<***>")
    assert [file["bytes"] for file in record["files"]] == [len("harmless")]
    assert "`reply.json` holds a secret and was withheld." in record["warnings"]
    assert (record["secrets"], record["network"]["contacted"]) == (["lab-token"], [sites.secure.address])
    assert online.call("POST", f"/v1/executions/{record['id']}/replay")["execution"]["result"] == record["result"]

    package = zipfile.ZipFile(io.BytesIO(online.http.get(f"/v1/executions/{record['id']}/package").content))
    places = {name: package.read(name) for name in package.namelist()}
    places |= {path.name: path.read_bytes() for path in (online.folder / "data").glob("tallybox.db*")}
    places |= {path: online.http.get(path).content for path in ("/v1/secrets", "/v1/executions", "/metrics")}
    places |= {"stream": json.dumps(stream).encode(), "log": online.log().encode()}
    assert {"tallybox.db", "SHA256SUMS"} <= places.keys()
    assert [name for name, content in places.items() if SECRET.encode() in content] == []


def test_a_secret_reaches_only_the_job_that_names_it_and_not_the_sandboxs_configuration(online):
    assert online.exec("import os\n[name for name in os.environ if 'SECRET' in name]")["result"] == []
    code = TOKEN + "import time\nprint(token.encode() in open('/proc/self/environ', 'rb').read())\ntime.sleep(25)"
    path = f"/v1/executions/{online.exec(code, headers={'Prefer': 'respond-async'}, secrets=['lab-token'])['id']}"
    assert until(lambda: online.call("GET", path)["stdout"]).startswith("False")
    if online.backend == "docker":
        (container,) = until(lambda: len(found := online.containers()) == 1 and found)
        assert SECRET not in docker("inspect", container)
    online.call("POST", f"{path}/stop")


def test_plain_http_carries_a_megabyte_each_way(online, sites):
    code = GET + "import os\nbody = os.urandom(1 << 20)\nurlopen(url, body).read() == body"
    record = online.exec(code, variables={"url": sites.plain.url}, network=["127.0.0.1"])
    assert record.get("result") is True, record["text"]
    assert record["network"]["contacted"] == [sites.plain.address] and record["network"]["bytes"] > 2 << 20


def test_a_host_that_the_operator_did_not_list_is_forbidden(online, sites):
    refused = online.http.post("/v1/exec", json={"code": "1", "network": [sites.unlisted.address]})
    assert (refused.status_code, refused.json()["code"]) == (403, "forbidden")
    assert sites.unlisted.address in refused.json()["detail"]


@pytest.mark.parametrize("way", ["listed but not asked for", "by a redirect", "a name for an unlisted address"])
def test_any_other_host_is_blocked_and_named(online, sites, way):
    alias = f"localhost:{sites.unlisted.server_port}"
    url, host = {
        "listed but not asked for": (sites.secure.url, sites.secure.address),
        "by a redirect": (f"{sites.plain.url}/to/{sites.unlisted.url}", sites.unlisted.address),
        "a name for an unlisted address": (f"http://{alias}", alias),
    }[way]
    before = sites.secure.connections
    record = online.exec(GET + "urlopen(url)", variables={"url": url}, network=[sites.plain.address, alias])
    assert (record["error"]["kind"], record["network"]["blocked"]) == ("blocked", [host]), record["text"]
    assert host.partition(":")[0] in record["error"]["hint"]
    assert (sites.unlisted.connections, sites.secure.connections) == (0, before)


def test_a_command_that_fails_names_each_host_that_was_blocked(start_service, sites):
    service = start_service(TALLYBOX_BACKEND="docker", **sites.settings)
    fetch = "python3 -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1])'"
    command = f"{fetch} http://first.invalid; {fetch} http://second.invalid"
    notebook = service.call("POST", "/v1/notebooks", json={"network": [sites.plain.address]})
    record = service.call("POST", "/v1/exec", json={"command": command, "notebook_id": notebook["id"]})
    assert record["error"]["hint"] == "Network access to first.invalid, second.invalid was blocked."


@pytest.mark.parametrize("network", [[], ["127.0.0.1"]])
def test_nothing_gets_out_past_the_proxy_unless_the_record_says_that_it_can(online, sites, network):
    before = sites.plain.connections
    code = (
        "import http.client as c\nsite = c.HTTPConnection(address)\nsite.request('GET', '/bytes/1')\nsite.getresponse()"
    )
    record = online.exec(code, variables={"address": sites.plain.address}, network=network)
    if online.backend == "process":
        assert "network" in record["limits"]["skipped"] and sites.plain.connections == before + 1
    else:
        assert (record["error"]["kind"], sites.plain.connections) == ("blocked", before), record["text"]


def test_connections_are_capped(online, sites):
    before = sites.plain.connections
    code = GET + "for number in range(9): print(len(urlopen(url).read()))"
    record = online.exec(code, variables={"url": f"{sites.plain.url}/bytes/1"}, network=[sites.plain.address])
    assert (record["stdout"], sites.plain.connections - before, record["error"]["kind"]) == ("1\n" * 4, 4, "blocked")
    assert "4 connections" in record["text"]


def test_bytes_are_capped_and_the_cut_is_reported(online, sites):
    url = f"{sites.plain.url}/bytes/{5 << 20}"
    record = online.exec(GET + "len(urlopen(url).read())", variables={"url": url}, network=[sites.plain.address])
    assert record["status"] == "failed" and record["network"]["bytes"] <= 4 << 20
    assert "limit of 4 MiB" in record["text"]


def test_the_policy_is_on_by_default_only_for_the_process_backend(online):
    record = online.exec("print('ran')\nimport os as system_calls\nsystem_calls.system('true')")
    if online.backend != "process":
        assert (record["status"], record["policy"]) == ("succeeded", [])
        return
    error = online.call("GET", f"/v1/executions/{record['id']}")["error"]
    assert (error["category"], error["kind"], error["type"]) == ("policy_denied", "blocked", "process_spawn")
    assert (error["line"], record["stdout"]) == (3, "")
    assert "system_calls.system('true')" in error["message"] and "Do the work in this process" in error["hint"]


def test_the_operator_chooses_the_rules_and_text_never_trips_them(start_service):
    service = start_service(TALLYBOX_POLICY_DENY="native_ffi,dynamic_code_execution,import:xml.dom")
    denied = {
        "import ctypes as c": "native_ffi",
        "run = eval": "dynamic_code_execution",
        "from xml import dom": "import:xml.dom",
    }
    assert {code: service.exec(code)["error"]["type"] for code in denied} == denied
    assert service.exec("import subprocess, xml.sax  # import ctypes\n'eval(1)'")["result"] == "eval(1)"


def test_requests_works_unchanged_and_reaches_a_name_whose_address_is_listed(science, start_service, sites):
    service = equip(start_service(TALLYBOX_DEFAULT_ENVIRONMENT=None, **sites.settings), sites)
    name = f"localhost:{sites.secure.server_port}"
    code = TOKEN + (
        "import requests\nheaders = {'Authorization': f'Bearer {token}'}\n"
        f"print(requests.get('https://{name}/private', headers=headers, verify='ca.pem').json()['readings'])\n"
        f"print(requests.post('{sites.plain.url}', data='sent').text)\nrequests.get('{sites.unlisted.url}')"
    )
    record = service.exec(code, secrets=["lab-token"], network=[name, sites.plain.address], files=service.ca)
    assert (record["stdout"], record["error"]["kind"]) == ("[3, 4]\nsent\n", "blocked"), record["text"]
    assert sorted(record["network"]["contacted"]) == sorted([name, sites.plain.address])


def test_secrets_belong_to_a_tenant_and_to_the_key_that_sealed_them(start_service):
    service = start_service(TALLYBOX_BACKEND="process", TALLYBOX_SECRET_KEY=SECRET_KEY)
    service.call("PUT", "/v1/secrets/lab-token", json={"value": SECRET})
    job = {"code": TOKEN + "len(token)", "secrets": ["lab-token"]}
    other = service.client(service.call("POST", "/v1/keys", json={"tenant": "other"})["key"])
    assert other.get("/v1/secrets").json()["items"] == []
    assert [other.post("/v1/exec", json=job).status_code, other.delete("/v1/secrets/lab-token").status_code] == [
        404
    ] * 2
    assert service.exec(**job)["result"] == len(SECRET)

    service.stop()
    service.env["TALLYBOX_SECRET_KEY"] = "77" * 32
    service.start()
    assert "another TALLYBOX_SECRET_KEY" in service.http.post("/v1/exec", json=job).json()["detail"]
    service.call("DELETE", "/v1/secrets/lab-token")
    assert service.http.post("/v1/exec", json=job).status_code == 404


def test_secrets_and_the_network_are_off_until_the_operator_turns_them_on(service, sites):
    replies = {
        service.http.put("/v1/secrets/a", json={"value": SECRET}): "TALLYBOX_SECRET_KEY",
        service.http.get("/v1/secrets"): "TALLYBOX_SECRET_KEY",
        service.http.post("/v1/exec", json={"code": "1", "secrets": ["a"]}): "TALLYBOX_SECRET_KEY",
        service.http.post("/v1/exec", json={"code": "1", "network": [sites.plain.address]}): "TALLYBOX_EGRESS_ALLOW",
    }
    for reply, setting in replies.items():
        assert (reply.status_code, setting in reply.json()["detail"]) == (403, True)
