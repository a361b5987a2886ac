"""The kernel contract as Python sees it: a step bound to a kernel, and addresses for its operands."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

import numpy as np

from armrun import native
from armrun.compiler.primitives import Mix, Step
from armrun.compiler.values import Buffer, View
from armrun.errors import Unsupported
from armrun.graph import Array

ALIGNMENT = 64


@dataclass(eq=False)
class Launch:
    """A kernel with its parameters. Its maximum window is `rows` by `blocks`.

    It may be split along both, so a kernel that may not be split has one row and one block.
    """

    kernel: str  # its name in the native table
    params: Any
    cycles: float  # a rough cost of the whole window, which decides whether threads pay
    rows: int = 1
    blocks: int = 1
    scratch_bytes: int = 0  # for each thread
    prefers_blocks: bool = False  # splitting rows would read more memory twice
    detail: str = ""  # what a profile adds to the kernel's name
    level: str = ""  # if it is not the backend's


class Context:
    """What binding a step needs: the level, and where each buffer lives."""

    def __init__(self, level: str, places: Mapping[Buffer, tuple[int, int]]) -> None:
        self.level = level
        self.traits = native.traits(level)
        self.places = places  # the slot and the offset of all but the constants
        self.constants: dict[int, Array] = {}  # by address

    def at_level(self, level: str) -> Context:
        other = Context(level, self.places)
        other.constants = self.constants
        return other

    def ref(self, view: View | None) -> Any:
        """The `Ref` of a view's first element."""
        if view is None:
            return native.make("Ref")
        data = view.buffer.data
        slot, start = self.places[view.buffer] if data is None else (0, self.keep(data) or 0)
        item = view.dtype.itemsize
        return native.struct("Ref")(start + view.offset * item, view.walk * item, slot)

    def keep(self, array: Array | None) -> int | None:
        """The address of a contiguous copy, or of the array itself, that lives with the program."""
        if array is None:
            return None
        array = np.ascontiguousarray(array)
        address: int = array.ctypes.data
        if address not in self.constants or self.constants[address].nbytes < array.nbytes:
            self.constants[address] = array
        return address

    def has_slack(self, view: View) -> bool:
        """Whether a kernel may read a vector past its end: true of armrun's own memory."""
        slot = self.places.get(view.buffer, (0, 0))[0]
        return 0 < slot < native.enum("kFirstExternal")


@singledispatch
def bind(step: Step, context: Context) -> Launch:
    """Each primitive registers how it is launched."""
    raise Unsupported(f"there is no CPU kernel for {type(step).__name__}")


def aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    """Zeros that start on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def mix_params(mix: Mix | None) -> Any:
    if mix is None:
        return native.make("Mix")
    return native.make("Mix", **{**vars(mix), "kind": native.enum("kMix" + mix.kind.title())})
