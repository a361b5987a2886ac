"""A case: how its model is put together, and when two sets of outputs agree."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from armrun.compiler.graph_builder import GraphBuilder, Output
from armrun.errors import DataDependent
from armrun.graph import Array, Graph, Layer, Model, Tensor, with_subgraphs
from armrun.ops import OPERATORS
from armrun.ops.base import results

from .operands import Operand, const

FLOAT_TOLERANCE = 2e-5


class Sketch(GraphBuilder):
    """A graph in the making, with seeded values for its inputs and constants."""

    def __init__(self, random: np.random.Generator) -> None:
        super().__init__(folds=False)
        self.random = random
        self.arrays: list[Array] = []
        self._names = (f"t{number}" for number in itertools.count(1))

    def _declare(self, like: Operand | Tensor) -> Tensor:
        name = next(self._names)
        return Tensor(name, like.shape, like.dtype, like.quantization, sub_byte=like.sub_byte)

    def tensor(self, operand: Any) -> Tensor:
        """A new input, constant or variable. A tensor stays as it is."""
        if isinstance(operand, Tensor):
            return operand
        operand = operand if isinstance(operand, Operand) else const(operand)
        tensor = self._declare(operand)
        if operand.role == "input":
            self.graph.inputs.append(tensor)
            self.arrays.append(operand.draw(self.random))
        elif operand.role == "constant":
            tensor.data = operand.draw(self.random)
        tensor.is_variable = operand.role == "variable"
        return tensor

    def layer(
        self,
        name: str,
        /,
        *operands: Any,
        out: Operand | list[Operand] | None = None,
        intermediates: Sequence[Operand] = (),
        **options: Any,
    ) -> Any:
        """Appends a layer and returns its output, or a list if it has several.

        `out` gives the outputs' types and quantization. Without it, an output is quantized like
        the first input of its type.
        """
        inputs = [None if operand is None else self.tensor(operand) for operand in operands]
        inner = [self._declare(operand) for operand in intermediates]
        outputs = [*map(_output, out)] if isinstance(out, list) else _output(out)
        title = f"{name.lower()}_{len(self.graph.layers)}"
        layer = self.add(title, OPERATORS[name](**options), inputs, outputs, inner)
        for tensor in layer.outputs:
            tensor.name = next(self._names)
        return layer.outputs if len(layer.outputs) != 1 else layer.output

    def infer(self, layer: Layer) -> None:
        """A shape that follows an input's values is taken from the values that it will be given."""
        try:
            super().infer(layer)
        except DataDependent:
            given = dict(zip(self.graph.inputs, self.arrays))
            inputs = [replace(x, data=given[x]) if x in given else x for x in layer.inputs]
            super().infer(replace(layer, inputs=inputs))

    def subgraph(self, draw: Callable[[Sketch], Any]) -> Graph:
        """A graph for a control-flow operator's option."""
        inner = Sketch(self.random)
        inner.graph.outputs = results(draw(inner))
        return inner.graph


def _output(like: Operand | None) -> Output:
    if like is None:
        return Output()
    return Output("", like.dtype, like.quantization, like.shape, like.sub_byte)


@dataclass(frozen=True, eq=False)
class Case:
    """A model with inputs.

    `tolerance` is a share of the largest expected value for floats, and steps for quantized
    outputs, where it does not apply in exact mode. `oracle` names the LiteRT kernels that the
    operators' references must match: "reference", or "builtin" or "xnnpack" where those abort or
    are missing, or None where LiteRT cannot run the case.
    """

    name: str
    operator: str
    draw: Callable[[Sketch], Any]  # adds the layers and returns the outputs
    tolerance: float | None = None
    oracle: str | None = "reference"

    def _sketch(self) -> Sketch:
        sketch = Sketch(np.random.default_rng(zlib.crc32(self.name.encode())))
        sketch.graph.outputs = results(self.draw(sketch))
        return sketch

    def model(self) -> Model:
        return Model(self.name, with_subgraphs([self._sketch().graph]))

    def inputs(self) -> list[Array]:
        return self._sketch().arrays

    @cached_property
    def is_quantized(self) -> bool:
        layers = self._sketch().graph.walk()
        return any(t.is_quantized for layer in layers for t in layer.given_inputs + layer.outputs)

    def mismatch(
        self, outputs: Sequence[Array], expected: Sequence[Array], exact: bool
    ) -> str | None:
        """How the outputs differ from the expected ones by more than is allowed, or None."""
        found, wanted = ([f"{x.dtype}{list(x.shape)}" for x in xs] for xs in (outputs, expected))
        if found != wanted:
            return f"outputs are {found}, expected {wanted}"
        for index, (got, want) in enumerate(zip(outputs, expected)):
            wrong = np.argwhere(~self._agrees(got, want, exact))
            if len(wrong):
                at = tuple(wrong[0].tolist())
                first = f"{list(at)} is {got[at]}, expected {want[at]}"
                return f"output {index}: {len(wrong)} of {want.size} values differ; {first}"
        return None

    def _agrees(self, got: Array, want: Array, exact: bool) -> Array:
        if want.dtype.kind in "fc":
            share = FLOAT_TOLERANCE if self.tolerance is None else self.tolerance
            largest = float(np.abs(want[np.isfinite(want)]).max(initial=0))
            return np.isclose(got, want, rtol=0, atol=share * largest, equal_nan=True)
        if exact or want.dtype.kind == "b" or want.dtype.itemsize > 2 or not self.is_quantized:
            return np.equal(got, want)
        rounds = not OPERATORS[self.operator].keeps_quantization
        steps = int(rounds) if self.tolerance is None else self.tolerance
        return np.abs(got.astype(np.int32) - want) <= steps


def variable(operand: Operand) -> Operand:
    """State, which starts cleared."""
    return replace(operand, role="variable")


def graph_case(operator: str, title: str, draw: Callable[[Sketch], Any], **marks: Any) -> Case:
    """A case of several layers, listed under one operator. `marks` are fields of `Case`."""
    return Case(f"{operator} {title}", operator, draw, **marks)


def case(name: str, /, *operands: Any, title: str = "", **options: Any) -> Case:
    """A case of one layer. Takes what `Sketch.layer` takes, and `tolerance` and `oracle`."""
    marks = {key: options.pop(key) for key in ("tolerance", "oracle") if key in options}
    words = [str(const(each)) for each in operands[:3] if not title]
    words += [f"{key}={value}" for key, value in options.items() if key != "intermediates"]
    title = title or " ".join(word.removesuffix("[]") or word for word in words)
    return graph_case(name, title, lambda g: g.layer(name, *operands, **options), **marks)
