"""Between a tensor's stored values and the real numbers that they stand for."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from armrun.graph import Array, Shape, Tensor


@dataclass(frozen=True)
class Target:
    """An input that a file is to fill."""

    tensor: Tensor
    shape: Shape  # -1 where the file decides

    def fits(self, shape: Shape) -> bool:
        return len(shape) == len(self.shape) and all(
            wanted in (-1, size) for wanted, size in zip(self.shape, shape)
        )

    def __str__(self) -> str:
        return f"input {self.tensor.name!r} takes {self.tensor.dtype} {list(self.shape)}"


def to_real(tensor: Tensor, stored: Array) -> Array:
    quantization = tensor.quantization
    if quantization is None or not tensor.is_quantized:
        return stored
    scales, zero_points = quantization.scales.astype(np.float64), quantization.zero_points
    if scales.size == 1:
        return (stored.astype(np.float64) - zero_points[0]) * scales[0]
    along = [-1 if axis == quantization.axis else 1 for axis in range(stored.ndim)]
    return (stored - zero_points.reshape(along)) * scales.reshape(along)


def to_stored(tensor: Tensor, real: Array) -> Array:
    """Rounds and clips where the tensor holds integers."""
    if tensor.is_quantized:
        real = real / tensor.scale + tensor.zero_point
    if tensor.dtype.kind in "iu":
        limits = np.iinfo(tensor.dtype)
        real = np.clip(np.rint(real), limits.min, limits.max)
    return np.array(real, tensor.dtype, order="C")


def real_range(tensor: Tensor) -> tuple[float, float]:
    """The least and greatest real value that a quantized tensor can hold."""
    limits, zero = np.iinfo(tensor.dtype), tensor.zero_point
    return (limits.min - zero) * tensor.scale, (limits.max - zero) * tensor.scale


def quantization_notes(tensor: Tensor) -> list[str]:
    if not tensor.is_quantized:
        return []
    return [f"quantized to {tensor.dtype} by scale {tensor.scale:.6g}, zero {tensor.zero_point}"]


def step_of(tensor: Tensor) -> float:
    """The distance between neighbouring real values of an integer tensor, or 0 for floats."""
    return tensor.scale if tensor.is_quantized else float(tensor.dtype.kind in "biu")
