"""Runs plans. Clones share a `Planner`, and each has a `Runner`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from armrun.backends.base import Event, Instance, Shared
from armrun.errors import located
from armrun.graph import Array, Graph, Layer, State, Tensor
from armrun.planner.cache import Planner
from armrun.planner.locks import Locked
from armrun.planner.placement import Chain, Plan
from armrun.profiler import Span

if TYPE_CHECKING:
    from armrun.planner.saved import Unattached


@dataclass
class Record:
    """What an observed run leaves."""

    every_layer: bool = False
    events: list[Event] = field(default_factory=list)
    layer_outputs: list[tuple[Layer, list[Array]]] = field(default_factory=list)

    def spans(self) -> list[Span]:
        """A span for each layer's turn, with a child for each thread's work in its kernels."""
        spans = []
        ordered = sorted(self.events, key=lambda event: event.start_ns)
        for layer, group in groupby(ordered, lambda event: event.step.layer):
            turn = list(group)
            kernels = [
                Span(event.step.kernel, event.start_ns, event.end_ns, {"thread": event.thread})
                for event in turn
            ]
            details = {"backend": turn[0].step.backend}
            if layer:
                details |= {"operator": layer.operator.name, "layer": layer.index}
            end_ns = max(event.end_ns for event in turn)
            name = layer.name if layer else turn[0].step.kernel
            spans.append(Span(name, turn[0].start_ns, end_ns, details, kernels))
        return spans


class Bound(NamedTuple):
    """Runs one plan again and again, on arrays that stay where they are."""

    run: Callable[[], object]
    profile: Callable[[], list[Event]]


class Runner(Locked):
    """One set of variables, and the working memory of each plan. Its caller holds its lock."""

    def __init__(self, planner: Planner) -> None:
        self.planner, self._state = planner, State()
        self._borrower: Unattached | None = None  # whose stand-ins are the state's keys
        self.shared: Shared = {}
        self.instances: WeakKeyDictionary[Plan, Instance] = WeakKeyDictionary()
        super().__init__()

    @property
    def delays_fork(self) -> bool:
        return bool(self._state)  # a run without state starts afresh in any case

    @property
    def state(self) -> State:
        """By the source model's variables, which take over the arrays of any stand-ins."""
        if saved := self._borrower:
            attached: Any = self.planner.plan(*saved.source(self.planner.model)).segments[0].program
            arrays = [self._state[stand_in] for stand_in in saved.variables]
            self._state, self._borrower = State(zip(attached.variables, arrays)), None
        return self._state

    def start(self, program: Unattached) -> Instance | None:
        """An instance that needs no source model. None if it might have to share state."""
        if program.variables:
            if self._state:
                return None
            self._borrower = program
        return program.instantiate(self._state, self.shared)

    def instance(self, plan: Plan) -> Instance:
        if plan not in self.instances:
            graph, segments = plan.graph, plan.segments
            whole = len(segments) == 1 and segments[0].program.graph is graph
            start = segments[0].program.instantiate if whole else partial(Chain, graph, segments)
            self.instances[plan] = start(self.state, self.shared)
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
                    call = partial(self.run, record=record)
                    outputs[:count] = layer.operator.drive(layer, call, outputs[:count])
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
        for instance in self.instances.values():  # first, as one may still be running
            instance.reset()
        for variable in variables:
            self.state.reset(variable)
