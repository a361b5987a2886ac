"""Packs a depthwise convolution's weights into taps. See native/kernels/depthwise.h."""

from typing import Any

import numpy as np

from armrun import native
from armrun.arithmetic import round_up
from armrun.backends.cpu import bands, conv_params
from armrun.backends.cpu.binding import Context, Launch, bind
from armrun.backends.cpu.gemm import GemmFormat, format_of
from armrun.graph import Array
from armrun.ir.primitives import Depthwise
from armrun.ir.values import INT8, INT16, INT32

MAX_FOLD = 64


@bind.register
def bind_depthwise(step: Depthwise, context: Context) -> Launch:
    gemm = format_of(step, context.isa)
    (batch, height, width, channels), lanes = step.output.shape, gemm.lanes
    weights, span = step.weights.data, step.geometry.span(1, width)
    assert weights is not None
    params = native.make("Depthwise", image=conv_params.sliding(step, context, span))
    vectors = step.output.size / lanes
    if gemm.is_integer:
        scratch = _pack_bytes(step, context, weights, params)
        cycles = vectors * (weights[..., 0].size / 6 + 2)
        return Launch("depthwise_i8", params, cycles, batch * height, scratch_bytes=scratch)
    packed = np.zeros((*weights.shape[:2], round_up(channels, lanes)), gemm.weights)
    packed[..., :channels] = weights
    params.weights, params.pitch = context.share(packed), packed.shape[2]
    params.out = conv_params.epilogue(step, context)
    params.prefetches = bands.streams(step, context.cache_bytes)
    cycles = vectors * (weights[..., 0].size + 2)
    return Launch(f"depthwise_{gemm.name}", params, cycles, batch * height)


def _splits_words(gemm: GemmFormat) -> bool:
    """Plain NEON keeps a word in both halves of a vector, so a pixel must start on a vector."""
    return gemm.run < 4 and not gemm.converts


def _fold(step: Depthwise, lanes: int) -> int:
    """How many pixels to take as one, for the fewest blocks in a row."""
    _, _, width, channels = step.output.shape
    dense = step.output.is_dense and (not step.residual or step.residual.is_dense)
    # With a stride, a vector's inputs lie together only if they are of one pixel.
    if not dense or (step.geometry.stride[1] > 1 and channels % lanes):
        return 1

    def cost(fold: int) -> int:
        # Starting on a block costs about as much as a pixel of it.
        return (-(-width // fold) + 1) * -(-fold * channels // (4 * lanes))

    return min(range(1, min(width, MAX_FOLD, 16 * MAX_FOLD // channels + 1) + 1), key=cost)


def _pack_bytes(step: Depthwise, context: Context, weights: Array, params: Any) -> int:
    """Fills in the 8-bit parameters, and returns the scratch that the planes need."""
    gemm, geometry = format_of(step, context.isa), step.geometry
    size_y, size_x, channels = weights.shape
    lanes, slots = gemm.lanes, 2 if gemm.converts else 4
    pitch = params.pitch = round_up(channels, lanes) if _splits_words(gemm) else channels
    block, fold = 4 * lanes, _fold(step, lanes) if pitch == channels else 1
    blocks = -(-fold * channels // block)
    weights, zero = conv_params.signed_weights(step, weights)
    params.out = conv_params.epilogue(step, context, weights.reshape(-1, channels).T, zero, fold)

    shares = geometry.stride[0] == geometry.dilation[0] == 1 and size_y > 1
    pass_rows = 2 if shares and size_y % slots else 1
    planes = -(-(size_y + pass_rows - 1) // slots)
    # Tiles read whole blocks of whole folded pixels, and filling a plane writes past its end.
    reach = params.image.span + fold * geometry.stride[1]
    plane_bytes = round_up(4 * (reach * pitch + 2 * block), 64)
    conv_params.check_scratch(planes * plane_bytes)

    # [pass row, block, plane * column, vector, lane, slot]
    spread = np.zeros((pass_rows, planes * slots, size_x, blocks * block), INT16)
    centred = np.tile(weights, fold).astype(INT16) - zero
    for row in range(pass_rows):
        spread[row, row : row + size_y, :, : fold * channels] = centred
    rest = spread.reshape(pass_rows, planes, slots, size_x, blocks, block)
    rest = rest.transpose(0, 4, 1, 3, 5, 2).reshape(pass_rows, blocks, -1, 4, lanes, slots)
    # A weight that is too far from its zero point for int8 takes a second tap, or a third.
    parts: list[Array] = []
    while not parts or rest.any():
        parts.append(np.maximum(np.minimum(rest, 127), -128 + gemm.pairs_overflow))
        rest = rest - parts[-1]
    taps = np.concatenate(parts, axis=2).astype(INT8)
    used = np.asarray(taps.any(axis=(3, 4, 5)))
    if taps.shape[2] == 3:
        used[...] = True
        slides = size_x == 3 and fold == geometry.stride[1] == geometry.dilation[1] == 1
        params.pattern = native.enum("kSlidingTaps" if slides else "kThreeTaps")
    taps = taps[used]
    if _splits_words(gemm):
        taps = taps.reshape(-1, 4, lanes, 2, 2).swapaxes(2, 3)

    column_bytes = 4 * pitch * geometry.dilation[1]
    places = np.arange(planes)[:, None] * plane_bytes + np.arange(size_x) * column_bytes
    places = np.broadcast_to(np.tile(places.ravel(), len(parts)), used.shape)[used]
    first = np.minimum(np.arange(4 * blocks) * lanes, (fold * channels - 1) // lanes * lanes)
    columns = first + first // channels * channels * (geometry.stride[1] - 1)
    rows = np.minimum(np.arange(planes * slots, dtype=np.int64) * geometry.dilation[0], 1 << 30)
    zeros = np.full(step.input.shape[2] * channels, step.input_zero & 255, np.uint8)

    params.pass_rows, params.planes, params.plane_bytes = pass_rows, planes, plane_bytes
    params.fold, params.weights, params.zeros = fold, context.share(taps), context.keep(zeros)
    params.starts = context.keep(np.append(0, used.sum(axis=2).cumsum()), INT32)
    params.taps, params.rows = (context.keep(each, INT32) for each in (places, rows))
    params.columns = context.keep(4 * columns.astype(INT32))
    return planes * plane_bytes
