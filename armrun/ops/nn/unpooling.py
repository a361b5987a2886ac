"""MediaPipe's pooling that remembers where each maximum was, and its inverse.

As in XNNPACK, an index counts down the columns of its window, and a float32 tensor holds its bits.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, INT32, Value, View, apply, constant, where
from armrun.ops.base import PADDINGS, Operator, check_rank, check_type, operator, option
from armrun.ops.checks import check_shape
from armrun.ops.nn.sliding import Sliding, per_axis
from armrun.ops.tensor.indexing import in_range


@dataclass(eq=False, repr=False)
class Tiled(Operator):
    """Windows lie side by side. The file holds the options as TFLite's C struct for pooling."""

    size: tuple[int, int] = (2, 2)
    padding: str = option("valid", choices=PADDINGS)

    takes_float16 = True  # only to refuse it: 16 bits cannot hold an index's

    @classmethod
    def from_custom(cls, data: bytes) -> Tiled:
        padding, across, down, width, height, activation = struct.unpack_from("<6i", data)
        require(padding in (1, 2), f"its padding has the unknown code {padding}")
        require((down, across) == (height, width), "its stride must equal its window's size")
        require(not activation, "a fused activation is not supported; make it a layer")
        return cls((height, width), PADDINGS[padding - 1])

    def to_custom(self) -> bytes:
        return struct.pack("<5i20x", PADDINGS.index(self.padding) + 1, *self.window[::-1] * 2)

    @property
    def window(self) -> Shape:
        return per_axis(self.size, 2, "size")


@operator("MaxPoolingWithArgmax2D", origin="custom")
class ArgmaxPool(Tiled):
    """Each window's largest value and its index, the first of equals. Padding repeats the edge."""

    output_types = (0, 0)

    def sliding(self, layer: Layer) -> Sliding:
        image = check_rank(layer.input(), 4)[1:3]
        return Sliding.padded(image, self.size, self.size, 1, self.padding)

    def shapes(self, layer: Layer, x: Tensor) -> list[Shape]:
        check_type(x, FLOAT32)
        outputs = self.sliding(layer).outputs
        return [(x.shape[0], *outputs, x.shape[3])] * 2

    def reference(self, layer: Layer, x: Array) -> list[Array]:
        sliding = self.sliding(layer)
        rows, columns = (
            [
                np.clip(np.arange(a.outputs) * a.stride + tap - a.before, 0, a.inputs - 1)
                for tap in range(a.kernel)
            ]
            for a in sliding.axes
        )
        taps = np.stack([x[:, row][:, :, column] for column in columns for row in rows])
        taps = np.fmax(taps, -np.inf)  # NaN is skipped
        return [taps.max(0), taps.argmax(0).astype(np.int32).view(np.float32)]

    def lower(self, build: Builder, layer: Layer, x: View) -> list[Value]:
        (batch, rows, columns, channels), (height, width) = layer.output.shape, self.window
        for place, axis in enumerate(self.sliding(layer).axes, 1):
            if (covered := axis.outputs * axis.kernel) != axis.inputs:
                picks = np.arange(covered) - axis.before
                x = build.gather(x, picks.clip(0, axis.inputs - 1), place)
        tiles = build.reshape(x, (batch, rows, height, columns, width, channels))
        taps = build.dense(tiles.transpose((0, 1, 3, 4, 2, 5)))
        indices = build.bitcast(build.reduce("argmax", taps, (3, 4)), FLOAT32)
        return [build.reduce("max", taps, (3, 4)), build.reshape(indices, layer.output.shape)]


@operator("MaxUnpooling2D", origin="custom")
class Unpool(Tiled):
    """Each value at its index in a window of zeros."""

    def shapes(self, layer: Layer, x: Tensor, indices: Tensor) -> Shape:
        check_type(indices, check_type(x, FLOAT32))
        batch, rows, columns, channels = check_rank(x, 4)
        check_shape(indices, x.shape)
        require(self.padding == "valid", "its padding must be valid")
        return batch, rows * self.window[0], columns * self.window[1], channels

    def reference(self, layer: Layer, x: Array, indices: Array) -> Array:
        height, width = self.window
        across, down = np.divmod(in_range(indices.view(np.int32), height * width), height)
        image, row, column, channel = np.ix_(*map(np.arange, x.shape))
        result = np.zeros(layer.output.shape, np.float32)
        result[image, row * height + down, column * width + across, channel] = x
        return result

    def lower(self, build: Builder, layer: Layer, x: View, indices: View) -> Value:
        height, width = self.window
        places = constant(np.arange(height * width), INT32)
        # Looking the indices up is what fails the run for one that is out of range.
        checked = build.gather(places, build.bitcast(indices, INT32))
        # A plane for each place keeps the elementwise step's rows long. A mutable buffer keeps
        # the step from being fused with the copy that interleaves the planes, whose rows are short.
        planes = where(apply("equal", checked, places[:, None]), build.reshape(x, (x.size,)), 0)
        tiles = build.reshape(build.copy(planes, mutable=True), (width, height, *x.shape))
        return build.reshape(tiles.transpose((2, 3, 1, 4, 0, 5)), layer.output.shape)
