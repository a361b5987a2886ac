"""Activations, gates and cache updates take no pass of their own."""

import numpy as np
import pytest
from natively import check_natively
from numpy.testing import assert_allclose, assert_array_equal
from sketches import model_of

import armrun
from armrun import Network
from armrun.tools.validate.cases import const, f32, graph_case, i32


def kernels(network):
    return [step.kernel.split()[0] for step in network.plan().steps]


def silu(g, x):
    return g.layer("MUL", g.layer("LOGISTIC", x), x)


ACTIVATIONS = {
    "silu": silu,
    "gelu": lambda g, x: g.layer("GELU", x),
    "gelu_tanh": lambda g, x: g.layer("GELU", x, approximate=True),
    "hard_swish": lambda g, x: g.layer("HARD_SWISH", x),
}


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("join", [None, "ADD", "MUL", "before"])
@pytest.mark.parametrize(("size", "channels"), [(1, 21), (3, 32)])
def test_an_activation_and_its_gate_or_residual_join_the_product(activation, join, size, channels):
    def draw(g):
        weights, other = (
            const(f32(channels, size, size, 32, low=-0.3, high=0.3)),
            f32(1, 9, 13, channels),
        )
        x = g.layer("CONV_2D", f32(1, 9, 13, 32), weights, const(f32(channels)))
        x = ACTIVATIONS[activation](g, g.layer("ADD", x, other) if join == "before" else x)
        return g.layer(join, other, x) if join in ("ADD", "MUL") else x

    case = graph_case("CONV_2D", "activated", draw, tolerance=5e-4)
    check_natively(case)
    assert kernels(Network(case.model(), "neon")) in (["conv_f32"], ["winograd_f32"])


def test_a_clamp_after_a_long_activation_stays_after_it():
    def draw(g):
        x = g.layer("FULLY_CONNECTED", f32(3, 8), const(f32(20, 8)), None)
        return g.layer("RELU_N1_TO_1", silu(g, x))

    check_natively(graph_case("FULLY_CONNECTED", "clamped", draw))


def cached(reads_old=False):
    """It writes twice a row into a cache, and sums the cache."""

    def draw(g):
        cache, row = g.tensor(f32(2, 40, 8)), g.layer("MUL", f32(2, 1, 8), 2.0)
        new = g.layer("DYNAMIC_UPDATE_SLICE", cache, row, i32(3, low=0, high=39))
        return [new, g.layer("SUM", g.layer("SUB", new, cache) if reads_old else new, [1])]

    return model_of(draw)


@pytest.mark.parametrize("backend", ["neon", "ref", "saved"])
@pytest.mark.parametrize("reads_old", [False, True])
def test_one_array_can_be_a_caches_input_and_output(backend, reads_old, tmp_path):
    model, (cache, row, start) = cached(reads_old)
    network = Network(model, backend.replace("saved", "neon"))
    if backend == "saved":
        network.save(tmp_path / "m.armrun")
        network = armrun.load(tmp_path / "m.armrun")
    sums, reference = np.zeros((2, 8), np.float32), Network(model, "ref")
    bound = network.bind([cache, row, start], [cache, sums])
    for position in (3, -5, 99):
        start[1], before = position, cache.copy()
        want = reference.run(cache, row, start)
        assert_array_equal(network.run(cache, row, start)[0], want[0])
        assert_array_equal(cache, before)
        bound.run()
        assert_array_equal(cache, want[0])
        assert_allclose(sums, want[1], atol=1e-5)
    if backend != "ref":
        moved = max(
            event.step.bytes_moved for event in bound.profile() if "reduce" not in event.step.kernel
        )
        assert (moved < cache.nbytes) != reads_old


def test_a_bound_output_may_be_an_input_but_not_a_view_of_one():
    model, (cache, row, start) = cached(True)
    with pytest.raises(armrun.Error, match="overlaps another"):
        Network(model).bind([cache, row, start], [cache[...], np.zeros((2, 8), np.float32)])


def test_the_update_is_computed_straight_into_the_cache():
    assert kernels(Network(cached()[0], "neon")) == ["copy", "map", "map", "reduce"]
