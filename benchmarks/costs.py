"""Measures what exact mode and the profiler cost, beside a plain run of the same model.

    python benchmarks/costs.py [MODEL...]

They take turns, on one thread, and each figure is a ratio of times with its 95% interval.
"Events" is a run that records each step's times, as the layer table needs. "Spans" is a run inside
an `armrun.Profiler`, which also makes Python objects of them.
"""

import argparse
from functools import partial

import armrun
from armrun.data.random import random_inputs
from armrun.tools.bench.benchmark import Schedule, race
from armrun.tools.bench.latency import paired_ratio, summarise

MODELS = ("mobilenet_v2_int8", "resnet18_int8", "keyword_spotter_int8", "lstm_int8")


def row(model: str, seconds: float) -> list[str]:
    network, exact = (armrun.load(model, "cpu", threads=1, exact=on) for on in (False, True))
    arrays = random_inputs(network.plan().graph)

    def spans() -> None:
        with armrun.Profiler():
            network.run(*arrays)

    runners = [partial(run, *arrays) for run in (network.run, exact.run, network.profile)]
    plain, *others = race([*runners, spans], Schedule(seconds=seconds), 0)
    ratios = (paired_ratio(rounds, plain) for rounds in others)
    cells = [f"{ratio.value:.2f} ({ratio.low:.2f} to {ratio.high:.2f})" for ratio in ratios]
    return [network.model.name, f"{summarise(plain).median_ms:.3f}", *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--seconds", type=float, default=2, help="for each way to run each model")
    given = parser.parse_args()
    print("| Model | Plain, ms | Exact | Events | Spans |\n|---|--:|--:|--:|--:|")
    for model in given.models:
        print("|", " | ".join(row(model, given.seconds)), "|", flush=True)


if __name__ == "__main__":
    main()
