"""Operators that write by indices. An index out of range fails the run."""

import math
from functools import partial
from typing import Any, ClassVar

import numpy as np

from armrun.errors import DataDependent, require
from armrun.graph import Array, DType, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import Value, View, apply
from armrun.ops import check
from armrun.ops.base import Operator, integers, operator, variant
from armrun.ops.math.reduction import NUMBERS
from armrun.ops.math.stablehlo import COMBINERS
from armrun.ops.tensor.indexing import flat_indices, in_range
from armrun.ops.tensor.reshaping import Mover


def _rows(build: Builder, shape: Shape, lead: int, dtype: DType, fill: Any) -> View:
    """A filled buffer of this shape to scatter into, with a row for each index of `lead` axes."""
    size = (math.prod(shape[:lead]), math.prod(shape[lead:]))
    return build.assign(build.empty(size, dtype, mutable=True), fill)


@operator("SCATTER_ND", "ScatterNdOptions")
class ScatterNd(Mover):
    """Zeros, plus each update at its coordinates."""

    takes_float16 = False  # it adds
    output_types = (1,)

    def shapes(self, layer: Layer, indices: Tensor, updates: Tensor, shape: Tensor) -> Shape:
        check.indices(indices)
        check.dtype(updates, *NUMBERS, np.bool_)
        sizes, depth = tuple(integers(shape)), indices.shape[check.axis(-1, indices.rank)]
        require(0 < depth <= len(sizes), f"{depth} coordinates do not suit rank {len(sizes)}")
        check.shape(updates, indices.shape[:-1] + sizes[depth:])
        return sizes

    def reference(self, layer: Layer, indices: Array, updates: Array, shape: Array) -> Array:
        result = np.zeros(layer.output.shape, updates.dtype)
        in_range(indices, result.shape[: indices.shape[-1]])
        np.add.at(result, tuple(np.moveaxis(indices, -1, 0)), updates)
        return result

    def lower(self, build: Builder, layer: Layer, indices: View, updates: View, _: View) -> Value:
        shape, depth = layer.output.shape, indices.shape[-1]
        rows = _rows(build, shape, depth, updates.lane, 0)
        build.scatter("sum", rows, flat_indices(indices, shape[:depth]), updates)
        result = build.reshape(rows, shape)
        return apply("not_equal", result, 0) if updates.dtype == bool else result


@operator("SPARSE_TO_DENSE", "SparseToDenseOptions")
class SparseToDense(Mover):
    """`default`, but for `values` at `indices`. The last of equal indices wins."""

    validate_indices: bool = False  # as in TFLite, indices may be in any order either way

    output_types = (2,)

    def _points(self, layer: Layer) -> Shape:
        """The indices' shape as [points, coordinates]."""
        return (*check.rank(layer.input(), 0, 1, 2), 1, 1)[:2]

    def shapes(self, layer: Layer, *inputs: Tensor) -> Shape:
        indices, shape, values, default = inputs
        check.indices(indices)
        check.size(default, 1, values.dtype)
        count, depth = self._points(layer)
        require(depth, "its indices have no coordinates")
        check.shape(values, [count] if values.rank else [])
        return tuple(integers(shape, depth))

    def reference(
        self, layer: Layer, indices: Array, shape: Array, values: Array, default: Array
    ) -> Array:
        result = np.full(layer.output.shape, default.ravel()[0])
        result[tuple(in_range(indices.reshape(self._points(layer)), result.shape).T)] = values
        return result

    def lower(self, build: Builder, layer: Layer, *inputs: View) -> View:
        indices, _, values, default = inputs
        shape, points = layer.output.shape, build.reshape(indices, self._points(layer))
        rows = _rows(build, shape, len(shape), values.dtype, build.reshape(default, ()))
        updates = values.broadcast_to(points.shape[:1])
        build.scatter("set", rows, flat_indices(points, shape), updates)
        return build.reshape(rows, shape)


@operator("UNSORTED_SEGMENT_SUM", "UnsortedSegmentSumOptions")
class Segments(Operator):
    """Combines the slices that share an id. A negative id is skipped."""

    kind: ClassVar[str] = "sum"

    def _start(self, dtype: DType) -> Any:
        """What a segment with no slices holds."""
        limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        return {"sum": 0, "product": 1, "max": limits.min, "min": limits.max}[self.kind]

    def _shape(self, x: Tensor, ids: Tensor, count: int) -> Shape:
        check.dtype(x, np.float32, np.int32, np.int64)
        check.indices(ids)
        check.shape(ids, x.shape[: ids.rank])
        return count, *x.shape[ids.rank :]

    def shapes(self, layer: Layer, x: Tensor, ids: Tensor, num_segments: Tensor) -> Shape:
        return self._shape(x, ids, integers(num_segments, 1)[0])

    def reference(self, layer: Layer, x: Array, ids: Array, num_segments: Any) -> Array:
        result = np.full(layer.output.shape, self._start(x.dtype), x.dtype)
        COMBINERS[self.kind][0].at(result, in_range(ids[ids >= 0], len(result)), x[ids >= 0])
        return result

    def lower(self, build: Builder, layer: Layer, x: View, ids: View, *_: View) -> View:
        rows = _rows(build, layer.output.shape, 1, x.dtype, self._start(x.dtype))
        build.scatter(self.kind, rows, ids, x, skip_negative=True)
        return build.reshape(rows, layer.output.shape)


_unsorted = partial(variant, Segments)
_unsorted("UNSORTED_SEGMENT_PROD", "UnsortedSegmentProdOptions", kind="product")
_unsorted("UNSORTED_SEGMENT_MAX", "UnsortedSegmentMaxOptions", kind="max")
_unsorted("UNSORTED_SEGMENT_MIN", "UnsortedSegmentMinOptions", kind="min")


@operator("SEGMENT_SUM", "SegmentSumOptions")
class SegmentSum(Segments):
    """The ids are sorted, and the last one says how many segments there are."""

    def shapes(self, layer: Layer, x: Tensor, ids: Tensor) -> Shape:  # type: ignore[override]
        check.rank(ids, 1)
        values = [0, *integers(ids)]
        require(values == sorted(values), "its ids must be sorted and not negative")
        return self._shape(x, ids, values[-1] + 1 if ids.size else 0)

    def reference(self, layer: Layer, x: Array, ids: Array) -> Array:  # type: ignore[override]
        return super().reference(layer, x, ids, None)


class SetRow(Operator):
    """Its lowering overwrites `rows`, which must be a loop's own buffer with no other reader."""

    name = "SET_ROW"
    origin = "armrun"

    def shapes(self, layer: Layer, rows: Tensor, index: Tensor, row: Tensor) -> Shape:
        if not rows.size or row.shape != (1, *rows.shape[1:]) or index.size != 1:
            raise DataDependent("it does not replace one row")
        return rows.shape

    def reference(self, layer: Layer, rows: Array, index: Array, row: Array) -> Array:
        require(0 <= index.item() < len(rows), f"row {index.item()} is out of range")
        updated = rows.copy()
        updated[index.item()] = row[0]
        return updated

    def lower(self, build: Builder, layer: Layer, rows: View, index: View, row: View) -> View:
        build.scatter("set", build.reshape(rows, (rows.shape[0], row.size)), index, row)
        return rows
