"""The schema, composites, and what the case tables cannot say of the rarer builtins."""

import re
from pathlib import Path

import numpy as np
import pytest
from flatbuffers import flexbuffers

import armrun
from armrun import formats
from armrun.formats import flat, tflite
from armrun.formats.tflite import schema
from armrun.formats.tflite.options import options_of, write_field
from armrun.formats.tflite.writer import describe, describe_code
from armrun.ops import OPERATORS
from armrun.tools.validate.cases import all_cases, case, f32, given, i8, i32
from armrun.tools.validate.cases.stablehlo import gather, pad, scatter, window

BACKENDS = ("ref", "neon")


def named(name):
    return next(row for row in all_cases() if row.name == name)


def test_the_schema_is_litert_s():
    theirs = pytest.importorskip("ai_edge_litert.schema_py_generated")
    for name in ("BuiltinOperator", "BuiltinOptions", "BuiltinOptions2"):
        members = vars(getattr(theirs, name)).items()
        wanted = {schema.RENAMED.get(key, key): code for key, code in members if key[0] != "_"}
        assert schema.codes(name) == wanted


def test_litert_reads_every_option_from_where_it_is_written():
    theirs = pytest.importorskip("ai_edge_litert.schema_py_generated")
    samples = {"?": True, "b": -3, "B": 200, "i": -70000, "I": 2**31, "q": -(2**40), "f": 0.25}
    for kind in (kind for kind in OPERATORS.values() if kind.origin == "builtin"):
        for field in (field for option in options_of(kind) for field in option.fields):
            sample = b"text" if field.code == "s" else samples[field.code]
            if field.code == "?" and not field.is_vector:
                sample = not field.default
            stored = write_field(field, "text" if field.code == "s" else sample)
            reader = getattr(theirs, f"{kind.options_table}T").InitFromPackedBuf
            before, after = (
                vars(reader(flat.build(t, b"TFL3"))) for t in ({}, {field.slot: stored})
            )
            (key,) = (key for key in after if repr(after[key]) != repr(before[key]))
            assert (np.ravel(after[key]).tolist(), before[key]) == ([sample], field.default), key


def composites(model):
    layers = (layer for graph in model.graphs for layer in graph.layers)
    return [layer.operator for layer in layers if layer.operator.name == "STABLEHLO_COMPOSITE"]


def test_a_composite_keeps_its_name_and_attributes(shared):
    model = formats.read_model(shared / "cases" / "composite_rms_norm.tflite")
    (first,), (second,) = map(composites, (model, tflite.read(tflite.write(model), "copy")))
    assert (second.composite, second.attributes) == ("odml.rms_norm", first.attributes)
    assert flexbuffers.Loads(bytes(second.attributes)) == {"epsilon": 1e-6}


def test_a_composite_is_inlined_with_its_constants():
    model = named("STABLEHLO_COMPOSITE constant weights").model()
    model = tflite.read(tflite.write(model), "copy")
    (outer,), (inner,) = model.graphs[0].layers, armrun.Network(model).plan().graph.layers
    assert inner.input(1) is outer.input(1)
    assert (inner.output.name, inner.output.index) == (outer.output.name, outer.output.index)


def test_a_language_model_matches_litert_in_each_signature(shared):
    pytest.importorskip("ai_edge_litert")
    model = formats.read_model(shared / "language" / "tiny_llama_f32_ekv32.tflite")
    assert composites(model) and len(model.signatures) > 1
    random = np.random.default_rng(0)
    for signature in model.signatures:
        ours, peer = (armrun.Network(model, b, signature=signature) for b in ("neon", "litert"))
        arrays = [
            random.normal(size=t.shape) if t.dtype.kind == "f" else np.arange(t.size) + 3
            for t in ours.inputs
        ]
        arrays = [x.astype(t.dtype).reshape(t.shape) for x, t in zip(arrays, ours.inputs)]
        for got, want in zip(ours.run(*arrays), peer.run(*arrays), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-4 * np.abs(want).max())


def left_out():
    """The reason for each builtin that the limits page names."""
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    section = page.partition("## Builtins that stay out")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (`.+`) \| (.+) \|$", section, re.MULTILINE)
    return {name: reason for names, reason in rows for name in re.findall(r"`(\w+)`", names)}


def test_every_builtin_runs_or_is_named_with_its_reason():
    running = {name for name, kind in OPERATORS.items() if kind.origin == "builtin"}
    assert set(schema.codes("BuiltinOperator")) - running == set(left_out())


def test_litert_lacks_the_kernels_that_the_page_says_it_lacks():
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    lacking = [name for name, reason in left_out().items() if "no kernel" in reason]
    assert lacking
    for name in lacking:
        root = describe(case("NEG", f32(2)).model())
        root[schema.Model.CODES] = [describe_code(name, "builtin")]
        with pytest.raises(ValueError, match=f"Didn't find op for builtin opcode '{name}'"):
            litert.Interpreter(model_content=flat.build(root, b"TFL3"))


def test_dilate_names_the_builtin_in_a_file_and_the_image_layer_in_yaml(tmp_path):
    (tmp_path / "both.yaml").write_text("""
inputs: {x: {shape: [1, 3], dtype: uint8}}
layers:
  - {type: builtin_dilate, dilations: [1, 2], value: 0}
  - {type: dilate, size: [1, 3]}
""")
    (result,) = armrun.load(tmp_path / "both.yaml").run(np.array([[1, 5, 2]], np.uint8))
    assert result.tolist() == [[1, 5, 5, 5, 2]]


def test_a_stored_block_keeps_a_name_that_an_operator_has_since_taken(tmp_path):
    (tmp_path / "old.yaml").write_text("""
inputs: {x: {shape: [2]}}
blocks: {multinomial: {layers: [{type: neg}]}}
layers: [{type: multinomial}]
""")
    (result,) = armrun.load(tmp_path / "old.yaml").run(np.array([1, -2], np.float32))
    assert result.tolist() == [-1, 2]


STREAMS = [r for r in all_cases() if r.operator.startswith(("RANDOM_", "MULTINOMIAL"))]
STREAMS = [row for row in STREAMS if "loop" not in row.name]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("row", STREAMS, ids=lambda row: row.name)
def test_a_seeded_stream_goes_on_as_litert_s_does(row, backend):
    pytest.importorskip("ai_edge_litert")
    ours, peer = (armrun.Network(row.model(), name) for name in (backend, "litert"))
    expected = [peer.run(*row.inputs())[0] for _ in range(3)]
    assert not np.array_equal(*expected[:2])
    assert row.mismatch([ours.run(*row.inputs())[0] for _ in range(3)], expected, True) is None
    ours.reset()
    assert row.mismatch(ours.run(*row.inputs()), expected[:1], True) is None


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_stream_in_a_loop_goes_on_from_run_to_run(backend):
    looped = armrun.Network(named("RANDOM_UNIFORM in a loop").model(), backend)
    plain = armrun.Network(case("RANDOM_UNIFORM", [5], seed=3).model(), backend)
    for _ in range(2):
        expected = sum(plain.run()[0] for _ in range(3))
        np.testing.assert_allclose(looped.run(np.zeros(5, np.float32))[0], expected, rtol=1e-6)


def test_an_unseeded_stream_differs_from_load_to_load():
    row = case("RANDOM_STANDARD_NORMAL", [100_000])
    first, second = (armrun.Network(row.model()).run()[0] for _ in range(2))
    correlation = np.corrcoef(first, second)[0, 1]
    # Each bound is ten standard errors or more.
    assert max(abs(first.mean()), abs(first.std() - 1), abs(correlation)) < 0.04


@pytest.mark.parametrize("backend", BACKENDS)
def test_gather_takes_indices_without_a_vector_axis(backend):
    row = gather(given([[1, 2], [3, 4], [5, 6]]), given([2, -1, 9]), (1,), (0,), (0,), 1, (1, 2))
    (result,) = armrun.Network(row.model(), backend).run(*row.inputs())
    assert result.tolist() == [[5, 6], [1, 2], [5, 6]]


REFUSED = [
    (case("STABLEHLO_AND", f32(2), f32(2)), "does not take float32"),
    (case("BUILTIN_DILATE", f32(2), [0], 0.0), "dilations must be positive"),
    (case("BUILTIN_DILATE", f32(3), [2**30], 0.0), "past the limit"),
    (case("STABLEHLO_CASE", given(0)), "lacks a branch"),
    (case("LSH_PROJECTION", f32(2, 2), i8(1, 61)), "from 1 to 60 bytes"),
    (pad(f32(2, 2), 0.0, (1,), (1, 1), (0, 0)), "1 paddings for rank 2"),
    (window("SUB", f32(4), 0, (2,)), "its body must apply one of"),
    (window("ADD", f32(4), 0, (2,), (0,)), "strides must be positive"),
    (gather(f32(3, 2), i32(4, 1), (1,), (0,), (0,), 1, (1, 3)), "do not suit"),
    (gather(f32(3, 2), i32(4, 1), (1,), (0,), (2,), 1, (1, 2)), "not distinct axes"),
    (scatter(None, f32(3, 2), i32(4, 1), f32(5, 2)), r"must be \[4, 2\]"),
]


@pytest.mark.parametrize(("row", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_bad_layer_is_refused_with_the_cause(row, message):
    with pytest.raises(armrun.Error, match=message):
        row.model()
