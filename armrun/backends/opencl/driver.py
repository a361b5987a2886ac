"""Calls into the native OpenCL host, and lists the devices that it finds."""

import atexit
import ctypes
import os
import re
import shutil
import sys
import tempfile
import threading
import weakref
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from armrun import native
from armrun.errors import Unsupported

DRIVERS = ("libOpenCL.so.1", "libOpenCL.so", "/System/Library/Frameworks/OpenCL.framework/OpenCL")
INSTALL = (
    "install the OpenCL loader and your GPU's driver, or PoCL for the CPU "
    "(Debian: ocl-icd-libopencl1 and pocl-opencl-icd); "
    "Mesa's Rusticl lists a device only under RUSTICL_ENABLE, which is panfrost for a Mali; "
    "ARMRUN_OPENCL_DRIVER can name the driver's library"
)
OUT_OF_MEMORY = (-4, -5, -6, -61)  # of buffers, of resources, on the host, and too large a buffer
USE_LESS = "use a smaller batch or another device, or run on the CPU with `--backend neon`"
DOT_PRODUCTS = {
    "ptx": "cl_nv_device_attribute_query",
    "arm": "cl_arm_integer_dot_product_int8",
    "khr": "cl_khr_integer_dot_product",
}

_loading = threading.Lock()
_is_forked = False


def call(name: str, *arguments: Any) -> None:
    """Calls `ar_cl_NAME` and checks its status. Numbers travel as size_t."""
    if _is_forked:
        raise Unsupported(
            "OpenCL does not work in a process forked after its first use; "
            "start processes with multiprocessing's 'spawn' method"
        )
    arguments = tuple(ctypes.c_size_t(x) if isinstance(x, int) else x for x in arguments)
    if status := _function(name, ctypes.c_int32)(*arguments):
        said = _function("error", ctypes.c_char_p)().decode(errors="replace")
        what, _, log = said.partition("\n")
        if status in OUT_OF_MEMORY:
            raise Unsupported(f"the OpenCL device ran out of memory ({what}: {status}); {USE_LESS}")
        if status > 0:
            raise Unsupported(what)
        causes = [line for line in log.splitlines() if "error" in line.lower()] or log.splitlines()
        raise Unsupported(
            f"OpenCL's {what} failed with status {status}{f' ({causes[0]})' if causes else ''}; "
            "update the driver, or choose another --device or --backend"
        )


def fetch(name: str, *arguments: Any) -> bytes:
    """The answer of a call that is first asked for its size."""
    size = ctypes.c_size_t(0)
    call(name, *arguments, None, ctypes.byref(size))
    result = ctypes.create_string_buffer(size.value)
    call(name, *arguments, result, ctypes.byref(size))
    return result.raw


@cache
def _function(name: str, result: Any) -> Any:
    try:
        function = getattr(native.library(), f"ar_cl_{name}")
    except AttributeError:
        raise Unsupported(f"the native library lacks ar_cl_{name}; {native.REBUILD}") from None
    function.restype = result
    return function


@cache
def text(name: str) -> str:
    """One of the .cl files."""
    content = _function("text", ctypes.c_char_p)(name.encode())
    if content is None:
        raise Unsupported(f"the native library lacks {name}.cl; {native.REBUILD}")
    return content.decode()


class Handle:
    """The native object that `ar_cl_NAME` makes. It keeps the handles that it was made from."""

    def __init__(self, name: str, *arguments: Any) -> None:
        self._as_parameter_ = pointer = ctypes.c_void_p()
        call(name, *arguments, ctypes.byref(pointer))
        self.address = pointer.value
        self.needs: list[object] = [x for x in arguments if isinstance(x, Handle)]
        # At exit the driver may be gone first, and the system frees everything anyway.
        weakref.finalize(self, _release, pointer, self.needs).atexit = False


def _release(pointer: ctypes.c_void_p, _needs: list[object]) -> None:
    if not _is_forked:
        _function("release", None)(pointer)


def _note_fork() -> None:
    global _is_forked
    _is_forked = True


@dataclass(frozen=True)
class Device:
    """A device, and the limits that kernels are fitted to."""

    index: int
    name: str
    platform: str
    kind: str  # "GPU", "CPU" or "accelerator"
    version: str
    driver: str
    compute_units: int
    max_group: int
    local_bytes: int
    memory_bytes: int
    max_buffer_bytes: int
    shares_memory: bool  # with the host
    exact_division: bool
    dot_product: str  # its instruction for bytes: "ptx", "arm", "khr" or "none"
    # A step with this much work gets a program of its own, with its sizes as constants. A CPU
    # device's compiler is too slow for that to pay.
    specialise_from: int
    has_fp16: bool = False  # arithmetic on halves; every device can store them

    @property
    def is_mobile(self) -> bool:
        """A Mali or an Adreno: few registers, and local memory that is no faster than the cache."""
        return bool(re.search(r"Mali|Immortalis|Adreno|^FD\d", self.name))  # FD is Mesa's Adreno

    @property
    def identity(self) -> str:
        return f"{self.name} ({self.platform}, driver {self.driver})"


def _describe(index: int) -> Device:
    answer = partial(fetch, "describe", index)

    def words(query: int) -> str:
        return answer(query).rstrip(b"\0").decode(errors="replace").strip()

    def number(query: int) -> int:
        return int.from_bytes(answer(query), sys.byteorder)

    # The queries are CL_DEVICE_TYPE and so on, in the order of the fields that they fill.
    kind = "GPU" if number(0x1000) & 4 else "CPU" if number(0x1000) & 2 else "accelerator"
    widest = int.from_bytes(answer(0x1005)[: ctypes.sizeof(ctypes.c_size_t)], sys.byteorder)
    extensions = words(0x1030).split()
    found = (maker for maker, extension in DOT_PRODUCTS.items() if extension in extensions)
    dot_product = next(found, "none")
    if dot_product == "ptx" and (number(0x4000), number(0x4001)) < (6, 1):  # compute capability
        dot_product = "none"
    return Device(
        index=index,
        name=words(0x102B),
        platform=words(0x0902),
        kind=kind,
        version=words(0x102F),
        driver=words(0x102D),
        compute_units=number(0x1002),
        max_group=min(number(0x1004), widest),
        local_bytes=number(0x1023),
        memory_bytes=number(0x101F),
        max_buffer_bytes=number(0x1010),
        shares_memory=bool(number(0x1035)),
        exact_division=bool(number(0x101B) & 0x80),
        dot_product=dot_product,
        specialise_from=sys.maxsize if kind == "CPU" else 1 << 14,
        has_fp16="cl_khr_fp16" in extensions,
    )


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))


def _give_pocl_a_folder() -> None:
    """PoCL compiles in the user's cache folder, and lists no device if it cannot write there."""
    folder = user_cache() / "pocl" / "kcache"
    nearest = next(filter(os.path.exists, (folder, *folder.parents)), folder)
    if os.access(nearest, os.W_OK | os.X_OK) or "POCL_CACHE_DIR" in os.environ:
        return
    with suppress(OSError):  # other drivers need no folder
        os.environ["POCL_CACHE_DIR"] = stand_in = tempfile.mkdtemp(prefix="armrun-pocl-")
        atexit.register(shutil.rmtree, stand_in, ignore_errors=True)


@cache
def _load() -> tuple[Device, ...]:
    _give_pocl_a_folder()
    named, count, failures = os.environ.get("ARMRUN_OPENCL_DRIVER"), ctypes.c_size_t(0), []
    for path in [named] if named else DRIVERS:
        try:
            call("load", os.fsencode(path), ctypes.byref(count))
            break
        except Unsupported as error:
            failures.append(error)
    else:
        raise Unsupported(f"no OpenCL driver loads ({failures[0]}); {INSTALL}")
    os.register_at_fork(after_in_child=_note_fork)
    return tuple(_describe(index) for index in range(count.value))


def devices() -> list[Device]:
    """Every platform's devices. Raises `Unsupported`, with the way out, if there are none."""
    with _loading:
        found = _load()
    if not found:
        raise Unsupported(f"there is no OpenCL device; {INSTALL}")
    return list(found)


def choose_device(wanted: str | int | None) -> Device:
    """By number, by kind, or by a part of its or its platform's name. A GPU is preferred."""
    found, words = devices(), "" if wanted is None else str(wanted).strip().lower()
    if words.isdecimal():
        matches = [device for device in found if str(device.index) == words]
    else:
        matches = [device for device in found if device.kind.lower() == words] or [
            device for device in found if words in f"{device.platform} {device.name}".lower()
        ]
    if not matches:
        known = "; ".join(f"{device.index}: {device.name}" for device in found)
        raise Unsupported(f"no OpenCL device matches {wanted!r}; give --device one of {known}")
    return min(matches, key=lambda device: (device.kind != "GPU", device.shares_memory))
