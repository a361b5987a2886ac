"""Counts how often `armrun compare` finds a regression between two runs of one unchanged model.

    python benchmarks/false_alarms.py MODEL

Each run is a whole `armrun bench` process, and no two pairs share one. It exits with 1 if more than
one pair in twenty is called a regression.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

ARMRUN = (sys.executable, "-m", "armrun")
VERDICTS = {0: "passed", 1: "regressed", 3: "unclear"}


def verdict(model: str, folder: str) -> str:
    files = [Path(folder, name) for name in ("old.json", "new.json")]
    for file in files:
        file.write_bytes(subprocess.check_output([*ARMRUN, "bench", model, "--json"]))
    compared = subprocess.run([*ARMRUN, "compare", *files], stdout=subprocess.DEVNULL)
    return VERDICTS[compared.returncode]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--pairs", type=int, default=20)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        tally = Counter(verdict(given.model, folder) for _ in range(given.pairs))
    print(", ".join(f"{tally[name]} {name}" for name in VERDICTS.values()))
    return int(tally["regressed"] > given.pairs / 20)


if __name__ == "__main__":
    sys.exit(main())
