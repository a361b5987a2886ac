"""Times a whole `armrun infer` process beside a minimal LiteRT script that does the same.

    python benchmarks/startup.py [--compiled] MODEL.tflite PHOTO LABELS

MODEL is a classifier with a uint8 NHWC input. The two take turns, and the figure is the median of
the pairs' ratios. It exits with 1 if that is past the target.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

TARGET, COMPILED_TARGET = 2.5, 1.5
PEER = """
import sys
import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

model, photo, labels = sys.argv[1:]
interpreter = Interpreter(model)
interpreter.allocate_tensors()
(source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
picture = Image.open(photo).convert("RGB").resize(source["shape"][2:0:-1], Image.BILINEAR)
interpreter.set_tensor(source["index"], np.asarray(picture)[None])
interpreter.invoke()
print(open(labels).read().splitlines()[interpreter.get_tensor(result["index"]).argmax()])
"""


def timed(command: list[str]) -> tuple[float, str]:
    start = time.perf_counter()
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - start, output


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("model", "photo", "labels"):
        parser.add_argument(name)
    parser.add_argument("--pairs", type=int, default=15)
    parser.add_argument("--compiled", action="store_true", help="give armrun a .armrun file")
    given = parser.parse_args()
    peer = [sys.executable, "-c", PEER, given.model, given.photo, given.labels]
    # An installed package has its bytecode, and a checkout may not. Give both a cache to fill.
    cache = tempfile.TemporaryDirectory()
    os.environ.update(PYTHONPYCACHEPREFIX=cache.name, PYTHONDONTWRITEBYTECODE="")
    armrun, model = [sys.executable, "-m", "armrun"], given.model
    if given.compiled:
        model = os.path.join(cache.name, "model.armrun")
        timed([*armrun, "compile", given.model, "-o", model])
    own = [*armrun, "infer", model, given.photo, "--labels", given.labels, "--top", "1"]
    answer = timed(peer)[1].strip()
    if answer not in timed(own)[1]:
        raise SystemExit(f"armrun does not answer {answer!r}, as LiteRT does")
    pairs = [(timed(own)[0], timed(peer)[0]) for _ in range(given.pairs)]
    cache.cleanup()
    own_ms, peer_ms = (1000 * statistics.median(times) for times in zip(*pairs))
    ratio = statistics.median(first / second for first, second in pairs)
    print(f"armrun {own_ms:.0f} ms, LiteRT script {peer_ms:.0f} ms, ratio {ratio:.2f}")
    return int(ratio > (COMPILED_TARGET if given.compiled else TARGET))


if __name__ == "__main__":
    raise SystemExit(main())
