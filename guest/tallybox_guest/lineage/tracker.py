"""Follows the cells of one interpreter, and reports each one's lineage."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from collections.abc import Iterable
    from typing import Any, TypedDict

    Change = TypedDict("Change", {"from": list[str], "digest": str | None})

    class Lineage(TypedDict):
        read: list[str]
        changed: dict[str, Change]
        deleted: list[str]


class Tracker:
    def __init__(self, namespace: dict[str, Any], workspace: str) -> None:
        self._namespace = namespace
        self._before: dict[str, int] = {}
        self._read: set[str] = set()
        self._given: set[str] = set()

    def names_needed(self, tree: ast.Module, text: str) -> set[str]:
        import ast

        return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}

    def begin(self, tree: ast.Module, text: str, filename: str, given: Iterable[str]) -> None:
        self._before = self._identities()
        self._read = self.names_needed(tree, text) & self._before.keys()
        self._given = set(given)

    def note_read(self, name: str) -> None:
        self._read.add(name)

    def end(self, *, with_digests: bool) -> Lineage:
        after, read = self._identities(), sorted(self._read)
        changed: dict[str, Change] = {name: {"from": [], "digest": None} for name in self._given}
        changed |= {name: {"from": read, "digest": None} for name in after if after[name] != self._before.get(name)}
        return {"read": read, "changed": changed, "deleted": sorted(self._before.keys() - after.keys())}

    def _identities(self) -> dict[str, int]:
        return {name: id(value) for name, value in self._namespace.items() if not name.startswith("__")}
