"""TFLite's integer roundings in NumPy, for references and for tables. Values travel as int64."""

import math
from typing import Any

import numpy as np

from armrun.errors import Error, require
from armrun.graph import Array, Tensor

BOUNDS = {
    "none": (-math.inf, math.inf),
    "relu": (0.0, math.inf),
    "relu_n1_to_1": (-1.0, 1.0),
    "relu6": (0.0, 6.0),
}
# Some of LiteRT's float kernels clamp to this even without an activation.
FINITE = float(np.finfo(np.float32).min), float(np.finfo(np.float32).max)


def away(x: Any) -> Array:
    """Rounds to the nearest whole number, halves away from zero. The type stays."""
    whole = np.trunc(x)
    return whole + np.where(np.abs(x - whole) >= 0.5, np.sign(x), 0).astype(whole.dtype)


def saturate(x: Any, dtype: Any) -> Array:
    """Clamps to an integer type of at most 32 bits and converts. NaN becomes 0."""
    limits = np.iinfo(dtype)
    x = np.asarray(x)
    x = np.nan_to_num(x.astype(np.float64)) if x.dtype.kind == "f" else x.astype(np.int64)
    return np.asarray(np.clip(x, limits.min, limits.max)).astype(dtype)


def wrap(x: Any) -> Array:
    """What a 32-bit register would hold."""
    return np.asarray(x, np.int64).astype(np.int32).astype(np.int64)


def split_multiplier(real: Any) -> tuple[Array, Array]:
    """(m, e) with real = m * 2^(e - 31) and 2^30 <= |m| < 2^31, or (0, 0) for a tiny value."""
    real = np.asarray(real, np.float64)
    require(np.all(np.abs(real) < 2.0**30), "its scales are too far apart for fixed point")
    fraction, exponent = np.frexp(real)
    multiplier = away(fraction * 2.0**31).astype(np.int64)
    carry = multiplier == 1 << 31
    multiplier, exponent = multiplier >> carry, exponent.astype(np.int64) + carry
    return np.where(exponent < -31, 0, multiplier), np.where(exponent < -31, 0, exponent)


def high_multiply(a: Any, b: Any, bits: int = 32) -> Array:
    """The high half of a doubled product, halves rounded up, as NEON's SQRDMULH."""
    product = np.asarray(a, np.int64) * np.asarray(b, np.int64)
    return np.minimum((product + (1 << (bits - 2))) >> (bits - 1), (1 << (bits - 1)) - 1)


def rounding_shift(x: Any, count: Any) -> Array:
    """x / 2^count, halves away from zero."""
    x, count = np.asarray(x, np.int64), np.asarray(count, np.int64)
    return np.sign(x) * ((np.abs(x) + ((1 << count) >> 1)) >> count)


def fixed_multiply(x: Any, multiplier: Any, exponent: Any) -> Array:
    """x * m * 2^(e - 31) with gemmlowp's two roundings."""
    raised = wrap(np.asarray(x, np.int64) << np.maximum(exponent, 0))
    return rounding_shift(high_multiply(raised, multiplier), np.maximum(-exponent, 0))


def rescale(x: Any, real: Any) -> Array:
    """x * real, as most of TFLite's 8-bit reference kernels compute it."""
    return fixed_multiply(x, *split_multiplier(real))


def short_multiplier(multiplier: Any) -> Array:
    """A 32-bit multiplier rounded to 16 bits."""
    return np.minimum((multiplier + (1 << 15)) >> 16, 32767)


def rescale_wide(x: Any, real: Any) -> Array:
    """x * real for 64-bit sums: one rounding, by a 16-bit multiplier."""
    multiplier, exponent = split_multiplier(real)
    require(np.all(exponent < 15), "its scales are too far apart for fixed point")
    return (x * short_multiplier(multiplier) + (1 << (14 - exponent))) >> (15 - exponent)


def bounds(activation: str) -> tuple[float, float]:
    """The clamp that a fused activation means."""
    if activation not in BOUNDS:
        raise Error(f"the fused activation {activation} is not supported; make it a layer")
    return BOUNDS[activation]


def activation_range(activation: str, output: Tensor) -> tuple[Any, Any]:
    """`bounds` in the output's stored values."""
    low, high = bounds(activation)
    if output.dtype.kind == "f":
        return low, high
    limits, scale = np.iinfo(output.dtype), np.float32(output.scale or 1)

    def stored(bound: float) -> int:
        with np.errstate(over="ignore"):  # a tiny scale gives infinite steps
            steps = float(np.float32(bound) / scale)
        steps = steps if math.isinf(steps) else float(away(np.float32(steps)))
        return int(min(max(output.zero_point + steps, limits.min), limits.max))

    return stored(low), stored(high)


def activate(x: Any, activation: str, output: Tensor) -> Array:
    """Applies a fused activation and converts to the output's type."""
    return np.asarray(np.clip(x, *activation_range(activation, output))).astype(output.dtype)


def along_axis(tensor: Tensor) -> tuple[Array, Array]:
    """Scales and zero points, shaped to broadcast against the tensor."""
    scales, quantization = tensor.scales, tensor.quantization
    assert quantization
    shape = [-1 if axis == quantization.axis else 1 for axis in range(tensor.rank)]
    shape = shape if scales.size > 1 else []
    return scales.reshape(shape), quantization.zero_points.reshape(shape)


def dequantize(x: Array, tensor: Tensor) -> Array:
    """A tensor's real values, as float32."""
    if not tensor.is_quantized:
        return x.astype(np.float32, copy=False)
    scales, zero_points = along_axis(tensor)
    return np.asarray((x - zero_points.astype(np.float32)).astype(np.float32) * scales)


def quantize(x: Any, tensor: Tensor) -> Array:
    """Real values as a tensor stores them. NaN counts as 0."""
    if not tensor.is_quantized:
        return np.asarray(x).astype(tensor.dtype)
    scales, zero_points = along_axis(tensor)
    steps = np.nan_to_num(np.asarray(x, np.float32) / scales)
    return saturate(away(steps) + zero_points, tensor.dtype)


def quantize_rows(x: Array, symmetric: bool) -> tuple[Array, Array]:
    """Each row of a hybrid layer's input as (steps from its zero point, float32 scale)."""
    if symmetric:
        peak = np.abs(x).max(-1, keepdims=True, initial=0)
        peak = np.where(peak == 0, np.float32(127), peak)
        return np.clip(away(x * (np.float32(127) / peak)), -127, 127), peak / np.float32(127)
    low = x.min(-1, keepdims=True, initial=0).astype(np.float64)
    high = x.max(-1, keepdims=True, initial=0).astype(np.float64)
    scale = np.where(low == high, 1.0, (high - low) / 255)
    zero = np.clip(away(-128 - low / scale), -128, 127).astype(np.float32)
    scale = scale.astype(np.float32)
    return np.clip(away(zero + x * (np.float32(1) / scale)), -128, 127) - zero, scale
