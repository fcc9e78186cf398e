"""A notebook's workspace: what is staged, what each request returns of it, and what is reported as removed."""

import pytest
from jobs import result, succeeded
from notebooks import files, printed, removed


def test_a_request_returns_only_new_and_changed_files(notebook):
    first = notebook.cell("open('made', 'w').write('1')", files={"given": "a", "deep/er": "b"})
    assert files(first) == {"made": b"1"}
    assert files(notebook.cell("open('given').read() + open('made').read()")) == {}
    assert files(notebook.command("printf c > deep/er")) == {"deep/er": b"c"}


def test_a_change_is_a_matter_of_content_not_of_times(notebook):
    for number in range(20):
        content = str(number % 10)
        write = f"import os\nopen('f', 'w').write({content!r})\nos.utime('f', (0, 0))"
        assert files(notebook.cell(write)) == {"f": content.encode()}
        assert files(notebook.cell(f"open('f', 'w').write({content!r})")) == {}


def test_a_write_through_a_lasting_memory_map_is_seen(notebook):
    notebook.cell(
        "import mmap\nfile = open('f', 'r+b')\nview = mmap.mmap(file.fileno(), 0)\nview[0] = 49", files={"f": "0"}
    )
    notebook.cell("import time\ntime.sleep(0.05)")
    assert files(notebook.cell("view[0] = 50")) == {"f": b"2"}


def test_a_file_that_stays_open_is_flushed_after_each_cell(notebook):
    assert files(notebook.cell("log = open('log', 'w')\nlog.write('a')")) == {"log": b"a"}
    assert files(notebook.cell("log.write('b')")) == {"log": b"ab"}
    assert files(notebook.cell("log.close()\nlog = open('log', 'a')\nlog.write('c')")) == {"log": b"abc"}


def test_deleted_and_renamed_files_are_listed_once(notebook):
    notebook.command("echo > b; mkdir d; echo > d/é", files={"a": "1"})
    outcome = notebook.command("mv a z; rm -r b d; echo > brief; rm brief")
    assert (removed(outcome), files(outcome)) == (["a", "b", "d/é"], {"z": b"1"})
    assert "removed.json" not in notebook.command("").parts


def test_the_host_removes_files_before_it_stages_others(notebook):
    notebook.command("", files={"a": "1", "b": "1", "c/d": "1"})
    outcome = notebook.command("cat b; find . -type f", remove=["a", "b", "c/d", "never/there"], files={"b": "2"})
    assert (printed(outcome), removed(outcome), files(outcome)) == ("2./b\n", [], {})


def test_a_staged_file_replaces_whatever_is_in_its_way_and_follows_no_link(notebook, tmp_path):
    (tmp_path / "f").write_text("outside")
    notebook.command(
        f"ln -s {tmp_path} folder; ln -s {tmp_path}/f link; mkdir tree; touch tree/leaf plain; mkfifo pipe"
    )
    notebook.command("", remove=["folder/f"])
    staged = dict.fromkeys(["folder/f", "link", "tree", "plain/f", "pipe"], "x")
    outcome = notebook.command(f"cat {' '.join(staged)}", files=staged)
    assert (printed(outcome), removed(outcome)) == ("xxxxx", ["plain", "tree/leaf"])
    assert (tmp_path / "f").read_text() == "outside"


def test_a_large_file_is_staged_whole_and_is_no_output(notebook):
    outcome = notebook.cell("import os\nos.path.getsize('big')", files={"big": b"x" * (5 << 20)})
    assert result(outcome) == 5 << 20 and files(outcome) == {}


@pytest.mark.parametrize("limits", [{"output_bytes": 5}, {"entries": 1}])
def test_files_over_the_limits_are_unsaved_until_they_change_or_go(notebook, limits):
    first = notebook.command("printf 1 > a; printf 123456 > b; printf 123456 > c", limits=limits)
    assert (files(first), first.exit["cell"]["unsaved"]) == ({"a": b"1"}, ["b", "c"])
    assert first.exit["left_out"][-1] == {"part": "files", "kept": 1, "total": 3, "unit": "items"}
    second = notebook.command("true")
    assert (files(second), second.exit["cell"]["unsaved"], second.exit["left_out"]) == ({}, ["b", "c"], [])
    third = notebook.command("printf 2 > b; rm c")
    assert (files(third), third.exit["cell"]["unsaved"], removed(third)) == ({"b": b"2"}, [], [])


def test_a_name_that_cannot_be_returned_is_mentioned_once(notebook):
    assert "was left out of the files" in notebook.cell("open('a\\nb', 'w').close()").exit["warnings"][0]
    assert [notebook.cell("pass").exit["warnings"] for _ in range(2)] == [[], []]


def test_a_file_saved_outside_the_workspace_is_mentioned_once(notebook):
    code = "import os\nopen(os.path.expanduser('~/report.txt'), 'w').write('x')"
    assert "'~/report.txt'" in notebook.cell(code).exit["warnings"][0]
    assert notebook.cell("temperature = 1").exit["warnings"] == []


def test_a_module_that_a_request_wrote_can_be_imported_at_once(notebook):
    for number in range(5):
        assert notebook.cell(f"import made{number}").exit["kind"] == "missing_module"
        notebook.cell(f"open('made{number}.py', 'w').write('value = {number}')")
        assert result(notebook.cell(f"import made{number}\nmade{number}.value")) == number


def test_changing_folder_does_not_move_the_workspace(notebook):
    succeeded(notebook.cell("import os\nos.mkdir('sub')\nos.chdir('sub')"))
    assert files(notebook.cell("open('f', 'w').write(open('../given').read())", files={"given": "1"})) == {
        "sub/f": b"1"
    }
    assert printed(notebook.command("cat /workspace/given sub/f")) == "11"


def test_files_that_come_and_go_in_the_background_do_not_hide_the_others(notebook):
    notebook.command("while :; do touch a b c; rm a b c; done &", files={"stays": "1"})
    for _ in range(100):
        outcome = notebook.command("")
        assert "stays" not in removed(outcome) and outcome.exit["warnings"] == []
