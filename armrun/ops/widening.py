"""16-bit floats are computed in float32, and each layer's results are rounded back.

An operator needs no code for them. It meets a twin of a float16 layer, whose tensors are float32.
A bfloat16 tensor is held as float32 anyway, since NumPy has no such type.
"""

from dataclasses import fields, replace
from functools import cached_property

import numpy as np

from armrun.graph import Array, Layer, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, INT32, View, where

FLOAT16 = np.dtype(np.float16)


class Widened(Tensor):
    """Its values are converted only if they are asked for."""

    def __init__(self, narrow: Tensor) -> None:
        names = (field.name for field in fields(Tensor) if field.name != "data")
        vars(self).update({name: getattr(narrow, name) for name in names}, dtype=FLOAT32)
        self.narrow = narrow

    @cached_property
    def data(self) -> Array | None:  # type: ignore[override]
        return None if self.narrow.data is None else self.narrow.data.astype(FLOAT32)

    @property
    def is_constant(self) -> bool:
        return self.narrow.is_constant

    @property
    def values(self) -> Array:
        return self.narrow.values.astype(FLOAT32)


def widened(layer: Layer) -> Layer:
    """The layer as its operator sees it."""
    if layer.operator.takes_float16:
        return layer
    twins = {t: Widened(t) for t in layer.given_inputs + layer.outputs if t.dtype == FLOAT16}
    if not twins:
        return layer
    inputs = [tensor and twins.get(tensor, tensor) for tensor in layer.inputs]
    return replace(layer, inputs=inputs, outputs=[twins.get(t, t) for t in layer.outputs])


def round_to_bfloat16(x: Array) -> Array:
    """To 8 significant bits, halves to even."""
    with np.errstate(all="ignore"):
        step = np.ldexp(1.0, np.maximum(np.frexp(x)[1], np.finfo(FLOAT32).minexp + 1) - 8)
        return np.asarray(np.rint(x / step) * step, FLOAT32)


def lower_to_bfloat16(build: Builder, x: View) -> View:
    bits = build.bitcast(x, INT32)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) & -0x10000
    is_nan = (bits & 0x7FFFFFFF) > 0x7F800000  # rounding could carry it into another value
    return build.reshape(build.bitcast(where(is_nan, 0x7FC00000, rounded), FLOAT32), x.shape)
