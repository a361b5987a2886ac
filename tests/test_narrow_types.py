"""int2, uint4 and bfloat16, which are held in wider types, from a file and beside LiteRT."""

import numpy as np
import pytest
from litert_oracle import in_litert
from sketches import model_of, saved

import armrun
from armrun.ops.evaluate import round_to_bfloat16
from armrun.tools.validate.cases import const, f32, given, i8, i32, u8

SCALES = [0.5, 0.25, 0.1, 1.0, 0.3]
# Halves between two values, the largest and smallest, and a NaN whose bits all get rounded off.
EDGES = np.float32([257, 259, -257.01, 1.1, 3.39e38, 3.4e38, 1e-39, -0.0, np.inf, 0])
EDGES.view(np.uint32)[-1] = 0x7F800001


def marked(tensor, name):
    if name == "bfloat16":
        tensor.is_bfloat16 = True
        tensor.data = None if tensor.data is None else round_to_bfloat16(tensor.data)
    else:
        tensor.sub_byte = name
    return tensor


def int2(g, *shape, **quantization):
    return marked(g.tensor(const(i8(*shape, low=-2, high=1, **quantization))), "int2")


def uint4(g, *shape, **quantization):
    return marked(g.tensor(const(u8(*shape, low=0, high=15, **quantization))), "uint4")


def cast(g, x, name, like):
    return marked(g.layer("CAST", x, out=like), name)


def floats(g, x):
    return g.layer("CAST", x, out=f32())


def in_bfloat16(name, *others):
    def draw(g):
        x = cast(g, f32(3, 19, low=-9, high=9), "bfloat16", f32())
        rest = [marked(g.tensor(const(other)), "bfloat16") for other in others]
        return floats(g, marked(g.layer(name, x, *rest), "bfloat16"))

    return draw


MODELS = {
    "int2 hybrid dense": lambda g: g.layer(
        "FULLY_CONNECTED", f32(3, 19), int2(g, 5, 19, scale=SCALES), const(f32(5))
    ),
    "int2 dense": lambda g: g.layer(
        "FULLY_CONNECTED", i8(3, 19, zero=4), int2(g, 5, 19, scale=SCALES), None, out=i8(scale=0.4)
    ),
    "int2 dequantize": lambda g: g.layer("DEQUANTIZE", int2(g, 5, 7, scale=SCALES, zero=1)),
    "int2 embedding": lambda g: g.layer(
        "EMBEDDING_LOOKUP", i32(9, low=0, high=4), int2(g, 5, 12, scale=SCALES), out=f32()
    ),
    "from int2": lambda g: floats(g, int2(g, 3, 7)),
    "to int2": lambda g: floats(g, cast(g, f32(19, low=-5, high=5), "int2", i8(scale=None))),
    "uint4 dequantize": lambda g: g.layer("DEQUANTIZE", uint4(g, 5, 7, zero=8)),
    "uint4 quantize": lambda g: g.layer(
        "DEQUANTIZE", marked(g.layer("QUANTIZE", f32(19), out=u8(scale=0.125, zero=5)), "uint4")
    ),
    "from uint4": lambda g: floats(g, uint4(g, 3, 7, zero=0)),
    "to uint4": lambda g: floats(g, cast(g, f32(19, low=-9, high=30), "uint4", u8(scale=None))),
    "to bfloat16": lambda g: floats(g, cast(g, given(EDGES), "bfloat16", f32())),
    "bfloat16 maximum": in_bfloat16("MAXIMUM", f32(19)),
    "bfloat16 atan2": in_bfloat16("ATAN2", f32(3, 19)),
    "bfloat16 floor": in_bfloat16("FLOOR"),
    "bfloat16 tanh": in_bfloat16("TANH"),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_file_gives_what_litert_does(name, tmp_path):
    model, arrays = model_of(MODELS[name])
    (expected,) = in_litert(model, arrays)
    for backend in ("ref", "neon", "opencl,neon"):
        (found,) = armrun.load(saved(model, tmp_path), backend, exact=True).run(*arrays)
        assert found.dtype == expected.dtype
        np.testing.assert_allclose(found, expected, 1e-5)


@pytest.mark.parametrize(
    "draw",
    [
        lambda g: g.layer("FULLY_CONNECTED", f32(1, 4), uint4(g, 2, 4, zero=8), None),
        lambda g: g.layer("EMBEDDING_LOOKUP", i32(1), int2(g, 2, 4, zero=1), out=f32()),
    ],
)
def test_a_zero_point_that_would_be_ignored_is_refused(draw):
    with pytest.raises(armrun.Error, match="zero points of 0"):
        model_of(draw)


def test_a_bitcast_of_held_values_is_refused():
    with pytest.raises(armrun.Error, match="cannot take bfloat16"):
        model_of(lambda g: g.layer("BITCAST", cast(g, f32(2), "bfloat16", f32()), out=i32()))
