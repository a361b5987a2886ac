"""What a release wrote still opens, and programs written against it still work.

Each folder in released/ holds files that one release wrote. They are never changed.
"""

import inspect
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from test_docs import has_opencl

import armrun
from armrun.backends.opencl.tuning import read_tunings
from armrun.cli import main
from armrun.formats import config_names

RELEASES = sorted(Path(__file__).with_name("released").iterdir())
# The arguments of each public call in order, where * starts those that go only by name.
CALLS = {
    "Operand": "shape dtype scale zero_point",
    "Interpreter": "model_path model_content experimental_delegates num_threads "
    "experimental_op_resolver_type experimental_preserve_all_tensors "
    "experimental_disable_delegate_clustering experimental_default_delegate_latest_features "
    "* backend exact",
}
MEMBERS = {
    "Network": "run state reset clone with_signature layer_outputs backends fallbacks",
    "Workload": "refusal configure execute execute_async state reset memory",
    "Profiler": "find walk",
}


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "release"))


def command(line, statuses=(0,)):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code in statuses, result.output
    return result.stdout


def stored(name):
    return json.loads(Path(name).read_text())


@pytest.mark.parametrize("backend", ["cpu", "ref"])
def test_networks_give_the_stored_answers(release, backend):
    answers = np.load("answers.npz")
    names = {key.partition("/")[0] for key in answers}
    assert names == {path.stem for path in Path().glob("*.yaml")} != set()
    for name in names:
        network = armrun.load(f"{name}.yaml", backend, exact=True)
        inputs = [answers[f"{name}/in{at}"] for at, _ in enumerate(network.inputs)]
        (got,), want = network.run(*inputs), answers[f"{name}/out"]
        assert got.dtype == want.dtype
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, err_msg=name)


def assert_keeps_keys(old, new, place):
    if isinstance(old, dict):
        for key, value in old.items():
            assert key in new, f"{place} has lost {key}"
            assert_keeps_keys(value, new[key], f"{place}.{key}")
    elif isinstance(old, list) and old and isinstance(old[0], dict):
        assert_keeps_keys(old[0], new[0], place)


def test_a_benchmark_keeps_its_keys_and_compares(release):
    Path("new.json").write_text(command("bench network.yaml --runs 30 --threads 1 --json"))
    assert_keeps_keys(stored("bench.json"), stored("new.json"), "the document")
    report = command("compare bench.json new.json --json", (0, 1, 3))
    assert "small_classifier" in report and '"stem"' in report


def test_a_tuning_file_is_read_whole(release):
    read = read_tunings(Path("tuning.json"))
    found = {
        device: {shape: vars(schedule) for shape, schedule in shapes.items()}
        for device, shapes in read.items()
    }
    assert found == stored("tuning.json")["devices"]


def test_tune_keeps_stored_shapes(release, monkeypatch):
    if not has_opencl():
        pytest.skip("there is no OpenCL device")
    before = stored("tuning.json")["devices"]
    monkeypatch.setenv("ARMRUN_TUNING", "tuning.json")
    Path("one.yaml").write_text(
        "inputs: {x: {shape: [1, 5]}}\nlayers: [{type: fully_connected, units: 3}]"
    )
    command("tune one.yaml --level rapid")
    after = stored("tuning.json")["devices"]
    assert after != before
    assert all(after[device] | shapes == after[device] for device, shapes in before.items())


def test_flags_and_built_in_networks_remain(release):
    surface = stored("surface.json")
    for name, flags in surface["flags"].items():
        known = {flag for each in main.get_command(None, name).params for flag in each.opts}
        assert set(flags) <= known, name
    assert set(surface["networks"]) <= set(config_names())


def test_arguments_and_members_remain():
    for name, text in CALLS.items():
        ordered, _, named = (part.split() for part in text.partition("*"))
        found = list(inspect.signature(getattr(armrun, name)).parameters)
        assert found[: len(ordered)] == ordered and set(named) <= set(found), name
    for name, text in MEMBERS.items():
        assert set(text.split()) <= set(dir(getattr(armrun, name))), name


def test_a_program_for_the_first_release(monkeypatch, tmp_path):
    folder = Path(__file__).with_name("released") / "0167727"
    answers, path = np.load(folder / "answers.npz"), tmp_path / "network.tflite"
    image, want = answers["network/in0"], answers["network/out"]
    monkeypatch.chdir(tmp_path)
    command(f"convert {shutil.copy(folder / 'network.yaml', 'network.yaml')} {path.name}")

    def check(got):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)

    choices = {"threads": 2, "exact": True, "isa": "portable", "fuse": False, "winograd": False}
    defaults = {"device": None, "signature": None, "shapes": None}
    with armrun.Profiler() as profile, armrun.scope("mine", number=7):
        network = armrun.load(path, backend="CpuAcc,CpuRef", **choices, **defaults)
        check(network.run(image)[0])
    (mine,), (inference,) = profile.find("mine"), profile.find("inference")
    assert mine.details == {"number": 7} and mine.elapsed_ns == mine.end_ns - mine.start_ns
    assert {"operator", "layer", "backend"} <= set(inference.children[0].details)
    (tensor,) = network.inputs
    assert (tensor.name, tensor.shape, tensor.dtype) == ("image", image.shape, np.float32)
    assert (tensor.scale, tensor.zero_point, tensor.shape_signature) == (0, 0, None)
    assert (network.backends[0].name, network.backends[0].level) == ("neon", "portable")
    assert (network.fallbacks, network.state) == ([], {})
    check(network.layer_outputs(image)[-1][1][0])
    for other in network.clone(), network.with_signature(None), pickle.loads(pickle.dumps(network)):
        other.reset()
        check(other.run(image)[0])
    with pytest.raises(armrun.Error):
        network.run(image.astype(np.float64))

    interpreter = armrun.Interpreter(str(path), num_threads=1, backend="neon", exact=True)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image)
    interpreter.invoke()
    check(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))

    operand = armrun.Operand((1, 2, 2, 1), np.uint8, scale=0.5, zero_point=3)
    workload = armrun.Workload("pooling2d", operand, pool="max", size=2, name="peak")
    assert workload.name == "peak" and workload.refusal("neon") is None
    workload.configure("neon", threads=1).inputs[0] = np.uint8([4, 9, 5, 6]).reshape(1, 2, 2, 1)
    assert workload.execute()[0].item() == workload.outputs[0].item() == 9
    assert workload.execute_async(workload.inputs[0] * 2).result()[0].item() == 18
    assert {"weights_bytes", "state_bytes", "scratch_bytes"} <= set(dir(workload.memory))
