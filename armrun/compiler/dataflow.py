"""Who writes and reads each buffer, kept up to date while passes rewrite the steps."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from armrun.ir import primitives as p
from armrun.ir.values import Buffer, View, collapse, dense_strides

Span = tuple[int, int]  # the positions of a first and a last step


class Flow:
    """Steps by position. A removed step leaves a gap, so positions never change.

    A region is a run of steps with no jump into or out of it. Passes stay within one.
    """

    def __init__(self, steps: Sequence[p.Step], external: Collection[Buffer]) -> None:
        self.external = set(external)
        self.steps: dict[int, p.Step] = {}
        self.reads: dict[int, list[View]] = {}
        self.readers: dict[Buffer, set[int]] = defaultdict(set)
        self.writers: dict[Buffer, set[int]] = defaultdict(set)
        self.regions: list[int] = []
        region = 0
        for at, step in enumerate(steps):
            self.put(at, step)
            self.regions.append(region)
            region += isinstance(step, p.Control)
        # No pass moves a write to a mutable buffer.
        self._rewrites = {b: sorted(at) for b, at in self.writers.items() if b.is_mutable}

    def __iter__(self) -> Iterator[tuple[int, p.Step]]:
        return ((at, self.steps[at]) for at in range(len(self.regions)) if at in self.steps)

    def put(self, at: int, step: p.Step) -> None:
        if at in self.steps:
            self.remove(at)
        self.steps[at], self.reads[at] = step, step.reads()
        for view in self.reads[at]:
            self.readers[view.buffer].add(at)
        for view in step.writes():
            self.writers[view.buffer].add(at)

    def remove(self, at: int) -> p.Step:
        step = self.steps.pop(at)
        for view in self.reads.pop(at):
            self.readers[view.buffer].discard(at)
        for view in step.writes():
            self.writers[view.buffer].discard(at)
        return step

    def prune(self, outputs: Collection[Buffer]) -> None:
        """Removes the steps that neither an output nor a jump depends on."""
        live = {at for at, step in self if isinstance(step, p.Control)}
        needed = {*outputs, *(view.buffer for at in live for view in self.reads[at])}
        pending = list(needed)
        while pending:
            for at in self.writers[pending.pop()]:
                live.add(at)
                found = {view.buffer for view in self.reads[at]} - needed
                needed |= found
                pending += found
        for at in self.steps.keys() - live:
            self.remove(at)

    def producer(self, buffer: Buffer, reader: int) -> int | None:
        """The one step that writes all of a buffer, if it could as well run at `reader`."""
        if buffer.is_mutable or len(self.writers[buffer]) != 1:
            return None
        (at,) = self.writers[buffer]
        if at > reader or self.regions[at] != self.regions[reader]:
            return None
        written = {view.buffer for view in self.steps[reader].writes()}
        for view in self.reads[at]:
            rewrites = self._rewrites.get(view.buffer, [])
            changes = bisect_right(rewrites, reader) - bisect_right(rewrites, at)
            if changes or view.buffer in written:
                return None
        return at if all(view.is_whole for view in self.steps[at].writes()) else None

    def sole_producer(self, buffer: Buffer, reader: int) -> int | None:
        """As `producer`, if nothing else needs the buffer."""
        private = buffer not in self.external and len(self.readers[buffer]) == 1
        return self.producer(buffer, reader) if private else None

    def join(self, first: int, second: int, step: p.Step, main: int) -> None:
        """Runs `step` at `second` in place of both. It goes by the layer of the one at `main`."""
        other = self.steps[first + second - main]
        step.layer, step.merged = self.steps[main].layer, self.steps[main].merged
        credit(step, other)
        self.remove(first)
        self.put(second, step)


def enclosing_loops(steps: Sequence[p.Step]) -> list[tuple[Span, ...]]:
    """For each step, the loops that it is in, outermost first."""
    labels = {step: at for at, step in enumerate(steps) if isinstance(step, p.Label)}
    jumps = [(at, x.target) for at, x in enumerate(steps) if isinstance(x, p.Jump | p.Repeat)]
    ends = {labels[target]: at for at, target in jumps if labels[target] < at}
    around: tuple[Span, ...] = ()
    loops = []
    for at in range(len(steps)):
        if at in ends:
            around = (*around, (at, ends[at]))
        loops.append(around)
        around = around and tuple(loop for loop in around if loop[1] > at)
    return loops


def credit(step: p.Step, absorbed: p.Step) -> None:
    """Notes that `step` does the work of another. The list may hold a layer more than once."""
    # The longer list grows, so that a chain of any length takes linear time.
    if len(step.merged) < len(absorbed.merged):
        absorbed.merged[:0] = step.merged
        step.merged = absorbed.merged
    else:
        step.merged += absorbed.merged
    if step.layer is None:
        step.layer = absorbed.layer
    elif absorbed.layer is not None:
        step.merged.append(absorbed.layer)


def relocate(view: View, layout: View) -> View | None:
    """The view's elements, if element i of its buffer were the i-th of `layout`.

    None if strides cannot say that.
    """
    item = layout.dtype.itemsize
    if layout.is_dense:
        skip, extra = divmod(layout.offset * item, view.dtype.itemsize)
        if extra or (layout.walk and (view.walk or view.dtype.itemsize != item)):
            return None
        offset, walk = view.offset + skip, view.walk + layout.walk
        return View(layout.buffer, view.dtype, view.shape, view.strides, offset, walk)
    if view.walk or view.dtype.itemsize != item:
        return None
    # An index into the layout is a number with one digit for each axis. Each axis of the view must
    # move one digit, and no digit may overflow into the next.
    sizes, (steps,) = collapse(layout.shape, [layout.strides])
    units = dense_strides(sizes)
    start = [view.offset // unit % size for unit, size in zip(units, sizes)]
    lowest, highest, strides = list(start), list(start), []
    for count, stride in zip(view.shape, view.strides):
        if count == 1 or not stride:
            strides.append(0)
            continue
        digit = next(i for i, unit in enumerate(units) if unit <= abs(stride))
        move, extra = divmod(stride, units[digit])
        (highest if move > 0 else lowest)[digit] += move * (count - 1)
        if extra or lowest[digit] < 0 or highest[digit] >= sizes[digit]:
            return None
        strides.append(move * steps[digit])
    offset = layout.offset + sum(digit * step for digit, step in zip(start, steps))
    return View(layout.buffer, view.dtype, view.shape, tuple(strides), offset, layout.walk)
