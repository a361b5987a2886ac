"""Operators that change a tensor's type, and the one that checks such a change."""

from typing import Any

import numpy as np

from armrun.errors import Unsupported, require
from armrun.graph import Array, DType, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, INT32, LANES, Value, View, apply, where
from armrun.ops import check
from armrun.ops.base import MapOptions, Operator, operator
from armrun.ops.elementwise import COMPLEX, FLOATS, INTEGERS, SCALED, Unary, centre, tabulate
from armrun.quant import requantize, rounding


def _check_scales(tensor: Tensor) -> None:
    """It must have one scale, or one for each index of its axis."""
    count, quantization = tensor.scales.size, tensor.quantization
    assert quantization
    if count == 1:
        return check.scale(tensor)
    fits = 0 <= quantization.axis < tensor.rank and tensor.shape[quantization.axis] == count
    require(fits, f"the {count} scales of tensor {tensor.name!r} do not match its shape")


def complex_parts(build: Builder, x: View) -> tuple[View, View]:
    pairs = build.reshape(build.bitcast(x, np.finfo(x.dtype).dtype), (*x.shape, 2))
    return pairs[..., 0], pairs[..., 1]


def complex_from_pairs(build: Builder, pairs: View) -> View:
    return build.reshape(build.bitcast(pairs, np.complex64), pairs.shape[:-1])


def complex_from_parts(build: Builder, real: Value, imaginary: Value | float) -> View:
    pairs = build.empty((*real.shape, 2), FLOAT32)
    build.assign(pairs[..., 0], real)
    build.assign(pairs[..., 1], imaginary)
    return complex_from_pairs(build, pairs)


class Conversion(Operator):
    """No option names the output's type: it is whatever the output tensor has."""

    def dtypes(self, layer: Layer) -> DType:
        return layer.output.dtype


@operator("QUANTIZE", "QuantizeOptions")
class Quantize(Conversion):
    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        output = layer.output
        check.dtype(x, *FLOATS, *SCALED, np.int32)
        check.dtype(output, *SCALED, np.int32)
        if x.dtype.kind == "f":
            _check_scales(Tensor(output.name, x.shape, output.dtype, output.quantization))
        else:
            check.scale(x, output)
        return x.shape

    def reference(self, layer: Layer, x: Array) -> Array:
        source, output = layer.input(), layer.output
        if x.dtype.kind == "f":
            return rounding.quantize(x, output)
        steps = rounding.rescale(centre(x, source), source.scale / output.scale)
        return rounding.saturate(steps + output.zero_point, output.dtype)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        source, output = layer.input(), layer.output
        if x.dtype.itemsize == output.dtype.itemsize == 1:
            return tabulate(build, x, lambda every: self.reference(layer, every))
        if x.lane != FLOAT32:
            steps = requantize.rescale(requantize.centred(x, source), source.scale / output.scale)
            return requantize.finish(steps, output)
        if output.scales.size == 1:
            return requantize.quantize(x, output)
        (scales, zeros), limits = rounding.along_axis(output), np.iinfo(output.dtype)
        steps = apply("round_away", where(apply("equal", x, x), x, 0) / scales)
        return (steps + zeros).astype(INT32).clamp(limits.min, limits.max)


@operator("DEQUANTIZE", "DequantizeOptions")
class Dequantize(Operator):
    output_types = (FLOAT32,)

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        if check.dtype(x, *FLOATS, *SCALED, np.int32).kind != "f":
            _check_scales(x)
        return x.shape

    def reference(self, layer: Layer, x: Array) -> Array:
        return rounding.dequantize(x, layer.input())

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        source = layer.input()
        if not source.is_quantized or source.scales.size == 1:
            return requantize.dequantize(x, source)
        scales, zeros = rounding.along_axis(source)
        return (x - zeros).astype(FLOAT32) * scales


@operator("DENSIFY", "DensifyOptions")
class Densify(Operator):
    """The reader has already made its input dense."""

    keeps_quantization = True

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        return x.shape

    def reference(self, layer: Layer, x: Array) -> Array:
        return x

    def lower(self, build: Builder, layer: Layer, x: View) -> View:
        return x


@operator("CAST", "CastOptions")
class Cast(Conversion):
    """Converts stored values. An integer that is too wide keeps its low bits.

    A float truncates and saturates, and NaN becomes the largest integer, as in LiteRT.
    """

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        for tensor in (x, layer.output):
            check.dtype(tensor, *FLOATS, *INTEGERS, np.bool_, np.float64, np.complex64)
        return x.shape

    def reference(self, layer: Layer, x: Array) -> Array:
        dtype = layer.output.dtype
        x = x if dtype.kind == "c" else x.real
        if x.dtype.kind == "f" and dtype.kind in "iu":
            limits, x = np.iinfo(dtype), x.astype(np.float64)
            x = np.where(x < limits.max, np.maximum(x, limits.min).astype(dtype), limits.max)
        return x.astype(dtype)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        dtype = layer.output.dtype
        if x.dtype == dtype:
            return x
        if x.dtype.kind == "c":
            x, _ = complex_parts(build, x)
        if dtype.kind == "c":
            return complex_from_parts(build, x, 0)
        if x.dtype.kind == "f" and dtype.kind in "iu":
            limits = np.iinfo(dtype)
            whole = x.clamp(limits.min, np.inf).astype(LANES[dtype])
            return where(x < float(limits.max), whole, limits.max)
        return apply("not_equal", x, 0) if dtype.kind == "b" else x


@operator("BITCAST", "BitcastOptions")
class Bitcast(Conversion):
    """The same bytes. Narrowing adds a last axis, and widening takes it away."""

    takes_float16 = True

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        for tensor in (x, layer.output):
            check.dtype(tensor, *FLOATS, *INTEGERS, np.uint64, np.float64, *COMPLEX)
            require(tensor.type_name == tensor.dtype.name, f"it cannot take {tensor.type_name}")
        old, new = x.dtype.itemsize, layer.output.dtype.itemsize
        if old >= new:
            return x.shape if old == new else (*x.shape, old // new)
        require(x.shape[-1:] == (new // old,), f"its input's last axis must have size {new // old}")
        return x.shape[:-1]

    def reference(self, layer: Layer, x: Array) -> Array:
        return np.frombuffer(x.tobytes(), layer.output.dtype).reshape(layer.output.shape)

    def lower(self, build: Builder, layer: Layer, x: View) -> View:
        return build.reshape(build.bitcast(x, layer.output.dtype), layer.output.shape)


@operator("FAKE_QUANT", "FakeQuantOptions")
class FakeQuant(Unary):
    """Rounds floats to the grid that quantizing the range from `min` to `max` would give."""

    min: float = -6.0
    max: float = 6.0
    num_bits: int = 8
    narrow_range: bool = False

    scaled_types = ()

    def shapes(self, layer: Layer, *inputs: Tensor) -> Shape:
        require(2 <= self.num_bits <= 16, f"num_bits is {self.num_bits}, and must be 2 to 16")
        require(-1e38 < self.min <= 0 <= self.max < 1e38, "its range must be finite and include 0")
        require(self.max - self.min > 1e-30, "its range is empty")
        return super().shapes(layer, *inputs)

    def _grid(self) -> tuple[Any, Any, Any]:
        """The ends, moved so that 0 is on the grid, and the step."""
        first, last = np.float32(self.narrow_range), np.float32(2**self.num_bits - 1)
        step = (np.float32(self.max) - np.float32(self.min)) / (last - first)
        zero = np.clip(rounding.away(first - np.float32(self.min) / step), first, last)
        return (first - zero) * step, (last - zero) * step, step

    def plain(self, x: Array) -> Array:
        low, high, step = self._grid()
        return rounding.away((np.fmax(x, low).clip(None, high) - low) * (1 / step)) * step + low

    def expression(self, x: Value) -> Value:
        low, high, step = self._grid()
        inside = where(x > low, x.clamp(low, high), low)  # NaN takes the low end
        return apply("round_away", (inside - low) * (1 / step)) * step + low


@operator("NumericVerify", origin="custom")
class NumericVerify(MapOptions):
    """The real values of x, less the expected ones. LiteRT's quantization debugger adds it."""

    tolerance: float = 0.0  # in steps of x's scale
    log_if_failed: bool = False

    output_types = (FLOAT32,)

    @property
    def can_fail(self) -> bool:
        return self.log_if_failed and self.tolerance >= 0.1  # LiteRT's threshold

    def shapes(self, layer: Layer, x: Tensor, expected: Tensor) -> Shape:
        if check.dtype(x, *SCALED, FLOAT32) != FLOAT32:
            check.scale(x)
        check.shape(expected, x.shape, FLOAT32)
        return x.shape

    def reference(self, layer: Layer, x: Array, expected: Array) -> Array:
        errors = rounding.dequantize(x, layer.input()) - expected
        worst, allowed = np.abs(errors).max(initial=0), self.tolerance * layer.input().scale
        failed = self.can_fail and worst > allowed
        require(not failed, f"a value is off by {worst:g}, past its tolerance of {allowed:g}")
        return errors

    def lower(self, build: Builder, layer: Layer, x: View, expected: View) -> Value:
        if self.can_fail:
            raise Unsupported("only `ref` can report a value that is past the tolerance")
        return requantize.dequantize(x, layer.input()) - expected
