"""Times the image layers beside OpenCV, on one thread and 1920x1080 pictures.

    python benchmarks/vision.py --photo FILE [--photo FILE]... [--isa ISA] [PATTERN]

The two take turns, and each figure is the least of its times. Both make new arrays for their
results, which must agree. The time of statistics and detectors depends on what a picture shows, so
they run on each photo, scaled to that size. It exits with 1 if a group or a row misses its target.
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
TARGETS = {"frame": 2.0, "filter": 1.0, "other": 1.1, "analysis": 1.2}
LEAST_RATIO = 0.7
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
    gap: Callable[[list[np.ndarray], Any], float] = lambda own, peer: largest_gap(own[0], peer)


def largest_gap(own: Any, peer: Any) -> float:
    return np.abs(np.asarray(own, float) - peer).max()


def unmatched(own: list[np.ndarray], peer: Any) -> float:
    """The share of armrun's points that OpenCV lacks, or of OpenCV's that armrun lacks."""
    ours, theirs = ({*map(tuple, np.reshape(x, (-1, 2)))} for x in (own[0][: own[1], :2], peer))
    return 1 - len(ours & theirs) / max(len(ours), len(theirs), 1)


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(len(shape)).integers(16, 236, shape, np.uint8)


def one_layer(keys: str, inputs: list[Any]) -> str:
    return f"{{type: {keys}, inputs: [{', '.join(f'x{at}' for at in range(len(inputs)))}]}}"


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
    plain = partial(cv2.Sobel, ksize=1, **REPLICATE)
    yield job("derivative", "derivative, direction: x", plain, cv2.CV_16S, 1, 0)
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (5, 5))
    masked = "non_linear_filter, function: min, mask: cross, size: 5"
    yield job("minimum of a cross", masked, cv2.erode, cross, **REPLICATE)


def others(frame: np.ndarray, planes: list[np.ndarray]) -> Iterator[Job]:
    gray, rgb, other = noise(HEIGHT, WIDTH), noise(HEIGHT, WIDTH, 3), noise(HEIGHT, WIDTH)[::-1]
    other, table = other.copy(), noise(256)
    dx, dy = (cv2.Sobel(gray, cv2.CV_16S, *order) for order in ((1, 0), (0, 1)))
    floats = np.float32(dx), np.float32(dy)
    turn = np.float32([[0.98, 0.17, -70], [-0.17, 0.98, 170]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warp = f"warp_affine, matrix: {turn.tolist()}"

    def job(name: str, layer: str, inputs: list[Any], peer: Any, tolerance: int = 1) -> Job:
        return Job("other", name, one_layer(layer, inputs), inputs, peer, tolerance)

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


def statistics_of(x: np.ndarray) -> Iterator[tuple[Any, ...]]:
    counts = partial(cv2.calcHist, [x], [0], None, [256], [0, 256])
    yield "histogram", "histogram", [x], lambda: counts().ravel()
    yield "equalization", "equalize_histogram", [x], partial(cv2.equalizeHist, x)
    yield "integral", "integral_image", [x], lambda: cv2.integral(x)[1:, 1:]
    moments = partial(cv2.meanStdDev, x)
    yield (
        "mean, deviation",
        "mean_std_dev",
        [x],
        moments,
        1e-4,
        lambda a, b: largest_gap(a, np.ravel(b)),
    )
    extremes = partial(cv2.minMaxLoc, x)
    yield (
        "extremes",
        "min_max_location",
        [x],
        extremes,
        0,
        lambda a, b: largest_gap([*a[::3], *a[1][0, :2], *a[4][0, :2]], np.hstack(b)),
    )
    # OpenCV adds to floats in place, which is its only form.
    sums, zeros = np.zeros((2, *x.shape), np.float32), np.zeros(x.shape, np.int16)
    yield "accumulate", "accumulate", [x, zeros], partial(cv2.accumulate, x, sums[0])
    squares = partial(cv2.accumulateSquare, x, sums[1])
    yield (
        "accumulate squared",
        "accumulate_squared, shift: 1",
        [x, zeros],
        squares,
        0,
        lambda a, b: largest_gap(a[0], b // 2),
    )


def pyramids_of(x: np.ndarray) -> Iterator[tuple[Any, ...]]:
    """OpenCV keeps the even rows and columns, which are armrun's of the picture turned round."""
    turned = x[::-1, ::-1].copy()

    def gaussian() -> list[np.ndarray]:
        levels = [turned]
        for _ in range(3):
            levels.append(cv2.pyrDown(levels[-1], **REPLICATE))
        return levels

    def laplacian() -> list[np.ndarray]:
        blur = partial(cv2.GaussianBlur, ksize=(5, 5), sigmaX=0, **REPLICATE)
        return [cv2.subtract(each, blur(each), dtype=cv2.CV_16S) for each in gaussian()]

    def gap(own: list[np.ndarray], peer: list[np.ndarray]) -> float:
        return max(largest_gap(a[::-1, ::-1], b) for a, b in zip(own, peer))

    yield "Gaussian pyramid", "gaussian_pyramid, levels: 4", [x], gaussian, 3, gap
    yield "Laplacian pyramid", "laplacian_pyramid, levels: 4", [x], laplacian, 3, gap


def detectors_of(x: np.ndarray) -> Iterator[tuple[Any, ...]]:
    """Ties are broken differently, so a tolerance here is a share of the pixels or the points."""
    canny = partial(cv2.Canny, x, 50, 150)
    yield (
        "Canny",
        "canny_edge, lower: 50, upper: 150",
        [x],
        canny,
        0.02,
        lambda a, b: np.mean(a[0] != b),
    )
    fast = partial(cv2.FastFeatureDetector_create(20).detect, x)
    layer = "fast_corners, threshold: 20, max_points: 20000"
    yield "FAST", layer, [x], fast, 0.5, lambda a, b: unmatched(a, cv2.KeyPoint_convert(b))
    harris = partial(cv2.goodFeaturesToTrack, x, 500, 0.01, 8, useHarrisDetector=True)
    least = 0.01 * cv2.cornerHarris(x, 3, 3, 0.04).max()
    layer = f"harris_corners, threshold: {least:e}, min_distance: 8, max_points: 500"
    yield "Harris", layer, [x], harris, 0.05, unmatched
    points, moved = harris()[:, 0], np.roll(x, (5, -7), (0, 1))
    flow = partial(cv2.calcOpticalFlowPyrLK, x, moved, points, None)
    yield (
        "optical flow",
        "optical_flow",
        [x, moved, points],
        flow,
        0.01,
        lambda a, b: np.median(abs(a[0] - b[0])),
    )


def analyses(path: Path) -> Iterator[Job]:
    photo = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    if photo is None:
        raise SystemExit(f"{path}: it is no picture that OpenCV reads")
    x = cv2.resize(photo, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
    for name, layer, inputs, *rest in (*statistics_of(x), *pyramids_of(x), *detectors_of(x)):
        yield Job("analysis", f"{name}, {path.stem}", one_layer(layer, inputs), inputs, *rest)


def jobs(photos: list[Path]) -> Iterator[Job]:
    frame = noise(HEIGHT * 3 // 2, WIDTH)
    planes = [frame[:HEIGHT], frame[HEIGHT:].reshape(HEIGHT // 2, WIDTH // 2, 2)]

    def to_tensor() -> np.ndarray:
        small = cv2.resize(cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12), (224, 224))
        return cv2.addWeighted(small, 1 / 127.5, small, 0, -1, dtype=cv2.CV_32F)

    yield Job("frame", "NV12 to a 224x224 tensor", TO_TENSOR, planes, to_tensor, 2.01 / 127.5)
    yield from filters(noise(HEIGHT, WIDTH), "grey")
    yield from filters(noise(HEIGHT, WIDTH, 3), "RGB")
    yield from others(frame, planes)
    for path in photos:
        yield from analyses(path)


def network_for(job: Job, isa: str | None) -> armrun.Network:
    inputs = (
        f"x{at}: {{shape: {list(x.shape)}, dtype: {x.dtype}}}" for at, x in enumerate(job.inputs)
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "job.yaml")
        path.write_text(f"inputs: {{{', '.join(inputs)}}}\nlayers: [{job.layers}]\n")
        return armrun.load(path, backend="neon", threads=1, isa=isa)


def elapsed_ms(function: Callable[[], Any], clock: Callable[[], float]) -> float:
    start = clock()
    function()
    return 1000 * (clock() - start)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="of the rows to run")
    parser.add_argument("--pairs", type=int, default=50)
    parser.add_argument("--isa", help="armrun's instruction set")
    parser.add_argument("--photo", type=Path, action="append", required=True)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not idle")
    given = parser.parse_args()
    timed = partial(elapsed_ms, clock=time.thread_time if given.cpu_time else time.perf_counter)
    cv2.setNumThreads(1)
    cv2.ocl.setUseOpenCL(False)
    ratios: dict[str, list[float]] = {}
    print(f"{'OpenCV ' + cv2.__version__:32}{'armrun ms':>10}{'OpenCV ms':>10}{'ratio':>7}")
    for job in jobs(given.photo):
        if not re.search(given.pattern, f"{job.group} {job.name}"):
            continue
        own = partial(network_for(job, given.isa).run, *job.inputs)
        if (gap := job.gap(own(), job.peer())) > job.tolerance:
            raise SystemExit(f"{job.name}: the results differ by {gap:g}")
        pairs = [(timed(own), timed(job.peer)) for _ in range(given.pairs)]
        own_ms, peer_ms = map(min, zip(*pairs))
        ratios.setdefault(job.group, []).append(peer_ms / own_ms)
        print(f"{job.name:32}{own_ms:10.3f}{peer_ms:10.3f}{peer_ms / own_ms:7.2f}", flush=True)
    means = {group: statistics.geometric_mean(each) for group, each in ratios.items()}
    print("Geometric means:", ", ".join(f"{group} {mean:.2f}" for group, mean in means.items()))
    least = min(map(min, ratios.values()))
    print(f"Least ratio: {least:.2f}")
    return int(least < LEAST_RATIO or any(mean < TARGETS[group] for group, mean in means.items()))


if __name__ == "__main__":
    raise SystemExit(main())
