"""Operators that read by indices or keys, or find indices. An index out of range fails the run."""

import math
from typing import Any

import numpy as np

from armrun.errors import Error, require
from armrun.graph import Array, DType, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, INT8, INT32, INT64, Value, View, apply, constant, where
from armrun.ops import check
from armrun.ops.base import TYPE_NAMES, Operator, Parameter, integers, operator, option
from armrun.ops.elementwise import INTEGERS
from armrun.ops.tensor.reshaping import Mover


def in_range(indices: Array, sizes: Any) -> Array:
    """The indices, if each is below its size. `sizes` broadcasts against them."""
    outside = (indices < 0) | (indices >= np.asarray(sizes))
    if outside.any():
        raise Error(f"index {indices[outside][0]} is out of range for size {sizes}")
    return indices


def flat_indices(indices: View, shape: Shape) -> Value:
    """The last axis holds coordinates in `shape`. Gives their place in it, or -1 if outside."""
    place: Any = constant(0, INT32).broadcast_to(indices.shape[:-1])
    inside: Any = None
    for axis, size in enumerate(shape):
        at = indices[..., axis]
        fits = (at >= 0) & (at < size)
        place, inside = (place * size + at, inside & fits) if axis else (at, fits)
    return where(inside, place, -1) if len(shape) > 1 else place


@operator("GATHER", "GatherOptions")
class Gather(Mover):
    axis: int = 0
    batch_dims: int = 0  # how many leading axes of the input and of the indices go together

    def _axes(self, layer: Layer) -> tuple[int, int]:
        axis, rank = check.axis(self.axis, layer.input().rank), layer.input(1).rank
        batch = self.batch_dims + rank * (self.batch_dims < 0)
        require(0 <= batch <= min(axis, rank), f"batch_dims {self.batch_dims} is out of range")
        return axis, batch

    def shapes(self, layer: Layer, x: Tensor, indices: Tensor) -> Shape:
        check.indices(indices)
        axis, batch = self._axes(layer)
        check.shape(indices, x.shape[:batch] + indices.shape[batch:])
        if indices.is_constant:
            in_range(indices.values, x.shape[axis])
        return x.shape[:axis] + indices.shape[batch:] + x.shape[axis + 1 :]

    def reference(self, layer: Layer, x: Array, indices: Array) -> Array:
        axis, batch = self._axes(layer)
        in_range(indices, x.shape[axis])
        result = np.empty(layer.output.shape, x.dtype)
        for item in np.ndindex(*x.shape[:batch]) if result.size else ():
            result[item] = np.take(x[item], indices[item].astype(np.intp), axis - batch)
        return result

    def lower(self, build: Builder, layer: Layer, x: View, indices: View) -> View:
        axis, batch = self._axes(layer)
        if indices.rank == 0 and indices.data is not None:
            return x[(slice(None),) * axis + (indices.data.item(),)]
        return build.gather(x, indices, axis, batch)


@operator("GATHER_ND", "GatherNdOptions")
class GatherNd(Mover):
    """The last axis of `indices` holds coordinates on the input's first axes."""

    def shapes(self, layer: Layer, x: Tensor, indices: Tensor) -> Shape:
        check.indices(indices)
        depth = indices.shape[check.axis(-1, indices.rank)]
        require(depth <= x.rank, f"{depth} coordinates are too many for rank {x.rank}")
        return indices.shape[:-1] + x.shape[depth:]

    def reference(self, layer: Layer, x: Array, indices: Array) -> Array:
        coordinates = np.moveaxis(in_range(indices, x.shape[: indices.shape[-1]]), -1, 0)
        return np.broadcast_to(x[tuple(coordinates)], layer.output.shape)

    def lower(self, build: Builder, layer: Layer, x: View, indices: View) -> View:
        lead = x.shape[: indices.shape[-1]]
        rows = build.reshape(x, (math.prod(lead), *x.shape[len(lead) :]))
        return build.gather(rows, flat_indices(indices, lead))


@operator("EMBEDDING_LOOKUP")
class EmbeddingLookup(Operator):
    """Rows of a table. For a float output, bytes are signed, and scaled by table, row or block."""

    takes_blocks = True

    def parameters(self, *inputs: Tensor, rows: int = 0, units: int = 0) -> dict[str, Parameter]:
        return {"table": Parameter((rows, units), fan_in=1)}

    def _is_hybrid(self, layer: Layer) -> bool:
        wants_floats = not layer.outputs or layer.output.dtype == FLOAT32
        return layer.input(1).dtype in (np.int8, np.uint8) and wants_floats

    def dtypes(self, layer: Layer) -> DType:
        return FLOAT32 if self._is_hybrid(layer) else layer.input(1).dtype

    def shapes(self, layer: Layer, ids: Tensor, table: Tensor) -> Shape:
        check.indices(ids)
        require(table.rank >= 2, "its table must have rank 2 or more")
        check.symmetric(table)
        require(self._is_hybrid(layer) or not table.block_size, "block scales need a float output")
        if self._is_hybrid(layer) and table.scales.size > 1:
            assert table.quantization
            by_row = table.quantization.axis == 0 and table.scales.size == table.shape[0]
            require(by_row, "its table must have one scale, or one for each row")
        return ids.shape + table.shape[1:]

    def reference(self, layer: Layer, ids: Array, table: Array) -> Array:
        rows = table[in_range(ids, len(table))]
        if not self._is_hybrid(layer):
            return rows
        if (blocks := layer.input(1).block_scales) is not None:
            return rows * blocks[ids].astype(FLOAT32).repeat(layer.input(1).block_size, -1)
        scales = np.broadcast_to(layer.input(1).scales, len(table))[ids]
        return rows.view(np.int8) * scales.reshape(ids.shape + (1,) * (table.ndim - 1))

    def packed_bits(self, layer: Layer) -> int:
        table = layer.input(1)
        is_whole = (table.block_size or math.prod(table.shape[1:])) * table.bits % 8 == 0
        is_narrow = table.is_constant and table.sub_byte in ("int4", "int2")
        return table.bits if is_narrow and is_whole and self._is_hybrid(layer) else 0

    def lower(self, build: Builder, layer: Layer, ids: View, table: View) -> Value:
        if not self._is_hybrid(layer):
            return build.gather(table, ids)
        source, bits = layer.input(1), self.packed_bits(layer) or 8
        scales: Any = source.block_scales if source.block_size else source.scales[:, None]
        blocks = scales.shape[1]
        shape = (source.shape[0], blocks, math.prod(source.shape[1:]) * bits // 8 // blocks)
        rows = build.gather(build.reshape(build.bitcast(table, INT8), shape), ids)
        is_shared = scales.size == 1
        scales = scales.item() if is_shared else build.gather(constant(scales[..., None]), ids)
        if bits == 8:
            return build.reshape(rows.astype(FLOAT32) * scales, layer.output.shape)
        result = build.empty((*rows.shape, 8 // bits), FLOAT32)
        for place, left in enumerate(range(32 - bits, 23, -bits)):  # the shift right keeps the sign
            build.assign(result[..., place], (rows << left >> 32 - bits).astype(FLOAT32) * scales)
        return build.reshape(result, layer.output.shape)


@operator("REVERSE_SEQUENCE", "ReverseSequenceOptions")
class ReverseSequence(Mover):
    """Reverses the first `lengths[i]` steps of the i-th sequence."""

    seq_dim: int = 1
    batch_dim: int = 0

    def _order(self, rank: int) -> list[int]:
        first = [check.axis(self.batch_dim, rank), check.axis(self.seq_dim, rank)]
        require(first[0] != first[1], "its seq_dim and batch_dim must differ")
        return first + [axis for axis in range(rank) if axis not in first]

    def shapes(self, layer: Layer, x: Tensor, lengths: Tensor) -> Shape:
        check.indices(lengths)
        check.shape(lengths, [x.shape[self._order(x.rank)[0]]])
        return x.shape

    def reference(self, layer: Layer, x: Array, lengths: Array) -> Array:
        result = x.copy()
        in_range(lengths, x.shape[self.seq_dim] + 1)
        for sequence, length in zip(result.transpose(self._order(x.ndim)), lengths):
            sequence[:length] = sequence[:length][::-1].copy()
        return result

    def lower(self, build: Builder, layer: Layer, x: View, lengths: View) -> View:
        order, length = self._order(x.rank), lengths[:, None]
        steps = np.arange(x.shape[self.seq_dim])
        picks = where(length < 0, -1, where(length > steps, length - 1 - steps, steps))
        return build.gather(x.transpose(order), picks, 1, 1).transpose(np.argsort(order).tolist())


def scattered(build: Builder, count: int, places: Value, values: Value) -> View:
    """A vector of zeros with each value in its place. A negative place is skipped."""
    target = build.assign(build.empty((count, 1), values.dtype, mutable=True), 0)
    return build.scatter("set", target, places, values, skip_negative=True)[:, 0]


@operator("WHERE", "WhereOptions")
class Where(Operator):
    """The coordinates of the elements that are not zero, in order."""

    counts_outputs = True
    output_types = (INT64,)

    def shapes(self, layer: Layer, condition: Tensor) -> Shape:
        check.dtype(condition, np.bool_, np.float32, *INTEGERS)
        require(condition.rank, "its input must not be a scalar")
        return condition.size, condition.rank

    def reference(self, layer: Layer, condition: Array) -> Array:
        return np.argwhere(condition).astype(np.int64)

    def lower(self, build: Builder, layer: Layer, condition: View) -> list[Value]:
        shape, size = condition.shape, condition.size
        if not size:
            return [build.empty(layer.output.shape, INT64), constant(0, INT32)]
        flags = build.store(apply("not_equal", build.reshape(condition, (size,)), 0))
        totals = build.cumsum(flags, 0)
        found = scattered(build, size, flags * totals - 1, constant(np.arange(size), INT32))
        strides = np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])
        return [apply("remainder", found[:, None] / strides, np.array(shape)), totals[-1]]


@operator("UNIQUE", "UniqueOptions")
class Unique(Operator):
    """The distinct values as they first appear, and where each element is among them."""

    idx_out_type: str = option("int32", "IdxOutType", choices=TYPE_NAMES)

    counts_outputs = keeps_quantization = True
    output_types = (0, "idx_out_type")

    def shapes(self, layer: Layer, x: Tensor) -> list[Shape]:
        require(self.idx_out_type in ("int32", "int64"), "its idx_out_type must be int32 or int64")
        check.dtype(x, np.float32, *INTEGERS)
        return [check.rank(x, 1)] * 2

    def reference(self, layer: Layer, x: Array) -> list[Array]:
        places: dict[Any, int] = {}
        indices = [places.setdefault(value, len(places)) for value in x.tolist()]
        return [np.array(list(places), x.dtype), np.array(indices, self.idx_out_type)]

    def lower(self, build: Builder, layer: Layer, x: View) -> list[Value]:
        size = x.size
        if not size:
            return [x, build.empty((0,), INT32), constant(0, INT32)]
        order = build.top_indices(x, size)  # equal values end up together, the earliest first
        ranked = build.gather(x, order)
        starts = build.pad(apply("not_equal", ranked[1:], ranked[:-1]), [(1, 0)], 1)
        groups = build.store(build.cumsum(starts, 0) - 1)
        leaders = scattered(build, size, where(starts, groups, -1), order)
        totals = build.cumsum(scattered(build, size, order, starts), 0)
        places = build.store(build.gather(totals, build.gather(leaders, groups)) - 1)
        values = scattered(build, size, where(starts, places, -1), ranked)
        return [values, scattered(build, size, order, places), totals[-1]]


def count_up_to(build: Builder, rows: View, x: Value) -> View:
    """By binary search, how many of each sorted row of [batch, n] are at most x of [batch, m]."""
    x, count = build.store(x), constant(0, INT32).broadcast_to(x.shape)
    for bit in reversed(range(rows.shape[1].bit_length())):
        trial = apply("minimum", count + (1 << bit), rows.shape[1])
        count = build.store(where(build.gather(rows, trial - 1, 1, 1) <= x, trial, count))
    return count


@operator("HASHTABLE_LOOKUP")
class HashtableLookup(Mover):
    """The row of each id among the sorted keys, or zeros; and whether it was there."""

    output_types = (2, np.uint8)

    def shapes(self, layer: Layer, ids: Tensor, keys: Tensor, values: Tensor) -> list[Shape]:
        for tensor in (ids, keys):
            check.dtype(tensor, INT32)
            check.rank(tensor, 1)
        check.shape(keys, values.shape[:1])
        require(keys.size, "it has no keys")
        return [ids.shape + values.shape[1:], ids.shape]

    def reference(self, layer: Layer, ids: Array, keys: Array, values: Array) -> list[Array]:
        places = np.searchsorted(keys, ids, "right") - 1
        result, hits = values[places], keys[places] == ids
        result[~hits] = 0
        return [result, hits]

    def lower(self, build: Builder, layer: Layer, ids: View, keys: View, values: View) -> Any:
        places = apply("maximum", count_up_to(build, keys[None], ids[None])[0] - 1, 0)
        hits = build.store(apply("equal", build.gather(keys, places), ids))
        found = build.pad(build.gather(values, places), [(1, 0)] + [(0, 0)] * (values.rank - 1))
        return [build.gather(found, hits * np.arange(1, ids.size + 1)), hits]


@operator("EMBEDDING_LOOKUP_SPARSE", "EmbeddingLookupSparseOptions")
class EmbeddingLookupSparse(Operator):
    """Weighted sums of the table's rows, along the last axis of a sparse tensor of ids."""

    combiner: str = option("sum", choices=("sum", "mean", "sqrtn"))

    output_types = (FLOAT32,)

    def shapes(self, layer: Layer, *inputs: Tensor) -> Shape:
        ids, indices, dense_shape, weights, table = inputs
        count, rank = check.rank(indices, 2)
        check.shape(ids, [count], INT32)
        check.shape(weights, [count], FLOAT32)
        check.same_type(ids, indices, dense_shape)
        require(rank and table.rank > 1, "its indices or its table lack an axis")
        return (*integers(dense_shape, rank)[:-1], *check.floats(table, table.rank)[1:])

    def reference(
        self, layer: Layer, ids: Array, indices: Array, shape: Array, weights: Array, table: Array
    ) -> Array:
        places = (0 * ids, *in_range(indices[:, :-1], shape[:-1]).T)
        weights = weights.reshape(-1, *[1] * (table.ndim - 1))

        def total(terms: Array) -> Array:
            sums = np.zeros((1, *shape[:-1], *terms.shape[1:]), np.float32)
            np.add.at(sums, places, terms)
            return sums[0]

        sums = total(weights * table[in_range(ids, len(table))])
        norms = {"sum": 1, "mean": total(weights), "sqrtn": np.sqrt(total(weights**2))}
        return np.where(total(np.ones_like(weights)), sums / norms[self.combiner], 0)

    def lower(self, build: Builder, layer: Layer, *inputs: View) -> View:
        ids, indices, _, weights, table = inputs
        lead, width = layer.output.shape[: indices.shape[1] - 1], math.prod(table.shape[1:])
        places, weights = build.store(flat_indices(indices, lead)), weights[:, None]

        def total(terms: Value) -> View:
            sums = build.empty((math.prod(lead), terms.shape[1]), FLOAT32, mutable=True)
            return build.scatter("sum", build.assign(sums, 0), places, terms)

        sums: Value = total(weights * build.reshape(build.gather(table, ids), (ids.size, width)))
        if self.combiner != "sum":
            is_mean = self.combiner == "mean"
            norm = total(weights) if is_mean else apply("sqrt", total(weights * weights))
            counts = total(constant(1, FLOAT32).broadcast_to(weights.shape))
            sums = where(counts > 0, sums / norm, 0.0)
        return build.reshape(sums, layer.output.shape)
