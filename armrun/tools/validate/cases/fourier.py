"""The Fourier transform and complex numbers. LiteRT takes only lengths that are powers of two."""

import numpy as np

from armrun.tools.validate.cases import boolean, c64, case, const, f32, given, graph_case

WIDE = given(np.arange(15).reshape(3, 5) / 7 * (1 - 2j))

CASES = [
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
    case("RFFT2D", f32(2, 3, 400), [3, 400], oracle=None),
    case("RFFT2D", f32(1, 67), [1, 67], oracle=None),
    graph_case(
        "RFFT2D",
        "to a spectrogram",
        lambda g: g.layer("COMPLEX_ABS", g.layer("RFFT2D", f32(7, 1, 256), [1, 256])),
    ),
]
