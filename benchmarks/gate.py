"""Counts the verdicts of `armrun bench --baseline`, on unchanged models and on heavier ones.

    python benchmarks/gate.py [--pairs 10] [--threads N]

Each built-in network gets two pointwise convolutions after its stem. In the heavier model they are
wider, by 15% of the whole model's multiply-adds, and the gate must list those two first. Each pair
is a process of its own. It exits with 1 unless nine in ten of each kind get the right answer.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import cycle, islice
from pathlib import Path

import yaml

from armrun import formats
from armrun.formats import tflite
from armrun.formats.sources import find

NETWORKS = (
    "mobilenet_v2",
    "keyword_spotter_int8",
    "resnet18",
    "mobilenet_v1_int8",
    "keyword_spotter",
)
CHANGED = ("widen", "narrow")
WIDTH, MORE_WORK = 16, 0.15
EXPECTED = {"unchanged": "pass", "heavier": "regression"}


def write(network, width, path):
    """Gives the model's multiply-adds, and those of the two layers."""
    source = yaml.safe_load(find(network.removesuffix("_int8")).read_text())
    source["layers"][1:1] = [
        {"name": name, "type": "conv2d", "filters": filters, "activation": "relu"}
        for name, filters in zip(CHANGED, (width, source["layers"][0]["filters"]))
    ]
    source |= {"quantize": "int8"} if network.endswith("_int8") else {}
    path.with_suffix(".yaml").write_text(yaml.safe_dump(source, sort_keys=False))
    model = formats.read_model(path.with_suffix(".yaml"))
    path.write_bytes(tflite.write(model))
    work = {each.name: each.operator.multiply_adds(each) for each in model.graphs[0].layers}
    return sum(work.values()), sum(work[name] for name in CHANGED)


def judge(new, old, options):
    command = [sys.executable, "-m", "armrun", "bench", new, "--baseline", old, "--json", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    if not done.stdout:
        sys.exit(done.stderr)
    (change,) = json.loads(done.stdout)["changes"]
    is_named = {layer["name"] for layer in change["layers"][:2]} == set(CHANGED)
    misnamed = " in other layers" * (change["verdict"] == "regression" and not is_named)
    return change["verdict"] + misnamed, change["ratio"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pairs", type=int, default=10, help="of each kind")
    given, options = parser.parse_known_args()
    tallies = {kind: Counter() for kind in EXPECTED}
    with tempfile.TemporaryDirectory() as folder:
        for network in islice(cycle(NETWORKS), given.pairs):
            paths = {kind: Path(folder, f"{network}_{kind}.tflite") for kind in EXPECTED}
            if not paths["heavier"].exists():
                total, own = write(network, WIDTH, paths["unchanged"])
                write(network, round(WIDTH * (1 + MORE_WORK * total / own)), paths["heavier"])
            for kind, path in paths.items():
                start = time.perf_counter()
                verdict, ratio = judge(path, paths["unchanged"], options)
                tallies[kind][verdict] += 1
                change = "{:+6.1%} ({:+.1%} to {:+.1%})".format(*(x - 1 for x in ratio.values()))
                seconds = time.perf_counter() - start
                print(f"{network:21}{kind:10}{seconds:3.0f} s {change} {verdict}", flush=True)
    for kind, tally in tallies.items():
        print(f"{kind}: {', '.join(f'{count} {name}' for name, count in tally.most_common())}")
    return int(any(tallies[kind][right] < 0.9 * given.pairs for kind, right in EXPECTED.items()))


if __name__ == "__main__":
    sys.exit(main())
