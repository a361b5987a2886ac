"""The `.npz` files beside a YAML network. An array's size is known before it is read."""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from armrun import limits
from armrun.errors import Error, require
from armrun.formats.sources import read_bytes
from armrun.formats.tflite.tensors import DTYPES
from armrun.formats.yaml.keys import nearest
from armrun.graph import Array, DType, Shape

ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, OverflowError)
NUMPY_ERRORS = (ValueError, TokenError, SyntaxError, TypeError)


class Archive:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self.checked():
            require(path.is_file(), f"{path}: no such file")
            self.zip = zipfile.ZipFile(io.BytesIO(read_bytes(path)))
        self.members = {each.filename.removesuffix(".npy"): each for each in self.zip.infolist()}

    @contextmanager
    def checked(self) -> Iterator[None]:
        try:
            yield
        except ZIP_ERRORS + NUMPY_ERRORS as error:
            raise Error(f"{self.path} is not a whole .npz file ({error})") from None

    def open(self, key: str) -> IO[bytes]:
        if key not in self.members:
            raise Error(f"{self.path}: {nearest(key, self.members, 'array')}")
        return self.zip.open(self.members[key])

    def header(self, key: str) -> tuple[Shape, DType]:
        with self.checked(), self.open(key) as file:
            is_short = npy.read_magic(file) == (1, 0)
            shape, _, dtype = (
                npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
            )(file)
        dtype = dtype.newbyteorder("=")
        require(dtype in DTYPES.values(), f"array {key!r} holds {dtype}, and must hold numbers")
        limits.check_shape(shape, dtype.itemsize)
        return shape, dtype

    def read(self, key: str) -> Array:
        _, dtype = self.header(key)
        with self.checked(), self.open(key) as file:
            return np.asarray(npy.read_array(file, allow_pickle=False), dtype, order="C")
