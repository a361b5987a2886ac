"""Plain recurrent layers, and SVDF."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, INT8, INT16, INT32, UINT8, Value, View
from armrun.ops import check
from armrun.ops.base import Parameter, activation_option, operator
from armrun.ops.nn.convolution import count_of
from armrun.ops.recurrent import recurrence
from armrun.ops.recurrent.lstm import DIRECTIONS, for_both
from armrun.ops.recurrent.recurrence import Recurrence, Sequential, check_input, lower_rows
from armrun.quant import requantize, rounding

INPUTS = ("weights", "recurrent_weights", "bias", "state")


class Direction(NamedTuple):
    """The tensors, arrays or views of one pass over a sequence."""

    feeds: list[tuple[Any, Any]]  # each sequence that it reads, with its weights
    recurrent_weights: Any
    bias: Any
    state: Any


@operator("RNN", "RNNOptions")
class Rnn(Sequential):
    """h = activation(weights @ x + recurrent_weights @ h + bias). Weights may have 8 bits."""

    activation: str = activation_option("tanh")
    asymmetric_quantize_inputs: bool = False

    input_names: ClassVar[tuple[str, ...]] = ("x", *INPUTS)
    required_inputs = frozenset(input_names)
    rank = 2  # one step, on [batch, features]

    def parameters(self, x: Tensor, *, units: int) -> dict[str, Parameter]:
        features = check.rank(x, self.rank)[-1]
        fan_in = features + count_of(units, "units")
        parameters = [
            Parameter((units, features), fan_in),
            Parameter((units, units), fan_in),
            Parameter((units,), role="bias"),
            Parameter((x.shape[-2 if self.time_major else 0], units), role="state"),
        ]
        return {p + name: each for p in self.prefixes for name, each in zip(INPUTS, parameters)}

    def directions(self, values: Sequence[Any]) -> list[Direction]:
        x, weights, *others = values
        return [Direction([(x, weights)], *others)]

    def shapes(self, layer: Layer, x: Tensor, *others: Tensor | None) -> list[Shape]:
        lead, sizes = check.rank(x, self.rank)[:-1], []
        for prefix, each in zip(self.prefixes, self.directions([x, *others])):
            units = check.rank(each.recurrent_weights, 2)[0]
            dtype = check.dtype(each.recurrent_weights, FLOAT32, INT8, UINT8)
            for (sequence, weights), name in zip(each.feeds, ("weights", "auxiliary_weights")):
                features = check.rank(sequence, self.rank)[-1]
                require(units and features, "its weights must not be empty")
                check_input(sequence.name, sequence, (*lead, features), FLOAT32)
                check_input(prefix + name, weights, (units, features), dtype)
            check_input(prefix + "recurrent_weights", each.recurrent_weights, (units, units), dtype)
            check_input(prefix + "bias", each.bias, (units,), FLOAT32)
            batch = lead[-1 if self.time_major else 0]
            check_input(prefix + "state", each.state, (batch, units), FLOAT32)
            require(each.state.is_variable, f"its input '{prefix}state' must be a variable")
            sizes.append(units)
        return [(*lead, size) for size in ([sum(sizes)] if self.merge_outputs else sizes)]

    def multiply_adds(self, layer: Layer) -> int:
        directions, x = self.directions(self.arguments(layer.inputs)), layer.input()
        per_row = (d.recurrent_weights.size + sum(w.size for _, w in d.feeds) for d in directions)
        return x.size // x.shape[-1] * sum(per_row)

    def in_order(self, sequence: Any, backward: int) -> Any:
        """An array or a view in the layer's layout, in the order in which its steps run."""
        steps = self.by_time(sequence) if self.rank == 3 else sequence[None]
        return steps[:: -1 if backward else 1]

    def reference(self, layer: Layer, *inputs: Array | None) -> list[Array]:
        outputs, described = [], self.directions(self.arguments(layer.inputs))
        for backward, (each, tensors) in enumerate(zip(self.directions(inputs), described)):
            drive = each.bias
            for (x, weights), (_, tensor) in zip(each.feeds, tensors.feeds):
                drive = drive + self.product(x, weights, tensor)
            feedback = each.recurrent_weights, tensors.recurrent_weights
            for row in self.in_order(drive, backward):
                row += self.product(each.state, *feedback)
                each.state[...] = row[...] = self.squash(row)
            outputs.append(drive)
        return [np.concatenate(outputs, -1)] if self.merge_outputs else outputs

    def lower(self, build: Builder, layer: Layer, *inputs: View | None) -> list[View]:
        pairs = zip(self.directions(inputs), self.directions(self.arguments(layer.inputs)))
        outputs = [self.lower_pass(build, *pair, backward) for backward, pair in enumerate(pairs)]
        return [build.concatenate(outputs, -1)] if self.merge_outputs else outputs

    def lower_pass(
        self, build: Builder, views: Direction, tensors: Direction, backward: int
    ) -> View:
        def step(drive: View, h: View) -> Value:
            matrix = views.recurrent_weights, tensors.recurrent_weights
            return self.lower_squash(drive + self.lower_product(build, h, [matrix]))

        drive = views.bias
        for (x, weights), (_, tensor) in zip(views.feeds, tensors.feeds):
            drive = self.lower_product(build, x, [(weights, tensor)], drive)
        drive = self.in_order(drive, backward)
        history = recurrence.lower_sequence(build, drive, views.state, FLOAT32, step)
        build.assign(views.state, history[-1])
        sequence = history[:0:-1] if backward else history[1:]
        return self.by_time(sequence) if self.rank == 3 else sequence[0]


@operator("UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNNOptions")
class SequenceRnn(Rnn):
    """A plain recurrent layer over [batch, time, features]."""

    time_major: bool = False

    input_names, required_inputs = Rnn.input_names, Rnn.required_inputs
    rank = 3


@operator("BIDIRECTIONAL_SEQUENCE_RNN", "BidirectionalSequenceRNNOptions")
class BidirectionalRnn(Rnn):
    """Two plain recurrent layers, arranged as in BIDIRECTIONAL_SEQUENCE_LSTM."""

    merge_outputs: bool = False
    time_major: bool = False

    input_names = ("x", *for_both(INPUTS), "auxiliary", *for_both(["auxiliary_weights"]))
    required_inputs = frozenset(input_names[:9])
    prefixes = DIRECTIONS
    rank = 3

    def directions(self, values: Sequence[Any]) -> list[Direction]:
        x, auxiliary, extra_weights = values[0], values[9], values[10:]
        has_weights = any(weights is not None for weights in extra_weights)
        require(auxiliary is not None or not has_weights, "its input 'auxiliary' is missing")
        sequences = (x, x if has_weights or auxiliary is None else auxiliary)
        passes = zip(sequences, (values[1:5], values[5:9]), extra_weights)
        return [
            Direction([(sequence, weights), (auxiliary, extra)][: 1 + has_weights], *others)
            for sequence, (weights, *others), extra in passes
        ]


@operator("SVDF", "SVDFOptions")
class Svdf(Recurrence):
    """Each filter keeps its last responses to the input, and weighs them by age.

    A unit sums `rank` filters. The int8 form has int16 state, and TFLite ignores its activation.
    """

    rank: int = 1
    activation: str = activation_option()
    asymmetric_quantize_inputs: bool = False

    input_names = ("x", "feature_weights", "time_weights", "bias", "state")
    required_inputs = frozenset(input_names[:3])

    def parameters(self, x: Tensor, *, units: int, memory: int) -> dict[str, Parameter]:
        batch, features = check.rank(x, 2)
        filters = count_of(units, "units") * count_of(self.rank, "rank")
        return {
            "feature_weights": Parameter((filters, features), features),
            "time_weights": Parameter((filters, count_of(memory, "memory")), memory * self.rank),
            "bias": Parameter((units,), role="bias"),
            "state": Parameter((batch, filters * memory), role="state"),
        }

    def shapes(self, layer: Layer, *inputs: Tensor) -> Shape:
        x, feature_weights, time_weights, bias, state = inputs
        (batch, features), (filters, memory) = check.rank(x, 2), check.rank(time_weights, 2)
        units, extra = divmod(filters, count_of(self.rank, "rank"))
        require(not extra, f"its {filters} filters do not divide by its rank, {self.rank}")
        require(units and features and memory, "its weights must not be empty")
        is_float = check.dtype(x, FLOAT32, INT8) == FLOAT32
        dtype = check.dtype(feature_weights, *((FLOAT32, INT8, UINT8) if is_float else (INT8,)))
        check_input("feature_weights", feature_weights, (filters, features), dtype)
        check_input("time_weights", time_weights, (filters, memory), dtype if is_float else INT16)
        if bias:
            check_input("bias", bias, (units,), FLOAT32 if is_float else INT32)
        check_input("state", state, (batch, filters * memory), FLOAT32 if is_float else INT16)
        require(state.is_variable, "its input 'state' must be a variable")
        return (batch, units)

    def multiply_adds(self, layer: Layer) -> int:
        return layer.input().shape[0] * (layer.input(1).size + layer.input(2).size)

    def ratios(self, layer: Layer) -> tuple[Any, Any]:
        """From the filters' sums to the state's scale, and from the units' to the output's."""
        x, feature, time, state = (layer.input(i).scales[0] for i in (0, 1, 2, 4))
        return x * feature / state, state * time / layer.output.scales[0]

    def reference(self, layer: Layer, *inputs: Array) -> Array:
        x, feature_weights, time_weights, bias, state = inputs
        memory = state.reshape(len(x), *time_weights.shape)
        memory[..., :-1] = memory[..., 1:]
        if x.dtype == FLOAT32:
            memory[..., -1] = self.product(x, feature_weights, layer.input(1))
            terms = memory * recurrence.real_values(time_weights, layer.input(2))
        else:
            sums = (x.astype(np.int64) - layer.input().zero_point) @ feature_weights.T
            newest = rounding.rescale(sums, self.ratios(layer)[0])
            memory[..., -1] = rounding.saturate(newest, INT16)
            terms = memory.astype(np.int64) * time_weights
        totals = terms.reshape(*layer.output.shape, self.rank * memory.shape[2]).sum(-1)
        totals = totals if bias is None else totals + bias
        if x.dtype == FLOAT32:
            return self.squash(totals)
        steps = rounding.rescale(totals, self.ratios(layer)[1])
        return rounding.saturate(steps + layer.output.zero_point, INT8)

    def lower(self, build: Builder, layer: Layer, *inputs: View) -> Value:
        x, feature_weights, time_weights, bias, state = inputs
        memory = build.reshape(state, (x.shape[0], *time_weights.shape))
        newest: Value
        if x.dtype == FLOAT32:
            newest = self.lower_product(build, x, [(feature_weights, layer.input(1))])
            time_weights = recurrence.lower_real_values(time_weights, layer.input(2))
        else:
            sums = lower_rows(build, x, feature_weights, INT32, input_zero=layer.input().zero_point)
            newest = requantize.rescale(sums, self.ratios(layer)[0]).clamp(-32768, 32767)
        build.assign(memory[..., :-1], build.copy(memory[..., 1:]))
        build.assign(memory[..., -1], newest)
        shape = (*layer.output.shape, self.rank * memory.shape[2])
        totals = build.reduce("sum", build.reshape(memory * time_weights, shape), -1)
        totals = totals + bias if bias else totals
        if x.dtype == FLOAT32:
            return self.lower_squash(totals)
        return requantize.finish(requantize.rescale(totals, self.ratios(layer)[1]), layer.output)
