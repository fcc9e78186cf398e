"""The examples as a user runs them, against the real service. The agent's model is a scripted loopback endpoint."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from fault_proxy import QuietHandler, serving


def calls(*named_arguments):
    tool_calls = [
        {"id": f"call_{index}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for index, (name, arguments) in enumerate(named_arguments)
    ]
    return {"role": "assistant", "content": None, "tool_calls": tool_calls}


def sql(text):
    return "query_sql", {"sql": text}


def python(code):
    return "python_exec", {"code": code}


def says(text):
    return {"role": "assistant", "content": text}


@pytest.fixture
def run_agent(run_example):
    def run(script, *arguments):
        requests = []

        class Model(QuietHandler):
            def do_POST(self):
                requests.append(json.loads(self.read_body()))
                body = json.dumps({"choices": [{"message": script[len(requests) - 1]}]}).encode()
                self.reply(200 if self.path == "/v1/chat/completions" else 404, body, {})

        with serving(Model) as url:
            return run_example("agent.py", "A question?", "--base-url", f"{url}/v1", *arguments), requests

    return run


def cited(process, direct):
    assert process.returncode == 0, process.stderr
    return direct.execution(process.stdout.rpartition("Execution: ")[2].strip())


def test_the_quickstart_prints_the_mean(run_example):
    process = run_example("quickstart.py")
    assert process.returncode == 0, process.stderr
    assert process.stdout.endswith("Result:\n6.25\n")


def test_the_quickstart_is_ten_lines():
    source = (Path(__file__).parents[2] / "examples/quickstart.py").read_text()
    assert sum(bool(line.strip()) for line in source.splitlines()) <= 10


def test_the_agent_corrects_itself_from_the_hint_and_cites_the_execution(run_agent, direct):
    script = [
        calls(sql("SELECT day, age FROM visits"), python("max(row['years'] for row in data)")),
        calls(python("max(row['age'] for row in data)")),
        says("The oldest is 77."),
    ]
    process, requests = run_agent(script)
    assert cited(process, direct).result == 77
    assert process.stdout.startswith("The oldest is 77.")
    assert [tool["function"]["name"] for tool in requests[0]["tools"]] == ["query_sql", "python_exec"]
    queried, failed = requests[1]["messages"][-2:]
    assert (queried["tool_call_id"], json.loads(queried["content"])["row_count"]) == ("call_0", 240)
    assert failed["tool_call_id"] == "call_1" and "KeyError" in failed["content"] and "age" in failed["content"]
    assert "2024-03-01" not in json.dumps(requests)


def test_an_answer_without_a_computation_is_sent_back(run_agent, direct):
    script = [says("About 200."), calls(sql("SELECT rid FROM visits"), python("len(data)")), says("240.")]
    process, _ = run_agent(script)
    assert cited(process, direct).result == 240
    assert "About" not in process.stdout


def test_after_a_failed_query_older_rows_are_not_used_and_the_agent_gives_up_at_the_limit(run_agent):
    script = [calls(sql("SELECT age FROM visits"), sql("SELECT nothing FROM visits")), calls(python("len(data)"))]
    process, requests = run_agent(script, "--max-failures", "2")
    assert (process.returncode, process.stdout, len(requests)) == (1, "", 2)
    assert "python_exec: failed" in process.stderr and "2 failed attempts" in process.stderr


def test_the_model_can_read_a_database_but_not_change_it_or_copy_it(run_agent, direct, tmp_path):
    path, copy = tmp_path / "my data.db", tmp_path / "copy.db"
    with closing(sqlite3.connect(path)) as database:
        database.executescript("CREATE TABLE t (n); INSERT INTO t VALUES (1), (2)")
    script = [
        calls(sql("DELETE FROM t"), sql(f"VACUUM INTO '{copy}'")),
        calls(sql("SELECT n FROM t"), python("len(data)")),
        says("Two."),
    ]
    process, _ = run_agent(script, "--database", path)
    assert (cited(process, direct).result, copy.exists()) == (2, False)
