"""Rewrites a layer in the form that LiteRT takes, where armrun is less strict or has more."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from armrun.errors import require
from armrun.graph import Layer, Quantization, Tensor
from armrun.ops.unknown import Unknown


def in_tflite(layer: Layer) -> Layer:
    operator = layer.operator
    require(not isinstance(operator, Unknown), "armrun does not know this operator")
    if operator.origin == "armrun":
        operator = operator.builtin(layer) if hasattr(operator, "builtin") else None
        require(operator, "TFLite cannot express it; keep this network as YAML")
    inputs = layer.inputs
    if operator.name == "PACK":
        operator = replace(operator, values_count=len(inputs))
    if operator.name == "CONV_2D" and not any(inputs[2:]):
        inputs = [*inputs[:2], zero_bias(layer)]
    return replace(layer, operator=operator, inputs=inputs)


def zero_bias(layer: Layer) -> Tensor:
    x, weights = layer.input(0), layer.input(1)
    bias = Tensor(f"{layer.name}/bias", weights.shape[:1], np.dtype(np.float32))
    if x.is_quantized:
        is_wide = x.dtype == np.int16 and layer.operator.bias_type != "int32"
        bias.dtype = np.dtype(np.int64 if is_wide else np.int32)
        bias.quantization = Quantization.of(weights.scales * x.scales[0])
    bias.data = np.zeros(bias.shape, bias.dtype)
    return bias
