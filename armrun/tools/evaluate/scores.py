"""Top-1 and top-5, and COCO's mean average precision, each with a 95% interval."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from armrun.errors import require
from armrun.graph import Array
from armrun.tools.infer.answers import Found
from armrun.tools.infer.detectors import overlaps

OVERLAPS, RECALLS, MAX_PER_CLASS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101), 100  # COCO's
RESAMPLES = 100


class Ranks:
    def __init__(self) -> None:
        self.seen, self.first, self.among_five = Counter[int](), Counter[int](), 0

    def add(self, found: Sequence[Found], classes: list[int], boxes: Any, size: Any) -> None:
        ranked, (truth,) = [each.index for each in found], classes
        self.seen[truth] += 1
        self.first[truth] += ranked[:1] == classes
        self.among_five += truth in ranked[:5]

    def figures(self) -> tuple[dict[str, Any], dict[int, tuple[float, int]]]:
        """The whole's, and each class's score and count. The interval is Wilson's."""
        count, hits, z = self.seen.total(), self.first.total(), 1.96
        reach = z * math.sqrt(hits * (count - hits) / count + z**2 / 4)
        interval = [(hits + z**2 / 2 + side) / (count + z**2) for side in (-reach, reach)]
        whole = {"top1": hits / count, "top5": self.among_five / count, "interval": interval}
        return whole, {index: (self.first[index] / n, n) for index, n in self.seen.items()}


class Precisions:
    """It keeps 16 bytes of each detection, because a class's are ranked over all pictures."""

    def __init__(self) -> None:
        self.pictures = 0
        self.truths: dict[int, array[int]] = defaultdict(lambda: array("i"))  # their pictures
        # Score, picture, and a bit for each of OVERLAPS: whether it is right, and whether wrong.
        self.detections: dict[int, array[float]] = defaultdict(lambda: array("f"))

    def add(self, found: Sequence[Found], classes: list[int], boxes: Any, size: Any) -> None:
        for index in {*classes, *(each.index for each in found)}:
            own = boxes[np.equal(classes, index)]
            is_crowd = own[:, 4] > 0
            self.truths[index].extend([self.pictures] * np.count_nonzero(~is_crowd))
            is_free = np.tile(~is_crowd, (len(OVERLAPS), 1))
            for each in [each for each in found if each.index == index][:MAX_PER_CLASS]:
                overlap = overlaps(np.array(each.box_in(size)), own[:, :4], is_crowd)
                is_near = overlap >= OVERLAPS[:, None]
                is_right = (is_near & is_free).any(1)
                if is_right.any():  # it takes the last of the nearest boxes that are free
                    is_free[is_right, ~(overlap * is_free)[is_right, ::-1].argmax(1)] = False
                is_wrong = ~is_right & ~(is_near & is_crowd).any(1)
                bits = (flags @ (1 << np.arange(len(OVERLAPS))) for flags in (is_right, is_wrong))
                self.detections[index].extend([each.score or 0, self.pictures, *bits])
        self.pictures += 1

    def _average(self, index: int, weights: Array) -> Array:
        """[resamples, overlaps], where each resample counts the pictures `weights` times."""
        rows = np.array(self.detections[index]).reshape(-1, 4)
        rows = rows[np.argsort(-rows[:, 0], kind="stable"), 1:].astype(int)
        flags = rows[:, 1:].T[:, None] >> np.arange(len(OVERLAPS))[:, None] & 1
        result = np.full((len(weights), len(OVERLAPS)), np.nan)
        for averages, counts in zip(result, weights):
            total = counts[self.truths[index]].sum()
            sums = zip(*(flags * counts[rows[:, 0]]).cumsum(2)) if total else ()
            for at, (right, wrong) in enumerate(sums):
                precision = np.append(right / np.maximum(right + wrong, 1), 0)
                best_from = np.maximum.accumulate(precision[::-1])[::-1]
                averages[at] = best_from[np.searchsorted(right / total, RECALLS)].mean()
        return result

    def figures(self) -> tuple[dict[str, Any], dict[int, tuple[float, int]]]:
        """The interval is that of resampling the pictures."""
        count = self.pictures
        weights = np.random.default_rng(0).multinomial(count, [1 / count] * count, RESAMPLES + 1)
        weights[0] = 1
        each = {index: self._average(index, weights) for index, own in self.truths.items() if own}
        require(each, "no picture that could be read has a box")
        means = np.ma.masked_invalid(list(each.values())).mean(0)
        interval = np.quantile(means.mean(1).compressed(), [0.025, 0.975]).tolist()
        whole = {"map": means[0].mean(), "map50": means[0, 0], "interval": interval}
        return whole, {index: (x[0].mean(), len(self.truths[index])) for index, x in each.items()}
