"""Reshaping, joining, padding and slicing."""

from functools import partial

from . import Sketch, boolean, c64, case, const, f32, given, graph_case, i8, i16, i32, i64, u8

strided = partial(case, "STRIDED_SLICE")
ONE_ROW = given([0, -2, 0]), given([0, -1, 0]), [1, 1, 1]

CASES = []

for kind in (f32, i8, u8, i16, i32, i64):
    CASES += [
        case("RESHAPE", kind(2, 3, 4), [4, -1]),
        case("TRANSPOSE", kind(2, 19, 35), [0, 2, 1]),
        case("CONCATENATION", kind(2, 3, 5), kind(2, 3, 19), const(kind(2, 3, 1)), axis=-1),
        case("PAD", kind(1, 3, 4, 5), [[0, 0], [1, 2], [2, 0], [0, 3]]),
        strided(kind(5, 9, 7), [1, 8, 0], [4, 0, 7], [1, -3, 2]),
    ]

for kind in (f32, i8):
    CASES += [
        case("SQUEEZE", kind(1, 3, 1, 2)),
        case("EXPAND_DIMS", kind(3, 2), -1),
        case("REVERSE_V2", kind(2, 3, 35), [-1]),
        case("BROADCAST_TO", kind(3, 1), [2, 3, 19]),
        case("TILE", kind(2, 1, 3), [2, 3, 4]),
        case("SPACE_TO_DEPTH", kind(2, 6, 9, 2), block_size=3),
        case("DEPTH_TO_SPACE", kind(2, 3, 2, 12), block_size=2),
        case("SPACE_TO_BATCH_ND", kind(2, 5, 4, 3), [2, 3], [[1, 0], [0, 2]]),
        case("BATCH_TO_SPACE_ND", kind(12, 3, 2, 3), [2, 3], [[1, 0], [0, 2]]),
        case("PACK", *[kind(2, 5)] * 3, values_count=3, axis=-1),
        case("UNPACK", kind(2, 3, 5), num=3, axis=1),
        case("SPLIT", -1, kind(2, 3, 12), num_splits=3),
        case("SPLIT_V", kind(2, 9, 3), [2, -1, 0, 3], 1, num_splits=4),
        case("PADV2", kind(3, 4), [[1, 0], [2, 3]], const(kind())),
        case("MIRROR_PAD", kind(1, 4, 5, 3), [[0, 0], [3, 1], [2, 4], [0, 0]]),
        case("MIRROR_PAD", kind(2, 3, 2), [[2, 1], [0, 0], [1, 2]], mode="symmetric"),
        case("SLICE", kind(3, 5, 19), [1, 0, 2], [2, -1, 16]),
        case("SLICE", kind(4, 3, 7), given([2, 0, 3]), [2, 3, 4]),
        case("DYNAMIC_UPDATE_SLICE", kind(2, 6, 19), kind(2, 2, 19), given([0, 3, 0])),
    ]


def _views_of_views(g: Sketch) -> object:
    x = g.layer("TRANSPOSE", u8(4, 6, 5), [1, 0, 2])
    x = g.layer("RESHAPE", g.layer("REVERSE_V2", x, [1]), [2, 3, 20])
    return g.layer("UNPACK", g.layer("SLICE", x, [0, 1, 3], [2, 2, 9]), num=2, axis=1)


def _joined_with_itself(g: Sketch) -> object:
    x = g.layer("RELU", f32(2, 5))
    return [x, g.layer("CONCATENATION", x, g.layer("CONCATENATION", x, x), axis=0)]


CASES += [
    case("RESHAPE", boolean(2, 3), new_shape=(3, 2)),
    case("RESHAPE", c64(2, 3), [6]),
    case("RESHAPE", f32(1, 1), []),
    case("RESHAPE", f32(2, 0, 3), [0, -1]),
    case("RESHAPE", f32(2, 6), [[3, 4]], new_shape=(-1, 3)),
    case("RESHAPE", f32(2, 6), given([3, 4])),
    case("SQUEEZE", i32(1, 3, 1), squeeze_dims=(-1,)),
    case("EXPAND_DIMS", i32(), [0]),
    case("TRANSPOSE", f32(1, 3, 70, 70), [0, 2, 3, 1]),
    case("TRANSPOSE", i8(1, 70, 70, 3), [0, 3, 1, 2]),
    case("TRANSPOSE", boolean(3, 5), [-1, 0]),
    case("TRANSPOSE", f32(2, 3, 2, 2, 3, 2, 2, 3), [7, 5, 3, 1, 6, 4, 2, 0]),
    case("TRANSPOSE", f32(2, 0), [1, 0]),
    case("REVERSE_V2", i32(2, 3, 4), [0, 1]),
    case("BROADCAST_TO", i64(), [2, 1, 2, 1, 2, 1, 2, 3]),
    case("TILE", i64(2, 3), i64(values=[1, 2])),
    case("TILE", boolean(2, 3), [0, 2]),
    case("SPACE_TO_BATCH_ND", u8(1, 7, 2, zero=9), [4], [[1, 0]]),
    case("BATCH_TO_SPACE_ND", i32(4, 2, 2), [4], [[1, 2]]),
    case("CONCATENATION", f32(2, 3), f32(0, 3), f32(1, 3)),
    case("CONCATENATION", boolean(3), boolean(2)),
    case("CONCATENATION", f32(2, 3), axis=1),
    case("CONCATENATION", i32(), i32(), oracle=None),
    case("CONCATENATION", u8(300), u8(300, scale=0.03, zero=9), u8(9, zero=0), tolerance=0),
    case("CONCATENATION", i8(70), i8(70, scale=0.03), activation="relu", oracle=None),
    case("CONCATENATION", f32(9), f32(9), activation="relu", oracle=None),
    case("PACK", i32(), 7, i32(), values_count=3),
    case("PACK", i64(3), values_count=1, axis=1),
    case("UNPACK", i32(3), num=3),
    case("PAD", i8(2, 3, zero=-77), const(i64(values=[[1, 1], [0, 2]]))),
    case("PAD", f32(90, 3), const(i8(values=[[1, 100], [0, 2]], scale=None))),
    case("PAD", f32(2, 0), [[1, 0], [1, 1]]),
    case("PAD", f32(1, 2, 1, 2, 1, 2, 2), [[1, 0], [0, 1]] * 3 + [[1, 1]], oracle=None),
    case("PADV2", i32(3), [[2, 1]], i32()),
    case("MIRROR_PAD", i32(3), [[0, 0]]),
    case("SLICE", i64(2, 3), const(i64(values=[1, 1])), const(i64(values=[0, 2]))),
    case("SLICE", f32(4, 3), [0, 1], given([2, 2])),
    case("SLICE", boolean(4, 3), given([0, 0]), [4, 3]),
    strided(f32(4, 5), [-9, -2], [9, -9], [2, -1]),
    strided(f32(4, 5), [1, 1], [2, 2], [-1, 2], begin_mask=3, end_mask=1),
    strided(f32(4, 5, 3), [-1, 1], [0, 3], [1, 1], shrink_axis_mask=1),
    strided(f32(2, 3, 4), [0, 0, 1], [0, 0, 3], [1, 1, 1], ellipsis_mask=1, new_axis_mask=2),
    strided(f32(6, 5), [1, -3], [3, 2], [1, 1], offset=True),
    strided(boolean(4), [3], [1], [1]),
    strided(i32(4), [2], [3], [1], shrink_axis_mask=1),
    strided(f32(2, 5, 3), *ONE_ROW, begin_mask=5, end_mask=5, shrink_axis_mask=2),
    case("DYNAMIC_UPDATE_SLICE", i32(4, 5), i32(2, 3), given([9, -1])),
    case("DYNAMIC_UPDATE_SLICE", boolean(4, 5), boolean(1, 2), const(i64(values=[1, 2]))),
    case("DYNAMIC_UPDATE_SLICE", i64(3), i64(3), given([1])),
    graph_case("TRANSPOSE", "views of views", _views_of_views),
    graph_case("CONCATENATION", "joined with itself", _joined_with_itself),
]
