"""Opens a model's backends, and keeps the plans that have been compiled on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from armrun import formats
from armrun.backends import PEERS, backend_class
from armrun.backends.base import Backend, Options
from armrun.errors import Unsupported
from armrun.formats.compiled import CompiledFile
from armrun.formats.sources import check_unchanged
from armrun.graph import Array, Graph, Model, Shape
from armrun.planner.locks import Locked
from armrun.planner.placement import Fallback, Plan, Segment

if TYPE_CHECKING:
    from armrun.planner.saved import Saved

KEPT_BYTES = 256 << 20  # of `Plan.private_bytes`
MIN_PLANS_KEPT = 4  # whatever their size


class Planner(Locked):
    fork_order = 1

    def __init__(
        self,
        source: Model | CompiledFile,
        names: Sequence[str],
        options: Options,
        saved: Saved | None = None,
    ) -> None:
        super().__init__()
        self._source, self.saved = source, saved
        self.backends: list[Backend] = []
        self.absent: list[Fallback] = []
        self.resources: dict[Any, Any] = {}
        self.plans: dict[tuple[Any, ...], Plan] = {}  # the last used comes last
        self._kept_bytes = 0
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
        self.backends[0].check_precision()

    @property
    def model(self) -> Model:
        """A compiled file's source is read only when something needs it."""
        if isinstance(self._source, CompiledFile):
            with self.lock:
                if isinstance(self._source, CompiledFile):
                    self._source = formats.read_compiled(self._source)
        return self._source

    @property
    def outline(self) -> Model:
        """The model or, while that is unread, as much of it as the compiled file describes."""
        if self.saved and isinstance(self._source, CompiledFile):
            return self.saved.outline
        return self.model

    def plan(
        self, graph: Graph, arguments: Sequence[Shape | Array], every_layer: bool = False
    ) -> Plan:
        """The plan for inputs of these shapes or values. The latest are kept."""
        given = (a if isinstance(a, tuple) else (a.shape, a.tobytes()) for a in arguments)
        key = (graph, every_layer, *given)
        with self.lock:
            plans = self.plans
            if plan := plans.pop(key, None):
                plans[key] = plan
                return plan
            plan = plans[key] = self._compile(graph, arguments, every_layer)
            self._kept_bytes += _cost(key, plan)
            while self._kept_bytes > KEPT_BYTES and len(plans) > MIN_PLANS_KEPT:
                oldest = next(iter(plans))
                self._kept_bytes -= _cost(oldest, plans.pop(oldest))
            return plan

    def _compile(self, graph: Graph, arguments: Sequence[Any], every_layer: bool) -> Plan:
        from armrun.planner import driver  # late, because a saved program runs without it

        first: Any = self.backends[0]
        check_unchanged(self.model.content)
        if first.name in PEERS:
            return driver.whole_file_plan(self.model, graph, arguments, first, every_layer)
        if self.saved:
            number = self.saved.find(self.model, graph, arguments)
            if number is not None and not every_layer:
                stage = driver.specialize(graph, arguments, self.resources)
                for tensor in stage.folded:
                    tensor.drop()
                program = self.saved.attached(number, stage.graph, first.name)
                return Plan(stage, [Segment(first, program)], [])
            first.store.entries.update(self.saved.constants())
        plan = driver.compile_plan(graph, arguments, self.backends, self.resources, every_layer)
        return replace(plan, fallbacks=self.absent + plan.fallbacks)


def _cost(key: tuple[Any, ...], plan: Plan) -> int:
    """An input that decides a shape has its values in the key."""
    values = (part[1] for part in key[2:] if part[1:] and isinstance(part[1], bytes))
    return plan.private_bytes + sum(map(len, values))
