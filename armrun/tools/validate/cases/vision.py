"""Cases for the image operators. All but float sums must be bit-exact with the reference."""

from functools import partial
from typing import Any

import numpy as np

from armrun.ops.vision.frames import COLOURED, FORMATS

from . import Case, Sketch, const, f32, given, i16, i32, sketch, u8, variable

case = partial(sketch.case, oracle=None, tolerance=0)
graph_case = partial(sketch.graph_case, oracle=None, tolerance=0)
image = partial(u8, scale=None)
words = partial(i16, scale=None)

CONSTANT: dict[str, Any] = {"border": "constant", "border_value": 77}
FAR = [np.nan, np.inf, -np.inf, 3e38, -1e9, -1.5, -1, -0.5, -1e-8, 0, 4, 4.5, 5, 6.25, 7, 2.5]
ENDS = np.array([-32768, -32767, -300, -1, 0, 1, 300, 32767], np.int16)
TURN = np.array([[0.9, -0.35, 3.2], [0.3, 1.1, -4.5], [0.004, -0.01, 1]], np.float32)
INSIDE = np.array([[1.31, 0.4, 2.2], [0.55, 1.3, 0.1]], np.float32)
SHARPEN = ((0, -1, 0), (-1, 5, -1), (0, -1, 0))
UNEVEN = ((3, -7, 0, 2, 11), (-20, 1, 0, 9, -4), (5, 6, 0, -13, 8))
LARGE = ((30000, -9, 12), (-32768, 700, 1), (5, 2222, -31))


def planes(name: str, size: tuple[int, int]) -> list[Any]:
    return [image(*shape) for shape in FORMATS[name].plane_shapes(size)]


def formats(name: str) -> list[Case]:
    size = (4, 150) if FORMATS[name].chroma[1] == 2 else (3, 149)
    channels = [image(*shape) for shape in FORMATS[name].channel_shapes(size)]
    return [
        case("CHANNEL_COMBINE", *channels, format=name),
        case("CHANNEL_EXTRACT", *planes(name, size), format=name),
        case("COLOR_CONVERT", *planes(name, size), format=name),
        case("COLOR_CONVERT", image(*size, 3), format="rgb888", to=name, standard="bt709"),
    ]


def converted(source: str, target: str, **options: Any) -> Case:
    return case("COLOR_CONVERT", *planes(source, (6, 70)), format=source, to=target, **options)


def frame_to_tensor(name: str, interpolation: str, g: Sketch) -> Any:
    pixels = g.layer("COLOR_CONVERT", *planes(name, (40, 200)), format=name)
    pixels = g.layer("CROP", pixels, size=(33, 171), start=(5, 11))
    return g.layer("SCALE", pixels, size=(7, 37), interpolation=interpolation)


def filters(name: str, **options: Any) -> list[Case]:
    filtered = partial(case, name, **options)
    return [filtered(image(6, 331)), filtered(image(5, 23, 3), **CONSTANT)]


def warps(**options: Any) -> list[Case]:
    far = np.array(np.meshgrid(FAR, FAR), np.float32)
    maps = f32(9, 37, low=-3, high=22), f32(9, 37, low=-3, high=13)
    return [
        case("REMAP", image(11, 20, 3), *maps, **options),
        case("REMAP", image(5, 7), given(far[0]), given(far[1]), border_value=9, **options),
        case("REMAP", image(1, 1, 2), given(far[0]), given(far[1]), **options),
        case("WARP_AFFINE", image(40, 70), const(INSIDE), size=(9, 50), **options),
        case("WARP_AFFINE", image(40, 70, 3), [[0, 1, 2], [1, 0, -1]], size=(70, 42), **options),
        case("WARP_AFFINE", image(13, 35), const(TURN[:2]), border_value=200, **options),
        case("WARP_PERSPECTIVE", image(13, 35, 4), given(TURN), size=(17, 21), **options),
    ]


GRADIENTS = [
    (words(3, 67), words(3, 67)),
    (words(700, low=-20, high=20), words(700, low=-20, high=20)),
    tuple(map(given, np.meshgrid(ENDS, ENDS))),
]


def hills(shift: float = 0) -> Any:
    """A smooth picture, with ridges and corners."""
    y, x = np.indices((37, 75)) + shift
    return given((128 + 70 * np.sin(x / 3) * np.cos(y / 4) + 50 * np.sin(x * y / 90)).astype("u1"))


PLANES = hills(), image(9, 8, low=7, high=7)
POINTS = given([[20.5, 18, 1], [60, 12.3, 2], [0, 0, 0], [np.nan, 9, 3], [10, 10, 4], [9e9, 20, 5]])
LOCAL = f32(2, 6, 5, 3), const(f32(2, 4, 9, 3, 2, 3)), f32(2, 4, 9)
ROIS = given([[1, 0, 0, 17, 13], [0, -5, 3.5, 4, 40], [1, 6, 6, 6, 2], [0, 30, 1, 3e9, 9]])
BOXES = given([[0, 0, 1, 1], [0.9, 0.13, 0.2, 0.71], [-0.3, 0.4, 0.6, 1.3]]), given([1, 0, 1])
WHOLE_PLANE = "HISTOGRAM EQUALIZE_HISTOGRAM INTEGRAL_IMAGE MIN_MAX_LOCATION NON_MAXIMA_SUPPRESSION"
WHOLE_PLANE += " GAUSSIAN_PYRAMID LAPLACIAN_PYRAMID CANNY_EDGE FAST_CORNERS HARRIS_CORNERS"
rounded_case = partial(sketch.case, oracle=None)  # its floats are summed in each backend's order

CASES = [
    *(each for name in COLOURED for each in formats(name)),
    case("CHANNEL_EXTRACT", *planes("nv21", (2, 2)), format="nv21", channel="u"),
    converted("nv12", "rgba8888", standard="bt709", range="full"),
    converted("rgba8888", "nv21", range="full"),
    converted("rgba8888", "gray"),
    converted("uyvy422", "gray"),
    converted("gray", "rgb888"),
    converted("gray", "yuyv422"),
    converted("yuyv422", "iyuv"),
    converted("nv12", "yuv444"),
    *(
        case("SCALE", image(*shape), size=size, interpolation=interpolation)
        for interpolation in ("bilinear", "nearest", "area")
        for shape, size in (((31, 150, 3), (7, 37)), ((5, 9), (13, 70)), ((40, 50, 2), (3, 1)))
    ),
    case("SCALE", image(9, 14, 4), size=(6, 19), sampling="top_left"),
    case("SCALE", image(9, 14), size=(6, 19), interpolation="nearest", sampling="top_left"),
    *(
        graph_case("SCALE", f"of {name}, {how}", partial(frame_to_tensor, name, how))
        for name, how in (("nv12", "bilinear"), ("uyvy422", "nearest"), ("iyuv", "area"))
    ),
    case("LETTERBOX", image(27, 48, 3), size=(20, 20), border_value=114),
    case("LETTERBOX", image(9, 4), size=(14, 19), interpolation="nearest"),
    case("CROP", image(9, 30, 3), size=(4, 23)),
    case("CROP", words(9, 30), size=(8, 5), start=(1, 25)),
    *warps(),
    *warps(interpolation="nearest"),
    *warps(border="replicate"),
    *filters("BOX_FILTER"),
    *filters("BOX_FILTER", size=(5, 7), rounding="nearest"),
    case("BOX_FILTER", image(2, 3, 2, low=250), size=(31, 31)),
    *filters("GAUSSIAN_FILTER"),
    case("GAUSSIAN_FILTER", image(7, 300, low=250), size=5, rounding="nearest"),
    *filters("GAUSSIAN_FILTER", size=7),
    *(each for size in (3, 5) for each in filters("MEDIAN_FILTER", size=size)),
    *filters("ERODE"),
    case("ERODE", image(1, 1), size=(5, 3)),
    *filters("DILATE"),
    case("DILATE", image(9, 70, 4), size=(7, 1)),
    *(each for size in (3, 5, 7) for each in filters("SOBEL", size=size)),
    *filters("SCHARR"),
    case("SCHARR", image(3, 15), direction="y"),
    *filters("CUSTOM_CONVOLUTION", matrix=SHARPEN),
    *filters("CUSTOM_CONVOLUTION", matrix=UNEVEN, divisor=6, dtype="int16", rounding="nearest"),
    *filters("CUSTOM_CONVOLUTION", matrix=LARGE, dtype="int16"),
    case("THRESHOLD", image(5, 67), threshold=100),
    case("THRESHOLD", given(np.arange(256, dtype=np.uint8)), threshold=-2, upper=40),
    case("THRESHOLD", words(300, low=-9, high=9), threshold=-2, upper=4, false_value=3),
    case("TABLE_LOOKUP", image(5, 67, 3), const(image(256))),
    case("TABLE_LOOKUP", image(5, 67), image(256)),
    case("ABSOLUTE_DIFFERENCE", image(5, 67), image(5, 67)),
    case("ABSOLUTE_DIFFERENCE", image(67), words(67)),
    case("ABSOLUTE_DIFFERENCE", *GRADIENTS[2]),
    case("ACCUMULATE_WEIGHTED", image(5, 67), image(5, 67), alpha=0.125),
    case("ACCUMULATE_WEIGHTED", image(5, 67), variable(image(5, 67)), alpha=float(TURN[0, 0])),
    *(case(name, image(5, 67), image(5, 67)) for name in ("BITWISE_AND", "BITWISE_OR")),
    *(case(name, words(3, 5), words(5)) for name in ("BITWISE_AND", "BITWISE_OR")),
    case("BITWISE_NOT", image(5, 67)),
    case("CONVERT_DEPTH", image(5, 67), dtype="int16", shift=8),
    case("CONVERT_DEPTH", image(67), dtype="float32"),
    case("CONVERT_DEPTH", words(67, low=-500, high=1500), dtype="uint8", shift=2),
    case("CONVERT_DEPTH", i32(67), dtype="uint8", shift=1, overflow="wrap"),
    case("CONVERT_DEPTH", given(FAR), dtype="uint16"),
    *(case("MAGNITUDE", *pair, norm=norm) for pair in GRADIENTS for norm in ("l2", "l1")),
    *(case("PHASE", *pair) for pair in GRADIENTS),
    *(case(name, x) for name in WHOLE_PLANE.split() for x in PLANES),
    *(rounded_case(name, x) for name in ("MEAN_STD_DEV", "HOG_DESCRIPTOR") for x in PLANES),
    case("HISTOGRAM", image(190, 181), bins=7, offset=100, range=201),
    case("MIN_MAX_LOCATION", words(9, 40, low=-9, high=9), max_points=20),
    case("MIN_MAX_LOCATION", given([FAR, FAR]), max_points=50),
    case("ACCUMULATE", image(5, 67), words(5, 67, low=32000)),
    case("ACCUMULATE_SQUARED", image(5, 67), words(5, 67)),
    case("ACCUMULATE_SQUARED", image(5, 67), variable(words(5, 67)), shift=1),
    *filters("DERIVATIVE"),
    *filters("NON_LINEAR_FILTER", mask="cross"),
    *filters("NON_LINEAR_FILTER", function="min", mask="disk", size=5),
    case("NON_LINEAR_FILTER", image(4, 40), mask=((0, 1, 1), (0, 0, 1), (0, 9, 0))),
    case("NON_MAXIMA_SUPPRESSION", f32(7, 35)),
    case("GAUSSIAN_PYRAMID", image(12, 70, 3), levels=3),
    case("CANNY_EDGE", image(20, 70), lower=30000, upper=60000, size=7, norm="l2"),
    case("FAST_CORNERS", image(20, 70), threshold=1, suppress=False, max_points=90),
    case("HARRIS_CORNERS", image(30, 70), min_distance=2.5, size=7, block=5, max_points=20),
    rounded_case("HOG_DESCRIPTOR", hills(), cell=3, block=9, stride=6, norm="l1", phase="signed"),
    rounded_case("HOG_DETECTOR", hills(), const(f32(73)), window=(16, 24), threshold=-9),
    case("OPTICAL_FLOW", hills(), hills(1.3), POINTS, levels=2),
    case("OPTICAL_FLOW", hills(), image(37, 75), POINTS, POINTS, window=7, iterations=5),
    case("OPTICAL_FLOW", PLANES[1], PLANES[1], [[4, 4]], window=3),
    rounded_case("BATCH_NORMALIZATION", f32(2, 3, 19), *[const(f32(19, low=0.5))] * 4),
    rounded_case("BATCH_NORMALIZATION", f32(3, 5), f32(5), f32(5, low=0)),
    rounded_case("MEAN_STD_DEV_NORMALIZATION", f32(2, 3, 37)),
    case("CHANNEL_SHUFFLE", u8(1, 3, 2, 42), groups=3),
    case("REORG", f32(1, 4, 6, 3)),
    rounded_case("LOCALLY_CONNECTED", *LOCAL, stride=(2, 1)),
    case("ROI_POOLING", f32(2, 7, 9, 19), ROIS, size=(3, 2), spatial_scale=0.5),
    rounded_case("CROP_RESIZE", f32(2, 7, 9, 3), *BOXES, size=(4, 11), extrapolation_value=3),
    rounded_case("CROP_RESIZE", f32(2, 7, 9, 1), *BOXES, size=(1, 5), interpolation="nearest"),
    case("PRIOR_BOX", f32(1, 2, 3, 1), f32(1, 8, 9, 1), min_sizes=(3,), aspect_ratios=(2,)),
    rounded_case("YOLO", f32(1, 3, 2, 24), classes=3),
]
