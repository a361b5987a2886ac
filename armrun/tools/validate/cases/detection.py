"""Box suppression and detectors' post-processing."""

from functools import partial
from typing import Any

import numpy as np

from . import case, const, f32, given, i8, u8

# The first two overlap by exactly a half. The last has its corners the other way round.
BOXES = f32(values=[[0, 0, 1, 2], [0, 0, 1, 1], [0, 3, 1, 4], [5, 5, 6, 9], [1, 4.1, 0, 3.1]])
SCORES = f32(values=[0.9, 0.8, 0.25, 0.5, 0.7])
CENTRES = np.mgrid[0.1:0.9:8j, 0.1:0.9:5j].reshape(2, -1).T
ANCHORS = np.hstack([CENTRES, np.full_like(CENTRES, 0.4)])
FLOATS = (f32(1, 40, 4), f32(1, 40, 4, low=0, high=1), const(f32(values=ANCHORS)))


def _bytes(kind: Any, zero: int) -> tuple[Any, ...]:
    anchors = kind(values=ANCHORS * 255 + zero, scale=1 / 255, zero=zero)
    return kind(1, 40, 6, scale=0.02), kind(1, 40, 20, scale=1 / 256, zero=zero), anchors


_detector = partial(case, "TFLite_Detection_PostProcess", nms_iou_threshold=0.4)

CASES = [
    case("NON_MAX_SUPPRESSION_V4", f32(99, 4), f32(99), 20, 0.2, 0.5),
    case("NON_MAX_SUPPRESSION_V4", BOXES, SCORES, 6, given(0.5), given(0.25)),
    case("NON_MAX_SUPPRESSION_V4", BOXES, SCORES, 2, 0.6, -np.inf),
    case("NON_MAX_SUPPRESSION_V4", BOXES, SCORES, 3, 0.0, 0.0),
    case("NON_MAX_SUPPRESSION_V4", f32(0, 4), f32(0), 2, 0.5, 0.0),
    case("NON_MAX_SUPPRESSION_V5", f32(99, 4), f32(99), 30, 0.3, 0.0, 0.0),
    case("NON_MAX_SUPPRESSION_V5", f32(35, 4), f32(35, low=0), 30, 0.7, 0.4, given(0.5)),
    _detector(*FLOATS, num_classes=3, max_detections=5),
    _detector(*FLOATS, num_classes=4, max_detections=3, max_classes_per_detection=2),
    _detector(*FLOATS, num_classes=3, use_regular_nms=True, detections_per_class=4),
    _detector(*FLOATS, num_classes=4, use_regular_nms=True, nms_score_threshold=0.97),
    _detector(*_bytes(u8, 0), num_classes=19, max_detections=6),
    _detector(*_bytes(u8, 0), num_classes=20, use_regular_nms=True, y_scale=8.0),
    # LiteRT leaves stale values in unused rows, and has no kernel for int8.
    _detector(*FLOATS, num_classes=3, max_detections=50, nms_score_threshold=0.8, oracle=None),
    _detector(*FLOATS, num_classes=3, max_classes_per_detection=4, oracle=None),
    _detector(*_bytes(i8, -128), num_classes=19, oracle=None),
]
