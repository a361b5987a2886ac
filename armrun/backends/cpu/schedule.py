"""Cuts launches into windows for the threads, and lays out the stages that the runtime walks."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from armrun import native
from armrun.arithmetic import ceil_divide, round_up
from armrun.backends.cpu import bands
from armrun.backends.cpu.binding import SLACK_BYTES, Context, Launch, Piece, Window
from armrun.backends.cpu.target import Target
from armrun.ir import primitives as p

MIN_TASK_CYCLES = 5_000  # handing a task over, with its data, takes about a microsecond
SPREAD_GAIN = 4  # after a split step, staying on one thread is what moves data between cores
SPARE_TASK_CYCLES = 20_000
TASKS_PER_THREAD = 4  # if they are long, so that fast cores can take over from slow ones
LITTLE_SLOWDOWN = 3.5  # at worst, as of an RK3588's Cortex-A55 beside its A76
SLICE_CYCLES = 30_000_000  # between looks at the clock: well under a second on the slowest core
PAGE_BYTES = 4096

Task = list[Piece]
Launches = dict[p.Step, Launch]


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


def _tasks(step: p.Step, launches: Launches, whole: Window, threads: int) -> tuple[list[Task], int]:
    """A part of a step's output, cut for so many threads, and the scratch that a task needs."""
    top, bottom, left, right = whole
    if isinstance(step, bands.Chain):
        # Each task computes the border rows of its own, so there are no more than threads.
        spans = cuts(bottom - top, min(threads, bottom - top))
        shares = [bands.pieces(step, launches, range(top + a, top + b)) for a, b in spans]
        return [calls for calls, _ in shares], max(scratch for _, scratch in shares)
    launch = part = launches[step]
    if whole != (0, launch.rows, 0, launch.blocks):
        cycles = _cycles([Piece(step, launch, whole)])
        part = replace(launch, rows=bottom - top, blocks=right - left, cycles=cycles)
    placed = [(top + a, top + b, left + c, left + d) for a, b, c, d in windows(part, threads)]
    return [[Piece(step, launch, window)] for window in placed], launch.scratch_bytes


def _cycles(task: Task) -> float:
    return sum(
        x.launch.cycles * (b - a) * (d - c) / (x.launch.rows * x.launch.blocks)
        for x in task
        for a, b, c, d in [x.window]
    )


def _with_little_cores(
    step: p.Step, launches: Launches, fast: int, little: int
) -> tuple[list[Task], list[Task], int] | None:
    """Gives the little threads the widest strip that they end before the fast ones end the rest."""
    last = launches[step.parts()[-1]]
    rows, blocks, share = last.rows, last.blocks, little / (fast * LITTLE_SLOWDOWN + little)
    by_rows = isinstance(step, bands.Chain) or rows * share >= last.min_rows
    widest = int((rows if by_rows else blocks) * share)
    for width in sorted({widest * eighths // 8 for eighths in range(4, 9)} - {0}, reverse=True):
        row, block = (rows - width, blocks) if by_rows else (rows, blocks - width)
        strip = (row, rows, 0, blocks) if by_rows else (0, rows, block, blocks)
        big, scratch = _tasks(step, launches, (0, row, 0, block), fast)
        small, more = _tasks(step, launches, strip, little)
        longest = max(map(_cycles, small)) * ceil_divide(len(small), little)
        if MIN_TASK_CYCLES <= longest <= sum(map(_cycles, big)) / fast / LITTLE_SLOWDOWN:
            return big, small, max(scratch, more)
    return None


def _stages(
    step: p.Step, launches: Launches, target: Target, follows_split: bool
) -> tuple[list[tuple[list[Task], list[Task]]], int]:
    """The fast and the little cores' tasks in each of the step's stages, and a task's scratch.

    It has one stage, unless that would keep Ctrl-C waiting.
    """
    cycles = sum(launches[part].cycles for part in step.parts())
    threads, little = target.threads - target.little_threads, target.little_threads
    slices = max(int(cycles / threads / SLICE_CYCLES), 1)
    if little and (shared := _with_little_cores(step, launches, threads * slices, little * slices)):
        big, small, scratch = shared
    else:
        worth = int(cycles * (SPREAD_GAIN if follows_split else 1) / MIN_TASK_CYCLES)
        count = threads if isinstance(step, bands.Chain) else max(min(threads, worth), 1)
        last, small = launches[step.parts()[-1]], []
        big, scratch = _tasks(step, launches, (0, last.rows, 0, last.blocks), count * slices)
    slices = max(min(slices, len(big) // threads), 1)
    both = zip(cuts(len(big), slices), cuts(len(small), slices))
    return [(big[slice(*a)], small[slice(*b)]) for a, b in both], scratch


def lay_out(
    steps: Sequence[p.Step], launches: Launches, context: Context, target: Target, arena_bytes: int
) -> bytes:
    """The program's finished image. A call's `step` is its place in `launches`."""
    stages: list[Any] = []
    tasks: list[Task] = []
    landings: dict[p.Step, int] = {}
    jumps, scratch_bytes = [], 0
    is_serial = False  # consecutive steps that stay on one thread share a task
    unpaused = in_loop = 0.0  # cycles since a stage that may pause, and since the last label
    for step in steps:
        if isinstance(step, p.Label):
            landings[step], is_serial, in_loop = len(stages), False, 0.0
        elif isinstance(step, p.Jump | p.Repeat):
            stages.append(_control(step, context))
            jumps.append((stages[-1], step.target))
            is_serial, turns = False, step.count if isinstance(step, p.Repeat) else math.inf
            unpaused += turns * (in_loop + 1) if step.target in landings else 0
            if unpaused >= SLICE_CYCLES:
                stages[-1].may_pause, unpaused = True, 0.0
        else:
            sliced, scratch = _stages(step, launches, target, bool(tasks) and not is_serial)
            scratch_bytes = max(scratch_bytes, scratch)
            cycles = sum(launches[part].cycles for part in step.parts()) / len(sliced)
            for big, small in sliced:
                new = big + small
                if is_serial and len(new) == 1:
                    tasks[-1] += new[0]
                else:
                    stages.append(native.make("Stage", first_task=len(tasks), tasks=len(new)))
                    stages[-1].little_tasks = len(small)
                    tasks += new
                is_serial, unpaused, in_loop = len(new) == 1, unpaused + cycles, in_loop + cycles
                if unpaused >= SLICE_CYCLES:
                    stages[-1].may_pause, unpaused, is_serial = True, 0.0, False
    for jump, label in jumps:
        jump.target = landings[label]
    calls = _calls([piece for task in tasks for piece in task], launches, context)
    return context.image.finish(
        stages=context.image.structs(stages),
        stage_count=len(stages),
        tasks=context.image.add(np.array([0, *accumulate(map(len, tasks))], np.int32).tobytes()),
        calls=context.image.structs(calls),
        call_count=len(calls),
        arena_bytes=round_up(arena_bytes + SLACK_BYTES, PAGE_BYTES),
        scratch_bytes=round_up(scratch_bytes + SLACK_BYTES, PAGE_BYTES),
    )


def _calls(pieces: Task, launches: Launches, context: Context) -> list[Any]:
    numbers, image = {step: number for number, step in enumerate(launches)}, context.image
    heads = {}
    for launch in dict.fromkeys(piece.launch for piece in pieces):
        kernel = image.kernel(launch.isa or context.isa, launch.kernel)
        heads[launch] = kernel, image.structs([launch.params])
    call = native.struct("Call")
    return [
        call(*heads[x.launch], x.window, x.band_input, x.band_output, numbers[x.step])
        for x in pieces
    ]


def _control(step: p.Jump | p.Repeat, context: Context) -> Any:
    if isinstance(step, p.Repeat):
        return native.make("Stage", action=native.enum("kRepeat"), turns=step.count)
    action = native.enum("kJumpUnless" if step.unless else "kJump")
    return native.make("Stage", action=action, condition=context.ref(step.unless))
