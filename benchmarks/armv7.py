"""Counts the instructions of one inference on an emulated ARMv7, with NEON and without.

    make armv7l-setup
    python benchmarks/armv7.py MODEL...

No clock is read, so a busy machine gives the same figures.
"""

import argparse
import os
import tempfile
from pathlib import Path

from arm_cycles import ROOT, count_blocks, output_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", type=Path)
    models = parser.parse_args().models
    print("| Model | NEON, millions | Portable, millions | Ratio |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        plugin, source = Path(folder, "blocks.so"), ROOT / "benchmarks/arm_blocks.c"
        output_of("cc", "-O2", "-shared", "-fPIC", "-DGETPPID=64", source, "-o", plugin)
        for model in models:
            totals = []
            for isa in ("neon", "portable"):
                os.environ["ARMRUN_ISA"] = isa
                counts = count_blocks(model, "neon", "fp32", "cortex-a7", plugin)
                totals.append(sum(n * len(block) // 4 for block, n in counts.items()) / 1e6)
            neon, portable = totals
            print(f"| `{model.stem}` | {neon:.2f} | {portable:.2f} | {portable / neon:.1f} |")


if __name__ == "__main__":
    main()
