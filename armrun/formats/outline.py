"""A model's outline, as JSON: enough to feed its inputs and explain its outputs.

It has no weights, no subgraphs, and of each operator only its name and whole-number options. So
reading it imports no operator, which would take longer than the rest of a short command.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np

from armrun.formats import metadata
from armrun.graph import Graph, Layer, Model, Quantization, Signature, Tensor


def describe_tensor(tensor: Tensor) -> list[Any]:
    q = tensor.quantization
    count = 1 if tensor.is_constant else None
    scaling = q and [q.scales[:count].tolist(), q.zero_points[:count].tolist(), q.axis]
    place = tensor.shape_signature, tensor.is_variable, tensor.index
    narrow = tensor.sub_byte, tensor.is_bfloat16
    return [tensor.name, tensor.shape, tensor.dtype.str, scaling, *place, *narrow]


def read_tensor(described: list[Any]) -> Tensor:
    name, shape, code, scaling, allowed, *place = described
    quantization, allowed = scaling and Quantization.of(*scaling), allowed and tuple(allowed)
    return Tensor(name, tuple(shape), np.dtype(code), quantization, None, allowed, *place)


def describe(model: Model) -> dict[str, Any]:
    numbers: dict[Tensor, int] = {}

    def number(tensors: Any) -> list[int]:
        return [numbers.setdefault(tensor, len(numbers)) for tensor in tensors]

    def layer(each: Layer) -> list[Any]:
        options = {key: x for key, x in vars(each.operator).items() if type(x) is int}
        return [*each.key, options, number(each.given_inputs), number(each.outputs)]

    entered = {model.graphs[0], *(signature.graph for signature in model.signatures.values())}
    graphs = [
        [graph.name, number(graph.inputs), number(graph.outputs), [*map(layer, graph.layers)]]
        if graph in entered
        else [graph.name, [], [], []]
        for graph in model.graphs
    ]
    signatures = {
        name: [model.graphs.index(each.graph)]
        + [dict(zip(ends, number(ends.values()))) for ends in (each.inputs, each.outputs)]
        for name, each in model.signatures.items()
    }
    stated = model.metadata.get(metadata.KEY, b"").hex()
    properties = {k: x.decode() for k, x in model.metadata.items() if model.format == "onnx"}
    tensors = list(map(describe_tensor, numbers))
    parts = {"tensors": tensors, "graphs": graphs, "signatures": signatures}
    return parts | {"metadata": stated, "properties": properties}


def read(described: dict[str, Any], name: str, content: Any) -> Model:
    tensors = list(map(read_tensor, described["tensors"]))

    def pick(numbers: Any) -> list[Any]:
        return [tensors[number] for number in numbers]

    model = Model(name, [], content=content)
    for title, inputs, outputs, layers in described["graphs"]:
        model.graphs.append(graph := Graph(title, pick(inputs), pick(outputs), []))
        for index, label, kind, options, *ends in layers:
            operator = SimpleNamespace(**options | {"name": kind})
            graph.layers.append(Layer(label, operator, pick(ends[0]), pick(ends[1]), index=index))
    for key, (number, *sides) in described["signatures"].items():
        named = (dict(zip(side, pick(side.values()))) for side in sides)
        model.signatures[key] = Signature(model.graphs[number], *named)
    model.metadata = {key: text.encode() for key, text in described.get("properties", {}).items()}
    if described["metadata"]:
        model.metadata[metadata.KEY] = bytes.fromhex(described["metadata"])
    return model
