"""Cuts launches into windows for the threads, and lays out the stages that the runtime walks."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from armrun import native
from armrun.backends.cpu.binding import Context, Launch
from armrun.compiler import primitives as p

Window = tuple[int, int, int, int]  # rows from and to, blocks from and to
MIN_TASK_CYCLES = 4_000  # handing a task over, with its data, takes about a microsecond
SPARE_TASK_CYCLES = 60_000
TASKS_PER_THREAD = 4  # if they are long, so that fast cores can take over from slow ones


def cuts(size: int, parts: int) -> list[tuple[int, int]]:
    return list(pairwise(size * i // parts for i in range(parts + 1)))


def windows(launch: Launch, threads: int) -> list[Window]:
    """Equal windows that cover the launch's maximum window."""
    tasks = max(min(threads, int(launch.cycles / MIN_TASK_CYCLES)), 1)
    if tasks == 1:
        return [(0, launch.rows, 0, launch.blocks)]
    tasks *= max(min(int(launch.cycles / tasks / SPARE_TASK_CYCLES), TASKS_PER_THREAD), 1)
    if launch.prefers_blocks:
        across = min(tasks, launch.blocks)
        down = min(-(-threads // across), launch.rows)
    else:
        down = min(tasks, launch.rows)
        across = min(-(-threads // down), launch.blocks)
    return [(*r, *b) for r in cuts(launch.rows, down) for b in cuts(launch.blocks, across)]


@dataclass
class Schedule:
    """The native arrays of stages and calls. The launches keep their parameters alive."""

    stages: Any
    calls: Any
    launches: list[Launch]
    scratch_bytes: int


def lay_out(
    steps: Sequence[p.Step], launches: dict[p.Step, Launch], context: Context, threads: int
) -> Schedule:
    """A call's `step` is its place in `launches`."""
    stage, call, window = (native.struct(name) for name in ("Stage", "Call", "Window"))
    numbers = {step: number for number, step in enumerate(launches)}
    stages: list[Any] = []
    calls: list[Any] = []
    landings, jumps = {}, []
    open_stage = None  # consecutive steps that stay on one thread share a stage
    for step in steps:
        if isinstance(step, p.Label):
            landings[step], open_stage = len(stages), None
        elif isinstance(step, p.Jump | p.Repeat):
            stages.append(_control(step, context))
            jumps.append((stages[-1], step.target))
            open_stage = None
        else:
            launch = launches[step]
            parts = windows(launch, threads)
            if len(parts) > 1 or open_stage is None:
                stages.append(stage(native.enum("kCompute"), len(calls), len(parts), 0))
            stages[-1].calls_per_task += 1
            open_stage = stages[-1] if len(parts) == 1 else None
            kernel = native.kernel(launch.level or context.level, launch.kernel)
            params = ctypes.addressof(launch.params)
            calls += [call(kernel, params, window(*part), 0, 0, numbers[step]) for part in parts]
    for jump, label in jumps:
        jump.target = landings[label]
    return Schedule(
        (stage * len(stages))(*stages),
        (call * len(calls))(*calls),
        list(launches.values()),
        max((launch.scratch_bytes for launch in launches.values()), default=0),
    )


def _control(step: p.Jump | p.Repeat, context: Context) -> Any:
    if isinstance(step, p.Repeat):
        return native.make("Stage", action=native.enum("kRepeat"), turns=step.count)
    action = native.enum("kJumpUnless" if step.unless else "kJump")
    return native.make("Stage", action=action, condition=context.ref(step.unless))
