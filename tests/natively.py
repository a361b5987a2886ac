"""Holds a case on every instruction set to the reference."""

import itertools
import os
import zlib

import armrun
from armrun.backends.cpu.target import isas
from armrun.ops.nn.products import with_default_ranges


def tensors_of(model):
    layers = [layer for graph in model.graphs for layer in graph.layers]
    return [tensor for layer in layers for tensor in layer.given_inputs + layer.outputs]


def run_twice(model, arrays, **options):
    """The second run shows whether state is carried, and whether the first damaged anything."""
    network = armrun.Network(model, **options)
    return network.run(*arrays) + network.run(*arrays)


def check_natively(case):
    model, arrays = case.model(), case.inputs()
    tensors = tensors_of(model)
    settings = [{"isa": isa, "threads": count} for isa, count in itertools.product(isas(), (1, 3))]
    settings.append({"isa": isas()[0], "threads": 1, "fuse": False})
    if os.environ.get("ARMRUN_TEST_BRIEF"):  # for slow runs that repeat the host's
        turn = zlib.crc32(case.name.encode())
        settings = [{"isa": isa, "threads": (1, 3)[(turn + i) % 2]} for i, isa in enumerate(isas())]
    for exact in (False, True) if case.is_quantized else (False,):
        expected = run_twice(model if exact else with_default_ranges(model), arrays, backend="ref")
        distinct = set()
        for setting in settings:
            outputs = run_twice(model, arrays, backend="neon", exact=exact, **setting)
            fault = case.mismatch(outputs, expected, exact)
            assert fault is None, f"{setting}, exact={exact}: {fault}"
            distinct.add(b"".join(output.tobytes() for output in outputs))
        if all(tensor.dtype.kind in "iub" for tensor in tensors):
            assert len(distinct) == 1, f"exact={exact}: the bytes depend on the settings"
