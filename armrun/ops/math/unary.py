"""Mathematical functions of one value."""

import math
from functools import partial

import numpy as np

from armrun.graph import Array, Layer
from armrun.ir.values import Value, apply, where
from armrun.ops.base import operator
from armrun.ops.elementwise import FLOATS, Unary, define, precisely
from armrun.quant import rounding
from armrun.quant.fixed_point import inverse_square_root

SIGNED = (*FLOATS, np.int8, np.int16, np.int32, np.int64)


@operator("ABS", "AbsOptions")
class Abs(Unary):
    plain_types = SIGNED
    plain, expression = staticmethod(np.abs), staticmethod(abs)

    def quantized(self, layer: Layer, x: Array) -> Array:
        return rounding.rescale(np.abs(x), layer.input().scale / layer.output.scale)


@operator("SQRT")
class Root(Unary):
    plain, expression = staticmethod(np.sqrt), staticmethod(partial(apply, "sqrt"))

    def quantized(self, layer: Layer, x: Array) -> Array:
        """TFLite rounds this one down."""
        real = x.clip(0).astype(np.float32) * np.float32(layer.input().scale)
        return np.floor(np.sqrt(real) / np.float32(layer.output.scale))


@operator("RSQRT")
class ReciprocalRoot(Unary):
    """A quantized input that is not positive gives the largest output."""

    interpolates = True

    def plain(self, x: Array) -> Array:
        return 1 / np.sqrt(x)

    def expression(self, x: Value) -> Value:
        return 1.0 / apply("sqrt", x)

    def sampled(self, layer: Layer, x: Array) -> Array:
        return np.where(x > 0, self.plain(x), np.float32(32767) * np.float32(layer.output.scale))

    def quantized(self, layer: Layer, x: Array) -> Array:
        source, output = layer.input(), layer.output
        if source.dtype == np.int16:
            return super().quantized(layer, x)
        multiplier, exponent = inverse_square_root(x)
        roots = rounding.fixed_multiply(1, multiplier, exponent + 20)
        ratio = 1 / float(np.sqrt(np.float32(source.scale)) * np.float32(output.scale))
        return np.where(x > 0, rounding.rescale(roots, ratio / 2**20), 255)


@operator("LOG")
class Log(Unary):
    """A quantized input that is not positive gives the smallest output."""

    interpolates = True
    plain = staticmethod(partial(precisely, np.log))
    expression = staticmethod(partial(apply, "log"))

    def sampled(self, layer: Layer, x: Array) -> Array:
        output = layer.output
        lowest = np.float32(np.iinfo(output.dtype).min - output.zero_point)
        return np.where(x > 0, self.plain(x), lowest * np.float32(output.scale))


def _sign(x: Value) -> Value:
    return where(x > 0, 1, where(x < 0, -1, abs(x)))


_unary = partial(define, Unary)

_unary("NEG", "NegOptions", np.negative, Value.__neg__, plain_types=SIGNED, scaled_types=())
_unary("SQUARE", "SquareOptions", np.square, lambda x: x * x, plain_types=SIGNED)
_unary("SIGN", "SignOptions", np.sign, _sign, plain_types=(*SIGNED, np.float64))
_unary("EXP", "ExpOptions", partial(precisely, np.exp), partial(apply, "exp"), interpolates=True)
_unary("ERF", None, np.vectorize(math.erf, "d"), partial(apply, "erf"), origin="armrun")
_unary("SIN", None, np.sin, partial(apply, "sin"))
_unary("COS", "CosOptions", np.cos, partial(apply, "cos"))
_unary("FLOOR", None, np.floor, partial(apply, "floor"))
_unary("CEIL", None, np.ceil, partial(apply, "ceil"))
_unary("ROUND", None, np.rint, partial(apply, "round_even"))
