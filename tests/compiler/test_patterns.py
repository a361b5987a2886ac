"""Patterns are fused however they are spelled, near misses are not, and both stay right."""

from collections import Counter

import numpy as np
import pytest

from armrun.backends.opencl import devices
from armrun.compiler.lowering import lower
from armrun.compiler.matcher import Fused, rewrite
from armrun.compiler.patterns import RULES
from armrun.compiler.specialize import specialize
from armrun.errors import Unsupported
from armrun.formats import read_model
from armrun.ir.builder import Builder
from armrun.ir.primitives import Copy
from armrun.ir.transformer_primitives import TransformerEmitter
from armrun.network import Network
from armrun.ops.base import OPERATORS, Operator
from armrun.tools.validate.cases import const, f16, f32, given, graph_case, transformer, variable
from armrun.tools.validate.model import check_model


@pytest.fixture(params=["cpu", "opencl"])
def backend(request):
    try:
        if request.param == "opencl":
            devices()
    except Unsupported as error:
        pytest.skip(str(error))
    return request.param


class T:
    """A tensor of a sketch. An attribute is an operator, and so is arithmetic."""

    def __init__(self, g, operand):
        self.g, self.tensor = g, g.tensor(operand)

    def layer(self, name, *operands, **options):
        operands = (x.tensor if isinstance(x, T) else x for x in operands)
        return T(self.g, self.g.layer(name, *operands, **options))

    def __getattr__(self, name):
        return lambda *operands, **options: self.layer(name.upper(), self, *operands, **options)

    def avg(self, *axes):
        return self.mean(list(axes or [-1]), keep_dims=True)


for method, name in ("add", "ADD"), ("sub", "SUB"), ("mul", "MUL"), ("truediv", "DIV"):
    setattr(T, f"__{method}__", lambda a, b, name=name: a.layer(name, a, b))
    setattr(T, f"__r{method}__", lambda a, b, name=name: a.layer(name, b, a))


def case_of(draw):
    def outputs(g):
        drawn = draw(lambda *x: T(g, f32(*x) if isinstance(x[0], int) else x[0]))
        return [each.tensor for each in (drawn if isinstance(drawn, list) else [drawn])]

    return graph_case("ADD", "pattern", outputs)


def fused(graph):
    layers = rewrite(specialize(graph), RULES).layers
    return [layer.operator.name for layer in layers if isinstance(layer, Fused)]


def steps_of(case, backend="cpu", **options):
    """Also checks the outputs against the file's own layers."""
    model, inputs = case.model(), case.inputs()
    outputs, events = Network(model, backend, threads=1, **options).profile(*inputs)
    assert case.mismatch(outputs, Network(model, "ref").run(*inputs), False) is None
    return list(dict.fromkeys(event.step for event in events))


def check(draw, expected, backend="cpu"):
    case = case_of(draw)
    assert fused(case.model().graphs[0]) == expected.split()
    kernels = " ".join(step.kernel for step in steps_of(case, backend))
    assert ("attention" in kernels) == ("ATTENTION" in expected)
    assert ("norm" in kernels) == ("NORM" in expected)


def weights(*shape):
    return const(f32(*shape))


def torch_norm(x):
    mean, column = x.mean([0, 2]), [1, x.tensor.shape[1], 1]
    inverse = (x.squared_difference(mean.reshape(column)).mean([0, 2]) + 1e-5).rsqrt()
    return x * inverse.reshape(column) + (0.0 - inverse * mean).reshape(column)


def keras_norm(x):
    centred = x - (mean := x.avg())
    variance = x.squared_difference(mean).avg().sub(centred.avg().square(), activation="relu")
    return centred * ((variance + 1e-3).rsqrt() * weights(9))


def plain_norm(x, *axes, power=2.0):
    centred = x - x.avg(*axes)
    return centred / (centred.pow(power).avg(*axes) + 1e-5).sqrt()


def rms(x, mean=T.avg):
    return x * (mean(x * x) + 1e-6).rsqrt()


def total(x):
    return x.sum([-1], keep_dims=True)


def mixed_gains(x):
    mean = x.avg()
    inverse = (x.squared_difference(mean).avg() + 1e-5).rsqrt()
    return x * (inverse * weights(9)) + (weights(9) - mean * (inverse * weights(9)))


def scores(t, lead=(2, 3), shared=None):
    return t(*lead, 5, 8).batch_matmul(t(*shared or lead, 7, 8), adj_y=True)


def mix(t, logits, lead=(2, 3), **options):
    return logits.softmax(**options).batch_matmul(t(*lead, 7, 4))


def repeated(t, repeat):
    key, value = (repeat(t(2, 2, 7, 8)) for _ in "kv")
    return t(2, 6, 5, 8).batch_matmul(key, adj_y=True).softmax().batch_matmul(value)


def rotated(x, cos, sin, starts=(0, 4), sign=-1.0):
    *lead, _ = x.tensor.shape
    a, b = (x.slice([0] * len(lead) + [at], [*lead, 4]) for at in starts)
    return x * cos + (b * sign).concatenation(a, axis=len(lead)) * sin


def strided(x, cos, sin, step=1):
    masks = {"begin_mask": 1, "end_mask": 1}
    a, b = (x.strided_slice([0, at], [0, at + 4], [step, 1], **masks) for at in (0, 4))
    return x * cos + b.neg().concatenation(a, axis=-1) * sin


def row_as_a_half(x, cos, sin):
    """Its first slice has the shape and the first element of a half, but is the first row."""
    a = x.strided_slice([0, 0, 0], [1, 2, 0], [1, 1, 1], shrink_axis_mask=1, new_axis_mask=4)
    return x * cos + x.slice([0, 1], [2, 1]).neg().concatenation(a, axis=-1) * sin


def gelu(x, cubic=0.044715):
    return x * (0.5 * (1.0 + (x * 0.7978846 * (1.0 + cubic * x * x)).tanh()))


SEEN = np.tril(np.ones((5, 7), bool), -1)  # the first row sees nothing
LOWEST = float(np.finfo(np.float32).min)


def term(fill):
    return given(np.where(SEEN, 0, fill).astype(np.float32))


def chosen(t, fill, role=given):
    return mix(t, t(role(SEEN)).select_v2(scores(t), fill))


def spoilt(t, tokens):
    keys = np.random.default_rng(0).normal(size=(7, 8)).astype(np.float32)
    keys[4:, 0] = np.nan, np.inf, 1e35
    products = t(tokens, 8).batch_matmul(t(given(keys)), adj_y=True)
    return mix(t, t(given(SEEN[-tokens:])).select_v2(products, -1e9), ())


NORMS = {
    "torch": lambda t: torch_norm(t(1, 9, 9)) * weights(9) + weights(9),
    "torch, read twice": lambda t: [(y := torch_norm(t(1, 5, 9))) * weights(9), y.abs()],
    "keras": lambda t: keras_norm(t(2, 5, 9)) + weights(9),
    "plain": lambda t: weights(1, 1, 9) * plain_norm(t(2, 5, 9)) + weights(9),
    "two axes": lambda t: plain_norm(t(2, 5, 9), 1, 2) * weights(5, 9),
    "far from zero": lambda t: plain_norm(t(given(np.float32([[1001, 1002, 1003, 1006]])))),
    "sum times": lambda t: rms(t(5, 9), lambda y: total(y) * (1 / 9)) * 3.0,
    "sum over": lambda t: rms(t(5, 9), lambda y: total(y) / 9.0),
    "transposed": lambda t: rms(t(9, 5).transpose([1, 0])),
    "gain by row": lambda t: rms(t(9, 9)) * weights(9, 1),
    "computed gain": lambda t: rms(t(5, 9)) * t(9),
    "activation": lambda t: rms(t(5, 9)).mul(weights(9), activation="relu"),
}
ATTENTIONS = {
    "no mask": lambda t: mix(t, scores(t) / 3.0),
    "rank 2": lambda t: mix(t, scores(t, ()), ()),
    "reshapes": lambda t: mix(t, (scores(t, (6,)).reshape([2, 3, 5, 7]) + t(2, 1, 1, 7))),
    "beta": lambda t: mix(t, t(3, 5, 7) + scores(t), beta=0.3),
    "cap": lambda t: mix(t, (scores(t) * 0.5 / 2.0).tanh() * 2.0 + t(5, 7), beta=1.5),
    "one head of keys": lambda t: mix(t, scores(t, shared=(2, 1)), (2, 1)),
    "only keys shared": lambda t: mix(t, scores(t, shared=(1, 1))),
    "one query": lambda t: mix(t, scores(t, (1,), (2, 3))),
    "scaled operands": lambda t: (
        (t(5, 8) * 0.5).batch_matmul(t(8, 7) / 3.0).softmax().batch_matmul(t(7, 4) * 2.0)
    ),
    "dense layers": lambda t: t(5, 8).fully_connected(t(7, 8)).softmax().fully_connected(t(4, 7)),
    "tiled runs": lambda t: repeated(
        t, lambda x: x.expand_dims(2).tile([1, 1, 3, 1, 1]).reshape([2, 6, 7, 8])
    ),
    "tiled whole": lambda t: repeated(t, lambda x: x.tile([1, 3, 1, 1])),
    "scrambled": lambda t: repeated(
        t, lambda x: x.transpose([3, 2, 1, 0]).reshape([2, 2, 7, 8]).tile([1, 3, 1, 1])
    ),
    "different masks joined": lambda t: mix(t, scores(t) + t(2, 7).concatenation(t(3, 7))),
    "mask by row": lambda t: mix(t, scores(t) + t(5, 1)),
    "hidden row, -inf": lambda t: mix(t, scores(t) + term(-np.inf)),
    "hidden row, lowest": lambda t: mix(t, scores(t) + term(LOWEST), beta=2.0),
    "hidden row, lowest alone": lambda t: mix(t, scores(t) + term(LOWEST)),
    "hidden row, -1e9": lambda t: mix(t, scores(t) + term(-1e9)),
    "select, -1e4": lambda t: chosen(t, -1e4),
    "select, -inf": lambda t: chosen(t, -np.inf),
    "select hides NaN": lambda t: spoilt(t, 5),
    "select hides NaN from one token": lambda t: spoilt(t, 1),
    "select, constant": lambda t: chosen(t, LOWEST, const),
    "select, inverted": lambda t: mix(t, t(given(~SEEN)).select_v2(-1e9, scores(t))),
    "rotation across rows": lambda t: mix(
        t, rotated(t(8, 8), t(8), t(8)).transpose([1, 0]).batch_matmul(t(8, 7)), ()
    ),
}
MISSES = {
    "other axis": lambda t: plain_norm(t(9, 9), 0),
    "other power": lambda t: plain_norm(t(5, 9), power=4.0),
    "other count": lambda t: rms(t(5, 9), lambda y: total(y) * (1 / 8)),
    "no count": lambda t: rms(t(5, 9), total),
    "rows meet columns": lambda t: rms(t(9, 9), lambda y: y.mean([1])),
    "other input": lambda t: t(5, 9) * (t(5, 9).square().avg() + 1e-6).rsqrt(),
    "two gains": lambda t: mixed_gains(t(5, 9)),
    "statistic read": lambda t: [(x := t(5, 9)) * (r := ((x * x).avg() + 1e-6).rsqrt()), r],
    "variable": lambda t: rms(t(variable(f32(5, 9)))),
    "weights read": lambda t: [(w := scores(t).softmax()).batch_matmul(t(7, 4)), w],
    "other rows": lambda t: (
        scores(t).reshape([2, 3, 7, 5]).softmax().reshape([2, 3, 5, 7]).batch_matmul(t(7, 4))
    ),
    "weights transposed": lambda t: scores(t).softmax().batch_matmul(t(5, 4), adj_x=True),
    "scores broadcast": lambda t: mix(t, scores(t, ()) + t(2, 3, 5, 7)),
    "weights broadcast": lambda t: mix(t, scores(t, ())),
    "mask with activation": lambda t: mix(t, scores(t).add(t(5, 7), activation="relu")),
    "negative scale": lambda t: mix(t, scores(t) * -1.0),
    "mild fill": lambda t: chosen(t, -3.0),
    "classifier": lambda t: t(5, 8).fully_connected(weights(7, 8)).softmax().batch_matmul(t(7, 4)),
    "halves in place": lambda t: rotated(t(5, 8), t(8), t(8), starts=(4, 0)),
    "overlap": lambda t: rotated(t(5, 8), t(8), t(8), starts=(0, 3)),
    "no sign": lambda t: rotated(t(5, 8), t(8), t(8), sign=1.0),
    "tables broadcast it": lambda t: rotated(t(1, 8), t(5, 8), t(5, 8)),
    "rows reversed": lambda t: strided(t(5, 8), t(8), t(8), -1),
    "a row as a half": lambda t: row_as_a_half(t(2, 2), t(2), t(2)),
    "other cubic": lambda t: gelu(t(9), 0.05),
}


@pytest.mark.parametrize("name", NORMS)
def test_norms(name, backend):
    check(NORMS[name], "NORM", backend)


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention(name, backend):
    check(ATTENTIONS[name], "ROTARY " * ("rotation" in name) + "ATTENTION", backend)


@pytest.mark.parametrize("name", MISSES)
def test_near_misses_are_left_alone(name):
    check(MISSES[name], "")


def test_float16_layers_keep_their_rounding():
    case = case_of(lambda t: (x := t(f16(5, 8))) * ((x * x).avg() + const(np.float16(1))).rsqrt())
    assert not fused(case.model().graphs[0])


def test_other_spellings():
    check(lambda t: gelu(t(9)), "GELU")
    check(lambda t: strided(t(5, 8), t(5, 8), t(8)), "ROTARY")


def test_gelu_by_the_error_function(monkeypatch):
    """TFLite has no such operator."""

    class Erf(Operator):
        name, input_names, required_inputs = "ERF", ("x",), frozenset("x")

        def shapes(self, layer, x):
            return x.shape

    monkeypatch.setitem(OPERATORS, "ERF", Erf)
    case = case_of(lambda t: (x := t(9)) * ((x / 2**0.5).erf() + 1.0) * 0.5)
    (layer,) = rewrite(case.model().graphs[0], RULES).layers
    assert layer.operator.name == "GELU" and not layer.operator.approximate


def test_a_rotated_query_that_is_also_an_output():
    def draw(t):
        query = rotated(t(5, 8), t(5, 8), t(5, 8))
        return [mix(t, query.batch_matmul(t(8, 7)), ()), query]

    check(draw, "ROTARY ATTENTION")


@pytest.mark.parametrize("case", transformer.CASES, ids=lambda case: case.name)
def test_each_case_runs_a_kernel_that_names_all_the_layers(case, backend):
    graph = specialize(case.model().graphs[0])
    kernel = {"RSQRT": "norm", "SOFTMAX": "attention"}.get(case.operator, "map")
    (step,) = (step for step in steps_of(case, backend) if step.kernel.startswith(kernel))
    assert {x.key for x in (step.layer, *step.merged)} == {layer.key for layer in graph.layers}


@pytest.mark.parametrize("case", transformer.CASES, ids=lambda case: case.name)
def test_each_case_reads_its_inputs_in_place(case):
    """No cache, mask or half of a row is copied first."""
    lowered = lower(rewrite(specialize(case.model().graphs[0]), RULES), Builder())
    step = lowered.steps[0]
    assert {x.buffer for x in step.reads() if x.data is None} == set(lowered.inputs)
    assert all(isinstance(each, Copy) for each in lowered.steps[1:])


def test_nothing_is_fused_unless_asked_and_the_graph_stays():
    case = case_of(NORMS["torch"])
    assert not any("norm" in step.kernel for step in steps_of(case, fuse=False))
    graph = specialize(case.model().graphs[0])
    before = [(layer, list(layer.inputs), list(layer.outputs)) for layer in graph.layers]
    assert len(rewrite(graph, RULES).layers) == 1
    assert before == [(layer, layer.inputs, layer.outputs) for layer in graph.layers]


def test_validate_finds_a_fault_that_only_the_fused_layer_has(monkeypatch):
    case, right = case_of(NORMS["keras"]), TransformerEmitter.norm

    def failed():
        result = check_model(Network(case.model(), "cpu"), [case.inputs()], "ref", None)
        return [each.layer.index for each in result.layers if not each.passed]

    assert not failed()
    monkeypatch.setattr(TransformerEmitter, "norm", lambda b, x, _, **kw: right(b, x, 1.0, **kw))
    assert failed() == [len(case.model().graphs[0].layers) - 1]


@pytest.mark.parametrize(
    ("path", "signature", "counts"),
    [
        ("language/tiny_llama_f32_ekv32", "decode", {"NORM": 5, "ATTENTION": 2, "ROTARY": 2}),
        ("language/tiny_llama_f32_ekv32", "prefill_8", {"NORM": 3, "ATTENTION": 1, "ROTARY": 2}),
        ("models/torch/tiny_bert_f32", None, {"NORM": 5, "ATTENTION": 2}),
        ("models/converted/mha_embedding_f32", None, {"NORM": 2, "ATTENTION": 1}),
        ("models/converted/mha_embedding_int8", None, {}),
        (
            "models/real/keyword_transformer_kwt1_float32",
            None,
            {"NORM": 24, "ATTENTION": 12, "GELU": 12},
        ),
    ],
)
def test_converted_models(shared, path, signature, counts):
    graph = read_model(shared / f"{path}.tflite").entry_point(signature)[0]
    assert Counter(fused(graph)) == counts
