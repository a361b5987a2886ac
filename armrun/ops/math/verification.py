"""The layer that LiteRT's quantization debugger puts beside each quantized tensor."""

import numpy as np

from armrun.errors import Unsupported, require
from armrun.graph import Array, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, Value, View
from armrun.ops.base import check_type, operator
from armrun.ops.checks import check_scale, check_shape
from armrun.ops.elementwise import SCALED
from armrun.ops.flexbuffer import MapOptions
from armrun.quant import requantize, rounding


@operator("NumericVerify", origin="custom")
class NumericVerify(MapOptions):
    """The real values of x, less the expected ones."""

    tolerance: float = 0.0  # in steps of x's scale
    log_if_failed: bool = False

    output_types = (FLOAT32,)

    @property
    def can_fail(self) -> bool:
        return self.log_if_failed and self.tolerance >= 0.1  # LiteRT's threshold

    def shapes(self, layer: Layer, x: Tensor, expected: Tensor) -> Shape:
        if check_type(x, *SCALED, FLOAT32) != FLOAT32:
            check_scale(x)
        check_type(expected, FLOAT32)
        check_shape(expected, x.shape)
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
