"""Builds programs, and keeps them for this process and, as binaries, for later ones."""

import ctypes
import hashlib
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from armrun.backends.opencl.driver import Device, Handle, call, fetch, user_cache
from armrun.data.files import replace
from armrun.errors import Error, Unsupported

_building = threading.Lock()  # not every driver's compiler is safe for threads


@dataclass(frozen=True)
class Built:
    program: Handle
    max_group: int


def cache_folder() -> Path:
    return user_cache() / "armrun"


@cache
def context(index: int) -> Handle:
    return Handle("context", index)


@lru_cache(maxsize=1024)
def build(device: Device, owner: Handle, source: str) -> Built:
    options = b"-w -cl-fp32-correctly-rounded-divide-sqrt" if device.exact_division else b"-w"
    key = hashlib.sha256(repr((device.identity, device.version, options, source)).encode())
    path = cache_folder() / "opencl" / key.hexdigest()
    # Drivers crash on damaged binaries, so a file starts with a digest of its name and content.
    with suppress(OSError, Unsupported):
        content = path.read_bytes()
        if content[:32] == _digest(path, content[32:]):
            return _built(owner, content[32:], options, is_binary=True)
    built = _built(owner, source.encode(), options, is_binary=False)
    with suppress(OSError, Error):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replace(path) as file:
            binary = fetch("binary", built.program)
            file.write(_digest(path, binary) + binary)
    return built


def _digest(path: Path, binary: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + binary).digest()


def _built(owner: Handle, code: bytes, options: bytes, is_binary: bool) -> Built:
    with _building:
        program = Handle("program", owner, code, len(code), is_binary, options)
    limit = ctypes.c_size_t()
    call("group_limit", owner, program, ctypes.byref(limit))
    return Built(program, limit.value)
