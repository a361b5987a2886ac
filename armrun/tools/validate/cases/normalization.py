"""Cases for softmax and the normalisations, and for the float16 layers that LiteRT runs too."""

from functools import partial

from . import case, const, f16, f32, i8, i16, u8

softmax = partial(case, "SOFTMAX")
log_softmax = partial(case, "LOG_SOFTMAX")
l2 = partial(case, "L2_NORMALIZATION")
# LiteRT's reference kernel leaves out the last channel of each window.
local = partial(case, "LOCAL_RESPONSE_NORMALIZATION", oracle="builtin")
SHARES = i8(scale=1 / 256, zero=-128)
half = partial(case, oracle="xnnpack", tolerance=0.01)  # XNNPACK rounds partial sums

CASES = [
    softmax(f32(2, 15)),
    softmax(f32(3, 2, 17, low=-200, high=200), beta=0.5),
    softmax(f32(1, 5, 5, 3), beta=0.0),
    softmax(f32(1001)),
    softmax(i8(40, 12, scale=0.1), out=SHARES, tolerance=0),
    softmax(i8(2, 1001, scale=0.1), beta=0.7, out=SHARES, tolerance=0),
    softmax(i8(9, 1, scale=40), out=SHARES, tolerance=0),
    softmax(i8(1, 5000, low=3, high=3), out=SHARES, tolerance=0, oracle="builtin"),
    softmax(u8(30, 2, 3, scale=0.02), out=u8(scale=1 / 256, zero=0), tolerance=0),
    softmax(i8(20, 19), out=i16(scale=1 / 65536, zero=-32768), tolerance=0),
    softmax(i16(20, 19), out=i16(scale=1 / 32768), tolerance=0),
    softmax(i16(30, 2, scale=0.00003), beta=1.5, out=i16(scale=1 / 32768), tolerance=0),
    log_softmax(f32(2, 3, 17, low=-50, high=50)),
    log_softmax(i8(40, 19), out=i8(scale=1 / 16, zero=127), tolerance=0),
    log_softmax(i8(30, 3, scale=0.127), out=i8(scale=1 / 16, zero=127), tolerance=0),
    log_softmax(u8(4, 300, scale=0.01), out=u8(scale=1 / 16, zero=255), tolerance=0),
    l2(f32(2, 3, 17)),
    l2(f32(4, 3, low=-1e-7, high=1e-7)),
    l2(i8(9, 33, zero=-7), out=i8(scale=1 / 128), tolerance=0),
    l2(i8(60, 3, low=-2, high=2), out=i8(scale=1 / 128), tolerance=0),
    l2(u8(9, 17, zero=100), out=u8(scale=1 / 128), tolerance=0),
    l2(u8(60, 2, low=126, high=130), out=u8(scale=1 / 128), tolerance=0),
    local(f32(1, 3, 4, 19), radius=2, bias=2.0, alpha=0.3, beta=0.75),
    local(f32(2, 2, 3, 3)),
    half("CONV_2D", f16(1, 6, 7, 5), const(f16(9, 3, 3, 5)), const(f16(9)), activation="relu"),
    half("DEPTHWISE_CONV_2D", f16(1, 6, 7, 19), const(f16(1, 3, 3, 19)), const(f16(19))),
    half("FULLY_CONNECTED", f16(3, 17), const(f16(9, 17)), const(f16(9))),
    half("BATCH_MATMUL", f16(2, 3, 17), f16(2, 17, 5)),
    half("MEAN", f16(1, 6, 7, 19), [1, 2]),
    half("SOFTMAX", f16(3, 19)),
]
