"""Pooling: TFLite's operators, Arm NN's for volumes, and Compute Library's general layer."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, INT8, INT16, INT32, UINT8, Value, View, apply, where
from armrun.ops.base import (
    PADDINGS,
    Operator,
    activation_option,
    check_rank,
    check_type,
    operator,
    option,
)
from armrun.ops.nn.sliding import Axis, Sliding
from armrun.quant import rounding
from armrun.quant.rounding import FINITE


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
    """The "max" or "sum" under each window of an image or a volume."""
    if len(sliding.axes) == 3:
        # Planes are pooled first and the depth after that, as the rows of an image.
        (batch, depth, *plane), (height, width) = x.shape, sliding.size
        planes = build.reshape(x, (batch * depth, *plane))
        rows = lower_windows(build, kind, planes, Sliding(sliding.axes[1:]))
        rows = rows.astype(FLOAT32) if kind == "sum" else rows
        rows = build.reshape(rows, (batch, depth, height * width, plane[2]))
        along = Sliding((sliding.axes[0], Axis(height * width, height * width, 1)))
        pooled = lower_windows(build, kind, rows, along)
        return build.reshape(pooled, (batch, *sliding.outputs, plane[2])).astype(x.lane)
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
    rank: ClassVar[int] = 4
    types: ClassVar[tuple[Any, ...]] = (FLOAT32, INT8, UINT8, INT16)

    def sliding(self, layer: Layer) -> Sliding:
        image = check_rank(layer.input(), self.rank)[1:-1]
        return Sliding.padded(image, self.size, self.stride, 1, self.padding)

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        check_type(x, *self.types)
        outputs = self.sliding(layer).outputs
        return (x.shape[0], *outputs, x.shape[-1])


@operator("MAX_POOL_2D", "Pool2DOptions")
class MaxPool2d(Pool):
    """The largest value in each window."""

    def reference(self, layer: Layer, x: Array) -> Array:
        peaks = fold_windows(np.fmax, -np.inf, x, self.sliding(layer))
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
        return rounding.activate(np.sqrt(means).clip(*FINITE), self.activation, layer.output)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        sliding = self.sliding(layer)
        means = lower_windows(build, "sum", x * x, sliding) / uniform(window_counts(sliding))
        return apply("sqrt", means).clamp(*np.clip(rounding.bounds(self.activation), *FINITE))


@dataclass(eq=False, repr=False)
class VolumePool(Pool):
    """On NDHWC, with the attributes of TensorFlow's operator as a FlexBuffer map."""

    size: tuple[int, int, int] = (2, 2, 2)  # type: ignore[assignment]
    stride: tuple[int, int, int] = (1, 1, 1)  # type: ignore[assignment]

    rank = 5
    types = (FLOAT32, INT8, UINT8)

    @classmethod
    def from_custom(cls, data: bytes) -> VolumePool:
        from flatbuffers import flexbuffers

        stored = flexbuffers.GetRoot(bytes(data)).AsMap
        require(stored["data_format"].AsString == "NDHWC", "its layout must be NDHWC")
        padding = stored["padding"].AsString.lower()
        require(padding in PADDINGS, "its padding must be SAME or VALID")
        size, stride = (stored[key] for key in ("ksize", "strides"))
        lists = [each.AsVector if each.IsVector else each.AsTypedVector for each in (size, stride)]
        size, stride = (tuple(each[axis].AsInt for axis in (1, 2, 3)) for each in lists)
        return cls(size, stride, padding)

    def to_custom(self) -> bytes:
        from flatbuffers import flexbuffers

        stored = {"data_format": "NDHWC", "padding": self.padding.upper()}
        sizes = {"ksize": [1, *self.size, 1], "strides": [1, *self.stride, 1]}
        return bytes(flexbuffers.Dumps(stored | sizes))

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        require(self.activation == "none", "a fused activation is not supported; make it a layer")
        return super().shapes(layer, x)


@operator("MaxPool3D", origin="custom")
class MaxPool3d(VolumePool, MaxPool2d):
    """The largest value in each window of a volume."""


@operator("AveragePool3D", origin="custom")
class AveragePool3d(VolumePool, AveragePool2d):
    """The mean of each window of a volume."""
