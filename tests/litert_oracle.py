"""Runs models in each of LiteRT's three kernel sets, in a process that it may kill."""

import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress

import pytest

from armrun.formats import tflite

litert = pytest.importorskip("ai_edge_litert.interpreter")

RESOLVERS = {
    "reference": litert.OpResolverType.BUILTIN_REF,
    "builtin": litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "xnnpack": litert.OpResolverType.AUTO,
}


def _run(content, arrays, kernels):
    interpreter = litert.Interpreter(
        model_content=content, num_threads=1, experimental_op_resolver_type=RESOLVERS[kernels]
    )
    interpreter.allocate_tensors()
    for detail, array in zip(interpreter.get_input_details(), arrays, strict=True):
        if array.size:
            interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


@functools.cache
def _pool():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def in_litert(model, arrays, kernels="reference"):
    """Raises `BrokenProcessPool`, a `RuntimeError`, if LiteRT aborts."""
    try:
        return _pool().submit(_run, tflite.write(model), arrays, kernels).result()
    except BrokenProcessPool:
        _pool.cache_clear()
        raise


def in_every_kernel_set(model, arrays):
    """The outputs of each set that neither refuses the model nor aborts."""
    found = []
    for kernels in RESOLVERS:
        with suppress(RuntimeError):
            found.append(in_litert(model, arrays, kernels))
    return found
