"""Runs a builder's steps on the native kernels alone, with every extent and split under watch."""

import ctypes
import mmap
from itertools import count, pairwise

import numpy as np

from armrun import native
from armrun.arithmetic import round_up
from armrun.backends.cpu import codegen  # noqa: F401 (it registers every binding)
from armrun.backends.cpu.binding import Context, bind
from armrun.backends.cpu.program import Code
from armrun.backends.cpu.store import ALIGNMENT, Store
from armrun.ir.builder import Builder
from armrun.ir.values import INT8, UINT8

FILLER = 0xA5


class Failed(Exception):
    """A kernel set this status."""


def fenced(size):
    """Bytes that end where memory ends, and the filler that comes before them."""
    end = round_up(size + 256, mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
    memory[:end] = FILLER
    assert not ctypes.CDLL(None).mprotect(
        ctypes.c_void_p(memory.ctypes.data + end), mmap.PAGESIZE, 0
    )
    return memory[end - size : end], memory[: end - size]


def windows(launch, pieces, random):
    rows, blocks = (
        sorted({0, size, *random.integers(0, size, pieces - 1).tolist()})
        for size in (launch.rows, launch.blocks)
    )
    found = [(*r, *b) for r in pairwise(rows) for b in pairwise(blocks)]
    random.shuffle(found)
    return found


def linked(context, calls):
    """A program with a stage for each (launch, window), and its slots."""
    image = context.image
    structs = [
        native.make(
            "Call",
            kernel=image.kernel(launch.isa or context.isa, launch.kernel),
            params=image.structs([launch.params]),
            window=window,
        )
        for launch, window in calls
    ]
    stages = [native.make("Stage", first_task=i, tasks=1) for i in range(len(calls))]
    tasks = image.add(np.arange(len(calls) + 1, dtype=np.int32).tobytes())
    whole = image.finish(stages=image.structs(stages), tasks=tasks, calls=image.structs(structs))
    return Code(whole, image.constants).linked()


def call(image, slots, position, scratch_bytes):
    scratch, filler = fenced(round_up(scratch_bytes, ALIGNMENT))
    native.struct("Program").from_buffer(image).stage_count = position + 1
    execution = native.make("Execution", threads=1, scratch=scratch.ctypes.data, position=position)
    execution.program, execution.slots = map(ctypes.addressof, (image, slots))
    if status := native.library().armrun_resume(ctypes.byref(execution)):
        raise Failed(status)
    assert (filler == FILLER).all()


def run(isa, make, *arrays):
    """The values of `make(builder, *views)`, which must not depend on how windows are cut."""
    build = Builder(byte=UINT8 if native.traits(isa).unsigned_bytes else INT8)
    inputs = [build.empty(array.shape, array.dtype, mutable=True) for array in arrays]
    made = make(build, *inputs)
    outputs = [build.dense(value) for value in (made if isinstance(made, tuple) else [made])]
    views = inputs + outputs + [view for step in build.steps for view in step.writes()]
    memory = {view.buffer: fenced(view.buffer.size_bytes) for view in views}
    first = native.enum("kFirstExternal")
    places = {buffer: (first + i, 0) for i, buffer in enumerate(memory)}
    context = Context(isa, places, len(memory), Store(), 1 << 20)
    launches = [bind(step, context) for step in build.steps]
    random = np.random.default_rng(0)
    cuts = [[(x, w) for x in launches for w in windows(x, pieces, random)] for pieces in (1, 3)]
    image, slots = linked(context, cuts[0] + cuts[1])
    slots[first : first + len(memory)] = [own.ctypes.data for own, _ in memory.values()]

    def elements(view):
        start, size = view.offset, view.size
        return memory[view.buffer][0].view(view.dtype)[start : start + size].reshape(view.shape)

    results, positions = [], count()
    for calls in cuts:
        for own, _ in memory.values():
            own[:] = FILLER
        for view, array in zip(inputs, arrays):
            elements(view)[...] = array
        for launch, _ in calls:
            call(image, slots, next(positions), launch.scratch_bytes)
        assert all((filler == FILLER).all() for _, filler in memory.values())
        results.append([elements(view).copy() for view in outputs])
    assert [x.tobytes() for x in results[0]] == [x.tobytes() for x in results[1]]
    return results[0] if isinstance(made, tuple) else results[0][0]


def sample(shape, dtype, seed=0):
    """Seeded values: normal floats, or integers from all of their type."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "f":
        return random.normal(0, 3, shape).astype(dtype)
    if dtype.kind == "b":
        return random.random(shape) < 0.5
    limits = np.iinfo(dtype)
    return random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
