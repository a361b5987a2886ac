"""Threads, caches and throttling on made-up boards."""

import json
import os
import time
from pathlib import Path

import numpy as np
import pytest
from compiling import call
from machines import BOARDS, write_tree

import armrun
from armrun.backends import default_threads
from armrun.backends.base import Options
from armrun.backends.cpu import schedule
from armrun.backends.cpu.target import DEFAULT_CACHE_BYTES, Target
from armrun.data.random import random_inputs
from armrun.tools.bench.machine import conditions

POLICY = "sys/devices/system/cpu/cpu4/cpufreq/"
COOL = {
    POLICY + "scaling_governor": "schedutil",
    POLICY + "scaling_cur_freq": 1800000,
    POLICY + "scaling_max_freq": 2400000,
    POLICY + "cpuinfo_max_freq": 2400000,
    "sys/class/thermal/thermal_zone0/temp": 45000,
    "sys/class/thermal/thermal_zone1/temp": 61500,
    "sys/class/thermal/cooling_device0/type": "pwm-fan",
    "sys/class/thermal/cooling_device0/cur_state": 3,
    "sys/class/thermal/cooling_device1/type": "cpufreq-cpu4",
    "sys/class/thermal/cooling_device1/cur_state": 0,
}
FIRMWARE = "sys/devices/platform/soc/soc:firmware/get_throttled"


@pytest.fixture
def board(tmp_path, monkeypatch):
    def become(name, mask=None, files=None):
        root = write_tree(tmp_path / "root", BOARDS.get(name) or name, mask, files)
        monkeypatch.setenv("ARMRUN_SYSTEM_ROOT", str(root))

    return become


@pytest.mark.parametrize(
    ("name", "mask", "threads", "cache_kib"),
    [
        ("pi4", None, 4, 256),
        ("pi4", "2", 1, 1024),
        ("pi5", None, 4, 512),
        ("rk3588", None, 4, 512),
        ("rk3588", "4-7", 4, 512),
        ("rk3588", "0-3", 4, 128),
        ("rk3588", "0,2-3,6", 1, 512),
        ("phone", None, 4, 512),
        ("phone", "7", 1, 1024),
        ("server", None, 8, DEFAULT_CACHE_BYTES >> 10),
    ],
)
def test_the_default_is_the_fast_cores_and_their_cache(board, name, mask, threads, cache_kib):
    board(name, mask)
    target = Target.here(Options(threads=default_threads()))
    assert (target.threads, target.little_threads) == (threads, 0)
    assert target.cache_bytes == cache_kib << 10


def v1(group, quota):
    folder = f"sys/fs/cgroup/cpu{group}/cpu.cfs_"
    return {folder + "quota_us": quota, folder + "period_us": 100000}


@pytest.mark.parametrize(
    ("own", "files", "threads"),
    [
        ("0::/", {"sys/fs/cgroup/cpu.max": "max 100000"}, 8),
        ("0::/", {"sys/fs/cgroup/cpu.max": "250000 100000"}, 2),
        ("0::/", {"sys/fs/cgroup/cpu.max": "50000 100000"}, 1),
        ("0::/", {"sys/fs/cgroup/cpu.max": "6400000 100000"}, 8),
        ("0::/a.slice/b:c.service", {"sys/fs/cgroup/a.slice/b:c.service/cpu.max": "3000 1000"}, 3),
        ("0::/a/b", {"sys/fs/cgroup/a/cpu.max": "2 1", "sys/fs/cgroup/a/b/cpu.max": "5 1"}, 2),
        ("0::/a", {"sys/fs/cgroup/b/cpu.max": "2 1"}, 8),
        ("3:cpuset:/x\n2:cpu,cpuacct:/docker/1f\n0::/", v1("", 300000), 3),
        ("3:cpuset:/x\n2:cpu,cpuacct:/y\n0::/", v1("/x", 100000) | v1("/y", 500000), 5),
        ("", v1("", -1), 8),
    ],
)
def test_a_containers_quota_limits_the_threads(board, own, files, threads):
    board("server", files=files | {"proc/self/cgroup": own})
    assert default_threads() == threads
    assert Target.here(Options(threads=16)).threads == max(threads, 2)


def test_devices_shows_the_clusters(board):
    board("phone", files={"proc/device-tree/model": "A phone\0"})
    shown = call("devices").stdout
    assert "CPUs 0-3: little, capacity 325, L2 128.0 KiB each" in shown and "A phone" in shown
    clusters = json.loads(call("devices", "--json").stdout)["cpu"]["clusters"]
    found = [(each["cpus"], each["is_fast"]) for each in clusters]
    assert found == [([7], True), ([4, 5, 6], True), ([0, 1, 2, 3], False)]


@pytest.mark.parametrize("name", ["mobilenet_v2_int8", "resnet18", "keyword_spotter_int8"])
def test_little_cores_get_work_that_they_end_in_time(board, name, monkeypatch):
    board("rk3588")
    alone, stages, cut = armrun.load(name, threads=1), [], schedule._stages

    def spy(*arguments):
        found = cut(*arguments)
        stages.extend(found[0])
        return found

    monkeypatch.setattr(schedule, "_stages", spy)
    network = armrun.load(name, threads=8)
    inputs = random_inputs(network.graph, 0)
    np.testing.assert_array_equal(network.run(*inputs), alone.run(*inputs))
    work = [[sum(map(schedule._cycles, tasks)) for tasks in stage] for stage in stages]
    assert all(3 * small <= big for big, small in work)
    if name != "keyword_spotter_int8":
        assert sum(small for _, small in work) > 0.1 * sum(big for big, _ in work)


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="needs /proc")
def test_a_worker_past_the_fast_cores_stays_on_a_little_one(board):
    if not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("needs CPUs 0 and 1")
    board(((1, 1024, 512, False), (1, 341, 128, False)))
    before = set(os.listdir("/proc/self/task"))
    network = armrun.load("mobilenet_v2_int8", threads=2)
    network.run(*random_inputs(network.graph, 0))
    (worker,) = set(os.listdir("/proc/self/task")) - before
    deadline = time.monotonic() + 30
    while os.sched_getaffinity(int(worker)) != {1}:
        assert time.monotonic() < deadline


@pytest.mark.parametrize(
    ("files", "sign"),
    [
        ({POLICY + "scaling_max_freq": 1200000}, "held to 1200 of 2400 MHz"),
        ({"sys/class/thermal/cooling_device1/cur_state": 2}, "cpufreq-cpu4"),
        ({FIRMWARE: "50001"}, "under-voltage"),
    ],
)
def test_signs_of_throttling(board, files, sign):
    board("rk3588", files=COOL | {FIRMWARE: "50000"})  # what happened earlier does not count
    assert conditions().throttling == []
    board("rk3588", files=COOL | files)
    (found,) = conditions().throttling
    assert sign in found


def test_bench_records_the_conditions_and_warns(board, monkeypatch):
    from armrun.cli import bench

    def heating(*arguments):
        hot = {"sys/class/thermal/thermal_zone0/temp": 85000, POLICY + "scaling_max_freq": 600000}
        board("rk3588", files=COOL | hot)
        return measure(*arguments)

    measure = bench.measure
    monkeypatch.setattr(bench, "measure", heating)
    board("rk3588", files=COOL)
    done = call("bench", "pooling", "--runs", 3, "--threads", 1, "--json")
    machine = json.loads(done.stdout)["machine"]
    assert (machine["governor"], machine["before"]["clock_mhz"]) == ("schedutil", 1800)
    assert (machine["before"]["temperature_c"], machine["after"]["temperature_c"]) == (61.5, 85)
    assert "is throttled: the clock is held to 600" in done.stderr
    assert "1800 to 1800 MHz, 85 to 85 °C" in call("bench", "pooling", "--runs", 3).stdout
