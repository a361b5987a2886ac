"""Scaling, cropping and warping of images."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.image_primitives import SAMPLE_BITS as BITS
from armrun.ir.primitives import Pair
from armrun.ir.values import FLOAT32, INT32, INT64, UINT8, Value, View
from armrun.ops import check
from armrun.ops.base import operator, option
from armrun.ops.vision import conventions
from armrun.ops.vision.conventions import ImageOperator, bands, check_image, check_sides, ranged

MAX_SIDE = 1 << 15
MOST_TERMS = 8  # a longer sum is a reduction


@operator("SCALE", origin="armrun")
class Scale(ImageOperator):
    size: tuple[int, int]
    interpolation: str = option("bilinear", choices=("nearest", "bilinear", "area"))
    sampling: str = option("center", choices=("center", "top_left"))

    def sizes(self, layer: Layer, x: Tensor) -> Shape:
        check_image(x)
        check_sides(self.size, MAX_SIDE)
        is_centred = self.interpolation != "area" or self.sampling == "center"
        require(is_centred, "`interpolation: area` has no `sampling: top_left`")
        return (*self.size, *x.shape[2:])

    def reference(self, layer: Layer, x: Array) -> Array:
        return self.scaled(x, self.size)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        return self.lowered(build, x, self.size)

    def shares(self, inputs: int, outputs: int) -> tuple[Array, Array]:
        """The definition along one axis: the inputs of each output, and their whole weights."""
        at, centred = np.arange(outputs)[:, None], int(self.sampling == "center")
        if self.interpolation == "nearest":
            return (2 * at + centred) * inputs // (2 * outputs), np.ones_like(at)
        if self.interpolation == "bilinear":
            place = ((at + centred / 2) * inputs / outputs - centred / 2).clip(0, inputs - 1)
            low, weight = np.divmod(np.rint(place * 2**BITS).astype(np.int64), 2**BITS)
            places, weights = np.hstack([low, low + 1]), np.hstack([2**BITS - weight, weight])
        else:  # an input is `outputs` long, and an output `inputs`
            places = at * inputs // outputs + np.arange(-(-inputs // outputs) + 1)
            starts = np.maximum(places * outputs, at * inputs)
            ends = np.minimum((places + 1) * outputs, (at + 1) * inputs)
            weights = (ends - starts).clip(0) // math.gcd(inputs, outputs)
            places, weights = places[:, weights.any(0)], weights[:, weights.any(0)]
        return places.clip(max=inputs - 1), weights

    def scaled(self, x: Array, size: Pair) -> Array:
        """The weighted mean, with halves rounded up."""
        if columns_first(x.shape, size):
            return self.scaled(x.swapaxes(0, 1), (size[1], size[0])).swapaxes(0, 1)
        image = np.atleast_3d(x)
        (rows, down), (columns, across) = map(self.shares, x.shape, size)
        total = int(down[0].sum()) * int(across[0].sum())
        result = np.empty((*size, image.shape[2]), UINT8)
        widest = max(rows.shape[1] * x.shape[1], columns.size)
        for band in bands(size[0], widest * image.shape[2]):
            sums = np.einsum("okwc,ok->woc", image[rows[band]], down[band])
            sums = np.einsum("okwc,ok->woc", sums[columns], across)
            result[band] = (sums + total // 2) // total
        return result.reshape(size + x.shape[2:])

    def lowered(self, build: Builder, x: View, size: Pair) -> View:
        image = x if x.rank == 3 else x[..., None]
        (rows, down), (columns, across) = map(self.shares, x.shape, size)
        if size == x.shape[:2]:
            result: Value = image
        elif self.interpolation == "nearest":
            result = build.sample(image, rows, columns)
        elif self.interpolation == "area":
            total = int(down[0].sum() * across[0].sum())
            lane = INT32 if 256 * total < 2**31 else INT64
            between = np.uint16 if max(down[0].sum(), across[0].sum()) <= 257 else lane
            passes, result = [(rows, down, 0), (columns, across, 1)], image
            for taken in passes[:: -1 if columns_first(x.shape, size) else 1]:
                stored = build.store(result, UINT8 if result is image else between)
                result = summed(build, stored, *taken, lane)
            # Up to this size float32 is exact, and much quicker than an integer division.
            quick = (result.astype(FLOAT32) + (total // 2 + 0.5)) * (1 / total)
            result = quick if total < 4096 else (result + total // 2) / total
        else:
            taps = np.hstack([rows, down[:, 1:]]), np.hstack([columns, across[:, 1:]])
            result = build.sample(image, *taps)
        return build.reshape(build.store(result, UINT8), size + x.shape[2:])


def columns_first(shape: Shape, size: Pair) -> bool:
    """Whether scaling the rows first would make something larger than both input and output."""
    return size[0] > shape[0] and size[1] < shape[1]


def summed(build: Builder, x: Value, places: Array, weights: Array, axis: int, lane: Any) -> Value:
    """Weighted sums of an image's rows or columns."""
    terms = build.gather(x, places.T, axis).moveaxis(axis, 0)
    weights = weights.T[:, :, None, None] if axis == 0 else weights.T[:, None, :, None]
    weights = weights.repeat(x.shape[2], 3) if axis else weights
    if len(weights) > MOST_TERMS:
        return build.reduce("sum", terms.astype(lane) * weights, 0)
    products = [terms[k].astype(lane) * weights[k] for k in range(len(weights))]
    return sum(products[1:], products[0])


@operator("LETTERBOX", origin="armrun")
class Letterbox(Scale):
    """Scales as far as fits without distortion, and centres the result on `border_value`."""

    border_value: int = ranged(0, 0, 255)

    def fitted(self, shape: Shape) -> tuple[Pair, list[Pair]]:
        """The picture's size, and the margins on each axis. An odd pixel goes last."""
        ratio = min(self.size[0] / shape[0], self.size[1] / shape[1])
        height, width = (max(int(side * ratio + 0.5), 1) for side in shape[:2])
        spare = (self.size[0] - height, self.size[1] - width, 0)[: len(shape)]
        return (height, width), [(each // 2, each - each // 2) for each in spare]

    def reference(self, layer: Layer, x: Array) -> Array:
        size, margins = self.fitted(x.shape)
        return np.pad(self.scaled(x, size), margins, constant_values=self.border_value)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        size, margins = self.fitted(x.shape)
        return build.pad(self.lowered(build, x, size), margins, self.border_value)


@operator("CROP", origin="armrun")
class Crop(ImageOperator):
    size: tuple[int, int]
    start: tuple[int, int] | str = "center"  # the top row and the left column

    def window(self, shape: Shape) -> tuple[slice, ...]:
        check_sides(self.size, MAX_SIDE)
        if isinstance(self.start, str):
            require(self.start.lower() == "center", "its start must be [top, left] or center")
            start = [(whole - part) // 2 for whole, part in zip(shape, self.size)]
        else:
            start = list(self.start)
        inside = all(0 <= at <= whole - part for at, whole, part in zip(start, shape, self.size))
        require(inside, f"{list(self.size)} from {start} does not lie inside {list(shape[:2])}")
        return tuple(slice(at, at + part) for at, part in zip(start, self.size))

    def sizes(self, layer: Layer, x: Tensor) -> Shape:
        self.window(check.rank(x, 2, 3))
        return (*self.size, *x.shape[2:])

    def reference(self, layer: Layer, x: Array) -> Array:
        return x[self.window(x.shape)]

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        return x[self.window(x.shape)]


@dataclass(eq=False, repr=False)
class Sampling(ImageOperator):
    """Reads an image at float32 places. Pixels lie at whole numbers, and "nearest" rounds down.

    A place that is NaN gives `border_value` with either border.
    """

    interpolation: str = option("bilinear", choices=("nearest", "bilinear"))
    border: str = option("constant", choices=conventions.BORDERS)
    border_value: int = ranged(0, 0, 255)

    def sampled(self, x: Array, xs: Array, ys: Array) -> Array:
        result = np.empty(xs.shape + x.shape[2:], UINT8)
        for band in bands(len(result), result[0].size):
            result[band] = self.sampled_band(x, xs[band], ys[band])
        return result

    def sampled_band(self, x: Array, xs: Array, ys: Array) -> Array:
        image, is_lost = np.atleast_3d(x), (np.isnan(xs) | np.isnan(ys))[..., None]
        height, width = x.shape[:2]

        def pixels(rows: Array, columns: Array) -> Array:
            found = image[rows.clip(0, height - 1), columns.clip(0, width - 1)].astype(np.int64)
            inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
            is_kept = inside[..., None] | (self.border == "replicate")
            return np.where(is_kept & ~is_lost, found, self.border_value)

        ys, xs = (np.nan_to_num(each.astype(float)).clip(-(2**20), 2**20) for each in (ys, xs))
        if self.interpolation == "nearest":
            result = pixels(np.floor(ys).astype(int), np.floor(xs).astype(int))
        else:
            top, down = np.divmod(np.rint(ys * 2**BITS).astype(np.int64), 2**BITS)
            left, across = np.divmod(np.rint(xs * 2**BITS).astype(np.int64), 2**BITS)
            total = sum(
                pixels(top + i, left + j) * (high * wide)[..., None]
                for i, high in enumerate((2**BITS - down, down))
                for j, wide in enumerate((2**BITS - across, across))
            )
            result = np.floor(total / 4**BITS + 0.5)
        return result.reshape(xs.shape + x.shape[2:])

    def lowered(self, build: Builder, layer: Layer, x: View, **places: Value) -> View:
        image, shape = x if x.rank == 3 else x[..., None], layer.output.shape
        fields = {"replicates": self.border == "replicate", "border_value": self.border_value}
        fields["is_bilinear"] = self.interpolation == "bilinear"
        return build.reshape(build.warp(image, (shape[0], shape[1]), places, **fields), shape)


@operator("REMAP", origin="armrun")
class Remap(Sampling):
    def sizes(self, layer: Layer, x: Tensor, map_x: Tensor, map_y: Tensor) -> Shape:
        check_sides(check_image(x)[:2], MAX_SIDE)
        check.dtype(map_x, FLOAT32)
        check.dtype(map_y, FLOAT32)
        check_sides(check.rank(map_x, 2), MAX_SIDE)
        check.shape(map_y, map_x.shape)
        return map_x.shape + x.shape[2:]

    def reference(self, layer: Layer, x: Array, map_x: Array, map_y: Array) -> Array:
        return self.sampled(x, map_x, map_y)

    def lower(self, build: Builder, layer: Layer, x: View, map_x: View, map_y: View) -> Value:
        return self.lowered(build, layer, x, xs=map_x, ys=map_y)


@operator("WARP_AFFINE", origin="armrun")
class WarpAffine(Sampling):
    """The rows of `matrix` take an output's (x, y, 1) to its place in the input, in float32."""

    size: tuple[int, int] = (0, 0)  # the input's

    def sizes(self, layer: Layer, x: Tensor, matrix: Tensor) -> Shape:
        check_sides(check_image(x)[:2], MAX_SIDE)
        check.shape(matrix, (2 if self.name == "WARP_AFFINE" else 3, 3), FLOAT32, INT32)
        size = self.size if any(self.size) else x.shape[:2]
        check_sides(size, MAX_SIDE)
        return size + x.shape[2:]

    def reference(self, layer: Layer, x: Array, matrix: Array) -> Array:
        down, across = np.indices(layer.output.shape[:2], np.float32, sparse=True)
        xs, ys, *depth = (a * across + (b * down + c) for a, b, c in matrix.astype(np.float32))
        return self.sampled(x, *((xs / depth[0], ys / depth[0]) if depth else (xs, ys)))

    def lower(self, build: Builder, layer: Layer, x: View, matrix: View) -> Value:
        return self.lowered(build, layer, x, matrix=matrix)


@operator("WARP_PERSPECTIVE", origin="armrun")
class WarpPerspective(WarpAffine):
    """As WARP_AFFINE, with a third row that divides the other two."""
