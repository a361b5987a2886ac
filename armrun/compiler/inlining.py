"""Joins lookups, maps and copies, so that the elements between them are never stored."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from armrun.compiler.dataflow import Flow, relocate
from armrun.graph import DType, Shape
from armrun.ir import primitives as p
from armrun.ir.values import COMPARISONS, LANES, UINT8, Expression, Scalar, Value, View

# Past these a map's operands no longer stay in registers, or in the first-level cache.
MAX_VIEWS = 8
MAX_INSTRUCTIONS = 48

IDENTITY = bytes(range(256))


def join_lookups(flow: Flow) -> None:
    """Composes tables, makes a copy of an identity, and folds a flip into the map before it."""
    for at, step in flow:
        if isinstance(step, p.Blend):
            _tabulate(flow, at, step)
        if not isinstance(step := flow.steps[at], p.Lookup):
            continue
        source = flow.producer(step.input.buffer, at)
        is_sole = flow.sole_producer(step.input.buffer, at) is not None
        head = None if source is None else flow.steps[source]
        if source is not None and isinstance(head, p.Lookup) and head.table.itemsize == 1:
            view = relocate(step.input.on(step.input.buffer, head.input.dtype), head.input)
            table = step.table[head.table.view(UINT8)]
            if view and is_sole:
                main = at if _is_flip(head) else source
                flow.join(source, at, p.Lookup(input=view, table=table, output=step.output), main)
            elif view:
                flow.put(at, replace(step, input=view, table=table))
        elif source is not None and isinstance(head, p.Map) and is_sole and _is_flip(step):
            output = step.output.reshaped(head.output.shape) if step.input.is_whole else None
            if output and head.output.dtype.itemsize == 1:
                flow.join(source, at, p.Map(value=head.value ^ 0x80, output=output), source)
        step = flow.steps[at]
        if isinstance(step, p.Lookup) and step.table.tobytes() == IDENTITY:
            view = step.input.on(step.input.buffer, step.output.dtype)
            copy = p.Copy(input=view, output=step.output, layer=step.layer, merged=step.merged)
            flow.put(at, copy)


def _tabulate(flow: Flow, at: int, step: p.Blend) -> None:
    """A byte that meets a table of itself, as in a quantized SiLU, is one table."""
    for own, other in (step.a, step.b), (step.b, step.a):
        source = flow.sole_producer(other.buffer, at)
        head = None if source is None else flow.steps[source]
        if source is None or not isinstance(head, p.Lookup) or not other.is_whole:
            continue
        if vars(head.input) == vars(own) and own.size == step.output.size:
            pair = np.arange(256, dtype=UINT8).view(own.dtype), head.table.view(own.dtype)
            table = step.mix.of(*(pair if own is step.a else pair[::-1]))
            return flow.join(source, at, p.Lookup(input=own, table=table, output=step.output), at)


def _is_flip(step: p.Lookup) -> bool:
    return step.table.tobytes() == p.FLIP.tobytes()


def inline_maps(flow: Flow, at: int) -> None:
    """Moves into a map or a copy those maps and copies that it alone reads."""
    if not isinstance(step := flow.steps[at], p.Map | p.Copy):
        return
    for buffer in dict.fromkeys(view.buffer for view in flow.reads[at] if view is not step.shift):
        source = flow.sole_producer(buffer, at)
        if source is None:
            continue
        head, tail = flow.steps[source], flow.steps[at]
        assert isinstance(tail, p.Map | p.Copy)
        if isinstance(head, p.Map | p.Copy) and (joined := _join(head, tail)):
            joined.shift = tail.shift
            computes = isinstance(head, p.Map) and isinstance(tail, p.Copy)
            flow.join(source, at, joined, main=source if computes else at)


def _value(step: p.Map | p.Copy) -> Value:
    return step.value if isinstance(step, p.Map) else step.input


def _join(head: p.Map | p.Copy, tail: p.Map | p.Copy) -> p.Map | p.Copy | None:
    value, output = _inlined(head, _value(tail), tail.output.shape), tail.output
    if value is None and head.output.size == output.size:
        # A reshape lies between them. The reader may still be able to run in the writer's shape.
        shape = head.output.shape
        value = _rebuilt(_value(tail), output.shape, lambda view: view.reshaped(shape))
        reshaped = output.reshaped(shape)
        if value is None or reshaped is None:
            return None
        value, output = _inlined(head, value, shape), reshaped
    if value is None:
        return None
    if isinstance(value, View) and isinstance(tail, p.Copy) and isinstance(head, p.Copy):
        return p.Copy(input=value, output=output)
    shared = _rebuilt(value, output.shape, lambda view: view)
    assert shared is not None
    kinds = [type(node) for node in shared.nodes()]
    if kinds.count(View) > MAX_VIEWS or kinds.count(Expression) > MAX_INSTRUCTIONS:
        return None
    return p.Map(value=shared, output=output)


def _inlined(head: p.Map | p.Copy, value: Value, shape: Shape) -> Value | None:
    """`value`, over `shape`, computing what it read from the head's output."""
    budget = head.output.size  # no element may be computed more often than it was

    def read(view: View) -> Value | None:
        nonlocal budget
        if view.buffer is not head.output.buffer:
            return view
        if isinstance(head, p.Copy):
            return relocate(view, head.input)
        budget -= view.size
        if budget < 0 or view.dtype != head.output.dtype:
            return None
        inner = _rebuilt(
            head.value, head.output.shape, lambda x: relocate(view.on(view.buffer, x.dtype), x)
        )
        return inner and _as_stored(inner, view.dtype)

    return _rebuilt(value, shape, read)


def _rebuilt(value: Value, shape: Shape, change: Callable[[View], Value | None]) -> Value | None:
    """The value over `change(view)`, asked once for each distinct view broadcast to `shape`."""
    new: dict[object, Value] = {}
    for node in value.nodes():
        if isinstance(node, Expression):
            operands = tuple(new[operand] for operand in node.operands)
            size = max((operand.shape for operand in operands), key=len)
            new[node] = Expression(node.name, operands, size, node.dtype, node.table)
        elif isinstance(node, Scalar):
            new[node] = Scalar(node.value, node.dtype)
        elif isinstance(node, View):
            view = node.broadcast_to(shape)
            strides = tuple(stride for size, stride in zip(shape, view.strides) if size != 1)
            key = (view.buffer, view.dtype, view.offset, view.walk, strides)
            if key not in new:
                if (changed := change(view)) is None:
                    return None
                new[key] = changed
            new[node] = new[key]
    return new[value]


def _as_stored(value: Value, dtype: DType) -> Value | None:
    """The value after a store as `dtype` and a load."""
    if dtype == LANES[dtype]:
        return value
    if dtype.kind == "f":
        return None
    (low, high), (least, most) = _bounds(value), _limits(dtype)
    if least <= low and high <= most:
        return value
    if dtype.kind == "b":
        return None
    unused = 32 - 8 * dtype.itemsize
    return value & most if dtype.kind == "u" else (value << unused) >> unused


def _limits(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _bounds(value: Value, depth: int = 3) -> tuple[float, float]:
    """Numbers that an integer value lies between, as far as its last instructions tell."""
    if isinstance(value, Scalar):
        return value.value, value.value
    least, most = _limits(value.dtype)
    if not isinstance(value, Expression) or not depth:
        return least, most
    if value.name in COMPARISONS:
        return 0, 1
    if value.name not in ("clamp", "add", "and", "or", "xor"):
        return least, most
    lows, highs = zip(*(_bounds(operand, depth - 1) for operand in value.operands))
    if value.name == "clamp":
        return min(lows[1:]), max(highs[1:])
    if value.name == "add":
        low, high = sum(lows), sum(highs)
        return (low, high) if least <= low <= high <= most else (least, most)
    return (0, 1) if min(lows) >= 0 and max(highs) <= 1 else (least, most)
