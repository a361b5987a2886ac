"""Did it get slower, and in which layers? For two stored benchmarks, or models that took turns."""

import dataclasses
import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from armrun.errors import require
from armrun.tools.bench.latency import Ratio, Rounds, log_medians, standard_error, student_t
from armrun.tools.bench.results import Benchmark, LayerTime, Result, Timing

Item = TypeVar("Item")

# What differs between two processes and stays the same within each, such as where memory lies. No
# run can see it, so every run is taken to have this much of it, as a standard deviation.
PROCESS_DEVIATION = 0.01
# Stands in for the deviation of a run that is too short to show its own.
UNKNOWN_DEVIATION = 0.25
MIN_ROUNDS = 3
# A gate looks at its interval again and again. Pocock's bound for ten looks keeps the whole at 95%.
REPEATED_LOOKS = 1.3


@dataclass(frozen=True)
class LayerChange:
    index: int | None  # in the new model, if the layer is still there
    name: str
    operator: str
    old_ms: float | None
    new_ms: float | None
    old_kernel: str | None
    new_kernel: str | None

    @property
    def change_ms(self) -> float:
        return (self.new_ms or 0.0) - (self.old_ms or 0.0)


@dataclass(frozen=True)
class Change:
    model: str
    threads: int
    old_ms: float
    new_ms: float
    ratio: Ratio  # new over old
    verdict: str  # "pass", "regression" or "unclear"
    differences: dict[str, tuple[str, str]]
    layers: list[LayerChange]  # those that moved furthest in the model's direction come first
    host: str | None


@dataclass(frozen=True)
class Comparison:
    max_regression: float
    verdict: str
    differences: dict[str, tuple[str, str]]
    changes: list[Change]
    only_old: list[str]
    only_new: list[str]


def compare(old: Benchmark, new: Benchmark, max_regression: float) -> Comparison:
    keys: list[Callable[[Result], Hashable]] = [
        lambda result: (result.model, result.digest, result.threads, result.host),
        lambda result: (result.model, result.digest, result.threads),
        lambda result: (result.model, result.threads),
        lambda result: (result.digest, result.threads, result.phase),
        lambda result: result.model,
    ]
    if all(len(each.results) == len({x.phase for x in each.results}) for each in (old, new)):
        keys.append(lambda result: result.phase)  # each has one model
    pairs, *unpaired = _pair(old.results, new.results, keys)
    require(pairs, "the two files have no model in common")
    is_same_cpu = len({machine.cpu for machine in old.machines + new.machines}) == 1
    changes = []
    for before, after in pairs:
        pace = _change_of_pace(before, after) if is_same_cpu else 0.0
        ratio = unpaired_ratio(after.timing, before.timing, pace)
        changes.append(_change(before, after, ratio, max_regression))
    facts = ({"armrun": x.armrun, **vars(x.machine), "before": 0, "after": 0} for x in (old, new))
    alone = ([f"{x.model} (threads: {x.threads})" for x in own] for own in unpaired)
    return Comparison(max_regression, _worst(changes), _differences(*facts), changes, *alone)


def compare_turns(results: Sequence[Result], max_regression: float) -> Comparison:
    """Each result is followed by its baseline's."""
    changes = [
        _change(old, new, gate_ratio(new.timing.rounds_ms, old.timing.rounds_ms), max_regression)
        for new, old in zip(results[::2], results[1::2])
    ]
    return Comparison(max_regression, _worst(changes), {}, changes, [], [])


def _worst(changes: list[Change]) -> str:
    return max((change.verdict for change in changes), key=["pass", "unclear", "regression"].index)


def verdict_of(ratio: Ratio, max_regression: float) -> str:
    assert ratio.low is not None and ratio.high is not None
    limit = 1 + max_regression
    return "regression" if ratio.low > limit else "pass" if ratio.high <= limit else "unclear"


def gate_ratio(new: Rounds, old: Rounds) -> Ratio:
    """For rounds that took turns. No number of them averages out where each model's memory lies."""
    logs = log_medians(new) - log_medians(old)
    error = REPEATED_LOOKS * student_t(len(logs) - 1) * standard_error(logs)
    return Ratio.from_log(logs.mean(), math.hypot(error, 2 * PROCESS_DEVIATION))


def unpaired_ratio(new: Timing, old: Timing, change_of_pace: float) -> Ratio:
    """For runs that were made at different times.

    What slows one round can as well slow a whole run. So a run counts as one draw of the machine's
    state, as variable as the rounds of the less steady run, and more rounds do not divide that
    variance.
    """
    logs = [log_medians(timing.rounds_ms) for timing in (new, old)]
    variances = [np.var(x, ddof=1) if len(x) >= MIN_ROUNDS else UNKNOWN_DEVIATION**2 for x in logs]
    degrees = sum(max(len(each), MIN_ROUNDS) - 1 for each in logs)
    variance = 2 * (max(variances) + PROCESS_DEVIATION**2) + change_of_pace**2
    margin = student_t(degrees) * math.sqrt(variance)
    return Ratio.from_log(math.log(new.latency.median_ms / old.latency.median_ms), margin)


def _change_of_pace(old: Result, new: Result) -> float:
    """How far the CPU's measured peaks moved, as a logarithm. No model has a part in them."""
    first, second = old.profile.peak, new.profile.peak
    is_alike = (old.timing.level, old.threads) == (new.timing.level, new.threads)
    if not (first and second and is_alike):
        return 0.0
    rates = zip(dataclasses.astuple(first), dataclasses.astuple(second))
    return max((abs(math.log(a / b)) for a, b in rates if a > 0 and b > 0), default=0.0)


def _change(old: Result, new: Result, ratio: Ratio, max_regression: float) -> Change:
    layers = _layer_changes(old, new)
    layers.sort(key=lambda layer: layer.change_ms, reverse=ratio.value >= 1)
    medians = old.timing.latency.median_ms, new.timing.latency.median_ms
    verdict, differences = verdict_of(ratio, max_regression), _differences(_setup(old), _setup(new))
    return Change(new.model, new.threads, *medians, ratio, verdict, differences, layers, new.host)


def _setup(result: Result) -> dict[str, Any]:
    operators = Counter(row.operator for row in result.profile.layers if row.index is not None)
    return {
        "model": result.model,
        "file": result.digest[:12],
        "inputs": result.inputs,
        "backend": result.timing.backend,
        "level": result.timing.level,
        "fallbacks": len(result.timing.fallbacks),
        "threads": result.threads,
        "precision": "fp32",  # which older files do not state
        **result.options,
        "layers": operators.total(),
    }


def _differences(old: dict[str, Any], new: dict[str, Any]) -> dict[str, tuple[str, str]]:
    texts = {key: (str(old.get(key, "-")), str(new.get(key, "-"))) for key in old | new}
    return {key: (before, after) for key, (before, after) in texts.items() if before != after}


def _layer_changes(old: Result, new: Result) -> list[LayerChange]:
    """Converters rename and renumber layers, so shapes and order serve where names do not."""
    keys: list[Callable[[LayerTime], Hashable]] = [
        lambda row: (row.operator, row.name, str(row.outputs)),
        lambda row: (row.operator, str(row.inputs), str(row.outputs)),
        lambda row: (row.operator, row.name),
    ]
    pairs, removed, added = _pair(old.profile.layers, new.profile.layers, keys)
    overheads = old.profile.overhead_ms, new.profile.overhead_ms
    return [
        *(
            LayerChange(b.index, b.name, b.operator, a.time_ms, b.time_ms, a.kernel, b.kernel)
            for a, b in pairs
        ),
        *(LayerChange(None, a.name, a.operator, a.time_ms, None, a.kernel, None) for a in removed),
        *(LayerChange(b.index, b.name, b.operator, None, b.time_ms, None, b.kernel) for b in added),
        LayerChange(None, "overhead", "", *overheads, "", ""),
    ]


def _pair(
    old: Sequence[Item], new: Sequence[Item], keys: Sequence[Callable[[Item], Hashable]]
) -> tuple[list[tuple[Item, Item]], list[Item], list[Item]]:
    """Pairs items in order by each key in turn. Also gives the old and new items left over."""
    pairs, old, new = [], list(old), list(new)
    for key in keys:
        waiting: dict[Hashable, deque[Item]] = defaultdict(deque)
        for item in old:
            waiting[key(item)].append(item)
        unpaired = []
        for item in new:
            if candidates := waiting[key(item)]:
                pairs.append((candidates.popleft(), item))
            else:
                unpaired.append(item)
        old, new = [item for candidates in waiting.values() for item in candidates], unpaired
    return pairs, old, new
