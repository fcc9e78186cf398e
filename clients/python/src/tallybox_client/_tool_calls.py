"""Checks the arguments of a model's tool call before any of them is sent to the service."""

import json
from collections.abc import Mapping
from typing import Any

from ._models import Json
from .errors import InvalidRequest

# The only arguments that a model may set. The first of each tool is required.
TOOL_ARGUMENTS = {"python_exec": ("code", "timeout_seconds", "data_ref", "earlier"), "run_check": ("name", "data_ref")}


def is_absent(argument: Any) -> bool:
    """Models fill an optional argument that they do not need with null, "", 0 or []."""
    return argument is None or argument in ("", 0, [])


def parse_arguments(tool: str, arguments: Mapping[str, Any] | str) -> Json:
    """The arguments that were really given. Raises `InvalidRequest` with a message for the model."""
    if tool not in TOOL_ARGUMENTS:
        raise InvalidRequest(f"there is no tool called {tool!r}")
    allowed = TOOL_ARGUMENTS[tool]
    required = allowed[0]
    try:
        parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    except ValueError as error:
        raise InvalidRequest(f"the arguments are not valid JSON: {error}") from None
    if not isinstance(parsed, Mapping) or not isinstance(parsed.get(required), str) or not parsed[required]:
        raise InvalidRequest(f"{tool} needs `{required}` as a string that is not empty")
    if unknown := [name for name in parsed if name not in allowed]:
        raise InvalidRequest(f"{tool} takes only {', '.join(allowed)}, not {unknown}")
    return {name: value for name, value in parsed.items() if not is_absent(value)}
