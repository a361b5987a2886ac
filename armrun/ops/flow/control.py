"""Operators that call subgraphs: loops, branches and composites.

In a static graph the subgraphs are static too, and run between jumps in one program. Whatever
those read from outside is added to the inputs of the layer and of the subgraphs. Where shapes
depend on data there is no static form, and `drive` runs the subgraphs one call at a time.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from armrun.errors import DataDependent, require
from armrun.graph import Array, DType, Graph, Layer, Shape, Tensor, placeholder
from armrun.ir.builder import Builder
from armrun.ir.primitives import Jump, Label
from armrun.ir.values import View, apply
from armrun.limits import MAX_UNROLLED_LAYERS
from armrun.ops.base import Control, Specializer, operator, option
from armrun.ops.evaluate import run_graph

Call = Callable[[Graph, Sequence[Array]], list[Array]]


def _single(tensors: Sequence[Tensor], role: str = "condition", dtype: str = "bool") -> Tensor:
    fits = len(tensors) == 1 and tensors[0].dtype == dtype and tensors[0].size == 1
    require(fits, f"its {role} must be one {dtype}, not {list(tensors)}")
    return tensors[0]


def _types(tensors: Sequence[Tensor]) -> list[DType]:
    return [tensor.dtype for tensor in tensors]


def _check_types(given: Sequence[Tensor], wanted: Sequence[Tensor]) -> None:
    require(_types(given) == _types(wanted), f"its subgraph gives {list(given)} for {list(wanted)}")


def close(graphs: Sequence[Graph], parameters: list[Tensor]) -> list[Tensor]:
    """Gives the graphs the parameters as inputs, and then all else that they read. Returns that."""
    free = dict.fromkeys(tensor for graph in graphs for tensor in graph.free_tensors())
    captured = [tensor for tensor in free if tensor not in parameters]
    for graph in graphs:
        graph.inputs = parameters + captured
    return captured


@operator("WHILE", "WhileOptions")
class While(Control):
    """Replaces the values with the body's outputs for as long as the condition holds."""

    condition: Graph = option(None, "CondSubgraphIndex")
    body: Graph = option(None, "BodySubgraphIndex")

    output_types = property(lambda self: _types(self.body.outputs))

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
            build.emit(Jump(target=end, unless=build.call(self.condition, arguments)[0]))
            buffers = {view.buffer for view in carried}
            # All are replaced at once, so one that is a view of another is set aside first.
            changes = [
                (old, build.copy(new) if new.buffer in buffers else new)
                for old, new in zip(carried, build.call(self.body, arguments))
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
        _single(condition.outputs)
        body = specializer.nested(source, arguments, is_loop=True)
        body.outputs = [body.outputs[i] for i in changing]
        parameters = [arguments[i] for i in changing]
        if [tensor.shape for tensor in body.outputs] != [tensor.shape for tensor in parameters]:
            raise DataDependent("its shapes change from turn to turn")
        captured = close([condition, body], parameters)
        layer.operator = While(condition, body)
        layer.inputs = [*(values[i] for i in changing), *captured]
        layer.outputs = [outputs[i] for i in changing]
        specializer.keep(layer)
        return outputs

    def _unrolled(self, specializer: Specializer, values: list[Tensor]) -> list[Tensor]:
        """Raises `DataDependent` unless the count of turns is constant and small."""
        limit = specializer.visited + MAX_UNROLLED_LAYERS
        for _ in range(MAX_UNROLLED_LAYERS):
            if not _single(specializer.inline(self.condition, values)).values.item():
                return values
            if specializer.visited > limit:
                break
            values = specializer.inline(self.body, values)
        raise DataDependent("it has too many turns to unroll")


class Choice(Control):
    """The outputs of one of several graphs, which all take the values after the first input."""

    selector_type: ClassVar[str]
    chosen: Callable[..., Graph]  # by the selector's value
    is_chosen: Callable[..., View]  # the same as a bool, for each place but the last
    with_graphs: "Callable[..., Choice]"
    graphs: Any

    @property
    def output_types(self) -> list[DType]:
        require(self.graphs and all(self.graphs), "it lacks a branch")
        return _types(self.graphs[0].outputs)

    def shapes(self, layer: Layer, selector: Tensor, *values: Tensor) -> list[Shape]:
        return [tensor.shape for tensor in self.graphs[0].outputs]

    def drive(self, layer: Layer, call: Call, inputs: Sequence[Array]) -> list[Array]:
        return call(self.chosen(inputs[0]), inputs[1:])

    def lower(self, build: Builder, layer: Layer, selector: View, *values: View) -> list[View]:
        outputs = [build.empty(each.shape, each.dtype, mutable=True) for each in layer.outputs]
        end = Label()

        def branch(graph: Graph) -> None:
            with build.branch():
                for output, view in zip(outputs, build.call(graph, values)):
                    build.assign(output, view)

        for place, graph in enumerate(self.graphs[:-1]):
            following = Label()
            build.emit(Jump(target=following, unless=self.is_chosen(build, selector, place)))
            branch(graph)
            build.emit(Jump(target=end))
            build.emit(following)
        branch(self.graphs[-1])
        build.emit(end)
        return outputs

    def expand(self, specializer: Specializer, layer: Layer) -> list[Tensor]:
        self.output_count(layer)
        for graph in self.graphs:
            _check_types(graph.outputs, layer.outputs)
        selector, values = layer.input(), layer.given_inputs[1:]
        _single([selector], self.input_names[0], self.selector_type)
        if selector.is_constant:
            return specializer.inline(self.chosen(selector.values), values)
        branches = [specializer.nested(graph, values) for graph in self.graphs]
        if len({tuple(tensor.shape for tensor in graph.outputs) for graph in branches}) > 1:
            raise DataDependent("its branches give different shapes")
        inputs: list[Tensor | None] = [selector, *close(branches, [])]
        return specializer.keep(replace(layer, operator=self.with_graphs(branches), inputs=inputs))


@operator("IF", "IfOptions")
class If(Choice):
    then: Graph = option(None, "ThenSubgraphIndex")
    otherwise: Graph = option(None, "ElseSubgraphIndex")

    selector_type = "bool"
    graphs = property(lambda self: (self.then, self.otherwise))

    def with_graphs(self, graphs: list[Graph]) -> Choice:
        return If(*graphs)

    def chosen(self, condition: Array) -> Graph:
        return self.then if condition.item() else self.otherwise

    def is_chosen(self, build: Builder, condition: View, place: int) -> View:
        return condition

    def reference(self, layer: Layer, condition: Array, *values: Array) -> list[Array]:
        return run_graph(self.chosen(condition), values)


@operator("STABLEHLO_CASE", "StablehloCaseOptions")
class Case(Choice):
    """An index that is out of range chooses the last branch."""

    branches: tuple[Graph, ...] = option((), "BranchSubgraphIndices")

    selector_type = "int32"
    graphs = property(lambda self: self.branches)

    def with_graphs(self, graphs: list[Graph]) -> Choice:
        return Case(tuple(graphs))

    def chosen(self, index: Array) -> Graph:
        return self.branches[index.item() if 0 <= index.item() < len(self.branches) else -1]

    def is_chosen(self, build: Builder, index: View, place: int) -> View:
        return build.store(apply("equal", index, place), np.bool_)

    def reference(self, layer: Layer, index: Array, *values: Array) -> list[Array]:
        return run_graph(self.chosen(index), values)


def rename(layers: list[Layer], results: list[Tensor], outputs: list[Tensor]) -> None:
    """Of the tensors that inlined layers make, only the results have a place in the outer graph."""
    outer = dict(zip(results, outputs))
    for tensor in (tensor for layer in layers for tensor in layer.outputs):
        known = outer.get(tensor)
        tensor.name, tensor.index = (known.name, known.index) if known else (tensor.name, -1)


@operator("STABLEHLO_COMPOSITE", "StableHLOCompositeOptions")
class Composite(Control):
    """A named function with a graph that computes it. That is inlined, so constants stay so."""

    composite: str = option("", "Name")  # such as "odml.rms_norm"
    decomposition: Graph = option(None, "DecompositionSubgraphIndex")
    attributes: tuple[int, ...] = option((), "CompositeAttributes")  # the bytes of a FlexBuffer
    version: int = 0

    output_types = property(lambda self: _types(self.decomposition.outputs))

    def shapes(self, layer: Layer, *values: Tensor) -> list[Shape]:
        return [tensor.shape for tensor in self.decomposition.outputs]

    def reference(self, layer: Layer, *values: Array) -> list[Array]:
        return run_graph(self.decomposition, values)

    def expand(self, specializer: Specializer, layer: Layer) -> list[Tensor]:
        require(self.decomposition, "it has no decomposition")
        _check_types(self.decomposition.outputs, layer.outputs)
        before = len(specializer.layers)
        outputs = specializer.inline(self.decomposition, layer.given_inputs)
        rename(specializer.layers[before:], outputs, layer.outputs)
        return outputs

    def opened(self, graph: Graph, at: int) -> Graph:
        """The graph with the decomposition's layers in place of layer `at`."""
        layer, inner = graph.layers[at], self.decomposition
        new: dict[Any, Any] = dict(zip(inner.inputs, layer.given_inputs))
        new |= {t: placeholder(t) for each in inner.layers for t in each.outputs}
        new |= {outer: new.get(t, t) for outer, t in zip(layer.outputs, inner.outputs)}

        def renamed(tensors: list[Any]) -> list[Any]:
            return [new.get(tensor, tensor) for tensor in tensors]

        rest = [replace(each, index=layer.index) for each in inner.layers] + graph.layers[at + 1 :]
        rest = [replace(x, inputs=renamed(x.inputs), outputs=renamed(x.outputs)) for x in rest]
        rename(rest[: len(inner.layers)], renamed(layer.outputs), layer.outputs)
        return Graph(graph.name, graph.inputs, renamed(graph.outputs), graph.layers[:at] + rest)
