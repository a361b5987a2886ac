"""Measures this machine's limits, which a profile compares each layer with."""

import time
from dataclasses import dataclass

import numpy as np

from armrun import native
from armrun.backends.cpu.binding import Context, Launch
from armrun.backends.cpu.program import Code, CpuProgram
from armrun.backends.cpu.schedule import lay_out
from armrun.backends.cpu.store import Store
from armrun.backends.cpu.target import Target
from armrun.graph import Graph, Tensor
from armrun.ir.primitives import Step

L1_BYTES, L2_BYTES = 16 << 10, 256 << 10
LEAST_STREAMED_BYTES, MOST_STREAMED_BYTES = 8 << 20, 256 << 20
SECONDS = 0.03


@dataclass(frozen=True)
class Peak:
    float_macs_per_s: float
    int8_macs_per_s: float
    bytes_per_s: float  # from the second-level cache, where a layer mostly finds its input
    memory_bytes_per_s: float = 0.0  # from main memory, where that has been measured
    fp16_macs_per_s: float = 0.0  # each of these only under its `--precision`
    bf16_macs_per_s: float = 0.0


def measure(target: Target, streamed_bytes: int = 0, precision: str = "fp32") -> Peak:
    """`streamed_bytes` are the weights that a run reads once, as a language model's token does."""
    share = min(streamed_bytes, MOST_STREAMED_BYTES) // target.threads & -4096
    is_streamed = streamed_bytes >= LEAST_STREAMED_BYTES
    return Peak(
        _best_rate("peak_f32", L1_BYTES, 256, target),
        _best_rate("peak_i8", L1_BYTES, 256, target),
        _best_rate("peak_reads", L2_BYTES, 64, target),
        _best_rate("peak_reads", share, 4, target) if is_streamed else 0.0,
        _best_rate("peak_f16", L1_BYTES, 256, target) if precision == "fp16" else 0.0,
        _best_rate("peak_bf16", L1_BYTES, 256, target) if precision == "bf16" else 0.0,
    )


def _best_rate(kernel: str, size_bytes: int, rows: int, target: Target) -> float:
    threads, step = target.threads, Step()
    output = native.make("Ref", slot=native.enum("kFirstExternal"))
    params = native.make("Peak", bytes=size_bytes, work_per_row=output)
    launch = Launch(kernel, params, 1e6 * threads, rows * threads, scratch_bytes=size_bytes)
    context = Context(target.isa, {}, 1, Store(), target.cache_bytes)
    graph = Graph(kernel, [], [Tensor("work per row", (), np.dtype(np.int64))], [])
    code = Code(lay_out([step], {step: launch}, context, target, 0), {})
    instance = CpuProgram(graph, code=code, threads=threads).instantiate({}, {})
    marks = [time.perf_counter()]
    while len(marks) < 4 or marks[-1] - marks[0] < SECONDS:
        (work,) = instance.run([])
        marks.append(time.perf_counter())
    return float(work * launch.rows / np.diff(marks).min())
