"""Block-quantized and packed weights: their files, their refusals, and that they stay packed."""

import numpy as np
import pytest
from click.testing import CliRunner
from litert_oracle import in_litert, litert
from sketches import model_of, saved

import armrun
from armrun import graph
from armrun.cli import main
from armrun.formats import flat, tflite
from armrun.formats.tflite import schema
from armrun.formats.tflite.writer import describe
from armrun.formats.yaml import writer as yaml_writer
from armrun.tools.validate.cases import f32, i8, i32, narrow

WEIGHTS, SCALES = 1, -1  # among the tensors of `tied`


def tied(bits=4, block=32):
    """A table that is also the weights of the layer after it."""

    def draw(g):
        ids, table = g.tensor(i32(3, low=0, high=19)), g.tensor(narrow(bits, 20, 64, block))
        return g.layer("FULLY_CONNECTED", g.layer("EMBEDDING_LOOKUP", ids, table), table, None)

    return model_of(draw)


def from_file(model):
    return tflite.read(tflite.write(model), "model")


@pytest.mark.parametrize("block", [0, 8, 16, 64])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_a_file_gives_the_same_answers_and_is_written_back(bits, block):
    model, arrays = tied(bits, block)
    read = from_file(model)
    assert tflite.write(read) == read.content
    (expected,) = armrun.Network(model, "ref").run(*arrays)
    (got,) = armrun.Network(read, "neon,ref", exact=True).run(*arrays)
    np.testing.assert_allclose(got, expected, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize("bits", [2, 8])
def test_widths_that_litert_lacks_equal_int4_of_the_same_values(bits):
    model, arrays = tied(2)
    weights = model.graphs[0].layers[0].input(1)
    weights.sub_byte = "int4"
    (expected,) = in_litert(model, arrays, "builtin")
    weights.sub_byte = {2: "int2", 8: None}[bits]
    (got,) = armrun.Network(from_file(model), "ref").run(*arrays)
    np.testing.assert_allclose(got, expected, atol=2e-5 * np.abs(expected).max())


def test_ref_keeps_no_unpacked_copy():
    model, arrays = tied()
    read = from_file(model)
    armrun.Network(read, "ref").run(*arrays)
    held = vars(read.graphs[0].tensors[WEIGHTS]).values()
    (stored,) = (each for each in held if isinstance(each, np.ndarray))
    assert np.shares_memory(stored, np.frombuffer(read.content, np.uint8))


def details(tensors):
    return tensors[WEIGHTS][schema.Tensor.QUANTIZATION][schema.Quantization.DETAILS]


def weights(tensors):
    return tensors[WEIGHTS]


def scales(tensors):
    return tensors[SCALES]


def quantization(tensors):
    return tensors[WEIGHTS][schema.Tensor.QUANTIZATION]


def type_code(name):
    return np.int8(schema.TYPES.index(name))


@pytest.mark.parametrize(
    ("table", "slot", "value", "message"),
    [
        (
            details,
            schema.Block.ZERO_POINTS,
            np.int32(0),
            "block-quantized tensors with zero points",
        ),
        (details, schema.Block.SIZE, np.int32(48), "blocks of 48 do not divide its rows of 64"),
        (details, schema.Block.SIZE, np.int32(0), "blocks of 0 do not divide"),
        (details, schema.Block.SIZE, np.int32(16), r"must be float16\[20, 4\]"),
        (details, schema.Block.SHAPE, np.int32([2, 32]), "not parts of a matrix's rows"),
        (details, schema.Block.SCALES, np.int32(99), "tensor 99, are not a constant"),
        (details, schema.Block.SCALES, np.int32(0), "tensor 0, are not a constant"),
        (quantization, schema.Quantization.DETAILS, None, "its block quantization is missing"),
        (quantization, schema.Quantization.DETAILS_TYPE, np.uint8(1), "custom or multi-axis"),
        (scales, schema.Tensor.TYPE, type_code("int16"), r"int16\[20, 2\], and must be float16"),
        (scales, schema.Tensor.SHAPE, np.int32([2, 20]), r"must be float16\[20, 2\]"),
        (weights, schema.Tensor.TYPE, type_code("uint4"), "block-quantized uint4 tensors"),
        (weights, schema.Tensor.SHAPE, np.int32([20, 2, 32]), "not parts of a matrix's rows"),
        (weights, schema.Tensor.SHAPE, np.int32([21, 64]), "need 672 bytes, and 640 are stored"),
    ],
)
def test_a_damaged_or_unsupported_form_is_named(table, slot, value, message):
    root = describe(tied()[0])
    table(root[schema.Model.GRAPHS][0][schema.Graph.TENSORS])[slot] = value
    with pytest.raises(armrun.Error, match=message):
        armrun.Network(tflite.read(flat.build(root, schema.IDENTIFIER), "model"), "ref")


def test_a_scale_must_be_finite():
    model, _ = tied()
    model.graphs[0].layers[0].input(1).block_scales[7, 1] = np.inf
    with pytest.raises(armrun.Error, match="block scales is not finite"):
        from_file(model)


@pytest.mark.parametrize(
    ("name", "inputs", "options", "message"),
    [
        ("DEQUANTIZE", [narrow(4, 4, 32, 16)], {}, "only the weights of FULLY_CONNECTED"),
        ("GATHER", [narrow(4, 4, 32, 16), [1]], {}, "only the weights of"),
        ("BATCH_MATMUL", [f32(2, 4), narrow(8, 4, 32, 16)], {}, "only the weights of"),
        ("FULLY_CONNECTED", [narrow(8, 4, 32, 16), narrow(8, 4, 32)], {}, "only the weights of"),
        ("FULLY_CONNECTED", [i8(2, 32), narrow(4, 4, 32, 16)], {}, "need a float input"),
        ("EMBEDDING_LOOKUP", [[1], narrow(8, 4, 32, 16)], {"out": i8()}, "need a float output"),
    ],
)
def test_other_readers_of_blocks_are_refused(name, inputs, options, message):
    with pytest.raises(armrun.Error, match=message):
        model_of(lambda g: g.layer(name, *inputs, **options))


def test_yaml_refuses_blocks_by_name():
    with pytest.raises(armrun.Error, match="YAML cannot hold 't2', which is block-quantized"):
        yaml_writer.write(tied()[0], "weights.npz")


def test_inspect_counts_the_stored_bytes(tmp_path):
    result = CliRunner().invoke(main, ["inspect", str(saved(tied()[0], tmp_path))])
    assert "720 B int4 in blocks of 32" in result.output


def test_interpreter_describes_blocks_as_litert_does():
    content = tflite.write(tied()[0])
    ours, theirs = (
        make(model_content=content).get_tensor_details()[WEIGHTS]
        for make in (armrun.Interpreter, litert.Interpreter)
    )
    np.testing.assert_equal(ours, theirs)


@pytest.mark.parametrize("block", [0, 32])
def test_four_bits_are_never_unpacked_for_the_kernels(block, monkeypatch):
    model, arrays = tied(4, block)
    content = tflite.write(model)
    monkeypatch.delattr(graph, "unpack")
    assert armrun.Network(tflite.read(content, "model"), "neon").run(*arrays)[0].any()
