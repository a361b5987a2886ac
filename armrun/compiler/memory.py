"""Places the buffers of a list of steps in one arena, and checks that views stay inside them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice

from armrun.arithmetic import round_up
from armrun.compiler.dataflow import Span, enclosing_loops
from armrun.errors import Error
from armrun.ir import primitives as p
from armrun.ir.values import Buffer, View
from armrun.limits import check_memory

MAX_GAPS_TRIED = 32  # keeps planning linear


@dataclass(frozen=True)
class Arena:
    offsets: dict[Buffer, int]
    size_bytes: int


def plan(
    steps: Sequence[p.Step],
    external: Collection[Buffer],
    alignment: int = 64,
    in_place: bool = False,
    held_bytes: int = 0,
) -> Arena:
    """Offsets for all buffers but constants and `external`. Those in use together never overlap.

    Only with `in_place`, an elementwise step or a softmax may write exactly over an input.
    Up to `held_bytes` of released space wait for a buffer of the same size. Threads split such
    buffers alike, so each writes to lines that its own core had last.
    """
    born: dict[int, dict[Buffer, int]] = defaultdict(dict)
    dying: dict[int, dict[Buffer, int]] = defaultdict(dict)
    outside = set(external)
    for buffer, (first, last) in _lifetimes(steps).items():
        if buffer.data is None and buffer not in outside:
            size = round_up(max(buffer.size_bytes, 1), alignment)
            born[first][buffer] = dying[last][buffer] = size
    arena, offsets = _Allocator(held_bytes), dict[Buffer, int]()
    for at, step in enumerate(steps):
        for buffer, size in born[at].items():
            spent = (b for b in dying[at] if in_place and b in offsets and _may_replace(step, b))
            if old := next(spent, None):
                del dying[at][old]
            offsets[buffer] = offsets[old] if old else arena.take(size)
        for buffer, size in dying[at].items():
            arena.hold(offsets[buffer], size)
    check_memory(arena.size)
    return Arena(offsets, arena.size)


def _may_replace(step: p.Step, buffer: Buffer) -> bool:
    """Whether the step reads each element of the buffer only to write the one in its place."""
    if not isinstance(step, p.Map | p.Lookup | p.Blend | p.Softmax):
        return False
    views = [step.output, *(view for view in step.reads() if view.buffer is buffer)]
    layouts = {(view.size, view.dtype.itemsize) for view in views}
    return len(layouts) == 1 and all(view.is_whole for view in views)


class _Allocator:
    """Hands out the most recently released space that fits, which is likely still in cache."""

    def __init__(self, held_bytes: int) -> None:
        self.size, self._most_held = 0, held_bytes
        self._held: list[tuple[int, int]] = []  # starts and sizes, oldest first
        self._stops: dict[int, int] = {}  # of each gap by its start, oldest first
        self._starts: dict[int, int] = {}

    def take(self, size: int) -> int:
        for at in reversed(range(len(self._held))):
            if self._held[at][1] == size:
                return self._held.pop(at)[0]
        recent = islice(reversed(self._stops.items()), MAX_GAPS_TRIED)
        at_end = self._starts.get(self.size, self.size)
        start = next((start for start, stop in recent if stop - start >= size), at_end)
        stop = self._close(start) if start in self._stops else start
        if stop > start + size:
            self.release(start + size, stop)
        self.size = max(self.size, start + size)
        return start

    def hold(self, start: int, size: int) -> None:
        held = self._held
        held.append((start, size))
        while len(held) > MAX_GAPS_TRIED or sum(size for _, size in held) > self._most_held:
            start, size = held.pop(0)
            self.release(start, start + size)

    def release(self, start: int, stop: int) -> None:
        if start in self._starts:
            start = self._starts[start]
            self._close(start)
        if stop in self._stops:
            stop = self._close(stop)
        self._stops[start], self._starts[stop] = stop, start

    def _close(self, start: int) -> int:
        stop = self._stops.pop(start)
        del self._starts[stop]
        return stop


def _lifetimes(steps: Sequence[p.Step]) -> dict[Buffer, Span]:
    spans: dict[Buffer, Span] = {}
    carried = set()  # from one turn of a loop to the next
    for at, step in enumerate(steps):
        for view in step.reads() + step.writes():
            spans[view.buffer] = (spans.get(view.buffer, (at,))[0], at)
            if view.walk or view.buffer.is_mutable:
                carried.add(view.buffer)
    loops = enclosing_loops(steps)
    for buffer, (first, last) in spans.items():
        for start, end in loops[first] + loops[last]:
            if buffer in carried or first < start or end < last:
                spans[buffer] = (min(spans[buffer][0], start), max(spans[buffer][1], end))
    return spans


def check_extents(steps: Sequence[p.Step]) -> None:
    """Raises `Error` if a view leaves its buffer. Kernels rely on this and check nothing."""
    repeat = None
    for step in reversed(steps):
        if isinstance(step, p.Repeat):
            repeat = step
        elif repeat and step is repeat.target:
            repeat = None
        for view in step.reads() + step.writes():
            if view.size and not _is_inside(view, repeat.count if repeat else 1):
                place = step.layer or "the graph"
                raise Error(f"{place}: its shapes and options reach outside a tensor")


def _is_inside(view: View, turns: int) -> bool:
    axes = zip((turns, *view.shape), (view.walk, *view.strides))
    reaches = [(size - 1) * stride for size, stride in axes]
    lowest = view.offset + sum(reach for reach in reaches if reach < 0)
    highest = view.offset + sum(reach for reach in reaches if reach > 0)
    return lowest >= 0 and (highest + 1) * view.dtype.itemsize <= view.buffer.size_bytes
