"""The `model` layer: puts another model's layers into a network."""

import dataclasses
from contextlib import suppress

from armrun.compiler.graph_builder import GraphBuilder
from armrun.errors import Error, require
from armrun.formats.topology import tensors_of
from armrun.graph import Graph, Shape, Tensor
from armrun.ops import OPERATORS
from armrun.ops.unknown import Unknown


def embed(graph: Graph, given: list[Tensor], prefix: str, builder: GraphBuilder) -> list[Tensor]:
    """Takes the graph apart. Adds its layers, now reading the given tensors. Gives its outputs."""
    require(len(given) == len(graph.inputs), f"it takes the inputs {graph.inputs}")
    for tensor in tensors_of(graph):
        tensor.name = prefix + tensor.name
    inputs = {end: adapted(tensor, end, builder) for tensor, end in zip(given, graph.inputs)}
    for layer in graph.layers:
        layer.name = prefix + layer.name
        layer.inputs = [tensor and inputs.get(tensor, tensor) for tensor in layer.inputs]
        if not isinstance(layer.operator, Unknown):
            with suppress(Error):  # the stored shapes stand in, and loading names any fault
                builder.infer(layer)
    builder.graph.layers += graph.layers
    return [inputs.get(tensor, tensor) for tensor in graph.outputs]


def separate_variables(graph: Graph, owner: str) -> None:
    """Variables are found by name, so two uses of one model would otherwise share them."""
    for layer in graph.walk():
        if layer.operator.name == "VAR_HANDLE":
            layer.operator.container = f"{owner}/{layer.operator.container}"


def fitted_shape(tensor: Tensor, end: Tensor) -> Shape:
    """The tensor's shape, with the batch axes of size 1 that the model's input adds to it."""
    shape = (1,) * (end.rank - tensor.rank) + tensor.shape
    allowed = list(end.shape_signature or end.shape)
    require(end.allows(shape), f"its input {end.name!r} is {allowed}, and is given {tensor}")
    return shape


def adapted(tensor: Tensor, end: Tensor, builder: GraphBuilder) -> Tensor:
    """The tensor as the model's input `end` takes it. Real values are kept, and raw bytes too."""

    def through(operator: str, output: Tensor, **options: Shape) -> Tensor:
        output.name, output.shape_signature = f"{end.name}/{operator.lower()}", None
        return builder.add(output.name, OPERATORS[operator](**options), [tensor], [output]).output

    shape = fitted_shape(tensor, end)
    is_raw = tensor.dtype == end.dtype and end.is_quantized and not tensor.is_quantized
    if shape != tensor.shape or is_raw:
        quantization = end.quantization if is_raw else tensor.quantization
        sizes = (-1, *shape[1:]) if shape and all(shape) else shape
        tensor = through("RESHAPE", Tensor("", shape, tensor.dtype, quantization), new_shape=sizes)
    if (tensor.dtype, tensor.scale, tensor.zero_point) == (end.dtype, end.scale, end.zero_point):
        return tensor
    output = dataclasses.replace(end, shape=shape, is_variable=False)
    if end.is_quantized and (tensor.is_quantized or tensor.dtype.kind == "f"):
        return through("QUANTIZE", output)
    if end.dtype == "float32" and tensor.is_quantized:
        return through("DEQUANTIZE", output)
    if tensor.dtype != end.dtype:
        advice = "put a `cast` before it, or give that a scale"
        raise Error(f"its input {end} is given {tensor}; {advice}")
    return tensor
