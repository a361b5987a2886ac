"""A graph compiled for the CPU, and the instances that run it."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from armrun import native
from armrun.backends.base import Event, Instance, Program
from armrun.backends.cpu.binding import SLACK_BYTES, pages, round_up
from armrun.backends.cpu.schedule import Schedule
from armrun.errors import Error
from armrun.graph import Array, DType, Shape, Tensor

# Asking NumPy for an address takes about as long as copying this much.
MAX_COPIED_BYTES = 16_384

_copy = np.ndarray.copy
FAILURES = {"kBadIndex": "an index is out of range", "kDivisionByZero": "it divides by zero"}


@dataclass(eq=False, kw_only=True)
class CpuProgram(Program):
    """Its external slots are the inputs, the outputs, the count if any, and the variables."""

    schedule: Schedule
    threads: int
    constants: Sequence[Array] = ()
    arena_bytes: int = 0
    variables: Sequence[Tensor] = ()
    is_counted: bool = False

    def instantiate(self, state: Mapping[Tensor, Array]) -> Instance:
        return CpuInstance(self, [state[tensor] for tensor in self.variables])


class CpuInstance(Instance):
    def __init__(self, program: CpuProgram, state: list[Array]) -> None:
        self._program, schedule, graph = program, program.schedule, program.graph
        scratch_bytes = round_up(schedule.scratch_bytes + SLACK_BYTES, 4096)
        arena_bytes = round_up(program.arena_bytes + SLACK_BYTES, 4096)
        self._memory = pages(arena_bytes + program.threads * scratch_bytes)
        self._count = np.zeros((), np.int32) if program.is_counted else None
        self._held = ([] if self._count is None else [self._count]) + state

        # Small inputs and outputs are copied through arrays that stay; large ones are not.
        first = native.enum("kFirstExternal")
        edges = [
            (tensor.shape, tensor.dtype, tensor.nbytes) for tensor in graph.inputs + graph.outputs
        ]
        own = [
            pages(size).view(d).reshape(s) if size <= MAX_COPIED_BYTES else None
            for s, d, size in edges
        ]
        addresses: Any = [None if a is None else a.ctypes.data for a in own + self._held]
        self._slots = (ctypes.c_void_p * (first + len(addresses)))()
        self._slots[first:] = addresses
        self._slots[native.enum("kArena")] = self._memory.ctypes.data
        ports: list[tuple[Array | None, int, Shape, DType]] = [
            (array, first + i, *edges[i][:2]) for i, array in enumerate(own)
        ]
        self._inputs, self._outputs = ports[: len(graph.inputs)], ports[len(graph.inputs) :]
        self._is_small = not program.is_counted and all(array is not None for array in own)
        self._own_inputs: Any = list(enumerate(own[: len(graph.inputs)]))
        self._own_outputs: Any = own[len(graph.inputs) :]
        self._has_one_output = len(graph.outputs) == 1

        self._plan = native.make(
            "Plan",
            stages=ctypes.addressof(schedule.stages),
            stage_count=len(schedule.stages),
            tasks=ctypes.addressof(schedule.tasks),
            calls=ctypes.addressof(schedule.calls),
            slots=ctypes.addressof(self._slots),
            scratch=self._memory.ctypes.data + arena_bytes,
            scratch_bytes=scratch_bytes,
            threads=program.threads,
        )
        self._call, self._argument = native.library().armrun_run, ctypes.byref(self._plan)
        # At exit a daemon thread may still be running the plan, and the process ends anyway.
        weakref.finalize(self, native.library().armrun_release, self._argument).atexit = False

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array] | None = None) -> list[Array]:
        if outputs is not None or not self._is_small:
            return self._run(inputs, outputs, None)
        # The smallest models take a microsecond. `zip` or `map` would add a tenth each.
        for at, own in self._own_inputs:
            own[...] = inputs[at]
        if status := self._call(self._argument):
            self._go_on(status, None)
        if self._has_one_output:
            return [self._own_outputs[0].copy()]
        return [*map(_copy, self._own_outputs)]

    def profile(self, inputs: Sequence[Array]) -> tuple[list[Array], list[Event]]:
        plan, events = self._plan, []
        records = (native.struct("Event") * (len(self._program.schedule.calls) + 4096))()
        plan.events, plan.event_capacity = ctypes.addressof(records), len(records)

        def collect() -> None:
            steps = self._program.steps
            for each in records[: plan.event_count]:
                events.append(Event(steps[each.step], each.thread, each.start_ns, each.end_ns))
            plan.event_count = 0

        try:
            outputs = self._run(inputs, None, collect)
            collect()
        finally:
            plan.events, plan.event_count = None, 0
        return outputs, events

    def _run(
        self, inputs: Sequence[Array], outputs: Sequence[Array] | None, on_pause: Any
    ) -> list[Array]:
        slots, held, results = self._slots, [], []
        for (own, slot, _, _), array in zip(self._inputs, inputs):
            if own is not None:
                own[...] = array
                continue
            flags = array.flags
            held.append(array if flags.c_contiguous and flags.aligned else array.copy())
            slots[slot] = held[-1].ctypes.data
        for index, (own, slot, shape, dtype) in enumerate(self._outputs):
            results.append(np.empty(shape, dtype) if outputs is None else outputs[index])
            if own is None:
                slots[slot] = results[-1].ctypes.data
        if status := self._call(self._argument):
            self._go_on(status, on_pause)
        for own, result in zip(self._own_outputs, results):
            if own is not None:
                result[...] = own
        if self._count is not None:
            graph = self._program.graph
            for index, tensor in enumerate(graph.outputs):
                if tensor is graph.layers[-1].output:
                    results[index] = results[index][: self._count].copy()
        return results

    def _go_on(self, status: int, on_pause: Any) -> None:
        """Resumes a paused run until it ends, and raises if it failed."""
        try:
            while status == native.enum("kPaused"):
                if on_pause:
                    on_pause()
                status = self._call(self._argument)
        finally:
            self._plan.position = self._plan.turn = 0
        if status:
            reason = next(text for name, text in FAILURES.items() if status == native.enum(name))
            raise Error(f"{self._program.steps[self._plan.failed_step].layer}: {reason}")
