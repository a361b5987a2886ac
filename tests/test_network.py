"""Network: its arguments, shapes, state, signatures, profiles and limits."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sketches import classifier, counter, model_of, recurrent, saved, two_signatures

import armrun
from armrun import Error, Network, backends
from armrun.graph import Layer
from armrun.ops.unknown import Unknown
from armrun.planner.cache import MIN_PLANS_KEPT
from armrun.tools.validate.cases import const, f16, f32, i8

BACKENDS = ["neon", "ref", "litert"]


def noise(*shape):
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)


def close(got, want):
    assert [x.shape for x in got] == [x.shape for x in want]
    for a, b in zip(got, want):
        assert_allclose(a, b, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("GpuAcc, CPUACC,CpuRef", ["opencl", "neon", "ref"]),
        ("cpu,neon,", ["neon"]),
        (["TFLite"], ["litert"]),
    ],
)
def test_backend_names(text, names):
    assert backends.parse_names(text) == names


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "noen"}, "the nearest is 'neon'"),
        ({"backend": "gpuac"}, "the nearest is 'gpuacc'"),
        ({"backend": ""}, "no backend is named"),
        ({"backend": None}, "not a backend's name"),
        ({"backend": "litert,ref"}, "cannot be in a list"),
        ({"threads": 0}, "from 1 to 256"),
        ({"threads": 1.5}, "from 1 to 256"),
        ({"isa": "mmx"}, "mmx"),
        ({"signature": "serve"}, "no signature 'serve'"),
        ({"shapes": {"picture": (1, 6, 6, 3)}}, "no input 'picture'"),
        ({"shapes": (1, 6, 6, 3)}, "a list or a dict of whole sizes"),
        ({"shapes": [(1, 6.5, 6, 3)]}, "a list or a dict of whole sizes"),
        ({"shapes": 6}, "a list or a dict of whole sizes"),
        ({"shapes": [(1, 6, 6, 4)]}, r"must have shape \[any, any, any, 3\]"),
        ({"shapes": [(1, 2**20, 2**20, 3)]}, "past the limit of 2 GiB"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(Error, match=message):
        Network(classifier()[0], **options)


@pytest.mark.parametrize("option", [{"isa": "portable"}, {"device": "gpu"}])
def test_an_option_of_a_backend_that_is_not_listed_is_refused(option):
    with pytest.raises(Error, match="add --backend"):
        armrun.load("pooling", "ref", **option)
    with pytest.raises(Error, match="add --backend"):
        armrun.Workload("relu", armrun.Operand((1,))).configure("ref", **option)


def test_isa_from_the_environment(monkeypatch):
    monkeypatch.setenv("ARMRUN_ISA", "portable")
    armrun.load("pooling", "ref")
    assert Network(classifier()[0]).backends[0].level == "portable"


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((), "given 0 arrays"),
        ((noise(1, 6, 6, 3),) * 2, "given 2 arrays"),
        ((noise(1, 6, 6, 3).tolist(),), "must be a NumPy array, not list"),
        ((np.zeros((1, 6, 6, 3)),), "must be float32, and the array is float64"),
        ((np.zeros((1, 6, 6, 3), ">f4"),), "must be float32, and the array is >f4"),
        ((noise(6, 6, 3),), r"not \[6, 6, 3\]"),
    ],
)
def test_bad_inputs_are_refused_before_and_after_a_good_run(inputs, message):
    model, good = classifier()
    network = Network(model)
    for _ in range(2):
        with pytest.raises(Error, match=message):
            network.run(*inputs)
        assert network.run(*good)[0].shape == (1, 5)


@pytest.mark.parametrize("backend", BACKENDS)
def test_any_strides_and_new_outputs(backend):
    network = Network(classifier()[0], backend)
    image = noise(1, 3, 6, 12).transpose(0, 2, 3, 1)[:, ::-1, ::2]
    image.flags.writeable = False
    first, second = network.run(image), network.run(image.copy())
    assert_array_equal(first, second)
    assert not np.shares_memory(first[0], second[0])


@pytest.mark.parametrize("backend", ["neon", "ref"])
def test_outputs_that_are_inputs_constants_or_repeats(backend):
    def draw(g):
        x = g.tensor(f32(3))
        y = g.layer("NEG", x)
        return [x, g.layer("ADD", [1.0, 2.0], 1.0), y, y]

    model, (x,) = model_of(draw)
    network = Network(model, backend)
    for _ in range(2):
        outputs = network.run(x)
        close(outputs, [x, np.array([2, 3]), -x, -x])
        for output in outputs:
            output[...] = 9
    assert (x != 9).all()


def test_dynamic_shapes_agree_with_litert_and_few_plans_are_kept(monkeypatch):
    monkeypatch.setattr("armrun.planner.cache.KEPT_BYTES", 100_000)
    model, _ = classifier()
    ours, theirs = Network(model, "neon"), Network(model, "litert")
    first = ours.plan()
    for batch in [*range(1, MIN_PLANS_KEPT + 3), 1]:
        image = noise(batch, 3 + batch, 7, 3)
        close(ours.run(image), theirs.run(image))
        assert ours.plan([image.shape]) is ours.plan([image.shape])
    assert ours.plan() is not first
    assert ours.inputs[0].shape == (1, 6, 6, 3)


def test_a_stored_size_that_cannot_run_does_not_stop_other_sizes():
    def draw(g):
        x = g.tensor(f32(4))
        y = g.layer("RESHAPE", x, [-1, 2])
        x.shape, x.shape_signature = (1,), (-1,)
        return y

    network = Network(model_of(draw)[0])
    assert network.run(noise(6))[0].shape == (3, 2)
    with pytest.raises(Error, match="RESHAPE"):
        network.run(noise(1))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("make", [recurrent, counter])
def test_state_carries_over_until_reset(make, backend):
    model, inputs = make()
    network, peer = Network(model, backend), Network(model, "litert")
    runs = [network.run(*inputs) for _ in range(3)]
    for outputs in runs:
        close(outputs, peer.run(*inputs))
    assert not np.allclose(runs[0][0], runs[1][0])
    network.reset()
    assert_array_equal(network.run(*inputs), runs[0])


@pytest.mark.parametrize("backend", ["neon", "ref"])
def test_state_can_be_read_and_set(backend):
    model, inputs = recurrent()
    network, other = Network(model, backend), Network(model, backend)
    network.run(*inputs)
    for name, array in network.state.items():
        other.state[name][...] = array
    assert_array_equal(other.run(*inputs), network.run(*inputs))


@pytest.mark.parametrize("backend", ["neon", "ref"])
def test_state_that_is_an_input_is_passed_in_and_not_written_to(backend):
    model, (x,) = recurrent()
    expected = Network(model, "ref")
    (state,) = expected.run(x)
    model.graphs[0].inputs.append(model.graphs[0].layers[0].inputs[4])
    given = state.copy()
    close(Network(model, backend).run(x, given), expected.run(x))
    assert_array_equal(given, state)


@pytest.mark.parametrize("backend", ["neon", "ref"])
def test_signatures_share_variables(backend):
    add = Network(two_signatures(), backend, signature="add")
    scale = add.with_signature("scale")
    assert [tensor.name for tensor in add.inputs + add.outputs] == ["x", "old", "new"]
    _, total = add.run(noise(3))
    close(scale.run(noise(4, 3)), [noise(4, 3) * total])


def test_litert_runs_a_later_signature():
    ours, theirs = (Network(two_signatures(), b, signature="scale") for b in ("neon", "litert"))
    close(ours.run(noise(4, 3)), theirs.run(noise(4, 3)))


def test_all_unknown_operators_are_listed_at_once():
    model, _ = counter()
    for graph, name in zip(model.graphs * 2, ["FlexErf", "Ngrams", "FlexErf"]):
        graph.layers.append(Layer(name, Unknown(name), [], []))
    with pytest.raises(Error, match=r"FlexErf \(2 layers\), Ngrams\. .*SELECT_TF_OPS.*litert"):
        Network(model)


@pytest.mark.parametrize("backend", BACKENDS)
def test_layer_outputs(backend):
    model, inputs = classifier()
    found = Network(model, backend).layer_outputs(*inputs)
    assert [layer.operator.name for layer, _ in found] == ["CONV_2D", "MEAN", "FULLY_CONNECTED"]
    close(found[1][1], [found[0][1][0].mean((1, 2))])
    close(found[2][1], Network(model, "ref").run(*inputs))


def test_expanded_weights_are_dropped_after_packing_and_come_back_on_demand():
    def draw(g):
        weights = g.layer("DEQUANTIZE", const(f16(8, 16)), out=f32())
        return g.layer("FULLY_CONNECTED", f32(1, 16), weights, None)

    model, inputs = model_of(draw)
    network = Network(model, "neon")
    outputs = network.run(*inputs)
    (layer,) = network.plan().graph.layers
    assert "data" not in vars(layer.inputs[1])
    close(outputs, [inputs[0] @ layer.inputs[1].data.T])


def test_total_memory_is_limited(monkeypatch):
    monkeypatch.setattr("armrun.limits.MAX_MEMORY_BYTES", 1 << 20)
    folded, _ = model_of(lambda g: g.layer("ADD", f32(1), g.layer("FILL", [1 << 19], 1.0)))
    computed, _ = model_of(
        lambda g: g.layer("SOFTMAX", g.layer("TILE", g.layer("SOFTMAX", f32(8)), [1 << 16]))
    )
    returned, _ = model_of(lambda g: g.layer("TILE", f32(8), [1 << 16]))
    for model, backend in (
        (folded, "ref"),
        (computed, "ref"),
        (computed, "neon"),
        (returned, "neon"),
    ):
        with pytest.raises(Error, match="past the limit"):
            Network(model, backend)


def test_a_quantized_input_says_its_scale():
    model, _ = model_of(lambda g: g.layer("RELU", i8(3, scale=0.5, zero=-3)))
    with pytest.raises(Error, match=r"int8, with scale 0\.5 and zero point -3"):
        Network(model).run(noise(3))


@pytest.mark.parametrize("backend", ["neon", "ref"])
def test_scopes_nest_from_load_to_kernels(backend, tmp_path):
    model, inputs = classifier()
    path = saved(model, tmp_path)
    with armrun.Profiler() as profile:
        network = armrun.load(path, backend)
        with armrun.scope("frame", number=1):
            profiled = network.run(*inputs)
    assert_array_equal(network.run(*inputs), profiled)
    load, frame = profile.children
    assert [span.name for span in load.children] == ["read", "optimise", "compile"]
    assert bool(load.find("pack")) == (backend == "neon")
    assert frame.details == {"number": 1}
    (inference,) = frame.children
    layers = [span for span in inference.children if "operator" in span.details]
    assert [span.details["operator"] for span in layers] == ["CONV_2D", "MEAN", "FULLY_CONNECTED"]
    assert all(span.children and span.details["backend"] == backend for span in layers)
    for parent in [profile, *profile.walk()]:
        for child in parent.children:
            assert parent.start_ns <= child.start_ns <= child.end_ns <= parent.end_ns


def test_scopes_record_nothing_without_a_profiler():
    with armrun.scope("frame") as span:
        assert span is None


def test_litert_is_optional(tmp_path):
    script = """
import sys, numpy as np
sys.modules["ai_edge_litert"] = sys.modules["tflite_runtime"] = None
import armrun
assert "armrun.network" not in sys.modules
print(armrun.load(sys.argv[1]).run(np.ones((1, 6, 6, 3), np.float32))[0].shape)
armrun.Interpreter(sys.argv[1]).allocate_tensors()
try:
    armrun.load(sys.argv[1], "litert")
except armrun.Error as error:
    print(error)
"""
    path = saved(classifier()[0], tmp_path)
    printed = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert printed.startswith("(1, 5)\n") and "pip install ai-edge-litert" in printed
