"""Writes a model as YAML text, and the arrays that are too large for it."""

import dataclasses
import itertools
import json
import re
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np

from armrun.compiler.graph_builder import GraphBuilder, Output, add_outputs
from armrun.errors import Error, located, require
from armrun.formats import quantized
from armrun.formats.tflite.tensors import OPAQUE
from armrun.formats.topology import tensors_of
from armrun.formats.yaml.blocks import spelling
from armrun.formats.yaml.document import plain_value
from armrun.formats.yaml.layers import PREVIOUS, form_of
from armrun.formats.yaml.reader import LONGEST_NAME, VERSION
from armrun.formats.yaml.tensors import FLOAT32, natural_dtype
from armrun.graph import Array, Graph, Layer, Model, Tensor, map_graphs, with_subgraphs
from armrun.ops.unknown import check_operators

MOST_INLINE = 8  # values
SHORT_NAME = 48  # characters
WIDTH = 100


def write(model: Model, weights_name: str) -> tuple[str, dict[str, Array]]:
    """The text, and the arrays that it expects in the file `weights_name`, if any."""
    graphs = with_subgraphs(model.graphs)
    for graph in graphs:
        check_operators(graph)
    arrays: dict[str, Array] = {}
    taken = Names()
    graph_names = {graph: taken.new(graph.name, "graph") for graph in graphs[1:]}
    writers = {graph: GraphWriter(graph, graph_names, arrays) for graph in graphs}
    sections = [writer.sections() for writer in writers.values()]
    network: dict[str, Any] = {"version": VERSION, "name": model.name}
    network |= {"description": model.description, "weights": weights_name if arrays else ""}
    network = {key: value for key, value in network.items() if value} | sections[0]
    lines = block_lines(network)
    if graph_names:
        lines.append("graphs:")
    for name, each in zip(graph_names.values(), sections[1:]):
        lines += [f"  {flow(name)}:", *block_lines(each, "    ")]
    signatures: dict[str, Any] = {}
    for key, signature in model.signatures.items():
        names, called = writers[signature.graph].names, graph_names.get(signature.graph)
        signatures[key] = {"graph": called} if called else {}
        for side, ends in (("inputs", signature.inputs), ("outputs", signature.outputs)):
            signatures[key][side] = {alias: names[tensor] for alias, tensor in ends.items()}
    lines += block_lines({"signatures": signatures}) if signatures else []
    return "\n".join(lines) + "\n", arrays


class Names:
    def __init__(self) -> None:
        self.taken = {"", PREVIOUS}
        self.counts: dict[str, itertools.count[int]] = {}

    def new(self, wanted: str, kind: str) -> str:
        while wanted in self.taken or len(wanted) > LONGEST_NAME // 2:
            wanted = f"{kind}_{next(self.counts.setdefault(kind, itertools.count(1)))}"
        self.taken.add(wanted)
        return wanted


def short_name(name: str) -> str:
    """Converters join the names of all the layers that they fused. The first says enough."""
    first = name.partition(";")[0]
    return first if len(first) <= SHORT_NAME else ""


class GraphWriter:
    def __init__(self, graph: Graph, graphs: dict[Graph, str], arrays: dict[str, Array]) -> None:
        self.graph, self.graphs, self.arrays = graph, graphs, arrays
        self.prefix = f"{graphs[graph]}/" if graph in graphs else ""
        self.taken, self.builder = Names(), GraphBuilder()
        self.ends = set(graph.outputs)
        self.names = {t: self.taken.new(t.name, "input") for t in graph.inputs}
        for tensor in graph.outputs:
            if tensor not in self.names:
                self.names[tensor] = self.taken.new(tensor.name, "output")

    def sections(self) -> dict[str, Any]:
        graph, inputs = self.graph, set(self.graph.inputs)
        for tensor in tensors_of(graph):
            require(tensor.dtype != OPAQUE, f"tensor {tensor.name!r} has a type that armrun lacks")
        uses = Counter(graph.outputs * 2)
        uses.update(tensor for layer in graph.layers for tensor in layer.given_inputs)
        shared = {}
        for tensor, count in uses.items():
            is_large = tensor.is_constant and (tensor.size > MOST_INLINE or tensor in self.ends)
            if count > 1 and (is_large or tensor.is_variable) and tensor not in inputs:
                name = self.names.get(tensor) or self.taken.new(short_name(tensor.name), "tensor")
                self.names[tensor], shared[name] = name, self.constant(tensor, name)
        sections = {"inputs": {self.names[t]: self.input(t) for t in graph.inputs}}
        sections |= {"tensors": shared} if shared else {}
        layers, previous = [], graph.inputs[:1]
        for layer in graph.layers:
            with located(layer):
                layers.append(self.layer(layer, previous))
            previous = layer.outputs or previous
        return sections | {"layers": layers, "outputs": [self.names[t] for t in graph.outputs]}

    def array(self, key: str, array: Array) -> str:
        key = re.sub(r"[^\w/-]", "_", self.prefix + key, flags=re.ASCII).lstrip("/")
        key = f"{key}_{len(self.arrays)}" if key in self.arrays else key
        self.arrays[key] = array
        return key

    def scales(self, tensor: Tensor, key: str) -> dict[str, Any]:
        if tensor.is_bfloat16 or tensor.block_size:
            kind = "bfloat16" if tensor.is_bfloat16 else "block-quantized"
            raise Error(f"YAML cannot hold {tensor.name!r}, which is {kind}")
        if not (quantization := tensor.quantization):
            return {}

        def numbers(values: Array, part: str) -> Any:
            if values.size == 1:
                return values[0]
            return values if values.size <= MOST_INLINE else self.array(f"{key}/{part}", values)

        spec, zeros = {"scale": numbers(quantization.scales, "scale")}, quantization.zero_points
        if zeros.any():
            distinct = zeros[:1] if np.all(zeros == zeros[0]) else zeros
            spec["zero_point"] = numbers(distinct, "zero_point")
        return spec | ({"axis": quantization.axis} if quantization.axis else {})

    def input(self, tensor: Tensor) -> dict[str, Any]:
        spec = {"shape": tensor.shape, "dtype": tensor.type_name} | dynamic(tensor)
        require(not tensor.is_variable, f"YAML cannot hold {tensor}, both an input and a state")
        return spec | self.scales(tensor, self.names[tensor])

    def constant(self, tensor: Tensor, key: str, is_own: bool = True) -> dict[str, Any]:
        spec: dict[str, Any] = {"state": True} if tensor.is_variable else {}
        if tensor.data is not None and (tensor.size > MOST_INLINE or tensor.dtype.kind in "cu"):
            spec["array"] = self.array(key, tensor.data)
        elif tensor.data is not None:
            spec["values"] = tensor.data
        if "values" not in spec or not tensor.size:
            spec["shape"] = tensor.shape
        if tensor.dtype != FLOAT32:
            spec["dtype"] = tensor.type_name
        spec |= self.scales(tensor, key)
        if is_own and not tensor.is_variable:  # a reader finds these arrays by the tensor's name
            own = self.prefix + key
            spec = {
                part: f"./{part}" if isinstance(value, str) and value == f"{own}/{part}" else value
                for part, value in spec.items()
                if part != "array" or value != own
            }
        return spec

    def source(self, tensor: Tensor | None, key: str, is_own: bool, previous: list[Tensor]) -> Any:
        """What stands for one of a layer's inputs."""
        if tensor is None:
            return None
        if tensor in self.names:
            return PREVIOUS if tensor in previous[:1] else self.names[tensor]
        spec = self.constant(tensor, key, is_own)
        is_bare = spec.keys() - {"dtype"} == {"values"} and not tensor.sub_byte
        return tensor.data if is_bare and natural_dtype(tensor.values) == tensor.dtype else spec

    def layer(self, layer: Layer, previous: list[Tensor]) -> dict[str, Any]:
        operator, kind = layer.operator, spelling(layer.operator.name)
        for tensor in layer.outputs:
            if tensor not in self.names:
                self.names[tensor] = self.taken.new(short_name(tensor.name), kind)
        name = self.names[layer.output] if len(layer.outputs) == 1 else self.taken.new("", kind)
        item: dict[str, Any] = {"name": name, "type": kind} | self.inputs(layer, name, previous)
        for field in dataclasses.fields(operator):
            value = getattr(operator, field.name)
            if value != field.default:
                item[field.name] = map_graphs(self.graphs.__getitem__, value)
        if layer.intermediates:
            item["intermediates"] = [
                {"dtype": tensor.dtype.name} | self.scales(tensor, f"{name}/intermediate")
                for tensor in layer.intermediates
            ]
        specs = self.outputs(layer)
        if len(specs) == 1 and specs[0].keys() <= set(form_of(operator.__class__).short_keys):
            return item | specs[0]
        if len(specs) > 1:
            specs = [{"name": self.names[t]} | spec for t, spec in zip(layer.outputs, specs)]
            specs = [spec if len(spec) > 1 else spec["name"] for spec in specs]
        return item | ({"outputs": specs} if specs else {})

    def inputs(self, layer: Layer, name: str, previous: list[Tensor]) -> dict[str, Any]:
        """Computed tensors go in the list `inputs`, and constants under their own keys."""
        operator = layer.operator
        listed: list[Any] = []
        keyed: dict[str, Any] = {}
        form, tensors = form_of(operator.__class__), operator.arguments(layer.inputs)
        roles = itertools.chain(operator.input_names, itertools.repeat(operator.input_names[-1:]))
        for place, (role, tensor) in enumerate(zip(roles, tensors)):
            has_key = role in form.input_keys
            source = self.source(tensor, f"{name}/{role if has_key else place}", has_key, previous)
            is_first = not listed and tensor and not tensor.is_constant
            if has_key and not is_first and (form.sized_by or (tensor and tensor.is_constant)):
                keyed |= {role: source} if tensor else {}
            else:
                listed.append(source)
        while listed and listed[-1] is None:
            listed.pop()
        is_previous = len(listed) == 1 and listed[0] is PREVIOUS
        is_default = is_previous and keyed.keys().isdisjoint(form.sized_by)
        return ({} if is_default or not listed else {"inputs": listed}) | keyed

    def outputs(self, layer: Layer) -> list[dict[str, Any]]:
        """What a reader would not work out by itself."""
        operator, specs = layer.operator, []
        data = next((tensor for tensor in layer.given_inputs if not tensor.is_constant), None)
        blank = dataclasses.replace(layer, outputs=[])
        add_outputs(blank, [Output()] * len(layer.outputs))
        for tensor, usual in zip(layer.outputs, blank.outputs):
            spec = {"dtype": tensor.type_name} if tensor.type_name != usual.type_name else {}
            scales = self.scales(tensor, self.names[tensor])
            if data and data.is_scaled and tensor.dtype == data.dtype:
                scaling = quantized.implied(operator, data)
                implied = dataclasses.replace(tensor, quantization=scaling)
                is_implied = scales and flow(scales) == flow(self.scales(implied, ""))
                scales = {} if is_implied else scales or {"scale": None}
            specs.append(spec | scales | (dynamic(tensor) if tensor in self.ends else {}))
        if not self.has_evident_shapes(layer):
            return [spec | {"shape": t.shape} for spec, t in zip(specs, layer.outputs)]
        return specs

    def has_evident_shapes(self, layer: Layer) -> bool:
        outputs = [dataclasses.replace(tensor, shape=()) for tensor in layer.outputs]
        with suppress(Error):
            self.builder.infer(dataclasses.replace(layer, outputs=outputs))
            if all(new.shape == old.shape for new, old in zip(outputs, layer.outputs)):
                statics = self.builder.statics
                statics.update((old, statics[new]) for new, old in zip(outputs, layer.outputs))
                return True
        return False


def dynamic(tensor: Tensor) -> dict[str, Any]:
    axes = [axis for axis, size in enumerate(tensor.shape_signature or ()) if size == -1]
    return {"dynamic": axes} if axes else {}


def flow(value: Any) -> str:
    """A value on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{flow(key)}: {flow(item)}" for key, item in value.items()) + "}"
    value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(flow, value)) + "]"
    if isinstance(value, str):
        is_plain = re.fullmatch(r"\w[\w./-]*", value, re.ASCII) and plain_value(value) == value
        escaped = (c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in value)
        return value if is_plain else f'"{"".join(escaped)}"'
    if isinstance(value, float):  # the fewest digits that give the same float32
        with np.errstate(over="ignore"):
            short = np.float32(value)
        return re.sub("(inf|nan)", r".\1", str(short) if short.item() == value else repr(value))
    return json.dumps(value)


def wrapped(start: str, value: Any) -> list[str]:
    """A mapping that is too long for a line is broken between its keys."""
    if not isinstance(value, dict) or not value:
        return [start + flow(value)]
    parts = [flow({key: item})[1:-1] for key, item in value.items()]
    lines, indent = [f"{start}{{{parts[0]}"], " " * (len(start) - len(start.lstrip()) + 3)
    for part in parts[1:]:
        if len(lines[-1]) + len(part) + 3 <= WIDTH:
            lines[-1] += f", {part}"
        else:
            lines[-1:] = [f"{lines[-1]},", indent + part]
    return [*lines[:-1], lines[-1] + "}"]


def block_lines(sections: dict[str, Any], indent: str = "") -> list[str]:
    lines = []
    for key, section in sections.items():
        if isinstance(section, dict) and section:
            items = [(f"{indent}  {flow(name)}: ", each) for name, each in section.items()]
        elif key == "layers" and section:
            items = [(f"{indent}  - ", each) for each in section]
        else:
            lines.append(f"{indent}{key}: {flow(section)}")
            continue
        lines += [f"{indent}{key}:", *(line for item in items for line in wrapped(*item))]
    return lines
