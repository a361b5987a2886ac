"""Reads a `.tflite` file, and checks that its layers can run in their order."""

import io
import mmap
import struct
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from armrun import limits
from armrun.errors import Error
from armrun.formats.flat import Damaged, Document, Table
from armrun.formats.foreign import check_is_tflite
from armrun.formats.tflite import schema
from armrun.formats.tflite.options import read_options
from armrun.formats.tflite.tensors import TensorReader
from armrun.formats.topology import check_nesting, graph_fields
from armrun.graph import Graph, Layer, Model, Signature, Tensor
from armrun.ops import OPERATORS
from armrun.ops.unknown import Unknown

Item = TypeVar("Item")


def read(content: Any, name: str) -> Model:
    """The model's weights are read-only views of `content`."""
    if not isinstance(content, mmap.mmap | memoryview):  # which were checked when they were made
        content = bytes(content)
        check_is_tflite(io.BytesIO(content))
    return Reader(Document(content).root(), name).model


def pick(items: Sequence[Item], index: int, noun: str) -> Item:
    if not 0 <= index < len(items):
        raise Damaged(f"there is no {noun} {index}")
    return items[index]


def read_code(table: Table) -> tuple[str, Any]:
    """An operator's name, and its class if armrun has it."""
    code = max(table.scalar(schema.Code.OLD_CODE, "b"), table.scalar(schema.Code.CODE, "i"))
    if code == schema.CUSTOM_CODE:
        name, origin = table.text(schema.Code.CUSTOM_NAME) or "CUSTOM", "custom"
    else:
        name, origin = schema.operator_names().get(code, f"BUILTIN_{code}"), "builtin"
    kind = OPERATORS.get(name)
    return name, kind if kind and kind.origin == origin else None


class Reader:
    def __init__(self, root: Table, name: str) -> None:
        version = root.scalar(schema.Model.VERSION, "I")
        if version != schema.VERSION:
            raise Error(f"its schema version is {version}, and armrun reads {schema.VERSION}")
        self.codes = [read_code(table) for table in root.tables(schema.Model.CODES)]
        self.tensors = TensorReader(root.tables(schema.Model.BUFFERS))
        tables = root.tables(schema.Model.GRAPHS)
        if not tables:
            raise Damaged("it has no graph")
        count = sum(table.span(schema.Graph.LAYERS, 4)[1] for table in tables)
        if count > limits.MAX_LAYERS:
            raise Error(f"it has {count} layers, past the limit of {limits.MAX_LAYERS}")
        # They all exist before any is read, because a layer may call a later one.
        names = (table.text(schema.Graph.NAME) or f"graph_{at}" for at, table in enumerate(tables))
        self.graphs = [Graph(each, [], [], []) for each in names]
        for graph, table in zip(self.graphs, tables):
            self.fill(graph, table)
        check_nesting(self.graphs)

        self.model = model = Model(name, self.graphs, content=root.document.content)
        model.description = root.text(schema.Model.DESCRIPTION)
        for table in root.tables(schema.Model.SIGNATURES):
            model.signatures[table.text(schema.Signature.KEY)] = self.signature(table)
        for table in root.tables(schema.Model.METADATA):
            data = self.tensors.buffer(table.scalar(schema.Entry.INDEX, "I"))
            root.document.spend(data.size)
            model.metadata[table.text(schema.Entry.NAME)] = data.tobytes()

    def fill(self, graph: Graph, table: Table) -> None:
        tensors = graph.tensors = self.tensors.read_all(table.tables(schema.Graph.TENSORS))
        graph.inputs = pick_tensors(tensors, table, schema.Graph.INPUTS)
        graph.outputs = pick_tensors(tensors, table, schema.Graph.OUTPUTS)
        written: set[Tensor] = set()
        for tensor in graph.inputs:
            tensor.data = None  # what the caller gives replaces any stored value
            self.mark_written(tensor, written)
        for index, each in enumerate(table.tables(schema.Graph.LAYERS)):
            name, kind = pick(self.codes, each.scalar(schema.Layer.CODE, "I"), "operator code")
            try:
                layer = self.layer(each, name, kind, tensors)
                for tensor in layer.given_inputs:
                    self.check_readable(tensor, written)
                for tensor in layer.outputs:
                    self.mark_written(tensor, written)
            except Error as error:
                raise Error(f"layer {index} ({name}): {error}") from None
            layer.index = index
            graph.layers.append(layer)
        for tensor in graph.outputs:
            self.check_readable(tensor, written)

    def check_readable(self, tensor: Tensor, written: set[Tensor]) -> None:
        if tensor in written or tensor.is_constant or tensor.is_variable:
            return
        if tensor.size == 0:  # an empty constant looks like one without a buffer
            tensor.data = np.empty(tensor.shape, tensor.dtype)
        elif tensor not in self.tensors.lacking:
            raise Damaged(f"tensor {tensor.name!r} is read before it is written")

    def mark_written(self, tensor: Tensor, written: set[Tensor]) -> None:
        if tensor in written or tensor.data is not None:
            raise Damaged(f"tensor {tensor.name!r} is written twice")
        written.add(tensor)

    def layer(self, table: Table, name: str, kind: Any, tensors: list[Tensor]) -> Layer:
        indices = table.numbers(schema.Layer.INPUTS)
        inputs = [None if index == -1 else pick(tensors, index, "tensor") for index in indices]
        outputs = pick_tensors(tensors, table, schema.Layer.OUTPUTS)
        lacking = self.tensors.lacking
        lacks = [lacking[tensor] for tensor in inputs + outputs if tensor in lacking]
        if kind is None:
            operator = Unknown(name)
        elif lacks and not graph_fields(kind):  # inside a subgraph, the layer at fault is named
            operator = Unknown(f"{name} on {lacks[0]}")
        elif kind.origin == "custom":
            operator = read_custom(kind, table)
        else:
            operator = kind(**read_options(kind, table, self.graphs))
        intermediates = pick_tensors(tensors, table, schema.Layer.INTERMEDIATES)
        label = outputs[0].name if outputs else name.lower()
        return Layer(label, operator, inputs, outputs, intermediates)

    def signature(self, table: Table) -> Signature:
        graph = pick(self.graphs, table.scalar(schema.Signature.GRAPH, "I"), "subgraph")

        def named(slot: int, ends: list[Tensor]) -> dict[str, Tensor]:
            found = {}
            for entry in table.tables(slot):
                index = entry.scalar(schema.Entry.INDEX, "I")
                found[entry.text(schema.Entry.NAME)] = pick(graph.tensors, index, "tensor")
            table.document.spend(len(ends))
            if not set(found.values()) <= set(ends):
                raise Damaged("a signature names a tensor that is no input or output")
            return found

        inputs = named(schema.Signature.INPUTS, graph.inputs)
        return Signature(graph, inputs, named(schema.Signature.OUTPUTS, graph.outputs))


def pick_tensors(tensors: list[Tensor], table: Table, slot: int) -> list[Tensor]:
    return [pick(tensors, index, "tensor") for index in table.numbers(slot)]


def read_custom(kind: Any, table: Table) -> Any:
    data = table.view(schema.Layer.CUSTOM, schema.Layer.CUSTOM_OFFSET, schema.Layer.CUSTOM_SIZE)
    table.document.spend(data.size)
    try:
        return kind.from_custom(data.tobytes())
    except (ArithmeticError, AssertionError, LookupError, TypeError, ValueError, struct.error):
        # FlexBuffers has no error of its own for bytes that it cannot read.
        raise Damaged("its options cannot be read") from None
