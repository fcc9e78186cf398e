"""What reaches a job, and which of its files come back."""

import json
import sys

import driver
import pytest

MIB = 1 << 20
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and names of any bytes")


def files(outcome):
    return {
        name.removeprefix("files/"): content for name, content in outcome.parts.items() if name.startswith("files/")
    }


def test_rows_arrive_exactly(run):
    rows = b'[ {"z": 7.0, "a": ' + b"9" * 5000 + b', "t": "\\u00e9\\ud83d"} ]'
    code = "row = data[0]\nprint(list(row), row['z'], row['a'] == 10**5000 - 1, ascii(row['t']))"
    outcome = run(code, data=rows)
    assert outcome.parts["stdout"] == b"['z', 'a', 't'] 7.0 True '\\xe9\\ud83d'\n"


def test_results_keep_their_order_and_data_is_the_one_that_was_named(run):
    parts = {"data.ref": b"results/10/rows.json"}
    for n in range(1, 12):
        parts[f"results/{n}/rows.json"] = b'[{"n": %d.0}]' % n
        parts[f"results/{n}/result.json"] = b' {"tool_call_id": "c%d"}\n' % n if n > 1 else b"{ }"
    code = """import json
assert data is results[9]['data']
assert json.load(open('data.json')) == {'data': data, 'results': results}
result = results"""
    outcome = run(code, parts=parts)
    later = [{"tool_call_id": f"c{n}", "data": [{"n": n}]} for n in range(2, 12)]
    assert json.loads(outcome.parts["result.json"]) == [{"data": [{"n": 1}]}, *later]


def test_without_rows_data_is_undefined_and_null_on_disk(run):
    outcome = run("print(open('data.json').read())\ndata")
    assert (outcome.parts["stdout"], outcome.exit["type"]) == (b'{"data": null, "results": []}\n', "NameError")


def test_a_staged_file_arrives_whole_with_a_fixed_time(run):
    content = bytes(range(256)) * 20_000
    code = "import os\nprint(open('a/b', 'rb').read() == bytes(range(256)) * 20_000, os.stat('a/b').st_mtime)"
    outcome = run(code, files={"a/b": content})
    assert (outcome.parts["stdout"], files(outcome)) == (b"True 946684800.0\n", {})


def test_staged_modules_do_not_shadow_the_guests_imports(run):
    staged = {f"{name}.py": "raise SystemExit(9)" for name in ("json", "signal", "socket", "errno", "contextlib")}
    outcome = run("import os\nos.abort()", files=staged, network=True)
    assert outcome.exit["type"] == "SIGABRT"


@pytest.mark.parametrize("parts", [{"files/../x": b""}, {"data.json": b"[1,"}, {"data.ref": b"results/1/rows.json"}])
def test_bad_inputs_fail_while_loading_and_the_code_never_runs(run, parts):
    outcome = run("print('ran')", parts=parts, files={"z": b"x" * (5 * MIB)})
    assert (outcome.exit["loading"], outcome.exit["exit_code"], outcome.parts["stdout"]) == (True, 1, b"")


@linux_only
def test_rows_that_do_not_fit_are_not_blamed_on_the_code(run):
    outcome = run("print(len(data))", data=b"[" + b"{}," * 2_000_000 + b"{}]", limits={"memory_bytes": 64 * MIB})
    assert (outcome.exit["kind"], outcome.exit["loading"], outcome.parts["stdout"]) == ("out_of_memory", True, b"")
    assert outcome.exit["message"] == "the inputs did not fit in memory or scratch space, so the code never ran"


def test_a_part_that_is_never_ended_is_discarded(start_guest, job):
    guest = start_guest()
    guest.send(driver.PART_BEGIN, b"files/half")
    guest.send(driver.PART_DATA, b"x")
    guest.submit({}, job("import os\nprint(os.listdir())"))
    assert guest.outcome().parts["stdout"] == b"['data.json']\n"


def test_only_new_regular_files_come_back_in_the_order_of_their_bytes(run):
    code = """import os
os.makedirs('d/__pycache__')
for name in ('é', 'd/x', 'd.txt', 'Z', 'd/__pycache__/m.pyc'): open(name, 'w').write(name)
os.symlink(os.__file__, 'link'); os.symlink(os.path.dirname(os.__file__), 'folder'); os.mkfifo('fifo')
os.chmod('d/x', 0); os.chmod('d', 0); os.chmod('kept', 0o600); open('kept').read()"""
    outcome = run(code, data=[1], files={"kept": "same"})
    assert list(files(outcome).items()) == [(name, name.encode()) for name in ("Z", "d.txt", "d/x", "é")]


@pytest.mark.parametrize(
    "change",
    [
        "open('a', 'w').write('new')",
        "import shutil; shutil.copy2('b', 'a')",
        "import os; os.replace('b', 'a')",
        "import mmap; f = open('a', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[0]; m[:] = b'new'",
        "import os; s = os.stat('a'); open('a', 'w').write('new'); os.utime('a', ns=(s.st_atime_ns, s.st_mtime_ns))",
    ],
)
def test_a_change_to_a_staged_file_is_seen_even_at_the_same_size_and_time(run, change):
    assert files(run(change, files={"a": "old", "b": "new"})) == {"a": b"new"}


def test_files_that_fit_are_kept_and_the_rest_are_counted(run):
    code = "for n in range(25): open(f'a{n:02}', 'w').truncate(2**29)\nfor n in range(5): open(f'b{n}', 'w').write('x')"
    outcome = run(code, limits={"entries": 3})
    *too_large, count = outcome.exit["left_out"]
    assert list(files(outcome)) == ["b0", "b1", "b2"]
    assert too_large == [{"part": f"files/a{n:02}", "kept": 0, "total": 2**29, "unit": "bytes"} for n in range(20)]
    assert count == {"part": "files", "kept": 3, "total": 30, "unit": "items"}


def test_a_file_larger_than_every_buffer_comes_back_whole(run):
    assert files(run("open('big', 'wb').write(bytes(range(256)) * 40_000)")) == {"big": bytes(range(256)) * 40_000}


@linux_only
def test_names_that_a_manifest_cannot_hold_are_left_out_with_a_warning(run):
    code = r"""import os
for name in (b'\xff', b'a\nb', b'a\\b', 'a\x85b', 'fine'): open(name, 'w').close()
for _ in range(1500): os.mkdir('deep'); os.chdir('deep')
open('x', 'w').close()"""
    outcome = run(code)
    assert list(files(outcome)) == ["fine"]
    assert len(outcome.exit["warnings"]) == 5


def test_a_workspace_replaced_by_a_link_is_not_followed(run):
    code = "import os\nw = os.getcwd()\nos.rename(w, w + '2')\nos.symlink(os.path.dirname(os.__file__), w)"
    assert files(run(code)) == {}
