"""What the operators on camera images share. docs/vision.md states their conventions."""

import itertools
from collections.abc import Callable
from dataclasses import MISSING, field, fields
from typing import Any

import numpy as np

from armrun.errors import require
from armrun.graph import Layer, Shape, Tensor
from armrun.ir.values import UINT8
from armrun.ops import check
from armrun.ops.base import Operator, option, results

BORDERS = ("constant", "replicate")
MAX_PLANE_SIDE = 1 << 15  # a row's sum of squares fits in int32
MAX_POINTS = 1 << 20


class ImageOperator(Operator):
    """Its tensors hold plain numbers. A subclass defines `sizes` in place of `shapes`."""

    sizes: Callable[..., Any]
    keeps_quantization = True  # it has none, and a reader must not ask for an output's scale

    def check_ranges(self: Any) -> None:
        for each in (each for each in fields(self) if "range" in each.metadata):
            value, (low, high) = getattr(self, each.name), each.metadata["range"]
            wanted = f"must be from {low} to {high}"
            require(low <= value <= high, f"its {each.name} is {value}, and {wanted}")

    def shapes(self, layer: Layer, *inputs: Tensor) -> Any:
        self.check_ranges()
        for tensor in layer.given_inputs + layer.outputs:
            require(not tensor.is_quantized, f"tensor {tensor.name!r} must not have a scale")
        shapes = self.sizes(layer, *inputs)
        for tensor, dtype in zip(layer.outputs, itertools.cycle(results(self.dtypes(layer)))):
            check.dtype(tensor, np.dtype(dtype))
        return shapes


def one_of(choices: tuple[str, ...]) -> Any:
    """An option that must be given."""
    return option(MISSING, choices=choices)


def ranged(default: Any, low: float, high: float) -> Any:
    """An option that is checked before `sizes`."""
    return field(default=default, metadata={"range": (low, high)})


def check_image(tensor: Tensor) -> Shape:
    """The height, width and channels of a plane or of interleaved pixels."""
    check.dtype(tensor, UINT8)
    shape = (*check.rank(tensor, 2, 3), 1)[:3]
    wanted = "[height, width], or [height, width, channels] with at most 4"
    require(tensor.size and shape[2] <= 4, f"its image {tensor} must be {wanted}, and not empty")
    return shape


def check_plane(tensor: Tensor, *types: Any) -> Shape:
    check.dtype(tensor, *(types or [UINT8]))
    fits = tensor.rank == 2 and all(1 <= side <= MAX_PLANE_SIDE for side in tensor.shape)
    wanted = f"one plane, [height, width], with sides from 1 to {MAX_PLANE_SIDE}"
    require(fits, f"its image {tensor} must be {wanted}; see color_convert with `to: gray`")
    return tensor.shape


def shifted(x: Any, rows: int, columns: int) -> list[Any]:
    """For each cell of a window, what it covers wherever the window fits, of an array or a view."""
    height, width = x.shape[0] - rows + 1, x.shape[1] - columns + 1
    return [x[i : i + height, j : j + width] for i, j in np.ndindex(rows, columns)]


def check_sides(size: tuple[int, ...], most: int) -> None:
    fits = len(size) == 2 and all(1 <= side <= most for side in size)
    require(fits, f"its size is {list(size)}, and must be a height and a width from 1 to {most}")


def bands(rows: int, row_values: int) -> list[slice]:
    """Runs of rows with a million values or so, which bound a reference's wide temporaries."""
    step = max((1 << 20) // max(row_values, 1), 1)
    return [slice(top, top + step) for top in range(0, rows, step)]
