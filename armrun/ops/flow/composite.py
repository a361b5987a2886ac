"""STABLEHLO_COMPOSITE: a named function, which comes with a graph that computes it."""

from dataclasses import replace
from typing import Any

from armrun.errors import require
from armrun.graph import Array, Graph, Layer, Shape, Tensor, placeholder
from armrun.ops.base import Control, Specializer, operator, option
from armrun.ops.evaluate import run_graph


def rename(layers: list[Layer], results: list[Tensor], outputs: list[Tensor]) -> None:
    """Of the tensors that inlined layers make, only the results have a place in the outer graph."""
    outer = dict(zip(results, outputs))
    for tensor in (tensor for layer in layers for tensor in layer.outputs):
        known = outer.get(tensor)
        tensor.name, tensor.index = (known.name, known.index) if known else (tensor.name, -1)


@operator("STABLEHLO_COMPOSITE", "StableHLOCompositeOptions")
class Composite(Control):
    """Its decomposition is inlined, so constants that go in stay constants."""

    composite: str = option("", "Name")  # such as "odml.rms_norm"
    decomposition: Graph = option(None, "DecompositionSubgraphIndex")
    attributes: tuple[int, ...] = option((), "CompositeAttributes")  # the bytes of a FlexBuffer
    version: int = 0

    def output_count(self, layer: Layer) -> int:
        return len(self.decomposition.outputs)

    def dtypes(self, layer: Layer) -> Any:
        return [tensor.dtype for tensor in self.decomposition.outputs]

    def shapes(self, layer: Layer, *values: Tensor) -> list[Shape]:
        return [tensor.shape for tensor in self.decomposition.outputs]

    def reference(self, layer: Layer, *values: Array) -> list[Array]:
        return run_graph(self.decomposition, values)

    def expand(self, specializer: Specializer, layer: Layer) -> list[Tensor]:
        require(self.decomposition, "it has no decomposition")
        given = self.decomposition.outputs
        is_alike = self.dtypes(layer) == [tensor.dtype for tensor in layer.outputs]
        require(is_alike, f"its decomposition gives {given} for {layer.outputs}")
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
