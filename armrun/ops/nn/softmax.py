"""Softmax and the other normalisations along the last axis.

The integer softmaxes equal TFLite's reference kernels in both modes.
"""

from functools import cache

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.primitives import Geometry
from armrun.ir.values import FLOAT32, INT8, INT16, INT32, INT64, UINT8, Value, View, apply, table
from armrun.ops import check
from armrun.ops.base import Operator, activation_option, operator
from armrun.quant import fixed_point, requantize, rounding

LEAST_LENGTH = 1e-6


def scaled_gaps(gaps: Array, scale: float) -> tuple[Array, Array]:
    """Distances below a row's peak as negative reals with 26 fraction bits, and which ones fit."""
    require(scale >= 0, "its beta and its input's scale must not be negative")
    multiplier, exponent = rounding.split_multiplier(min(scale * 2.0**24, (2**31 - 1) / 4))
    exponent = exponent + 2
    fits = gaps <= (31 << 26) >> max(int(exponent), 0)
    return rounding.fixed_multiply(-gaps * fits, multiplier, exponent), fits


def byte_exponentials(gaps: Array, scale: float) -> Array:
    """e^(-scale * gap), with 31 fraction bits."""
    scaled, fits = scaled_gaps(gaps, scale)
    return fixed_point.exponential(scaled, 5) * fits


@cache
def short_tables() -> tuple[Array, Array]:
    """e^x from -10 to 0, and 1 / (1 + x) from 0 to 1, for every int16."""
    unit, tenth = (float(np.float32(span) / np.float32(65535)) for span in (1, 10))
    gain = 65536 / (2 * unit * 65535)
    exponentials = fixed_point.interpolated(np.exp, -65535 * tenth, 0, gain)
    return exponentials, fixed_point.interpolated(lambda x: 1 / (1 + x), 0, 65535 * unit, gain)


def lower_total(build: Builder, terms: Value, bits: int) -> tuple[Value, Value]:
    """Each row's sum of terms of up to 2^bits, as 2^power * (1 + fraction / 2^31)."""
    lane = INT32 if terms.shape[-1] << bits < 1 << 31 else INT64
    total = build.reduce("sum", terms.astype(lane), -1, keepdims=True)
    zeros, width = apply("leading_zeros", total), 8 * lane.itemsize
    raised = total << zeros if lane == INT32 else (total << zeros) >> 32
    return (width - 1 - zeros).astype(INT32), raised.astype(INT32) & (2**31 - 1)


def check_rows(x: Tensor, *types: object) -> Shape:
    if check.dtype(x, *types) != FLOAT32:
        check.scale(x)
    require(x.rank and x.shape[-1], f"its input {x} must have a last axis that is not empty")
    return x.shape


@operator("SOFTMAX", "SoftmaxOptions")
class Softmax(Operator):
    """Normalised exponentials along the last axis.

    From bytes, the output's range spans 0 to 1. From int16, its scale is 1/32768.
    """

    beta: float = 1.0

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        return check_rows(x, FLOAT32, INT8, UINT8, INT16)

    def gain(self, layer: Layer) -> float:
        """What takes an integer input's steps to exponents."""
        scale, beta = layer.input().scales[0], np.float32(self.beta)
        if layer.input().dtype == INT16:
            return float(scale * beta) / (10 / 65535)
        return float(scale) * float(beta)

    def reference(self, layer: Layer, x: Array) -> Array:
        if x.dtype == FLOAT32:
            exponents = self.beta * x.astype(float)
            weights = np.exp(exponents - exponents.max(-1, keepdims=True))
            return (weights / weights.sum(-1, keepdims=True)).astype(FLOAT32)
        gaps = x.max(-1, keepdims=True) - x.astype(np.int64)
        if x.dtype == INT16:
            return self._reference_short(gaps, self.gain(layer))
        weights = byte_exponentials(gaps, self.gain(layer))
        total = rounding.rounding_shift(weights, 12).sum(-1, keepdims=True)
        power = fixed_point.bit_length(total) - 1
        inverse = fixed_point.reciprocal(np.ldexp(total, 31 - power).astype(np.int64) - 2**31)
        dtype = layer.output.dtype
        shares = rounding.high_multiply(inverse, weights)
        steps = rounding.rounding_shift(shares, power + 12 - 8 * dtype.itemsize)
        return rounding.saturate(steps + np.iinfo(dtype).min, dtype)

    def _reference_short(self, gaps: Array, gain: float) -> Array:
        exponentials, reciprocals = short_tables()
        weights = exponentials[np.clip(rounding.rescale(-gaps, gain) + 65535, 0, 65535)]
        total = weights.sum(-1, keepdims=True)
        power = fixed_point.bit_length(total) - 1
        mantissa = rounding.rounding_shift(total << 16, power)
        inverse = reciprocals[np.minimum(mantissa - 65536, 65535)]
        return rounding.saturate(rounding.rounding_shift(weights * inverse, power), INT16)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        if x.dtype == FLOAT32:
            return build.softmax(x, self.beta)
        peak = build.reduce("max", x, -1, keepdims=True)
        if x.dtype == INT16:
            return self._lower_short(build, requantize.rescale(x - peak, self.gain(layer)))
        weights = byte_exponentials(np.arange(256), self.gain(layer))
        terms = table(rounding.rounding_shift(weights, 12).astype(INT32), peak - x)
        power, fraction = lower_total(build, terms, 19)
        inverse = build.store(requantize.reciprocal(fraction))
        shares = apply("high_multiply", inverse, table(weights.astype(INT32), peak - x))
        # The last bit is shifted out on its own, because the whole count can pass 31.
        limits = np.iinfo(layer.output.dtype)
        steps = ((shares >> apply("minimum", power + (11 - limits.bits), 31)) + 1) >> 1
        return apply("minimum", steps + limits.min, limits.max)

    def _lower_short(self, build: Builder, exponents: Value) -> Value:
        exponentials, reciprocals = (entries.astype(INT16) for entries in short_tables())
        weights = build.store(table(exponentials, exponents + 65535))
        power, fraction = lower_total(build, weights, 15)
        inverse = build.store(table(reciprocals, apply("rounding_shift", fraction, 15)))
        shares = apply("rounding_shift", weights * inverse, apply("minimum", power, 31))
        return apply("minimum", shares, 32767)


@operator("LOG_SOFTMAX", "LogSoftmaxOptions")
class LogSoftmax(Operator):
    """The logarithm of SOFTMAX. An 8-bit output has the scale 1/16, with 0 at the top."""

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        return check_rows(x, FLOAT32, INT8, UINT8)

    def reference(self, layer: Layer, x: Array) -> Array:
        if x.dtype == FLOAT32:
            below = x.astype(float) - x.max(-1, keepdims=True)
            return (below - np.log(np.exp(below).sum(-1, keepdims=True))).astype(FLOAT32)
        gaps, scale = x.max(-1, keepdims=True) - x.astype(np.int64), layer.input().scale
        total = rounding.rounding_shift(byte_exponentials(gaps, scale), 12).sum(-1, keepdims=True)
        scaled, fits = scaled_gaps(gaps, scale)
        logarithm = fixed_point.logarithm(np.minimum(total, 2**31 - 1))
        steps = np.where(fits, rounding.rounding_shift(scaled - logarithm, 22), -255)
        return rounding.saturate(steps + np.iinfo(x.dtype).max, x.dtype)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        below = x - build.reduce("max", x, -1, keepdims=True)
        if x.dtype == FLOAT32:
            total = build.reduce("sum", apply("exp", below), -1, keepdims=True)
            return below - build.store(apply("log", total))
        gaps, scale = np.arange(256), layer.input().scale
        terms = rounding.rounding_shift(byte_exponentials(gaps, scale), 12).astype(INT32)
        total = build.reduce("sum", table(terms, -below).astype(INT64), -1, keepdims=True)
        logarithm = build.store(requantize.logarithm(total.clamp(0, 2**31 - 1).astype(INT32)))
        # The output ends at -16, so gaps can stop there, which keeps the difference within int32.
        scaled, fits = scaled_gaps(gaps, scale)
        scaled = np.where(fits, scaled.clip(-16 << 26), -16 << 26).astype(INT32)
        steps = apply("rounding_shift", table(scaled, -below) - logarithm, 22)
        return steps.clamp(-255, 0) + np.iinfo(x.dtype).max


@operator("L2_NORMALIZATION", "L2NormOptions")
class L2Normalization(Operator):
    """Each row over its length. An 8-bit output has the scale 1/128, with 0 in the middle."""

    activation: str = activation_option()

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        require(self.activation == "none", "a fused activation is not supported; make it a layer")
        return check_rows(x, FLOAT32, INT8, UINT8)

    def reference(self, layer: Layer, x: Array) -> Array:
        if x.dtype == FLOAT32:
            length = np.sqrt(np.square(x).sum(-1, float, keepdims=True))
            return (x / np.maximum(length, LEAST_LENGTH)).astype(FLOAT32)
        steps = x.astype(np.int64) - layer.input().zero_point
        multiplier, exponent = fixed_point.inverse_square_root((steps**2).sum(-1, keepdims=True))
        if x.dtype == INT8:
            return rounding.saturate(rounding.fixed_multiply(steps, multiplier, exponent + 7), INT8)
        scaled = rounding.fixed_multiply(128 * steps, multiplier, exponent)
        return rounding.saturate(scaled + 128, UINT8)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        steps = x if x.dtype == FLOAT32 else requantize.centred(x, layer.input())
        squares = build.reduce("sum", steps * steps, -1, keepdims=True)
        if x.dtype == FLOAT32:
            return x / build.store(apply("maximum", apply("sqrt", squares), LEAST_LENGTH))
        multiplier, count = map(build.store, requantize.inverse_square_root(squares))
        # The factor of 128 comes first for uint8. For int8 it shortens the last shift if it can.
        late = apply("minimum", count, 7 if x.dtype == INT8 else 0)
        scaled = apply("high_multiply", steps << (7 - late), multiplier)
        result = apply("rounding_shift", scaled, count - late).clamp(-128, 127)
        return result if x.dtype == INT8 else result + 128


@operator("LOCAL_RESPONSE_NORMALIZATION", "LocalResponseNormalizationOptions")
class LocalResponseNormalization(Operator):
    """x / (bias + alpha * the sum of squares within `radius` channels) ^ beta."""

    radius: int = 5
    bias: float = 1.0
    alpha: float = 1.0
    beta: float = 0.5

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        require(self.radius >= 0, "its radius must not be negative")
        return check_rows(x, FLOAT32)

    def reference(self, layer: Layer, x: Array) -> Array:
        squares, radius = np.square(x).astype(float), self.radius
        near = [squares[..., max(c - radius, 0) : c + radius + 1] for c in range(x.shape[-1])]
        sums = np.stack([each.sum(-1) for each in near], -1)
        return (x * (self.bias + self.alpha * sums) ** -self.beta).astype(FLOAT32)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        channels = x.shape[-1]
        rows, radius = x.size // channels, min(self.radius, channels - 1)
        # With the channels as an image's columns, the pooling kernel's vectors run along pixels.
        columns = build.reshape(x, (1, 1, rows, channels)).moveaxis(3, 2)
        geometry = Geometry((1, 2 * radius + 1), before=(0, radius))
        sums = build.pool("sum", columns * columns, geometry, (1, channels))
        sums = build.reshape(sums.moveaxis(3, 2), x.shape)
        return x * apply("power", sums * self.alpha + self.bias, -self.beta)
