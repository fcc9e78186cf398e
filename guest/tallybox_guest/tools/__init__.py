"""Calls to the application's tools. This module is `tallybox.tools`, and loads the others at the first use."""

from __future__ import annotations

from ..results import outputs as _outputs
from ..shared.tool_error import ToolError

TYPE_CHECKING = False
if TYPE_CHECKING:
    import builtins
    from collections.abc import Mapping
    from typing import Any

    from .toolbox import Toolbox

# Without `list`, which would hide the built-in.
__all__ = ["ToolError", "acall", "call", "query", "schema"]


def list() -> builtins.list[dict[str, Any]]:
    """Each tool that this job may call, as a dict with name, description, parameters and query."""
    return _toolbox().declared()


def schema(name: str) -> Any:
    """The JSON Schema of a tool's arguments."""
    return _toolbox().named(name)["parameters"]


def call(name: str, given: Mapping[str, Any] | None = None, /, **arguments: Any) -> Any:
    """Call a tool with keywords, or a dict of them, and return its answer. Raises ToolError if that is an error."""
    toolbox = _toolbox()
    return toolbox.value_of(toolbox.answered(toolbox.begin(name, given, arguments)))


async def acall(name: str, given: Mapping[str, Any] | None = None, /, **arguments: Any) -> Any:
    """As `call`. Calls that are awaited together, as with `asyncio.gather`, reach the application together."""
    toolbox = _toolbox()
    return toolbox.value_of(await toolbox.answered_with_others(toolbox.begin(name, given, arguments)))


def query(name: str, given: Mapping[str, Any] | None = None, /, **arguments: Any) -> Any:
    """Call a query tool, and return its rows as a DataFrame. They also become a result of the turn."""
    toolbox = _toolbox()
    return toolbox.table_of(toolbox.answered(toolbox.begin(name, given, arguments, as_frame=True))).frame()


def __getattr__(name: str) -> Any:
    raise AttributeError(f"tallybox.tools has no {name!r}. A tool is called as tallybox.tools.call({name!r}, x=1)")


def _toolbox() -> Toolbox:
    from .toolbox import Toolbox

    outputs = _outputs.of_running_job()
    with outputs.sender.lock:
        if not isinstance(outputs.toolbox, Toolbox):
            outputs.toolbox = Toolbox(outputs)
        return outputs.toolbox
