"""An ONNX model in TFLite's operators, for fixed shapes, as the writers and the quantizer need."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from armrun.compiler.layout import cancel_transposes
from armrun.compiler.matcher import rewrite
from armrun.compiler.patterns import GELUS
from armrun.compiler.specialize import first_stage
from armrun.errors import Error, require
from armrun.formats import topology
from armrun.graph import Layer, Model, Quantization, Shape, Tensor, placeholder, with_subgraphs
from armrun.ops import OPERATORS
from armrun.ops.unknown import check_operators


def _signed(x: Tensor) -> Tensor:
    return Tensor(x.name, x.shape, np.dtype(np.int8), Quantization.of(x.scale, x.zero_point - 128))


def _as_stored(layer: Layer) -> Iterator[Layer]:
    name, operator, inputs, outputs = layer.name, layer.operator, layer.inputs, layer.outputs
    types = hasattr(operator, "weighting") and (layer.input(1).dtype, layer.output.dtype)
    if operator.name == "WHILE":  # a file's loop also hands on what it only reads
        operator.body.outputs += operator.body.inputs[len(outputs) :]
        outputs = outputs + [placeholder(tensor) for tensor in layer.given_inputs[len(outputs) :]]
    elif operator.name == "SET_ROW":
        rows, index, row = layer.given_inputs
        zero, start = (Tensor(name, shape, index.dtype) for shape in ((), (rows.rank,)))
        zero.data = np.zeros((), index.dtype)
        yield Layer(name, OPERATORS["PACK"](), [index, *[zero] * (rows.rank - 1)], [start])
        operator, inputs = OPERATORS["DYNAMIC_UPDATE_SLICE"](), [rows, row, start]
    elif types == (np.int8, np.uint8):
        at = 2 * (operator.name == "TRANSPOSE_CONV")  # LiteRT wants x and the weights in one type
        x, y = _signed(layer.input(at)), _signed(layer.output)
        yield Layer(name, OPERATORS["QUANTIZE"](), [inputs[at]], [x])
        yield Layer(name, operator, [*inputs[:at], x, *inputs[at + 1 :]], [y])
        operator, inputs = OPERATORS["QUANTIZE"](), [y]
    yield Layer(name, operator, inputs, outputs)


def _is_held(layer: Layer) -> bool:
    """Whether LiteRT has a kernel for it. It computes in fewer types than it moves."""
    operator, ends = layer.operator, layer.given_inputs + layer.outputs
    if operator.origin == "armrun" or any(x.rank > 1 and not x.size for x in ends):
        return False
    if operator.name == "STABLEHLO_AND":
        return layer.input(0).shape == layer.input(1).shape
    if hasattr(operator, "weighting") and layer.output.dtype == np.int32:
        return False
    types = {x.dtype.name for x in ends if not (x.is_quantized and x.dtype.itemsize == 1)}
    allowed = {"float32", "int32", "bool"} | ({"int64"} if operator.name != "DIV" else set())
    return operator.takes_float16 or operator.name in ("CAST", "SELECT_V2") or types <= allowed


def plain(model: Model, shapes: Sequence[Shape]) -> Model:
    check_operators(source := model.graphs[0])
    stage = first_stage(source, shapes, {})
    if stage.rest:
        layer = stage.driven or stage.rest.layers[0]
        raise Error(f"{layer} {layer.name!r}: its shapes depend on data, so it cannot be converted")
    graph = cancel_transposes(rewrite(stage.graph, GELUS))
    for each in reversed(with_subgraphs([graph])):
        each.layers = [new for layer in each.layers for new in _as_stored(layer)]
        topology.number(each)
        for tensor in each.tensors:
            tensor.shape_signature = None
    lost = (x for x in graph.walk() if not _is_held(x))
    names = dict.fromkeys(f"{x.name!r} ({x.operator.name} to {x.output.dtype})" for x in lost)
    require(not names, f"TFLite cannot hold these layers: {', '.join(names)}")
    for new, old in zip(graph.outputs, source.outputs):
        new.name = new.name if new in graph.inputs else old.name
    return replace(model, graphs=[graph], content=None, compiled=None, format="tflite")
