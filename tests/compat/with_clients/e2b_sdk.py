"""E2B's own SDKs, at whichever version is installed."""

import asyncio
import base64
import io
import time

import e2b
import pytest
from e2b_code_interpreter import AsyncSandbox, Sandbox


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox.create(envs={"SITE": "north"}) as made:
        yield made


def out(execution):
    assert execution.error is None, execution.error
    return "".join(execution.logs.stdout)


def test_a_sandbox_is_listed_found_renewed_and_killed():
    mine, other = (e2b.Sandbox.create(timeout=60, metadata={"ward": name}) for name in ("a&b = ü+%", "c"))
    listed = e2b.Sandbox.list(query=e2b.SandboxQuery(metadata={"ward": "a&b = ü+%"})).next_items()
    assert [each.sandbox_id for each in listed] == [mine.sandbox_id]
    pages = e2b.Sandbox.list(limit=1)
    assert [pages.next_items()[0].sandbox_id for _ in range(2)] == [other.sandbox_id, mine.sandbox_id]

    mine.files.write("kept.txt", "kept")
    mine.set_timeout(600)
    again = e2b.Sandbox.connect(mine.sandbox_id, timeout=10)
    info = again.get_info()
    assert 599 < (info.end_at - info.started_at).total_seconds() < 660
    assert again.is_running() and again.files.read("kept.txt") == "kept"

    assert [mine.kill(), mine.kill(), again.is_running()] == [True, False, False]
    with pytest.raises(e2b.NotFoundException):
        e2b.Sandbox.connect(mine.sandbox_id)
    with pytest.raises(e2b.SandboxException, match="not found"):
        again.commands.run("true")
    other.set_timeout(1)
    time.sleep(1.1)
    assert not other.is_running()


def test_cells_share_variables_and_call_back(sandbox):
    seen = []
    sandbox.run_code("result = 2**70")
    code = (
        "import os, sys\nprint(os.environ['SITE'], os.environ['ONCE'])\nprint('\\u2028', file=sys.stderr)\nresult + 1"
    )
    callbacks = dict.fromkeys(("on_stdout", "on_stderr", "on_result"), seen.append)
    execution = sandbox.run_code(code, envs={"ONCE": "x"}, **callbacks)
    assert (out(execution), "".join(execution.logs.stderr)) == ("north x\n", "\u2028\n")
    assert execution.text == str(2**70 + 1)
    assert len(seen) >= 3 and seen[-1].is_main_result
    assert sandbox.run_code("os.environ.get('ONCE', 'gone')").text == "gone"
    assert [sandbox.run_code(code).results for code in ("result = 1", "result;", "", "None")] == [[]] * 4


def test_an_error_is_whole(sandbox):
    error = sandbox.run_code("raise LookupError('at 0x1234567 ' * 10_000)").error
    assert (error.name, error.value) == ("LookupError", "at 0x1234567 " * 10_000)
    assert "line 1" in error.traceback and sandbox.run_code("def (").error.name == "SyntaxError"


def test_results_are_rich_and_in_order(sandbox):
    code = (
        "import pandas as pd, matplotlib.pyplot as plt\nfrom IPython.display import display, Markdown\n"
        "display(Markdown('# Weights'))\nplt.plot([1, 2])\nplt.show()\n"
        "display({'text/latex': '$x$', 'x/own': 1}, raw=True)\ndisplay({'id': 2**70})\npd.DataFrame({'kg': [70, 73]})"
    )
    title, figure, raw, fields, frame = sandbox.run_code(code).results
    assert title.markdown == "# Weights" and base64.b64decode(figure.png).startswith(b"\x89PNG")
    assert (raw.latex, raw.extra, fields.json) == ("$x$", {"x/own": 1}, {"id": 2**70})
    assert frame.data == {"kg": [70, 73]} and "<table" in frame.html and "73" in frame.text
    assert [result.is_main_result for result in (title, figure, frame)] == [False, False, True]
    assert sandbox.run_code("pd.DataFrame([[1, 2]], columns=['a', 'a'])").results[0].data == {"a": [1], "a (2)": [2]}
    assert "Audio" in sandbox.run_code("from IPython.display import display, Audio").error.value


def test_the_habits_of_ipython_work(sandbox):
    assert out(sandbox.run_code("!pwd")) == "/home/user\n"
    assert sandbox.run_code("    import os\n    os.getcwd()").text == "/home/user"
    assert out(sandbox.run_code("name = 'a b'\nfound = !echo {name}\nprint(found)\n!echo $name")) == "['a b']\na b\n"
    sandbox.run_code("%%writefile note.txt\nit's {kept}\n")
    assert out(sandbox.run_code("%%bash\ncat note.txt")) == "it's {kept}\n"
    moved = sandbox.run_code("%env WARD=b\n%cd /tmp\n!echo $WARD \\\n  $PWD\n%cd\n%time n = 3\n%pwd")
    assert (out(moved), moved.text) == ("/tmp\nb /tmp\n/home/user\n", "/home/user")
    assert "cannot install" in sandbox.run_code("!pip install numpy").logs.stderr[0]


def test_contexts_have_their_own_variables_and_the_same_files(sandbox):
    sandbox.run_code("mine = 1")
    sandbox.files.write_files([{"path": name, "data": name} for name in ("work/given.txt", "work/old.txt")])
    context = sandbox.create_code_context(cwd="work")
    assert sandbox.run_code("mine", context=context).error.name == "NameError"
    code = (
        "import os\nown = open('given.txt').read()\nopen('made.txt', 'w').write(own)\nos.remove('old.txt')\nos.getcwd()"
    )
    assert sandbox.run_code(code, context=context).text == context.cwd == "/home/user/work"
    assert sandbox.commands.run("ls work; cat work/made.txt").stdout == "given.txt\nmade.txt\nwork/given.txt"
    sandbox.restart_code_context(context)
    assert sandbox.run_code("own", context=context).error.name == "NameError"
    assert context.id in [each.id for each in sandbox.list_code_contexts()]
    sandbox.remove_code_context(context)
    assert len(sandbox.list_code_contexts()) == 1 and sandbox.run_code("mine").text == "1"


@pytest.mark.parametrize("path", ["data.json", "/home/user/in/it's $(ü).bin", "/tmp/deep/-a 'b'.bin"])
def test_a_file_comes_back_as_it_was_written(sandbox, path):
    content = bytes(range(256)) * 1000
    written = sandbox.files.write(path, content)
    assert sandbox.run_code(f"len(open({written.path!r}, 'rb').read())").text == str(len(content))
    assert sandbox.files.read(path, format="bytes") == content
    sandbox.files.write(path, io.BytesIO(content[::-1]), gzip=True)
    assert sandbox.files.read(path, format="bytes") == content[::-1]


def test_folders_are_made_listed_moved_and_removed(sandbox):
    files = sandbox.files
    assert [files.make_dir("tree/empty"), files.make_dir("tree/empty")] == [True, False]
    files.write("tree/a b.txt", "12345")
    moved = files.rename("tree/a b.txt", "tree/in/c.txt")
    assert (moved.path, moved.size, moved.type) == ("/home/user/tree/in/c.txt", 5, e2b.FileType.FILE)
    listed = [(entry.name, entry.type.value) for entry in files.list("tree", depth=2)]
    assert listed == [("empty", "dir"), ("in", "dir"), ("c.txt", "file")]
    files.remove("tree")
    assert not files.exists("tree")
    with pytest.raises(e2b.NotFoundException):
        files.read("tree/in/c.txt")
    with pytest.raises(e2b.InvalidArgumentException, match="Read-only"):
        files.write("/etc/a", "a")


def test_a_command_gets_its_settings_and_reports_its_status(sandbox):
    sandbox.files.write("run.py", "open('/home/user/by script', 'w').write('x')")
    done = sandbox.commands.run("python ~/run.py; echo $SITE $A $PWD", envs={"A": "'a'"}, cwd="/tmp")
    assert (done.stdout, sandbox.files.read("by script")) == ("north 'a' /tmp\n", "x")
    with pytest.raises(e2b.CommandExitException) as failed:
        sandbox.commands.run("echo no >&2; exit 3")
    assert (failed.value.exit_code, failed.value.stderr) == (3, "no\n")
    with pytest.raises(e2b.CommandExitException, match="bash run.sh"):
        sandbox.commands.run("chmod +x run.py; ./run.py")
    with pytest.raises(e2b.TimeoutException):
        sandbox.commands.run("sleep 20", timeout=1)


def test_a_command_in_the_background_answers_its_input_as_that_comes(sandbox):
    handle = sandbox.commands.run("while read line; do echo $((line * 2)); done", background=True, stdin=True)
    printed = (stdout for stdout, _, _ in handle)
    sandbox.commands.send_stdin(handle.pid, "21\n")
    assert next(printed) == "42\n"
    assert handle.pid in [process.pid for process in sandbox.commands.list()]
    assert sandbox.run_code("1 + 1").text == "2"
    joined = sandbox.commands.connect(handle.pid)
    sandbox.commands.send_stdin(handle.pid, "4\n")
    sandbox.commands.close_stdin(handle.pid)
    assert joined.wait().stdout == "42\n8\n"

    asleep = sandbox.commands.run("sleep 20", background=True)
    assert [asleep.kill(), sandbox.commands.kill(asleep.pid)] == [True, False]
    with pytest.raises(e2b.CommandExitException):
        asleep.wait()


def test_what_is_not_supported_is_refused_by_name(sandbox):
    for named, call in {
        "only Python": lambda: sandbox.run_code("1", language="js"),
        "pausing": sandbox.pause,
        "watching": lambda: sandbox.files.watch_dir("."),
        "terminals": lambda: sandbox.pty.create(e2b.PtySize(24, 80)),
        "no-such": lambda: Sandbox.create("no-such"),
    }.items():
        with pytest.raises(e2b.SandboxException, match=named):
            call()


def test_the_async_sdk_works_and_a_caller_that_leaves_interrupts_its_cell():
    async def work():
        async with await AsyncSandbox.create() as sandbox:
            await sandbox.files.write("n.txt", "20")
            assert (await sandbox.run_code("n = int(open('n.txt').read())\nn + 1")).text == "21"
            handle = await sandbox.commands.run("sort", background=True, stdin=True)
            await asyncio.gather(*(sandbox.commands.send_stdin(handle.pid, line) for line in ("b\n", "a\n", "a\n")))
            await sandbox.commands.close_stdin(handle.pid)
            assert (await handle.wait()).stdout == "a\na\nb\n"
            with pytest.raises(e2b.TimeoutException):
                await sandbox.run_code("import time\ntime.sleep(25)\nn = 0", timeout=1)
            assert (await sandbox.run_code("n")).text == "20"

    asyncio.run(work())
