"""Transposed convolutions: input i and tap t add to output i * stride + t - padding."""

import itertools
import math
import struct
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from armrun.errors import Unsupported, require
from armrun.graph import Array, Layer, Shape, Tensor, replaced
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, INT32, Value, View, constant
from armrun.limits import check_shape
from armrun.ops import check
from armrun.ops.base import PADDINGS, Parameter, activation_option, operator, option
from armrun.ops.nn.convolution import Conv3d, Filter, count_of, filter_parameters
from armrun.ops.nn.products import Bias, Weighting, bias_type_option
from armrun.ops.nn.sliding import Axis, Sliding, per_axis


def spread(sliding: Sliding, x: Array, weights: Array) -> Array:
    """The sums, for weights of [outputs, *kernel, inputs].

    `sliding` is the forward convolution, which goes from this operator's output to its input.
    """
    sums = np.zeros((len(x), *(axis.inputs for axis in sliding.axes), len(weights)))
    for tap, read, written in sliding.taps():
        sums[written] += x[read] @ weights[tap].T
    return sums


def phase_filters(build: Builder, weights: View, zero: int, forward: Sliding) -> View:
    """Weights of [outputs, *kernel, inputs] as [*stride x outputs, *taps, inputs].

    Padded output q * stride + r sums input q - j by tap j * stride + r. So each phase r is a
    plain convolution by every stride-th tap, reversed.
    """
    widths = [(0, 0), *((0, -axis.kernel % axis.stride) for axis in forward.axes), (0, 0)]
    shape = tuple(size + after for size, (_, after) in zip(weights.shape, widths))
    check_shape(shape, weights.dtype.itemsize)
    if weights.data is None:
        weights = build.pad(weights, widths, zero)
    else:
        weights = constant(np.pad(weights.data, widths, constant_values=zero))
    split = [n for size, a in zip(shape[1:], forward.axes) for n in (size // a.stride, a.stride)]
    weights = build.reshape(weights, (shape[0], *split, shape[-1]))
    weights = weights[(slice(None), *(slice(None, None, -1), slice(None)) * len(forward.axes))]
    last = weights.rank - 1
    weights = weights.transpose((*range(2, last, 2), 0, *range(1, last, 2), last))
    return build.reshape(weights, (shape[0] * math.prod(split[1::2]), *split[::2], shape[-1]))


def lower_spread(
    build: Builder, weighting: Weighting, forward: Sliding, x: View, weights: View, bias: Bias
) -> View:
    """One convolution for all phases, and a copy that interleaves them.

    Zero times NaN is NaN, so float phases that have a tap of padding run apart, without it.
    """
    if any(axis.dilation > 1 for axis in forward.axes):
        raise Unsupported("a transposed convolution with dilation is not supported")
    filters, axes, crop = phase_filters(build, weights, weighting.weight_zero, forward), [], []
    for axis, taps in zip(forward.axes, filters.shape[1:]):
        skipped, start = divmod(axis.before, axis.stride)
        outputs = -(-(start + axis.inputs) // axis.stride)
        axes.append(Axis(axis.outputs, outputs, taps, before=taps - 1 - skipped))
        crop.append(slice(start, start + axis.inputs))
    sliding, count = Sliding(tuple(axes)), len(axes)
    batch, channels, strides = x.shape[0], weights.shape[0], [a.stride for a in forward.axes]
    shape, dtype = (batch, *sliding.outputs, *strides, channels), weighting.output.dtype

    def convolve(sliding: Sliding, filters: View) -> View:
        return build.store(weighting.lower(build, x, filters, bias, sliding), dtype)

    pairs = [axis for first in range(1, count + 1) for axis in (first, first + count)]
    image = [size * stride for size, stride in zip(sliding.outputs, strides)]
    if weights.dtype != FLOAT32 or not any(axis.kernel % axis.stride for axis in forward.axes):
        phases = build.reshape(convolve(sliding, filters), shape).transpose((0, *pairs, -1))
        return build.reshape(phases, (batch, *image, channels))[(slice(None), *crop)]
    whole = build.empty((batch, *image, channels), FLOAT32)
    phases = build.reshape(whole, [shape[axis] for axis in (0, *pairs, -1)])
    phases = phases.transpose(np.argsort([0, *pairs, 2 * count + 1]).tolist())
    filters = build.reshape(filters, (*strides, channels, *filters.shape[1:]))
    for group in itertools.product(*map(phase_groups, forward.axes, axes)):
        chosen, kept, own = zip(*group)
        target, part = phases[(..., *chosen, slice(None))], filters[(*chosen, slice(None), *kept)]
        if part.size:
            outputs = math.prod(part.shape[: count + 1])
            part = build.reshape(part, (outputs, *part.shape[count + 1 :]))
            build.assign(target, build.reshape(convolve(Sliding(own), part), target.shape))
        else:  # a stride past the kernel's size leaves outputs that only the bias reaches
            offsets = constant(0, FLOAT32) if bias is None else build.reshape(bias, (channels,))
            build.assign(target, offsets.clamp(*weighting.limits))
    return whole[(slice(None), *crop)]


def phase_groups(forward: Axis, padded: Axis) -> list[tuple[slice, slice, Axis]]:
    """Phases with equally many real taps: (those phases, those taps, how they slide)."""
    full = forward.kernel % forward.stride
    if not full:
        return [(slice(None), slice(None), padded)]
    shorter = replace(padded, kernel=padded.kernel - 1, before=padded.before - 1)
    return [(slice(full), slice(None), padded), (slice(full, None), slice(1, None), shorter)]


class Transposed(Filter):
    """The builtins take their output's shape as an input. Weights end with the input channels."""

    stride: Any
    padding: str

    output_types: ClassVar[tuple[Any, ...]] = (2,)

    def parameters(
        self, x: Tensor, *, filters: int, kernel: int | Shape = 1
    ) -> dict[str, Parameter]:
        size = per_axis(kernel, self.axes, "kernel")
        shape = [*size, check.rank(x, self.axes + 2)[-1]]
        shape.insert(self.filter_axis, count_of(filters, "filters"))
        image = [  # as Keras has it
            n * step + (max(taps - step, 0) if self.padding == "valid" else 0)
            for n, taps, step in zip(x.shape[1:], size, per_axis(self.stride, self.axes, "stride"))
        ]
        wanted = Parameter((x.rank,), values=np.array([x.shape[0], *image, filters], INT32))
        given = {"output_shape": wanted} if "output_shape" in self.input_names else {}
        return given | filter_parameters(tuple(shape), self.filter_axis)

    def sliding(self, layer: Layer) -> Sliding:
        wanted, x, dilation = layer.input(0), layer.input(2), getattr(self, "dilation", 1)
        check.rank(x, self.axes + 2)
        kernel = replaced(check.rank(layer.input(1), x.rank), self.filter_axis)[:-1]
        check.dtype(wanted, INT32)
        require(wanted.shape == (x.rank,), f"its output_shape {wanted} must hold {x.rank} sizes")
        image = tuple(wanted.values[1:-1].tolist())
        require(min(image) > 0, f"its output size {list(image)} must be positive")
        sliding = Sliding.padded(image, kernel, self.stride, dilation, self.padding)
        fits = sliding.outputs == x.shape[1:-1]
        require(fits, f"no convolution with its options takes a size of {list(image)} to {x}")
        return sliding

    def shapes(self, layer: Layer, *_: Tensor | None) -> Shape:
        weighting, sliding = self.weighting(layer), self.sliding(layer)
        x, weights = weighting.input, weighting.weights
        weighting.check(channels := weights.shape[self.filter_axis])
        require(weights.shape[-1] == x.shape[-1], f"its weights {weights} do not match {x}")
        return (x.shape[0], *(axis.inputs for axis in sliding.axes), channels)

    def multiply_adds(self, layer: Layer) -> int:
        return self.named(layer.inputs)["x"].size * math.prod(layer.input(1).shape[:-1])

    def reference(
        self, layer: Layer, output_shape: Array, weights: Array, x: Array, bias: Array | None = None
    ) -> Array:
        products = partial(spread, self.sliding(layer))
        filters = np.moveaxis(weights, self.filter_axis, 0)
        return self.weighting(layer).reference(products, x, filters, bias)

    def lower(self, build: Builder, layer: Layer, *views: View | None) -> Value:
        x, weights, bias = self.operands(views)
        filters = weights.moveaxis(self.filter_axis, 0)
        return lower_spread(build, self.weighting(layer), self.sliding(layer), x, filters, bias)


@operator("TRANSPOSE_CONV", "TransposeConvOptions")
class TransposeConv(Transposed):
    """Weights are [filters, height, width, inputs]."""

    stride: tuple[int, int] = option((1, 1), "StrideH", "StrideW")
    padding: str = option("same", "Padding", choices=PADDINGS)
    activation: str = activation_option()
    bias_type: str = bias_type_option()


@operator("CONV_3D_TRANSPOSE", "Conv3DOptions")
class TransposeConv3d(Transposed, Conv3d):  # type: ignore[misc]
    """x is NDHWC, and weights are [depth, height, width, filters, inputs]."""

    filter_axis, output_types = 3, (FLOAT32,)


@operator("Convolution2DTransposeBias", origin="custom")
class MediaPipeTransposeConv(Transposed):
    """MediaPipe's transposed convolution, which derives its output's size from its input's."""

    stride: tuple[int, int] = (1, 1)
    padding: str = option("same", choices=PADDINGS)

    floats_only, output_types = True, (0,)

    @classmethod
    def from_custom(cls, data: bytes) -> "MediaPipeTransposeConv":
        require(len(data) >= 12, "its options are cut short")
        padding, across, down = struct.unpack_from("<3i", data)
        require(padding in (1, 2), f"its padding has the unknown code {padding}")
        return cls(stride=(down, across), padding=PADDINGS[padding - 1])

    def to_custom(self) -> bytes:
        return struct.pack("<3i", PADDINGS.index(self.padding) + 1, *self.stride[::-1])

    def sliding(self, layer: Layer) -> Sliding:
        image, kernel = (check.rank(layer.input(i), 4)[1:3] for i in (0, 1))
        axes = []
        for size, taps, stride in zip(image, kernel, per_axis(self.stride, 2, "stride")):
            require(size, "its input is empty")
            trimmed = max(taps - (size - 1) % stride - 1, 0) if self.padding == "same" else 0
            outputs = (size - 1) * stride + taps - trimmed
            axes.append(Axis(outputs, size, taps, stride, before=trimmed // 2))
        return Sliding(tuple(axes))

    def reference(self, layer: Layer, x: Array, weights: Array, bias: Array) -> Array:  # type: ignore[override]
        return super().reference(layer, np.array(layer.output.shape), weights, x, bias)
