"""Finds patterns in a static graph, and puts one layer in the place of each.

A pattern is an expression over leaves, such as `X * op("LOGISTIC", X) | op("SILU", X)`. Its
layers are float32 or bool, with no fused activation. A leaf is one tensor wherever it recurs.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from armrun.graph import Graph, Layer, Tensor
from armrun.ir.primitives import Step
from armrun.ir.values import FLOAT32

RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
COMMUTATIVE = ("ADD", "MUL", "SQUARED_DIFFERENCE", "MAXIMUM")
MAX_TRAIL = 12  # layers that are looked through in a row, which keeps the time linear
Guard = Callable[[Layer, Tensor], Any]  # sees a layer, and the output that is being matched
Replacement = tuple[Any, list[Tensor]]  # an operator and its inputs


def is_float(tensor: Tensor) -> bool:
    return tensor.dtype == FLOAT32 and not tensor.is_bfloat16 and tensor.size > 0


def scalar(tensor: Tensor) -> float:
    """The value of a constant with one element. For any other tensor it is NaN."""
    return float(tensor.values.item()) if tensor.size == 1 and tensor.is_constant else math.nan


def is_plain(layer: Layer, _: Tensor | None = None) -> bool:
    return getattr(layer.operator, "activation", "none") == "none"


def _binary(name: str, order: int = 1) -> Callable[[Pattern, Any], Pattern]:
    return lambda self, other: op(name, *(self, other)[::order])


@dataclass(eq=False)
class Pattern:
    """A leaf, which is any tensor that it `accepts`, or the output of a layer of some `forms`."""

    accepts: Callable[[Tensor], Any] = is_float
    forms: Sequence[tuple[str, Sequence[Pattern], Guard]] = ()

    __add__, __mul__, __truediv__ = _binary("ADD"), _binary("MUL"), _binary("DIV")
    __sub__, __rsub__, __rtruediv__ = _binary("SUB"), _binary("SUB", -1), _binary("DIV", -1)

    def __or__(self, other: Pattern) -> Pattern:
        assert self.forms and other.forms
        return Pattern(forms=[*self.forms, *other.forms])


def number(value: float | None = None) -> Pattern:
    """A constant of one element: this one, to float32's precision, or any that is finite."""
    if value is None:
        return Pattern(lambda tensor: math.isfinite(scalar(tensor)))
    return Pattern(lambda tensor: math.isclose(scalar(tensor), value, rel_tol=1e-6))


def op(name: str, *inputs: Pattern | float, when: Guard = is_plain) -> Pattern:
    operands = [each if isinstance(each, Pattern) else number(each) for each in inputs]
    orders = [operands, operands[::-1]] if name in COMMUTATIVE else [operands]
    return Pattern(forms=[(name, order, when) for order in orders])


@dataclass
class Match:
    matcher: Matcher
    tensors: dict[Pattern, Tensor]
    layers: list[Layer]  # the last of the graph comes first; nothing else reads their results
    passed: list[Layer]  # layers that were looked through, which others may need


@dataclass(eq=False)
class Rule:
    """`replace` gives None for a match that it cannot take."""

    pattern: Pattern
    replace: Callable[[Match], Replacement | None]
    needs: set[str]  # a graph that has none of these operators is not searched
    skips_reshapes: bool = False  # then `replace` must check how the layers broadcast


@dataclass(eq=False, repr=False)
class Fused(Layer):
    """It has the name, the index and the output of the last of the layers that it stands for."""

    parts: list[Layer] = field(default_factory=list)


class Matcher:
    def __init__(self, graph: Graph, accepts: Callable[[Tensor], Any] = is_float) -> None:
        self.accepts = accepts  # the outputs of a pattern's layers
        self.producers = {tensor: layer for layer in graph.layers for tensor in layer.outputs}
        self.reads = Counter([t for layer in graph.layers for t in layer.inputs] + graph.outputs)
        self.shared: dict[Any, Any] = {}  # for rules, to compute something once for a graph

    def trail(self, tensor: Tensor, passes: Callable[[Layer], Any]) -> tuple[Tensor, list[Layer]]:
        """Goes back through layers of one computed input. Gives where it ends, and the layers."""
        layers: list[Layer] = []
        while len(layers) < MAX_TRAIL and (layer := self.producers.get(tensor)) and passes(layer):
            sources = {t for t in layer.given_inputs if not t.is_constant}
            if len(sources) != 1:
                break
            layers.append(layer)
            (tensor,) = sources
        return tensor, layers

    def search(self, pattern: Pattern, tensor: Tensor, skips: bool = False) -> Iterator[Match]:
        return self._match(pattern, tensor, Match(self, {}, [], []), skips)

    def find(self, pattern: Pattern, tensor: Tensor, skips: bool = False) -> Iterator[Match]:
        """Each way in which a pattern gives this tensor, and no other that the graph needs."""
        for match in self.search(pattern, tensor, skips):
            match.layers = list(dict.fromkeys(match.layers))
            inside = Counter(t for layer in match.layers for t in layer.inputs)
            if all(self.reads[t] == inside[t] for each in match.layers[1:] for t in each.outputs):
                yield match

    def _match(self, pattern: Pattern, tensor: Tensor, old: Match, skips: bool) -> Iterator[Match]:
        known = old.tensors.get(pattern)
        if known is tensor or (known and scalar(known) == scalar(tensor)):
            yield old
        elif pattern.forms:
            source, reshapes = self.trail(tensor, _is_reshape) if skips else (tensor, [])
            layer = self.producers.get(source)
            for name, operands, guard in pattern.forms if layer else ():
                assert layer
                if name != layer.operator.name or len(operands) != len(layer.given_inputs):
                    continue
                if self.accepts(source) and guard(layer, source):
                    tensors, layers = old.tensors | {pattern: tensor}, [*reshapes, layer]
                    new = Match(self, tensors, old.layers + layers, old.passed)
                    yield from self._all(operands, layer.given_inputs, new, skips)
        elif not known and pattern.accepts(tensor):
            yield Match(self, old.tensors | {pattern: tensor}, old.layers, old.passed)
        elif known and skips:
            (first, some), (second, more) = (self.trail(t, _is_reshape) for t in (known, tensor))
            if first is second:
                yield Match(self, old.tensors, old.layers, old.passed + some + more)

    def _all(
        self, patterns: Sequence[Pattern], tensors: Sequence[Tensor], old: Match, skips: bool
    ) -> Iterator[Match]:
        for new in self._match(patterns[0], tensors[0], old, skips):
            yield from self._all(patterns[1:], tensors[1:], new, skips) if patterns[1:] else [new]

    def fused(self, layer: Layer, rules: Sequence[Rule]) -> Fused | None:
        for rule in rules:
            for match in self.find(rule.pattern, layer.output, rule.skips_reshapes):
                found, parts = rule.replace(match), match.layers + match.passed
                # A variable may change before the last layer runs.
                if found and not any(t.is_variable for each in parts for t in each.given_inputs):
                    inputs: list[Any] = found[1]
                    ends = inputs, layer.outputs
                    return Fused(layer.name, found[0], *ends, [], layer.index, parts)
        return None


def _is_reshape(layer: Layer) -> bool:
    return layer.operator.name in RESHAPES


def rewrite(graph: Graph, rules: Sequence[Rule]) -> Graph:
    """A graph with `Fused` layers. It goes from the end, so a pattern wins over its own parts."""
    names = {layer.operator.name for layer in graph.layers}
    rules = [rule for rule in rules if rule.needs & names]
    if not rules:
        return graph
    roots = {name for rule in rules for name, _, _ in rule.pattern.forms}
    order = {layer: at for at, layer in enumerate(graph.layers)}
    matcher = Matcher(graph, lambda tensor: is_float(tensor) or tensor.dtype == bool)
    layers, covered = list[Layer](), set[Layer]()
    for layer in reversed(graph.layers):
        if layer in covered and not any(matcher.reads[tensor] for tensor in layer.outputs):
            matcher.reads.subtract(layer.inputs)
        elif layer.operator.name in roots and (fused := matcher.fused(layer, rules)):
            fused.parts = sorted(set(fused.parts), key=order.__getitem__)
            covered.update(fused.parts)
            matcher.reads.subtract(layer.inputs)
            matcher.reads.update(fused.inputs)
            layers.append(fused)
        else:
            layers.append(layer)
    return replace(graph, layers=layers[::-1])


def parts_of(layer: Layer) -> list[Layer]:
    return layer.parts if isinstance(layer, Fused) else [layer]


def credit_parts(steps: Sequence[Step]) -> None:
    """Has the steps of fused layers name the graph's own layers."""
    for step in steps:
        if step.layer:
            *step.merged, step.layer = (p for x in (*step.merged, step.layer) for p in parts_of(x))
