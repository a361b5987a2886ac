"""Runs one plan again and again on arrays that stay where they are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

from armrun.backends.base import Event, Instance
from armrun.errors import located
from armrun.graph import Array
from armrun.planner.runner import Runner


class Bound:
    """Each run reads `inputs` and fills `outputs`, which are C-contiguous and have been checked.

    One array may be both an input and an output, as a KV cache is. Where the program only updates
    a part of it, that happens in place.
    """

    def __init__(
        self,
        name: str,
        runner: Runner,
        instance: Instance,
        attached: Callable[[], Instance],
        inputs: Sequence[Array],
        outputs: Sequence[Array],
    ) -> None:
        """`attached` gives an instance that knows its layers, which a saved one need not."""
        self._name, self._runner = name, runner
        self._timed = cache(lambda: attached().bind(inputs, outputs))
        self._execute: Callable[[bool], list[Event]] = instance.bind(inputs, outputs)

    def run(self) -> None:
        with located(self._name), self._runner.lock:
            self._execute(False)

    def profile(self) -> list[Event]:
        with located(self._name), self._runner.lock:
            return self._timed()(True)
