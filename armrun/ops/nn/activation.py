"""Activation functions as layers."""

import math
from functools import partial
from typing import Any, ClassVar

import numpy as np

from armrun.graph import Array, Layer, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import Value, View, apply, where
from armrun.ops import check
from armrun.ops.base import Parameter, operator, variant
from armrun.ops.elementwise import SCALED, Binary, Unary, define, precisely
from armrun.quant import requantize, rounding
from armrun.quant.fixed_point import clip
from armrun.quant.rounding import away, high_multiply, rounding_shift


def _ratio(layer: Layer, factor: float = 1.0) -> float:
    return layer.input().scale * float(np.float32(factor)) / layer.output.scale


@operator("RELU")
class Relu(Unary):
    bounds: ClassVar[tuple[float, float]] = (0.0, math.inf)

    def plain(self, x: Array) -> Array:
        return np.clip(x, *self.bounds)

    def expression(self, x: Value) -> Value:
        return x.clamp(*self.bounds)

    def quantized(self, layer: Layer, x: Array) -> Array:
        low, high = away(np.array(self.bounds, np.float32) / np.float32(layer.output.scale))
        return np.clip(rounding.rescale(x, _ratio(layer)), low, high)


variant(Relu, "RELU6", bounds=(0.0, 6.0))
variant(Relu, "RELU_N1_TO_1", bounds=(-1.0, 1.0))
variant(Relu, "RELU_0_TO_1", bounds=(0.0, 1.0))


@operator("LEAKY_RELU", "LeakyReluOptions")
class LeakyRelu(Unary):
    alpha: float = 0.2

    def plain(self, x: Array) -> Array:
        return np.where(x > 0, x, x * np.float32(self.alpha))

    def expression(self, x: Value) -> Value:
        return apply("prelu", x, self.alpha)

    def quantized(self, layer: Layer, x: Array) -> Array:
        leak = rounding.rescale(x, _ratio(layer, self.alpha))
        return np.where(x >= 0, rounding.rescale(x, _ratio(layer)), leak)


@operator("PRELU")
class Prelu(Binary):
    scaled_types = SCALED
    expression = staticmethod(partial(apply, "prelu"))

    def check_operands(self, x: Tensor, *others: Tensor) -> None:
        check.dtype(others[0], *[x.dtype] + [np.int8] * (x.dtype == np.int16))

    def parameters(self, *inputs: Tensor) -> dict[str, Parameter]:
        return {"alpha": Parameter(inputs[0].shape[-1:], role="slope")}

    def reference(self, layer: Layer, x: Array, alpha: Array) -> Array:
        return self.compute(layer, x, alpha)

    def plain(self, x: Array, alpha: Array) -> Array:
        return np.where(x >= 0, x, x * alpha)

    def quantized(self, layer: Layer, x: Array, alpha: Array) -> Array:
        leak = rounding.rescale(x * alpha, _ratio(layer, layer.input(1).scale))
        return np.where(x >= 0, rounding.rescale(x, _ratio(layer)), leak)

    def lower_quantized(self, build: Builder, layer: Layer, a: View, b: View) -> Value:
        x, alpha = map(requantize.centred, (a, b), layer.given_inputs)
        leak = requantize.rescale(x * alpha, _ratio(layer, layer.input(1).scale))
        steps = where(x < 0, leak, requantize.rescale(x, _ratio(layer)))
        return requantize.finish(steps, layer.output)


@operator("HARD_SWISH", "HardSwishOptions")
class HardSwish(Unary):
    expression = staticmethod(partial(apply, "hard_swish"))

    def plain(self, x: Array) -> Array:
        return x * np.clip(x + 3, 0, 6) / 6

    def quantized(self, layer: Layer, x: Array) -> Array:
        """In 16-bit fixed point: a ramp from -1 to 1, moved to [0, 1], times the scaled input."""
        fine = np.float32(layer.input().scale) / np.float32(128)
        output, output_exponent = _short(fine / np.float32(layer.output.scale))
        if layer.output.dtype == np.int16 or output_exponent > 0:  # TFLite has no such kernel
            return super().quantized(layer, x)
        slope, exponent = _short(fine / np.float32(3 / 32768))
        x = x << 7
        if exponent > 0:
            ramp = clip(2 * high_multiply(clip(x << (exponent - 1), 16), slope, 16), 16)
        else:
            ramp = rounding_shift(high_multiply(x, slope, 16), -exponent)
        product = ((ramp + 32768) >> 1) * high_multiply(x, output, 16)
        return rounding_shift(np.sign(product) * (np.abs(product) >> 15), -output_exponent)


def _short(real: Any) -> tuple[Array, Array]:
    multiplier, exponent = rounding.split_multiplier(real)
    return rounding.short_multiplier(multiplier), exponent


@operator("GELU", "GeluOptions")
class Gelu(Unary):
    approximate: bool = False

    interpolates = True

    def plain(self, x: Array) -> Array:
        if self.approximate:
            return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
        tails = np.frompyfunc(math.erfc, 1, 1)(x * -math.sqrt(0.5))
        return 0.5 * x * np.asarray(tails, np.float32)

    def expression(self, x: Value) -> Value:
        if self.approximate:  # (1 + tanh(u)) / 2 = logistic(2u)
            gain = 2 * math.sqrt(2 / math.pi)
            return x * apply("logistic", x * (x * x * (0.044715 * gain) + gain))
        return x * (apply("erf", x * math.sqrt(0.5)) * 0.5 + 0.5)


def _logistic_of_size(x: Array, scale: float, bits: int, top: int) -> tuple[Array, Array]:
    """int16 values in units of 1/12288, and the line between the knots at their size >> bits."""
    power = math.log2(scale) + 12
    if abs(power - round(power)) < 1e-3 and 0 <= round(power) <= 9 - bits:
        x = x * (3 << round(power))
    else:
        shift = next((n for n in range(31) if scale * 12288 * 2**n > 16383.5), 31)
        multiplier = min(int(scale * 12288 * 2**shift), 2**31)
        x = rounding.wrap(x * multiplier + (1 << shift >> 1)) >> shift
    # 256 samples at steps of 1/24, each moved by half of the next chord's error, as in TFLite.
    fine = 65536 / (1 + np.exp(-np.arange(511) / 48))
    left, middle, right = fine[:-1:2], fine[1::2], fine[2::2]
    knots = np.append(away(left + (middle - (left + right) / 2) / 2), 65535).astype(np.int64)
    index, part = np.divmod(np.abs(x), 1 << bits)
    low, high = knots[index.clip(0, 254)], knots[index.clip(0, 254) + 1]
    return x, np.where(index < 255, (low << bits) + part * (high - low), top)


def _is_fixed_point(layer: Layer) -> bool:
    """Whether it is int16 with the output scale that TFLite's table assumes."""
    output = layer.output
    return output.dtype == np.int16 and abs(math.log2(output.scale) + 15) < 1e-3


@operator("LOGISTIC")
class Logistic(Unary):
    expression = staticmethod(partial(apply, "logistic"))

    def plain(self, x: Array) -> Array:
        return 1 / (1 + precisely(np.exp, -x))

    def quantized(self, layer: Layer, x: Array) -> Array:
        if not _is_fixed_point(layer):
            return super().quantized(layer, x)
        x, y = _logistic_of_size(x, layer.input().scale, 9, 0x7FFF << 10)
        return np.where(x >= 0, y + 512, (1 << 25) - y + 511) >> 10


@operator("TANH")
class Tanh(Unary):
    plain = staticmethod(partial(precisely, np.tanh))
    expression = staticmethod(partial(apply, "tanh"))

    def quantized(self, layer: Layer, x: Array) -> Array:
        if not _is_fixed_point(layer):
            return super().quantized(layer, x)
        x, y = _logistic_of_size(x, layer.input().scale, 8, 0xFFFF << 8)
        return np.where(x >= 0, y - (1 << 23) + 128, (1 << 23) - y + 127) >> 8


def _elu(x: Array) -> Array:
    return np.where(x < 0, precisely(np.expm1, x), x)


define(Unary, "ELU", None, _elu, lambda x: where(x < 0, apply("exp", x) - 1, x))
