"""Recognises a final expression that is there for what it does: its value, such as a count of bytes, is no answer."""

from __future__ import annotations

import _ast
import re
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_WRITES = ("write", "writerow", "writeheader", "write_text", "write_bytes", "print", "display")
_PLOTTING_PACKAGES = ("matplotlib", "mpl_toolkits", "seaborn")


def is_only_effect(node: _ast.expr, namespace: dict[str, Any]) -> bool:
    if isinstance(node, _ast.Await):
        return is_only_effect(node.value, namespace)
    if isinstance(node, _ast.ListComp):
        return is_only_effect(node.elt, namespace)
    if isinstance(node, (_ast.Tuple, _ast.List)):
        return bool(node.elts) and all(is_only_effect(item, namespace) for item in node.elts)
    if not isinstance(node, _ast.Call):
        return False
    name: str = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
    if name in _WRITES:
        return isinstance(node.func, _ast.Attribute) or name in ("print", "display")
    if "matplotlib" not in sys.modules or name.startswith("get"):
        return False
    # Calls such as `plt.ylim(0, 5)` return plain numbers, so only the callee shows that they draw.
    return bool(re.match(r"set$|set_[xyzr](lim|ticks)", name)) or _belongs_to_plotting(node.func, namespace)


def _belongs_to_plotting(node: _ast.expr, namespace: dict[str, Any]) -> bool:
    while isinstance(node, (_ast.Attribute, _ast.Subscript)):
        node = node.value
    if isinstance(node, _ast.Call):
        return getattr(node.func, "attr", None) in ("gca", "gcf", "plot")
    owner = namespace.get(node.id) if isinstance(node, _ast.Name) else None
    if isinstance(owner, sys.modules["numpy"].ndarray) and owner.size:  # What `subplots` returns.
        owner = owner.flat[0]
    module = owner.__name__ if isinstance(owner, type(sys)) else getattr(owner, "__module__", "")
    return str(module).partition(".")[0] in _PLOTTING_PACKAGES
