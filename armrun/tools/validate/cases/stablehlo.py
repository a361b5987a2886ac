"""StableHLO's operators, and the builtins that share their meaning."""

from dataclasses import replace
from typing import Any

import numpy as np

from armrun.graph import Tensor

from . import Operand, boolean, const, f16, f32, given, i8, i32, i64, u8
from .control import subgraph
from .sketch import Case, Sketch, case, graph_case


def whole(dtype: str, *shape: int) -> Operand:
    """Integers from the type's whole range, as far as int64 holds it."""
    limits = np.iinfo(dtype)
    return Operand(np.dtype(dtype), shape, limits.min, min(limits.max, 2**63 - 1))


def bodied(name: str, body: str | None, x: Operand, *others: Any, **options: Any) -> Case:
    """A layer whose body is one operator, or empty."""

    def draw(g: Sketch) -> Any:
        scalar = Tensor("", (), x.dtype, x.quantization)
        graph = subgraph(g, [scalar] * 2, lambda h, a, b: h.layer(body, a, b) if body else b)
        return g.layer(name, x, *others, body=graph, **options)

    return graph_case(name, f"{body or 'set'} {x} {others[0]}", draw)


def scatter(body: str | None, *operands: Any, axes: Any = ((1,), (0,), (0,), 1)) -> Case:
    keys = "update_window_dims inserted_window_dims scatter_dims_to_operand_dims index_vector_dim"
    return bodied("STABLEHLO_SCATTER", body, *operands, **dict(zip(keys.split(), axes)))


def gather(x: Operand, indices: Any, *axes: Any) -> Case:
    keys = "offset_dims collapsed_slice_dims start_index_map index_vector_dim slice_sizes"
    return case("STABLEHLO_GATHER", x, indices, **dict(zip(keys.split(), axes)))


def window(body: str, x: Operand, initial: Any, *geometry: Any) -> Case:
    keys = "window_dimensions window_strides base_dilations window_dilations padding"
    first = const(np.array(initial, x.dtype))
    return bodied("STABLEHLO_REDUCE_WINDOW", body, x, first, **dict(zip(keys.split(), geometry)))


def plain_window(function: str, x: Operand, initial: Any) -> Case:
    geometry = np.array([[2, 3], [2, 1], [1, 2]], np.int64)
    first = given(np.array(initial, x.dtype))
    return case("REDUCE_WINDOW", x, first, *geometry, function=function)


def pad(x: Operand, value: Any, *paddings: Any) -> Case:
    keys = "edge_padding_low", "edge_padding_high", "interior_padding"
    return case("STABLEHLO_PAD", x, value, **dict(zip(keys, paddings)))


ARITHMETIC = [f"STABLEHLO_{name}" for name in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM")]
INTEGERS = [whole(name, 19) for name in ("int8", "uint8", "int16", "int32", "uint32", "int64")]
INTEGERS += [boolean(19)]
LARGE = np.array([2**63 + 5, 7, 2**64 - 1], np.uint64)
ROWS = given([[4], [0], [4], [-1], [6]])
PLACES = i32(4, 2, 3, low=-1, high=6)
SPREAD = (1, 3, 2), (1, 2, 1), (1, 1, 2), (1, 1, 3), (0, 0, 1, 2, -1, 2)

CASES = [
    *(case(name, x, x) for name in ARITHMETIC for x in (f32(2, 17), f16(19), *INTEGERS)),
    *(case("STABLEHLO_AND", x, x) for x in INTEGERS),
    *(case(name, given(LARGE), given(LARGE[::-1].copy())) for name in ARITHMETIC),
    *(case(name, given([np.nan, 1, np.inf]), given([1, np.nan, -np.inf])) for name in ARITHMETIC),
    *(
        case("STABLEHLO_SHIFT_LEFT", x, replace(x, low=0, high=8 * x.dtype.itemsize - 1))
        for x in (whole(name, 19) for name in ("int8", "int16", "int32"))
    ),
    pad(f32(3, 17), 0.5, (1, 0), (2, 3), (0, 0)),
    pad(f32(4, 5, 3), f32(), (-1, 2, -3), (1, -4, 0), (1, 2, 3)),
    pad(i8(5, 9), const(i8()), (-2, 1), (-1, 0), (0, 1)),
    pad(i64(3), i64(), (-4,), (6,), (0,)),
    case("BUILTIN_DILATE", f32(3, 17), [2, 3], 0.5),
    case("BUILTIN_DILATE", u8(3, 1, 4), given([1, 4, 2]), u8()),
    case("BUILTIN_DILATE", i64(5), [1], i64()),
    *(window(name, f32(2, 7, 9), 0.5, *SPREAD) for name in ARITHMETIC),
    window("ADD", i32(19), 0, (19,), (1,), (1,), (1,), (18, 0)),
    window("MAXIMUM", i8(1, 6, 6, 17), -128, (1, 2, 2, 1), (1, 2, 2, 1)),
    window("STABLEHLO_MULTIPLY", whole("uint8", 9), 3, (2,)),
    window("LOGICAL_OR", boolean(5, 9), False, (2, 1)),
    window("STABLEHLO_AND", boolean(5, 9), True, (1, 2)),
    window("STABLEHLO_ADD", f32(2, 3), 0, (3, 1)),
    *(plain_window(name, f32(5, 21), 0.25) for name in ("sum", "product", "min", "max")),
    plain_window("sum", i64(5, 9), 7),
    plain_window("all", boolean(5, 21), True),
    plain_window("any", boolean(5, 21), False),
    gather(f32(6, 17), ROWS, (1,), (0,), (0,), 1, (1, 17)),
    gather(i8(6, 17), i64(values=[[2**40], [3], [-(2**40)]]), (0,), (1,), (1,), 1, (6, 1)),
    gather(f32(5, 6, 3), PLACES, (1, 3), (0,), (1, 0), 1, (1, 2, 2)),
    # LiteRT aborts if the axis of the index vectors is left out.
    replace(gather(f32(6, 3), given([4, 0]), (1,), (0,), (0,), 1, (1, 3)), oracle=None),
    gather(i64(5, 6), given([3, 1]), (0, 1), (), (0, 1), 0, (3, 4)),
    gather(f32(5, 6), i32(7, 2, low=0, high=4), (), (0, 1), (0, 1), 1, (1, 1)),
    *(scatter(name, f32(6, 17), ROWS, f32(5, 17)) for name in (None, *ARITHMETIC)),
    *(scatter(ARITHMETIC[0], x(6, 17), ROWS, x(5, 17)) for x in (i8, i64, boolean)),
    scatter(None, u8(3, 6), i64(values=[2**32, 5, 1]), u8(3, 3), axes=((0,), (1,), (1,), 1)),
    scatter(None, f32(6), given([[2], [0], [1]]), f32(3, 3), axes=((0,), (), (0,), 1)),
    scatter(None, f32(5, 6), given([3, -1]), f32(3, 4), axes=((0, 1), (), (0, 1), 0)),
    scatter(ARITHMETIC[0], f32(5, 6, 3), PLACES, f32(4, 2, 3, 2), axes=((1, 3), (0,), (1, 0), 1)),
]
