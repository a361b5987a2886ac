"""What lowering computes with: strided views of buffers, and elementwise expressions of them.

Views cost nothing to make. Expressions follow NumPy's broadcasting and compute in one of three
lane types: float32, int32 (also for bool and for 8- and 16-bit integers) and int64.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from armrun.errors import Error, Unsupported
from armrun.graph import Array, DType, Shape, Shaped, broadcast

FLOAT32, INT32, INT64 = np.dtype(np.float32), np.dtype(np.int32), np.dtype(np.int64)
INT8, UINT8, INT16 = np.dtype(np.int8), np.dtype(np.uint8), np.dtype(np.int16)
FLOAT16, BFLOAT16 = np.dtype(np.float16), np.dtype(np.uint16)  # NumPy has only the latter's bits
LANES: dict[DType, DType] = dict.fromkeys(map(np.dtype, ("float32", "float16")), FLOAT32)
LANES |= dict.fromkeys(map(np.dtype, ("bool", "int8", "uint8", "int16", "uint16", "int32")), INT32)
LANES |= dict.fromkeys(map(np.dtype, ("uint32", "int64")), INT64)

# Every instruction rounds on its own, so all but the approximated ones give the same bits on
# every backend. Integers wrap.
INSTRUCTIONS = {
    name: lanes
    for lanes, names in (
        # `divide` truncates integers and `remainder` has the dividend's sign, as in C. An integer
        # divisor of zero fails the run.
        ("any", "add subtract multiply divide remainder minimum maximum negate abs"),
        ("any", "less less_equal equal not_equal select convert clamp"),
        # Shift counts are taken modulo the lane's width; `shift_right` keeps the sign.
        ("integer", "and or xor shift_left shift_right leading_zeros"),
        # high_multiply(a, b) = saturate((a * b + 2^30) >> 31), for int32 only.
        # rounding_shift(x, n) = x / 2^n to nearest, halves away from zero, for n below the width.
        # scale_double(x, bits) = x * r in float64 to nearest, halves away from zero, saturated to
        # int32. Both operands are int64, and `bits` is the bit pattern of r.
        ("integer", "high_multiply rounding_shift scale_double table"),
        ("float", "sqrt floor ceil round_even round_away prelu hard_swish"),
        ("float", "exp log tanh logistic erf sin cos power atan2"),  # approximated
    )
    for name in names.split()
}
COMPARISONS = ("less", "less_equal", "equal", "not_equal")


@dataclass(eq=False)
class Buffer:
    """Memory that steps read and write."""

    size_bytes: int
    data: Array | None = None  # a constant's values, contiguous
    is_mutable: bool = False  # written again after it has been read


def _binary(name: str, order: int = 1) -> Callable[[Value, Any], Value]:
    return lambda self, other: apply(name, *(self, other)[::order])


class Value(Shaped):
    """A view or an expression. Python's operators make expressions, except for == and !=."""

    __array_ufunc__ = None  # so that `array * value` comes here

    __add__, __radd__ = _binary("add"), _binary("add", -1)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", -1)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", -1)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", -1)
    __lshift__, __rlshift__ = _binary("shift_left"), _binary("shift_left", -1)
    __rshift__, __rrshift__ = _binary("shift_right"), _binary("shift_right", -1)
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lt__, __gt__ = _binary("less"), _binary("less", -1)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", -1)

    def __neg__(self) -> Value:
        return apply("negate", self)

    def __abs__(self) -> Value:
        return apply("abs", self)

    @property
    def lane(self) -> DType:
        if self.dtype not in LANES:
            raise Unsupported(f"arithmetic on {self.dtype} is not supported")
        return LANES[self.dtype]

    def astype(self, lane: Any) -> Value:
        """Converts to a lane type. Floats truncate and saturate, and NaN becomes 0."""
        lane = np.dtype(lane)
        return self if lane == self.lane else Expression("convert", (self,), self.shape, lane)

    def clamp(self, low: Any, high: Any) -> Value:
        """Limits the value to two numbers. NaN stays NaN."""
        return self if (low, high) == (-math.inf, math.inf) else apply("clamp", self, low, high)

    def views(self) -> list[View]:
        """The views that this value reads."""
        return [node for node in self.nodes() if isinstance(node, View)]

    def nodes(self) -> Iterator[Value]:
        """Every part of this value once, operands first."""
        seen: set[int] = set()
        stack: list[tuple[Value, bool]] = [(self, False)]
        while stack:
            node, ready = stack.pop()
            if ready:
                yield node
            elif id(node) not in seen:
                seen.add(id(node))
                stack.append((node, True))
                if isinstance(node, Expression):
                    stack += [(operand, False) for operand in reversed(node.operands)]

    def substitute(self, change: Callable[[View], Value]) -> Value:
        """The same expression over `change(view)` for each view."""
        new: dict[int, Value] = {}
        for node in self.nodes():
            if isinstance(node, Expression):
                operands = tuple(new[id(operand)] for operand in node.operands)
                shape = _broadcast([operand.shape for operand in operands])
                new[id(node)] = Expression(node.name, operands, shape, node.dtype, node.table)
            else:
                new[id(node)] = change(node) if isinstance(node, View) else node
        return new[id(self)]


@dataclass(eq=False)
class Scalar(Value):
    value: float | int
    dtype: DType
    shape: Shape = ()


@dataclass(eq=False)
class Expression(Value):
    name: str
    operands: tuple[Value, ...]
    shape: Shape
    dtype: DType
    table: Array | None = None

    def views(self) -> list[View]:
        return self._views

    @cached_property
    def _views(self) -> list[View]:  # every pass asks, and an expression never changes
        return super().views()


@dataclass(eq=False)
class View(Value):
    """Elements of a buffer. `offset`, `strides` and `walk` count elements of `dtype`."""

    buffer: Buffer
    dtype: DType
    shape: Shape
    strides: Shape
    offset: int = 0
    walk: int = 0  # added to the offset on each turn of the enclosing `Repeat`

    def views(self) -> list[View]:
        return [self]

    def nodes(self) -> Iterator[Value]:
        yield self

    @staticmethod
    def whole(buffer: Buffer, shape: Sequence[int], dtype: DType) -> View:
        return View(buffer, dtype, tuple(shape), dense_strides(shape))

    @staticmethod
    def new(shape: Sequence[int], dtype: DType, mutable: bool = False) -> View:
        return View.whole(Buffer(math.prod(shape) * dtype.itemsize, None, mutable), shape, dtype)

    @property
    def is_dense(self) -> bool:
        expected = 1
        for size, stride in zip(reversed(self.shape), reversed(self.strides)):
            if size != 1 and stride != expected:
                return 0 in self.shape
            expected *= size
        return True

    @property
    def is_even(self) -> bool:
        """Whether an image's pixels are dense and evenly spaced, perhaps with gaps between them."""
        _, (strides,) = collapse(self.shape[:3], [self.strides[:3]])
        is_spaced = len(strides) < 2 and all(stride >= self.shape[3] for stride in strides)
        return is_spaced and (self.strides[3] == 1 or self.shape[3] == 1)

    @property
    def is_whole(self) -> bool:
        """Whether it is all of its buffer, in order."""
        return self.nbytes == self.buffer.size_bytes and not self.walk and self.is_dense

    @property
    def data(self) -> Array | None:
        """The values, if they are constant."""
        if self.buffer.data is None or self.walk:
            return None
        if not self.size:
            return np.empty(self.shape, self.dtype)
        item = self.dtype.itemsize
        strides = [stride * item for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, self.buffer.data, self.offset * item, strides)

    def restride(self, shape: Sequence[int], strides: Sequence[int], skip: int = 0) -> View:
        """Any other walk over the same buffer, starting `skip` elements further on."""
        offset = self.offset + skip
        return View(self.buffer, self.dtype, tuple(shape), tuple(strides), offset, self.walk)

    def transpose(self, axes: Sequence[int]) -> View:
        return self.restride([self.shape[a] for a in axes], [self.strides[a] for a in axes])

    def moveaxis(self, source: int, destination: int) -> View:
        axes = list(range(self.rank))
        axes.insert(destination % self.rank, axes.pop(source))
        return self.transpose(axes)

    def broadcast_to(self, shape: Sequence[int]) -> View:
        if tuple(shape) == self.shape:
            return self
        if _broadcast([self.shape, tuple(shape)]) != tuple(shape):
            raise Error(f"shape {list(self.shape)} does not broadcast to {list(shape)}")
        strides = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides)]
        return self.restride(shape, [0] * (len(shape) - self.rank) + strides)

    def __getitem__(self, key: Any) -> View:
        """NumPy's basic indexing: integers, slices, None and an ellipsis."""
        keys = list(key) if isinstance(key, tuple) else [key]
        at = keys.index(...) if ... in keys else len(keys)
        used = sum(k is not None and k is not ... for k in keys)
        keys[at : at + 1] = [slice(None)] * (self.rank - used)
        shape, strides, skip, axes = [], [], 0, zip(self.shape, self.strides)
        for k in keys:
            size, stride = (1, 0) if k is None else next(axes)
            picked: range | int = range(size)[slice(None) if k is None else k]
            if isinstance(picked, range):
                shape.append(len(picked))
                strides.append(stride * picked.step if len(picked) > 1 else stride)
                skip += picked.start * stride if picked else 0
            else:
                skip += picked * stride
        return self.restride(shape, strides, skip)

    def reshaped(self, shape: Sequence[int]) -> View | None:
        """The same elements in another shape, or None when that takes a copy."""
        if math.prod(shape) != self.size:
            raise Error(f"shape {list(self.shape)} cannot be reshaped to {list(shape)}")
        if self.is_dense:
            return self.restride(shape, dense_strides(shape))
        sizes, (steps,) = collapse(self.shape, [self.strides])
        strides: list[int] = []
        left, stride = 1, 1
        for size in reversed(shape):
            if left == 1 and size != 1:
                left, stride = sizes.pop(), steps.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return self.restride(shape, strides[::-1])

    def on(self, buffer: Buffer, dtype: DType | None = None) -> View:
        """The same positions in another buffer."""
        return replace(self, buffer=buffer, dtype=dtype or self.dtype)


def dense_strides(shape: Sequence[int]) -> Shape:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def collapse(shape: Shape, strides: Sequence[Shape]) -> tuple[list[int], list[list[int]]]:
    """Drops axes of size 1 and joins the neighbours that every operand walks as one."""
    sizes: list[int] = []
    steps: list[list[int]] = [[] for _ in strides]
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        if sizes and all(new[-1] == old[axis] * size for new, old in zip(steps, strides)):
            size *= sizes.pop()
            for new in steps:
                new.pop()
        sizes.append(size)
        for new, old in zip(steps, strides):
            new.append(old[axis])
    return sizes, steps


def constant(values: Any, dtype: Any = None) -> View:
    array = np.require(values, dtype, ["C", "A"])
    return View.whole(Buffer(array.nbytes, array), array.shape, array.dtype)


def _broadcast(shapes: list[Shape]) -> Shape:
    distinct = {shape for shape in shapes if shape}
    return broadcast(*shapes) if len(distinct) > 1 else next(iter(distinct), ())


def _operand(value: Any, lane: DType) -> Value:
    """Numbers and NumPy arrays take the lane type of the values that they meet."""
    if isinstance(value, View) and value.shape.count(1) == value.rank and value.data is not None:
        return Scalar(value.data.astype(lane).item(), lane, value.shape)
    if isinstance(value, Value):
        return value.astype(lane)
    array = np.asarray(value)
    if array.dtype.kind == "f" and lane.kind != "f":
        raise TypeError("a float meets an integer value; convert the value with astype")
    array = array.astype(lane)
    return Scalar(array.item(), lane, array.shape) if array.size == 1 else constant(array)


def _common_lane(operands: Sequence[Any]) -> DType:
    lanes = {operand.lane for operand in operands if isinstance(operand, Value)}
    if not lanes:
        return FLOAT32 if any(np.asarray(x).dtype.kind == "f" for x in operands) else INT32
    if len(lanes) > 1 and FLOAT32 in lanes:
        raise Error("its inputs mix floats and integers")
    return max(lanes, key=lambda lane: lane.itemsize)


def apply(name: str, *operands: Any) -> Value:
    """One of INSTRUCTIONS. Comparisons give int32 0 or 1."""
    lane = _common_lane(operands)
    if INSTRUCTIONS[name] == ("integer" if lane == FLOAT32 else "float"):
        raise Unsupported(f"{name} is not supported for {lane}")
    values = tuple(_operand(operand, lane) for operand in operands)
    shape = _broadcast([value.shape for value in values])
    return Expression(name, values, shape, INT32 if name in COMPARISONS else lane)


def where(condition: Value, chosen: Any, other: Any) -> Value:
    """`chosen` where the int32 or bool `condition` is not 0, else `other`."""
    lane = _common_lane([chosen, other])
    values = (_operand(condition, INT32), _operand(chosen, lane), _operand(other, lane))
    return Expression("select", values, _broadcast([value.shape for value in values]), lane)


def table(entries: Array, index: Value) -> Value:
    """`entries[index]`, for int16, int32 or float32 entries. The index is clamped to the table."""
    entries = np.ascontiguousarray(entries)
    return Expression("table", (index.astype(INT32),), index.shape, LANES[entries.dtype], entries)
