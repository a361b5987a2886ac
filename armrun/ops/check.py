"""What `shapes` methods demand of tensors, read as `check.rank(x, 4)`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from armrun.errors import Error, require
from armrun.graph import DType, Shape, Tensor

INDEX_TYPES = (np.int32, np.int64, np.int16)


def dtype(tensor: Tensor, *allowed: Any) -> DType:
    if tensor.dtype not in allowed:
        names = " or ".join(np.dtype(each).name for each in allowed)
        raise Error(f"tensor {tensor.name!r} is {tensor.dtype}, and must be {names}")
    return tensor.dtype


def rank(tensor: Tensor, *allowed: int) -> Shape:
    if tensor.rank not in allowed:
        ranks = " or ".join(map(str, allowed))
        raise Error(f"tensor {tensor.name!r} is {list(tensor.shape)}, and must have rank {ranks}")
    return tensor.shape


def indices(tensor: Tensor) -> None:
    dtype(tensor, *INDEX_TYPES)


def axis(given: int, count: int) -> int:
    """An axis that may count from the end, counted from the start."""
    require(-count <= given < count, f"axis {given} is out of range for rank {count}")
    return given % count


def size(tensor: Tensor, count: int, *types: Any) -> None:
    if types:
        dtype(tensor, *types)
    if tensor.size != count:
        raise Error(f"tensor {tensor.name!r} has {tensor.size} values, and must have {count}")


def shape(tensor: Tensor, wanted: Sequence[int], *types: Any) -> None:
    if types:
        dtype(tensor, *types)
    if tensor.shape != tuple(wanted):
        raise Error(f"tensor {tensor.name!r} is {list(tensor.shape)}, and must be {list(wanted)}")


def floats(tensor: Tensor, *ranks: int) -> Shape:
    dtype(tensor, np.float32)
    return rank(tensor, *ranks)


def same_type(first: Tensor, *others: Tensor) -> None:
    for tensor in others:
        dtype(tensor, first.dtype)


def scale(*tensors: Tensor) -> None:
    """Each must have one usable scale, and a zero point that its type can hold."""
    for tensor in tensors:
        usable = tensor.scales.size == 1 and 0 < tensor.scale < np.inf
        require(usable, f"tensor {tensor.name!r} must have one positive scale")
        limits = np.iinfo(tensor.dtype)
        if not limits.min <= tensor.zero_point <= limits.max:
            raise Error(f"the zero point of tensor {tensor.name!r} is outside {tensor.dtype}")


def symmetric(weights: Tensor) -> None:
    """Float layers ignore their weights' zero points. LiteRT allows that only for whole bytes."""
    if weights.sub_byte and weights.quantization and weights.quantization.zero_points.any():
        raise Error(f"its {weights.sub_byte} weights {weights.name!r} must have zero points of 0")
