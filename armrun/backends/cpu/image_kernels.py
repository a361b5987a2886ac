"""Binds the image primitives to native/kernels/vision.cpp."""

import numpy as np

from armrun import native
from armrun.arithmetic import ceil_divide, round_up
from armrun.backends.cpu.binding import Context, Launch, bind
from armrun.backends.cpu.store import ALIGNMENT
from armrun.graph import Array
from armrun.ir.image_primitives import PLANE_FIELDS, Filter, PackPlanes, Routine, Warp

RUN_BYTES = 16
ITEM_CYCLES = {"lucas_kanade": 5000}  # where an item costs far more than its bytes


def _runs(offsets: list[int], run_bytes: int) -> Array:
    """The `PlaneRun`s that fetch these bytes of a row. None reads outside their span."""
    runs, first, last_source = [], 0, max(offsets) + 1 - run_bytes
    while first < len(offsets):
        taken = offsets[first : first + RUN_BYTES]
        while max(taken) - min(taken) >= RUN_BYTES:
            taken.pop()
        source = min(*taken, last_source)
        picks = bytes(offset - source for offset in taken).ljust(RUN_BYTES, b"\0")
        runs.append(bytes(native.struct("PlaneRun")(tuple(picks), source, first)))
        first += len(taken)
    return np.frombuffer(b"".join(runs), np.uint8).reshape(len(runs), -1)


@bind.register
def bind_pack_planes(step: PackPlanes, context: Context) -> Launch:
    height, width, channels = step.output.shape
    columns = np.arange(width) if step.columns is None else step.columns[:, :2].ravel()
    is_bilinear, padded = columns.size > width, round_up(width, ALIGNMENT)
    params = native.make("PackPlanesParams", output=context.ref(step.output), width=width)
    params.plane_count, params.channels = len(step.planes), channels
    params.rows = context.keep(step.rows, np.int32)
    params.line_bytes = padded * (1 + is_bilinear) + ALIGNMENT
    params.matrix = context.keep(step.matrix, np.float32)
    if step.columns is not None and is_bilinear:
        params.across = context.keep(np.resize(step.columns[:, 2], padded), np.int32)
    for plane, view in zip(params.planes, step.planes):
        plane.start = context.ref(view)
        plane.row_bytes, plane.column_bytes = view.strides
        plane.row_shift, plane.column_shift = step.shifts(view)
        if step.columns is not None or not 1 <= plane.column_bytes <= 4:
            offsets = (columns >> plane.column_shift) * plane.column_bytes
            plane.run_bytes = min(int(np.ptp(offsets)) + 1, RUN_BYTES)
            runs = _runs(offsets.tolist(), plane.run_bytes)
            plane.runs, plane.run_count = context.keep(runs), len(runs)
    detail = "" if step.columns is None else "bilinear" if is_bilinear else "nearest"
    cycles = step.output.size * (4 / context.traits.lanes + bool(detail) + is_bilinear)
    scratch = (len(step.planes) + channels * (6 if is_bilinear else 1)) * params.line_bytes
    return Launch("pack_planes", params, cycles, height, scratch_bytes=scratch, detail=detail)


@bind.register
def bind_warp(step: Warp, context: Context) -> Launch:
    height, width, channels = step.output.shape
    refs = ("input", "output", "xs", "ys", "matrix")
    params = native.make("WarpParams", **{name: context.ref(getattr(step, name)) for name in refs})
    params.input_height, params.input_width, params.channels = step.input.shape
    params.width, params.matrix_rows = width, step.matrix.shape[0] if step.matrix else 0
    params.is_bilinear, params.replicates = step.is_bilinear, step.replicates
    params.border_value = step.border_value
    cycles = height * width * (4 + 3 * channels * step.is_bilinear)
    return Launch("warp", params, cycles, height, scratch_bytes=8 * round_up(width, ALIGNMENT))


def _factored(weights: Array) -> tuple[list[tuple[int, ...]], list[tuple[int, int, int]]]:
    """Distinct columns of weights, and each column as (one of those, its place, its factor)."""
    lines: dict[tuple[int, ...], int] = {}
    taps = []
    for place, column in enumerate(weights.T):
        if column.any():
            factor = int(np.gcd.reduce(column) * np.sign(column[column != 0][0]))
            line = lines.setdefault(tuple((column // factor).tolist()), len(lines))
            taps.append((line, place, factor))
    return list(lines), taps


def _in_words(step: Filter) -> dict[str, int] | None:
    """How 16-bit lanes compute a sum, if they can. What they hold before the end may wrap."""
    low, high = (255 * int(part.sum()) for part in (step.weights.clip(max=0), step.weights.clip(0)))
    most = max(-low, high) + step.bias
    if step.output.dtype.itemsize > 2 or most >= (2**15 if low or step.divisor == 1 else 2**16):
        return None
    if step.divisor == 1:
        return {"lane_bytes": 2}
    sizes = np.arange(most + 1, dtype=np.int64)
    for shift in range(16):
        multiplier = -(-(1 << 16 + shift) // step.divisor)
        if multiplier < 2**16 and (sizes * multiplier >> 16 + shift == sizes // step.divisor).all():
            return {"lane_bytes": 2, "multiplier": multiplier, "shift": shift, "is_signed": low < 0}
    return None


@bind.register
def bind_filter(step: Filter, context: Context) -> Launch:
    (height, width, channels), (rows, columns) = step.input.shape, step.weights.shape
    lines, taps = _factored(step.weights)
    lines *= rows if step.kind == "median" else 1
    lanes = (_in_words(step) or {"lane_bytes": 4}) if step.kind == "sum" else {"lane_bytes": 1}
    lane, size, border = lanes["lane_bytes"], width * channels, step.border or 0
    margin = round_up(columns // 2 * channels * lane, ALIGNMENT)
    line_bytes = 2 * margin + round_up(size, ALIGNMENT) * lane
    down = [(*line, border * (sum(line) if step.kind == "sum" else 1)) for line in lines]
    across = [
        (line * line_bytes + margin + (place - columns // 2) * channels * lane, factor)
        for line, place, factor in taps
    ]
    params = native.make(
        "FilterParams",
        input=context.ref(step.input),
        output=context.ref(step.output),
        outside=None if step.border is None else context.keep(np.full(size, border, np.uint8)),
        down=context.keep(down, np.int32),
        across=context.keep(across, np.int32),
        height=height,
        row_size=size,
        channels=channels,
        line_bytes=line_bytes,
        margin_bytes=margin,
        kind=native.enum("kFilter" + step.kind.title()),
        rows=rows,
        columns=columns,
        line_count=len(lines),
        tap_count=len(taps),
        output_bytes=step.output.dtype.itemsize,
        divisor=step.divisor,
        bias=step.bias,
        row_step=step.row_step,
        **lanes,
    )
    cycles = step.output.size * lane * (len(lines) * rows + columns) / (2 * context.traits.lanes)
    scratch, made = len(lines) * line_bytes, step.output.shape[0]
    return Launch("filter", params, cycles, made, scratch_bytes=scratch, detail=step.kind)


@bind.register
def bind_routine(step: Routine, context: Context) -> Launch:
    # A window is items with a few thousand bytes between them, in whole vectors if they are small.
    numbers = native.make("RoutineNumbers", **step.numbers)
    part = ceil_divide(8192 * numbers.items, step.bytes_moved)
    part = round_up(part, ALIGNMENT) if part > ALIGNMENT else part
    refs = {name: context.ref(getattr(step, name)) for name in (*PLANE_FIELDS, "output")}
    params = native.make("RoutineParams", **refs, numbers=numbers, part=part)
    parts = ceil_divide(numbers.items, part)
    cycles = step.bytes_moved / 8 + numbers.items * ITEM_CYCLES.get(step.name, 0)
    return Launch(step.name, params, cycles, parts, scratch_bytes=step.scratch)
