"""Preference lists: who gets each layer, in how many segments, and what is reported."""

import pytest
from numpy.testing import assert_allclose
from sketches import counter, model_of, saved

import armrun
from armrun import Error, Network, backends
from armrun.backends.ref import RefBackend
from armrun.errors import Unsupported
from armrun.tools.validate.cases import f32


@pytest.fixture
def picky(monkeypatch):
    """Stands in for `opencl`."""

    class Picky(RefBackend):
        name = "opencl"
        refused, is_absent, builds = (), False, True

        def __init__(self, options):
            self.options = options
            if self.is_absent:
                raise Unsupported("no driver")

        def refusal(self, layer):
            return "no kernel" if layer.operator.name in self.refused else None

        def interpret(self, graph):
            if not self.builds or any(map(self.refusal, graph.layers)):
                raise Unsupported("the build failed")
            return super().interpret(graph)

    def find(name):
        return Picky if name == "opencl" else backends.backend_class(name)

    monkeypatch.setattr("armrun.planner.cache.backend_class", find)
    return Picky


def branches(g):
    """Three times ABS and then NEG, in an order that would alternate between two backends."""
    x = g.tensor(f32(5))
    ends = [g.layer("NEG", g.layer("ABS", g.layer("ADD", x, shift))) for shift in (0.0, 1.0, 2.0)]
    return [g.layer("ADD_N", *ends), ends[0], x]


def test_a_split_graph_has_few_segments_and_the_same_answers(picky):
    picky.refused = ["NEG"]
    model, inputs = model_of(branches)
    network = Network(model, "opencl,neon")
    plan = network.plan()
    assert [segment.backend.name for segment in plan.segments] == ["opencl", "neon", "opencl"]
    assert [str(fallback) for fallback in network.fallbacks] == [
        f"layer {index} (NEG) runs on neon, not on opencl: no kernel" for index in (2, 5, 8)
    ]
    outputs, events = network.profile(*inputs)
    assert {event.step.backend for event in events} == {"opencl", "neon"}
    for got in (outputs, network.run(*inputs)):
        assert_allclose(got, Network(model, "ref").run(*inputs), rtol=1e-6)


@pytest.mark.parametrize("refused", ["READ_VARIABLE", "ASSIGN_VARIABLE", "ADD"])
def test_segments_keep_the_order_of_reads_and_assignments(picky, refused):
    picky.refused = [refused]
    model, inputs = counter()
    split, whole = Network(model, "opencl,neon"), Network(model, "ref")
    for _ in range(2):
        assert_allclose(split.run(*inputs), whole.run(*inputs), rtol=1e-6)


def test_all_layers_that_nothing_takes_are_listed(picky):
    picky.refused = ["NEG", "ADD_N"]
    with pytest.raises(
        Error, match=r"(?s)opencl,neon,ref.*layer 2 \(NEG\).*layer 9 \(ADD_N\).*no kernel"
    ):
        Network(model_of(branches)[0], "opencl")


@pytest.mark.parametrize(
    ("fault", "reason"), [({"is_absent": True}, "no driver"), ({"builds": False}, "build failed")]
)
def test_a_broken_backend_falls_back_only_if_the_list_allows(picky, fault, reason, tmp_path):
    for name, value in fault.items():
        setattr(picky, name, value)
    path = saved(model_of(branches)[0], tmp_path)
    with pytest.warns(RuntimeWarning, match=f"neon.*opencl: .*{reason}"):
        network = armrun.load(path, "gpu,cpu")
    assert {backend.name for backend in network.plan().placement.values()} == {"neon"}
    with pytest.raises(Error, match=reason):
        armrun.load(path, "gpu")
