"""Writes a model as a `.tflite` file."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from armrun.errors import Error, located, require
from armrun.formats import flat
from armrun.formats.flat import Tree
from armrun.formats.tflite import schema
from armrun.formats.tflite.options import write_options
from armrun.formats.topology import tensors_of
from armrun.graph import Array, Graph, Layer, Model, Quantization, Signature, Tensor, with_subgraphs
from armrun.ops.unknown import Unknown

# A version only tells an old runtime to refuse a model: each kernel takes every type that it
# knows at any version in its range. That range starts at 1, except for these.
FIRST_VERSIONS = {"BROADCAST_TO": 2}
MAX_DATA_BYTES = 2000 << 20  # a FlatBuffer's offsets end at 2 GiB


def write(model: Model) -> bytes:
    return flat.build(describe(model), schema.IDENTIFIER)


def describe(model: Model) -> Tree:
    writer = Writer(with_subgraphs(model.graphs))
    graphs = [writer.graph(graph) for graph in writer.graphs]
    buffers = (writer.buffer(np.frombuffer(data, np.uint8)) for data in model.metadata.values())
    metadata = list(map(entry, model.metadata, buffers))
    return {
        schema.Model.VERSION: np.uint32(schema.VERSION),
        schema.Model.CODES: [describe_code(name, origin) for name, origin in writer.codes],
        schema.Model.GRAPHS: graphs,
        schema.Model.DESCRIPTION: model.description or None,
        schema.Model.BUFFERS: writer.buffers,
        schema.Model.METADATA: metadata or None,
        schema.Model.SIGNATURES: [writer.signature(*each) for each in model.signatures.items()],
    }


def entry(name: str, index: int) -> Tree:
    return {schema.Entry.NAME: name, schema.Entry.INDEX: np.uint32(index)}


def stored_data(tensor: Tensor) -> Array:
    if tensor.sub_byte:
        return tensor.packed(tensor.bits)
    data = np.asarray(tensor.data, tensor.dtype)
    return (data.view(np.uint32) >> 16).astype(np.uint16) if tensor.is_bfloat16 else data


def describe_code(name: str, origin: str) -> Tree:
    code = schema.CUSTOM_CODE if origin == "custom" else schema.codes("BuiltinOperator")[name]
    return {
        schema.Code.OLD_CODE: np.int8(min(code, schema.LAST_OLD_CODE)),
        schema.Code.CUSTOM_NAME: name if origin == "custom" else None,
        schema.Code.VERSION: np.int32(FIRST_VERSIONS.get(name, 1)),
        schema.Code.CODE: np.int32(code),
    }


class Writer:
    """Numbers the parts of a model as it describes them."""

    def __init__(self, graphs: list[Graph]) -> None:
        self.graphs = {graph: index for index, graph in enumerate(graphs)}
        self.tensors: dict[Graph, dict[Tensor, int]] = {}
        self.codes: dict[tuple[str, str], int] = {}
        self.buffers: list[Tree] = [{}]  # the first is the empty one
        self.data_bytes = 0
        self.handles = handles(graphs)

    def buffer(self, data: Array) -> int:
        self.data_bytes += data.nbytes
        require(self.data_bytes <= MAX_DATA_BYTES, "its weights are past the limit of 2000 MiB")
        self.buffers.append({schema.Buffer.DATA: data.ravel().view(np.uint8)})
        return len(self.buffers) - 1

    def indices(self, graph: Graph, tensors: Iterable[Tensor | None]) -> Array:
        return np.array([self.tensors[graph][t] if t else -1 for t in tensors], np.int32)

    def graph(self, graph: Graph) -> Tree:
        layers = []
        for layer in graph.layers:
            with located(f"{layer} {layer.name!r}"):
                layers.append(in_tflite(layer))
        tensors = tensors_of(Graph(graph.name, graph.inputs, graph.outputs, layers))
        scales = {
            t: Tensor(f"{t.name}_scales", values.shape, values.dtype, data=values)
            for t in tensors
            if (values := t.block_scales) is not None
        }
        places = self.tensors[graph] = {t: at for at, t in enumerate([*tensors, *scales.values()])}
        return {
            schema.Graph.LAYERS: [self.layer(graph, layer) for layer in layers],
            schema.Graph.TENSORS: [self.tensor(t, places[scales.get(t, t)]) for t in places],
            schema.Graph.INPUTS: self.indices(graph, graph.inputs),
            schema.Graph.OUTPUTS: self.indices(graph, graph.outputs),
            schema.Graph.NAME: graph.name,
        }

    def tensor(self, tensor: Tensor, scales_index: int) -> Tree:
        stored = "resource" if tensor in self.handles else tensor.type_name
        if stored not in schema.TYPES:
            raise Error(f"tensor {tensor.name!r} has a type that armrun cannot write")
        table: Tree = {
            schema.Tensor.SHAPE: np.array(tensor.shape, np.int32),
            schema.Tensor.TYPE: np.int8(schema.TYPES.index(stored)),
            schema.Tensor.NAME: tensor.name,
            schema.Tensor.IS_VARIABLE: np.bool_(tensor.is_variable),
            schema.Tensor.HAS_RANK: np.True_,
        }
        if tensor.is_constant or tensor.data is not None:
            table[schema.Tensor.BUFFER] = np.uint32(self.buffer(stored_data(tensor)))
        if tensor.shape_signature:
            table[schema.Tensor.SIGNATURE] = np.array(tensor.shape_signature, np.int32)
        if tensor.block_size:
            table[schema.Tensor.QUANTIZATION] = {
                schema.Quantization.DETAILS_TYPE: np.uint8(schema.BLOCKWISE),
                schema.Quantization.DETAILS: {
                    schema.Block.SCALES: np.int32(scales_index),
                    schema.Block.ZERO_POINTS: np.int32(-1),
                    schema.Block.SIZE: np.int32(tensor.block_size),
                },
            }
        elif quantization := tensor.quantization:
            table[schema.Tensor.QUANTIZATION] = {
                schema.Quantization.SCALES: np.asarray(quantization.scales, np.float32),
                schema.Quantization.ZERO_POINTS: np.asarray(quantization.zero_points, np.int64),
                schema.Quantization.AXIS: np.int32(quantization.axis),
            }
        return table

    def layer(self, graph: Graph, layer: Layer) -> Tree:
        operator = layer.operator
        with located(f"{layer} {layer.name!r}"):
            if operator.origin == "custom":
                table = {schema.Layer.CUSTOM: np.frombuffer(operator.to_custom(), np.uint8)}
            else:
                table = write_options(operator, self.graphs)
        code = self.codes.setdefault((operator.name, operator.origin), len(self.codes))
        return table | {
            schema.Layer.CODE: np.uint32(code),
            schema.Layer.INPUTS: self.indices(graph, layer.inputs),
            schema.Layer.OUTPUTS: self.indices(graph, layer.outputs),
            schema.Layer.INTERMEDIATES: self.indices(graph, layer.intermediates),
        }

    def signature(self, key: str, signature: Signature) -> Tree:
        indices = self.tensors[signature.graph]
        return {
            schema.Signature.INPUTS: [entry(n, indices[t]) for n, t in signature.inputs.items()],
            schema.Signature.OUTPUTS: [entry(n, indices[t]) for n, t in signature.outputs.items()],
            schema.Signature.KEY: key,
            schema.Signature.GRAPH: np.uint32(self.graphs[signature.graph]),
        }


def in_tflite(layer: Layer) -> Layer:
    """The form that LiteRT takes, where armrun is less strict or has more."""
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
