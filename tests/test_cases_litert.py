"""Every operator's NumPy reference against LiteRT, which runs in a process that it may kill."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import pytest
from random_graphs import random_cases

import armrun
from armrun.formats import tflite
from armrun.tools.cases import all_cases

litert = pytest.importorskip("ai_edge_litert.interpreter")

RESOLVERS = {
    "reference": litert.OpResolverType.BUILTIN_REF,
    "builtin": litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "xnnpack": litert.OpResolverType.AUTO,
}
CASES = [case for case in all_cases() + random_cases(40) if case.oracle]


def run_in_litert(content, arrays, kernels):
    interpreter = litert.Interpreter(
        model_content=content, num_threads=1, experimental_op_resolver_type=RESOLVERS[kernels]
    )
    interpreter.allocate_tensors()
    for detail, array in zip(interpreter.get_input_details(), arrays, strict=True):
        if array.size:
            interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


class Oracle:
    def __init__(self):
        self.pool = None

    def run(self, model, arrays, kernels="reference"):
        self.pool = self.pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            return self.pool.submit(run_in_litert, tflite.write(model), arrays, kernels).result()
        except BrokenProcessPool:
            self.pool = None
            pytest.fail("LiteRT aborted")


@pytest.fixture(scope="module")
def oracle():
    oracle = Oracle()
    yield oracle
    if oracle.pool:
        oracle.pool.shutdown()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_reference_matches_litert(case, oracle):
    model, arrays = case.model(), case.inputs()
    outputs = armrun.Network(model, backend="ref").run(*arrays)
    expected = oracle.run(model, arrays, case.oracle)
    assert case.mismatch(outputs, expected, exact=case.oracle == "reference") is None
