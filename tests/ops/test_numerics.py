"""Known values of the roundings, the fixed-point functions and the quantized ranges."""

from itertools import pairwise

import numpy as np
import pytest
from click.testing import CliRunner

import armrun
from armrun.cli import main
from armrun.graph import SUB_BYTE
from armrun.ir.builder import Builder
from armrun.quant import fixed_point, rounding
from armrun.tools.validate.cases import case, const, f32, i8, i16, i64
from armrun.tools.validate.model import check_model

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


def lopsided(name):
    """A hybrid layer whose inputs are whole asymmetric steps, and fall between symmetric ones."""
    shape = (1, 1, 256, 1) if name == "CONV_2D" else (1, 256)
    ones = np.ones((1, 1, 1, 1)) if name == "CONV_2D" else np.eye(256)
    x = f32(*shape, values=np.arange(256))
    return case(name, x, const(i8(values=ones, scale=1)), out=f32())


@pytest.mark.parametrize("name", ["FULLY_CONNECTED", "BATCH_MATMUL", "CONV_2D"])
@pytest.mark.parametrize("backend", ["neon", "opencl,neon"])
def test_hybrid_ranges_are_asymmetric_unless_exact(name, backend):
    made, x = lopsided(name), np.arange(256)
    symmetric = np.floor(x * 127 / 255 + 0.5) * 255 / 127
    for exact, expected in (False, x), (True, symmetric):
        network = armrun.Network(made.model(), backend, exact=exact)
        np.testing.assert_allclose(network.run(*made.inputs())[0].ravel(), expected, 1e-6)
        assert check_model(network, [made.inputs()], "ref", None).passed


def test_validation_notices_the_wrong_range(monkeypatch):
    made, measure = lopsided("FULLY_CONNECTED"), Builder.dynamic_quantize
    monkeypatch.setattr(
        Builder, "dynamic_quantize", lambda self, x, symmetric: measure(self, x, True)
    )
    assert not check_model(armrun.Network(made.model()), [made.inputs()], "ref", None).passed


INT4 = """
inputs: {x: {shape: [6]}}
layers: [%s, {type: cast, dtype: float32}]"""


@pytest.mark.parametrize("backend", ["ref", "neon", "opencl,neon"])
@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ("{type: quantize, dtype: int4, scale: 2, zero_point: 1}", [-8, -4, 0, 2, 6, 7]),
        ("{type: cast, dtype: int4}", [-8, -8, -2, 2, 7, 7]),
        ("{type: cast, dtype: int2}", [-2, -2, -2, 1, 1, 1]),
        ("{type: cast, dtype: uint4}", [0, 0, 0, 2, 10, 15]),
        ("{type: cast, dtype: int8}, {type: cast, dtype: int4}", [-8, -8, -2, 2, 7, 7]),
        (
            "{type: quantize, dtype: int8, scale: 1}, {type: relu, dtype: int4, scale: 1}",
            [0, 0, 0, 2, 7, 7],
        ),
    ],
)
def test_int4_outputs_are_clamped_in_every_format(layers, expected, backend, tmp_path):
    paths = [tmp_path / name for name in ("first.yaml", "second.tflite", "third.yaml")]
    paths[0].write_text(INT4 % layers)
    for source, target in pairwise(paths):
        assert CliRunner().invoke(main, ["convert", str(source), str(target)]).exit_code == 0
    for path in paths:
        (y,) = armrun.load(path, backend).run(np.float32([-300, -10, -2, 2, 10, 300]))
        assert y.tolist() == expected


def test_validate_reaches_past_the_range_of_int4(tmp_path, monkeypatch):
    pytest.importorskip("ai_edge_litert")
    path = tmp_path / "model.yaml"
    path.write_text(INT4.replace("cast", "dequantize") % "{type: quantize, dtype: int4, scale: 1}")
    assert CliRunner().invoke(main, ["validate", str(path)]).exit_code == 0
    monkeypatch.setitem(SUB_BYTE, "int4", (-128, 127))
    assert CliRunner().invoke(main, ["validate", str(path)]).exit_code == 1


def test_int4_constants_are_written_packed(tmp_path):
    pytest.importorskip("ai_edge_litert")
    path, values = tmp_path / "model.yaml", [-8, 7, -1, 0, 3]
    path.write_text(f"""
inputs: {{x: {{shape: [5]}}}}
tensors: {{steps: {{dtype: int4, scale: 1, values: {values}}}}}
layers: [{{type: dequantize, inputs: [steps]}}, {{type: add, inputs: [x, previous]}}]""")
    assert armrun.load(path, "litert").run(np.zeros(5, np.float32))[0].tolist() == values
    path.write_text(path.read_text().replace("-8", "-9"))
    with pytest.raises(armrun.Error, match="int4 values must be from -8 to 7"):
        armrun.load(path)
