"""Known values of the roundings and the fixed-point functions."""

import numpy as np
import pytest

import armrun
from armrun.ops import fixed_point, rounding
from armrun.tools.cases import case, const, i8, i16, i64

SUMS = [1, 2, -2, 5, -6, 10]


@pytest.mark.parametrize(
    ("name", "make", "exact", "expected"),
    [
        ("CONV_2D", i8, False, [0, 0, 0, 1, -2, 2]),
        ("FULLY_CONNECTED", i8, False, [0, 0, 0, 1, -2, 2]),
        ("CONV_2D", i8, True, [1, 1, -1, 2, -2, 3]),
        ("FULLY_CONNECTED", i8, True, [0, 1, -1, 1, -2, 3]),
        ("CONV_2D", i16, False, [0, 1, 0, 1, -1, 3]),
        ("FULLY_CONNECTED", i16, False, [0, 1, -1, 1, -2, 3]),
    ],
)
def test_ties_go_as_the_manual_says(name, make, exact, expected):
    weights = i8(*[1] * (4 if name == "CONV_2D" else 2), scale=1, values=[1])
    made = case(name, make(1, 6, 1, 1, scale=1, values=SUMS), const(weights), out=make(scale=4))
    (y,) = armrun.Network(made.model(), "neon", exact=exact).run(*made.inputs())
    assert y.ravel().tolist() == expected


@pytest.mark.parametrize("backend", ["ref", "neon"])
def test_int16_sums_pass_32_bits(backend):
    depth = 70_000
    x, weights = i16(1, depth, low=32767, scale=1), i8(1, depth, high=-128, scale=1)
    bias = i64(values=[32767 * 128 * depth + 5])
    made = case("FULLY_CONNECTED", x, const(weights), const(bias), out=i16(scale=1))
    assert armrun.Network(made.model(), backend).run(*made.inputs())[0].item() == 5


def test_multipliers():
    multipliers, exponents = rounding.split_multiplier([0.3, 0.0007, 1 - 2**-40, 1e-12])
    assert multipliers.tolist() == [1288490189, 1539316279, 2**30, 0]
    assert exponents.tolist() == [-1, -10, 1, 0]


def test_fixed_point_functions():
    a = np.array([-4096, 1, 1000, 20000])
    assert fixed_point.logistic(a).tolist() == [8815, 16384, 18376, 32524]
    assert fixed_point.tanh(a, 3).tolist() == [-24964, 8, 7840, 32767]
    assert fixed_point.tanh(a, 4).tolist() == [-31596, 24, 14836, 32767]
    assert fixed_point.inverse_square_root(np.array(123456)) == (195579683, -5)
    assert fixed_point.exponential(np.array(-(2**26)), 5) == 790015308
    assert fixed_point.reciprocal(np.array(2**30)) == 1431655762
