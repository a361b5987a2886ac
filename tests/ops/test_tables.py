"""Lowerings that take a table from `reference`, on every input, against LiteRT alone."""

from dataclasses import replace

import numpy as np
import pytest
from litert_oracle import in_litert

import armrun
from armrun.ops import OPERATORS
from armrun.ops.elementwise import Binary, Unary
from armrun.tools.validate.cases import case, const, f32, i8, i16, u8

KINDS = {np.int8: i8, np.uint8: u8, np.int16: i16}
POSITIVE = ("SQRT", "RSQRT", "LOG")


def tabulated(base):
    return [
        (name, dtype)
        for name, kind in OPERATORS.items()
        if issubclass(kind, base)
        for dtype in kind.scaled_types
    ]


def every(dtype, **quantization):
    limits = np.iinfo(dtype)
    return KINDS[dtype](values=np.arange(limits.min, limits.max + 1), **quantization)


def natively(row):
    return armrun.Network(row.model(), "neon", exact=True).run(*row.inputs())[0]


@pytest.mark.parametrize(("name", "dtype"), tabulated(Unary))
def test_a_table_is_the_float_kernel_rounded(name, dtype):
    """This holds for the types that LiteRT lacks too, such as int8 SQUARE."""
    limits = np.iinfo(dtype)
    step, middle = 2.0 ** (3 - limits.bits) * 0.93, (limits.min + limits.max + 1) // 2
    x = every(dtype, scale=step, zero=middle)
    real = (x.values.astype(np.float32) - middle) * np.float32(step)
    plain = case(name, f32(values=real))
    is_own = OPERATORS[name].origin == "armrun"  # LiteRT has no kernel for it at all
    (wanted,) = [natively(plain)] if is_own else in_litert(plain.model(), plain.inputs())
    kept = real > 0.5 if name in POSITIVE else slice(None)
    scale = np.abs(wanted[kept]).max() / (limits.max - middle) * 0.9  # some outputs saturate
    row = case(name, x, out=KINDS[dtype](scale=scale, zero=middle))
    got = natively(row)
    if dtype == np.int16 and OPERATORS[name].interpolates:  # far from the float kernel in places
        (wanted,) = in_litert(row.model(), [x.values.clip(1) if name in POSITIVE else x.values])
        return np.testing.assert_array_equal(got[kept], wanted[kept])
    steps = np.clip(wanted[kept] / scale + middle, limits.min, limits.max)
    # LiteRT's own integer forms round down, or in fixed point.
    allowed = 0.52 if OPERATORS[name].quantized is Unary.quantized else 1.1
    assert np.abs(got[kept] - steps).max() <= allowed


def with_constant_scalars():
    for name, dtype in tabulated(Binary):
        make, kind = KINDS[dtype], OPERATORS[name]
        compares = kind.output_types != Binary.output_types
        if dtype != np.int16 and kind.takes_every_value and not compares:
            operands = every(dtype), const(make(values=[37], scale=0.02))
            yield case(name, *operands, out=make(scale=0.07))
            if name != "PRELU":
                yield case(name, *operands[::-1], out=make(scale=0.07))


@pytest.mark.parametrize("row", list(with_constant_scalars()), ids=lambda row: row.name)
def test_a_constant_scalar_gives_the_table_of_litert(row):
    model, arrays = row.model(), row.inputs()
    if row.operator == "SQUARED_DIFFERENCE" and arrays[0].dtype == np.uint8:
        # LiteRT has only int8, where the same real values lie 128 lower.
        (layer,) = model.graphs[0].layers
        for tensor in layer.inputs + layer.outputs:
            zeros = tensor.quantization.zero_points - 128
            tensor.dtype = np.dtype(np.int8)
            tensor.quantization = replace(tensor.quantization, zero_points=zeros)
            tensor.data = None if tensor.data is None else (tensor.data ^ 128).view(np.int8)
        wanted = in_litert(model, [(arrays[0] ^ 128).view(np.int8)])[0].view(np.uint8) ^ 128
    else:
        (wanted,) = in_litert(model, arrays)
    np.testing.assert_array_equal(natively(row), wanted)


@pytest.mark.parametrize("source", [np.int8, np.uint8])
@pytest.mark.parametrize("target", [np.int8, np.uint8])
def test_requantization_gives_the_table_of_litert(source, target):
    row = case("QUANTIZE", every(source, zero=9), out=KINDS[target](scale=0.03, zero=70))
    np.testing.assert_array_equal(natively(row), in_litert(row.model(), row.inputs())[0])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_rescaling_concatenation_rounds_real_values(dtype):
    x, out = every(dtype, scale=0.05, zero=9), KINDS[dtype](scale=0.03, zero=70)
    limits = np.iinfo(dtype)
    steps = np.clip((x.values - 9.0) * 0.05 / 0.03 + 70, limits.min, limits.max)
    got = natively(case("CONCATENATION", x, x, out=out, axis=0))
    np.testing.assert_array_equal(got, np.tile(steps.round(), 2))
