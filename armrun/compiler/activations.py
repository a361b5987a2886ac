"""Recognises the activations that kernels have, in a map's expression."""

import math

from armrun.ir.values import Expression, Scalar, Value, apply
from armrun.ops.nn.activation import Gelu

FORMS = {
    "silu": lambda x: x * apply("logistic", x),
    "gelu": Gelu().expression,
    "gelu_tanh": Gelu(approximate=True).expression,
}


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
