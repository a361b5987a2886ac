"""The native boundary: dispatch on older CPUs, a stale library, and the pool at rest."""

import os
import platform
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import armrun
from armrun import native

ON_THIS_CPU = """
import numpy, armrun
network = armrun.load("keyword_spotter_int8", backend="neon", threads=2)
x = numpy.arange(network.inputs[0].size).reshape(network.inputs[0].shape)
print(network.backends[0].level, network.run(x.astype(network.inputs[0].dtype))[0].shape)
"""


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu on x86"
)
@pytest.mark.parametrize(("cpu", "level"), [("Nehalem", "portable"), ("Haswell", "avx2")])
def test_an_older_cpu_meets_no_newer_instruction(cpu, level):
    environment = {name: value for name, value in os.environ.items() if name != "ARMRUN_ISA"}
    environment["OPENBLAS_CORETYPE"] = "Nehalem"  # NumPy would misjudge the emulated CPU
    command = ["qemu-x86_64", "-cpu", cpu, sys.executable, "-c", ON_THIS_CPU]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.stdout.split()[:1] == [level], done.stderr


@pytest.mark.parametrize(
    "use",
    [
        lambda: native.struct("Absent"),
        lambda: native.make("Plan", absent=1),
        lambda: native.enum("kAbsent"),
        lambda: native.kernel("portable", "absent"),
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
