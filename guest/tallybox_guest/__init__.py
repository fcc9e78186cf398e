"""The Python side of a sandbox: a supervisor that owns the stream, and a worker that runs one job.

The host sends these sources at every start and they are compiled in memory, so each import costs start-up time.
Only the standard library is used, from Python 3.10 on.
"""
