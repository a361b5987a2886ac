"""The TFLite schema: the slots of its main tables, its types, operator names and option tables.

Names and option tables come from the generated classes in the `tflite` package.
"""

from __future__ import annotations

import functools
import importlib.util
from dataclasses import dataclass
from pathlib import Path
from typing import Any

IDENTIFIER = b"TFL3"
VERSION = 3
CUSTOM_CODE = 32
LAST_OLD_CODE = 127  # the old field for an operator's code is one byte

# By their code in the file.
TYPES = (
    *("float32", "float16", "int32", "uint8", "int64", "string", "bool", "int16", "complex64"),
    *("int8", "float64", "complex128", "uint64", "resource", "variant", "uint32", "uint16"),
    *("int4", "bfloat16", "int2", "uint4", "float8_e4m3fn", "float8_e5m2"),
)


class ModelSlot:
    VERSION, CODES, GRAPHS, DESCRIPTION, BUFFERS, _, METADATA, SIGNATURES = range(8)


class CodeSlot:
    OLD_CODE, CUSTOM_NAME, VERSION, CODE = range(4)


class GraphSlot:
    TENSORS, INPUTS, OUTPUTS, LAYERS, NAME = range(5)


class TensorSlot:
    SHAPE, TYPE, BUFFER, NAME, QUANTIZATION, IS_VARIABLE, SPARSITY, SIGNATURE, HAS_RANK = range(9)
    OTHER_FILE = 10


class LayerSlot:
    CODE, INPUTS, OUTPUTS, OPTIONS_TYPE, OPTIONS, CUSTOM = range(6)
    INTERMEDIATES, CUSTOM_OFFSET, CUSTOM_SIZE, OPTIONS_2_TYPE, OPTIONS_2 = range(8, 13)


class BufferSlot:
    DATA, OFFSET, SIZE = range(3)


class QuantizationSlot:
    SCALES, ZERO_POINTS, DETAILS_TYPE, DETAILS, AXIS = range(2, 7)


class SparsitySlot:
    ORDER, BLOCK_MAP, LEVELS = range(3)


class LevelSlot:
    IS_SPARSE, SIZE, SEGMENTS_TYPE, SEGMENTS, INDICES_TYPE, INDICES = range(6)


class SignatureSlot:
    INPUTS, OUTPUTS, KEY, _, GRAPH = range(5)


class EntrySlot:
    """A signature's tensor, or a metadata buffer."""

    NAME, INDEX = range(2)


@functools.cache
def generated(name: str) -> Any:
    """One generated class. Importing the package would load all 190, which takes 85 ms."""
    package: Any = importlib.util.find_spec("tflite")
    path = Path(package.origin).with_name(f"{name}.py")
    spec: Any = importlib.util.spec_from_file_location(f"tflite.{name}", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, name)


@functools.cache
def codes(enumeration: str) -> dict[str, int]:
    return {name: code for name, code in vars(generated(enumeration)).items() if name[0] != "_"}


@functools.cache
def operator_names() -> dict[int, str]:
    return {code: name for name, code in codes("BuiltinOperator").items()}


def options_place(table: str) -> tuple[int, int, int]:
    """The slots of a layer that hold this table's type and the table, and its type's code."""
    if table in codes("BuiltinOptions"):
        return LayerSlot.OPTIONS_TYPE, LayerSlot.OPTIONS, codes("BuiltinOptions")[table]
    return LayerSlot.OPTIONS_2_TYPE, LayerSlot.OPTIONS_2, codes("BuiltinOptions2")[table]


@dataclass
class Field:
    """How a table stores an option.

    It learns that by standing in for the buffer while the generated accessor runs, which is what
    the methods in CamelCase are for.
    """

    slot: int = 0
    code: str = ""  # a `struct` type, or "s" for text
    is_vector: bool = False
    default: Any = None
    Pos = 0

    def Offset(self, offset: int) -> int:
        self.slot = (offset - 4) // 2
        return 0 if self.code else 1  # the field is absent once its type is known

    def Get(self, flags: Any, _: int) -> None:
        self.code = flags.packer_type.format[-1]

    def GetVectorAsNumpy(self, flags: Any, _: int) -> None:
        self.code, self.is_vector = flags.packer_type.format[-1], True

    def String(self, _: int) -> None:
        self.code = "s"


@functools.cache
def option_field(table: str | None, name: str) -> Field | None:
    if table is None or not hasattr(generated(table), name):
        return None
    options, field = generated(table)(), Field()
    options._tab = field
    accessor = getattr(options, f"{name}AsNumpy", None) or getattr(options, name)
    accessor()
    field.default = accessor()
    return field
