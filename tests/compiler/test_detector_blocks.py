"""YOLO's SiLU, padding, slices and joins take no steps of their own, and change no result."""

import numpy as np
import pytest
from sketches import model_of

from armrun import Network
from armrun.backends.opencl import driver
from armrun.errors import Unsupported
from armrun.tools.validate.cases import const, f32, i8

AROUND = [[0, 0], [1, 1], [1, 1], [0, 0]]


@pytest.fixture(params=["neon", "opencl"])
def backend(request):
    if request.param == "opencl":
        try:
            driver.choose_device(None)
        except Unsupported as error:
            pytest.skip(str(error))
    return request.param


def kernels(draw, backend, tolerance=1e-5):
    """The first words of the kernels' names, once the result is that of the file's own layers."""
    model, inputs = model_of(draw)
    (got,), events = Network(model, backend).profile(*inputs)
    (want,) = Network(model, backend, fuse=False).run(*inputs)
    assert len(np.unique(want)) > 20
    assert np.abs(got.astype(float) - want).max() <= tolerance * np.abs(want).max()
    steps = dict.fromkeys(event.step for event in events)
    names = (step.kernel for step in steps if step.layer and "flip" not in step.kernel)
    return ["copy" if "copy" in name else name.replace("_", " ").split()[0] for name in names]


def silu(g, x):
    return g.layer("MUL", x, g.layer("LOGISTIC", x))


def conv(g, x, outputs, kernel=1, kind=f32, **options):
    weights = kind(outputs, kernel, kernel, x.shape[3], **({"scale": 0.002} if kind is i8 else {}))
    return silu(g, g.layer("CONV_2D", x, const(weights), None, **options))


def test_a_split_block_is_only_its_convolutions(backend):
    def draw(g):
        both = conv(g, g.tensor(f32(1, 7, 9, 5)), 12)
        first, second = (g.layer("SLICE", both, [0, 0, 0, at], [1, 7, 9, 6]) for at in (0, 6))
        third = g.layer("ADD", second, conv(g, conv(g, second, 6, 3), 6, 3))
        return conv(g, g.layer("CONCATENATION", first, second, third, axis=3), 7)

    assert kernels(draw, backend) == ["conv"] * 4


def test_a_hybrid_layer_reads_from_before_its_padding(backend):
    def draw(g):
        padded = g.layer("PAD", f32(2, 8, 8, 5, low=0.5, high=2), AROUND)
        return conv(g, padded, 9, 3, i8, stride=(2, 2), padding="valid")

    assert kernels(draw, backend) == ["dynamic", "conv"]


@pytest.mark.parametrize("kind", [f32, i8])
def test_one_input_in_each_group_is_depthwise_and_takes_its_silu(kind, backend):
    def draw(g):
        weights = kind(11, 3, 3, 1, **({"scale": 0.01} if kind is i8 else {}))
        return silu(g, g.layer("CONV_2D", f32(1, 6, 7, 11), const(weights), None))

    assert kernels(draw, backend) == ["dynamic", "map"] * (kind is i8) + ["depthwise"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("name", ["MUL", "ADD", "SUB"])
def test_a_quantized_silu_is_a_table(name, order, backend):
    def draw(g):
        weights, out = const(i8(9, 1, 1, 5, scale=0.004)), i8(scale=0.05, zero=-9)
        x = g.layer("CONV_2D", i8(1, 9, 9, 5, scale=0.02), weights, None, out=out)
        gate = g.layer("LOGISTIC", x, out=i8(scale=1 / 256, zero=-128))
        return g.layer(name, *(x, gate)[::order], out=i8(scale=0.03, zero=-70))

    assert kernels(draw, backend, tolerance=0) == ["conv"]


def test_upsampling_writes_into_its_concatenation(backend):
    def draw(g):
        large = g.layer("RESIZE_NEAREST_NEIGHBOR", f32(1, 3, 4, 5), [6, 12])
        return g.layer("CONCATENATION", large, conv(g, g.tensor(f32(1, 6, 12, 3)), 4), axis=3)

    assert sorted(kernels(draw, backend)) == ["conv", "copy"]


def test_silu_at_the_ends_of_the_floats():
    x = np.float32([-np.inf, -3e38, -100, -20, -1, 0, 1e-3, 20, 100, 3e38, np.inf, np.nan])
    model, _ = model_of(
        lambda g: silu(g, g.layer("FULLY_CONNECTED", f32(12, 1), const(f32(values=[[1]])), None))
    )
    got, want = (Network(model, name).run(x[:, None])[0] for name in ("neon", "ref"))
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-30)
