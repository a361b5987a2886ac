"""Small models that every backend must get right. Each family's module lists them in CASES.

case("SOFTMAX", f32(2, 17), beta=0.5)
case("ADD", i8(3, 5, scale=0.1), const(i8(5)), out=i8(scale=0.2, zero=-3))
case("PAD", f32(2, 3), [[0, 1], [2, 0]])     # a list or a number is a constant, None is absent
graph_case("ADD", "twice", lambda g: g.layer("ADD", g.layer("ADD", f32(4), 1.0), 2.0))
"""

import importlib
import pkgutil
from collections import Counter
from dataclasses import replace

from .operands import Operand, boolean, c64, const, f16, f32, given, i8, i16, i32, i64, narrow, u8
from .sketch import Case, Sketch, case, graph_case, variable


def all_cases() -> list[Case]:
    """Every family's cases, each under a name of its own."""
    cases, seen = [], Counter[str]()
    for module in pkgutil.iter_modules(__path__):
        for each in getattr(importlib.import_module(f"{__name__}.{module.name}"), "CASES", ()):
            seen[each.name] += 1
            count = seen[each.name]
            cases.append(each if count == 1 else replace(each, name=f"{each.name} #{count}"))
    return cases
