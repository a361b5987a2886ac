"""The image layers against OpenCV, within the tolerances of docs/vision.md."""

import numpy as np
import pytest
from sketches import model_of

from armrun import Network
from armrun.tools.validate.cases import given

cv2 = pytest.importorskip("cv2")
each = pytest.mark.parametrize

SIZE = HEIGHT, WIDTH = 46, 134
BORDERS = {"replicate": cv2.BORDER_REPLICATE, "constant": cv2.BORDER_CONSTANT}
TURN = np.array([[0.9, -0.35, 3.2], [0.3, 1.1, -14.5], [0.001, -0.002, 1]], np.float32)


def noise(*shape, low=0, high=256, dtype=np.uint8):
    return np.random.default_rng([*shape, high]).integers(low, high, shape, dtype)


GRAY, RGB = noise(*SIZE), noise(*SIZE, 3)
OTHER = RGB[..., 1].copy()


@pytest.fixture(params=["ref", "neon"])
def run(request):
    def run(name, *arrays, **options):
        model, inputs = model_of(lambda g: g.layer(name, *map(given, arrays), **options))
        outputs = Network(model, request.param).run(*inputs)
        return outputs if len(outputs) > 1 else outputs[0]

    return run


def gap(own, peer):
    assert np.shape(own) == np.shape(peer)
    return np.abs(np.asarray(own, float) - peer).max()


def joined(planes):
    """A planar frame as OpenCV holds it."""
    return np.concatenate([plane.ravel() for plane in planes]).reshape(-1, WIDTH)


@each(("name", "channels"), [("rgb888", 3), ("rgba8888", 4)])
def test_combine_and_extract(run, name, channels):
    pixels = noise(*SIZE, channels)
    assert gap(run("CHANNEL_COMBINE", *cv2.split(pixels), format=name), pixels) == 0
    assert gap(run("CHANNEL_EXTRACT", pixels, format=name), cv2.split(pixels)) == 0


@each(
    ("name", "code"),
    [
        ("nv12", "NV12"),
        ("nv21", "NV21"),
        ("iyuv", "IYUV"),
        ("yuyv422", "YUYV"),
        ("uyvy422", "UYVY"),
    ],
)
def test_yuv_to_rgb(run, name, code):
    """OpenCV raises a Y below 16 to 16 first."""
    is_packed = "422" in name
    chroma = noise(2, HEIGHT if is_packed else HEIGHT // 2, WIDTH // 2)
    frame = run("CHANNEL_COMBINE", noise(*SIZE, low=16), *chroma, format=name)
    planes, whole = ([frame], frame) if is_packed else (frame, joined(frame))
    for to, word in (("rgb888", "RGB"), ("rgba8888", "RGBA")):
        peer = cv2.cvtColor(whole, getattr(cv2, f"COLOR_YUV2{word}_{code}"))
        assert gap(run("COLOR_CONVERT", *planes, format=name, to=to), peer) <= 1


def test_rgb_to_subsampled_yuv(run):
    """OpenCV takes chroma from one pixel of each four, so here the four are alike."""
    pixels = RGB[::2, ::2].repeat(2, 0).repeat(2, 1)
    planes = run("COLOR_CONVERT", pixels, format="rgb888", to="iyuv")
    assert gap(joined(planes), cv2.cvtColor(pixels, cv2.COLOR_RGB2YUV_IYUV)) <= 1


def test_full_range_and_gray(run):
    y, v, u = cv2.split(ycrcb := cv2.cvtColor(RGB, cv2.COLOR_RGB2YCrCb))
    assert (
        gap(run("COLOR_CONVERT", RGB, format="rgb888", to="yuv444", range="full"), (y, u, v)) <= 1
    )
    back = run("COLOR_CONVERT", y, u, v, format="yuv444", range="full")
    assert gap(back, cv2.cvtColor(ycrcb, cv2.COLOR_YCrCb2RGB)) <= 1
    gray = run("COLOR_CONVERT", RGB, format="rgb888", to="gray")
    assert gap(gray, cv2.cvtColor(RGB, cv2.COLOR_RGB2GRAY)) <= 1


@each(
    ("span", "black", "luma", "chroma"), [("full", 0, 1, 1), ("limited", 16, 255 / 219, 255 / 224)]
)
def test_bt709(run, span, black, luma, chroma):
    """cvtColor has no BT.709, so the standard's coefficients go through `transform`."""
    matrix = np.array([[1, 0, 1.5748], [1, -0.1873, -0.4681], [1, 1.8556, 0]])
    matrix *= [luma, chroma, chroma]
    peer = cv2.transform(RGB, np.column_stack([matrix, -matrix @ [black, 128, 128]]))
    own = run("COLOR_CONVERT", *cv2.split(RGB), format="yuv444", standard="bt709", range=span)
    assert gap(own, peer) <= 1


@each("size", [(11, 29), (23, 67), (40, 100), (71, 201)])
@each("x", [GRAY, RGB], ids=["gray", "rgb"])
def test_scale(run, x, size):
    def peer(how):
        return cv2.resize(x, size[::-1], interpolation=how)

    assert gap(run("SCALE", x, size=size), peer(cv2.INTER_LINEAR)) <= 1
    assert gap(run("SCALE", x, size=size, interpolation="area"), peer(cv2.INTER_AREA)) <= 1
    nearest = run("SCALE", x, size=size, interpolation="nearest", sampling="top_left")
    assert gap(nearest, peer(cv2.INTER_NEAREST)) == 0


def test_letterbox_and_crop(run):
    small = cv2.resize(RGB, (64, 22))
    peer = cv2.copyMakeBorder(small, 20, 21, 0, 0, cv2.BORDER_CONSTANT, value=[114] * 3)
    assert gap(run("LETTERBOX", RGB, size=(63, 64), border_value=114), peer) <= 1
    middle = cv2.getRectSubPix(RGB, (30, 20), ((WIDTH - 1) / 2, (HEIGHT - 1) / 2))
    assert gap(run("CROP", RGB, size=(20, 30)), middle) == 0


@each("border", BORDERS)
@each("x", [GRAY, RGB], ids=["gray", "rgb"])
def test_remap_and_warps(run, x, border):
    """OpenCV 4 keeps 5 fraction bits of a place, and OpenCV 5 all of them."""
    tolerance = 8 if cv2.__version__.startswith("4") else 1
    own = {"border": border, "border_value": 77}
    peer = {"borderMode": BORDERS[border], "borderValue": [77] * 3}
    maps = np.float32(np.random.default_rng(0).uniform(-3, [[[WIDTH + 3]], [[50]]], (2, 30, 51)))
    expected = cv2.remap(x, *maps, cv2.INTER_LINEAR, **peer)
    assert gap(run("REMAP", x, *maps, **own), expected) <= tolerance
    expected = cv2.remap(x, *np.floor(maps), cv2.INTER_NEAREST, **peer)
    assert gap(run("REMAP", x, *maps, interpolation="nearest", **own), expected) == 0
    peer["flags"] = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    expected = cv2.warpAffine(x, TURN[:2], (WIDTH, HEIGHT), **peer)
    assert gap(run("WARP_AFFINE", x, TURN[:2], **own), expected) <= tolerance
    expected = cv2.warpPerspective(x, TURN, (90, 60), **peer)
    assert gap(run("WARP_PERSPECTIVE", x, TURN, size=(60, 90), **own), expected) <= tolerance


@each("border", BORDERS)
@each("n", [3, 5, 7])
@each("x", [GRAY, RGB], ids=["gray", "rgb"])
def test_filters(run, x, n, border):
    edge = {"borderType": BORDERS[border]}
    nearest = {"border": border, "rounding": "nearest"}
    box = cv2.blur(x, (3, n), **edge)
    assert gap(run("BOX_FILTER", x, size=(n, 3), **nearest), box) <= 1
    assert gap(run("BOX_FILTER", x, size=(n, 3), border=border), box) <= 1
    gaussian = cv2.GaussianBlur(x, (n, n), 0, **edge)
    if n == 7:  # OpenCV's own weights are not binomial at this size
        weights = np.array([1, 6, 15, 20, 15, 6, 1]) / 64
        gaussian = cv2.sepFilter2D(x, -1, weights, weights, **edge)
    assert gap(run("GAUSSIAN_FILTER", x, size=n, **nearest), gaussian) <= (n == 7)
    for name, peer in (("ERODE", cv2.erode), ("DILATE", cv2.dilate)):
        value = 77 * (border == "constant")
        expected = peer(x, np.ones((n, 3), np.uint8), borderValue=[value] * 3, **edge)
        assert gap(run(name, x, size=(n, 3), border=border, border_value=value), expected) == 0
    gradients = [cv2.Sobel(x, cv2.CV_32F, *order, ksize=n, **edge) for order in ((1, 0), (0, 1))]
    assert gap(run("SOBEL", x, size=n, border=border), gradients) == 0
    weights = noise(3, n, low=-9, high=10, dtype=np.int64)
    options = {"matrix": tuple(map(tuple, weights.tolist())), "divisor": 7, "border": border}
    sums = cv2.filter2D(x, cv2.CV_64F, np.float64(weights), **edge)
    assert gap(run("CUSTOM_CONVOLUTION", x, dtype="int16", **options), np.trunc(sums / 7)) == 0
    rounded = cv2.filter2D(x, -1, weights / 7, **edge)
    assert gap(run("CUSTOM_CONVOLUTION", x, **options), rounded) <= 1


@each("x", [GRAY, RGB, GRAY & 3], ids=["gray", "rgb", "ties"])
def test_median_and_scharr(run, x):
    for n in (3, 5):
        assert gap(run("MEDIAN_FILTER", x, size=n), cv2.medianBlur(x, n)) == 0
    edge = {"borderType": cv2.BORDER_REPLICATE}
    gradients = [cv2.Scharr(x, cv2.CV_16S, *order, **edge) for order in ((1, 0), (0, 1))]
    assert gap(run("SCHARR", x), gradients) == 0


def test_pixels(run):
    binary = cv2.threshold(GRAY, 99, 200, cv2.THRESH_BINARY)[1]
    assert gap(run("THRESHOLD", GRAY, threshold=99, true_value=200), binary) == 0
    assert gap(run("THRESHOLD", GRAY, threshold=50, upper=99), cv2.inRange(GRAY, 50, 99)) == 0
    assert gap(run("TABLE_LOOKUP", RGB, noise(256)), cv2.LUT(RGB, noise(256))) == 0
    assert gap(run("ABSOLUTE_DIFFERENCE", GRAY, OTHER), cv2.absdiff(GRAY, OTHER)) == 0
    for word in ("and", "or", "xor"):
        expected = getattr(cv2, f"bitwise_{word}")(GRAY, OTHER)
        assert gap(run(f"BITWISE_{word.upper()}", GRAY, OTHER), expected) == 0
    assert gap(run("BITWISE_NOT", GRAY), cv2.bitwise_not(GRAY)) == 0
    mean = cv2.accumulateWeighted(GRAY, np.float32(OTHER), 0.3)
    assert gap(run("ACCUMULATE_WEIGHTED", GRAY, OTHER, alpha=0.3), mean) <= 1
    reals = GRAY * np.float32(1.5) - 60
    assert gap(run("CONVERT_DEPTH", reals, dtype="uint8"), cv2.add(reals, 0, dtype=cv2.CV_8U)) == 0


def test_magnitude_and_phase(run):
    gradients = noise(2, *SIZE, low=-4000, high=4000, dtype=np.int16)
    floats = np.float64(gradients)
    assert gap(run("MAGNITUDE", *gradients), np.rint(cv2.magnitude(*floats))) == 0
    steps = run("PHASE", *gradients) - np.rint(cv2.phase(*floats) * 128 / np.pi)
    assert np.abs((steps + 128) % 256 - 128).max() <= 1
