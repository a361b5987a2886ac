"""Norms, attention, rotary embedding and GELU, as converters spell them out."""

import math
from functools import partial, reduce

import numpy as np

from armrun.compiler import matcher
from armrun.compiler.matcher import RESHAPES, Match, Pattern, Replacement, Rule, number, op, scalar
from armrun.graph import Layer, Shape, Tensor
from armrun.ops.base import results
from armrun.ops.nn import fused
from armrun.ops.nn.activation import Gelu
from armrun.ops.nn.fused import Move

X = Pattern()


def _fixed() -> Pattern:
    return Pattern(lambda tensor: tensor.is_constant)


def _square(x: Pattern) -> Pattern:
    return x * x | op("SQUARE", x) | op("POW", x, 2)


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


# Norms

GAIN, BIAS, EPSILON, SHARE, COUNT = _fixed(), _fixed(), number(), number(), number()


def _average(x: Pattern) -> Pattern:
    total = op("SUM", x, _fixed())
    return op("MEAN", x, _fixed()) | total * SHARE | total / COUNT


def _norm_pattern(centred: bool) -> Pattern:
    mean = _average(X)
    x = X - mean if centred else X
    variance = _average(_square(x) | op("SQUARED_DIFFERENCE", X, mean) if centred else _square(x))
    if centred:  # Keras 3 takes off what rounding has left of the mean
        rest = _square(_average(x))
        variance |= op("SUB", variance, rest, when=lambda y, _: y.operator.activation == "relu")
    root = op("SQRT", variance + EPSILON)
    inverse = op("RSQRT", variance + EPSILON) | 1 / root | op("POW", variance + EPSILON, -0.5)
    factor = inverse * GAIN
    plain, gained = x * inverse | x / root, x * factor | x * GAIN * inverse | x * GAIN / root
    if not centred:
        return (gained | plain * GAIN | plain) + BIAS | gained | plain * GAIN | plain
    plain |= X * inverse + (0 - mean * inverse) | X * inverse - mean * inverse
    gained |= plain * GAIN | X * factor - mean * factor | plain
    folded = X * factor + (BIAS - mean * factor) | X * inverse + (BIAS - mean * inverse)
    return gained + BIAS | gained | folded


def _walks(tensor: Tensor, output: Tensor) -> bool:
    """Whether a computed operand has only the output's first axes, or a constant only its last."""
    order = -1 if tensor.is_constant else 1
    shape = _padded(tensor.shape, output.rank)[::order]
    last = max((axis + 1 for axis, size in enumerate(shape) if size > 1), default=0)
    return shape[:last] == output.shape[::order][:last]


def _norm(match: Match, centred: bool) -> Replacement | None:
    """Reshapes keep the order of elements, so each layer must only tell rows from columns."""
    x, found = match.tensors[X], match.tensors
    sums = [layer for layer in match.layers if layer.operator.name in ("MEAN", "SUM")]
    if (n := x.size // sums[0].output.size) < 2:
        return None
    for layer in (layer for layer in match.layers if layer.operator.name not in RESHAPES):
        shape, size = layer.input().shape, layer.output.size
        if layer in sums:
            axes = [axis % len(shape) for axis in layer.input(1).values.flat if shape[axis] > 1]
            fits = math.prod(shape[min(axes, default=0) :]) == n and size * n == x.size
        else:
            wide = [tensor for tensor in layer.given_inputs if tensor.size > 1]
            fits = size in (x.size, x.size // n) and all(_walks(t, layer.output) for t in wide)
            fits &= all((t.size, size) == (n, x.size) for t in wide if t.is_constant)
        if not fits:
            return None
    counts = [scalar(found[COUNT]) / n] if COUNT in found else []
    counts += [scalar(found[SHARE]) * n] if SHARE in found else []
    if not all(math.isclose(count, 1, rel_tol=1e-6) for count in counts):
        return None
    gain, bias = (np.resize(found[p].values, n) if p in found else None for p in (GAIN, BIAS))
    return fused.Norm(n, scalar(found[EPSILON]), centred, gain, bias), [x]


# Rotary embedding

COS, SIN = Pattern(), Pattern()


def _half(which: int) -> Pattern:
    def is_half(layer: Layer, output: Tensor) -> bool:
        x = layer.input(layer.operator.name == "SPLIT")
        is_fixed = all(t is x or t.is_constant for t in layer.given_inputs)
        if not is_fixed or not x.rank or x.shape[-1] % 2 or 2 * output.size != x.size:
            return False
        places = np.arange(x.size).reshape(x.shape)
        arrays = (places if t is x else t.values for t in layer.given_inputs)
        taken = results(layer.operator.reference(layer, *arrays))[layer.outputs.index(output)]
        return np.array_equal(taken, np.split(places, 2, -1)[which])

    strided = op("STRIDED_SLICE", X, _fixed(), _fixed(), _fixed(), when=is_half)
    split = op("SPLIT", _fixed(), X, when=is_half)
    return op("SLICE", X, _fixed(), _fixed(), when=is_half) | strided | split


def _joined(first: Pattern, second: Pattern) -> Pattern:
    def is_last(layer: Layer, output: Tensor) -> bool:
        return matcher.is_plain(layer) and layer.operator.axis in (-1, output.rank - 1)

    return op("CONCATENATION", first, second, when=is_last)


A, B = _half(0), _half(1)
ROTARY = X * COS + _joined(op("NEG", B) | B * -1 | 0 - B, A) * SIN
ROTARY |= _joined(A * COS - B * SIN, B * COS + A * SIN)


def _rotary(match: Match) -> Replacement | None:
    x, cos, sin = (match.tensors[leaf] for leaf in (X, COS, SIN))
    width = x.shape[-1] // (1 if match.layers[0].operator.name == "ADD" else 2)
    fits = match.layers[0].output.shape == x.shape and cos.shape[-1:] == sin.shape[-1:] == (width,)
    return (fused.Rotary(), [x, cos, sin]) if fits else None


# Attention

MASK, CHOICE = Pattern(), Pattern(lambda tensor: True)
EMPTY = Pattern(lambda tensor: tensor.shape[-1:] == (1,))  # flags the rows that have no keys
# A score under -1e4 has no weight beside those of real keys.
KEPT, DROPPED = (Pattern(lambda tensor: scalar(tensor) <= -1e4) for _ in range(2))
REPEATS = ("BROADCAST_TO", "TILE", "CONCATENATION")


def _product(x: Pattern, y: Pattern) -> Pattern:
    return op("BATCH_MATMUL", x, y) | op("FULLY_CONNECTED", x, y)


def _scaled(x: Pattern) -> Pattern:
    return x * number() | x / number() | x


def _attention_pattern() -> Pattern:
    scores = _scaled(_scaled(_product(Pattern(), Pattern())))
    scores |= _scaled(op("TANH", scores))
    masked = scores | scores + MASK
    for name in "SELECT", "SELECT_V2":
        masked |= op(name, CHOICE, scores, KEPT) | op(name, CHOICE, DROPPED, scores)
    weights = op("SOFTMAX", masked)  # exporters clear a row whose keys are all hidden
    guards = (op("SELECT_V2", x, 0, weights) for x in (op("NOT_EQUAL", weights, weights), EMPTY))
    return _product(reduce(Pattern.__or__, guards, weights), Pattern())


def _factor(layer: Layer) -> float:
    """What a layer multiplies its computed input by, or NaN."""
    if layer.operator.name not in ("MUL", "DIV") or not matcher.is_plain(layer):
        return math.nan
    first, second = map(scalar, layer.given_inputs)
    if layer.operator.name == "DIV":
        return 1 / second if second else math.nan
    return first if math.isnan(second) else second


def _repeat(shape: Shape, wanted: Shape) -> Move:
    shape = _padded(shape, len(wanted))
    return Move(shape, range(len(shape)), [new // old for new, old in zip(wanted, shape)])


def _moved(match: Match, tensor: Tensor, scales: bool) -> tuple[Tensor, list[Move], float]:
    """What a tensor only rearranges, repeats and scales, with those moves and the scale."""

    def passes(layer: Layer) -> bool:
        name = layer.operator.name
        if name == "CONCATENATION":
            return len(set(layer.inputs)) == 1 and matcher.is_plain(layer)
        return name in (*RESHAPES, *REPEATS, "TRANSPOSE") or (scales and _factor(layer) > 0)

    source, layers = match.matcher.trail(tensor, passes)
    match.passed = match.passed + layers
    moves = []
    for layer in reversed(layers):
        shape = layer.input().shape
        if layer.operator.name == "TRANSPOSE":
            moves.append(Move(shape, layer.input(1).values.ravel().tolist(), [1] * len(shape)))
        elif layer.operator.name in REPEATS:
            moves.append(_repeat(shape, layer.output.shape))
    return source, moves, math.prod(f for f in map(_factor, layers) if f > 0)


def _operand(match: Match, layer: Layer, at: int, flips: bool) -> tuple[Tensor, list[Move], float]:
    """An input of a product. The right one comes once for each row of the result."""
    source, moves, scale = _moved(match, layer.input(at), True)
    shape, rows = layer.input(at).shape, layer.output.shape[:-1]
    if flips:
        moves.append(Move(shape, [*range(len(shape) - 2), -1, -2], [1] * len(shape)))
        shape = (*shape[:-2], shape[-1], shape[-2])
    if at:
        moves.append(_repeat((*shape[:-2], 1, *shape[-2:]), rows + shape[-2:]))
    elif layer.operator.name == "BATCH_MATMUL":
        moves.append(_repeat(shape, rows + shape[-1:]))
    return source, moves, scale


def _attention(match: Match) -> Replacement | None:
    layers = [layer for layer in match.layers if layer.operator.name not in RESHAPES]
    start = [layer.operator.name for layer in layers].index("SOFTMAX")
    guards, layers[1:start] = layers[1:start], []
    (mixing, softmax, masking), product, found = layers[:3], layers[-1], match.tensors
    names, scores, beta = [y.operator.name for y in layers], product.output, softmax.operator.beta
    flips = [not getattr(layer.operator, "adj_y", True) for layer in (product, mixing)]
    keys, width = scores.shape[-1], mixing.output.shape[-1]
    rows, depth = scores.size // keys, product.input(1).shape[-1 - flips[0]]
    fits = softmax.output.shape[-1] == mixing.input(1).shape[-1 - flips[1]] == keys
    fits &= mixing.output.size == rows * width and min(scores.rank, mixing.output.rank) > 1
    fits &= all(layer.output.size == scores.size for layer in layers[1:] + guards)
    for layer in product, mixing:  # constant weights are better packed
        fits &= not layer.input(1).is_constant and not getattr(layer.operator, "adj_x", False)
    if not fits:
        return None
    operands = [_operand(match, product, 0, False), _operand(match, product, 1, flips[0])]
    operands.append(_operand(match, mixing, 1, not flips[1]))
    (query, turns, _), (_, _, gain) = operands[0], operands[2]
    split = names.index("TANH") if "TANH" in names else 0
    factors = [_factor(y) if y.operator.name in ("MUL", "DIV") else 1.0 for y in layers]
    outer = beta * math.prod(factors[:split])
    scale = outer * math.prod(factors[split:]) * operands[0][2] * operands[1][2]
    fill = min((scalar(found[p]) for p in (KEPT, DROPPED) if p in found), default=-math.inf)
    if not (1e-30 < scale < 1e30 and outer > 0 and beta > 0 and fill * beta <= -1e3):
        return None
    sources = {name: each[:2] for name, each in zip(("query", "key", "value"), operands)}
    tokens = math.gcd(scores.shape[-2], mixing.output.shape[-2])
    if mask := found.get(MASK) or found.get(CHOICE):
        shape = masking.operator.aligned(masking) if CHOICE in found else mask.shape
        source, moves, _ = _moved(match, mask, False)
        # Heads that are folded into the rows show in a mask that is repeated along them.
        if moves and match.matcher.producers[mask].operator.name == "CONCATENATION":
            tokens //= math.gcd(tokens, math.prod(moves[-1].repeats[-2:-1]))
        sources["mask"] = source, [*moves, _repeat(shape, masking.output.shape)]
    if empty := found.get(EMPTY):
        if guards[0].output.shape[-1] != keys:
            return None
        sources["empty"] = empty, [_repeat(empty.shape, (*guards[0].output.shape[:-1], 1))]
    if query.shape[-1:] == (depth,) and all(move.keeps_rows(depth) for move in turns):
        for inner in match.matcher.find(ROTARY, query):
            if rotary := _rotary(inner):
                match.passed = match.passed + inner.layers
                for name, tensor in zip(("query", "cos", "sin"), rotary[1]):
                    sources[name] = tensor, [_repeat(tensor.shape, query.shape), *turns]
                break
    operator = fused.Attention(
        {name: moves for name, (_, moves) in sources.items()},
        (rows, tokens, keys, depth, width),
        scale,
        outer if split else 0.0,
        gain,
        fused.Masking(beta, fill > -math.inf, DROPPED in found),
        match.matcher.shared,
        len(guards) == 2,
    )
    return operator, [tensor for tensor, _ in sources.values()]


# GELU


def _gelu_rule(approximate: bool) -> Rule:
    if approximate:
        gain, cubic = math.sqrt(2 / math.pi), 0.044715
        cube = (op("POW", X, 3) | _square(X) * X) * cubic | X * cubic * X * X
        series = _square(X) * cubic + 1 | X * cubic * X + 1
        curve = op("TANH", (X + cube) * gain | X * gain * series) + 1
    else:
        curve = op("ERF", X * math.sqrt(0.5) | X / math.sqrt(2)) + 1

    def gelu(match: Match) -> Replacement | None:
        x = match.tensors[X]
        return (Gelu(approximate), [x]) if match.layers[0].output.shape == x.shape else None

    pattern = X * 0.5 * curve | X * (curve * 0.5) | X * curve * 0.5
    return Rule(pattern, gelu, {"TANH" if approximate else "ERF"})


GELUS = [*map(_gelu_rule, (True, False))]
ROOTS = {"RSQRT", "SQRT", "POW"}
RULES = [
    Rule(_attention_pattern(), _attention, {"SOFTMAX"}, skips_reshapes=True),
    Rule(_norm_pattern(True), partial(_norm, centred=True), ROOTS, skips_reshapes=True),
    Rule(_norm_pattern(False), partial(_norm, centred=False), ROOTS, skips_reshapes=True),
    Rule(ROTARY, _rotary, {"SLICE", "STRIDED_SLICE", "SPLIT"}),
    *GELUS,
]
