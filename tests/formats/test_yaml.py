"""YAML networks: what their keys mean, and how mistakes are reported."""

from pathlib import Path

import numpy as np
import pytest

import armrun
from armrun import formats
from armrun.data.random import random_inputs
from armrun.formats import tflite
from armrun.quant.rounding import dequantize, quantize

NETWORKS = Path(__file__).parents[1] / "networks"
IMAGE = "inputs: {x: {shape: [1, 4, 4, 2]}}\n"
PAIR = "inputs: {x: {shape: [1, 2]}}\n"


@pytest.fixture
def write(tmp_path):
    def write(text, name="net.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


def run(path, *inputs):
    network = armrun.load(path, backend="ref")
    return network.run(*(np.array(x, t.dtype) for x, t in zip(inputs, network.inputs)))


def run_real(path, inputs):
    model = formats.read_model(path)
    graph = model.graphs[0]
    outputs = armrun.Network(model, backend="ref").run(*map(quantize, inputs, graph.inputs))
    return list(map(dequantize, outputs, graph.outputs))


def snr_db(values, expected):
    return 10 * np.log10(np.sum(expected**2) / np.sum((values - expected) ** 2))


def operators(path):
    return [layer.operator.name for layer in formats.read_model(path).graphs[0].layers]


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ("{type: fully_connected, weights: [[1, 2], [3, 4]], bias: [3, -7]}", [[8, 4]]),
        ("{type: Fully-Connected, weights: [[1, -2]], activation: RELU}", [[0]]),
        ("{type: sub, a: 1}", [[0, -1]]),
        ("{type: sub, b: 1e-0}", [[0, 1]]),
        ("{type: mul, b: 2, repeat: 3}", [[8, 16]]),
        ("{type: mul, b: 2, repeat: 0}", [[1, 2]]),
        ("{type: add, inputs: [x, x], repeat: 3}", [[4, 8]]),
        ("{type: add, inputs: [x, previous], repeat: 2}", [[3, 6]]),
        ("neg, {type: concatenation, inputs: [x, previous, [[9]]], axis: 1}", [[1, 2, -1, -2, 9]]),
        ("{name: no, type: unpack, num: 2, axis: 1}, {type: neg, inputs: 'no:1'}", [-2]),
        ("&twice {type: mul, b: 2}, *twice, {<<: *twice, b: 5}", [[20, 40]]),
        ("{type: add, b: {values: 3, shape: [2, 1], dtype: float32}}", [[4, 5], [4, 5]]),
        (
            "{type: shape}, {type: reverse_v2, axes: [0]}, {type: reshape, inputs: [x, previous]}",
            [[1], [2]],
        ),
        ("{type: quantize, dtype: uint8, scale: 0.5, zero_point: 3}", [[5, 7]]),
    ],
)
def test_layers(write, layers, expected):
    assert run(write(f"{PAIR}layers: [{layers}]"), [[1, 2]])[0].tolist() == expected


def test_blocks_take_parameters_and_named_inputs(write):
    path = write(f"""{PAIR}
blocks:
  scaled: {{parameters: {{by: 10}}, layers: [{{type: mul, b: $by}}]}}
  mix:
    parameters: [by]
    inputs: [first, second]
    layers:
      - {{name: big, type: scaled, by: $by}}
      - {{name: total, type: add, inputs: [big, second]}}
    outputs: [total, big]
layers:
  - {{name: big, type: scaled}}
  - {{name: both, type: mix, inputs: [x, big], by: 3}}
outputs: [both, "both:1", big]
""")
    assert [y.tolist() for y in run(path, [[1, 2]])] == [[[13, 26]], [[3, 6]], [[10, 20]]]


def test_control_flow_and_signatures():
    path = NETWORKS / "loop.yaml"
    assert run(path, [1, 2, 3, 4])[0].tolist() == [8, 16, 24, 32]
    negate = armrun.load(path, backend="ref", signature="negate")
    assert negate.run(np.float32([1, -2]))[0].tolist() == [-1, 2]


def test_seeded_weights_follow_the_seed_and_the_name(write):
    def weights(text):
        return formats.read_model(write(text)).graphs[0].layers[-1].input(1).data

    layer = "{name: a, type: fully_connected, units: 1}"
    first = weights(f"{PAIR}layers: [{layer}]")
    # Stored networks must give the same results in every release.
    assert first.ravel().tolist() == pytest.approx([0.07224829, -0.13025622])
    assert np.array_equal(
        first, weights(f"{PAIR}layers: [{{type: fully_connected, units: 2}}, {layer}]")
    )
    assert not np.array_equal(first, weights(f"seed: 1\n{PAIR}layers: [{layer}]"))


def test_seeded_weights_keep_a_deep_network_in_range(write):
    path = write("""
inputs: {x: {shape: [8, 128]}}
layers: [{type: fully_connected, units: 128, activation: relu, repeat: 30}]""")
    assert 0.1 < run(path, np.random.default_rng(0).normal(size=(8, 128)))[0].std() < 10


def test_weights_come_from_a_file_beside_the_network(write, tmp_path):
    path = write(f"{PAIR}weights: w.npz\nlayers: [{{name: d, type: fully_connected, units: 1}}]")
    good = {"d/weights": np.array([[3.0, 4.0]]), "d/bias": np.float32([5])}
    np.savez_compressed(tmp_path / "w.npz", **good)
    assert run(path, [[1, 2]])[0].tolist() == [[16]]
    for arrays, message in [
        ({"d/weight": good["d/weights"]}, "unknown array 'd/weights'; the nearest is 'd/weight'"),
        (good | {"d/weights": np.ones((2, 1))}, r"is \[2, 1\], not \[1, 2\]"),
        (good | {"d/bias": np.array([print])}, "holds object"),
    ]:
        np.savez(tmp_path / "w.npz", **arrays)
        with pytest.raises(armrun.Error, match=f"net.yaml:3: .*{message}"):
            formats.read_model(path)
    (tmp_path / "w.npz").write_bytes((tmp_path / "w.npz").read_bytes()[:-30])
    with pytest.raises(armrun.Error, match=r"not a whole \.npz"):
        formats.read_model(path)


def test_dynamic_sizes(write):
    path = write("inputs: {x: {shape: [-1, 4, 2], dynamic: [1]}}\nlayers: [neg]")
    assert formats.read_model(path).graphs[0].inputs[0].shape == (1, 4, 2)
    assert run(path, np.ones((32, 3, 2)))[0].shape == (32, 3, 2)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_quantize_stays_close_to_float(write, dtype):
    source = NETWORKS / "blocks.yaml"
    path = write(f"{source.read_text()}quantize: {dtype}")
    graph = formats.read_model(path).graphs[0]
    assert {tensor.dtype.name for layer in graph.layers for tensor in layer.outputs} == {dtype}
    assert graph.layers[0].input(1).scales.size == (8 if dtype == "int8" else 1)
    assert [tensor.name for tensor in graph.outputs] == ["logits", "features"]
    inputs = random_inputs(formats.read_model(source).graphs[0], seed=99)
    assert min(map(snr_db, run_real(path, inputs), run_real(source, inputs))) > 28


@pytest.mark.parametrize(
    "options",
    ["", "cifg: true, peephole: true", "projection: 8, cell_clip: 3", "layer_norm: true"],
)
def test_quantize_gives_an_integer_lstm(write, options):
    lstm = f"{{type: unidirectional_sequence_lstm, units: 16, {options}}}"
    text = f"inputs: {{x: {{shape: [2, 12, 10]}}}}\nlayers: [{lstm}]\n"
    source, path = write(text, "float.yaml"), write(f"{text}quantize: int8")
    assert operators(path) == ["UNIDIRECTIONAL_SEQUENCE_LSTM"]
    inputs = random_inputs(formats.read_model(source).graphs[0], seed=99)
    assert snr_db(*run_real(path, inputs), *run_real(source, inputs)) > 25


def test_lstm_states_pass_in_and_out(write):
    lstm = "{name: lstm, type: unidirectional_sequence_lstm, units: 3"
    whole = write(f"inputs: {{x: {{shape: [1, 4, 2]}}}}\nlayers: [{lstm}}}]", "whole.yaml")
    half = write(f"""
inputs: {{x: {{shape: [1, 2, 2]}}, h: {{shape: [1, 3]}}, c: {{shape: [1, 3]}}}}
layers: [{lstm}, output_state: h, cell_state: c}}]""")
    x = np.random.default_rng(0).normal(size=(1, 4, 2))
    _, *states = run(half, x[:, :2], np.zeros((1, 3)), np.zeros((1, 3)))
    assert run(half, x[:, 2:], *states)[0] == pytest.approx(run(whole, x)[0][:, 2:], abs=1e-6)


def test_quantize_leaves_a_layer_with_no_integer_form_in_float(write):
    path = write(f"{PAIR}layers: [relu, neg, relu]\nquantize: {{float_io: true}}")
    assert operators(path) == [
        "QUANTIZE",
        "RELU",
        "DEQUANTIZE",
        "NEG",
        "QUANTIZE",
        "RELU",
        "DEQUANTIZE",
    ]


def test_quantize_calibrates_on_given_inputs(write, tmp_path):
    np.savez(tmp_path / "samples.npz", x=np.float32([[0, 10], [-41, 3], [5, 214]]))
    path = write(f"{PAIR}layers: [relu]\nquantize: {{dtype: uint8, inputs: samples.npz}}")
    x = formats.read_model(path).graphs[0].inputs[0]
    assert (x.scale, x.zero_point) == (1, 41)


def test_model_layer_embeds_files_relative_to_its_own(write, tmp_path):
    inner = write(f"{PAIR}layers: [{{type: mul, b: 3}}]", "parts/triple.yaml")
    (tmp_path / "parts/triple.tflite").write_bytes(tflite.write(formats.read_model(inner)))
    write(f"{PAIR}layers: [{{type: model, path: triple.tflite, repeat: 2}}]", "parts/nine.yaml")
    path = write("inputs: {v: {shape: [2]}}\nlayers: [{type: model, path: parts/nine.yaml}, neg]")
    assert run(path, [1, 2])[0].tolist() == [[-9, -18]]


@pytest.mark.parametrize(
    ("given", "value"),
    [("dtype: float32", 4), ("dtype: uint8", 18), ("dtype: int8, scale: 2", 2)],
)
def test_model_layer_adapts_what_it_is_given(write, given, value):
    inner = "inputs: {x: {shape: [1], dtype: uint8, scale: 0.5, zero_point: 10}}\n"
    write(f"{inner}layers: [dequantize]", "inner.yaml")
    path = write(
        f"inputs: {{x: {{shape: [1], {given}}}}}\nlayers: [{{type: model, path: inner.yaml}}]"
    )
    assert run(path, [value])[0].tolist() == [4]


def test_a_file_as_people_save_it(write):
    text = (NETWORKS / "integers.yaml").read_text()
    other = text.replace("\n", "\r\n").replace("size: 2", "size:\N{NO-BREAK SPACE}'2'")
    models = [write(text), write("\ufeff" + other, "net.YML")]
    assert len({tflite.write(formats.read_model(path)) for path in models}) == 1


def test_an_empty_description_is_none(write):
    text = "description:\ninputs: {x: {shape: [1]}}\nlayers: [relu]"
    assert formats.read_model(write(text)).description == ""


def doubling(levels):
    blocks = "".join(
        f"  b{n + 1}: {{layers: [{', '.join([f'b{n}'] * 9)}]}}\n" for n in range(levels)
    )
    return (
        f"layers: [b{levels}]\nblocks:\n  b0: {{layers: [{{type: relu, repeat: 999}}]}}\n{blocks}"
    )


LAUGHS = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("layer: []", 2, "unknown key 'layer'; the nearest is 'layers'"),
        ("layers:\n- type: conv2d\n  filters: 2\n  strides: 2", 5, "the nearest is 'stride'"),
        ("layers:\n- {type: conv2}", 3, "unknown type 'conv2'; the nearest is 'conv2d'"),
        ("layers:\n- {typ: relu}", 3, "the nearest is 'type'"),
        ("layers:\n- {type: conv2d, filters:2}", 3, "space after its colon"),
        ("layers:\n- {type: conv2d}", 3, "'filters' is missing"),
        ("layers:\n- {type: conv2d, filters: 2.5}", 3, "filters must be a whole number"),
        ("layers:\n- {type: conv2d, filters: 1, stride: [1, 2, 3]}", 3, "a list of 2"),
        ("layers:\n- {type: conv2d, filters: 1, padding: vaild}", 3, "the nearest is 'valid'"),
        ("layers:\n- {type: conv2d, filters: 2, bias: [1]}", 3, r"bias is \[1\], .* need \[2\]"),
        ("layers:\n- {type: reshape, shape: [5]}", 3, "reshape 'reshape_1': .* cannot be reshaped"),
        ("layers:\n- {type: add, b: [1, 2, 3]}", 3, "do not broadcast"),
        ("layers:\n- {type: add, b: [[1], []]}", 3, "same length"),
        ("layers:\n- {type: add}", 3, "'b' is missing"),
        ("layers:\n- {type: relu, inputs: [x, x]}", 3, "2 are given"),
        ("layers:\n- {type: relu, inputs: [y]}", 3, "unknown name 'y'"),
        ("layers:\n- {name: a, type: relu, inputs: b}\n- {name: b, type: relu}", 3, "listed above"),
        ("layers:\n- {name: a, type: relu}\n- {name: a, type: relu}", 4, "used twice"),
        ("layers: [relu]\noutputs: [rleu_1]", 3, "the nearest is 'relu_1'"),
        ("layers: [relu]\nlayers: [tanh]", 3, "'layers' is also on line 2"),
        ("layers: [relu]\nversion: 2", 3, "reads version 1"),
        ("layers: [relu]\nquantize: int9", 3, "the nearest is 'int8'"),
        ("layers: [relu]\n---\nlayers: []", 4, "second document"),
        ("layers:\n\t- relu", 3, "not tabs"),
        ("layers: !!python/object/apply:os.getcwd []", 2, "tags"),
        ("layers: &a [*a]", 2, "names nothing that is complete"),
        ("layers: " + "[" * 100_000, 2, "nest"),
        (LAUGHS, 9, "limit of 4000000 values"),
        ("layers:\n- {type: relu, repeat: 1000000000}", 3, "limit of 200000 layers"),
        (doubling(9), 4, "limit of 200000 layers"),
        ("layers:\n- {type: fully_connected, units: 2000000000}", 3, "limit of 2 GiB"),
        ("layers:\n- {type: fully_connected, units: 999, repeat: 99999}", 3, "GiB of memory"),
        ("layers:\n- {type: relu, name: " + "n" * 2001 + "}", 3, "limit of 2000 characters"),
        ("layers: [b]\nblocks:\n  b: {layers: [b]}", 4, "uses itself"),
        ("layers: [b]\nblocks:\n  b: {layers: [{type: add, b: $k}]}", 4, "unknown parameter 'k'"),
        ("layers:\n- {type: b}\nblocks: {b: {parameters: [k], layers: []}}", 3, "'k' is missing"),
        ("layers:\n- {type: model, path: net.yaml}", 3, "includes itself"),
        (
            "layers:\n- {type: model, path: keyword_spotter}",
            3,
            r"is \[-1, 49, 10, 1\], and is given",
        ),
        ("layers:\n- {type: quantize, dtype: int8, scale: 1, zero_point: 200}", 3, "zero point"),
        ("layers:\n- {type: quantize, dtype: int8, scale: 1}\n- {type: add, b: 1}", 4, "`scale`"),
        (
            "layers: []\ngraphs:\n g: {inputs: {}, layers: [{type: call_once, init: g}]}",
            4,
            "itself",
        ),
    ],
    ids=lambda value: str(value)[:40],
)
def test_mistakes_give_the_line_and_the_cause(write, text, line, message):
    with pytest.raises(armrun.Error, match=rf"^\S*net.yaml:{line}: .*{message}"):
        formats.read_model(write(IMAGE + text))


def test_no_break_spaces_stay_only_inside_strings(write):
    text = """# é 😀 it's_copied
name:_"a_b"_#_c
description:_|_#_d
__one_two
__three
inputs:_{'x_y':_{shape:_[1,_2]}}
layers:
__-_{type:_relu,_name:_&n_'it''s_é',_inputs:_["x_y"]}
"""
    model = formats.read_model(write(text.replace("_", "\xa0")))
    graph = model.graphs[0]
    found = model.name, model.description, graph.inputs[0].name, graph.layers[0].name
    assert found == ("a\xa0b", "one\xa0two\nthree\n", "x\xa0y", "it's\xa0é")


WIDE = "inputs: {x: {shape: [1, 16000]}}\n"
DENSE = "{type: fully_connected, units: 16000"
FILLS = "".join(
    f"{{type: fill, inputs: [[16000, 16000], {n}.5], name: f{n}}}, "
    f"{{type: add, inputs: [{f's{n - 1}' if n else 'x'}, f{n}], name: s{n}}}, "
    for n in range(20)
)


@pytest.mark.parametrize(
    "text",
    [
        f"{WIDE}layers: [{DENSE}, repeat: 20}}]",
        f"{WIDE}layers: [{(DENSE + '}, ') * 20}]\nquantize: int8",
        WIDE.replace("]", "], dtype: int8, scale: 1")
        + f"layers: [{(DENSE + ', scale: 1}, ') * 20}]",
        f"{WIDE}layers: [{'{type: add, b: {shape: [16000, 16000], values: 1.5}}, ' * 20}]",
        f"{WIDE}layers: [{FILLS}]",
        "inputs: {x: {shape: [2, 2], dtype: uint8}}\nlayers: [{type: scale, size: 32768}]",
    ],
    ids=["repeated", "listed", "quantized", "filled", "folded", "temporaries"],
)
def test_too_much_is_refused_before_it_is_made(text, write, monkeypatch):
    def small(self, name, parameter, gain):
        assert len(parameter.shape) < 2, "weights were made"
        return np.zeros(parameter.shape, np.float32)

    monkeypatch.setattr("armrun.formats.yaml.tensors.TensorMaker.draw", small)
    monkeypatch.setattr("armrun.compiler.specialize._fold", pytest.fail)
    with pytest.raises(armrun.Error, match="past the limit of 16 GiB"):
        armrun.load(write(text), backend="ref")


@pytest.mark.parametrize("name", ["keyword_spotter", "keyword_spotter_int8", "lstm_int8"])
def test_sizing_first_changes_no_value(name, monkeypatch):
    want = tflite.write(formats.read_model(name))
    monkeypatch.setattr("armrun.formats.yaml.tensors.UNSIZED_BYTES", 0)
    assert tflite.write(formats.read_model(name)) == want


@pytest.mark.parametrize("layer", ["scale, size: [700, 900]", "median_filter, size: 5"])
def test_a_reference_in_bands_agrees_with_the_kernels(layer, write):
    path = write(
        f"inputs: {{x: {{shape: [150, 200, 3], dtype: uint8}}}}\nlayers: [{{type: {layer}}}]"
    )
    x = np.random.default_rng(0).integers(0, 256, (150, 200, 3), np.uint8)
    np.testing.assert_array_equal(run(path, x)[0], armrun.load(path, backend="cpu").run(x)[0])
