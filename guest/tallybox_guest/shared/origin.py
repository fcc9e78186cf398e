"""Where the guest runs. The supervisor imports this before it forks, so it holds for all that descends from that."""

import os

# The sandbox has namespaces of its own, and ends with the supervisor.
SUPERVISOR_IS_INIT = os.getpid() == 1
# This is a WebAssembly instance: a 32-bit machine with no processes, threads or sockets.
IS_WASI = os.uname().sysname == "wasi"
