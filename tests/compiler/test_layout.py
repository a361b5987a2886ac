"""The pass that cancels transposes keeps every answer, and leaves few of them."""

import numpy as np
import pytest
from random_graphs import Grower

from armrun.compiler.layout import cancel_transposes
from armrun.compiler.specialize import specialize
from armrun.ops.evaluate import run_graph
from armrun.tools.validate.cases import const, f32, graph_case, i8

FIRST, LAST = [0, 3, 1, 2], [0, 2, 3, 1]


class Turner(Grower):
    """Every other layer, or so, is a transpose."""

    def cut(self, x):
        begins = [self.number(0, size - 1) for size in x.shape]
        if self.pick(True, False):
            return self.g.layer("SLICE", x, begins, [-1] * 4)
        return self.g.layer("STRIDED_SLICE", x, begins, [-99, 99, 99, 99], [-1, 1, 2, 1])

    def split(self, x):
        axis = self.number(-4, 3)
        return self.g.layer("SPLIT_V", x, [0, -1], [axis], num_splits=2)[1]

    def drop(self, x):
        y = self.g.layer("REDUCE_MAX", x, [self.number(-4, 3)])
        return self.g.layer("EXPAND_DIMS", self.unary(y), [self.number(0, 3)])

    def merge(self, x):
        shape, axis = list(x.shape), self.number(0, 2)
        shape[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
        y = self.unary(self.g.layer("RESHAPE", x, shape))
        return self.g.layer("RESHAPE", y, list(x.shape))

    def grow(self):
        steps = [self.unary, self.binary, self.binary, self.reduce, self.reshape, self.slice]
        steps += [self.gather, self.pad, self.concatenate, self.cut, self.split, self.drop]
        steps += [self.merge, self.pool, *[self.transpose] * 7]
        steps += [lambda x: self.g.layer("SOFTMAX", x)] * (self.kind is f32)
        for _ in range(12):
            self.tensors.append(self.pick(*steps)(self.tensors[-1]))
        return [self.tensors[-1], self.pick(*self.tensors[1:-1])]


def static(build):
    return specialize(graph_case("TRANSPOSE", "layout", build).model().graphs[0])


def transposes(graph):
    return sum(layer.operator.name == "TRANSPOSE" for layer in graph.layers)


@pytest.mark.parametrize("kind", [f32, i8])
def test_random_graphs_give_the_same_answers(kind):
    rng, before, after = np.random.default_rng(0), 0, 0
    for seed in range(150):
        case = graph_case("TRANSPOSE", f"turns {seed}", lambda g: Turner(g, kind).grow())
        old = specialize(case.model().graphs[0])
        new = cancel_transposes(old)
        bounds = [(0, 1) if x.dtype == np.int32 else (-9, 9) for x in old.inputs]  # of indices
        arrays = [rng.integers(*b, x.shape).astype(x.dtype) for b, x in zip(bounds, old.inputs)]
        for got, wanted in zip(run_graph(new, arrays), run_graph(old, arrays), strict=True):
            np.testing.assert_allclose(got, wanted, 1e-5, 1e-5, err_msg=str(seed), strict=True)
        before, after = before + transposes(old), after + transposes(new)
    assert after < before


def test_a_channels_first_cnn_keeps_one_at_each_end():
    def build(g):
        def conv(x):
            y = g.layer("CONV_2D", g.layer("TRANSPOSE", x, LAST), const(f32(4, 3, 3, 4)))
            return g.layer("TRANSPOSE", y, FIRST)

        x = g.tensor(f32(1, 4, 6, 5))
        y = g.layer("ADD", g.layer("RELU", conv(x)), x)
        return [conv(g.layer("MUL", y, const(f32(4, 1, 1))))]

    graph = static(build)
    assert (transposes(graph), transposes(cancel_transposes(graph))) == (4, 2)
