"""A run's answers as tables and as JSON."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from armrun.graph import Tensor
from armrun.report.console import styled, table
from armrun.report.text import shape_text
from armrun.tools.infer.answers import Answer, Found

LISTED_VALUES = 12  # a tensor with more is summarised
_PAIRED = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
BODY = ["nose", *(f"{side} {part}" for part in _PAIRED for side in ("left", "right"))]  # COCO's


def answer_parts(answers: Sequence[Answer], size: tuple[int, int] | None) -> Iterator[Any]:
    """Boxes are in pixels if the picture's width and height are known, and else in fractions."""
    for answer in answers:
        if answer.kind == "part":
            continue
        points = _points(answer, size)
        counts = {"detections": f"{len(answer.found)} detected", "points": f"{len(points)} points"}
        described = f"{answer.array.dtype} {shape_text(answer.array.shape)}"
        text = counts.get(answer.kind) or described + _values_text(answer)
        yield styled("") + styled(answer.tensor.name, "bold") + f": {text}"
        if points:
            cells = [[f"{x:.6g}" for x in each.values()] for each in points[: answer.listed]]
            yield table([f">{name}" for name in points[0]], cells)
        if answer.found:
            yield _found_table(answer, size)
        for found in (each for each in answer.found if each.keypoints):
            formats = "", *[".0f" if size else ".3f"] * 2, ".3f"
            rows = (list(map(format, each.values(), formats)) for each in _keypoints(found, size))
            yield from ("", table(["keypoint", ">x", ">y", ">score"], rows))


def _values_text(answer: Answer) -> str:
    if answer.kind == "mask":
        return ", as a mask"
    if answer.found or not answer.array.size:
        return ""
    if answer.array.size <= LISTED_VALUES:
        values = answer.real.ravel().tolist()
        return " = " + " ".join(f"{x:.6g}" if isinstance(x, float) else str(x) for x in values)
    figures = answer.summary().items()
    shown = ((name, value) for name, value in figures if value or name != "not_finite")
    return "".join(f", {name.replace('_', ' ')} {value:.6g}" for name, value in shown)


def _found_table(answer: Answer, size: tuple[int, int] | None) -> Any:
    found = answer.found
    columns: dict[str, list[Any]] = {}
    if found[-1].item:
        columns[">item"] = [each.item for each in found]
    if answer.kind == "mask":
        columns[">share"] = [f"{each.score:.1%}" for each in found]
    elif found[0].score is not None:
        columns[">score"] = [f"{each.score:.3f}" for each in found]
    columns[">class"] = [each.index for each in found]
    if any(each.label for each in found):
        columns["label"] = [each.label or "" for each in found]
    if answer.kind == "detections":
        boxes = [each.box_in(size) if size else each.box or () for each in found]
        for name, edges in zip((">left", ">top", ">right", ">bottom"), zip(*boxes)):
            columns[name] = [f"{edge:.0f}" if size else f"{edge:.3f}" for edge in edges]
    return table(list(columns), zip(*columns.values()))


def _points(answer: Answer, size: tuple[int, int] | None) -> list[dict[str, float]]:
    """In the picture's pixels, or else the layer's own. A track has its last move too."""
    points = []
    for at, track in answer.tracks.items():
        row = answer.array[at].astype(float)
        scale = size or (row[:2] + 0.5) / track[-1]
        places = (track * scale - 0.5).round(2) + 0.0
        point = dict(zip(("row", "x", "y", "strength"), [at, *places[-1], *row[2:]]))
        points.append(point | dict(zip(("dx", "dy"), np.diff(places[-2:], axis=0).round(2).flat)))
    return points


def _keypoints(found: Found, size: tuple[int, int] | None) -> list[dict[str, Any]]:
    names = BODY if len(found.keypoints) == len(BODY) else range(len(found.keypoints))
    width, height = size or (1, 1)
    return [
        {"keypoint": name, "x": x * width, "y": y * height, "score": score}
        for name, (x, y, score) in zip(names, found.keypoints)
    ]


def tensor_document(tensor: Tensor) -> dict[str, Any]:
    document = {"name": tensor.name, "dtype": tensor.dtype.name, "shape": tensor.shape}
    if tensor.is_quantized:
        return document | {"scale": tensor.scale, "zero_point": tensor.zero_point}
    return document


def answer_document(answer: Answer, size: tuple[int, int] | None) -> dict[str, Any]:
    document = tensor_document(answer.tensor) | {"shape": answer.array.shape, "kind": answer.kind}
    if answer.kind in ("classes", "detections", "mask"):
        document["results"] = [_found_document(answer, found, size) for found in answer.found]
    if answer.kind == "points":
        document["results"] = _points(answer, size)
    return document | {"summary": answer.summary(), "values": answer.array}


def _found_document(answer: Answer, found: Found, size: tuple[int, int] | None) -> dict[str, Any]:
    figure = "share" if answer.kind == "mask" else "score"
    document: dict[str, Any] = {"item": found.item, "class": found.index, "label": found.label}
    document[figure] = found.score
    if found.box:
        document |= {"box": found.box, "box_pixels": found.box_in(size) if size else None}
    return document | ({"keypoints": _keypoints(found, size)} if found.keypoints else {})
