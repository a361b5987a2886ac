"""Keeps the tables in docs/operators.md current. Run this file to rewrite them."""

import dataclasses
import pickle
from collections import defaultdict
from pathlib import Path

from onnx import defs

from armrun.formats.onnx.reader import BLOCKS, FULL_OPSET, TRANSLATIONS, accepted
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


ONNX = """
## ONNX

These operators are [translated](onnx.md) into those above. An attribute that is not listed must
have its default value. Operators that the standard defines as functions also run, if their parts
do: Attention, RotaryEmbedding, RMSNormalization, GroupNormalization, DepthToSpace, Elu and Mish,
for example. MaxPool gives no indices, and Resize has no `tf_crop_and_resize`. Recurrent layers
take Sigmoid, Tanh and Relu.

| Operator | Attributes |
|---|---|
"""
CONTRIBUTED = {*BLOCKS, "alpha", "axis", "transA", "transB"}


def onnx_rows():
    """Operators without attributes share the first row."""
    names = {}
    for kind in sorted(TRANSLATIONS, key=str.upper):
        opsets = [opset for opset in (11, FULL_OPSET) if defs.has(kind, opset)]
        known = {name for opset in opsets for name in defs.get_schema(kind, opset).attributes}
        names[f"`{kind}`"] = sorted(accepted(kind) & (known if opsets else CONTRIBUTED))
    bare = ", ".join(["`Constant`", *(kind for kind in names if not names[kind])])
    return [f"| {bare} |  |\n"] + [f"| {k} | {', '.join(x)} |\n" for k, x in names.items() if x]


def current_page():
    """The page's prose, and then the tables, which end it."""
    types = types_in_cases()
    rows = [row(OPERATORS[name], types[name]) for name in sorted(OPERATORS, key=str.upper)]
    prose = PAGE.read_text().partition(HEADER)[0]
    own = f"{HEADER}{''.join(rows)}\nThat makes {len(rows)} operators.\n"
    return prose + own + ONNX + "".join(onnx_rows())


def test_the_table_is_current():
    assert PAGE.read_text() == current_page(), "run `python tests/ops/test_operator_table.py`"


def test_every_operator_can_be_pickled():
    """A pickle of a YAML network holds its layers."""
    for kind in OPERATORS.values():
        assert pickle.loads(pickle.dumps(kind)) is kind


if __name__ == "__main__":
    PAGE.write_text(current_page())
