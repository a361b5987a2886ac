"""Between a tensor's stored values and the real numbers that they stand for."""

from dataclasses import dataclass

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Shape, Tensor


@dataclass(frozen=True)
class Target:
    """An input that a file is to fill."""

    tensor: Tensor
    shape: Shape  # -1 where the file decides

    def fits(self, shape: Shape) -> bool:
        agree = (wanted in (-1, size) for wanted, size in zip(self.shape, shape))
        return len(shape) == len(self.shape) and all(agree)

    def __str__(self) -> str:
        return f"input {self.tensor.name!r} takes {self.tensor.dtype} {list(self.shape)}"


def to_real(tensor: Tensor, stored: Array) -> Array:
    quantization = tensor.quantization
    if quantization is None or not tensor.is_quantized:
        return stored
    scales, zero_points = quantization.scales.astype(np.float64), quantization.zero_points
    along = [-1 if axis == quantization.axis else 1 for axis in range(stored.ndim)]
    return (stored.astype(np.float64) - zero_points.reshape(along)) * scales.reshape(along)


def to_stored(tensor: Tensor, real: Array) -> Array:
    """Rounds and clips where the tensor holds integers."""
    if tensor.is_quantized:
        real = real / tensor.scale + tensor.zero_point
    if tensor.dtype.kind in "iu":
        limits = np.iinfo(tensor.dtype)
        real = np.clip(np.rint(real), limits.min, limits.max)
    return np.array(real, tensor.dtype, order="C")


def real_range(tensor: Tensor) -> tuple[float, float]:
    """The least and greatest real value that an integer tensor can hold."""
    limits, step = np.iinfo(tensor.dtype), step_of(tensor)
    zero = tensor.zero_point if tensor.is_quantized else 0
    return (limits.min - zero) * step, (limits.max - zero) * step


def store(tensor: Tensor, real: Array) -> tuple[Array, list[str]]:
    """A file's real values as an input holds them, and what that did to them."""
    if tensor.dtype.kind not in "iu":
        return to_stored(tensor, real), []
    require(not np.isnan(real).any(), f"it holds NaN, which {tensor.dtype} cannot")
    notes = []
    if tensor.is_quantized:
        scale, zero = tensor.scale, tensor.zero_point
        notes.append(f"quantized to {tensor.dtype} by scale {scale:.6g}, zero {zero}")
    # A range such as -1..1 often ends a step past what the type holds, which does no harm.
    (low, high), slack = real_range(tensor), 1.5 * step_of(tensor)
    if clipped := np.count_nonzero((real < low - slack) | (real > high + slack)):
        notes.append(f"{clipped} of {real.size} values clipped to {low:.4g}..{high:.4g}")
    return to_stored(tensor, real), notes


def step_of(tensor: Tensor) -> float:
    """The distance between neighbouring real values of an integer tensor, or 0 for floats."""
    return tensor.scale if tensor.is_quantized else float(tensor.dtype.kind in "biu")
