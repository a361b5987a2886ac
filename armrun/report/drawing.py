"""Paints masks, boxes, points and labels on a picture."""

import colorsys
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from armrun.data.shapes import Window
from armrun.graph import Array
from armrun.report.text import printable
from armrun.tools.infer.answers import Answer, Found

LEAST_SIDE = 320  # a smaller picture is enlarged, so that its captions can be read
MASK_OPACITY = 140
LEGEND_ROWS = 8
CAPTION_CHARACTERS = 40
LEAST_KEYPOINT_SCORE = 0.2
# Lines through COCO's 17 keypoints: the face, the arms, and the trunk with the legs.
LIMBS = ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (15, 13, 11, 5), (16, 14, 12, 6), (11, 12))
Colour = tuple[int, ...]


def colour_of(index: int) -> Colour:
    """Steps of the golden ratio keep the hues of nearby classes apart."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(index * 0.618034 % 1, 0.7, 1))


def draw(picture: Image.Image, answers: Sequence[Answer], window: Window) -> Image.Image:
    zoom = -(-LEAST_SIDE // max(picture.size))
    canvas = picture.convert("RGB")
    if zoom > 1:
        canvas = canvas.resize((canvas.width * zoom, canvas.height * zoom))
    for answer in answers:
        if answer.mask is not None:
            _tint(canvas, answer.mask, window)
    pen = Pen(canvas)
    legend_top = 0.0
    for answer in answers:
        for at, track in answer.tracks.items():
            pen.track(track, colour_of(at if len(track) > 1 else 2))
        if answer.kind == "detections":
            for found in reversed(answer.found):  # the best on top
                pen.box(found)
                pen.pose(found)
        else:
            for found in answer.found[:LEGEND_ROWS]:
                is_mask = answer.kind == "mask"
                colour = colour_of(found.index) if is_mask and found.index else (255, 255, 255)
                form = ".1%" if is_mask else ".2f"
                figure = "" if found.score is None else format(found.score, form)
                pen.caption(0, legend_top, found, figure, colour)
                legend_top += pen.line_height
    return canvas


def _tint(canvas: Image.Image, mask: Array, window: Window) -> None:
    """Class 0 is the background, and stays as it is."""
    indices, positions = np.unique(mask, return_inverse=True)
    palette = [(*colour_of(index), MASK_OPACITY if index else 0) for index in indices.tolist()]
    overlay = Image.fromarray(np.array(palette, np.uint8)[positions.reshape(mask.shape)])
    corners = (np.array([[0], [1]]) - window.corner) / window.size * overlay.size
    (left, top), (right, bottom) = corners
    overlay = overlay.transform(canvas.size, Image.Transform.EXTENT, (left, top, right, bottom))
    canvas.paste(overlay, mask=overlay)


class Pen:
    def __init__(self, canvas: Image.Image) -> None:
        self.width, self.height = canvas.size
        self.draw = ImageDraw.Draw(canvas)
        size = max(12, max(canvas.size) // 45)
        self.font = ImageFont.load_default(size)
        self.margin = size // 5
        self.line_height = size + 3 * self.margin

    def box(self, found: Found) -> None:
        edges = np.nan_to_num(found.box or ()).clip(0, 1).reshape(2, 2)
        corners = np.sort(edges, axis=0) * (self.width - 1, self.height - 1)
        left, top, right, bottom = corners.ravel().tolist()
        colour = colour_of(found.index)
        self.draw.rectangle((left, top, right, bottom), outline=colour, width=self.margin)
        self.caption(left, max(top - self.line_height, 0), found, f"{found.score:.2f}", colour)

    def pose(self, found: Found) -> None:
        points = np.reshape(found.keypoints, (-1, 3))
        bones = [pair for limb in LIMBS for pair in pairwise(limb)] if len(points) == 17 else []
        for ends in (points[[*each]] for each in [*bones, *zip(range(len(points)))]):
            if ends[:, 2].min() >= LEAST_KEYPOINT_SCORE:
                self.track(ends[:, :2].clip(0, 1), colour_of(found.index + 2))

    def track(self, track: Array, colour: Colour) -> None:
        places = track * (self.width, self.height) - 0.5
        self.draw.line(places.ravel().tolist(), colour, -(-self.margin // 2))
        box = [*(places[-1] - self.margin), *(places[-1] + self.margin)]
        self.draw.ellipse(box, colour, "black")

    def caption(self, left: float, top: float, found: Found, figure: str, colour: Colour) -> None:
        text = f"{printable(found.label or f'class {found.index}')[:CAPTION_CHARACTERS]} {figure}"
        width = self.draw.textlength(text, self.font) + 2 * self.margin
        left = max(min(left, self.width - width), 0)
        self.draw.rectangle((left, top, left + width, top + self.line_height), fill=colour)
        self.draw.text((left + self.margin, top + self.margin), text, "black", self.font)
