"""Normalisation along the last axis."""

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.primitives import Geometry
from armrun.ir.values import FLOAT32, INT8, UINT8, Value, View, apply
from armrun.ops.base import Operator, activation_option, operator
from armrun.ops.nn.softmax import check_rows
from armrun.quant import fixed_point, requantize, rounding

LEAST_LENGTH = 1e-6


@operator("L2_NORMALIZATION", "L2NormOptions")
class L2Normalization(Operator):
    """Each row over its length. An 8-bit output has the scale 1/128, with 0 in the middle."""

    activation: str = activation_option()

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        require(self.activation == "none", "a fused activation is not supported; make it a layer")
        return check_rows(x, FLOAT32, INT8, UINT8)

    def reference(self, layer: Layer, x: Array) -> Array:
        if x.dtype == FLOAT32:
            length = np.sqrt(np.square(x).sum(-1, float, keepdims=True))
            return (x / np.maximum(length, LEAST_LENGTH)).astype(FLOAT32)
        steps = x.astype(np.int64) - layer.input().zero_point
        multiplier, exponent = fixed_point.inverse_square_root((steps**2).sum(-1, keepdims=True))
        if x.dtype == INT8:
            return rounding.saturate(rounding.fixed_multiply(steps, multiplier, exponent + 7), INT8)
        scaled = rounding.fixed_multiply(128 * steps, multiplier, exponent)
        return rounding.saturate(scaled + 128, UINT8)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        steps = x if x.dtype == FLOAT32 else requantize.centred(x, layer.input())
        squares = build.reduce("sum", steps * steps, -1, keepdims=True)
        if x.dtype == FLOAT32:
            return x / build.store(apply("maximum", apply("sqrt", squares), LEAST_LENGTH))
        multiplier, count = map(build.store, requantize.inverse_square_root(squares))
        # The factor of 128 comes first for uint8. For int8 it shortens the last shift if it can.
        late = apply("minimum", count, 7 if x.dtype == INT8 else 0)
        scaled = apply("high_multiply", steps << (7 - late), multiplier)
        result = apply("rounding_shift", scaled, count - late).clamp(-128, 127)
        return result if x.dtype == INT8 else result + 128


@operator("LOCAL_RESPONSE_NORMALIZATION", "LocalResponseNormalizationOptions")
class LocalResponseNormalization(Operator):
    """x / (bias + alpha * the sum of squares within `radius` channels) ^ beta."""

    radius: int = 5
    bias: float = 1.0
    alpha: float = 1.0
    beta: float = 0.5

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        require(self.radius >= 0, "its radius must not be negative")
        return check_rows(x, FLOAT32)

    def reference(self, layer: Layer, x: Array) -> Array:
        squares, radius = np.square(x).astype(float), self.radius
        near = [squares[..., max(c - radius, 0) : c + radius + 1] for c in range(x.shape[-1])]
        sums = np.stack([each.sum(-1) for each in near], -1)
        return (x * (self.bias + self.alpha * sums) ** -self.beta).astype(FLOAT32)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        channels = x.shape[-1]
        rows, radius = x.size // channels, min(self.radius, channels - 1)
        # With the channels as an image's columns, the pooling kernel's vectors run along pixels.
        columns = build.reshape(x, (1, 1, rows, channels)).moveaxis(3, 2)
        geometry = Geometry((1, 2 * radius + 1), before=(0, radius))
        sums = build.pool("sum", columns * columns, geometry, (1, channels))
        sums = build.reshape(sums.moveaxis(3, 2), x.shape)
        return x * apply("power", sums * self.alpha + self.bias, -self.beta)
