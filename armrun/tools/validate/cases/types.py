"""Cases for float16 layers that LiteRT runs too. XNNPACK rounds their partial sums."""

from functools import partial

from armrun.tools.validate.cases import case, const, f16

half = partial(case, oracle="xnnpack", tolerance=0.01)

CASES = [
    half("CONV_2D", f16(1, 6, 7, 5), const(f16(9, 3, 3, 5)), const(f16(9)), activation="relu"),
    half("DEPTHWISE_CONV_2D", f16(1, 6, 7, 19), const(f16(1, 3, 3, 19)), const(f16(19))),
    half("FULLY_CONNECTED", f16(3, 17), const(f16(9, 17)), const(f16(9))),
    half("BATCH_MATMUL", f16(2, 3, 17), f16(2, 17, 5)),
    half("MEAN", f16(1, 6, 7, 19), [1, 2]),
    half("SOFTMAX", f16(3, 19)),
]
