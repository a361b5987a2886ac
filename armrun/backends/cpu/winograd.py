"""Decides on Winograd's method, and transforms the weights. See native/kernels/winograd.h."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from armrun import native
from armrun.backends.cpu import weighted
from armrun.backends.cpu.binding import Context, Launch, Store, bind, round_up
from armrun.backends.cpu.conv import pack
from armrun.compiler.primitives import Conv, Geometry
from armrun.compiler.values import FLOAT32, INT32

# Takes three weights to their polynomial's values at the six points, over each one's divisor.
POINTS = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
TRANSFORM_CYCLES = 100  # for one vector of one tile, on the way in or out
CACHED_WEIGHTS_BYTES = 1 << 20
MAX_WEIGHTS_BYTES = 4 << 20  # larger ones would add tens of megabytes to a model


@dataclass(eq=False, kw_only=True)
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


def pays(step: Conv, traits: Any) -> bool:
    sets, outputs, _, _, inputs = step.weights.shape
    fits = (
        step.input.dtype == FLOAT32
        and step.geometry == Geometry((3, 3), before=step.geometry.before)
        and step.weights.data is not None
        and sets == step.groups == 1
        and inputs % traits.lanes == 0
        and 144 * inputs * outputs <= MAX_WEIGHTS_BYTES
    )
    direct = step.multiply_adds / outputs * -(-outputs // traits.lanes) / 2
    return fits and 1.25 * _cycles(step, traits.lanes) < direct


@bind.register
def bind_winograd(step: WinogradConv, context: Context) -> Launch:
    lanes, (down, across) = context.traits.lanes, _tiles(step)
    _, outputs, _, _, inputs = step.weights.shape
    block = min(context.traits.tile_vectors * lanes, round_up(outputs, lanes))
    assert step.weights.data is not None
    direct = pack(Store(), step.weights.data.reshape(1, outputs, 9, inputs), block, lanes)[0]
    packed, points = context.store.zeros((4 * direct.size,), FLOAT32), POINTS.astype(FLOAT32)
    for start in range(0, direct.size, 9 * inputs * block):
        taps = direct[start : start + 9 * inputs * block].reshape(3, 3, -1)
        positions = packed[4 * start : 4 * (start + taps.size)].reshape(6, 6, -1)
        np.einsum("jx,ixn->ijn", points, np.einsum("iy,yxn->ixn", points, taps), out=positions)
    # A chunk's transformed inputs and products stay in L2, unless large weights matter more.
    chunk = min(down * across, 24 if packed.nbytes <= CACHED_WEIGHTS_BYTES else 60)
    zeros = context.keep(context.store.zeros((max(inputs, block),), FLOAT32))
    product = native.make(
        "Conv",
        weights=native.make("Ref", offset=context.keep(packed)),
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
    image, out = weighted.sliding(step, context, 0), weighted.epilogue(step, context)
    return Launch(
        "winograd_f32",
        native.make("Winograd", image=image, out=out, product=product, zeros=zeros),
        _cycles(step, lanes),
        rows=down,
        blocks=-(-outputs // block),
        scratch_bytes=weighted.check_scratch(36 * (4 * chunk * (inputs + block) + 128)),
        min_rows=-(-20 // across),
    )
