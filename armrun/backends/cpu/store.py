"""The weight store: one copy of a model's packed weights for all its shapes, signatures and clones.

An entry's key names its source's content and its packing, so equal weights meet whichever layer,
subgraph or folded constant they come from. An entry goes with the last program that uses it.
"""

import contextlib
import math
import mmap
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from armrun.arithmetic import round_up
from armrun.graph import Array

ALIGNMENT = 64
HUGE_PAGE_BYTES = 2 << 20
SMALL_CHUNK_BYTES = 64 << 10
UNHASHED = "@"  # starts a key that is an address, and so means nothing to another process


class Store:
    """What it allocates lies in the order of use, so a kernel can prefetch the next layer's."""

    def __init__(self) -> None:
        self.entries: WeakValueDictionary[str, Array] = WeakValueDictionary()
        self.expected_bytes = 0  # that the program being compiled may yet add
        self._free = np.zeros(0, np.uint8)

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Array:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        taken = round_up(size, ALIGNMENT)
        if taken > self._free.size:
            # A further shape adds only a few small tables, which are not worth a huge page.
            is_small = len(self.entries) and taken < SMALL_CHUNK_BYTES // 4
            expected_bytes = 0 if is_small else self.expected_bytes
            self._free = pages(max(taken, SMALL_CHUNK_BYTES, expected_bytes))
        array, self._free = self._free[:size], self._free[taken:]
        self.expected_bytes -= taken
        return array.view(dtype).reshape(shape)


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
