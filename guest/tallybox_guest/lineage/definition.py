"""What calling one of the notebook's own functions may do to things outside it."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


class Definition:
    """`changes`, `may_change`, `passes` and `returns` hold the names of parameters and of globals."""

    def __init__(self, name: str, line: int = 0) -> None:
        self.name = name
        self.line = line
        self.class_name: str | None = None
        self.takes_self = False
        self.takes_class = False
        self.positional: list[str] = []
        self.parameters: set[str] = set()
        self.reads: set[str] = set()
        self.binds: set[str] = set()
        self.changes: set[str] = set()
        # Through a method that would leave a table as it is.
        self.may_change: set[str] = set()
        # To another function, which may be one that changes its arguments.
        self.passes: set[str] = set()
        self.returns: set[str] = set()
        # The names that it calls, and the attributes that it mentions.
        self.calls: set[str] = set()
        self.attributes: set[str] = set()
        self.paths: set[str] = set()
        self.paths_written: set[str] = set()
        # Each text that may be SQL, and whether that SQL sees variables.
        self.sql: set[tuple[str, bool]] = set()
        # What may be the clock or unseeded entropy, as `unseeded.Uses` has it.
        self.unseeded_kept: set[tuple[str, str]] = set()
        self.unseeded_shown: set[tuple[str, str]] = set()
        self.shown_names: set[str] = set()
        # Its instance, its closure, a default argument or a global of its module.
        self.changes_own_state = False
        self.reads_any_global = False
        self.nested: list[Definition] = []

    def with_nested(self) -> Iterator[Definition]:
        yield self
        for nested in self.nested:
            yield from nested.with_nested()
