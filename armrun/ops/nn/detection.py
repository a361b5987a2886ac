"""Box suppression, and the post-processing of single-shot detectors."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, INT32, Value, View, apply, constant, where
from armrun.ops import check
from armrun.ops.base import MapOptions, Operator, integers, operator
from armrun.quant import requantize, rounding

Test = Callable[[Array], Array]
Detections = tuple[View, Value, Value]  # anchors, classes and scores


def _overlaps(box: Array, boxes: Array) -> Array:
    """Intersection over union with each of `boxes`, or 0 where either has no area."""
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    first, last = np.minimum(box[:2], box[2:]), np.maximum(box[:2], box[2:])
    area, areas = np.prod(last - first), np.prod(high - low, 1)
    shared = np.prod(np.maximum(np.minimum(high, last) - np.maximum(low, first), 0), 1)
    return np.where((area > 0) & (areas > 0), shared / (area + areas - shared), 0)


def _greedy(
    boxes: Array, scores: Array, count: int, passes: Test, clashes: Test, sigma: float = 0.0
) -> list[tuple[int, float]]:
    """The (index, score) of the best box that passes, then of the best one left, and so on."""
    kept: list[tuple[int, float]] = []
    left = np.flatnonzero(passes(scores))
    scores = scores[left]
    while left.size and len(kept) < count:
        best = scores.argmax()
        kept.append((left[best], scores[best]))
        overlaps = _overlaps(boxes[left[best]], boxes[left])
        if sigma > 0:
            scores = scores * np.exp(np.float32(-0.5 / sigma) * overlaps * overlaps)
        stays = passes(scores) & ~clashes(overlaps) & (left != left[best])
        left, scores = left[stays], scores[stays]
    return kept


def _next_above(build: Builder, x: Value) -> Value:
    """The next float32, which turns `>` into `>=`. Above 0 it is the first normal number."""
    bits = build.bitcast(x, INT32)
    moved = where(apply("equal", bits << 1, 0), 1 << 23, where(bits < 0, bits - 1, bits + 1))
    return build.bitcast(moved, FLOAT32)


@operator("NON_MAX_SUPPRESSION_V4", "NonMaxSuppressionV4Options")
class Suppression(Operator):
    """Keeps boxes scored above a threshold. An overlap that reaches its own threshold drops one.

    The outputs are the kept indices, then their scores for V5, all padded with 0, then the count.
    """

    input_names = ("boxes", "scores", "max_output_size", "iou_threshold", "score_threshold")
    required_inputs = frozenset(input_names)
    output_types: ClassVar[tuple[Any, ...]] = (INT32, INT32)

    def shapes(self, layer: Layer, *inputs: Tensor) -> list[Shape]:
        boxes, scores, count, *limits = inputs
        for tensor in limits:
            check.size(tensor, 1, FLOAT32)
        check.shape(boxes, (*check.floats(scores, 1), 4), FLOAT32)
        return [tuple(integers(count, 1))] * (self.output_count(layer) - 1) + [()]

    def reference(self, layer: Layer, *inputs: Array) -> list[Array]:
        boxes, scores, count, overlap, least, sigma = (*inputs, np.zeros(()))[:6]
        passes, clashes = least.ravel().__lt__, overlap.ravel().__le__
        kept = _greedy(boxes, scores, count.item(), passes, clashes, sigma.item())
        rows = np.array(kept + [(0, 0)] * (count.item() - len(kept))).reshape(-1, 2)
        return [*rows.T[: len(layer.outputs) - 1], np.array(len(kept))]

    def lower(self, build: Builder, layer: Layer, *inputs: View) -> list[Value]:
        boxes, scores, _, overlap, least, sigma = (*inputs, constant(0, FLOAT32))[:6]
        row = [_next_above(build, least), -_next_above(build, -overlap), build.reshape(sigma, (1,))]
        size = layer.output.size
        indices, kept = build.suppress(boxes, scores[None], build.concatenate(row, 0), size)
        count = build.reduce("sum", indices[0] >= 0, 0)
        return [apply("maximum", indices[0], 0), *[kept[0]] * (len(layer.outputs) - 2), count]


@operator("NON_MAX_SUPPRESSION_V5", "NonMaxSuppressionV5Options")
class SoftSuppression(Suppression):
    """A positive `sigma` also lowers the scores of the boxes that overlap less."""

    input_names = (*Suppression.input_names, "sigma")  # type: ignore[assignment]
    required_inputs = frozenset(input_names)
    output_types = (INT32, FLOAT32, INT32)


@operator("TFLite_Detection_PostProcess", origin="custom")
class DetectionPostProcess(MapOptions):
    """Decodes boxes against their anchors and suppresses them, by class if `use_regular_nms`.

    The outputs are boxes, classes, scores and a count, all float32. Unused rows hold 0.
    """

    num_classes: int = 1
    max_detections: int = 10
    max_classes_per_detection: int = 1
    detections_per_class: int = 100
    use_regular_nms: bool = False
    nms_score_threshold: float = 0.0
    nms_iou_threshold: float = 0.6
    y_scale: float = 10.0
    x_scale: float = 10.0
    h_scale: float = 5.0
    w_scale: float = 5.0

    output_types = (FLOAT32,) * 4
    optional_keys = ("detections_per_class", "use_regular_nms")

    def shapes(self, layer: Layer, boxes: Tensor, scores: Tensor, anchors: Tensor) -> list[Shape]:
        for tensor in (boxes, scores, anchors):
            if check.dtype(tensor, np.float32, np.uint8, np.int8) != FLOAT32:
                check.scale(tensor)
        (_, count, depth), columns = check.rank(boxes, 3), check.rank(scores, 3)[2]
        check.shape(boxes, (1, max(count, 1), max(depth, 4)))
        check.shape(scores, (1, count, self.num_classes + (columns > self.num_classes)))
        check.shape(anchors, (count, 4))
        sizes = ("num_classes", "max_detections", "max_classes_per_detection")
        for name in (*sizes, "detections_per_class", "y_scale", "x_scale", "h_scale", "w_scale"):
            require(0 < getattr(self, name) < math.inf, f"its {name} must be positive")
        require(0 < self.nms_iou_threshold <= 1, "its nms_iou_threshold must be in (0, 1]")
        rows = self.max_detections * self.max_classes_per_detection
        return [(1, rows, 4), (1, rows), (1, rows), (1,)]

    def _limits(self) -> View:
        return constant([self.nms_score_threshold, self.nms_iou_threshold, 0], FLOAT32)

    def _scales(self) -> Array:
        return np.array([self.y_scale, self.x_scale, self.h_scale, self.w_scale], np.float32)

    def reference(self, layer: Layer, boxes: Array, scores: Array, anchors: Array) -> list[Array]:
        stored = boxes, scores, anchors
        codes, scores, anchors = map(rounding.dequantize, stored, layer.given_inputs)
        codes = codes[0, :, :4] / self._scales().astype(float)
        scores = scores[0, :, -self.num_classes :]
        centres = (codes[:, :2] * anchors[:, 2:] + anchors[:, :2]).astype(np.float32)
        halves = (0.5 * np.exp(codes[:, 2:]) * anchors[:, 2:]).astype(np.float32)
        boxes = np.hstack([centres - halves, centres + halves])
        found, count = self._detections(boxes, scores)
        table = np.zeros((layer.outputs[1].size, 6), np.float32)
        for row, (anchor, label) in found.items():
            table[row] = (*boxes[anchor], label, scores[anchor, label])
        rows = table[None]
        return [rows[..., :4], rows[..., 4], rows[..., 5], np.array([count], FLOAT32)]

    def _detections(self, boxes: Array, scores: Array) -> tuple[dict[int, tuple[int, int]], int]:
        """The (anchor, class) of each row in use, and the count."""
        least, overlap = np.float32(self.nms_score_threshold), np.float32(self.nms_iou_threshold)

        def anchors(column: Array, count: int) -> list[int]:
            kept = _greedy(boxes, column, count, lambda s: s >= least, lambda o: o > overlap)
            return [anchor for anchor, _ in kept]

        if self.use_regular_nms:
            each = min(self.detections_per_class, self.max_detections)
            pairs = [(a, c) for c, column in enumerate(scores.T) for a in anchors(column, each)]
            pairs = sorted(pairs, key=lambda pair: -scores[pair])[: self.max_detections]
            return dict(enumerate(pairs)), len(pairs)
        found, kept = {}, anchors(np.fmax.reduce(scores, 1), self.max_detections)
        for place, anchor in enumerate(kept):
            best = np.argsort(-scores[anchor], kind="stable")[: self.max_classes_per_detection]
            for row, label in enumerate(best, place * self.max_classes_per_detection):
                found[row] = (anchor, label)
        return found, len(kept)

    def lower(
        self, build: Builder, layer: Layer, codes: View, scores: View, anchors: View
    ) -> list[Value]:
        boxes = self._decoded(build, layer, codes[0].transpose((1, 0)), anchors.transpose((1, 0)))
        choose = self._by_class if self.use_regular_nms else self._by_anchor
        scores = scores[0, :, -self.num_classes :]
        picks, labels, values = choose(build, layer.input(1), boxes, scores)
        used = (picks >= 0, picks[..., None] >= 0)
        chosen = build.gather(boxes, apply("maximum", picks, 0))
        width = 1 if self.use_regular_nms else self.max_classes_per_detection
        groups = layer.outputs[1].size // width

        def rows(value: Value, output: Tensor) -> View:
            """[detections, classes, ...] in the output's shape."""
            view = build.store(value, FLOAT32)
            view = view.broadcast_to(labels.shape + view.shape[2:])
            widths = [(0, groups - view.shape[0]), (0, width - view.shape[1]), (0, 0)]
            return build.reshape(build.pad(view, widths[: view.rank]), output.shape)

        columns = (where(used[1], chosen, 0), where(used[0], labels, 0), where(used[0], values, 0))
        return [*map(rows, columns, layer.outputs), build.reduce("sum", used[0], 0)]

    def _decoded(self, build: Builder, layer: Layer, codes: View, anchors: View) -> View:
        """[anchors, 4] corners, from [4, anchors] codes and anchors."""
        shifts = requantize.dequantize(codes[:2], layer.input())
        stretches = requantize.dequantize(codes[2:4], layer.input())
        if anchors.data is not None:
            anchors = constant(rounding.dequantize(anchors.data, layer.input(2)))
        else:
            anchors = build.store(requantize.dequantize(anchors, layer.input(2)), FLOAT32)
        scales = self._scales()[:, None]
        centres = build.store(shifts / scales[:2] * anchors[2:] + anchors[:2])
        halves = build.store(apply("exp", stretches / scales[2:]) * anchors[2:] * 0.5)
        return build.concatenate([centres - halves, centres + halves], 0).transpose((1, 0))

    def _by_anchor(self, build: Builder, tensor: Tensor, boxes: View, scores: View) -> Detections:
        """Anchors or -1 as [detections, 1], and their classes and scores as [detections, classes].

        Stored scores are ordered as real ones are, so only the chosen few are converted.
        """
        best = build.store(requantize.dequantize(build.reduce("max", scores, 1), tensor), FLOAT32)
        count = min(self.max_detections, boxes.shape[0])
        picks = build.suppress(boxes, best[None], self._limits(), count)[0][0]
        rows = build.gather(scores, apply("maximum", picks, 0))
        labels = build.top_indices(rows, min(self.max_classes_per_detection, self.num_classes))
        values = requantize.dequantize(build.gather(rows, labels, 1, batch_dims=1), tensor)
        return picks[:, None], labels, values

    def _by_class(self, build: Builder, tensor: Tensor, boxes: View, scores: View) -> Detections:
        """As `_by_anchor`, with one class for each detection."""
        columns = requantize.dequantize(scores.transpose((1, 0)), tensor)
        each = min(self.detections_per_class, self.max_detections, boxes.shape[0])
        pair = build.suppress(boxes, columns, self._limits(), each)
        picks, values = (build.reshape(x, (x.size,)) for x in pair)
        ranked = where(picks < 0, -math.inf, values)
        order = build.top_indices(ranked, min(self.max_detections, picks.size))[:, None]
        return build.gather(picks, order), order / each, build.gather(values, order)
