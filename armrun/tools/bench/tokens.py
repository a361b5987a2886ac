"""Times a language model's prefill and decode. Each is a result, which `compare` takes as usual."""

import hashlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from armrun.errors import located, require
from armrun.formats.sources import read_bytes
from armrun.graph import Array, Model
from armrun.language.decoder import layout_of
from armrun.language.model import LanguageModel
from armrun.network import Network
from armrun.tools.bench.benchmark import MIN_ROUNDS, ROUNDS, Schedule, Setup, timing_of
from armrun.tools.bench.footprint import measure_footprint
from armrun.tools.bench.layer_times import Recording, Subject, profile_in_turns
from armrun.tools.bench.machine import watch_cpu_share
from armrun.tools.bench.results import Result

TOKENS = 128


def measure_tokens(
    path: Path, model: Model, setup: Setup, notify: Callable[[Network], None]
) -> Iterator[tuple[Result, Recording]]:
    with located(model.name):
        layout = layout_of(model)
        length = layout.length
        prefill = setup.prefill or max(min(TOKENS, length - (setup.decode or length // 2)), 1)
        decode = setup.decode or max(min(TOKENS, length - prefill), 1)
        sizes = f"--prefill {prefill} and --decode {decode} need {prefill + decode} tokens"
        require(prefill + decode <= length, f"{sizes}, and the cache holds {length}")
    prompt = np.random.default_rng(setup.seed).integers(0, layout.vocabulary, prefill).tolist()
    digest = hashlib.sha256(read_bytes(path)).hexdigest()
    for threads in setup.threads:
        options = setup.options | {"threads": threads, "shapes": setup.shapes}
        entrants = setup.entrants(options)
        models = [LanguageModel(model, name, **own) for name, own in entrants]
        networks = [each._decoder.decode.network for each in models]
        for network in networks:
            notify(network)
        with located(model.name):
            footprints = [measure_footprint(path, *each, [], prompt) for each in entrants]
        watch = watch_cpu_share()
        times_ms, cpu_share = _race(models, prompt, decode, setup.schedule), watch()
        decoder = models[0]._decoder
        for phase, tokens, columns, (each, position, _) in (
            ("prefill", prefill, np.s_[:1], decoder.parts(prefill)[0]),
            ("decode", 1, np.s_[1:], (decoder.decode, prefill + decode // 2, 0)),
        ):
            parts = (np.array_split(x[:, columns], min(len(x), ROUNDS)) for x in times_ms)
            rounds = [[part.ravel().tolist() for part in own] for own in parts]
            timing, *versus = map(timing_of, networks, footprints, rounds)
            each.feed(prompt[: each.inputs["tokens"].size], position)
            subject = Subject(each.network, [*each.inputs.values()], each.bound)
            ((profile, recording),) = profile_in_turns([subject])
            stated = setup.options | each.network.options.arithmetic
            stated |= {"signature": each.network.signature, "prefill": prefill, "decode": decode}
            ran = f"{model.name} {phase}", digest, [[1, tokens]], each.network.options.threads
            result = Result(*ran, stated, timing, versus, profile, phase, tokens, None, cpu_share)
            yield result, recording


def _race(models: list[LanguageModel], prompt: list[int], count: int, schedule: Schedule) -> Array:
    """Milliseconds by model, answer and token. The models take turns, an answer at a time."""

    def answer(model: LanguageModel) -> Array:
        marks = [time.perf_counter()]
        tokens = model.generate(prompt, max_tokens=count + 1, stop=())
        marks += (time.perf_counter() for _ in tokens)
        return np.diff(marks) * 1e3

    for model in models * (1 if schedule.warmup is None else schedule.warmup):
        answer(model)
    turns: list[list[Array]] = []
    deadline = time.perf_counter() + schedule.seconds * len(models)
    while len(turns) < (schedule.runs or MIN_ROUNDS) or time.perf_counter() < deadline:
        turns.append([*map(answer, models)])
    return np.swapaxes(turns, 0, 1)
