"""The examples as a user runs them, against the real service. The agent's model is a scripted loopback endpoint."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from fault_proxy import serving
from scripted_model import ScriptedModel


def calls(*named_arguments):
    return list(named_arguments)


def sql(text):
    return "query_sql", {"sql": text}


def python(code):
    return "python_exec", {"code": code}


def says(text):
    return text


@pytest.fixture
def run_agent(run_example, require):
    require("openai")

    def run(script, *arguments, **behaviour):
        model = ScriptedModel(script, **behaviour)
        with serving(model.handler()) as url:
            process = run_example("agent.py", "A question?", "--base-url", f"{url}/v1", *arguments)
        assert model.faults == []
        return process, model.requests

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


def test_the_agent_has_a_wrong_number_repaired_once(run_agent, direct):
    count = calls(sql("SELECT day FROM visits"), python("len(data)"))
    process, requests = run_agent([count, says("There were 204 visits."), says("There were 240 visits.")])
    assert cited(process, direct).result == 240 and process.stdout.startswith("There were 240 visits.")
    assert "204" in requests[2]["messages"][-1]["content"] and "240" in requests[2]["messages"][-1]["content"]

    process, requests = run_agent([count, says("There were 204 visits."), says("There were 420 visits.")])
    assert (process.returncode, process.stdout, len(requests)) == (1, "", 3)
    assert "still not supported" in process.stderr and "420" in process.stderr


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


COUNT = [calls(sql("SELECT rid FROM visits"), python("len(data)")), says("240.")]


@pytest.mark.parametrize(
    ("arguments", "chat_status"), [(["--api", "responses"], 200), ([], 400), ([], 404)], ids=["chosen", "400", "404"]
)
def test_the_agent_works_over_the_responses_api(run_agent, direct, arguments, chat_status):
    script = [
        says("About 70."),
        calls(sql("SELECT day, age FROM visits"), python("max(row['years'] for row in data)")),
        calls(("python_exec", {"code": "max(row['age'] for row in data)", "data_ref": "", "timeout_seconds": 0})),
        says("The oldest is 77."),
    ]
    process, requests = run_agent(script, *arguments, chat_status=chat_status)
    assert cited(process, direct).result == 77
    assert process.stdout.startswith("The oldest is 77.\n")
    tools = [(tool["name"], tool["strict"]) for tool in requests[0]["tools"]]
    assert tools == [("query_sql", False), ("python_exec", False)]
    queried, failed = requests[2]["input"][-2:]
    assert json.loads(queried["output"])["row_count"] == 240 and "KeyError" in failed["output"]
    assert all(request["store"] is False for request in requests)
    assert "2024-03-01" not in json.dumps(requests)


@pytest.mark.parametrize(("arguments", "status"), [(["--api", "chat"], 400), ([], 401)])
def test_a_chosen_api_or_a_refused_key_is_reported_and_no_other_api_is_tried(run_agent, arguments, status):
    process, requests = run_agent(COUNT, *arguments, chat_status=status)
    assert (process.returncode, requests) == (1, [])
    assert f"answered {status}" in process.stderr and "Traceback" not in process.stderr


def test_a_response_that_was_cut_short_is_not_acted_on(run_agent):
    process, _ = run_agent(COUNT, "--api", "responses", finishes=False)
    assert (process.returncode, process.stdout) == (1, "")
    assert "max_output_tokens" in process.stderr and "query_sql" not in process.stderr


def test_the_agent_reaches_a_local_model_past_the_proxy(run_agent, direct, web_proxy):
    process, _ = run_agent(COUNT)
    assert (cited(process, direct).result, web_proxy) == (240, [])


def test_the_agent_reaches_a_remote_model_through_the_proxy(run_example, web_proxy):
    process = run_example("agent.py", "A question?", "--base-url", "http://model.invalid/v1")
    assert web_proxy == ["http://model.invalid/v1/chat/completions"] and "418" in process.stderr
