"""Cases for sound, complex numbers, and the custom operators of language models and debugging."""

from functools import partial

import numpy as np

from . import boolean, c64, case, const, f32, given, graph_case, i8, i16, u8

spectrogram = partial(case, "AudioSpectrogram")
mfcc = partial(case, "Mfcc")
attention = partial(case, "odml.scaled_dot_product_attention", oracle="xnnpack")
hadamard = partial(case, "aeq.hadamard_rotation", oracle="builtin")
power = partial(f32, low=0, high=50)
WIDE = given(np.arange(15).reshape(3, 5) / 7 * (1 - 2j))

CASES = [
    spectrogram(f32(1600, 1), magnitude_squared=True),
    spectrogram(f32(100, 1), window_size=16, stride=21),
    spectrogram(f32(70, 2), window_size=9, stride=4),
    spectrogram(f32(20, 1), window_size=32, stride=4),
    mfcc(power(1, 5, 257), [16000]),
    mfcc(power(2, 3, 129), given([8000]), lower_frequency_limit=0, dct_coefficient_count=40),
    mfcc(power(1, 2, 33), [44100], upper_frequency_limit=9000, filterbank_channel_count=17),
    mfcc(power(1, 2, 65, high=0), [16000]),
    attention(f32(1, 5, 4, 8), f32(1, 7, 4, 8), f32(1, 7, 4, 8), f32(1, 1, 5, 7)),
    attention(f32(1, 3, 4, 17), f32(1, 9, 1, 17), f32(1, 9, 1, 17), f32(1, 1, 3, 9), scale=0.5),
    attention(f32(1, 3, 6, 8), f32(1, 5, 2, 8), f32(1, 5, 2, 8), f32(1, 1, 3, 5), logit_cap=1.5),
    attention(f32(2, 1, 2, 4), f32(2, 3, 2, 4), f32(2, 3, 2, 5), oracle=None),
    hadamard(f32(3, 24), hadamard_size=8),
    hadamard(f32(2, 3, 128), hadamard_size=128),
    hadamard(f32(1, 4096), hadamard_size=2048),
    *(case("NumericVerify", make(3, 19), f32(3, 19)) for make in (i8, u8, i16)),
    case("MUL", c64(3, 19), c64(3, 19)),
    case("MUL", c64(2, 1, 9), const(c64(5, 1))),
    case("MUL", c64(), c64(4)),
    case("SELECT", boolean(3), c64(3, 5), c64(3, 5)),
    case("SELECT_V2", boolean(2, 1, 5), c64(3, 5), const(c64(1))),
    *(case(name, WIDE) for name in ("REAL", "IMAG")),
    *(case(name, c64(3, 19)) for name in ("REAL", "IMAG", "COMPLEX_ABS")),
    case("RFFT2D", f32(3, 1, 16), [1, 16]),
    case("RFFT2D", f32(2, 5, 9), [8, 8]),
    case("RFFT2D", f32(5, 1, 400), [1, 512]),
    case("RFFT2D", f32(128, 3), [128, 4]),
    # LiteRT takes only lengths that are powers of two.
    case("RFFT2D", f32(2, 3, 400), [3, 400], oracle=None),
    case("RFFT2D", f32(1, 67), [1, 67], oracle=None),
    graph_case(
        "RFFT2D",
        "to a spectrogram",
        lambda g: g.layer("COMPLEX_ABS", g.layer("RFFT2D", f32(7, 1, 256), [1, 256])),
    ),
]
