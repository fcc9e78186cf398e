"""Tells what a notebook cell read, and which earlier names flowed into each variable or file that it changed.

The code runs untouched. Afterwards its syntax tree is walked once, with what the run has shown: which variables hold
another object, which files were opened on which line, and where it failed. Where that leaves doubt, a flow is assumed.

- `tracker` is the way in. `memory` keeps what is known of each variable from one cell to the next.
- `statements`, `expressions`, `calls` and `effects` walk the cell. They keep its variables in `variables` and its files
  and SQL tables in `storage`, as the `values` that stand for real ones.
- `summaries` works out each function's `definition` once, and `registry` finds it again for a live function.
- `inspection`, `outcome` and `digests` look at real values, and `file_log` at the run.
- `known_calls`, `strings` and `unseeded` hold what is assumed of libraries.
"""
