"""Reads `.npz` files. An array's size is known before it is read."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from armrun import limits
from armrun.errors import Error, nearest, require
from armrun.graph import Array, DType, Shape

ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, OverflowError)
NUMPY_ERRORS = (ValueError, TokenError, SyntaxError, TypeError)


@contextmanager
def numpy_errors(subject: object, suffix: str = ".npz") -> Iterator[None]:
    try:
        yield
    except ZIP_ERRORS + NUMPY_ERRORS as error:
        raise Error(f"{subject} is not a whole {suffix} file of numbers ({error})") from None


class Archive:
    def __init__(self, path: Path, subject: str = "") -> None:
        self.subject = subject or path  # what errors call it
        require(path.exists(), f"{path}: no such file")
        with numpy_errors(self.subject):
            self.zip = zipfile.ZipFile(path)
        self.members = {each.filename.removesuffix(".npy"): each for each in self.zip.infolist()}

    def header(self, key: str) -> tuple[Shape, DType]:
        if key not in self.members:
            raise Error(nearest(key, self.members, "array"))
        with numpy_errors(self.subject), self.zip.open(self.members[key]) as file:
            is_short = npy.read_magic(file) == (1, 0)
            parse = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
            shape, _, dtype = parse(file)
        is_number = dtype.kind in "biufc" and dtype.char not in "gG"  # no long doubles
        require(is_number, f"array {key!r} holds {dtype}, and must hold numbers")
        limits.check_shape(shape, dtype.itemsize)
        return shape, dtype.newbyteorder("=")

    def read(self, key: str) -> Array:
        _, dtype = self.header(key)
        with numpy_errors(self.subject), self.zip.open(self.members[key]) as file:
            return np.asarray(npy.read_array(file, allow_pickle=False), dtype, order="C")

    def pick(self, keys: Sequence[Sequence[str]]) -> list[Array]:
        """For each list of names, the array of the first that is there. A sole one needs none."""
        if len(self.members) == len(keys) == 1:
            keys = [list(self.members)]
        return [self.read(next(filter(self.members.get, names), names[0])) for names in keys]
