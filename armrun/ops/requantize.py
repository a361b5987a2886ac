"""The roundings of `rounding` as expressions, for lowerings."""

from __future__ import annotations

from typing import Any

import numpy as np

from armrun.compiler.values import FLOAT32, INT32, INT64, Value, apply
from armrun.errors import require
from armrun.graph import Tensor
from armrun.ops.rounding import activation_range, short_multiplier, split_multiplier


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


def rescale_double(x: Value, real: Any) -> Value:
    """x * real in float64, rounded half away from zero, as int64."""
    return apply("scale_double", x.astype(INT64), np.asarray(real, np.float64).view(np.int64))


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
