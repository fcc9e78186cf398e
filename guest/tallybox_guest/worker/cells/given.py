"""Defines the variables and the environment variables that a cell's request brings."""

from __future__ import annotations

import json
import os
import sys

from ...sources import json_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

# The encoder is bound at import, because a cell may patch the json module.
_to_json = json.JSONEncoder().encode


class DefaultVariables:
    """These come with every cell, and a cell's changes to one last until it is given another value."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self._last_part = b"{}"
        self._last_values: dict[str, str] = {}

    def forget(self, names: Iterable[str]) -> None:
        for name in names:
            if self._last_values.pop(name, None) is not None:
                self._last_part = b""

    def define(self, part: bytes) -> dict[str, Any]:
        """Returns the variables that were defined."""
        if part == self._last_part:
            return {}
        self._last_part, defined = part, {}
        for name, value in json_text.parse(part).items():
            if self._last_values.get(name) != (text := _to_json(value)):
                self._last_values[name] = text
                defined[name] = value
        self._namespace.update(defined)
        return defined


class Environment:
    def __init__(self) -> None:
        self.has_had_secrets = False
        self._plain: dict[str, str] = {}
        self._proxy: dict[str, str] = {}
        self._hidden: dict[str, str | None] = {}

    def begin_cell(self, plain: dict[str, str], secrets: dict[str, str], proxy: dict[str, str]) -> None:
        for name, value in plain.items() - self._plain.items():
            os.environ[name] = self._plain[name] = value
        self.has_had_secrets |= bool(secrets)
        for name, value in (secrets | proxy).items():
            self._hidden[name] = os.environ.get(name)
            os.environ[name] = value
        if proxy != self._proxy and "urllib.request" in sys.modules:
            sys.modules["urllib.request"].install_opener(None)  # The opener remembers the proxy of its first use.
        self._proxy = proxy

    def end_cell(self) -> None:
        while self._hidden:
            name, value = self._hidden.popitem()
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
