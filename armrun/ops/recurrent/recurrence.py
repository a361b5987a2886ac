"""What the recurrent operators share. Inside them, sequences are [time, batch, features]."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from armrun.errors import Error, Unsupported, require
from armrun.graph import Array, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.primitives import Geometry
from armrun.ir.values import FLOAT32, INT8, Value, View, apply, constant, where
from armrun.ops.base import Operator
from armrun.quant import rounding

Matrix = tuple[View, Tensor]  # weights, and the tensor that has their scale


class Recurrence(Operator):
    """The arithmetic that these two options decide."""

    activation: str
    asymmetric_quantize_inputs: bool

    def squash(self, x: Array) -> Array:
        """Here LiteRT's ReLUs take NaN to their lower bound."""
        if self.activation in ("tanh", "none"):
            return np.tanh(x) if self.activation == "tanh" else x
        low, high = rounding.bounds(self.activation)
        return np.fmax(x, low).clip(None, high)

    def lower_squash(self, x: Value) -> Value:
        if self.activation in ("tanh", "none"):
            return apply("tanh", x) if self.activation == "tanh" else x
        low, high = rounding.bounds(self.activation)
        return where(x > low, x.clamp(low, high), low)

    def product(self, x: Array, weights: Array, tensor: Tensor) -> Array:
        """float32 rows by weights of [units, depth]. 8-bit weights meet quantized rows."""
        if weights.dtype == FLOAT32:
            return x @ weights.T
        steps, scales = rounding.quantize_rows(x, not self.asymmetric_quantize_inputs)
        sums = steps.astype(float) @ weights.view(INT8).T.astype(float)
        return sums.astype(np.float32) * (scales * tensor.scales[0])

    def lower_product(
        self, build: Builder, x: View, parts: Sequence[Matrix], bias: View | None = None
    ) -> View:
        """`product` for several matrices at once, plus a bias. The results are side by side."""
        weights = joined(build, [view for view, _ in parts])
        fields: dict[str, Any] = {"bias": bias and bias.data}
        if weights.dtype != FLOAT32:
            rows = build.reshape(x, (x.size // x.shape[-1], x.shape[-1]))
            symmetric = not self.asymmetric_quantize_inputs
            values, scales, zeros = build.dynamic_quantize(rows, symmetric)
            by_unit = np.concatenate([np.repeat(t.scales, t.shape[0]) for _, t in parts])
            fields.update(input_scales=scales, input_zeros=zeros, weight_scales=by_unit)
            x, weights = build.reshape(values, x.shape), weights.on(weights.buffer, INT8)
        sums = lower_rows(build, x, weights, FLOAT32, **fields)
        return build.store(sums + bias) if bias and bias.data is None else sums


class Sequential(Recurrence):
    """A layer over a sequence, or at rank 2 over one step, in one direction or in both."""

    rank: ClassVar[int] = 3
    prefixes: ClassVar[tuple[str, ...]] = ("",)  # of each direction's inputs
    time_major = True  # some have these two as options
    merge_outputs = False

    def output_count(self, layer: Layer) -> int:
        return 1 if self.merge_outputs else len(self.prefixes)

    def by_time(self, x: Any) -> Any:
        """An array or a view between the layer's order of axes and time first, either way."""
        return x if self.time_major else x.transpose((1, 0, 2))


def check_input(name: str, tensor: Tensor | None, shape: Shape, *dtypes: Any) -> Tensor:
    """An input that must be there, with this shape and one of these types."""
    if tensor is None:
        raise Error(f"its input {name!r} is missing")
    if tensor.shape != shape or tensor.dtype not in dtypes:
        types = " or ".join(dict.fromkeys(np.dtype(dtype).name for dtype in dtypes))
        found = f"{tensor.dtype}{list(tensor.shape)}"
        raise Error(f"its input {name!r} is {found}, and must be {types}{list(shape)}")
    if tensor.quantization and tensor.dtype.itemsize < 4:
        require(tensor.scales.size == 1, f"its input {name!r} must have one scale")
    return tensor


def real_values(values: Array, tensor: Tensor) -> Array:
    """Weights that a hybrid layer uses as reals. Its bytes are signed, whatever their type."""
    return values if values.dtype == FLOAT32 else values.view(INT8) * tensor.scales[0]


def lower_real_values(values: View, tensor: Tensor) -> View:
    return values if values.dtype == FLOAT32 else constant(real_values(known(values), tensor))


def known(view: View) -> Array:
    if view.data is None:
        raise Unsupported("integer weights must be constant")
    return view.data


def joined(build: Builder, parts: Sequence[View]) -> View:
    """Weights end to end along their first axis, joined now if they are constant."""
    if len(parts) == 1:
        return parts[0]
    if any(part.data is None for part in parts):
        return build.concatenate(parts, 0)
    return constant(np.concatenate([known(part) for part in parts]))


def lower_rows(build: Builder, x: View, weights: View, dtype: Any, **fields: Any) -> View:
    """[..., depth] by [units, depth], as one `Conv` with these fields."""
    units, depth = weights.shape
    rows = x.size // depth
    pixels = build.reshape(x, (1, rows, 1, depth))
    sums = build.conv(pixels, weights[:, None, None], Geometry(), (rows, 1), dtype, **fields)
    return build.reshape(sums, (*x.shape[:-1], units))


def lower_sequence(
    build: Builder, drive: View, first: Value, dtype: Any, step: Callable[[View, View], Value]
) -> View:
    """Runs h = step(drive[t], h) for each time t, and gives `first` and then every h.

    Each turn reads one row of that history and writes the next, so that nothing is copied.
    """
    history = build.empty((drive.shape[0] + 1, *first.shape), dtype, mutable=True)
    build.assign(history[0], first)
    with build.repeat(drive.shape[0]) as turn:
        build.assign(turn(history[1:]), step(turn(drive), turn(history)))
    return history
