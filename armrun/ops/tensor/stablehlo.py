"""StableHLO's movers: gather and scatter of slices, padding between elements, and windows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Graph, Layer, Shape, Tensor, replaced
from armrun.ir.builder import Builder
from armrun.ir.values import INT32, INT64, Value, View, apply, constant, where
from armrun.limits import check_shape
from armrun.ops import check
from armrun.ops.base import Operator, integers, operator, option
from armrun.ops.math.stablehlo import COMBINERS, as_type, combiner
from armrun.ops.tensor.reshaping import Mover

Spacing = list[tuple[int, int, int]]  # for each axis: padding before, padding after, and the step


def _others(axes: Sequence[int], rank: int) -> list[int]:
    is_valid = len(set(axes)) == len(axes) and all(0 <= axis < rank for axis in axes)
    require(is_valid, f"{list(axes)} are not distinct axes of rank {rank}")
    return [axis for axis in range(rank) if axis not in axes]


@dataclass
class Slices:
    """How a tensor of slices, a gather's result or a scatter's updates, lies in the operand `x`."""

    x: Tensor
    indices: Tensor
    vector_axis: int  # the axis of the indices that holds one start, or their rank
    starts: Sequence[int]  # the axis of x for each number of a start
    sizes: Sequence[int]  # of a slice, for each axis of x
    dropped: Sequence[int]  # axes of x, of size 1 in a slice, that the tensor of slices lacks
    window_axes: Sequence[int]  # where that tensor has the other axes of x

    def __post_init__(self) -> None:
        x, indices, axis = self.x, self.indices, self.vector_axis
        check.indices(indices)
        require(0 <= axis <= indices.rank, f"index_vector_dim {axis} is out of range")
        self.batch = replaced(indices.shape, axis)
        self.index_shape = replaced(indices.shape, axis, len(self.starts))
        require((*indices.shape, 1)[axis] == len(self.starts), "it must map each index to an axis")
        _others(self.starts, x.rank)
        self.kept = _others(self.dropped, x.rank)
        fits = len(self.sizes) == x.rank and all(0 <= a <= b for a, b in zip(self.sizes, x.shape))
        fits = fits and all(self.sizes[axis] == 1 for axis in self.dropped)
        fits = fits and len(self.kept) == len(self.window_axes)
        require(fits, f"slices of {list(self.sizes)} do not suit {x} and its other options")
        # With its axes in this order, the tensor of slices has the shape `ordered`.
        self.order = _others(self.window_axes, len(self.batch) + len(self.kept))
        self.order += sorted(self.window_axes)
        self.ordered = (*self.batch, *(self.sizes[axis] for axis in self.kept))
        self.shape = tuple(self.ordered[at] for at in np.argsort(self.order))

    def arranged(self, build: Builder, ordered: Value) -> View:
        """A value for each element of each slice, laid out as the tensor of slices is."""
        return build.reshape(ordered, self.ordered).transpose(np.argsort(self.order).tolist())

    def coordinates(self, indices: Array, clamp: bool) -> list[Array]:
        """For each axis of x, where each element of the tensor of slices lies."""
        grid = np.indices(self.shape, sparse=True)
        grid = tuple(grid[axis] for axis in self.order)
        vectors = np.moveaxis(indices.astype(INT64).reshape(self.index_shape), self.vector_axis, 0)
        starts = {axis: v[grid[: len(self.batch)]] for axis, v in zip(self.starts, vectors)}
        offsets, places = dict(zip(self.kept, grid[len(self.batch) :])), []
        for axis, (n, size) in enumerate(zip(self.x.shape, self.sizes)):
            start = np.clip(starts.get(axis, 0), 0, n - size) if clamp else starts.get(axis, 0)
            places.append(np.broadcast_to(start + offsets.get(axis, 0), self.shape))
        return places

    def rows(self, build: Builder, indices: View, clamp: bool, single: bool) -> tuple[Shape, Value]:
        """A matrix shape for x, and the rows of it that the slices cover, or -1 outside it.

        Rows are as long as the slices allow, or are `single` elements.
        """
        shape = self.x.shape
        partial = (axis for axis, size in enumerate(self.sizes) if size != shape[axis])
        lead = self.x.rank if single else 1 + max([-1, *self.starts, *partial])
        vectors = build.reshape(indices, self.index_shape).moveaxis(self.vector_axis, 0)
        row: Any = constant(0, INT32).broadcast_to((*self.batch, *self.sizes[:lead]))
        for axis, (n, size) in enumerate(zip(shape[:lead], self.sizes)):
            at: Any = constant(np.arange(size).reshape(-1, *[1] * (lead - axis - 1)), INT32)
            if axis in self.starts:
                start = vectors[(self.starts.index(axis), ..., *[None] * lead)]
                at += start.clamp(*((0, n - size) if clamp else (-size, n))).astype(INT32)
            inside = (row >= 0) & (at >= 0) & (at < n)
            row = row * n + at if clamp else where(inside, row * n + at, -1)
        return (math.prod(shape[:lead]), math.prod(shape[lead:])), row


@operator("STABLEHLO_GATHER", "StablehloGatherOptions")
class Gather(Mover):
    """A slice that would leave the operand is moved back inside."""

    offset_dims: tuple[int, ...] = ()
    collapsed_slice_dims: tuple[int, ...] = ()
    start_index_map: tuple[int, ...] = ()
    index_vector_dim: int = 0
    slice_sizes: tuple[int, ...] = ()
    indices_are_sorted: bool = False  # a hint, which changes no result

    def slices(self, layer: Layer) -> Slices:
        starts = self.index_vector_dim, self.start_index_map
        window = self.slice_sizes, self.collapsed_slice_dims, self.offset_dims
        return Slices(layer.input(), layer.input(1), *starts, *window)

    def shapes(self, layer: Layer, x: Tensor, indices: Tensor) -> Shape:
        return self.slices(layer).shape

    def reference(self, layer: Layer, x: Array, indices: Array) -> Array:
        places = self.slices(layer).coordinates(indices, clamp=True)
        return np.broadcast_to(x[tuple(places)], layer.output.shape)

    def lower(self, build: Builder, layer: Layer, x: View, indices: View) -> View:
        slices = self.slices(layer)
        matrix, rows = slices.rows(build, indices, clamp=True, single=False)
        return slices.arranged(build, build.gather(build.reshape(x, matrix), rows))


@operator("STABLEHLO_SCATTER", "StablehloScatterOptions")
class Scatter(Operator):
    """Combines the updates into x, or sets them if the body is empty. Those outside are skipped."""

    update_window_dims: tuple[int, ...] = ()
    inserted_window_dims: tuple[int, ...] = ()
    scatter_dims_to_operand_dims: tuple[int, ...] = ()
    index_vector_dim: int = 0
    body: Graph = option(None, "UpdateComputationSubgraphIndex")
    indices_are_sorted: bool = False  # these two are hints, which change no result
    unique_indices: bool = False

    keeps_quantization = True

    def kind(self) -> str:
        is_empty = self.body and not self.body.layers
        return "set" if is_empty else combiner(self.body, "sum", "product", "min", "max")

    def slices(self, layer: Layer) -> Slices:
        x, indices, updates = layer.given_inputs
        _others(self.update_window_dims, updates.rank)
        given = (updates.shape[axis] for axis in sorted(self.update_window_dims))
        sizes = [1 if a in self.inserted_window_dims else next(given, 0) for a in range(x.rank)]
        starts = self.index_vector_dim, self.scatter_dims_to_operand_dims
        window = sizes, self.inserted_window_dims, self.update_window_dims
        return Slices(x, indices, *starts, *window)

    def shapes(self, layer: Layer, x: Tensor, indices: Tensor, updates: Tensor) -> Shape:
        require(self.kind() == "set" or x.dtype.kind in "fiub", f"it does not take {x.dtype}")
        check.shape(updates, self.slices(layer).shape, x.dtype)
        return x.shape

    def reference(self, layer: Layer, x: Array, indices: Array, updates: Array) -> Array:
        places = self.slices(layer).coordinates(indices, clamp=False)
        inside, flat = np.ones(updates.shape, bool), np.zeros(updates.shape, np.int64)
        for at, size in zip(places, x.shape):
            inside, flat = inside & (at >= 0) & (at < size), flat * size + at
        result = x.flatten()
        combine = np.put if self.kind() == "set" else COMBINERS[self.kind()][0].at
        combine(result, flat[inside].astype(np.intp), updates[inside])
        return result.reshape(x.shape)

    def lower(self, build: Builder, layer: Layer, x: View, indices: View, updates: View) -> Value:
        slices, kind = self.slices(layer), self.kind()
        # The last of overlapping updates wins, so they must be applied in their stored order.
        is_mixed = slices.order != sorted(slices.order)
        matrix, rows = slices.rows(build, indices, clamp=False, single=is_mixed)
        rows = slices.arranged(build, rows) if is_mixed else rows
        result = build.empty(x.shape, x.dtype if kind == "set" else x.lane, mutable=True)
        target = build.reshape(build.assign(result, x), matrix)
        build.scatter(kind, target, rows, updates, skip_negative=True)
        return as_type(result, x.dtype)


def _each_axis(x: Tensor, noun: str, values: Sequence[int], default: int) -> Sequence[int]:
    require(len(values) in (0, x.rank), f"it has {len(values)} {noun} for rank {x.rank}")
    require(not default or min(values, default=1) > 0, f"its {noun} must be positive")
    return values or [default] * x.rank


def _spaced_shape(x: Tensor, fill: Tensor, spacing: Spacing) -> Shape:
    check.size(fill, 1, x.dtype)
    sizes = zip(x.shape, spacing)
    shape = tuple(max(low + high + max((n - 1) * step + 1, 0), 0) for n, (low, high, step) in sizes)
    check_shape(shape, x.dtype.itemsize)
    return shape


def _spaced_array(x: Array, fill: Array, spacing: Spacing, shape: Shape) -> Array:
    result, places = np.full(shape, fill.ravel()[0]), []
    for axis, (low, _, step) in enumerate(spacing):
        at = low + step * np.arange(x.shape[axis])
        inside = (at >= 0) & (at < shape[axis])
        x = x.compress(inside, axis)
        places.append(at[inside])
    result[np.ix_(*places)] = x
    return result


def _spaced_view(build: Builder, x: View, fill: View, spacing: Spacing, shape: Shape) -> View:
    if all(each == (0, 0, 1) for each in spacing):
        return x
    result = build.assign(build.empty(shape, x.dtype, mutable=True), build.reshape(fill, ()))
    sources, targets = [], []
    for n, size, (low, _, step) in zip(x.shape, shape, spacing):
        first = max(-(low // step), 0)  # negative padding crops
        count = max(min(n, -((low - size) // step)) - first, 0)
        sources.append(slice(first, first + count))
        targets.append(slice(low + first * step, low + (first + count) * step, step))
    build.assign(result[tuple(targets)], x[tuple(sources)])
    return result


@operator("BUILTIN_DILATE", "DilateOptions")
class Dilate(Mover):
    """TFLite's DILATE: moves the elements apart, and fills the gaps."""

    def spacing(self, layer: Layer) -> Spacing:
        steps = integers(layer.input(1), layer.input().rank)
        return [(0, 0, step) for step in _each_axis(layer.input(), "dilations", steps, 1)]

    def shapes(self, layer: Layer, x: Tensor, *others: Tensor) -> Shape:
        return _spaced_shape(x, others[-1], self.spacing(layer))

    def reference(self, layer: Layer, x: Array, dilations: Array, value: Array) -> Array:
        return _spaced_array(x, value, self.spacing(layer), layer.output.shape)

    def lower(self, build: Builder, layer: Layer, x: View, *others: View) -> View:
        return _spaced_view(build, x, others[-1], self.spacing(layer), layer.output.shape)


@operator("STABLEHLO_PAD", "StablehloPadOptions")
class Pad(Dilate):
    """Negative padding at an edge crops."""

    edge_padding_low: tuple[int, ...] = ()
    edge_padding_high: tuple[int, ...] = ()
    interior_padding: tuple[int, ...] = ()

    def spacing(self, layer: Layer) -> Spacing:
        paddings = self.edge_padding_low, self.edge_padding_high, self.interior_padding
        low, high, between = (_each_axis(layer.input(), "paddings", each, 0) for each in paddings)
        require(min(between, default=0) >= 0, "its interior padding must not be negative")
        return [(before, after, gap + 1) for before, after, gap in zip(low, high, between)]

    def reference(self, layer: Layer, x: Array, value: Array) -> Array:  # type: ignore[override]
        return _spaced_array(x, value, self.spacing(layer), layer.output.shape)


def _combined(instruction: str, a: Value, b: Value) -> Value:
    """Extremes skip NaN."""
    if a.dtype.kind != "f" or instruction not in ("minimum", "maximum"):
        return apply(instruction, a, b)
    return where((b > a if instruction == "maximum" else b < a) | apply("not_equal", a, a), b, a)


class Windows(Operator):
    """Combines `initial` and each window's stored values. Padding holds `initial` too."""

    keeps_quantization = True
    kind: Any  # gives a key of COMBINERS
    geometry: Any  # gives the layer's sizes, strides and dilations of windows

    def spacing(self, layer: Layer) -> Spacing:
        return [(0, 0, 1)] * layer.input().rank

    def windows(self, layer: Layer) -> list[tuple[int, ...]]:
        given = zip(("window sizes", "strides", "dilations"), self.geometry(layer))
        return list(zip(*(_each_axis(layer.input(), noun, each, 1) for noun, each in given)))

    def padded(self, layer: Layer) -> tuple[Spacing, Shape]:
        spacing = self.spacing(layer)
        return spacing, _spaced_shape(layer.input(), layer.input(1), spacing)

    def shapes(self, layer: Layer, x: Tensor, *_: Tensor) -> Shape:
        kinds = "b" if self.kind() in ("all", "any") else "fiub"
        require(x.dtype.kind in kinds, f"it cannot take the {self.kind()} of {x.dtype}")
        return tuple(
            max((n - (size - 1) * dilation - 1) // stride + 1, 0)
            for n, (size, stride, dilation) in zip(self.padded(layer)[1], self.windows(layer))
        )

    def reference(self, layer: Layer, x: Array, initial: Array) -> Array:
        x, windows = _spaced_array(x, initial, *self.padded(layer)), self.windows(layer)
        result = np.full(layer.output.shape, initial.ravel()[0])
        for tap in np.ndindex(*(size for size, _, _ in windows)) if result.size else ():
            starts = tuple(slice(i * gap, None, step) for i, (_, step, gap) in zip(tap, windows))
            result = COMBINERS[self.kind()][0](result, x[starts][tuple(map(slice, result.shape))])
        return result

    def lower(self, build: Builder, layer: Layer, x: View, initial: View, *_: View) -> Value:
        """One axis at a time, so the work follows the sum of a window's sizes."""
        instruction = COMBINERS[self.kind()][1]
        if not layer.output.size:
            return build.empty(layer.output.shape, x.dtype)
        x = _spaced_view(build, x, initial, *self.padded(layer))
        for axis, (size, stride, dilation) in enumerate(self.windows(layer)):
            shape, step = replaced(x.shape, axis, layer.output.shape[axis]), x.strides[axis]
            strides = replaced(x.strides, axis, step * stride)
            taps = x.restride((size, *shape), (step * dilation, *strides))
            x = taps[0]
            if size > 1:
                x = build.assign(build.empty(shape, x.lane, mutable=True), x)
                with build.repeat(size - 1) as turn:
                    build.assign(x, _combined(instruction, x, turn(taps[1:])))
        return as_type(_combined(instruction, x, build.reshape(initial, ())), initial.dtype)


@operator("STABLEHLO_REDUCE_WINDOW", "StablehloReduceWindowOptions")
class StablehloReduceWindow(Windows):
    window_dimensions: tuple[int, ...] = ()
    window_strides: tuple[int, ...] = ()
    base_dilations: tuple[int, ...] = ()
    window_dilations: tuple[int, ...] = ()
    padding: tuple[int, ...] = ()  # before and after each axis in turn
    body: Graph = option(None, "BodySubgraphIndex")

    def kind(self) -> str:
        return combiner(self.body, *COMBINERS)

    def geometry(self, layer: Layer) -> Sequence[Sequence[int]]:
        return self.window_dimensions, self.window_strides, self.window_dilations

    def spacing(self, layer: Layer) -> Spacing:
        x = layer.input()
        low, high = (_each_axis(x, "paddings", self.padding[side::2], 0) for side in (0, 1))
        return list(zip(low, high, _each_axis(x, "base dilations", self.base_dilations, 1)))


@operator("REDUCE_WINDOW", "ReduceWindowOptions")
class ReduceWindow(Windows):
    function: str = option("sum", "ReduceFunction", choices=("unsupported", *COMBINERS))

    def kind(self) -> str:
        require(self.function in COMBINERS, f"its function must be one of {', '.join(COMBINERS)}")
        return self.function

    def geometry(self, layer: Layer) -> Sequence[Sequence[int]]:
        return [integers(tensor, layer.input().rank) for tensor in layer.given_inputs[2:]]

    def reference(  # type: ignore[override]
        self, layer: Layer, x: Array, initial: Array, size: Array, stride: Array, dilation: Array
    ) -> Array:
        return super().reference(layer, x, initial)
