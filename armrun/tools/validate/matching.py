"""Pairs the layers of two forms of one model, such as its float and its quantized form."""

from collections import defaultdict
from collections.abc import Sequence

from armrun.data.values import to_real
from armrun.graph import Layer, Tensor
from armrun.tools.validate.deviation import Deviation

CONVERSIONS = ("QUANTIZE", "DEQUANTIZE")


def match_layers(
    layers: Sequence[Layer], others: Sequence[Layer], inputs: dict[Tensor, Tensor]
) -> dict[Layer, Layer]:
    """Follows the two graphs from their `inputs`. Names help, but converters reuse and drop them.

    A layer's counterpart has the same operator and shape, and reads the counterparts of its
    inputs. Among siblings, such as attention's three projections, the weights decide.
    """
    origin: dict[Tensor, Tensor] = {}  # in the other model, what a conversion's output stands for
    readers: dict[Tensor, list[Layer]] = defaultdict(list)
    free: dict[object, dict[Layer, None]] = defaultdict(dict)
    for other in others:
        if other.operator.name in CONVERSIONS:
            origin[other.output] = origin.get(other.input(), other.input())
        elif other.outputs:
            free[_kind(other)][other] = None
            for tensor in other.given_inputs:
                readers[origin.get(tensor, tensor)].append(other)
    named = {(_kind(other), other.name): other for kind in free.values() for other in kind}
    counterparts, pairs = dict(inputs), {}
    for layer in (layer for layer in layers if layer.outputs):
        sources = [counterparts[tensor] for tensor in layer.given_inputs if tensor in counterparts]
        alike = free[_kind(layer)]
        near = [other for tensor in sources for other in readers[tensor] if other in alike]
        if not near and alike:  # the graphs differ here, so take up the thread again
            namesake = named.get((_kind(layer), layer.name))
            near = [namesake if namesake in alike else next(iter(alike))]
        if near:
            pairs[layer] = best = _likeliest(layer, near)
            del alike[best]
            counterparts.update(zip(layer.outputs, best.outputs))
        elif len(sources) == 1 and sources[0].size == layer.output.size:
            counterparts[layer.output] = sources[0]
    return pairs


def _kind(layer: Layer) -> object:
    return layer.operator.name, layer.output.shape


def _likeliest(layer: Layer, near: list[Layer]) -> Layer:
    """`near` has each candidate once for each input that it shares with the layer."""

    def weights_error(other: Layer) -> float:
        deviation = Deviation()
        for own, their in zip(layer.given_inputs, other.given_inputs):
            if own.is_constant and their.is_constant:
                deviation.add(to_real(own, own.values), to_real(their, their.values))
        return round(min(deviation.relative, 1), 1)

    candidates = list(dict.fromkeys(near))
    if len(candidates) == 1:
        return near[0]
    return min(candidates, key=lambda x: (-near.count(x), weights_error(x), x.name != layer.name))
