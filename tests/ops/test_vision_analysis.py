"""Statistics, pyramids and detectors against OpenCV, within the tolerances of docs/vision.md."""

import numpy as np
import pytest
from sketches import model_of

from armrun import Network
from armrun.tools.validate.cases import given

cv2 = pytest.importorskip("cv2")
each = pytest.mark.parametrize
REPLICATE = {"borderType": cv2.BORDER_REPLICATE}
NOISE = np.random.default_rng(0).integers(0, 256, (45, 134), np.uint8)


@pytest.fixture(params=["ref", "neon"])
def run(request):
    def run(name, *arrays, **options):
        model, inputs = model_of(lambda g: g.layer(name, *map(given, arrays), **options))
        outputs = Network(model, request.param).run(*inputs)
        return outputs if len(outputs) > 1 else outputs[0]

    return run


@pytest.fixture
def photo(shared):
    return cv2.imread(str(shared / "inputs/parrot.jpg"), cv2.IMREAD_GRAYSCALE)[90:391, 200:480]


def gap(own, peer):
    assert np.shape(own) == np.shape(peer)
    return np.abs(np.asarray(own, float) - peer).max()


def places(rows):
    return {(x, y) for x, y, *_ in np.asarray(rows).tolist()}


@each(("bins", "offset", "span"), [(256, 0, 256), (7, 100, 90), (16, 200, 128), (200, 3, 50)])
def test_histogram(run, bins, offset, span):
    peer = cv2.calcHist([NOISE], [0], None, [bins], [offset, offset + span]).ravel()
    assert gap(run("HISTOGRAM", NOISE, bins=bins, offset=offset, range=span), peer) == 0


def test_statistics(run, photo):
    nearly_flat = np.full((40, 50), 255, np.uint8)
    nearly_flat[3, 4] = 254
    for x in (photo, NOISE // 9 + 30, nearly_flat, nearly_flat[:1], NOISE[:1, :1]):
        assert gap(run("EQUALIZE_HISTOGRAM", x), cv2.equalizeHist(x)) == 0
        assert gap(run("INTEGRAL_IMAGE", x), cv2.integral(x)[1:, 1:]) == 0
        assert run("MEAN_STD_DEV", x) == pytest.approx(np.ravel(cv2.meanStdDev(x)), rel=1e-6)


@each("dtype", [np.uint8, np.int16, np.float32])
def test_extremes(run, dtype):
    x = NOISE.astype(dtype)
    low, lows, low_count, high, highs, high_count = run("MIN_MAX_LOCATION", x, max_points=99)
    assert (low, high, tuple(lows[0, :2]), tuple(highs[0, :2])) == cv2.minMaxLoc(x)
    for value, rows, count in ((low, lows, low_count), (high, highs, high_count)):
        assert gap(rows[:count, :2], cv2.findNonZero(np.uint8(x == value)).reshape(-1, 2)) == 0
        assert count > 1 and not rows[count:].any()


def test_accumulation(run):
    old = np.random.default_rng(1).integers(-32768, 32768, NOISE.shape, np.int16)
    peer = cv2.accumulate(NOISE, np.float32(old))
    assert gap(run("ACCUMULATE", NOISE, old), peer.clip(max=32767)) == 0
    for shift in range(16):
        peer = old + cv2.accumulateSquare(NOISE, np.zeros(NOISE.shape)) // 2**shift
        assert gap(run("ACCUMULATE_SQUARED", NOISE, old, shift=shift), peer.clip(max=32767)) == 0


def test_derivative(run):
    peer = [cv2.Sobel(NOISE, cv2.CV_16S, *way, ksize=1, **REPLICATE) for way in ((1, 0), (0, 1))]
    assert gap(run("DERIVATIVE", NOISE), peer) == 0


@each("size", [3, 5])
@each("name", ["box", "cross", "disk", "other"])
def test_non_linear_filter(run, name, size):
    mask = cv2.getStructuringElement(cv2.MORPH_CROSS if name == "cross" else 0, (size, size))
    if name == "disk" and size == 5:
        mask[::4, ::4] = 0
    if name == "other":
        mask = 255 * np.tri(size, k=-1, dtype=np.uint8)[::-1].copy()
    options = {"size": size, "mask": tuple(map(tuple, mask.tolist())) if name == "other" else name}
    for function, peer in (("min", cv2.erode), ("max", cv2.dilate)):
        own = run("NON_LINEAR_FILTER", NOISE, function=function, **options)
        assert gap(own, peer(NOISE, mask, **REPLICATE)) == 0
    cells = np.eye(size * size, dtype=np.uint8)[mask.ravel() > 0].reshape(-1, size, size)
    ranked = np.sort([cv2.dilate(NOISE, cell, **REPLICATE) for cell in cells], 0)
    median = cv2.medianBlur(NOISE, size) if name == "box" else ranked[len(cells) // 2]
    assert gap(run("NON_LINEAR_FILTER", NOISE, **options), median) == 0


def test_suppression(run):
    x = np.random.default_rng(2).random(NOISE.shape, np.float32)
    assert gap(run("NON_MAXIMA_SUPPRESSION", x), x * (x == cv2.dilate(x, None))) == 0
    plateau = np.pad(np.full((2, 2), 9, np.uint8), 1)
    assert np.argwhere(run("NON_MAXIMA_SUPPRESSION", plateau)).tolist() == [[2, 2]]


@each("shape", [(45, 134), (32, 33, 3)])
def test_pyramids(run, shape):
    x = np.resize(NOISE, shape)
    levels, details = (run(name, x, levels=7) for name in ("GAUSSIAN_PYRAMID", "LAPLACIAN_PYRAMID"))
    assert gap(levels[0], x) == 0
    for level, smaller, detail in zip(levels, levels[1:], details):
        assert gap(smaller, cv2.pyrDown(level[::-1, ::-1].copy(), **REPLICATE)[::-1, ::-1]) <= 1
        assert gap(detail, np.int16(level) - cv2.GaussianBlur(level, (5, 5), 0, **REPLICATE)) <= 1


@each(("size", "norm", "lower"), [(3, "l1", 60), (3, "l2", 40), (5, "l2", 700), (7, "l1", 12000)])
def test_canny(run, photo, size, norm, lower):
    own = run("CANNY_EDGE", photo, lower=lower, upper=3 * lower, size=size, norm=norm)
    peer = cv2.Canny(photo, lower, 3 * lower, apertureSize=size, L2gradient=norm == "l2")
    assert set(np.unique(own)) == {0, 255} and np.mean(own != peer) < 0.02
    assert np.mean(peer[own > 0] > 0) > 0.97 and np.mean(own[peer > 0] > 0) > 0.85


def test_a_weak_edge_counts_only_if_it_leads_to_a_strong_one(run):
    x = np.zeros((300, 12), np.uint8)
    x[:, 5], x[:, 6:] = 10, 20
    assert not run("CANNY_EDGE", x).any()
    x[-10:] = np.arange(11, 21)[:, None] * (x[-10:] // 10)
    assert run("CANNY_EDGE", x)[:, 5].all()


@each("threshold", [1, 20, 60])
def test_fast(run, photo, threshold):
    every, peaks = (cv2.FastFeatureDetector_create(threshold, on).detect(photo) for on in (0, 1))
    rows, count = run("FAST_CORNERS", photo, threshold=threshold, suppress=False, max_points=50000)
    assert count == len(every) and places(rows[:count]) == {each.pt for each in every}
    rows, count = run("FAST_CORNERS", photo, threshold=threshold, max_points=50000)
    inner = [p for p in peaks if 3 < p.pt[0] < photo.shape[1] - 4 and 3 < p.pt[1] < len(photo) - 4]
    assert {(*p.pt, p.response) for p in inner} <= set(map(tuple, rows[:count].tolist()))
    assert count < 1.5 * len(peaks)
    order = [(-strength, y, x) for x, y, strength in rows[:count].tolist()]
    assert order == sorted(order) and not rows[count:].any()
    few, count = run("FAST_CORNERS", photo, threshold=threshold, max_points=9)
    assert count == 9 and gap(few, rows[:9]) == 0


@each(("size", "block"), [(3, 3), (5, 7), (7, 5)])
def test_harris(run, photo, size, block):
    x = np.pad(photo, 30, "linear_ramp")  # so that no corner is near the border
    response = cv2.cornerHarris(x, block, size, 0.05)
    options = {"size": size, "block": block, "sensitivity": 0.05, "min_distance": 6}
    rows, count = run("HARRIS_CORNERS", x, threshold=0.02 * float(response.max()), **options)
    xs, ys, strengths = rows[:count].T
    assert gap(strengths, response[np.intp(ys), np.intp(xs)]) < 1e-5 * response.max()
    options = {"blockSize": block, "gradientSize": size, "useHarrisDetector": True, "k": 0.05}
    peer = cv2.goodFeaturesToTrack(x, 1000, 0.02, 6, mask=None, **options)
    assert count > 30 and gap(rows[:count, :2], peer.reshape(-1, 2)) == 0


def hog_by_loops(x, norm, is_signed):
    """Cells of 4, blocks of 8 and 6 bins."""
    dx, dy = (cv2.Sobel(x, cv2.CV_32F, *way, ksize=1, **REPLICATE) for way in ((1, 0), (0, 1)))
    lengths, angles = cv2.cartToPolar(dx, dy, angleInDegrees=True)
    angles = np.round(angles, 1)  # OpenCV's are approximate, and 45 must not become 44
    steps = np.rint(angles * 256 / 360) % 256 / 255 if is_signed else np.floor(angles) % 180 / 180
    cells = np.zeros((len(x) // 4, x.shape[1] // 4, 6))
    for row, column in np.ndindex(4 * cells.shape[0], 4 * cells.shape[1]):
        low, share = divmod(steps[row, column] * 6 + 0.5, 1)
        votes = round(lengths[row, column]) * np.array([1 - share, share])
        cells[row // 4, column // 4, [int(low) % 6, int(low + 1) % 6]] += votes
    blocks = np.zeros((cells.shape[0] - 1, cells.shape[1] - 1, 24))
    for row, column in np.ndindex(blocks.shape[:2]):
        block = cells[row : row + 2, column : column + 2].ravel()
        block = block / (np.sqrt(block.sum() if norm == "l1" else block @ block) + 2.4)
        if norm == "l2hys":
            block = block.clip(max=0.2) / (np.sqrt(np.sum(block.clip(max=0.2) ** 2)) + 0.001)
        blocks[row, column] = block
    return blocks


@each(("norm", "phase"), [("l2hys", "unsigned"), ("l2", "signed"), ("l1", "unsigned")])
def test_hog_descriptor(run, photo, norm, phase):
    x = photo[100:130, 100:143]
    own = run("HOG_DESCRIPTOR", x, cell=4, block=8, stride=4, bins=6, norm=norm, phase=phase)
    peer = hog_by_loops(x, norm, phase == "signed")
    assert gap(own, peer) < 0.01 * max(peer.max(), 1)


def test_the_hog_detector_finds_the_window_of_its_weights(run, photo):
    wanted = run("HOG_DESCRIPTOR", photo)[5:12, 9:12].ravel()
    weights = np.float32([*wanted, -0.95 * wanted @ wanted])
    rows, count = run("HOG_DETECTOR", photo, weights, window=(64, 32))
    assert count == 1 and rows[0] == pytest.approx([72, 40, 0.05 * wanted @ wanted], rel=1e-4)


@each("shift", [(0.3, -0.45), (5, -7), (-13.6, 9.25)])
def test_flow_recovers_a_shift(run, photo, shift):
    matrix = np.c_[np.eye(2), shift]
    moved = cv2.warpAffine(photo, matrix, photo.shape[::-1], flags=cv2.INTER_LANCZOS4, borderMode=1)
    points = cv2.goodFeaturesToTrack(photo[40:-40, 40:-40], 30, 0.05, 9).reshape(-1, 2) + 40
    own, lost = run("OPTICAL_FLOW", photo, moved, points)
    assert not lost.any() and gap(own, points + shift) < 0.1
    assert gap(own, cv2.calcOpticalFlowPyrLK(photo, moved, points, None)[0].reshape(-1, 2)) < 0.05
    guessed, _ = run("OPTICAL_FLOW", photo, moved, points, np.rint(own), levels=1)
    assert gap(guessed, own) < 0.05


def test_flow_loses_points_that_are_flat_or_leave(run, photo):
    old = photo.copy()
    old[:60, :60] = 90
    points = np.float32([[150, 120, 7], [25, 25, 7], [150, 9, 7], [266, 150, 7], [np.nan, 50, 7]])
    own, lost = run("OPTICAL_FLOW", old, np.roll(old, 6, 1), points)
    assert lost.tolist() == [False] + [True] * 4 and not own[1:].any()
    assert own[0] == pytest.approx([156, 120, 7], abs=0.1)
