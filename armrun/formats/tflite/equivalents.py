"""Rewrites a layer in the form that LiteRT takes, where armrun is less strict or has more."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from armrun.errors import require
from armrun.graph import Graph, Layer, Quantization, Tensor
from armrun.ops.unknown import Unknown


def in_tflite(layer: Layer) -> Layer:
    operator = layer.operator
    require(not isinstance(operator, Unknown), "armrun does not know this operator")
    if hasattr(operator, "builtin"):
        operator = operator.builtin(layer)
    is_known = operator and operator.origin != "armrun"
    require(is_known, "TFLite cannot express it; keep this network as YAML")
    if operator.name == "PACK":
        operator = replace(operator, values_count=len(layer.inputs))
    named: dict[str, Any] = dict(zip(operator.input_names, layer.inputs))
    inputs = list(layer.inputs)
    if operator.name in ("CONV_2D", "DEPTHWISE_CONV_2D") and not named.get("bias"):
        named["bias"] = zero_bias(layer)
    if named.get("bias") and named.get("weights"):
        place = operator.input_names.index("bias")
        inputs[place : place + 1] = [scaled_bias(named["bias"], named["x"], named["weights"])]
    return replace(layer, operator=operator, inputs=inputs)


def handles(graphs: list[Graph]) -> set[Tensor]:
    """The tensors that name a variable. They are int32 here, and have a type of their own there."""
    found: set[Tensor] = set()
    passed: dict[Tensor | None, list[Tensor]] = defaultdict(list)
    for layer in (layer for graph in graphs for layer in graph.layers):
        if layer.operator.name == "VAR_HANDLE":
            found.update(layer.outputs)
        for called in layer.subgraphs:  # its inputs are the layer's last ones
            for outer, inner in zip(reversed(layer.inputs), reversed(called.inputs)):
                passed[outer].append(inner)
            for inner, outer in zip(called.outputs, layer.outputs):
                passed[inner].append(outer)
    waiting = list(found)
    for tensor in waiting:
        waiting += [other for other in passed[tensor] if other not in found]
        found.update(passed[tensor])
    return found


def zero_bias(layer: Layer) -> Tensor:
    x = layer.input()
    is_wide = x.dtype == np.int16 and getattr(layer.operator, "bias_type", "") != "int32"
    count = layer.input(1).shape[layer.operator.filter_axis]
    zeros = np.zeros(count, "f" if x.dtype.kind == "f" else "q" if is_wide else "i")
    return Tensor(f"{layer.name}/bias", zeros.shape, zeros.dtype, data=zeros)


def scaled_bias(bias: Tensor, x: Tensor, weights: Tensor) -> Tensor:
    """LiteRT checks a bias's scale, although the other two decide it."""
    if bias.quantization or not (bias.is_constant and x.is_quantized and weights.is_quantized):
        return bias
    return replace(bias, quantization=Quantization.of(weights.scales * x.scales[0]))
