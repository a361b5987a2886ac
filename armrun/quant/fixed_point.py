"""The fixed-point functions of TFLite's integer kernels, in NumPy. Values travel as int64.

A word has `bits` bits, 16 or 32. With k integer bits it has bits - 1 - k fraction bits.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from armrun.graph import Array
from armrun.quant.rounding import away, high_multiply, rounding_shift

# e^(-2^j) for j from -2 to 4, with 31 fraction bits.
POWERS_OF_E = (1672461947, 1302514674, 790015084, 290630308, 39332535, 720401, 242)
# Newton's first guess at 1 / d is 48/17 - 32/17 * d. These have 29 fraction bits.
GUESS_OFFSET, GUESS_SLOPE = 1515870810, -1010580540
# These have 31 fraction bits.
ROOT_HALF, FOURTH_ROOT_HALF, LOG_2 = 1518500250, 1805811301, 1488522236
LOGARITHM_TERMS = (117049297, 127690142, 1057819769, 638450708)


def clip(x: Any, bits: int) -> Array:
    return np.clip(x, -(1 << (bits - 1)), (1 << (bits - 1)) - 1)


def bit_length(x: Array) -> Array:
    return np.frexp(x.astype(np.float64))[1].astype(np.int64)


def exponential(a: Array, integer_bits: int, bits: int = 32) -> Array:
    """e^a for a <= 0, with no integer bits: a series about -1/8, times a factor per high bit."""
    times, word = partial(high_multiply, bits=bits), partial(rounding_shift, count=32 - bits)
    fraction_bits = bits - 1 - integer_bits
    quarter = 1 << (fraction_bits - 2)
    rest = (a & (quarter - 1)) - quarter
    x = clip(rest << integer_bits, bits) + (1 << (bits - 4))
    square = times(x, x)
    high_terms = rounding_shift(times(square, square), 2) + times(square, x)
    series = x + rounding_shift(times(high_terms, word(715827883)) + square, 1)
    result = clip(word(1895147668) + times(word(1895147668), series), bits)
    for power, factor in zip(range(-2, integer_bits), POWERS_OF_E):
        is_set = (rest - a) >> (fraction_bits + power) & 1
        result = np.where(is_set, times(result, word(factor)), result)
    result = np.where(a < -32 << fraction_bits, 0, result)
    return np.where(a == 0, (1 << (bits - 1)) - 1, result)


def _newton(a: Array, bits: int) -> Array:
    """2 / (1 + a) for a in [0, 1), with two integer bits."""
    times, word = partial(high_multiply, bits=bits), partial(rounding_shift, count=32 - bits)
    half = (a + (1 << (bits - 1))) >> 1
    x = word(GUESS_OFFSET) + times(half, word(GUESS_SLOPE))
    for _ in range(3):
        x = x + clip(4 * times(x, (1 << (bits - 3)) - times(half, x)), bits)
    return x


def reciprocal(a: Array, bits: int = 32) -> Array:
    """1 / (1 + a) for a in [0, 1)."""
    return clip(2 * _newton(a, bits), bits)


def logarithm(x: Array) -> Array:
    """ln x for x >= 1, from 12 integer bits to 5.

    x = r * 2^p, with r near 2^(-1/4) and p an odd multiple of 1/4. A ratio of polynomials does r.
    """
    times, zeros = high_multiply, 32 - bit_length(x)
    other_zeros = 31 - bit_length(times(x, ROOT_HALF))
    r = clip(np.minimum(2 * times(x << (zeros - 1), ROOT_HALF), x << other_zeros), 32)
    power = np.maximum(((12 - zeros) << 25) + (1 << 23), ((12 - other_zeros) << 25) - (1 << 23))
    mean, q = (r + FOURTH_ROOT_HALF + 1) >> 1, 2 * (r - FOURTH_ROOT_HALF)
    square, (cubic, quadratic, fixed, linear) = times(q, q), LOGARITHM_TERMS
    above = times(q, r) + times(times(q, square), cubic)
    below = times(mean, fixed + q + times(quadratic, square)) + times(linear, q)
    return 2 * (times(power, LOG_2) + times(rounding_shift(above, 6), reciprocal(below)))


def logistic(a: Array) -> Array:
    """Of 16-bit values with three integer bits."""
    positive = reciprocal(exponential(-np.abs(a), 3, 16), 16)
    return np.where(a == 0, 16384, np.where(a > 0, positive, 32767 - positive))


def tanh(a: Array, integer_bits: int) -> Array:
    """Of 16-bit values."""
    doubled = _newton(exponential(-np.abs(a), integer_bits + 1, 16), 16)
    return np.sign(a) * clip(4 * (doubled - 8192), 16)


def inverse_square_root(value: Array) -> tuple[Array, Array]:
    """1 / sqrt(value) as a multiplier and an exponent for `fixed_multiply`."""
    pairs = (bit_length(np.maximum(value, 2)) - 28) >> 1
    normal = np.where(pairs > 0, value >> 2 * np.abs(pairs), value << 2 * np.abs(pairs))
    half, x = rounding_shift(normal >> 1, 1), np.full_like(value, 1 << 28)
    for _ in range(5):
        cube = clip(64 * high_multiply(high_multiply(x, x), x), 32)
        x = clip(8 * (high_multiply(3 << 27, x) - high_multiply(half, cube)), 32)
    count = 11 + pairs
    multiplier = high_multiply(x, ROOT_HALF) << np.maximum(-count, 0)
    return np.where(value > 1, multiplier, 2**31 - 1), np.where(value > 1, -count.clip(0), 0)


def interpolated(function: Callable[[Array], Array], low: float, high: float, gain: float) -> Array:
    """gain * function for all 65,536 int16 inputs, which stand for `low` to `high`.

    TFLite joins 513 points by lines, and moves each point by half of the next midpoint's error.
    """
    step = (high - low) / 512
    points = low + np.arange(513) * step
    values, middles = function(points) * gain, away(function(points[:-1] + step / 2) * gain)
    rounded = away(values)
    rounded[:-1] -= away((away((values[1:] + rounded[:-1]) / 2) - middles) / 2)
    knots = clip(rounded, 16).astype(np.int64)
    lines = knots[:-1, None] + ((np.diff(knots)[:, None] * np.arange(128) + 64) >> 7)
    return lines.reshape(-1)
