"""Models the cycles of one inference on an Arm core, for armrun and for LiteRT with XNNPACK.

    make arm-setup
    python benchmarks/arm_cycles.py [--cpu cortex-a76] MODEL...

Needs Debian 12's qemu-user and llvm-19. QEMU counts the basic blocks of a warm inference on one
thread, and llvm-mca costs each hot one as a loop of its own. No clock is read, so a busy machine
gives the same figures. For a .litertlm bundle, the inference is one decode step.
"""

import argparse
import json
import os
import re
import statistics
import struct
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# LLVM 19 has no scheduling model of its own for the Cortex-A76. The N1 is the same core.
CORES = {"cortex-a72": "cortex-a72", "cortex-a76": "neoverse-n1", "i8mm": "neoverse-v1"}
COLD_SHARE = 0.005  # of the instructions; they are given the hot ones' cycles per instruction
ITERATIONS = 100
NETWORK = """
from armrun.data.random import random_inputs

network = armrun.load(sys.argv[1], sys.argv[2], threads=1, precision=sys.argv[3])
arrays = random_inputs(network.graph)
run = lambda: network.run(*arrays)
if sys.argv[2] == "litert":  # as its own users call it, with none of armrun's Python around it
    from ai_edge_litert.interpreter import Interpreter

    peer = Interpreter(sys.argv[1], num_threads=1)
    peer.allocate_tensors()
    inputs = [each["index"] for each in peer.get_input_details()]
    outputs = [each["index"] for each in peer.get_output_details()]

    def run():
        for index, array in zip(inputs, arrays):
            peer.set_tensor(index, array)
        peer.invoke()
        return [peer.get_tensor(index) for index in outputs]
"""
DECODE_STEP = """
import numpy as np
from armrun.formats import open_model
from armrun.language.decoder import DECODE, Decoder, layout_of

POSITION = 192  # halfway through 128 new tokens after a prompt of 128
model = open_model(sys.argv[1])
if sys.argv[2] == "litert":
    from ai_edge_litert.interpreter import Interpreter

    peer = Interpreter(model_content=bytes(model.bundle.decoder), num_threads=1)
    decode = peer.get_signature_runner(DECODE)
    given = {k: np.zeros(x["shape"], x["dtype"]) for k, x in decode.get_input_details().items()}
    given["input_pos"][:] = POSITION
    given.get("mask", np.zeros(1))[..., POSITION + 1 :] = -np.inf
    decode(**given)
    # The public call would also copy the cache in and out, which LiteRT-LM does not.
    run = lambda: peer._interpreter.Invoke(decode._subgraph_index)
else:
    network = armrun.Network(model, sys.argv[2], signature=DECODE, threads=1, precision=sys.argv[3])
    decoder = Decoder(network, layout_of(model))
    run = lambda: decoder.step(0, POSITION)
"""
GUEST = """
import gc, os, sys
import armrun
%s
gc.disable()
for _ in range(3):
    run()
    os.getppid()
"""


def output_of(*command: object, text: str = "", **variables: str) -> str:
    words = list(map(str, command))
    done = subprocess.run(
        words, input=text, capture_output=True, text=True, env=os.environ | variables
    )
    if done.returncode:
        raise SystemExit(f"{words[0]} failed:\n{done.stderr}")
    return done.stdout


def count_blocks(
    model: Path, backend: str, precision: str, cpu: str, plugin: Path
) -> Counter[bytes]:
    """How often each block of machine code runs in the last inference."""
    path = plugin.with_name("blocks")
    variables = {"QEMU_PLUGIN": str(plugin), "BLOCKS_FILE": str(path), "PYTHONHASHSEED": "0"}
    guest = GUEST % (DECODE_STEP if model.suffix == ".litertlm" else NETWORK)
    output_of(
        ROOT / "scripts/arm-python",
        "-P",
        "-c",
        guest,
        model,
        backend,
        precision,
        CPU=cpu,
        **variables,
    )
    counts = Counter[bytes]()
    with path.open("rb") as file:
        while header := file.read(16):
            count, length = struct.unpack("<QQ", header)
            counts[file.read(4 * length)] += count
    return counts


def loop_cycles(blocks: list[bytes], cpu: str) -> list[float]:
    """The cycles of one turn of each block."""
    code = " ".join(map(hex, b"".join(blocks)))
    features = "-mattr=+v8.6a,+dotprod,+i8mm,+bf16,+fullfp16,+fp16fml"
    listing = output_of("llvm-mc-19", "--disassemble", "-triple=aarch64", features, text=code)
    # llvm-mca takes any call for 100 cycles, and the callee is counted in its own blocks.
    listing = re.sub(r"(?m)^\t(bl|blr|svc)\t.*", "\tb #4", listing)
    lines = [line for line in listing.splitlines() if re.match(r"\t\w", line)]
    if 4 * len(lines) != sum(map(len, blocks)):
        raise SystemExit("llvm-mc does not know some of the instructions")
    regions, rest = [], iter(lines)
    for block in blocks:
        regions += ["# LLVM-MCA-BEGIN", *(next(rest) for _ in block[::4]), "# LLVM-MCA-END"]
    options = "-mtriple=aarch64", f"-mcpu={CORES[cpu]}", f"-iterations={ITERATIONS}"
    views = "-all-views=0", "-summary-view", "-json"
    report = json.loads(output_of("llvm-mca-19", *options, *views, text="\n".join(regions) + "\n"))
    return [each["SummaryView"]["TotalCycles"] / ITERATIONS for each in report["CodeRegions"]]


def cost(counts: Counter[bytes], cpu: str) -> tuple[int, float]:
    """Instructions, and modelled cycles."""
    executed = Counter({block: count * len(block) // 4 for block, count in counts.items()})
    cold = total = executed.total()
    hot = []
    for block, instructions in executed.most_common():
        if cold <= COLD_SHARE * total:
            break
        hot.append(block)
        cold -= instructions
    cycles = sum(counts[b] * each for b, each in zip(hot, loop_cycles(hot, cpu), strict=True))
    return total, cycles * total / (total - cold)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--cpu", choices=CORES, default="cortex-a76")
    parser.add_argument("--backend", default="neon", help="armrun's")
    parser.add_argument("--precision", default="fp32", help="armrun's; LiteRT stays in float32")
    given = parser.parse_args()
    print("| Model | Instructions | Modelled cycles | Speed-up |\n|---|--:|--:|--:|")
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        plugin = Path(folder, "blocks.so")
        output_of("cc", "-O2", "-shared", "-fPIC", ROOT / "benchmarks/arm_blocks.c", "-o", plugin)
        for model in given.models:
            ours, theirs = (
                cost(count_blocks(model, *rival, given.cpu, plugin), given.cpu)
                for rival in ((given.backend, given.precision), ("litert", "fp32"))
            )
            ratios.append(theirs[1] / ours[1])
            cells = " | ".join(f"{a / 1e6:.2f} / {b / 1e6:.2f}" for a, b in zip(ours, theirs))
            print(f"| {model.stem} | {cells} | {ratios[-1]:.2f} |", flush=True)
    print(f"| Geometric mean of {len(ratios)} | | | {statistics.geometric_mean(ratios):.2f} |")


if __name__ == "__main__":
    main()
