"""Runs a chain of convolutions a few rows at a time, so that what is between them stays in cache.

Each tensor inside a chain is only ever a band of rows in a thread's scratch. The rows that the next
band reads again are moved to the top, so within one task nothing is computed twice.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from armrun import native
from armrun.arithmetic import ceil_divide, round_up
from armrun.backends.cpu.binding import Launch, Piece
from armrun.ir.primitives import Conv, Depthwise, Step, Weighted
from armrun.ir.values import Buffer, View
from armrun.limits import MAX_TENSOR_BYTES

# What the steps inside a chain read and write. Each call says where these are.
BAND_INPUT, BAND_OUTPUT = Buffer(MAX_TENSOR_BYTES), Buffer(MAX_TENSOR_BYTES)
MIN_BAND_PIXELS = 48  # fewer leave the tiles short


class Chain(Step):
    """Steps that each feed only the next. To the memory plan they are one."""

    steps: list[Weighted]
    band_height: int  # in the last step's rows

    def parts(self) -> Sequence[Step]:
        return self.steps

    def reads(self) -> list[View]:
        views = (view for step in self.steps for view in step.reads())
        return [view for view in views if view.buffer is not BAND_INPUT]

    def writes(self) -> list[View]:
        return self.steps[-1].writes()


def streams(step: Weighted, cache_bytes: int) -> bool:
    """Whether a step's input and output pass through the cache and do not stay in it."""
    is_banded = step.input.buffer is BAND_INPUT or step.output.buffer is BAND_OUTPUT
    return not is_banded and step.input.nbytes + step.output.nbytes > cache_bytes


def rows_read(step: Weighted, rows: range) -> range:
    """The input rows that these output rows read: a window with its border."""
    geometry, height = step.geometry, step.input.shape[1]
    first = rows.start * geometry.stride[0] - geometry.before[0]
    stop = first + geometry.span(0, len(rows))
    return range(min(max(first, 0), height), min(max(stop, 0), height))


def _band_height(steps: Sequence[Weighted], cache_bytes: int) -> int:
    """How many of the last step's rows make a band that fits, or 0 if too few would."""
    _, height, width, _ = steps[-1].output.shape
    room = cache_bytes // 2 - sum(step.weights.nbytes for step in steps)
    per_row, scale, border = steps[-1].output[0, 0].nbytes, 1, 0
    for step in reversed(steps):
        row_bytes = step.input[0, 0].nbytes
        scale *= step.geometry.stride[0]
        per_row += scale * row_bytes
        border += max(step.geometry.extent(0) - step.geometry.stride[0], 0) * row_bytes
    rows = min((room - border) // per_row, height)
    rows -= rows % 2 * (1 < rows < height)  # depthwise kernels take two rows at once
    # Moving the border costs more than it saves if it is most of a band.
    return rows if rows * width >= MIN_BAND_PIXELS and rows * per_row >= border else 0


def _feeds(first: Weighted, second: Weighted, uses: Counter[Buffer], cache_bytes: int) -> bool:
    made, read = first.output, second.input
    return (
        made.buffer is read.buffer
        and uses[made.buffer] == 2
        and (made.shape, made.is_whole, read.is_whole) == (read.shape, True, True)
        and first.input.nbytes + made.nbytes + second.output.nbytes > 0.6 * cache_bytes
        and made.nbytes > 0.2 * cache_bytes
    )


def chain(steps: Sequence[Step], external: Collection[Buffer], cache_bytes: int) -> Iterator[Step]:
    """The same steps, with the runs that would outgrow the cache joined."""
    uses = Counter(view.buffer for step in steps for view in step.reads() + step.writes())
    uses.update(external)
    run: list[Any] = []
    for step in steps:
        run.append(step)
        is_pair = len(run) > 1 and {type(run[-2]), type(step)} <= {Conv, Depthwise}
        is_fed = is_pair and _feeds(run[-2], run[-1], uses, cache_bytes)
        if not (is_fed and _band_height(run, cache_bytes)):
            yield from _joined(run[:-1], cache_bytes)
            run = [step]
    yield from _joined(run, cache_bytes)


def _joined(run: list[Weighted], cache_bytes: int) -> Iterator[Step]:
    if len(run) < 2:
        yield from run
        return
    for i in range(1, len(run)):
        run[i - 1] = replace(run[i - 1], output=run[i - 1].output.on(BAND_OUTPUT))
        run[i] = replace(run[i], input=run[i].input.on(BAND_INPUT))
    yield Chain(steps=run, band_height=_band_height(run, cache_bytes))


def pieces(chain: Chain, launches: dict[Step, Launch], rows: range) -> tuple[list[Piece], int]:
    """The calls that make these rows of the chain's output, counted over all images, and the
    scratch that they need."""
    steps, height = chain.steps, chain.steps[-1].output.shape[1]
    band, bands = chain.band_height, []
    for image in range(rows.start // height, ceil_divide(rows.stop, height)):
        first, stop = max(rows.start - image * height, 0), min(rows.stop - image * height, height)
        count, made = ceil_divide(stop - first, band), [0] * len(steps)
        even = min(round_up(ceil_divide(stop - first, count), 2), band)
        for top in range(first, stop, even):
            needed = [range(top, min(top + even, stop))]
            for i in range(len(steps) - 1, 0, -1):
                # What the band before has made of a step's rows needs no input any more.
                new = range(max(needed[0].start, made[i]), needed[0].stop)
                needed.insert(0, rows_read(steps[i], new) if new else range(0))
            made = [r.stop for r in needed]
            # Rows from here on count over all images, as windows do.
            offsets = [image * step.output.shape[1] for step in steps]
            bands.append([range(r.start + at, r.stop + at) for r, at in zip(needed, offsets)])

    row_bytes = [step.output[0, 0].nbytes for step in steps]
    starts = [round_up(max(launches[step].scratch_bytes for step in steps), 64)]
    for i in range(len(steps) - 1):
        starts.append(starts[i] + round_up(max(len(b[i]) for b in bands) * row_bytes[i] + 64, 64))
    moves = [Launch("move_rows", native.make("Move", row_bytes=size), 0) for size in row_bytes]
    calls, held = [], [range(0)] * len(steps)
    for needed in bands:
        bases = [start - r.start * size for start, r, size in zip(starts, needed, row_bytes)]
        for i, step in enumerate(steps):
            launch, wanted = launches[step], needed[i]
            kept = range(wanted.start, min(held[i].stop, wanted.stop))
            if kept and wanted.start > held[i].start:
                source = starts[i] + (wanted.start - held[i].start) * row_bytes[i]
                calls.append(Piece(step, moves[i], (0, len(kept), 0, 1), source, starts[i]))
            if len(kept) < len(wanted):
                window = (wanted.start + len(kept), wanted.stop, 0, launch.blocks)
                calls.append(Piece(step, launch, window, bases[i - 1], bases[i]))
        held = needed
    return calls, starts[-1]
