"""The schema, composites, and what the case tables cannot say of the rarer builtins."""

import numpy as np
import pytest

import armrun
from armrun import formats
from armrun.formats import flat, tflite
from armrun.formats.tflite import schema
from armrun.formats.tflite.options import options_of, write_field
from armrun.ops import OPERATORS
from armrun.tools.cases import all_cases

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
    assert second.attribute_values() == {"epsilon": 1e-6}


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
