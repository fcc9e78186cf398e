"""The WASI calls that an instance does not get as wasmtime has them.

- Those that can use disk are counted. The disk itself is measured only when the count says that it could be full.
- A link can only lead downwards from its own folder, wherever it is moved. So the supervisor, which reads the workspace
  natively, can never be led out of that.
- The seed of Python's string hashes is zero, as `PYTHONHASHSEED=0` makes it elsewhere. This build ignores that.

They are in WebAssembly, since a call into Python would cost more than most writes do. They need the instance's memory,
and the instance needs them, so it is given stubs that call through a table, which is filled afterwards.
"""

from __future__ import annotations

from .disk import ENTRY_BYTES

WASI = "wasi_snapshot_preview1"
_NO_SPACE, _NOT_SUPPORTED = 51, 58
_HASH_SEED_BYTES = 24


def _counted(call: str, may_grow: str, growth: str) -> str:
    """A call is refused while the disk is over its limit, and the one that takes it there is reported as failed."""
    return f"""
        (local $error i32)
        (if (i32.eqz {may_grow}) (then (return {call})))
        (if (call $is_full) (then (return (i32.const {_NO_SPACE}))))
        (if (local.tee $error {call}) (then (return (local.get $error))))
        (global.set $room (i64.sub (global.get $room) (i64.add (i64.const {2 * ENTRY_BYTES}) {growth})))
        (select (i32.const {_NO_SPACE}) (i32.const 0) (call $is_full))"""


# By name: the types of its parameters, and its body, in which CALL is wasmtime's own call with the same arguments.
_GUARDS = {
    # Standard output and error are pipes. Once one is closed, a file can take its number, so all count from then on.
    "fd_write": ("i32 i32 i32 i32", _counted("CALL", "(call $is_file (local.get 0))", "(i64.load32_u (local.get 3))")),
    "fd_pwrite": ("i32 i32 i32 i64 i32", _counted("CALL", "(i32.const 1)", "(i64.load32_u (local.get 4))")),
    "fd_filestat_set_size": ("i32 i64", _counted("CALL", "(i64.ne (local.get 1) (i64.const 0))", "(local.get 1)")),
    "path_create_directory": ("i32 i32 i32", _counted("CALL", "(i32.const 1)", "(i64.const 0)")),
    "path_open": (
        "i32 i32 i32 i32 i32 i64 i64 i32 i32",
        _counted("CALL", "(i32.and (local.get 4) (i32.const 1))", "(i64.const 0)"),
    ),
    "path_symlink": (
        "i32 i32 i32 i32 i32",
        _counted(
            f"""(if (result i32) (call $may_climb (local.get 0) (local.get 1))
                    (then (i32.const {_NOT_SUPPORTED}))
                    (else CALL))""",
            "(i32.const 1)",
            "(i64.const 0)",
        ),
    ),
    "fd_close": (
        "i32",
        "(if (i32.lt_u (local.get 0) (i32.const 3)) (then (global.set $first_file (i32.const 0)))) CALL",
    ),
    "random_get": (
        "i32 i32",
        f"""
        (if (i32.or (global.get $is_seeded) (i32.ne (local.get 1) (i32.const {_HASH_SEED_BYTES}))) (then (return CALL)))
        (global.set $is_seeded (i32.const 1))
        (memory.fill (local.get 0) (i32.const 0) (local.get 1))
        (i32.const 0)""",
    ),
}
# Another build may import the last two, which would get around the count.
REFUSED = dict.fromkeys(("path_link", "fd_renumber", "fd_allocate"), _NOT_SUPPORTED)
NAMES = tuple(_GUARDS)


def _arguments(types: str) -> str:
    return " ".join(f"(local.get {index})" for index in range(len(types.split())))


def stubs() -> str:
    """A module that exports `table`, and each guard's name as a call through that."""
    functions = (
        f"""(func (export "{name}") (param {types}) (result i32)
                (call_indirect (param {types}) (result i32) {_arguments(types)} (i32.const {index})))"""
        for index, (name, (types, _)) in enumerate(_GUARDS.items())
    )
    return f'(module (table (export "table") {len(_GUARDS)} funcref) {" ".join(functions)})'


def bodies() -> str:
    """A module that fills the table. It exports the instance's memory, since wasmtime uses its caller's."""
    imports = functions = ""
    for name, (types, body) in _GUARDS.items():
        imports += f'(import "{WASI}" "{name}" (func $real_{name} (param {types}) (result i32)))\n'
        call = f"(call $real_{name} {_arguments(types)})"
        functions += f"(func ${name} (param {types}) (result i32) {body.replace('CALL', call)})\n"
    return f"""(module {imports}
        (import "tallybox" "room" (func $measure (result i64)))
        (import "tallybox" "table" (table {len(_GUARDS)} funcref))
        (import "tallybox" "memory" (memory 0))
        (export "memory" (memory 0))
        (global $room (mut i64) (i64.const -1))
        (global $first_file (mut i32) (i32.const 3))
        (global $is_seeded (mut i32) (i32.const 0))
        (func $is_file (param i32) (result i32) (i32.ge_u (local.get 0) (global.get $first_file)))
        (func $may_climb (param $at i32) (param $size i32) (result i32)
            (if (i32.eq (i32.load8_u (local.get $at)) (i32.const {ord("/")})) (then (return (i32.const 1))))
            (loop $next
                (if (i32.lt_u (local.get $size) (i32.const 2)) (then (return (i32.const 0))))
                (if (i32.eq (i32.load16_u (local.get $at)) (i32.const 0x{b"..".hex()})) (then (return (i32.const 1))))
                (local.set $at (i32.add (local.get $at) (i32.const 1)))
                (local.set $size (i32.sub (local.get $size) (i32.const 1)))
                (br $next))
            (unreachable))
        (func $is_full (result i32)
            (if (i64.lt_s (global.get $room) (i64.const 0)) (then (global.set $room (call $measure))))
            (i64.lt_s (global.get $room) (i64.const 0)))
        {functions}
        (elem (i32.const 0) {" ".join(f"${name}" for name in _GUARDS)}))"""
