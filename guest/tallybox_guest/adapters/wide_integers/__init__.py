"""Gives a job's own code numpy's usual 64-bit integers on a 32-bit machine, where they would wrap around in silence.

Libraries need the narrow ones for indices, so they are left alone. Instead `rewriting` compiles the job's calls and
arithmetic to pass through `calls` and `values`, which widen what goes into a library and what comes out of it.
"""
