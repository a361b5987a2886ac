"""Cuts launches into windows for the threads, and lays out the stages that the runtime walks."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

from armrun import native
from armrun.backends.cpu import bands
from armrun.backends.cpu.binding import Context, Launch, Piece, Window
from armrun.compiler import primitives as p

MIN_TASK_CYCLES = 5_000  # handing a task over, with its data, takes about a microsecond
SPREAD_GAIN = 4  # after a split step, staying on one thread is what moves data between cores
SPARE_TASK_CYCLES = 20_000
TASKS_PER_THREAD = 4  # if they are long, so that fast cores can take over from slow ones


def cuts(size: int, parts: int) -> list[tuple[int, int]]:
    return list(pairwise(size * i // parts for i in range(parts + 1)))


def windows(launch: Launch, tasks: int) -> list[Window]:
    """Equal windows that cover the launch's maximum window, for this many threads."""
    if tasks == 1:
        return [(0, launch.rows, 0, launch.blocks)]
    spare = max(min(int(launch.cycles / tasks / SPARE_TASK_CYCLES), TASKS_PER_THREAD), 1)
    # By rows, each thread goes on with the part of the image that it wrote in the layer before.
    tall = launch.rows // launch.min_rows // tasks
    if tall:
        down = tasks * min(spare, -(-tall // 4))
        across = min(tasks * spare // down, launch.blocks)
    else:
        across = min(tasks * spare, launch.blocks)
        down = min(-(-tasks // across), launch.rows)
    return [(*r, *b) for r in cuts(launch.rows, down) for b in cuts(launch.blocks, across)]


def _tasks(
    step: p.Step, launches: dict[p.Step, Launch], threads: int, follows_split: bool
) -> tuple[list[list[Piece]], int]:
    """The calls of each task, and the scratch that a task needs."""
    if not isinstance(step, bands.Chain):
        launch = launches[step]
        worth = int(launch.cycles * (SPREAD_GAIN if follows_split else 1) / MIN_TASK_CYCLES)
        parts = windows(launch, max(min(threads, worth), 1))
        return [[Piece(step, launch, window)] for window in parts], launch.scratch_bytes
    # Each task computes the border rows of its own, so there are no more than threads.
    rows = launches[step.steps[-1]].rows
    shares = [bands.pieces(step, launches, range(*cut)) for cut in cuts(rows, min(threads, rows))]
    return [calls for calls, _ in shares], max(scratch for _, scratch in shares)


@dataclass
class Schedule:
    """The native arrays of stages, tasks and calls. The launches keep their parameters alive."""

    stages: Any
    tasks: Any
    calls: Any
    launches: set[Launch]
    scratch_bytes: int


def lay_out(
    steps: Sequence[p.Step], launches: dict[p.Step, Launch], context: Context, threads: int
) -> Schedule:
    """A call's `step` is its place in `launches`."""
    numbers = {step: number for number, step in enumerate(launches)}
    stages: list[Any] = []
    tasks: list[list[Piece]] = []
    landings, jumps, scratch_bytes = {}, [], 0
    is_serial = False  # consecutive steps that stay on one thread share a task
    for step in steps:
        if isinstance(step, p.Label):
            landings[step], is_serial = len(stages), False
        elif isinstance(step, p.Jump | p.Repeat):
            stages.append(_control(step, context))
            jumps.append((stages[-1], step.target))
            is_serial = False
        else:
            new, scratch = _tasks(step, launches, threads, bool(tasks) and not is_serial)
            if is_serial and len(new) == 1:
                tasks[-1] += new[0]
            else:
                stages.append(native.make("Stage", first_task=len(tasks), tasks=len(new)))
                tasks += new
            is_serial, scratch_bytes = len(new) == 1, max(scratch_bytes, scratch)
    for jump, label in jumps:
        jump.target = landings[label]
    pieces = [piece for task in tasks for piece in task]
    calls = [
        (
            native.kernel(piece.launch.level or context.level, piece.launch.kernel),
            ctypes.addressof(piece.launch.params),
            piece.window,
            piece.band_input,
            piece.band_output,
            numbers[piece.step],
        )
        for piece in pieces
    ]
    return Schedule(
        (native.struct("Stage") * len(stages))(*stages),
        (ctypes.c_int32 * (len(tasks) + 1))(0, *accumulate(map(len, tasks))),
        (native.struct("Call") * len(calls))(*calls),
        {piece.launch for piece in pieces},
        scratch_bytes,
    )


def _control(step: p.Jump | p.Repeat, context: Context) -> Any:
    if isinstance(step, p.Repeat):
        return native.make("Stage", action=native.enum("kRepeat"), turns=step.count)
    action = native.enum("kJumpUnless" if step.unless else "kJump")
    return native.make("Stage", action=action, condition=context.ref(step.unless))
