"""Operators that join tensors, cut them into parts, or pad them."""

import itertools
import math
from typing import Any, ClassVar

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor, replaced
from armrun.ir.builder import Builder
from armrun.ir.values import View
from armrun.ops import check
from armrun.ops.base import activation_option, integers, operator, option, variant
from armrun.ops.elementwise import tabulate
from armrun.ops.tensor.reshaping import Mover, margins
from armrun.quant import rounding


def _needs_rescaling(part: Tensor, output: Tensor) -> bool:
    differs = (part.scale, part.zero_point) != (output.scale, output.zero_point)
    return differs and part.is_scaled and output.is_scaled


@operator("CONCATENATION", "ConcatenationOptions")
class Concatenation(Mover):
    """A quantized part whose scale or zero point is not the output's is rescaled."""

    axis: int = 0
    activation: str = activation_option()

    def shapes(self, layer: Layer, first: Tensor, *others: Tensor) -> Shape:
        axis = check.axis(self.axis, max(first.rank, 1))  # scalars join into a vector
        check.same_type(first, *others)
        for part in (first, *others):
            check.shape(part, replaced(first.shape, axis, *part.shape[axis : axis + 1]))
            require(part.rank == first.rank, "its inputs differ in rank")
            if _needs_rescaling(part, layer.output):
                check.scale(part, layer.output)
        if self.activation != "none":
            check.dtype(first, np.float32, np.float16, np.int8, np.uint8, np.int16, np.int32)
            rounding.activation_range(self.activation, layer.output)
        sizes = (part.shape[axis] if part.rank else 1 for part in (first, *others))
        return replaced(first.shape, axis, sum(sizes))

    def _converted(self, x: Array, part: Tensor, output: Tensor) -> Array:
        if _needs_rescaling(part, output):
            ratio = np.float32(part.scale) * (np.float32(1) / np.float32(output.scale))
            real = x.astype(np.float32) * ratio + np.float32(-part.zero_point) * ratio
            x = rounding.saturate(rounding.away(real) + output.zero_point, x.dtype)
        return x if self.activation == "none" else rounding.activate(x, self.activation, output)

    def reference(self, layer: Layer, *parts: Array) -> Array:
        pairs = zip(map(np.atleast_1d, parts), layer.given_inputs)
        return np.concatenate([self._converted(*pair, layer.output) for pair in pairs], self.axis)

    def lower(self, build: Builder, layer: Layer, *parts: View) -> View:
        output = layer.output

        def converted(x: View, part: Tensor) -> View:
            if _needs_rescaling(part, output):
                value = tabulate(build, x, lambda every: self._converted(every, part, output))
            elif self.activation != "none":
                value = x.clamp(*rounding.activation_range(self.activation, output))
            else:
                return x
            return build.store(value, x.dtype)

        views = list(map(converted, (x if x.rank else x[None] for x in parts), layer.given_inputs))
        return views[0] if len(views) == 1 else build.concatenate(views, self.axis)


@operator("PACK", "PackOptions")
class Pack(Mover):
    values_count: int = 0  # how many inputs there are; 0 leaves it unsaid
    axis: int = 0

    def shapes(self, layer: Layer, first: Tensor, *others: Tensor) -> Shape:
        axis, count = check.axis(self.axis, first.rank + 1), len(others) + 1
        require(self.values_count in (0, count), f"its values_count must be {count}")
        for part in others:
            check.shape(part, first.shape, first.dtype)
        return (*first.shape[:axis], count, *first.shape[axis:])

    def reference(self, layer: Layer, *parts: Array) -> Array:
        return np.stack(parts, self.axis)

    def lower(self, build: Builder, layer: Layer, *parts: View) -> View:
        views = [part[None].moveaxis(0, self.axis) for part in parts]
        return views[0] if len(views) == 1 else build.concatenate(views, self.axis)


@operator("UNPACK", "UnpackOptions")
class Unpack(Mover):
    num: int = 0  # the size of the axis; 0 leaves it unsaid
    axis: int = 0

    def output_count(self, layer: Layer) -> int:
        x = layer.input()
        return self.num or x.shape[check.axis(self.axis, x.rank)]

    def shapes(self, layer: Layer, x: Tensor) -> list[Shape]:
        axis, count = check.axis(self.axis, x.rank), len(layer.outputs)
        require(x.shape[axis] == count, f"it has {count} outputs for an axis of {x.shape[axis]}")
        return [replaced(x.shape, axis)] * count

    def reference(self, layer: Layer, x: Array) -> list[Array]:
        return [np.asarray(part) for part in np.moveaxis(x, self.axis, 0)]

    def lower(self, build: Builder, layer: Layer, x: View) -> list[View]:
        parts = x.moveaxis(self.axis, 0)
        return [parts[index] for index in range(parts.shape[0])]


@operator("SPLIT", "SplitOptions")
class Split(Mover):
    num_splits: int = 2

    output_types: ClassVar[Any] = (1,)

    def output_count(self, layer: Layer) -> int:
        return self.num_splits

    def shapes(self, layer: Layer, axis: Tensor, x: Tensor) -> list[Shape]:
        at, count = check.axis(integers(axis, 1)[0], x.rank), self.num_splits
        require(count == len(layer.outputs), f"its num_splits must be {len(layer.outputs)}")
        even = count > 0 and x.shape[at] % count == 0
        require(even, f"size {x.shape[at]} does not split evenly into {count}")
        return [replaced(x.shape, at, x.shape[at] // count)] * count

    def reference(self, layer: Layer, axis: Array, x: Array) -> list[Array]:
        return np.split(x, self.num_splits, axis.item())

    def lower(self, build: Builder, layer: Layer, *views: View) -> list[View]:
        x = self.named(views)["x"]
        at = integers(self.named(layer.inputs)["axis"])[0] % x.rank
        edges = itertools.accumulate((output.shape[at] for output in layer.outputs), initial=0)
        return [x[(slice(None),) * at + (slice(*pair),)] for pair in itertools.pairwise(edges)]


@operator("SPLIT_V", "SplitVOptions")
class SplitV(Split):
    output_types = (0,)

    def shapes(self, layer: Layer, x: Tensor, sizes: Tensor, axis: Tensor) -> list[Shape]:  # type: ignore[override]
        at, parts = check.axis(integers(axis, 1)[0], x.rank), integers(sizes, self.num_splits)
        message = f"size {x.shape[at]} does not split into {parts}"
        if -1 in parts:
            parts[parts.index(-1)] = x.shape[at] - sum(parts) - 1
        require(parts and min(parts) >= 0 and sum(parts) == x.shape[at], message)
        return [replaced(x.shape, at, size) for size in parts]

    def reference(self, layer: Layer, x: Array, sizes: Array, axis: Array) -> list[Array]:  # type: ignore[override]
        rest = x.shape[axis.item()] - sizes[sizes > 0].sum()
        return np.split(x, np.cumsum(np.where(sizes < 0, rest, sizes))[:-1], axis.item())


def _padded_shape(x: Tensor, paddings: Tensor) -> Shape:
    return tuple(sum(pair, size) for pair, size in zip(margins(paddings, x.rank), x.shape))


@operator("PAD", "PadOptions")
class Pad(Mover):
    """Fills with `value`, or else with the stored form of zero."""

    def shapes(self, layer: Layer, x: Tensor, paddings: Tensor, value: Tensor | None) -> Shape:
        if value is not None:
            check.size(value, 1, x.dtype)
        elif layer.output.is_scaled:
            check.scale(layer.output)
        return _padded_shape(x, paddings)

    def _zero(self, layer: Layer) -> int:
        return layer.output.zero_point if layer.output.is_scaled else 0

    def reference(
        self, layer: Layer, x: Array, paddings: Array, value: Array | None = None
    ) -> Array:
        fill = self._zero(layer) if value is None else value.ravel()[0]
        return np.pad(x, paddings.reshape(-1, 2), constant_values=fill) if x.ndim else x

    def lower(self, build: Builder, layer: Layer, x: View, _: View, value: View | None) -> View:
        fill = self._zero(layer) if value is None else build.reshape(value, ())
        return build.pad(x, margins(layer.input(1), x.rank), fill)


variant(Pad, "PADV2", "PadV2Options")


@operator("MIRROR_PAD", "MirrorPadOptions")
class MirrorPad(Mover):
    mode: str = option("reflect", "Mode", choices=("reflect", "symmetric"))

    def shapes(self, layer: Layer, x: Tensor, paddings: Tensor) -> Shape:
        for pair, size in zip(margins(paddings, x.rank), x.shape):
            most = max(size - (self.mode == "reflect"), 0)
            require(max(pair) <= most, f"it cannot mirror {max(pair)} of {size} elements")
        return _padded_shape(x, paddings)

    def reference(self, layer: Layer, x: Array, paddings: Array) -> Array:
        mode: Any = self.mode
        return np.pad(x, paddings.reshape(-1, 2), mode) if x.ndim else x

    def lower(self, build: Builder, layer: Layer, x: View, paddings: View) -> View:
        pairs = margins(layer.input(1), x.rank)
        padded = [axis for axis, pair in enumerate(pairs) if any(pair)]
        if not padded:
            return x
        first, stop = padded[0], padded[-1] + 1  # one gather, over these axes made into one
        picks = np.zeros((), np.int32)
        for (before, after), size in zip(pairs[first:stop], x.shape[first:stop]):
            at, repeats = np.arange(-before, size + after), self.mode == "symmetric"
            beyond = 2 * size - 2 + repeats - at
            at = np.where(at < 0, -at - repeats, np.where(at < size, at, beyond))
            picks = np.add.outer(picks * size, at.astype(np.int32))
        flat = (*x.shape[:first], math.prod(x.shape[first:stop]), *x.shape[stop:])
        return build.gather(build.reshape(x, flat), picks, first)
