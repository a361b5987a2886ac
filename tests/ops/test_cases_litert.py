"""Every operator's NumPy reference against LiteRT."""

import pytest
from litert_oracle import in_litert
from random_graphs import random_cases

import armrun
from armrun.tools.validate.cases import all_cases

CASES = [case for case in all_cases() + random_cases(40) if case.oracle]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_reference_matches_litert(case):
    model, arrays = case.model(), case.inputs()
    outputs = armrun.Network(model, backend="ref").run(*arrays)
    expected = in_litert(model, arrays, case.oracle)
    assert case.mismatch(outputs, expected, exact=case.oracle == "reference") is None
