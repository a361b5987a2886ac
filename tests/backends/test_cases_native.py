"""Every case on every ISA of the native backend, against the NumPy references."""

import pytest
from natively import check_natively
from random_graphs import random_cases

from armrun.tools.validate.cases import all_cases


@pytest.mark.parametrize("case", all_cases() + random_cases(20), ids=lambda case: case.name)
def test_native_matches_reference(case):
    check_natively(case)
