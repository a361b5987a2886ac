"""Builds a graph layer by layer: makes each layer's outputs, types them and infers their shapes."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from armrun.compiler.specialize import Resources, Specializer
from armrun.errors import Error, require
from armrun.graph import Graph, Layer, Quantization, Shape, Tensor, placeholder
from armrun.ops import evaluate
from armrun.ops.base import results


@dataclass(frozen=True)
class Output:
    """What is known of an output beforehand."""

    name: str = ""  # or else the layer's, with `:1` for the second of several
    dtype: Any = None  # or else the operator's choice
    quantization: Quantization | Literal["input"] | None = "input"  # the first one of its type
    shape: Shape = ()  # only an operator that cannot infer one reads it
    sub_byte: str | None = None


Outputs = Output | Sequence[Output | Tensor]  # one for all, or one each; a tensor stays as it is
INFERRED = Output()


def add_outputs(layer: Layer, outputs: Outputs = INFERRED) -> None:
    """Gives a layer that has its inputs the outputs that its operator makes, with their types."""
    count = layer.operator.output_count(layer)
    known = outputs if isinstance(outputs, Sequence) else [outputs] * count
    require(len(known) == count, f"it has {count} outputs, and {len(known)} are described")
    for index, each in enumerate(known):
        if isinstance(each, Output):
            name = each.name or (layer.name if count == 1 else f"{layer.name}:{index}")
            stand_in = np.dtype(each.dtype or np.float32)  # CAST, for one, reads its output's
            each = Tensor(name, each.shape, stand_in, sub_byte=each.sub_byte)
        layer.outputs.append(each)
    dtypes = itertools.cycle(results(layer.operator.dtypes(layer)) if count else [])
    for tensor, each, dtype in zip(layer.outputs, known, dtypes):
        if isinstance(each, Output):
            tensor.dtype = np.dtype(each.dtype or dtype)
            alike = (x.quantization for x in layer.given_inputs if x.dtype == tensor.dtype)
            given = each.quantization
            tensor.quantization = next(alike, None) if given == "input" else given


class GraphBuilder:
    """With `folds`, it computes constants on the side, so that shapes may follow shape arithmetic.

    The caller sets the graph's inputs and outputs.
    """

    def __init__(self, name: str = "main", folds: bool = True) -> None:
        self.graph, self.folds = Graph(name, [], [], []), folds
        self.statics: dict[Tensor, Tensor] = {}  # copies that hold values, where those are known
        self.resources: Resources = {}

    def add(
        self,
        name: str,
        operator: Any,
        inputs: Sequence[Tensor | None],
        outputs: Outputs = INFERRED,
        intermediates: Sequence[Tensor] = (),
    ) -> Layer:
        """Appends a layer, once it has passed its operator's checks."""
        operator.arguments(inputs)
        layer = Layer(name, operator, list(inputs), [], list(intermediates), len(self.graph.layers))
        add_outputs(layer, outputs)
        self.infer(layer)
        self.graph.layers.append(layer)
        return layer

    def infer(self, layer: Layer) -> None:
        """Checks a layer, and sets the shapes of its outputs."""
        if not self.folds:
            return evaluate.infer(layer)
        for tensor in layer.given_inputs:
            if tensor not in self.statics and not (tensor.is_constant or tensor.is_variable):
                self.statics[tensor] = placeholder(tensor)
        try:
            Specializer(self.resources).visit(layer, self.statics)
        except Error as error:
            error.args = (str(error).removeprefix(f"{layer}: "),)  # the caller names its place
            raise
        for tensor in layer.outputs:
            tensor.shape = self.statics[tensor].shape
