"""`armrun convert`, and the built-in networks."""

from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import armrun
from armrun import formats
from armrun.cli import main
from armrun.cli.convert import write_yaml
from armrun.data.random import random_inputs
from armrun.formats import tflite
from armrun.formats.tflite.options import options_of
from armrun.formats.yaml.layers import form_of
from armrun.ops import OPERATORS
from armrun.tools.validate.cases import all_cases

NETWORKS = sorted((Path(__file__).parents[1] / "networks").glob("*.yaml"))


def convert(*arguments, status=0):
    result = CliRunner().invoke(main, ["convert", *map(str, arguments)])
    assert result.exit_code == status, result.output
    return result.output


def tensor_facts(tensor):
    if tensor is None:
        return None
    pairs = tensor.quantization
    scales = pairs and (pairs.scales.tolist(), pairs.zero_points.tolist(), pairs.axis)
    data = None if tensor.data is None else tensor.data.tobytes()
    return tensor.shape, tensor.dtype, tensor.is_variable, scales, data


def option_facts(value):
    if hasattr(value, "layers"):
        return facts(value)
    if isinstance(value, tuple):
        return list(map(option_facts, value))
    array = np.array(value)
    return (array.astype(np.float32) if array.dtype.kind == "f" else array).tolist()


def facts(graph):
    """All that decides a graph's results."""
    places = {tensor: place for place, tensor in enumerate(graph.inputs)}
    found = [(tensor.name, tensor.shape_signature, tensor_facts(tensor)) for tensor in graph.inputs]
    for layer in graph.layers:
        inputs = [places.get(t) or tensor_facts(t) for t in layer.operator.arguments(layer.inputs)]
        found += [layer.operator.name, inputs, [tensor_facts(tensor) for tensor in layer.outputs]]
        found += map(option_facts, vars(layer.operator).values())
        found += [tensor_facts(tensor)[1:] for tensor in layer.intermediates]
        for tensor in layer.outputs:
            places[tensor] = len(places)
    return found + [places.get(tensor) for tensor in graph.outputs]


def through_yaml(model, folder):
    write_yaml(model, folder / "copy.yaml", force=True)
    return formats.read_model(folder / "copy.yaml")


@pytest.mark.parametrize(
    "source", [*formats.config_names(), *NETWORKS], ids=lambda path: Path(path).stem
)
def test_networks_survive_both_ways_and_run_in_litert(source, tmp_path):
    pytest.importorskip("ai_edge_litert")
    model, first, text = formats.read_model(source), tmp_path / "a.tflite", tmp_path / "b.yaml"
    if any(layer.operator.origin == "armrun" for layer in model.graphs[0].layers):
        assert facts(through_yaml(model, tmp_path).graphs[0]) == facts(model.graphs[0])
        assert "TFLite cannot express it" in convert(source, first, status=2)
        return
    first.write_bytes(tflite.write(model))
    convert(first, text)
    convert(text, tmp_path / "c.tflite")
    last = formats.read_model(tmp_path / "c.tflite")
    assert facts(last.graphs[0]) == facts(formats.read_model(first).graphs[0])
    assert last.signatures.keys() == model.signatures.keys()

    inputs = random_inputs(model.graphs[0])
    expected = armrun.Network(last, backend="litert").run(*inputs)
    for ours, theirs in zip(armrun.Network(model).run(*inputs), expected, strict=True):
        steps = 4 if theirs.dtype.kind in "iu" else 1e-4 * np.abs(theirs).max()
        assert np.abs(ours.astype(float) - theirs).max() <= steps


def test_every_operator_has_a_yaml_form(tmp_path):
    # The first and last case of each differ most in their options.
    cases = all_cases()
    chosen = [{case.operator: case for case in order} for order in (cases, cases[::-1])]
    for case in [*chosen[0].values(), *chosen[1].values()]:
        model = case.model()
        assert facts(through_yaml(model, tmp_path).graphs[0]) == facts(model.graphs[0]), case.name


def test_no_option_is_hidden_by_another_key_or_missing_from_the_schema():
    for name, kind in OPERATORS.items():
        keys = form_of(kind).keys
        assert len(set(keys)) == len(keys), name
        if kind.origin == "builtin":
            assert all(option.fields for option in options_of(kind)), name


def test_shared_models_survive_yaml(shared, tmp_path):
    paths = [path for path in shared.glob("models/[ce]*/*.tflite") if "flex" not in path.stem]
    assert paths
    for model in map(formats.read_model, paths):
        copy = through_yaml(model, tmp_path)
        assert list(map(facts, copy.graphs)) == list(map(facts, model.graphs)), model.name


def test_variables_run_in_litert(tmp_path):
    pytest.importorskip("ai_edge_litert")
    (tmp_path / "total.yaml").write_text("""
inputs: {x: {shape: [2]}}
graphs:
  start:
    inputs: {}
    layers: [{type: var_handle, shared_name: v}, {type: assign_variable, value: [1.0, 2.0]}]
    outputs: []
layers:
  - {type: call_once, init: start}
  - {name: handle, type: var_handle, shared_name: v}
  - {type: read_variable}
  - {name: total, type: add, inputs: [x, previous]}
  - {type: assign_variable, inputs: [handle, total]}
""")
    convert(tmp_path / "total.yaml", tmp_path / "total.tflite")
    network, x = armrun.load(tmp_path / "total.tflite", backend="litert"), np.float32([10, 20])
    assert [network.run(x)[0].tolist() for _ in range(2)] == [[11, 22], [21, 42]]

    # Each use of it in a network has a variable of its own.
    (tmp_path / "twice.yaml").write_text(
        "inputs: {x: {shape: [2]}}\nlayers: [{type: model, path: total.tflite, repeat: 2}]"
    )
    assert armrun.load(tmp_path / "twice.yaml").run(x)[0].tolist() == [12, 24]


def test_any_name_survives_yaml(tmp_path):
    model = formats.read_model(NETWORKS[0])
    graph = model.graphs[0]
    names = ["null", 'a: "b" #\n\\', "1e3", "$x, \N{SNOWMAN}:0"]
    for tensor, name in zip(graph.inputs + graph.outputs, names, strict=True):
        tensor.name = name
    copy = through_yaml(model, tmp_path).graphs[0]
    assert [tensor.name for tensor in copy.inputs + copy.outputs] == names


def test_a_layer_that_tflite_lacks_is_refused_and_the_old_file_stays(tmp_path):
    target = tmp_path / "old.tflite"
    target.write_bytes(b"old")
    assert "OUTPUT_STAGE" in convert("output_stage", target, status=2)
    assert (list(tmp_path.iterdir()), target.read_bytes()) == ([target], b"old")


def test_an_unrelated_npz_file_is_not_replaced(tmp_path):
    (tmp_path / "net.npz").write_bytes(b"results")
    assert "--force" in convert("keyword_spotter", tmp_path / "net.yaml", status=2)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"results"]


def test_a_file_is_not_converted_onto_itself(tmp_path):
    path = tmp_path / "net.yaml"
    path.write_text(NETWORKS[0].read_text())
    convert(path, path, status=2)
    assert path.read_text() == NETWORKS[0].read_text()


def test_built_in_networks_take_a_batch():
    network = armrun.load("keyword_spotter_int8")
    batch = np.random.default_rng(0).integers(-128, 128, (32, 49, 10, 1), np.int8)
    assert np.array_equal(network.run(batch)[0][7:8], network.run(batch[7:8])[0])
