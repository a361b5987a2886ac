"""What an operator's `lower` calls: one NumPy-like method for each primitive."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from armrun.errors import Unsupported, require
from armrun.graph import Array, DType, Layer, Shape
from armrun.ir import primitives as p
from armrun.ir.emitter import flip_offset
from armrun.ir.image_primitives import ImageEmitter
from armrun.ir.transformer_primitives import BlockDense, TransformerEmitter
from armrun.ir.values import FLOAT32, INT8, INT32, UINT8, Value, View, constant

Axes = int | Sequence[int]


class Builder(ImageEmitter, TransformerEmitter):
    """The primitives' docstrings state the arithmetic. Shapes here are of any rank."""

    def lookup(self, x: Value, entries: Array) -> View:
        """8-bit values through 256 entries, which start at the lowest value of x's type."""
        source = self.unflipped(self.dense(x))
        dtype = entries.dtype
        if source.dtype != x.dtype and dtype != self.byte:
            entries = (entries.view(UINT8) ^ 0x80).view(self.byte)
        table = entries[p.FLIP] if source.dtype == INT8 else entries
        return self.flipped(self.make(p.Lookup, source, x.shape, entries.dtype, table=table), dtype)

    def blend(self, mix: p.Mix, a: View, b: View) -> View:
        """Adds or multiplies two broadcast 8-bit values of one type."""
        dtype = a.dtype
        if a.size < b.size:
            a, b, mix = b, a, replace(mix, first=mix.second, second=mix.first)
        shape = np.broadcast_shapes(a.shape, b.shape)
        tail = b.shape[next((i for i, size in enumerate(b.shape) if size != 1), b.rank) :]
        if a.size != math.prod(shape) or shape[len(shape) - len(tail) :] != tail:
            return self.store(mix.expression(a, b), dtype)
        offset = flip_offset(dtype, self.byte)
        mix = replace(mix, low=mix.low + offset, high=mix.high + offset)
        if mix.kind == "add":
            bias = mix.bias + (offset << mix.shift) - offset * (mix.first + mix.second)
            mix = replace(mix, bias=(bias + 2**31) % 2**32 - 2**31)
        else:
            first, second = mix.first + offset, mix.second + offset
            mix = replace(mix, first=first, second=second, bias=mix.bias + offset)
        a, b = (self.dense(self.native(x)) for x in (a, b))
        result = self.empty(shape, self.byte)
        self.emit(p.Blend(mix=mix, a=a, b=b, output=result))
        return self.flipped(result, dtype)

    def conv(
        self, x: Value, weights: View, geometry: p.Geometry, size: p.Pair, dtype: Any, **fields: Any
    ) -> View:
        """A `Conv` with an output of this height and width. `fields` are those of `Weighted`."""
        weights = weights if weights.rank == 5 else weights[None]
        shape = (x.shape[0], *size, weights.shape[1])
        groups, extra = divmod(x.shape[3], weights.shape[4] or 1)
        require(groups and not extra and shape[3] % groups == 0, "its channels do not divide")
        require(weights.shape[0] in (1, shape[0]), "its weights do not match its batch")
        fields.update(weights=weights, geometry=geometry)
        return self._weighted(p.Conv, x, shape, np.dtype(dtype), **fields)

    def depthwise(
        self, x: Value, weights: View, geometry: p.Geometry, size: p.Pair, dtype: Any, **fields: Any
    ) -> View:
        """As `conv`, for constant weights of [height, width, channels]."""
        require(weights.shape[2] == x.shape[3], "its weights do not match its channels")
        fields.update(weights=weights, geometry=geometry)
        shape = (x.shape[0], *size, x.shape[3])
        return self._weighted(p.Depthwise, x, shape, np.dtype(dtype), **fields)

    def _weighted(self, kind: Any, x: Value, shape: Shape, dtype: DType, **fields: Any) -> View:
        weights, geometry = fields["weights"], fields.pop("geometry", p.Geometry())
        if weights.dtype != FLOAT32 and weights.data is None:
            raise Unsupported("integer weights must be constant")
        view, merged = self.store(x), list[Layer]()
        if "input_scales" not in fields:
            view, geometry, merged, _ = self.unpad(view, geometry, fields.get("input_zero", 0))
        view = self.native(view)
        if kind is p.Depthwise or (view.strides[3] != 1 and view.shape[3] != 1):
            view = self.dense(view)
        if view.dtype == self.byte:
            fields["input_zero"] = fields.get("input_zero", 0) + flip_offset(x.dtype, self.byte)
        stored = dtype
        if stage := fields.get("requantization"):
            stored, offset = self.byte, flip_offset(dtype, self.byte)
            moved = {name: getattr(stage, name) + offset for name in ("zero_point", "low", "high")}
            fields["requantization"] = replace(stage, **moved)
        fields = {"bias": None, "geometry": geometry, "merged": merged} | fields
        return self.flipped(self.make(kind, view, shape, stored, **fields), dtype)

    def unpad(
        self, x: View, geometry: p.Geometry, value: float | None
    ) -> tuple[View, p.Geometry, list[Layer], float | None]:
        """Reads from before a padding of rows and columns with `value`, or with anything."""
        source = self.unflipped(x)
        padding = self._paddings.get(source.buffer)
        if padding is None or not source.is_whole or padding.source.rank != 4:
            return x, geometry, [], None
        batch, rows, columns, channels = padding.widths
        padded = tuple(sum(pair, n) for pair, n in zip(padding.widths, padding.source.shape))
        differs = value is not None and padding.value != value + flip_offset(x.dtype, source.dtype)
        if any(batch + channels) or padded != x.shape or differs or not padding.source.size:
            return x, geometry, [], None
        before = (geometry.before[0] + rows[0], geometry.before[1] + columns[0])
        merged = [padding.layer] if padding.layer and padding.layer is not self.layer else []
        return padding.source, replace(geometry, before=before), merged, padding.value

    def matmul(self, a: Value, b: Value) -> View:
        """float32 [batch, m, k] times [batch or 1, k, n]."""
        left, right = self.store(a), self.store(b)
        batch, rows, _ = left.shape
        if not right.shape[1]:
            return self.assign(self.empty((batch, rows, right.shape[2]), FLOAT32), 0)
        weights = right.transpose((0, 2, 1))[:, :, None, None]
        return self.conv(left[:, :, None], weights, p.Geometry(), (rows, 1), FLOAT32)[:, :, 0]

    def dynamic_quantize(self, x: Value, symmetric: bool) -> tuple[View, View, View]:
        """Quantizes each row of [rows, n]. Gives values of type `byte`, scales and zero points."""
        view = self.dense(x)
        # Attention's queries, keys and values all start from one input.
        key = (view.buffer, view.offset, view.walk, view.shape, symmetric)
        if key in self._quantized:
            return self._quantized[key]
        scales, zeros = self.empty(view.shape[:1], FLOAT32), self.empty(view.shape[:1], INT32)
        fields = {"scales": scales, "zeros": zeros, "symmetric": symmetric}
        values = self.make(p.DynamicQuantize, view, view.shape, self.byte, **fields)
        if not view.buffer.is_mutable:
            self._quantized[key] = values, scales, zeros
        return values, scales, zeros

    def block_dense(
        self, x: Value, weights: View, block_scales: Array, symmetric: bool, **fields: Any
    ) -> View:
        """A `BlockDense` of float32 [rows, depth]. `fields` are the bias and the clamp."""
        values, fields["input_scales"], fields["input_zeros"] = self.dynamic_quantize(x, symmetric)
        fields.update(block_scales=block_scales, weight_scales=np.ones(weights.shape[0], FLOAT32))
        pixels, shape = values[None, :, None], (1, x.shape[0], 1, weights.shape[0])
        result = self._weighted(BlockDense, pixels, shape, FLOAT32, weights=weights, **fields)
        return result[0, :, 0]

    def pool(self, kind: str, x: Value, geometry: p.Geometry, size: p.Pair) -> View:
        """The "max" or "sum" of each window of a float32, 8-bit or int16 image."""
        view = self.store(x)
        dtype, shape = view.dtype, (view.shape[0], *size, view.shape[3])
        if kind == "sum":
            view = self.dense(view)
            return self.make(p.Pool, view, shape, view.lane, kind=kind, geometry=geometry)
        merged: list[Layer] = []
        fill = None
        if not geometry.pads(view, size):
            view, geometry, merged, fill = self.unpad(view, geometry, None)
        view = self.unflipped(self.dense(view))
        fields = {"kind": kind, "geometry": geometry, "fill": fill, "merged": merged}
        return self.flipped(self.make(p.Pool, view, shape, view.dtype, **fields), dtype)

    def reduce(
        self, kind: str, x: Value, axes: Axes, keepdims: bool = False, scale: float = 1.0
    ) -> Value:
        """One of `Reduce`'s kinds over any axes. The result may be an expression."""
        view = self.store(x)
        dtype = view.dtype
        if dtype.kind == "b":
            view = view.on(view.buffer, UINT8)
        elif dtype.name in ("float16", "uint16", "uint32"):
            view = self.store(view, view.lane)
        chosen = sorted({a % view.rank for a in ([axes] if isinstance(axes, int) else axes)})
        kept = [axis for axis in range(view.rank) if axis not in chosen]
        shape = [1 if a in chosen else n for a, n in enumerate(view.shape) if keepdims or a in kept]
        count = math.prod(view.shape[axis] for axis in chosen)
        require(count or not kind.startswith("arg"), "it has no elements to choose from")
        before = [axis for axis in kept if not chosen or axis < chosen[-1]]
        after = kept[len(before) :]
        outer, inner = (math.prod(view.shape[axis] for axis in part) for part in (before, after))
        ordered = view.transpose(before + chosen + after)
        view = self.dense(self.reshape(ordered, (outer, count, inner)))
        source = view if kind == "product" else self.unflipped(view)
        extreme = kind in ("max", "min")
        stored = source.dtype if extreme else INT32 if kind.startswith("arg") else source.lane
        result = self.make(p.Reduce, source, shape, stored, kind=kind, scale=scale)
        if extreme and dtype.kind == "b":
            return result > 0 if not count else result.on(result.buffer, dtype)
        if extreme:
            return self.flipped(result, view.dtype)
        excess = count * flip_offset(view.dtype, source.dtype) if kind == "sum" else 0
        return result - excess if excess else result

    def cumsum(self, x: Value, axis: int) -> View:
        view = self.dense(x, x.lane)
        return self.make(p.Scan, self._around(view, axis), view.shape, view.dtype)

    def _around(self, view: View, axis: int) -> View:
        """A dense view as [outer, n, inner]."""
        axis %= view.rank
        outer, inner = math.prod(view.shape[:axis]), math.prod(view.shape[axis + 1 :])
        return self.reshape(view, (outer, view.shape[axis], inner))

    def softmax(self, x: Value, beta: float = 1.0) -> View:
        """Along the last axis, in float32."""
        if beta < 0:  # the kernels avoid overflow by measuring from a row's largest value
            x, beta = -x, -beta
        rows = self._around(self.dense(x, FLOAT32), -1)[..., 0]
        return self.make(p.Softmax, rows, x.shape, FLOAT32, beta=beta)

    def _indices(self, indices: Value | Array) -> View:
        """Dense int32 indices. An int64 that does not fit stays out of range."""
        if not isinstance(indices, Value):
            return constant(indices, INT32)
        require(indices.dtype.kind in "iu", f"indices must be integers, not {indices.dtype}")
        if indices.lane != INT32:
            indices = indices.clamp(-1, 2**31 - 1)
        return self.dense(indices, INT32)

    def gather(self, x: Value, indices: Value | Array, axis: int = 0, batch_dims: int = 0) -> View:
        """As numpy.take. The first `batch_dims` axes of both go together."""
        source, picks = self.unflipped(self.dense(x)), self._indices(indices)
        axis %= source.rank
        lead, tail = source.shape[:axis], source.shape[axis + 1 :]
        require(picks.shape[:batch_dims] == lead[:batch_dims], "its batch sizes differ")
        batch, outer = math.prod(lead[:batch_dims]), math.prod(lead[batch_dims:])
        shape = lead + picks.shape[batch_dims:] + tail
        source = self.reshape(source, (batch, outer, source.shape[axis], math.prod(tail)))
        picks = self.reshape(picks, (batch, math.prod(picks.shape[batch_dims:])))
        result = self.make(p.Gather, source, shape, source.dtype, indices=picks)
        return self.flipped(result, x.dtype)

    def scatter(
        self, kind: str, target: View, indices: Value | Array, updates: Value, **fields: Any
    ) -> View:
        """Combines rows into `target`, a dense and mutable [n, inner], in place."""
        assert target.buffer.is_mutable and target.is_dense and target.rank == 2
        assert kind == "set" or target.dtype == target.lane
        picks = self._indices(indices)
        rows = self.reshape(self.store(updates, target.dtype), (picks.size, target.shape[1]))
        rows = self.dense(rows)
        self.emit(p.Scatter(kind=kind, updates=rows, indices=picks, output=target, **fields))
        return target

    def resize(self, x: Value, rows: p.Taps, columns: p.Taps, bits: int = 0) -> View:
        """A float32 image, or an 8-bit one with at most 11 `bits`."""
        source = self.unflipped(self.dense(x))
        assert source.dtype == FLOAT32 or (source.dtype.itemsize == 1 and 0 < bits <= 11)
        for taps, size in ((rows, x.shape[1]), (columns, x.shape[2])):
            inside = all(((at >= 0) & (at < size)).all() for at in (taps.low, taps.high))
            require(inside, "it samples outside its input")
        shape = (x.shape[0], len(rows.low), len(columns.low), x.shape[3])
        offset = -flip_offset(x.dtype, source.dtype)
        fields = {"rows": rows, "columns": columns, "bits": bits, "offset": offset}
        return self.flipped(self.make(p.Resize, source, shape, source.dtype, **fields), x.dtype)

    def top_indices(self, x: Value, count: int) -> View:
        """Where the `count` largest are along the last axis."""
        require(0 <= count <= x.shape[-1], f"it cannot pick {count} of {x.shape[-1]} values")
        if count == 1 and x.dtype.kind != "f":  # argmax puts NaN elsewhere
            return self.store(self.reduce("argmax", x, -1, keepdims=True))
        rows = self._around(self.dense(x, x.lane), -1)[..., 0]
        result = self.empty((*x.shape[:-1], count), INT32)
        self.emit(p.Sort(input=rows, output=self._around(result, -1)[..., 0]))
        return result

    def suppress(self, boxes: Value, scores: Value, limits: Value, count: int) -> tuple[View, View]:
        """The indices and scores that `Suppress` keeps, `count` at most for each row."""
        boxes, scores, limits = (self.dense(x, FLOAT32) for x in (boxes, scores, limits))
        require(boxes.shape == (scores.shape[1], 4), "its boxes do not match its scores")
        assert limits.size == 3
        indices, kept = (self.empty((scores.shape[0], count), dtype) for dtype in (INT32, FLOAT32))
        self.emit(
            p.Suppress(boxes=boxes, scores=scores, limits=limits, output=indices, kept_scores=kept)
        )
        return indices, kept
