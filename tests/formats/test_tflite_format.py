"""Reading and writing .tflite files."""

import io
import random
import subprocess
import sys
import zipfile

import fuzz
import numpy as np
import pytest

import armrun
from armrun import formats
from armrun.formats import flat, metadata, tflite
from armrun.formats.tflite import schema
from armrun.formats.tflite.writer import describe
from armrun.graph import Graph, Layer, Model, Quantization, Tensor
from armrun.ops import OPERATORS


def ints(*values):
    return np.array(values, np.int32)


def adder(values, quantization=None):
    """The tables of x + values. Its tensors are x, the constant and the output, in that order."""
    x, y = (Tensor(name, values.shape, values.dtype) for name in "xy")
    constant = Tensor("c", values.shape, values.dtype, quantization, values)
    layer = Layer("add", OPERATORS["ADD"](activation="relu"), [x, constant], [y])
    return describe(Model("adder", [Graph("main", [x], [y], [layer])]))


def looped():
    return describe(formats.read_model(fuzz.NETWORKS / "loop.yaml"))


def part(root, slot, index, graph=0):
    return root[schema.Model.GRAPHS][graph][slot][index]


def read(root, trailer=b""):
    return tflite.read(flat.build(root, b"TFL3") + trailer, "test")


def first_layer(root, trailer=b""):
    return read(root, trailer).graphs[0].layers[0]


def set_data(root, data):
    root[schema.Model.BUFFERS][1] = {0: np.frombuffer(bytes(data), np.uint8)}


def test_weights_are_aligned_views_of_the_file():
    model = read(adder(np.arange(5, dtype=np.float32)))
    data = model.graphs[0].layers[0].input(1).data
    start = np.frombuffer(model.content, np.uint8)
    assert data.tolist() == [0, 1, 2, 3, 4]
    assert np.shares_memory(data, start)
    assert (data.ctypes.data - start.ctypes.data) % 16 == 0


@pytest.mark.parametrize("padding", range(4))
def test_data_after_the_flatbuffer_at_any_alignment(padding):
    root = adder(np.zeros(3, np.float32))
    root[schema.Model.BUFFERS][1] = {1: np.uint64(2), 2: np.uint64(12)}
    root[schema.Model.BUFFERS][1][1] = np.uint64(len(flat.build(root, b"TFL3")) + padding)
    data = first_layer(root, bytes(padding) + np.float32([1, 2, 3]).tobytes()).input(1).data
    assert data.tolist() == [1, 2, 3]
    assert data.flags.aligned


def test_int4_is_unpacked_across_rows():
    root = adder(np.zeros((3, 1), np.int8))
    part(root, schema.Graph.TENSORS, 1)[schema.Tensor.TYPE] = np.int8(schema.TYPES.index("int4"))
    set_data(root, [0x8F, 0x07])
    assert first_layer(root).input(1).data.tolist() == [[-1], [-8], [7]]


def sparse_adder(segments=(0, 1, 2), indices=(1, 0)):
    """A 4x4 matrix in blocks of 2x2, with two of them stored."""
    root = adder(np.zeros((4, 4), np.int8))
    set_data(root, range(1, 9))
    dense = {1: np.int32(2)}
    vectors = {3: {0: ints(*segments)}, 5: {0: np.array(indices, np.uint16)}}
    sparse = {0: np.int8(1), 2: np.uint8(1), 4: np.uint8(2)} | vectors
    sparsity = {0: ints(0, 1, 2, 3), 1: ints(0, 1), 2: [dense, sparse, dense, dense]}
    part(root, schema.Graph.TENSORS, 1)[schema.Tensor.SPARSITY] = sparsity
    return root


def test_sparse_blocks_are_made_dense():
    expected = [[0, 0, 1, 2], [0, 0, 3, 4], [5, 6, 0, 0], [7, 8, 0, 0]]
    assert first_layer(sparse_adder()).input(1).data.tolist() == expected


@pytest.mark.parametrize(
    "wrong", [{"indices": (2, 0)}, {"segments": (0, 3, 2)}, {"segments": (0,)}]
)
def test_sparse_indices_are_checked(wrong):
    with pytest.raises(armrun.Error, match="sparse indices"):
        read(sparse_adder(**wrong))


def test_a_bias_may_name_the_axis_of_its_weights():
    root = adder(np.zeros(2, np.int32), Quantization.of([0.5, 0.25], axis=3))
    assert first_layer(root).input(1).quantization.axis == 0


def test_a_missing_options_table_means_zeros():
    root = adder(np.zeros(1, np.float32))
    assert vars(first_layer(root).operator) == {"activation": "relu", "pot_scale_int16": True}
    part(root, schema.Graph.LAYERS, 0)[schema.Layer.OPTIONS] = None
    assert vars(first_layer(root).operator) == {"activation": "none", "pot_scale_int16": False}


@pytest.mark.parametrize("kept", [schema.Code.OLD_CODE, schema.Code.CODE])
def test_either_code_field_names_the_operator(kept):
    root = adder(np.zeros(1, np.float32))
    root[schema.Model.CODES] = [{kept: root[schema.Model.CODES][0][kept] + 18}]
    assert first_layer(root).operator.name == "MUL"


@pytest.mark.parametrize("name", ["string", "variant", "float8_e4m3fn", "float8_e5m2"])
def test_types_that_armrun_lacks_are_named(name):
    root = adder(np.zeros(1, np.int8))
    part(root, schema.Graph.TENSORS, 1)[schema.Tensor.TYPE] = np.int8(schema.TYPES.index(name))
    with pytest.raises(armrun.Error, match=f"ADD on {name} tensors"):
        armrun.Network(read(root), backend="ref")


@pytest.mark.parametrize(
    ("table", "slot", "value", "message"),
    [
        ((schema.Graph.LAYERS, 0), schema.Layer.INPUTS, ints(0, 3), "no tensor 3"),
        ((schema.Graph.LAYERS, 0), schema.Layer.INPUTS, ints(0, -2), "no tensor -2"),
        ((schema.Graph.LAYERS, 0), schema.Layer.INPUTS, ints(0, 2), "read before it is written"),
        ((schema.Graph.LAYERS, 0), schema.Layer.OUTPUTS, ints(0), "written twice"),
        ((schema.Graph.LAYERS, 0), schema.Layer.OUTPUTS, ints(1), "written twice"),
        ((schema.Graph.LAYERS, 0), schema.Layer.OUTPUTS, ints(-1), "no tensor -1"),
        ((schema.Graph.LAYERS, 0), schema.Layer.CODE, np.uint32(1), "no operator code 1"),
        (
            (schema.Graph.LAYERS, 0),
            schema.Layer.OPTIONS,
            {0: np.int8(9)},
            "'activation' has the unknown",
        ),
        ((schema.Graph.TENSORS, 1), schema.Tensor.BUFFER, np.uint32(7), "no buffer 7"),
        ((schema.Graph.TENSORS, 1), schema.Tensor.SHAPE, ints(3), "3 values need 3 bytes"),
        ((schema.Graph.TENSORS, 0), schema.Tensor.SHAPE, ints(1 << 16, 1 << 16), "limit of 2 GiB"),
        ((schema.Graph.TENSORS, 0), schema.Tensor.SHAPE, ints(-5), "negative size"),
        (
            (schema.Graph.TENSORS, 0),
            schema.Tensor.QUANTIZATION,
            {2: np.float32([np.nan])},
            "not finite",
        ),
        ((schema.Graph.TENSORS, 0), schema.Tensor.QUANTIZATION, {2: np.ones(3, "f")}, "3 scales"),
        (
            (schema.Graph.TENSORS, 0),
            schema.Tensor.QUANTIZATION,
            {2: np.ones(1, "f"), 3: np.int64([128])},
            "zero point is outside",
        ),
    ],
)
def test_wrong_values_are_refused(table, slot, value, message):
    root = adder(np.zeros(2, np.int8))
    part(root, *table)[slot] = value
    with pytest.raises(armrun.Error, match=message):
        read(root)


def test_a_subgraph_may_not_call_itself():
    root = looped()
    part(root, schema.Graph.LAYERS, 0)[schema.Layer.OPTIONS][1] = np.int32(0)
    with pytest.raises(armrun.Error, match="calls itself"):
        read(root)


@pytest.mark.parametrize(
    ("depth", "message"), [(17, "nested past"), (16, "layers, past the limit")]
)
def test_subgraphs_may_not_multiply_without_bound(depth, message):
    graph = Graph("leaf", [], [], [])
    for _ in range(depth):
        calls = [Layer("call", OPERATORS["CALL_ONCE"](graph), [], []) for _ in range(3)]
        graph = Graph("caller", [], [], calls)
    with pytest.raises(armrun.Error, match=message):
        tflite.read(tflite.write(Model("deep", [graph])), "deep")


def test_every_cut_and_changed_byte_is_read_or_refused():
    content, rng = flat.build(looped(), b"TFL3"), random.Random(0)
    damaged = [content[:size] for size in range(0, len(content), 7)]
    damaged += [fuzz.damage_bytes(rng, content) for _ in range(500)]
    refused = 0
    for each in damaged:
        try:
            tflite.read(each, "damaged")
        except armrun.Error as error:
            assert error.__cause__ is None
            refused += 1
    assert len(damaged) / 2 < refused < len(damaged)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b"inputs: {}", "ends in .yaml"),
    ],
)
def test_other_files_are_named_for_what_they_are(tmp_path, content, message):
    (tmp_path / "m.tflite").write_bytes(content)
    with pytest.raises(armrun.Error, match=f"m.tflite: .*{message}"):
        formats.read_model(tmp_path / "m.tflite")


def test_reading_imports_neither_the_whole_schema_nor_yaml(tmp_path):
    (tmp_path / "m.tflite").write_bytes(flat.build(looped(), b"TFL3"))
    script = "import sys, armrun.formats as f; f.read_model('m.tflite'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert "armrun.formats" in modules.split()
    assert not {"tflite", "yaml"} & set(modules.split())


def described_model(label_file):
    normalization = {0: np.uint8(1), 1: {0: np.float32([1, 2, 3]), 1: np.float32([4])}}
    sound = {0: np.uint8(4), 1: {0: np.uint32(16000)}}
    inputs = [{0: "in", 3: sound, 4: [normalization]}]
    outputs = [{6: [{0: "notes.txt", 2: np.int8(1)}, {0: label_file, 2: np.int8(2)}]}]
    model = read(adder(np.zeros(2, np.float32)))
    model.metadata[metadata.KEY] = flat.build({0: "Adder", 3: [{2: inputs, 3: outputs}]}, b"M001")
    file = io.BytesIO(tflite.write(model))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("notes.txt", "nothing")
        archive.writestr("labels.txt", "cat\ndog\n")
    return tflite.read(file.getvalue(), "adder")


def test_metadata_gives_normalisation_rate_and_labels():
    model = described_model("labels.txt")
    found = metadata.read(model)
    x = found.inputs[0]
    assert (found.about, x.mean, x.std, x.sample_rate) == (
        {"name": "Adder"},
        (1, 2, 3),
        (4,),
        16000,
    )
    assert metadata.labels_text(model) == "cat\ndog\n"
    with pytest.raises(armrun.Error, match=r"'gone\.txt' cannot be read"):
        metadata.labels_text(described_model("gone.txt"))


def test_shared_models_are_all_read(shared):
    models = [formats.read_model(path) for path in shared.glob("models/[cer]*/*.tflite")]
    assert len(models) > 100
    assert all(model.graphs[0].layers for model in models)


def test_fuzzer_finds_nothing_in_a_short_run(tmp_path):
    command = [sys.executable, fuzz.__file__, "--count", "120", "--out", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "ran" in result.stdout and "refused" in result.stdout
