"""Tensors in .npy, .npz, raw and text files. What does not fit its input is refused."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy

from armrun import limits
from armrun.data.files import file_name, read_text, replace, write_text
from armrun.data.values import Target, store
from armrun.errors import Error, nearest, printable, require
from armrun.graph import Array, DType, Shape, Tensor
from armrun.limits import MAX_TENSOR_BYTES

ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, OverflowError)
NUMPY_ERRORS = (ValueError, TokenError, SyntaxError, TypeError)
TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
FRAME_SUFFIXES = (".yuv", ".nv12", ".nv21", ".i420", ".iyuv", ".yuv444", ".yuyv", ".uyvy")
RAW_SUFFIXES = (".raw", ".bin", ".gray", ".rgb", ".rgba", *FRAME_SUFFIXES)
SUFFIXES = (".npy", ".npz", *TEXT_SUFFIXES, *RAW_SUFFIXES)
TEXT_BYTES_PER_VALUE = 64  # a float64 in full takes 25


@contextmanager
def numpy_errors(subject: object, suffix: str = ".npz") -> Iterator[None]:
    try:
        yield
    except ZIP_ERRORS + NUMPY_ERRORS as error:
        raise Error(f"{subject} is not a whole {suffix} file of numbers ({error})") from None


class Archive:
    """A `.npz` file. An array's size is known before it is read."""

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


def checked(array: Array, target: Target, quantize: bool) -> tuple[Array, list[str]]:
    """The array as the input takes it, and what was done to make it so."""
    tensor = target.tensor
    is_real = tensor.is_quantized and array.dtype.kind == "f"
    is_typed = array.dtype.newbyteorder("=") == tensor.dtype or (is_real and quantize)
    if not is_typed or not target.fits(array.shape):
        advice = "; add --quantize if these are real values" if is_real and not quantize else ""
        raise Error(f"it holds {array.dtype} {list(array.shape)}, but {target}{advice}")
    return store(tensor, array) if is_real else (np.array(array, tensor.dtype, order="C"), [])


def read_npy(path: Path) -> Array:
    with numpy_errors("it", ".npy"):
        return np.lib.format.open_memmap(path, "r")


def _shape_for(target: Target, count: int, unit: str) -> tuple[int, ...]:
    """The shape of a file that has only a length. It can decide one free size."""
    free, fixed = target.shape.count(-1), abs(math.prod(target.shape))
    if free == 1 and count and fixed and count % fixed == 0:
        return tuple(count // fixed if size < 0 else size for size in target.shape)
    shape = target.tensor.shape if free else target.shape
    advice = "; give its shape with --shape" if free else ""
    message = f"it has {count} {unit}, but {target}, which is {math.prod(shape)}{advice}"
    require(count == math.prod(shape), message)
    return shape


def read_raw(path: Path, targets: Sequence[Target], stride_bytes: int | None) -> list[Array]:
    """The inputs' bytes one after another, as in a camera frame with its planes.

    `stride_bytes` is the first plane's. The others' follow the length of their rows.
    """
    size_bytes, first = path.stat().st_size, targets[0]
    if len(targets) == 1 and -1 in first.shape and stride_bytes is None:
        shapes = [_shape_for(first, size_bytes // first.tensor.dtype.itemsize, "values")]
    else:
        shapes = [each.tensor.shape if -1 in each.shape else each.shape for each in targets]
    planes = []  # rows, the bytes that a row uses, and the bytes that it takes up
    for target, shape in zip(targets, shapes):
        rows = _rows(shape) if stride_bytes else 1
        used = math.prod(shape) // rows * target.tensor.dtype.itemsize
        planes.append((rows, used, used))
    if stride_bytes:
        width = planes[0][1]
        require(0 < width <= stride_bytes, f"--stride is less than a row, which has {width} bytes")
        planes = [(rows, used, -(-used * stride_bytes // width)) for rows, used, _ in planes]
    expected = sum(rows * taken for rows, _, taken in planes)
    if size_bytes != expected:
        advice = "; if its rows are padded, give --stride" * (size_bytes > expected)
        advice = f" at a stride of {stride_bytes}" if stride_bytes else advice
        advice += "; give the sizes with --shape" * any(-1 in each.shape for each in targets)
        wanted = " and ".join(map(str, targets))
        raise Error(f"it has {size_bytes} bytes, but {wanted}, which is {expected} bytes{advice}")
    arrays = []
    with path.open("rb") as file:
        for target, shape, (rows, used, taken) in zip(targets, shapes, planes):
            padded = np.frombuffer(file.read(rows * taken), np.uint8).reshape(rows, taken)
            arrays.append(padded[:, :used].copy().view(target.tensor.dtype).reshape(shape))
    return arrays


def _rows(shape: tuple[int, ...]) -> int:
    has_batch = len(shape) > 3 or (len(shape) == 3 and shape[0] == 1 and shape[2] > 4)
    return max(math.prod(shape[: 1 + has_batch]), 1)


def read_numbers(path: Path, target: Target, quantize: bool) -> Array:
    """A flat list of numbers, as Arm NN's ExecuteNetwork reads and writes them."""
    tensor = target.tensor
    most = MAX_TENSOR_BYTES // 8 if -1 in target.shape else math.prod(target.shape)
    text = read_text(path, min(most * TEXT_BYTES_PER_VALUE + (1 << 16), MAX_TENSOR_BYTES))
    is_real = tensor.dtype.kind == "f" or (quantize and tensor.is_quantized)
    numbers: list[float] = []
    for line_number, line in enumerate(text.splitlines(), 1):
        is_first = not numbers
        name, colon, rest = line.rpartition(": ")
        if colon and is_first and not any(map(_is_number, _words(name)[:1])):
            line = rest  # ExecuteNetwork writes the tensor's name before its values
        words = _words(line)
        if line.startswith("# ") or (is_first and not any(map(_is_number, words))):
            continue  # a comment or a title
        try:
            numbers += [_number(word, is_real, tensor) for word in words]
        except Error as error:
            raise Error(f"line {line_number}: {error}") from None
    has_commas = re.search(r"\d,\d", text) and re.search(r'[\d"][ ;\t"]-?\d', text)
    unit = "numbers (a comma parts two numbers)" if has_commas else "numbers"
    shape = _shape_for(target, len(numbers), unit)
    dtype = np.dtype(np.float64) if is_real and tensor.is_quantized else tensor.dtype
    with np.errstate(over="raise"):
        try:
            return np.array(numbers, dtype).reshape(shape)
        except FloatingPointError:
            raise Error(f"it has a number too large for {dtype}") from None


def _words(line: str) -> list[str]:
    return re.findall(r"""[^\s,;:|"'\[\]]+""", line.replace("\N{MINUS SIGN}", "-"))


def _is_number(word: str) -> bool:
    return bool(re.fullmatch(r"[-+]?([\d.]+(e[-+]?\d+)?|nan|inf)", word, re.IGNORECASE))


def _number(word: str, is_real: bool, tensor: Tensor) -> float:
    try:
        value = float(word) if is_real or not word.lstrip("+-").isdigit() else int(word)
    except ValueError:
        raise Error(f"{word[:40]!r} is not a number") from None
    if is_real or tensor.dtype.kind == "c":
        return value
    limits = np.iinfo(tensor.dtype) if tensor.dtype.kind in "iu" else None
    low, high = (limits.min, limits.max) if limits else (0, 1)
    if not low <= value <= high or value != int(value):
        advice = "; add --quantize if these are real values" * tensor.is_quantized
        raise Error(f"{word[:40]} is not a whole number from {low} to {high}{advice}")
    return int(value)


def write_arrays(path: Path, tensors: Sequence[Tensor], arrays: Sequence[Array]) -> None:
    """In the format that the suffix names. A .npy file holds only the first."""
    suffix = path.suffix.lower()
    if suffix in TEXT_SUFFIXES:
        names = (printable(" ".join(tensor.name.split())) for tensor in tensors)
        rows = (" ".join(map(str, (array * 1).ravel())) for array in arrays)
        return write_text(path, "".join(f"{name}: {row}\n" for name, row in zip(names, rows)))
    with replace(path) as file:
        if suffix == ".npy":
            np.save(file, arrays[0])
        elif suffix == ".npz":
            write_archive(file, dict(zip(_keys(tensors), arrays)))
        else:
            file.writelines(array.tobytes() for array in arrays)


def write_archive(file: BinaryIO, arrays: dict[str, Array]) -> None:
    """As `np.savez`, which cannot take every name."""
    with zipfile.ZipFile(file, "w") as archive:
        for key, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w", force_zip64=True) as member:
                np.save(member, array)


def _keys(tensors: Sequence[Tensor]) -> list[str]:
    """The tensors' names, but for one that is taken, or that would leave an unzipped folder."""
    keys: list[str] = []
    for position, tensor in enumerate(tensors):
        key = tensor.name
        if key in keys or not key.isprintable() or re.search(r"^$|^/|\.\.|\\", key):
            key = f"{file_name(key)}_{position}"
        while key in keys:
            key += "_"
        keys.append(key)
    return keys
