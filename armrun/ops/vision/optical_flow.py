"""Pyramidal Lucas-Kanade optical flow."""

from typing import Any

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, Value, View, where
from armrun.ops import check
from armrun.ops.base import operator
from armrun.ops.vision.conventions import ImageOperator, check_plane, ranged, shifted
from armrun.ops.vision.filters import GaussianPyramid, Scharr

PATCH = 32  # as in native/kernels/routines.cl


def is_near(image: Array, corner: Array) -> bool:
    return bool(((corner > -PATCH) & (corner < image.shape[::-1])).all())


def patch(image: Array, corner: Array, side: int) -> Array:
    """Bilinear samples with 5 fraction bits, from weights with 7 along each axis."""
    whole = np.floor(corner)
    across, down = ((corner - whole) * 128 + np.float32(0.5)).astype(int)
    xs, ys = whole.astype(int)[:, None] + np.arange(side + 1)
    pixels = image.take(ys, 0, mode="clip").take(xs, 1, mode="clip").astype(int)
    lines = pixels[:, :-1] * (128 - across) + pixels[:, 1:] * across
    return (lines[:-1] * (128 - down) + lines[1:] * down + 256) >> 9


def dots(x: Array, *others: Array) -> Array:
    return np.array([np.vdot(x, each) for each in others]).astype(FLOAT32) / 2**20


@operator("OPTICAL_FLOW", origin="armrun")
class OpticalFlow(ImageOperator):
    """Moves rows that start with x and y from `old` to `new`, and says which were lost.

    A lost row becomes 0, so it stays lost, as do the unused rows of a list of points.
    """

    levels: int = ranged(4, 1, 16)
    window: int = ranged(21, 3, PATCH - 3)
    iterations: int = ranged(30, 1, 1000)
    epsilon: float = ranged(1e-4, 0, 1)

    output_types = (FLOAT32, np.bool_)

    def sizes(self, layer: Layer, *inputs: Tensor) -> list[Shape]:
        old, new, points, estimates = inputs
        check.shape(old, check_plane(new))
        check_plane(old)
        for each in (points, estimates or points):
            check.shape(each, points.shape, FLOAT32, np.int32)
        require(points.shape[1:] in ((2,), (3,)), f"its points {points} must be rows of 2 or 3")
        return [points.shape, points.shape[:1]]

    def refined(self, old: Array, new: Array, corner: Array, shift: Array) -> tuple[Array, bool]:
        """A better shift for one window on one level, and whether it has the texture to tell."""
        if not is_near(old, corner):
            return shift, False
        cells = np.dstack(shifted(patch(old, corner - 1, self.window + 2), 3, 3))
        gx, gy = (cells @ weights.ravel() + 16 >> 5 for weights in Scharr().windows())
        (xx, xy), (yy,) = dots(gx, gx, gy), dots(gy, gy)
        least, last = np.float32(1e-4) * np.float32(self.window**2), None
        if xx <= least or (xx - least) * (yy - least) <= xy * xy:  # by the lesser eigenvalue
            return shift, False
        for _ in range(self.iterations):
            if not is_near(new, corner + shift):
                break
            bx, by = dots(patch(new, corner + shift, self.window) - cells[..., 4], gx, gy)
            step = np.array([xy * by - yy * bx, xy * bx - xx * by]) / (xx * yy - xy * xy)
            if last is not None and (abs(step + last) < 0.01).all():
                return shift + step / 2, True
            shift, last = shift + step, step
            if np.square(step).sum() <= np.float32(self.epsilon):
                break
        return shift, True

    def reference(
        self, layer: Layer, old: Array, new: Array, points: Array, estimates: Any = None
    ) -> list[Array]:
        olds, news = (GaussianPyramid(self.levels).reference(layer, each) for each in (old, new))
        guesses = (points if estimates is None else estimates).astype(FLOAT32)
        points = points.astype(FLOAT32)
        moved, lost, half = np.zeros_like(points), np.ones(len(points), bool), (self.window - 1) / 2
        for at, place in enumerate(points[:, :2]):
            shift = (guesses[at, :2] - place) / 2**self.levels
            for level in reversed(range(self.levels)):
                corner = place / 2**level - half
                shift, is_found = self.refined(olds[level], news[level], corner, shift * 2)
            ends, last = np.array([place, place + shift]), np.subtract(old.shape[::-1], 1 + half)
            if is_found and ((ends >= half) & (ends <= last)).all():
                moved[at], lost[at] = [*ends[1], *points[at, 2:]], False
        return [moved, lost]

    def lower(self, build: Builder, layer: Layer, *inputs: View) -> list[Value]:
        points, guesses = (build.store(each or inputs[2], FLOAT32) for each in inputs[2:])
        olds, news = (GaussianPyramid(self.levels).lower(build, layer, each) for each in inputs[:2])
        places, count, half = points[:, :2], points.shape[0], (self.window - 1) / 2
        last = np.subtract(olds[0].shape[::-1], 1 + half)

        def is_inside(each: Value) -> Value:
            both = build.store((each >= half) & (each <= last))
            return build.store(both[:, :1] & both[:, 1:])

        starts, shifts = is_inside(places), (guesses[:, :2] - places) / 2**self.levels
        numbers = {"size": self.window, "count": self.iterations, "limit": self.epsilon}
        for level in reversed(range(self.levels)):
            corners = where(starts, places / 2**level - half, -PATCH)  # the others take no time
            rows, operands = build.empty((count, 3), FLOAT32), (olds[level], news[level], corners)
            build.routine("lucas_kanade", rows, *operands, shifts * 2, items=count, **numbers)
            shifts = rows[:, :2]
        is_found = build.store(is_inside(places + shifts) & (rows[:, 2:] > 0))
        moved = build.concatenate([places + shifts, points[:, 2:]], 1)
        return [where(is_found, moved, 0), is_found[:, 0] < 1]
