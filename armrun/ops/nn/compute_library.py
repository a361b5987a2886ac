"""Layers of Arm NN and Compute Library that TFLite lacks."""

import math
from typing import Any

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, INT8, INT32, UINT8, Value, View, apply, constant, where
from armrun.ops import check
from armrun.ops.base import PADDINGS, Operator, Parameter, operator, option, variant
from armrun.ops.nn import pooling
from armrun.ops.nn.sliding import MAX_REACH, Axis, Sliding, per_axis
from armrun.ops.nn.softmax import check_rows
from armrun.ops.tensor.reshaping import Mover, SpaceToDepth
from armrun.quant import requantize, rounding

LAYOUTS = ("nhwc", "nchw")


@operator("POOLING2D", origin="armrun")
class Pooling2d(Operator):
    """Compute Library's pooling. Padding is a real 0, which a maximum ignores.

    A mean counts the padding unless `exclude_padding`, but never what a window that "ceil" added
    covers beyond it. A window with no input under it gives 0.
    """

    pool: str = option("max", choices=("max", "average", "l2"))
    size: tuple[int, int] | str = (2, 2)  # or "global"
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)  # top, bottom, left, right
    rounding: str = option("floor", choices=("floor", "ceil"))
    exclude_padding: bool = False
    layout: str = option("nhwc", choices=LAYOUTS)

    keeps_quantization = True  # unless its output is given another

    @property
    def order(self) -> Shape:
        """The input's axes as NHWC."""
        return (0, 1, 2, 3) if self.layout == "nhwc" else (0, 2, 3, 1)

    def sliding(self, layer: Layer) -> Sliding:
        shape = check.rank(layer.input(), 4)
        image = [shape[axis] for axis in self.order[1:3]]
        is_global = isinstance(self.size, str) and self.size.lower() == "global"
        kernel = per_axis(image if is_global else self.size, 2, "size")
        valid = len(self.padding) == 4 and all(0 <= side <= MAX_REACH for side in self.padding)
        require(valid, f"its padding must be four widths from 0 to {MAX_REACH}")
        axes = []
        strides, sides = per_axis(self.stride, 2, "stride"), (self.padding[::2], self.padding[1::2])
        for inputs, taps, stride, before, after in zip(image, kernel, strides, *sides):
            room = before + inputs + after - taps
            require(inputs and room >= 0, f"its window of {taps} does not fit its padded input")
            moves = room // stride if self.rounding == "floor" else -(-room // stride)
            axes.append(Axis(inputs, moves + 1, taps, stride, before=before))
        return Sliding(tuple(axes))

    def divisors(self, sliding: Sliding) -> Array:
        """As [height, width, 1]. An empty window gets 1."""
        pairs = zip(sliding.axes, self.padding[1::2])
        rows, columns = (axis.overlaps(-axis.before, axis.inputs + after) for axis, after in pairs)
        padded = np.outer(rows, columns)[..., None]
        counts = pooling.window_counts(sliding) if self.exclude_padding else padded
        return np.maximum(counts, 1).astype(np.float32)

    def ratio(self, layer: Layer) -> Any:
        """From the input's steps to the output's, in float32."""
        is_positive = layer.output.scale > 0 or not layer.output.is_quantized
        require(is_positive, "its scale is not positive")
        return np.float32(layer.input().scale or 1) / np.float32(layer.output.scale or 1)

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        check.dtype(x, *([FLOAT32] if self.pool == "l2" else [FLOAT32, INT8, UINT8]))
        shape = (*x.shape[:1], *self.sliding(layer).outputs, x.shape[self.order[3]])
        return tuple(shape[axis] for axis in np.argsort(self.order))

    def builtin(self, layer: Layer) -> Operator | None:
        """The TFLite operator that gives the same results, if there is one."""
        x, output, sliding = layer.input(), layer.output, self.sliding(layer)
        counts = pooling.window_counts(sliding)
        plain = self.pool == "max" or np.array_equal(counts, self.divisors(sliding))
        rescales = (x.scale, x.zero_point) != (output.scale, output.zero_point)
        if self.layout != "nhwc" or rescales or not plain:
            return None
        kinds = {"max": pooling.MaxPool2d, "average": pooling.AveragePool2d, "l2": pooling.L2Pool2d}
        kind = kinds[self.pool]
        size = sliding.geometry.size
        for padding in PADDINGS[::-1]:
            fits = padding == "same" or all(a.kernel <= a.inputs for a in sliding.axes)
            if fits and kind(size, self.stride, padding).sliding(layer) == sliding:
                return kind(size, self.stride, padding)
        return None

    def reference(self, layer: Layer, x: Array) -> Array:
        sliding, is_float = self.sliding(layer), x.dtype == FLOAT32
        zero = 0 if is_float else layer.input().zero_point
        values = x.transpose(self.order).astype(float) - zero
        if self.pool == "max":
            peaks = pooling.fold_windows(np.fmax, -np.inf, values, sliding)
            pooled = np.where(pooling.window_counts(sliding), peaks, 0)
            divisors = np.ones(1, np.float32)
        else:
            terms = values**2 if self.pool == "l2" else values
            pooled = pooling.fold_windows(np.add, 0, terms, sliding)
            divisors = self.divisors(sliding)
        if is_float:
            result = np.sqrt(pooled / divisors) if self.pool == "l2" else pooled / divisors
        else:
            steps = pooled.astype(np.float32) * self.ratio(layer) / divisors
            result = rounding.away(steps + np.float32(layer.output.zero_point))
        return rounding.activate(result, "none", layer.output).transpose(np.argsort(self.order))

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        sliding, image = self.sliding(layer), x.transpose(self.order)
        counts, is_float = pooling.uniform(pooling.window_counts(sliding)), x.dtype == FLOAT32
        zero, ratio = (0, 1) if is_float else (layer.input().zero_point, self.ratio(layer))
        if self.pool == "max":
            result = pooling.lower_windows(build, "max", image, sliding)
            if not counts.all():
                result = where(constant(counts > 0), result, zero)
            if not is_float and (zero, ratio) != (layer.output.zero_point, 1):
                result = rounded((result - zero).astype(FLOAT32) * ratio, layer.output)
        else:
            terms = image * image if self.pool == "l2" else image
            sums = pooling.lower_windows(build, "sum", terms, sliding)
            sums = sums if is_float else (sums - counts * zero).astype(FLOAT32) * ratio
            means = sums / pooling.uniform(self.divisors(sliding))
            means = apply("sqrt", means) if self.pool == "l2" else means
            result = means if is_float else rounded(means, layer.output)
        return build.store(result, x.dtype).transpose(np.argsort(self.order).tolist())


def rounded(steps: Value, output: Tensor) -> Value:
    """The zero point comes before the rounding, so that ties go as in AVERAGE_POOL_2D."""
    stored = apply("round_away", steps + output.zero_point).astype(INT32)
    return stored.clamp(*rounding.activation_range("none", output))


@operator("OUTPUT_STAGE", origin="armrun")
class OutputStage(Operator):
    """gemmlowp's output stage: clamp((x + bias) * multiplier / 2^(31 + shift) + offset).

    The sum wraps at 32 bits. The product rounds halves up, and the shift rounds them away from 0.
    """

    multiplier: int = 2**31 - 1
    shift: int = 0
    offset: int = 0
    min: int = -32768  # `min` and `max` narrow the range of `dtype`
    max: int = 32767
    dtype: str = option("uint8", choices=("uint8", "int8", "int16"))
    layout: str = option("nhwc", choices=LAYOUTS)  # channels are the last axis, or the second

    output_types = ("dtype",)

    @property
    def limits(self) -> tuple[int, int]:
        whole = np.iinfo(self.dtype)
        return max(self.min, whole.min), min(self.max, whole.max)

    def bias_shape(self, x: Tensor) -> Shape:
        axis = x.rank - 1 if self.layout == "nhwc" else 1
        require(0 <= axis < x.rank, f"its input {x} has no axis of channels")
        return (x.shape[axis],) + (1,) * (x.rank - 1 - axis)

    def shapes(self, layer: Layer, x: Tensor, bias: Tensor | None) -> Shape:
        check.dtype(x, INT32)
        require(-(2**31) <= self.multiplier < 2**31, "its multiplier must fit in int32")
        require(0 <= self.shift <= 31, f"its shift is {self.shift}, and must be from 0 to 31")
        require(abs(self.offset) <= 2**30, "its offset must be from -2^30 to 2^30")
        low, high = self.limits
        require(low <= high, f"its min and max leave no value of {self.dtype}")
        if bias:
            check.shape(bias, self.bias_shape(x)[:1], INT32)
        return x.shape

    def reference(self, layer: Layer, x: Array, bias: Array | None = None) -> Array:
        sums = x.astype(np.int64)
        if bias is not None:
            sums = rounding.wrap(sums + bias.reshape(self.bias_shape(layer.input())))
        steps = rounding.rounding_shift(rounding.high_multiply(sums, self.multiplier), self.shift)
        return np.asarray(np.clip(steps + self.offset, *self.limits)).astype(self.dtype)

    def lower(self, build: Builder, layer: Layer, x: View, bias: View | None) -> Value:
        sums = x if bias is None else x + build.reshape(bias, self.bias_shape(layer.input()))
        steps = requantize.fixed_multiply(sums, self.multiplier, -self.shift)
        low, high = self.limits
        return steps.clamp(low - self.offset, high - self.offset) + self.offset


@operator("BATCH_NORMALIZATION", origin="armrun")
class BatchNormalization(Operator):
    """(x - mean) / sqrt(variance + epsilon) * gamma + beta, by the last axis."""

    epsilon: float = 0.001

    input_names = ("x", "mean", "variance", "beta", "gamma")
    required_inputs = frozenset(input_names[:3])

    def parameters(self, x: Tensor) -> dict[str, Parameter]:
        roles = {"mean": "bias", "variance": "gain", "beta": "bias", "gamma": "gain"}
        return {name: Parameter(x.shape[-1:], role=role) for name, role in roles.items()}

    def shapes(self, layer: Layer, x: Tensor, *vectors: Tensor | None) -> Shape:
        for each in filter(None, vectors):
            check.floats(each, 1)
            check.shape(each, x.shape[-1:])
        return check.floats(x, x.rank)

    def reference(self, layer: Layer, x: Array, *vectors: Any) -> Array:
        mean, variance, beta, gamma = vectors
        scaled = (x - mean) / np.sqrt(variance + self.epsilon) * (1 if gamma is None else gamma)
        return scaled if beta is None else scaled + beta

    def lower(self, build: Builder, layer: Layer, x: View, *vectors: Any) -> Value:
        mean, variance, beta, gamma = vectors
        gain = build.store((gamma or 1) / apply("sqrt", variance + self.epsilon))
        return (x - mean) * gain + (beta or 0)


@operator("MEAN_STD_DEV_NORMALIZATION", origin="armrun")
class MeanStdDevNormalization(Operator):
    """Gives each row the mean 0 and the deviation 1."""

    epsilon: float = 1e-8

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        return check_rows(x, FLOAT32)

    def reference(self, layer: Layer, x: Array) -> Array:
        centred = x - x.mean(-1, float, keepdims=True)
        return centred / np.sqrt(centred.var(-1, keepdims=True) + self.epsilon)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        rows = build.reshape(x, (x.size // x.shape[-1], x.shape[-1]))
        return build.reshape(build.norm(rows, self.epsilon, centred=True), x.shape)


@operator("CHANNEL_SHUFFLE", origin="armrun")
class ChannelShuffle(Mover):
    """Takes a channel from each of the last axis's groups in turn."""

    groups: int

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        fits = x.rank and self.groups > 0 and not x.shape[-1] % self.groups
        require(fits, f"the channels of {x} do not divide into {self.groups} groups")
        return x.shape

    def reference(self, layer: Layer, x: Array) -> Array:
        return np.stack(np.split(x, self.groups, -1), -1).reshape(x.shape)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        groups = build.reshape(x, (*x.shape[:-1], self.groups, x.shape[-1] // self.groups))
        return build.reshape(groups.moveaxis(-1, -2), x.shape)


variant(SpaceToDepth, "REORG", origin="armrun")  # Compute Library's name for it


@operator("LOCALLY_CONNECTED", origin="armrun")
class LocallyConnected(Operator):
    """A convolution without padding, whose every output pixel has weights and a bias of its own."""

    stride: tuple[int, int] = (1, 1)

    def parameters(
        self, x: Tensor, *, filters: int, kernel: tuple[int, int] = (1, 1)
    ) -> dict[str, Parameter]:
        taps = (*per_axis(kernel, 2, "kernel"), check.floats(x, 4)[3])
        axes = zip(x.shape[1:3], taps, per_axis(self.stride, 2, "stride"))
        outputs = (*((side - size) // step + 1 for side, size, step in axes), filters)
        require(min(outputs) > 0, f"it needs filters, and a kernel that fits its input {x}")
        weights = Parameter(outputs + taps, math.prod(taps))
        return {"weights": weights, "bias": Parameter(outputs, role="bias")}

    def shapes(self, layer: Layer, x: Tensor, weights: Tensor, bias: Tensor | None) -> Shape:
        _, _, filters, rows, columns, _ = check.floats(weights, 6)
        wanted = self.parameters(x, filters=filters, kernel=(rows, columns))
        for tensor, parameter in zip(filter(None, (weights, bias)), wanted.values()):
            check.shape(tensor, parameter.shape, FLOAT32)
        return x.shape[0], *weights.shape[:3]

    def multiply_adds(self, layer: Layer) -> int:
        return layer.input().shape[0] * layer.input(1).size

    def reference(self, layer: Layer, x: Array, weights: Array, bias: Array | None = None) -> Array:
        windows = np.lib.stride_tricks.sliding_window_view(x, weights.shape[3:5], (1, 2))
        windows = windows[:, :: self.stride[0], :: self.stride[1]]
        return np.einsum("nyxcij,yxfijc->nyxf", windows, weights) + (0 if bias is None else bias)

    def lower(self, build: Builder, layer: Layer, x: View, weights: View, bias: Any) -> Value:
        (rows, columns, filters, *taps), (image, *inner) = weights.shape, x.strides
        moves = inner[0] * self.stride[0], inner[1] * self.stride[1], image, *inner
        windows, depth = x.restride((rows, columns, x.shape[0], *taps), moves), math.prod(taps)
        windows = build.reshape(windows, (rows * columns, x.shape[0], depth))
        weights = build.reshape(weights, (rows * columns, filters, depth))
        sums = build.matmul(windows, weights.moveaxis(1, 2))
        return build.reshape(sums.moveaxis(1, 0), layer.output.shape) + (bias or 0)
