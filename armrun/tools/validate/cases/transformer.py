"""Cases for the patterns that are fused. Each is listed under the operator at its heart."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from . import Case, Sketch, const, f32, given, graph_case


def norm(g: Sketch, spelling: str, *shape: int) -> Any:
    x, add, mul = g.tensor(f32(*shape)), partial(g.layer, "ADD"), partial(g.layer, "MUL")
    mean = g.layer("MEAN", x, [-1], keep_dims=True)
    squares = mul(x, x) if spelling == "rms" else g.layer("SQUARED_DIFFERENCE", x, mean)
    inverse = g.layer("RSQRT", add(g.layer("MEAN", squares, [-1], keep_dims=True), 1e-5))
    factor = mul(inverse, const(f32(shape[-1])))
    if spelling == "folded":
        return add(mul(x, factor), g.layer("SUB", const(f32(shape[-1])), mul(mean, factor)))
    return mul(x if spelling == "rms" else g.layer("SUB", x, mean), factor)


def rotary(g: Sketch, spelling: str, x: Any) -> Any:
    x, mul = g.tensor(x), partial(g.layer, "MUL")
    (a, b), join = g.layer("SPLIT", -1, x), partial(g.layer, "CONCATENATION", axis=-1)
    cos, sin = (g.tensor(f32(*(x if spelling == "whole" else a).shape[-2:])) for _ in range(2))
    if spelling == "whole":
        return g.layer("ADD", mul(x, cos), mul(join(mul(b, -1.0), a), sin))
    return join(g.layer("SUB", mul(a, cos), mul(b, sin)), g.layer("ADD", mul(b, cos), mul(a, sin)))


def attention(g: Sketch, spelling: str, tokens: int, keys: int, depth: int, mask: str) -> Any:
    """Two groups of three heads. These are folded into the rows, or the caches are repeated."""
    age = np.arange(keys - tokens, keys)[:, None] - np.arange(keys)
    seen = {"causal": age >= 0, "sliding": (age >= 0) & (age < 5), "padding": age[-1:] > 1}[mask]
    term = g.tensor(given(np.where(seen, 0, -np.inf).astype(np.float32)))
    query = rotary(g, "whole" if spelling == "folded" else "halves", f32(1, 6, tokens, depth))
    if spelling == "folded":
        query = g.layer("RESHAPE", query, [1, 2, 3 * tokens, depth])
        key, value = f32(1, 2, keys, depth), f32(1, 2, depth, keys)
        term = term if mask == "padding" else g.layer("CONCATENATION", term, term, term)
    else:
        caches = [g.layer("TRANSPOSE", f32(1, keys, 2, 1, depth), [0, 2, 3, 1, 4]) for _ in "kv"]
        caches = [g.layer("BROADCAST_TO", x, [1, 2, 3, keys, depth]) for x in caches]
        key, value = (g.layer("RESHAPE", x, [1, 6, keys, depth]) for x in caches)
    scores = g.layer("MUL", g.layer("BATCH_MATMUL", query, key, adj_y=True), 1 / depth)
    weights = g.layer("SOFTMAX", g.layer("ADD", scores, term))
    return g.layer("BATCH_MATMUL", weights, value, adj_y=spelling == "folded")


def gelu(g: Sketch, length: int) -> Any:
    x, add, mul = g.tensor(f32(length)), partial(g.layer, "ADD"), partial(g.layer, "MUL")
    curve = g.layer("TANH", mul(add(x, mul(g.layer("POW", x, 3.0), 0.044715)), 0.7978846))
    return mul(mul(x, 0.5), add(curve, 1.0))


def row(operator: str, draw: Callable[..., Any], *arguments: Any) -> Case:
    title = " ".join(map(str, ("in", draw.__name__, *arguments)))
    return graph_case(operator, title, lambda g: draw(g, *arguments))


SIZES = [
    (1, 70, 64, "causal"),
    (3, 15, 6, "padding"),
    (17, 33, 18, "sliding"),
    (70, 131, 34, "causal"),
]
CASES = [
    *(row("RSQRT", norm, s, *x) for s in ("rms", "centred", "folded") for x in ((3, 15), (70, 65))),
    *(row("SOFTMAX", attention, s, *sizes) for s in ("folded", "repeated") for sizes in SIZES),
    *(row("SPLIT", rotary, s, f32(2, 3, n)) for s in ("whole", "halves") for n in (6, 34)),
    row("TANH", gelu, 33),
]
