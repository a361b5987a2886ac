"""Packs block-quantized weights into panels. See native/kernels/blocks.cpp."""

import numpy as np

from armrun import native
from armrun.arithmetic import ceil_divide
from armrun.backends.cpu import conv_params
from armrun.backends.cpu.binding import Context, Launch, bind
from armrun.backends.cpu.store import Store
from armrun.graph import Array
from armrun.ir.transformer_primitives import BlockDense
from armrun.ir.values import FLOAT32, INT8, constant

MIN_WINDOW_ROWS = 48  # that are worth unpacking a panel for
PANELS_AT_ONCE = 8  # so that NumPy's temporaries stay in the cache
LOW_HALVES = np.uint64(0x0F0F0F0F0F0F0F0F)


def _parts(rows: Array, panel: int) -> list[slice]:
    step = PANELS_AT_ONCE * panel
    return [slice(start, start + step) for start in range(0, len(rows), step)]


def _panels(rows: Array, panel: int, store: Store, is_nibbles: bool = False) -> Array:
    """[outputs, n] as [panel, n, channel]."""
    packed = store.zeros((ceil_divide(len(rows), panel), rows.shape[1], panel), rows.dtype)
    for part in _parts(rows, panel):
        own = _dealt(rows[part]) if is_nibbles else rows[part]
        if short := -len(own) % panel:
            own = np.pad(own, ((0, short), (0, 0)))
        panels = slice(part.start // panel, part.stop // panel)
        packed[panels] = own.reshape(-1, panel, own.shape[1]).swapaxes(1, 2)
    return packed


def _dealt(words: Array) -> Array:
    """Moves the first four 4-bit values of each word to its bytes' low halves, by two swaps."""
    for shift, mask in ((8, 0x0000FF00), (4, 0x00F000F0)):
        moved = (words ^ words >> np.uint32(shift)) & np.uint32(mask)
        words = words ^ moved ^ moved << np.uint32(shift)
    return words


def _scaled_sums(weights: Array, scales: Array, panel: int, store: Store) -> Array:
    """For each output, the sum of its real weights, which the input's zero point multiplies."""
    sums = store.zeros((ceil_divide(len(weights), panel) * panel,), FLOAT32)
    for part in _parts(weights, panel):
        values = weights[part]
        if weights.dtype != INT8:
            # With 8 added to each, 16 values add up within a byte, and a product sums the bytes.
            words = values.view(np.uint64) ^ np.uint64(0x8888888888888888)
            words = (words & LOW_HALVES) + (words >> np.uint64(4) & LOW_HALVES)
            values = (words * np.uint64(0x0101010101010101) >> np.uint64(56)).astype(np.int32) - 128
        blocks = np.einsum("obi->ob", values.reshape(*scales[part].shape, -1), dtype=np.int32)
        sums[: len(weights)][part] = (blocks * scales[part].astype(np.float64)).sum(axis=1)
    return sums


@bind.register
def bind_block_dense(step: BlockDense, context: Context) -> Launch:
    (_, rows, _, depth), outputs = step.input.shape, step.output.shape[3]
    weights, scales, store = step.weights.data, step.block_scales, context.store
    assert weights is not None
    bits, lanes = 8 if weights.dtype == INT8 else 4, context.traits.lanes
    panel = context.traits.f32.tile_vectors * lanes
    own, scaling = (f"{context.source_key(x)} {panel}" for x in (step.weights, constant(scales)))
    params = native.make(
        "BlockDenseParams",
        input=context.ref(step.input),
        scales=context.stored(f"{scaling} scales", lambda: _panels(scales, panel, store)),
        weights=context.stored(
            f"{own} panels", lambda: _panels(weights.view(np.uint32), panel, store, bits == 4)
        ),
        out=conv_params.epilogue(step, context),
        depth=depth,
        block_depth=depth // scales.shape[1],
        outputs=outputs,
        scale_bytes=scales.itemsize,
    )
    params.out.weight_sums = context.stored(
        f"{own} {scaling} sums", lambda: _scaled_sums(weights, scales, panel, store)
    )
    cycles, panels = max(rows, 4) * outputs / lanes * (depth / 6 + 4), ceil_divide(outputs, panel)
    scratch = conv_params.check_scratch(depth * panel)
    return Launch(f"block_dense_i{bits}", params, cycles, rows, panels, scratch, MIN_WINDOW_ROWS)
