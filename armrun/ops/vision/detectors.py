"""Edges, corners and HOG."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from operator import add, mul
from typing import Any, ClassVar

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor, bound
from armrun.ir.builder import Builder
from armrun.ir.primitives import Geometry
from armrun.ir.values import FLOAT32, INT32, UINT8, Value, View, apply, constant
from armrun.ops import check
from armrun.ops.base import Operator, Parameter, Specializer, operator, option
from armrun.ops.evaluate import infer
from armrun.ops.vision.conventions import MAX_POINTS, ImageOperator, check_plane, ranged, shifted
from armrun.ops.vision.filters import Derivative, Sobel, check_side, is_peak

TAN_22_5 = np.float32(2**0.5 - 1)
RING = (3, 4, 5, 6, 6, 6, 5, 4, 3, 2, 1, 0, 0, 0, 1, 2)  # the columns of a circle in a 7x7 window


def rounded_length(dx: Value, dy: Value) -> Value:
    dx, dy = dx.astype(FLOAT32), dy.astype(FLOAT32)
    return apply("round_even", apply("sqrt", dx * dx + dy * dy))


class Detector(ImageOperator):
    """Scores all places side by side, and then chooses among them, which is serial.

    The two become a layer each, so that a GPU can take the first. Each has a reference and a
    lowering. The scores leave out a `rim` of the image.
    """

    score: Callable[..., Any]
    lower_score: Callable[..., Any]
    choose: Callable[..., Any]
    lower_choice: Callable[..., Any]
    score_type: ClassVar[Any] = UINT8
    rim: ClassVar[Any] = 0

    def score_shape(self, x: Tensor) -> Shape:
        return tuple(side - 2 * self.rim for side in x.shape)

    def reference(self, layer: Layer, x: Array) -> Any:
        return self.choose(layer, self.score(layer, x))

    def expand(self, specializer: Specializer, layer: Layer) -> list[Tensor]:
        infer(layer)
        scores = Tensor(f"{layer.name}/scores", self.score_shape(layer.input()), self.score_type)
        if min(scores.shape) < 1:  # the image is smaller than the window
            return [bound(each, np.zeros(each.shape, each.dtype)) for each in layer.outputs]
        first, second = Operator(), Operator()
        vars(first).update(name=self.name, reference=self.score, lower=self.lower_score)
        vars(second).update(name=self.name, reference=self.choose, lower=self.lower_choice)
        scoring = replace(layer, name=scores.name, operator=first, outputs=[scores])
        specializer.layers.append(scoring)
        specializer.layers.append(replace(layer, operator=second, inputs=[scores]))
        return layer.outputs


@operator("CANNY_EDGE", origin="armrun")
class CannyEdge(Detector):
    """A gradient longer than both neighbours scores 1 above `lower`, and 255 above `upper`."""

    lower: float = ranged(50.0, 0, 1_000_000)  # type: ignore[assignment]
    upper: float = ranged(150.0, 0, 1_000_000)
    size: int = 3
    norm: str = option("l1", choices=("l1", "l2"))

    def sizes(self, layer: Layer, x: Tensor) -> Shape:
        check_side(self.size, 3, 5, 7)
        require(self.lower <= self.upper, "its upper must not be below its lower")
        return check_plane(x)

    def score(self, layer: Layer, x: Array) -> Array:
        dx, dy = (each.astype(FLOAT32) for each in Sobel(size=self.size).reference(layer, x))
        length = abs(dx) + abs(dy) if self.norm == "l1" else np.rint(np.sqrt(dx * dx + dy * dy))
        ways = [abs(dy) < abs(dx) * TAN_22_5, abs(dx) < abs(dy) * TAN_22_5, dx * dy > 0]
        cell, cells = np.select(ways, [3, 1, 0], 2), shifted(np.pad(length, 1), 3, 3)
        is_ridge = (length > np.choose(cell, cells)) & (length > np.choose(8 - cell, cells))
        return is_ridge * np.select([length > self.upper, length > self.lower], [255, 1])

    def lower_score(self, build: Builder, layer: Layer, x: View) -> Value:
        dx, dy = Sobel(size=self.size).lower(build, layer, x)
        lengths = abs(dx) + abs(dy) if self.norm == "l1" else rounded_length(dx, dy).astype(INT32)
        scores, padded = build.empty(x.shape, UINT8), build.pad(lengths, [(1, 1)] * 2)
        numbers = {"size": self.size, "low": int(self.lower), "high": int(self.upper)}
        return build.routine("canny_scores", scores, dx, dy, padded, items=x.shape[0], **numbers)

    def choose(self, layer: Layer, scores: Array) -> Array:
        marks = np.pad(scores, 1)
        front = np.flatnonzero(marks == 255)
        while front.size:
            near = front[:, None] + np.add.outer(np.r_[-1:2] * marks.shape[1], np.r_[-1:2]).ravel()
            front = np.unique(near[marks.flat[near] == 1])
            marks.flat[front] = 255
        return np.where(marks[1:-1, 1:-1] == 255, 255, 0)

    def lower_choice(self, build: Builder, layer: Layer, scores: View) -> Value:
        room = 5 * (scores.shape[0] + 2) * (scores.shape[1] + 1)
        return build.routine("trace_edges", build.empty(scores.shape, UINT8), scores, scratch=room)


@dataclass(eq=False, repr=False)
class PointDetector(Detector):
    """Gives rows of x, y and strength, strongest first, then in reading order; and their count."""

    max_points: int = ranged(1000, 1, MAX_POINTS)

    output_types = (FLOAT32, INT32)
    # Scores must be above the first, be 3x3 peaks if the second, and be the third apart. The fourth
    # is the pixels from one score to the next.
    rule: ClassVar[Any]

    def sizes(self, layer: Layer, x: Tensor) -> list[Shape]:
        check_plane(x)
        return [(self.max_points, 3), ()]

    def choose(self, layer: Layer, scores: Array) -> list[Any]:
        limit, suppress, distance, spacing = self.rule
        peaks = is_peak(np.pad(scores.astype(FLOAT32), 1, constant_values=np.inf)) | (not suppress)
        ys, xs = np.nonzero((scores > np.float32(limit)) & peaks)
        places = self.rim + np.c_[xs, ys] * spacing
        found = np.c_[places, scores[ys, xs]].astype(FLOAT32)
        points, count = np.zeros((self.max_points, 3), FLOAT32), 0
        for point in found[np.argsort(-found[:, 2], kind="stable")]:
            if count == self.max_points:
                break
            gaps = points[: count if distance else 0, :2] - point[:2]
            if not (np.square(gaps).sum(1) < np.float32(distance) ** 2).any():
                points[count], count = point, count + 1
        return [points, count]

    def lower_choice(self, build: Builder, layer: Layer, scores: View) -> list[Value]:
        numbers = dict(zip(("limit", "yes", "distance", "high"), self.rule), low=self.rim)
        (height, width), line = scores.shape, scores.strides[0]
        numbers |= {"height": height, "width": width, "size": line, "count": self.max_points}
        run = scores.restride([(height - 1) * line + width], [1])
        rows = build.empty([3 * self.max_points + 1], FLOAT32)
        room = scores.size * (4 if numbers["yes"] else 16)  # at most one in four is a peak
        build.routine(f"list_points_{scores.dtype}", rows, run, scratch=room, **numbers)
        return [build.reshape(rows[:-1], (self.max_points, 3)), rows[-1]]


@operator("FAST_CORNERS", origin="armrun")
class FastCorners(PointDetector):
    """A score is the largest threshold by which an arc of 9 is all brighter, or all darker."""

    threshold: int = ranged(20, 1, 255)
    suppress: bool = True

    rim = 3
    rule = property(lambda self: (self.threshold - 1, self.suppress, 0, 1))

    def score(self, layer: Layer, x: Array) -> Array:
        cells = shifted(x.astype(np.int16), 7, 7)
        ring = np.array([cells[7 * RING[k - 4] + RING[k]] - cells[24] for k in range(-8, 16)])
        arcs = (np.maximum(ring[k : k + 9].min(0), -ring[k : k + 9].max(0)) for k in range(16))
        return (most := reduce(np.maximum, arcs) - 1) * (most >= self.threshold)

    def lower_score(self, build: Builder, layer: Layer, x: View) -> Value:
        (height, width), run = x.shape, build.empty([x.size - 6 * x.shape[1] - 6], UINT8)
        numbers = {"size": 128, "count": run.size, "low": self.threshold}
        build.routine("fast_scores", run, x, items=-(-run.size // 128), **numbers)
        return run.restride((height - 6, width - 6), (width, 1))


@operator("HARRIS_CORNERS", origin="armrun")
class HarrisCorners(PointDetector):
    """A score is det - sensitivity * trace^2 of the gradients' products, summed over the block."""

    threshold: float = 1e-5
    min_distance: float = ranged(5.0, 0, 10_000)
    sensitivity: float = ranged(0.04, 0, 0.25)
    size: int = 3
    block: int = 3

    score_type = FLOAT32
    rim = property(lambda self: self.block // 2)
    rule = property(lambda self: (self.threshold, True, self.min_distance, 1))

    def sizes(self, layer: Layer, x: Tensor) -> list[Shape]:
        check_side(self.size, 3, 5, 7)
        require(self.block in (3, 5, 7), f"its block is {self.block}, and must be 3 or 5 or 7")
        return super().sizes(layer, x)

    def response(self, gradients: list[Any], store: Callable[[Any], Any]) -> Any:
        """Of arrays or of views, so that both round alike and ties fall the same way."""
        dx, dy = ([x.astype(FLOAT32) for x in shifted(each, self.block, 1)] for each in gradients)
        columns = (reduce(add, map(mul, a, b)) for a, b in ((dx, dx), (dx, dy), (dy, dy)))
        xx, xy, yy = (reduce(add, shifted(store(each), 1, self.block)) for each in columns)
        trace, scale = xx + yy, 2 ** (self.size - 1) * 255 * self.block
        return (xx * yy - xy * xy - trace * trace * self.sensitivity) * scale**-4

    def score(self, layer: Layer, x: Array) -> Array:
        return self.response(Sobel(size=self.size).reference(layer, x), np.asarray)

    def lower_score(self, build: Builder, layer: Layer, x: View) -> Value:
        return self.response(Sobel(size=self.size).lower(build, layer, x), build.store)


@operator("HOG_DESCRIPTOR", origin="armrun")
class HogDescriptor(ImageOperator):
    """Gives [rows of blocks, columns of blocks, cells times bins]. Sizes are in pixels."""

    cell: int = ranged(8, 1, 128)
    block: int = ranged(16, 1, 128)
    stride: int = ranged(8, 1, 128)
    bins: int = ranged(9, 2, 64)
    norm: str = option("l2hys", choices=("l2hys", "l2", "l1"))
    clip: float = ranged(0.2, 0, 1)
    phase: str = option("unsigned", choices=("unsigned", "signed"))

    output_types: ClassVar[Any] = (FLOAT32,)

    def blocks(self, shape: Shape) -> Shape:
        self.check_ranges()
        fits = not (self.block % self.cell or self.stride % self.cell or self.block > 8 * self.cell)
        require(fits, "its stride must be a multiple of its cell, and its block 1 to 8 cells")
        require(self.norm == "l2hys" or np.isclose(self.clip, 0.2), "its clip needs `norm: l2hys`")
        counts = (max((side - self.block) // self.stride + 1, 0) for side in shape)
        return (*counts, (self.block // self.cell) ** 2 * self.bins)

    def sizes(self, layer: Layer, x: Tensor) -> Any:
        return self.blocks(check_plane(x))

    def places(self, dx: Array, dy: Array) -> Array:
        """Where gradients fall among the bins."""
        turns = np.arctan2(dy.astype(float), dx) / (2 * np.pi)
        if self.phase == "signed":
            return np.rint(turns * 256) % 256 * self.bins / 255 + 0.5
        return np.floor(turns * 360 + 180 * (dy < 0) + 1e-9) * self.bins / 180 + 0.5

    def reference(self, layer: Layer, x: Array) -> Array:
        (dx, dy), shape = Derivative().reference(layer, x), self.blocks(x.shape)
        length, (low, share) = np.rint(np.hypot(dx, dy)), np.divmod(self.places(dx, dy), 1)
        cells = np.zeros((*(side // self.cell + 1 for side in x.shape), self.bins))
        ys, xs = np.indices(x.shape) // self.cell
        for at, votes in ((low, length * (1 - share)), (low + 1, length * share)):
            np.add.at(cells, (ys, xs, at.astype(int) % self.bins), votes)
        side, step = self.block // self.cell, self.stride // self.cell
        cells = np.pad(cells, [(0, side), (0, side), (0, 0)])
        parts = shifted(cells, side, side)
        blocks = np.dstack([part[::step, ::step][: shape[0], : shape[1]] for part in parts])
        total = (blocks if self.norm == "l1" else blocks**2).sum(-1, keepdims=True)
        blocks = blocks / (np.sqrt(total) + 0.1 * shape[2])
        if self.norm == "l2hys":
            blocks = blocks.clip(max=self.clip)
            blocks /= np.linalg.norm(blocks, axis=-1, keepdims=True) + 0.001
        return blocks

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        (dx, dy), shape, cell = Derivative().lower(build, layer, x), self.blocks(x.shape), self.cell
        every = constant(self.places(*np.mgrid[-255:256, -255:256]).ravel() % self.bins, FLOAT32)
        places = build.gather(every, dx * 511 + dy + 255 * 512)
        length = build.store(rounded_length(dx, dy))
        rows, columns, bins = x.shape[0] // cell, x.shape[1] // cell, []
        for at in range(self.bins):
            nearness = abs(abs(places - at) - self.bins / 2) - (self.bins / 2 - 1)  # bins wrap
            votes = build.store(length * apply("maximum", nearness, 0))
            squares = votes.restride((rows, cell, x.shape[1]), (cell * x.shape[1], x.shape[1], 1))
            sums = build.store(build.reduce("sum", squares, 1))[:, : columns * cell]
            bins.append(build.reduce("sum", build.reshape(sums, (rows, columns, cell)), 2, True))
        cells, side, step = build.concatenate(bins, 2), self.block // cell, self.stride // cell
        line, run = columns * self.bins, side * self.bins
        walk = cells.restride((*shape[:2], side, run), (step * line, step * self.bins, line, 1))
        blocks: Value = build.reshape(build.copy(walk), shape)
        total = build.reduce("sum", blocks if self.norm == "l1" else blocks * blocks, -1, True)
        blocks = blocks / build.store(apply("sqrt", total) + 0.1 * shape[2])
        if self.norm == "l2hys":
            blocks = build.store(apply("minimum", blocks, self.clip))
            total = build.reduce("sum", blocks * blocks, -1, True)
            blocks /= build.store(apply("sqrt", total) + 0.001)
        return blocks


@operator("HOG_DETECTOR", origin="armrun")
class HogDetector(PointDetector, HogDescriptor):
    """Scores each window by `weights`, whose last is the bias. A point is a window's top left."""

    window: tuple[int, int] = (128, 64)
    threshold: float = 0.0

    score_type = FLOAT32
    rule = property(lambda self: (self.threshold, False, 0, self.stride))

    def parameters(self, x: Tensor) -> dict[str, Parameter]:
        size = math.prod(self.blocks(self.window))
        fits = size and not any((side - self.block) % self.stride for side in self.window)
        require(fits, f"its window {list(self.window)} must be a block and whole strides")
        return {"weights": Parameter((size + 1,), size)}

    def sizes(self, layer: Layer, x: Tensor, weights: Tensor) -> list[Shape]:  # type: ignore[override]
        check.shape(weights, self.parameters(x)["weights"].shape, FLOAT32)
        return super().sizes(layer, x)

    def score_shape(self, x: Tensor) -> Shape:
        return tuple((side - part) // self.stride + 1 for side, part in zip(x.shape, self.window))

    def reference(self, layer: Layer, x: Array, weights: Array) -> Any:  # type: ignore[override]
        return self.choose(layer, self.score(layer, x, weights))

    def score(self, layer: Layer, x: Array, weights: Array) -> Array:
        blocks = shifted(HogDescriptor.reference(self, layer, x), *self.blocks(self.window)[:2])
        return sum(map(np.dot, blocks, np.split(weights[:-1], len(blocks)))) + weights[-1]

    def lower_score(self, build: Builder, layer: Layer, x: View, weights: View) -> Value:
        blocks = build.store(self.lower(build, layer, x))[None]
        (rows, columns, depth), (height, width) = self.blocks(self.window), layer.output.shape
        kernel = build.reshape(weights[:-1], (1, rows, columns, depth))
        sums = build.conv(blocks, kernel, Geometry((rows, columns)), (height, width), FLOAT32)
        return sums[0, ..., 0] + weights[-1]
