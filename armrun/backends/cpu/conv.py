"""Packs a convolution's weights and plans its walk over the input. See native/kernels/conv.h."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from armrun import native
from armrun.backends.cpu import weighted
from armrun.backends.cpu.binding import Context, Launch, Store, bind, bind_portable, round_up
from armrun.compiler.primitives import Conv, Copy, Geometry, Step
from armrun.compiler.values import FLOAT32, INT8, INT32, Buffer, View
from armrun.graph import Array

PER_CHANNEL = ("bias", "weight_scales", "slopes")
TILE_PIXELS = 120  # a multiple of every tile's height
MIN_WINDOW_PIXELS = 40
MAX_BLOCK_BYTES = 400_000  # a block's weights are read once for each tile, so they stay in L2


@dataclass(eq=False, kw_only=True)
class PackedConv(Conv):
    """Earlier steps have packed its weights. Their view gives the shape, and where they start."""


def prepare(step: Conv, traits: Any) -> Iterator[Step]:
    """The steps that do this convolution in the forms that the kernel takes."""
    for part in _ungrouped(step):
        if part.weights.data is None:
            yield from _packed_at_run_time(part, traits)
        elif part.weights.shape[0] > 1 and part.input.dtype != FLOAT32:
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
    batch = step.input.shape[0]
    for image in range(batch):
        views = {name: view for name, view in vars(step).items() if isinstance(view, View)}
        shares = {name: view.shape[0] // batch for name, view in views.items()}
        own: Any = {name: views[name][image * n : (image + 1) * n] for name, n in shares.items()}
        yield replace(step, **own)


def _block_vectors(step: Conv, traits: Any) -> int:
    """The width of the blocks of channels. Equal blocks beat wide ones and a narrow last."""
    vectors = -(-step.weights.shape[1] // traits.lanes)
    vector_bytes = math.prod(step.weights.shape[2:]) * traits.lanes * step.weights.dtype.itemsize
    widest = traits.tile_vectors
    if step.output.size == step.output.shape[3]:  # one pixel takes several full blocks at once
        return min(widest, vectors)
    if widest * vector_bytes > MAX_BLOCK_BYTES and step.output.size > 8 * step.output.shape[3]:
        widest = 2
    return -(-vectors // -(-vectors // widest))


def _blocks(outputs: int, block: int, lanes: int) -> Iterator[tuple[int, int, int]]:
    """(first channel, blocks, their padded width) for the full blocks, and then for the rest."""
    if outputs >= block:
        yield 0, outputs // block, block
    if outputs % block:
        yield outputs - outputs % block, 1, round_up(outputs % block, lanes)


def _packed_at_run_time(step: Conv, traits: Any) -> Iterator[Step]:
    weights = step.weights
    sets, outputs, *taps = weights.shape
    depth, block = math.prod(taps), _block_vectors(step, traits) * traits.lanes
    per_set = round_up(outputs, traits.lanes) * depth
    packed = View.whole(Buffer(4 * sets * per_set), (sets, per_set), FLOAT32)
    for first, count, width in _blocks(outputs, block, traits.lanes):
        shape = (sets, count, *taps, min(width, outputs - first))
        set_stride, apart, *strides = weights.strides
        source = weights.restride(
            shape, (set_stride, block * apart, *strides, apart), first * apart
        )
        inner = [math.prod(taps[axis + 1 :]) * width for axis in range(3)]
        target = packed.restride(shape, (per_set, block * depth, *inner, 1), first * depth)
        yield Copy(input=source, output=target, layer=step.layer)
    yield PackedConv(**{**vars(step), "weights": packed.restride(weights.shape, [0] * 5)})


def pack(
    store: Store, weights: Array, block: int, lanes: int, depth: int = 1, run: int = 1
) -> Array:
    """[sets, outputs, runs, run length] in the order in which tiles read it.

    A step takes `depth` inputs, of which `run` lie together in each channel.
    """
    sets, outputs, runs, length = weights.shape
    steps = -(-length // depth)
    packed = store.zeros((sets, round_up(outputs, lanes) * runs * steps * depth), weights.dtype)
    unit = f"u{run * weights.itemsize}"  # NumPy moves whole numbers much faster than short rows
    for first, count, width in _blocks(outputs, block, lanes):
        part = weights[:, first : first + count * width]
        if part.shape[1] % lanes or length % depth or (run > 1 and part.strides[3] != 1):
            whole = np.zeros((sets, count * width, runs, steps * depth), weights.dtype)
            whole[:, : part.shape[1], :, :length] = part
            part = whole
        source = part.view(unit).reshape(sets, count, -1, lanes, runs, steps, depth // run)
        source = source.transpose(0, 1, 4, 5, 2, 6, 3)
        start = first * runs * steps * depth
        packed[:, start : start + part[0].size].view(unit).reshape(source.shape)[...] = source
    return packed


def _as_one_image(step: Conv) -> Conv:
    """A batch of pointwise products is one tall image, which fills the tiles better."""
    x, (batch, height, width, _) = step.input, step.output.shape
    per_image = step.input_scales is not None and step.input_scales.size != batch * height * width
    if batch == 1 or step.geometry != Geometry() or step.weights.shape[0] > 1 or per_image:
        return step
    if x.shape[1:3] != (height, width) or weighted.pixel_step(x) is None:
        return step

    def tall(view: Any) -> Any:
        return view and view.reshaped((1, batch * height, width, view.shape[3]))

    return replace(step, input=tall(x), output=tall(step.output), residual=tall(step.residual))


@dataclass
class _Walk:
    """How a chunk of output pixels finds its input. Distances are in bytes."""

    chunk: int
    wraps: bool
    span: int
    staged_bytes: int
    pixels: Array
    runs: Array


def _plan_walk(step: Conv, staged: bool, item: int, joined: bool) -> _Walk:
    x, geometry = step.input, step.geometry
    (_, height, width, outputs), channels = step.output.shape, x.shape[3]
    (stride_y, stride_x), (size_y, size_x) = geometry.stride, geometry.size
    # All the weights are read for each chunk. If they are few, the chunk stays in L1 beside them.
    weights_bytes = math.prod(step.weights.shape[1:]) * step.weights.dtype.itemsize
    per_pixel = channels * item * stride_y * stride_x + outputs * step.output.dtype.itemsize
    budget = min(max(4 * weights_bytes, 24_000), 500_000)
    chunk = min(max(budget // per_pixel // TILE_PIXELS, 1), 16) * TILE_PIXELS
    even = not staged and (
        height == 1 or width == 1 or stride_y * x.strides[1] == width * stride_x * x.strides[2]
    )
    wraps = even or width <= 2 * chunk
    if wraps and not even:
        chunk = max(round(chunk / width), 1) * width
    chunk = min(chunk, height * width)
    rows, span = -(-chunk // width), geometry.span(1, min(width, chunk))
    row_step, step_x = x.strides[1] * item, x.strides[2] * item
    if staged:
        row_step, step_x = span * channels * item, channels * item
    staged_bytes = weighted.check_scratch(geometry.span(0, rows) * row_step if staged else 0)

    def grid(ys: int, y_step: int, xs: int, x_step: int) -> Array:
        return (np.arange(ys)[:, None] * y_step + np.arange(xs) * x_step).astype(INT32)

    dilation_y, dilation_x = geometry.dilation
    return _Walk(
        chunk,
        wraps,
        span,
        staged_bytes and round_up(staged_bytes + 128, 64),
        grid(rows, stride_y * row_step, min(width, chunk), stride_x * step_x),
        grid(size_y, dilation_y * row_step, 1 if joined else size_x, dilation_x * step_x),
    )


def _can_overflow_pairs(packed: Array) -> bool:
    halves = packed.reshape(-1, 2, 8) == -128
    return bool(np.any(halves[:, 0] & halves[:, 1]))


@bind.register
def bind_conv(step: Conv, context: Context) -> Launch:
    step, traits = _as_one_image(step), context.traits
    x, geometry, (batch, height, width, outputs) = step.input, step.geometry, step.output.shape
    sets, _, size_y, size_x, channels = step.weights.shape
    floats = x.dtype == FLOAT32
    widens = not floats and traits.widens_bytes
    item, depth = x.dtype.itemsize << widens, 1 if floats else traits.byte_depth
    overreads = not floats and (channels % depth or step.weights.dtype != INT8 or step.weight_zero)
    staged = bool(
        widens
        or any(geometry.before)
        or any(geometry.span(axis, n) > x.shape[axis + 1] for axis, n in enumerate((height, width)))
        or (overreads and not context.has_slack(x))
    )
    joined = geometry.dilation[1] == 1 and (staged or x.strides[2] == channels)  # a row is one run
    walk = _plan_walk(step, staged, item, joined)
    length = size_y * size_x * channels // walk.runs.size
    vectors = _block_vectors(step, traits)
    block, padded_depth = vectors * traits.lanes, walk.runs.size * round_up(length, depth)
    params = native.make(
        "Conv",
        set_bytes=(sets > 1) * round_up(outputs, traits.lanes) * padded_depth * x.dtype.itemsize,
        block_bytes=block * padded_depth * x.dtype.itemsize,
        run_count=walk.runs.size,
        run_bytes=round_up(length, depth) * item,
        outputs=outputs,
        block_vectors=vectors,
        chunk=walk.chunk,
        wraps=walk.wraps,
        staged_bytes=walk.staged_bytes,
    )
    weights, shape = step.weights.data, (sets, outputs, walk.runs.size, length)
    if weights is None:
        params.weights, params.out = context.ref(step.weights), weighted.epilogue(step, context)
    elif floats:
        params.weights.offset = context.keep(
            pack(context.store, weights.reshape(shape), block, traits.lanes)
        )
        params.out = weighted.epilogue(step, context)
    else:
        weights, zero = weighted.signed_weights(step, weights)
        packed = pack(
            context.store, weights.reshape(shape), block, traits.lanes, depth, traits.byte_run
        )
        if traits.pairs_overflow and _can_overflow_pairs(packed):
            return bind_portable(step, context)
        params.weights.offset, params.weight_zero = context.keep(packed), zero
        params.out = weighted.epilogue(step, context, weights.reshape(outputs, -1), zero)
        if zero:
            ones = np.arange(round_up(length, 4 * traits.lanes)) < length
            params.ones = context.keep(ones.astype(INT8))
    params.image = weighted.sliding(step, context, walk.span)
    params.runs, params.pixels = context.keep(walk.runs), context.keep(walk.pixels)
    products = max(batch * height * width, 4) * round_up(outputs, traits.lanes) / traits.lanes
    return Launch(
        "conv_f32" if floats else "conv_i8",
        params,
        cycles=products * (padded_depth / min(depth, 4) / 2 + 2),
        rows=batch * height,
        blocks=-(-outputs // block),
        scratch_bytes=walk.staged_bytes + 4 * (walk.chunk + traits.lanes),
        min_rows=-(-MIN_WINDOW_PIXELS // width) if sets == 1 and outputs > block else 1,
    )
