"""How close a quantized model's first output is to its float form's, in armrun and in LiteRT.

    python benchmarks/fidelity.py FLOAT_MODEL QUANTIZED_MODEL INPUTS.npz

It prints cosine similarities to the float model in LiteRT, on the arrays in the order stored.
"""

import argparse

import numpy as np

import armrun

WAYS = {
    "armrun": ("neon", False),
    "armrun, exact": ("neon", True),
    "LiteRT, XNNPACK": ("litert", False),
    "LiteRT, reference": ("litert", True),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("float_model", "quantized_model", "inputs"):
        parser.add_argument(name)
    given = parser.parse_args()
    arrays = list(np.load(given.inputs).values())

    def direction(model: str, backend: str, exact: bool) -> np.ndarray:
        output = armrun.load(model, backend, exact=exact).run(*arrays)[0].astype(float).ravel()
        return output / np.linalg.norm(output)

    wanted = direction(given.float_model, "litert", False)
    for name, way in WAYS.items():
        print(f"{name:18} {direction(given.quantized_model, *way) @ wanted:.5f}")


if __name__ == "__main__":
    main()
