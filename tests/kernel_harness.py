"""Runs a builder's steps on the native kernels alone, with every extent and split under watch."""

import ctypes
import mmap
from itertools import pairwise

import numpy as np

from armrun import native
from armrun.backends.cpu.binding import ALIGNMENT, Context, bind, round_up
from armrun.compiler.builder import Builder
from armrun.compiler.values import INT8, UINT8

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


def call(level, launch, slots, window):
    scratch, filler = fenced(round_up(launch.scratch_bytes, ALIGNMENT))
    kernel = native.kernel(level, launch.kernel)
    one = native.make("Call", kernel=kernel, params=ctypes.addressof(launch.params), window=window)
    stage = native.make("Stage", action=native.enum("kCompute"), tasks=1)
    tasks = (ctypes.c_int32 * 2)(0, 1)
    plan = native.make("Plan", stage_count=1, threads=1, scratch=scratch.ctypes.data)
    plan.stages, plan.tasks = map(ctypes.addressof, (stage, tasks))
    plan.calls, plan.slots = map(ctypes.addressof, (one, slots))
    if status := native.library().armrun_run(ctypes.byref(plan)):
        raise Failed(status)
    assert (filler == FILLER).all()


def run(level, make, *arrays):
    """The values of `make(builder, *views)`, which must not depend on how windows are cut."""
    build = Builder(byte=UINT8 if native.traits(level).unsigned_bytes else INT8)
    inputs = [build.empty(array.shape, array.dtype, mutable=True) for array in arrays]
    made = make(build, *inputs)
    outputs = [build.dense(value) for value in (made if isinstance(made, tuple) else [made])]
    views = inputs + outputs + [view for step in build.steps for view in step.writes()]
    memory = {view.buffer: fenced(view.buffer.size_bytes) for view in views}
    first = native.enum("kFirstExternal")
    context = Context(level, {buffer: (first + i, 0) for i, buffer in enumerate(memory)})
    slots = (ctypes.c_void_p * (first + len(memory)))()
    slots[first:] = [own.ctypes.data for own, _ in memory.values()]
    launches = [bind(step, context) for step in build.steps]

    def elements(view):
        start, count = view.offset, view.size
        return memory[view.buffer][0].view(view.dtype)[start : start + count].reshape(view.shape)

    results, random = [], np.random.default_rng(0)
    for pieces in (1, 3):
        for own, _ in memory.values():
            own[:] = FILLER
        for view, array in zip(inputs, arrays):
            elements(view)[...] = array
        for launch in launches:
            for window in windows(launch, pieces, random):
                call(level, launch, slots, window)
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
