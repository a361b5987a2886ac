"""The kernel contract as Python sees it: a step bound to a kernel, with its operands' addresses."""

from __future__ import annotations

import contextlib
import math
import mmap
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Any

import numpy as np

from armrun import native
from armrun.compiler.primitives import Mix, Step
from armrun.compiler.values import Buffer, View
from armrun.errors import Unsupported
from armrun.graph import Array

Window = tuple[int, int, int, int]  # rows from and to, blocks from and to
ALIGNMENT = 64
SLACK_BYTES = 1024  # after the arena and after each thread's scratch
HUGE_PAGE_BYTES = 2 << 20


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
    min_rows: int = 1  # a shorter window would spend its time on fetching weights
    detail: str = ""  # what a profile adds to the kernel's name
    level: str = ""  # if it is not the backend's


@dataclass
class Piece:
    """One call of a kernel. The two offsets place the band slots in the thread's scratch."""

    step: Step
    launch: Launch
    window: Window
    band_input: int = 0
    band_output: int = 0


class Store:
    """Holds a program's constants. Those that it allocates lie one after another, in the order of
    their use, so that a kernel can prefetch the next layer's."""

    def __init__(self, expected_bytes: int = 0) -> None:
        self.arrays: dict[int, Array] = {}  # by address
        self._expected_bytes, self._free = expected_bytes, np.zeros(0, np.uint8)

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Array:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        taken = round_up(size, ALIGNMENT)
        if taken > self._free.size:
            self._free = pages(max(taken, self._expected_bytes, 1 << 16))
        array, self._free = self._free[:size], self._free[taken:]
        self._expected_bytes -= taken
        return array.view(dtype).reshape(shape)


class Context:
    """What binding a step needs: the level, and where each buffer lives."""

    def __init__(
        self, level: str, places: Mapping[Buffer, tuple[int, int]], store: Store | None = None
    ) -> None:
        self.level = level
        self.traits = native.traits(level)
        self.places = places  # the slot and the offset of all but the constants
        self.store = store or Store()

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
        kept = self.store.arrays
        if address not in kept or kept[address].nbytes < array.nbytes:
            kept[address] = array
        return address

    def has_slack(self, view: View) -> bool:
        """Whether a kernel may read SLACK_BYTES past its end: true of armrun's own memory."""
        slot = self.places.get(view.buffer, (0, 0))[0]
        return 0 < slot < native.enum("kFirstExternal")


@singledispatch
def bind(step: Step, context: Context) -> Launch:
    """Each primitive registers how it is launched."""
    raise Unsupported(f"there is no CPU kernel for {type(step).__name__}")


def bind_portable(step: Step, context: Context) -> Launch:
    """For the rare step that a level's own kernel cannot do."""
    return replace(bind(step, Context("portable", context.places, context.store)), level="portable")


def pages(size_bytes: int) -> Array:
    """Aligned zeros. Many come in huge pages, which spare the TLB and fill the cache evenly."""
    huge = size_bytes >= HUGE_PAGE_BYTES // 4 and hasattr(mmap, "MADV_HUGEPAGE")
    if not huge:
        memory = np.zeros(size_bytes + ALIGNMENT, np.uint8)
        start = -memory.ctypes.data % ALIGNMENT
        return memory[start : start + size_bytes]
    mapped = round_up(size_bytes, HUGE_PAGE_BYTES) + HUGE_PAGE_BYTES
    try:
        mapping = mmap.mmap(-1, mapped, mmap.MAP_PRIVATE)
    except OSError:
        raise MemoryError from None
    with contextlib.suppress(OSError):  # a kernel without huge pages
        mapping.madvise(mmap.MADV_HUGEPAGE)
    memory = np.frombuffer(mapping, np.uint8)
    start = -memory.ctypes.data % HUGE_PAGE_BYTES
    return memory[start : start + size_bytes]


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def mix_params(mix: Mix | None) -> Any:
    if mix is None:
        return native.make("Mix")
    return native.make("Mix", **{**vars(mix), "kind": native.enum("kMix" + mix.kind.title())})
