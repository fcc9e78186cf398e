"""Finding places that a job could write to and that no wipe covers, such as a folder that an engine mounts unasked."""

from __future__ import annotations

import os
import stat

from . import kernel

# These hold the kernel's settings and terminals, not files.
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev/pts")
# A writable mount with more entries than this is not searched to its end, and counts as one that a job can write to.
_MAX_ENTRIES = 2000


def unwiped_mount(wiped: list[str]) -> str | None:
    """A mount point outside the folders `wiped`, below which this user can make or change a file."""
    options: dict[str, list[bytes]] = {}
    for fields in map(bytes.split, kernel.read("self/mounts").splitlines()):
        # The kernel writes a space as \040. Of two mounts on one path, the later hides the earlier.
        point = os.fsdecode(fields[1].decode("unicode_escape").encode("latin-1"))
        options[point] = fields[3].split(b",")
    for point, flags in options.items():
        is_kernels = any(point == folder or point.startswith(f"{folder}/") for folder in _KERNEL_FOLDERS)
        if b"rw" in flags and point not in wiped and not is_kernels and _can_write_below(point, set(options)):
            return point
    return None


def _can_write_below(point: str, mount_points: set[str]) -> bool:
    paths = [point]
    for path in paths:
        try:
            mode = os.lstat(path).st_mode
        except OSError:
            continue
        if (stat.S_ISDIR(mode) or stat.S_ISREG(mode)) and os.access(path, os.W_OK):
            return True
        if stat.S_ISDIR(mode):
            paths += {os.path.join(path, name) for name in kernel.listing(path)} - mount_points
        if len(paths) > _MAX_ENTRIES:
            return True
    return False
