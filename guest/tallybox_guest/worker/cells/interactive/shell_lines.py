"""What a cell's `!` and `%` lines do."""

from __future__ import annotations

import os
import re
import sys

from ... import shell

TYPE_CHECKING = False
if TYPE_CHECKING:
    from subprocess import CompletedProcess
    from typing import Any

_PLACEHOLDER = re.compile(r"(\{\{|\}\}|\$\$)|\{([^{}]+)\}|\$([A-Za-z_]\w*)")


class Shell:
    def __init__(self, *, may_spawn: bool) -> None:
        self._may_spawn = may_spawn

    def run(self, command: str) -> None:
        """As in IPython, a status other than 0 is no error."""
        self._spawn("bash", _expanded(command))

    def lines(self, command: str) -> list[str]:
        from subprocess import PIPE, STDOUT

        printed: bytes = self._spawn("bash", _expanded(command), stdout=PIPE, stderr=STDOUT).stdout
        return printed.decode(errors="replace").splitlines()

    def script(self, program: str, text: str) -> None:
        self._spawn(program, text).check_returncode()

    def writefile(self, arguments: str, text: str) -> None:
        *options, name = _expanded(arguments).split(maxsplit=int(arguments.startswith("-")))
        with open(os.path.expanduser(name.strip("'\"")), "a" if options else "w", encoding="utf-8") as file:
            file.write(text)
        print("Appending to" if options else "Writing", name)

    def cd(self, folder: str) -> None:
        os.chdir(os.path.expanduser(_expanded(folder).strip("'\"") or "~"))
        print(os.getcwd())

    def pwd(self, _arguments: str) -> str:
        return os.getcwd()

    def env(self, setting: str) -> str | dict[str, str] | None:
        name, *value = re.split(r"\s*=\s*|\s+", _expanded(setting), maxsplit=1)
        if not value:
            return os.environ[name] if name else dict(os.environ)
        os.environ[name] = value[0]
        return None

    def _spawn(self, program: str, command: str, **options: Any) -> CompletedProcess[Any]:
        if not self._may_spawn:
            raise PermissionError("shell commands are turned off by the rule process_spawn")
        import subprocess

        sys.stdout.flush()
        sys.stderr.flush()
        return subprocess.run([program, "-c", command], env={**shell.environment(), "PWD": os.getcwd()}, **options)


def _expanded(text: str) -> str:
    """With the values of `{expression}` and `$name`. If one has none, the text is all meant for the shell."""
    frame = sys._getframe(2)

    def value(match: re.Match[str]) -> str:
        return match[1][0] if match[1] else str(eval(match[2] or match[3], frame.f_globals, frame.f_locals))

    try:
        return _PLACEHOLDER.sub(value, text)
    except Exception:
        return text
