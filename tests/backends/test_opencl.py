"""The OpenCL backend on whatever device is present, and under Oclgrind.

PoCL takes a third of a second for each program, so this is a sample. opencl_cases.py runs them all.
"""

import gc
import json
import multiprocessing
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from opencl_cases import LIMITS, fault, limited
from sketches import model_of, recurrent, saved

from armrun import Error, Network, formats
from armrun.backends import opencl
from armrun.backends.base import Options
from armrun.backends.opencl import cache, counting, driver, program, source, tuning
from armrun.backends.opencl.kernels import kernel_for
from armrun.backends.opencl.schedules import Schedule, schedule_for, signature, trials
from armrun.cli import main
from armrun.compiler import memory
from armrun.compiler.specialize import specialize
from armrun.errors import Unsupported
from armrun.graph import Graph, Tensor
from armrun.ir.builder import Builder
from armrun.ir.primitives import Conv, Lowered
from armrun.ir.values import apply
from armrun.planner.driver import compile_graph, plan_steps
from armrun.quant import rounding
from armrun.tools.bench import tuner
from armrun.tools.validate.cases import (
    all_cases,
    const,
    f32,
    given,
    graph_case,
    i8,
    i32,
    narrow,
    u8,
)

OCLGRIND = Path("/usr/lib/oclgrind/liboclgrind-rt.so")
# The starts of the names of small cases that between them run every kernel.
SIMULATED = [
    "HISTOGRAM uint8[9,8]",
    "OPTICAL_FLOW uint8[9,8]",
    "CONV_2D int8 (2,9,8,5) (7,3,2,5)",
    "CONV_2D hybrid (2,9,8,5) (7,3,2,5)",
    "DEPTHWISE_CONV_2D int8 (1,9,11,35)",
    "FULLY_CONNECTED float32[2,48] int4[3,48]",
    "BATCH_MATMUL float32[5,9] float32[3,9,4]",
    "POOLING2D int8[1,8,7,3] pool=max rounding=ceil exclude_padding=True",
    "SOFTMAX float32[3,2,17]",
    "MEAN float32[5,37] -1",
    "ARG_MAX int8[3,133]",
    "GATHER float32[2,3,5] int32[2,3,2]",
    "UNSORTED_SEGMENT_MAX int32[2,3,2]",
    "RESIZE_BILINEAR float32[1,1,4,2]",
    "CUMSUM float32[3,37] -1",
    "TOPK_V2 int64[2,9]",
    "NON_MAX_SUPPRESSION_V5 float32[35,4]",
    "MEDIAN_FILTER uint8[5,23,3] size=3",
    "COLOR_CONVERT uint8[6,70,2] format=yuyv422 to=iyuv",
    "SCALE of nv12, bilinear",
    "WARP_PERSPECTIVE uint8[13,35,4] float32[3,3] size=(17, 21) border=replicate",
    "BATCH_MATMUL float32[2,3,7,17] float32[2,3,17,19]",
]


@pytest.fixture(autouse=True)
def device(monkeypatch, tmp_path):
    monkeypatch.setenv("ARMRUN_TUNING", str(tmp_path / "tuning.json"))
    try:
        return driver.choose_device(None)
    except Unsupported as error:
        pytest.skip(str(error))


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def residual_block(kind):
    """A padded convolution and a depthwise one, with the add and the activation fused."""

    def draw(g):
        x = g.tensor(kind(2, 5, 7, 6))
        out = kind(scale=2.0) if kind is not f32 else None
        y = g.layer("CONV_2D", x, const(kind(6, 3, 3, 6)), None, out=out)
        y = g.layer(
            "DEPTHWISE_CONV_2D", y, const(kind(1, 3, 3, 6)), None, out=out and kind(scale=20)
        )
        return g.layer("HARD_SWISH", g.layer("ADD", y, x))

    return graph_case("CONV_2D", "residual block", draw, tolerance=None if kind is f32 else 2)


def product():
    return model_of(lambda g: g.layer("FULLY_CONNECTED", f32(9, 40), const(f32(22, 40)), None))


@pytest.mark.parametrize("kind", [f32, i8, u8])
def test_a_fused_block_agrees_with_the_cpu(kind):
    assert fault(residual_block(kind)) is None


def test_softmax_with_a_negative_beta_does_not_overflow():
    model = model_of(lambda g: g.layer("SOFTMAX", f32(3), beta=-1.0))[0]
    result = Network(model, "opencl").run(np.float32([0, 0, 900]))[0]
    assert result == pytest.approx([0.5, 0.5, 0])


@pytest.mark.parametrize("schedule", [Schedule(2, 2, 2, 2, 2), Schedule(1, 1, 4, 2, 16)])
def test_a_stored_schedule_is_used_and_keeps_the_bytes(device, schedule):
    case = residual_block(i8)
    backend = opencl.OpenClBackend(Options())
    conv = plan_steps(Network(case.model(), "ref").plan().graph, backend)[0].steps[0]
    tuning.store_schedules(device, {signature(conv): schedule})
    assert Network(case.model(), "opencl").plan().steps[1].kernel == f"conv int8 {schedule}"
    assert fault(case) is None


@pytest.mark.skipif(not OCLGRIND.exists(), reason="Oclgrind is not installed")
@pytest.mark.parametrize(("limits", "first"), [("small", 0), ("large", 1)])
def test_oclgrind_finds_no_race_and_no_access_out_of_bounds(limits, first):
    result = python(
        Path(__file__).parents[1] / "opencl_cases.py",
        limits,
        "|".join(map(re.escape, SIMULATED[first::2])),
        ARMRUN_OPENCL_DRIVER=str(OCLGRIND),
        OCLGRIND_BUILD_OPTIONS="-cl-opt-disable",  # it cannot run all that its optimiser emits
        OCLGRIND_CHECK_API="1",
        OCLGRIND_DATA_RACES="1",
        OCLGRIND_NUM_THREADS="1",
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stdout


def evaluate(name, *arrays):
    """One instruction over arrays of one type."""
    build = Builder()
    inputs = [build.empty(x.shape, x.dtype) for x in arrays]
    output = build.store(apply(name, *inputs))
    backend = opencl.OpenClBackend(Options())
    graph = Graph("", [], [Tensor("", output.shape, output.dtype)], [])
    lowered = Lowered(graph, build.steps, [x.buffer for x in inputs], [output.buffer], {}, None)
    arena = memory.plan(lowered.steps, lowered.external)
    return backend.bind(lowered, arena, lambda _: None).instantiate({}, {}).run(arrays)[0]


def test_integers_stand_in_for_float64():
    random = np.random.default_rng(0)
    x = random.integers(-(2**62), 2**62, 30_000) >> random.integers(0, 62, 30_000) | 1
    # Products within an ulp of a half show whether the product was rounded to 53 bits first.
    halves = (random.integers(-(2**33), 2**33, x.size) >> random.integers(0, 33, x.size)) + 0.5
    ratios = ((halves / x).view(np.int64) + random.integers(-1, 2, x.size)).view(np.float64)
    ratios[:4] = 0, 1e-300, 1e200, -1e200
    expected = rounding.saturate(rounding.away(x * ratios), np.int32)
    np.testing.assert_array_equal(evaluate("scale_double", x, ratios.view(np.int64)), expected)


def test_division_and_roots_are_rounded_correctly_without_the_devices_help():
    a, b = np.random.default_rng(0).lognormal(0, 9, (2, 30_000)).astype(np.float32)
    a[:3], b[:3] = (0, np.inf, 1), (3, 3, np.inf)
    with limited(exact_division=False):
        np.testing.assert_array_equal(evaluate("divide", -a, b), -a / b)
        np.testing.assert_array_equal(evaluate("sqrt", a), np.sqrt(a))


def test_state_carries_over_and_belongs_to_one_network():
    model, inputs = recurrent()
    network, reference = Network(model, "opencl"), Network(model, "ref")
    first, second = reference.run(*inputs), reference.run(*inputs)
    results = [network.run(*inputs), network.clone().run(*inputs), network.run(*inputs)]
    network.reset()
    results.append(network.run(*inputs))
    np.testing.assert_allclose(results, [first, first, second, first], atol=1e-5)


def test_a_profile_accounts_for_the_whole_run():
    model, inputs = product()
    with limited(shares_memory=False):
        outputs, events = Network(model, "opencl").profile(*inputs)
    np.testing.assert_allclose(outputs, Network(model, "ref").run(*inputs), atol=1e-4)
    names = [event.step.kernel.split()[0] for event in events]
    assert names[1::2] == ["upload", "conv", "download"] and set(names[::2]) == {"host"}
    assert all(a.end_ns == b.start_ns for a, b in pairwise(events))
    assert events[3].end_ns > events[3].start_ns


@pytest.mark.parametrize(
    ("name", "bad", "message"),
    [("GATHER", 4, "index is out of range"), ("DIV", 0, "divides an integer by zero")],
)
def test_bad_data_fails_one_run(name, bad, message):
    model, (x, y) = model_of(lambda g: g.layer(name, i32(4), given([1, 2, 3, 1])))
    network = Network(model, "opencl")
    with pytest.raises(Error, match=rf"layer 0 \({name}\): .*{message}"):
        network.run(x, np.full_like(y, bad))
    np.testing.assert_array_equal(network.run(x, y), Network(model, "ref").run(x, y))


def loop(name):
    return next(case for case in all_cases() if case.name == f"WHILE {name}")


@pytest.mark.parametrize("name", ["recurrent", "transpose", "bytes"])
def test_a_loop_with_a_constant_count_stays_on_the_device(name):
    assert not Network(loop(name).model(), "opencl,neon").fallbacks
    assert fault(loop(name)) is None


@pytest.mark.parametrize("name", ["given turns", "nested", "recurrent"])
def test_other_loops_fall_back_with_the_reason(name, monkeypatch):
    monkeypatch.setattr(counting, "MAX_TURNS", 4)
    (fallback,) = Network(loop(name).model(), "opencl,neon").fallbacks
    assert fallback.backend == "neon" and "branches on data" in fallback.reason


def check_refused(message):
    """An error alone, and a reported fallback in a list."""
    model, _ = product()
    with pytest.raises(Error, match=message):
        Network(model, "opencl")
    assert message in str(Network(model, "opencl,neon").fallbacks[0])


def test_a_failed_build_is_reported(monkeypatch):
    monkeypatch.setattr(source, "text", lambda name: "#error no good")
    check_refused("no good")


@pytest.mark.parametrize("limit", ["memory_bytes", "max_buffer_bytes"])
def test_a_model_past_the_devices_memory_is_refused(limit):
    with limited(**{limit: 2000}):
        check_refused("use a smaller batch")


def test_an_arena_that_the_driver_refuses_is_reported(monkeypatch):
    def too_large(name, context, size, data):
        return driver.Handle(name, context, 1 << 60, data)

    monkeypatch.setattr(program, "Handle", too_large)
    check_refused("ran out of memory")


def test_groups_shrink_to_what_a_built_kernel_allows(monkeypatch):
    build = cache.build
    monkeypatch.setattr(cache, "build", lambda *given: replace(build(*given), max_group=4))
    model, inputs = product()
    network = Network(model, "opencl")
    (loop,) = network.plan().segments[0].program.loops
    assert loop.launches[0].group == 4
    np.testing.assert_allclose(network.run(*inputs), Network(model, "ref").run(*inputs), atol=1e-4)


def kernels_on(device, name):
    """Each step of a built-in network, with its kernel for the device. Nothing is built."""
    backend = opencl.OpenClBackend(Options())
    steps = plan_steps(Network(formats.read_model(name), "ref").plan().graph, backend)[0].steps
    return [(step, kernel_for(step, device, {})) for step in steps]


@pytest.mark.parametrize("name", ["mobilenet_v2", "mobilenet_v2_int8", "resnet18", "resnet18_int8"])
def test_a_malis_default_schedules_fit_its_registers_and_use_no_local_memory(device, name):
    mali = replace(device, **LIMITS["mali"])
    kernels = kernels_on(mali, name)
    weighted = [kernel.switches for _, kernel in kernels if "ROWS" in kernel.switches]
    assert len(weighted) > 20 and not any(kernel.shared for _, kernel in kernels)
    assert 16 <= max(4 * each["ROWS"] * each.get("VECTORS", 1) for each in weighted) <= 32
    other = replace(mali, name="NVIDIA H100")
    assert any(kernel_for(step, other, {}).shared for step, _ in kernels)


def test_a_rapid_search_tries_smaller_tiles(device):
    gpu = replace(device, **LIMITS["large"])
    for step, _ in kernels_on(gpu, "resnet18"):
        if isinstance(step, Conv) and (default := schedule_for(step, gpu, {})).sums >= 16:
            tried = trials(step, gpu, default)[: tuner.LEVELS["rapid"]]
            assert {x.sums for x in tried} >= {default.sums, default.sums // 2, default.sums // 4}


def test_mobile_gpus_are_known_by_name(device):
    mobile = ["Mali-G610 r0p0", "Mali-G52 (Panfrost)", "QUALCOMM Adreno(TM) 740", "FD650"]
    for name in [*mobile, "NVIDIA H100", "Intel(R) Iris(R) Xe Graphics"]:
        assert replace(device, name=name).is_mobile == (name in mobile)


def test_devices_are_chosen_by_number_kind_or_name(device, monkeypatch):
    kinds = [("CPU", "Ryzen", True), ("GPU", "Iris", True), ("GPU", "Radeon", False)]
    found = [
        replace(device, index=i, kind=kind, name=name, shares_memory=shares, platform="Any")
        for i, (kind, name, shares) in enumerate(kinds)
    ]
    monkeypatch.setattr(driver, "devices", lambda: found)
    chosen = [driver.choose_device(x).index for x in (None, "gpu", " CPU", "IRIS", "1", 0)]
    assert chosen == [2, 2, 0, 1, 1, 0]
    for wanted in ("3", "mali"):
        with pytest.raises(Error, match="give --device one of 0: Ryzen; 1: Iris"):
            driver.choose_device(wanted)


@pytest.mark.parametrize("library", ["missing.so", "libm.so.6"])
def test_without_a_driver_the_error_says_what_to_install(library, tmp_path):
    arguments = "-m", "armrun", "infer", saved(product()[0], tmp_path), "--backend", "opencl"
    result = python(*arguments, ARMRUN_OPENCL_DRIVER=library)
    assert result.returncode == 2 and "pocl-opencl-icd" in result.stderr
    assert "RUSTICL_ENABLE" in result.stderr


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_gets_an_error_and_does_not_hang():
    model, inputs = product()
    network = Network(model, "opencl")

    def run():
        with pytest.raises(Error, match="'spawn'"):
            network.run(*inputs)

    child = multiprocessing.get_context("fork").Process(target=run, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0


def test_the_cache_is_used_and_mends_itself(device, monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "cache_folder", lambda: tmp_path)
    built, kinds = cache._built, []

    def note(*given, is_binary):
        kinds.append("binary" if is_binary else "source")
        return built(*given, is_binary)

    def build(device=device):
        cache.build.__wrapped__(device, cache.context(device.index), "kernel void run() {}")

    monkeypatch.setattr(cache, "_built", note)
    build(), build()
    (entry,) = (tmp_path / "opencl").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    build(), build(), build(replace(device, driver="newer"))
    monkeypatch.setattr(cache, "cache_folder", lambda: entry)  # nothing can be written under it
    build()
    assert kinds == ["source", "binary", "source", "binary", "source", "source"]


def test_two_processes_fill_one_cache(tmp_path):
    model = saved(product()[0], tmp_path)
    arguments = "-m", "armrun", "infer", model, "--backend", "opencl"
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(python, *arguments, XDG_CACHE_HOME=str(tmp_path)) for _ in range(2)]
    assert [run.result().returncode for run in runs] == [0, 0]
    (entry,) = (tmp_path / "armrun" / "opencl").iterdir()
    content = entry.read_bytes()
    assert content[:32] == cache._digest(entry, content[32:])


def test_unusable_cache_and_tuning_paths_only_cost_time(tmp_path):
    model = saved(product()[0], tmp_path)
    arguments = "-m", "armrun", "infer", model, "--backend", "opencl"
    # Even root can write nothing under a file.
    result = python(*arguments, XDG_CACHE_HOME=str(model), ARMRUN_TUNING=str(model))
    assert result.returncode == 0, result.stderr
    assert result.stderr.startswith("Warning: the tuning file")


def tune(folder, *arguments):
    model = saved(product()[0], folder)
    return CliRunner().invoke(main, ["tune", str(model), "--level", "rapid", *arguments])


def test_tuning_adds_to_the_file_and_later_runs_use_it(device, tmp_path):
    other = {"another shape": Schedule(1, 1, 1, 1, 1)}
    tuning.store_schedules(device, other)
    (shape,) = json.loads(tune(tmp_path, "--json").stdout)["shapes"]
    assert 0 < shape["after_ms"] <= shape["before_ms"]
    best = Schedule(**shape["schedule"])
    assert tuning.stored_schedules(device) == other | {shape["signature"]: best}
    assert Network(product()[0], "opencl").plan().steps[1].kernel == f"conv float32 {best}"


def test_a_file_of_version_1_opens_and_its_keys_still_name_shapes(monkeypatch):
    path = Path(__file__).parents[1] / "tuning_v1.json"
    monkeypatch.setenv("ARMRUN_TUNING", str(path))

    def draw(g):
        x = g.layer("DEPTHWISE_CONV_2D", f32(1, 7, 7, 960), const(f32(1, 3, 3, 960)), None)
        return g.layer("CONV_2D", x, const(f32(160, 1, 1, 960)), None)

    with limited(name="NVIDIA H100 80GB HBM3", platform="NVIDIA CUDA", driver="580.178.04"):
        backend = opencl.OpenClBackend(Options())
    steps = plan_steps(Network(model_of(draw)[0], "ref").plan().graph, backend)[0].steps
    found = [str(backend.schedules[signature(step)]) for step in steps]
    assert found == ["2x1 by 64x1x1", "4x1 by 4x1x64"]


START = '{"format": "armrun tuning", "version": '


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "damaged"),
        ("[]", "damaged"),
        ('{"format": 1}', "another kind of file"),
        (START + "2}", "version 2"),
        (START + '1, "devices": {"a": {"b": {"rows": 0}}}}', "damaged"),
    ],
)
def test_a_damaged_tuning_file_is_reported_and_left_alone(content, message, tmp_path):
    tuning.tuning_path().write_text(content)
    with pytest.warns(RuntimeWarning, match=f"{message}.*running untuned"):
        Network(product()[0], "opencl")
    result = tune(tmp_path)
    assert result.exit_code == 2 and message in result.stderr
    assert tuning.tuning_path().read_text() == content


@pytest.mark.parametrize(("bits", "block"), [(4, 32), (8, 16), (4, 0)])
def test_block_weights_take_the_whole_epilogue(bits, block):
    def draw(g):
        x = g.layer("FULLY_CONNECTED", f32(3, 96), narrow(bits, 7, 96, block), const(f32(7)))
        x = g.layer("ADD", g.layer("MUL", x, const(f32(7))), f32(3, 7))
        return g.layer("RELU6", g.layer("PRELU", x, const(f32(7))))

    assert fault(graph_case("FULLY_CONNECTED", "blocks", draw)) is None


def test_tuning_passes_over_block_weights():
    def draw(g):
        x = g.layer("FULLY_CONNECTED", f32(3, 32), narrow(4, 8, 32, 16), None)
        return g.layer("FULLY_CONNECTED", x, const(f32(4, 8)), None)

    (tuned,) = tuner.tune(opencl.OpenClBackend(Options()), model_of(draw)[0].graphs[0], "rapid")
    assert tuned.layer.index == 1


def test_shapes_share_their_weights_until_the_last_goes():
    model, _ = model_of(lambda g: g.layer("FULLY_CONNECTED", f32(1, 64), const(f32(64, 64)), None))
    backend = opencl.OpenClBackend(Options())
    programs = [compile_graph(specialize(model.graphs[0], [(n, 64)]), backend) for n in (1, 2)]
    first, second = (
        {place for place, *_ in each.loops[0].launches[0].operands if type(place) is driver.Handle}
        for each in programs
    )
    assert first == second == set(backend.uploaded.values())
    assert programs[0].private_bytes < 64 * 64 * 4 <= programs[0].memory.weights_bytes
    del programs, first, second
    gc.collect()
    assert not backend.uploaded
