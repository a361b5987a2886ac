"""Times models with and without threads on cores that run at a third of the speed.

    python benchmarks/little_core.py [--fast 0,1,2,3] [--little 4] [MODEL...]

Needs an idle machine, and CPUs that share no core. Every kernel call on a little CPU is followed by
a spin of twice its length, and a made-up /sys rates those CPUs as a board's would. The last column
is the same run where /sys does not tell the cores apart. Exits with 1 if the little cores cost more
than 10%.
"""

import argparse
import ctypes
import os
import statistics
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import armrun
from armrun import native
from armrun.backends.topology import CPU, second_level
from armrun.data.random import random_inputs
from armrun.tools.bench.benchmark import Schedule, race

MODELS = ["mobilenet_v2_int8", "mobilenet_v2", "resnet18", "keyword_spotter_int8"]


def make_up(root: Path, capacities: dict[int, int], cache_bytes: int) -> None:
    files = {"proc/self/status": "Cpus_allowed_list: " + ",".join(map(str, capacities))}
    for cpu, capacity in capacities.items():
        files[f"{CPU}{cpu}/cpu_capacity"] = str(capacity)
        files[f"{CPU}{cpu}/cache/index2/level"] = "2"
        files[f"{CPU}{cpu}/cache/index2/size"] = f"{cache_bytes >> 10}K"
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    os.environ["ARMRUN_SYSTEM_ROOT"] = str(root)


def slowed(model: str, threads: int, shim: ctypes.CDLL, kept: list[object]) -> partial:
    """A run of the model, in whose linked program every call goes through the shim."""
    network = armrun.load(model, "neon", threads=threads)
    run = partial(network.run, *random_inputs(network.graph))
    run()
    image = network.plan().segments[0].program.code.linked()[0]
    program = native.struct("Program").from_buffer(image)
    for call in (native.struct("Call") * program.call_count).from_address(program.calls):
        kept.append(original := (ctypes.c_void_p * 2)(call.kernel, call.params))
        call.kernel = ctypes.cast(shim.slowed, ctypes.c_void_p).value
        call.params = ctypes.addressof(original)
    return run


def main() -> bool:
    def cpus(text: str) -> list[int]:
        return [int(word) for word in text.split(",")]

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--fast", type=cpus, default=[0, 1, 2, 3])
    parser.add_argument("--little", type=cpus, default=[4])
    parser.add_argument("--seconds", type=float, default=2)
    given = parser.parse_args()
    fast, every, worst = given.fast, given.fast + given.little, 0.0
    if not set(every) <= os.sched_getaffinity(0):
        parser.error("this process may not use all of those CPUs")
    cache_bytes = second_level(fast[0])[0] or 512 << 10
    print("| Model | Fast cores, ms | With the little ones | Not told apart |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder, "shim.so"), Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        shim, kept = ctypes.CDLL(str(library)), []
        for cpu in given.little:
            (ctypes.c_bool * 1024).in_dll(shim, "is_slow")[cpu] = True
        for model in given.models:
            os.sched_setaffinity(0, every)
            make_up(Path(folder), {n: 1024 if n in fast else 341 for n in every}, cache_bytes)
            runs = [slowed(model, len(used), shim, kept) for used in (fast, every)]
            make_up(Path(folder), dict.fromkeys(every, 1024), cache_bytes)
            runs.append(slowed(model, len(every), shim, kept))
            os.sched_setaffinity(0, fast)  # a board's scheduler moves a busy caller there
            rounds = race(runs, Schedule(seconds=given.seconds), 0.2)
            alone, mixed, blind = (statistics.median(map(statistics.median, x)) for x in rounds)
            ratios = f"{mixed / alone:.2f} | {blind / alone:.2f}"
            print(f"| `{Path(model).stem}` | {alone:.3g} | {ratios} |", flush=True)
            worst = max(worst, mixed / alone)
    return worst > 1.1


if __name__ == "__main__":
    raise SystemExit(main())
