"""Makes every unseeded pseudo-random generator follow from the job's seed.

Each stream is named by a path: the seed, the forks or pool task that led to this process, the kind of generator and a
count. Equal paths give equal streams and nothing else does. `secrets`, `SystemRandom` and `os.urandom` are untouched.
"""

from __future__ import annotations

import os
import sys

from ..job.import_hooks import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

# 2000-01-01: libraries write this date into the files that they make, and zip archives cannot hold one before 1980.
EMBEDDED_DATE = "946684800"

_seed = 0
_branch = ""
_counts: dict[str, int] = {}
_fork = ""
_at_fork = getattr(os, "register_at_fork", lambda **_: None)  # WASI has no fork.


def install() -> None:
    _at_fork(before=_name_fork, after_in_child=lambda: _enter(_fork))
    after_import("random", _adapt_random)
    after_import("numpy.random", _adapt_numpy)
    after_import("tempfile", _exempt_tempfile)
    after_import("multiprocessing.pool", _adapt_pool)
    after_import("concurrent.futures.process", _adapt_executor)


def start(seed: int) -> None:
    """Begin a job: the global generators are as after `random.seed(seed)` and `numpy.random.seed(seed)`."""
    global _seed
    _seed = seed
    _enter("")


def generators_made() -> dict[str, int]:
    """How many streams of each kind have been given out."""
    return _counts.copy()


def skip_generators(kind: str, count: int) -> None:
    _counts[kind] = _counts.get(kind, 0) + count


def rewind_global_generators() -> bool:
    """Seed them again. Returns whether a number had been drawn from one."""

    def states() -> list[object]:
        found: list[object] = [sys.modules["random"].getstate()] if "random" in sys.modules else []
        if "numpy.random" in sys.modules:
            _, key, *position = sys.modules["numpy.random"].get_state()
            found += [key.tobytes(), position]
        return found

    before = states()
    _seed_random()
    _seed_numpy()
    return states() != before


def _enter(branch: str) -> None:
    global _branch
    _branch = branch
    _counts.clear()
    _seed_random()
    _seed_numpy()


def _next_branch(kind: str) -> str:
    count = _counts[kind] = _counts.get(kind, 0) + 1
    return f"{_branch}/{kind}{count}"


def _name_fork() -> None:
    global _fork
    _fork = _next_branch("fork")


def _entropy(branch: str, bits: int = 128) -> int:
    import random

    return random.Random(f"{_seed}{branch}").getrandbits(bits)


def id_bytes(count: int) -> bytes:
    """For the ids that a library writes into a file."""
    return _entropy(_next_branch("id"), 8 * count).to_bytes(count, "big")


def _seed_random() -> None:
    if "random" in sys.modules:
        sys.modules["random"].seed(f"{_seed}{_branch}" if _branch else _seed)


def _seed_numpy() -> None:
    if "numpy.random" in sys.modules:
        seed = _entropy(f"{_branch}/numpy") if _branch else _seed
        words = seed if seed < 2**32 else [seed >> shift & 0xFFFFFFFF for shift in range(0, seed.bit_length(), 32)]
        sys.modules["numpy.random"].seed(words)


def _adapt_random(random: Any) -> None:
    original = random.Random.seed

    def seed(self: Any, a: Any = None, version: int = 2) -> None:
        original(self, f"{_seed}{_next_branch('random')}" if a is None else a, version)

    random.Random.seed = seed
    random.seed = random._inst.seed
    # The module reseeds itself from the system after a fork. Handlers run in order, so this one has the last word.
    _at_fork(after_in_child=_seed_random)
    _seed_random()


def _adapt_numpy(numpy_random: Any) -> None:
    # Every unseeded numpy generator draws its entropy through this one name.
    numpy_random.bit_generator.randbits = lambda bits: _entropy(_next_branch("generator"), bits)
    _seed_numpy()


def _exempt_tempfile(tempfile: Any) -> None:
    # Libraries make temporary names at first use, which would shift the job's streams on a cold start only.
    tempfile._Random = sys.modules["random"].SystemRandom


class _Task:
    """A pool task with streams of its own, since the worker that picks it up is a matter of timing."""

    def __init__(self, function: Callable[..., Any], branch: str) -> None:
        self.function = function
        self.branch = branch
        self.origin = os.getpid()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if os.getpid() != self.origin:  # A thread pool shares the caller's generators.
            _enter(self.branch)
        return self.function(*args, **kwargs)


def _adapt_pool(module: Any) -> None:
    generate, apply_async = module.Pool._guarded_task_generation, module.Pool.apply_async

    def generate_tasks(self: Any, *args: Any) -> Iterator[tuple[Any, ...]]:
        batch = _next_branch("map")
        return (
            (job, index, _Task(function, f"{batch}.{index}"), *rest)
            for job, index, function, *rest in generate(self, *args)
        )

    def apply_task(self: Any, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return apply_async(self, _Task(func, _next_branch("task")), *args, **kwargs)

    module.Pool._guarded_task_generation = generate_tasks
    module.Pool.apply_async = apply_task


def _adapt_executor(module: Any) -> None:
    submit = module.ProcessPoolExecutor.submit

    def submit_task(self: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return submit(self, _Task(function, _next_branch("task")), *args, **kwargs)

    module.ProcessPoolExecutor.submit = submit_task
