"""A network in a server: threads, clones, pickles, forks and many loads."""

import gc
import multiprocessing
import os
import pickle
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sketches import classifier, counter, model_of, saved

import armrun
from armrun import Network
from armrun.data.random import random_inputs
from armrun.tools.validate.cases import const, f32
from armrun.tools.validate.cases.control import accumulate

# Large enough to be split between threads.
IMAGES = [np.full((1 + n % 3, 96, 96, 3), n, np.float32) for n in range(12)]


def test_threads_share_one_network():
    network = Network(classifier()[0], threads=2)
    expected = [network.run(image) for image in IMAGES]
    with ThreadPoolExecutor(4) as pool:
        for got, want in zip(pool.map(network.run, IMAGES * 5), expected * 5):
            assert_array_equal(got, want)


def test_no_update_of_the_state_is_lost():
    network, one = Network(counter()[0]), np.ones(3, np.float32)
    start, _ = network.run(0 * one)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(network.run, [one] * 500))
    assert_allclose(network.run(one)[0], start + 500, atol=0.01)


def test_clones_share_plans_and_run_side_by_side():
    network = Network(classifier()[0], threads=2)
    expected = [network.run(image) for image in IMAGES]
    clones = [network.clone() for _ in range(3)]
    assert all(clone.plan() is network.plan() for clone in clones)
    with ThreadPoolExecutor(3) as pool:
        for outputs in pool.map(lambda clone: [clone.run(image) for image in IMAGES], clones):
            for got, want in zip(outputs, expected):
                assert_array_equal(got, want)


@pytest.mark.parametrize("backend", ["neon", "litert"])
@pytest.mark.parametrize("is_file", [True, False])
@pytest.mark.parametrize("copy", [Network.clone, lambda n: pickle.loads(pickle.dumps(n))])
def test_a_copy_has_the_options_and_fresh_state(copy, is_file, backend, tmp_path):
    model, inputs = counter()
    options = {"backend": backend, "threads": 3, "exact": True}
    path = saved(model, tmp_path)
    network = armrun.load(path, **options) if is_file else Network(model, **options)
    path.unlink()
    first = network.run(*inputs)
    twin = copy(network)
    assert twin.options == network.options and twin.backends[0].name == backend
    assert_array_equal(twin.run(*inputs), first)
    assert_array_equal(network.run(*inputs)[0], first[1])


def test_a_pickle_keeps_the_shapes():
    network = Network(classifier()[0], shapes={"image": (2, 5, 5, 3)})
    assert pickle.loads(pickle.dumps(network)).outputs[0].shape == (2, 5)


def children_of_a_busy_parent(serve_once, child):
    """The exit codes of children that are forked while another thread runs a network."""
    stop = threading.Event()

    def serve():
        while not stop.is_set():
            serve_once()

    thread = threading.Thread(target=serve)
    thread.start()
    children = [multiprocessing.get_context("fork").Process(target=child) for _ in range(6)]
    for process in children:
        time.sleep(0.013)
        process.start()
    stop.set()
    thread.join()
    for process in children:
        process.join(30)
        process.kill()
    return {process.exitcode for process in children}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("method", [Network.run, Network.profile])
def test_a_child_that_is_forked_during_a_run_starts_afresh(method, threads):
    network = armrun.load("mobilenet_v1_int8", threads=threads)
    (busy,), (other,) = (random_inputs(network.graph, seed) for seed in (0, 1))
    expected = network.run(other)

    def child():
        assert_array_equal(network.run(other), expected)

    assert children_of_a_busy_parent(lambda: method(network, busy), child) == {0}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_the_state_of_a_whole_run():
    size = 4 << 20  # so that a run spends its time in writing the state
    network = Network(model_of(lambda g: accumulate(g, f32(size)))[0], threads=1)
    ones = np.ones(size, np.float32)
    (total,) = network.state.values()
    network.run(ones)
    total[...] = 0

    def child():
        assert total.min() == total.max() and network.run(ones)[1][-1] == total[0]

    assert children_of_a_busy_parent(lambda: network.run(ones), child) == {0}


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_thousand_loads_leak_nothing(tmp_path):
    def draw(g):
        return g.layer("FULLY_CONNECTED", f32(64, 128), const(f32(128, 128)), None)

    model, inputs = model_of(draw)
    path = saved(model, tmp_path)

    def usage_after(cycles):
        for _ in range(cycles):
            armrun.load(path, threads=2).run(*inputs)
        gc.collect()
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        counts = [len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd")]
        return np.array([pages * os.sysconf("SC_PAGE_SIZE"), *counts, len(gc.get_objects())])

    before = usage_after(100)
    size_bytes, threads, files, objects = usage_after(1000) - before
    # Keeping the weights of each load would take 64 MB.
    assert size_bytes < 16e6 and threads <= 0 and files <= 0 and objects < 1000
