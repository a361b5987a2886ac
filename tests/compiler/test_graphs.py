"""Reduction, loops and shapes that depend on data. The operator cases check the loops' numbers."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sketches import counter, model_of, saved

from armrun import Error, Network
from armrun.compiler.specialize import specialize
from armrun.errors import DataDependent
from armrun.tools.validate.cases import boolean, f32, given, i32
from armrun.tools.validate.cases.control import (
    choice,
    grow,
    halve,
    handle,
    loop,
    negate,
    store_row,
    subgraph,
)

NATIVE_AND_REF = pytest.mark.parametrize("backend", ["neon", "ref"])


def operators(graph):
    return [layer.operator.name for layer in graph.walk()]


def test_shape_arithmetic_folds_and_leaves_the_source_alone():
    def draw(g):
        x = g.tensor(f32(2, 3, 4))
        y = g.layer("RESHAPE", x, [2, 12])
        batch = g.layer("SLICE", g.layer("SHAPE", x), [0], [1])
        shape = g.layer("CONCATENATION", batch, [-1])
        g.graph.layers.append(g.graph.layers.pop(0))
        g.graph.layers[-1].inputs[1] = shape
        return y

    (graph,) = model_of(draw)[0].graphs
    static = specialize(graph, [(5, 3, 4)])
    assert operators(static) == ["RESHAPE"] and static.outputs[0].shape == (5, 12)
    assert len(graph.layers) == 4 and graph.outputs[0].shape == (2, 12)


def test_an_output_of_the_wrong_type_is_refused():
    model, _ = model_of(lambda g: g.layer("ABS", f32(3)))
    model.graphs[0].outputs[0].dtype = np.dtype(np.int32)
    with pytest.raises(Error, match="is int32, and must be float32"):
        Network(model)


def test_a_long_chain_of_constants_folds():
    def draw(g):
        total = g.tensor([0.0])
        for _ in range(1100):  # deeper than Python recurses
            total = g.layer("ADD", total, 1.0)
        return g.layer("ADD", f32(1), total)

    assert Network(model_of(draw)[0], "ref").run(np.float32([1])) == [1101]


def test_a_keras_loop_gets_a_static_body():
    model, _ = model_of(lambda g: loop(g, given(4), store_row, f32(5, 3), f32(1, 3)))
    names = operators(specialize(model.graphs[0]))
    assert names[0] == "WHILE" and "SET_ROW" in names and "SLICE" not in names


@NATIVE_AND_REF
def test_rows_are_not_overwritten_if_the_body_also_reads_them(backend):
    def body(g, i, rows, row):
        updated, _ = store_row(g, i, rows, row)
        return [updated, g.layer("SUM", rows, [0], keep_dims=True)]

    model, (rows, row) = model_of(lambda g: loop(g, 3, body, f32(5, 3), f32(1, 3)))
    outputs = Network(model, backend).run(rows, row)
    for i in range(3):
        rows[i], row = row, rows.sum(0, keepdims=True)
    assert_allclose(outputs[0], rows, rtol=1e-5)


@NATIVE_AND_REF
def test_a_row_past_the_end_is_an_error(backend):
    model, inputs = model_of(lambda g: loop(g, given(6), store_row, f32(5, 3), f32(1, 3)))
    with pytest.raises(Error, match="range"):
        Network(model, backend).run(*inputs)


def test_a_growing_loop_is_unrolled_only_if_its_turns_are_constant_and_few(monkeypatch):
    constant, (x,) = model_of(lambda g: loop(g, 3, grow, f32(3)))
    assert operators(specialize(constant.graphs[0])) == ["MUL", "CONCATENATION"] * 3
    expected = Network(constant, "neon").run(x)
    monkeypatch.setattr("armrun.ops.flow.control.MAX_UNROLLED_LAYERS", 5)
    with pytest.raises(DataDependent):
        specialize(constant.graphs[0])
    assert_array_equal(Network(constant, "neon").run(x), expected)


@NATIVE_AND_REF
def test_a_loop_whose_shapes_follow_its_input(backend):
    def draw(g):
        x = g.layer("ABS", f32(3))
        return [g.layer("NEG", *loop(g, given(0), grow, x)), x]

    model, (x, _) = model_of(draw)
    network = Network(model, backend)
    assert [layer.operator.name for layer in network.plan().deferred] == ["WHILE", "NEG"]
    for turns in (2, 0, 3, 2):
        grown, kept = network.run(x, np.int32(turns))
        assert grown.shape == (3 << turns,)
        assert_array_equal(grown[-3:], -abs(x) / 2**turns)
        assert_array_equal(kept, abs(x))
    assert not network.fallbacks


@NATIVE_AND_REF
def test_layers_after_a_counted_output_follow_its_size(backend):
    def draw(g):
        x = g.tensor(f32(6))
        picked = g.layer("GATHER_ND", x, g.layer("WHERE", g.layer("GREATER", x, 0.0)))
        return [g.layer("SQRT", picked), g.layer("SHAPE", picked), g.layer("NEG", x)]

    network = Network(model_of(draw)[0], backend)
    for values in ([4, -1, 9, 0, 0, 1], [-1] * 6, [1] * 6, [0, 0, 0, 16, 25, 36]):
        x = np.array(values, np.float32)
        for roots, count, negated in (network.run(x), network.profile(x)[0]):
            assert_array_equal(roots, np.sqrt(x[x > 0]))
            assert count.tolist() == [(x > 0).sum()]
            assert_array_equal(negated, -x)
    assert len(network.layer_outputs(x)) == 5 and not network.fallbacks


@NATIVE_AND_REF
def test_shapes_that_are_inputs(backend):
    def draw(g):
        y = g.layer("SLICE", g.layer("ABS", f32(8)), [0], [2])
        g.graph.layers[-1].inputs[1:] = [g.tensor(i32(1)), g.tensor(i32(1))]
        return g.layer("NEG", y)

    model, (x, *_) = model_of(draw)
    network = Network(model, backend)
    for begin, size in ((1, 3), (2, 3), (1, 7), (1, 3)):
        (y,) = network.run(x, np.int32([begin]), np.int32([size]))
        assert_array_equal(y, -abs(x[begin : begin + size]))
    with pytest.raises(Error, match="SLICE"):
        network.run(x, np.int32([5]), np.int32([2**30]))


def test_nesting_is_limited():
    def nested(depth):
        return lambda g, x: choice(g, True, nested(depth - 1) if depth else halve, negate, x)

    Network(model_of(lambda g: nested(15)(g, f32(1)))[0])
    with pytest.raises(Error, match="nesting limit of 16"):
        Network(model_of(lambda g: nested(16)(g, f32(1)))[0])


def test_calls_that_multiply_are_limited(monkeypatch):
    def twice(g, x, depth=12):
        called = subgraph(g, [x], lambda inner, y: twice(inner, y, depth - 1) if depth else y)
        for _ in range(2):
            x = g.layer("IF", True, x, then=called, otherwise=called)
        return x

    monkeypatch.setattr("armrun.compiler.specialize.MAX_LAYERS", 1000)
    with pytest.raises(Error, match="limit of 1,000 layers"):
        Network(model_of(lambda g: twice(g, g.tensor(f32(1))))[0])


def test_ill_formed_control_flow_is_refused():
    def wrong_type(g):
        return loop(g, 2, lambda inner, _, x: [inner.layer("CAST", x, out=i32())], f32(2))

    def wrong_size(g):
        g.layer("ASSIGN_VARIABLE", handle(g), f32(2))
        return g.layer("ASSIGN_VARIABLE", handle(g), f32(3))

    for draw, message in (
        (wrong_type, "its subgraph gives"),
        (lambda g: choice(g, boolean(2), halve, negate, f32(2)), "must be one bool"),
        (lambda g: g.layer("READ_VARIABLE", i32(), out=f32(2)), "not a VAR_HANDLE's"),
        (wrong_size, "keeps its shape and type"),
    ):
        with pytest.raises(Error, match=message):
            Network(model_of(draw)[0])


def test_first_values_are_computed_once_at_load():
    model, _ = counter()
    assert operators(Network(model).plan().graph) == [
        *["READ_VARIABLE"] * 2,
        *["ADD", "ASSIGN_VARIABLE", "READ_VARIABLE"],
    ]


@NATIVE_AND_REF
def test_ctrl_c_stops_an_endless_loop_and_leaves_the_network_usable(backend, tmp_path):
    def draw(g):
        x = g.tensor(f32(1))
        positive = subgraph(g, [x], lambda inner, y: inner.layer("GREATER", y, 0.0))
        body = subgraph(g, [x], lambda inner, y: inner.layer("ABS", y))
        return g.layer("WHILE", x, condition=positive, body=body)

    script = f"""
import os, signal, sys, threading, armrun, numpy as np
signal.signal(signal.SIGINT, signal.default_int_handler)
network = armrun.load(sys.argv[1], "{backend}")
threading.Timer(0.2, os.kill, (os.getpid(), {int(signal.SIGINT)})).start()
try:
    network.run(np.float32([1]))
except KeyboardInterrupt:
    print(network.run(np.float32([-1]))[0])
"""
    command = [sys.executable, "-c", script, saved(model_of(draw)[0], tmp_path)]
    assert subprocess.check_output(command, text=True, timeout=60) == "[-1.]\n"
