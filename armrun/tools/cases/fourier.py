"""The Fourier transform and complex numbers. LiteRT takes only lengths that are powers of two."""

from armrun.tools.cases import c64, case, f32, graph_case

CASES = [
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
