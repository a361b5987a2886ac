"""Keeps the table in docs/operators.md current. Run this file to rewrite it."""

import dataclasses
import pickle
from collections import defaultdict
from pathlib import Path

from armrun.ops import OPERATORS
from armrun.tools.validate.cases import all_cases

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
HEADER = "| Operator | Tested types | Inputs | Options |\n|---|---|---|---|\n"
NOT_DATA = ("axis", "condition", "ids", "indices", "output_shape", "shape")
MARKS = {"builtin": "", "custom": " (custom)", "armrun": " (armrun)"}
MOST_INPUTS = 7


def types_in_cases():
    types = defaultdict(set)
    layers = [layer for case in all_cases() for g in case.model().graphs for layer in g.layers]
    for layer in layers:
        named = zip(layer.operator.input_names, layer.inputs)
        data = [tensor for name, tensor in named if tensor and name not in NOT_DATA]
        types[layer.operator.name].update(each.dtype for each in (data or layer.given_inputs)[:1])
    return types


def row(kind, types):
    numbers = sorted((t for t in types if t.kind in "fciub"), key=lambda t: (t.kind, t.itemsize))
    inputs = [name if name in kind.required_inputs else f"[{name}]" for name in kind.input_names]
    if kind.is_variadic:
        inputs[-1] += "..."
    if len(inputs) > MOST_INPUTS:
        inputs = [inputs[0], f"and {len(inputs) - 1} more"]
    options = [field.name for field in dataclasses.fields(kind)]
    cells = (", ".join(words) for words in ([t.name for t in numbers], inputs, options))
    return f"| `{kind.name}`{MARKS[kind.origin]} | {' | '.join(cells)} |\n"


def current_page():
    """The page's prose, and then the table, which ends it."""
    types = types_in_cases()
    rows = [row(OPERATORS[name], types[name]) for name in sorted(OPERATORS, key=str.upper)]
    prose = PAGE.read_text().partition(HEADER)[0]
    return f"{prose}{HEADER}{''.join(rows)}\nThat makes {len(rows)} operators.\n"


def test_the_table_is_current():
    assert PAGE.read_text() == current_page(), "run `python tests/ops/test_operator_table.py`"


def test_every_operator_can_be_pickled():
    """A pickle of a YAML network holds its layers."""
    for kind in OPERATORS.values():
        assert pickle.loads(pickle.dumps(kind)) is kind


if __name__ == "__main__":
    PAGE.write_text(current_page())
