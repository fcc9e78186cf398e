"""A notebook as a test drives it over HTTP."""

import uuid

from harness.jobs import ASYNC, read
from harness.waiting import until


class Notebook:
    """One that stands alone."""

    def __init__(self, service, **settings):
        self.service = service
        self.id = service.call("POST", "/v1/notebooks", json=settings)["id"]
        self.fields = {"notebook_id": self.id}

    def post(self, on=None, headers=None, **fields):
        return (on or self.service).http.post("/v1/exec", json=self.fields | fields, headers=headers)

    def run(self, code=None, **fields):
        reply = self.post(**({"code": code} if code else {}), **fields)
        assert reply.is_success, reply.text
        record = reply.json()
        self.id = record["notebook"]["id"]
        return record

    def value(self, code, **fields):
        record = self.run(code, **fields)
        assert record["status"] == "succeeded", record["text"]
        return record.get("result")

    def begin(self, code=None, **fields):
        """Returns the id of a cell once it has printed something."""
        id = self.run(code, headers=ASYNC, **fields)["id"]
        until(lambda: read(self.service, id)["stdout"], "the cell to print")
        return id

    def call(self, method, path="", on=None, **options):
        return (on or self.service).call(method, f"/v1/notebooks/{self.id}{path}", **options)

    def request(self, method, path="", **options):
        return self.service.http.request(method, f"/v1/notebooks/{self.id}{path}", **options)

    def paths(self):
        return [file["path"] for file in self.call("GET", "/files")["items"]]

    def evict(self):
        """Takes its sandbox away, on a service that keeps only one."""
        Notebook(self.service).run("pass")
        self.until_gone()

    def until_gone(self):
        until(lambda: not self.call("GET")["is_live"], "the sandbox to go")

    def replay(self, record):
        return self.service.call("POST", f"/v1/executions/{record['id']}/replay")


class Chat(Notebook):
    """A conversation with `notebook: true` in its defaults."""

    def __init__(self, service, **defaults):
        self.service, self.name = service, uuid.uuid4().hex
        self.fields = {"conversation_id": self.name}
        self.path = f"/v1/conversations/{self.name}"
        service.call("PUT", self.path, json={"defaults": {"notebook": True, **defaults}})

    def turn(self, id, *weights):
        self.service.call("POST", f"{self.path}/turns", json={"id": id})
        if weights:
            self.query(f"{id}-query", *weights)

    def query(self, id, *weights, **fields):
        result = {"tool_call_id": id, **(fields or {"data": [{"kg": kg} for kg in weights]})}
        self.service.call("POST", f"{self.path}/results", json=result)

    def token(self):
        return {"Authorization": "Bearer " + self.service.call("POST", "/v1/tokens", json=self.fields)["token"]}


def state(record):
    return record["notebook"]["state"], record["notebook"]["lost"]


def earlier(record):
    return {each["name"]: each["turn_id"] for each in record["notebook"]["earlier"]}
