"""Operators that read or replace a box of a tensor. With a constant place, reading is a view."""

from functools import reduce
from operator import add
from typing import Any

import numpy as np

from armrun.errors import Error, require
from armrun.graph import Array, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.primitives import Copy
from armrun.ir.values import INT32, Value, View, where
from armrun.ops import check
from armrun.ops.base import integers, operator
from armrun.ops.tensor.reshaping import Mover


def _box(shape: Shape, begins: list[int], sizes: list[int]) -> tuple[slice, ...]:
    """A size of -1 reaches to the axis's end."""
    box = [slice(at, n if size == -1 else at + size) for n, at, size in zip(shape, begins, sizes)]
    if not all(0 <= part.start <= part.stop <= n for part, n in zip(box, shape)):
        raise Error(f"a slice of {sizes} at {begins} is outside shape {list(shape)}")
    return tuple(box)


@operator("SLICE", "SliceOptions")
class Slice(Mover):
    def shapes(self, layer: Layer, x: Tensor, begin: Tensor, size: Tensor) -> Shape:
        check.size(begin, x.rank, *check.INDEX_TYPES)
        sizes = integers(size, x.rank)
        begins = integers(begin) if begin.is_constant or -1 in sizes else [0] * x.rank
        return tuple(part.stop - part.start for part in _box(x.shape, begins, sizes))

    def reference(self, layer: Layer, x: Array, begin: Array, size: Array) -> Array:
        return x[_box(x.shape, begin.ravel().tolist(), size.ravel().tolist())]

    def lower(self, build: Builder, layer: Layer, x: View, begin: View, size: View) -> View:
        shape = layer.output.shape
        if begin.data is not None:
            return x[_box(x.shape, begin.data.ravel().tolist(), list(shape))]
        begin = build.reshape(begin, (x.rank,))
        moving = [axis for axis in range(x.rank) if shape[axis] != x.shape[axis]] or [0]
        # On an axis that is taken whole, any begin but 0 is outside, and so fails a gather.
        outside: Any = 0
        for axis in set(range(x.rank)) - set(moving):
            outside = begin[axis] | outside
        for axis in moving[: x.rank]:
            picks = begin[axis] + np.arange(shape[axis])
            if isinstance(outside, Value):
                picks = where(abs(outside) > 0, -1, picks)
            x = build.gather(x, picks, axis)
        return x


@operator("STRIDED_SLICE", "StridedSliceOptions")
class StridedSlice(Mover):
    """Python's indexing. Bit i of a mask speaks of the i-th of `begin`, `end` and `strides`."""

    begin_mask: int = 0
    end_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    shrink_axis_mask: int = 0
    offset: bool = False  # `end` counts from `begin`

    def _key(self, layer: Layer, begin: Any, end: Any) -> list[Any]:
        """The index, with no ellipsis. It calls `begin(i)` and `end(i)` only where they count."""
        shape, strides = layer.input().shape, integers(layer.input(3))
        require(len(strides) <= 32 and 0 not in strides, f"it cannot step by {strides}")
        places = (1 << len(strides)) - 1
        require((self.ellipsis_mask & places).bit_count() < 2, "it has more than one ellipsis")
        spare = len(shape) - (places & ~self.ellipsis_mask & ~self.new_axis_mask).bit_count()
        require(spare >= 0, f"it has more indices than shape {list(shape)} has axes")
        key: list[Any] = []
        for i, stride in enumerate(strides):
            if self.ellipsis_mask >> i & 1:
                key += [slice(None)] * spare
            elif self.new_axis_mask >> i & 1:
                key.append(None)
            elif self.shrink_axis_mask >> i & 1:
                key.append(-(stride < 0) if self.begin_mask >> i & 1 else begin(i))
            else:
                start = None if self.begin_mask >> i & 1 else begin(i, True)
                stop = None if self.end_mask >> i & 1 else end(i)
                if self.offset and stop is not None:
                    size = shape[len(key) - key.count(None)]
                    stop += slice(start, None, stride).indices(size)[0]
                key.append(slice(start, stop, stride))
        return key

    def _static_key(self, layer: Layer, placeholder: Any) -> list[Any]:
        """A single index that comes at run time leaves the shape known. It is `placeholder(i)`."""
        begins = layer.input(1)

        def begin(i: int, decides_shape: bool = False) -> Any:
            return integers(begins)[i] if decides_shape or begins.is_constant else placeholder(i)

        return self._key(layer, begin, lambda i: integers(layer.input(2))[i])

    def shapes(self, layer: Layer, x: Tensor, begin: Tensor, end: Tensor, strides: Tensor) -> Shape:
        for tensor in (begin, end):
            check.size(tensor, strides.size, *check.INDEX_TYPES)
        stand_in = np.broadcast_to(False, x.shape)
        return _indexed(stand_in, self._static_key(layer, lambda i: 0)).shape

    def reference(self, layer: Layer, x: Array, begin: Array, end: Array, strides: Array) -> Array:
        return _indexed(x, self._key(layer, lambda i, *_: begin.item(i), end.item))

    def lower(self, build: Builder, layer: Layer, x: View, begin: View, *_: View) -> View:
        key = self._static_key(layer, lambda i: build.reshape(begin, (begin.size,))[i])
        axis, rest = 0, []
        for each in key:
            if isinstance(each, View):
                x = build.gather(x, where(each < 0, each + x.shape[axis], each), axis)
            else:
                rest.append(each)
                axis += each is not None
        return x[tuple(rest)]


def _indexed(x: Array, key: list[Any]) -> Array:
    try:
        return x[(*key, ...)]
    except IndexError as error:
        raise Error(str(error)) from None


@operator("DYNAMIC_UPDATE_SLICE", "DynamicUpdateSliceOptions")
class DynamicUpdateSlice(Mover):
    """A copy with `update` written at `start`, which moves as far as it must for that to fit."""

    def shapes(self, layer: Layer, x: Tensor, update: Tensor, start: Tensor) -> Shape:
        check.same_type(x, update)
        check.size(start, x.rank, *check.INDEX_TYPES)
        fits = update.rank == x.rank and all(a <= b for a, b in zip(update.shape, x.shape))
        require(fits, f"an update of {list(update.shape)} does not fit shape {list(x.shape)}")
        return x.shape

    def reference(self, layer: Layer, x: Array, update: Array, start: Array) -> Array:
        begins = np.clip(start.ravel(), 0, np.subtract(x.shape, update.shape)).tolist()
        result = x.copy()
        result[_box(x.shape, begins, list(update.shape))] = update
        return result

    def lower(self, build: Builder, layer: Layer, x: View, update: View, start: View) -> View:
        room = np.subtract(x.shape, update.shape).tolist()
        if not any(room) or not update.size:
            return x if any(room) else update
        result, start = build.copy(x, mutable=True), build.reshape(start, (x.rank,))
        begins = [start[axis].clamp(0, spare).astype(INT32) for axis, spare in enumerate(room)]
        moves = [begins[axis] * result.strides[axis] for axis in np.flatnonzero(room).tolist()]
        box, shift = result[_box(x.shape, [0] * x.rank, list(update.shape))], reduce(add, moves)
        build.emit(Copy(input=update, output=box, shift=build.store(shift, INT32)))
        return result
