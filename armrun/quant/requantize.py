"""What `rounding` and `fixed_point` define, as expressions, for lowerings."""

from functools import partial
from typing import Any

import numpy as np

from armrun.errors import require
from armrun.graph import Tensor
from armrun.ir.values import FLOAT32, INT32, INT64, Value, apply, where
from armrun.quant import fixed_point
from armrun.quant.rounding import activation_range, short_multiplier, split_multiplier

_times = partial(apply, "high_multiply")


def fixed_multiply(x: Value, multiplier: Any, exponent: Any) -> Value:
    """int32 x * m * 2^(e - 31) with gemmlowp's two roundings. m and e are NumPy values."""
    if np.any(exponent > 0):
        x = x << np.maximum(exponent, 0)
    x = apply("high_multiply", x, multiplier)
    return apply("rounding_shift", x, np.maximum(-exponent, 0)) if np.any(exponent < 0) else x


def rescale(x: Value, real: Any) -> Value:
    return fixed_multiply(x, *split_multiplier(real))


def rescale_wide(x: Value, real: Any) -> Value:
    multiplier, exponent = split_multiplier(real)
    require(np.all(exponent < 15), "its scales are too far apart for fixed point")
    rounded = x.astype(INT64) * short_multiplier(multiplier) + (1 << (14 - exponent))
    return rounded >> (15 - exponent)


def centred(x: Value, tensor: Tensor) -> Value:
    """Steps from the zero point."""
    return x - tensor.zero_point if tensor.zero_point else x


def finish(steps: Value, output: Tensor, activation: str = "none") -> Value:
    """Adds the output's zero point, and clamps to the activation and to the type."""
    low, high = activation_range(activation, output)
    zero = output.zero_point if output.is_quantized else 0
    return steps.clamp(low - zero, high - zero) + zero if zero else steps.clamp(low, high)


def dequantize(x: Value, tensor: Tensor) -> Value:
    """The real values of a tensor with one scale."""
    if not tensor.is_quantized:
        return x.astype(FLOAT32)
    return centred(x, tensor).astype(FLOAT32) * tensor.scale


def quantize(x: Value, tensor: Tensor) -> Value:
    """Real values as a tensor with one scale stores them."""
    if not tensor.is_quantized:
        return x
    return finish(apply("round_away", x / tensor.scale).astype(INT32), tensor)


def reciprocal(fraction: Value) -> Value:
    half = (fraction >> 1) + (1 << 30)
    x = _times(half, fixed_point.GUESS_SLOPE) + fixed_point.GUESS_OFFSET
    for _ in range(3):
        x = x + (_times(x, (1 << 29) - _times(half, x)) << 2)
    return _doubled(x)


def _doubled(x: Value) -> Value:
    """2 * x for a positive int32, saturated."""
    return x + apply("minimum", x, (2**31 - 1) - x)


def inverse_square_root(value: Value) -> tuple[Value, Value]:
    """A multiplier for `high_multiply`, and a count for `rounding_shift` after it."""
    pairs = (4 - apply("leading_zeros", value)) >> 1
    normal = where(pairs > 0, value >> 2 * pairs, value << -2 * pairs)
    half = apply("rounding_shift", normal >> 1, 1)
    x: Any = 1 << 28
    for _ in range(5):
        x = (_times(x, 3 << 27) - _times(half, _times(_times(x, x), x) << 6)) << 3
    multiplier = _times(x, fixed_point.ROOT_HALF) << apply("maximum", -11 - pairs, 0)
    return where(value > 1, multiplier, 2**31 - 1), apply("maximum", pairs + 11, 0)


def logarithm(x: Value) -> Value:
    zeros = apply("leading_zeros", x)
    other_zeros = apply("leading_zeros", _times(x, fixed_point.ROOT_HALF)) - 1
    first = _doubled(_times(x << (zeros - 1), fixed_point.ROOT_HALF))
    r = where(other_zeros < zeros, apply("minimum", first, x << other_zeros), first)
    power = apply("maximum", 49 - 4 * zeros, 47 - 4 * other_zeros) << 23
    excess = r - fixed_point.FOURTH_ROOT_HALF
    mean, q = ((excess + 1) >> 1) + fixed_point.FOURTH_ROOT_HALF, excess << 1
    square, (cubic, quadratic, fixed, linear) = _times(q, q), fixed_point.LOGARITHM_TERMS
    above = apply("rounding_shift", _times(q, r) + _times(_times(q, square), cubic), 6)
    below = _times(mean, q + fixed + _times(square, quadratic)) + _times(q, linear)
    return (_times(power, fixed_point.LOG_2) + _times(above, reciprocal(below))) << 1
