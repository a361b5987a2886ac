"""float16 tensors are computed in float32, and each layer's results are rounded back.

An operator meets a twin of such a layer whose tensors are float32, so it needs no code for float16.
"""

from __future__ import annotations

from dataclasses import fields, replace
from functools import cached_property

import numpy as np

from armrun.compiler.values import FLOAT32
from armrun.graph import Array, Layer, Tensor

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
