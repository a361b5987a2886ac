"""`armrun bench --baseline`, on a simulated clock, so that no verdict depends on this machine."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

from armrun.cli import main
from armrun.network import Network
from armrun.tools.bench import benchmark, layer_times
from armrun.tools.bench.comparison import gate_ratio, verdict_of
from armrun.tools.bench.footprint import Footprint

LAYERS = "inputs: {x: {shape: [1, 8], dtype: float32}}\nlayers:\n  - {name: first, type: relu}\n"
ADDED = '  - {name: "@a|b`<i>", type: fully_connected, units: 4}\n'


class Machine:
    """Its pace wanders, and other processes take the core for twice as long as ours has it."""

    def __init__(self, seed=0, noise=0.05):
        self.generator, self.noise = np.random.default_rng(seed), noise
        self.cpu_ns = self.wall_ns = self.pace = 0
        self.time = SimpleNamespace(
            thread_time_ns=lambda: self.cpu_ns,
            perf_counter_ns=lambda: self.wall_ns,
            perf_counter=lambda: self.wall_ns / 1e9,
        )

    def work(self, ms):
        self.pace = 0.99 * self.pace + self.generator.normal(0, 0.02)
        ns = int(ms * 1e6 * np.exp(self.pace + self.generator.normal(0, self.noise)))
        self.cpu_ns += ns
        self.wall_ns += ns + int(self.generator.exponential(2 * ns))


def gate(monkeypatch, machine, new_ms, seconds=30):
    monkeypatch.setattr(benchmark, "time", machine.time)
    setup = benchmark.Setup(["neon"], [1], {}, {}, 0, benchmark.Schedule(0, seconds, 0, 0.05))
    new, old = benchmark.gate([lambda: machine.work(new_ms), lambda: machine.work(10)], setup, 0)
    return verdict_of(gate_ratio(new, old), 0.05), len(new)


@pytest.mark.parametrize(("new_ms", "right"), [(10, "pass"), (11.5, "regression")])
def test_it_decides_on_a_busy_machine_and_stops_early(monkeypatch, new_ms, right):
    outcomes = [gate(monkeypatch, Machine(seed, 0.1), new_ms) for seed in range(20)]
    assert [verdict for verdict, _ in outcomes] == [right] * 20
    assert np.median([rounds for _, rounds in outcomes]) < 130


def test_at_the_limit_it_goes_on_until_the_time_is_up(monkeypatch):
    machine = Machine()
    assert gate(monkeypatch, machine, 10.5, seconds=10)[0] == "unclear"
    assert machine.wall_ns / 1e9 == pytest.approx(20, abs=1)


def test_repeated_looks_seldom_fail_a_model_within_the_limit(monkeypatch):
    verdicts = [gate(monkeypatch, Machine(seed, 0.2), 10.5, 10)[0] for seed in range(100)]
    assert verdicts.count("regression") <= 4


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Each layer takes 5 ms."""
    monkeypatch.chdir(tmp_path)
    Path("old.yaml").write_text(LAYERS)
    Path("new.yaml").write_text(LAYERS + ADDED)
    machine, real = Machine(), Network.run

    def timed(network, *arrays):
        machine.work(5 * len(network.graph.layers))
        return real(network, *arrays)

    monkeypatch.setattr(Network, "run", timed)
    monkeypatch.setattr(benchmark, "time", machine.time)
    monkeypatch.setattr(benchmark, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(benchmark, "measure_footprint", lambda *_: Footprint(1.0, 1.0, None))
    monkeypatch.setattr(layer_times, "MAX_RUNS", 3)
    return lambda words: CliRunner().invoke(
        main, ["bench", "--warmup", "1", *words.split()], catch_exceptions=False
    )


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("new.yaml --baseline old.yaml", 1, "Regression: slower by more than 5%"),
        ("old.yaml --baseline new.yaml", 0, "removed"),
        ("old.yaml --baseline old.yaml", 0, "No regression"),
        ("new.yaml --baseline old.yaml --max-regression 150%", 0, "added"),
        ("new.yaml --baseline old.yaml --max-regression 100% --seconds 1", 3, "Unclear"),
    ],
)
def test_it_answers_as_compare_does(run, words, status, said):
    done = run(words)
    assert done.exit_code == status and said in done.stdout


def test_a_failed_gate_writes_its_files_and_has_a_change_for_each_thread_count(run):
    done = run("new.yaml --baseline old.yaml --threads 1,2 --json --markdown s.md --csv l.csv")
    answer = json.loads(done.stdout)
    assert (done.exit_code, answer["verdict"]) == (1, "regression")
    assert [(each["model"], each["threads"]) for each in answer["changes"]] == [
        ("new", 1),
        ("new", 2),
    ]
    assert answer["changes"][0]["ratio"]["value"] == pytest.approx(2, rel=0.1)
    assert {line[:5] for line in Path("l.csv").read_text().split("\n")} >= {"new,1", "old,2"}
    summary = Path("s.md").read_text("utf-8")
    assert summary.startswith("**Regression")
    assert "| `@a¦b'<i>` | `FULLY_CONNECTED` | `added`" in summary
    assert not re.search("[@<]", re.sub("`.*?`", "", summary))
    assert {line.count("|") for line in summary.splitlines()} == {0, 7}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("new.yaml --max-regression 5%", "--max-regression needs --baseline"),
        ("new.yaml --markdown s.md", "--markdown needs --baseline"),
        ("--baseline old.yaml", "one MODEL and one baseline"),
        ("new.yaml --baseline .", "one MODEL and one baseline"),
        ("new.yaml --baseline absent.tflite", "no such file"),
        ("new.yaml --baseline old.yaml --vs ref", "--vs does not work with --baseline"),
        ("new.yaml --baseline old.yaml --runs 9", "--runs does not work with --baseline"),
        ("new.yaml --baseline old.yaml --markdown old.yaml", "named twice"),
    ],
)
def test_bad_usage(run, words, message):
    done = run(words)
    assert done.exit_code == 2 and message in done.stderr
