"""The sequence LSTM: every combination of options, its state, and what it refuses."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import armrun
from armrun.formats import tflite
from armrun.ops import OPERATORS
from armrun.ops.recurrent.lstm_cell import STATES
from armrun.tools.validate.cases import f32, graph_case
from armrun.tools.validate.cases.recurrent import (
    BATCH,
    FEATURES,
    KINDS,
    LSTM,
    STEPS,
    lstm,
    lstm_inputs,
)

SLOTS = OPERATORS[LSTM].input_names
COMBINATIONS = [
    tuple(itertools.compress(FEATURES, flags))
    for flags in itertools.product((False, True), repeat=len(FEATURES))
]
BACKENDS = ("ref", "neon")


def twice(model, arrays, **options):
    network = armrun.Network(model, threads=1, exact=True, **options)
    return network.run(*arrays) + network.run(*arrays)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("backend", ["litert", "neon"])
def test_all_64_combinations_agree_with_the_reference(backend, kind):
    if backend == "litert":
        pytest.importorskip("ai_edge_litert")
    assert len(COMBINATIONS) == 64
    for features in COMBINATIONS:
        case = lstm(kind, *features)
        model, arrays = case.model(), case.inputs()
        expected = twice(model, arrays, backend="ref")
        assert len(np.unique(expected[0])) > 20, f"{case.name} says little"
        fault = case.mismatch(twice(model, arrays, backend=backend), expected, exact=True)
        assert fault is None, f"{case.name}: {fault}"


def with_steps(model, count):
    x = model.graphs[0].inputs[0]
    x.shape = (BATCH, count, x.shape[2])
    return model


@pytest.mark.parametrize("kind", ["float", "hybrid", "int8"])
@pytest.mark.parametrize("backend", BACKENDS)
def test_halves_equal_the_whole_until_reset(backend, kind):
    case = lstm(kind, "peephole", "projection")
    (x,) = case.inputs()
    whole = armrun.Network(case.model(), backend).run(x)
    network = armrun.Network(with_steps(case.model(), STEPS // 2), backend)
    first, second = (network.run(half)[0] for half in np.split(x, 2, axis=1))
    assert case.mismatch([np.concatenate([first, second], 1)], whole, exact=True) is None
    assert not np.array_equal(network.run(x[:, : STEPS // 2])[0], first)
    network.reset()
    assert np.array_equal(network.run(x[:, : STEPS // 2])[0], first)


def with_explicit_state(model):
    """The model with its states as inputs and as outputs."""
    graph = model.graphs[0]
    (layer,) = graph.layers
    for state in (layer.inputs[SLOTS.index(name)] for name in STATES):
        state.is_variable = False
        graph.inputs.append(state)
        layer.outputs.append(replace(state, name=f"last_{state.name}"))
    graph.outputs = layer.outputs
    return model


@pytest.mark.parametrize("kind", ["float", "int8"])
@pytest.mark.parametrize("backend", BACKENDS)
def test_state_goes_in_and_comes_out(backend, kind):
    case = lstm(kind, "cifg")
    (x,) = case.inputs()
    whole = armrun.Network(case.model(), backend).run(x)
    model = with_explicit_state(with_steps(case.model(), STEPS // 2))
    network, halves = armrun.Network(model, backend), []
    state = [np.full(t.shape, t.zero_point, t.dtype) for t in network.inputs[1:]]
    for half in np.split(x, 2, axis=1):
        given = [each.copy() for each in state]
        sequence, *following = network.run(half, *state)
        assert all(map(np.array_equal, state, given))
        assert np.array_equal(following[0], sequence[:, -1])
        state = following
        halves.append(sequence)
    assert case.mismatch([np.concatenate(halves, 1)], whole, exact=True) is None
    with pytest.raises(armrun.Error, match="TFLite"):
        tflite.write(model)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_scale_that_overflows_is_refused(backend):
    case = lstm("int8")
    model = case.model()
    model.graphs[0].layers[0].inputs[SLOTS.index("recurrent_to_cell")].quantization.scales[0] = 3e38
    with pytest.raises(armrun.Error, match="too far apart"):
        armrun.Network(model, backend).run(*case.inputs())


def build(features, **changes):
    inputs = {"x": f32(BATCH, STEPS, 7), **lstm_inputs("float", features, 8), **changes}
    return graph_case(LSTM, "", lambda g: g.layer(LSTM, *map(inputs.get, SLOTS))).model()


@pytest.mark.parametrize("name", [name for name in SLOTS[1:] if name != "projection_bias"])
def test_a_missing_input_is_named(name):
    with pytest.raises(armrun.Error, match=f"'{name}' is missing"):
        build(("peephole", "projection", "layer_norm"), **{name: None})


@pytest.mark.parametrize("name", SLOTS[1:])
def test_a_misshapen_input_is_named(name):
    with pytest.raises(armrun.Error, match=f"'{name}' is float32"):
        build(("peephole", "projection", "layer_norm"), **{name: f32(2, 3, 4)})


@pytest.mark.parametrize(
    ("features", "given", "message"),
    [
        ((), "cell_to_forget", "'cell_to_input' is missing"),
        (("cifg",), "cell_to_output", "'cell_to_forget' is missing"),
        (("cifg",), "input_bias", "'input_to_input' is missing"),
        (("cifg", "layer_norm"), "input_norm", "'input_norm' has nothing to act on"),
        ((), "output_norm", "'input_norm' is missing"),
        ((), "projection_bias", "'projection_weights' is missing"),
    ],
)
def test_a_half_given_option_is_refused(features, given, message):
    with pytest.raises(armrun.Error, match=message):
        build(features, **{given: f32(8)})
