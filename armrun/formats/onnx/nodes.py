"""The operator of an ONNX node. It expands to others when its graph is specialized."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from armrun.errors import DataDependent, Error, located, require
from armrun.formats.onnx.quantized import ON_INTEGERS, replayable
from armrun.formats.onnx.tracing import TRACE, Trace, Value
from armrun.graph import Array, Graph, Layer, Tensor
from armrun.ops.base import Control, results
from armrun.ops.flow.control import Call, rename

KEEP_SCALES = "QLinear|QGemm|DequantizeLinear|MaxPool"  # other nodes compute with stored values


@dataclass(eq=False)
class Node(Control):
    name: str = field()  # type: ignore[misc]
    attributes: dict[str, Any]
    translate: Any  # takes a `Value` or None for each input, and a function for each subgraph
    outputs: list[Tensor]  # the file's, which need not state types and shapes: `expand` notes them
    graphs: tuple[Graph, ...] = ()
    captured: int = 0  # how many of its last inputs are what its subgraphs read from outside

    axis = property(lambda self: self.attributes.get("axis", 0))

    @property
    def options(self) -> dict[str, Any]:
        return {k: x.tolist() if hasattr(x, "dtype") else x for k, x in self.attributes.items()}

    def expand(self, specializer: Any, layer: Layer) -> list[Tensor]:
        before, token = len(specializer.layers), TRACE.set(Trace(specializer, specializer.calls[0]))
        try:
            with located(repr(layer.name)), np.errstate(all="ignore"):
                given = results(self._apply([x and Value(x) for x in layer.inputs]))
                require(len(given) >= len(self.outputs), f"output {len(given)} is not supported")
        except AttributeError as error:
            raise Error(f"{layer.name!r}: it lacks an input, or an attribute is wrong") from error
        except DataDependent as error:
            # Only an input can be waited for. The smallest is the likeliest to hold sizes.
            waiting = [tensor for tensor in layer.given_inputs if not tensor.is_constant]
            if waiting and error.tensor not in waiting:
                error.tensor = min(waiting, key=lambda tensor: tensor.size)
            raise
        finally:
            TRACE.reset(token)
        outputs = [value.tensor for value in given[: len(self.outputs)]]
        rename(specializer.layers[before:], outputs, layer.outputs)
        for stated, found in zip(self.outputs, outputs):
            stated.dtype, stated.shape = found.dtype, stated.shape or found.shape
        return outputs

    def _apply(self, values: list[Any]) -> Any:
        if not re.search(KEEP_SCALES, self.name):
            values = [value and value.labelled(None) for value in values]
        if self.name in ON_INTEGERS.split():
            return replayable(self.translate, *values, is_clamp=self.name in ("Relu", "Clip"))
        own = len(values) - self.captured
        graphs = {key: x for key, x in self.attributes.items() if isinstance(x, Graph)}
        bodies = {key: partial(call, graph, values[own:]) for key, graph in graphs.items()}
        return self.translate(*values[:own], **bodies)


class Flow(Node):
    """An If or a Loop. Where its shapes depend on data, its subgraphs run one call at a time."""

    def drive(self, layer: Layer, run: Call, arrays: Sequence[Array]) -> list[Array]:
        given = iter(arrays)
        first, *rest = list[Any](tensor and next(given) for tensor in layer.inputs)
        if self.name == "If":
            return run(self.attributes["then_branch" if first else "else_branch"], rest)
        body, going, values = self.graphs[0], rest[0] is None or rest[0], rest[1:]
        count, rows = len(values) - self.captured, list[Any]()
        while going and (first is None or len(rows) < first):
            going, *new = run(body, [np.array(len(rows), np.int64), np.array(True), *values])
            values[:count] = new[:count]
            rows.append(new[count:])
        empty = [np.empty((0, *t.shape), t.dtype) for t in body.outputs[1 + count :]]
        return (values[:count] + (list(map(np.stack, zip(*rows))) or empty))[: len(layer.outputs)]


def call(graph: Graph, captured: Sequence[Any], *arguments: Any) -> list[Value]:
    tensors = [value.tensor for value in (*arguments, *captured) if value]
    for stated, given in zip(graph.inputs, tensors):
        stated.dtype = given.dtype
    return list(map(Value, TRACE.get().specializer.inline(graph, tensors)))
