"""Makes a graph static: fixes every shape, folds constants and resolves control flow.

The source graph is left as it is. Static tensors and layers are copies with the same names and
indices, except for the file's constants and variables, which all copies share.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from armrun.compiler.row_updates import with_row_updates
from armrun.errors import DataDependent, Error, located, require
from armrun.graph import Array, Graph, Layer, Shape, Tensor, bound, needed, placeholder
from armrun.limits import MAX_LAYERS, MAX_NESTING, check_memory, check_shape
from armrun.ops import base
from armrun.ops.base import OPERATORS
from armrun.ops.evaluate import infer, run_layer
from armrun.ops.unknown import check_operators

SHAPE_READERS = ("SHAPE", "RANK")  # they fold whatever their input holds
MAX_REFOLDED = 4  # folding again is recursive, so constants deeper in a chain are kept
MAX_EAGER_BYTES = 256 << 10
Resources = dict[Any, Any]  # what control operators keep for the life of a model


class Folded(Tensor):
    """A computed constant. It can be dropped once it is packed, and comes back when asked for.

    So float16 weights do not stay in memory as float32 beside their packed copy.
    """

    source: Layer
    depth: int  # how many layers it may take to compute it again

    @cached_property
    def data(self) -> Array:  # type: ignore[override]
        return _fold(self.source)[self.source.outputs.index(self)]

    @property
    def is_constant(self) -> bool:
        return True

    def drop(self) -> None:
        if self.depth <= MAX_REFOLDED:
            vars(self).pop("data", None)


@dataclass(eq=False)
class Stage:
    """As much of a graph as is static. Unless `rest` is None, its outputs are the inputs of that.

    The rest can be specialized once the stage has run, with `deciding` as a constant. If there is
    a `driven` layer, the first outputs are its inputs, and its outputs take their place.
    """

    graph: Graph
    rest: Graph | None = None
    deciding: Tensor | None = None
    driven: Layer | None = None
    folded: list[Folded] = field(default_factory=list)


class Specializer(base.Specializer):
    """Collects static layers.

    An operator with a method `expand(specializer, layer)` calls this itself, and returns the
    static tensors that stand for the layer's outputs.
    """

    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self.layers: list[Layer] = []
        self.folded: list[Folded] = []
        self.calls: list[Layer] = []  # the control layers that are being expanded
        self.notes: dict[Tensor, Any] = {}  # what operators that expand tell later ones
        self.visited = self.folded_bytes = 0

    def inline(self, graph: Graph, arguments: Sequence[Tensor]) -> list[Tensor]:
        """Appends a graph's layers, with these static tensors as its inputs. Gives its outputs."""
        agree = (a.dtype == b.dtype or b.is_variable for a, b in zip(graph.inputs, arguments))
        if len(graph.inputs) != len(arguments) or not all(agree):
            raise Error(f"graph {graph.name!r} takes {graph.inputs}, and is given {arguments}")
        statics = dict(zip(graph.inputs, arguments))
        for layer in graph.layers:
            self.visit(layer, statics)
        return [_static(tensor, statics) for tensor in graph.outputs]

    def nested(self, graph: Graph, arguments: Sequence[Tensor], is_loop: bool = False) -> Graph:
        """As `inline`, with the layers in a graph of their own. It has no inputs yet."""
        outer, self.layers = self.layers, []
        try:
            outputs = self.inline(with_row_updates(graph) if is_loop else graph, arguments)
            return Graph(graph.name, [], outputs, needed(self.layers, outputs))
        finally:
            self.layers = outer

    def visit(self, source: Layer, statics: dict[Tensor, Tensor]) -> None:
        self.visited += 1
        require(self.visited <= MAX_LAYERS, f"it is past the limit of {MAX_LAYERS:,} layers")
        with located(source):
            inputs = [tensor and _static(tensor, statics) for tensor in source.inputs]
            outputs = [placeholder(tensor) for tensor in source.outputs]
            at = self.calls[0].index if self.calls else source.index
            layer = Layer(source.name, source.operator, inputs, outputs, source.intermediates, at)
            outputs = self._expand(layer) if hasattr(layer.operator, "expand") else self.add(layer)
            if len(outputs) != len(source.outputs):
                raise Error(f"it has {len(source.outputs)} outputs, and must have {len(outputs)}")
        statics.update(zip(source.outputs, outputs))

    def _expand(self, layer: Layer) -> list[Tensor]:
        require(len(self.calls) < MAX_NESTING, f"it is past the nesting limit of {MAX_NESTING}")
        self.calls.append(layer)
        try:
            return layer.operator.expand(self, layer)
        finally:
            self.calls.pop()

    def keep(self, layer: Layer) -> list[Tensor]:
        """Infers a layer of static inputs, and appends it even if those are constant."""
        infer(layer)
        self.layers.append(layer)
        return layer.outputs

    def add(self, layer: Layer) -> list[Tensor]:
        """Infers a layer of static inputs, and folds it or appends it."""
        infer(layer)
        if layer.operator.name in SHAPE_READERS:
            hollow = np.broadcast_to(np.zeros((), layer.input().dtype), layer.input().shape)
            return [bound(layer.output, *run_layer(layer, [hollow]))]
        if not all(tensor.is_constant for tensor in layer.given_inputs):
            if layer.operator.counts_outputs and self.calls:
                raise DataDependent("its shape depends on the values of its inputs")
            self.layers.append(layer)
            return layer.outputs
        self.folded_bytes += sum(tensor.nbytes for tensor in layer.outputs)
        check_memory(self.folded_bytes)
        depth = 1 + max((t.depth for t in layer.inputs if isinstance(t, Folded)), default=0)
        # A large constant waits until it is asked for: it may never be, and the total is checked.
        is_large = any(tensor.nbytes > MAX_EAGER_BYTES for tensor in layer.outputs)
        waits = is_large and depth <= MAX_REFOLDED and not layer.operator.counts_outputs
        hollows = (np.broadcast_to(np.zeros((), t.dtype), t.shape) for t in layer.outputs)
        outputs = []
        for tensor, array in zip(layer.outputs, hollows if waits else _fold(layer)):
            outputs.append(Folded(**vars(bound(tensor, array))))
            outputs[-1].source, outputs[-1].depth = layer, depth
            if waits:
                outputs[-1].drop()
        layer.outputs = list(outputs)
        self.folded += outputs
        return layer.outputs


def _fold(layer: Layer) -> list[Array]:
    return run_layer(layer, [t.values.reshape(t.shape) if t else None for t in layer.inputs])


def _static(tensor: Tensor, statics: dict[Tensor, Tensor]) -> Tensor:
    if tensor in statics:
        return statics[tensor]
    if tensor.is_constant or tensor.is_variable:
        return tensor
    if not tensor.size:  # a file stores no bytes for an empty constant
        return bound(tensor, np.empty(tensor.shape, tensor.dtype))
    raise Error(f"tensor {tensor.name!r} is read before it is written")


def first_stage(
    graph: Graph, arguments: Sequence[Shape | Array], resources: Resources, prune: bool = True
) -> Stage:
    """Specializes up to the first shape that depends on data. An array makes an input constant."""
    statics = {
        tensor: placeholder(tensor, given) if isinstance(given, tuple) else bound(tensor, given)
        for tensor, given in zip(graph.inputs, arguments, strict=True)
    }
    inputs = [statics[tensor] for tensor in graph.inputs]
    for tensor in inputs:
        check_shape(tensor.shape, tensor.dtype.itemsize)
    specializer = Specializer(resources)
    layers = specializer.layers
    for tensor in graph.inputs:
        if tensor.is_variable:  # state that the caller passes in
            assign = OPERATORS["ASSIGN_VARIABLE"]()
            layers.append(Layer(tensor.name, assign, [tensor, statics.pop(tensor)], []))
    ends = [placeholder(t) if t.is_constant else t for t in inputs]
    stage = Stage(Graph(graph.name, ends, [], []))
    for at, layer in enumerate(graph.layers):
        before = len(layers)
        try:
            specializer.visit(layer, statics)
        except DataDependent as error:
            del layers[before:]
            if hasattr(layer.operator, "opened"):  # so that the cut can fall inside it
                return first_stage(layer.operator.opened(graph, at), arguments, resources, prune)
            if hasattr(layer.operator, "drive"):
                _cut(stage, graph, at + 1, statics, layer)
            else:
                _cut(stage, graph, at, statics)
                stage.deciding = error.tensor
                if error.tensor not in stage.graph.outputs:
                    raise
            break
        if len(layers) > before and layer.operator.counts_outputs and layer is not graph.layers[-1]:
            _cut(stage, graph, at + 1, statics)
            break
    else:
        with located("its outputs"):
            stage.graph.outputs = [_static(tensor, statics) for tensor in graph.outputs]
    prune |= bool(specializer.notes)  # quantized ONNX nodes leave unused float twins
    stage.graph.layers = needed(layers, stage.graph.outputs) if prune else layers
    stage.folded = specializer.folded
    return stage


def _cut(
    stage: Stage, graph: Graph, at: int, statics: dict[Tensor, Tensor], driven: Layer | None = None
) -> None:
    """Leaves the layers from `at` on for later, with what they need from the stage as inputs."""
    live: dict[Tensor, None] = {}

    def carried(tensor: Tensor) -> Tensor:
        static = statics.get(tensor, tensor)
        if tensor in statics and not (static.is_constant or static.is_variable):
            live[static] = None
        return static

    layers = [
        Layer(**{**vars(layer), "inputs": [tensor and carried(tensor) for tensor in layer.inputs]})
        for layer in graph.layers[at:]
    ]
    outputs = [carried(tensor) for tensor in graph.outputs]
    stage.graph.outputs, stage.rest = list(live), Graph(graph.name, list(live), outputs, layers)
    if driven:
        stage.driven = driven
        stage.graph.outputs[:0] = [_static(tensor, statics) for tensor in driven.given_inputs]
        stage.rest.inputs[:0] = driven.outputs


def specialize(graph: Graph, shapes: Sequence[Sequence[int]] | None = None) -> Graph:
    """The static graph for inputs of these shapes, or of the stored ones.

    Raises `DataDependent` if there is none. `Network` runs such a graph in stages.
    """
    check_operators(graph)
    shapes = [tensor.shape for tensor in graph.inputs] if shapes is None else shapes
    stage = first_stage(graph, [tuple(shape) for shape in shapes], {})
    if stage.rest:
        raise DataDependent("some of its shapes depend on the values of its inputs")
    return stage.graph
