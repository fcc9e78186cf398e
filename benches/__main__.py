"""Measures Tallybox and prints Markdown tables. A wrong answer ends the run; a missed target is only reported."""

import argparse

from . import (
    answers,
    arrivals,
    backends,
    client,
    fairness,
    footprint,
    latency,
    machine,
    notebooks,
    scale,
    soak,
    storage,
    sustained,
    tables,
    tools,
)
from .options import Options
from .works import WORKS

SECTIONS = {
    "latency": latency.measure,
    "client": client.measure,
    "arrivals": arrivals.measure,
    "sustained": sustained.measure,
    "tables": tables.measure,
    "notebooks": notebooks.measure,
    "answers": answers.measure,
    "tools": tools.measure,
    "kubernetes": backends.measure_kubernetes,
    "wasm": backends.measure_wasm,
    "idle": footprint.measure_idle,
    "scale": scale.measure,
    "staging": footprint.measure_staging,
    "storage": storage.measure,
    "fairness": fairness.measure_jobs,
    "parsing": fairness.measure_parsing,
    "soak": soak.measure,
}
# One takes long, and the other needs root.
ON_REQUEST = ("soak", "kubernetes")


def main() -> None:
    parser = argparse.ArgumentParser(
        "benches/run", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add, databases = parser.add_argument, ["sqlite", "postgres"]
    add("sections", nargs="*", default=[name for name in SECTIONS if name not in ON_REQUEST], help=", ".join(SECTIONS))
    add("--runs", type=int, default=9, help="timed runs of each work, after one that is discarded")
    add("--alone", action="store_true", help="latency, sustained: leave out the peers")
    add("--works", nargs="+", choices=list(WORKS), default=list(WORKS), help="latency, sustained: only these works")
    add("--seconds", type=float, default=10, help="sustained: how long each rate is measured")
    add("--arrivals", type=int, default=60, help="arrivals: jobs that come at random times")
    add("--stored", type=int, default=200_000, help="scale: executions in the larger store; the other has a tenth")
    add("--megabytes", type=int, default=100, help="staging: the file's size")
    add("--shrink", type=int, default=1, help="tables: divide every size by this, for a quick check")
    add("--notebooks", type=int, default=100, help="notebooks: conversations that take turns")
    add("--unsigned", metavar="BINARY", help="answers: a build from before signing, to compare the fastest job with")
    add("--jobs", type=int, default=2000, help="soak: jobs on each database")
    add("--cells", type=int, default=600, help="soak: cells of notebooks on each database")
    add("--clients", type=int, default=32, help="soak: clients that send jobs at once")
    add("--database", nargs="+", choices=databases, default=databases, help="for sections that use both")
    add("--patience", type=float, default=10, help="the longest wait, in seconds, for the machine to fall quiet")
    chosen = vars(parser.parse_args())
    sections, machine.QUIET.longest_wait = chosen.pop("sections"), chosen.pop("patience")
    if unknown := [name for name in sections if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]!r}; choose from {', '.join(SECTIONS)}")
    if small := [name for name, value in chosen.items() if type(value) in (int, float) and value <= 0]:
        parser.error(f"--{small[0]} must be positive")

    print(f"Measured on {machine.describe()}.")
    for name in sections:
        print(f"\n## {name.capitalize()}", flush=True)
        SECTIONS[name](Options(**chosen))
        if disturbed := machine.QUIET.take_disturbed():
            print(f"\n**The machine was busy with other work before {disturbed} of these runs.**")


main()
