"""Branches, loops and recurrent layers. A subgraph arrives as a function of values."""

from functools import partial
from typing import Any

import numpy as np

from armrun.errors import DataDependent, Error, require
from armrun.formats.onnx.tracing import Value, choose, constant, op, traced
from armrun.formats.onnx.windows import dense
from armrun.graph import placeholder
from armrun.ops.base import results
from armrun.ops.flow.control import close
from armrun.ops.tensor.scattering import SetRow


def _check_alike(some: Any, others: Any) -> None:
    if [(x.shape, x.dtype) for x in some] != [(x.shape, x.dtype) for x in others]:
        raise DataDependent("its shapes depend on how often, or whether, its subgraph runs")


def _if(condition: Value, *, then_branch: Any, else_branch: Any) -> list[Value]:
    if condition.is_constant:
        return then_branch() if condition.data.item() else else_branch()
    try:
        then, otherwise = traced(then_branch), traced(else_branch)
    except Error as error:  # the other branch may be the one for these shapes
        raise DataDependent(str(error)) from None
    _check_alike(then.outputs, otherwise.outputs)
    captured = map(Value, close([then, otherwise], []))
    return op("IF", condition, *captured, then=then, otherwise=otherwise)


def _repeat(step: Any, states: Any, count: Value, is_tested: bool = False) -> list[Value]:
    """A WHILE. step(turn, *states) gives the next states, and then rows, which are stacked.

    With `is_tested`, it also ends once the first state is false.
    """
    first = [constant(0, np.int64), *states]
    carried = [Value(placeholder(each.tensor)) for each in first]

    def turn() -> list[Value]:
        given = step(*carried)
        _check_alike(given[: len(states)], states)
        new = [carried[0] + 1, *given[: len(states)]]
        for row in given[len(states) :]:
            first.append(constant(0, row.dtype).broadcast(count.data.item(), *row.shape))
            carried.append(Value(placeholder(first[-1].tensor)))
            new.append(op(SetRow, carried[-1], carried[0], row.reshape(1, *row.shape)))
        return new

    body = traced(turn)
    test = traced(lambda: [(carried[0] < count) & carried[1] if is_tested else carried[0] < count])
    captured = map(Value, close([test, body], [each.tensor for each in carried]))
    return results(op("WHILE", *first, *captured, condition=test, body=body))[1:]


def _loop(count: Any, going: Any, *states: Value, body: Any) -> list[Value]:
    def step(turn: Value, _: Value, *values: Value) -> list[Value]:
        flag, *given = body(turn, constant(True), *values)
        if given[len(states) :] and not (count and flag.data and first.data):
            raise DataDependent("the length of its outputs depends on data")
        return [flag.reshape(), *given]

    first, most = (going or constant(True)).reshape(), count or constant(2**62, np.int64)
    return _repeat(step, [first, *states], most.reshape(), is_tested=True)[1:]


def _scan(*values: Value, body: Any, num_scan_inputs: int, **options: Any) -> list[Value]:
    def walks(xs: Any, side: str) -> Any:
        keys = f"scan_{side}_axes", f"scan_{side}_directions"
        for x, axis, back in zip(xs, *(options.get(k, [0] * len(xs)) for k in keys), strict=True):
            yield x, axis, {0: slice(None, None, -1 if back else 1)}

    states, inputs = values[:-num_scan_inputs], values[-num_scan_inputs:]
    rows = [x.moveaxis(axis, 0).cut(order) for x, axis, order in walks(inputs, "input")]
    count = constant(rows[0].shape[0], np.int64)
    given = _repeat(lambda turn, *old: body(*old, *(x.take(turn) for x in rows)), states, count)
    stacks = walks(given[len(states) :], "output")
    return given[: len(states)] + [y.cut(order).moveaxis(0, axis) for y, axis, order in stacks]


def _lstm(x: Value, r: Value, bias: Any, peepholes: Any, functions: Any, h: Value, c: Value) -> Any:
    (f, g, last), (i, o, forget, new) = functions, (x + dense(h, r, bias)).split(4)
    if peepholes:
        into, out, keep = peepholes.split(3)
        i, forget = i + into * c, forget + keep * c
    c = f(forget) * c + f(i) * g(new)
    return [f(o + out * c if peepholes else o) * last(c), c]


def _gru(x: Value, r: Value, bias: Any, is_linear: int, functions: Any, h: Value) -> Any:
    (f, g), (update, reset, new) = functions, x.split(3)
    pairs = list(zip(r.split(3, 0), bias.split(3) if bias else [None] * 3))
    own = dense(h, r, bias).split(3) if is_linear else [dense(h, *pair) for pair in pairs[:2]]
    update, reset = f(update + own[0]), f(reset + own[1])
    new = g(new + (reset * own[2] if is_linear else dense(reset * h, *pairs[2])))
    return [new + update * (h - new)]


def _recurrent(
    cell: Any, usual: str, x: Value, w: Value, r: Value, *more: Any, **options: Any
) -> Any:
    """The inputs' products are one GEMM, before the loop."""
    (bias, lengths, *starts, peepholes), layout = (*more, *[None] * 5)[:5], options.get("layout", 0)
    orders = choose(options["direction"], forward=[1], reverse=[-1], bidirectional=[1, -1])
    require(options.get("hidden_size", r.shape[2]) == r.shape[2], "its hidden_size is wrong")
    names, each = options.get("activations", usual.split() * 2), len(usual.split())
    chosen = (choose(name, Sigmoid="LOGISTIC", Tanh="TANH", Relu="RELU") for name in names)
    functions = [partial(op, name) for name in chosen]
    x = x.moveaxis(layout, 0)
    zeros = constant(0, x.dtype).broadcast(len(orders), x.shape[1], r.shape[2])
    firsts = [h.moveaxis(layout, 0) if h else zeros for h in starts[: 1 + (cell is _lstm)]]

    def run(at: Any, order: int) -> list[Value]:
        first, second = bias.take(at).split(2) if bias else (None, None)
        extra = peepholes.take(at) if peepholes else options.get("linear_before_reset")
        products, own = dense(x, w.take(at), first), functions[at * each :][:each]

        def step(turn: Value, *old: Value) -> list[Value]:
            time = turn if order > 0 else x.shape[0] - 1 - turn
            new = cell(products.take(time), r.take(at), second, extra, own, *old)
            is_on = lengths and lengths.along(0, 2) > time.cast(np.int32)
            return [*map(is_on.select, [*new, new[0]], [*old, 0])] if is_on else [*new, new[0]]

        *last, y = _repeat(step, [h.take(at) for h in firsts], constant(x.shape[0], np.int64))
        return [y.cut({0: slice(None, None, order)}), *last]

    y, *last = zip(*(run(np.int32(at), order) for at, order in enumerate(orders)))
    sequence = op("PACK", *y, axis=1).moveaxis(2, 0 if layout else 2)
    return [sequence, *(op("PACK", *states, axis=layout) for states in last)]


TABLE: dict[str, Any] = {
    "GRU": partial(_recurrent, _gru, "Sigmoid Tanh"),
    "If": _if,
    "LSTM": partial(_recurrent, _lstm, "Sigmoid Tanh Tanh"),
    "Loop": _loop,
    "RNN": partial(_recurrent, lambda x, r, b, _, f, h: [f[0](x + dense(h, r, b))], "Tanh"),
    "Scan": _scan,
}
