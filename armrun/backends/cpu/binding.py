"""The kernel contract as Python sees it: a step bound to a kernel, with its operands' places."""

import copy
import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Any

import numpy as np

from armrun import native
from armrun.backends.cpu.store import UNHASHED, Store
from armrun.errors import Unsupported
from armrun.graph import Array
from armrun.ir.primitives import Mix, Step
from armrun.ir.values import Buffer, View

OFFSET_BITS = 40
IMAGE_ALIGNMENT = 16
Window = tuple[int, int, int, int]  # rows from and to, blocks from and to
SLACK_BYTES = 1024  # after the arena and after each thread's scratch
MAX_TABLE_BYTES = 4096  # a larger constant is worth sharing between programs


def pointer(slot: int, offset: int = 0) -> int:
    """What a pointer field holds until the image is linked."""
    return slot << OFFSET_BITS | offset


def slot_and_offset(pointer: int) -> tuple[int, int]:
    return divmod(pointer, 1 << OFFSET_BITS)


class Image:
    """A program without addresses; see native/include/program.h. Each method gives a pointer."""

    def __init__(self, externals: int) -> None:
        self.constants: dict[str, Array] = {}  # by their keys in the weight store, in slot order
        self._first_constant = native.enum("kFirstExternal") + externals
        self._bytes = bytearray(ctypes.sizeof(native.struct("Program")))
        self._start = pointer(native.enum("kImage"))
        self._relocations = list(native.pointer_offsets(native.struct("Program")))
        self._slots: dict[str, int] = {}
        self._tables: dict[bytes, int] = {}
        self._kernels: dict[tuple[str, str], int] = {}

    def add(self, data: bytes) -> int:
        self._bytes += bytes(-len(self._bytes) % IMAGE_ALIGNMENT)
        at = len(self._bytes)
        self._bytes += data
        return self._start + at

    def table(self, data: bytes) -> int:
        """As `add`, but equal tables share one copy, as an LSTM's gates do."""
        if data not in self._tables:
            self._tables[data] = self.add(data)
        return self._tables[data]

    def structs(self, items: Sequence[Any]) -> int:
        """An array of one kind of native struct."""
        found = self.add(b"".join(map(bytes, items)))
        if offsets := items and native.pointer_offsets(items[0].__class__):
            starts = range(found - self._start, len(self._bytes), ctypes.sizeof(items[0]))
            self._relocations += [start + offset for start in starts for offset in offsets]
        return found

    def constant(self, key: str, array: Array) -> int:
        self.constants.setdefault(key, array)
        return pointer(self._slots.setdefault(key, self._first_constant + len(self._slots)))

    def kernel(self, isa: str, name: str) -> int:
        number = self._kernels.setdefault((isa, name), len(self._kernels))
        return pointer(native.enum("kKernels"), number)

    def finish(self, **fields: int) -> bytes:
        """The whole image, given the fields of its `Program` that the schedule decides."""
        # Linking puts the kernels' addresses before their names.
        room = bytes(8 * len(self._kernels))
        names = "".join(f"{isa}\0{name}\0" for isa, name in self._kernels).encode()
        relocations = np.array(self._relocations, np.int64)
        program = native.make(
            "Program",
            kernel_names=self.add(room + names) - self._start + len(room),
            kernel_count=len(self._kernels),
            relocations=self.add(relocations.tobytes()) - self._start,
            relocation_count=relocations.size,
            image_bytes=len(self._bytes),
            first_constant=self._first_constant,
            slot_count=self._first_constant + len(self.constants),
            **fields,
        )
        return bytes(program) + self._bytes[ctypes.sizeof(program) :]


@dataclass(eq=False)
class Launch:
    """A kernel with its parameters. Its maximum window is `rows` by `blocks`.

    It may be split along both, so a kernel that may not be split has one row and one block.
    """

    kernel: str  # its name in the native table
    params: Any
    cycles: float  # a rough cost of the whole window, which decides whether threads pay
    rows: int = 1
    blocks: int = 1
    scratch_bytes: int = 0  # for each thread
    min_rows: int = 1  # a shorter window would spend its time on fetching weights
    detail: str = ""  # what a profile adds to the kernel's name
    isa: str = ""  # if it is not the backend's


@dataclass
class Piece:
    """One call of a kernel. The two offsets place the band slots in the thread's scratch."""

    step: Step
    launch: Launch
    window: Window
    band_input: int = 0
    band_output: int = 0


class Context:
    """What binding a step needs: the target, where each buffer lives, and where constants go."""

    def __init__(
        self,
        isa: str,
        places: Mapping[Buffer, tuple[int, int]],
        externals: int,
        store: Store,
        cache_bytes: int,
    ) -> None:
        self.isa, self.traits, self.cache_bytes = isa, native.traits(isa), cache_bytes
        self.places = dict(places)  # the slot and the offset of each buffer
        self.image, self.store = Image(externals), store
        self.streams_weights = False  # the program's weights outgrow every cache
        self._digests: dict[Buffer, str] = {}

    def ref(self, view: View | None) -> Any:
        """The `Ref` of a view's first element."""
        if view is None:
            return native.struct("Ref")()
        if view.buffer not in self.places:
            self.places[view.buffer] = slot_and_offset(self.keep(view.buffer.data) or 0)
        slot, start = self.places[view.buffer]
        item = view.dtype.itemsize
        return native.struct("Ref")(start + view.offset * item, view.walk * item, slot)

    def keep(self, values: Any, dtype: Any = None) -> int | None:
        """A pointer to these values: in the image if they are few, and else where they are."""
        if values is None:
            return None
        array = np.asarray(values, dtype)
        if array.nbytes <= MAX_TABLE_BYTES:
            return self.image.add(array.tobytes())
        whole = np.ascontiguousarray(array)
        # Hashing a table of a mapped file would read all of it, and a run may need few rows.
        is_mapped = not whole.flags.writeable
        key = f"{UNHASHED}{whole.ctypes.data}+{whole.nbytes}" if is_mapped else _digest(whole)
        return self.stored(key, lambda: whole)

    def share(self, array: Array) -> int:
        """A pointer to a copy that lies beside the layer's packed weights."""
        whole = np.ascontiguousarray(array)

        def place() -> Array:
            stored = self.store.zeros(whole.shape, whole.dtype)
            stored[...] = whole
            return stored

        return self.stored(_digest(whole), place)

    def stored(self, key: str, make: Callable[[], Array]) -> int:
        """A pointer to the store's entry, which is made only if no program has it yet."""
        array = self.store.entries.get(key)
        if array is None:
            array = self.store.entries[key] = make()
        return self.image.constant(key, array)

    def source_key(self, view: View) -> str:
        """Names a constant view by its values."""
        if view.buffer not in self._digests:
            assert view.buffer.data is not None
            self._digests[view.buffer] = _digest(view.buffer.data)
        steps = [stride * (size > 1) for size, stride in zip(view.shape, view.strides)]
        return f"{self._digests[view.buffer]} {view.dtype.char}{view.shape}{steps}{view.offset}"

    def has_slack(self, view: View) -> bool:
        """Whether a kernel may read SLACK_BYTES past its end: true of armrun's own memory."""
        return 0 < self.places.get(view.buffer, (0, 0))[0] < native.enum("kImage")


def _digest(array: Array) -> str:
    return f"{native.checksum(array):x}+{array.nbytes}"


def ref_to(pointer: int) -> Any:
    slot, offset = slot_and_offset(pointer)
    return native.struct("Ref")(offset, 0, slot)


@singledispatch
def bind(step: Step, context: Context) -> Launch:
    """Each primitive registers how it is launched."""
    raise Unsupported(f"there is no CPU kernel for {type(step).__name__}")


def bind_portable(step: Step, context: Context) -> Launch:
    """For the rare step that an ISA's own kernel cannot do."""
    portable = copy.copy(context)
    portable.isa, portable.traits = "portable", native.traits("portable")
    return replace(bind(step, portable), isa="portable")


def mix_params(mix: Mix | None) -> Any:
    if mix is None:
        return native.make("Mix")
    return native.make("Mix", **{**vars(mix), "kind": native.enum("kMix" + mix.kind.title())})
