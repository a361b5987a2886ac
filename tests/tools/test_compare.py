"""`armrun compare`, on a stored version 1 result that every release must read."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from armrun.cli import main
from armrun.tools.bench.comparison import compare
from armrun.tools.bench.results import read_benchmark

STORED = Path(__file__).parents[1] / "benchmark_v1.json"


def document(median_ms=1.0, noise=0.002, rounds=10):
    """The stored result, with rounds whose medians lie `noise` to either side."""
    stored = json.loads(STORED.read_text())
    stored["results"][0]["timing"]["rounds_ms"] = [
        [median_ms * (1 + noise * (-1) ** number)] * 5 for number in range(rounds)
    ]
    return stored


@pytest.fixture
def run(tmp_path):
    def invoke(old, new, *words):
        paths = [tmp_path / "old.json", tmp_path / "new.json"]
        for path, content in zip(paths, (old, new)):
            path.write_bytes(
                content if isinstance(content, bytes) else json.dumps(content).encode()
            )
        arguments = ["compare", *map(str, paths), *words]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return invoke


def test_version_1_is_read():
    (result,) = read_benchmark(STORED).results
    assert (result.model, result.timing.latency.samples) == ("small", 10)
    assert [row.operator for row in result.profile.layers][:2] == ["CONV_2D", "RELU"]


@pytest.mark.parametrize(
    ("new", "limit", "status"),
    [
        ({}, "5%", 0),
        ({"median_ms": 0.5}, "0", 0),
        ({"median_ms": 1.12}, "5%", 1),
        ({"median_ms": 1.12}, "20,5 %", 0),
        ({"median_ms": 1.05}, "5%", 3),
        ({"median_ms": 1.2, "noise": 0.15}, "5%", 3),
        ({"median_ms": 1.2, "noise": 0.15, "rounds": 1000}, "5%", 3),
        ({"median_ms": 1.2, "rounds": 1}, "5%", 3),
        ({"median_ms": 20, "rounds": 1}, "5%", 1),
    ],
)
def test_exit_status(run, new, limit, status):
    assert run(document(), document(**new), "--max-regression", limit).exit_code == status


def test_a_machine_that_slowed_down_as_a_whole_is_no_regression(run):
    old, new = document(), document(median_ms=1.5)
    for stored, rate in ((old, 3e10), (new, 2e10)):
        names = ("float_macs_per_s", "int8_macs_per_s", "bytes_per_s")
        stored["results"][0]["profile"]["peak"] = dict.fromkeys(names, rate)
    assert run(old, new).exit_code == 3
    new["machine"]["cpu"] = "another"
    assert run(old, new).exit_code == 1


def test_an_unchanged_model_on_a_wandering_machine_seldom_regresses():
    generator, stored = np.random.default_rng(0), read_benchmark(STORED)

    def simulated():
        pace = [generator.normal(0, 0.05)]
        for _ in range(9):
            pace.append(0.8 * pace[-1] + generator.normal(0, 0.03))
        logs = generator.normal(0, 0.02) + np.c_[pace] + generator.normal(0, 0.01, (10, 20))
        benchmark = copy.deepcopy(stored)
        benchmark.results[0].timing.rounds_ms = np.exp(logs).tolist()
        return benchmark

    verdicts = [compare(simulated(), simulated(), 0.05).verdict for _ in range(200)]
    assert verdicts.count("regression") <= 6


@pytest.mark.parametrize("columns", ["80", "200"])
def test_it_names_the_layers_and_what_differs(run, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", columns)
    new = document(2.0)
    new["machine"]["cpu"] = "[red]another"
    result = new["results"][0]
    result["timing"]["level"] = "dotprod"
    conv, _, pool, _ = result["profile"]["layers"]
    pool |= {"name": "renamed", "time_ms": pool["time_ms"] + 0.8, "kernel": "slow"}
    result["profile"]["layers"].append(conv | {"index": 4, "operator": "TANH", "time_ms": 0.2})
    (change,) = json.loads(run(document(), new, "--json").stdout)["changes"]
    first, second = change["layers"][:2]
    assert (first["name"], first["new_ms"] - first["old_ms"]) == ("renamed", pytest.approx(0.8))
    assert (second["operator"], second["old_ms"]) == ("TANH", None)
    shown = run(document(), new).stdout
    for part in ("-> [red]another", "-> dotprod", "4 -> 5", "-> slow", "added", "+100.0%"):
        assert part in shown


def test_markdown_has_the_verdict_and_keeps_names_as_text(run, tmp_path):
    new = document(2.0)
    new["machine"]["cpu"] = "`@all\n# cpu"
    new["results"][0]["profile"]["layers"][0]["time_ms"] += 1
    assert run(document(), new, "--markdown", str(tmp_path / "s.md")).exit_code == 1
    summary = (tmp_path / "s.md").read_text("utf-8")
    assert summary.startswith("**Regression") and "+100.0%" in summary
    assert "`+1.000 ms` |" in summary
    assert "-> '@all\\n# cpu`\n" in summary
    assert "named twice" in run(document(), new, "--markdown", str(tmp_path / "old.json")).stderr


def test_suites_are_paired_by_model_and_threads(run):
    def suite(*entries):
        results = [
            document(median_ms)["results"][0] | {"model": name, "digest": name, "threads": threads}
            for name, threads, median_ms in entries
        ]
        return document() | {"results": results}

    old = suite(("a", 1, 2), ("a", 2, 1), ("b", 1, 9))
    result = run(old, suite(("c", 1, 50), ("a", 2, 1), ("a", 1, 2)), "--json")
    answer = json.loads(result.stdout)
    assert result.exit_code == 0 and len(answer["changes"]) == 2
    assert (answer["only_old"], answer["only_new"]) == (["b (threads: 1)"], ["c (threads: 1)"])
    assert run(old, suite(("a", 2, 2), ("a", 1, 1))).exit_code == 1
    assert "no model in common" in run(old, suite(("c", 1, 1))).stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_shells_save_them(run, encoding):
    saved = json.dumps(document(), indent=1).replace("\n", "\r\n").encode(encoding)
    assert run(document(), saved).exit_code == 0


def with_rounds(rounds):
    stored = document()
    stored["results"][0]["timing"]["rounds_ms"] = rounds
    return stored


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: b"", "not a benchmark result"),
        (lambda: b"\xff\xfe\x00", "not a benchmark result"),
        (lambda: b"[" * 100_000, "not a benchmark result"),
        (lambda: {"traceEvents": []}, "not a benchmark result"),
        (lambda: document() | {"version": 2}, "upgrade armrun"),
        (lambda: document() | {"results": []}, "no results"),
        (lambda: document() | {"machine": 3}, "machine is missing or wrong"),
        (lambda: with_rounds([[1, "2"]]), "rounds_ms[0][1]"),
        (lambda: with_rounds([[float("nan")]]), "rounds_ms[0][0]"),
        (lambda: with_rounds([[1], []]), "zero samples"),
        (lambda: with_rounds([[0]]), "zero samples"),
    ],
)
def test_bad_files(run, make, message):
    result = run(document(), make())
    assert result.exit_code == 2 and message in result.stderr and "new.json" in result.stderr


@pytest.mark.parametrize("limit", ["0.5", "-5%", "nan%", ""])
def test_a_limit_must_be_a_percentage(run, limit):
    result = run(document(), document(), f"--max-regression={limit}")
    assert result.exit_code == 2 and "such as 5%" in result.stderr
