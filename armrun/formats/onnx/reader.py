"""Makes a layer of each node of a file, or of a function that the standard defines."""

import inspect
from collections import ChainMap
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import defs, external_data_helper, helper, inliner, numpy_helper, version_converter

from armrun.errors import failing_as, located, require
from armrun.formats import foreign, topology
from armrun.formats.onnx import arithmetic, control, movement, quantized, windows
from armrun.formats.onnx.nodes import Flow, Node, call
from armrun.formats.onnx.tracing import dtype_of
from armrun.graph import SUB_BYTE, Graph, Layer, Model, Tensor, needed, with_subgraphs
from armrun.limits import check_shape
from armrun.ops.flow.control import close
from armrun.ops.unknown import Unknown, check_operators

OLDEST_OPSET = 11
UNUSED = np.zeros(0)  # stands for an optional output that is left out
STANDARD = ("", "ai.onnx")
TRANSLATIONS = arithmetic.TABLE | movement.TABLE | windows.TABLE | control.TABLE | quantized.TABLE
# A translation with **options implements all that the operator has in this opset, but for these.
FULL_OPSET = 21
LEFT_OUT = "activation_alpha activation_beta clip input_forget saturate storage_order"
BLOCKS = ("K", "N", "accuracy_level", "bits", "block_size")  # MatMulNBits has no schema to say so


class Missing(Unknown):
    way_out = "Export the model without them, or run it with the backend `onnxruntime`."


@cache
def accepted(kind: str) -> set[str]:
    """The names by which a translation takes attributes."""
    signature = inspect.getfullargspec(TRANSLATIONS[kind])
    rest = defs.get_schema(kind, FULL_OPSET).attributes if defs.has(kind, FULL_OPSET) else BLOCKS
    names = {*signature.args, *signature.kwonlyargs, *(rest if signature.varkw else ())}
    return names - set(LEFT_OUT.split())


@cache
def _schema(kind: str, opset: int) -> tuple[Any, dict[str, Any]]:
    """With its defaults. It is the newest, if the operator has only since become a function."""
    if not defs.has(kind, opset):
        return None, {"channels_last": 0}  # of ONNX Runtime's pooling
    schema: Any = defs.get_schema(kind, opset)
    if kind not in TRANSLATIONS and not _versions(schema):
        schema = defs.get_schema(kind)
    stated = {key: x.default_value for key, x in schema.attributes.items() if x.default_value.type}
    return schema, {key: _value(x) for key, x in stated.items()}


def _versions(schema: Any) -> list[int]:
    """The opsets for which the standard defines an operator as a function."""
    return sorted(schema.function_opset_versions + schema.context_dependent_function_opset_versions)


def _value(attribute: Any) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, list):
        return [each.decode() if isinstance(each, bytes) else each for each in value]
    if isinstance(value, onnx.TensorProto):
        return _array(value)
    return value.decode() if isinstance(value, bytes) else value


def _array(tensor: Any) -> Any:
    require(not external_data_helper.uses_external_data(tensor), "its weights' file is not at hand")
    check_shape(tuple(tensor.dims), 1)
    return numpy_helper.to_array(tensor)


def _constant(name: str, array: Any) -> Tensor:
    if narrow := array.dtype.name if array.dtype.name in SUB_BYTE else None:
        array = array.astype(np.uint8 if narrow == "uint4" else np.int8)
    dtype = dtype_of(helper.np_dtype_to_tensor_dtype(array.dtype))
    return Tensor(str(name), array.shape, dtype, data=array, sub_byte=narrow)


def _declared(info: Any, is_input: bool = False) -> Tensor:
    """A size that is named or left open starts as 1."""
    kind, dims = info.type.tensor_type, info.type.tensor_type.shape.dim
    sizes = tuple(max(each.dim_value, -1) if each.HasField("dim_value") else -1 for each in dims)
    with located(f"tensor {info.name!r}"):
        require(not is_input or kind.HasField("shape"), "it must be a tensor of known rank")
        tensor = Tensor(str(info.name), tuple(map(abs, sizes)), dtype_of(kind.elem_type or 1))
        check_shape(tensor.shape, tensor.dtype.itemsize)
    if -1 in sizes:
        tensor.shape_signature, tensor.size_names = sizes, tuple(str(x.dim_param) for x in dims)
    return tensor


def _find(name: str, scope: Any) -> Any:
    require(name in scope, f"tensor {name!r} is read before it is written")
    return scope[name]


def _function(schema: Any, opset: int, ends: Any, attributes: Any, *inputs: Any) -> Any:
    """Expands an operator that the standard defines as a function. Some depend on types."""
    version = max((x for x in _versions(schema) if x <= opset), default=_versions(schema)[0])
    if version in schema.context_dependent_function_opset_versions:
        node = helper.make_node(schema.name, *ends, **attributes).SerializeToString()
        code = helper.np_dtype_to_tensor_dtype
        types = (x and helper.make_tensor_type_proto(code(x.dtype), x.shape) for x in inputs)
        stored = [each.SerializeToString() if each else b"" for each in types]
        body = schema.get_context_dependent_function_with_opset_version(version, node, stored)
    else:
        body = schema.get_function_with_opset_version(version)
    function = onnx.FunctionProto.FromString(body)
    require(function.node, "the standard has no expansion for its types and attributes")
    given = {name: x and Tensor(name, x.shape, x.dtype) for name, x in zip(function.input, inputs)}
    scope: Any = ChainMap({}, given, dict.fromkeys(["", *function.input]))
    layers = Reader(function, attributes).layers(function.node, scope, {})
    wanted = [scope[x] if y else _constant(x, UNUSED) for x, y in zip(function.output, ends[1])]
    graph = Graph(schema.name, [*filter(None, given.values())], wanted, needed(layers, wanted))
    check_operators(graph)
    return call(graph, (), *inputs)


class Reader:
    def __init__(self, proto: Any, bound: dict[str, Any]) -> None:
        self.opset = max((x.version for x in proto.opset_import if x.domain in STANDARD), default=0)
        self.bound = bound  # the attributes of the function that is being read

    def graph(self, proto: Any, outer: Any, is_main: bool = False) -> Graph:
        require(not proto.sparse_initializer, "sparse weights are not supported")
        scope = outer.new_child()
        for each in proto.initializer:
            with located(f"tensor {each.name!r}"):
                scope[each.name] = _constant(each.name, _array(each))
        inputs = {x.name: _declared(x, is_main) for x in proto.input if x.name not in scope.maps[0]}
        scope.update(inputs)
        stated = {info.name: info for info in (*proto.value_info, *proto.output)}
        layers = self.layers(proto.node, scope, stated)
        outputs = [_find(info.name or "?", scope) for info in proto.output]
        return Graph(str(proto.name) or "main", list(inputs.values()), outputs, layers)

    def attributes(self, node: Any, scope: Any) -> Iterator[tuple[str, Any]]:
        for each in node.attribute:
            value = self.bound.get(each.ref_attr_name) if each.ref_attr_name else _value(each)
            if value is not None:
                is_graph = isinstance(value, onnx.GraphProto)
                yield str(each.name), self.graph(value, scope) if is_graph else value

    def layers(self, nodes: Any, scope: Any, stated: dict[str, Any]) -> list[Layer]:
        layers: list[Layer] = []
        for node in nodes:
            name = str(node.name or next(iter(node.output), node.op_type))
            with located(f"node {name!r}"):
                attributes = dict(self.attributes(node, scope))
                if node.op_type == "Constant" and (key := min(attributes)).startswith("value"):
                    array = np.asarray(attributes[key], "f" if "float" in key else None)
                    scope[node.output[0]] = _constant(node.output[0], array)
                    continue
                inputs = [_find(x, scope) for x in node.input]
                layer = Layer(name, None, inputs, [], index=len(layers))
                guess = next((tensor.dtype for tensor in layer.given_inputs), np.dtype("f"))
                for x in np.trim_zeros(np.array(node.output, object), "b"):
                    scope[x or None] = _declared(stated[x]) if x in stated else Tensor(x, (), guess)
                    layer.outputs.append(scope[x or None])
                layer.operator = self.operator(layer, node, attributes)
                layers.append(layer)
        return layers

    def operator(self, layer: Layer, node: Any, attributes: dict[str, Any]) -> Node | Missing:
        kind = str(node.op_type if node.domain in STANDARD else f"{node.domain}.{node.op_type}")
        schema, defaults = _schema(kind, self.opset)
        if kind in TRANSLATIONS:
            taken = accepted(kind) & set(schema.attributes if schema else attributes)
            every = defaults | attributes | {"opset": self.opset, "outputs": len(layer.outputs)}
            given = {key: every[key] for key in accepted(kind) & every.keys()}
            translate = partial(TRANSLATIONS[kind], **given)
        elif schema and _versions(schema):
            taken, ends = set(schema.attributes), (list(node.input), list(node.output))
            translate = partial(_function, schema, self.opset, ends, defaults | attributes)
        else:
            return Missing(kind)
        unusual = {k for k, x in attributes.items() if not np.array_equal(x, defaults.get(k, []))}
        if refused := sorted(unusual - taken):
            return Missing(f"{kind} with {' and '.join(refused)}")
        graphs = tuple(x for x in attributes.values() if isinstance(x, Graph))
        captured = close(graphs, graphs[0].inputs) if graphs else []
        layer.inputs += captured
        make = Flow if kind in ("If", "Loop") else Node
        return make(kind, attributes, translate, layer.outputs, graphs, len(captured))


def read(content: Any, name: str, folder: Path | None = None) -> Model:
    """The model's `content` is a file that holds all its weights, or None if none can."""
    foreign.check_is_onnx(bytes(content[:64]))
    with failing_as("it is not an ONNX model, or it is damaged"):
        proto = onnx.ModelProto.FromString(memoryview(content))
        require(proto.graph.output and proto.opset_import, "it lacks a graph or an opset")
    opset, newest = Reader(proto, {}).opset, defs.onnx_opset_version()
    require(opset <= newest, f"its opset {opset} is past {newest}; run `pip install -U onnx`")
    tensors = external_data_helper._get_all_tensors(proto)
    if folder and any(map(external_data_helper.uses_external_data, tensors)):
        with failing_as("its weights must be whole files inside its folder"):
            external_data_helper.load_external_data_for_model(proto, str(folder))
        size = sum(len(tensor.raw_data) for tensor in external_data_helper._get_all_tensors(proto))
        content = proto.SerializeToString() if size + len(content) < 2**31 else None
    with failing_as(f"the onnx package cannot inline its functions or update its opset {opset}"):
        proto = inliner.inline_local_functions(proto, True) if proto.functions else proto
        if 0 < opset < OLDEST_OPSET:
            proto = version_converter.convert_version(proto, OLDEST_OPSET)
    graph = Reader(proto, {}).graph(proto.graph, ChainMap({"": None}), is_main=True)
    for each in reversed(with_subgraphs([graph])):
        topology.number(each)
    metadata = {str(each.key): str(each.value).encode() for each in proto.metadata_props}
    return Model(name, [graph], {}, metadata, str(proto.doc_string), content, format="onnx")
