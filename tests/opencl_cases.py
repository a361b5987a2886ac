"""Runs operator cases on OpenCL as if the device had other limits, and prints what is wrong.

python tests/opencl_cases.py small           # every case
python tests/opencl_cases.py large 'CONV'    # those whose names match
"""

import re
import sys
from dataclasses import replace
from unittest.mock import patch

from armrun import Network
from armrun.backends import opencl
from armrun.errors import Unsupported
from armrun.ops.nn.products import with_default_ranges
from armrun.tools.validate.cases import all_cases

GPU = {"kind": "GPU", "specialise_from": 0, "compute_units": 8}
LIMITS = {
    "own": {},
    "large": GPU | {"max_group": 256, "shares_memory": False},
    "mali": GPU | {"name": "Mali-G610 r0p0", "compute_units": 4, "local_bytes": 32768},
    "small": GPU | {"max_group": 16, "local_bytes": 1024, "exact_division": False},
}
EXPECTED_REFUSALS = "branches on data"
PARTLY_SERIAL = ("CANNY_EDGE", "FAST_CORNERS", "HARRIS_CORNERS", "HOG_DETECTOR")


def limited(**limits):
    """A context in which the chosen device has these limits."""
    choose = opencl.choose_device
    return patch.object(opencl, "choose_device", lambda wanted: replace(choose(wanted), **limits))


def run_twice(model, arrays, backend, exact=False):
    network = Network(model, backend, exact=exact, threads=1)
    return network.run(*arrays) + network.run(*arrays)


def fault(case):
    """How OpenCL's results differ from the reference, or its integers from the CPU's."""
    model, arrays = case.model(), case.inputs()
    backend = "opencl,neon" if case.operator in PARTLY_SERIAL else "opencl"
    layers = [layer for graph in model.graphs for layer in graph.layers]
    tensors = [tensor for layer in layers for tensor in layer.given_inputs + layer.outputs]
    for exact in (False, True) if case.is_quantized else (False,):
        expected = run_twice(model if exact else with_default_ranges(model), arrays, "ref")
        try:
            outputs = run_twice(model, arrays, backend, exact)
        except Unsupported as error:
            return None if re.search(EXPECTED_REFUSALS, str(error)) else str(error)
        found = case.mismatch(outputs, expected, exact)
        if all(tensor.dtype.kind in "iub" for tensor in tensors):
            found = found or case.mismatch(outputs, run_twice(model, arrays, "neon", exact), True)
        if found:
            return f"exact={exact}: {found}"
    return None


def check(cases, limits):
    with limited(**LIMITS[limits]):
        faults = [f"{case.name}: {found}" for case in cases if (found := fault(case))]
    print(*faults, f"{len(cases) - len(faults)} of {len(cases)} cases agree", sep="\n")
    return bool(faults or not cases)


if __name__ == "__main__":
    limits, pattern = [*sys.argv[1:], ""][:2]
    sys.exit(check([case for case in all_cases() if re.search(pattern, case.name)], limits))
