"""WHILE and IF.

In a static graph their subgraphs are static too, and run between jumps in one program. Whatever
those read from outside is added to the inputs of the layer and of the subgraphs. Where shapes
depend on data there is no static form, and `drive` runs the subgraphs one call at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from armrun.compiler.builder import Builder
from armrun.compiler.primitives import Jump, Label
from armrun.compiler.values import View
from armrun.errors import DataDependent, require
from armrun.graph import Array, Graph, Layer, Shape, Tensor
from armrun.limits import MAX_UNROLLED_LAYERS
from armrun.ops.base import Operator, operator, option
from armrun.ops.evaluate import run_graph
from armrun.ops.lowering import lower_call
from armrun.ops.row_updates import with_row_updates
from armrun.ops.specialize import Specializer, placeholder

Call = Callable[[Graph, Sequence[Array]], list[Array]]


def _flag(tensors: Sequence[Tensor]) -> Tensor:
    is_flag = len(tensors) == 1 and tensors[0].dtype == np.bool_ and tensors[0].size == 1
    require(is_flag, f"its condition must be one bool, not {list(tensors)}")
    return tensors[0]


def _check_types(given: Sequence[Tensor], wanted: Sequence[Tensor]) -> None:
    same = [tensor.dtype for tensor in given] == [tensor.dtype for tensor in wanted]
    require(same, f"its subgraph gives {list(given)} for {list(wanted)}")


def _close(graphs: Sequence[Graph], parameters: list[Tensor]) -> list[Tensor]:
    """Gives the graphs the parameters as inputs, and then all else that they read. Returns that."""
    free = dict.fromkeys(tensor for graph in graphs for tensor in graph.free_tensors())
    captured = [tensor for tensor in free if tensor not in parameters]
    for graph in graphs:
        graph.inputs = parameters + captured
    return captured


@operator("WHILE", "WhileOptions")
class While(Operator):
    """Replaces the values with the body's outputs for as long as the condition holds."""

    condition: Graph = option(None, "CondSubgraphIndex")
    body: Graph = option(None, "BodySubgraphIndex")

    def output_count(self, layer: Layer) -> int:
        return len(self.body.outputs)

    def dtypes(self, layer: Layer) -> Any:
        return [tensor.dtype for tensor in self.body.outputs]

    def shapes(self, layer: Layer, *values: Tensor) -> list[Shape]:
        return [tensor.shape for tensor in values[: len(self.body.outputs)]]

    def drive(self, layer: Layer, call: Call, values: Sequence[Array]) -> list[Array]:
        values, count = list(values), len(self.body.outputs)
        while call(self.condition, values)[0].item():
            values[:count] = call(self.body, values)
        return values[:count]

    def reference(self, layer: Layer, *values: Array) -> list[Array]:
        return self.drive(layer, run_graph, values)

    def lower(self, build: Builder, layer: Layer, *values: View) -> list[View]:
        carried = [build.copy(value, mutable=True) for value in values[: len(layer.outputs)]]
        arguments = carried + list(values[len(carried) :])
        start, end = Label(), Label()
        build.emit(start)
        with build.branch():
            build.emit(Jump(target=end, unless=lower_call(build, self.condition, arguments)[0]))
            buffers = {view.buffer for view in carried}
            # All are replaced at once, so one that is a view of another is set aside first.
            changes = [
                (old, build.copy(new) if new.buffer in buffers else new)
                for old, new in zip(carried, lower_call(build, self.body, arguments))
                if vars(new) != vars(old)
            ]
            for old, new in changes:
                build.assign(old, new)
            build.emit(Jump(target=start))
        build.emit(end)
        return carried

    def expand(self, specializer: Specializer, layer: Layer) -> list[Tensor]:
        require(self.condition and self.body, "it needs a condition and a body")
        _check_types(self.body.outputs, self.body.inputs)
        _check_types(self.body.outputs, layer.outputs)
        require(len(layer.given_inputs) == len(layer.outputs), "it needs an input for each output")
        try:
            return self._looped(specializer, layer)
        except DataDependent:
            return self._unrolled(specializer, layer.given_inputs)

    def _looped(self, specializer: Specializer, layer: Layer) -> list[Tensor]:
        """Only the values that the body changes are carried. So constants stay constants."""
        values, source = layer.given_inputs, self.body
        changing = [i for i, tensor in enumerate(source.outputs) if tensor is not source.inputs[i]]
        _check_types([values[i] for i in changing], [source.inputs[i] for i in changing])
        arguments, outputs = list(values), list(values)
        for i in changing:
            arguments[i] = placeholder(source.inputs[i], values[i].shape)
            outputs[i] = layer.outputs[i]
        condition = specializer.nested(self.condition, arguments)
        _flag(condition.outputs)
        body = specializer.nested(with_row_updates(source), arguments)
        body.outputs = [body.outputs[i] for i in changing]
        parameters = [arguments[i] for i in changing]
        if [tensor.shape for tensor in body.outputs] != [tensor.shape for tensor in parameters]:
            raise DataDependent("its shapes change from turn to turn")
        captured = _close([condition, body], parameters)
        layer.operator = While(condition, body)
        layer.inputs = [*(values[i] for i in changing), *captured]
        layer.outputs = [outputs[i] for i in changing]
        specializer.keep(layer)
        return outputs

    def _unrolled(self, specializer: Specializer, values: list[Tensor]) -> list[Tensor]:
        """Raises `DataDependent` unless the count of turns is constant and small."""
        limit = specializer.visited + MAX_UNROLLED_LAYERS
        for _ in range(MAX_UNROLLED_LAYERS):
            if not _flag(specializer.inline(self.condition, values)).values.item():
                return values
            if specializer.visited > limit:
                break
            values = specializer.inline(self.body, values)
        raise DataDependent("it has too many turns to unroll")


@operator("IF", "IfOptions")
class If(Operator):
    """The outputs of one of two graphs, which both take the values."""

    then: Graph = option(None, "ThenSubgraphIndex")
    otherwise: Graph = option(None, "ElseSubgraphIndex")

    def output_count(self, layer: Layer) -> int:
        return len(self.then.outputs)

    def dtypes(self, layer: Layer) -> Any:
        return [tensor.dtype for tensor in self.then.outputs]

    def shapes(self, layer: Layer, condition: Tensor, *values: Tensor) -> list[Shape]:
        return [tensor.shape for tensor in self.then.outputs]

    def drive(self, layer: Layer, call: Call, inputs: Sequence[Array]) -> list[Array]:
        return call(self.then if inputs[0].item() else self.otherwise, inputs[1:])

    def reference(self, layer: Layer, condition: Array, *values: Array) -> list[Array]:
        return self.drive(layer, run_graph, [condition, *values])

    def lower(self, build: Builder, layer: Layer, condition: View, *values: View) -> list[View]:
        outputs = [build.empty(each.shape, each.dtype, mutable=True) for each in layer.outputs]
        otherwise, end = Label(), Label()

        def branch(graph: Graph) -> None:
            with build.branch():
                for output, view in zip(outputs, lower_call(build, graph, values)):
                    build.assign(output, view)

        build.emit(Jump(target=otherwise, unless=condition))
        branch(self.then)
        build.emit(Jump(target=end))
        build.emit(otherwise)
        branch(self.otherwise)
        build.emit(end)
        return outputs

    def expand(self, specializer: Specializer, layer: Layer) -> list[Tensor]:
        require(self.then and self.otherwise, "it needs two branches")
        _check_types(self.then.outputs, layer.outputs)
        _check_types(self.otherwise.outputs, layer.outputs)
        condition, values = _flag([layer.input()]), layer.given_inputs[1:]
        if condition.is_constant:
            return specializer.inline(
                self.then if condition.values.item() else self.otherwise, values
            )
        branches = [specializer.nested(graph, values) for graph in (self.then, self.otherwise)]
        first, second = ([tensor.shape for tensor in graph.outputs] for graph in branches)
        if first != second:
            raise DataDependent("its branches give different shapes")
        inputs: list[Tensor | None] = [condition, *_close(branches, [])]
        return specializer.keep(replace(layer, operator=If(*branches), inputs=inputs))
