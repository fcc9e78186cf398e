"""Keeps the clock and random ids out of Excel, Word, PDF and HTML files, so that a report replays as identical.

Each library is given a stand-in under the name that it imported. The code's own clock and ids are untouched.
"""

from __future__ import annotations

import datetime
import os
import zipfile
from types import SimpleNamespace

from . import determinism

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _embedded_moment(zone: datetime.tzinfo | None = None) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(int(os.environ.get("SOURCE_DATE_EPOCH", determinism.EMBEDDED_DATE)), zone)


class _StoppedClock(type):
    """Makes a class that is `datetime` in all but the time that it tells."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return datetime.datetime(*args, **kwargs)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, datetime.datetime)

    def __getattr__(cls, name: str) -> Any:
        return getattr(datetime.datetime, name)


class _Datetime(metaclass=_StoppedClock):
    @staticmethod
    def now(tz: datetime.tzinfo | None = None) -> datetime.datetime:
        return _embedded_moment(tz)

    utcnow = now


class _UndatedZipFile(zipfile.ZipFile):
    def open(self, name: Any, mode: Any = "r", *args: Any, **kwargs: Any) -> Any:
        if mode == "w" and isinstance(name, zipfile.ZipInfo):
            name.date_time = (1980, 1, 1, 0, 0, 0)
        return super().open(name, mode, *args, **kwargs)


def _stand_in(module: Any, **replacements: Any) -> SimpleNamespace:
    return SimpleNamespace(**(vars(module) | replacements))


def stop_clock(module: Any) -> None:
    for name, value in list(vars(module).items()):
        if value is datetime:
            setattr(module, name, _stand_in(datetime, datetime=_Datetime))
        elif value is datetime.datetime:
            setattr(module, name, _Datetime)
        elif value is zipfile.ZipFile:
            setattr(module, name, _UndatedZipFile)


def seed_ids(module: Any) -> None:
    """Only for modules whose random bytes name things. Those that make keys keep the system's randomness."""
    if uuid := getattr(module, "uuid", None):
        module.uuid = _stand_in(uuid, uuid4=lambda: uuid.UUID(bytes=determinism.id_bytes(16), version=4))
    if secrets := getattr(module, "secrets", None):
        module.secrets = _stand_in(secrets, token_bytes=determinism.id_bytes)
