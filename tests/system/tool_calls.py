"""An application as a test plays it over HTTP: it declares tools and answers a job's calls."""

import uuid

PATIENT = {"type": "object", "properties": {"patient": {"type": "integer"}}, "required": ["patient"]}
LAB = {"name": "lab", "description": "A patient's latest value.", "parameters": PATIENT}
VISITS = {"name": "visits", "query": True}
TOOLS = [LAB, VISITS]
IMPORTS = "import asyncio, tallybox\nfrom tallybox.tools import acall, call\n"


def start(service, code, **fields):
    return service.exec(IMPORTS + code, **{"tools": TOOLS, **fields})


def post_answers(service, record, *results, **options):
    """Each result goes to the record's call in the same place."""
    entries = [{"id": call["id"], **result} for call, result in zip(record["tool_calls"], results, strict=False)]
    return service.http.post(f"/v1/executions/{record['id']}/tool-results", json={"results": entries}, **options)


def answer(service, record, *results, **options):
    assert record["status"] == "waiting", record["text"]
    reply = post_answers(service, record, *results, **options)
    assert reply.is_success, reply.text
    return reply.json()


def serve(service, record, seen=None):
    """Answers every call with ten times its patient's number, and returns the final record."""
    while record["status"] == "waiting":
        patients = [call["arguments"]["patient"] for call in record["tool_calls"]]
        if seen is not None:
            seen.append(patients)
        record = answer(service, record, *({"result": patient * 10} for patient in patients))
    return record


def conversation(service, **defaults):
    """Its fields for /v1/exec, and its path."""
    name = uuid.uuid4().hex
    service.call("PUT", f"/v1/conversations/{name}", json={"defaults": {"tools": TOOLS, **defaults}})
    return {"conversation_id": name, "tools": None}, f"/v1/conversations/{name}"


def refusal(reply):
    return reply.status_code, reply.json()["code"]
