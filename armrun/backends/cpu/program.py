"""A graph compiled for the CPU, and the instances that run it."""

import ctypes
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from armrun import native
from armrun.backends.base import Event, Execute, Instance, Memory, Program, Shared
from armrun.backends.cpu.store import pages
from armrun.errors import Error
from armrun.graph import Array, Tensor

# Asking NumPy for an address takes about as long as copying this much.
MAX_COPIED_BYTES = 16_384

_copy = np.ndarray.copy
FAILURES = {"kBadIndex": "an index is out of range", "kDivisionByZero": "it divides by zero"}


class Code:
    """A program as data, whether it was just compiled or comes from a file."""

    def __init__(self, image: bytes, constants: Mapping[str, Array] | None = None) -> None:
        self.image = image  # see native/include/program.h
        if constants is not None:
            self.constants = constants  # by their keys in the weight store, in their slots' order
        self.header = native.struct("Program").from_buffer_copy(image)
        self._linked: tuple[Any, Any] | None = None

    def memory(self, threads: int, variables: Iterable[Tensor]) -> Memory:
        return Memory(
            weights_bytes=sum(array.nbytes for array in self.constants.values()) + len(self.image),
            state_bytes=sum(tensor.nbytes for tensor in variables),
            scratch_bytes=self.header.arena_bytes + threads * self.header.scratch_bytes,
        )

    def linked(self) -> tuple[Any, Any]:
        """A copy of the image that can run here, and the slots of it and of its constants."""
        if self._linked is None:
            image = (ctypes.c_uint64 * (len(self.image) // 8)).from_buffer_copy(self.image)
            slots = (ctypes.c_void_p * self.header.slot_count)()
            slots[self.header.first_constant :] = self.addresses()
            if missing := native.library().armrun_link(image, slots):
                raise native.stale(f"the kernel {missing.decode()}")
            self._linked = image, slots
        return self._linked

    def addresses(self) -> list[Any]:
        return [array.ctypes.data for array in self.constants.values()]


@dataclass(eq=False, kw_only=True)
class CpuProgram(Program):
    """Its external slots are the inputs, the outputs, the count if any, and the variables."""

    code: Code
    threads: int
    variables: Sequence[Tensor] = ()
    is_counted: bool = False
    added_bytes: int = 0  # of constants that only these shapes need, such as a folded mask
    # For an output that may be an input's array: that input, and the step that is then idle.
    updates: Mapping[int, Sequence[int]] = field(default_factory=dict)

    @property
    def private_bytes(self) -> int:
        return 2 * len(self.code.image) + self.added_bytes

    def place_of(self, step: int) -> object:
        """What an error in this step names."""
        return self.steps[step].layer

    def instantiate(self, state: Mapping[Tensor, Array], shared: Shared) -> Instance:
        workspace = shared.get(Workspace) or shared.setdefault(Workspace, Workspace())
        return CpuInstance(self, [state[tensor] for tensor in self.variables], workspace)


class Workspace:
    """One network's arena, scratch and threads. Its programs take turns, so they share them."""

    def __init__(self) -> None:
        self.memory, self.pool = pages(0), ctypes.c_void_p()
        self._users: weakref.WeakSet[CpuInstance] = weakref.WeakSet()
        release = native.library().armrun_release_pool
        # At exit a daemon thread may still be running a program, and the process ends anyway.
        weakref.finalize(self, release, ctypes.byref(self.pool)).atexit = False

    def join(self, instance: "CpuInstance", size_bytes: int) -> None:
        if size_bytes > self.memory.size:
            larger = pages(size_bytes)
            for user in self._users:
                user.work_in(larger)
            self.memory = larger
        instance.work_in(self.memory)
        self._users.add(instance)


class CpuInstance(Instance):
    def __init__(self, program: CpuProgram, state: list[Array], workspace: Workspace) -> None:
        self._program, self._workspace, graph = program, workspace, program.graph
        self._image, slots = program.code.linked()
        self._count = np.zeros((), np.int32) if program.is_counted else None
        self._held = ([] if self._count is None else [self._count]) + state

        # Small inputs and outputs are copied through arrays that stay; large ones are not.
        first = native.enum("kFirstExternal")
        edges = [(x.shape, x.dtype, x.nbytes) for x in graph.inputs + graph.outputs]
        own = [pages(n).view(d).reshape(s) if n <= MAX_COPIED_BYTES else None for s, d, n in edges]
        addresses: Any = [None if a is None else a.ctypes.data for a in own + self._held]
        self._slots = type(slots).from_buffer_copy(slots)
        self._slots[first : first + len(addresses)] = addresses
        ports = [(array, first + i, *edges[i][:2]) for i, array in enumerate(own)]
        self._inputs, self._outputs = ports[: len(graph.inputs)], ports[len(graph.inputs) :]
        self._is_small = not program.is_counted and all(array is not None for array in own)
        self._own_inputs: Any = list(enumerate(own[: len(graph.inputs)]))
        self._own_outputs: Any = own[len(graph.inputs) :]
        self._has_one_output = len(graph.outputs) == 1

        self._execution = native.make(
            "Execution",
            program=ctypes.addressof(self._image),
            slots=ctypes.addressof(self._slots),
            pool=ctypes.addressof(workspace.pool),
            threads=program.threads,
        )
        self._call, self._argument = native.library().armrun_run, ctypes.byref(self._execution)
        header = program.code.header
        workspace.join(self, header.arena_bytes + program.threads * header.scratch_bytes)

    def work_in(self, memory: Array) -> None:
        self._memory, start = memory, memory.ctypes.data
        self._slots[native.enum("kArena")] = start
        self._execution.scratch = start + self._program.code.header.arena_bytes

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

    def bind(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Execute:
        program, arrays = self._program, [*inputs, *outputs]
        sources = {id(array): at for at, array in enumerate(inputs)}
        aliased = {at: sources[id(x)] for at, x in enumerate(outputs) if id(x) in sources}
        in_place = {at: source for at, (source, _) in program.updates.items()}
        if program.is_counted or aliased.items() - in_place.items():
            return super().bind(inputs, outputs)
        idle = {program.updates[at][1] for at in aliased}
        own = CpuInstance(program, self._held, self._workspace)  # with slots of its own
        first, own._held = native.enum("kFirstExternal"), self._held + arrays
        addresses: Any = [array.ctypes.data for array in arrays]
        own._slots[first : first + len(arrays)] = addresses

        def execute(is_timed: bool) -> list[Event]:
            if is_timed:
                return own._timed(own._execute, idle)[1]
            own._execute(None)
            return []

        return execute

    def profile(self, inputs: Sequence[Array]) -> tuple[list[Array], list[Event]]:
        return self._timed(lambda on_pause: self._run(inputs, None, on_pause), set())

    def _timed(self, work: Callable[[Any], Any], idle: set[int]) -> tuple[Any, list[Event]]:
        run, steps, events = self._execution, self._program.steps, []
        records = (native.struct("Event") * (self._program.code.header.call_count + 4096))()
        run.events, run.event_capacity = ctypes.addressof(records), len(records)
        run.position = run.turn = run.status = run.event_count = 0

        def collect() -> None:
            for each in records[: run.event_count]:
                if each.step not in idle:
                    events.append(Event(steps[each.step], each.thread, each.start_ns, each.end_ns))
            run.event_count = 0

        outputs = work(collect)
        collect()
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
        self._execute(on_pause)
        for own, result in zip(self._own_outputs, results):
            if own is not None:
                result[...] = own
        if self._count is not None:
            graph = self._program.graph
            for index, tensor in enumerate(graph.outputs):
                if tensor is graph.layers[-1].output:
                    results[index] = results[index][: self._count].copy()
        return results

    def _execute(self, on_pause: Any) -> None:
        start = native.library().armrun_resume if on_pause else self._call
        if status := start(self._argument):
            self._go_on(status, on_pause)

    def _go_on(self, status: int, on_pause: Any) -> None:
        """Resumes a paused run until it ends, and raises if it failed."""
        while status == native.enum("kPaused"):
            if on_pause:
                on_pause()
            status = native.library().armrun_resume(self._argument)
        if status:
            reason = next(text for name, text in FAILURES.items() if status == native.enum(name))
            raise Error(f"{self._program.place_of(self._execution.failed_step)}: {reason}")
