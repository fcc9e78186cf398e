"""The application's functions that a job may call, and their declarations for the service."""

import inspect
import re
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ._models import Json
from ._shapes import Undescribable
from ._signatures import Signature

_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")

# Each function that the `query` decorator has made, and the one that it calls.
DECORATED_QUERIES: weakref.WeakKeyDictionary[Callable[..., Any], Callable[..., Any]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Tool:
    """A function for `tools`, with whatever is not to be read from the function itself.

    `parameters` is a JSON Schema. `query` says that it gives rows, which join the turn. `concurrent=True` lets calls
    that arrive together overlap, and False runs them in order on the thread that called the client.
    """

    function: Callable[..., Any]
    _: KW_ONLY
    name: str | None = None
    description: str | None = None
    parameters: Mapping[str, Any] | None = None
    query: bool | None = None
    concurrent: bool | None = None


# Functions, which the client calls, or else bare declarations, whose calls the application answers itself.
Tools = Iterable[Callable[..., Any] | Tool | Mapping[str, Any]]


class Function:
    """A `Tool` with everything filled in."""

    def __init__(self, tool: Tool) -> None:
        if not callable(tool.function):
            raise TypeError(f"a tool must be a function or a `Tool`, not {type(tool.function).__name__}")
        # The job's call is a query already, which the decorator would record a second time.
        undecorated = DECORATED_QUERIES.get(tool.function) if inspect.isfunction(tool.function) else None
        self.target = undecorated or tool.function
        try:
            self.signature = Signature(self.target, is_lenient=tool.parameters is not None)
        except Undescribable as error:
            raise TypeError(
                f"{tool.name or getattr(self.target, '__name__', 'a function')} cannot be a tool, because {error}. "
                "Fix that parameter with `functools.partial`, or give a schema with `Tool(function, parameters=…)`"
            ) from None
        self.name = self.signature.name if tool.name is None else tool.name
        if not _NAME.fullmatch(self.name):
            raise ValueError(
                f"{self.name!r} cannot name a tool; give `Tool(function, name=…)` 1 to 64 letters, digits, _, - or ."
            )
        self.is_query = bool(undecorated or self.signature.returns_rows) if tool.query is None else tool.query
        self.stays_on_caller = tool.concurrent is False
        # Queries tend to share a connection, on which a second one would fail, or replace the rows of the first.
        is_safe = self.signature.is_async and not self.is_query
        self.is_concurrent = is_safe if tool.concurrent is None else tool.concurrent
        self.declaration: Json = {
            "name": self.name,
            "description": self.signature.description if tool.description is None else tool.description,
            "parameters": self.signature.schema if tool.parameters is None else tool.parameters,
            "query": self.is_query,
        }


@dataclass(frozen=True)
class Toolbox:
    declarations: list[Mapping[str, Any]]
    # By name. None if the tools are bare declarations.
    functions: dict[str, Function] | None

    @classmethod
    def of(cls, tools: Tools) -> "Toolbox":
        if isinstance(tools, Mapping | str) or not isinstance(tools, Iterable):
            raise TypeError(f"`tools` must be a list, not {type(tools).__name__}")
        declarations, functions = [], {}
        for tool in tools:
            if isinstance(tool, Mapping):
                declarations.append(tool)
                continue
            function = Function(tool if isinstance(tool, Tool) else Tool(tool))
            if function.name in functions:
                raise ValueError(f"two tools are called {function.name!r}; rename one with `Tool(function, name=…)`")
            functions[function.name] = function
        if declarations and functions:
            raise TypeError("`tools` cannot mix functions with bare declarations; use `Tool(function, parameters=…)`")
        if declarations:
            return cls(declarations, None)
        return cls([function.declaration for function in functions.values()], functions)
