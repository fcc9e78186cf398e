"""A small tmpfs in a mount namespace of its own, which lasts across the programs that are run in it."""

import contextlib
import os
import subprocess
from pathlib import Path

from .prerequisites import require, require_program


class SmallDisk:
    def __init__(self, folder, mebibytes):
        self.folder, self.mebibytes = Path(folder), mebibytes

    def __enter__(self):
        self.folder.mkdir(exist_ok=True)
        is_root = os.geteuid() == 0
        unshare = [require_program("unshare"), "--mount", *([] if is_root else ["--map-current-user", "--keep-caps"])]
        hold = f'mount -t tmpfs -o size={self.mebibytes}m,mode=1777 none "$0" && echo mounted && exec cat'
        self.holder = subprocess.Popen(
            [*unshare, "sh", "-c", hold, self.folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        require(self.holder.stdout.readline(), "mount namespaces")
        user = [] if is_root else ["--user", "--preserve-credentials"]
        # A command after this sees the disk at `folder`. The test sees it at `outside`.
        self.launcher = [require_program("nsenter"), f"--target={self.holder.pid}", "--mount", *user]
        self.outside = Path(f"/proc/{self.holder.pid}/root{self.folder}")
        return self

    def __exit__(self, *_):
        self.holder.communicate()

    def free(self):
        disk = os.statvfs(self.outside)
        return disk.f_bavail * disk.f_frsize

    def fill(self, leaving=0):
        """Takes all but some bytes of what is free, as another program might."""
        with open(self.outside / "filler", "ab", buffering=0) as filler:
            filler.write(bytes(self.free() - leaving))

    @contextlib.contextmanager
    def leaving(self, free):
        self.fill(free)
        yield
        (self.outside / "filler").unlink()
