"""Seeded random pooling layers and output stages, against definitions written out in loops.

These need neither LiteRT nor hypothesis, and are small enough to run under emulation.
"""

import itertools
import math
import random
from fractions import Fraction

import numpy as np
import pytest

import armrun
from armrun.backends.cpu.target import isas
from armrun.tools.validate.cases import case, const, f32, given, i8, u8

ROUNDS = 40
ENDS = (-(2**31), -(2**31) + 1, -1, 0, 1, 2**30, 2**31 - 1)


def reference_and_native(made):
    """The reference's output, once every ISA has agreed with it."""
    model, arrays = made.model(), made.inputs()
    expected = armrun.Network(model, "ref").run(*arrays)
    for isa in isas():
        outputs = armrun.Network(model, "neon", isa=isa, threads=2).run(*arrays)
        fault = made.mismatch(outputs, expected, exact=True)
        assert fault is None, f"{made.name} on {isa}: {fault}"
    return expected[0]


def windows(inputs, size, stride, before, after, rounding):
    """Along one axis, each window's inputs and its length with the padding."""
    moves = getattr(math, rounding)((inputs + before + after - size) / stride)
    for start in range(-before, moves * stride - before + 1, stride):
        stop = min(start + size, inputs + after)
        yield range(max(start, 0), min(stop, inputs)), stop - start


def pooled(x, pool, size, stride, padding, rounding, exclude_padding):
    """Of real values, as NHWC."""
    rows, columns = (
        list(windows(*each, rounding))
        for each in zip(x.shape[1:3], size, stride, padding[::2], padding[1::2])
    )
    result = np.zeros((len(x), len(rows), len(columns), x.shape[3]))
    for (i, (ys, height)), (j, (xs, width)) in itertools.product(
        enumerate(rows), enumerate(columns)
    ):
        if values := [x[:, row, column] for row in ys for column in xs]:
            count = len(values) if exclude_padding else height * width
            result[:, i, j] = {
                "max": np.max(values, 0),
                "average": np.sum(values, 0) / count,
                "l2": np.sqrt(np.sum(np.square(values), 0) / count),
            }[pool]
    return result


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_pooling(seed):
    draw = random.Random(seed)
    image, channels = (draw.randint(1, 9), draw.randint(1, 9)), draw.choice((1, 3, 16, 17, 67))
    options = {
        "pool": draw.choice(("max", "average", "average", "l2")),
        "size": tuple(draw.randint(1, size) for size in image),
        "stride": (draw.randint(1, 3), draw.randint(1, 3)),
        "padding": tuple(draw.choice((0, 0, 1, 2)) for _ in range(4)),
        "rounding": draw.choice(("floor", "ceil")),
        "exclude_padding": draw.random() < 0.5,
    }
    layout, order = draw.choice((("nhwc", (0, 1, 2, 3)), ("nchw", (0, 3, 1, 2))))
    shape = [(draw.randint(1, 2), *image, channels)[axis] for axis in order]
    make = f32 if options["pool"] == "l2" else draw.choice((f32, i8, u8))
    pairs = [(1, 0)] * 2
    if make is not f32:
        pairs = [(draw.choice((0.05, 0.033)), draw.choice((7, 100))) for _ in range(2)]
    x, out = (make(*shape) if make is f32 else make(*shape, scale=s, zero=z) for s, z in pairs)
    made = case("POOLING2D", x, out=out, layout=layout, **options)

    found = reference_and_native(made).transpose(np.argsort(order))
    (scale, zero), (out_scale, out_zero) = pairs
    real = (made.inputs()[0].transpose(np.argsort(order)).astype(float) - zero) * scale
    expected = pooled(real, **options) / out_scale + out_zero
    if make is not f32:
        expected = expected.clip(np.iinfo(found.dtype).min, np.iinfo(found.dtype).max)
    assert found.shape == expected.shape
    assert np.abs(found - expected).max() <= (1e-5 if make is f32 else 0.5001)


def staged(x, bias, multiplier, shift, offset):
    total = (x + bias + 2**31) % 2**32 - 2**31
    high = min(math.floor(Fraction(total * multiplier, 2**31) + Fraction(1, 2)), 2**31 - 1)
    magnitude = math.floor(Fraction(abs(high), 2**shift) + Fraction(1, 2))
    return (magnitude if high >= 0 else -magnitude) + offset


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_output_stage(seed):
    draw = random.Random(seed)
    channels, shift = draw.choice((1, 5, 16, 35)), draw.choice((0, 1, 2, 7, 16, 24, 31))
    multiplier = draw.choice((2**30, draw.choice(ENDS), draw.randrange(2**30, 2**31)))
    dtype = draw.choice(("uint8", "int8", "int16"))

    def number():
        """An end of int32, or a value near the output's range, of which many are ties."""
        near = (draw.randint(-300, 300) << shift) + draw.choice((0, 0, 0, -1, 1))
        return draw.choice(ENDS) if draw.random() < 0.15 or abs(near) >= 2**31 else near

    rows = [[number() for _ in range(channels)] for _ in range(6)]
    bias = [draw.choice((0, 0, number())) for _ in range(channels)]
    options = {"multiplier": multiplier, "shift": shift, "offset": draw.randint(-50, 130)}
    low, high = draw.choice(((-32768, 32767), (-32768, 32767), (3, 100)))
    made = case("OUTPUT_STAGE", given(rows), const(bias), dtype=dtype, min=low, max=high, **options)

    steps = [[staged(x, b, **options) for x, b in zip(row, bias)] for row in rows]
    expected = np.clip(steps, max(low, np.iinfo(dtype).min), min(high, np.iinfo(dtype).max))
    found = reference_and_native(made)
    assert found.dtype == dtype
    assert found.tolist() == expected.tolist()


def load_layer(folder, tensor, layer, backend):
    path = folder / "layer.yaml"
    path.write_text(f"inputs:\n  x: {tensor}\nlayers:\n  - {layer}\n")
    return armrun.load(path, backend=backend)


@pytest.mark.parametrize("backend", ["ref", "neon"])
def test_output_stage_from_yaml_rounds_twice(tmp_path, backend):
    layer = "{type: output_stage, bias: [3, -7], multiplier: 1073741824, shift: 1, offset: 10}"
    network = load_layer(tmp_path, "{shape: [2, 2], dtype: int32}", layer, backend)
    (y,) = network.run(np.array([[2, 2], [-9, 1007]], np.int32))
    assert (y.dtype, y.tolist()) == (np.uint8, [[12, 9], [8, 255]])


@pytest.mark.parametrize("backend", ["ref", "neon"])
def test_pooling_from_yaml(tmp_path, backend):
    layer = """{type: pooling2d, pool: average, size: [3, 2], stride: [2, 1], padding: [1, 1, 0, 1],
       rounding: ceil, exclude_padding: true, layout: nchw}"""
    network = load_layer(tmp_path, "{shape: [1, 1, 4, 2]}", layer, backend)
    (y,) = network.run(np.arange(8, dtype=np.float32).reshape(1, 1, 4, 2))
    assert y.tolist() == [[[[1.5, 2], [4.5, 5], [6.5, 7]]]]


@pytest.mark.parametrize(
    ("dtype", "layer", "message"),
    [
        ("float32", "pooling2d, size: 9", "window of 9 does not fit"),
        ("float32", "pooling2d, size: whole", "its size is whole"),
        ("float32", "pooling2d, stride: 0", "its stride"),
        ("float32", "pooling2d, padding: -1", "its padding"),
        ("int8, scale: 0.1", "pooling2d, pool: l2", "must be float32"),
        ("float32", "output_stage", "must be int32"),
        ("int32", "output_stage, shift: 32", "from 0 to 31"),
        ("int32", "output_stage, min: 9, max: 8", "leave no value"),
        ("int32", "output_stage, bias: [1, 2, 3]", r"is \[3\], and must be \[2\]"),
    ],
)
def test_refusals(tmp_path, dtype, layer, message):
    with pytest.raises(armrun.Error, match=message):
        load_layer(
            tmp_path, f"{{shape: [1, 4, 4, 2], dtype: {dtype}}}", f"{{type: {layer}}}", "ref"
        )
