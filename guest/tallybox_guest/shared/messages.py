"""The JSON payloads of frames. docs/protocol.md says what each field of the host's protocol means.

Import this module only under `TYPE_CHECKING`: `typing` is slow to load, and the messages are plain dicts at run time.
"""

from typing import TypedDict


class Rlimits(TypedDict):
    memory_bytes: int
    has_cgroup: bool
    processes: int
    open_files: int
    file_bytes: int


class Wasm(TypedDict):
    folder: str
    guest: str
    bootstrap: str
    memory_bytes: int
    open_files: int
    workspace_bytes: int
    tmp_bytes: int


class Start(TypedDict):
    idle_seconds: float
    preload: list[str]
    reuse: bool
    compile: bool
    workspace: str
    tmp: str
    rlimits: Rlimits | None
    wasm: Wasm | None
    remove_on_exit: str | None


class Limits(TypedDict):
    memory_bytes: int
    processes: int
    stream_bytes: int
    stream_kill_bytes: int
    result_bytes: int
    output_bytes: int
    tables: int
    figures: int
    entries: int


class Load(TypedDict):
    memory_bytes: int


class _OptionalInRun(TypedDict, total=False):
    withheld: list[str]
    wait_seconds: float


class Run(_OptionalInRun):
    code: str
    seed: int
    return_var: str | None
    timeout_seconds: float
    limits: Limits
    env: dict[str, str]
    network: bool
    deny: list[str]
    check: bool


class Open(TypedDict):
    idle_seconds: float
    idle_cpu_seconds: float


class Cell(TypedDict):
    command: bool
    remove: list[str]
    in_place: bool


class Call(TypedDict, total=False):
    """The part `call.json`."""

    command: bool
    script_path: str
    function_name: str | None
    args: dict[str, object] | None
    style: str
    cwd: str
    env: dict[str, str]
    stdin: bool


class _OptionalFacts(TypedDict, total=False):
    kept: list[str]


class CellFacts(_OptionalFacts):
    """What the guest reads of the part `notebook/cell.json`."""

    cell: int
    rows: str
    forget: list[str]


class Ready(TypedDict):
    python: str
    arch: str
    preloaded: list[str]
    resident_bytes: int


class Progress(TypedDict):
    message: str | None
    fraction: float | None


class NetOpen(TypedDict):
    id: int
    host: str
    port: int


class NetOpened(TypedDict):
    id: int
    error: str | None
    blocked: bool


class LeftOut(TypedDict):
    part: str
    kept: int
    total: int
    unit: str


class Ending(TypedDict):
    """The fields of `Exit` that say how the job ended. The worker proposes them, and the supervisor decides."""

    exit_code: int
    kind: str | None
    type: str | None
    message: str | None
    line: int | None
    traceback: str | None
    hint: str | None
    clean: bool
    warnings: list[str]
    left_out: list[LeftOut]


class JobUsage(TypedDict):
    """The fields of `Exit` that say what the job used."""

    wall_ms: float
    cpu_ms: float
    peak_rss_bytes: int


Change = TypedDict("Change", {"from": list[str], "digest": str | None})


class Lineage(TypedDict):
    read: list[str]
    changed: dict[str, Change]
    deleted: list[str]


class CellExit(Lineage):
    unsaved: list[str]
    has_background: bool
    found_own_data_file: bool


class Exit(Ending, JobUsage):
    loading: bool
    reusable: bool


class NotebookExit(Exit):
    cell: CellExit


# The messages below pass only between the worker and the supervisor.


class Role(TypedDict):
    """`Open`, as a worker gets it: it is to run one command of a notebook, or else all of its Python cells."""

    command: bool


class WorkspaceNames(TypedDict):
    """The files that the host staged and that exist, all Python files, and those that it has just replaced."""

    given: list[str]
    modules: list[str]
    replaced: list[str]


class CellSetting(TypedDict):
    """`Cell`, as a worker gets it just before `Run`. `names` is None if they are as last time."""

    proxy: dict[str, str]
    has_own_data_file: bool
    names: WorkspaceNames | None


class Usage(TypedDict):
    """The monotonic clock and the worker's CPU time, both in seconds, and its peak of memory so far."""

    time: float
    cpu: float
    peak_rss_bytes: int


# Of a staged file: its size, its access and modification time, its change time, and its checksum.
Fingerprint = tuple[int, int, int, int]


class Started(TypedDict):
    usage: Usage
    clock_ns: int
    fingerprints: dict[str, Fingerprint]
    is_command: bool


class Aftermath(TypedDict):
    """What an interpreter that can take another cell says of the last one."""

    lineage: Lineage
    has_threads: bool
    may_map_files: bool


class _OptionalInReport(TypedDict, total=False):
    cell: Aftermath


class Report(_OptionalInReport):
    ending: Ending
    usage: Usage


FromGuest = Ready | Progress | NetOpen | Exit | Started | Report
ToWorker = Run | Role | CellSetting
