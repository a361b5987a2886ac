"""A plan: what runs for one graph at one set of input shapes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from armrun.backends.base import Backend, Memory, StepInfo
from armrun.graph import Graph, Layer
from armrun.planner.placement import Fallback, Segment

if TYPE_CHECKING:
    from armrun.compiler.specialize import Stage

BYTES_PER_LAYER = 4096  # of the Python objects that describe it, roughly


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
