"""Padding between elements as well as around them, and reductions over windows of any rank."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Graph, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import Value, View, apply, where
from armrun.limits import check_shape
from armrun.ops.base import Operator, operator, option
from armrun.ops.checks import check_same_type, check_size, integers, replaced
from armrun.ops.math.stablehlo import COMBINERS, as_type, combiner
from armrun.ops.tensor.reshaping import Mover

Spacing = list[tuple[int, int, int]]  # for each axis: padding before, padding after, and the step


def _each_axis(x: Tensor, noun: str, values: Sequence[int], default: int) -> Sequence[int]:
    require(len(values) in (0, x.rank), f"it has {len(values)} {noun} for rank {x.rank}")
    require(not default or min(values, default=1) > 0, f"its {noun} must be positive")
    return values or [default] * x.rank


def _spaced_shape(x: Tensor, fill: Tensor, spacing: Spacing) -> Shape:
    check_same_type(x, fill)
    check_size(fill, 1)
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


@operator("STABLEHLO_PAD", "StablehloPadOptions")
class Pad(Mover):
    """Negative padding at an edge crops."""

    edge_padding_low: tuple[int, ...] = ()
    edge_padding_high: tuple[int, ...] = ()
    interior_padding: tuple[int, ...] = ()

    def spacing(self, layer: Layer) -> Spacing:
        paddings = self.edge_padding_low, self.edge_padding_high, self.interior_padding
        low, high, between = (_each_axis(layer.input(), "paddings", each, 0) for each in paddings)
        require(min(between, default=0) >= 0, "its interior padding must not be negative")
        return [(before, after, gap + 1) for before, after, gap in zip(low, high, between)]

    def shapes(self, layer: Layer, x: Tensor, value: Tensor) -> Shape:
        return _spaced_shape(x, value, self.spacing(layer))

    def reference(self, layer: Layer, x: Array, value: Array) -> Array:
        return _spaced_array(x, value, self.spacing(layer), layer.output.shape)

    def lower(self, build: Builder, layer: Layer, x: View, value: View) -> View:
        return _spaced_view(build, x, value, self.spacing(layer), layer.output.shape)


@operator("BUILTIN_DILATE", "DilateOptions")
class Dilate(Mover):
    """TFLite's DILATE: moves the elements apart, and fills the gaps."""

    def spacing(self, layer: Layer) -> Spacing:
        steps = integers(layer.input(1), layer.input().rank)
        return [(0, 0, step) for step in _each_axis(layer.input(), "dilations", steps, 1)]

    def shapes(self, layer: Layer, x: Tensor, dilations: Tensor, value: Tensor) -> Shape:
        return _spaced_shape(x, value, self.spacing(layer))

    def reference(self, layer: Layer, x: Array, dilations: Array, value: Array) -> Array:
        return _spaced_array(x, value, self.spacing(layer), layer.output.shape)

    def lower(self, build: Builder, layer: Layer, x: View, _: View, value: View) -> View:
        return _spaced_view(build, x, value, self.spacing(layer), layer.output.shape)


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
