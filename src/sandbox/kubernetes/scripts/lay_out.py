"""Makes the files that the sandbox container mounts read-only. It runs in the relay, whose user is another.

The kubelet finishes this hook before it starts the next container. The argument is the source of `loopback.py`.
"""

import os
import sys

os.chdir("/fixed")
os.umask(0o022)
for folder, name in (("/links/mnt", "data"), ("/links/home", "user")):
    if os.path.isdir(folder):
        os.symlink("/workspace", f"{folder}/{name}")

# The kubelet mounts a file that anyone may write, and copies it to the pod's status. No job can enter this folder.
os.mkdir("closed", 0o700)
open("closed/termination-log", "x").close()

os.mkdir("site")
with open("site/sitecustomize.py", "w") as file:
    file.write(sys.argv[1])
