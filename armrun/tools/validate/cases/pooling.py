"""Cases for pooling, resizing and the output stage."""

from functools import partial
from typing import Any

import numpy as np

from . import Case, case, const, f32, given, graph_case, i8, i16, i32, u8

pooling2d = partial(case, "POOLING2D", oracle=None)
output_stage = partial(case, "OUTPUT_STAGE", oracle=None, tolerance=0)
bilinear = partial(case, "RESIZE_BILINEAR")
nearest = partial(case, "RESIZE_NEAREST_NEIGHBOR")
ENDS = np.array([-(2**31), -(2**31) + 1, -6, -5, -2, -1, 0, 1, 2, 5, 6, 1000, 2**31 - 1], np.int32)
UNEVEN: dict[str, Any] = {"size": (3, 2), "stride": (2, 1), "padding": (1, 1, 0, 1)}


def pools(name: str, make: Any) -> list[Case]:
    return [
        case(name, make(1, 9, 10, 19), size=(3, 3), stride=(2, 2), padding="same"),
        case(name, make(2, 6, 7, 3), size=(2, 3), stride=(2, 1), activation="relu6"),
        case(name, make(2, 7, 6, 70), size=(7, 6)),
    ]


def resizes(make: Any) -> list[Case]:
    steps = 1 if make is u8 else None
    return [
        bilinear(make(1, 5, 7, 3), [11, 13], tolerance=steps),
        bilinear(make(2, 4, 5, 21), [9, 17], align_corners=True, tolerance=steps),
        bilinear(make(1, 9, 3, 8), [4, 12], half_pixel_centers=True, tolerance=steps),
        nearest(make(2, 4, 3, 17), [8, 6]),
        nearest(make(1, 7, 5, 3), [5, 9], align_corners=True),
        nearest(make(1, 6, 7, 1), [13, 3], half_pixel_centers=True),
    ]


def general_pools(pool: str, make: Any) -> list[Case]:
    pooled = partial(pooling2d, pool=pool)
    return [
        pooled(make(2, 8, 7, 19), **UNEVEN),
        pooled(make(1, 5, 8, 7), rounding="ceil", layout="nchw", **UNEVEN),
        pooled(make(1, 8, 7, 3), rounding="ceil", exclude_padding=True, **UNEVEN),
        pooled(make(2, 5, 6, 33), size="global"),
        pooled(make(1, 4, 4, 5), stride=(3, 5), padding=(2, 3, 0, 0), rounding="ceil"),
    ]


def unpooled(x: Any, size: tuple[int, int], padding: str) -> Case:
    """Only unpooling shows the indices: as floats they are all close to 0."""

    def draw(g: Any) -> Any:
        peaks, indices = g.layer("MaxPoolingWithArgmax2D", x, size=size, padding=padding)
        return [peaks, g.layer("MaxUnpooling2D", peaks, indices, size=size)]

    return graph_case("MaxUnpooling2D", f"{x} {size} {padding}", draw, oracle="xnnpack")


CASES = [
    unpooled(f32(2, 6, 8, 19), (2, 2), "same"),
    unpooled(f32(1, 7, 10, 3), (2, 3), "same"),
    unpooled(f32(1, 9, 7, 5), (4, 3), "valid"),
    unpooled(f32(1, 4, 5, 2, values=np.arange(40) % 3 - 5), (3, 4), "same"),
    case("MaxPoolingWithArgmax2D", f32(1, 5, 4, 33), oracle="xnnpack"),
    *(each for make in (f32, i8, u8, i16) for each in pools("MAX_POOL_2D", make)),
    *(each for make in (f32, i8, u8, i16) for each in pools("AVERAGE_POOL_2D", make)),
    *pools("L2_POOL_2D", f32),
    case("AVERAGE_POOL_2D", i16(1, 18, 17, 3), size=(16, 16), stride=(2, 1)),
    case("AVERAGE_POOL_2D", u8(1, 34, 33, 2, low=200), size=(33, 33)),
    case("MAX_POOL_2D", f32(1, 2, 3, 4), size=(5, 8), padding="same"),
    *(
        case(name, make(2, 5, 6, 4, 3), size=(3, 2, 2), stride=(2, 2, 1), padding=pad, oracle=None)
        for name in ("MaxPool3D", "AveragePool3D")
        for make, pad in ((f32, "same"), (i8, "same"), (u8, "valid"))
    ),
    *(each for pool in ("max", "average", "l2") for each in general_pools(pool, f32)),
    *(each for pool in ("max", "average") for each in general_pools(pool, partial(i8, zero=-20))),
    pooling2d(u8(1, 8, 7, 17), pool="max", out=u8(scale=0.03, zero=40), **UNEVEN),
    pooling2d(u8(1, 8, 7, 17), pool="average", out=u8(scale=0.03, zero=90), **UNEVEN),
    output_stage(given(ENDS), multiplier=2**30, shift=1, offset=10),
    output_stage(given(ENDS), multiplier=-(2**31), shift=31, offset=-3, dtype="int8"),
    output_stage(given(ENDS), const(ENDS), multiplier=2**31 - 1, shift=16, dtype="int16"),
    output_stage(i32(2, 3, 19), const(i32(19)), multiplier=1288490189, shift=2, min=9, max=200),
    output_stage(i32(2, 3, 4, 5), i32(3), multiplier=2**30, shift=3, dtype="int8", layout="nchw"),
    *(each for make in (f32, i8, u8, i16) for each in resizes(make)),
    bilinear(f32(1, 1, 4, 2), [3, 1], align_corners=True),
]
