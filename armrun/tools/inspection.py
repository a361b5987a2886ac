"""Describes a model: its tensors, layers, costs and placement, and why it cannot run if so."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from armrun import backends
from armrun.backends.base import Memory, Options
from armrun.compiler.specialize import specialize
from armrun.data.random import aliases, input_shapes
from armrun.errors import Error, located
from armrun.formats import metadata
from armrun.graph import Graph, Layer, Model, Shape, Tensor, map_graphs
from armrun.language.decoder import is_runnable, layout_of
from armrun.language.tokenizer import Tokenizer
from armrun.network import Network
from armrun.ops.unknown import Unknown
from armrun.planner.cache import Planner

ABSURD_SCALE = 1e12  # calibration gives such a scale only to a tensor that holds a mask


@dataclass
class LayerFacts:
    layer: Layer
    outputs: list[Tensor]  # with their inferred shapes, where those are known
    # A backend, "folded" if it is constant or unused, "deferred" if a shape depends on data,
    # "unsupported", or "" in a model that cannot run.
    place: str = ""
    multiply_adds: int = 0

    @property
    def options(self) -> dict[str, Any]:
        operator = self.layer.operator
        names = dataclasses.fields(operator) if dataclasses.is_dataclass(operator) else ()
        values = {each.name: getattr(operator, each.name) for each in names}
        values = operator.options if hasattr(operator, "translate") else values
        return {key: map_graphs(lambda graph: graph.name, x) for key, x in values.items()}


@dataclass
class Inspection:
    model: Model
    graph: Graph
    inputs: list[Tensor]
    outputs: list[Tensor]
    layers: list[LayerFacts]
    network: Network | None = None  # None if it cannot run
    memory: Memory | None = None
    stated: metadata.Metadata | None = None
    language: dict[str, Any] | None = None
    problems: list[str] = field(default_factory=list)  # why it cannot run
    warnings: list[str] = field(default_factory=list)

    @property
    def operators(self) -> dict[str, int]:
        """With those of the graphs that it calls."""
        return dict(Counter(layer.operator.name for layer in self.graph.walk()).most_common())

    @property
    def compiled(self) -> dict[str, Any] | None:
        """What a .armrun file was compiled for. Its shapes are those of this entry point."""
        if not (file := self.model.compiled):
            return None
        shapes = file.manifest["shapes"].get(str(self.model.graphs.index(self.graph)), [])
        isa, threads = file.header.isa.decode(), file.manifest["threads"]
        return {"isa": isa, "threads": threads, "shapes": shapes}

    @property
    def weights(self) -> list[Tensor]:
        tensors = (tensor for layer in self.graph.walk() for tensor in layer.given_inputs)
        return [tensor for tensor in dict.fromkeys(tensors) if tensor.is_constant]

    @property
    def multiply_adds(self) -> int:
        return sum(facts.multiply_adds for facts in self.layers)


def inspect(model: Model, shapes: Mapping[str, Shape], backend: str, **settings: Any) -> Inspection:
    # A backend that this machine lacks is a mistake in the options, and no fact about the model.
    precision = settings["precision"] or "fp32"
    options = Options(isa=settings["isa"], device=settings["device"], precision=precision)
    Planner(model, backends.parse_names(backend), options)
    with located(model.name):
        graph, inputs, outputs = model.entry_point(settings["signature"])
        sizes = input_shapes(graph, shapes, aliases(model, graph))
    layers = [LayerFacts(layer, layer.outputs) for layer in graph.layers]
    result = Inspection(model, graph, inputs, outputs, layers, warnings=_warnings(graph))
    try:
        result.stated = metadata.read(model)
    except Error as error:
        result.warnings.append(str(error))
    try:
        result.language = _language(model) if model.bundle or is_runnable(model) else None
    except Error as error:
        result.warnings.append(f"`generate` cannot run it: {error}")
    try:
        network = Network(model, backend, shapes=sizes, **settings)
        plan = network.plan()
    except Error as error:
        result.problems.append(str(error).removeprefix(f"{model.name}: "))
        for facts in layers:
            facts.place = "unsupported" if isinstance(facts.layer.operator, Unknown) else ""
        with suppress(Error):
            _add_costs(layers, specialize(graph, sizes))
        return result
    result.network = network
    result.inputs, result.outputs = network.inputs, network.outputs
    places: dict[int, dict[str, None]] = defaultdict(dict)
    for layer, chosen in plan.placement.items():
        places[layer.index][chosen.name] = None
    for layer in plan.deferred:
        places[layer.index]["deferred"] = None
    for facts in layers:
        facts.place = "+".join(places[facts.layer.index]) or "folded"
    if network.backends[0].name not in backends.PEERS:
        result.memory = plan.memory
        _add_costs(layers, plan.graph)
    return result


def _language(model: Model) -> dict[str, Any]:
    layout, bundle = layout_of(model), model.bundle
    content = bundle and bundle.tokenizer()
    tokenizer = content and Tokenizer(content, layout.vocabulary)
    stated = bundle and bundle.metadata
    has_template = stated and (stated.jinja_prompt_template or stated.HasField("prompt_templates"))
    return dataclasses.asdict(layout) | {
        "tokenizer": tokenizer and f"{tokenizer.kind}, {tokenizer.size} tokens",
        "has_template": bool(has_template),
        "stops": bundle.stops if bundle else [],
    }


def _add_costs(layers: list[LayerFacts], static: Graph) -> None:
    """A loop's body counts once, unless it is unrolled."""
    by_index = {facts.layer.index: facts for facts in layers}
    for layer in static.walk():
        facts = by_index[layer.index]
        facts.multiply_adds += layer.operator.multiply_adds(layer)
        if layer.operator is facts.layer.operator:
            facts.outputs = layer.outputs
        elif hasattr(facts.layer.operator, "translate"):
            made = {tensor.index: tensor for tensor in layer.outputs}
            facts.outputs = [made.get(tensor.index, tensor) for tensor in facts.outputs]


def _warnings(graph: Graph) -> list[str]:
    return [
        f"{layer}: its output has a scale of {tensor.scale:.2g}, so ordinary values are lost; "
        "`validate --against` the float model shows the harm"
        for layer in graph.walk()
        for tensor in layer.outputs
        if tensor.is_quantized and tensor.scale > ABSURD_SCALE
    ]
