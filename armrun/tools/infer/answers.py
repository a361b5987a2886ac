"""What a model's outputs mean: classes, detections, masks, or only numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from armrun.data.labels import Labels, fit_labels, read_label_lines
from armrun.data.shapes import Layout, Window, layout_of
from armrun.data.values import to_real
from armrun.errors import Error, located
from armrun.formats import metadata
from armrun.graph import Array, Graph, Layer, Model, Tensor
from armrun.tools.infer import detectors

DETECTOR = "TFLite_Detection_PostProcess"
DEFAULT_TOP = 5
LISTERS = ("FAST_CORNERS", "HARRIS_CORNERS", "HOG_DETECTOR", "MIN_MAX_LOCATION", "OPTICAL_FLOW")
LISTED_POINTS = 20
TRACK_FRAMES = 30
# What these pass on still means what it meant.
_NEUTRAL = ("QUANTIZE", "DEQUANTIZE", "RESHAPE", "SQUEEZE", "CAST")


@dataclass(frozen=True)
class Found:
    """A class with its score or, in a mask, with its share of the pixels."""

    index: int
    label: str | None
    score: float | None  # None where the model gives only the class
    box: tuple[float, ...] | None = None  # left, top, right, bottom, as fractions of the picture
    item: int = 0  # in the batch
    keypoints: Sequence[Sequence[float]] = ()  # x and y as in `box`, and a score

    def box_in(self, size: tuple[int, int]) -> list[float]:
        """In pixels, cut to the picture."""
        return [min(max(edge, 0), 1) * side for edge, side in zip(self.box or (), size * 2)]


@dataclass
class Answer:
    tensor: Tensor
    array: Array
    kind: str = "tensor"  # or classes, detections, points, mask, picture, or "part" of another
    found: list[Found] = field(default_factory=list)
    labels: Labels = field(default_factory=dict)  # of all the classes, if `found` is of such
    class_count: int | None = None
    mask: Array | None = None  # each pixel's class
    # The x and y of each point, as fractions of the picture, in the frames that it was seen in.
    tracks: dict[int, Array] = field(default_factory=dict)  # by its row
    listed: int = 0  # how many of them a table shows

    @property
    def real(self) -> Array:
        return to_real(self.tensor, self.array)

    def summary(self) -> dict[str, float]:
        """Of the real values that are finite."""
        real = np.abs(self.real) if self.array.dtype.kind == "c" else self.real
        finite = real[np.isfinite(real)].astype(np.float64)
        figures = (finite.min(), finite.max(), finite.mean()) if finite.size else ()
        result = dict(zip(("min", "max", "mean"), map(float, figures)))
        return result | {"not_finite": real.size - finite.size}


class Explainer:
    def __init__(
        self, model: Model, graph: Graph, labels: Path | None, top: int | None, threshold: float
    ) -> None:
        self.model, self.graph, self.top, self.threshold = model, graph, top, threshold
        self.notes: list[str] = []
        self.used: set[str] = set()  # which of top and threshold have applied
        self._makers = {tensor: layer for layer in graph.layers for tensor in layer.outputs}
        self._path = labels
        self._misfits: list[Error] = []
        self._is_labelled, self._window = False, Window()
        self._export = detectors.yolo_export(model, graph)
        self._fitted = cache(self._fit_labels)  # they are the same for every file
        self._trails: dict[tuple[float, ...], Array] = {}  # the last run's tracks, by their ends
        with located(labels):
            self._lines = read_label_lines(labels) if labels else None

    def explain(
        self, inputs: Sequence[Array], outputs: Sequence[Array], window: Window
    ) -> list[Answer]:
        answers = [Answer(tensor, array) for tensor, array in zip(self.graph.outputs, outputs)]
        view = next(filter(None, (layout_of(array.shape) for array in inputs)), None)
        self.notes, self._window = [], window
        self._find_detections(answers)
        if view:
            self._find_heads(answers, view)
            self._find_points(answers, inputs, view)
        for answer in answers:
            if answer.kind != "tensor" or not answer.array.size or answer.array.dtype.kind == "c":
                continue
            if not self._find_classes(answer) and view:
                self._find_mask(answer, view)
        if self._path and not self._is_labelled:
            cause = self._misfits[0] if self._misfits else "the model has no output with classes"
            raise Error(f"{self._path}: {cause}")
        return answers

    def _made_by(self, tensor: Tensor, *operators: str) -> Layer | None:
        layer = self._makers.get(tensor)
        while layer and layer.kind in _NEUTRAL:
            layer = self._makers.get(layer.input())
        return layer if layer and layer.kind in operators else None

    def _labels(self, tensor: Tensor, classes: int | None) -> Labels:
        labels, note = self._fitted(tensor, classes)
        self._is_labelled |= bool(labels)
        if note:
            self.notes.append(f"{self._path or 'labels in the model'}: {note}")
        return labels

    def _fit_labels(self, tensor: Tensor, classes: int | None) -> tuple[Labels, str | None]:
        """A user's file must fit some output. The model's own labels are only an offer."""
        try:
            lines = self._lines
            if lines is None and self.graph is self.model.graphs[0]:
                text = metadata.labels_text(self.model, self.graph.outputs.index(tensor))
                lines = text.splitlines() if text else None
            return ({}, None) if lines is None else fit_labels(lines, classes)
        except Error as error:
            self._misfits.append(error)
            return {}, None if self._path else f"they are not used: {error}"

    def _find_detections(self, answers: list[Answer]) -> None:
        by_tensor = {answer.tensor: answer for answer in answers}
        for layer in self.graph.layers:
            parts = [by_tensor[tensor] for tensor in layer.outputs if tensor in by_tensor]
            if layer.operator.name != DETECTOR or len(parts) != 4:
                continue
            for part in parts:
                part.kind = "part"
            boxes, classes, scores, count = (part.array[0] for part in parts)
            best = np.argsort(-scores[: int(count)], kind="stable")
            best = best[scores[best] >= self.threshold]
            rows = boxes[best][:, [1, 0, 3, 2]], scores[best], classes[best]
            keypoints = np.ones((len(best), 0, 3))
            found = detectors.Detections(*rows, keypoints, layer.operator.num_classes)
            self._list(parts[0], found, self._labels(parts[1].tensor, found.class_count))

    def _find_heads(self, answers: list[Answer], view: Layout) -> None:
        for answer in (each for each in answers if each.kind == "tensor" and each.array.size):
            if self._export:
                found = detectors.decode_yolo(answer.real, self._export, view, self.threshold)
            else:
                found = detectors.decode_movenet(answer.real, self.threshold)
            if found:
                labels = self._labels(answer.tensor, found.class_count)
                self._list(answer, found, labels or ({} if self._export else {0: "person"}))

    def _list(self, answer: Answer, found: detectors.Detections, labels: Labels) -> None:
        answer.kind, answer.labels, answer.class_count = "detections", labels, found.class_count
        self.used |= {"top", "threshold"}
        boxes = self._window.on_picture(found.boxes.reshape(-1, 2, 2)).reshape(-1, 4).tolist()
        found.keypoints[..., :2] = self._window.on_picture(found.keypoints[..., :2])
        rows = zip(map(int, found.classes), found.scores.tolist(), boxes, found.keypoints.tolist())
        for index, score, box, keypoints in list(rows)[: self.top]:
            answer.found.append(Found(index, labels.get(index), score, tuple(box), 0, keypoints))

    def _find_points(self, answers: list[Answer], inputs: Sequence[Array], view: Layout) -> None:
        arrays: dict[Any, Array] = dict(zip(self.graph.inputs, inputs))
        arrays |= {a.tensor: a.array for a in answers}
        trails, self._trails = self._trails, {}
        for answer in answers:
            layer, rows = self._makers.get(answer.tensor), answer.array
            if not layer or layer.operator.name not in LISTERS or rows.ndim != 2:
                continue
            # A layer's stated shape is out of date if it follows that of the input.
            follows = any(x.shape[:2] == layer.input().shape for x in self.graph.inputs)
            size = (view.width, view.height) if follows else layer.input().shape[::-1]
            count = layer.outputs[layer.outputs.index(answer.tensor) + 1]  # or which were lost
            starts = layer.input(2) if layer.operator.name == "OPTICAL_FLOW" else None
            for part in answers:
                if part.tensor in (count, starts) and not part.listed:
                    part.kind = "part"
            ends = (np.stack([arrays.get(starts, rows), rows], 1)[..., :2] + 0.5) / size
            ends = self._window.on_picture(ends)
            is_counted = count in arrays and not starts
            for at in range(arrays[count]) if is_counted else np.flatnonzero(rows.any(1)).tolist():
                trail = trails.get(tuple(ends[at, 0]), ends[at, :1])
                before: Any = trail if starts in arrays else []
                answer.tracks[at] = np.array([*before, ends[at, 1]])[-TRACK_FRAMES:]
            if starts:
                self._trails |= {tuple(track[-1]): track for track in answer.tracks.values()}
            elif len(answer.tracks) == len(rows) > 1:
                full = f"{answer.tensor.name!r} reached its max_points, {len(rows)}"
                self.notes.append(f"{full}: it keeps the strongest, and there may be more")
            answer.kind, answer.listed = "points", self.top or LISTED_POINTS
            self.used.add("top")

    def _find_classes(self, answer: Answer) -> bool:
        tensor, shape = answer.tensor, answer.array.shape
        if any(size != 1 for size in shape[1:-1]):
            return False
        if (chooser := self._made_by(tensor, "ARG_MAX")) and answer.array.size == 1:
            index, answer.class_count = int(answer.array.item()), chooser.input().size
            answer.kind, answer.labels = "classes", self._labels(tensor, answer.class_count)
            label = answer.labels.get(index)
            answer.found = [Found(index, label, None)] if label or self.top else []
            return True
        is_real = tensor.is_quantized or tensor.dtype.kind == "f"
        if not is_real or not shape or shape[-1] < 2:
            return False
        labels = self._labels(tensor, shape[-1])
        is_head = len(shape) <= 2 and self._made_by(tensor, "FULLY_CONNECTED", "LOGISTIC")
        is_likely = is_head or self._made_by(tensor, "SOFTMAX", "LOG_SOFTMAX")
        if not (labels or self.top or is_likely):
            return False
        answer.kind, answer.labels, answer.class_count = "classes", labels, shape[-1]
        self.used.add("top")
        for item, scores in enumerate(answer.real.reshape(-1, shape[-1])):
            best = np.argsort(-scores, kind="stable")[: self.top or DEFAULT_TOP]
            if not self.top and len(scores) > DEFAULT_TOP and scores.min() == 0 < scores.max():
                best = best[scores[best] > 0]  # the rest tie, and would be listed by index
            for index in best.tolist():
                found = Found(index, labels.get(index), float(scores[index]), item=item)
                answer.found.append(found)
        return True

    def _find_mask(self, answer: Answer, view: Layout) -> None:
        """A mask has the proportions of the input picture, which is `view`."""
        tensor, array = answer.tensor, answer.array
        chooser = self._made_by(tensor, "ARG_MAX")
        is_real = tensor.is_quantized or tensor.dtype.kind == "f"
        values = answer.real[0] if array.ndim > 2 and len(array) == 1 else answer.real
        if values.ndim == 3 and view.channels_first:
            values = values.transpose(1, 2, 0)
        if values.ndim not in (2, 3):
            return
        height, width, channels = np.atleast_3d(values).shape
        is_alike = abs(height * view.width - width * view.height) <= max(view.width, view.height)
        if is_alike and channels == 1 and (chooser or array.dtype in (np.int32, np.int64)):
            classes = chooser.input().size // array.size if chooser else None
            mask, labels = values.reshape(height, width), self._labels(tensor, classes)
        elif is_alike and channels == 1 and self._made_by(tensor, "LOGISTIC"):
            mask = (values.reshape(height, width) >= self.threshold).astype(np.int64)
            self.used.add("threshold")
            names = list(self._labels(tensor, None).values()) or ["foreground"]
            labels = dict(enumerate(["background", *names][-2:]))
        elif is_alike and is_real and channels > 1 and self._is_scored(tensor, values, view):
            mask, labels = values.argmax(axis=-1), self._labels(tensor, channels)
        else:
            # A lone plane of other proportions is a table, such as a detector's boxes.
            is_table = values.ndim == 2 and not is_alike
            is_picture = layout_of(array.shape) and min(height, width) > 8 and not is_table
            answer.kind = "picture" if is_picture else "tensor"
            return
        indices, counts = np.unique(mask, return_counts=True)
        ranked = sorted(zip(counts.tolist(), indices.tolist()), reverse=True)[: self.top]
        answer.kind, answer.mask = "mask", mask
        self.used.add("top")
        answer.found = [Found(index, labels.get(index), n / mask.size) for n, index in ranked]

    def _is_scored(self, tensor: Tensor, values: Array, view: Layout) -> bool:
        """Whether the channels are the scores of classes, and not colours or features."""
        if self._lines or self._made_by(tensor, "SOFTMAX"):
            return True
        channels = values.shape[-1]
        is_full_size = len(values) == view.height and channels not in (3, 4)
        return is_full_size or bool(self._labels(tensor, channels))
