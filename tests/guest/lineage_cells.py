"""Runs cells under the lineage tracker, and keeps the host's account of which names come from earlier rows."""

import ast
import asyncio
import contextlib
import inspect
import sys
import types
from pathlib import Path

GUEST = Path(__file__).resolve().parents[2] / "guest"
sys.path.insert(0, str(GUEST))

from tallybox_guest.lineage.tracker import Tracker  # noqa: E402

sys.path.remove(str(GUEST))


class Cells:
    """`stale` holds the names that come from rows of an earlier turn, with files relative to the workspace."""

    def __init__(self, workspace):
        self.module = types.ModuleType("__main__")
        self.namespace = vars(self.module)
        self.tracker = Tracker(self.namespace, str(workspace))
        self.stale = set()
        self.error = None
        self._count = 0

    def run(self, code, may_fail=False, with_digests=True, **given):
        text = inspect.cleandoc(code)
        tree, self._count = ast.parse(text), self._count + 1
        filename = f"<cell {self._count}>"
        self.namespace.update(given)
        self.tracker.begin(tree, text, filename, given)
        self.error = None
        try:
            self._execute(tree, filename)
        except BaseException as error:
            self.tracker.note_failure(error)
            self.error = error.with_traceback(None) if may_fail else error
        report = self.tracker.end(with_digests=with_digests)
        if self.error and not may_fail:
            raise self.error
        self._account(report, given)
        return report

    def _execute(self, tree, filename):
        last = tree.body[-1] if tree.body else None
        if isinstance(last, ast.Expr):
            target = ast.copy_location(ast.Name("__final_value__", ast.Store()), last)
            tree.body[-1] = ast.copy_location(ast.Assign([target], last.value), last)
        code = compile(tree, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        with self._as_main():
            if coroutine := eval(code, self.namespace):
                asyncio.run(coroutine)
        if (final := self.namespace.pop("__final_value__", None)) is not None:
            self.namespace["_"] = final

    @contextlib.contextmanager
    def _as_main(self):
        before, sys.modules["__main__"] = sys.modules["__main__"], self.module
        try:
            yield
        finally:
            sys.modules["__main__"] = before

    def _account(self, report, given):
        before = self.stale - given.keys()
        self.named = short(report["read"]) & before
        self.stale = before - short(report["changed"]) - set(report["deleted"])
        for name, change in report["changed"].items():
            if short(report["read"] if change["from"] == ["*"] else change["from"]) & before:
                self.stale |= short([name])


def short(names):
    return {name.removeprefix("/workspace/") for name in names}
