"""`quantize:` on dead tensors, tiny ranges and lopsided scales: LiteRT must run the result."""

import itertools

import numpy as np
import pytest
from litert_oracle import in_every_kernel_set

import armrun
from armrun.formats.quantizer import Quantizer, calibrate
from armrun.tools.validate.cases import const, f32, graph_case
from armrun.tools.validate.cases.recurrent import CASES as RECURRENT

RANGES = [(-1, 1), (0, 0), (-1e-7, 1e-7), (-1e4, -1e3), (-1e4, 1e-3)]
SIZES = [1, 0, 1e-7, 1e5]
UNARY = "RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH GELU ELU EXP ABS LOGISTIC TANH LOG_SOFTMAX"


def spread(size, *shape):
    return const(f32(*shape, low=-size, high=size))


def weighted(name, shape, bias):
    def draw(g, x, size):
        inputs = [x, spread(size, *shape), const(f32(4, low=bias, high=bias))]
        if name == "TRANSPOSE_CONV":
            inputs[:2] = [1, 4, 4, 4], inputs[1], x
        return g.layer(name, *inputs, activation="relu")

    return draw


def scaled(g, x, size):
    return x if size == 1 else g.layer("MUL", x, spread(size, 4))


def cancelling(g, x, size):
    return g.layer("CONCATENATION", x, g.layer("MUL", x, -1.0 * size), axis=1)


LAYERS = {name: lambda g, x, k, n=name: g.layer(n, scaled(g, x, k)) for name in UNARY.split()}
for name in ("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "PRELU", "MAXIMUM", "BATCH_MATMUL"):
    LAYERS[name] = lambda g, x, k, n=name: g.layer(n, x, spread(k, 4, 4))
    LAYERS[f"{name} of two"] = lambda g, x, k, n=name: g.layer(n, x, scaled(g, x, k))
for name in ("ADD", "MUL"):
    LAYERS[f"dead {name}"] = lambda g, x, k, n=name: g.layer(
        n, g.layer("ABS", x), -2.0 * k, activation="relu"
    )
for name in ("MEAN", "SUM"):
    LAYERS[name] = lambda g, x, k, n=name: g.layer(n, cancelling(g, x, k), [1, 2])
SHAPES = {
    "CONV_2D": (4, 3, 3, 4),
    "TRANSPOSE_CONV": (4, 3, 3, 4),
    "DEPTHWISE_CONV_2D": (1, 3, 3, 4),
    "FULLY_CONNECTED": (4, 4),
}
for (name, shape), bias in itertools.product(SHAPES.items(), (1, -1e3)):
    LAYERS[f"{name} {bias}"] = weighted(name, shape, bias)
LAYERS["LEAKY_RELU"] = lambda g, x, k: g.layer("LEAKY_RELU", x, alpha=float(k))
LAYERS["SOFTMAX"] = lambda g, x, k: g.layer("SOFTMAX", x, beta=float(k))
LAYERS["CONCATENATION"] = lambda g, x, k: g.layer(
    "CONCATENATION", g.layer("SUB", x, x), scaled(g, x, k), axis=1
)


def quantized(case, dtype, arrays):
    model = case.model()
    graph = model.graphs[0]
    Quantizer(graph, calibrate(graph, [arrays]), np.dtype(dtype)).run(float_ends=True)
    return model


def row(draw, size, low, high):
    x = f32(1, 4, 4, 4, low=low, high=high)
    return graph_case("ADD", f"{size} {low} {high}", lambda g: draw(g, g.tensor(x), size))


def check_in_litert(jobs):
    for model, arrays in jobs:
        sets = in_every_kernel_set(model, arrays)
        assert len(sets) == 3, f"LiteRT refuses {model.name}"
        (own,) = armrun.Network(model, "ref").run(*arrays)
        step = model.graphs[0].layers[-1].input().scale
        allowed = 1.01 * step + 1e-5 * np.abs(own).max()  # a layer may have stayed float
        np.testing.assert_allclose(own, sets[0][0], 0, allowed, err_msg=model.name)


@pytest.mark.parametrize("name", LAYERS)
def test_litert_runs_degenerate_ranges(name):
    rows = [row(LAYERS[name], size, *ends) for size in SIZES for ends in RANGES]
    if name == "EXP":  # calibration refuses the infinities of the largest size
        rows = rows[:15]
    dtypes = itertools.cycle(("int8", "uint8"))
    check_in_litert([(quantized(r, t, r.inputs()), r.inputs()) for r, t in zip(rows, dtypes)])


def test_litert_runs_an_lstm_that_saw_only_zeros():
    rows = [r for r in RECURRENT if r.name.startswith("UNIDIRECTIONAL_SEQUENCE_LSTM float")]
    rows = [each for each in rows if "peephole" not in each.name]  # a known difference
    zeros = [[np.zeros_like(x) for x in each.inputs()] for each in rows]
    assert zeros
    check_in_litert([(quantized(r, "int8", x), x) for r, x in zip(rows, zeros, strict=True)])


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_bias_survives_weights_of_zero(dtype):
    case = row(LAYERS["CONV_2D 1"], 0, -1, 1)
    (y,) = armrun.Network(quantized(case, dtype, case.inputs()), "ref").run(*case.inputs())
    np.testing.assert_allclose(y, 1, atol=0.005)


def test_a_dead_tensor_gets_a_share_of_its_input_step():
    case = row(lambda g, x, _: g.layer("SUB", x, x), 1, -1, 1)
    layer = quantized(case, "int8", case.inputs()).graphs[0].layers[1]
    assert layer.output.scale == pytest.approx(layer.input().scale / 127)
