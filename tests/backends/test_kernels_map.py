"""The map kernel against NumPy on every ISA: each instruction, type and layout."""

import math

import numpy as np
import pytest
from kernel_harness import Failed, run, sample
from numpy.testing import assert_array_equal

from armrun import native
from armrun.backends.cpu.target import isas
from armrun.ir.values import INSTRUCTIONS, LANES, apply, table, where
from armrun.quant import rounding

pytestmark = [
    pytest.mark.parametrize("isa", isas()),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]

SPECIAL = [0, -0.0, 0.5, -0.5, 0.49999997, 1, -1, 1.5, 2.5, -2.5, 8388609, 3e9, -3e9, 1e30, -1e30]
SPECIAL += [np.inf, -np.inf, np.nan]


def operands(dtype):
    """Two arrays in which every pair of awkward values meets."""
    if dtype == "float32":
        edges = np.array(SPECIAL, dtype)
    else:
        limits = np.iinfo(dtype)
        edges = np.array([limits.min, limits.min + 1, -3, -1, 0, 1, 2, 6, limits.max], dtype)
    pairs = np.meshgrid(edges, edges)
    return [np.append(pairs[i].ravel(), sample(203, dtype, i)) for i in (0, 1)]


def bits(x):
    return 8 * x.itemsize


EXACT = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "less": np.less,
    "less_equal": np.less_equal,
    "equal": np.equal,
    "not_equal": np.not_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shift_left": lambda a, b: a << (b % bits(a)),
    "shift_right": lambda a, b: a >> (b % bits(a)),
    "prelu": lambda a, b: np.where(a < 0, a * b, a),
}
UNARY = {
    "negate": np.negative,
    "abs": np.abs,
    "sqrt": lambda x: np.sqrt(x.astype(float)).astype(x.dtype),  # ARMv7 NumPy estimates float32's
    "floor": np.floor,
    "ceil": np.ceil,
    "round_even": np.rint,
    "round_away": rounding.away,
    "leading_zeros": lambda x: [0 if v < 0 else bits(x) - v.bit_length() for v in x.tolist()],
}
# The reference, and the most units in the last place that the kernel may be from it.
APPROXIMATE = {
    "exp": (np.exp, 3),
    "log": (np.log, 2),
    "tanh": (np.tanh, 7),
    "logistic": (lambda x: 1 / (1 + np.exp(-x)), 4),
    "erf": (np.vectorize(math.erf), 8),
    "sin": (np.sin, 1),
    "cos": (np.cos, 1),
}


def lanes_of(name):
    kinds = {"any": "float32 int32 int64", "integer": "int32 int64", "float": "float32"}
    return kinds[INSTRUCTIONS[name]].split()


def test_exact_instructions(isa):
    for name, reference in EXACT.items():
        for dtype in lanes_of(name):
            a, b = operands(dtype)

            def make(build, a, b, name=name):
                return apply(name, a, b), apply(name, a, b[-1]), apply(name, a, -b)

            for result, other in zip(run(isa, make, a, b), (b, b[-1], -b)):
                assert_array_equal(result, reference(a, other), f"{name} {dtype}")
    for name, reference in UNARY.items():
        for dtype in lanes_of(name):
            x, _ = operands(dtype)
            result = run(isa, lambda build, x, name=name: apply(name, x), x)
            assert_array_equal(result, reference(x), f"{name} {dtype}")


@pytest.mark.parametrize("name", APPROXIMATE)
def test_approximations(isa, name):
    sweep = np.geomspace(1e-30, 1e30, 4001)
    x = np.concatenate([SPECIAL, sweep, -sweep, np.linspace(-90, 90, 9001), sample(9000, "f")])
    x = x.astype(np.float32)
    reference, ulps = APPROXIMATE[name]
    result = run(isa, lambda build, x: apply(name, x), x)
    exact = reference(x.astype(np.float64))
    nearest = exact.astype(np.float32)
    is_edge = ~np.isfinite(nearest) | ~np.isfinite(x)
    assert_array_equal(result[is_edge], nearest[is_edge])
    allowed = ulps * np.spacing(np.abs(nearest)) + np.finfo(np.float32).tiny
    assert (np.abs(result - exact) <= allowed)[~is_edge].all()


def test_other_float_instructions(isa):
    a, b = operands("float32")
    names = {"divide": np.divide, "remainder": np.fmod, "power": np.power, "atan2": np.arctan2}
    for name, reference in names.items():
        result = run(isa, lambda build, a, b, name=name: apply(name, a, -b), a, b)
        expected = reference(a.astype(float), -b.astype(float)).astype(np.float32)
        np.testing.assert_allclose(result, expected, 2e-7, 2e-38)
    result = run(isa, lambda build, a: apply("hard_swish", a), a)
    np.testing.assert_allclose(result, a * np.clip(a + 3, 0, 6) / 6, 3e-7)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integer_division(isa, dtype):
    a, b = operands(dtype)
    with pytest.raises(Failed, match=str(native.enum("kDivisionByZero"))):
        run(isa, lambda build, a, b: a / b, a, b)
    b[b == 0] = 7
    quotient, rest = run(isa, lambda build, a, b: (a / b, apply("remainder", a, b)), a, b)
    assert_array_equal(rest, np.fmod(a, b))
    assert_array_equal(quotient, (a - rest) // b)


def test_fixed_point(isa):
    a, b = operands("int32")
    result = run(isa, lambda build, a, b: apply("high_multiply", a, b), a, b)
    assert_array_equal(result, rounding.high_multiply(a, b))
    for x, counts in ((a, b % 32), (sample(len(b), "int64") >> 2, b % 62)):
        result = run(isa, lambda build, x, n: apply("rounding_shift", x, n), x, counts)
        assert_array_equal(result, rounding.rounding_shift(x, counts))
    for real in (0.5, 0.001234, 3.7):
        pattern = np.float64(real).view(np.int64)
        result = run(
            isa, lambda build, x, r=pattern: apply("scale_double", x.astype("int64"), r), a
        )
        assert_array_equal(result, rounding.saturate(rounding.away(a * real), np.int32))


def test_conversions(isa):
    x, _ = operands("float32")
    narrow, wide = run(isa, lambda build, x: (x.astype("int32"), x.astype("int64")), x)
    assert_array_equal(narrow, rounding.saturate(np.trunc(x), np.int32))
    bounded = np.nan_to_num(x).tolist()
    assert wide.tolist() == [min(max(int(value), -(2**63)), 2**63 - 1) for value in bounded]
    for source, target in ("if", "il", "lf", "li"):
        x, _ = operands(np.dtype(source).name)
        assert_array_equal(run(isa, lambda b, x, to=target: x.astype(to), x), x.astype(target))


@pytest.mark.parametrize("dtype", LANES, ids=str)
def test_stored_types(isa, dtype):
    x, lane = sample(333, dtype), LANES[dtype]
    read, first = run(isa, lambda build, x: (x + 0, x[0] + np.zeros(200, lane)), x)
    assert_array_equal(read, x.astype(lane))
    assert_array_equal(first, x[0])
    wide = x.astype(lane) if dtype.kind == "b" else sample(333, lane)
    assert_array_equal(run(isa, lambda b, x: b.store(x + 0, dtype), wide), wide.astype(dtype))


def test_every_float16(isa):
    halves = np.arange(65536, dtype=np.uint16).view(np.float16)
    floats = run(isa, lambda build, x: x * 1, halves)
    assert_array_equal(floats, halves.astype(np.float32))
    between = np.concatenate([(floats[1::7] + floats[:-1:7]) / 2, np.float32([65519, 65520, 1e9])])
    result = run(isa, lambda build, x: build.store(x, np.float16), between)
    assert_array_equal(result, between.astype(np.float16))


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64"])
def test_three_operands(isa, dtype):
    a, b = operands(dtype)

    def make(build, a, b):
        chosen = where(a < b, a, 5), where(a < b, 4, -b), where(a < b, -a, b)
        return *chosen, a.clamp(-2, 9), apply("clamp", a, -abs(b), 9)

    expected = np.where(a < b, a, 5), np.where(a < b, 4, -b), np.where(a < b, -a, b)
    expected += np.clip(a, -2, 9), np.clip(a, -abs(b), 9)
    for result, wanted in zip(run(isa, make, a, b), expected, strict=True):
        assert_array_equal(result, wanted)


@pytest.mark.parametrize("dtype", ["int16", "int32", "float32"])
def test_table(isa, dtype):
    entries, index = sample(101, dtype), sample(300, "int8")
    result = run(isa, lambda build, index: table(entries, index), index)
    assert_array_equal(result, entries[np.clip(index, 0, 100)])


def test_shared_values_and_operand_order(isa):
    def formula(a, b, c):
        d, e = a - b, c * b
        f = (c - d) * (e - d * d) - (a - e)
        return (f - (e - c) * (f + d)) - c

    arrays = sample(300, "int32"), sample(300, "int16", 1), sample(300, "uint8", 2)
    result = run(isa, lambda build, *views: formula(*views), *arrays)
    assert_array_equal(result, formula(*(array.astype(np.int32) for array in arrays)))


@pytest.mark.parametrize(
    "first, second",
    [
        ((), ()),
        ((9000,), (1,)),
        ((900, 3), (3,)),
        ((900, 3), (900, 1)),
        ((31, 197), (31, 1)),
        ((5, 256), (5, 1)),
        ((3, 1300), (1300,)),
        ((2, 70, 24), (2, 1, 24)),
        ((40, 1), (1, 50)),
        ((3, 1, 20, 1, 2), (1, 4, 1, 3, 2)),
    ],
)
def test_broadcasts(isa, first, second):
    for dtype in ("float32", "int8", "int64"):
        a, b = sample(first, dtype), sample(second, dtype, 1)
        lane = LANES[a.dtype]
        assert_array_equal(run(isa, lambda build, a, b: a - b, a, b), a.astype(lane) - b)


@pytest.mark.parametrize("shape", [(70, 150), (3, 700), (700, 3)])
def test_strided_operands(isa, shape):
    a, b = sample(shape, "float32"), sample(shape[::-1], "float32", 1)

    def make(build, a, b):
        spaced = build.assign(build.empty((*shape, 2), "float32"), 0)
        build.assign(spaced[..., 1], a[::-1, ::-1] + a)
        turned = build.empty(b.shape, "float32")
        build.assign(turned.transpose((1, 0)), a * 2)
        return a - b.transpose((1, 0)), spaced, turned

    difference, spaced, turned = run(isa, make, a, b)
    assert_array_equal(difference, a - b.T)
    assert_array_equal(spaced, np.stack([np.zeros(shape), a[::-1, ::-1] + a], -1))
    assert_array_equal(turned, a.T * 2)


def test_output_may_be_an_input(isa):
    x = sample(301, "float32")
    assert_array_equal(run(isa, lambda build, x: build.assign(x, x * x + x), x), x * x + x)
