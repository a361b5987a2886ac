"""Measures how load time and memory grow with a model, beside a tenth of that model.

    python benchmarks/scaling.py

Each file is loaded in a new process, several times, and the least CPU time counts. Memory is how
far the load and one run raise the resident size, so this needs Linux. It exits with 1 if either
grows by more than the target.
"""

import argparse
import multiprocessing
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import armrun
from armrun import formats
from armrun.formats import tflite


def convolutions(layers: int) -> str:
    return f"""
inputs: {{x: {{shape: [1, 8, 8, 8]}}}}
blocks:
  residual: {{layers: [{{type: conv2d, filters: 8}}, {{type: add, inputs: [input, previous]}}]}}
layers: [{{type: residual, repeat: {layers // 2}}}]"""


def elementwise(layers: int) -> str:
    """All of these layers could be fused."""
    return f"inputs: {{x: {{shape: [64]}}}}\nlayers: [{{type: add, b: 1, repeat: {layers}}}]"


def branches(layers: int) -> str:
    """All of these results are alive at once."""
    names = [f"b{number}" for number in range(layers - 1)]
    lines = [f"- {{name: {name}, type: fully_connected, units: 4, inputs: [x]}}" for name in names]
    lines.append(f"- {{type: concatenation, axis: 1, inputs: [{', '.join(names)}]}}")
    return "\n".join(["inputs: {x: {shape: [1, 4]}}", "layers:", *lines])


def dense(megabytes: int) -> str:
    layer = f"{{type: fully_connected, units: 2500, repeat: {megabytes // 25}}}"
    return f"inputs: {{x: {{shape: [1, 2500]}}}}\nlayers: [{layer}]"


CASES = [
    (convolutions, 10_000, "layers"),
    (elementwise, 10_000, "layers"),
    (branches, 10_000, "layers"),
    (dense, 500, "MB"),
]


def resident_bytes(key: str) -> int:
    return int(re.findall(rf"{key}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) << 10


def load(path: Path) -> tuple[float, int]:
    armrun.load("output_stage", threads=1)  # imports are not counted
    before_bytes, start = resident_bytes("VmRSS"), time.process_time()
    network = armrun.load(path, backend="cpu", threads=1)
    seconds = time.process_time() - start
    network.run(*(np.zeros(tensor.shape, tensor.dtype) for tensor in network.inputs))
    return seconds, resident_bytes("VmHWM") - before_bytes


def measure(text: str, repeats: int) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as folder:
        source, path = Path(folder, "model.yaml"), Path(folder, "model.tflite")
        source.write_text(text)
        path.write_bytes(tflite.write(formats.read_model(source)))
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            return min(pool.apply(load, [path]) for _ in range(repeats))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--target", type=float, default=15, help="the most growth for ten times")
    given = parser.parse_args()
    worst = 0.0
    for make, size, unit in CASES:
        small, large = (measure(make(each), given.repeats) for each in (size // 10, size))
        time_ratio, memory_ratio = np.divide(large, small)
        worst = max(worst, time_ratio, memory_ratio)
        print(
            f"{make.__name__}, {size // 10} -> {size} {unit}: "
            f"{small[0]:.2f} -> {large[0]:.2f} s ({time_ratio:.1f}x), "
            f"{small[1] / 1e6:.0f} -> {large[1] / 1e6:.0f} MB ({memory_ratio:.1f}x)",
            flush=True,
        )
    return int(worst > given.target)


if __name__ == "__main__":
    sys.exit(main())
