"""The primitives for camera images, which are uint8 [height, width, channels], and their making."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from armrun.graph import Array
from armrun.ir.emitter import Emitter
from armrun.ir.primitives import Pair, Step, Transform
from armrun.ir.values import FLOAT32, UINT8, Value, View

PLANE_FIELDS = ("first", "second", "third", "fourth")
MATRIX_BITS = 14
SAMPLE_BITS = 11  # of a bilinear weight: two of them and a byte fit in int32


class OfPlanes(Step):
    first: View
    second: View | None = None
    third: View | None = None
    fourth: View | None = None
    output: View


class PackPlanes(OfPlanes):
    """Makes pixels of up to four planes, which may have any strides.

    The planes cover a picture of `size`. Along an axis where one has half of that, each of its
    bytes counts twice. The output is that picture, or samples of it. `rows` and `columns` then
    have an index for each output, or two and the second's weight, with SAMPLE_BITS. A half
    rounds up.

    Its channels are the planes, or else `matrix` times the planes and a 1, rounded half to even and
    saturated. The matrix has MATRIX_BITS fraction bits and keeps sums below 1024, so float32
    computes them exactly.
    """

    size: Pair
    matrix: Array | None = None
    rows: Array | None = None
    columns: Array | None = None

    @property
    def planes(self) -> list[View]:
        return [plane for name in PLANE_FIELDS if (plane := getattr(self, name))]

    def shifts(self, plane: View) -> Pair:
        """From the picture's row and column to the plane's."""
        return int(plane.shape[0] < self.size[0]), int(plane.shape[1] < self.size[1])


class Warp(Transform):
    """Reads an image at the float32 places `xs` and `ys`, or at `matrix` times (x, y, 1).

    A matrix's third row divides the other two. A bilinear place is rounded half to even to
    SAMPLE_BITS, and any other down. NaN gives `border_value`, and so does a pixel outside the image
    unless `replicates`.
    """

    xs: View | None = None
    ys: View | None = None
    matrix: View | None = None
    is_bilinear: bool
    replicates: bool
    border_value: int


class Filter(Transform):
    """The "sum", "min", "max" or "median" of the window around each pixel, channel by channel.

    The window has the shape of `weights`, whose sides are odd; a median's is 3x3 or 5x5. Outside
    the image lies `border`, or if that is None the nearest pixel. A sum of weighted pixels becomes
    sign(sum) * ((|sum| + bias) // divisor), saturated to uint8, int16 or int32. An extreme leaves
    out the pixels whose weight is 0. A `row_step` of 2 makes every other row, from the last.
    """

    kind: str
    weights: Array
    border: int | None
    divisor: int = 1
    bias: int = 0
    row_step: int = 1


class Routine(OfPlanes):
    """Calls a function of native/kernels/routines.cl for each item, or a serial one of serial.h."""

    name: str
    numbers: dict[str, Any]  # the fields of `RoutineNumbers`
    scratch: int  # in bytes. Only a serial one has any


class ImageEmitter(Emitter):
    is_gpu = False  # a GPU has only the routines of routines.cl

    def pack_planes(
        self, planes: Sequence[View], matrix: Array | None = None, size: Pair | None = None
    ) -> View:
        """A `PackPlanes` of the whole picture, which has the first plane's size by default."""
        size = size or (planes[0].shape[0], planes[0].shape[1])
        if matrix is not None:
            used = [k for k in range(len(planes)) if matrix[:, k].any()] or [0]
            planes, matrix = [planes[k] for k in used], matrix[:, [*used, -1]]
        elif len(planes) == 1 and planes[0].shape == size and planes[0].is_dense:
            return planes[0][..., None]
        result = self.empty((*size, len(planes if matrix is None else matrix)), UINT8)
        fields: dict[str, Any] = dict(zip(PLANE_FIELDS, planes))
        step = PackPlanes(**fields, output=result, size=size, matrix=matrix, layer=self.layer)
        self.emit(step)
        if self.fuse and not any(plane.buffer.is_mutable for plane in planes):
            self._packed[result.buffer] = replace(step)
        return result

    def sample(self, x: View, rows: Array, columns: Array) -> View:
        """As `PackPlanes` samples. Of a packed picture or its crop, only those pixels are made."""
        height, width, depth = x.shape
        result = self.empty((len(rows), len(columns), depth), UINT8)
        is_index = np.arange(rows.shape[1]) < 2
        packed = self._packed.get(x.buffer)
        if packed and (corner := _corner(x, packed.output)):
            step = replace(packed, output=result, merged=[packed.layer] if packed.layer else [])
            rows, columns = rows + corner[0] * is_index, columns + corner[1] * is_index
        else:  # as one plane, whose channels never have to be parted
            size = height, width * depth
            output = self.reshape(result, (len(rows), len(columns) * depth, 1))
            step = PackPlanes(first=self.reshape(x, size), output=output, size=size)
            spread = columns[:, None] * depth + np.arange(depth)[:, None]
            columns = np.where(is_index, spread, columns[:, None]).reshape(-1, len(is_index))
        self.emit(replace(step, rows=rows, columns=columns))
        return result

    def warp(self, x: View, size: Pair, places: dict[str, Value], **fields: Any) -> View:
        fields |= {name: self.dense(each, FLOAT32) for name, each in places.items()}
        return self.make(Warp, self.dense(x), (*size, x.shape[2]), UINT8, **fields)

    def filter(self, kind: str, x: View, weights: Array, dtype: Any, **fields: Any) -> View:
        shape, weights = x[:: fields.get("row_step", 1)].shape, np.asarray(weights, np.int32)
        return self.make(Filter, self.dense(x), shape, dtype, kind=kind, weights=weights, **fields)

    def routine(self, name: str, output: View, *inputs: Value, **numbers: Any) -> View:
        """Fills `output`, by default with an item for each element, and the first input's sides."""
        fields: dict[str, Any] = dict(zip(PLANE_FIELDS, map(self.dense, inputs)))
        scratch, sides = numbers.pop("scratch", 0), zip(("height", "width"), inputs[0].shape)
        numbers = {"items": 1 if scratch else output.size, **dict(sides), **numbers}
        self.emit(Routine(name=name, output=output, numbers=numbers, scratch=scratch, **fields))
        return output


def _corner(x: View, whole: View) -> Pair | None:
    """Where x starts, if it is a rectangle of whole pixels of `whole`."""
    top, left, channel = map(int, np.unravel_index(x.offset, whole.shape))
    part = whole[top : top + x.shape[0], left : left + x.shape[1]]
    is_alike = all(n == 1 or a == b for n, a, b in zip(x.shape, x.strides, part.strides))
    is_part = is_alike and x.shape == part.shape and x.dtype == whole.dtype
    return (top, left) if is_part and not channel and not x.walk else None
