"""The container of a `.armrun` file: its header, its manifest and its source model.

These parts never change, so every later release can compile the model again. planner/saved.py
reads and writes the programs inside. See native/include/file.h.
"""

import ctypes
import json
import mmap
from pathlib import Path
from typing import Any

import numpy as np

from armrun import native
from armrun.errors import Error, located, require
from armrun.graph import Array, Model

SUFFIX = ".armrun"
MAGIC = b"\x89ARMRUN\n"
VERSION = 1
SOURCE_ALIGNMENT = 1 << 16  # the largest page, so that the source can have a mapping of its own
Section = tuple[int, int]  # an offset and a size, in bytes


def is_compiled(path: Path) -> bool:
    return path.suffix.lower() == SUFFIX


def _checksum(content: Array) -> int:
    return native.checksum(content[native.struct("FileHeader").version.offset :])


class CompiledFile:
    """A mapped file that has passed its checksum."""

    def __init__(self, path: Path) -> None:
        self.name = path.stem
        with located(path):
            try:
                with path.open("rb") as file:
                    self._map(file)
            except OSError as error:
                raise Error(f"cannot read it: {error.strerror}") from None
            self.manifest: dict[str, Any] = json.loads(self.read(self.header.manifest))
            self.manifest.setdefault("precision", "fp32")

    def _map(self, file: Any) -> None:
        kind = native.struct("FileHeader")
        start = file.read(ctypes.sizeof(kind))
        require(start, "the file is empty")
        is_ours = MAGIC.startswith(start[: len(MAGIC)])
        require(is_ours, "not a .armrun file; make one with `armrun compile`")
        self.header = header = kind.from_buffer_copy(start.ljust(ctypes.sizeof(kind), b"\0"))
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.content = np.frombuffer(mapping, np.uint8)
        if header.file_bytes != len(mapping) or header.checksum != _checksum(self.content):
            raise Error("the file is damaged or cut short; get a new copy of it")
        problem = f"this armrun reads version {VERSION} of the format, not {header.version}"
        require(header.version == VERSION, f"{problem}; a later release may")
        # The source comes last. The checksum has just read it, and a run does not need it.
        offset, size = header.source.offset, header.source.bytes
        mapping.madvise(mmap.MADV_DONTNEED, offset)
        self.source = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ, offset=offset)

    def resize(self, model: Model) -> None:
        """Gives the inputs of its source model the first shapes that they were compiled for."""
        for graph, shapes in self.manifest["shapes"].items():
            for tensor, shape in zip(model.graphs[int(graph)].inputs, shapes[0]):
                tensor.shape = tuple(shape)

    def read(self, section: Any) -> bytes:
        return self.content[section.offset : section.offset + section.bytes].tobytes()


class Writer:
    def __init__(self) -> None:
        self.content = bytearray(ctypes.sizeof(native.struct("FileHeader")))

    def add(self, data: Any, alignment: int = 8) -> Section:
        """Appends bytes, a struct or a contiguous array."""
        self.content += bytes(-len(self.content) % alignment)
        start = len(self.content)
        self.content += data.reshape(-1).view(np.uint8).data if hasattr(data, "dtype") else data
        return start, len(self.content) - start

    def finish(
        self, manifest: dict[str, Any], source: Any, source_weights: bytes, **fields: Any
    ) -> bytearray:
        """The whole file, given the header's fields that describe the programs."""
        header = native.make(
            "FileHeader",
            magic=MAGIC,
            version=VERSION,
            manifest=self.add(json.dumps(manifest).encode()),
            source=self.add(source, SOURCE_ALIGNMENT),
            source_weights=self.add(source_weights),
            file_bytes=len(self.content),
            **fields,
        )
        self.content[: ctypes.sizeof(header)] = bytes(header)
        header.checksum = _checksum(np.frombuffer(self.content, np.uint8))
        self.content[: ctypes.sizeof(header)] = bytes(header)
        return self.content
