"""Decides on Winograd's method, and transforms the weights. See native/kernels/winograd.h."""

import numpy as np

from armrun import native
from armrun.arithmetic import round_up
from armrun.backends.cpu import conv_params
from armrun.backends.cpu.binding import Context, Launch, bind, ref_to
from armrun.backends.cpu.gemm import GemmFormat, format_of
from armrun.backends.cpu.store import Store
from armrun.graph import Array
from armrun.ir.primitives import Conv, Geometry
from armrun.ir.values import FLOAT32, INT32

# Takes three weights to their polynomial's values at the six points, over each one's divisor.
POINTS = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
TRANSFORM_CYCLES = 100  # for one vector of one tile, on the way in or out
CACHED_WEIGHTS_BYTES = 1 << 20
MAX_WEIGHTS_BYTES = 4 << 20  # larger ones would add tens of megabytes to a model


class WinogradConv(Conv):
    """The same sums in another order, so they round differently."""


def _tiles(step: Conv) -> tuple[int, int]:
    """Rows of tiles over all images, and tiles in a row."""
    batch, height, width, _ = step.output.shape
    return batch * -(-height // 4), -(-width // 4)


def _cycles(step: Conv, lanes: int) -> float:
    (down, across), (_, outputs, _, _, inputs) = _tiles(step), step.weights.shape
    # The weights are four times as large, and take as long to fetch as several tiles do to use.
    fetch = 3 if 144 * inputs * outputs <= CACHED_WEIGHTS_BYTES else 16
    products = max(down * across, fetch) * 18 * (inputs + 3) * round_up(outputs, lanes)
    return (products + down * across * TRANSFORM_CYCLES * (inputs + outputs)) / lanes


def pays(step: Conv, isa: str, direct_speed: float = 1) -> bool:
    """Its transforms need float32. `direct_speed` is that of the rival's format beside it."""
    lanes = native.traits(isa).lanes
    sets, outputs, _, _, inputs = step.weights.shape
    fits = (
        step.input.dtype == FLOAT32
        and step.geometry == Geometry((3, 3), before=step.geometry.before)
        and step.weights.data is not None
        and sets == step.groups == 1
        and inputs % lanes == 0
        and 144 * inputs * outputs <= MAX_WEIGHTS_BYTES
    )
    direct = step.multiply_adds / outputs * -(-outputs // lanes) / 2 / direct_speed
    return fits and 1.25 * _cycles(step, lanes) < direct


def _transform(step: Conv, gemm: GemmFormat, block: int, store: Store) -> Array:
    (_, outputs, _, _, inputs), weights = step.weights.shape, step.weights.data
    assert weights is not None
    direct = np.zeros((1, gemm.packed_size(outputs, 9, inputs)), FLOAT32)
    direct = gemm.pack(weights.reshape(1, outputs, 9, inputs), block, direct)[0]
    packed, points = store.zeros((4 * direct.size,), FLOAT32), POINTS.astype(FLOAT32)
    for start in range(0, direct.size, 9 * inputs * block):
        taps = direct[start : start + 9 * inputs * block].reshape(3, 3, -1)
        positions = packed[4 * start : 4 * (start + taps.size)].reshape(6, 6, -1)
        np.einsum("jx,ixn->ijn", points, np.einsum("iy,yxn->ixn", points, taps), out=positions)
    return packed


@bind.register
def bind_winograd(step: WinogradConv, context: Context) -> Launch:
    gemm, (down, across) = format_of(step, context.isa), _tiles(step)
    (_, outputs, _, _, inputs), lanes = step.weights.shape, gemm.lanes
    block = min(gemm.tile_vectors * lanes, round_up(outputs, lanes))
    key = f"{context.source_key(step.weights)} winograd {lanes} {block}"
    packed = context.stored(key, lambda: _transform(step, gemm, block, context.store))
    # A chunk's transformed inputs and products stay in L2, unless large weights matter more.
    is_cached = 16 * gemm.packed_size(outputs, 9, inputs) <= CACHED_WEIGHTS_BYTES
    chunk = min(down * across, 24 if is_cached else 60)
    zeros = context.share(np.zeros(max(inputs, block), FLOAT32))
    product = native.make(
        "Conv",
        weights=ref_to(packed),
        out=native.make("Epilogue", bias=zeros),
        block_bytes=144 * inputs * block,
        runs=zeros,
        run_count=1,
        run_bytes=4 * inputs,
        pixels=context.keep(np.arange(chunk, dtype=INT32) * 4 * inputs),
        outputs=outputs,
        block_vectors=block // lanes,
        chunk=chunk,
    )
    image, out = conv_params.sliding(step, context, 0), conv_params.epilogue(step, context)
    params = native.make("Winograd", image=image, out=out, product=product, zeros=zeros)
    scratch = conv_params.check_scratch(36 * (4 * chunk * (inputs + block) + 128))
    blocks, min_rows = -(-outputs // block), -(-20 // across)
    return Launch("winograd_f32", params, _cycles(step, lanes), down, blocks, scratch, min_rows)
