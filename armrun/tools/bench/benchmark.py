"""Times a model on one or more backends, or beside its baseline, in turns."""

import hashlib
import math
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from armrun import formats
from armrun.backends import PEERS
from armrun.errors import located, require
from armrun.formats import foreign, tflite
from armrun.formats.sources import SUFFIXES, find
from armrun.graph import Array, Model, Shape
from armrun.language.decoder import is_runnable
from armrun.network import Network
from armrun.profiler import Profiler, scope
from armrun.tools.bench.comparison import gate_ratio, verdict_of
from armrun.tools.bench.footprint import Footprint, measure_footprint
from armrun.tools.bench.layer_times import Recording, Subject, profile_in_turns
from armrun.tools.bench.machine import watch_cpu_share
from armrun.tools.bench.results import Result, Timing
from armrun.tools.infer.feeding import Feed, Feeder, Reading

ROUNDS = 10
MIN_ROUNDS = 3
MAX_TURN_SECONDS = 0.5
MAX_SAMPLES = 5000  # kept from a run by the clock; more are thinned evenly
WARMUP_SECONDS = 0.2
# Another backend's idle workers spin for a while, and newly woken ones can share a core.
SETTLE_SECONDS = 0.2
GATE_TURN_SECONDS = 0.01
GATE_SAMPLES = 20  # kept from a turn
GATE_FIRST_LOOK = 16  # rounds; each later look comes after half as many again
Runners = Sequence[Callable[[], object]]
RoundsMs = list[list[float]]


@dataclass(frozen=True)
class Schedule:
    """Each backend runs until both `runs` and `seconds` are reached."""

    runs: int = 0
    seconds: float = 0.0
    warmup: int | None = None  # runs; by default, as many as fit in WARMUP_SECONDS
    max_regression: float | None = None  # of a gate, which stops before `seconds` once it knows

    def warm_up(self, run: Callable[[], object]) -> list[int]:
        return _repeat(run, *((1, WARMUP_SECONDS) if self.warmup is None else (self.warmup, 0.0)))


@dataclass(frozen=True)
class Setup:
    backends: Sequence[str]  # the one that is profiled, and then those that it races
    threads: Sequence[int | None]
    options: dict[str, Any]  # for `Network`
    shapes: Mapping[str, Shape]
    seed: int
    schedule: Schedule
    prefill: int | None = None  # tokens, for a language model
    decode: int | None = None
    cpus: Sequence[int] = ()  # to keep to
    files: Sequence[str] = ()  # of inputs, as -i names them
    reading: dict[str, Any] = field(default_factory=dict)  # for `Reading`

    def entrants(self, options: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
        """In exact mode LiteRT runs its reference kernels, which would flatter any rival.

        Every rival stays in float32.
        """
        rival = options | {"precision": "fp32"}
        peer, (first, *others) = rival | {"exact": False}, self.backends
        return [(first, options), *((name, peer if name in PEERS else rival) for name in others)]


def find_models(sources: Sequence[str]) -> list[Path]:
    """The file of each source, or the models in it if it is a folder."""
    paths = []
    for source in sources:
        if source and Path(source).is_dir():
            inside = sorted(Path(source).iterdir())
            models = [path for path in inside if path.suffix.lower() in SUFFIXES]
            held = foreign.holder_of([path.name for path in inside])
            but = f", but {held}" if held else ""
            require(models, f"{source}: the folder has no .tflite, .onnx or .yaml file{but}")
            paths += models
        else:
            paths.append(find(source))
    return paths


def measure(
    paths: Sequence[Path], setup: Setup, notify: Callable[..., None]
) -> Iterator[tuple[Result, Recording]]:
    """For each thread count, the result of one model, and then of its baseline if there is one.

    `notify` sees each network before it is timed, with any notes on its input.
    """
    with Profiler() as reading, scope("read"):
        models = [*map(formats.read_model, paths)]
    has_tokens = any(map(is_runnable, models)) and not setup.options["signature"]
    if setup.prefill or setup.decode or has_tokens:
        from armrun.tools.bench.tokens import measure_tokens  # which builds on this file

        require(not setup.files, "a language model is timed on random tokens, and takes no -i")
        require(len(paths) == 1, "--baseline needs short turns: pick a pass, as --signature decode")
        yield from measure_tokens(paths[0], models[0], setup, notify)
        return
    feeds = [_feed(model, setup) for model in models]
    digests = [hashlib.sha256(path.read_bytes()).hexdigest() for path in paths]
    for wanted in setup.threads:
        entries = [_Entry(*each, setup, wanted, notify) for each in zip(paths, models, feeds)]
        runners = [partial(net.run, *each.arrays) for each in entries for net in each.networks]
        is_threaded = entries[0].networks[0].options.threads > 1
        settle_seconds = SETTLE_SECONDS if is_threaded and len(runners) > 1 else 0.0
        watch = watch_cpu_share()
        if len(paths) == 1:
            rounds = iter(race(runners, setup.schedule, settle_seconds))
        else:
            rounds = iter(gate(runners, setup, settle_seconds))
        cpu_share = watch()
        _repeat(runners[0], 0, settle_seconds)
        profiles = profile_in_turns([Subject(each.networks[0], each.arrays) for each in entries])
        for model, digest, each, (profile, recording) in zip(models, digests, entries, profiles):
            timing, *versus = map(timing_of, each.networks, each.footprints, rounds)
            recording.scopes = [*reading.walk(), *each.loading.walk()]
            options = each.networks[0].options
            used = setup.options | options.arithmetic  # a compiled file has its own
            used |= {"files": list(setup.files)} if setup.files else {}
            ran = model.name, digest, each.shapes, options.threads, used
            yield Result(*ran, timing, versus, profile, cpu_share=cpu_share), recording


class _Entry:
    """A model, loaded and run once on each backend."""

    def __init__(
        self, path: Path, model: Model, feed: Feed, setup: Setup, threads: int | None, notify: Any
    ) -> None:
        self.arrays, self.shapes = feed.arrays, [list(array.shape) for array in feed.arrays]
        entrants = setup.entrants(setup.options | {"threads": threads, "shapes": self.shapes})
        with Profiler() as self.loading, scope("load"):
            self.networks = [Network(model, setup.backends[0], **entrants[0][1])]
        self.networks += [Network(model, backend, **own) for backend, own in entrants[1:]]
        for network in self.networks:
            network.run(*self.arrays)
            notify(network, *(feed.notes if feed.files else ()))
        self.footprints = _footprints(path, model, entrants, self.arrays)


def _footprints(
    path: Path, model: Model, entrants: list[tuple[str, dict[str, Any]]], arrays: list[Array]
) -> list[Footprint]:
    """LiteRT needs a .tflite file, and load times compare only if all backends read the same.

    A compiled file is the exception, because a short load is its purpose.
    """
    with tempfile.TemporaryDirectory() as folder:
        paths = dict.fromkeys(dict(entrants), path)
        if "litert" in paths and model.format == "onnx":
            peer = Network(model, "litert", **dict(entrants)["litert"])
            paths["litert"] = Path(folder, "model.tflite")
            paths["litert"].write_bytes(peer.model.content)
        elif "litert" in paths and (model.content is None or model.compiled or model.bundle):
            plain = Path(folder, "model.tflite")
            plain.write_bytes(model.content or tflite.write(model))
            paths = paths | {"litert": plain} if model.compiled else dict.fromkeys(paths, plain)
        with located(model.name):
            return [measure_footprint(paths[name], name, own, arrays) for name, own in entrants]


def _feed(model: Model, setup: Setup) -> Feed:
    with located(model.name):
        graph = model.entry_point(setup.options["signature"])[0]
        feeder = Feeder(model, graph, setup.shapes, Reading(**setup.reading), setup.seed)
        files, *others = feeder.plan(setup.files)
        require(not others, "one input is timed: give -i a file for each of the model's inputs")
        return feeder.read(files)


def timing_of(network: Network, footprint: Footprint, rounds_ms: RoundsMs) -> Timing:
    first, fallbacks = network.backends[0], list(map(str, network.fallbacks))
    return Timing(first.name, first.level, fallbacks, **vars(footprint), rounds_ms=rounds_ms)


def race(runners: Runners, schedule: Schedule, settle_seconds: float) -> list[RoundsMs]:
    """Each runner's latencies in milliseconds, by round. The order flips from round to round."""
    slowest_ns = max(min(schedule.warm_up(run), default=0) for run in runners)
    count = max(ROUNDS, math.ceil(schedule.seconds / MAX_TURN_SECONDS))
    if schedule.runs:
        count = min(count, schedule.runs)
    elif slowest_ns:
        count = min(count, max(MIN_ROUNDS, int(schedule.seconds * 1e9 / slowest_ns)))
    rounds: list[RoundsMs] = [[] for _ in runners]
    for number in range(count):
        runs = (schedule.runs + number) // count
        kept = max(runs, MAX_SAMPLES // count)
        for run, rounds_ms in list(zip(runners, rounds))[:: -1 if number % 2 else 1]:
            if len(runners) > 1:
                _repeat(run, 1, settle_seconds)
            samples_ns = _repeat(run, max(runs, 1), schedule.seconds / count)
            rounds_ms.append(_thinned_ms(samples_ns, kept))
    return rounds


def gate(runners: Runners, setup: Setup, settle_seconds: float) -> list[RoundsMs]:
    """As `race`, for a model and its baseline, until the interval decides or the time is up."""
    schedule = setup.schedule
    assert schedule.max_regression is not None
    # Unless it waits for a GPU, the calling thread is busy from start to end. So its CPU time is
    # the latency, less the time in which other processes had its core.
    clock = time.perf_counter_ns if "opencl" in setup.backends[0] else time.thread_time_ns
    for run in runners:
        schedule.warm_up(run)
    new: RoundsMs = []
    old: RoundsMs = []
    deadline, look = time.perf_counter() + 2 * schedule.seconds, GATE_FIRST_LOOK
    while len(new) < MIN_ROUNDS or time.perf_counter() < deadline:
        for run, rounds_ms in list(zip(runners, (new, old)))[:: -1 if len(new) % 2 else 1]:
            _repeat(run, 1, min(settle_seconds, GATE_TURN_SECONDS))
            rounds_ms.append(_thinned_ms(_repeat(run, 1, GATE_TURN_SECONDS, clock), GATE_SAMPLES))
        if len(new) == look:
            if verdict_of(gate_ratio(new, old), schedule.max_regression) != "unclear":
                break
            look += look // 2
    return [new, old]


def _thinned_ms(samples_ns: list[int], kept: int) -> list[float]:
    return [max(ns, 1) / 1e6 for ns in samples_ns[:: max(len(samples_ns) // kept, 1)]]


def _repeat(
    run: Callable[[], object], runs: int, seconds: float, clock: Callable[[], int] | None = None
) -> list[int]:
    """Latencies in nanoseconds, until both the count and the time are reached."""
    clock = clock or time.perf_counter_ns
    samples_ns: list[int] = []
    now_ns = clock()
    deadline_ns = now_ns + seconds * 1e9
    while len(samples_ns) < runs or now_ns < deadline_ns:
        start_ns = clock()
        run()
        now_ns = clock()
        samples_ns.append(now_ns - start_ns)
    return samples_ns
