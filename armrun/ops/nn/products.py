"""The arithmetic that convolutions and matrix products share, for every combination of types.

An operator says which inputs meet which weights. `Weighting` does the rest: zero points, the bias,
the way back to the output's scale, and the fused activation.
"""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from armrun.errors import Unsupported, require
from armrun.graph import Array, Layer, Model, Tensor
from armrun.ir.builder import Builder
from armrun.ir.primitives import Geometry, Requantization
from armrun.ir.values import FLOAT32, INT8, INT16, INT32, INT64, UINT8, Value, View, apply
from armrun.ops import check
from armrun.ops.base import option
from armrun.ops.nn.sliding import Sliding
from armrun.quant import requantize, rounding

ASYMMETRIC = "asymmetric_quantize_inputs"
Bias = View | None
Products = Callable[[Array, Array], Array]
Kernel = Callable[..., View]  # (input, weights, the output's type, **fields of `Weighted`)


def bias_type_option() -> Any:
    """The width of an int16 layer's sums, for a layer that has no bias to show it."""
    return option("auto", "QuantizedBiasType", choices=("auto", "half", "int32", "byte", "int64"))


@dataclass
class Weighting:
    input: Tensor
    weights: Tensor
    bias: Tensor | None
    output: Tensor
    activation: str = "none"
    bias_type: str = "auto"
    symmetric: bool = False  # how the reference and exact mode quantize a hybrid layer's input
    in_double: bool = False  # the reference scales its sums in float64, not in fixed point
    stays_finite: bool = False  # as LiteRT's kernels for volumes do

    @property
    def is_hybrid(self) -> bool:
        return self.input.dtype == FLOAT32 and self.weights.dtype != FLOAT32

    @property
    def is_wide(self) -> bool:
        """Whether the sums have 64 bits."""
        narrow = self.bias.dtype == INT32 if self.bias else self.bias_type == "int32"
        return self.input.dtype == INT16 and not narrow

    @property
    def limits(self) -> tuple[Any, Any]:
        """The activation's clamp. It is in stored values."""
        low, high = rounding.activation_range(self.activation, self.output)
        if self.stays_finite:
            return max(low, rounding.FINITE[0]), min(high, rounding.FINITE[1])
        return low, high

    @property
    def weight_zero(self) -> int:
        return 0 if self.input.dtype == FLOAT32 else self.weights.zero_point

    def check(self, channels: int) -> None:
        x, weights, bias = self.input, self.weights, self.bias
        is_float = check.dtype(x, FLOAT32, INT8, UINT8, INT16) == FLOAT32
        check.dtype(weights, *dict.fromkeys((x.dtype, INT8, UINT8)))
        if is_float:
            check.symmetric(weights)
        require(channels and all(weights.shape[-2:]), f"its weights {weights} are empty")
        check.dtype(self.output, *([FLOAT32] if is_float else [INT8, UINT8, INT16, INT32]))
        if not is_float and self.output.dtype != INT32:
            check.scale(x, self.output)
        if bias:
            check.dtype(bias, *([FLOAT32] if is_float else [INT32, INT64][: x.dtype.itemsize]))
            require(bias.size == channels, f"its bias {bias} must have {channels} values")
        if weights.dtype != FLOAT32:
            count = weights.scales.size
            require(count in (1, channels), f"it has {count} weight scales for {channels} channels")
            assert weights.quantization
            zeros = weights.quantization.zero_points
            require(np.all(zeros == zeros[0]), "its weights' zero points differ between channels")

    def ratios(self) -> Array:
        """What takes a sum to the output's steps, for each weight scale."""
        return self.weights.scales.astype(float) * self.input.scale / self.output.scale

    def reference(self, products: Products, x: Array, weights: Array, bias: Array | None) -> Array:
        """`products` gives the sums, channels last, in float64, which holds integer ones exactly.

        A hybrid layer quantizes each index of x's first axis on its own.
        """
        offsets = 0 if bias is None else bias.reshape(-1)
        if self.is_hybrid:
            rows = x.reshape(len(x), math.prod(x.shape[1:]))
            steps, scales = rounding.quantize_rows(rows, self.symmetric)
            sums = products(steps.reshape(x.shape).astype(float), weights.view(INT8).astype(float))
            scales = scales.reshape(-1, *[1] * (sums.ndim - 1)) * self.weights.scales
            result = sums.astype(np.float32) * scales + offsets
        elif x.dtype == FLOAT32:
            result = products(x.astype(float), weights.astype(float)) + offsets
        else:
            centred = x - np.float64(self.input.zero_point), weights - np.float64(self.weight_zero)
            sums = products(*(each.astype(float, copy=False) for each in centred))
            result = self._reference_steps(sums.astype(np.int64) + offsets)
        return np.asarray(np.clip(result, *self.limits)).astype(self.output.dtype)

    def _reference_steps(self, sums: Array) -> Array:
        if self.output.dtype == INT32:
            return sums
        if self.in_double:
            steps = rounding.away(sums * self.ratios())
        else:
            rescale = rounding.rescale_wide if self.is_wide else rounding.rescale
            steps = rescale(sums, self.ratios())
        return steps + self.output.zero_point

    def lower(
        self, build: Builder, x: View, weights: View, bias: Bias, sliding: Sliding | None = None
    ) -> Value:
        """One `Conv`, or one `Depthwise` for weights of rank 3, and what must go around it.

        Scales and the bias repeat if there are more channels than the layer has. A hybrid layer
        quantizes x image by image. Without `sliding` it is a matrix product, and goes row by row.
        """
        if sliding and len(sliding.axes) == 3:
            return self._lower_volume(build, x, weights, bias, sliding)
        geometry = sliding.geometry if sliding else Geometry()
        size = sliding.size if sliding else (x.shape[1], 1)
        method = build.depthwise if weights.rank == 3 else build.conv
        channels = weights.shape[2 if weights.rank == 3 else -4]

        def kernel(x: Value, weights: View, dtype: Any, **fields: Any) -> View:
            return method(x, weights, geometry, size, dtype, **fields)

        if bias is not None:
            row = build.reshape(bias, (1, bias.size))
            bias = build.reshape(row.broadcast_to((channels // row.size, row.size)), (channels,))
        if x.dtype != FLOAT32:
            return self._lower_integer(build, kernel, x, weights, bias, channels)
        if self.is_hybrid:
            count = x.shape[0] if sliding else x.shape[0] * x.shape[1]
            if sliding:  # a range always holds 0, so zeros around the image change nothing
                x, geometry, merged, _ = build.unpad(x, geometry, 0)
                kernel = partial(kernel, merged=merged)
            rows = build.reshape(x, (count, x.size // max(count, 1)))
            values, scales, zeros = build.dynamic_quantize(rows, self.symmetric and build.exact)
            x, weights = build.reshape(values, x.shape), weights.on(weights.buffer, INT8)
            weight_scales = np.resize(self.weights.scales, channels)
            ranges = {"input_scales": scales, "input_zeros": zeros}
            kernel = partial(kernel, weight_scales=weight_scales, **ranges)
        return self._lower_float(partial(kernel, x, weights, FLOAT32), bias)

    def _lower_volume(
        self, build: Builder, x: View, weights: View, bias: Bias, sliding: Sliding
    ) -> Value:
        """Weights are [filters, *kernel, inputs]. Taps along the depth become input channels."""
        axis, taps = sliding.axes[0], sliding.axes[0].kernel
        span = (axis.outputs - 1) * axis.stride + (taps - 1) * axis.dilation + 1
        after = max(span - axis.before - axis.inputs, 0)
        x = build.pad(x, [(0, 0), (axis.before, after), (0, 0), (0, 0), (0, 0)])
        batch, _, height, width, channels = x.shape
        image, plane, row, pixel, channel = x.strides
        strides = image, plane * axis.stride, row, pixel, plane * axis.dilation, channel
        windows = x.restride((batch, axis.outputs, height, width, taps, channels), strides)
        images = build.reshape(windows, (batch * axis.outputs, height, width, taps * channels))
        filters = weights.moveaxis(1, 3)
        filters = build.reshape(filters, (*filters.shape[:3], images.shape[3]))
        planes = self.lower(build, images, filters, bias, Sliding(sliding.axes[1:]))
        return build.reshape(planes, (batch, *sliding.outputs, weights.shape[0]))

    def lower_blocks(self, build: Builder, x: View, weights: View, bias: Bias) -> Value:
        """One `BlockDense` of [rows, depth]. Without block scales, each row is one block."""
        scales, symmetric = self.weights.block_scales, self.symmetric and build.exact
        if scales is None:
            scales = np.resize(self.weights.scales, (weights.shape[0], 1))
        return self._lower_float(partial(build.block_dense, x, weights, scales, symmetric), bias)

    def _lower_float(self, kernel: Callable[..., View], bias: Bias) -> Value:
        low, high = self.limits
        if bias is not None and bias.data is None:
            return (kernel() + bias).clamp(low, high)
        return kernel(bias=bias and bias.data, low=low, high=high)

    def _lower_integer(
        self, build: Builder, kernel: Kernel, x: View, weights: View, bias: Bias, count: int
    ) -> Value:
        zeros = {"input_zero": self.input.zero_point, "weight_zero": self.weight_zero}
        known = weights.data is not None and (bias is None or bias.data is not None)
        if x.dtype == INT16 or not known:
            sums = integer_sums(build, kernel, x, weights, **zeros)
            return self._lower_steps(build, sums if bias is None else sums + bias, count)
        kernel = partial(kernel, x, weights, bias=bias and bias.data, **zeros)
        if self.output.dtype.itemsize > 1 or (build.exact and self.in_double):
            return self._lower_steps(build, kernel(INT32), count)
        multipliers = exponents = None
        if build.exact:
            parts = rounding.split_multiplier(self.ratios())
            multipliers, exponents = (np.resize(part, count).astype(np.int32) for part in parts)
        low, high = self.limits
        ratios, zero = self._float_ratios(count), self.output.zero_point
        stage = Requantization(ratios, zero, low, high, multipliers, exponents)
        return kernel(self.output.dtype, requantization=stage)

    def _float_ratios(self, count: int) -> Array:
        ratios = self.input.scales[0] * self.weights.scales / self.output.scales[0]
        return ratios if ratios.size == count else np.resize(ratios, count)

    def _lower_steps(self, build: Builder, sums: Value, count: int) -> Value:
        if self.output.dtype == INT32:
            return sums
        count = count if self.weights.scales.size > 1 else 1
        ratios = np.resize(self.ratios(), count)
        if not build.exact and self.output.dtype.itemsize == 1:
            scaled = sums.astype(FLOAT32) * self._float_ratios(count)
            steps = apply("round_even", scaled).astype(INT32)
        elif self.in_double:
            steps = apply("scale_double", sums.astype(INT64), ratios.view(np.int64))
        elif self.is_wide:
            steps = requantize.rescale_wide(sums, ratios)
        else:
            steps = requantize.rescale(sums.astype(INT32), ratios)
        return requantize.finish(steps, self.output, self.activation)


def with_default_ranges(model: Model) -> Model:
    """The model whose reference defines the default mode: its hybrid layers are asymmetric."""

    def is_hybrid(layer: Layer) -> bool:
        may_be = hasattr(layer.operator, "weighting") and hasattr(layer.operator, ASYMMETRIC)
        return may_be and layer.input(0).dtype.kind == "f" and layer.input(1).dtype.kind != "f"

    layers = [layer for graph in model.graphs for layer in graph.walk()]
    if not any(map(is_hybrid, layers)):
        return model
    tensors = [tensor for layer in layers for tensor in layer.given_inputs + layer.outputs]
    bare = replace(model, content=None, bundle=None, compiled=None)
    model = copy.deepcopy(bare, {id(each): each for each in tensors})
    for layer in filter(is_hybrid, (layer for graph in model.graphs for layer in graph.walk())):
        setattr(layer.operator, ASYMMETRIC, True)
    return model


def _digits(x: View, zero: int) -> list[tuple[Value, int, int]]:
    """(digit, its zero, shift) with x - zero = sum((digit - its zero) << shift), as int8."""
    if x.dtype != INT16:
        return [(x, zero, 0)]
    return [(x >> 8, zero >> 8, 8), ((x & 255) - 128, (zero & 255) - 128, 0)]


def _parts(
    build: Builder, x: View, weights: View, most_products: int
) -> Iterator[tuple[View, View]]:
    """Splits the input channels so that no sum has more than `most_products` terms."""
    if weights.rank == 3:
        yield x, weights
        return
    depth, step = weights.shape[-1], most_products // math.prod(weights.shape[-3:-1])
    if not step:
        raise Unsupported("its kernel has too many taps for exact integer sums")
    grouped = build.reshape(x, (*x.shape[:3], x.shape[3] // depth, depth))
    for start in range(0, depth, step):
        part = grouped[..., start : start + step]
        channels = part.shape[3] * part.shape[4]
        yield build.reshape(part, (*x.shape[:3], channels)), weights[..., start : start + step]


def integer_sums(
    build: Builder, kernel: Kernel, x: View, weights: View, input_zero: int, weight_zero: int
) -> Value:
    """Exact sums for operands that the 8-bit kernels do not take as they are.

    An int16 goes in as two bytes. Weights that are not constant go through float32, which is exact
    while sums stay within 2^24.
    """
    terms: list[tuple[View, int]] = []
    if weights.data is not None and weights.dtype != INT16:
        offset = 128 if x.dtype == INT16 and build.byte == UINT8 else 0
        for digit, zero, shift in _digits(x, input_zero):
            stored = build.store(digit + offset, build.byte) if x.dtype == INT16 else x
            zeros = {"input_zero": zero + offset, "weight_zero": weight_zero}
            parts = _parts(build, stored, weights, 2**31 // 255**2)
            terms += [(kernel(*part, INT32, **zeros), shift) for part in parts]
    else:
        left, right = (
            [(build.store((digit - zero).astype(FLOAT32)), shift) for digit, zero, shift in digits]
            for digits in (_digits(x, input_zero), _digits(weights, weight_zero))
        )
        for a, first in left:
            for b, second in right:
                parts = _parts(build, a, b, 2**24 // 255**2)
                terms += [(kernel(*part, FLOAT32), first + second) for part in parts]
    lane = INT64 if x.dtype == INT16 else INT32
    return reduce(add, [t.astype(lane) << shift if shift else t.astype(lane) for t, shift in terms])
