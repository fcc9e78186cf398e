"""A fact about the supervisor, which imports this before it forks, for all the processes that descend from it."""

import os

# The sandbox has namespaces of its own, and ends with the supervisor.
SUPERVISOR_IS_INIT = os.getpid() == 1
