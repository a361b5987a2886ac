"""Functions of one value, activations and conversions. 8-bit cases try every value."""

from functools import partial

import numpy as np

from . import boolean, c64, case, const, f16, f32, given, i8, i16, i32, i64, u8

every_i8 = partial(i8, values=np.arange(-128, 128))
every_u8 = partial(u8, values=np.arange(256))
HALVES = f32(values=[*np.arange(-4, 4.5, 0.5), -0.0, 0.49999997, 8388609, -1e10])
EXTREMES = f32(values=[-1e4, -100, -20, 0, 20, 100, 1e4])
OVERSHOOT = f32(values=[np.nan, np.inf, -np.inf, 1e30, -5e9, 3e9, 7e4, -300.7, 256, 127.5, -1.5])
FUNCTIONS = ("ABS", "NEG", "SQUARE", "SIGN", "EXP", "SIN", "COS")
ACTIVATIONS = ("ELU", "GELU", "HARD_SWISH", "LOGISTIC", "TANH", "LEAKY_RELU")
CLAMPS = ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")

CASES = [
    *(case(name, f32(3, 37, low=-8, high=8)) for name in FUNCTIONS + ACTIVATIONS + CLAMPS),
    *(case(name, f32(3, 37, low=0.01, high=50)) for name in ("SQRT", "RSQRT", "LOG")),
    *(case(name, f32(values=[-1, 0, 1, np.inf])) for name in ("SQRT", "RSQRT", "LOG")),
    *(case(name, HALVES, tolerance=0) for name in ("FLOOR", "CEIL", "ROUND", "SIGN")),
    *(case(name, EXTREMES) for name in ("LOGISTIC", "TANH", "ELU", "GELU", "EXP")),
    *(case(name, i32(19, low=-3, high=3)) for name in ("ABS", "NEG", "SIGN")),
    case("NEG", i64(9, low=-(2**40), high=2**40)),
    case("ERF", f32(3, 37, low=-5, high=5), oracle=None),
    case("SIN", f32(99, low=-1000, high=1000)),
    case("TANH", f32(2, 0, 3)),
    case("TANH", f32(70, low=-1e-3, high=1e-3)),
    case("RELU", f32(1, 2, 1, 2, 1, 2, 1, 3)),
    case("LOGISTIC", f32(300, 200)),
    case("GELU", f32(99, low=-6, high=6), approximate=True),
    case("LEAKY_RELU", f32(35), alpha=-1.5),
    case("PRELU", f32(1, 3, 5, 19), const(f32(1, 1, 19))),
    case("PRELU", f32(2, 3, 5), f32(3, 1)),
    case("FAKE_QUANT", f32(99), min=-1.0, max=1.5),
    case("FAKE_QUANT", f32(99), min=-0.1, max=1.9, num_bits=4),
    case("ABS", every_i8(zero=9), out=i8(scale=0.03, zero=-128)),
    case("ABS", i16(999), out=i16(scale=0.00015)),
    case("NEG", every_i8(zero=9), out=i8(zero=-9)),
    case("SQUARE", every_i8(), out=i8(scale=0.16, zero=-128), oracle=None),
    case("SQRT", every_i8(zero=-128), out=i8(scale=0.014, zero=-128)),
    case("SQRT", i16(999, low=0), out=i16(scale=0.0001)),
    case("RSQRT", every_i8(zero=-128), out=i8(scale=0.01, zero=-128)),
    case("RSQRT", every_i8(scale=1e-5, zero=-128), out=i8(scale=0.7, zero=-128)),
    case("RSQRT", i16(999, low=1), out=i16(scale=0.0003)),
    case("LOG", every_i8(zero=-128), out=i8(scale=0.02, zero=20)),
    case("LOG", i16(999, low=1), out=i16()),
    case("EXP", every_i8(scale=0.02), out=i8(zero=-128)),
    case("EXP", i16(999, scale=0.0001), out=i16(scale=0.0008)),
    case("ELU", every_i8(), out=i8(scale=0.03, zero=-90)),
    case("GELU", every_i8(), out=i8(scale=0.03, zero=-120)),
    case("GELU", every_u8(), out=u8(scale=0.03, zero=8), approximate=True),
    case("GELU", i16(999)),
    case("HARD_SWISH", every_i8(zero=11), out=i8(scale=0.025, zero=-112)),
    case("HARD_SWISH", every_u8(scale=0.005), out=u8(scale=0.002, zero=100)),
    case("HARD_SWISH", every_i8(scale=0.6), out=i8(scale=0.3, zero=-127)),
    case("LOGISTIC", every_i8(zero=-7), out=i8(scale=1 / 256, zero=-128)),
    case("LOGISTIC", every_u8(), out=u8(scale=1 / 256, zero=0)),
    case("TANH", every_i8(scale=0.03), out=i8(scale=1 / 128)),
    case("TANH", every_u8(zero=100), out=u8(scale=1 / 128)),
    case("LEAKY_RELU", every_i8(zero=5), out=i8(scale=0.03, zero=-80), alpha=0.3),
    case("LEAKY_RELU", every_u8(), out=u8(scale=0.04, zero=0), alpha=-0.5),
    case("LEAKY_RELU", every_i8(), out=i8(scale=0.04, zero=-128), alpha=-0.5),
    case("LEAKY_RELU", i16(999), out=i16(scale=0.0003)),
    case("PRELU", i8(1, 4, 4, 19, zero=3), const(i8(1, 1, 19, scale=0.004, zero=-9))),
    case("PRELU", i16(5, 19), const(i8(19, scale=0.004))),
    case("PRELU", u8(5, 19), u8(5, 1, scale=0.01), out=u8(scale=0.04, zero=100)),
    *(case(name, every_i8(scale=0.07, zero=-3), out=i8(scale=0.03, zero=-70)) for name in CLAMPS),
    *(case(name, every_u8()) for name in CLAMPS),
    case("RELU", i16(30000, scale=0.000181), out=i16(scale=0.000997)),
    case("RELU6", i16(999, scale=0.0004)),
]

for name in ("LOGISTIC", "TANH"):
    scales = (2**-12, 2**-11, 0.0004)
    CASES += [case(name, i16(4000, scale=scale), out=i16(scale=2**-15)) for scale in scales]

CASES += [
    case("QUANTIZE", f32(3, 99, low=-8, high=8), out=i8(zero=-5)),
    case("QUANTIZE", f32(99, low=-8, high=8), out=u8()),
    case("QUANTIZE", f32(values=np.arange(-8, 8, 0.25)), out=i8(scale=0.5), tolerance=0),
    case("QUANTIZE", f32(99, low=-8, high=8), out=i16()),
    case("QUANTIZE", f32(2, 3, 5), out=i8(scale=[0.01, 0.02, 0.1], zero=[1, 2, -3], axis=1)),
    case("QUANTIZE", OVERSHOOT, out=i8(zero=9), oracle=None),
    case("QUANTIZE", OVERSHOOT, out=i8(scale=[0.1] * 11, zero=9), oracle=None),
    case("QUANTIZE", every_u8(), out=i8()),
    case("QUANTIZE", every_i8(zero=-128), out=u8(zero=0)),
    case("QUANTIZE", every_i8(zero=4), out=i8(scale=0.07, zero=-9)),
    case("QUANTIZE", every_u8(), out=u8(scale=0.02, zero=77)),
    case("QUANTIZE", i16(999), out=i8(zero=3)),
    case("QUANTIZE", i16(999), out=i16(scale=0.00011)),
    case("QUANTIZE", i16(99), out=i32(scale=0.00001)),
    case("QUANTIZE", i32(99, scale=0.01), out=i8()),
    case("DEQUANTIZE", every_i8(zero=-5), tolerance=0),
    case("DEQUANTIZE", every_u8(), tolerance=0),
    case("DEQUANTIZE", i16(99), tolerance=0),
    case("DEQUANTIZE", f16(values=[0, 1.5, -65504, 6e-8, 1e-5, np.inf]), tolerance=0),
    case("DEQUANTIZE", i8(2, 3, 5, scale=[0.01, 0.02, 0.1], zero=[1, 2, -3], axis=1)),
    case("DENSIFY", f32(3, 5), oracle=None),
    *(case("CAST", kind(35), out=f32()) for kind in (f16, i8, u8, i16, i32, i64, boolean, c64)),
    *(case("CAST", f32(35, low=0, high=99), out=kind()) for kind in (f16, u8, i16, i32, i64, c64)),
    *(case("CAST", i32(35), out=kind()) for kind in (i8, u8, i16, i64)),
    case("CAST", f32(values=[-2.9, -0.5, 0, 0.5, 2.9]), out=i32()),
    case("CAST", f32(values=[-2.9, -0.0, 0, 0.5, np.nan]), out=boolean()),
    *(case("CAST", OVERSHOOT, out=kind(scale=None)) for kind in (i8, u8, i16, i32, i64)),
    *(case("CAST", OVERSHOOT, out=given(np.zeros(0, name))) for name in ("uint16", "uint32")),
    case("CAST", i64(values=[2**32, 2**40 + 5, -1]), out=i32()),
    case("CAST", i64(values=[2**32, 0, -1]), out=boolean()),
    case("CAST", given(np.array([0, 2**32 - 1], np.uint32)), out=f32()),
    case("CAST", boolean(35), out=i32()),
    case("BITCAST", f32(2, 3), out=i32()),
    case("BITCAST", i32(2, 3), out=u8(scale=None), tolerance=0),
    case("BITCAST", i16(3, 4, scale=None), out=i64()),
]
