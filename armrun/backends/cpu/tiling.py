"""Cuts strided views into the planes and tiles that the copy and map kernels walk."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from armrun import native
from armrun.arithmetic import ceil_divide
from armrun.backends.cpu.binding import Context
from armrun.ir.primitives import Copy, Map
from armrun.ir.values import INT64, View, collapse


@dataclass
class Planes:
    """Views of one shape. The last two axes are a plane, and each view has strides in bytes."""

    sizes: list[int]
    strides: list[list[int]]
    tile_rows: int = 1
    tile_columns: int = 1

    @staticmethod
    def of(views: Sequence[View]) -> "Planes":
        """With as few axes as can be, in the order of the last view's memory."""
        steps = views[-1].strides
        order = sorted(range(len(steps)), key=lambda axis: -abs(steps[axis]))
        strides = [tuple(view.strides[a] * view.dtype.itemsize for a in order) for view in views]
        return Planes(*collapse(tuple(views[-1].shape[axis] for axis in order), strides))

    def choose_rows(self, items: Sequence[int]) -> None:
        """Makes a plane of the last axis and the one that does most good beside it."""
        while len(self.sizes) < 2:
            self.sizes.insert(0, 1)
            for strides in self.strides:
                strides.insert(0, 0)
        axis = len(self.sizes) - 2
        if self.sizes[-1] * self.sizes[-2] < 64:
            axis = max(range(axis + 1), key=lambda a: (self.sizes[a], a))
        for strides, item in zip(self.strides, items):
            if abs(strides[-1]) > item and item in strides:
                axis = strides.index(item)  # a transposition
        for values in (self.sizes, *self.strides):
            values.insert(len(values) - 2, values.pop(axis))

    @property
    def tiles(self) -> int:
        *outer, rows, columns = self.sizes
        per_plane = ceil_divide(rows, self.tile_rows) * ceil_divide(columns, self.tile_columns)
        return math.prod(outer) * per_plane

    def tiling(self, context: Context) -> Any:
        *outer, rows, columns = self.sizes
        fields = (len(outer), rows, columns, self.tile_rows, self.tile_columns)
        return native.struct("Tiling")(context.keep(outer or None, INT64), *fields)

    def strided(self, index: int, view: View, item: int, context: Context) -> Any:
        *outer, row, column = self.strides[index]
        start, strides = context.ref(view), context.keep(outer or None, INT64)
        return native.struct("Strided")(start, strides, row, column, item)


def shift_params(step: Map | Copy, context: Context) -> Any:
    return native.struct("Shift")(context.ref(step.shift), step.output.dtype.itemsize)
