"""ONNX models: answers against ONNX Runtime and the standard's cases, steps, files and commands."""

import json
import pickle
import random
from collections import Counter

import numpy as np
import onnx
import onnx_models as models
import pytest
from click.testing import CliRunner
from onnx_models import DRIVEN, FLOATS, INTEGERS, QUANTIZED, feed, model, one, oracle, saved

import armrun
from armrun import formats
from armrun.cli import main

BACKENDS = ("neon", "ref")
corrected = pytest.mark.skipif(
    onnx.defs.onnx_opset_version() < 29, reason="the standard has since corrected these answers"
)


def check(got, wanted, steps=0):
    for a, b in zip(got, wanted, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if b.dtype.kind == "f":
            np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4 * np.abs(b).max(initial=0))
        else:
            assert np.abs(a.astype(int) - b).max() <= steps


def kernels(network):
    return Counter(step.kernel.split()[0] for step in network.plan().segments[0].program.steps)


def command(*words):
    return CliRunner().invoke(main, list(map(str, words)))


def rows(**tables):
    """Each model of these tables, with the steps by which an integer may differ."""
    return [
        pytest.param(text, int(table is QUANTIZED), id=f"{kind} {name}")
        for kind, table in tables.items()
        for name, text in table.items()
    ]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("text", "steps"), rows(float=FLOATS, quantized=QUANTIZED, driven=DRIVEN, integer=INTEGERS)
)
def test_answers_are_onnx_runtimes(text, steps, backend, tmp_path):
    proto = model(text)
    network = armrun.load(saved(proto, tmp_path), backend, threads=1)
    for seed in range(3):
        check(network.run(*feed(proto, seed)), oracle(proto, feed(proto, seed)), steps)


@pytest.mark.parametrize(("text", "steps"), rows(float=FLOATS, quantized=QUANTIZED))
def test_litert_runs_the_converted_file(text, steps, tmp_path):
    proto, target = model(text), tmp_path / "model.tflite"
    arrays = feed(proto, n=1, b=1, t=5)
    sizes = ["--shape", "t=5"] * (text is models.ENCODER)
    assert command("convert", saved(proto, tmp_path), target, *sizes).exit_code == 0
    network = armrun.load(target, "litert", threads=1)
    assert [x.name for x in network.outputs] == [x.name for x in proto.graph.output]
    check(network.run(*arrays), oracle(proto, arrays), steps)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (one("float[3] x", "[a] z = Erf (x) [b] y = Erf (z)"), "'a' (ERF to float32), 'b' (ERF"),
        (INTEGERS["dynamic"], "cannot hold these layers: 'y' (FULLY_CONNECTED to int32)"),
        (DRIVEN["growing"], "(Loop) 'y': its shapes depend on data"),
    ],
)
def test_convert_names_what_tflite_cannot_hold(text, message, tmp_path):
    result = command("convert", saved(model(text), tmp_path), tmp_path / "out.tflite")
    assert result.exit_code == 2 and message in result.output
    assert not (tmp_path / "out.tflite").exists()


@corrected
def test_a_sample_of_the_standards_cases(tmp_path):
    cases = random.Random(0).sample(models.standard_cases(), 500)
    verdicts = {case.name: models.verdict(case, tmp_path) for case in cases}
    assert [name for name, found in verdicts.items() if found == "wrong"] == []
    assert Counter(verdicts.values())["passed"] >= 375


# Steps


def test_a_cnn_has_one_transpose_at_each_end_and_its_batch_norm_folds(tmp_path):
    path = saved(model(models.CNN), tmp_path)
    plain = formats.as_plain(formats.read_model(path), [(2, 3, 16, 16)])
    names = [layer.operator.name for layer in plain.graphs[0].layers]
    assert [at for at, name in enumerate(names) if name == "TRANSPOSE"] == [0, len(names) - 1]
    steps = armrun.load(path, "neon").plan().segments[0].program.steps
    (stem,) = (step for step in steps if "conv" in step.kernel and step.layer.name == "stem")
    assert {"norm", "clamp"} <= {layer.name for layer in stem.merged}


def test_an_encoder_reaches_the_fused_primitives(tmp_path):
    proto = model(models.ENCODER)
    network = armrun.load(saved(proto, tmp_path), "neon", shapes={"b": 2, "t": 9})
    found = kernels(network)
    assert (found["norm"], found["attention"], found["softmax"], found["reduce"]) == (1, 1, 0, 0)
    assert network.plan().segments[0].program.steps[-1].kernel.startswith("conv")  # with its GELU
    x, mask = feed(proto, b=2, t=9)
    mask[0] = -1  # a sequence with no key at all
    check(network.run(x, mask), oracle(proto, [x, mask]))


@corrected
def test_the_attention_operator_is_fused_with_its_empty_rows(tmp_path):
    inputs = "float[2,4,5,8] q, float[2,2,7,8] k, float[2,2,7,8] v, bool[5,7] mask"
    proto = model(one(inputs, "y = Attention (q, k, v, mask)"), opset=23)
    path, arrays = saved(proto, tmp_path), feed(proto)
    arrays[3][2] = False
    network = armrun.load(path, "neon")
    assert kernels(network)["attention"] == 1
    check(got := network.run(*arrays), armrun.load(path, "ref").run(*arrays))
    assert not got[0][:, :, 2].any() and got[0][:, :, 1].all()


@pytest.mark.parametrize("text", [*QUANTIZED.values(), INTEGERS["dynamic"]])
def test_quantized_models_run_on_integers(text, tmp_path):
    graph = armrun.load(saved(model(text), tmp_path), "neon").plan().graph
    is_dynamic = "Dynamic" in text
    layers = [x for x in graph.layers if x.operator.multiply_adds(x) or not is_dynamic]
    assert layers and all(x.output.dtype.kind in "iu" for x in layers)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_onnx_runtimes_static_quantizer(form, tmp_path):
    from onnxruntime import quantization

    proto = model("""(float[1,3,12,12] x, float[8,3,3,3] V, float[8,8,3,3] W, float[8] B,
        float[5,8] D) => (float[1,5] y) {
        a = Conv (x, V, B) b = Relu (a) c = MaxPool <kernel_shape = [2,2]> (b)
        d = Conv <pads = [1,1,1,1]> (c, W, B) e = Add (c, d) f = GlobalAveragePool (e)
        g = Flatten (f) y = Gemm <transB = 1> (g, D) }""")
    samples, path = iter([{"x": feed(proto)[0]}]), tmp_path / "int8.onnx"
    reader = type("Reader", (), {"get_next": lambda _: next(samples, None)})()
    options = {"quant_format": quantization.QuantFormat[form], "per_channel": True}
    options["activation_type"] = quantization.QuantType["QInt8" if form == "QDQ" else "QUInt8"]
    quantization.quantize_static(saved(proto, tmp_path), path, reader, reduce_range=True, **options)
    network = armrun.load(path, "neon")
    assert (kernels(network)["conv_i8"], kernels(network)["conv_f32"]) == (3, 0)
    (got,), (wanted,) = network.run(*feed(proto)), oracle(onnx.load(path), feed(proto))
    assert np.linalg.norm(got - wanted) < 0.02 * np.linalg.norm(wanted)


def test_weights_scaled_by_input_stay_in_floats(tmp_path):
    text = models.rounded("b = MatMul (a, w)", "int8[3,5] x, int8[5,5] W, float[5] Sw", axis=0)
    network = armrun.load(saved(proto := model(text), tmp_path), "neon")
    assert kernels(network)["conv_f32"] == 1
    check(network.run(*feed(proto)), oracle(proto, feed(proto)), 1)


@pytest.mark.parametrize("zeros", ["", ", uint8[8,2] P"])
@pytest.mark.parametrize(("level", "error"), [(0, 0.01), (1, 1e-5), (4, 0.01)])
def test_block_weights(zeros, level, error, tmp_path):
    options = f"K = 88, N = 8, bits = 4, block_size = 32, accuracy_level = {level}"
    node = f"y = com.microsoft.MatMulNBits <{options}> (x, W, S{', P' * bool(zeros)})"
    proto = model(one(f"float[2,3,88] x, uint8[8,3,16] W, float[8,3] S{zeros}", node))
    network = armrun.load(saved(proto, tmp_path), "neon")
    (got,), (wanted,) = network.run(*feed(proto)), oracle(proto, feed(proto))
    assert np.linalg.norm(got - wanted) < error * np.linalg.norm(wanted)
    assert bool(kernels(network)["conv_f32"]) == (level == 1)


# Files


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (7, "y = Slice <starts = [1], ends = [3], axes = [2]> (x)"),
        (9, "y = Pad <pads = [0,0,1,0,0,0,0,2], value = 1.5> (x)"),
        (10, "y = Clip <min = -0.5> (x)"),
        (11, "y = Softmax (x)"),
        (11, "a = ReduceSum <axes = [1], keepdims = 0> (x) y = Unsqueeze <axes = [-1]> (a)"),
        (11, "y, b = Split <axis = 1, split = [1, 3]> (x)"),
        (11, "y = Elu <alpha = 0.5> (x)"),
        (13, "y = ReduceL2 <axes = [2]> (x)"),
    ],
)
def test_older_opsets(opset, node, tmp_path):
    proto = model(one(models.IMAGE, node), opset)
    check(armrun.load(saved(proto, tmp_path)).run(*feed(proto)), oracle(proto, feed(proto)))


def test_local_functions(tmp_path):
    function = '<domain: "com.microsoft", opset_import: ["": 21]> Twice (a) => (b) {b = Add (a, a)}'
    proto = model(one("float[3] x", "y = com.microsoft.Twice (x)") + function)
    check(armrun.load(saved(proto, tmp_path)).run(*feed(proto)), [2 * feed(proto)[0]])


def test_all_that_is_unsupported_is_named_at_once(tmp_path):
    text = """(float[3,3] x, bool c) => (float[] y) {
        a = Det (x) b = Det (x) d = com.microsoft.Odd (x) e = Relu <leak = 1> (x)
        f = GRU <clip = 2.0> (x, x, x)
        y = If (c) <then_branch = p () => (float[] u) { u = NonZero (x) },
                    else_branch = q () => (float[] v) { v = Neg (x) }> }"""
    path = saved(model(text), tmp_path)
    names = r"Det \(2 layers\), com.microsoft.Odd, Relu with leak, GRU with clip, NonZero\."
    with pytest.raises(armrun.Error, match=f"unsupported operators: {names}"):
        armrun.load(path)
    assert not json.loads(command("inspect", path, "--json").stdout)["can_run"]


def test_weights_in_another_file_go_with_the_model(tmp_path):
    proto, path = model(models.CNN), tmp_path / "model.onnx"
    arrays, wanted = feed(proto, n=1), oracle(proto, feed(proto, n=1))
    onnx.save(proto, path, save_as_external_data=True, location="weights", size_threshold=100)
    network = armrun.load(path)
    network.save(tmp_path / "model.armrun")
    (tmp_path / "weights").unlink()
    for each in pickle.loads(pickle.dumps(network)), armrun.load(tmp_path / "model.armrun"):
        check(each.run(*arrays), wanted)
        assert each.run(*feed(proto, n=2))[0].shape[0] == 2  # which reads the source again
    with pytest.raises(armrun.Error, match="weights must be whole files inside its folder"):
        armrun.load(path)


@pytest.mark.parametrize("location", ["../outside", "{}/outside", "link", "short"])
def test_weights_outside_the_folder_are_refused(location, tmp_path):
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "outside").write_bytes(bytes(12))
    (folder / "short").write_bytes(bytes(8))
    (folder / "link").symlink_to(tmp_path / "outside")
    proto = model(one("float[3] x, float[3] W", "y = Add (x, W)"))
    onnx.external_data_helper.set_external_data(proto.graph.initializer[0], "x", length=12)
    proto.graph.initializer[0].external_data[0].value = location.format(tmp_path)
    (folder / "model.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(armrun.Error, match="weights must be whole files inside its folder"):
        armrun.load(folder / "model.onnx")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "lacks a graph"),
        (model(models.CNN).SerializeToString()[:900], "not an ONNX model, or it is damaged"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (b"\x1c\0\0\0TFL3", "a TFLite model"),
        (model(one("float[3] x", "y = Neg (z)")).SerializeToString(), "'z' is read before"),
        (model(one("float[3] x", "y = Neg (x)"), 999).SerializeToString(), "pip install -U onnx"),
        (model(one("bfloat16[3] x", "y = Neg (x)")).SerializeToString(), "type bfloat16 is not"),
        (model(one("float[3] x, float[4] z", "[sum] y = Add (x, z)")).SerializeToString(), "'sum'"),
    ],
)
def test_a_bad_file_is_a_clear_error(content, message, tmp_path):
    (tmp_path / "bad.ONNX").write_bytes(content)
    with pytest.raises(armrun.Error, match=message):
        armrun.load(tmp_path / "bad.ONNX")


def test_without_the_package_the_error_has_the_pip_command(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "find_spec", lambda name: None)
    with pytest.raises(armrun.Error, match=r"pip install 'armrun\[onnx\]'"):
        armrun.load(saved(model(models.CNN), tmp_path))


def test_metadata_properties_stay_with_the_model(tmp_path):
    onnx.helper.set_model_props(proto := model(models.CNN), {"task": "detect"})
    network = armrun.load(saved(proto, tmp_path))
    network.save(tmp_path / "model.armrun")
    compiled = armrun.load(tmp_path / "model.armrun")
    for each in network.model, compiled.outline, compiled.model:
        assert each.metadata["task"] == b"detect"


@pytest.mark.parametrize("shapes", [{"x": (2, 7, 16)}, {"b": 2, "t": (7,)}])
def test_a_named_size_reaches_every_input(shapes, tmp_path):
    network = armrun.load(saved(model(models.ENCODER), tmp_path), shapes=shapes)
    assert [x.shape for x in network.inputs] == [(2, 7, 16), (2, 1, 1, 7)]


# Commands


def test_a_converted_file_has_each_layers_counterpart_in_its_source(tmp_path):
    path, target = saved(model(models.CNN), tmp_path), tmp_path / "model.tflite"
    assert command("convert", path, target).exit_code == 0
    (own,) = json.loads(command("validate", target, "--against", path, "--json").stdout)["models"]
    assert len(own["layers"]) == len(armrun.load(target).graph.layers)


def test_every_command_takes_the_file_and_shows_its_nodes(tmp_path):
    path, sized = saved(model(models.CNN), tmp_path), ("--shape", "n=2")
    for words in (
        ("inspect",),
        ("validate", "--against", "onnxruntime"),
        ("validate", "--against", "litert"),
        ("bench", "--runs", 3, "--threads", 1, "--vs", "onnxruntime", "--vs", "litert"),
    ):
        result = command(words[0], path, *words[1:], *sized, "--json")
        assert result.exit_code == 0, result.output
        assert '"stem"' in result.stdout and '"scores"' in result.stdout
        assert all(peer in result.stdout for peer in ("litert", "onnxruntime") if peer in words)
    assert command("compile", path, "-o", tmp_path / "model.armrun", *sized).exit_code == 0
    for each in path, tmp_path / "model.armrun":
        assert "2x6x16x16" in command("infer", each, *sized).output


def test_validate_catches_a_wrong_translation(tmp_path, monkeypatch):
    from armrun.formats.onnx.reader import TRANSLATIONS

    monkeypatch.setitem(TRANSLATIONS, "Neg", lambda x: x * -1.01)
    result = command("validate", saved(model(one("float[9] x", "y = Neg (x)")), tmp_path))
    assert result.exit_code == 1 and "onnxruntime" in result.output


def test_onnx_runtime_is_never_a_fallback(tmp_path):
    with pytest.raises(armrun.Error, match="cannot be in a list"):
        armrun.load(saved(model(models.CNN), tmp_path), "neon,onnxruntime")
    with pytest.raises(armrun.Error, match=r"needs a \.onnx file"):
        armrun.load(models.__file__.replace("onnx_models.py", "networks/loop.yaml"), "onnxruntime")
