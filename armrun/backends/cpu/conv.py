"""Packs a convolution's weights and plans its walk over the input. See native/kernels/conv.h."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from armrun import native
from armrun.arithmetic import ceil_divide, round_up
from armrun.backends.cpu import conv_params
from armrun.backends.cpu.binding import Context, Launch, bind, bind_portable, ref_to
from armrun.backends.cpu.gemm import GemmFormat, format_of
from armrun.graph import Array
from armrun.ir.primitives import Conv, Copy, Geometry, Step
from armrun.ir.values import FLOAT32, INT8, INT32, View

PER_CHANNEL = ("bias", "weight_scales", "slopes")
TILE_PIXELS = 120  # a multiple of every tile's height
MIN_WINDOW_PIXELS = 40
MAX_BLOCK_BYTES = 400_000  # a block's weights are read once for each tile, so they stay in L2


class PackedConv(Conv):
    """Earlier steps have packed its weights. Their view gives the shape, and where they start."""


def prepare(step: Conv, isa: str) -> Iterator[Step]:
    """The steps that do this convolution in the forms that the kernel takes."""
    gemm = format_of(step, isa)
    for part in _ungrouped(step):
        if part.weights.data is None:
            yield from _packed_at_run_time(part, gemm)
        elif part.weights.shape[0] > 1 and gemm.is_integer:
            yield from _image_by_image(part)
        else:
            yield part


def _ungrouped(step: Conv) -> Iterator[Conv]:
    """One convolution for each group, over its own channels."""
    if step.groups == 1:
        yield step
        return
    depth, width = step.weights.shape[4], step.weights.shape[1] // step.groups
    for group in range(step.groups):
        own = slice(group * width, (group + 1) * width)
        cut = {name: getattr(step, name) for name in PER_CHANNEL}
        cut = {name: values[own] for name, values in cut.items() if values is not None}
        if stage := step.requantization:
            arrays: Any = {n: v[own] for n, v in vars(stage).items() if isinstance(v, np.ndarray)}
            cut["requantization"] = replace(stage, **arrays)
        yield replace(
            step,
            input=step.input[..., group * depth : (group + 1) * depth],
            weights=step.weights[:, own],
            output=step.output[..., own],
            residual=step.residual and step.residual[..., own],
            **cut,
        )


def _image_by_image(step: Conv) -> Iterator[Conv]:
    """The sums of 8-bit weights are in the bias, so each set of them needs its own step."""
    batch, views = step.input.shape[0], step.views
    shares = {name: view.shape[0] // batch for name, view in views.items()}
    for image in range(batch):
        own: Any = {name: views[name][image * n : (image + 1) * n] for name, n in shares.items()}
        yield replace(step, **own)


def _block_vectors(step: Conv, gemm: GemmFormat) -> int:
    """The width of the blocks of channels. Equal blocks beat wide ones and a narrow last."""
    vectors = -(-step.weights.shape[1] // gemm.lanes)
    vector_bytes = math.prod(step.weights.shape[2:]) * gemm.lanes * step.weights.dtype.itemsize
    widest = gemm.tile_vectors
    if step.output.size == step.output.shape[3]:  # one pixel takes several full blocks at once
        return min(widest, vectors)
    if widest * vector_bytes > MAX_BLOCK_BYTES and step.output.size > 8 * step.output.shape[3]:
        widest = 2
    return -(-vectors // -(-vectors // widest))


def _packed_at_run_time(step: Conv, gemm: GemmFormat) -> Iterator[Step]:
    weights = step.weights
    sets, outputs, *taps = weights.shape
    depth, block = math.prod(taps), _block_vectors(step, gemm) * gemm.lanes
    per_set = round_up(outputs, gemm.lanes) * depth
    packed = View.new((sets, per_set), FLOAT32)
    for first, count, width in gemm.blocks(outputs, block):
        shape = (sets, count, *taps, min(width, outputs - first))
        set_stride, apart, *strides = weights.strides
        walk = set_stride, block * apart, *strides, apart
        source = weights.restride(shape, walk, first * apart)
        inner = [math.prod(taps[axis + 1 :]) * width for axis in range(3)]
        target = packed.restride(shape, (per_set, block * depth, *inner, 1), first * depth)
        yield Copy(input=source, output=target, layer=step.layer)
    yield PackedConv(**{**vars(step), "weights": packed.restride(weights.shape, [0] * 5)})


def _as_one_image(step: Conv) -> Conv:
    """A batch of pointwise products is one tall image, which fills the tiles better."""
    x, (batch, height, width, _) = step.input, step.output.shape
    per_image = step.input_scales is not None and step.input_scales.size != batch * height * width
    if batch == 1 or step.geometry != Geometry() or step.weights.shape[0] > 1 or per_image:
        return step
    if x.shape[1:3] != (height, width) or conv_params.pixel_step(x) is None:
        return step

    def tall(view: Any) -> Any:
        return view and view.reshaped((1, batch * height, width, view.shape[3]))

    return replace(step, input=tall(x), output=tall(step.output), residual=tall(step.residual))


def _plan_walk(params: Any, step: Conv, context: Context, staged: bool, run_columns: int) -> None:
    """Fills in how a chunk of output pixels finds its input. Distances are in bytes."""
    x, geometry, item = step.input, step.geometry, format_of(step, context.isa).staged_bytes
    (_, height, width, outputs), channels = step.output.shape, x.shape[3]
    (stride_y, stride_x), (dilation_y, dilation_x) = geometry.stride, geometry.dilation
    # All the weights are read for each chunk. If they are few, the chunk stays in L1 beside them.
    weights_bytes = math.prod(step.weights.shape[1:]) * step.weights.dtype.itemsize
    per_pixel = channels * item * stride_y * stride_x + outputs * step.output.dtype.itemsize
    budget = min(max(4 * weights_bytes, 24_000), 500_000)
    chunk = min(max(budget // per_pixel // TILE_PIXELS, 1), 16) * TILE_PIXELS
    rows_join = stride_y * x.strides[1] == width * stride_x * x.strides[2]
    even = not staged and (height == 1 or width == 1 or rows_join)
    wraps = even or width <= 2 * chunk
    if wraps and not even:
        chunk = max(round(chunk / width), 1) * width
    chunk = min(chunk, height * width)
    rows, span = -(-chunk // width), geometry.span(1, min(width, chunk))
    row_step, step_x = x.strides[1] * item, x.strides[2] * item
    if staged:
        row_step, step_x = span * channels * item, channels * item
    staged_bytes = conv_params.check_scratch(geometry.span(0, rows) * row_step if staged else 0)

    def grid(ys: int, y_step: int, xs: int, x_step: int) -> int | None:
        return context.keep(np.arange(ys)[:, None] * y_step + np.arange(xs) * x_step, INT32)

    params.chunk, params.wraps = chunk, wraps
    params.staged_bytes = staged_bytes and round_up(staged_bytes + 128, 64)
    params.image = conv_params.sliding(step, context, span)
    params.runs = grid(geometry.size[0], dilation_y * row_step, run_columns, dilation_x * step_x)
    params.pixels = grid(rows, stride_y * row_step, min(width, chunk), stride_x * step_x)


def _can_overflow_pairs(packed: Array) -> bool:
    halves = packed.reshape(-1, 2, 8) == -128
    return bool(np.any(halves[:, 0] & halves[:, 1]))


def _is_staged(step: Conv, gemm: GemmFormat, context: Context) -> bool:
    """Whether the kernel needs a copy of the input: to pad it, widen it or read past its end."""
    x, is_padded = step.input, step.geometry.pads(step.input, step.output.shape[1:])
    sums_inputs = step.weights.dtype != gemm.weights or step.weight_zero
    overreads = x.shape[3] % gemm.depth or sums_inputs
    return bool(gemm.converts or is_padded or (overreads and not context.has_slack(x)))


def _pack(step: Conv, weights: Array, gemm: GemmFormat, context: Context) -> tuple[int, Array, int]:
    """A pointer to these [sets, outputs, runs, run length] weights in packed form, that
    array, and the vectors in one of its blocks."""
    sets, outputs, runs, length = weights.shape
    padding = f"{runs} runs" if length % gemm.depth else "dense"
    form = f"{gemm.name} {gemm.lanes} {gemm.depth} {gemm.run} {padding}"
    source = f"{context.source_key(step.weights)} {form}"
    # The kernel takes blocks of any width, so another shape's packing serves this one too.
    keys = {vectors: f"{source} {vectors}" for vectors in range(1, gemm.tile_vectors + 1)}
    known = (vectors for vectors, key in keys.items() if key in context.store.entries)
    vectors = next(known, None) or _block_vectors(step, gemm)

    def pack() -> Array:
        packed = context.store.zeros((sets, gemm.packed_size(outputs, runs, length)), gemm.weights)
        return gemm.pack(weights, vectors * gemm.lanes, packed)

    return context.stored(keys[vectors], pack), context.store.entries[keys[vectors]], vectors


@bind.register
def bind_conv(step: Conv, context: Context) -> Launch:
    step, gemm = _as_one_image(step), format_of(step, context.isa)
    x, (batch, height, width, outputs) = step.input, step.output.shape
    sets, _, size_y, size_x, channels = step.weights.shape
    staged = _is_staged(step, gemm, context)
    joined = step.geometry.dilation[1] == 1 and (staged or x.strides[2] == channels)  # in one run
    run_columns = 1 if joined else step.geometry.size[1]
    runs = step.geometry.size[0] * run_columns
    length = size_y * size_x * channels // runs
    params, weights, zero = native.make("Conv"), step.weights.data, 0
    if weights is None:
        params.weights, vectors = context.ref(step.weights), _block_vectors(step, gemm)
    else:
        weights, zero = conv_params.signed_weights(step, weights)
        by_run = weights.reshape(sets, outputs, runs, length)
        start, packed, vectors = _pack(step, by_run, gemm, context)
        if gemm.pairs_overflow and _can_overflow_pairs(packed):
            return bind_portable(step, context)
        params.weights, params.weight_zero = ref_to(start), zero
    rows = weights.reshape(outputs, -1) if gemm.is_integer and weights is not None else None
    params.out = conv_params.epilogue(step, context, rows, zero)
    if zero:
        ones = np.arange(round_up(length, 4 * gemm.lanes)) < length
        params.ones = context.keep(ones.astype(INT8))
    block, item = vectors * gemm.lanes, gemm.weights.itemsize
    params.set_bytes = (sets > 1) * gemm.packed_size(outputs, runs, length) * item
    params.block_bytes = gemm.packed_size(block, runs, length) * item
    params.run_count, params.run_bytes = runs, round_up(length, gemm.depth) * gemm.staged_bytes
    params.outputs, params.block_vectors = outputs, vectors
    params.streams = context.streams_weights
    _plan_walk(params, step, context, staged, run_columns)
    products = max(batch * height * width, 4) * ceil_divide(outputs, gemm.lanes)
    cycles = products * (runs * round_up(length, gemm.depth) / min(gemm.depth, 4) / 2 + 2)
    blocks = ceil_divide(outputs, block)
    scratch = params.staged_bytes + 4 * (params.chunk + gemm.lanes)
    min_rows = ceil_divide(MIN_WINDOW_PIXELS, width) if sets == 1 and blocks > 1 else 1
    return Launch(f"conv_{gemm.name}", params, cycles, batch * height, blocks, scratch, min_rows)
