"""Loads the native library, and mirrors its structs and enums from the header text inside it."""

import ctypes
import os
import re
from functools import cache
from pathlib import Path
from typing import Any

from armrun.errors import Error

REBUILD = "reinstall armrun, or run `make native` in a checkout"
FUNCTIONS: dict[str, tuple[Any, list[Any]]] = {
    "armrun_declarations": (ctypes.c_char_p, []),
    "armrun_features": (ctypes.c_char_p, []),
    "armrun_isas": (ctypes.c_char_p, []),
    "armrun_layout": (ctypes.c_char_p, []),
    "armrun_traits": (ctypes.c_void_p, [ctypes.c_char_p]),
    "armrun_checksum": (ctypes.c_uint64, [ctypes.c_void_p, ctypes.c_uint64]),
    "armrun_topology": (None, [ctypes.c_void_p]),
    "armrun_link": (ctypes.c_char_p, [ctypes.c_void_p, ctypes.c_void_p]),
}


class _PaddedPointer(ctypes._SimpleCData):
    _type_ = "Q"


class _PaddedStruct(ctypes.Structure):
    __slots__ = ()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, 0 if value is None else value)


# A pointer in a struct has 8 bytes on every machine, and takes a number or None.
_IS_PADDED = ctypes.sizeof(ctypes.c_void_p) < 8
_POINTER = _PaddedPointer if _IS_PADDED else ctypes.c_void_p
_STRUCT = _PaddedStruct if _IS_PADDED else ctypes.Structure


def core_path() -> Path:
    """What Python loads. The C library lies beside it, and its header in ../include."""
    return Path(os.environ.get("ARMRUN_LIBRARY") or Path(__file__).parent / "lib" / "_core.so")


@cache
def library() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(str(core_path()))
        for name, (result, arguments) in FUNCTIONS.items():
            function = getattr(loaded, name)
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as error:
        raise Error(f"the native library does not load ({error}); {REBUILD}") from None
    return loaded


def stale(name: str) -> Error:
    return Error(f"the native library is out of date: it lacks {name}; {REBUILD}")


@cache
def _declared(keyword: str) -> dict[str, str]:
    """The body of each struct or of each enum."""
    text = re.sub(r"//.*", "", library().armrun_declarations().decode())
    return dict(re.findall(keyword + r" (\w+) \{([^}]*)\}", text))


@cache
def enum(name: str) -> int:
    """The value of an enumerator, such as kDone. Enums count from zero."""
    for body in _declared("enum").values():
        if name in (names := re.findall(r"\w+", body)):
            return names.index(name)
    raise stale(name)


@cache
def struct(name: str) -> Any:
    """The ctypes class of a struct. Setting a field that it lacks is an error."""
    if name not in _declared("struct"):
        raise stale(name)
    fields: list[tuple[str, Any]] = []
    for declaration in _declared("struct")[name].split(";")[:-1]:
        kind, names = declaration.replace("const ", "").split(None, 1)
        if kind.endswith("*"):
            element: Any = _POINTER
        else:
            element = getattr(ctypes, "c_" + kind.removesuffix("_t"), None) or struct(kind)
        for field, lengths in re.findall(r"(\w+)((?:\[\d+\])*)", names):
            whole = element
            for length in reversed(re.findall(r"\d+", lengths)):
                whole = whole * int(length)
            fields.append((field, whole))
    return type(name, (_STRUCT,), {"_fields_": fields, "__slots__": ()})


def make(name: str, /, **fields: Any) -> Any:
    """A struct with these fields and zeros elsewhere. An array takes a tuple."""
    try:
        return struct(name)(**fields)
    except AttributeError as error:
        raise stale(f"a field of {name} ({error})") from None


@cache
def pointer_offsets(kind: Any) -> tuple[int, ...]:
    """Where a struct's pointers lie, with those of the structs and arrays inside it."""
    if issubclass(kind, ctypes.Structure):
        parts = [(getattr(kind, name).offset, part) for name, part, *_ in kind._fields_]
    elif issubclass(kind, ctypes.Array):
        parts = [(i * ctypes.sizeof(kind._type_), kind._type_) for i in range(kind._length_)]
    else:
        return (0,) if kind is _POINTER else ()
    return tuple(start + offset for start, part in parts for offset in pointer_offsets(part))


@cache
def traits(isa: str) -> Any:
    return struct("Traits").from_address(library().armrun_traits(isa.encode()))


def checksum(array: Any) -> int:
    """XXH64 of a contiguous NumPy array's bytes."""
    return library().armrun_checksum(array.ctypes.data, array.nbytes)


def layout() -> str:
    """Names this build's kernels and structs."""
    return library().armrun_layout().decode()
