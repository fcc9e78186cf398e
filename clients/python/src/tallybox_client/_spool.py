"""The temporary files that rows are written to before they are sent."""

from contextlib import ExitStack
from tempfile import SpooledTemporaryFile
from typing import IO

from .errors import EncodingError

# Twice what the service takes by default. It keeps a query that never ends from filling the disk.
MAX_BYTES = 2 << 30
_IN_MEMORY_BYTES = 50 << 20


class Overflow(EncodingError):
    """The rows take more bytes than they may."""


def new_spool(files: ExitStack) -> IO[bytes]:
    """A file that stays in memory while it is small, and is closed with `files`."""
    return files.enter_context(SpooledTemporaryFile(_IN_MEMORY_BYTES))


def require_within(file: IO[bytes], max_bytes: int | None = None) -> None:
    limit = max_bytes or MAX_BYTES
    if file.tell() > limit:
        raise Overflow(f"the rows take more than {limit:,} bytes; select fewer rows or columns")
