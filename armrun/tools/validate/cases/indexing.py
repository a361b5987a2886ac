"""Reading and writing by indices, and making tensors."""

from . import boolean, case, const, f32, given, graph_case, i8, i16, i32, i64, narrow, u8

ROWS = i32(7, low=0, high=4)
NARROW = narrow(4, 5, 96, 32), narrow(2, 5, 48, 16), narrow(4, 5, 18), narrow(2, 5, 20)
ROW_SCALES = [0.01, 0.02, 0.05, 0.1, 0.3]

CASES = [
    *(case("GATHER", x(5, 19), i32(2, 3, low=0, high=4)) for x in (f32, i8, i16, i64, boolean)),
    case("GATHER", u8(3, 7), i64(9, low=0, high=6), axis=-1),
    case("GATHER", const(f32(9, 4)), i16(3, scale=None, low=0, high=8)),
    case("GATHER", f32(2, 3, 5, 2), i32(2, 4, low=0, high=4), axis=2, batch_dims=1),
    case("GATHER", f32(2, 3, 5), i32(2, 3, 2, low=0, high=4), axis=2, batch_dims=-1),
    case("GATHER", i32(3, 4), 2, axis=1),
    case("GATHER", f32(3, 4), i32(0)),
    case("GATHER_ND", f32(3, 4, 5), i32(2, 3, 2, low=0, high=2)),
    case("GATHER_ND", i8(3, 4, 5), i64(7, 3, low=0, high=2)),
    case("GATHER_ND", i32(3, 4), [[2], [0]]),
    case("EMBEDDING_LOOKUP", ROWS, const(f32(5, 19))),
    case("EMBEDDING_LOOKUP", ROWS, const(i8(5, 2, 3))),
    case("EMBEDDING_LOOKUP", ROWS, const(i8(5, 19, scale=ROW_SCALES))),
    case("EMBEDDING_LOOKUP", ROWS, const(u8(5, 3, zero=0))),
    *(case("EMBEDDING_LOOKUP", ROWS, table) for table in NARROW),
    case("EMBEDDING_LOOKUP", ROWS, narrow(8, 5, 128, 64), oracle=None),
    case("EMBEDDING_LOOKUP", ROWS, const(i8(5, 3)), out=i8(), tolerance=0),
    case("REVERSE_SEQUENCE", f32(4, 5, 3), given([0, 1, 3, 5])),
    case("REVERSE_SEQUENCE", u8(4, 2, 3), i64(values=[4, 2, 3]), seq_dim=0, batch_dim=2),
    case("WHERE", boolean(3, 4, 5)),
    case("WHERE", f32(values=[0, 1.5, -0.0, -2])),
    case("WHERE", i32(2, 3, low=0, high=0), oracle=None),
    graph_case(
        "WHERE",
        "then a gather",
        lambda g: g.layer("GATHER_ND", f32(9), g.layer("WHERE", boolean(9))),
    ),
    case("UNIQUE", i32(35, low=-5, high=5)),
    case("UNIQUE", f32(values=[2.5, -1, 2.5, 0, -1]), idx_out_type="int64"),
    case("UNIQUE", i8(99, low=-20, high=20)),
    case("UNIQUE", i64(1)),
    case("SCATTER_ND", i32(9, 1, low=0, high=3), f32(9, 19), [4, 19]),
    case("SCATTER_ND", i32(2, 4, 2, low=0, high=2), i32(2, 4), [3, 5]),
    case("SCATTER_ND", i32(9, 1, low=0, high=3), i8(9), [5]),
    case("SCATTER_ND", i32(9, 1, low=0, high=3), boolean(9), [5]),
    case("SPARSE_TO_DENSE", given([[0, 1], [2, 3]]), [3, 4], f32(2), -1.0),
    case("SPARSE_TO_DENSE", i64(values=[1, 4]), [6], i8(), i8()),
    case("SPARSE_TO_DENSE", given(2), [4], i32(), 9),
    case("SEGMENT_SUM", f32(6, 19), [0, 0, 1, 2, 2, 2]),
    case("SEGMENT_SUM", i32(4), given([0, 1, 1, 2])),
    case("SHAPE", f32(2, 0, 3)),
    case("SHAPE", i8(4), out_type="int64"),
    case("RANK", f32(2, 1, 3)),
    *(case("ZEROS_LIKE", kind(2, 19)) for kind in (f32, i32, i64)),
    *(case("FILL", [2, 19], kind()) for kind in (f32, i8, i16, i64, boolean)),
    case("FILL", given([3, 2]), 1.5),
    case("RANGE", given(2), given(19), given(3)),
    case("RANGE", given(1.0), -2.0, -0.3),
    case("RANGE", *(i64(values=value) for value in (2**40, 2**40 + 3, 1))),
    case("RANGE", given(4), 4, 1, oracle=None),
    case("BROADCAST_ARGS", given([4, 1, 3]), given([5, 1])),
    case("BROADCAST_ARGS", i64(values=[1]), i64(values=[2, 0])),
    case("ONE_HOT", i32(2, 7, low=-1, high=5), 5, 1.0, 0.0),
    case("ONE_HOT", i64(2, 3, low=0, high=3), 4, i32(), i32(), axis=1),
    case("ONE_HOT", i32(low=0, high=3), 4, True, False, axis=0),
    *(case("MATRIX_DIAG", kind(2, 5)) for kind in (f32, i8, i64)),
    case("MATRIX_SET_DIAG", f32(2, 3, 5), f32(2, 3)),
    case("MATRIX_SET_DIAG", u8(5, 3), u8(3)),
]

for name in ("SUM", "PROD", "MAX", "MIN"):
    CASES += [
        case(f"UNSORTED_SEGMENT_{name}", f32(9, 19), given([0, 2, -1, 1, 2, 2, 0, 1, 0]), 3),
        case(f"UNSORTED_SEGMENT_{name}", i32(2, 3, 2, low=-9, high=9), i32(2, 3, low=0, high=2), 4),
    ]
CASES += [case("UNSORTED_SEGMENT_MAX", f32(2), [0, 2], 3, tolerance=0)]
