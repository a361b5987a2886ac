"""Pooling: TFLite's operators, Arm NN's for volumes, and MediaPipe's that can be undone."""

import math
import struct
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, INT8, INT16, INT32, UINT8, Value, View, apply, constant, where
from armrun.ops import check
from armrun.ops.base import PADDINGS, Operator, activation_option, operator, option
from armrun.ops.nn.sliding import Axis, Sliding, per_axis
from armrun.ops.tensor.indexing import in_range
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
        image = check.rank(layer.input(), self.rank)[1:-1]
        return Sliding.padded(image, self.size, self.stride, 1, self.padding)

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        check.dtype(x, *self.types)
        outputs = self.sliding(layer).outputs
        return (x.shape[0], *outputs, x.shape[-1])


@operator("MAX_POOL_2D", "Pool2DOptions")
class MaxPool2d(Pool):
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
    def from_custom(cls, data: bytes) -> "VolumePool":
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


@dataclass(eq=False, repr=False)
class Tiled(Operator):
    """Windows lie side by side. The file holds the options as TFLite's C struct for pooling.

    As in XNNPACK, an index counts down its window's columns, and a float32 tensor holds its bits.
    """

    size: tuple[int, int] = (2, 2)
    padding: str = option("valid", choices=PADDINGS)

    takes_float16 = True  # only to refuse it: 16 bits cannot hold an index's

    @classmethod
    def from_custom(cls, data: bytes) -> "Tiled":
        padding, across, down, width, height, activation = struct.unpack_from("<6i", data)
        require(padding in (1, 2), f"its padding has the unknown code {padding}")
        require((down, across) == (height, width), "its stride must equal its window's size")
        require(not activation, "a fused activation is not supported; make it a layer")
        return cls((height, width), PADDINGS[padding - 1])

    def to_custom(self) -> bytes:
        return struct.pack("<5i20x", PADDINGS.index(self.padding) + 1, *self.window[::-1] * 2)

    @property
    def window(self) -> Shape:
        return per_axis(self.size, 2, "size")


@operator("MaxPoolingWithArgmax2D", origin="custom")
class ArgmaxPool(Tiled):
    """Each window's largest value and its index, the first of equals. Padding repeats the edge."""

    output_types = (0, 0)

    def sliding(self, layer: Layer) -> Sliding:
        image = check.rank(layer.input(), 4)[1:3]
        return Sliding.padded(image, self.size, self.size, 1, self.padding)

    def shapes(self, layer: Layer, x: Tensor) -> list[Shape]:
        check.dtype(x, FLOAT32)
        outputs = self.sliding(layer).outputs
        return [(x.shape[0], *outputs, x.shape[3])] * 2

    def reference(self, layer: Layer, x: Array) -> list[Array]:
        def places(axis: Axis) -> Array:
            starts = np.arange(axis.outputs) * axis.stride - axis.before
            return np.add.outer(np.arange(axis.kernel), starts).clip(0, axis.inputs - 1)

        rows, columns = map(places, self.sliding(layer).axes)
        taps = np.stack([x[:, row][:, :, column] for column in columns for row in rows])
        taps = np.fmax(taps, -np.inf)  # NaN is skipped
        return [taps.max(0), taps.argmax(0).astype(np.int32).view(np.float32)]

    def lower(self, build: Builder, layer: Layer, x: View) -> list[Value]:
        (batch, rows, columns, channels), (height, width) = layer.output.shape, self.window
        for place, axis in enumerate(self.sliding(layer).axes, 1):
            if (covered := axis.outputs * axis.kernel) != axis.inputs:
                picks = np.arange(covered) - axis.before
                x = build.gather(x, picks.clip(0, axis.inputs - 1), place)
        tiles = build.reshape(x, (batch, rows, height, columns, width, channels))
        taps = build.dense(tiles.transpose((0, 1, 3, 4, 2, 5)))
        indices = build.bitcast(build.reduce("argmax", taps, (3, 4)), FLOAT32)
        return [build.reduce("max", taps, (3, 4)), build.reshape(indices, layer.output.shape)]


@operator("MaxUnpooling2D", origin="custom")
class Unpool(Tiled):
    """Each value at its index in a window of zeros."""

    def shapes(self, layer: Layer, x: Tensor, indices: Tensor) -> Shape:
        batch, rows, columns, channels = check.floats(x, 4)
        check.shape(indices, x.shape, FLOAT32)
        require(self.padding == "valid", "its padding must be valid")
        return batch, rows * self.window[0], columns * self.window[1], channels

    def reference(self, layer: Layer, x: Array, indices: Array) -> Array:
        height, width = self.window
        across, down = np.divmod(in_range(indices.view(np.int32), height * width), height)
        image, row, column, channel = np.ix_(*map(np.arange, x.shape))
        result = np.zeros(layer.output.shape, np.float32)
        result[image, row * height + down, column * width + across, channel] = x
        return result

    def lower(self, build: Builder, layer: Layer, x: View, indices: View) -> Value:
        height, width = self.window
        places = constant(np.arange(height * width), INT32)
        # Looking the indices up is what fails the run for one that is out of range.
        checked = build.gather(places, build.bitcast(indices, INT32))
        # A plane for each place keeps the elementwise step's rows long. A mutable buffer keeps
        # the step from being fused with the copy that interleaves the planes, whose rows are short.
        planes = where(apply("equal", checked, places[:, None]), build.reshape(x, (x.size,)), 0)
        tiles = build.reshape(build.copy(planes, mutable=True), (width, height, *x.shape))
        return build.reshape(tiles.transpose((2, 3, 1, 4, 0, 5)), layer.output.shape)
