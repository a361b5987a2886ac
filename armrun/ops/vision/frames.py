"""Pixel formats: combining and extracting channels, and converting colours."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from armrun.errors import Error, require
from armrun.graph import Array, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.image_primitives import MATRIX_BITS
from armrun.ir.primitives import Pair
from armrun.ir.values import UINT8, View
from armrun.ops import check
from armrun.ops.base import operator, option
from armrun.ops.vision.conventions import ImageOperator, one_of

LUMA = {"bt601": (0.299, 0.587, 0.114), "bt709": (0.2126, 0.7152, 0.0722)}


@dataclass(frozen=True)
class Format:
    """Each of `planes` spells the bytes that repeat along its rows. `l` is grey."""

    name: str
    channels: str
    planes: tuple[str, ...]
    chroma: Pair = (1, 1)  # the rows and columns of pixels that share a U and a V

    def channel_size(self, channel: str, size: Pair) -> Pair:
        rows, columns = self.chroma if channel in "uv" else (1, 1)
        return size[0] // rows, size[1] // columns

    def channel_shapes(self, size: Pair) -> list[Shape]:
        return [self.channel_size(channel, size) for channel in self.channels]

    def plane_shapes(self, size: Pair) -> list[Shape]:
        shapes: list[Shape] = []
        for order in self.planes:
            depth = len(order) // max(order.count("y"), 1)
            leading = "y" if "y" in order else order[0]
            shapes.append(self.channel_size(leading, size) + (depth,) * (depth > 1))
        return shapes

    def check_even(self, size: Pair) -> None:
        for side, name, step in zip(size, ("height", "width"), self.chroma):
            require(side % step == 0, f"its {name} is {side}, and {self.name} needs an even one")

    def check(self, tensors: Sequence[Tensor], names: Sequence[str], shapes_for: Any) -> Pair:
        """The size of a picture that comes as these channels or planes."""
        if len(tensors) != len(names):
            wanted = f"{len(names)} plane{'s' * (len(names) > 1)} ({', '.join(names).upper()})"
            raise Error(f"it takes {wanted} for {self.name}, and is given {len(tensors)}")
        height, width = check.rank(tensors[0], 2, 3)[:2]
        require(height and width, f"its plane {tensors[0]} is empty")
        self.check_even((height, width))
        for tensor, shape in zip(tensors, shapes_for((height, width))):
            check.shape(tensor, shape, UINT8)
        return height, width

    def pack(self, channels: Sequence[Array]) -> list[Array]:
        """The reference: a channel's values take its places in the plane in turn."""
        named, planes = dict(zip(self.channels, channels)), []
        for order, shape in zip(self.planes, self.plane_shapes(size_of(channels[0]))):
            plane = np.empty(shape, np.uint8)
            places = np.resize(list(order), plane[0].size)
            for channel in set(order):
                plane.reshape(len(plane), -1)[:, places == channel] = named[channel]
            planes.append(plane)
        return planes

    def unpack(self, planes: Sequence[Array]) -> list[Array]:
        named: dict[str, Array] = {}
        for order, plane in zip(self.planes, planes):
            places = np.resize(list(order), plane[0].size)
            named |= {each: plane.reshape(len(plane), -1)[:, places == each] for each in order}
        return [named[channel] for channel in self.channels]

    def packed(self, build: Builder, channels: Sequence[View]) -> list[View]:
        """`pack` in primitives."""
        named, planes = dict(zip(self.channels, channels)), []
        for order, shape in zip(self.planes, self.plane_shapes(size_of(channels[0]))):
            parts = [
                named[each][:, order[:at].count(each) :: order.count(each)]
                for at, each in enumerate(order)
            ]
            planes.append(build.reshape(build.pack_planes(parts), shape))
        return planes

    def views(self, build: Builder, planes: Sequence[View]) -> list[View]:
        """`unpack` as strided views."""
        named = {}
        for order, plane in zip(self.planes, planes):
            rows = build.reshape(plane, (plane.shape[0], plane.size // plane.shape[0]))
            for each in order:
                named[each] = rows[:, order.index(each) :: len(order) // order.count(each)]
        return [named[channel] for channel in self.channels]


FORMATS = {
    each.name: each
    for each in (
        Format("rgb888", "rgb", ("rgb",)),
        Format("rgba8888", "rgba", ("rgba",)),
        Format("yuyv422", "yuv", ("yuyv",), (1, 2)),
        Format("uyvy422", "yuv", ("uyvy",), (1, 2)),
        Format("nv12", "yuv", ("y", "uv"), (2, 2)),
        Format("nv21", "yuv", ("y", "vu"), (2, 2)),
        Format("iyuv", "yuv", ("y", "u", "v"), (2, 2)),
        Format("yuv444", "yuv", ("y", "u", "v")),
        Format("gray", "l", ("l",)),
    )
}
COLOURED = tuple(name for name in FORMATS if name != "gray")


def size_of(plane: Array | View) -> Pair:
    return plane.shape[0], plane.shape[1]


@operator("CHANNEL_COMBINE", origin="armrun")
class ChannelCombine(ImageOperator):
    """Rearranges one plane for each channel into a format's planes. Nothing is resampled."""

    format: str = one_of(COLOURED)

    def output_count(self, layer: Layer) -> int:
        return len(FORMATS[self.format].planes)

    def sizes(self, layer: Layer, *channels: Tensor) -> list[Shape]:
        form = FORMATS[self.format]
        return form.plane_shapes(form.check(channels, form.channels, form.channel_shapes))

    def reference(self, layer: Layer, *channels: Array) -> list[Array]:
        return FORMATS[self.format].pack(channels)

    def lower(self, build: Builder, layer: Layer, *channels: View) -> list[View]:
        return FORMATS[self.format].packed(build, channels)


@operator("CHANNEL_EXTRACT", origin="armrun")
class ChannelExtract(ImageOperator):
    """Undoes CHANNEL_COMBINE, for all channels or one."""

    format: str = one_of(COLOURED)
    channel: str = option("all", choices=("all", *"rgbayuv"))

    def chosen(self, items: Sequence[Any]) -> list[Any]:
        names = FORMATS[self.format].channels
        known = self.channel in ("all", *names)
        require(known, f"{self.format} has the channels {', '.join(names)}, not {self.channel}")
        return [item for name, item in zip(names, items) if self.channel in ("all", name)]

    def output_count(self, layer: Layer) -> int:
        return len(self.chosen(FORMATS[self.format].channels))

    def sizes(self, layer: Layer, *planes: Tensor) -> list[Shape]:
        form = FORMATS[self.format]
        return self.chosen(form.channel_shapes(form.check(planes, form.planes, form.plane_shapes)))

    def reference(self, layer: Layer, *planes: Array) -> list[Array]:
        return self.chosen(FORMATS[self.format].unpack(planes))

    def lower(self, build: Builder, layer: Layer, *planes: View) -> list[View]:
        channels = self.chosen(FORMATS[self.format].views(build, planes))
        return [build.pack_planes([channel])[..., 0] for channel in channels]


@operator("COLOR_CONVERT", origin="armrun")
class ColorConvert(ImageOperator):
    """From any format to any other. Chroma is repeated going up, and averaged going down.

    `range` is that of Y, U and V. Red, green, blue and grey always run from 0 to 255.
    """

    format: str = one_of(tuple(FORMATS))
    to: str = option("rgb888", choices=tuple(FORMATS))
    standard: str = option("bt601", choices=tuple(LUMA))
    range: str = option("limited", choices=("limited", "full"))

    def from_rgb(self, channels: str) -> Array:
        """The weights of R, G, B and 1 in each channel, and in a last one that is always 1."""
        red, green, blue, one = np.eye(4)
        luma = np.array([*LUMA[self.standard], 0])
        low, span, swing = (16, 219 / 255, 224 / 255) if self.range == "limited" else (0, 1, 1)
        rows = {"r": red, "g": green, "b": blue, "a": 255 * one, "l": luma}
        rows["y"] = span * luma + low * one
        rows["u"] = swing * (blue - luma) / (2 - 2 * luma[2]) + 128 * one
        rows["v"] = swing * (red - luma) / (2 - 2 * luma[0]) + 128 * one
        return np.array([*(rows[channel] for channel in channels), one])

    def matrix(self) -> Array:
        """From the input's channels and a 1 to the output's channels, with MATRIX_BITS."""
        source, target = FORMATS[self.format].channels, FORMATS[self.to].channels
        if source == target:
            return np.eye(len(target), len(source) + 1)
        if source == "yuv":
            to_rgb = np.linalg.inv(self.from_rgb(source))
        else:
            taken = [0, 0, 0, 1] if source == "l" else [0, 1, 2, len(source)]
            to_rgb = np.eye(len(source) + 1)[taken]
        return np.rint(self.from_rgb(target)[:-1] @ to_rgb * 2**MATRIX_BITS) / 2**MATRIX_BITS

    def output_count(self, layer: Layer) -> int:
        return len(FORMATS[self.to].planes)

    def sizes(self, layer: Layer, *planes: Tensor) -> list[Shape]:
        source, target = FORMATS[self.format], FORMATS[self.to]
        size = source.check(planes, source.planes, source.plane_shapes)
        target.check_even(size)
        return target.plane_shapes(size)

    def reference(self, layer: Layer, *planes: Array) -> list[Array]:
        source, target = FORMATS[self.format], FORMATS[self.to]
        height, width = size_of(planes[0])
        whole = [
            each.repeat(height // each.shape[0], 0).repeat(width // each.shape[1], 1)
            for each in source.unpack(planes)
        ]
        channels = []
        for weights, (rows, columns) in zip(self.matrix(), target.channel_shapes((height, width))):
            values = sum(weight * each for weight, each in zip(weights, whole)) + weights[-1]
            values = np.rint(values).clip(0, 255)
            groups = values.reshape(rows, height // rows, columns, width // columns)
            channels.append(np.rint(groups.mean((1, 3))))
        return target.pack(channels)

    def lower(self, build: Builder, layer: Layer, *planes: View) -> list[View]:
        source, target = FORMATS[self.format], FORMATS[self.to]
        given, size, matrix = source.views(build, planes), size_of(planes[0]), self.matrix()
        if target.planes == (target.channels,):
            pixels = build.pack_planes(given, matrix, size)
            return [build.reshape(pixels, target.plane_shapes(size)[0])]
        channels = []
        for at, shape in enumerate(target.channel_shapes(size)):
            if source.channels == target.channels and given[at].shape == shape:
                channels.append(given[at])
            else:
                full = build.pack_planes(given, matrix[[at]], size)
                channels.append(averaged(build, full, shape))
        return target.packed(build, channels)


def averaged(build: Builder, x: View, shape: Shape) -> View:
    """A picture of one channel as a plane of this shape, whose sides are the same or half."""
    rows, columns = x.shape[0] // shape[0], x.shape[1] // shape[1]
    parts = [x[row::rows, column::columns, 0] for row, column in np.ndindex(rows, columns)]
    mean = np.array([[1 / len(parts)] * len(parts) + [0]])
    return parts[0] if len(parts) == 1 else build.pack_planes(parts, mean)[..., 0]
