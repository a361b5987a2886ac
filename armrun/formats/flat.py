"""FlatBuffers without generated classes: a reader that checks every offset, and a writer.

The `flatbuffers` package trusts its input, and takes several times as long to read a field.
"""

import struct
from types import SimpleNamespace
from typing import Any

import numpy as np

from armrun.errors import Error
from armrun.graph import Array

SCALARS = {code: struct.Struct("<" + code).unpack_from for code in "?bBhHiIqQf"}
OFFSET, SIGNED_OFFSET, SHORT = SCALARS["I"], SCALARS["i"], SCALARS["H"]
BYTE = np.dtype(np.uint8)
DATA_ALIGNMENT = 16


class Damaged(Error):
    def __init__(self, cause: str) -> None:
        super().__init__(f"the file is damaged or cut short ({cause}); get a new copy of it")


class Document:
    """The bytes of one FlatBuffer."""

    def __init__(self, content: bytes | memoryview) -> None:
        self.content = content
        self.size = len(content)
        self.layouts: dict[int, tuple[int, ...]] = {}  # the offsets of fields, by their place
        # Offsets may all point at one long vector, which would make the work quadratic. A real
        # file shares little, so no more may be copied out of it than a few times its size.
        self.allowance_bytes = 8 * self.size

    def root(self) -> "Table":
        self.check(0, 4)
        return Table(self, OFFSET(self.content, 0)[0])

    def check(self, start: int, size_bytes: int) -> None:
        if start < 0 or start + size_bytes > self.size:
            raise Damaged(f"it has {self.size} bytes, and points to byte {start + size_bytes}")

    def spend(self, size_bytes: int) -> None:
        self.allowance_bytes -= size_bytes
        if self.allowance_bytes < 0:
            raise Damaged("its parts overlap")


class Table:
    """A table's fields, by slot number. An absent vector or string reads as an empty one."""

    __slots__ = ("document", "offsets", "start")
    MAX_SLOTS = 32  # later ones belong to schemas that are not read here

    def __init__(self, document: Document, start: int) -> None:
        content = document.content
        document.check(start, 4)
        layout = start - SIGNED_OFFSET(content, start)[0]
        self.document, self.start = document, start
        if layout not in document.layouts:  # most tables share theirs
            document.check(layout, 4)
            count = min(max(SHORT(content, layout)[0] // 2 - 2, 0), self.MAX_SLOTS)
            document.check(layout + 4, 2 * count)
            document.layouts[layout] = struct.unpack_from(f"<{count}H", content, layout + 4)
        self.offsets = document.layouts[layout]

    def has(self, slot: int) -> bool:
        return slot < len(self.offsets) and self.offsets[slot] != 0

    def scalar(self, slot: int, code: str, default: Any = 0) -> Any:
        """`code` is the type, as the `struct` module spells it."""
        if slot >= len(self.offsets) or not self.offsets[slot]:
            return default
        try:
            return SCALARS[code](self.document.content, self.start + self.offsets[slot])[0]
        except struct.error:
            raise Damaged("a field lies past its end") from None

    def table(self, slot: int) -> "Table | None":
        offset = self.scalar(slot, "I")
        return Table(self.document, self.start + self.offsets[slot] + offset) if offset else None

    def span(self, slot: int, itemsize: int) -> tuple[int, int]:
        """Where a vector's items start, and how many there are."""
        offset = self.scalar(slot, "I")
        if not offset:
            return 0, 0
        document, start = self.document, self.start + self.offsets[slot] + offset
        document.check(start, 4)
        count = OFFSET(document.content, start)[0]
        document.check(start + 4, count * itemsize)
        return start + 4, count

    def view(self, slot: int, offset_slot: int, size_slot: int) -> Array:
        """Bytes, in place: a vector or, in a large file, a range that follows the FlatBuffer."""
        offset = self.scalar(offset_slot, "Q")
        start, count = (offset, self.scalar(size_slot, "Q")) if offset > 1 else self.span(slot, 1)
        self.document.check(start, count)
        return np.frombuffer(self.document.content, BYTE, count, start)

    def raw(self, slot: int, itemsize: int = 1) -> bytes:
        start, count = self.span(slot, itemsize)
        self.document.spend(count * itemsize)
        return bytes(self.document.content[start : start + count * itemsize])

    def array(self, slot: int, code: str) -> Array:
        return np.frombuffer(self.raw(slot, struct.calcsize(code)), code)

    def numbers(self, slot: int, code: str = "i") -> tuple[Any, ...]:
        return tuple(memoryview(self.raw(slot, struct.calcsize(code))).cast(code))  # type: ignore[call-overload]

    def text(self, slot: int) -> str:
        return self.raw(slot).decode(errors="replace")

    def tables(self, slot: int) -> "list[Table]":
        start, _ = self.span(slot, 4)
        offsets = enumerate(self.numbers(slot, "I"))
        return [Table(self.document, start + 4 * place + offset) for place, offset in offsets]


Tree = dict[int, Any]


def slots(names: str) -> SimpleNamespace:
    """The numbers of a table's slots, from their names in order. One that is not read is `_`."""
    return SimpleNamespace(**{name: at for at, name in enumerate(names.split())})


def build(root: Tree, identifier: bytes) -> bytes:
    """Writes a table, given as its values by slot.

    A value is a NumPy scalar, an array, a string, a table, a list of tables, or None if absent.
    """
    import flatbuffers

    builder = flatbuffers.Builder()
    builder.ForceDefaults(True)

    def add(value: Any) -> int:
        if isinstance(value, str):
            return builder.CreateString(value, errors="replace")
        if isinstance(value, np.ndarray):
            if value.dtype == BYTE:  # a tensor's data, which other runtimes use in place
                builder.Prep(DATA_ALIGNMENT, value.nbytes)
            return builder.CreateNumpyVector(value)
        if isinstance(value, dict):
            return add_table({slot: item for slot, item in value.items() if item is not None})
        offsets = [add(item) for item in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    def add_table(table: Tree) -> int:
        apart = {slot: add(v) for slot, v in table.items() if not isinstance(v, np.generic)}
        builder.StartObject(max(table, default=-1) + 1)
        for slot, value in table.items():
            if slot in apart:
                builder.PrependUOffsetTRelativeSlot(slot, apart[slot], 0)
            else:
                getattr(builder, f"Prepend{value.dtype.name.title()}Slot")(slot, value.item(), 0)
        return builder.EndObject()

    builder.Finish(add(root), identifier)
    return bytes(builder.Output())
