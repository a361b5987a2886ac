"""The primitives that operators lower to. Only these have kernels.

A step is one primitive with its operands. Images are NHWC, and views are dense unless a field says
otherwise. The builder makes steps, and checks what their kernels rely on.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import ClassVar

import numpy as np

from armrun.graph import Array, Graph, Layer, Tensor, dataclass_transform
from armrun.ir.values import FLOAT32, INT32, Buffer, Value, View, apply

Pair = tuple[int, int]
OnStep = Callable[["Step"], None]


@dataclass_transform(eq_default=False, kw_only_default=True)
@dataclass(eq=False, kw_only=True)
class Step:
    """Each subclass is a dataclass like this one."""

    layer: Layer | None = None  # None for work at the graph's edges
    merged: list[Layer] = field(default_factory=list)  # other layers whose work it does

    written: ClassVar[tuple[str, ...]] = ("output",)

    def __init_subclass__(cls) -> None:
        dataclass(eq=False, kw_only=True)(cls)

    @property
    def views(self) -> dict[str, View]:
        """The fields that hold a view."""
        return {name: view for name, view in vars(self).items() if isinstance(view, View)}

    def reads(self) -> list[View]:
        views = []
        for name, value in vars(self).items():
            if isinstance(value, Value) and name not in self.written:
                views += value.views()
        return views

    def writes(self) -> list[View]:
        return [getattr(self, name) for name in self.written]

    def parts(self) -> "Sequence[Step]":
        """The steps of it that need a kernel."""
        return [self]

    @property
    def multiply_adds(self) -> int:
        return 0

    @property
    def bytes_moved(self) -> int:
        views = self.reads() + self.writes()
        return sum(min(view.nbytes, view.buffer.size_bytes) for view in views)


class Transform(Step):
    input: View
    output: View


@dataclass(frozen=True)
class Geometry:
    """How a kernel slides over an image, as (y, x) pairs. The output's shape says how far."""

    size: Pair = (1, 1)
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    before: Pair = (0, 0)  # padding above and to the left

    def extent(self, axis: int) -> int:
        return (self.size[axis] - 1) * self.dilation[axis] + 1

    def span(self, axis: int, outputs: int) -> int:
        """How many inputs, padding included, lie under this many outputs."""
        return (outputs - 1) * self.stride[axis] + self.extent(axis)

    def pads(self, x: View, size: Sequence[int]) -> bool:
        """Whether the windows of an output of this height and width leave the image."""
        return any(self.before) or any(self.span(i, size[i]) > x.shape[i + 1] for i in (0, 1))


@dataclass(frozen=True, eq=False)
class Requantization:
    """Takes int32 sums to bytes: clamp(round(sum * scale) + zero_point, low, high).

    By default the product is float32 and rounds half to even. With `multipliers` and `exponents`
    it is rounding_shift(high_multiply(sum << max(e, 0), m), max(-e, 0)). Arrays are per channel.
    """

    scales: Array
    zero_point: int
    low: int
    high: int
    multipliers: Array | None = None
    exponents: Array | None = None


@dataclass(frozen=True)
class Mix:
    """Two bytes to one, clamped to `low` and `high`.

    add:       (a * first + b * second + bias) >> shift
    multiply:  round_even(float((a - first) * (b - second)) * scale) + bias
    """

    kind: str
    first: int
    second: int
    bias: int
    low: int
    high: int
    shift: int = 0
    scale: float = 1.0

    def of(self, a: Array, b: Array) -> Array:
        x, y = a.astype(INT32), b.astype(INT32)
        if self.kind == "add":
            result = (x * self.first + y * self.second + self.bias) >> self.shift
        else:
            product = ((x - self.first) * (y - self.second)).astype(FLOAT32)
            result = np.rint(product * np.float32(self.scale)) + self.bias
        return np.clip(result, self.low, self.high).astype(a.dtype)

    def expression(self, a: Value, b: Value) -> Value:
        if self.kind == "add":
            total = (a * self.first + b * self.second + self.bias) >> self.shift
            return total.clamp(self.low, self.high)
        product = ((a - self.first) * (b - self.second)).astype(FLOAT32) * self.scale
        product = product.clamp(self.low - self.bias, self.high - self.bias)
        return apply("round_even", product).astype(INT32) + self.bias


class Weighted(Step):
    """Sums of (input - input_zero) * (weight - weight_zero) over a sliding kernel, plus a bias.

    Padding adds nothing. What follows depends on the types:

    float32 to float32  clamp(low, high), then `activation`, then clamp(last_clamp). The residual
                        comes in as `join` says.
    float16 to float16  The same. With float32 tensors, weights may also be BFLOAT16, and the
                        input is then rounded to that. See compiler/precision.py.
    bytes to bytes      `requantization`, then `mix` with the residual as b, then `table`
    bytes to int32      nothing
    bytes to float32    bias + sum * (input_scales[group] * weight_scales[channel]), then as for
                        float32. `input_zeros[group]` stands for input_zero. A group is an output
                        pixel if there are as many, else an image.
    """

    input: View  # the last axis is dense, and the others may have any strides
    weights: View
    bias: Array | None
    output: View  # pixels are evenly spaced, and may be further apart than their channels
    geometry: Geometry
    input_zero: int = 0
    weight_zero: int = 0
    requantization: Requantization | None = None
    input_scales: View | None = None
    input_zeros: View | None = None
    weight_scales: Array | None = None
    low: float = -math.inf
    high: float = math.inf
    residual: View | None = None  # its pixels are evenly spaced too
    activation: str | None = None  # prelu, hard_swish, silu, gelu or gelu_tanh
    join: str = "add_before"  # the activation; or add_after or multiply_after it
    slopes: Array | None = None  # for prelu, per channel
    last_clamp: tuple[float, float] = (-math.inf, math.inf)
    mix: Mix | None = None
    table: Array | None = None  # as in Lookup

    @property
    def has_long_epilogue(self) -> bool:
        """Such a step has no last clamp."""
        return self.join != "add_before" or self.activation in ("silu", "gelu", "gelu_tanh")


class Conv(Weighted):
    """Weights are [sets, outputs, height, width, inputs per group], with any strides.

    There is one set, or one per image. Only float32 weights may be other than constant.
    """

    @property
    def groups(self) -> int:
        return self.input.shape[3] // self.weights.shape[4]

    @property
    def multiply_adds(self) -> int:
        return self.output.size * math.prod(self.weights.shape[2:])


class Depthwise(Weighted):
    """Weights are constant [height, width, channels]. The input is dense and has no scales."""

    @property
    def multiply_adds(self) -> int:
        return self.output.size * math.prod(self.geometry.size)


class Pool(Transform):
    """The "max" or "sum" under a sliding window. Integer sums are int32.

    Padding is left out. A max also takes in `fill`, if given, where its window leaves the image.
    """

    kind: str
    geometry: Geometry
    fill: float | None = None


class Map(Step):
    """Stores an expression. Views have any strides, and a narrower integer keeps the low bits.

    With a `shift`, which is one int32, the output starts that many elements further on in its
    mutable buffer. Whoever computes the shift keeps it in range.
    """

    value: Value
    output: View
    shift: View | None = None


class Blend(Step):
    """A `Mix` of bytes of one type. `b` repeats if it is smaller than `a`."""

    mix: Mix
    a: View
    b: View
    output: View


class Lookup(Transform):
    """Bytes through a table of 256 entries, which is indexed by the input's bits as unsigned."""

    table: Array


class Copy(Transform):
    """Both views have one shape, one item size and any strides. `shift` is as in `Map`."""

    shift: View | None = None

    @property
    def is_whole(self) -> bool:
        return self.input.is_whole and self.output.is_whole


class Reduce(Transform):
    """[outer, n, inner] to [outer, inner]: sum, product, max, min, argmax or argmin.

    Sums and products have the input's lane type, and the first of equal extremes gives the int32
    index. A float sum is multiplied by `scale`. Extremes skip NaN, here and in `Pool` and
    `Scatter`.
    """

    kind: str
    scale: float = 1.0


class Scan(Transform):
    """Inclusive running sums along the middle axis of [outer, n, inner], in a lane type."""


class Softmax(Transform):
    """exp(beta * (x - max)) over its sum, for each float32 row of [rows, n]."""

    beta: float  # never negative


class Gather(Transform):
    """output[b, o, i, :] = input[b, o, indices[b, i], :]. An int32 index out of range fails."""

    indices: View

    @property
    def bytes_moved(self) -> int:
        """The rows that it reads, and not their table."""
        return 2 * self.output.nbytes + 4 * self.indices.size


class Scatter(Step):
    """Combines updates[i, :] into output[indices[i], :] in order: set, sum, product, max or min.

    Only "set" takes other types than lane types. An int32 index out of range fails the run,
    except for a negative one under `skip_negative`.
    """

    kind: str
    updates: View
    indices: View
    output: View
    skip_negative: bool = False

    def reads(self) -> list[View]:
        return [self.updates, self.indices, self.output]


@dataclass(frozen=True, eq=False)
class Taps:
    """Along one axis, output i is input[low[i]] * (1 - weight[i]) + input[high[i]] * weight[i]."""

    low: Array
    high: Array
    weight: Array


class Resize(Transform):
    """Bilinear sampling, along x and then along y.

    For integers, weights are integers with `bits` fraction bits, and the result is
    rounding_shift(sum + (offset << 2 * bits), 2 * bits) - offset.
    """

    rows: Taps
    columns: Taps
    bits: int = 0
    offset: int = 0

    def tables(self) -> Iterator[Array]:
        """The rows' and the columns' taps as kernels read them: three int32 for each output."""
        for taps in self.rows, self.columns:
            weight = taps.weight.astype(self.input.lane).view(INT32)
            yield np.stack([taps.low, taps.high, weight], -1).astype(INT32)


class Sort(Transform):
    """The int32 indices of the k largest of each row of [rows, n], largest first.

    Ties keep their order and NaN sorts last. The input has a lane type.
    """


class Suppress(Step):
    """Greedy box suppression for each row of scores [rows, n], over boxes [n, 4].

    A box is two opposite corners as (y, x, y, x). `limits` is float32 [score, overlap, sigma].
    While a score is at least `score`, the best (the first of equals) is kept. Boxes whose IoU with
    it is above `overlap` are dropped, and with sigma > 0 the other scores are multiplied by
    exp(-IoU^2 / (2 * sigma)). `output` [rows, k] has the kept indices and then -1, and
    `kept_scores` their scores and then 0.
    """

    boxes: View
    scores: View
    limits: View
    output: View
    kept_scores: View

    written = ("output", "kept_scores")


class DynamicQuantize(Transform):
    """Quantizes each float32 row of [rows, n] to int8 by its own range, as hybrid layers do.

    A uint8 output holds those values, and zero points, plus 128.
    """

    scales: View
    zeros: View
    symmetric: bool

    written = ("output", "scales", "zeros")


class Control(Step):
    written = ()

    def parts(self) -> Sequence[Step]:
        return []


class Label(Control):
    """Where a jump lands."""


class Jump(Control):
    """Goes to `target`, unless the one bool in `unless` is true."""

    target: Label
    unless: View | None = None


class Repeat(Control):
    """Goes back to `target` until the steps since have run `count` times. These do not nest."""

    target: Label
    count: int


@dataclass(frozen=True)
class Lowered:
    """A static graph's steps, and the whole buffers at their edges, which a run's caller owns."""

    graph: Graph
    steps: Sequence[Step]
    inputs: list[Buffer]
    outputs: list[Buffer]
    variables: dict[Tensor, Buffer]
    count: Buffer | None  # of the last layer, if its operator counts its outputs

    @property
    def written(self) -> list[Buffer]:
        return [*self.outputs, *filter(None, [self.count]), *self.variables.values()]

    @property
    def external(self) -> list[Buffer]:
        return self.inputs + self.written

    def updates(self) -> dict[int, tuple[int, Step]]:
        """For each output that starts as a copy of an input that nothing else reads: that input's
        position, and the copy. A caller may give the two one buffer, and the copy is then idle."""
        readers = Counter(view.buffer for step in self.steps for view in step.reads())
        inputs, outputs = ({x: at for at, x in enumerate(xs)} for xs in (self.inputs, self.outputs))
        found: dict[int, tuple[int, Step]] = {}
        for step in takewhile(lambda step: not isinstance(step, Control), self.steps):
            for view in step.writes():
                position = outputs.pop(view.buffer, None)
                if position is None or not isinstance(step, Copy) or not step.is_whole:
                    continue
                if step.input.buffer in inputs and readers[step.input.buffer] == 1:
                    found[position] = inputs[step.input.buffer], step
        return found


FLIP = np.arange(256, dtype=np.uint8) ^ 0x80  # the table between int8 and uint8 that keeps order
