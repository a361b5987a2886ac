"""What elementwise operators share: type rules, broadcasting, and lowering to a table."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from armrun.graph import Array, Layer, Shape, Tensor, broadcast
from armrun.ir.builder import Builder
from armrun.ir.values import Value, View, table
from armrun.ops import check
from armrun.ops.base import Operator, variant
from armrun.quant.fixed_point import interpolated
from armrun.quant.rounding import away, saturate

FLOATS: tuple[Any, ...] = (np.float32, np.float16)
COMPLEX: tuple[Any, ...] = (np.complex64, np.complex128)
SCALED: tuple[Any, ...] = (np.int8, np.uint8, np.int16)
INTEGERS: tuple[Any, ...] = (*SCALED, np.int32, np.int64, np.uint16, np.uint32)


def tabulate(build: Builder, x: View, function: Callable[[Array], Array]) -> Value:
    """Any function of an 8- or 16-bit value, by trying it on every one."""
    limits = np.iinfo(x.dtype)
    with np.errstate(all="ignore"):
        entries = function(np.arange(limits.min, limits.max + 1, dtype=x.dtype))
    if x.dtype.itemsize == entries.dtype.itemsize == 1:
        return build.lookup(x, entries)
    return table(entries.astype(np.int16), x - limits.min)


def precisely(function: np.ufunc, x: Array) -> Array:
    """Rounded once. NumPy's float32 functions vary in their last bit by CPU, as tables must not."""
    return function(x, dtype=np.float64).astype(np.float32)


def centre(x: Array, tensor: Tensor) -> Array:
    """Steps from the zero point, as int64."""
    return x.astype(np.int64) - tensor.zero_point


class Elementwise(Operator):
    """A subclass defines these, each with one argument for each input:

    plain(*arrays)                the definition for floats, and for integers without a scale
    expression(*values)           the same for a backend
    quantized(layer, *steps)      steps from the output's zero point, given those of the inputs
    """

    plain_types: ClassVar[tuple[Any, ...]] = FLOATS
    scaled_types: ClassVar[tuple[Any, ...]] = ()  # where there is none, a scale is ignored

    plain: Callable[..., Any]
    expression: Callable[..., Any]
    quantized: Callable[..., Any]

    def is_quantized(self, layer: Layer) -> bool:
        x = layer.input()
        return x.dtype in self.scaled_types and (x.is_scaled or x.dtype not in self.plain_types)

    def check_operands(self, x: Tensor, *others: Tensor) -> None:
        check.same_type(x, *others)

    def shapes(self, layer: Layer, *inputs: Tensor) -> Shape:
        check.dtype(inputs[0], *dict.fromkeys(self.plain_types + self.scaled_types))
        self.check_operands(*inputs)
        check.dtype(layer.output, *self.dtypes(layer))
        if self.is_quantized(layer):
            check.scale(*inputs, *(each for each in layer.outputs if each.dtype.kind in "iu"))
        return broadcast(*(tensor.shape for tensor in inputs))

    def compute(self, layer: Layer, *arrays: Array) -> Array:
        output = layer.output
        if not self.is_quantized(layer):
            return np.asarray(self.plain(*arrays)).astype(output.dtype, copy=False)
        steps = self.quantized(layer, *map(centre, arrays, layer.given_inputs))
        return steps if output.dtype == bool else saturate(steps + output.zero_point, output.dtype)


class Unary(Elementwise):
    scaled_types = SCALED
    interpolates: ClassVar[bool] = False  # whether TFLite samples only every 128th int16 value

    def sampled(self, layer: Layer, x: Array) -> Array:
        """The real function that a quantized layer stands for."""
        return self.plain(x)

    def quantized(self, layer: Layer, x: Array) -> Array:
        source, output = layer.input(), layer.output
        if source.dtype == np.int16 and self.interpolates:
            return self._interpolated(layer)[x + source.zero_point + 32768] - output.zero_point
        real = self.sampled(layer, x.astype(np.float32) * np.float32(source.scale))
        return away(real * (1 / np.float32(output.scale)))

    def _interpolated(self, layer: Layer) -> Array:
        """The stored output for every int16 input. TFLite samples these in float32."""
        ends = np.array([-32768, 32767], np.float32)
        low, high = (ends - layer.input().zero_point) * np.float32(layer.input().scale)
        bottom, top = (ends - layer.output.zero_point) * np.float32(layer.output.scale)
        step, gain = (high - low) / np.float32(512), np.float32(65536) / (top - bottom)

        def sample(places: Array) -> Array:
            whole, half = np.divmod(places.astype(np.float32), 1)
            values = self.sampled(layer, low + whole * step + half * step) * gain
            return values.clip(-1e30, 1e30)

        return interpolated(sample, 0, 512, 1)

    def reference(self, layer: Layer, x: Array) -> Array:
        return self.compute(layer, x)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        if self.is_quantized(layer):
            return tabulate(build, x, lambda every: self.reference(layer, every))
        return self.expression(x)


class Binary(Elementwise):
    """A subclass with scaled types also defines lower_quantized(build, layer, a, b)."""

    lower_quantized: Callable[..., Any]
    takes_every_value: ClassVar[bool] = True  # so that a constant operand leaves a table

    def reference(self, layer: Layer, a: Array, b: Array) -> Array:
        return self.compute(layer, a, b)

    def lower(self, build: Builder, layer: Layer, a: View, b: View) -> Value:
        if not self.is_quantized(layer):
            return self.expression(a, b)
        if a.dtype.itemsize == 1 and layer.output.dtype != bool and self.takes_every_value:
            shape = layer.output.shape
            if b.size == 1 and (right := b.data) is not None:
                x = build.reshape(a, shape)
                return tabulate(build, x, lambda every: self.reference(layer, every, right.ravel()))
            if a.size == 1 and (left := a.data) is not None:
                x = build.reshape(b, shape)
                return tabulate(build, x, lambda every: self.reference(layer, left.ravel(), every))
        return self.lower_quantized(build, layer, a, b)


def define(
    kind: type[Operator],
    name: str,
    options: str | None,
    plain: Callable[..., Any],
    expression: Callable[..., Any],
    **attributes: Any,
) -> None:
    """Registers an operator that has no options and is no more than a pair of functions."""
    methods = {"plain": staticmethod(plain), "expression": staticmethod(expression)}
    variant(kind, name, options, **methods, **attributes)
