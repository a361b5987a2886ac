"""Checks the arrays and the shapes that a caller gives for a network's tensors."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from armrun.errors import Error, require
from armrun.graph import Array, Shape, Tensor, with_named_sizes

Shapes = Sequence[Sequence[int]] | Mapping[str, Sequence[int]]  # in order, or some by name
SHAPES_FORM = "shapes must be a list or a dict of whole sizes, such as [(1, 224, 224, 3)]"


def checked_inputs(tensors: list[Tensor], inputs: Sequence[Any]) -> list[Array]:
    if len(inputs) != len(tensors):
        raise Error(f"it is given {len(inputs)} arrays, and its inputs are {tensors}")
    for tensor, array in zip(tensors, inputs):
        if not isinstance(array, ndarray | np.generic):
            raise Error(f"input {tensor} must be a NumPy array, not {type(array).__name__}")
        if array.dtype != tensor.dtype:
            how = f", with scale {tensor.scale:g} and zero point {tensor.zero_point}"
            raise Error(
                f"input {tensor.name!r} must be {tensor.dtype}"
                f"{how if tensor.is_quantized else ''}, and the array is {array.dtype}"
            )
        check_input_shape(tensor, array.shape)
    return [np.asarray(array) for array in inputs]


def complete_shapes(tensors: list[Tensor], shapes: Shapes | None) -> list[Shape]:
    """A checked shape for each input."""
    names = [tensor.name for tensor in tensors]
    require(isinstance(shapes, Mapping | Sequence | None), SHAPES_FORM)
    if not shapes or isinstance(shapes, Mapping):
        named = with_named_sizes(tensors, shapes) if isinstance(shapes, Mapping) else {}
        for name in named:
            require(name in names, f"it has no input {name!r}; its inputs are {tensors}")
        shapes = [named.get(tensor.name, tensor.shape) for tensor in tensors]
    try:
        complete = [tuple(map(operator.index, shape)) for shape in shapes]
    except TypeError:
        raise Error(SHAPES_FORM) from None
    if len(shapes) != len(names):
        raise Error(f"it is given {len(shapes)} shapes, and its inputs are {tensors}")
    for tensor, shape in zip(tensors, complete):
        check_input_shape(tensor, shape)
    return complete


def check_input_shape(tensor: Tensor, shape: Shape) -> None:
    if not tensor.allows(shape):
        allowed = tensor.shape_signature or tensor.shape
        wanted = ", ".join("any" if size < 0 else str(size) for size in allowed)
        raise Error(f"input {tensor.name!r} must have shape [{wanted}], not {list(shape)}")


def check_targets(tensors: Sequence[Tensor], outputs: Sequence[Any], inputs: list[Array]) -> None:
    require(len(outputs) == len(tensors), f"it needs an array for each of {tensors}")
    for at, (tensor, array) in enumerate(zip(tensors, outputs)):
        fits = isinstance(array, ndarray) and array.flags.carray
        if not fits or (array.shape, array.dtype) != (tensor.shape, tensor.dtype):
            raise Error(f"it needs a writable, C-contiguous array for {tensor}")
        if any(np.may_share_memory(array, other) for other in (*inputs, *outputs[:at])):
            raise Error(f"the array for {tensor.name} overlaps another")
