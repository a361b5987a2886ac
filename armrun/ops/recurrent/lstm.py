"""The LSTM operators: one step, a sequence, and a sequence in both directions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, INT8, Value, View
from armrun.ops import check
from armrun.ops.base import Operator, operator, option
from armrun.ops.recurrent.lstm_cell import AUXILIARY, NORMS, STATES, WEIGHTS, Cell, Recurrent
from armrun.ops.recurrent.lstm_integer import IntegerCell

DIRECTIONS = ("forward_", "backward_")
ESSENTIAL = ("input_to_output", "recurrent_to_output", *STATES)


def for_both(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(prefix + name for prefix in DIRECTIONS for name in names)


class OneWay(Recurrent):
    """States that are variables carry over from run to run. If they are ordinary inputs, the layer
    has two more outputs: the last output state and the last cell state.
    """

    def output_count(self, layer: Layer) -> int:
        return 1 if self.named(layer.inputs)["cell_state"].is_variable else 3

    def dtypes(self, layer: Layer) -> Any:
        named = self.named(layer.inputs)
        return [named[name].dtype for name in ("x", *STATES)][: self.output_count(layer)]

    def builtin(self, layer: Layer) -> Operator | None:
        """TFLite takes states only as variables."""
        return self if len(layer.outputs) == 1 else None

    def cell(self, layer: Layer) -> Cell:
        tensors = self.named(layer.inputs)
        if tensors["x"].dtype == FLOAT32:
            return Cell(tensors, self)
        return IntegerCell(tensors, self, intermediates=layer.intermediates)

    def shapes(self, layer: Layer, x: Tensor, *_: Tensor | None) -> list[Shape]:
        check.dtype(x, FLOAT32, INT8)
        shape, cell = check.rank(x, self.rank), self.cell(layer)
        outputs, (h, c) = cell.check(), (cell.tensors[name] for name in STATES)
        require(h.is_variable == c.is_variable, "both of its states must be variables, or neither")
        return [(*shape[:-1], outputs), h.shape, c.shape][: self.output_count(layer)]

    def reference(self, layer: Layer, x: Array, *others: Array | None) -> list[Array]:
        arrays = self.named([x if self.rank == 3 else x[None], *others])
        sequence, *states = self.cell(layer).reference(arrays)
        sequence = sequence.reshape(layer.output.shape)
        if len(layer.outputs) > 1:
            return [sequence, *states]
        for name, state in zip(STATES, states):
            arrays[name][...] = state
        return [sequence]

    def lower(self, build: Builder, layer: Layer, x: View, *others: View | None) -> list[Value]:
        views = self.named([x if self.rank == 3 else x[None], *others])
        gives_states = len(layer.outputs) > 1
        c = build.copy(views["cell_state"], mutable=True) if gives_states else views["cell_state"]
        sequence, h = self.cell(layer).lower(build, views, c)
        sequence = self.by_time(sequence) if self.rank == 3 else sequence[0]
        if gives_states:
            return [sequence, h, c]
        build.assign(views["output_state"], h)
        return [sequence]


@operator("UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTMOptions")
class SequenceLstm(OneWay):
    """An LSTM over [batch, time, features], in float32, with 8-bit weights, or all in int8."""

    time_major: bool = False
    diagonal_recurrent_tensors: bool = False

    input_names = ("x", *WEIGHTS, *STATES, *NORMS)
    required_inputs = frozenset(("x", *ESSENTIAL))

    def cell(self, layer: Layer) -> Cell:
        require(not self.diagonal_recurrent_tensors, "diagonal recurrent weights are not supported")
        return super().cell(layer)


@operator("LSTM", "LSTMOptions")
class Lstm(OneWay):
    """One step of an LSTM, on [batch, features]."""

    kernel_type: str = option("full", "KernelType", choices=("full", "basic"))

    input_names, required_inputs = SequenceLstm.input_names, SequenceLstm.required_inputs
    rank = 2

    def arguments(self, values: Sequence[Any]) -> list[Any]:
        way_out = "convert the model with a current converter"
        require(self.kernel_type == "full", f"the basic LSTM kernel is not supported; {way_out}")
        return super().arguments(values)


@operator("BIDIRECTIONAL_SEQUENCE_LSTM", "BidirectionalSequenceLSTMOptions")
class BidirectionalLstm(Recurrent):
    """Two LSTMs, of which one runs from the end. They give two outputs, or one joined output.

    An auxiliary sequence with weights feeds both. Without weights, the backward LSTM reads it in
    place of x.
    """

    merge_outputs: bool = False
    time_major: bool = False

    input_names = ("x", *for_both(WEIGHTS), *for_both(STATES), "auxiliary", *for_both(AUXILIARY))
    required_inputs = frozenset(("x", *for_both(ESSENTIAL)))
    prefixes = DIRECTIONS

    def directions(self, values: Sequence[Any]) -> list[dict[str, Any]]:
        """Each direction's inputs, under the names that a `Cell` knows."""
        named = self.named(values)
        forward, backward = (
            {key.removeprefix(prefix): x for key, x in named.items() if not key.startswith(other)}
            for prefix, other in (DIRECTIONS, DIRECTIONS[::-1])
        )
        if "auxiliary" in named and not any(name in named for name in for_both(AUXILIARY)):
            del forward["auxiliary"]
            backward["x"] = backward.pop("auxiliary")
        return [forward, backward]

    def cells(self, layer: Layer) -> list[Cell]:
        pairs = zip(self.directions(layer.inputs), DIRECTIONS)
        return [Cell(tensors, self, prefix, prefix == DIRECTIONS[1]) for tensors, prefix in pairs]

    def shapes(self, layer: Layer, x: Tensor, *_: Tensor | None) -> list[Shape]:
        named = self.named(layer.inputs)
        for sequence in (x, named.get("auxiliary", x)):
            check.dtype(sequence, FLOAT32)
            fits = check.rank(sequence, 3)[:2] == x.shape[:2] and sequence.shape[2]
            require(fits, f"its sequence {sequence} must have features, and the length of {x}")
        for name in for_both(STATES):
            require(named[name].is_variable, f"its input {name!r} must be a variable")
        sizes = [cell.check() for cell in self.cells(layer)]
        return [(*x.shape[:2], size) for size in ([sum(sizes)] if self.merge_outputs else sizes)]

    def reference(self, layer: Layer, *inputs: Array | None) -> list[Array]:
        sequences = []
        for cell, arrays in zip(self.cells(layer), self.directions(inputs)):
            h, c = arrays["output_state"], arrays["cell_state"]
            sequence, h[...], c[...] = cell.reference(arrays)
            sequences.append(sequence)
        return [np.concatenate(sequences, -1)] if self.merge_outputs else sequences

    def lower(self, build: Builder, layer: Layer, *inputs: View | None) -> list[View]:
        sequences = []
        for cell, views in zip(self.cells(layer), self.directions(inputs)):
            sequence, h = cell.lower(build, views, views["cell_state"])
            build.assign(views["output_state"], h)
            sequences.append(self.by_time(sequence))
        return [build.concatenate(sequences, -1)] if self.merge_outputs else sequences
