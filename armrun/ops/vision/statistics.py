"""Statistics of a whole plane."""

from typing import Any

import numpy as np

from armrun.graph import Array, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, INT16, INT32, INT64, UINT8, Value, View, apply, where
from armrun.ops.base import operator
from armrun.ops.vision.conventions import MAX_POINTS, ImageOperator, check_plane, ranged
from armrun.ops.vision.pixels import TableLookup

RUN_PIXELS = 1 << 15


def counts_up_to(build: Builder, x: View) -> View:
    """How many pixels are at most 0, at most 1, and so on."""
    runs = -(-x.size // RUN_PIXELS)
    counts = build.empty((runs, 256), INT32)
    build.routine("histogram", counts, x, items=runs, size=RUN_PIXELS, count=x.size)
    return build.cumsum(build.reduce("sum", counts, 0), 0)


@operator("HISTOGRAM", origin="armrun")
class Histogram(ImageOperator):
    """Counts the `range` values from `offset` on, in equal bins."""

    bins: int = ranged(256, 1, 256)
    offset: int = ranged(0, 0, 255)
    range: int = ranged(256, 1, 256)

    output_types = (np.uint32,)

    def sizes(self, layer: Layer, x: Tensor) -> Shape:
        check_plane(x)
        return (self.bins,)

    def reference(self, layer: Layer, x: Array) -> Array:
        values = x.astype(INT32) - self.offset
        values = values[(values >= 0) & (values < self.range)]
        return np.bincount((values * self.bins // self.range).astype(np.intp), minlength=self.bins)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        starts = self.offset - (-np.arange(self.bins + 1, dtype=np.int64) * self.range // self.bins)
        below = build.gather(build.pad(counts_up_to(build, x), [(1, 0)]), starts.clip(max=256))
        return below[1:] - below[:-1]


@operator("EQUALIZE_HISTOGRAM", origin="armrun")
class EqualizeHistogram(ImageOperator):
    """Spreads the values above the darkest evenly up to 255. A flat image stays as it is."""

    def sizes(self, layer: Layer, x: Tensor) -> Shape:
        return check_plane(x)

    def reference(self, layer: Layer, x: Array) -> Array:
        above = np.bincount(x.ravel()).cumsum() - (x == x.min()).sum()
        scale = np.float32(255) / np.float32(above[-1])
        return np.rint(above.astype(FLOAT32) * scale)[x] if above[-1] else x

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        counts = counts_up_to(build, x)
        darkest = build.reduce("min", where(counts > 0, counts, x.size), 0)
        spread = (counts - darkest).astype(FLOAT32) * (255 / (x.size - darkest).astype(FLOAT32))
        table = where(darkest < x.size, apply("round_even", spread).astype(INT32), np.arange(256))
        return TableLookup().lower(build, layer, x, build.store(table, UINT8))


@operator("INTEGRAL_IMAGE", origin="armrun")
class IntegralImage(EqualizeHistogram):
    """The sum of each pixel and all above and to the left of it, modulo 2^32."""

    output_types = (np.uint32,)

    def reference(self, layer: Layer, x: Array) -> Array:
        return x.cumsum(0, np.uint32).cumsum(1, np.uint32)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        if build.is_gpu:
            return build.cumsum(build.cumsum(x, 0), 1)
        return build.routine("integral", build.empty(x.shape, np.uint32), x, scratch=4 * x.shape[1])


@operator("MEAN_STD_DEV", origin="armrun")
class MeanStdDev(ImageOperator):
    """The mean, and the standard deviation with the number of pixels as its divisor."""

    output_types = (FLOAT32, FLOAT32)

    def sizes(self, layer: Layer, x: Tensor) -> list[Shape]:
        check_plane(x)
        return [(), ()]

    def reference(self, layer: Layer, x: Array) -> list[Array]:
        return [x.mean(), x.std()]

    def lower(self, build: Builder, layer: Layer, x: View) -> list[Value]:
        height = x.shape[0]
        rows = build.routine("row_moments", build.empty((2, height), INT32), x, items=height)
        sums = build.store(build.reduce("sum", rows.astype(INT64), 1))
        # Around the whole number nearest to the mean the sums are exact, and nothing cancels.
        whole = (sums[0] + x.size // 2) / x.size
        rest = (sums[0] - whole * x.size).astype(FLOAT32) / x.size
        squares = (sums[1] - whole * (sums[0] * 2 - whole * x.size)).astype(FLOAT32) / x.size
        return [whole.astype(FLOAT32) + rest, apply("sqrt", squares - rest * rest)]


@operator("MIN_MAX_LOCATION", origin="armrun")
class MinMaxLocation(ImageOperator):
    """The least value, a list of its first places and their count; then those of the greatest."""

    max_points: int = ranged(1, 1, MAX_POINTS)

    output_types = (0, FLOAT32, INT32) * 2

    def sizes(self, layer: Layer, x: Tensor) -> list[Shape]:
        check_plane(x, UINT8, INT16, FLOAT32)
        return [(), (self.max_points, 3), ()] * 2

    def reference(self, layer: Layer, x: Array) -> list[Any]:
        results = []
        for fold, start in ((np.fmin, np.inf), (np.fmax, -np.inf)):
            value = fold.reduce(x.astype(FLOAT32), None, initial=start)
            places = np.argwhere(x == value)[: self.max_points, ::-1]
            points = np.zeros((self.max_points, 3))
            points[: len(places), :2], points[: len(places), 2] = places, value
            results += [value, points, len(places)]
        return results

    def lower(self, build: Builder, layer: Layer, x: View) -> list[Value]:
        (height, width), most = x.shape, self.max_points
        if x.dtype == UINT8:
            extremes = build.empty((2, height), UINT8)
            build.routine("row_extremes", extremes, x, items=height)
        else:
            extremes = build.concatenate([build.reduce(k, x[None], 2) for k in ("min", "max")], 0)
        least, greatest = build.reduce("min", extremes[:1], 1), build.reduce("max", extremes[1:], 1)
        values = build.concatenate([least, greatest], 0)[:, None]
        # A sort keeps the order of ties, so the first rows that hold a value come to the front.
        rows = build.top_indices(apply("equal", extremes, values), min(most, height))
        pixels = build.reshape(build.gather(x, rows), (2, rows.shape[1] * width))
        hits = build.store(apply("equal", pixels, values))
        places = build.top_indices(hits, min(most, hits.shape[1]))
        is_hit, points = build.gather(hits, places, 1, 1), build.empty((*places.shape, 3), FLOAT32)
        parts = apply("remainder", places, width), build.gather(rows, places / width, 1, 1), values
        for at, part in enumerate(parts):
            build.assign(points[..., at], where(is_hit, part, 0))
        points = build.pad(points, [(0, 0), (0, most - places.shape[1]), (0, 0)])
        counts = build.store(build.reduce("sum", is_hit, 1))
        return [each[at] for at in (0, 1) for each in (values[:, 0], points, counts)]
