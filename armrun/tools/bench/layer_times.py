"""Turns the events of profiled inferences into times for each layer that add up."""

from __future__ import annotations

import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby, takewhile

import numpy as np

from armrun.backends.base import Event, Options, StepInfo
from armrun.backends.cpu.peak import Peak, measure
from armrun.backends.cpu.target import Target
from armrun.graph import Array, Layer
from armrun.network import Network
from armrun.planner.runner import Bound
from armrun.profiler import Span
from armrun.tools.bench.results import LayerTime, Profile

SECONDS = 0.3
MAX_RUNS = 40
MAX_EVENTS = 200_000


@dataclass(frozen=True)
class Window:
    row: int  # in the profile's layers
    kernel: str
    thread: int
    span: tuple[int, int]  # start and end, in nanoseconds
    share_ns: float


@dataclass(frozen=True)
class Inference:
    """From the call to the end of its last step."""

    start_ns: int
    windows: list[Window]

    @property
    def first_step_ns(self) -> int:
        return min((window.span[0] for window in self.windows), default=self.start_ns)

    @property
    def end_ns(self) -> int:
        return max((window.span[1] for window in self.windows), default=self.start_ns)

    @property
    def steps_ns(self) -> int:
        return self.end_ns - self.first_step_ns


@dataclass
class Recording:
    """The events behind a profile, for timelines. They are too many to store with a result."""

    inferences: list[Inference]
    scopes: Sequence[Span] = ()  # of loading

    @property
    def typical(self) -> Inference:
        return sorted(self.inferences, key=lambda each: each.steps_ns)[len(self.inferences) // 2]


def clock_shares(spans: Sequence[tuple[int, int]]) -> Array:
    """Divides each moment evenly among the spans that cover it.

    So the shares add up to the time in which anything ran, however threads and steps overlap.
    """
    moments, places = np.unique(np.array(spans, np.int64), return_inverse=True)
    starts, ends = places.reshape(-1, 2).T
    opened, closed = (np.bincount(each, minlength=len(moments)) for each in (starts, ends))
    covering = np.maximum(np.cumsum(opened - closed), 1)[:-1]
    earned = np.concatenate([[0], np.cumsum(np.diff(moments) / covering)])
    return earned[ends] - earned[starts]


def profile_network(
    network: Network, arrays: Sequence[Array], bound: Bound | None = None
) -> tuple[Profile, Recording]:
    """Runs a network for a moment, which moves its state on. `bound` is a language model's pass."""
    plain = partial(network.run, *arrays), lambda: network.profile(*arrays)[1]
    runs, unprofiled_ns = _record(*(bound or plain))
    plan = network.plan([array.shape for array in arrays])
    rows = _rows(plan.graph.layers, [events for _, events in runs])
    positions = {key: position for position, key in enumerate(rows)}
    inferences = [_inference(start_ns, events, positions) for start_ns, events in runs]

    # Means add up where medians do not, and the middle half is as safe from interruptions.
    ordered = sorted(inferences, key=lambda inference: inference.steps_ns)
    middle = ordered[len(ordered) // 4 : len(ordered) - len(ordered) // 4]
    layers = list(rows.values())
    for window in (window for inference in middle for window in inference.windows):
        layers[window.row].time_ms += window.share_ns / len(middle) / 1e6
    # A profiled call spends long on collecting events, so a plain one shows what a call costs.
    call_ns = np.median([ns - each.steps_ns for ns, each in zip(unprofiled_ns, inferences)])
    total_ms = float(np.mean([each.steps_ns for each in middle]) + max(call_ns, 0)) / 1e6
    overhead_ms = max(total_ms - sum(row.time_ms for row in layers), 0.0)

    native = [row for row in layers if row.backend == "neon" and row.time_ms]
    streamed_bytes = plan.memory.weights_bytes if bound else 0
    cpu = next((backend for backend in network.backends if backend.name == "neon"), None)
    peak = _peak(network.options, streamed_bytes, cpu.precision) if cpu and native else None
    if peak:
        for row in native:
            _set_limit(row, peak)
    levels = {backend.name: backend.level for backend in network.backends}
    for row in layers:
        row.level = levels.get(row.backend, "")
    return Profile(len(runs), total_ms, overhead_ms, layers, peak), Recording(inferences)


def _record(
    run: Callable[[], object], profile: Callable[[], list[Event]]
) -> tuple[list[tuple[int, list[Event]]], list[int]]:
    """Each profiled run's start and events, and the latency of a plain run just before it."""
    runs: list[tuple[int, list[Event]]] = []
    unprofiled_ns, count = [], 0
    deadline = time.perf_counter() + SECONDS
    while not runs or (
        time.perf_counter() < deadline and len(runs) < MAX_RUNS and count < MAX_EVENTS
    ):
        run()
        before_ns = time.perf_counter_ns()
        run()
        start_ns = time.perf_counter_ns()
        events = profile()
        unprofiled_ns.append(start_ns - before_ns)
        runs.append((start_ns, sorted(events, key=lambda event: event.start_ns)))
        count += len(events)
    return runs, unprofiled_ns


def _step_key(step: StepInfo) -> Hashable:
    return step.layer.key if step.layer else (step.kernel, step.backend)


def _inference(start_ns: int, events: list[Event], positions: dict[Hashable, int]) -> Inference:
    spans = [(event.start_ns, event.end_ns) for event in events]
    windows = [
        Window(positions[_step_key(event.step)], event.step.kernel, event.thread, span, share_ns)
        for event, span, share_ns in zip(events, spans, clock_shares(spans).tolist())
    ]
    return Inference(start_ns, windows)


def _rows(layers: list[Layer], runs: list[list[Event]]) -> dict[Hashable, LayerTime]:
    """Rows without times: what runs before any layer, the layers in order, and then the rest."""
    rows: dict[Hashable, LayerTime] = {layer.key: _row(StepInfo(layer, "")) for layer in layers}
    steps: dict[Hashable, list[StepInfo]] = defaultdict(list)
    for step in dict.fromkeys(event.step for events in runs for event in events):
        steps[_step_key(step)].append(step)
        row = rows.setdefault(_step_key(step), _row(step))
        for layer in step.merged:
            merged = rows.setdefault(layer.key, _row(StepInfo(layer, "")))
            merged.backend, merged.merged_into = step.backend, row.index
    for key, own in steps.items():
        own.sort(key=lambda step: (-step.multiply_adds, -step.bytes_moved))
        rows[key].backend, rows[key].merged_into = own[0].backend, None
        rows[key].kernel = " + ".join(dict.fromkeys(step.kernel for step in own))
        if narrow := re.search(r"[_ ](b?)f(?:loat)?16\b", own[0].kernel):
            rows[key].dtype = f"{narrow[1]}float16"
    _count_work(rows, layers, runs[0])

    leading = {_step_key(e.step) for e in takewhile(lambda e: e.step.layer is None, runs[0])}
    edges = {key: -math.inf if key in leading else math.inf for key in rows}
    places = {key: edges[key] if row.index is None else row.index for key, row in rows.items()}
    return dict(sorted(rows.items(), key=lambda item: places[item[0]]))


def _count_work(rows: dict[Hashable, LayerTime], layers: list[Layer], events: list[Event]) -> None:
    """A step states its work for one pass.

    Row bands make one pass in many turns, but the body of a WHILE makes a pass in each turn. An
    operator with a loop of its own, such as an LSTM, knows its total.
    """
    outer, counted = set(layers), set()
    for step, _ in groupby(event.step for event in events):
        if step not in counted or (step.layer and step.layer not in outer):
            rows[_step_key(step)].multiply_adds += int(step.multiply_adds)
            rows[_step_key(step)].bytes_moved += int(step.bytes_moved)
        counted.add(step)
    for layer in layers:
        if (row := rows[layer.key]).multiply_adds:
            row.multiply_adds = max(row.multiply_adds, int(layer.operator.multiply_adds(layer)))


def _row(step: StepInfo) -> LayerTime:
    layer = step.layer
    if layer is None:
        return LayerTime(None, step.kernel, step.kernel, [], [], "")
    weights = [tensor for tensor in layer.given_inputs if tensor.is_constant and tensor.rank > 1]
    tensors = [*weights, *layer.given_inputs, *layer.outputs]
    return LayerTime(
        index=layer.index,
        name=layer.name,
        operator=layer.operator.name,
        inputs=[list(map(int, t.shape)) for t in layer.given_inputs if not t.is_constant],
        outputs=[list(map(int, t.shape)) for t in layer.outputs],
        dtype=tensors[0].dtype.name if tensors else "",
    )


@cache
def _peak(options: Options, streamed_bytes: int, precision: str) -> Peak:
    return measure(Target.here(options), streamed_bytes, precision)


def peak_macs_per_s(peak: Peak, dtype: str) -> float:
    narrow = {"float16": peak.fp16_macs_per_s, "bfloat16": peak.bf16_macs_per_s}
    rate = peak.int8_macs_per_s if dtype in ("int8", "uint8") else narrow.get(dtype)
    return rate or peak.float_macs_per_s


def _set_limit(row: LayerTime, peak: Peak) -> None:
    # What multiplies reads weights or the KV cache. The rest reads what the last layer wrote.
    bytes_per_s = (row.multiply_adds and peak.memory_bytes_per_s) or peak.bytes_per_s
    least_seconds, bound = max(
        (row.multiply_adds / peak_macs_per_s(peak, row.dtype), "compute"),
        (row.bytes_moved / bytes_per_s, "memory"),
    )
    if least_seconds:
        row.bound, row.of_limit = bound, least_seconds * 1e3 / row.time_ms
