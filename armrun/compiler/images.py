"""The primitives for camera images, which are uint8 [height, width, channels], and their making."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from armrun.compiler.emitter import Emitter
from armrun.compiler.primitives import Pair, Step
from armrun.compiler.values import UINT8, Buffer, View
from armrun.graph import Array

PLANE_FIELDS = ("first", "second", "third", "fourth")
MATRIX_BITS = 14


@dataclass(eq=False, kw_only=True)
class Weave(Step):
    """Makes pixels of up to four planes, which may have any strides.

    The planes cover a picture of `size`. Along an axis where one has half of that, each of its
    bytes counts twice. The output is that picture, or the `rows` and `columns` of it.

    Its channels are the planes, or else `matrix` times the planes and a 1, rounded half to even and
    saturated. The matrix has MATRIX_BITS fraction bits and keeps sums below 1024, so float32
    computes them exactly.
    """

    first: View
    second: View | None = None
    third: View | None = None
    fourth: View | None = None
    output: View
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


@dataclass(eq=False, kw_only=True)
class Filter(Step):
    """The "sum", "min", "max" or "median" of the window around each pixel, channel by channel.

    The window has the shape of `weights`, whose sides are odd; a median's is 3x3 or 5x5. Outside
    the image lies `border`, or if that is None the nearest pixel. A sum of weighted pixels becomes
    sign(sum) * ((|sum| + bias) // divisor), saturated to uint8, int16 or int32.
    """

    kind: str
    input: View
    output: View
    weights: Array
    border: int | None
    divisor: int = 1
    bias: int = 0


class ImageEmitter(Emitter):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._woven: dict[Buffer, Weave] = {}

    def weave(
        self, planes: Sequence[View], matrix: Array | None = None, size: Pair | None = None
    ) -> View:
        """A `Weave` of the whole picture, which has the first plane's size by default."""
        size = size or (planes[0].shape[0], planes[0].shape[1])
        if matrix is not None:
            used = [k for k in range(len(planes)) if matrix[:, k].any()] or [0]
            planes, matrix = [planes[k] for k in used], matrix[:, [*used, -1]]
        elif len(planes) == 1 and planes[0].shape == size and planes[0].is_dense:
            return planes[0][..., None]
        result = self.empty((*size, len(planes if matrix is None else matrix)), UINT8)
        fields: dict[str, Any] = dict(zip(PLANE_FIELDS, planes))
        step = Weave(**fields, output=result, size=size, matrix=matrix)
        self.emit(step)
        if self.fuse and not any(plane.buffer.is_mutable for plane in planes):
            self._woven[result.buffer] = replace(step)
        return result

    def pick(self, x: View, rows: Array, columns: Array) -> View:
        """x[rows][:, columns]. Of a woven picture, or a crop of one, only these pixels are made."""
        result = self.empty((len(rows), len(columns), x.shape[2]), UINT8)
        woven = self._woven.get(x.buffer)
        if woven and (corner := _corner(x, woven.output)):
            merged = [woven.layer] if woven.layer else []
            step = replace(woven, output=result, merged=merged)
            rows, columns = rows + corner[0], columns + corner[1]
        else:
            fields: dict[str, Any] = dict(zip(PLANE_FIELDS, channels_of(x)))
            step = Weave(**fields, output=result, size=(x.shape[0], x.shape[1]))
        self.emit(replace(step, rows=rows, columns=columns))
        return result

    def filter(self, kind: str, x: View, weights: Array, dtype: Any, **fields: Any) -> View:
        result, weights = self.empty(x.shape, dtype), np.asarray(weights, np.int32)
        self.emit(Filter(kind=kind, input=self.dense(x), output=result, weights=weights, **fields))
        return result


def channels_of(x: View) -> list[View]:
    return [x[..., channel] for channel in range(x.shape[-1])]


def _corner(x: View, whole: View) -> Pair | None:
    """Where x starts, if it is a rectangle of whole pixels of `whole`."""
    top, left, channel = map(int, np.unravel_index(x.offset, whole.shape))
    part = whole[top : top + x.shape[0], left : left + x.shape[1]]
    is_alike = all(n == 1 or a == b for n, a, b in zip(x.shape, x.strides, part.strides))
    is_part = is_alike and x.shape == part.shape and x.dtype == whole.dtype
    return (top, left) if is_part and not channel and not x.walk else None
