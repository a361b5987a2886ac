"""fp16 and bf16, wherever this CPU has them, and fp16 on the OpenCL device."""

import json
import os

import numpy as np
import pytest
from click.testing import CliRunner
from sketches import classifier, model_of, recurrent, saved
from test_kernels_matrix import fixed_layer, random_layer

import armrun
from armrun.backends.cpu.target import isas, precisions
from armrun.backends.opencl import driver
from armrun.cli import main
from armrun.errors import Unsupported
from armrun.tools.validate.cases import const, f32

HERE = precisions(os.environ.get("ARMRUN_ISA") or isas()[0])
TOLERANCES = {"fp16": 5e-3, "bf16": 1e-2}  # root mean square


@pytest.fixture(params=["neon fp16", "neon bf16", "opencl fp16"])
def options(request):
    backend, precision = request.param.split()
    if backend == "opencl":
        try:
            driver.choose_device(None)
        except Unsupported as error:
            pytest.skip(str(error))
    elif precision not in HERE:
        pytest.skip(f"this CPU lacks {precision}")
    return {"backend": backend, "precision": precision}


def check(model, inputs, options):
    """Gives the kernels that ran."""
    outputs, events = armrun.Network(model, **options).profile(*inputs)
    for got, want in zip(outputs, armrun.Network(model, "ref").run(*inputs), strict=True):
        assert got.dtype == want.dtype
        assert np.linalg.norm(got - want) <= TOLERANCES[options["precision"]] * np.linalg.norm(want)
    return [step.kernel for step in dict.fromkeys(event.step for event in events)]


def is_reduced(kernel):
    return "f16" in kernel or "float16" in kernel


@pytest.mark.parametrize("name", ["CONV_2D", "DEPTHWISE_CONV_2D"])
def test_random_geometry(name, options):
    seeds = range(4 if options["backend"] == "opencl" else 16)
    cases = [random_layer(name, "float32", seed) for seed in seeds]
    kernels = [kernel for case in cases for kernel in check(case.model(), case.inputs(), options)]
    assert any(map(is_reduced, kernels)) == (name == "CONV_2D" or options["precision"] == "fp16")


@pytest.mark.parametrize("shape", [(1, 1, 1, 1300), (1, 3, 3, 1100), (1, 4, 4, 200)])
def test_long_rows(shape, options):
    kernel = (3, 3) if shape[3] == 200 else (1, 1)
    case = fixed_layer("float32", shape, 70, kernel, padding="same")
    assert any(map(is_reduced, check(case.model(), case.inputs(), options)))


def test_a_long_sum_does_not_stall(options):
    """In float16 alone, 2048 + 1 is 2048."""
    ones = const(f32(values=np.ones((3, 8192))))
    model, _ = model_of(lambda g: g.layer("FULLY_CONNECTED", f32(2, 8192), ones, None))
    (total,) = armrun.Network(model, **options).run(np.ones((2, 8192), np.float32))
    assert np.all(total == 8192)


def block(g):
    def conv(x, outputs):
        weights = const(f32(outputs, 1, 1, x.shape[3], low=-0.3, high=0.3))
        return g.layer("CONV_2D", x, weights, const(f32(outputs)))

    x = conv(g.tensor(f32(1, 8, 10, 4)), 12)
    x = g.layer("PRELU", x, const(f32(12)))
    pooled = g.layer("MAX_POOL_2D", x, size=(2, 2), stride=(2, 2))
    y = g.layer("DEPTHWISE_CONV_2D", x, const(f32(1, 3, 3, 12)), None, stride=(2, 2))
    y = g.layer("ADD", conv(y, 20), g.layer("PAD", pooled, [[0, 0], [0, 0], [0, 0], [0, 8]]))
    y = conv(y, 20)
    y = g.layer("MUL", y, g.layer("LOGISTIC", y))
    return conv(g.layer("CONCATENATION", y, pooled, axis=3), 5)


def test_tensors_between_layers_are_halves(options):
    kernels = check(*model_of(block), options)
    if options["precision"] == "fp16":  # only the model's input and output are converted
        assert sum("map" in kernel and "copy" not in kernel for kernel in kernels) <= 3, kernels
        assert sum(map(is_reduced, kernels)) >= 5


def test_sums_softmax_and_state_keep_float32(options):
    check(*classifier(), options)
    check(*recurrent(), options)

    def draw(g):  # the sum is far past 65504, and the mask would be -inf
        x = g.layer(
            "CONV_2D", f32(1, 30, 30, 4), const(f32(4, 1, 1, 4)), const(f32(values=[900] * 4))
        )
        total = g.layer("MUL", g.layer("SUM", x, [1, 2]), const(f32(values=[1e-6])))
        return g.layer("SOFTMAX", g.layer("ADD", total, const(f32(values=[0, 0, -1e9, 0]))))

    check(*model_of(draw), options)


def validate(model, tmp_path, options):
    flags = [f"--{name}={value}" for name, value in options.items()]
    command = ["validate", str(saved(model, tmp_path)), "--against", "ref", *flags]
    text = CliRunner().invoke(main, command)
    return text, json.loads(CliRunner().invoke(main, [*command, "--json"]).stdout)["models"][0]


def test_validate_names_the_first_overflow(options, tmp_path):
    text, document = validate(classifier()[0], tmp_path, options)
    assert (text.exit_code, document["first_overflow"]) == (0, None)
    assert f"{options['precision']} is safe" in " ".join(text.stdout.split())

    def draw(g):
        x = g.tensor(f32(1, 8))
        for scale in (100, 1e4, 1e-6):
            x = g.layer("FULLY_CONNECTED", x, const(f32(8, 8, low=-scale, high=scale)), None)
        return x

    text, document = validate(model_of(draw)[0], tmp_path, options)
    if options["precision"] == "fp16":
        assert (text.exit_code, document["first_overflow"]["index"]) == (1, 1)
        assert "the first that overflows" in " ".join(text.stdout.split())
    else:
        assert text.exit_code == 0


def test_a_profile_uses_the_formats_peak(options, tmp_path):
    path = saved(fixed_layer("float32", (1, 4, 4, 8), 8, (1, 1)).model(), tmp_path)
    flags = [f"--{name}={value}" for name, value in options.items()]
    result = CliRunner().invoke(main, ["bench", str(path), "--runs=1", "--json", *flags])
    (found,) = json.loads(result.stdout)["results"]
    name = options["precision"]
    assert found["options"]["precision"] == name
    types = [row["dtype"] for row in found["profile"]["layers"] if row["multiply_adds"]]
    assert types == [{"fp16": "float16", "bf16": "bfloat16"}[name]]
    assert options["backend"] != "neon" or found["profile"]["peak"][f"{name}_macs_per_s"] > 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"isa": "portable", "precision": "fp16"}, r"fp16 is not available.*portable\) has fp32$"),
        ({"backend": "ref", "precision": "bf16"}, "the backend ref has fp32"),
        ({"precision": "int3"}, "choose from fp32, fp16, bf16"),
    ],
)
def test_an_absent_precision_is_refused(settings, message):
    with pytest.raises(armrun.Error, match=message):
        armrun.Network(classifier()[0], **settings)


@pytest.mark.parametrize(("isa", "precision"), [("dotprod", "fp16"), ("i8mm", "bf16")])
def test_a_compiled_file_keeps_its_precision_where_it_can(isa, precision, tmp_path, recwarn):
    model, inputs = model_of(block)
    path = tmp_path / "model.armrun"
    flags = ["--isa", isa, "--precision", precision, "-o", str(path)]
    assert CliRunner().invoke(main, ["compile", str(saved(model, tmp_path)), *flags]).exit_code == 0
    network = armrun.load(path)
    assert network.options.precision == (precision if precision in HERE else "fp32")
    assert bool(recwarn.list) == (isa not in isas())
    (want,) = armrun.Network(model, "ref").run(*inputs)
    assert (
        np.abs(network.run(*inputs)[0] - want).max() <= TOLERANCES[precision] * np.abs(want).max()
    )
