"""Tables that are read by key, or by a sparse tensor of ids."""

import math
from typing import Any

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, INT32, Value, View, apply, constant, where
from armrun.ops.base import Operator, check_rank, check_type, operator, option
from armrun.ops.checks import check_shape, integers
from armrun.ops.tensor.indexing import flat_indices, in_range
from armrun.ops.tensor.reshaping import Mover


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
            check_type(tensor, INT32)
            check_rank(tensor, 1)
        check_shape(keys, values.shape[:1])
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
        for tensor, dtype in zip(inputs, (INT32, INT32, INT32, FLOAT32, FLOAT32)):
            check_type(tensor, dtype)
        count, rank = check_rank(indices, 2)
        check_shape(ids, [count])
        check_shape(weights, [count])
        require(rank and table.rank > 1, "its indices or its table lack an axis")
        return (*integers(dense_shape, rank)[:-1], *table.shape[1:])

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
