"""Measures this machine's limits, which a profile compares each layer with."""

from __future__ import annotations

import time
from dataclasses import dataclass

import numpy as np

from armrun import native
from armrun.backends.cpu.binding import Context, Launch
from armrun.backends.cpu.program import CpuProgram
from armrun.backends.cpu.schedule import lay_out
from armrun.compiler.primitives import Step
from armrun.graph import Graph

L1_BYTES, L2_BYTES = 16 << 10, 256 << 10
SECONDS = 0.03


@dataclass(frozen=True)
class Limits:
    float_macs_per_s: float
    int8_macs_per_s: float
    bytes_per_s: float  # from the second-level cache, where a layer mostly finds its input


def measure(level: str, threads: int) -> Limits:
    return Limits(
        _best_rate("peak_f32", L1_BYTES, 256, level, threads),
        _best_rate("peak_i8", L1_BYTES, 256, level, threads),
        _best_rate("peak_reads", L2_BYTES, 64, level, threads),
    )


def _best_rate(kernel: str, size_bytes: int, rows: int, level: str, threads: int) -> float:
    work = np.zeros(1, np.int64)
    params = native.make("Peak", bytes=size_bytes, work_per_row=work.ctypes.data)
    launch, step = Launch(kernel, params, 1e9, rows * threads, scratch_bytes=size_bytes), Step()
    instance = CpuProgram(
        Graph(kernel, [], [], []),
        schedule=lay_out([step], {step: launch}, Context(level, {}), threads),
        threads=threads,
    ).instantiate({})
    marks = [time.perf_counter()]
    while len(marks) < 4 or marks[-1] - marks[0] < SECONDS:
        instance.run([])
        marks.append(time.perf_counter())
    return float(work[0] * launch.rows / np.diff(marks).min())
