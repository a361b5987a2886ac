"""Pooling: TFLite's operators, Arm NN's for volumes, and Compute Library's general layer."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from armrun.compiler.builder import Builder
from armrun.compiler.values import FLOAT32, INT8, INT16, INT32, UINT8, Value, View, apply, where
from armrun.graph import Array, Layer, Shape, Tensor
from armrun.ops import rounding
from armrun.ops.base import (
    PADDINGS,
    Operator,
    activation_option,
    check_rank,
    check_type,
    operator,
    option,
)
from armrun.ops.sliding import Sliding


def fold_windows(combine: Any, start: float, x: Array, sliding: Sliding) -> Array:
    """Combines the inputs under each window, in float64. Padding is left out."""
    result = np.full((len(x), *sliding.outputs, x.shape[-1]), start, np.float64)
    for _, written, read in sliding.taps():
        combine(result[written], x[read], out=result[written])
    return result


def window_counts(sliding: Sliding) -> Array:
    """How many inputs lie under each window, as [*outputs, 1]."""
    counts = [axis.overlaps(0, axis.inputs) for axis in sliding.axes]
    return reduce(np.multiply.outer, counts)[..., None]


def uniform(counts: Array) -> Array:
    """One number in place of many equal ones, which spares a kernel from reading them."""
    return counts.reshape(-1)[:1] if np.all(counts == counts.max(initial=0)) else counts


def lower_windows(build: Builder, kind: str, x: Value, sliding: Sliding) -> Value:
    """The "max" or "sum" under each window of an image."""
    if sliding.outputs == (1, 1) and window_counts(sliding).item() == math.prod(x.shape[1:3]):
        return build.reduce(kind, x, (1, 2), keepdims=True)
    return build.pool(kind, x, sliding.geometry, sliding.size)


def clamped(value: Value, activation: str, output: Tensor) -> Value:
    """A value that fits the output's type, after a fused activation."""
    limits = rounding.activation_range(activation, output)
    return value if limits == rounding.activation_range("none", output) else value.clamp(*limits)


@dataclass(eq=False, repr=False)
class Pool(Operator):
    """Windows leave padding out. Integers are pooled as stored, whatever the output's scale."""

    size: tuple[int, int] = option((2, 2), "FilterHeight", "FilterWidth")
    stride: tuple[int, int] = option((1, 1), "StrideH", "StrideW")
    padding: str = option("valid", "Padding", choices=PADDINGS)
    activation: str = activation_option()

    keeps_quantization = True
    types: ClassVar[tuple[Any, ...]] = (FLOAT32, INT8, UINT8, INT16)

    def sliding(self, layer: Layer) -> Sliding:
        image = check_rank(layer.input(), 4)[1:3]
        return Sliding.padded(image, self.size, self.stride, 1, self.padding)

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        check_type(x, *self.types)
        outputs = self.sliding(layer).outputs
        return (x.shape[0], *outputs, x.shape[3])


@operator("MAX_POOL_2D", "Pool2DOptions")
class MaxPool2d(Pool):
    """The largest value in each window."""

    def reference(self, layer: Layer, x: Array) -> Array:
        peaks = fold_windows(np.maximum, -np.inf, x, self.sliding(layer))
        return rounding.activate(peaks, self.activation, layer.output)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        peaks = lower_windows(build, "max", x, self.sliding(layer))
        return clamped(peaks, self.activation, layer.output)


@operator("AVERAGE_POOL_2D", "Pool2DOptions")
class AveragePool2d(Pool):
    """The mean of each window. Integers round halves away from zero."""

    def reference(self, layer: Layer, x: Array) -> Array:
        sliding = self.sliding(layer)
        means = fold_windows(np.add, 0, x, sliding) / window_counts(sliding)
        means = means if x.dtype == FLOAT32 else rounding.away(means)
        return rounding.activate(means, self.activation, layer.output)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        sliding = self.sliding(layer)
        sums, counts = lower_windows(build, "sum", x, sliding), uniform(window_counts(sliding))
        if x.dtype == FLOAT32:
            means = sums * (1 / counts)
        elif counts.max(initial=0) << 8 * x.dtype.itemsize < 1 << 23:
            # A quotient is at least 1 / (2 * count) from a half, or on it: float32 tells which.
            means = apply("round_away", sums.astype(FLOAT32) / counts).astype(INT32)
        else:
            means = where(sums < 0, sums - counts // 2, sums + counts // 2) / counts
        return clamped(means, self.activation, layer.output)


@operator("L2_POOL_2D", "Pool2DOptions")
class L2Pool2d(Pool):
    """The root mean square of each window."""

    types = (FLOAT32,)

    def reference(self, layer: Layer, x: Array) -> Array:
        sliding = self.sliding(layer)
        means = fold_windows(np.add, 0, np.square(x), sliding) / window_counts(sliding)
        return rounding.activate(np.sqrt(means), self.activation, layer.output)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        sliding = self.sliding(layer)
        means = lower_windows(build, "sum", x * x, sliding) / uniform(window_counts(sliding))
        return clamped(apply("sqrt", means), self.activation, layer.output)
