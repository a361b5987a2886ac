"""Searches the OpenCL schedules of a network's convolutions by timing them in place."""

import copy
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from armrun.backends.opencl import OpenClBackend
from armrun.backends.opencl.schedules import Schedule, schedule_for, signature, trials
from armrun.data.random import random_inputs
from armrun.graph import Graph, Layer, State
from armrun.ir.primitives import Conv, Depthwise
from armrun.planner.driver import compile_graph, plan_steps

LEVELS = {"rapid": 4, "normal": 24, "exhaustive": None}  # how many schedules to try for a shape
RUNS = 7
MIN_GAIN = 0.03  # less is noise, and the schedule in use stays


@dataclass(frozen=True)
class Tuned:
    """One shape. The times are sums over the steps that have it."""

    signature: str
    layer: Layer | None
    schedule: Schedule
    before_ns: float
    after_ns: float


def tune(
    backend: OpenClBackend, graph: Graph, level: str, progress: Callable[..., Iterable[int]] = iter
) -> list[Tuned]:
    """Each round runs the whole static graph, with the next schedule for every shape at once.

    So each step finds the device's caches as it will in use.
    """
    device, steps = backend.device, plan_steps(graph, backend)[0].steps
    scheduled = [step for step in steps if isinstance(step, Conv | Depthwise)]
    signatures = [signature(step) for step in scheduled]
    shapes = {signature(step): step for step in scheduled[::-1]}
    listed = {}
    for key, step in shapes.items():
        current = schedule_for(step, device, backend.schedules)
        listed[key] = trials(step, device, current)[: LEVELS[level]]
    times: dict[str, dict[Schedule, float]] = defaultdict(dict)
    trying = copy.copy(backend)
    for turn in progress(range(max(map(len, listed.values()), default=0))):
        trying.schedules = {key: each[turn % len(each)] for key, each in listed.items()}
        for key, elapsed_ns in _time(trying, graph, signatures).items():
            times[key].setdefault(trying.schedules[key], elapsed_ns)
    results = []
    for key in dict.fromkeys(signatures):
        current, best = listed[key][0], min(times[key], key=times[key].__getitem__)
        if times[key][best] > times[key][current] * (1 - MIN_GAIN):
            best = current
        results.append(Tuned(key, shapes[key].layer, best, times[key][current], times[key][best]))
    return results


def _time(backend: OpenClBackend, graph: Graph, signatures: list[str]) -> dict[str, float]:
    """The median time of each shape. `signatures` has one for each convolution, in order."""
    program = compile_graph(graph, backend)
    weighted = [info for info in program.steps if info.kernel.startswith(("conv", "depthwise"))]
    keys = dict(zip(weighted, signatures, strict=True))
    instance, inputs, runs = program.instantiate(State(), {}), random_inputs(graph, 0), []
    for _ in range(RUNS):
        runs.append(Counter[str]())
        for event in instance.profile(inputs)[1]:
            if event.step in keys:
                runs[-1][keys[event.step]] += event.end_ns - event.start_ns
    return {key: statistics.median(run[key] for run in runs) for key in signatures}
