"""An entry of `results` whose rows are built, or refused, only when the code reaches for them."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from .table import Table

# Stands under the key "data" until then. It is no list, so that nothing could take it for a result without rows.
_UNREAD = object()
_READ_EVERY_VALUE = "__eq__ __ne__ __or__ __repr__ __ror__ copy items popitem values"
_READ_ONE_VALUE = "__getitem__ get pop setdefault"


class Result(dict[str, "Any"]):
    def __init__(self, table: Table, build_rows: Callable[[], list[Any]]) -> None:
        super().__init__(table.fields(), data=_UNREAD)
        self.table = table
        self._build_rows = build_rows

    def __iter__(self) -> Iterator[str]:
        """Defining this makes `dict(result)` and `{**result}` ask for each value, instead of copying the storage."""
        return super().__iter__()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def read(self) -> None:
        if dict.get(self, "data") is _UNREAD:
            self["data"] = self._build_rows()


def _reading_first(name: str, *, takes_key: bool) -> Callable[..., Any]:
    def method(self: Result, *arguments: Any) -> Any:
        if not takes_key or arguments[:1] == ("data",):
            self.read()
        return getattr(dict, name)(self, *arguments)

    return method


for _name in (*_READ_EVERY_VALUE.split(), *_READ_ONE_VALUE.split()):
    setattr(Result, _name, _reading_first(_name, takes_key=_name in _READ_ONE_VALUE.split()))
