"""Folds the elementwise steps next to a convolution, a sum or a softmax into it."""

import math
from dataclasses import replace

import numpy as np

from armrun.compiler.dataflow import Flow, relocate
from armrun.graph import Array, Shape
from armrun.ir import primitives as p
from armrun.ir.values import FLOAT32, UINT8, Expression, Scalar, Value, View, apply, constant
from armrun.ops.nn.activation import Gelu

UNBOUNDED = (-math.inf, math.inf)
FORMS = {
    "silu": lambda x: x * apply("logistic", x),
    "gelu": Gelu().expression,
    "gelu_tanh": Gelu(approximate=True).expression,
}


def fuse_epilogue(flow: Flow, at: int) -> None:
    """The fused step runs where the later one did, so its residual is ready."""
    step = flow.steps[at]
    is_shifted = isinstance(step, p.Map) and step.shift
    if not isinstance(step, p.Map | p.Blend | p.Lookup) or is_shifted or not step.output.is_dense:
        return
    found = (flow.sole_producer(view.buffer, at) for view in flow.reads[at])
    for source in sorted({source for source in found if source is not None}, reverse=True):
        if fused := _fuse(flow.steps[source], step, flow.reads[at]):
            return flow.join(source, at, fused, main=source)


def _fuse(head: p.Step, tail: p.Map | p.Blend | p.Lookup, reads: list[View]) -> p.Step | None:
    if not isinstance(head, p.Weighted | p.Reduce):
        return None
    old, new = head.output, tail.output
    if old.size != new.size or old.dtype.itemsize != new.dtype.itemsize:
        return None
    for view in reads:
        is_same = view.is_whole and view.dtype.itemsize == old.dtype.itemsize
        if view.buffer is new.buffer or (view.buffer is old.buffer and not is_same):
            return None
    fused: p.Weighted | p.Reduce | None = None
    if isinstance(tail, p.Map) and old.dtype == new.dtype == FLOAT32:
        fused = _after_sum(head, tail) if isinstance(head, p.Reduce) else _after_floats(head, tail)
    elif not isinstance(tail, p.Map) and isinstance(head, p.Weighted) and head.requantization:
        fused = _after_bytes(head, tail)
    # The view keeps the type that the kernel computes in, even if a table then changes it.
    output = View(new.buffer, old.dtype, old.shape, old.strides, new.offset, new.walk)
    return fused and replace(fused, output=output)


def _after_sum(head: p.Reduce, tail: p.Map) -> p.Reduce | None:
    """A mean is a sum times a number."""
    scaled = _scaled_view(tail)
    is_plain_sum = (head.kind, head.scale) == ("sum", 1)
    return replace(head, scale=scaled[1]) if scaled and is_plain_sum else None


def _scaled_view(step: p.Step) -> tuple[View, float] | None:
    """The operands of a map that only multiplies a dense float32 view by a number."""
    if not isinstance(step, p.Map) or step.output.dtype != FLOAT32:
        return None
    match operands_of(step.value, "multiply"):
        case (View() as x, Scalar(value=scale)) if x.dtype == FLOAT32:
            return (x, scale) if x.is_dense and x.size == step.output.size else None
    return None


def fold_softmax_scales(flow: Flow) -> None:
    """Attention scales its scores just before their softmax, which has a factor of its own."""
    for at, step in flow:
        if not isinstance(step, p.Softmax):
            continue
        source = flow.sole_producer(step.input.buffer, at)
        if source is None or not (scaled := _scaled_view(flow.steps[source])):
            continue
        if 0 < scaled[1] <= 1 and (view := relocate(step.input, scaled[0])):
            flow.join(source, at, replace(step, input=view, beta=step.beta * scaled[1]), main=at)


def _after_bytes(head: p.Weighted, tail: p.Blend | p.Lookup) -> p.Weighted | None:
    dtype = head.output.dtype
    if isinstance(tail, p.Lookup):
        table = tail.table if head.table is None else tail.table[head.table.view(UINT8)]
        return replace(head, table=table.view(dtype))
    mix, other = tail.mix, tail.b
    if other.buffer is head.output.buffer:
        mix, other = replace(mix, first=mix.second, second=mix.first), tail.a
    if head.mix or head.table is not None or other.buffer is head.output.buffer:
        return None
    if other.size != head.output.size or other.dtype != dtype:
        return None
    return replace(head, mix=mix, residual=other.reshaped(head.output.shape))


def _after_floats(head: p.Weighted, tail: p.Map) -> p.Weighted | None:
    """Works up the expression, finding for each node the step that would give its value."""
    steps: dict[Value, p.Weighted] = {}
    for node in tail.value.nodes():
        step = None
        if isinstance(node, View) and node.buffer is head.output.buffer:
            step = head if node.dtype == FLOAT32 else None
        elif isinstance(node, Expression) and (known := activation_of(node)) and known[1] in steps:
            step = _activated(steps[known[1]], known[0])
        elif isinstance(node, Expression):
            first, *others = node.operands
            if node.name in ("add", "multiply") and first not in steps:
                first, others = others[0], [first]
            if first in steps and not any(other in steps for other in others):
                step = _extended(steps[first], node.name, others, tail.output.shape)
        if step and (step.last_clamp == UNBOUNDED or not step.has_long_epilogue):
            steps[node] = step
    return steps.get(tail.value)


def _extended(
    step: p.Weighted, name: str, operands: list[Value], shape: Shape
) -> p.Weighted | None:
    """The step with one more instruction applied to its result."""
    is_open = step.residual is None and not step.activation and step.last_clamp == UNBOUNDED
    if name == "hard_swish":
        return _activated(step, name)
    bounds = [x.value for x in operands if isinstance(x, Scalar)]
    if name == "clamp" and len(bounds) == 2:
        old = (step.low, step.high) if is_open else step.last_clamp
        low, high = (min(max(limit, bounds[0]), bounds[1]) for limit in old)
        if is_open:
            return replace(step, low=low, high=high)
        return replace(step, last_clamp=(low, high))
    if len(operands) != 1:
        return None
    other = operands[0]
    values = _per_channel(other, shape, step.output)
    if values is not None and name == "prelu":
        return _activated(step, name, values)
    if values is not None and is_open and (step.low, step.high) == UNBOUNDED:
        return _folded(step, name, values)
    if name not in ("add", "multiply") or step.residual or step.last_clamp != UNBOUNDED:
        return None
    if not isinstance(other, View) or other.dtype != FLOAT32 or other.size != step.output.size:
        return None
    join = "add_before" if name == "add" and is_open else f"{name}_after"
    residual = other.reshaped(step.output.shape)
    return replace(step, residual=residual, join=join) if residual and residual.is_even else None


def _activated(step: p.Weighted, name: str, slopes: Array | None = None) -> p.Weighted | None:
    is_free = not (step.activation or step.has_long_epilogue) and step.last_clamp == UNBOUNDED
    return replace(step, activation=name, slopes=slopes) if is_free else None


def _folded(step: p.Weighted, name: str, values: Array) -> p.Weighted | None:
    """Arithmetic with one constant for each channel, moved into the weights and the bias."""
    # Far from 1, the scaled weights could overflow or vanish where the scaled sum does not.
    if not np.all(np.abs(values) < 2.0**20):
        return None
    if name in ("add", "subtract"):
        values = values if name == "add" else -values
        return replace(step, bias=values if step.bias is None else step.bias + values)
    if name == "divide" and np.all(np.abs(values) > 2.0**-20):
        values = 1 / values
    elif name != "multiply":
        return None
    bias = None if step.bias is None else step.bias * values
    if step.weight_scales is not None:
        return replace(step, bias=bias, weight_scales=step.weight_scales * values)
    if step.weights.data is None:
        return None
    factors = values[:, None, None, None] if isinstance(step, p.Conv) else values
    return replace(step, bias=bias, weights=constant(step.weights.data * factors))


def _per_channel(value: Value, shape: Shape, output: View) -> Array | None:
    """The float32 value for each channel, if it is constant and the same for every pixel."""
    channels = output.shape[-1]
    if isinstance(value, Scalar):
        return np.full(channels, value.value, FLOAT32)
    if not isinstance(value, View) or value.data is None:
        return None
    rows = value.broadcast_to(shape).reshaped((output.size // channels, channels))
    if rows is None or (rows.shape[0] > 1 and rows.strides[0]):
        return None
    return np.array(rows[0].data, FLOAT32)


def operands_of(value: Value, name: str) -> tuple[Value, ...]:
    return value.operands if isinstance(value, Expression) and value.name == name else ()


def activation_of(node: Expression) -> tuple[str, Value] | None:
    """The activation that a float32 node is, and its argument."""
    if argument := _hard_swish_input(node):
        return "hard_swish", argument
    product = operands_of(node, "multiply") if node.dtype.kind == "f" else ()
    for x, gate in (product, product[::-1]) if product else ():
        if isinstance(gate, Expression) and gate.name in ("logistic", "add"):
            for name, form in FORMS.items():
                if _is_same(gate, form(x).operands[1]):
                    return name, x
    return None


def _is_same(a: Value, b: Value) -> bool:
    if isinstance(a, Expression) and isinstance(b, Expression) and a is not b:
        return a.name == b.name and all(map(_is_same, a.operands, b.operands))
    return a is b or (isinstance(a, Scalar) and a.value == _number(b))


def _number(value: Value) -> float | None:
    return value.value if isinstance(value, Scalar) else None


def _hard_swish_input(node: Expression) -> Value | None:
    """x, if the node is x * relu6(x + 3) / 6 with its factors in any order."""
    scale, factors, pending = 1.0, [], list[Value]([node])
    for _ in range(6):  # enough for three factors
        if not pending:
            break
        value = pending.pop()
        quotient = operands_of(value, "divide")
        if product := operands_of(value, "multiply"):
            pending += product
        elif quotient and (divisor := _number(quotient[1])):
            scale /= divisor
            pending.append(quotient[0])
        elif isinstance(value, Scalar):
            scale *= value.value
        else:
            factors.append(value)
    if pending or len(factors) != 2 or not math.isclose(scale, 1 / 6, rel_tol=3e-6):
        return None
    for x, gate in (factors, factors[::-1]):
        clamp = operands_of(gate, "clamp")
        if [_number(bound) for bound in clamp[1:]] == [0, 6]:
            terms = operands_of(clamp[0], "add")
            if x in terms and 3 in map(_number, terms):
                return x
    return None
