"""Compiles a map's expression for the accumulator machine of native/kernels/map.h."""

import ctypes
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from armrun import native
from armrun.arithmetic import round_up
from armrun.backends.cpu.binding import Context, Launch, bind, slot_and_offset
from armrun.backends.cpu.store import ALIGNMENT
from armrun.backends.cpu.tiling import Planes, shift_params
from armrun.graph import Array, DType
from armrun.ir.primitives import Map
from armrun.ir.values import COMPARISONS, FLOAT32, INT32, INT64, Expression, Scalar, Value, View

CHUNK_VECTORS = 8
STAGED_TILE = 1024  # elements: a few staged views then stay in the first-level cache
DIRECT_TILE = 4096

COMMUTATIVE = ("add", "multiply", "minimum", "maximum", "equal", "not_equal", "and", "or", "xor")
CYCLES = {  # for a vector, where it is well above one
    **dict.fromkeys(("divide", "sqrt", "high_multiply", "rounding_shift"), 4),
    **dict.fromkeys(("exp", "log", "tanh", "logistic", "erf", "table"), 10),
    **dict.fromkeys(("sin", "cos", "power", "atan2", "remainder", "scale_double"), 100),
}


class Assembler:
    """Turns nodes into instructions, operands first.

    The accumulator holds one node. It is written to a slot in scratch only when it is about to be
    replaced and is still needed.
    """

    def __init__(self, context: Context, places: dict[Value, Any], scratch_bytes: int) -> None:
        self.context, self.places, self.scratch_bytes = context, places, scratch_bytes
        self.program: list[Any] = []
        self.held: Value | None = None
        self.uses: Counter[Value] = Counter()
        self.slots: dict[Value, int] = {}
        self.free: list[int] = []

    def assemble(self, nodes: list[Value], output: Any, dtype: DType) -> None:
        expressions = [node for node in nodes if isinstance(node, Expression)]
        self.uses.update(operand for node in expressions for operand in node.operands)
        for node in expressions:
            self._compute(node)
        self._hold(nodes[-1])
        if dtype.kind != "f" and dtype.itemsize < nodes[-1].lane.itemsize == 8:
            self._emit("convert int64 int32")
        self._emit(f"write {'float16' if dtype == np.float16 else _bits(dtype)}", output)
        self._emit("finish")

    def _emit(self, name: str, *operands: Any) -> None:
        run = self.context.image.kernel(self.context.isa, name)
        self.program.append(native.struct("MapInstruction")(run, *operands))

    def _number(self, value: float, dtype: DType) -> Any:
        return self._in_image(np.array([value], dtype), is_scalar=True)

    def _in_image(self, values: Array, is_scalar: bool = False) -> Any:
        _, offset = slot_and_offset(self.context.image.table(values.tobytes()))
        return native.struct("MapOperand")(offset, 0, native.enum("kBaseImage"), is_scalar)

    def _in_memory(self, node: Value) -> bool:
        """Whether an instruction can take it as it is."""
        return node in self.slots or (not isinstance(node, Expression) and node.dtype == node.lane)

    def _place(self, node: Value) -> Any:
        if node in self.slots:
            return native.struct("MapOperand")(self.slots[node], 0, native.enum("kBaseScratch"))
        return (
            self._number(node.value, node.lane) if isinstance(node, Scalar) else self.places[node]
        )

    def _save(self) -> None:
        node = self.held
        if node is None or not self.uses[node] or self._in_memory(node):
            return
        if not self.free:
            self.free.append(self.scratch_bytes)
            self.scratch_bytes += CHUNK_VECTORS * self.context.traits.lanes * INT64.itemsize
        self.slots[node] = self.free.pop()
        self._emit(f"write {_bits(node.lane)}", self._place(node))

    def _hold(self, node: Value) -> None:
        if node is not self.held:
            self._save()
            stored = "uint8" if node.dtype.kind == "b" else node.dtype.name
            form = _bits(node.lane) if self._in_memory(node) else stored
            self._emit(f"read {form}", self._place(node))
            self.held = node

    def _compute(self, node: Expression) -> None:
        name, operands = node.name, list(node.operands)
        lane = operands[0].lane
        if len(operands) == 2 and operands[0] is not self.held:
            swaps = name == "subtract" or (name == "divide" and lane == FLOAT32)
            wants = operands[1] is self.held or not self._in_memory(operands[1])
            if wants and (swaps or name in COMMUTATIVE):
                operands.reverse()
                name += " swapped" * swaps
        first, *others = operands
        for other in others:
            if not self._in_memory(other):
                self._hold(other)
                self._save()
        self._hold(first)
        self.uses[first] -= 1
        self._save()
        self._apply(node, name, lane, [self._place(other) for other in others])
        self.uses.subtract(others)
        self.free += [self.slots.pop(x) for x in operands if x in self.slots and not self.uses[x]]
        self.held = node

    def _apply(self, node: Expression, name: str, lane: DType, places: list[Any]) -> None:
        if node.table is not None:
            entries = self._in_image(node.table)
            last = self._number(node.table.size - 1, INT32)
            self._emit(f"table {_bits(node.table.dtype)}", entries, last)
        elif name == "convert":
            self._emit(f"convert {lane.name} {node.dtype.name}")
        elif name == "select":
            self._emit(f"select {_bits(node.dtype)}", *places)
        elif name == "clamp" and not all(place.is_scalar for place in places):
            self._emit(f"maximum {lane.name}", places[0])
            self._emit(f"minimum {lane.name}", places[1])
        else:
            self._emit(f"{name} {lane.name}", *places)
            if name in COMPARISONS and lane == INT64:
                self._emit("convert int64 int32")


def _bits(dtype: DType) -> str:
    """The type under which values of this size are moved."""
    return f"int{8 * dtype.itemsize}"


def _choose_tile(planes: Planes, items: Sequence[int], chunk: int) -> None:
    """Long rows go one at a time. Short ones go together, so that chunks are full."""
    rows, columns = planes.sizes[-2:]
    steps = [(*strides[-2:], item) for strides, item in zip(planes.strides, items)]
    if any(row == item < abs(column) for row, column, item in steps):
        planes.tile_rows = min(rows, max(16, STAGED_TILE // columns))
        planes.tile_columns = min(columns, round_up(STAGED_TILE // planes.tile_rows, chunk))
    elif rows == 1 or (columns % chunk == 0 and columns >= 128) or columns > STAGED_TILE // 2:
        is_direct = all(column in (0, item) for _, column, item in steps)
        planes.tile_columns = min(columns, DIRECT_TILE if is_direct else STAGED_TILE)
    else:
        whole = chunk // math.gcd(chunk, columns)
        fitting = STAGED_TILE // columns
        planes.tile_rows = min(rows, round_up(fitting, whole) if whole <= 2 * fitting else fitting)
        planes.tile_columns = columns


def _reach(planes: Planes, index: int, item: int, is_output: bool) -> str:
    row, column = planes.strides[index][-2:]
    is_line = planes.tile_rows == 1
    if column == 0 and (is_line or row == 0) and not is_output:
        return "Scalar"
    is_dense = column == item or planes.tile_columns == 1
    return "Direct" if is_dense and (is_line or row == planes.tile_columns * item) else "Staged"


@bind.register
def bind_map(step: Map, context: Context) -> Launch:
    nodes = list(step.value.nodes())
    inputs = [node for node in nodes if isinstance(node, View)]
    views = [view.broadcast_to(step.output.shape) for view in inputs] + [step.output]
    items = [view.dtype.itemsize for view in views]
    chunk = CHUNK_VECTORS * context.traits.lanes
    planes = Planes.of(views)
    planes.choose_rows(items)
    _choose_tile(planes, items, chunk)

    first = native.enum("kBaseViews")
    used = round_up((first + len(views)) * ctypes.sizeof(native.struct("MapCursor")), ALIGNMENT)
    described, places = [], []
    for index, (view, item) in enumerate(zip(views, items)):
        reach = _reach(planes, index, item, is_output=index == len(inputs))
        strided = planes.strided(index, view, item, context)
        described.append(native.struct("MapView")(strided, native.enum("kReach" + reach), used))
        is_scalar = reach == "Scalar"
        stride = 0 if is_scalar else item
        places.append(native.struct("MapOperand")(0, stride, first + index, is_scalar))
        room = planes.tile_rows * planes.tile_columns if reach == "Staged" else chunk
        used += round_up(round_up(room, chunk) * item, ALIGNMENT)

    assembler = Assembler(context, dict(zip(inputs, places)), used)
    assembler.assemble(nodes, places[-1], step.output.dtype)
    params = native.struct("MapParams")(
        planes.tiling(context),
        context.image.structs(described),
        len(views),
        context.image.structs(assembler.program),
        shift_params(step, context),
    )
    cost = sum(CYCLES.get(node.name, 1) for node in nodes if isinstance(node, Expression))
    cycles = (cost + len(views)) * step.output.size / context.traits.lanes
    return Launch("map", params, cycles, planes.tiles, scratch_bytes=assembler.scratch_bytes)
