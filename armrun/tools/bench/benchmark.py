"""Times a model on one or more backends, which take turns."""

from __future__ import annotations

import hashlib
import math
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from armrun import formats
from armrun.backends import PEERS
from armrun.data.random import aliases, random_inputs
from armrun.errors import located, require
from armrun.formats import foreign, tflite
from armrun.formats.sources import SUFFIXES, find
from armrun.graph import Array, Model, Shape
from armrun.language.decoder import is_runnable
from armrun.network import Network
from armrun.profiler import Profiler, scope
from armrun.tools.bench.footprint import Footprint, measure_footprint
from armrun.tools.bench.layer_times import Recording, profile_network
from armrun.tools.bench.results import Result, Timing

ROUNDS = 10
MIN_ROUNDS = 3
MAX_TURN_SECONDS = 0.5
MAX_SAMPLES = 5000  # kept from a run by the clock; more are thinned evenly
WARMUP_SECONDS = 0.2
# Another backend's idle workers spin for a while, and newly woken ones can share a core.
SETTLE_SECONDS = 0.2


@dataclass(frozen=True)
class Schedule:
    """Each backend runs until both `runs` and `seconds` are reached."""

    runs: int = 0
    seconds: float = 0.0
    warmup: int | None = None  # runs; by default, as many as fit in WARMUP_SECONDS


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

    def entrants(self, options: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
        """In exact mode LiteRT runs its reference kernels, which would flatter any rival.

        Every rival stays in float32.
        """
        return [(self.backends[0], options)] + [
            (
                backend,
                options | {"precision": "fp32"} | ({"exact": False} if backend in PEERS else {}),
            )
            for backend in self.backends[1:]
        ]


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
    path: Path, setup: Setup, notify: Callable[[Network], None]
) -> Iterator[tuple[Result, Recording]]:
    """A result for each thread count. `notify` sees each network before it is timed."""
    with Profiler() as reading, scope("read"):
        model = formats.read_model(path)
    if setup.prefill or setup.decode or (is_runnable(model) and not setup.options["signature"]):
        from armrun.tools.bench.tokens import measure_tokens  # which builds on this file

        yield from measure_tokens(path, model, setup, notify)
        return
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    arrays = _inputs(model, setup)
    shapes = [list(array.shape) for array in arrays]
    for wanted_threads in setup.threads:
        options: dict[str, Any] = setup.options | {"threads": wanted_threads, "shapes": shapes}
        entrants = setup.entrants(options)
        with Profiler() as loading, scope("load"):
            ours = Network(model, setup.backends[0], **options)
        networks = [ours, *(Network(model, backend, **own) for backend, own in entrants[1:])]
        for network in networks:
            network.run(*arrays)
            notify(network)
        footprints = _footprints(path, model, entrants, arrays)

        threads = ours.options.threads
        runners = [partial(network.run, *arrays) for network in networks]
        settle_seconds = SETTLE_SECONDS if threads > 1 and len(runners) > 1 else 0.0
        rounds = race(runners, setup.schedule, settle_seconds)
        timing, *versus = map(timing_of, networks, footprints, rounds)
        _repeat(runners[0], 0, settle_seconds)
        profile, recording = profile_network(ours, arrays)
        recording.scopes = [*reading.walk(), *loading.walk()]
        used = setup.options | ours.options.arithmetic  # a compiled file has its own
        yield Result(model.name, digest, shapes, threads, used, timing, versus, profile), recording


def _footprints(
    path: Path, model: Model, entrants: list[tuple[str, dict[str, Any]]], arrays: list[Array]
) -> list[Footprint]:
    """LiteRT needs a .tflite file, and load times compare only if all backends read the same.

    A compiled file is the exception, because a short load is its purpose.
    """
    with tempfile.TemporaryDirectory() as folder:
        paths = dict.fromkeys(dict(entrants), path)
        if "litert" in paths and model.format == "onnx":
            paths["litert"], peer = (
                Path(folder, "model.tflite"),
                Network(model, "litert", **dict(entrants)["litert"]),
            )
            paths["litert"].write_bytes(peer.model.content)
        elif "litert" in paths and (model.content is None or model.compiled or model.bundle):
            plain = Path(folder, "model.tflite")
            plain.write_bytes(model.content or tflite.write(model))
            paths = paths | {"litert": plain} if model.compiled else dict.fromkeys(paths, plain)
        with located(model.name):
            return [measure_footprint(paths[name], name, own, arrays) for name, own in entrants]


def _inputs(model: Model, setup: Setup) -> list[Array]:
    with located(model.name):
        graph = model.entry_point(setup.options["signature"])[0]
        own_names = {alias: tensor.name for alias, tensor in aliases(model, graph).items()}
        shapes = {own_names.get(name, name): shape for name, shape in setup.shapes.items()}
        return random_inputs(graph, setup.seed, shapes)


def timing_of(network: Network, footprint: Footprint, rounds_ms: list[list[float]]) -> Timing:
    first, fallbacks = network.backends[0], list(map(str, network.fallbacks))
    return Timing(first.name, first.level, fallbacks, **vars(footprint), rounds_ms=rounds_ms)


def race(
    runners: Sequence[Callable[[], object]], schedule: Schedule, settle_seconds: float
) -> list[list[list[float]]]:
    """Each runner's latencies in milliseconds, by round. The order flips from round to round."""
    warmup = (1, WARMUP_SECONDS) if schedule.warmup is None else (schedule.warmup, 0.0)
    slowest_ns = max(min(_repeat(run, *warmup), default=0) for run in runners)
    count = max(ROUNDS, math.ceil(schedule.seconds / MAX_TURN_SECONDS))
    if schedule.runs:
        count = min(count, schedule.runs)
    elif slowest_ns:
        count = min(count, max(MIN_ROUNDS, int(schedule.seconds * 1e9 / slowest_ns)))
    rounds: list[list[list[float]]] = [[] for _ in runners]
    for number in range(count):
        runs = (schedule.runs + number) // count
        kept = max(runs, MAX_SAMPLES // count)
        for run, rounds_ms in list(zip(runners, rounds))[:: -1 if number % 2 else 1]:
            if len(runners) > 1:
                _repeat(run, 1, settle_seconds)
            samples_ns = _repeat(run, max(runs, 1), schedule.seconds / count)
            thinned = samples_ns[:: max(len(samples_ns) // kept, 1)]
            rounds_ms.append([max(sample_ns, 1) / 1e6 for sample_ns in thinned])
    return rounds


def _repeat(run: Callable[[], object], runs: int, seconds: float) -> list[int]:
    """Latencies in nanoseconds, until both the count and the time are reached."""
    clock = time.perf_counter_ns
    samples_ns: list[int] = []
    now_ns = clock()
    deadline_ns = now_ns + seconds * 1e9
    while len(samples_ns) < runs or now_ns < deadline_ns:
        start_ns = clock()
        run()
        now_ns = clock()
        samples_ns.append(now_ns - start_ns)
    return samples_ns
