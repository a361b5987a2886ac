"""`armrun bench`: its statistics, its tables, its files and its bad input."""

import csv
import json
import os
import shutil
import subprocess
from dataclasses import asdict
from html.parser import HTMLParser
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
from armrun.tools.bench import benchmark, layer_times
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


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_page_sorts_in_a_browser(folder, tmp_path):
    clicks = """<script>
    const table = document.querySelector(".layers"), orders = [];
    for (const name of ["time", "time", "#", "#"]) {
      [...table.querySelectorAll("button")].find((each) => each.textContent === name).click();
      orders.push([...table.tBodies[0].rows].map((row) => +row.cells[0].textContent));
    }
    document.body.textContent = `ORDERS${JSON.stringify(orders)}ORDERS`;
    </script>"""
    page = tmp_path / "page.html"
    page.write_text((folder / "html").read_text("utf-8") + clicks, "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    command = ["chromium", *flags.split(), offline, f"--user-data-dir={tmp_path}", page.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=300).stdout
    layers = read_benchmark(folder / "json").results[0].profile.layers
    quickest = [row.index for row in sorted(layers, key=lambda row: row.time_ms)]
    expected = [quickest[::-1], quickest, [3, 2, 1, 0], [0, 1, 2, 3]]
    assert json.loads(shown.split("ORDERS")[1]) == expected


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
        ("--vs litret", "did you mean litert"),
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
    assert summarise([[1.0, 1.01]] * 9).warning is None
    assert "drifted by +20%" in summarise([[1.0]] * 5 + [[1.2]] * 4).warning
    assert "noisy" in summarise([[1.0, 1.5]] * 9).warning


def test_paired_interval_covers_the_truth_under_a_wandering_machine():
    generator, covered = np.random.default_rng(0), 0
    for _ in range(200):
        pace = np.exp(np.cumsum(generator.normal(0, 0.1, (10, 1)), axis=0))
        ours, theirs = (pace * np.exp(generator.normal(0, 0.02, (10, 1))) for _ in range(2))
        ratio = paired_ratio(2 * theirs, ours)
        covered += ratio.low < 2 < ratio.high
        assert ratio.high / ratio.low < 1.2
    assert covered >= 184
