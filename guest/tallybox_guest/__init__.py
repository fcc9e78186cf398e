"""The Python side of a sandbox: a supervisor that enforces the limits, and a worker that runs one job.

The host sends these sources at every start and they are compiled in memory, so each import costs start-up time. That
is why modules import inside functions, and set `TYPE_CHECKING` themselves instead of importing `typing`.
Only the standard library is used, from Python 3.10 on.
"""
