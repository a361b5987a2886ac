"""Random numbers, hashes and tables."""

from typing import Any

import numpy as np

from . import Operand, Sketch, case, const, f32, given, graph_case, i8, i32, i64
from .control import loop


def bits(algorithm: str, state: list[int], dtype: str, *shape: int) -> Any:
    first = given(np.array(state, np.uint64))
    out = [first, Operand(np.dtype(dtype), shape)]
    title = f"{algorithm} {out[1]}"
    return case("STABLEHLO_RNG_BIT_GENERATOR", first, title=title, out=out, algorithm=algorithm)


def add_noise(g: Sketch, i: object, x: object) -> list[Any]:
    return [g.layer("ADD", x, g.layer("RANDOM_UNIFORM", [5], seed=3))]


DRAWS = ([3, 7], 7, 11), (given([2, 16]), 0, 1), ([5], 2**40 - 3, 2**62 + 2**31)
STATE = [2**63 + 12345, 2**32 - 2]  # the counter carries into its second word
LOGITS = given([[0.5, -np.inf, 1.0, np.nan, np.inf], [-np.inf] * 5])
POINTS = given([[0, 0, 0], [0, 0, 2], [0, 1, 1], [2, 1, 0], [2, 1, 3]])
SPARSE = given([1, 3, 0, 1, 1]), POINTS, [3, 2, 4], f32(5, low=0.5)

CASES = [
    *(
        case(name, shape, seed=seed, seed2=seed2)
        for name in ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
        for shape, seed, seed2 in DRAWS
    ),
    graph_case("RANDOM_UNIFORM", "in a loop", lambda g: loop(g, 3, add_noise, f32(5))),
    case("MULTINOMIAL", f32(3, 17), 5, seed=7, seed2=11, out=i64()),
    case("MULTINOMIAL", LOGITS, given(9), seed=1, out=i32()),
    case("MULTINOMIAL", f32(2, 1000, low=-9, high=9), 64, seed=2, out=i64()),
    bits("default", STATE, "uint32", 3, 7),
    bits("philox", [*STATE, 2**64 - 3], "int64", 9),
    bits("threefry", STATE, "int32", 19),
    bits("threefry", STATE, "uint64", 2, 3),
    case("HASHTABLE_LOOKUP", given([7, -9, 3, 12, 40, -2]), [-2, 3, 5, 7, 12], f32(5, 17)),
    case("HASHTABLE_LOOKUP", given([1, 2]), given([2]), i8(1)),
    *(
        case("EMBEDDING_LOOKUP_SPARSE", *SPARSE, const(f32(4, 2, 9)), combiner=name)
        for name in ("sum", "mean", "sqrtn")
    ),
    *(case("LSH_PROJECTION", const(f32(4, 8)), i8(5, n)) for n in (1, 4, 12, 13, 28, 29, 60)),
    case("LSH_PROJECTION", const(f32(3, 5)), i32(7, 2), f32(7), form="sparse"),
    case("LSH_PROJECTION", f32(1, 32), f32(7), form="sparse"),
]
