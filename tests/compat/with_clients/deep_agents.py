"""`TallyboxSandbox` under LangChain's published tests, and what is particular to it.

It needs a running service, named by TALLYBOX_URL and TALLYBOX_KEY.
"""

import asyncio
import json
import os
import shlex
import time
import uuid

import pytest
from deepagents import create_deep_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_tests.integration_tests import SandboxIntegrationTests
from tallybox_client import Client, QueryResult
from tallybox_client.deepagents import TallyboxSandbox

ABSOLUTE = "BaseSandbox.glob returns absolute paths, and the test expects relative ones"


@pytest.fixture(scope="module")
def client():
    with Client(os.environ["TALLYBOX_URL"], os.environ["TALLYBOX_KEY"]) as client:
        yield client


@pytest.fixture(scope="module")
def shared(client):
    with client.create_notebook() as notebook:
        yield TallyboxSandbox(notebook)


@pytest.fixture
def chat(client):
    """A conversation in its first turn."""
    conversation = client.conversation(f"deep-agents-{uuid.uuid4().hex}")
    conversation.start_turn()
    yield conversation
    conversation.erase()


def fails_for_any_backend(name, reason):
    def test(self, sandbox_backend, sandbox_test_root):
        getattr(SandboxIntegrationTests, name)(self, sandbox_backend, sandbox_test_root)

    return pytest.mark.xfail(reason=reason, strict=True, raises=AssertionError)(test)


# The published async tests have no mark of their own.
@pytest.mark.asyncio
@pytest.mark.filterwarnings("ignore:.*is marked with '@pytest.mark.asyncio' but it is not an async function")
@pytest.mark.filterwarnings("ignore:Class-scoped fixtures defined as instance methods")
class TestPublished(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self, shared):
        return shared

    test_glob = fails_for_any_backend("test_glob", ABSOLUTE)
    test_glob_basic_pattern = fails_for_any_backend("test_glob_basic_pattern", ABSOLUTE)
    test_glob_hidden_files_explicitly = fails_for_any_backend("test_glob_hidden_files_explicitly", ABSOLUTE)
    test_glob_with_character_class = fails_for_any_backend("test_glob_with_character_class", ABSOLUTE)
    test_glob_with_question_mark = fails_for_any_backend("test_glob_with_question_mark", ABSOLUTE)
    test_glob_with_directories = fails_for_any_backend(
        "test_glob_with_directories", "BaseSandbox.glob returns only files, and the test expects folders too"
    )
    test_write_existing_file_fails = fails_for_any_backend(
        "test_write_existing_file_fails", "BaseSandbox.write overwrites a file, and the test expects an error"
    )


def test_a_command_that_read_uploaded_files_replays_as_identical(client):
    with client.create_notebook() as notebook:
        sandbox = TallyboxSandbox(notebook)
        sandbox.upload_files([("/tmp/in/a.txt", b"one\n"), ("/workspace/b.txt", b"two\n")])
        assert sandbox.download_files(["/tmp/in/a.txt"])[0].content == b"one\n"
        long = f"cat /tmp/in/a.txt b.txt # {'x' * 200_000}"
        assert sandbox.execute(long).output == "one\ntwo\n"
        replay = client.replay(notebook.cells()[-1].id)
        assert (replay.verdict, replay.execution.stdout) == ("identical", "one\ntwo\n")
        assert [file.path for file in notebook.files()] == ["b.txt"]


def test_odd_names_arrive_as_they_are(shared):
    odd = "-a 'b' \"c\" $(touch ran) `touch ran` *;é%2F?#"
    paths = [f"/tmp/{odd}/\n\\", f"/workspace/{odd}", "/workspace/a\\b\n", "/workspace/data.json"]
    files = [(path, b"\0\xff" + path.encode()) for path in paths]
    assert [response.error for response in shared.upload_files(files)] == [None] * len(files)
    assert [(response.path, response.content) for response in shared.download_files(paths)] == files
    assert shared.execute(f"test ! -e ran && rm {shlex.join(paths)}").exit_code == 0


def test_each_failed_transfer_has_its_code(shared):
    shared.execute("mkdir -p folder empty && touch folder/file")
    uploads = {
        "/usr/file": "permission_denied",
        "/workspace/folder": "is_directory",
        "/workspace/folder/file/below": "invalid_path",
        "/tmp/a\0b": "invalid_path",
    }
    assert {r.path: r.error for r in shared.upload_files([(path, b"") for path in uploads])} == uploads
    downloads = {"/workspace/none": "file_not_found", "/workspace/empty": "is_directory", "/dev/zero": "invalid_path"}
    assert {r.path: r.error for r in shared.download_files(list(downloads))} == downloads
    assert ".transfer" not in shared.execute("ls -A").output


def test_a_command_gives_both_streams_and_its_exit_code(shared):
    response = shared.execute("printf out; echo err >&2; exit 3")
    assert (response.output, response.exit_code, response.truncated) == ("out\nerr\n", 3, False)


def test_a_timeout_and_a_refusal_are_explained(shared):
    response = shared.execute("echo begun; sleep 20", timeout=1)
    assert response.exit_code == 124
    assert response.output.startswith("begun\n[Tallybox: The command timed out. The time limit was 1 s")
    refused = shared.execute("echo \0")
    assert refused.exit_code == 1 and "NUL" in refused.output


def test_output_is_truncated_only_past_what_the_service_stores(shared):
    whole = shared.execute(r"head -c 50000 /dev/zero | tr '\0' '\377' >&2", timeout=0)
    assert (whole.output, whole.truncated) == ("\ufffd" * 50_000, False)
    cut = shared.execute("head -c 17000000 /dev/zero | tr '\\0' x")
    assert (cut.exit_code, cut.truncated) == (0, True)
    assert 16_000_000 < len(cut.output) < 17_000_000


def test_a_file_too_large_to_store_is_named_but_not_in_output_that_is_parsed(shared):
    shared.upload_files([("/workspace/big", b"small"), ("/workspace/note", b"text")])
    shared._run("truncate -s 33M big")
    assert shared.read("/workspace/note").file_data["content"] == "text"
    assert "output_bytes" in shared.download_files(["/workspace/big"])[0].error
    output = shared.execute("rm big; ls -A").output
    assert "lost with the sandbox: big." in output and ".transfer" not in output


def test_the_model_is_told_that_the_sandbox_was_replaced(client):
    with client.create_notebook(idle_seconds=1) as notebook:
        sandbox = TallyboxSandbox(notebook)
        sandbox.execute("echo kept > file; sleep 60 &")
        deadline = time.monotonic() + 30
        while notebook.read().is_live and time.monotonic() < deadline:
            time.sleep(0.1)
        assert sandbox.read("/workspace/file").error is None
        assert sandbox.execute("cat file").output.startswith("kept\n[Tallybox: The sandbox was replaced.")
        assert sandbox.execute("cat file").output == "kept\n"


def test_in_a_conversation_data_json_has_the_rows_and_never_older_ones(chat):
    chat.add_result([{"kg": 70}])
    sandbox = TallyboxSandbox(chat.notebook())
    assert b"70" in sandbox.download_files(["/workspace/data.json"])[0].content
    assert "70" in sandbox.execute(f"cat data.json # {'x' * 200_000}").output
    chat.add_result([])
    refused = sandbox.execute("cat data.json")
    assert refused.exit_code == 1 and "no rows" in refused.output
    assert json.loads(sandbox.download_files(["/workspace/data.json"])[0].content)["data"] is None
    assert sandbox.upload_files([("/tmp/data.json", b"{}")])[0].error is None


def test_the_model_is_told_of_files_from_earlier_rows_and_of_partial_ones_by_every_tool_that_shows_them(chat):
    chat.add_result([{"kg": 70}])
    sandbox = TallyboxSandbox(chat.notebook())
    assert sandbox.execute("cp data.json a.json; cp data.json b.json").output == ""
    assert sandbox.read("/workspace/a.json").error is None
    sandbox.write("/workspace/notes.txt", "kg")
    chat.start_turn()
    chat.add_result(QueryResult([{"kg": 73}], partial=True))

    assert sandbox.read("/workspace/notes.txt").error is None
    first, again = sandbox.read(file_path="/workspace/./a.json"), sandbox.read("/workspace/a.json")
    assert first.error.startswith("May be made from an earlier turn's rows: a.json.") and not first.file_data
    assert "70" in again.file_data["content"]
    first, again = asyncio.run(sandbox.agrep("kg", "/workspace")), sandbox.grep("kg", "/workspace")
    assert "rows: b.json." in first.error and (first.matches, len(again.matches)) == (None, 3)
    assert "earlier turn's rows: a.json, b.json." in sandbox.execute("cat a.json; rm a.json b.json").output

    output = sandbox.execute("cat data.json").output
    assert "73" in output and "[Tallybox: The data is incomplete" in output and "earlier" not in output
    assert "The data is incomplete" in sandbox.grep("kg", "/workspace/data.json").error
    sandbox.execute("cp data.json part.json")
    assert "The data is incomplete: part.json" in sandbox.read("/workspace/part.json").error

    sandbox.execute("echo >> data.json; rm part.json")
    chat.add_result([{"kg": 85}])
    assert "no query updates it" in sandbox.read("/workspace/data.json").error
    sandbox.delete("/workspace/data.json")
    output = sandbox.execute("cat data.json").output
    assert "85" in output and "no query updates it" not in output


def test_a_refusal_is_not_an_empty_folder_or_a_missing_file(client, chat):
    sandbox = TallyboxSandbox(chat.notebook())
    client.conversation(chat.id).start_turn()
    results = [sandbox.ls("/workspace"), asyncio.run(sandbox.als("/workspace"))]
    results += [sandbox.delete("/workspace/a"), asyncio.run(sandbox.adelete("/workspace/a"))]
    assert all("stale_turn" in (result.error or "") for result in results), results


def test_matches_past_what_the_service_stores_are_marked_as_truncated(shared):
    shared.execute("python3 -c \"print(('k' * 99_999 + chr(10)) * 170)\" > /tmp/lines")
    result = shared.grep("k", "/tmp/lines")
    shared.delete("/tmp/lines")
    assert result.truncated and 0 < len(result.matches) < 170


def test_an_async_agent_writes_a_script_and_runs_it(shared, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, tools, **_):
            return self

    calls = [
        ("write_file", {"file_path": "/tmp/sum.py", "content": "print(70 + 80)\n"}),
        ("edit_file", {"file_path": "/tmp/sum.py", "old_string": "80", "new_string": "81"}),
        ("execute", {"command": "python3 /tmp/sum.py"}),
    ]
    script = [AIMessage("", tool_calls=[{"name": name, "args": args, "id": name}]) for name, args in calls]
    agent = create_deep_agent(model=Scripted(messages=iter([*script, AIMessage("Done.")])), backend=shared)
    state = asyncio.run(agent.ainvoke({"messages": [{"role": "user", "content": "Add them."}]}))
    replies = [message for message in state["messages"] if message.type == "tool"]
    assert [reply.status for reply in replies] == ["success"] * 3
    assert replies[-1].content.startswith("151\n")
