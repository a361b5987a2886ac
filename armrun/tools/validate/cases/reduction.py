"""Reductions, running sums and ranking."""

from . import boolean, case, f32, given, i8, i16, i32, i64, u8

CASES = []

for name in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"):
    CASES += [
        case(name, f32(2, 3, 4, 19), [1, 2], keep_dims=True),
        case(name, f32(5, 37), -1),
        case(name, f32(2, 3, 4, 5), [0, 2, -2]),
        case(name, f32(3, 5), []),
        case(name, f32(2, 1, 2, 2, 1, 2, 3), [6, 0, 3]),
        case(name, f32(0, 3), 1),
        case(name, i32(4, 5, low=-9, high=9), [0]),
        case(name, i64(3, 2, low=-(2**30), high=2**30), 1),
    ]

for name in ("MEAN", "SUM"):
    wider = 1 if name == "MEAN" else 30
    CASES += [
        case(name, i8(2, 7, 7, 70, zero=-9), [1, 2], out=i8(scale=0.011 * wider, zero=5)),
        case(name, u8(1, 5, 4, 19), [1, 2], keep_dims=True),
        case(name, u8(9, 133, zero=100), 1, out=u8(scale=0.03 * wider, zero=7)),
        case(name, i16(3, 25, 5), 1, out=i16(scale=0.00007 * wider)),
        case(name, f32(2, 20000, low=0), 1),
        case(name, f32(1, 50, 50, 40, low=0), [1, 2]),
    ]

for name in ("REDUCE_MAX", "REDUCE_MIN"):
    CASES += [case(name, kind(3, 70, 2), axis) for kind in (i8, u8, i16) for axis in (0, [1, 2])]

for name in ("ARG_MAX", "ARG_MIN"):
    CASES += [
        case(name, f32(3, 37), -1),
        case(name, f32(2, 5, 19), [1], output_type="int32"),
        case(name, i8(3, 133, low=-4, high=4), 1, output_type="int32"),
        case(name, u8(1, 9, 9, 21), 3),
        case(name, i32(7, 3, low=0, high=2), 0),
        case(name, boolean(5, 3), 1),
    ]

for name in ("REDUCE_ANY", "REDUCE_ALL"):
    CASES += [case(name, x, 1) for x in (boolean(35, 2), boolean(2, 0))]
    CASES += [case(name, boolean(2, 1, 9), [0, 1], keep_dims=True)]

CASES += [
    case("SUM", f32(3, 0), 1),
    case("SUM", f32(), []),
    case("SUM", f32(3, 5), given([1])),
    case("REDUCE_PROD", i32(0), 0),
    case("REDUCE_MAX", i32(2, 0), 1),
    case("REDUCE_PROD", i8(5, 3, 7, scale=0.01, zero=4), 1, out=i8(scale=0.01, zero=-3)),
    case("REDUCE_PROD", i16(2, 9, scale=0.0001), 0, out=i16(scale=0.0004)),
    case("CUMSUM", f32(3, 37), -1),
    case("CUMSUM", f32(2, 5, 19), 1, exclusive=True),
    case("CUMSUM", i32(5, 3), 0, reverse=True),
    case("CUMSUM", i64(3, 5, low=0, high=2**40), 1, exclusive=True, reverse=True),
    case("TOPK_V2", f32(2, 3, 37), 5),
    case("TOPK_V2", f32(1001), 1001),
    case("TOPK_V2", i8(3, 99, low=-4, high=4), 30),
    case("TOPK_V2", u8(2, 70), 1),
    case("TOPK_V2", i32(9), 0),
    case("TOPK_V2", i64(2, 9, low=-(2**40), high=2**40), 3),
    case("TOPK_V2", i16(2, 9), 3, out=[i16(), i16(scale=None)]),
]
