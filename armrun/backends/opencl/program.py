"""A graph as built kernels and constants on a device, and the instances that run it."""

import ctypes
import struct
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from armrun.backends.base import Event, Instance, Program, Shared, StepInfo, deliver
from armrun.backends.opencl.driver import Device, Handle, call
from armrun.backends.waiting import Waiter
from armrun.compiler.memory import Arena
from armrun.errors import Error
from armrun.graph import Array, Tensor
from armrun.ir.values import Buffer

Places = dict[Buffer, tuple[Handle, int]]  # the device's buffer, and an offset in bytes


@dataclass(frozen=True)
class Launch:
    program: Handle
    items: int  # a multiple of `group`
    group: int
    # Each operand's buffer (None for a null pointer), item size and offset. A constant is a handle.
    operands: list[tuple[Handle | Buffer | None, int, int]]
    numbers: list[bytes]
    info: StepInfo


@dataclass(frozen=True)
class Loop:
    turns: int
    launches: list[Launch]


@dataclass(eq=False, kw_only=True)
class OpenClProgram(Program):
    device: Device
    context: Handle
    loops: list[Loop]
    arena: Arena
    inputs: list[Buffer]
    outputs: list[Buffer]  # and last the count, if the last layer has one
    variables: dict[Tensor, Buffer]
    scratch: list[Buffer]
    flags: Buffer  # an int32 for each of `failures`, which its kernel sets
    failures: list[str]

    def __post_init__(self) -> None:
        kept = [*self.variables.values(), self.flags]
        self.uploads, self.downloads = self.inputs + kept, self.outputs + kept
        self.upload = StepInfo(None, "upload", (), 0, sum(x.size_bytes for x in self.uploads))
        self.download = StepInfo(None, "download", (), 0, sum(x.size_bytes for x in self.downloads))
        self.overhead = StepInfo(None, "host overhead")
        kernels = [launch.info for loop in self.loops for launch in loop.launches]
        self.steps = [self.upload, *kernels, self.download, self.overhead]
        # The first instance's memory is taken now, while another backend can still step in.
        self._reserved = {"first": self._allocate()}

    @property
    def private_bytes(self) -> int:
        return self.memory.scratch_bytes  # its weights are the backend's

    def _allocate(self) -> Places:
        arena = Handle("buffer", self.context, max(self.arena.size_bytes, 1), None)
        places = {buffer: (arena, at) for buffer, at in self.arena.offsets.items()}
        for buffer in dict.fromkeys(self.uploads + self.downloads + self.scratch):
            places[buffer] = Handle("buffer", self.context, max(buffer.size_bytes, 1), None), 0
        return places

    def instantiate(self, state: Mapping[Tensor, Array], shared: Shared) -> Instance:
        places = self._reserved.pop("first", None) or self._allocate()
        return OpenClInstance(self, places, [state[tensor] for tensor in self.variables])


class OpenClInstance(Instance):
    """State lives in the caller's arrays, and travels with the inputs and outputs."""

    def __init__(self, program: OpenClProgram, places: Places, state: list[Array]) -> None:
        self.program, self.places, self.waiter = program, places, Waiter()
        self.flags = np.zeros(len(program.failures), np.int32)
        self.kept = [*state, self.flags]
        self.plan = Handle("plan", program.context, program.device.shares_memory)
        self.plan.needs += [self.places, program.loops]
        for buffer in program.uploads:
            self._add_transfer(buffer, program.upload)
        for loop in program.loops:
            call("add_loop", self.plan, loop.turns)
            for launch in loop.launches:
                self._add_launch(launch)
        for buffer in program.downloads:
            self._add_transfer(buffer, program.download)

    def _add_transfer(self, buffer: Buffer, info: StepInfo) -> None:
        if buffer.size_bytes:
            handle, is_upload = self.places[buffer][0], info is self.program.upload
            call("add_transfer", self.plan, handle, buffer.size_bytes, is_upload)

    def _add_launch(self, launch: Launch) -> None:
        addresses, numbers = [], []
        for memory, itemsize, offset in launch.operands:
            handle, start = self.places[memory] if isinstance(memory, Buffer) else (memory, 0)
            addresses.append(handle.address if handle else None)
            numbers.append(struct.pack("q", start // itemsize + offset))
        numbers += launch.numbers
        grid, given = (launch.items, launch.group), (b"".join(numbers), bytes(map(len, numbers)))
        buffers = _pointers(addresses), len(addresses)
        call("add_launch", self.plan, launch.program, *grid, *buffers, *given)

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array] | None = None) -> list[Array]:
        results = self._execute(inputs)
        return results if outputs is None else deliver(results, outputs)

    def profile(self, inputs: Sequence[Array]) -> tuple[list[Array], list[Event]]:
        program = self.program
        commands = [program.upload for buffer in program.uploads if buffer.size_bytes]
        for loop in program.loops:
            commands += [launch.info for launch in loop.launches] * loop.turns
        commands += [program.download for buffer in program.downloads if buffer.size_bytes]
        times = (ctypes.c_int64 * (1 + 2 * len(commands)))()
        origin = done = time.perf_counter_ns()
        results = self._execute(inputs, times)
        # Whenever the device is not at work on a command, the run is waiting for the host.
        events = []
        for info, start, end in zip(commands, times[1::2], times[2::2]):
            start = max(origin + start, done)
            end = max(origin + end, start)
            events += [Event(program.overhead, 0, done, start), Event(info, 0, start, end)]
            done = end
        events.append(Event(program.overhead, 0, done, max(origin + times[0], done)))
        return results, events

    def reset(self) -> None:
        self.waiter.finish()

    def _execute(self, inputs: Sequence[Array], times: object = None) -> list[Array]:
        if not self.waiter.is_quick:
            return self.waiter.run(lambda: self._call(inputs, times))
        return self._call(inputs, times)

    def _call(self, inputs: Sequence[Array], times: object) -> list[Array]:
        program = self.program
        results = [np.empty(tensor.shape, tensor.dtype) for tensor in program.graph.outputs]
        counts = [np.empty((), np.int32)] * (len(program.outputs) - len(results))
        arrays = [*map(np.ascontiguousarray, inputs), *self.kept, *results, *counts, *self.kept]
        call("run", self.plan, _pointers([x.ctypes.data for x in arrays if x.size]), times)
        if self.flags.size and self.flags.any():
            failure = program.failures[np.flatnonzero(self.flags)[0]]
            self.flags[:] = 0
            raise Error(failure)
        if counts:
            counted = program.graph.layers[-1].output
            pairs = zip(program.graph.outputs, results)
            results = [x[: counts[0]] if tensor is counted else x for tensor, x in pairs]
        return results


def _pointers(addresses: Sequence[int | None]) -> ctypes.Array[ctypes.c_void_p]:
    return (ctypes.c_void_p * len(addresses))(*addresses)
