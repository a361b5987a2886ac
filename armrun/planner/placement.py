"""Plans, and how each layer goes to the first backend that takes it, in few segments."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from armrun.backends import base
from armrun.backends.base import Backend, Event, Instance, Memory, Program, Shared, StepInfo
from armrun.errors import Unsupported
from armrun.graph import Array, Graph, Layer, Tensor

Refusals = dict[Layer, dict[str, str]]  # why each backend, by name, did not take a layer
Compile = Callable[[Graph, Backend], Program]
Ask = Callable[[Layer, Backend], str | None]  # for the reason of a refusal
if TYPE_CHECKING:
    from armrun.compiler.specialize import Stage

BYTES_PER_LAYER = 4096  # of the Python objects that describe it, roughly


@dataclass(frozen=True)
class Fallback:
    """A preferred backend did not take a layer, or is absent if `layer` is None."""

    layer: Layer | None
    refused_by: str
    reason: str
    backend: str  # the one that runs in its place

    def __str__(self) -> str:
        if self.layer is None:
            return f"{self.backend} runs in place of {self.refused_by}: {self.reason}"
        return f"{self.layer} runs on {self.backend}, not on {self.refused_by}: {self.reason}"


@dataclass(frozen=True, eq=False)
class Segment:
    """Layers that run on one backend without a break."""

    backend: Backend
    program: Program


def place(
    graph: Graph, backends: Sequence[Backend], compile: Compile, ask: Ask
) -> tuple[list[Segment], list[Fallback]]:
    """Compiles the graph. Raises `Unsupported` with all the layers that no backend takes."""
    if not graph.layers:
        return [], []
    try:  # asking about each layer costs about as much as compiling, so try without
        return [Segment(backends[0], compile(graph, backends[0]))], []
    except Unsupported as error:
        failure = str(error)
    refusals: Refusals = {layer: {} for layer in graph.layers}
    chosen = _choose_all(backends, ask, refusals)
    if all(backend is backends[0] for backend in chosen.values()):
        for reasons in refusals.values():  # it took every layer, and then failed to build them
            reasons[backends[0].name] = failure
    while True:
        segments, chosen = [], _choose_all(backends, ask, refusals)
        for backend, part in split(graph, chosen):
            try:
                segments.append(Segment(backend, compile(part, backend)))
            except Unsupported as error:
                for layer in part.layers:
                    refusals[layer][backend.name] = str(error)
                break
        else:
            return segments, [
                Fallback(layer, name, reason, chosen[layer].name)
                for layer, reasons in refusals.items()
                for name, reason in reasons.items()
            ]


def _choose_all(backends: Sequence[Backend], ask: Ask, refusals: Refusals) -> dict[Layer, Backend]:
    """The first backend that takes each layer. The reasons of those before it join `refusals`."""
    chosen = {}
    left: dict[str, list[Layer]] = {}
    for layer, reasons in refusals.items():
        for backend in (each for each in backends if each.name not in reasons):
            if (reason := ask(layer, backend)) is None:
                chosen[layer] = backend
                break
            reasons[backend.name] = reason.removeprefix(f"{layer}: ")
        else:
            why = "; ".join(f"{name}: {reason}" for name, reason in reasons.items())
            left.setdefault(why, []).append(layer)
    if left:
        lines = [f"  {_summary(layers)}: {why}" for why, layers in left.items()]
        names = dict.fromkeys([*(backend.name for backend in backends), "neon", "ref"])
        advice = f"add a fallback, as in `--backend {','.join(names)}`"
        raise Unsupported("\n".join([f"no listed backend takes these layers; {advice}:", *lines]))
    return chosen


def _summary(layers: Sequence[Layer]) -> str:
    """The first layer of each operator, and how many others there are."""
    firsts: dict[str, Layer] = {}
    for layer in layers:
        firsts.setdefault(layer.operator.name, layer)
    more = len(layers) - len(firsts)
    return ", ".join(map(str, firsts.values())) + (f" and {more} more" if more else "")


def split(graph: Graph, chosen: Mapping[Layer, Backend]) -> list[tuple[Backend, Graph]]:
    """Puts each layer in the earliest segment of its backend that has all that it reads."""
    parts: list[tuple[Backend, Graph]] = []
    ready: dict[Tensor, int] = {}  # the segment that makes a tensor, or last touched a variable
    for layer in graph.layers:
        at = max((ready.get(tensor, 0) for tensor in layer.given_inputs), default=0)
        while at < len(parts) and parts[at][0] is not chosen[layer]:
            at += 1
        if at == len(parts):
            parts.append((chosen[layer], Graph(graph.name, [], [], [])))
        parts[at][1].layers.append(layer)
        variables = [tensor for tensor in layer.given_inputs if tensor.is_variable]
        ready.update((tensor, at) for tensor in layer.outputs + variables)
    wanted = set(graph.outputs)
    for _, part in reversed(parts):
        part.inputs = [t for t in part.free_tensors() if not t.is_variable]
        part.outputs = [t for layer in part.layers for t in layer.outputs if t in wanted]
        wanted.update(part.inputs)
    return parts


class Chain(Instance):
    """Runs segments in turn, and hands arrays from one to the next."""

    def __init__(
        self, graph: Graph, segments: list[Segment], state: Mapping[Tensor, Array], shared: Shared
    ) -> None:
        self.graph, self.state = graph, state
        self.parts = [(s.program.graph, s.program.instantiate(state, shared)) for s in segments]

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array] | None = None) -> list[Array]:
        values = dict(zip(self.graph.inputs, inputs))
        for part, instance in self.parts:
            values.update(zip(part.outputs, instance.run([values[t] for t in part.inputs])))
        return base.deliver(self._outputs(values), outputs)

    def profile(self, inputs: Sequence[Array]) -> tuple[list[Array], list[Event]]:
        values, events = dict(zip(self.graph.inputs, inputs)), []
        for part, instance in self.parts:
            arrays, more = instance.profile([values[tensor] for tensor in part.inputs])
            values.update(zip(part.outputs, arrays))
            events += more
        return base.deliver(self._outputs(values)), events

    def _outputs(self, values: dict[Tensor, Array]) -> list[Array]:
        held = (t for t in self.graph.outputs if t not in values)
        values |= {t: self.state[t] if t.is_variable else t.values.reshape(t.shape) for t in held}
        return [values[tensor] for tensor in self.graph.outputs]


@dataclass(eq=False)
class Plan:
    """What runs for inputs of given shapes. It is read-only."""

    stage: Stage
    segments: list[Segment]
    fallbacks: list[Fallback]
    watched: list[Layer] = field(default_factory=list)  # their outputs follow the stage's own

    @property
    def graph(self) -> Graph:
        """The static graph. It stops short if there are `deferred` layers."""
        return self.stage.graph

    @property
    def deferred(self) -> list[Layer]:
        """The layers that are compiled during a run, because their shapes depend on data."""
        driven, rest = self.stage.driven, self.stage.rest
        return ([driven] if driven else []) + (rest.layers if rest else [])

    @property
    def placement(self) -> dict[Layer, Backend]:
        """The backend of each static layer, including those inside a WHILE or an IF."""
        return {layer: s.backend for s in self.segments for layer in s.program.graph.walk()}

    @property
    def steps(self) -> list[StepInfo]:
        return [step for segment in self.segments for step in segment.program.steps]

    @property
    def memory(self) -> Memory:
        return sum((segment.program.memory for segment in self.segments), Memory())

    @property
    def private_bytes(self) -> int:
        """What keeping it costs."""
        own = sum(segment.program.private_bytes for segment in self.segments)
        return own + BYTES_PER_LAYER * (8 + len(self.graph.layers) + len(self.deferred))
