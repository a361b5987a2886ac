"""What the case tables cannot say: refusals, bad indices, and values where LiteRT is no guide."""

import numpy as np
import pytest

import armrun
from armrun.ops import OPERATORS
from armrun.tools.validate.cases import (
    all_cases,
    boolean,
    case,
    const,
    f32,
    given,
    i8,
    i32,
    i64,
    u8,
)

BACKENDS = ("ref", "neon")
HUGE = 2**32  # its low half is a valid index

REFUSED = [
    (case("ADD", f32(2, 3), f32(4)), "do not broadcast"),
    (case("ADD", f32(2), i32(2)), "must be float32"),
    (case("ADD", f32(2), f32(2), activation="tanh"), "tanh is not supported"),
    (case("ADD", i8(2), i8(2), out=u8()), "must be int8"),
    (case("MUL", i8(2), i8(2, scale=0.0)), "one positive scale"),
    (case("TANH", i8(2, zero=200)), "zero point"),
    (case("SIN", i32(2)), "is int32"),
    (case("QUANTIZE", f32(2, 3), out=i8(scale=[0.1, 0.2], axis=1)), "do not match its shape"),
    (case("MEAN", f32(2, 3), [2]), "axis 2 is out of range"),
    (case("ARG_MAX", f32(2, 0), 1), "no elements"),
    (case("TOPK_V2", f32(3), 4), "cannot pick 4 of 3"),
    (case("RESHAPE", f32(2, 3), [4, -1]), "cannot be reshaped"),
    (case("RESHAPE", f32(2, 3), [-1, -1]), "cannot be reshaped"),
    (case("SQUEEZE", f32(2, 1), squeeze_dims=(0,)), "must have size 1"),
    (case("TRANSPOSE", f32(2, 3), [0, 0]), "repeats an axis"),
    (case("TILE", f32(2, 3), [2**20, 2**20]), "past the limit"),
    (case("CONCATENATION", f32(2, 3), f32(2, 4)), r"must be \[2, 3\]"),
    (case("SPLIT", 0, f32(5), num_splits=2), "does not split evenly"),
    (case("SPLIT_V", f32(5), [2, 4], 0), "does not split into"),
    (case("PAD", f32(2), [[-1, 1]]), "must not be negative"),
    (case("MIRROR_PAD", f32(2), [[2, 0]]), "cannot mirror"),
    (case("SLICE", f32(4), [3], [2]), "outside shape"),
    (case("STRIDED_SLICE", f32(4), [0], [4], [0]), "cannot step"),
    (case("STRIDED_SLICE", f32(4), [4], [5], [1], shrink_axis_mask=1), "out of bounds"),
    (case("SPACE_TO_DEPTH", f32(1, 3, 4, 1)), "does not divide"),
    (case("GATHER", f32(4), [4]), "index 4 is out of range"),
    (case("SELECT", boolean(3), f32(2, 3), f32(2, 3)), r"must be \[2, 3\]"),
    (case("SEGMENT_SUM", f32(2), [1, 0]), "must be sorted"),
    (case("RANGE", 0, 5, -1), "do not lead"),
    (case("BUCKETIZE", f32(2), boundaries=(1.0, 0.0)), "not sorted"),
]

FAILING = [
    *(case("GATHER", f32(4, 3), given([1, bad])) for bad in (-1, 4, 2**31 - 1)),
    *(case("GATHER", f32(4, 3), i64(values=[bad])) for bad in (HUGE, -HUGE)),
    *(case("GATHER_ND", f32(4, 3), given([bad])) for bad in ([0, 3], [1, -1], [2**30, 0])),
    case("GATHER_ND", f32(4, 3), i64(values=[[HUGE, 0]])),
    case("EMBEDDING_LOOKUP", given([4]), const(i8(4, 3))),
    *(case("SLICE", f32(4, 3), given(bad), [2, 3]) for bad in ([3, 0], [-1, 0], [0, 1])),
    case("SLICE", f32(4), given([2**31 - 1]), [2]),
    case("STRIDED_SLICE", f32(4), given([-5]), given([0]), [1], shrink_axis_mask=1),
    *(case("REVERSE_SEQUENCE", f32(1, 3), given([bad])) for bad in (-1, 4)),
    *(case("SCATTER_ND", given([bad]), f32(1), [4, 3]) for bad in ([0, 3], [-1, 0])),
    case("SPARSE_TO_DENSE", given([4]), [4], f32(1), 0.0),
    case("UNSORTED_SEGMENT_SUM", f32(2), given([0, 2]), 2),
    *(case(name, i32(3), given([1, 0, 2])) for name in ("DIV", "FLOOR_DIV", "FLOOR_MOD")),
    case("DIV", u8(2), u8(values=[1, 128])),
    case("POW", i32(2), given([2, -1])),
    case("BROADCAST_ARGS", given([2]), given([3])),
]

LOWEST = -(2**31)
KNOWN = [
    (case("DIV", given([LOWEST]), given([-1])), [LOWEST]),
    (case("FLOOR_MOD", given([LOWEST]), given([-1])), [0]),
    (case("DIV", i8(values=[-1, 0]), i8(values=[127]), out=i8(scale=0.1)), [0, 0]),
    (case("CAST", given([-1e30, 1e30, np.nan]), out=i32()), [LOWEST, 2**31 - 1, 2**31 - 1]),
    (case("SOFTMAX", given([0.0, 0.0, 900.0]), beta=-1.0), [0.5, 0.5, 0]),
    (case("RSQRT", i8(values=[-5, 0])), [127, 127]),
    (case("SQUARE", i8(values=[-4, 3], scale=0.5), out=i8(scale=0.25, zero=-128)), [-112, -119]),
    (case("CONCATENATION", i8(values=[1]), i8(values=[3], scale=0.1)), [1, 6]),
    (case("CONCATENATION", given([-1.0]), given([7.0]), activation="relu6"), [0, 6]),
    (
        case("NON_MAX_SUPPRESSION_V4", f32(values=[[1, 1, 1, 2]] * 2), [0.1, 0.2], 3, 0.5, 0.0),
        [1, 0, 0],
    ),
]


def names(rows):
    return [row[0].name for row in rows]


def run(row, backend):
    return armrun.Network(row.model(), backend=backend).run(*row.inputs())


@pytest.mark.parametrize(("row", "message"), REFUSED, ids=names(REFUSED))
def test_a_bad_layer_is_refused_with_the_cause(row, message):
    with pytest.raises(armrun.Error, match=message):
        row.model()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("row", FAILING, ids=lambda row: row.name)
def test_bad_data_fails_the_run(row, backend):
    network = armrun.Network(row.model(), backend=backend)
    with pytest.raises(armrun.Error, match=row.operator):
        network.run(*row.inputs())


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("row", "expected"), KNOWN, ids=names(KNOWN))
def test_known_values(row, expected, backend):
    assert run(row, backend)[0].tolist() == expected


def test_every_operator_has_cases():
    graphs = [graph for row in all_cases() for graph in row.model().graphs]
    assert {layer.operator.name for graph in graphs for layer in graph.layers} == set(OPERATORS)


@pytest.mark.parametrize(
    ("row", "change", "exact", "passes"),
    [
        (case("ADD", i8(9), i8(9)), 1, False, True),
        (case("ADD", i8(9), i8(9)), 1, True, False),
        (case("ADD", i8(9), i8(9)), 2, False, False),
        (case("PAD", i8(9), [[1, 1]]), 1, False, False),
        (case("ADD", i32(9), i32(9)), 1, False, False),
        (case("ADD", i8(9, scale=None), i8(9, scale=None)), 1, False, False),
        (case("ADD", f32(9), f32(9)), 1e-6, True, True),
        (case("ADD", f32(9), f32(9)), 1e-3, False, False),
        (case("ADD", f32(9), f32(9)), np.nan, False, False),
    ],
)
def test_a_case_notices_wrong_outputs(row, change, exact, passes):
    (expected,) = run(row, "ref")
    changed = expected.copy()
    changed[expected.argmin()] += change
    assert (row.mismatch([changed], [expected], exact) is None) == passes
    assert row.mismatch([expected[1:]], [expected], exact)
