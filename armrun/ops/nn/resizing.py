"""Resizing of NHWC images, with TFLite's choice of samples."""

import itertools
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from armrun.errors import require
from armrun.graph import Array, DType, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.primitives import Taps
from armrun.ir.values import FLOAT32, INT8, INT16, INT32, INT64, UINT8, Value, View, apply
from armrun.ops import check
from armrun.ops.base import Operator, integers, operator
from armrun.quant import rounding

SIGNED_BITS = 10  # the fraction bits of TFLite's positions in int8 and int16 images
UNSIGNED_BITS = 11  # the most that the kernel takes


@dataclass(eq=False, repr=False)
class Resize(Operator):
    align_corners: bool = False
    half_pixel_centers: bool = False

    keeps_quantization = True

    def shapes(self, layer: Layer, x: Tensor, size: Tensor) -> Shape:
        batch, height, width, channels = check.rank(x, 4)
        wanted = integers(size, 2, [INT32])
        require(min(height, width, *wanted) > 0, f"it cannot resize {x} to {wanted}")
        return (batch, *wanted, channels)

    def spans(self, layer: Layer, axis: int) -> tuple[int, int]:
        """Two lengths, in input and in output pixels, that are laid over each other."""
        inputs, outputs = layer.input().shape[axis], layer.output.shape[axis]
        is_aligned = self.align_corners and outputs > 1
        return (inputs - 1, outputs - 1) if is_aligned else (inputs, outputs)

    def positions(self, layer: Layer, axis: int) -> Array:
        """Where the outputs lie in the input, in float32."""
        inputs, outputs = map(np.float32, self.spans(layer, axis))
        centres = np.arange(layer.output.shape[axis], dtype=np.float32)
        return (centres + np.float32(self.half_pixel_centers / 2)) * (inputs / outputs)


@operator("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighborOptions")
class ResizeNearest(Resize):
    """Each output is a copy of one input."""

    def sources(self, layer: Layer, axis: int) -> Array:
        whole = (rounding.away if self.align_corners else np.floor)(self.positions(layer, axis))
        return np.minimum(whole.astype(INT32), layer.input().shape[axis] - 1)

    def reference(self, layer: Layer, x: Array, size: Array) -> Array:
        return x[:, self.sources(layer, 1)[:, None], self.sources(layer, 2)]

    def lower(self, build: Builder, layer: Layer, x: View, size: View) -> Value:
        rows, columns = sources = self.sources(layer, 1), self.sources(layer, 2)
        counts = [len(each) // size for each, size in zip(sources, x.shape[1:])]
        repeats = (np.arange(size).repeat(count) for size, count in zip(x.shape[1:], counts))
        if not all(map(np.array_equal, sources, repeats)):
            return build.gather(build.gather(x, columns, 2), rows, 1)
        # A whole factor is a broadcast, and one copy can write that into a concatenation.
        batch, height, width, channels = x.shape
        shape = (batch, height, counts[0], width, counts[1], channels)
        return build.reshape(x[:, :, None, :, None].broadcast_to(shape), layer.output.shape)


@operator("RESIZE_BILINEAR", "ResizeBilinearOptions")
class ResizeBilinear(Resize):
    """Each output is a weighted mean of four inputs. Integers are mixed as stored."""

    def shapes(self, layer: Layer, x: Tensor, size: Tensor) -> Shape:
        check.dtype(x, FLOAT32, INT8, UINT8, INT16)
        both = self.align_corners and self.half_pixel_centers
        require(not both, "it cannot have both align_corners and half_pixel_centers")
        return super().shapes(layer, x, size)

    def taps(self, layer: Layer, axis: int) -> Taps:
        """Weights are integers for int8 and int16 images, and otherwise float32."""
        last, one = layer.input().shape[axis] - 1, unit(layer.input().dtype)
        positions: Array
        if one == 1:
            positions = self.positions(layer, axis) - np.float32(self.half_pixel_centers / 2)
        else:
            inputs, outputs = self.spans(layer, axis)
            step = (inputs * one + outputs // 2) // outputs
            first = step // 2 - one // 2 if self.half_pixel_centers else 0
            positions = first + np.arange(layer.output.shape[axis], dtype=np.int64) * step
        low, high = np.clip(positions // one, 0, last), np.clip(-(-positions // one), 0, last)
        return Taps(low.astype(INT32), high.astype(INT32), positions - low * one)

    def reference(self, layer: Layer, x: Array, size: Array) -> Array:
        rows, columns, one = self.taps(layer, 1), self.taps(layer, 2), unit(x.dtype)
        total = sum(
            x[:, row[:, None], column] * down[:, None, None] * across[:, None]
            for column, across in ends(columns, one)
            for row, down in ends(rows, one)
        )
        if x.dtype.kind == "i":
            total = rounding.rounding_shift(total, 2 * SIGNED_BITS)
        return np.asarray(total + np.float32(0.5) if x.dtype == UINT8 else total).astype(x.dtype)

    def lower(self, build: Builder, layer: Layer, x: View, size: View) -> Value:
        rows, columns = self.taps(layer, 1), self.taps(layer, 2)
        if x.dtype == INT16 or (x.dtype == UINT8 and build.exact):
            return lower_corners(build, x, rows, columns)
        bits = {FLOAT32: 0, INT8: SIGNED_BITS, UINT8: UNSIGNED_BITS}[x.dtype]

        def for_kernel(taps: Taps) -> Taps:
            weight = np.where(taps.low == taps.high, 0, taps.weight)
            weight = np.rint(weight * (1 << bits)) if x.dtype == UINT8 else weight
            return Taps(taps.low, taps.high, weight.astype(x.lane))

        return build.resize(x, for_kernel(rows), for_kernel(columns), bits)


def unit(dtype: DType) -> int:
    """One pixel, in the units of an image's positions and weights."""
    return 1 << SIGNED_BITS if dtype.kind == "i" else 1


def ends(taps: Taps, one: int) -> list[tuple[Array, Array]]:
    return [(taps.low, one - taps.weight), (taps.high, taps.weight)]


def lower_corners(build: Builder, x: View, rows: Taps, columns: Taps) -> Value:
    """Gathers each output's four inputs, and sums them in the reference kernel's order."""
    lane, one = INT64 if x.dtype == INT16 else FLOAT32, unit(x.dtype)
    strips = [(build.gather(x, column, 2), across) for column, across in ends(columns, one)]
    terms = [
        build.gather(strip, row, 1).astype(lane) * down[:, None, None] * across[:, None]
        for (strip, across), (row, down) in itertools.product(strips, ends(rows, one))
    ]
    total = reduce(add, terms)
    return apply("rounding_shift", total, 2 * SIGNED_BITS) if lane == INT64 else total + 0.5
