"""Operators that stand for several layers. No file holds them: compiler/patterns.py makes them.

They have no reference of their own, since the layers that they stand for are that.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from armrun.graph import Array, Layer, Shape
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, Value, View, apply, collapse, constant, where
from armrun.ops.base import Operator

HUGE = 1e30  # a mask of minus this replaces a score, and a kernel can still scale it
Runs = list[tuple[int, int]]  # the sizes and strides that walk one axis, outermost first


@dataclass(eq=False)
class Norm(Operator):
    name = "NORM"

    length: int
    epsilon: float
    centred: bool
    gain: Array | None
    bias: Array | None

    def lower(self, build: Builder, layer: Layer, x: View) -> View:
        rows = build.reshape(x, (x.size // self.length, self.length))
        fields = {"centred": self.centred, "gain": self.gain, "bias": self.bias}
        return build.reshape(build.norm(rows, self.epsilon, **fields), layer.output.shape)


class Rotary(Operator):
    """The tables are as wide as a row, or serve both of its halves."""

    name = "ROTARY"

    def lower(self, build: Builder, layer: Layer, *views: View) -> View:
        half = views[0].shape[-1] // 2
        x, cos, sin = (build.reshape(v, (*v.shape[:-1], v.shape[-1] // half, half)) for v in views)
        turned = x * cos + x[..., ::-1, :] * sin * np.array([[-1], [1]], FLOAT32)
        return build.reshape(turned, layer.output.shape)


class Move(NamedTuple):
    """A reshape to `shape`, a transposition, and then a tiling."""

    shape: Shape
    order: Sequence[int]
    repeats: list[int]

    def keeps_rows(self, length: int) -> bool:
        stays = self.shape[-1:] == (length,) and self.order[-1] in (-1, len(self.shape) - 1)
        return stays and self.repeats[-1] == 1


def _runs(view: View, shape: Shape) -> list[Runs] | None:
    """How a view walks each axis of another shape, or None if strides cannot say it."""
    sizes, (strides,) = collapse(view.shape, [view.strides])
    left, axes = list(zip(sizes, strides)), [Runs() for _ in shape]
    for runs, wanted in zip(axes[::-1], shape[::-1]):
        while wanted > 1:
            size, stride = left.pop()
            part = min(size, wanted)
            if max(size, wanted) % part:
                return None
            left += [(size // part, stride * part)] * (size > part)
            runs.insert(0, (part, stride))
            wanted //= part
    return axes


def _walked(view: View, runs: Runs) -> View:
    return view.restride([size for size, _ in runs], [stride for _, stride in runs])


def _moved(build: Builder, view: View, moves: Sequence[Move]) -> View:
    """The elements in their final order. A repeat is an axis of its own, with no stride."""
    for shape, order, repeats in moves:
        axes = _runs(view, shape) or _runs(view := build.dense(view), shape) or []
        parts = ([(n, 0), *axes[axis]] if n > 1 else axes[axis] for axis, n in zip(order, repeats))
        view = _walked(view, [run for runs in parts for run in runs])
    return view


class Masking(NamedTuple):
    """What makes a term of the softmax's exponent from a mask. The flags are for a boolean one."""

    beta: float
    is_finite: bool  # hidden keys have one finite score, so they share a row that has no others
    is_inverted: bool

    def term(self, mask: View) -> Value:
        if mask.dtype == FLOAT32:
            return mask if self.beta == 1 else where(abs(mask) < HUGE, mask * self.beta, mask)
        choices = [0.0, -HUGE if self.is_finite else -math.inf][:: -1 if self.is_inverted else 1]
        if mask.data is not None:
            return constant(np.where(mask.data, *choices), FLOAT32)
        return where(mask, *choices)


@dataclass(eq=False)
class Attention(Operator):
    """After its moves, each input has one item for each row of scores, in their order."""

    name = "ATTENTION"

    moves: dict[str, list[Move]]  # by input
    sizes: tuple[int, int, int, int, int]
    scale: float
    cap: float
    gain: float  # of the values
    masking: Masking
    terms: dict[Any, View]  # the masks that the graph's layers have converted
    clears_nan: bool

    def lower(self, build: Builder, layer: Layer, *inputs: View) -> View:
        rows, tokens, keys, depth, width = self.sizes
        views = dict(zip(self.moves, inputs))
        if "mask" in views:
            known = layer.inputs[3], self.masking
            if known not in self.terms:
                self.terms[known] = build.store(self.masking.term(views["mask"]))
            views["mask"] = self.terms[known]
        views = {name: _moved(build, view, self.moves[name]) for name, view in views.items()}

        def runs(count: int, inside: int, *names: str) -> Iterator[tuple[int, int]]:
            """Each view's last run of an axis of `count` items, each of `inside` rows."""
            for view in (views[name] for name in names or views):
                item = view.size // rows * inside
                axes = _runs(view, (view.size // (count * item), count, item))
                yield axes[1][-1] if axes and axes[1] else (count, 1)

        # Any split of the rows is right. This one lets every input stay a view, if one can.
        shared = math.gcd(*(1 if stride else n for n, stride in runs(rows, 1, "key", "value")))
        tokens = math.gcd(tokens, shared)
        tokens = math.gcd(*(size for size, _ in runs(tokens, 1)))
        groups = math.gcd(*(size for size, _ in runs(rows // shared, shared)))
        lead = rows // shared // groups, groups, shared // tokens, tokens
        # Only one of the repeats of keys and values is kept, in case they need a copy after all.
        pair = []
        for name, length in ("key", depth), ("value", width):
            view = views.pop(name)
            outer, _, inner = _runs(view, (rows // shared, shared, keys * length)) or []
            pair.append(build.reshape(_walked(view, outer + inner), (*lead[:2], keys, length)))
        ends = {"query": (depth,), "mask": (keys,), "cos": (2, depth // 2), "sin": (2, depth // 2)}
        ends["empty"] = (1,)
        views = {name: build.reshape(view, lead + ends[name]) for name, view in views.items()}
        (key, value), mask = pair, views.get("mask")
        rotation = (views["cos"], views["sin"]) if "cos" in views else None
        result: Value = build.attention(
            views["query"], key, value, mask, self.scale, self.cap, rotation
        )
        if self.clears_nan or "empty" in views:
            result = where(views.get("empty") or apply("not_equal", result, result), 0, result)
        return build.reshape(result if self.gain == 1 else result * self.gain, layer.output.shape)
