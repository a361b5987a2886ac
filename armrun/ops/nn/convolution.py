"""Convolutions over images and volumes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor, replaced
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, INT8, Value, View, constant
from armrun.ops import check
from armrun.ops.base import PADDINGS, Operator, Parameter, activation_option, operator, option
from armrun.ops.nn.products import Bias, Weighting, bias_type_option
from armrun.ops.nn.sliding import Sliding, per_axis


def correlate(sliding: Sliding, x: Array, weights: Array) -> Array:
    """The sums of a convolution with weights of [outputs, *kernel, inputs per group]."""
    channels, depth = weights.shape[0], weights.shape[-1]
    groups = x.shape[-1] // depth
    sums = np.zeros((len(x), *sliding.outputs, channels))
    for tap, written, read in sliding.taps():
        matrices = weights[tap].reshape(groups, -1, depth)
        pixels = x[read].reshape(-1, groups, depth)
        if depth == 1:
            products = pixels * matrices[..., 0]
        else:
            products = (pixels.swapaxes(0, 1) @ matrices.swapaxes(1, 2)).swapaxes(0, 1)
        sums[written] += products.reshape(sums[written].shape)
    return sums


def filter_parameters(shape: Shape, channel_axis: int) -> dict[str, Parameter]:
    """Weights of this shape, and a bias for each output channel."""
    channels = shape[channel_axis]
    weights = Parameter(shape, math.prod(shape) // channels)
    return {"weights": weights, "bias": Parameter((channels,), role="bias")}


def count_of(value: int, name: str) -> int:
    require(type(value) is int and value > 0, f"its {name} must be a positive whole number")
    return value


class Filter(Operator):
    """Weighs its input `x` by `weights`, and adds `bias`."""

    axes: ClassVar[int] = 2  # of the image
    filter_axis: ClassVar[int] = 0  # of the weights
    floats_only: ClassVar[bool] = False

    def operands(self, values: Sequence[Any]) -> tuple[Any, Any, Any]:
        named = self.named(values)
        return named["x"], named["weights"], named.get("bias")

    def weighting(self, layer: Layer) -> Weighting:
        x, weights, bias = self.operands(layer.inputs)
        if self.floats_only:
            check.dtype(weights, check.dtype(x, FLOAT32))
        options = {key: v for key, v in vars(self).items() if key in ("activation", "bias_type")}
        return Weighting(x, weights, bias, layer.output, stays_finite=self.axes == 3, **options)


@dataclass(eq=False, repr=False)
class Convolution(Filter):
    stride: tuple[int, int] = option((1, 1), "StrideH", "StrideW")
    dilation: tuple[int, int] = option((1, 1), "DilationHFactor", "DilationWFactor")
    padding: str = option("same", "Padding", choices=PADDINGS)
    activation: str = activation_option()

    def sliding(self, layer: Layer) -> Sliding:
        image, kernel = (check.rank(layer.input(i), 4)[1:3] for i in (0, 1))
        return Sliding.padded(image, kernel, self.stride, self.dilation, self.padding)

    def takes(self, channels: int, weights: Shape) -> Any:
        groups, extra = divmod(channels, weights[3])
        return groups and not extra and weights[0] % groups == 0

    def shapes(self, layer: Layer, x: Tensor, weights: Tensor, bias: Tensor | None) -> Shape:
        outputs, filters = self.sliding(layer).outputs, weights.shape[self.filter_axis]
        self.weighting(layer).check(filters)
        fits = self.takes(x.shape[-1], weights.shape)
        require(fits, f"its weights {weights} do not match the channels of {x}")
        return (x.shape[0], *outputs, filters)

    def multiply_adds(self, layer: Layer) -> int:
        return layer.output.size * math.prod(replaced(layer.input(1).shape, self.filter_axis))

    def reference(self, layer: Layer, x: Array, weights: Array, bias: Array | None = None) -> Array:
        products = partial(correlate, self.sliding(layer))
        filters = np.moveaxis(weights, self.filter_axis, 0)
        return self.weighting(layer).reference(products, x, filters, bias)

    def lower(self, build: Builder, layer: Layer, x: View, weights: View, bias: Bias) -> Value:
        sliding, weighting = self.sliding(layer), self.weighting(layer)
        swapped = weights.transpose((3, 1, 2, 0))
        filters, weights = (swapped, weights) if self.filter_axis else (weights, swapped)
        channels, values = weights.shape[3], weights.data
        # With one input in each group, any convolution is a depthwise one.
        if x.shape[3] == 1 or filters.shape[3] > 1 or values is None:
            return weighting.lower(build, x, filters, bias, sliding)
        if weighting.is_hybrid:
            # Too few products meet in a sum for bytes to pay, so only the rounding is kept.
            rows = build.reshape(x, (x.shape[0], math.prod(x.shape[1:])))
            steps, scales, zeros = build.dynamic_quantize(rows, symmetric=False)
            x = build.reshape((steps - zeros[:, None]).astype(FLOAT32) * scales[:, None], x.shape)
            weights = constant(values.view(INT8) * weighting.weights.scales)
            weighting.weights = replace(weighting.weights, dtype=FLOAT32)
        if channels != x.shape[3]:
            copies = x[..., None].broadcast_to((*x.shape, channels // x.shape[3]))
            x = build.reshape(copies, (*x.shape[:3], channels))
        return weighting.lower(build, x, weights[0], bias, sliding)


@operator("CONV_2D", "Conv2DOptions")
class Conv2d(Convolution):
    """Weights are [filters, height, width, inputs]. With fewer inputs than x has, it is grouped."""

    bias_type: str = bias_type_option()

    asymmetric_quantize_inputs = False  # no option: only `with_default_ranges` sets it

    def parameters(
        self, x: Tensor, *, filters: int, kernel: int | Shape = 1, groups: int = 1
    ) -> dict[str, Parameter]:
        depth, extra = divmod(check.rank(x, 4)[3], count_of(groups, "groups"))
        require(not extra, f"its {x.shape[3]} input channels do not divide into {groups} groups")
        size = per_axis(kernel, 2, "kernel")
        return filter_parameters((count_of(filters, "filters"), *size, depth), 0)

    def weighting(self, layer: Layer) -> Weighting:
        weighting = super().weighting(layer)
        if weighting.is_hybrid and not self.asymmetric_quantize_inputs:
            scales, depth = weighting.weights.scales, weighting.weights.shape[3]
            weighting.symmetric = not np.ptp(scales) and depth == layer.input().shape[3]
        return weighting


@operator("DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions")
class DepthwiseConv2d(Convolution):
    """Weights are [1, height, width, outputs]. Output c * multiplier + k reads input channel c."""

    depth_multiplier: int = 1  # it sizes a YAML layer's weights; after that, the weights decide

    filter_axis = 3

    def parameters(self, x: Tensor, *, kernel: int | Shape = 3) -> dict[str, Parameter]:
        channels = check.rank(x, 4)[3] * count_of(self.depth_multiplier, "depth_multiplier")
        return filter_parameters((1, *per_axis(kernel, 2, "kernel"), channels), 3)

    def takes(self, channels: int, weights: Shape) -> Any:
        return weights[0] == 1 and channels and weights[3] % channels == 0

    def reference(self, layer: Layer, x: Array, weights: Array, bias: Array | None = None) -> Array:
        return super().reference(layer, x, np.moveaxis(weights, 0, 2), bias)


@operator("CONV_3D", "Conv3DOptions")
class Conv3d(Convolution):
    """x is NDHWC, and weights are [depth, height, width, inputs, filters]."""

    stride: tuple[int, int, int] = option((1, 1, 1), "StrideD", "StrideH", "StrideW")  # type: ignore[assignment]
    dilation: tuple[int, int, int] = option(  # type: ignore[assignment]
        (1, 1, 1), "DilationDFactor", "DilationHFactor", "DilationWFactor"
    )

    axes, filter_axis, floats_only = 3, 4, True

    def parameters(
        self, x: Tensor, *, filters: int, kernel: int | Shape = 1
    ) -> dict[str, Parameter]:
        channels = check.rank(x, 5)[4], count_of(filters, "filters")
        return filter_parameters((*per_axis(kernel, 3, "kernel"), *channels), 4)

    def sliding(self, layer: Layer) -> Sliding:
        volume, kernel = check.rank(layer.input(), 5)[1:4], check.rank(layer.input(1), 5)[:3]
        return Sliding.padded(volume, kernel, self.stride, self.dilation, self.padding)

    def takes(self, channels: int, weights: Shape) -> Any:
        return weights[3] == channels

    def lower(self, build: Builder, layer: Layer, x: View, weights: View, bias: Bias) -> Value:
        filters = weights.moveaxis(4, 0)
        return self.weighting(layer).lower(build, x, filters, bias, self.sliding(layer))
