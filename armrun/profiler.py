"""Nested, timed scopes. They are recorded only inside `with Profiler()`, on the thread that has it.

Times are on the clock of `time.perf_counter_ns`.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

current: ContextVar[Span | None] = ContextVar("span", default=None)
_NOTHING = nullcontext()


@dataclass(eq=False)
class Span:
    """One timed scope, and those that were opened inside it."""

    name: str
    start_ns: int = 0
    end_ns: int = 0
    details: dict[str, Any] = field(default_factory=dict)
    children: list[Span] = field(default_factory=list)

    @property
    def elapsed_ns(self) -> int:
        return self.end_ns - self.start_ns

    def walk(self) -> Iterator[Span]:
        """Every span inside this one, parents first."""
        for child in self.children:
            yield child
            yield from child.walk()

    def find(self, name: str) -> list[Span]:
        """The spans of this name, at any depth."""
        return [span for span in self.walk() if span.name == name]

    def __enter__(self) -> Span:
        if parent := current.get():
            parent.children.append(self)
        self._token = current.set(self)
        self.start_ns = time.perf_counter_ns()
        return self

    def __exit__(self, *_: object) -> None:
        self.end_ns = time.perf_counter_ns()
        current.reset(self._token)


class Profiler(Span):
    """Records the loads, inferences and scopes inside its `with` block, as its children."""

    def __init__(self, name: str = "profile") -> None:
        super().__init__(name)


def scope(name: str, **details: Any) -> AbstractContextManager[Span | None]:
    """Times a `with` block if a profiler is on, and does nothing otherwise."""
    return Span(name, details=details) if current.get() else _NOTHING
