"""The TFLite schema: the slots of its main tables, its types, operator names and option tables.

Names and option tables come from the generated code in the `tflite` package, through its public
functions alone.
"""

import functools
import importlib.util
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from armrun.formats import flat
from armrun.formats.flat import slots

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

Model = slots("VERSION CODES GRAPHS DESCRIPTION BUFFERS _ METADATA SIGNATURES")
Code = slots("OLD_CODE CUSTOM_NAME VERSION CODE")
Graph = slots("TENSORS INPUTS OUTPUTS LAYERS NAME")
Tensor = slots(
    "SHAPE TYPE BUFFER NAME QUANTIZATION IS_VARIABLE SPARSITY SIGNATURE HAS_RANK _ OTHER_FILE"
)
Layer = slots(
    "CODE INPUTS OUTPUTS OPTIONS_TYPE OPTIONS CUSTOM _ _ INTERMEDIATES CUSTOM_OFFSET CUSTOM_SIZE "
    "OPTIONS_2_TYPE OPTIONS_2"
)
Buffer = slots("DATA OFFSET SIZE")
Quantization = slots("_ _ SCALES ZERO_POINTS DETAILS_TYPE DETAILS AXIS")
BLOCKWISE = 2  # the type of details that has the slots of `Block`
Block = slots("SCALES ZERO_POINTS SIZE SHAPE")
Sparsity = slots("ORDER BLOCK_MAP LEVELS")
Level = slots("IS_SPARSE SIZE SEGMENTS_TYPE SEGMENTS INDICES_TYPE INDICES")
Signature = slots("INPUTS OUTPUTS KEY _ GRAPH")
Entry = slots("NAME INDEX")  # a signature's tensor, or a metadata buffer


@dataclass
class Field:
    """How a table stores an option."""

    slot: int
    code: str  # a `struct` type, or "s" for text
    is_vector: bool = False
    default: Any = None


# What the schema has gained since the package's release 2.18.
NEWER_CODES = {
    "BuiltinOperator": {"STABLEHLO_CASE": 209},
    "BuiltinOptions2": {"StablehloCaseOptions": 23},
}
NEWER_TABLES = {"StablehloCaseOptions": {"BranchSubgraphIndices": Field(0, "i", True)}}
RENAMED = {"DILATE": "BUILTIN_DILATE"}  # the plain name is the image layer's
PROBE = bytes(range(0x81, 0x89))  # every type reads another value from these


@functools.cache
def generated(name: str) -> Any:
    """One generated module. Importing the package would load all 190, which takes 85 ms."""
    package: Any = importlib.util.find_spec("tflite")
    path = Path(package.origin).with_name(f"{name}.py")
    spec: Any = importlib.util.spec_from_file_location(f"tflite.{name}", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@functools.cache
def codes(enumeration: str) -> dict[str, int]:
    members = vars(getattr(generated(enumeration), enumeration)) | NEWER_CODES.get(enumeration, {})
    return {RENAMED.get(name, name): code for name, code in members.items() if name[0] != "_"}


@functools.cache
def operator_names() -> dict[int, str]:
    return {code: name for name, code in codes("BuiltinOperator").items()}


def options_place(table: str) -> tuple[int, int, int]:
    """The slots of a layer that hold this table's type and the table, and its type's code."""
    if table in codes("BuiltinOptions"):
        return Layer.OPTIONS_TYPE, Layer.OPTIONS, codes("BuiltinOptions")[table]
    return Layer.OPTIONS_2_TYPE, Layer.OPTIONS_2, codes("BuiltinOptions2")[table]


@functools.cache
def option_field(table: str | None, name: str) -> Field | None:
    """Learns a field's slot by writing it with the generated code, and its type by reading it."""
    import flatbuffers

    if table in NEWER_TABLES:
        return NEWER_TABLES[table].get(name)
    if table is None or not hasattr(module := generated(table), f"Add{name}"):
        return None
    builder = flatbuffers.Builder()
    builder.ForceDefaults(True)
    module.Start(builder)
    getattr(module, f"Add{name}")(builder, 0)
    builder.Finish(module.End(builder))
    offsets = flat.Document(bytes(builder.Output())).root().offsets
    slot, kind = offsets.index(max(offsets)), getattr(module, table)

    def read(accessor: str, value: Any) -> Any:
        return getattr(kind.GetRootAs(flat.build({slot: value}, IDENTIFIER)), accessor)()

    if hasattr(kind, f"{name}AsNumpy"):
        dtype = read(f"{name}AsNumpy", np.zeros(1, np.int64)).dtype
        return Field(slot, "q" if dtype == np.int64 else dtype.char, True)
    if (default := read(name, None)) is None:
        return Field(slot, "s")
    value = read(name, np.frombuffer(PROBE, np.uint64)[0])
    code = next(c for c in flat.SCALARS if struct.unpack_from(c, PROBE)[0] == value)
    return Field(slot, code, default=default)
