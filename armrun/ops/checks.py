"""Checks that the `shapes` methods of several families make."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from armrun.errors import Error, require
from armrun.graph import Shape, Tensor
from armrun.ops.base import check_rank, check_type

TYPE_NAMES = ("float32", "float16", "int32", "uint8", "int64")  # in the schema's order
INDEX_TYPES = (np.int32, np.int64, np.int16)


def check_axis(axis: int, rank: int) -> int:
    """An axis that may count from the end, counted from the start."""
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def check_size(tensor: Tensor, size: int) -> None:
    if tensor.size != size:
        raise Error(f"tensor {tensor.name!r} has {tensor.size} values, and must have {size}")


def check_shape(tensor: Tensor, shape: Sequence[int]) -> None:
    if tensor.shape != tuple(shape):
        raise Error(f"tensor {tensor.name!r} is {list(tensor.shape)}, and must be {list(shape)}")


def check_floats(tensor: Tensor, *ranks: int) -> Shape:
    check_type(tensor, np.float32)
    return check_rank(tensor, *ranks)


def check_same_type(first: Tensor, *others: Tensor) -> None:
    for tensor in others:
        check_type(tensor, first.dtype)


def check_scale(*tensors: Tensor) -> None:
    """Each must have one usable scale, and a zero point that its type can hold."""
    for tensor in tensors:
        usable = tensor.scales.size == 1 and 0 < tensor.scale < np.inf
        require(usable, f"tensor {tensor.name!r} must have one positive scale")
        limits = np.iinfo(tensor.dtype)
        if not limits.min <= tensor.zero_point <= limits.max:
            raise Error(f"the zero point of tensor {tensor.name!r} is outside {tensor.dtype}")


def check_symmetric(weights: Tensor) -> None:
    """Float layers ignore their weights' zero points. LiteRT allows that only for whole bytes."""
    if weights.sub_byte and weights.quantization and weights.quantization.zero_points.any():
        raise Error(f"its {weights.sub_byte} weights {weights.name!r} must have zero points of 0")


def is_scaled(tensor: Tensor) -> bool:
    """Whether arithmetic heeds its quantization. That of wider integers is ignored."""
    return tensor.is_quantized and tensor.dtype.itemsize <= 2


def integers(tensor: Tensor, count: int | None = None, types: Any = INDEX_TYPES) -> list[int]:
    """The values of a tensor of sizes or axes."""
    check_type(tensor, *types)
    if count is not None:
        check_size(tensor, count)
    return tensor.values.ravel().tolist()


def broadcast(*shapes: Shape) -> Shape:
    result: list[int] = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        distinct = set(sizes) - {1} or {1}
        if len(distinct) > 1:
            listed = " and ".join(str(list(shape)) for shape in shapes)
            raise Error(f"shapes {listed} do not broadcast")
        result += distinct
    return tuple(reversed(result))


def replaced(shape: Shape, axis: int, *sizes: int) -> Shape:
    """The shape with one axis exchanged for any number of others."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
