"""Turns the events of profiled inferences into times for each layer that add up."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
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
from armrun.tools.bench.blocks import find_blocks
from armrun.tools.bench.latency import undisturbed
from armrun.tools.bench.results import LayerTime, Profile

SECONDS = 0.3
# A slow model goes on, as each layer needs a run that nothing interrupts.
MIN_RUNS, MAX_SECONDS = 12, 6.0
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


@dataclass
class Subject:
    """What to profile, and what was seen of it. `bound` is a language model's pass."""

    network: Network
    arrays: Sequence[Array]
    bound: Bound | None = None
    runs: list[tuple[int, list[Event]]] = field(default_factory=list)  # with their starts
    profiled_ns: list[int] = field(default_factory=list)
    plain_ns: list[int] = field(default_factory=list)  # of a plain run before the first ones

    def record(self, with_plain: bool) -> None:
        plain = partial(self.network.run, *self.arrays)
        run, profile = self.bound or (plain, lambda: self.network.profile(*self.arrays)[1])
        if with_plain:
            run()
            before_ns = time.perf_counter_ns()
            run()
            self.plain_ns.append(time.perf_counter_ns() - before_ns)
        start_ns = time.perf_counter_ns()
        events = profile()
        self.profiled_ns.append(time.perf_counter_ns() - start_ns)
        self.runs.append((start_ns, sorted(events, key=lambda event: event.start_ns)))


def profile_network(network: Network, arrays: Sequence[Array]) -> tuple[Profile, Recording]:
    return profile_in_turns([Subject(network, arrays)])[0]


def profile_in_turns(subjects: Sequence[Subject]) -> list[tuple[Profile, Recording]]:
    """Runs each for a moment, which moves its state on. Rivals take turns, and more of them."""
    start, seconds, is_paired = time.perf_counter(), 0.0, len(subjects) > 1
    for count in range(1, MAX_RUNS + 1):
        for subject in subjects:
            subject.record(with_plain=seconds < SECONDS)
        seconds = (time.perf_counter() - start) / len(subjects)
        is_full = sum(len(events) for _, events in subjects[0].runs) >= MAX_EVENTS
        if is_full or seconds >= (MAX_SECONDS if count < MIN_RUNS or is_paired else SECONDS):
            break
    return [_profile(subject, is_paired) for subject in subjects]


def _profile(subject: Subject, is_paired: bool) -> tuple[Profile, Recording]:
    network, runs = subject.network, subject.runs
    plan = network.plan([array.shape for array in subject.arrays])
    rows = _rows(plan.graph.layers, [events for _, events in runs])
    positions = {key: position for position, key in enumerate(rows)}
    inferences = [_inference(start_ns, events, positions) for start_ns, events in runs]

    layers = list(rows.values())
    blocks = find_blocks([row.name for row in layers], [row.operator for row in layers])
    for row, time_ns, block in zip(layers, _times_ns(inferences, len(layers), is_paired), blocks):
        row.time_ms, row.block = time_ns / 1e6, block
    steps_ns = np.array([each.steps_ns for each in inferences])
    gaps_ns = steps_ns - [sum(window.share_ns for window in each.windows) for each in inferences]
    layers_ms = sum(row.time_ms for row in layers)
    clean_ns = layers_ms * 1e6 + undisturbed(np.maximum(gaps_ns, 0))
    # A profiled call spends long on collecting events, so a plain one shows what a call costs.
    # If that seems far more than a profiled call's, every plain run was preempted.
    call_ns = min(subject.plain_ns) - min(steps_ns.min(), clean_ns)
    is_sound = 0 < call_ns < 2 * min(subject.profiled_ns - steps_ns)
    total_ms = float(clean_ns + call_ns * is_sound) / 1e6
    overhead_ms = max(total_ms - layers_ms, 0.0)

    is_native = any(row.backend == "neon" and row.time_ms for row in layers)
    streamed_bytes = plan.memory.weights_bytes if subject.bound else 0
    cpu = next((backend for backend in network.backends if backend.name == "neon"), None)
    peak = _peak(network.options, streamed_bytes, cpu.precision) if cpu and is_native else None
    levels = {backend.name: backend.level for backend in network.backends}
    for row in layers:
        row.level = levels.get(row.backend, "")
        if peak and row.backend == "neon" and row.time_ms:
            _set_limit(row, peak)
    return Profile(len(runs), total_ms, overhead_ms, layers, peak), Recording(inferences)


def _times_ns(inferences: list[Inference], rows: int, is_paired: bool) -> list[float]:
    """Each row's undisturbed work on all threads, times the part of it that the clock sees.

    On a busy machine the threads that take part change from run to run, and the work does not.
    """
    work, shares = np.zeros((2, rows, len(inferences)))
    for run, inference in enumerate(inferences):
        for window in inference.windows:
            work[window.row, run] += window.span[1] - window.span[0]
            shares[window.row, run] += window.share_ns
    parts = np.mean(shares / np.maximum(work, 1), axis=1).tolist()
    return [undisturbed(own, is_paired) * part for own, part in zip(work, parts)]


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
    inputs = [list(map(int, t.shape)) for t in layer.given_inputs if not t.is_constant]
    outputs = [list(map(int, t.shape)) for t in layer.outputs]
    dtype = tensors[0].dtype.name if tensors else ""
    return LayerTime(layer.index, layer.name, layer.operator.name, inputs, outputs, dtype)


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
    compute = row.multiply_adds / peak_macs_per_s(peak, row.dtype), "compute"
    least_seconds, bound = max(compute, (row.bytes_moved / bytes_per_s, "memory"))
    if least_seconds:
        row.bound, row.of_limit = bound, least_seconds * 1e3 / row.time_ms
