"""Compute Library's layers for detection networks. Tensors are float32 and NHWC."""

from typing import Any

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, INT32, Value, View, apply, constant, where
from armrun.ops import check
from armrun.ops.base import Operator, operator, option
from armrun.ops.nn.sliding import per_axis
from armrun.quant import rounding

FARTHEST = 1 << 20  # a region's corner and size, in pixels: times its cells, they fit in int32


@operator("ROI_POOLING", origin="armrun")
class RoiPooling(Operator):
    """The maximum of each cell of each region, or 0. `rois` has rows of image, x1, y1, x2, y2."""

    size: tuple[int, int]
    spatial_scale: float = 1.0

    def shapes(self, layer: Layer, x: Tensor, rois: Tensor) -> Shape:
        check.shape(rois, (check.rank(rois, 2)[0], 5), FLOAT32, INT32, np.uint16)
        require(max(per_axis(self.size, 2, "size")) <= 1024, "its size must be at most 1024")
        return (rois.shape[0], *self.size, check.floats(x, 4)[3])

    def reference(self, layer: Layer, x: Array, rois: Array) -> Array:
        result = np.zeros(layer.output.shape, FLOAT32)
        for cells, roi in zip(result, np.nan_to_num(rois.astype(FLOAT32))):
            require(-1 < roi[0] < len(x), "an index is out of range")
            box = np.nan_to_num(np.r_[roi[1:3], roi[3:] - roi[1:3]] * self.spatial_scale)
            left, top, width, height = rounding.away(box.clip(-FARTHEST, FARTHEST)).astype(int)
            ys = (top + np.arange(self.size[0] + 1) * max(height, 1) // self.size[0]).clip(0)
            xs = (left + np.arange(self.size[1] + 1) * max(width, 1) // self.size[1]).clip(0)
            for i, j in np.ndindex(self.size):
                pixels = x[int(roi[0]), ys[i] : ys[i + 1], xs[j] : xs[j + 1]]
                cells[i, j] = np.fmax.reduce(pixels, (0, 1), initial=-np.inf if pixels.size else 0)
        return result

    def lower(self, build: Builder, layer: Layer, x: View, rois: View) -> Value:
        rois = build.store(rois, FLOAT32)
        images = build.gather(constant(np.arange(x.shape[0]), INT32), rois[:, :1].astype(INT32))
        corners, sizes = (
            apply("round_away", each * self.spatial_scale).astype(INT32).clamp(least, FARTHEST)
            for each, least in ((rois[:, 1:3], -FARTHEST), (rois[:, 3:] - rois[:, 1:3], 1))
        )
        regions = build.concatenate([images, corners, sizes], 1)
        result = build.empty(layer.output.shape, FLOAT32)
        numbers = dict(zip(("height", "width", "size", "high", "low"), x.shape[1:] + self.size))
        return build.routine("roi_pool", result, x, regions, items=result[..., :1].size, **numbers)


@operator("CROP_RESIZE", origin="armrun")
class CropResize(Operator):
    """Samples `boxes` of the images at `indices`. A box is (y1, x1, y2, x2), as fractions."""

    size: tuple[int, int]
    interpolation: str = option("bilinear", choices=("bilinear", "nearest"))
    extrapolation_value: float = 0.0

    def shapes(self, layer: Layer, x: Tensor, boxes: Tensor, indices: Tensor) -> Shape:
        check.dtype(indices, INT32)
        check.shape(boxes, (*check.rank(indices, 1), 4), FLOAT32)
        require(x.size, "its image is empty")
        return (indices.size, *per_axis(self.size, 2, "size"), check.floats(x, 4)[3])

    def places(self, boxes: Any, shape: Shape) -> tuple[Any, Any, Any]:
        """Each sample's row and column, and whether it is inside. A lone one is in the middle."""
        down, across = (np.linspace(0.5 * (n == 1), 1, n, dtype=FLOAT32) for n in self.size)
        y1, x1, y2, x2 = (boxes[:, k, None, None, None] for k in range(4))
        ys = (y1 + (y2 - y1) * down[:, None, None]) * (shape[1] - 1)
        xs = (x1 + (x2 - x1) * across[:, None]) * (shape[2] - 1)
        return ys, xs, (ys >= 0) & (ys <= shape[1] - 1) & (xs >= 0) & (xs <= shape[2] - 1)

    def reference(self, layer: Layer, x: Array, boxes: Array, indices: Array) -> Array:
        require(((indices >= 0) & (indices < len(x))).all(), "an index is out of range")
        *places, is_inside = self.places(boxes, x.shape)
        places = [*map(rounding.away, places)] if self.interpolation == "nearest" else places
        down, across = (1 - abs(at - np.arange(n)).clip(0, 1) for at, n in zip(places, x.shape[1:]))
        sums = [a @ np.tensordot(d[:, 0], x[at], 1) for d, a, at in zip(down, across, indices)]
        return np.where(is_inside, np.reshape(sums, layer.output.shape), self.extrapolation_value)

    def lower(self, build: Builder, layer: Layer, x: View, boxes: View, indices: View) -> Value:
        (ys, xs, is_inside), (batch, height, width, depth) = self.places(boxes, x.shape), x.shape
        starts = build.gather(constant(np.arange(batch), INT32)[:, None, None, None], indices)
        pixels, terms = build.reshape(x, (batch * height * width, depth)), []
        if self.interpolation == "nearest":
            ys, xs = apply("round_away", ys), apply("round_away", xs)
        for i, j in np.ndindex(2, 2):
            rows, columns = apply("floor", ys) + i, apply("floor", xs) + j
            line = starts * height + rows.astype(INT32).clamp(0, height - 1)
            taken = build.gather(pixels, line * width + columns.astype(INT32).clamp(0, width - 1))
            weights = build.store((1 - abs(ys - rows)) * (1 - abs(xs - columns)))
            terms.append(taken[..., 0, :] * weights)
        return where(build.store(is_inside), sum(terms), self.extrapolation_value)


@operator("PRIOR_BOX", origin="armrun")
class PriorBox(Operator):
    """SSD's anchors for each pixel of `x`: a row of corners as x, y, x, y, and one of variances."""

    min_sizes: tuple[float, ...]
    max_sizes: tuple[float, ...] = ()
    aspect_ratios: tuple[float, ...] = ()
    variances: tuple[float, float, float, float] = (0.1, 0.1, 0.2, 0.2)
    flip: bool = True
    clip: bool = False
    offset: float = 0.5
    steps: tuple[float, float] = (0.0, 0.0)  # down and across; 0 for the image's size over x's

    output_types = (FLOAT32,)

    def sides(self) -> Array:
        """The width and height of each of a pixel's boxes."""
        flipped = (each for r in (1, *self.aspect_ratios) for each in (r, 1 / r)[: 1 + self.flip])
        ratios = np.sqrt(list({round(each, 6): each for each in flipped}.values()))
        sides = [np.outer(self.min_sizes, each) for each in (ratios, 1 / ratios)]
        if self.max_sizes:
            middle = np.sqrt(np.multiply(self.min_sizes, self.max_sizes))
            sides = [np.insert(each, 1, middle, 1) for each in sides]
        return np.stack(sides, -1).reshape(-1, 2)

    def shapes(self, layer: Layer, x: Tensor, image: Tensor) -> Shape:
        least = min(*self.min_sizes or [0], *self.max_sizes, *self.aspect_ratios, image.size)
        require(least > 0, "it needs min_sizes, and its sizes and ratios must be above 0")
        is_paired = len(self.max_sizes) in (0, len(self.min_sizes))
        require(is_paired and check.rank(image, 4), "it needs a max_size for each min_size")
        return 2, check.rank(x, 4)[1] * x.shape[2] * len(self.sides()) * 4

    def reference(self, layer: Layer, x: Any, image: Any) -> Array:
        steps = np.where(self.steps, self.steps, np.divide(image.shape[1:3], x.shape[1:3]))
        centres = (np.argwhere(np.ones(x.shape[1:3])) + self.offset) * steps
        boxes = centres[:, None, None, ::-1] + self.sides()[:, None] * [[-0.5], [0.5]]
        boxes = (boxes / image.shape[2:0:-1]).clip(*(0, 1) if self.clip else (-np.inf, np.inf))
        return np.array([boxes.ravel(), np.resize(self.variances, boxes.size)], FLOAT32)

    def lower(self, build: Builder, layer: Layer, x: View, image: View) -> Value:
        return constant(self.reference(layer, x, image))


@operator("YOLO", origin="armrun")
class Yolo(Operator):
    """The logistic of each box's x, y, objectness and classes. Its width and height stay."""

    classes: int

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        fits = self.classes >= 0 and not check.floats(x, 4)[3] % (self.classes + 5)
        require(fits, f"the channels of {x} must be a multiple of its classes + 5")
        return x.shape

    def is_side(self, channels: int) -> Array:
        return np.isin(np.arange(channels) % (self.classes + 5), (2, 3))

    def reference(self, layer: Layer, x: Array) -> Array:
        return np.where(self.is_side(x.shape[3]), x, 1 / (1 + np.exp(-x)))

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        return where(constant(self.is_side(x.shape[3])), x, apply("logistic", x))
