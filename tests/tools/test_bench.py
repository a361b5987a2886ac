"""`armrun bench`: its statistics, its tables, its files and its bad input."""

import csv
import json
import os
import shutil
import subprocess
from collections import Counter
from dataclasses import asdict
from html.parser import HTMLParser
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from armrun import formats
from armrun.backends.base import Event, StepInfo
from armrun.backends.topology import Topology
from armrun.cli import bench, main
from armrun.network import Network
from armrun.report.console import show
from armrun.report.layers import layer_tables, time_text
from armrun.tools.bench import benchmark, layer_times, machine
from armrun.tools.bench.footprint import Footprint, measure_footprint
from armrun.tools.bench.latency import paired_ratio, summarise
from armrun.tools.bench.results import LayerTime, Profile, read_benchmark

NAMES = ["[bold]<script>alert(1)</script>", "=1+1", "../up\x1b[2J"]
NETWORK = f"""
name: "<b>small</b>"
inputs:
  image: {{shape: [-1, 32, 32, 3], dtype: float32}}
layers:
  - {{name: {json.dumps(NAMES[0])}, type: conv2d, filters: 16, kernel: 3}}
  - {{name: relu, type: relu}}
  - {{name: {json.dumps(NAMES[1])}, type: max_pool2d, size: 2, stride: 2}}
  - {{name: {json.dumps(NAMES[2])}, type: fully_connected, units: 10}}
"""
QUICK = ["--runs", "6", "--warmup", "1", "--threads", "1"]


def run(*words, columns="80"):
    words = ["bench", *map(str, words)]
    return CliRunner().invoke(main, words, env={"COLUMNS": columns}, catch_exceptions=False)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("bench") / "small.yaml"
    path.write_text(NETWORK)
    return path


@pytest.fixture(scope="module")
def folder(model):
    """Every file of one real benchmark."""
    folder = model.parent
    files = [f"--{name}={folder / name}" for name in ("csv", "trace", "armnn-json", "html")]
    result = run(model, *QUICK, "--threads", "2", "--vs", "litert", "--json", *files)
    assert result.exit_code == 0, result.stderr
    (folder / "json").write_text(result.stdout)
    return folder


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(benchmark, "measure_footprint", lambda *_: Footprint(1.0, 1.0, None))
    monkeypatch.setattr(benchmark, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(layer_times, "MAX_RUNS", 3)


def test_json_has_samples_and_rows_that_add_up(folder):
    (result,) = read_benchmark(folder / "json").results
    for timing in (result.timing, *result.versus):
        assert sum(map(len, timing.rounds_ms)) == 6
        assert timing.load_ms > 0 and timing.first_run_ms > 0
    assert [timing.backend for timing in result.versus] == ["litert"]
    profile = result.profile
    conv, relu, pool, dense = profile.layers
    assert [conv.name, pool.name, dense.name] == NAMES
    assert (relu.merged_into, relu.time_ms) == (conv.index, 0)
    assert conv.multiply_adds == 32 * 32 * 16 * 27
    assert conv.level == result.timing.level and conv.of_limit > 0 and pool.bound == "memory"
    total_ms = sum(row.time_ms for row in profile.layers) + profile.overhead_ms
    assert total_ms == pytest.approx(profile.total_ms)


def test_csv_keeps_names_as_text(folder):
    rows = list(csv.DictReader((folder / "csv").read_text().splitlines()))
    assert [row["name"] for row in rows] == [NAMES[0], "relu", "'=1+1", r"../up\x1b[2J", "overhead"]
    assert sum(float(row["share"]) for row in rows) == pytest.approx(1)


def test_trace_has_layers_inside_inferences(folder):
    events = json.loads((folder / "trace").read_text())["traceEvents"]
    assert {"read", "load", "optimise", "inference", *NAMES} <= {event["name"] for event in events}
    calls = [(e["ts"], e["ts"] + e["dur"] + 1e-3) for e in events if e["name"] == "inference"]
    tracks = {event["tid"] for event in events if event["name"] == "thread_name"}
    for event in (event for event in events if event["name"] in NAMES):
        assert event["tid"] in tracks
        assert any(
            start <= event["ts"] <= event["ts"] + event["dur"] <= end for start, end in calls
        )


def test_armnn_json_has_its_structure(folder):
    root = json.loads((folder / "armnn-json").read_text())["ArmNN"]
    assert list(root)[1:] == [
        "optimize_measurements_#1",
        "loaded_network_measurements_#2",
        "inference_measurements_#3",
    ]
    inference = root["inference_measurements_#3"]
    pooling = inference["Execute_#6"]["NeonPooling2dWorkload_Execute_#8"]
    (result,) = read_benchmark(folder / "json").results
    assert len(pooling["Wall clock time_#8"]["raw"]) == result.profile.runs
    assert pooling["Wall clock time_#8"]["unit"] == "us"
    (details,) = [entry for entry in root["Graph"] if entry["GUID"] == pooling["GUID"]]
    assert (details["Layer"], details["Level"]) == (NAMES[1], result.timing.level)


def test_page_is_self_contained_and_keeps_names_as_text(folder):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed((folder / "html").read_text("utf-8"))
    names = [tag for tag, _ in tags]
    assert (names.count("svg"), names.count("script"), names.count("b")) == (3, 1, 0)
    assert not any({"src", "href"} & set(attributes) for _, attributes in tags)


def in_browser(html, script, tmp_path):
    """What `script` pushes to `seen`."""
    start = """const table = document.querySelector(".layers"), seen = [];
    const click = (name) =>
      [...table.querySelectorAll("button")].find((each) => each.textContent === name).click();
    const rows = () => [...table.querySelectorAll("tbody tr")].filter((row) => row.offsetHeight);"""
    end = "document.body.textContent = `SEEN${JSON.stringify(seen)}SEEN`;"
    page = tmp_path / "page.html"
    page.write_text(f"{html.read_text('utf-8')}<script>{start}{script}{end}</script>", "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    command = ["chromium", *flags.split(), offline, f"--user-data-dir={tmp_path}", page.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=300).stdout
    return json.loads(shown.split("SEEN")[1])


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_page_folds_blocks_in_a_browser(quick, tmp_path):
    assert run("mobilenet_v2", *QUICK, "--html", tmp_path / "html").exit_code == 0
    script = """for (const name of ["residual_1", "#", "residual_1"]) {
      click(name);
      seen.push(rows().map((row) => row.cells[1].textContent));
    }"""
    unfolded, backwards, folded = in_browser(tmp_path / "html", script, tmp_path)
    inner = ["main/expand", "main/depthwise", "main/project", "add"]
    assert unfolded[3:10] == ["bottleneck_1", "residual_1", *inner, "bottleneck_2"]
    assert backwards[-10:-3] == ["bottleneck_2", "residual_1", *inner[::-1], "bottleneck_1"]
    assert folded == [name for name in backwards if name not in inner] and len(folded) == 18


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_page_sorts_in_a_browser(folder, tmp_path):
    script = """for (const name of ["time", "time", "#", "#"]) {
      click(name);
      seen.push(rows().map((row) => +row.cells[0].textContent));
    }"""
    layers = read_benchmark(folder / "json").results[0].profile.layers
    quickest = [row.index for row in sorted(layers, key=lambda row: row.time_ms)]
    expected = [quickest[::-1], quickest, [3, 2, 1, 0], [0, 1, 2, 3]]
    assert in_browser(folder / "html", script, tmp_path) == expected


def test_tables_fit_and_keep_names_as_text(model, quick):
    result = run(model, *QUICK, "--vs", "ref")
    assert max(map(len, result.stdout.splitlines())) <= 80
    for part in ("=1+1", r"../up\x1b[2J", "merged into 0", "p99", "histogram", "speed-up"):
        assert part in result.stdout
    assert NAMES[0] in run(model, *QUICK, columns="240").stdout


def test_long_tables_are_cut_and_still_add_up(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    shapes = [[32, 1000, 1000, 1000]] * 3
    layers = [
        LayerTime(
            i,
            "a/b" * 50,
            "UNIDIRECTIONAL_SEQUENCE_LSTM",
            shapes,
            shapes,
            "",
            "ref",
            "",
            "k" * 40,
            i + 1.0,
        )
        for i in range(500)
    ]
    show(*layer_tables(Profile(1, 125_251.0, 1.0, layers, None)))
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) < 180 and max(map(len, lines)) <= 80
    (others,) = [line for line in lines if "420 other" in line]
    assert time_text(420 * 421 / 2) in others


def test_sweep_and_folder_end_with_a_summary(model, quick, tmp_path):
    for name in ("a.yaml", "b.YML"):
        (tmp_path / name).write_text(NETWORK)
    (tmp_path / "broken.tflite").write_text("no model")
    result = run(tmp_path, *QUICK, "--threads", "1, 2", "--vs", "ref")
    assert result.exit_code == 2
    assert "broken.tflite" in result.stderr and "1 of 3 models" in result.stderr
    summary = result.stdout.split("Summary")[1]
    assert summary.count("geometric mean") == 2 and summary.count("<b>small</b>") == 8


def test_a_closed_pipe_loses_no_file(model, quick, monkeypatch, tmp_path):
    def closed(*_):
        raise BrokenPipeError

    monkeypatch.setattr(bench, "show", closed)
    assert run(model, *QUICK, "--csv", tmp_path / "layers.csv").exit_code == 141
    assert "CONV_2D" in (tmp_path / "layers.csv").read_text()


def test_the_suite_is_built_in():
    assert set(bench.SUITE) <= set(formats.config_names())


def test_exact_races_litert_at_its_fastest(model, quick):
    (result,) = json.loads(run(model, *QUICK, "--exact", "--vs", "tflite", "--json").stdout)[
        "results"
    ]
    assert "xnnpack" in result["versus"][0]["level"]


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
def test_cpus_pins_and_sets_the_default_threads(model, quick):
    usable = os.sched_getaffinity(0)
    try:
        document = json.loads(run(model, "--runs", 2, "--cpus", max(usable), "--json").stdout)
    finally:
        os.sched_setaffinity(0, usable)
    assert (document["machine"]["cpus"], document["results"][0]["threads"]) == ([max(usable)], 1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("missing.tflite", "no such file"),
        ("--html no/such/folder.html", "cannot write"),
        ("--csv .", "it is a folder"),
        ("--csv same --trace same", "named twice"),
        ("--csv MODEL", "named twice"),
        ("--armnn-json a --threads 1,2", "one thread count"),
        ("--threads 0", "from 1 to"),
        ("--threads 1-999999999", "from 1 to"),
        ("--threads two", "such as"),
        ("--cpus 8000", "no CPU 8000"),
        ("--seconds nan", "not a number"),
        ("--device 0 --vs ref", "add --backend opencl"),
        ("--runs 0", "--runs"),
        ("-i absent.npy", "no such file"),
        ("-i a.npy -i b.npy", "one input is timed"),
        ("-i a.npy --csv a.npy", "named twice"),
        ("--normalize 0..1", "none is given"),
        ("--vs litret", "the nearest is 'litert'"),
        ("--shape image=1x8x8x3", "must have shape"),
    ],
)
def test_bad_input_is_refused_before_timing(model, words, message, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(benchmark, "race", None)
    result = run(model, *words.replace("MODEL", str(model)).split())
    assert result.exit_code == 2 and message in result.stderr


@pytest.mark.parametrize(("threads", "warns"), [("1", False), ("1,2", True)])
def test_more_threads_than_cores_bring_a_warning(model, threads, warns, monkeypatch):
    monkeypatch.setattr(Topology, "read", lambda: Topology({0: 1024}, 1, 1))
    result = run(model, *QUICK, "--threads", threads)
    assert ("2 threads are more than the 1 usable core" in result.stderr) == warns


@pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="needs Linux")
def test_footprint_counts_the_weights(tmp_path):
    path = tmp_path / "wide.yaml"
    path.write_text(
        "inputs: {x: {shape: [1, 2048], dtype: float32}}\n"
        "layers: [{type: fully_connected, units: 2048}]"
    )
    footprint = measure_footprint(path, "ref", {}, [np.zeros((1, 2048), np.float32)])
    assert footprint.memory_bytes >= 2048 * 2048 * 4


def test_backends_take_turns_in_both_orders():
    calls = []
    runners = [lambda: calls.append("a"), lambda: calls.append("b")]
    rounds = benchmark.race(runners, benchmark.Schedule(runs=23, warmup=0), 0)
    assert [sum(map(len, each)) for each in rounds] == [23, 23]
    assert "".join(calls).startswith("aaabbb" + "bbbaaa")


@pytest.mark.parametrize(
    ("spans", "shares"),
    [
        ([(0, 10), (0, 10)], [5, 5]),
        ([(0, 10), (6, 20), (30, 31)], [8, 12, 1]),
        ([(5, 5), (0, 4), (4, 9)], [0, 4, 5]),
        ([], []),
    ],
)
def test_overlapping_work_shares_the_clock(spans, shares):
    assert layer_times.clock_shares(spans).tolist() == shares


def test_bands_on_two_threads_add_up_and_count_their_work_once(model, monkeypatch):
    network = Network(formats.read_model(model), "ref", threads=1)
    first, _, second, _ = (
        StepInfo(layer, "kernel", multiply_adds=10**6, backend="ref")
        for layer in network.plan().graph.layers
    )
    turns = [(first, 0, 0, 4), (first, 1, 0, 2), (second, 1, 2, 6), (first, 0, 4, 6)]
    turns += [(second, 0, 8, 9)]
    events = [Event(step, thread, a * 10**9, b * 10**9) for step, thread, a, b in turns]
    monkeypatch.setattr(Network, "profile", lambda *_: ([], events))
    profile, _ = layer_times.profile_network(network, [np.zeros((1, 32, 32, 3), np.float32)])
    assert [row.time_ms for row in profile.layers] == pytest.approx([4000, 0, 3000, 0])
    assert [row.multiply_adds for row in profile.layers] == [10**6, 0, 10**6, 0]
    assert (profile.overhead_ms, profile.total_ms) == pytest.approx((2000, 9000))


def test_a_loop_inside_a_layer_counts_every_pass(tmp_path):
    path = tmp_path / "lstm.yaml"
    path.write_text(
        "inputs: {x: {shape: [1, 9, 4], dtype: float32}}\n"
        "layers: [{type: unidirectional_sequence_lstm, units: 8}]"
    )
    network = Network(formats.read_model(path), "neon", threads=1)
    profile, _ = layer_times.profile_network(network, [np.zeros((1, 9, 4), np.float32)])
    assert profile.layers[0].multiply_adds == 9 * 4 * 8 * (4 + 8)


def test_latency_figures_and_warnings():
    figures = asdict(summarise([list(range(1, 102))]))
    assert [figures[f"{name}_ms"] for name in ("median", "mean", "p90", "p99")] == [51, 51, 91, 100]
    assert not summarise([[1.0, 1.01]] * 9).warnings
    (drift,) = summarise([[1.0]] * 5 + [[1.08]] * 4).warnings
    (noise,) = summarise([[1.0, 1.5]] * 9).warnings
    both = summarise([[1.0, 1.5]] * 5 + [[2.0, 3.0]] * 4).warnings
    assert "drifted by +8%" in drift and "noisy" in noise
    assert "noisy" in both[0] and "drifted" in both[1]


@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="needs Linux")
@pytest.mark.parametrize(("waited", "warning"), [(1, None), (300, "got only 25% of its cores")])
def test_a_process_that_waited_for_its_cores_is_warned(model, quick, monkeypatch, waited, warning):
    reads, real = Counter(), machine.system_text

    def text(path):
        reads[path] += 1
        is_ours = str(path).endswith("schedstat")
        return f"{100 * reads[path]} {waited * reads[path]} 7" if is_ours else real(path)

    monkeypatch.setattr(machine, "system_text", text)
    done = run(model, *QUICK, "--json")
    assert json.loads(done.stdout)["results"][0]["cpu_share"] == pytest.approx(100 / (100 + waited))
    assert warning in done.stderr if warning else "busy" not in done.stderr


def test_preemption_of_most_runs_moves_no_layer(model, monkeypatch):
    network = Network(formats.read_model(model), "ref", threads=1)
    steps = [StepInfo(layer, "kernel", backend="ref") for layer in network.plan().graph.layers]
    generator = np.random.default_rng(0)

    def profile(*_):
        ends = np.cumsum([0, *(10**9 + (generator.random(4) < 0.7) * 9 * 10**9)]).tolist()
        return [], [Event(step, 0, *span) for step, span in zip(steps, pairwise(ends))]

    monkeypatch.setattr(Network, "profile", profile)
    found, _ = layer_times.profile_network(network, [np.zeros((1, 32, 32, 3), np.float32)])
    assert [row.time_ms for row in found.layers] == pytest.approx([1000] * 4)
    assert found.total_ms == pytest.approx(4000)


def test_a_real_input_is_what_is_timed(model, quick, monkeypatch, tmp_path):
    np.save(tmp_path / "x.npy", np.full((2, 32, 32, 3), 7, np.float32))
    seen, real = set(), Network.observe
    monkeypatch.setattr(Network, "run", lambda network, x: network.observe([x], None))
    monkeypatch.setattr(
        Network, "observe", lambda net, xs, record: seen.add(xs[0].sum()) or real(net, xs, record)
    )
    done = run(model, *QUICK, "-i", f"image={tmp_path}/x.npy", "--seed", 1, "--json")
    (result,) = json.loads(done.stdout)["results"]
    assert seen == {7 * 2 * 32 * 32 * 3} and result["inputs"] == [[2, 32, 32, 3]]
    assert "x.npy" in result["options"]["files"][0] and "--seed has no effect" in done.stderr


@pytest.mark.parametrize("kind", ["f32", "q8", "q4_block32"])
def test_a_lookup_moves_its_rows_and_not_its_table(shared, kind):
    model = formats.read_model(shared / f"language/tiny_llama_{kind}_ekv32.tflite")
    network = Network(model, "neon", threads=1, signature="decode")
    arrays = [np.zeros(tensor.shape, tensor.dtype) for tensor in network.inputs]
    profile, _ = layer_times.profile_network(network, arrays)
    (row,) = [row for row in profile.layers if row.operator == "EMBEDDING_LOOKUP"]
    assert 0 < row.bytes_moved <= 4 * 4 * np.prod(row.outputs[0])


def test_paired_interval_covers_the_truth_under_a_wandering_machine():
    generator, covered = np.random.default_rng(0), 0
    for _ in range(200):
        pace = np.exp(np.cumsum(generator.normal(0, 0.1, (10, 1)), axis=0))
        ours, theirs = (pace * np.exp(generator.normal(0, 0.02, (10, 1))) for _ in range(2))
        ratio = paired_ratio(2 * theirs, ours)
        covered += ratio.low < 2 < ratio.high
        assert ratio.high / ratio.low < 1.2
    assert covered >= 184
