"""Binds norms and attention to native/kernels/norm.h and attention.h."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from armrun import native
from armrun.arithmetic import ceil_divide, round_up
from armrun.backends.cpu.binding import Context, Launch, bind
from armrun.backends.cpu.tensor_kernels import bind_dynamic_quantize
from armrun.graph import Array
from armrun.ir import primitives as p
from armrun.ir.transformer_primitives import HIDDEN_BELOW, Attention, Norm
from armrun.ir.values import FLOAT32, UINT8, Buffer, View

TILE_KEYS = 16  # that a mask hides or shows together: a multiple of every vector's lanes
CHUNK_KEYS = 96  # whose scores stay in L1 between the two products: a multiple of every tile


class QuantizingNorm(Norm):
    """A norm with the `DynamicQuantize` of its result."""

    quantize: p.DynamicQuantize
    keeps_floats: bool

    def reads(self) -> list[View]:
        return [self.input]

    def writes(self) -> list[View]:
        return [self.output] * self.keeps_floats + self.quantize.writes()


class MaskTiles(p.Transform):
    """For dense rows of a mask, a byte for each tile of keys: whether any of it is visible."""


class TiledAttention(Attention):
    """Where its tokens go together, its mask is dense along them and not along the keys."""

    visible: View | None


def with_quantizing_norms(steps: Sequence[p.Step], external: Collection[Buffer]) -> list[p.Step]:
    uses = Counter(view.buffer for step in steps for view in step.reads() + step.writes())
    result: list[p.Step] = []
    norms: dict[Buffer, int] = {}  # the places of those that are sure to have run
    for step in steps:
        if isinstance(step, p.DynamicQuantize) and step.input.buffer in norms:
            at = norms.pop(buffer := step.input.buffer)
            norm = result[at]
            assert isinstance(norm, Norm)
            if step.input.is_whole and step.input.shape == norm.output.shape:
                is_read = uses[buffer] > 2 or buffer in external
                result[at] = QuantizingNorm(**vars(norm), quantize=step, keeps_floats=is_read)
                continue
        if isinstance(step, p.Control):
            norms.clear()
        elif isinstance(step, Norm) and step.output.is_whole and not step.output.buffer.is_mutable:
            norms[step.output.buffer] = len(result)
        result.append(step)
    return result


def _tile_tokens(step: Attention, traits: Any) -> int:
    few = step.query.shape[3] < max(traits.lanes // 2, 4)
    return 1 if few else traits.f32.tile_vectors * traits.lanes


def with_tiled_masks(steps: Sequence[p.Step], isa: str) -> Iterator[p.Step]:
    """The layers of a model share one mask, so it is prepared once."""
    traits = native.traits(isa)
    prepared: dict[object, tuple[View, View]] = {}
    for step in steps:
        if isinstance(step, p.Control):
            prepared.clear()
        if not isinstance(step, Attention):
            yield step
            continue
        mask = visible = None
        if (given := step.mask) is not None:
            key = (given.buffer, given.offset, given.walk, given.shape, given.strides)
            if key not in prepared or given.buffer.is_mutable:
                *more, prepared[key] = _prepare_mask(step, given, traits)
                yield from more
            mask, visible = prepared[key]
        yield TiledAttention(**{**vars(step), "mask": mask}, visible=visible)


def _prepare_mask(step: Attention, mask: View, traits: Any) -> Iterator[Any]:
    """The steps that it takes, and last the kernel's `mask` and `visible`."""
    *outer, tokens, keys = mask.shape
    rows = mask[tuple(slice(None if stride else 1) for stride in mask.strides[:4])]
    if not rows.is_dense:
        yield (copy := p.Copy(input=rows, output=View.new(rows.shape, FLOAT32), layer=step.layer))
        rows = copy.output
    tiles = ceil_divide(keys, TILE_KEYS)
    visible = View.new((*rows.shape[:4], tiles), UINT8)
    yield MaskTiles(input=rows, output=visible, layer=step.layer)
    if _tile_tokens(step, traits) > 1:
        padded = View.new((*rows.shape[:3], keys, round_up(tokens, traits.lanes)), FLOAT32)
        turned = padded[..., :tokens].moveaxis(3, 4)
        yield p.Copy(input=rows.broadcast_to(turned.shape), output=turned, layer=step.layer)
        mask = turned.broadcast_to(mask.shape)
    yield mask, visible.broadcast_to((*outer, tokens, tiles))


@bind.register
def bind_norm(step: Norm, context: Context) -> Launch:
    (rows, count), lanes = step.input.shape, context.traits.lanes

    def padded(values: Array | None) -> int | None:
        if values is None:
            return None
        return context.share(np.append(values, np.zeros(-count % lanes)).astype(FLOAT32))

    params = native.make("NormParams", input=context.ref(step.input), count=count)
    params.gain, params.bias = padded(step.gain), padded(step.bias)
    params.epsilon, params.centred = step.epsilon, step.centred
    launch = Launch("norm", params, 4 * step.input.size / lanes + 80 * rows, rows)
    if step.output in step.writes():
        params.output = context.ref(step.output)
    if isinstance(step, QuantizingNorm):
        quantize = bind_dynamic_quantize(replace(step.quantize, input=step.input), context)
        params.quantize, launch.scratch_bytes = quantize.params, 4 * count
        launch.cycles, launch.detail = launch.cycles + quantize.cycles, "quantize"
    return launch


@bind.register
def bind_mask_tiles(step: MaskTiles, context: Context) -> Launch:
    keys, ends = step.input.shape[-1], map(context.ref, (step.input, step.output))
    params = native.struct("MaskTilesParams")(*ends, keys, TILE_KEYS, HIDDEN_BELOW)
    cycles = 4 * step.input.size / context.traits.lanes
    return Launch("mask_tiles", params, cycles, step.input.size // keys)


@bind.register
def bind_attention(step: Attention, context: Context) -> Launch:
    (batch, groups, heads, tokens, depth), (keys, width) = step.query.shape, step.value.shape[2:]
    lanes, tile = context.traits.lanes, _tile_tokens(step, context.traits)
    params = native.make("AttentionParams", groups=groups, heads=heads, tokens=tokens, keys=keys)
    params.depth, params.width, params.scale, params.cap = depth, width, step.scale, step.cap
    params.tile_tokens, params.tile_keys, params.chunk_keys = tile, TILE_KEYS, CHUNK_KEYS
    for name, view in step.views.items():
        view = view if view.rank > 4 else view[:, :, None]
        strides = [stride * view.dtype.itemsize for stride in view.strides[:5]]
        strides[2] *= view.shape[2] > 1
        setattr(params, name, native.struct("Heads")(context.ref(view), *strides))
    if tile == 1:
        floats = depth + width + keys + 3 * lanes
    else:
        floats = tile * (depth + width + max(CHUNK_KEYS, depth) + 8)
    cycles = step.multiply_adds / lanes * (0.7 if tile > 1 else 2)
    rows = batch * groups * heads * ceil_divide(tokens, tile)
    return Launch("attention", params, cycles, rows, scratch_bytes=4 * floats)
