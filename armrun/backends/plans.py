"""Plans: graphs compiled for given shapes. Clones share a `Planner`, and each has a `Runner`."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary, WeakSet

from armrun.backends import backend_class
from armrun.backends.base import Backend, Event, Instance, Memory, Options, StepInfo
from armrun.backends.litert import LiteRtBackend
from armrun.backends.placement import Chain, Fallback, Segment, place
from armrun.errors import Error, Unsupported, located, require
from armrun.graph import Array, Graph, Layer, Model, Shape, Tensor
from armrun.limits import check_memory
from armrun.ops.evaluate import State
from armrun.ops.specialize import Resources, Stage, first_stage, placeholder
from armrun.profiler import scope

PLANS_KEPT = 8  # for each graph


class WrongShapes(Error):
    """A graph cannot run on inputs of these shapes, on any backend."""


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


@dataclass
class Record:
    """What an observed run leaves."""

    every_layer: bool = False
    events: list[Event] = field(default_factory=list)
    layer_outputs: list[tuple[Layer, list[Array]]] = field(default_factory=list)


class Locked:
    """Has a lock, which a forked child gets afresh: the thread that held it is not there."""

    alive: WeakSet[Locked] = WeakSet()

    def __init__(self) -> None:
        self.lock = threading.RLock()
        Locked.alive.add(self)

    @staticmethod
    def after_fork() -> None:
        for holder in Locked.alive:
            holder.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=Locked.after_fork)


class Planner(Locked):
    """Opens a list of backends, and compiles a model's graphs on them."""

    def __init__(self, model: Model, names: Sequence[str], options: Options) -> None:
        super().__init__()
        self.model = model
        self.backends: list[Backend] = []
        self.absent: list[Fallback] = []
        self.resources: Resources = {}
        self.plans: WeakKeyDictionary[Graph, dict[object, Plan]] = WeakKeyDictionary()
        missing: dict[str, str] = {}
        for name in names:
            try:
                self.backends.append(backend_class(name)(options))
            except Unsupported as error:
                if name == "neon" and options.isa:
                    raise
                missing[name] = str(error)
            else:
                self.absent += [Fallback(None, *pair, name) for pair in missing.items()]
                missing.clear()
        if not self.backends:
            raise Unsupported("; ".join(f"{name}: {reason}" for name, reason in missing.items()))

    def plan(
        self, graph: Graph, arguments: Sequence[Shape | Array], every_layer: bool = False
    ) -> Plan:
        """The plan for inputs of these shapes or values. The latest few are kept."""
        key = (
            every_layer,
            *(a if isinstance(a, tuple) else (a.shape, a.tobytes()) for a in arguments),
        )
        with self.lock:
            plans = self.plans.setdefault(graph, {})
            kept = plans.pop(key, None)
            plans[key] = kept or self._compile(graph, arguments, every_layer)
            if len(plans) > PLANS_KEPT:
                del plans[next(iter(plans))]
            return plans[key]

    def _compile(self, graph: Graph, arguments: Sequence[Shape | Array], every_layer: bool) -> Plan:
        if isinstance(self.backends[0], LiteRtBackend):
            return self._open_in_litert(self.backends[0], graph, arguments, every_layer)
        with scope("optimise"):
            try:
                stage = first_stage(graph, arguments, self.resources, prune=not every_layer)
            except Error as error:
                raise WrongShapes(str(error)) from error.__cause__
        watched = stage.graph.layers if every_layer else []
        stage.graph.outputs += [tensor for layer in watched for tensor in layer.outputs]
        with scope("compile"):
            segments, fallbacks = place(stage.graph, self.backends)
        for tensor in stage.folded:
            tensor.drop()
        plan = Plan(stage, segments, self.absent + fallbacks, watched)
        ends = stage.graph.inputs + stage.graph.outputs
        check_memory(plan.memory.total_bytes + sum(tensor.nbytes for tensor in ends))
        return plan

    def _open_in_litert(
        self,
        backend: LiteRtBackend,
        graph: Graph,
        shapes: Sequence[Shape | Array],
        every_layer: bool,
    ) -> Plan:
        require(self.model.content is not None, "the backend litert needs a .tflite file")
        watched = graph.layers if every_layer else []
        outputs = graph.outputs + [tensor for layer in watched for tensor in layer.outputs]
        inputs = [placeholder(tensor, tuple(shape)) for tensor, shape in zip(graph.inputs, shapes)]
        sized = replace(graph, inputs=inputs, outputs=outputs)
        subgraph = self.model.graphs.index(graph)
        program = backend.open(bytes(self.model.content), subgraph, sized, every_layer)
        return Plan(Stage(sized), [Segment(backend, program)], [], watched)


class Runner(Locked):
    """One set of variables, and the working memory of each plan. Its caller holds its lock."""

    def __init__(self, planner: Planner) -> None:
        super().__init__()
        self.planner, self.state = planner, State()
        self.instances: WeakKeyDictionary[Plan, Instance] = WeakKeyDictionary()

    def instance(self, plan: Plan) -> Instance:
        if plan not in self.instances:
            graph, segments = plan.graph, plan.segments
            whole = len(segments) == 1 and segments[0].program.graph is graph
            self.instances[plan] = (
                segments[0].program.instantiate(self.state)
                if whole
                else Chain(graph, segments, self.state)
            )
        return self.instances[plan]

    def run(self, graph: Graph, arrays: Sequence[Array], record: Record | None) -> list[Array]:
        """Runs any graph, stage by stage, compiling what is new."""
        deciding: list[bool] = [False] * len(arrays)
        while True:
            arguments = [a if decides else a.shape for a, decides in zip(arrays, deciding)]
            plan = self.planner.plan(graph, arguments, bool(record and record.every_layer))
            outputs, stage = self._run_plan(plan, arrays, record), plan.stage
            if stage.rest is None:
                return outputs
            if layer := stage.driven:
                count = len(layer.given_inputs)
                with located(layer):
                    outputs[:count] = layer.operator.drive(
                        layer, lambda inner, given: self.run(inner, given, record), outputs[:count]
                    )
            graph, arrays = stage.rest, outputs
            deciding = [tensor is stage.deciding for tensor in graph.inputs]

    def _run_plan(self, plan: Plan, arrays: Sequence[Array], record: Record | None) -> list[Array]:
        if record is None:
            return self.instance(plan).run(arrays)
        outputs, events = self.instance(plan).profile(arrays)
        record.events += events
        own = len(outputs) - sum(len(layer.outputs) for layer in plan.watched)
        extra = iter(outputs[own:])
        for layer in plan.watched:
            record.layer_outputs.append((layer, [next(extra) for _ in layer.outputs]))
        return outputs[:own]

    def reset(self, variables: Sequence[Tensor]) -> None:
        for variable in variables:
            self.state.reset(variable)
        for instance in self.instances.values():
            instance.reset()
