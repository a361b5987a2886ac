"""What a benchmark measured, and the JSON document that stores it.

Users keep these documents, so every later release must read version 1. A new field needs a default,
and a change of meaning needs a new version.
"""

import dataclasses
import json
import types
import typing
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from armrun.backends.cpu.peak import Peak
from armrun.errors import Error, located, require
from armrun.tools.bench.latency import Latency, Ratio, paired_ratio, summarise

FORMAT = "armrun-bench"
VERSION = 1
MAX_FILE_BYTES = 256 << 20
MAX_NUMBER = 1e20
MIN_SAMPLE_MS = 1e-9
MIN_CPU_SHARE = 0.9


@dataclass
class Conditions:
    """What slows a board, as far as its system says. The clocks are the fastest core's."""

    governor: str | None
    clock_mhz: float | None
    limit_mhz: float | None  # which heat lowers
    temperature_c: float | None  # of the hottest sensor
    throttling: list[str]  # the signs of it


@dataclass
class Machine:
    cpu: str
    architecture: str
    system: str
    cpus: list[int]  # those that the benchmark could use
    features: list[str]
    governor: str | None
    python: str
    host: str | None = None  # as --host named it
    before: Conditions | None = None
    after: Conditions | None = None


@dataclass
class LayerTime:
    index: int | None  # None for transfers and other work at the graph's edges
    name: str
    operator: str
    inputs: list[list[int]]  # shapes, without those of constants
    outputs: list[list[int]]
    dtype: str
    backend: str = ""
    level: str = ""
    kernel: str = ""  # the main one first; empty for a layer that has no step of its own
    time_ms: float = 0.0
    multiply_adds: int = 0
    bytes_moved: int = 0
    merged_into: int | None = None
    bound: str | None = None  # "compute" or "memory"
    of_limit: float | None = None  # the least time that the bound allows, over the time taken
    block: str = ""  # of a big model


@dataclass
class Profile:
    """The layers' times and the overhead add up to the total."""

    runs: int
    total_ms: float
    overhead_ms: float
    layers: list[LayerTime]
    peak: Peak | None


@dataclass
class Timing:
    """One backend on one model, with the profiler off."""

    backend: str
    level: str
    fallbacks: list[str]
    load_ms: float
    first_run_ms: float
    memory_bytes: int | None  # the peak that loading and running add to a process
    rounds_ms: list[list[float]]
    anonymous_bytes: int | None = None  # what they leave that the system cannot reclaim

    @cached_property
    def latency(self) -> Latency:
        return summarise(self.rounds_ms)


@dataclass
class Result:
    model: str
    digest: str  # of the model's file
    inputs: list[list[int]]
    threads: int
    options: dict[str, Any]
    timing: Timing
    versus: list[Timing]
    profile: Profile
    phase: str | None = None  # of a language model: "prefill" or "decode"
    tokens: int = 0  # that one sample reads: the prompt up to the first new token, or one
    host: str | None = None
    cpu_share: float | None = None  # how much its threads ran, of the time that they were ready to

    @property
    def warnings(self) -> list[str]:
        is_busy = self.cpu_share is not None and self.cpu_share < MIN_CPU_SHARE
        return [f"the process got only {self.cpu_share:.0%} of its cores"] if is_busy else []

    def tokens_per_s(self, timing: Timing) -> float:
        return self.tokens * 1e3 / float(np.median([*map(np.mean, timing.rounds_ms)]))

    def speedup(self, other: Timing) -> Ratio:
        return paired_ratio(other.rounds_ms, self.timing.rounds_ms)


@dataclass
class Benchmark:
    armrun: str
    date: str
    machine: Machine
    results: list[Result]
    hosts: list[Machine] | None = None  # each board that --host named; `machine` is the first

    @property
    def machines(self) -> list[Machine]:
        return self.hosts or [self.machine]


def to_document(benchmark: Benchmark) -> dict[str, Any]:
    """Adds figures that follow from the samples, for the convenience of other programs."""
    document = {"format": FORMAT, "version": VERSION, **dataclasses.asdict(benchmark)}
    for result, stored in zip(benchmark.results, document["results"]):
        stored["timing"]["latency"] = dataclasses.asdict(result.timing.latency)
        if result.phase:
            stored["tokens_per_s"] = result.tokens_per_s(result.timing)
        for other, entry in zip(result.versus, stored["versus"]):
            entry["latency"] = dataclasses.asdict(other.latency)
            entry["speedup"] = dataclasses.asdict(result.speedup(other))
    return document


def read_benchmark(path: Path) -> Benchmark:
    hint = "it is not a benchmark result; make one with `armrun bench MODEL --json > FILE`"
    with located(path), path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
        require(len(content) <= MAX_FILE_BYTES, f"it is past {MAX_FILE_BYTES >> 20} MiB, the limit")
        try:
            document = json.loads(content)
        except (ValueError, RecursionError):
            raise Error(hint) from None
        require(isinstance(document, dict) and document.get("format") == FORMAT, hint)
        version = typed(int, document.get("version"), "version")
        problem = f"it has format version {version}, and this armrun reads up to {VERSION}"
        require(version <= VERSION, f"{problem}; upgrade armrun")
        benchmark: Benchmark = typed(Benchmark, document, "")
        require(benchmark.results, "it has no results")
        for result in benchmark.results:
            rounds = result.timing.rounds_ms
            shortest = min((min(samples, default=0) for samples in rounds), default=0)
            require(shortest >= MIN_SAMPLE_MS, f"{result.model!r} has missing or zero samples")
        return benchmark


_field_types = cache(typing.get_type_hints)


def typed(kind: Any, value: Any, place: str = "") -> Any:
    """A JSON value as the type that a field is annotated with. Unknown keys are passed over."""
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        return None if value is None else typed(inner[0], value, place)
    if origin in (list, tuple, Sequence) and isinstance(value, list):
        items = [typed(inner[0], item, f"{place}[{i}]") for i, item in enumerate(value)]
        return tuple(items) if origin is tuple else items
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        hints = _field_types(kind)
        fields = dataclasses.fields(kind)
        names = [x.name for x in fields if x.name in value or x.default is dataclasses.MISSING]
        return kind(**{n: typed(hints[n], value.get(n), f"{place}.{n}") for n in names})
    if (origin or kind) in (str, dict) and isinstance(value, origin or kind):
        return value
    if kind in (int, float) and type(value) in (int, kind) and abs(value) < MAX_NUMBER:
        return kind(value)
    raise Error(f"the benchmark result is damaged: {place.lstrip('.')} is missing or wrong")
