"""Gives the loops of Keras's recurrent layers a static body.

They store step i as concatenate(rows[:i], row, rows[i + 1:]). The sizes of those slices follow the
counter, and the copies make the loop quadratic. Both go away if the row is written in place.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from armrun.errors import DataDependent, require
from armrun.graph import Array, Graph, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import View
from armrun.ops.base import Operator


class SetRow(Operator):
    """Its lowering overwrites `rows`, which must be a loop's own buffer with no other reader."""

    name = "SET_ROW"
    origin = "armrun"
    input_names = ("rows", "index", "row")
    required_inputs = frozenset(input_names)
    is_variadic = False

    def shapes(self, layer: Layer, rows: Tensor, index: Tensor, row: Tensor) -> Shape:
        if not rows.size or row.shape != (1, *rows.shape[1:]) or index.size != 1:
            raise DataDependent("it does not replace one row")
        return rows.shape

    def reference(self, layer: Layer, rows: Array, index: Array, row: Array) -> Array:
        require(0 <= index.item() < len(rows), f"row {index.item()} is out of range")
        updated = rows.copy()
        updated[index.item()] = row[0]
        return updated

    def lower(self, build: Builder, layer: Layer, rows: View, index: View, row: View) -> View:
        build.scatter("set", build.reshape(rows, (rows.shape[0], row.size)), index, row)
        return rows


def with_row_updates(body: Graph) -> Graph:
    """The body, with `SetRow` for each such concatenation. Its two slices go."""
    matcher = _Matcher(body)
    layers = [matcher.row_update(layer) or layer for layer in body.layers]
    return replace(body, layers=[layer for layer in layers if layer not in matcher.slices])


def _is_all(tensor: Tensor, value: int) -> bool:
    return tensor.is_constant and bool((tensor.values == value).all())


def _encoding(tensor: Tensor) -> tuple[object, ...]:
    return tensor.dtype, tensor.scale, tensor.zero_point


class _Matcher:
    def __init__(self, body: Graph) -> None:
        self.body = body
        self.makers = {tensor: layer for layer in body.layers for tensor in layer.outputs}
        self.readers = Counter(t for layer in body.layers for t in layer.inputs)
        self.readers.update(body.outputs)
        self.slices: set[Layer] = set()

    def operands(self, tensor: Tensor | None, name: str, count: int) -> list[Tensor]:
        """The inputs of the layer that makes a tensor, if that is such a layer."""
        layer = self.makers.get(tensor) if tensor else None
        fits = layer and layer.operator.name == name and len(layer.given_inputs) == count
        plain = layer and getattr(layer.operator, "activation", "none") == "none"
        return layer.given_inputs if layer and fits and plain else []

    def leading(self, vector: Tensor, rest: int) -> Tensor | None:
        """The scalar n, if the vector is [n, rest, rest, ...]."""
        if self.operands(vector, "CONCATENATION", 2):
            first, others = self.makers[vector].given_inputs
            reshaped = self.operands(first, "RESHAPE", 2) or self.operands(first, "EXPAND_DIMS", 2)
            return reshaped[0] if reshaped and _is_all(others, rest) else None
        return None

    def row_update(self, layer: Layer) -> Layer | None:
        parts = self.operands(layer.output, "CONCATENATION", 3) if layer.outputs else []
        if not parts or layer.operator.axis != 0:
            return None
        before, row, after = parts
        head, tail = self.operands(before, "SLICE", 3), self.operands(after, "SLICE", 3)
        if not head or not tail or not _is_all(head[1], 0) or not _is_all(tail[2], -1):
            return None
        rows, index = head[0], self.leading(head[2], -1)
        following = self.operands(self.leading(tail[1], 0), "ADD", 2)
        if (
            following
            and following[0] is index
            and _is_all(following[1], 1)
            and tail[0] is rows
            and rows in self.body.inputs
            and [self.readers[tensor] for tensor in (rows, before, after)] == [2, 1, 1]
            and _encoding(rows) == _encoding(row) == _encoding(layer.output)
        ):
            self.slices |= {self.makers[before], self.makers[after]}
            return replace(layer, operator=SetRow(), inputs=[rows, index, row])
        return None
