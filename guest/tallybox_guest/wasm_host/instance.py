"""One instance of Python for WASI: what it is given, and the one call by which it reaches this process."""

from __future__ import annotations

import struct

from . import guards, installation

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_ADDRESS = 0xFFFFFFFF


class Instance:
    """`answer` is given each message of the instance's `_host.call`. `room` says how much it may still write."""

    def __init__(
        self, folder: str, memory_bytes: int, answer: Callable[[bytes], bytes], room: Callable[[], int]
    ) -> None:
        self._folder, self._answer, self._room = folder, answer, room
        self._wasmtime = installation.runtime(folder)
        self._engine = installation.new_engine(self._wasmtime)
        self._store = self._wasmtime.Store(self._engine)
        self._store.set_limits(memory_size=memory_bytes)
        self.wasi = self._wasmtime.WasiConfig()
        for inside, outside in installation.read_only_folders(folder).items():
            self.wasi.preopen_dir(outside, inside, False)
        self.wasi.inherit_stderr()
        self._exports: Any = None

    @property
    def memory_bytes(self) -> int:
        """It never shrinks, so this is its peak too."""
        return int(self._exports["memory"].data_len(self._store))

    def run(self, *arguments: str) -> int | None:
        """Returns Python's exit code, or None if it trapped, which is what a crash is here."""
        self.wasi.argv = ["/usr/local/bin/python.wasm", *arguments]
        self._store.set_wasi(self.wasi)
        self._link()
        try:
            self._exports["_initialize"](self._store)
            return int(self._exports["run"](self._store))
        except self._wasmtime.ExitTrap as exit:
            return int(exit.code)
        except (self._wasmtime.Trap, self._wasmtime.WasmtimeError):
            return None

    def _link(self) -> None:
        wasmtime, engine, store = self._wasmtime, self._engine, self._store
        python = installation.compiled_python(wasmtime, engine, self._folder)
        stubs = wasmtime.Instance(store, wasmtime.Module(engine, guards.stubs()), []).exports(store)
        linker = wasmtime.Linker(engine)
        linker.define_wasi()
        linker.allow_shadowing = True
        for name in guards.NAMES:
            linker.define(store, guards.WASI, name, stubs[name])
        for wanted in python.imports:
            if wanted.name in guards.REFUSED:
                linker.define_func(wanted.module, wanted.name, wanted.type, _always(guards.REFUSED[wanted.name]))
            elif wanted.module == "host":
                linker.define_func(wanted.module, wanted.name, wanted.type, self._on_call)
        self._exports = linker.instantiate(store, python).exports(store)

        linker = wasmtime.Linker(engine)
        linker.define_wasi()
        linker.define(store, "tallybox", "table", stubs["table"])
        linker.define(store, "tallybox", "memory", self._exports["memory"])
        linker.define_func("tallybox", "room", wasmtime.FuncType([], [wasmtime.ValType.i64()]), self._room)
        linker.instantiate(store, wasmtime.Module(engine, guards.bodies()))

    def _on_call(self, message_at: int, size: int, address_at: int, size_at: int) -> int:
        """Every address is the instance's own word, so each goes through a slice, which cannot leave its memory."""
        answer = self._answer(bytes(self._slice(message_at, size)))
        address = self._exports["host_alloc"](self._store, len(answer))
        if not address:
            return -2
        self._slice(address, len(answer))[:] = answer
        self._slice(address_at, 4)[:] = struct.pack("<i", address)
        self._slice(size_at, 4)[:] = struct.pack("<i", len(answer))
        return 0

    def _slice(self, address: int, size: int) -> memoryview:
        whole = memoryview(self._exports["memory"].get_buffer_ptr(self._store)).cast("B")
        return whole[address & _ADDRESS :][: size & _ADDRESS]


def _always(error: int) -> Callable[..., int]:
    return lambda *_: error
