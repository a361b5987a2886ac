"""Binds every primitive but the weighted ones to its kernel in native/kernels/tensor.cpp."""

import math
from typing import Any

from armrun import native
from armrun.arithmetic import ceil_divide, round_up
from armrun.backends.cpu.binding import Context, Launch, bind, mix_params
from armrun.backends.cpu.store import ALIGNMENT
from armrun.backends.cpu.tiling import Planes, shift_params
from armrun.errors import Unsupported
from armrun.ir import primitives as p
from armrun.ir.values import FLOAT16, View

LANE_TYPES = "float32 int32 int64"
BYTE_PART = 1024
COPY_TILE_BYTES = 8192
SHORT_ROW_PART = 64  # rows that are transposed together


def _element(view: View, types: str = "float32 int8 uint8 int16 int32 int64") -> int:
    if view.dtype.name not in types.split():
        raise Unsupported(f"the CPU kernel does not take {view.dtype}")
    return native.enum("k" + view.dtype.name.title())


def _reduction(kind: str) -> int:
    return native.enum("kReduce" + kind.title())


def _vectors(view: View, context: Context) -> float:
    """How many vectors its bytes fill, which is the unit of the rough costs here."""
    return float(view.nbytes / (4 * context.traits.lanes))


def _params(name: str, step: p.Step, context: Context, **fields: object) -> Any:
    """The kernel's struct, in which each of the step's views has a `Ref` of the same name."""
    refs = {key: context.ref(view) for key, view in step.views.items()}
    return native.make(name + "Params", **refs, **fields)


@bind.register
def bind_copy(step: p.Copy, context: Context) -> Launch:
    planes, item = Planes.of([step.input, step.output]), step.output.dtype.itemsize
    # A short run that is dense on both sides moves as one item.
    is_run = all(strides[-1:] == [item] for strides in planes.strides)
    if is_run and len(planes.sizes) > 2 and planes.sizes[-1] * item <= 256:
        item *= planes.sizes.pop()
        for strides in planes.strides:
            strides.pop()
    planes.choose_rows([item, item])
    rows, columns = planes.sizes[-2:]
    room = max(COPY_TILE_BYTES // item, 1)
    transposes = planes.strides[0][-2] == item < abs(planes.strides[0][-1])
    least = min(rows, max(64 // item, 16)) if transposes else 1
    planes.tile_columns = min(columns, round_up(ceil_divide(room, least), 16))
    planes.tile_rows = round_up(ceil_divide(room, planes.tile_columns), least)
    params = native.struct("CopyParams")(
        planes.tiling(context),
        planes.strided(0, step.input, item, context),
        planes.strided(1, step.output, item, context),
        shift_params(step, context),
        step.is_whole,
    )
    cycles = _vectors(step.output, context) * (2 if is_run else 6)
    return Launch("copy", params, cycles, planes.tiles)


@bind.register
def bind_blend(step: p.Blend, context: Context) -> Launch:
    count, period = step.output.size, step.b.size
    part = BYTE_PART
    if period < count:
        unit = math.lcm(period, 4 * context.traits.lanes)
        part = min(round_up(BYTE_PART, unit if unit <= 4 * BYTE_PART else period), count)
    mix = mix_params(step.mix)
    params = _params("Blend", step, context, mix=mix, count=count, part=part, period=period)
    cycles, scratch = 16 * _vectors(step.output, context), part if period < part else 0
    return Launch("blend", params, cycles, ceil_divide(count, part), scratch_bytes=scratch)


@bind.register
def bind_lookup(step: p.Lookup, context: Context) -> Launch:
    flips, count = step.table.tobytes() == p.FLIP.tobytes(), step.output.size
    table = None if flips else context.keep(step.table)
    params = _params("Lookup", step, context, table=table, count=count, part=BYTE_PART)
    cycles = _vectors(step.output, context) * (2 if flips else 10)
    return Launch("lookup", params, cycles, ceil_divide(count, BYTE_PART), detail="flip" * flips)


@bind.register
def bind_pool(step: p.Pool, context: Context) -> Launch:
    batch, height, _, channels = step.output.shape
    g = step.geometry
    sizes = (step.input.shape[1:3], step.output.shape[1:3])
    axes = zip(*sizes, g.size, g.stride, g.dilation, g.before)
    y, x = (native.struct("PoolAxis")(*axis) for axis in axes)
    params = _params("Pool", step, context, y=y, x=x, channels=channels, kind=_reduction(step.kind))
    kernel = "pool_f16" if step.input.dtype == FLOAT16 else "pool"
    params.element = _element(step.input, "float32 int8 uint8 int16") if kernel == "pool" else 0
    params.has_fill, params.fill = step.fill is not None, step.fill or 0
    cycles = _vectors(step.output, context) * (g.size[0] * g.stride[1] + g.size[1] + 4)
    line = x.inputs * channels * step.output.dtype.itemsize
    return Launch(kernel, params, cycles, batch * height, scratch_bytes=line, detail=step.kind)


def _has_short_rows(rows: int, count: int, view: View, context: Context) -> bool:
    """Whether a transposition costs less than folding the lanes of each row."""
    longest = {1: 32, 4: 2 * context.traits.lanes}.get(view.dtype.itemsize, 4)
    return bool(rows >= 16 and 0 < count < longest)


@bind.register
def bind_reduce(step: p.Reduce, context: Context) -> Launch:
    outer, count, inner = step.input.shape
    params = _params("Reduce", step, context, outer=outer, count=count, inner=inner)
    params.element, params.kind = _element(step.input), _reduction(step.kind)
    params.scale = step.scale if step.kind == "sum" else 1
    params.transposes = inner == 1 and _has_short_rows(outer, count, step.input, context)
    params.outer_part = SHORT_ROW_PART if params.transposes else 1
    params.inner_part = 16 * context.traits.lanes // step.input.dtype.itemsize
    cycles = _vectors(step.input, context) * (8 if params.transposes else 2) + outer
    rows, blocks = ceil_divide(outer, params.outer_part), ceil_divide(inner, params.inner_part)
    scratch = params.transposes * SHORT_ROW_PART * count * step.input.dtype.itemsize
    return Launch("reduce", params, cycles, rows, blocks, scratch, detail=step.kind)


@bind.register
def bind_scan(step: p.Scan, context: Context) -> Launch:
    outer, count, inner = step.input.shape
    params = _params("Reduce", step, context, count=count, inner=inner)
    params.element = _element(step.input, LANE_TYPES)
    return Launch("scan", params, step.input.size, outer)


@bind.register
def bind_softmax(step: p.Softmax, context: Context) -> Launch:
    rows, count = step.input.shape
    params = _params("Softmax", step, context, rows=rows, count=count, beta=step.beta)
    params.transposes = _has_short_rows(rows, count, step.input, context)
    params.part = SHORT_ROW_PART if params.transposes else 1
    cycles = 14 * _vectors(step.input, context)
    scratch = params.transposes * params.part * count * 4
    return Launch("softmax", params, cycles, ceil_divide(rows, params.part), scratch_bytes=scratch)


@bind.register
def bind_dynamic_quantize(step: p.DynamicQuantize, context: Context) -> Launch:
    rows, count = step.input.shape
    params = _params("DynamicQuantize", step, context, count=count, symmetric=step.symmetric)
    return Launch("dynamic_quantize", params, 6 * _vectors(step.input, context) + 60 * rows, rows)


@bind.register
def bind_resize(step: p.Resize, context: Context) -> Launch:
    batch, height, width, channels = step.output.shape
    params = _params("Resize", step, context, height=height, width=width, channels=channels)
    params.input_height, params.input_width = step.input.shape[1:3]
    params.rows, params.columns = map(context.keep, step.tables())
    params.element = _element(step.input, "float32 int8 uint8")
    params.bits, params.offset = step.bits, step.offset
    spare = 16 * context.traits.lanes
    params.line_bytes = round_up(4 * width * channels + spare, ALIGNMENT)
    scratch = 2 * params.line_bytes + 4 * params.input_width * channels + spare
    cycles = 4 * step.output.size / context.traits.lanes
    return Launch("resize", params, cycles, batch * height, scratch_bytes=scratch)


@bind.register
def bind_gather(step: p.Gather, context: Context) -> Launch:
    batch, outer, choices, inner = step.input.shape
    picks, item = step.indices.shape[1], inner * step.input.dtype.itemsize
    count, part = batch * outer * picks, ceil_divide(BYTE_PART, item)
    params = _params("Gather", step, context, outer=outer, choices=choices, picks=picks)
    params.item_bytes, params.count, params.part = item, count, part
    cycles = 2 * (count + _vectors(step.output, context))
    return Launch("gather", params, cycles, ceil_divide(count, part))


@bind.register
def bind_scatter(step: p.Scatter, context: Context) -> Launch:
    choices, inner = step.output.shape
    params = _params("Scatter", step, context, choices=choices, picks=step.indices.size)
    params.item_bytes, params.kind = inner * step.output.dtype.itemsize, _reduction(step.kind)
    params.element = 0 if step.kind == "set" else _element(step.output, LANE_TYPES)
    params.skips_negative = step.skip_negative
    return Launch("scatter", params, step.updates.size, detail=step.kind)


@bind.register
def bind_sort(step: p.Sort, context: Context) -> Launch:
    (rows, count), kept = step.input.shape, step.output.shape[1]
    element = _element(step.input, LANE_TYPES)
    params = _params("Sort", step, context, count=count, kept=kept, element=element)
    return Launch("sort", params, rows * (2 * count + 100 * kept), rows)


@bind.register
def bind_suppress(step: p.Suppress, context: Context) -> Launch:
    (rows, count), kept = step.scores.shape, step.output.shape[1]
    capacity = round_up(count + context.traits.lanes, context.traits.lanes)
    params = _params("Suppress", step, context, count=count, kept=kept, capacity=capacity)
    return Launch("suppress", params, step.scores.size, rows, scratch_bytes=6 * 4 * capacity)
