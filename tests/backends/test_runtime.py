"""The native boundary: dispatch on older CPUs, a stale library, and the pool at rest."""

import os
import platform
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import armrun
from armrun import native
from armrun.backends.cpu import schedule
from armrun.backends.cpu.binding import Image
from armrun.backends.cpu.program import Code
from armrun.backends.waiting import Waiter
from armrun.data.random import random_inputs

ON_THIS_CPU = """
import numpy, armrun
network = armrun.load("keyword_spotter_int8", backend="neon", threads=2)
x = numpy.arange(network.inputs[0].size).reshape(network.inputs[0].shape)
print(network.backends[0].level, network.run(x.astype(network.inputs[0].dtype))[0].shape)
"""


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu on x86"
)
@pytest.mark.parametrize(("cpu", "isa"), [("Nehalem", "portable"), ("Haswell", "avx2")])
def test_an_older_cpu_meets_no_newer_instruction(cpu, isa):
    environment = {name: value for name, value in os.environ.items() if name != "ARMRUN_ISA"}
    environment["OPENBLAS_CORETYPE"] = "Nehalem"  # NumPy would misjudge the emulated CPU
    command = ["qemu-x86_64", "-cpu", cpu, sys.executable, "-c", ON_THIS_CPU]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.stdout.split()[:1] == [isa], done.stderr


def linked_with(kernel):
    image = Image(0)
    image.kernel("portable", kernel)
    return Code(image.finish(), {}).linked()


@pytest.mark.parametrize(
    "use",
    [
        lambda: native.struct("Absent"),
        lambda: native.make("Program", absent=1),
        lambda: native.enum("kAbsent"),
        lambda: linked_with("absent"),
    ],
)
def test_a_library_that_lacks_something_is_called_out_of_date(use):
    with pytest.raises(armrun.Error, match="out of date"):
        use()


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="needs /proc")
def test_workers_sleep_when_there_is_no_work():
    network = armrun.load("resnet18", backend="neon", threads=2)
    before = set(os.listdir("/proc/self/task"))
    network.run(np.zeros(network.inputs[0].shape, np.float32))
    (worker,) = set(os.listdir("/proc/self/task")) - before
    assert int(worker) != threading.get_native_id()
    status, deadline = Path(f"/proc/self/task/{worker}/status"), time.monotonic() + 30
    while "S (sleeping)" not in status.read_text():
        assert time.monotonic() < deadline, "the worker still spins"
        time.sleep(0.01)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", ["mobilenet_v1_int8", "resnet18", "lstm"])
def test_long_work_is_cut_into_stages_that_may_pause(name, threads, monkeypatch):
    def stages(network):
        image, _ = network.plan().segments[0].program.code.linked()
        program = native.struct("Program").from_buffer(image)
        return (native.struct("Stage") * program.stage_count).from_address(program.stages)

    whole = armrun.load(name, threads=threads)
    monkeypatch.setattr(schedule, "SLICE_CYCLES", 50_000)
    sliced, inputs = armrun.load(name, threads=threads), random_inputs(whole.graph)
    pauses = [sum(stage.may_pause for stage in stages(each)) for each in (whole, sliced)]
    assert pauses[1] > pauses[0] and len(stages(sliced)) > len(stages(whole))
    np.testing.assert_array_equal(sliced.run(*inputs), whole.run(*inputs))


def test_a_run_after_an_interrupted_one_starts_from_the_top(monkeypatch):
    network = armrun.load("resnet18", threads=1, shapes=[(48, 224, 224, 3)])
    (images,) = random_inputs(network.graph, shapes={network.inputs[0].name: (48, 224, 224, 3)})

    def interrupt(execution):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(native.library(), "armrun_resume", interrupt)
        network.run(0 * images)
    np.testing.assert_allclose(network.run(images)[0][:1], network.run(images[:1])[0], 1e-2, 1e-5)


def test_ctrl_c_gets_through_a_call_that_cannot_pause(request):
    # A shell starts a background job with SIGINT ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    waiter, release, ended = Waiter(), threading.Event(), []

    def call():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        ended.append(release.wait(30))

    with pytest.raises(KeyboardInterrupt):
        waiter.run(call)
    assert not ended
    release.set()
    assert waiter.run(lambda: list(ended)) == [True]
