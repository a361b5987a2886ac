"""One model's way through a data set."""

import time
from collections import Counter, deque
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from armrun.errors import Error, located, require
from armrun.formats.sources import is_yaml
from armrun.network import Network
from armrun.tools.evaluate.datasets import Sample, match_classes
from armrun.tools.evaluate.scores import Precisions, Ranks
from armrun.tools.infer.answers import Answer, Explainer, Found
from armrun.tools.infer.detectors import MAX_DETECTIONS, overlaps
from armrun.tools.infer.feeding import Feed, Feeder

LEAST_SCORE = 0.001  # of a detection: average precision needs the unlikely ones too
TIMED_RUNS = 1000


class Entrant:
    def __init__(
        self, path: Path, network: Network, feeder: Feeder, labels: Path | None, has_boxes: bool
    ) -> None:
        self.path, self.network, self.feeder = path, network, feeder
        self.kind, top = ("detections", MAX_DETECTIONS) if has_boxes else ("classes", 5)
        self.explainer = Explainer(feeder.model, feeder.graph, labels, top, LEAST_SCORE)
        self.tally = Precisions() if has_boxes else Ranks()
        self.classes: dict[str, int] = {}  # the data set's, once a run has shown the model's
        self.names: dict[int, str] = {}
        self.offsets = Counter[int]()  # of the best answer's number from a true one
        self.times_ms, self.agreed = deque[float](maxlen=TIMED_RUNS), 0

    def answer(self, feed: Feed) -> Answer:
        self.network.reset()
        start = time.perf_counter()
        outputs = self.network.run(*feed.arrays)
        self.times_ms.append((time.perf_counter() - start) * 1e3)
        answers = self.explainer.explain(feed.arrays, outputs, feed.window)
        if fitting := [answer for answer in answers if answer.kind == self.kind]:
            return max(fitting, key=lambda answer: (bool(answer.labels), len(answer.found)))
        is_detector = any(answer.kind == "detections" for answer in answers)
        hint = "; a detector needs --annotations with COCO's JSON" * is_detector
        raise Error(f"{self.path}: none of its outputs can be read as {self.kind}{hint}")

    def match(self, answer: Answer, samples: list[Sample], numbers: dict[str, str]) -> None:
        with located(self.path):
            names = (name for sample in samples for name in sample.classes)
            self.classes = match_classes(names, numbers, answer.labels, answer.class_count)
        indices = set(self.classes.values())
        is_imagenet = answer.class_count == 1001 and all(map(str.isdecimal, self.classes))
        if is_imagenet and 0 in indices and 1000 not in indices:
            note = "its class 0 is the background, so 1 is added to each class"
            self.explainer.notes.append(note)
            self.classes = {name: index + 1 for name, index in self.classes.items()}
        self.names = {index: name for name, index in self.classes.items()}

    def best(self, answer: Answer) -> list[Found]:
        """Under the data set's name for it, because models word and number their classes apart."""
        return [replace(x, label=self.names.get(x.index, x.label)) for x in answer.found[:1]]

    def add(self, sample: Sample, feed: Feed, answer: Answer, first: list[Found]) -> None:
        size = feed.window.picture_size
        require(size or sample.boxes is None, f"{sample.path}: COCO's boxes need a picture")
        truth = [self.classes[name] for name in sample.classes]
        self.tally.add(answer.found, truth, sample.boxes, size)
        best = self.best(answer)
        self.agreed += _agree(best[0], first[0]) if best and first else best == first
        self.offsets.update(each.index - index for each in best for index in set(truth))

    def document(self, count: int) -> dict[str, Any]:
        """Its classes are listed worst first."""
        whole, each = self.tally.figures()
        ranked = sorted(each.items(), key=lambda item: (item[1][0], -item[1][1]))
        apart = self.network.graph.tensors if is_yaml(self.path) else []  # its weights
        return {
            "model": str(self.path),
            **whole,
            "agreement": self.agreed / count,
            "latency_ms": float(np.median(self.times_ms)),
            "bytes": self.path.stat().st_size + sum(x.nbytes for x in apart if x.is_constant),
            "classes": [
                {"class": index, "name": self.names[index], "score": score, "count": n}
                for index, (score, n) in ranked
            ],
        }


def _agree(a: Found, b: Found) -> bool:
    is_same = a.label == b.label if a.label and b.label else a.index == b.index
    return is_same and (not a.box or bool(overlaps(np.array(a.box), np.array([b.box]))[0] >= 0.5))
