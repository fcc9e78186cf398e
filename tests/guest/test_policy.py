"""Preflight rules, and what is special about a pinned check."""

import pytest
from jobs import result

RULES = ["process_spawn", "native_ffi", "dynamic_code_execution", "import:xml.dom"]


@pytest.mark.parametrize(
    ("code", "rule"),
    [
        ("import subprocess as quiet", "process_spawn"),
        ("import os as o; o.system('true')", "process_spawn"),
        ("from os import popen as p", "process_spawn"),
        ("from os import *; execvp('true', ['true'])", "process_spawn"),
        ("import os.path; other = os; other.fork()", "process_spawn"),
        ("import os; getattr(os, 'system')('true')", "process_spawn"),
        ("from concurrent import futures; futures.ProcessPoolExecutor()", "process_spawn"),
        ("from ctypes.util import find_library", "native_ffi"),
        ("list(map(eval, ['1']))", "dynamic_code_execution"),
        ("import builtins as b; b.exec('1')", "dynamic_code_execution"),
        ("import xml.dom.minidom", "import:xml.dom"),
        ("from xml import dom", "import:xml.dom"),
    ],
)
def test_denied_code_is_blocked_before_any_of_it_runs(warm, code, rule):
    outcome = warm(f"print('ran')\n{code}", deny=RULES)
    assert [outcome.exit[key] for key in ("kind", "type", "line")] == ["blocked", rule, 2]
    assert code in outcome.exit["message"] and outcome.exit["hint"]
    assert outcome.parts["stdout"] == b""


def test_an_import_by_name_is_seen_too(run):
    assert run("__import__('csv')", deny=["import:csv"]).exit["type"] == "import:csv"


def test_comments_strings_and_names_that_only_look_alike_pass(run):
    code = """
import ast, os, platform, re, xml.sax
from re import compile
# import subprocess
def apply(eval): return eval('1')
result = ['os.system("x")', re.compile('a').pattern, compile('b').pattern, apply(ast.literal_eval), os.sep]
platform.system()
"""
    assert result(run(code, deny=RULES))[1:] == ["a", "b", 1, "/"]


def test_only_the_given_rules_apply(run):
    assert result(run("eval('1')", deny=["process_spawn"])) == 1


CHECK = {"check/context.json": b'{"limits": [{"max": 5}]}', "check/libraries/bounds.py": b"def f(x):\n    return 1 / x"}


@pytest.mark.parametrize(
    "change", ["context['a'] = 1", "context['limits'].append(1)", "context['limits'][0].update(max=9)"]
)
def test_a_checks_context_is_read_only_at_every_depth(run, change):
    assert "read-only" in run(change, parts=CHECK, check=True).exit["message"]


def test_a_checks_context_reads_like_json(run):
    code = "import copy, json\ncopy.deepcopy(context)['limits'].clear()\n[json.dumps(context), context]"
    assert result(run(code, parts=CHECK, check=True)) == ['{"limits": [{"max": 5}]}', {"limits": [{"max": 5}]}]


def test_a_check_imports_its_libraries_and_nothing_staged(run):
    files = {"bounds.py": "f = abs", "extra.py": ""}
    assert result(run("import bounds\nbounds.f(2)", parts=CHECK, files=files, check=True)) == 0.5
    assert run("import extra", parts=CHECK, files=files, check=True).exit["kind"] == "missing_module"
    assert "return 1 / x" in run("import bounds\nbounds.f(0)", parts=CHECK, check=True).exit["traceback"]


def test_a_check_runs_exactly_as_pinned(run):
    assert run("```\n1\n```", parts=CHECK, check=True).exit["kind"] == "syntax_error"
