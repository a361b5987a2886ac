"""Builds a model from a YAML network."""

import dataclasses
from contextlib import suppress
from pathlib import Path
from typing import Any

from armrun import limits
from armrun.compiler.graph_builder import GraphBuilder
from armrun.errors import Error, located, require
from armrun.formats import tflite
from armrun.formats.sources import find, is_yaml, read_bytes
from armrun.formats.topology import check_nesting, number, tensors_of
from armrun.formats.yaml import keys
from armrun.formats.yaml.blocks import COMMON_KEYS, MODEL, Entry, Expander, spelling
from armrun.formats.yaml.calibration import quantize_as_asked
from armrun.formats.yaml.document import Mapping, load
from armrun.formats.yaml.layers import PREVIOUS, LayerMaker, Scope
from armrun.formats.yaml.tensors import TensorMaker, Usage
from armrun.graph import Graph, Layer, Model, Shape, Signature, Tensor, with_subgraphs
from armrun.ops import OPERATORS
from armrun.ops.unknown import Unknown

Sources = list[Any] | None  # the items of a layer's key `inputs`
VERSION = 1
MAX_FILES = 256
LONGEST_NAME = 2000  # a block's name is copied into all that it holds
GRAPH_KEYS = ("inputs", "tensors", "layers", "outputs")
NETWORK_KEYS = (
    *("version", "name", "description", *GRAPH_KEYS),
    *("blocks", "graphs", "signatures", "weights", "seed", "quantize"),
)


def read(path: Path) -> Model:
    """A network with large weights is read twice: first for its size, and then with its values."""
    usage = Usage(is_sizing=True)
    try:
        model = _read(path, usage)
    except Error:
        if usage.is_refused or not usage.has_hollows:  # or else a hollow array may be the cause
            raise
    return _read(path, Usage()) if usage.has_hollows else model


def _read(path: Path, usage: Usage) -> Model:
    try:
        return Reader(path, usage, ()).model()
    except RecursionError:  # each is within its own limit
        raise Error(f"{path}: its blocks, graphs and models together nest too deeply") from None


class Reader:
    def __init__(self, path: Path, usage: Usage, including: tuple[Path, ...]) -> None:
        self.network = network = load(path)
        version = keys.get(network, "version", int, VERSION)
        problem = f"this armrun reads version {VERSION} of the format, not {version}"
        network.require(version == VERSION, f"{problem}; a later release may", "version")
        keys.check_keys(network, NETWORK_KEYS)
        self.usage, self.including = usage, (*including, path.resolve())
        self.expander, self.tensors = Expander(network), TensorMaker(network, usage)
        self.name = keys.get(network, "name", str, path.stem)
        self.specs = keys.mappings(network, "graphs")
        self.graphs: dict[str, tuple[Graph, Scope]] = {}
        self.unfinished: list[str] = []
        self.builder = GraphBuilder()  # of the graph that is being read

    def model(self) -> Model:
        network = self.network
        main, scope = self.graph(self.name, network, "")
        graphs = with_subgraphs([main, *map(self.subgraph, self.specs)])
        with network.at():
            check_nesting(graphs)
        description = keys.get(network, "description", str | None, None) or ""
        model = Model(self.name, graphs, description=description)
        for key, spec in keys.mappings(network, "signatures").items():
            model.signatures[key] = self.signature(spec, main, scope)
        if network.get("quantize") is not None and not self.usage.has_hollows:
            quantize_as_asked(model, network, self.tensors.seed)
        for graph in graphs:
            number(graph)
        return model

    def subgraph(self, name: str) -> Graph:
        if name not in self.graphs:
            if name not in self.specs:
                raise Error(keys.nearest(name, self.specs, "graph"))
            require(name not in self.unfinished, f"graph {name!r} calls itself")
            if len(self.unfinished) >= limits.MAX_NESTING:
                raise Error(f"graphs are nested past the limit of {limits.MAX_NESTING}")
            keys.check_keys(self.specs[name], GRAPH_KEYS)
            self.unfinished.append(name)
            self.graphs[name] = self.graph(name, self.specs[name], f"{name}/")
            self.unfinished.pop()
        return self.graphs[name][0]

    def graph(self, name: str, spec: Mapping, prefix: str) -> tuple[Graph, Scope]:
        keys.get(spec, "inputs", Mapping)
        entries = self.expander.expand(spec)
        specs = keys.mappings(spec, "inputs")
        inputs = {key: self.tensors.input(key, each) for key, each in specs.items()}
        with spec.at("inputs"):
            scope = Scope(prefix, inputs)
        for key, each in keys.mappings(spec, "tensors").items():
            with each.at("", f"tensor {key!r}"):
                scope.add(key, [self.tensors.constant(prefix + key, each)])
        outer, self.builder = self.builder, GraphBuilder(name)
        outputs = self.sequence(spec, entries, scope)
        graph, self.builder = self.builder.graph, outer
        graph.inputs, graph.outputs = list(inputs.values()), outputs
        spec.require(prefix or outputs, "the network has no outputs", "outputs")
        # An output is known by the name that the file lists it under.
        for key, tensor in zip(keys.names(spec, "outputs"), outputs):
            if key != PREVIOUS and tensor not in inputs.values():
                tensor.name = key
        return graph, scope

    def sequence(self, owner: Mapping, entries: list[Entry], scope: Scope) -> list[Tensor]:
        """Appends the layers of a graph or a block, and returns its outputs."""
        scope.later = {keys.get(entry.keys, "name", str, "") for entry in entries}
        for entry in entries:
            kind = spelling(entry.type)
            name = keys.get(entry.keys, "name", str, "") or scope.automatic_name(kind)
            if len(scope.prefix) + len(name) > LONGEST_NAME:
                raise entry.keys.error(f"its name is past the limit of {LONGEST_NAME} characters")
            with entry.keys.at("", f"{kind} {scope.prefix + name!r}"):
                outputs = self.repetitions(entry, name, scope)
            with entry.keys.at("name"):
                scope.add(name, outputs)
            scope.previous = outputs or scope.previous
        if "outputs" not in owner:
            return scope.previous
        with owner.at("outputs"):
            return [scope.find(name) for name in keys.names(owner, "outputs")]

    def repetitions(self, entry: Entry, name: str, scope: Scope) -> list[Tensor]:
        sources = keys.get(entry.keys, "inputs", list | str | None, None)
        sources = [sources] if isinstance(sources, str) else sources
        if entry.repeat is None:
            return self.once(entry, name, sources, scope)
        if entry.repeat == 0:
            return self.sources(sources, scope)[:1]
        usage, before = self.usage, dataclasses.replace(self.usage)
        for turn in range(entry.repeat):
            scope.previous = self.once(entry, f"{name}/{turn + 1}", sources, scope)
            if sources and PREVIOUS not in sources:
                sources = [PREVIOUS, *sources[1:]]
            # The rest are taken to be like this one, so that too much is refused at once.
            rest = entry.repeat - 1 - turn
            more_bytes = (usage.data_bytes - before.data_bytes) * rest * (turn > 0)
            usage.check((usage.layers - before.layers) * rest, more_bytes)
            before = dataclasses.replace(usage)
        return scope.previous

    def sources(self, sources: Sources, scope: Scope) -> list[Tensor]:
        """The inputs of a block or a model."""
        names = [PREVIOUS] if sources is None else sources
        require(all(isinstance(name, str) for name in names), "its inputs must be names")
        return [scope.find(name) for name in names]

    def once(self, entry: Entry, name: str, sources: Sources, scope: Scope) -> list[Tensor]:
        whole, layers = scope.prefix + name, self.builder.graph.layers
        before = len(layers)
        if entry.block is not None:
            names = keys.names(entry.block, "inputs") or ("input",)
            given = self.sources(sources, scope)
            require(len(given) == len(names), f"it takes the inputs {', '.join(names)}")
            inner = Scope(f"{whole}/", dict(zip(names, given)))
            return self.sequence(entry.block, entry.body, inner)
        if entry.type == MODEL:
            # Without a name of its own, its layers keep theirs.
            prefix = f"{whole}/" if entry.keys.keys() & {"name", "repeat"} else scope.prefix
            graph, given = self.included(entry.keys), self.sources(sources, scope)
            # Variables are found by name, so two uses of one model would otherwise share them.
            for handle in (x.operator for x in graph.walk() if x.operator.name == "VAR_HANDLE"):
                handle.container = f"{whole}/{handle.container}"
            outputs = embed(graph, given, prefix, self.builder)
        else:
            kind, infer = OPERATORS[entry.type], self.builder.infer
            maker = LayerMaker(kind, entry.keys, whole, scope, self.tensors, self.subgraph, infer)
            layers.append(layer := maker.make(sources))
            outputs = layer.outputs
            self.name_parts(layer, name, scope)
        self.usage.layers += len(layers) - before
        self.usage.check()
        return outputs

    def name_parts(self, layer: Layer, name: str, scope: Scope) -> None:
        """Lets later layers use this one's named outputs, weights and states."""
        for tensor in layer.given_inputs:
            if tensor.name.startswith(f"{layer.name}/"):
                scope.tensors.setdefault(tensor.name.removeprefix(scope.prefix), tensor)
        for index, tensor in enumerate(layer.outputs):
            own = tensor.name.removeprefix(scope.prefix)
            if own not in (name, f"{name}:{index}"):
                scope.add(own, [tensor])

    def included(self, item: Mapping) -> Graph:
        keys.check_keys(item, (*COMMON_KEYS, "path", "signature"))
        path = find(keys.get(item, "path", str), item.path.parent)
        require(path.resolve() not in self.including, f"{path} includes itself")
        self.usage.files += 1
        if len(self.including) > limits.MAX_NESTING or self.usage.files > MAX_FILES:
            most = f"{MAX_FILES} files, {limits.MAX_NESTING} deep"
            raise Error(f"models are included past the limit of {most}")
        if is_yaml(path):
            layers = self.usage.layers
            model = Reader(path, self.usage, self.including).model()
            self.usage.layers = layers  # they are counted as they are embedded
        else:
            content = read_bytes(path, is_tflite=True)
            self.usage.data_bytes += len(content)
            with located(path):
                model = tflite.read(content, path.stem)
        key = keys.get(item, "signature", str, None)
        if key is not None and key not in model.signatures:
            raise item.error(keys.nearest(key, model.signatures, "signature"), "signature")
        return model.graphs[0] if key is None else model.signatures[key].graph

    def signature(self, spec: Mapping, graph: Graph, scope: Scope) -> Signature:
        keys.check_keys(spec, ("graph", "inputs", "outputs"))
        if name := keys.get(spec, "graph", str, ""):
            with spec.at("graph"):
                graph, scope = self.subgraph(name), self.graphs[name][1]

        def named(key: str, ends: list[Tensor]) -> dict[str, Tensor]:
            given = keys.get(spec, key, Mapping, None)
            if given is None:
                return {tensor.name: tensor for tensor in ends}
            with spec.at(key):
                found = {alias: scope.find(keys.get(given, alias, str)) for alias in given}
                require(set(found.values()) <= set(ends), f"each must be one of the graph's {key}")
            return found

        return Signature(graph, named("inputs", graph.inputs), named("outputs", graph.outputs))


def embed(graph: Graph, given: list[Tensor], prefix: str, builder: GraphBuilder) -> list[Tensor]:
    """For a `model` layer: moves a graph's layers here, to read `given`. Gives its outputs."""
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


def adapted(tensor: Tensor, end: Tensor, builder: GraphBuilder) -> Tensor:
    """The tensor as the model's input `end` takes it. Real values are kept, and raw bytes too."""

    def through(operator: str, output: Tensor, **options: Shape) -> Tensor:
        output.name, output.shape_signature = f"{end.name}/{operator.lower()}", None
        return builder.add(output.name, OPERATORS[operator](**options), [tensor], [output]).output

    shape = (1,) * (end.rank - tensor.rank) + tensor.shape  # the model may add batch axes
    allowed = list(end.shape_signature or end.shape)
    require(end.allows(shape), f"its input {end.name!r} is {allowed}, and is given {tensor}")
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
    advice = "put a `cast` before it, or give that a scale"
    require(tensor.dtype == end.dtype, f"its input {end} is given {tensor}; {advice}")
    return tensor
