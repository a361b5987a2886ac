"""How a case describes a tensor: its type, shape and quantization, and where values come from."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from armrun.graph import Array, DType, Quantization, Shape


@dataclass(frozen=True, eq=False)
class Operand:
    """Holds `values`, or else seeded ones from `low` to `high`, both included."""

    dtype: DType
    shape: Shape
    low: float = 0
    high: float = 0
    quantization: Quantization | None = None
    values: Array | None = None
    role: str = "input"  # or "constant" or "variable"
    sub_byte: str | None = None

    def draw(self, random: np.random.Generator) -> Array:
        if self.values is not None:
            return self.values
        if self.dtype.kind in "iub":
            drawn = random.integers(int(self.low), int(self.high), self.shape, endpoint=True)
            return np.asarray(drawn).astype(self.dtype)
        real, imaginary = random.uniform(self.low, self.high, (2, *self.shape))
        return np.array(real + 1j * imaginary if self.dtype.kind == "c" else real, self.dtype)

    def __str__(self) -> str:
        if self.values is not None and self.values.size <= 8:
            return str(self.values.astype(object).tolist()).replace(" ", "")[:40]
        return f"{self.sub_byte or self.dtype}[{','.join(map(str, self.shape))}]"


def _operand(
    dtype: Any,
    *shape: int,
    low: float,
    high: float,
    scale: Any = None,
    zero: Any = 0,
    axis: int = 0,
    values: Any = None,
) -> Operand:
    """`scale` is a number, one number per index of `axis`, or None for plain integers."""
    quantization = None if scale is None else Quantization.of(scale, zero, axis)
    if values is not None:
        values = np.array(values, dtype)
        values = values.reshape(shape) if shape else values
        shape = values.shape
    return Operand(np.dtype(dtype), shape, low, high, quantization, values)


f32 = partial(_operand, np.float32, low=-2, high=2)
f16 = partial(_operand, np.float16, low=-2, high=2)
c64 = partial(_operand, np.complex64, low=-2, high=2)
i8 = partial(_operand, np.int8, low=-128, high=127, scale=0.05)
u8 = partial(_operand, np.uint8, low=0, high=255, scale=0.05, zero=128)
i16 = partial(_operand, np.int16, low=-32768, high=32767, scale=0.0002)
i32 = partial(_operand, np.int32, low=-1000, high=1000)
i64 = partial(_operand, np.int64, low=-1000, high=1000)
boolean = partial(_operand, np.bool_, low=0, high=1)


def given(values: Any) -> Operand:
    """An input with these values. Python's numbers become int32 or float32."""
    if isinstance(values, Operand):
        return values
    array = np.asarray(values)
    if not isinstance(values, np.ndarray | np.generic) and array.dtype.kind != "b":
        array = array.astype(np.float32 if array.dtype.kind == "f" and array.size else np.int32)
    return Operand(array.dtype, array.shape, values=array)


def const(operand: Any) -> Operand:
    """An operand, or plain values, stored in the model."""
    return replace(given(operand), role="constant")


def narrow(bits: int, rows: int, depth: int, block: int = 0) -> Operand:
    """Constant weights of 2, 4 or 8 bits, with a scale for each block, or else for each row."""
    scales = np.random.default_rng(0).uniform(0.01, 0.1, (rows, depth // (block or depth)))
    by_block = replace(Quantization.of(1), block_scales=scales.astype(np.float16))
    weights = const(i8(rows, depth, low=-(1 << bits - 1), high=(1 << bits - 1) - 1))
    quantization = by_block if block else Quantization.of(scales[:, 0])
    return replace(weights, quantization=quantization, sub_byte=f"int{bits}" if bits < 8 else None)
