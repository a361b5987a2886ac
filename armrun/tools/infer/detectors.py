"""Recognises YOLO exports and MoveNet, and decodes their outputs."""

from dataclasses import dataclass

import numpy as np

from armrun.data.shapes import Layout, layout_of
from armrun.formats import metadata
from armrun.graph import Array, Graph, Model

MAX_OVERLAP, MAX_DETECTIONS, MAX_CANDIDATES = 0.7, 300, 30_000  # Ultralytics' own defaults
MASK_WEIGHTS = 32  # that follow the scores in a segmenting head


@dataclass(frozen=True)
class Detections:
    """Best first. Places are fractions of the input, as x and then y."""

    boxes: Array  # left, top, right, bottom
    scores: Array
    classes: Array
    keypoints: Array  # [detections, points, 3], with a score last
    class_count: int | None = None


def yolo_export(model: Model, graph: Graph) -> metadata.Export | None:
    """What the file says of itself or, if that was stripped, what its shapes show."""
    if graph is model.graphs[0] and (stated := metadata.export(model)):
        return stated
    view = layout_of(graph.inputs[0].shape) if len(graph.inputs) == 1 else None
    shapes = [tensor.shape for tensor in graph.outputs]
    if not view or view.channels != 3 or len(shapes) != 1 or len(shape := shapes[0]) != 3:
        return None
    is_head = shape == (1, 300, 6) or (min(shape[1:]) > 4 and _per_cell(max(shape), view))
    return metadata.Export("detect") if is_head else None


def _per_cell(anchors: int, view: Layout) -> int:
    """1, or 3 for YOLOv5, if that many anchors lie in each cell of its three grids; else 0."""
    cells = sum(-(-view.height // side) * -(-view.width // side) for side in (8, 16, 32))
    return anchors // cells if anchors in (cells, 3 * cells) else 0


def overlaps(box: Array, others: Array, is_crowd: Array | bool = False) -> Array:
    """Intersection over union or, with a crowd, over the box's own area."""
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    common, own = sides.clip(0).prod(1), (box[2:] - box[:2]).prod()
    union = np.where(is_crowd, own, own + (others[:, 2:] - others[:, :2]).prod(1) - common)
    return np.divide(common, union, np.zeros(len(others)), where=common > 0)


def _fractions(places: Array, view: Layout) -> Array:
    """Exports to TFLite divide by the input's size, and others give pixels."""
    return places / (view.width, view.height) if np.nanmax(places, initial=0) > 4 else places


def decode_yolo(
    head: Array, export: metadata.Export, view: Layout, threshold: float
) -> Detections | None:
    if head.ndim != 3 or len(head) != 1 or export.task not in ("detect", "pose", "segment"):
        return None
    rows = head[0].T if head.shape[2] > head.shape[1] > 4 and not export.is_decoded else head[0]
    per_cell, (count, width) = _per_cell(len(rows), view), export.keypoint_shape
    end = rows.shape[1] - (MASK_WEIGHTS if export.task == "segment" else count * width)
    is_decoded = export.is_decoded or (end == 6 and len(rows) == head.shape[1] and not per_cell)
    if end < 5 + is_decoded + (per_cell == 3):
        return None
    corners = _fractions(rows[:, :4].reshape(-1, 2, 2), view)
    if is_decoded:
        scores, classes, class_count = rows[:, 4], np.rint(np.nan_to_num(rows[:, 5])), None
    else:
        centres, halves = corners[:, 0], corners[:, 1] / 2
        corners = np.stack([centres - halves, centres + halves], 1)
        each = rows[:, 5:end] * rows[:, 4:5] if per_cell == 3 else rows[:, 4:end]
        scores, classes, class_count = each.max(1), each.argmax(1), each.shape[1]
    order = np.flatnonzero(scores >= threshold)
    order = order[np.argsort(-scores[order], kind="stable")][:MAX_CANDIDATES]
    boxes, kept = corners.reshape(-1, 4), list(order) if is_decoded else []
    while not is_decoded and order.size and len(kept) < MAX_DETECTIONS:
        kept.append(best := order[0])
        is_near = overlaps(boxes[best], boxes[order]) > MAX_OVERLAP
        is_same = is_near & (classes[order] == classes[best])
        order = order[1:][~is_same[1:]]
    points = np.ones((len(rows), count, 3))
    points[..., :width] = rows[:, end : end + count * width].reshape(len(rows), count, width)
    points[..., :2] = _fractions(points[..., :2], view)
    return Detections(boxes[kept], scores[kept], classes[kept], points[kept], class_count)


def decode_movenet(output: Array, threshold: float) -> Detections | None:
    """It gives y before x. The single pose has no box, so it gets that of its points."""
    if output.shape not in ((1, 1, 17, 3), (1, 6, 56)):
        return None
    rows = output.reshape(output.shape[1], -1).astype(float)
    points = rows[:, :51].reshape(-1, 17, 3)[..., [1, 0, 2]]
    if len(rows) == 1:
        boxes = np.hstack([points[..., :2].min(1), points[..., :2].max(1)])
        return Detections(boxes, points[..., 2].mean(1), np.zeros(1), points)
    kept = [at for at in np.argsort(-rows[:, 55], kind="stable") if rows[at, 55] >= threshold]
    boxes = rows[kept][:, [52, 51, 54, 53]]
    return Detections(boxes, rows[kept, 55], np.zeros(len(kept)), points[kept])
