"""Gives the loops of Keras's recurrent layers a static body.

They store step i as concatenate(rows[:i], row, rows[i + 1:]). The sizes of those slices follow the
counter, and the copies make the loop quadratic. Both go away if the row is written in place.
"""

from dataclasses import replace

from armrun.compiler.matcher import Matcher, Pattern, is_plain, op
from armrun.graph import Graph
from armrun.ops.tensor.scattering import SetRow


def _any() -> Pattern:
    return Pattern(lambda tensor: True)


def _all(value: int) -> Pattern:
    return Pattern(lambda tensor: tensor.is_constant and (tensor.values == value).all())


def _leading(n: Pattern, rest: int) -> Pattern:
    """The vector [n, rest, rest, ...]."""
    return op("CONCATENATION", op("RESHAPE", n, _any()) | op("EXPAND_DIMS", n, _any()), _all(rest))


ROWS, INDEX, ROW = _any(), _any(), _any()
BEFORE = op("SLICE", ROWS, _all(0), _leading(INDEX, -1))
AFTER = op("SLICE", ROWS, _leading(INDEX + 1, 0), _all(-1))
UPDATE = op(
    "CONCATENATION", BEFORE, ROW, AFTER, when=lambda y, _: is_plain(y) and y.operator.axis == 0
)


def with_row_updates(body: Graph) -> Graph:
    """The body, with `SetRow` for each such concatenation. Its two slices go."""
    matcher, layers = Matcher(body, accepts=lambda tensor: True), {y: y for y in body.layers}
    for tensor, layer in matcher.producers.items():
        if match := next(matcher.search(UPDATE, tensor), None):
            rows, index, row, *ends = (match.tensors[p] for p in (ROWS, INDEX, ROW, BEFORE, AFTER))
            is_alone = [matcher.reads[each] for each in (rows, *ends)] == [2, 1, 1]
            encodings = {(each.dtype, each.scale, each.zero_point) for each in (rows, row, tensor)}
            if rows in body.inputs and is_alone and len(encodings) == 1:
                layers[layer] = replace(layer, operator=SetRow(), inputs=[rows, index, row])
                for end in ends:
                    del layers[matcher.producers[end]]
    return replace(body, layers=list(layers.values()))
