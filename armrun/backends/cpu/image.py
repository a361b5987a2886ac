"""Writes a program's image, which holds no address. See native/include/program.h."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from armrun import native
from armrun.graph import Array

OFFSET_BITS = 40
ALIGNMENT = 16


def pointer(slot: int, offset: int = 0) -> int:
    """What a pointer field holds until the image is linked."""
    return slot << OFFSET_BITS | offset


def slot_and_offset(pointer: int) -> tuple[int, int]:
    return divmod(pointer, 1 << OFFSET_BITS)


class Image:
    """Each method adds something, and returns the pointer to it."""

    def __init__(self, externals: int) -> None:
        self.constants: dict[str, Array] = {}  # by their keys in the weight store, in slot order
        self._first_constant = native.enum("kFirstExternal") + externals
        self._bytes = bytearray(ctypes.sizeof(native.struct("Program")))
        self._start = pointer(native.enum("kImage"))
        self._relocations = list(native.pointer_offsets(native.struct("Program")))
        self._pointers: dict[str | tuple[str, str], int] = {}
        self._tables: dict[bytes, int] = {}
        self._kernels: list[tuple[str, str]] = []

    def add(self, data: bytes) -> int:
        self._bytes += bytes(-len(self._bytes) % ALIGNMENT)
        at = len(self._bytes)
        self._bytes += data
        return self._start + at

    def table(self, data: bytes) -> int:
        """As `add`, but equal tables share one copy, as an LSTM's gates do."""
        if data not in self._tables:
            self._tables[data] = self.add(data)
        return self._tables[data]

    def structs(self, items: Sequence[Any]) -> int:
        """An array of one kind of native struct."""
        found = self.add(b"".join(map(bytes, items)))
        if offsets := items and native.pointer_offsets(items[0].__class__):
            starts = range(found - self._start, len(self._bytes), ctypes.sizeof(items[0]))
            self._relocations += [start + offset for start in starts for offset in offsets]
        return found

    def constant(self, key: str, array: Array) -> int:
        if key not in self._pointers:
            self._pointers[key] = pointer(self._first_constant + len(self.constants))
            self.constants[key] = array
        return self._pointers[key]

    def kernel(self, isa: str, name: str) -> int:
        if (isa, name) not in self._pointers:
            self._pointers[isa, name] = pointer(native.enum("kKernels"), len(self._kernels))
            self._kernels.append((isa, name))
        return self._pointers[isa, name]

    def finish(self, **fields: int) -> bytes:
        """The whole image, given the fields of its `Program` that the schedule decides."""
        # Linking puts the kernels' addresses before their names.
        room = bytes(8 * len(self._kernels))
        names = "".join(f"{isa}\0{name}\0" for isa, name in self._kernels).encode()
        relocations = np.array(self._relocations, np.int64)
        program = native.make(
            "Program",
            kernel_names=self.add(room + names) - self._start + len(room),
            kernel_count=len(self._kernels),
            relocations=self.add(relocations.tobytes()) - self._start,
            relocation_count=relocations.size,
            image_bytes=len(self._bytes),
            first_constant=self._first_constant,
            slot_count=self._first_constant + len(self.constants),
            **fields,
        )
        return bytes(program) + self._bytes[ctypes.sizeof(program) :]
