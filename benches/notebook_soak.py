"""Cells from several clients, while sandboxes are evicted and killed and the service itself is killed.

Every cell adds its own number to a list in a variable, to a file, or to both, and prints what it then finds. Each must
find what one unbroken interpreter would, unless its record says that the variable was lost. Files are never lost.
"""

import json
import random
import subprocess
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import tallybox_client
from tallybox_client import Execution, errors

from .machine import docker
from .options import Options
from .report import at_most, progress, table, tally
from .subject import Subject, once_calm, serving
from .works import expect

CLIENTS, NOTEBOOKS_A_CLIENT, LIVE_NOTEBOOKS = 8, 2, 12
SHARES = {"good": 76, "failing": 10, "command": 10, "timed out": 4}
# The chances, before each cell, that its client turns to any of its notebooks, and that it restarts the notebook.
SWITCH_CHANCE, RESTART_CHANCE = 0.2, 0.02
CELLS_BETWEEN_SANDBOX_KILLS, CELLS_BETWEEN_SERVICE_KILLS = 12, 100
# Enough to outlast a new start of the service.
PATIENT = tallybox_client.Retry(attempts=14)
KILLED = ("interrupted", "sandbox_lost")

PYTHON = """import json
try:
    seen.append({number})
except NameError:
    seen = [{number}]
with open("seen.txt", "a") as file:
    print({number}, file=file)
print(json.dumps([seen, [int(line) for line in open("seen.txt")]]), flush=True)
"""
COMMAND = 'echo {number} >> seen.txt; printf "[null, [%s]]\\n" "$(paste -sd, seen.txt)"'
# For each kind of Python cell: how its code ends, its timeout, and the error that it must have.
ENDINGS = {
    "good": ("", 30, None),
    "failing": ("1 / 0", 30, "exception"),
    "timed out": ("while True: pass", 1, "timeout"),
}


@dataclass
class Expected:
    """The numbers that a list must hold. One that is `unsure` came from a cell that was cut off, and may be absent."""

    numbers: list[int] = field(default_factory=list)
    unsure: set[int] = field(default_factory=set)

    def add(self, number: int, is_sure: bool) -> None:
        self.numbers.append(number)
        if not is_sure:
            self.unsure.add(number)

    def check(self, found: list[int], cell: Execution, is_kept: bool) -> None:
        """What a cell found settles the doubts, provided that the notebook goes on from that cell."""
        wanted = [number for number in self.numbers if number in found or number not in self.unsure]
        expect(found == wanted, f"wanted {wanted} and found {found}, in {cell.record['notebook']}: {cell.text}")
        if is_kept:
            self.numbers, self.unsure = wanted, set()


class CheckedNotebook:
    def __init__(self, client: tallybox_client.Client) -> None:
        self.chat = client.conversation(uuid.uuid4().hex)
        self.notebook = self.chat.notebook()
        self.variable, self.file = Expected(), Expected()
        self.cells: list[Execution] = []

    def restart(self) -> None:
        """The client does not repeat a restart whose reply was lost. Here nothing can come between the tries."""
        deadline = time.monotonic() + 300
        while True:
            try:
                self.notebook.restart()
                break
            except errors.TransportError as error:
                expect(time.monotonic() < deadline, error)
        self.variable = Expected()

    def add_cell(self, number: int, kind: str) -> None:
        if kind == "command":
            cell, wanted_error = self.notebook.command(COMMAND.format(number=number), timeout_seconds=30), None
        else:
            ending, seconds, wanted_error = ENDINGS[kind]
            cell = self.notebook.run(PYTHON.format(number=number) + ending, timeout_seconds=seconds)
        self.cells.append(cell)
        place, error = cell.record["notebook"], cell.error and cell.error.kind
        expect(error in (wanted_error, *KILLED), cell.text)
        expect(place["cell"] == len(self.cells), place)
        if "seen" in place["lost"]:
            expect(place["state"] == "lost" and "seen" in cell.text, cell.text)
            self.variable = Expected()

        has_printed = cell.stdout.endswith("\n")
        expect(has_printed or error in ("timeout", *KILLED), cell.text)
        # A timed-out cell is dropped too if it had to be killed.
        is_kept = has_printed and error not in KILLED and not (error == "timeout" and place["on_rebuild"] == "drop")
        variable, file = json.loads(cell.stdout) if has_printed else ([], [])
        lists: list[tuple[Expected, list[int]]] = [(self.file, file)]
        if kind != "command":
            lists.append((self.variable, variable))
        for expected, found in lists:
            expected.add(number, is_sure=is_kept)
            if has_printed:
                expected.check(found, cell, is_kept)

    def changed_records(self) -> int:
        """How many of the stored records are missing, unlike their reply, or were never asked for."""
        stored = {cell.id: cell.record for cell in self.notebook.cells()}
        return sum(stored.pop(cell.id, None) != cell.record for cell in self.cells) + len(stored)


class Killer:
    """Kills only the service under measurement and its own containers, which it finds by their label."""

    def __init__(self, subject: Subject) -> None:
        self.service, self.chance, self.lock = subject.service, random.Random(0), threading.Lock()
        self.cells = 0
        self.kills: Counter[str] = Counter()
        # So that the clients find each new process where the old one was.
        self.service.env["TALLYBOX_LISTEN"] = self.service.url.removeprefix("http://")

    def before_cell(self) -> int:
        """Returns the cell's number. The other clients have cells under way meanwhile."""
        with self.lock:
            self.cells += 1
            if self.cells % CELLS_BETWEEN_SERVICE_KILLS == CELLS_BETWEEN_SERVICE_KILLS // 2:
                progress(f"soak of notebooks: killing the service before cell {self.cells}")
                self.service.kill()
                self.service.start()
                self.kills["of the service"] += 1
            elif self.cells % CELLS_BETWEEN_SANDBOX_KILLS == 0 and (ids := self.service.containers(running_only=True)):
                # This fails if the container has just ended by itself.
                done = subprocess.run(["docker", "kill", self.chance.choice(ids)], capture_output=True, timeout=120)
                self.kills["of a sandbox"] += done.returncode == 0
            return self.cells


def _work(seed: int, notebooks: list[CheckedNotebook], cells: int, killer: Killer) -> None:
    chance, current = random.Random(seed), notebooks[0]
    for kind in chance.choices(list(SHARES), list(SHARES.values()), k=cells):
        if chance.random() < SWITCH_CHANCE:
            current = chance.choice(notebooks)
        if chance.random() < RESTART_CHANCE:
            current.restart()
        current.add_cell(killer.before_cell(), kind)


def _soak(subject: Subject, client: tallybox_client.Client, database: str, count: int) -> None:
    notebooks = [CheckedNotebook(client) for _ in range(CLIENTS * NOTEBOOKS_A_CLIENT)]
    killer, started = Killer(subject), time.monotonic()
    with ThreadPoolExecutor(CLIENTS) as threads:
        shares = [(seed, notebooks[seed::CLIENTS], len(range(seed, count, CLIENTS))) for seed in range(CLIENTS)]
        for done in [threads.submit(_work, *share, killer) for share in shares]:
            done.result()
    took = time.monotonic() - started

    cells = [cell for notebook in notebooks for cell in notebook.cells]
    states = Counter(
        "cut off by a kill" if cell.error and cell.error.kind in KILLED else f"`{cell.record['notebook']['state']}`"
        for cell in cells
    )
    changed = sum(notebook.changed_records() for notebook in notebooks)
    for notebook in notebooks:
        notebook.chat.erase()

    def stray_containers() -> int:
        """The label of the deployment also finds those of the killed processes."""
        ids = docker("ps", "-aq", "--filter", f"label=tallybox.deployment={subject.service.deployment}").split()
        return len(ids) - subject.pooled("waiting", "loaded", "kept")

    table(
        f"On {database}: {len(cells):,} cells ({tally(states)}) in {len(notebooks)} notebooks, at most "
        f"{LIVE_NOTEBOOKS} of them live, in {took:.0f} s. Kills: {tally(killer.kills) or 'none'}. "
        "Every cell gave the right values, or said that it was cut off or what was lost.",
        ["Afterwards", "Measured", "Target", "Met"],
        [
            ["Records lost, unlike their reply or not asked for", *at_most(changed, 0, "")],
            ["Containers beyond the pool, after erasure", *at_most(max(0, once_calm(stray_containers)), 0, "")],
        ],
    )


def measure(database: str, url: str | None, options: Options) -> None:
    with (
        serving(DATABASE_URL=url, TALLYBOX_MAX_NOTEBOOKS=LIVE_NOTEBOOKS) as subject,
        tallybox_client.Client(subject.service.url, subject.service.key, retry=PATIENT) as client,
    ):
        _soak(subject, client, database, options.cells)
