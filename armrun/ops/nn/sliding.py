"""Where a kernel's taps fall as it slides over an image of any rank."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Shape
from armrun.ir.primitives import Geometry, Pair

MAX_REACH = 1 << 24  # of a kernel, a stride or a padding, so that positions fit 32 bits
Index = Any  # a tuple, for NumPy


def per_axis(value: Any, axes: int, name: str) -> Shape:
    """One positive size for each axis, from one for all or a list."""
    sizes = tuple(value) if isinstance(value, list | tuple) else (value,) * axes
    valid = len(sizes) == axes and all(type(n) is int and 0 < n <= MAX_REACH for n in sizes)
    require(valid, f"its {name} is {value}, and must be 1 or {axes} sizes from 1 to {MAX_REACH}")
    return sizes


@dataclass(frozen=True)
class Axis:
    """Tap t of output i lies on input i * stride + t * dilation - before."""

    inputs: int
    outputs: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0

    def taps(self) -> Iterator[tuple[int, slice, slice]]:
        """Each tap that meets the image, with the outputs for which it does and their inputs."""
        lowest = max((self.before - (self.outputs - 1) * self.stride) // self.dilation, 0)
        highest = min((self.before + self.inputs - 1) // self.dilation, self.kernel - 1)
        for tap in range(lowest, highest + 1):
            start = tap * self.dilation - self.before
            first = max(-(start // self.stride), 0)
            last = min((self.inputs - 1 - start) // self.stride, self.outputs - 1)
            if first <= last:
                low, high = start + first * self.stride, start + last * self.stride
                read = slice(low, high + 1, self.stride)
                yield tap, slice(first, last + 1), read

    def overlaps(self, low: int, high: int) -> Array:
        """How many taps of each undilated window lie on positions from `low` up to `high`."""
        starts = np.arange(self.outputs) * self.stride - self.before
        return np.clip(starts + self.kernel, low, high) - np.clip(starts, low, high)


@dataclass(frozen=True)
class Sliding:
    axes: tuple[Axis, ...]

    @staticmethod
    def padded(image: Shape, kernel: Any, stride: Any, dilation: Any, padding: str) -> "Sliding":
        """By TFLite's "same" or "valid". An odd pixel of padding goes at the far end."""
        named = {"kernel": kernel, "stride": stride, "dilation": dilation}
        options = [per_axis(value, len(image), name) for name, value in named.items()]
        axes = []
        for inputs, taps, step, gap in zip(image, *options):
            extent = (taps - 1) * gap + 1
            require(extent <= MAX_REACH, f"its dilated kernel is past the limit of {MAX_REACH}")
            outputs = -(-(inputs if padding == "same" else inputs - extent + 1) // step)
            fits = outputs > 0 or outputs == inputs == 0
            require(fits, f"its kernel spans {extent} of {inputs} inputs, with no padding")
            before = max((outputs - 1) * step + extent - inputs, 0) // 2
            axes.append(Axis(inputs, outputs, taps, step, gap, before))
        return Sliding(tuple(axes))

    @property
    def outputs(self) -> Shape:
        return tuple(axis.outputs for axis in self.axes)

    @property
    def size(self) -> Pair:
        """The output's height and width."""
        return self.axes[-2].outputs, self.axes[-1].outputs

    @property
    def geometry(self) -> Geometry:
        return Geometry(*zip(*((a.kernel, a.stride, a.dilation, a.before) for a in self.axes[-2:])))

    def taps(self) -> Iterator[tuple[Index, Index, Index]]:
        """As `Axis.taps`, as indices of [filters, *kernel, ...] and of [batch, *image, ...]."""
        for each in itertools.product(*(axis.taps() for axis in self.axes)):
            tap, written, read = ((slice(None), *part) for part in zip(*each))
            yield tap, written, read
