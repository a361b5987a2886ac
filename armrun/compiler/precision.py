"""Reduced precision: moves float32 steps to float16 tensors, or to bfloat16 products.

It runs after fusion, so what a fused step keeps in registers is not rounded to be stored.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np

from armrun.ir import primitives as p
from armrun.ir.values import BFLOAT16, FLOAT16, FLOAT32, Buffer, Value, View, constant

MAX_HALF_TERMS = 512  # of a sum in float16. Convolutions cut longer ones into parts


def _is_float_product(step: p.Step) -> TypeGuard[p.Weighted]:
    """A product of two activations, as in attention that was not fused, stays in float32."""
    if not isinstance(step, p.Weighted) or step.weights.data is None:
        return False
    return step.input.dtype == FLOAT32


def with_bfloat_products(step: p.Conv, depth: int) -> p.Conv:
    """A kernel takes `depth` channels at once. One from the next pixel could bring its NaN."""
    if not depth or not _is_float_product(step) or step.weights.shape[4] % depth:
        return step
    values = np.asarray(step.weights.data)
    bits = values.view(np.uint32)
    nearest = (bits + (0x7FFF + (bits >> 16 & 1))) >> 16
    return replace(step, weights=constant(np.where(np.isnan(values), 0x7FC0, nearest), BFLOAT16))


def _takes_halves(step: p.Step) -> bool:
    """Sums over a window, norms, softmax and attention need the range of float32."""
    if isinstance(step, p.Pool):
        return step.kind == "max" and step.input.dtype == FLOAT32
    is_long = isinstance(step, p.Depthwise) and math.prod(step.geometry.size) > MAX_HALF_TERMS
    return _is_float_product(step) and not is_long


def _half_buffers(steps: Sequence[p.Step], external: Collection[Buffer]) -> set[Buffer]:
    """Those that a float16 step writes, or that only such steps, maps and copies touch.

    What passes between maps alone keeps float32: it is often a mask, an index or a square.
    """
    written, read, wide, barred = set[Buffer](), set[Buffer](), set[Buffer](), set(external)
    for step in steps:
        reads, writes = ({view.buffer for view in each} for each in (step.reads(), step.writes()))
        retyped = {view.buffer for view in step.reads() + step.writes() if view.dtype != FLOAT32}
        barred |= reads | writes if retyped and isinstance(step, p.Copy) else retyped
        if _takes_halves(step):
            written |= writes
            read |= reads
        elif not isinstance(step, p.Map | p.Copy):
            barred |= writes
            wide |= reads
        elif isinstance(step, p.Copy) and reads & written:
            read |= writes
    chosen = written | (read - wide)
    return {b for b in chosen - barred if b.data is None and not b.is_mutable}


def with_halves(steps: Sequence[p.Step], external: Collection[Buffer]) -> Iterator[p.Step]:
    """Maps convert as they read and write. Other steps get one beside them where types differ."""
    halves = {buffer: Buffer(buffer.size_bytes // 2) for buffer in _half_buffers(steps, external)}
    converted: dict[object, View] = {}

    def stored(view: View) -> View:
        return view.on(halves[view.buffer], FLOAT16) if view.buffer in halves else view

    for step in steps:
        values = {name: x for name, x in vars(step).items() if isinstance(x, Value)}
        fields: dict[str, Any] = {name: x.substitute(stored) for name, x in values.items()}
        if isinstance(step, p.Control):
            converted.clear()
        after, wanted = [], FLOAT16 if _takes_halves(step) else FLOAT32
        if isinstance(step, p.Copy) and step.input.data is not None:
            wanted = FLOAT16 if step.output.buffer in halves else FLOAT32
        elif isinstance(step, p.Copy | p.Map):
            is_half = {view.buffer in halves for view in step.reads() + step.writes()}
            if isinstance(step, p.Copy) and is_half == {True, False}:
                fields["value"] = fields.pop("input")
                yield p.Map(**fields, layer=step.layer, merged=step.merged)
            else:
                yield replace(step, **fields)
            continue
        for name, view in fields.items():
            if getattr(step, name).dtype != FLOAT32 or view.dtype == wanted:
                continue
            distinct = view[tuple(slice(None if stride else 1) for stride in view.strides)]
            twin = View.new(distinct.shape, wanted)
            key = (view.buffer, view.offset, view.walk, view.shape, view.strides)
            if view.data is not None:
                with np.errstate(over="ignore"):  # `validate` reports it
                    twin = constant(distinct.data, wanted)
            elif name in step.written:
                after.append(p.Map(value=twin, output=distinct, layer=step.layer))
            elif key in converted and not view.buffer.is_mutable:
                twin = converted[key]
            else:
                converted[key] = twin
                yield p.Map(value=distinct, output=twin, layer=step.layer)
            fields[name] = twin.broadcast_to(view.shape)
        yield step if isinstance(step, p.Control) else replace(step, **fields)
        yield from after
