"""A kernel with its arguments, and the program text that it makes."""

import struct
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from armrun.backends.opencl.driver import Device, text
from armrun.errors import Unsupported
from armrun.graph import DType
from armrun.ir.primitives import Step
from armrun.ir.values import Buffer, View

TYPES = {np.dtype(bool): "uchar", np.dtype(np.float16): "half", np.dtype(np.float32): "float"} | {
    np.dtype(f"{sign}int{bits}"): sign + name
    for sign in ("", "u")
    for bits, name in ((8, "char"), (16, "short"), (32, "int"), (64, "long"))
}
WRITTEN = ("output", "scales", "zeros", "kept_scores", "scratch", "failure")
PREFERRED_GROUP = 128


@dataclass
class Kernel:
    """One launch. The last of `files` defines the function of the same name that it runs.

    An operand named `scratch` gets memory of its own.
    """

    files: tuple[str, ...]
    items: int
    group: int
    operands: dict[str, View]
    numbers: dict[str, Any]  # each an int, a float or a `Long`
    switches: dict[str, int | str] = field(default_factory=dict)
    is_specialised: bool = False
    shared: tuple[str, int] | None = None  # the type and length of an array in local memory
    printed: str = ""  # code that follows the files
    failure: str | None = None  # what it means when the kernel sets its operand `failure`
    detail: str = ""  # for profiles

    @staticmethod
    def plain(files: str, step: Step, device: Device, items: int, **numbers: Any) -> "Kernel":
        """One whose work-items are independent, and whose operands are the step's views."""
        numbers = {"items": items, **numbers}
        kernel = Kernel(tuple(files.split()), items, plain_group(device), step.views, numbers)
        largest = max(view.size for view in kernel.operands.values())
        kernel.is_specialised = largest >= device.specialise_from
        return kernel

    def _typed_numbers(self) -> dict[str, tuple[str, bytes]]:
        walks = {f"{name}_walk": view.walk for name, view in self.operands.items()}
        return {name: _packed(value) for name, value in (walks | self.numbers).items()}

    def arguments(self) -> list[bytes]:
        """The numbers that follow the operands' offsets."""
        return [] if self.is_specialised else [raw for _, raw in self._typed_numbers().values()]

    def source(self, device: Device) -> str:
        """Kernels that differ only in their arguments have the same source."""
        switches = {
            "SPECIALISED": int(self.is_specialised),
            "EXACT_DIVISION": int(device.exact_division),
            f"DOT_{device.dot_product}": 1,
            "GROUP": self.group,
            **{name.upper(): type_name(view.dtype) for name, view in self.operands.items()},
            **self.switches,
        }
        fields, parameters, body = [], ["int turn"], []
        for name in self.operands:
            pointer = f"global {'' if name in WRITTEN else 'const '}{name.upper()}*"
            fields.append(f"{pointer} {name};")
            parameters.append(f"{pointer} restrict {name}")
            body.append(f"s.{name} = {name} + {name}_offset + turn * s.{name}_walk;")
        parameters += [f"long {name}_offset" for name in self.operands]
        for name, (kind, raw) in self._typed_numbers().items():
            fields.append(f"{kind} {name};")
            body.insert(0, f"s.{name} = {_literal(kind, raw) if self.is_specialised else name};")
            parameters += [] if self.is_specialised else [f"{kind} {name}"]
        if self.shared:
            fields.append(f"local {self.shared[0]}* shared;")
            body += ["local {} shared[{}];".format(*self.shared), "s.shared = shared;"]
        macros = {name: x if isinstance(x, str) else int(x) for name, x in switches.items()}
        lines = [f"#define {name} {value}" for name, value in macros.items()]
        lines += ["typedef struct {", *fields, "} Step;"]
        lines += [*map(text, ("common", *self.files)), self.printed]
        lines += ["kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))"]
        lines += [f"void run({', '.join(parameters)}) {{", "Step s;", *body]
        return "\n".join([*lines, f"{self.files[-1]}(&s);", "}"])


def _packed(value: Any) -> tuple[str, bytes]:
    if isinstance(value, float | np.floating):
        with np.errstate(over="ignore"):
            return "float", np.float32(value).tobytes()
    if isinstance(value, Long):
        return "long", struct.pack("q", value)
    if not -(2**31) <= value < 2**31:
        raise Unsupported("one of its sizes or options does not fit in 32 bits")
    return "int", struct.pack("i", int(value))


def _literal(kind: str, raw: bytes) -> str:
    bits = struct.unpack("Q" if kind == "long" else "I", raw)[0]
    return f"as_{kind}({bits:#x}{'ul' if kind == 'long' else 'u'})"


class Long(int):
    """A number that a kernel takes as 64 bits."""


def number(value: Any, lane: DType) -> Any:
    """A value as a number of this lane type."""
    return float(value) if lane.kind == "f" else Long(value) if lane.itemsize == 8 else int(value)


def type_name(dtype: DType) -> str:
    if dtype not in TYPES:
        raise Unsupported(f"OpenCL kernels do not take {dtype}")
    return TYPES[dtype]


def as_bits(view: View) -> View:
    """The view as unsigned integers, for kernels that only move elements."""
    if view.dtype.itemsize not in (1, 2, 4, 8):
        raise Unsupported(f"OpenCL kernels do not take {view.dtype}")
    return view.on(view.buffer, np.dtype(f"u{view.dtype.itemsize}"))


def absent(dtype: DType) -> View:
    """An operand that the kernel will not touch. It arrives as a null pointer."""
    return View.whole(Buffer(0), (0,), dtype)


def is_aligned(view: View, width: int) -> bool:
    """Whether the last axis can be read as vectors of this width. Buffers start aligned."""
    strides = [stride for size, stride in zip(view.shape[:-1], view.strides) if size > 1]
    starts = (view.offset, view.walk, view.shape[-1], *strides)
    return view.strides[-1] == 1 and not any(start % width for start in starts)


def power_below(limit: int) -> int:
    """The largest power of two up to `limit`, and at least 1."""
    return 1 << max(limit.bit_length() - 1, 0)


def plain_group(device: Device) -> int:
    return power_below(min(device.max_group, PREFERRED_GROUP))
