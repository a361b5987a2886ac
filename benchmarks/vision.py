"""Times the image layers beside OpenCV, on one thread and 1920x1080 pictures.

    python benchmarks/vision.py [--isa ISA] [PATTERN]

The two take turns, and each figure is the least of its times. Both make new arrays for their
results, which must agree. It exits with 1 if the frame or the filters miss their target.
"""

import argparse
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import armrun

HEIGHT, WIDTH = 1080, 1920
TARGETS = {"frame": 2.0, "filter": 1.0}
REPLICATE = {"borderType": cv2.BORDER_REPLICATE}
TO_TENSOR = """{type: color_convert, inputs: [x0, x1], format: nv12}, {type: scale, size: 224},
    {type: convert_depth, dtype: float32}, {type: sub, b: 127.5}, {type: mul, b: 0.007843137}"""


@dataclass
class Job:
    group: str
    name: str
    layers: str
    inputs: list[np.ndarray]
    peer: Callable[[], Any]
    tolerance: float = 0


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(len(shape)).integers(16, 236, shape, np.uint8)


def filters(x: np.ndarray, kind: str) -> Iterator[Job]:
    def job(name: str, layer: str, function: Any, *given: Any, **options: Any) -> Job:
        peer = partial(function, x, *given, **options)
        return Job("filter", f"{name}, {kind}", f"{{type: {layer}}}", [x], peer, 1)

    for n in (3, 5):
        size, ones, side = f"size: {n}", np.ones((n, n), np.uint8), f"{n}x{n}"
        mean, across = f"{size}, rounding: nearest", f"{size}, direction: x"
        weights = np.random.default_rng(n).integers(-4, 9, (n, n))
        custom = f"custom_convolution, matrix: {weights.tolist()}, rounding: nearest"
        scaled = np.float32(weights / abs(weights.sum()))
        yield job(f"box {side}", f"box_filter, {mean}", cv2.blur, (n, n), **REPLICATE)
        gaussian = f"gaussian_filter, {mean}"
        yield job(f"Gaussian {side}", gaussian, cv2.GaussianBlur, (n, n), 0, **REPLICATE)
        yield job(f"median {side}", f"median_filter, {size}", cv2.medianBlur, n)
        yield job(f"erode {side}", f"erode, {size}", cv2.erode, ones, **REPLICATE)
        yield job(f"dilate {side}", f"dilate, {size}", cv2.dilate, ones, **REPLICATE)
        sobel = partial(cv2.Sobel, ksize=n, **REPLICATE)
        yield job(f"Sobel {side}", f"sobel, {across}", sobel, cv2.CV_16S, 1, 0)
        yield job(f"custom {side}", custom, cv2.filter2D, -1, scaled, **REPLICATE)
    yield job("Scharr", "scharr, direction: x", cv2.Scharr, cv2.CV_16S, 1, 0, **REPLICATE)


def others(frame: np.ndarray, planes: list[np.ndarray]) -> Iterator[Job]:
    gray, rgb, other = noise(HEIGHT, WIDTH), noise(HEIGHT, WIDTH, 3), noise(HEIGHT, WIDTH)[::-1]
    other, table = other.copy(), noise(256)
    dx, dy = (cv2.Sobel(gray, cv2.CV_16S, *order) for order in ((1, 0), (0, 1)))
    floats = np.float32(dx), np.float32(dy)
    turn = np.float32([[0.98, 0.17, -70], [-0.17, 0.98, 170]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warp = f"warp_affine, matrix: {turn.tolist()}"

    def job(name: str, layer: str, inputs: list[Any], peer: Any, tolerance: int = 1) -> Job:
        names = ", ".join(f"x{at}" for at in range(len(inputs)))
        return Job("other", name, f"{{type: {layer}, inputs: [{names}]}}", inputs, peer, tolerance)

    to_rgb = partial(cv2.cvtColor, frame, cv2.COLOR_YUV2RGB_NV12)
    yield job("NV12 to RGB", "color_convert, format: nv12", planes, to_rgb)
    to_gray = partial(cv2.cvtColor, rgb, cv2.COLOR_RGB2GRAY)
    yield job("RGB to grey", "color_convert, format: rgb888, to: gray", [rgb], to_gray)
    three = [gray, other, gray]
    yield job("combine RGB", "channel_combine, format: rgb888", three, partial(cv2.merge, three))
    for how, code in (("bilinear", cv2.INTER_LINEAR), ("area", cv2.INTER_AREA)):
        for height, width in ((224, 224), (720, 1280)):
            scale = f"scale, size: [{height}, {width}], interpolation: {how}"
            peer = partial(cv2.resize, rgb, (width, height), interpolation=code)
            yield job(f"{how} to {width}x{height}, RGB", scale, [rgb], peer)
    for kind, x in (("grey", gray), ("RGB", rgb)):
        peer = partial(cv2.warpAffine, x, turn, (WIDTH, HEIGHT), flags=flags)
        yield job(f"affine warp, {kind}", warp, [x], peer, 8)
    peer = partial(cv2.threshold, gray, 99, 255, cv2.THRESH_BINARY)
    yield job("threshold", "threshold, threshold: 99", [gray], lambda: peer()[1])
    lookup = f"table_lookup, table: {table.tolist()}"
    yield job("table lookup", lookup, [gray], partial(cv2.LUT, gray, table))
    pair = [gray, other]
    yield job("absolute difference", "absolute_difference", pair, partial(cv2.absdiff, *pair))
    yield job("magnitude", "magnitude", [dx, dy], partial(cv2.magnitude, *floats))


def jobs() -> Iterator[Job]:
    frame = noise(HEIGHT * 3 // 2, WIDTH)
    planes = [frame[:HEIGHT], frame[HEIGHT:].reshape(HEIGHT // 2, WIDTH // 2, 2)]

    def to_tensor() -> np.ndarray:
        small = cv2.resize(cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12), (224, 224))
        return cv2.addWeighted(small, 1 / 127.5, small, 0, -1, dtype=cv2.CV_32F)

    yield Job("frame", "NV12 to a 224x224 tensor", TO_TENSOR, planes, to_tensor, 2.01 / 127.5)
    yield from filters(noise(HEIGHT, WIDTH), "grey")
    yield from filters(noise(HEIGHT, WIDTH, 3), "RGB")
    yield from others(frame, planes)


def network_for(job: Job, isa: str | None) -> armrun.Network:
    inputs = (
        f"x{at}: {{shape: {list(x.shape)}, dtype: {x.dtype}}}" for at, x in enumerate(job.inputs)
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "job.yaml")
        path.write_text(f"inputs: {{{', '.join(inputs)}}}\nlayers: [{job.layers}]\n")
        return armrun.load(path, backend="neon", threads=1, isa=isa)


def elapsed_ms(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    function()
    return 1000 * (time.perf_counter() - start)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="of the rows to run")
    parser.add_argument("--pairs", type=int, default=50)
    parser.add_argument("--isa", help="armrun's instruction set")
    given = parser.parse_args()
    cv2.setNumThreads(1)
    cv2.ocl.setUseOpenCL(False)
    ratios: dict[str, list[float]] = {}
    print(f"{'OpenCV ' + cv2.__version__:32}{'armrun ms':>10}{'OpenCV ms':>10}{'ratio':>7}")
    for job in jobs():
        if not re.search(given.pattern, f"{job.group} {job.name}"):
            continue
        own = partial(network_for(job, given.isa).run, *job.inputs)
        if (gap := np.abs(own()[0].astype(float) - job.peer()).max()) > job.tolerance:
            raise SystemExit(f"{job.name}: the results differ by {gap:g}")
        pairs = [(elapsed_ms(own), elapsed_ms(job.peer)) for _ in range(given.pairs)]
        own_ms, peer_ms = map(min, zip(*pairs))
        ratios.setdefault(job.group, []).append(peer_ms / own_ms)
        print(f"{job.name:32}{own_ms:10.3f}{peer_ms:10.3f}{peer_ms / own_ms:7.2f}", flush=True)
    means = {group: statistics.geometric_mean(each) for group, each in ratios.items()}
    print("Geometric means:", ", ".join(f"{group} {mean:.2f}" for group, mean in means.items()))
    return int(any(mean < TARGETS.get(group, 0) for group, mean in means.items()))


if __name__ == "__main__":
    raise SystemExit(main())
