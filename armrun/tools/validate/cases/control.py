"""Control flow, composites and resource variables."""

from collections.abc import Callable
from functools import partial
from typing import Any

from armrun.graph import Graph, Tensor

from . import Operand, Sketch, const, f32, given, graph_case, i8, i32

Draw = Callable[..., Any]  # takes a sketch and a subgraph's inputs, and returns its outputs


def subgraph(g: Sketch, like: list[Tensor], draw: Draw) -> Graph:
    described = [Operand(t.dtype, t.shape, quantization=t.quantization) for t in like]
    return g.subgraph(lambda inner: draw(inner, *map(inner.tensor, described)))


def loop(g: Sketch, turns: Any, body: Draw, *values: Any) -> list[Tensor]:
    """values = body(g, i, *values) for i in range(turns)."""
    inputs = [g.tensor(value) for value in (0, turns, *values)]

    def turn(inner: Sketch, i: Tensor, count: Tensor, *carried: Tensor) -> list[Tensor]:
        return [inner.layer("ADD", i, 1), count, *body(inner, i, *carried)]

    condition = subgraph(g, inputs, lambda inner, i, count, *_: inner.layer("LESS", i, count))
    return g.layer("WHILE", *inputs, condition=condition, body=subgraph(g, inputs, turn))[2:]


def choice(g: Sketch, flag: Any, then: Draw, otherwise: Draw, *values: Any) -> Any:
    inputs = [g.tensor(value) for value in values]
    first, second = subgraph(g, inputs, then), subgraph(g, inputs, otherwise)
    return g.layer("IF", flag, *inputs, then=first, otherwise=second)


def switch(g: Sketch, index: Any, *branches: Draw) -> Any:
    x = g.tensor(f32(19))
    graphs = tuple(subgraph(g, [x], branch) for branch in branches)
    return g.layer("STABLEHLO_CASE", index, x, branches=graphs)


def composite(g: Sketch, draw: Draw, *values: Any) -> Any:
    inputs = [g.tensor(value) for value in values]
    graph = subgraph(g, inputs, draw)
    outputs = [Operand(t.dtype, (), quantization=t.quantization) for t in graph.outputs]
    return g.layer("STABLEHLO_COMPOSITE", *inputs, out=outputs, composite="f", decomposition=graph)


def halve(g: Sketch, x: Tensor) -> Tensor:
    return g.layer("MUL", x, 0.5)


def negate(g: Sketch, x: Tensor) -> Tensor:
    return g.layer("NEG", x)


def recur(g: Sketch, i: Tensor, state: Tensor, steps: Tensor) -> list[Tensor]:
    mixed = g.layer("FULLY_CONNECTED", state, const(f32(17, 17, low=-0.3, high=0.3)), None)
    return [g.layer("TANH", g.layer("ADD", mixed, g.layer("GATHER", steps, i))), steps]


def at_counter(g: Sketch, name: str, *inputs: Any, shape: tuple[int, ...]) -> Tensor:
    """A layer whose shape follows the counter, so that it cannot be inferred here."""
    result = g.layer(name, inputs[0], *([0] * len(shape), list(shape)))
    g.graph.layers[-1].inputs = [g.tensor(each) for each in inputs]
    result.shape_signature = (-1, *shape[1:])
    return result


def store_row(g: Sketch, i: Tensor, rows: Tensor, row: Tensor) -> list[Tensor]:
    """As Keras writes a step of a sequence."""
    following = g.layer("ADD", i, 1)
    size = g.layer("CONCATENATION", g.layer("RESHAPE", i, [1]), [-1])
    begin = g.layer("CONCATENATION", g.layer("RESHAPE", following, [1]), [0])
    count, width = rows.shape
    before = at_counter(g, "SLICE", rows, [0, 0], size, shape=(1, width))
    after = at_counter(g, "SLICE", rows, begin, [-1, -1], shape=(count - 2, width))
    return [g.layer("CONCATENATION", before, row, after), halve(g, row)]


def grow(g: Sketch, i: Tensor, x: Tensor) -> list[Tensor]:
    return [g.layer("CONCATENATION", x, halve(g, x))]


def nest(g: Sketch, i: Tensor, x: Tensor) -> list[Tensor]:
    inner = loop(g, i, lambda inner, _, y: [inner.layer("ADD", y, 1.0)], x)
    return [choice(g, g.layer("LESS", i, 2), halve, negate, *inner)]


def handle(g: Sketch, name: str = "total") -> Tensor:
    return g.layer("VAR_HANDLE", shared_name=name)


def accumulate(g: Sketch, first: Operand, turns: int = 0) -> list[Tensor]:
    """Adds an input to a variable, once or in a loop. Gives the values before and after."""

    def add(inner: Sketch, _: object, x: Tensor) -> list[Tensor]:
        old = inner.layer("READ_VARIABLE", handle(inner), out=first)
        inner.layer("ASSIGN_VARIABLE", handle(inner), inner.layer("ADD", old, x))
        return [x]

    init = g.subgraph(lambda inner: inner.layer("ASSIGN_VARIABLE", handle(inner), const(first)))
    g.layer("CALL_ONCE", init=init)
    before, x = g.layer("READ_VARIABLE", handle(g), out=first), g.tensor(first)
    if turns:
        loop(g, turns, add, x)
    else:
        add(g, None, x)
    return [before, g.layer("READ_VARIABLE", handle(g), out=first)]


def _row(name: str, draw: Draw, title: str, *values: Any) -> Any:
    return graph_case(name, title, lambda g: draw(g, *values))


_while, _if = partial(_row, "WHILE", loop), partial(_row, "IF", choice)
_case = partial(_row, "STABLEHLO_CASE", switch)
_composite = partial(_row, "STABLEHLO_COMPOSITE", composite)


def _double(g: Sketch, x: Tensor) -> Tensor:
    return g.layer("ADD", x, x)


def _join(g: Sketch, x: Tensor) -> Tensor:
    return g.layer("CONCATENATION", x, x)


def _dense(g: Sketch, x: Tensor, weights: Tensor) -> Tensor:
    return g.layer("FULLY_CONNECTED", x, weights, None, out=i8(scale=2.0))


def _nested(g: Sketch, x: Tensor) -> list[Tensor]:
    turned = loop(g, 3, lambda inner, _, y: [composite(inner, halve, y)], x)
    return [composite(g, negate, x), *turned]


def _tiled(g: Sketch, x: Tensor, weights: Tensor, counts: Tensor) -> Tensor:
    """A shape in the middle follows the values of `counts`."""
    tiled = g.layer("TILE", x, [2, 1])
    g.graph.layers[-1].inputs[1] = counts
    return _dense(g, tiled, weights)


CASES = [
    _composite("constant weights", _dense, i8(2, 17), const(i8(5, 17))),
    _composite("shape in data", _tiled, i8(2, 17), const(i8(5, 17)), given([2, 1])),
    _composite("nested", _nested, f32(19)),
    *(_case(f"index {i}", given(i), halve, negate, _double) for i in (0, 1, 2, -1, 3)),
    _case("constant", 1, halve, negate, _double),
    _case("one branch", given(0), halve),
    _case("shapes differ", given(1), halve, _join),
    _while("recurrent", 5, recur, f32(2, 17), f32(5, 2, 17)),
    _while("given turns", given(3), recur, f32(2, 17), f32(5, 2, 17)),
    _while("no turns", given(0), recur, f32(2, 17), f32(5, 2, 17)),
    _while("swap", given(3), lambda g, i, a, b: [b, g.layer("SUB", a, b)], i32(9), i32(9)),
    _while("transpose", 3, lambda g, i, x: [g.layer("TRANSPOSE", x, [1, 0])], f32(5, 5)),
    _while("bytes", 2, lambda g, i, x: [_double(g, x)], i8(33, low=-30, high=30)),
    _while("rows", given(4), store_row, f32(5, 3), f32(1, 3)),
    _while("growing, unrolled", 3, grow, f32(3)),
    _while("growing by given turns", given(3), grow, f32(3)),
    _while("nested", 4, nest, f32(19)),
    _if("true", given(True), halve, negate, f32(19)),
    _if("false", given(False), halve, negate, f32(19)),
    _if("constant", False, halve, negate, f32(19)),
    _if("bytes", given(False), _double, lambda g, x: x, i8(33)),
    _if("shapes differ", given(False), halve, _join, f32(3)),
    graph_case("CALL_ONCE", "first values", lambda g: accumulate(g, f32(7))[0]),
    graph_case("VAR_HANDLE", "in a loop", lambda g: accumulate(g, f32(2, 9), turns=3)),
    graph_case("READ_VARIABLE", "float32", lambda g: accumulate(g, f32(2, 9))),
    graph_case("ASSIGN_VARIABLE", "int8", lambda g: accumulate(g, i8(33, zero=-5))),
]
