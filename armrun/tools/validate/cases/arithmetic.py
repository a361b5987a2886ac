"""Arithmetic on two tensors, comparisons, logic and choosing."""

import numpy as np

from . import boolean, case, const, f16, f32, given, graph_case, i8, i16, i32, i64, u8

BROADCASTS = [
    ((2, 3, 17), (17,)),
    ((5,), (2, 3, 5)),
    ((4, 1), (1, 19)),
    ((2, 9, 1), (2, 9, 5)),
    ((), (33,)),
    ((2, 1, 2, 1, 3), (3, 1, 2, 1)),
    ((3, 0), (1,)),
]
DEEP = ((2, 1, 2, 1, 2, 1, 2, 3), (2, 1, 3, 1, 2, 1, 3))
MIXED_SIGNS = [7, -7, 6, -6, 0, 1, -1, 100]
DIVISORS = [[2], [-2], [3], [-1]]

CASES = []

for name in ("ADD", "SUB", "MUL"):
    CASES += [case(name, f32(*a), f32(*b)) for a, b in BROADCASTS]
    CASES += [
        case(name, i8(*a, zero=3), i8(*b, scale=0.02), out=i8(scale=0.09)) for a, b in BROADCASTS
    ]
    CASES += [
        case(name, f32(3, 67), const(f32(67)), activation="relu_n1_to_1"),
        case(name, 1.5, f32(2, 35), activation="relu"),
        case(name, i8(999, zero=-9), i8(999, scale=0.03, zero=20), out=i8(scale=0.11, zero=-7)),
        case(name, u8(5, 131), u8(5, 131, zero=7), out=u8(scale=0.1, zero=90), activation="relu6"),
        case(name, u8(3, 70, zero=255), const(u8(70, zero=0)), out=u8(scale=2, zero=250)),
        case(name, u8(300), const(u8(1, 1, values=200)), out=u8(scale=0.2)),
        case(name, const(i8(values=-77)), i8(300), out=i8(scale=0.2), activation="relu"),
        case(name, i8(99, low=-2, high=2), i8(99, low=-2, high=2), out=i8(scale=1e-4)),
        case(name, i16(3, 99), i16(99, scale=0.0003), out=i16(scale=0.0007), activation="relu6"),
        case(name, i32(3, 17), i32(3, 1), activation="relu"),
        case(name, i64(3, 9, low=-(2**40), high=2**40), i64(9)),
    ]

CASES += [
    case("ADD", *(f32(*shape) for shape in DEEP), oracle="builtin"),
    case("ADD", i8(99, scale=None), i8(99, scale=None), activation="relu", oracle=None),
    case("ADD", f16(37), f16(37), tolerance=1e-3),
    case("ADD", i16(99, scale=2**-12), i16(99, scale=2**-14)),
    case("SUB", i16(99, scale=2**-14), i16(99, scale=2**-12), out=i16(scale=2**-12)),
    case("SUB", i16(99, scale=2**-12), i16(99, scale=2**-14), pot_scale_int16=False),
    case("ADD", i8(1, 64, 64, 24), i8(1, 64, 64, 24, zero=5), out=i8(scale=0.1)),
    case("MUL", f32(1, 40, 40, 24), f32(1, 1, 1, 24)),
    graph_case("MUL", "by itself", lambda g: g.layer("MUL", *[g.tensor(i8(70, zero=4))] * 2)),
    case("DIV", f32(3, 17), f32(3, 1, low=0.1), activation="relu6"),
    case("DIV", f32(values=[1, -1, 0]), 0.0, oracle="xnnpack"),
    case("DIV", given(MIXED_SIGNS), given(DIVISORS)),
    case("DIV", u8(40, 1, low=129), u8(40, zero=10, low=11), out=u8(scale=0.02, zero=9)),
    case("DIV", i8(40, 1, low=1), i8(40, high=-1), out=i8(scale=0.05, zero=100)),
    case("DIV", const(i8(values=90)), i8(40, low=1)),
    case("DIV", i16(99), i16(99, low=1000), out=i16(scale=0.001)),
    case("SQUARED_DIFFERENCE", f32(3, 17), f32(3, 1)),
    case("SQUARED_DIFFERENCE", i32(19), i32(19)),
    case(
        "SQUARED_DIFFERENCE", i8(9, 70, zero=8), i8(9, 1, scale=0.01), out=i8(scale=0.2, zero=-128)
    ),
    case("SQUARED_DIFFERENCE", i16(99), i16(99), out=i16(scale=0.005), oracle=None),
    case("POW", f32(3, 17, low=0.1), f32(17)),
    case("POW", f32(19), 3.0),
    case("POW", f32(values=[-2, -1.5, 0, 0.5, 3]), f32(values=[[5], [-2], [0], [0.5]])),
    case("POW", i32(3, 5, low=-9, high=9), i32(5, low=0, high=9)),
    case("ATAN2", f32(3, 35), f32(3, 35)),
    case("ATAN2", f32(values=[0, 0, 1, -1, 0]), f32(values=[1, -1, 0, 0, 0])),
    case("BITWISE_XOR", i32(3, 17), i32(17)),
    case("BITWISE_XOR", u8(40, scale=None), u8(40, scale=None)),
    case("RIGHT_SHIFT", i32(40, low=-(2**30), high=2**30), i32(40, low=-2, high=40)),
    case("RIGHT_SHIFT", i8(40, scale=None), i8(40, scale=None, low=0, high=9)),
    case("RIGHT_SHIFT", *map(given, np.array([[2**32 - 1, 9], [4, 1]], np.uint32))),
    case("ADD_N", *[f32(2, 19)] * 3),
    case("ADD_N", *[i32(7)] * 12),
]

for name in ("FLOOR_DIV", "FLOOR_MOD"):
    CASES += [
        case(name, f32(3, 17, low=-9, high=9), f32(17)),
        case(name, f32(values=[1, -1, 6, -6, 0]), f32(values=[[0.1], [-3], [2]])),
        case(name, given(MIXED_SIGNS), given(DIVISORS)),
        case(name, i16(scale=None, values=MIXED_SIGNS), i16(scale=None, values=DIVISORS)),
    ]
CASES += [case("FLOOR_MOD", i64(9, low=-(2**50), high=2**50), i64(9, low=1))]

for name in ("MAXIMUM", "MINIMUM"):
    CASES += [case(name, kind(3, 35), kind(3, 1)) for kind in (f32, i8, u8, i16, i32, i64)]

for name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
    CASES += [
        case(name, f32(values=[-1, 0, 1, np.nan]), f32(values=[[-0.0], [1], [np.nan]])),
        case(name, i32(2, 35, low=0, high=3), 2),
        case(name, i64(values=[2**40, -1, 0]), i64(values=[[0], [2**40]])),
        case(name, i8(40, low=-9, high=9, zero=1), i8(9, 1, scale=0.1, low=-4, high=4)),
        case(name, u8(70, low=120, high=130), const(u8(values=125))),
    ]

CASES += [
    case("EQUAL", boolean(35), boolean(35)),
    case("EQUAL", i16(35, low=0, high=30), i16(35, low=0, high=30)),
    case("LESS", i16(35, low=0, high=3), i16(35, low=0, high=3)),
    case("LOGICAL_AND", boolean(3, 35), boolean(35)),
    case("LOGICAL_OR", boolean(3, 1), boolean(35)),
    case("LOGICAL_NOT", boolean(2, 35)),
    *(case("SELECT", boolean(3, 19), kind(3, 19), kind(3, 19)) for kind in (f32, i8, i64, boolean)),
    case("SELECT", boolean(5), i32(5, 5, 2), i32(5, 5, 2)),
    case("SELECT", boolean(), u8(2, 3), u8(2, 3)),
    case("SELECT", boolean(), i32(), i32()),
    case("SELECT_V2", boolean(4, 1, 1), f32(3, 1), f32(19)),
    case("SELECT_V2", const(boolean(5, 5)), i8(2, 5, 5), const(i8(values=-128))),
    case("SELECT_V2", boolean(19), i16(), i16(2, 19)),
    case("BUCKETIZE", f32(3, 35), boundaries=(-1.0, -0.5, 0.0, 0.25, 1.5)),
    case("BUCKETIZE", i32(35, low=-3, high=5), boundaries=(-1.0, 0.0, 0.0, 3.0)),
    case("BUCKETIZE", i64(9, low=-3, high=3), boundaries=(1.0,)),
]
