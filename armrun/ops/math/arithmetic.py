"""Arithmetic on two broadcast tensors."""

import math
from functools import partial, reduce
from operator import mul, truediv
from typing import Any, ClassVar

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.primitives import Mix
from armrun.ir.values import FLOAT32, INT64, Value, View, apply, table, where
from armrun.ops import check
from armrun.ops.base import Operator, activation_option, operator, variant
from armrun.ops.elementwise import FLOATS, INTEGERS, SCALED, Binary, define
from armrun.ops.math.conversion import complex_from_parts, complex_parts
from armrun.quant import requantize, rounding
from armrun.quant.fixed_point import bit_length, reciprocal
from armrun.quant.requantize import centred, finish
from armrun.quant.rounding import FINITE


def _scales(layer: Layer) -> tuple[float, float, float]:
    return layer.input(0).scale, layer.input(1).scale, layer.output.scale


def _centred_inputs(layer: Layer, a: View, b: View) -> tuple[Value, Value]:
    return centred(a, layer.input(0)), centred(b, layer.input(1))


class Activated(Binary):
    """An operator whose result goes through a fused activation."""

    plain_types = FLOATS + INTEGERS
    scaled_types = SCALED
    activation: str

    def shapes(self, layer: Layer, *inputs: Tensor) -> Shape:
        shape = super().shapes(layer, *inputs)
        if self.activation != "none":
            require(layer.output.dtype.kind != "c", "complex numbers take no fused activation")
            rounding.activation_range(self.activation, layer.output)
        return shape

    def reference(self, layer: Layer, a: Array, b: Array) -> Array:
        result = self.compute(layer, a, b)
        if self.activation == "none":
            return result
        return rounding.activate(result, self.activation, layer.output)

    def lower(self, build: Builder, layer: Layer, a: View, b: View) -> Value:
        result = super().lower(build, layer, a, b)
        if self.activation == "none" or self.is_quantized(layer):
            return result
        if a.dtype != a.lane:  # it wraps before it is clamped
            result = build.store(result, a.dtype)
        return result.clamp(*rounding.activation_range(self.activation, layer.output))


class Aligned(Binary):
    """Quantized inputs move left for headroom and go to a common scale, where they are combined."""

    headroom: ClassVar[dict[int, int]]  # in bits, by the bytes of a value
    degree: ClassVar[int] = 1  # of the common scale in the result's

    def _ratios(self, layer: Layer) -> tuple[int, float, float, float]:
        first, second, output = _scales(layer)
        left, common = self.headroom[layer.output.dtype.itemsize], 2 * max(first, second)
        return left, first / common, second / common, (common / 2**left) ** self.degree / output

    def quantized(self, layer: Layer, a: Array, b: Array) -> Array:
        left, first, second, last = self._ratios(layer)
        a, b = rounding.rescale(a << left, first), rounding.rescale(b << left, second)
        return rounding.rescale(self.plain(a, b), last)

    def lower_quantized(self, build: Builder, layer: Layer, a: View, b: View) -> Value:
        left, first, second, last = self._ratios(layer)
        x, y = _centred_inputs(layer, a, b)
        x, y = requantize.rescale(x << left, first), requantize.rescale(y << left, second)
        steps = requantize.rescale(self.expression(x, y), last)
        return finish(steps, layer.output, getattr(self, "activation", "none"))


@operator("ADD", "AddOptions")
class Add(Activated, Aligned):
    activation: str = activation_option()
    pot_scale_int16: bool = True  # whether power-of-two scales mean plain shifts

    sign: ClassVar[int] = 1
    headroom = {1: 20, 2: 15}

    def plain(self, a: Any, b: Any) -> Any:
        return a + b if self.sign > 0 else a - b

    expression = plain

    def _shifts(self, layer: Layer) -> list[int] | None:
        """How far each int16 input moves right, if shifts alone are to align them."""
        if layer.output.dtype != np.int16 or not self.pot_scale_int16:
            return None
        powers = [math.log2(scale) for scale in _scales(layer)]
        if any(abs(power - round(power)) >= 1e-3 for power in powers):
            return None
        shifts = [round(powers[2]) - round(power) for power in powers[:2]]
        return shifts if min(shifts) == 0 and max(shifts) < 31 else None

    def quantized(self, layer: Layer, a: Array, b: Array) -> Array:
        if shifts := self._shifts(layer):
            return self.plain(*map(rounding.rounding_shift, (a, b), shifts))
        return super().quantized(layer, a, b)

    def lower_quantized(self, build: Builder, layer: Layer, a: View, b: View) -> Value:
        if a.dtype.itemsize == 1 and not build.exact and (mix := self._mix(layer)):
            return build.blend(mix, a, b)
        if shifts := self._shifts(layer):
            x, y = map(partial(apply, "rounding_shift"), _centred_inputs(layer, a, b), shifts)
            return finish(self.expression(x, y), layer.output, self.activation)
        return super().lower_quantized(build, layer, a, b)

    def _mix(self, layer: Layer) -> Mix | None:
        """One shift, with multipliers of 21 bits. None if too few would be fraction bits."""
        *scales, output = _scales(layer)
        if max(scales) >= 256 * output:
            return None
        ratios = [float(np.float32(scale / output)) for scale in scales]
        # The output's zero point is added before the shift. Past 22 bits it could overflow.
        shift = min(21 - math.frexp(max(ratios))[1], 22)
        first, second = round(ratios[0] * 2**shift), self.sign * round(ratios[1] * 2**shift)
        bias = (2 * layer.output.zero_point + 1) << (shift - 1)
        bias -= first * layer.input(0).zero_point + second * layer.input(1).zero_point
        low, high = rounding.activation_range(self.activation, layer.output)
        return Mix("add", first, second, bias, low, high, shift)


variant(Add, "SUB", "SubOptions", sign=-1)


@operator("MUL", "MulOptions")
class Mul(Activated):
    activation: str = activation_option()

    plain_types = (*Activated.plain_types, np.complex64)
    plain = expression = staticmethod(mul)

    def lower(self, build: Builder, layer: Layer, a: View, b: View) -> Value:
        if a.dtype.kind == "c":
            (p, q), (r, s) = complex_parts(build, a), complex_parts(build, b)
            return complex_from_parts(build, p * r - q * s, p * s + q * r)
        return super().lower(build, layer, a, b)

    def _ratio(self, layer: Layer) -> float:
        first, second, output = _scales(layer)
        return first * second / output

    def quantized(self, layer: Layer, a: Array, b: Array) -> Array:
        return rounding.rescale(a * b, self._ratio(layer))

    def lower_quantized(self, build: Builder, layer: Layer, a: View, b: View) -> Value:
        ratio, output = self._ratio(layer), layer.output
        if a.dtype.itemsize == 1 and not build.exact and ratio < 256:
            first, second = (tensor.zero_point for tensor in layer.given_inputs)
            low, high = rounding.activation_range(self.activation, output)
            mix = Mix("multiply", first, second, output.zero_point, low, high, scale=ratio)
            return build.blend(mix, a, b)
        x, y = _centred_inputs(layer, a, b)
        return finish(requantize.rescale(x * y, ratio), output, self.activation)


def _nonzero(divisor: Array) -> Array:
    require(divisor.dtype.kind == "f" or divisor.all(), "it divides an integer by zero")
    return divisor


@operator("DIV", "DivOptions")
class Div(Activated):
    """Quantized, it multiplies by the divisor's reciprocal, with both normalised to 32 bits."""

    activation: str = activation_option()

    takes_every_value = False
    expression = staticmethod(truediv)

    def plain(self, a: Array, b: Array) -> Array:
        return a / b if a.dtype.kind == "f" else (a - np.fmod(a, _nonzero(b))) // b

    def _multiplier(self, layer: Layer) -> tuple[Array, Array]:
        first, second, output = _scales(layer)
        return rounding.split_multiplier(first / (second * output))

    def quantized(self, layer: Layer, a: Array, b: Array) -> Array:
        a, b = a * np.sign(_nonzero(b)), np.abs(b)
        multiplier, exponent = self._multiplier(layer)
        headroom = 31 - bit_length(np.where(a < 0, ~a, a))
        quotient = rounding.high_multiply(a << headroom, _reciprocal(b))
        shift = np.clip(bit_length(b) - 1 + headroom - exponent, 0, 32)
        return rounding.rounding_shift(rounding.high_multiply(quotient, multiplier), shift)

    def lower_quantized(self, build: Builder, layer: Layer, a: View, b: View) -> Value:
        x, y = _centred_inputs(layer, a, b)
        sign, y = abs(y) / y, abs(y)  # a divisor of zero fails the run
        multiplier, exponent = self._multiplier(layer)
        divisors = np.arange(256**a.dtype.itemsize, dtype=np.int64).clip(1)
        inverse = table(_reciprocal(divisors).astype(np.int32), y)
        if b.size < layer.output.size:  # once for each divisor, and not for each quotient
            sign, inverse = build.store(sign), build.store(inverse)
        x = x * sign
        headroom = apply("leading_zeros", x ^ (x >> 31)) - 1
        quotient = apply("high_multiply", x << headroom, inverse)
        shift = (31 - exponent) - apply("leading_zeros", y) + headroom
        scaled = apply("high_multiply", quotient, multiplier).astype(INT64)
        steps = apply("rounding_shift", scaled, shift.clamp(0, 32))
        return finish(steps, layer.output, self.activation)


def _reciprocal(x: Array) -> Array:
    """1 / x for x > 0, moved left until it is above a half."""
    return reciprocal((x << (32 - bit_length(x))) - 2**31)


@operator("SQUARED_DIFFERENCE", "SquaredDifferenceOptions")
class SquaredDifference(Aligned):
    plain_types = (*FLOATS, np.int32)
    scaled_types = SCALED
    degree, headroom = 2, {1: 7, 2: 0}  # as much as the square leaves

    def plain(self, a: Array, b: Array) -> Array:
        return np.square(a - b)

    def expression(self, a: Value, b: Value) -> Value:
        difference = a - b
        return difference * difference


@operator("POW", "PowOptions")
class Pow(Binary):
    plain_types = (*FLOATS, np.int32)

    def plain(self, a: Array, b: Array) -> Array:
        require(b.dtype.kind == "f" or (b >= 0).all(), "an integer has a negative exponent")
        power = np.power(a, b)
        if a.dtype.kind == "f" and b.size == 1:  # LiteRT multiplies these out, and stays finite
            return np.where((b > 1) & (b == np.floor(b)), np.clip(power, *FINITE), power)
        return power

    def expression(self, a: Value, b: View) -> Value:
        if a.lane != FLOAT32:
            result: Any = 1 / (b >= 0)  # a negative exponent fails the run
            for bit in range(31):
                result, a = result * where(b & (1 << bit), a, 1), a * a
            return result
        exponent = b.data.item() if b.data is not None and b.size == 1 and b.rank <= a.rank else 0
        if exponent in (1, 2, 3, 4):
            power = reduce(Value.__mul__, [a] * int(exponent))
            return power.clamp(*FINITE) if exponent > 1 else power
        power = apply("power", a, b)
        if b.size != 1:
            return power
        return where((b > 1) & (b <= apply("floor", b)), power.clamp(*FINITE), power)


def _floor_divide(a: Array, b: Array) -> Array:
    return np.floor(a.astype(np.float64) / b) if a.dtype.kind == "f" else a // _nonzero(b)


def _truncation(a: Value, b: Value) -> tuple[Value, Value]:
    """C's remainder, and 1 where C's quotient lies above the floor."""
    rest = apply("remainder", a, b)
    return rest, apply("not_equal", rest, 0) & ((rest < 0) ^ (b < 0))


def _lower_floor_divide(a: Value, b: Value) -> Value:
    rest, above = _truncation(a, b)
    quotient = a / b
    if a.lane != FLOAT32:
        return quotient - above
    # The floor of a float32 quotient is one too high when the division rounds up to a whole number.
    whole = apply("round_even", (a - rest) / b) - above.astype(FLOAT32)
    is_small = (abs(quotient) < 2.0**22) & (abs(b) < math.inf)
    return where(is_small, whole, apply("floor", quotient))


def _lower_floor_mod(a: Value, b: Value) -> Value:
    rest, above = _truncation(a, b)
    return where(above, rest + b, rest)


def _extreme(a: Array, b: Array, wins: np.ufunc, either: np.ufunc) -> Array:
    """LiteRT takes b unless a wins, which NaN never does. Beside one number, XNNPACK keeps NaN."""
    return either(a, b) if 1 in (a.size, b.size) else np.where(wins(a, b), a, b)


def _lower_extreme(a: Value, b: Value, name: str) -> Value:
    if a.lane != FLOAT32 or 1 in (a.size, b.size):
        return apply(name, a, b)
    return where(a > b if name == "maximum" else a < b, a, b)


_numeric = partial(define, Binary, plain_types=FLOATS + INTEGERS)
_raw = partial(_numeric, keeps_quantization=True)
_real = partial(define, Binary, plain_types=(*FLOATS, np.float64))
_bitwise = partial(define, Binary, plain_types=INTEGERS)

for _name, _wins in ("maximum", np.greater), ("minimum", np.less):
    _plain = partial(_extreme, wins=_wins, either=getattr(np, _name))
    _raw(_name.upper(), "MaximumMinimumOptions", _plain, partial(_lower_extreme, name=_name))
_numeric("FLOOR_DIV", "FloorDivOptions", _floor_divide, _lower_floor_divide)
_numeric("FLOOR_MOD", "FloorModOptions", lambda a, b: np.mod(a, _nonzero(b)), _lower_floor_mod)
_real("ATAN2", "ATan2Options", np.arctan2, partial(apply, "atan2"))
_bitwise("BITWISE_XOR", "BitwiseXorOptions", np.bitwise_xor, partial(apply, "xor"))
_bitwise(
    "RIGHT_SHIFT",
    "RightShiftOptions",
    lambda a, b: a >> np.clip(b, 0, 8 * a.itemsize - 1),
    lambda a, b: a >> b.clamp(0, 8 * a.dtype.itemsize - 1),
)


@operator("ADD_N", "AddNOptions")
class AddN(Operator):
    def shapes(self, layer: Layer, first: Tensor, *others: Tensor) -> Shape:
        check.dtype(first, np.float32, np.int32)
        for tensor in others:
            check.shape(tensor, first.shape, first.dtype)
        return first.shape

    def reference(self, layer: Layer, *terms: Array) -> Array:
        total = reduce(np.add, terms)
        return np.clip(total, *FINITE) if total.dtype.kind == "f" else total

    def lower(self, build: Builder, layer: Layer, *terms: View) -> Value:
        total: Value = terms[0]
        for start in range(1, len(terms), 3):  # a step reads only a few views
            total = build.store(sum(terms[start : start + 3], total))
        return total.clamp(*FINITE) if total.lane == FLOAT32 else total
