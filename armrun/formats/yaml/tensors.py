"""Makes the tensors of a YAML network: from their keys, from the weights file, or from the seed."""

import math
import os
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from armrun import limits
from armrun.data.arrays import Archive
from armrun.errors import Error, require
from armrun.formats.tflite.tensors import DTYPES, check_quantization
from armrun.formats.yaml import keys
from armrun.formats.yaml.document import Mapping
from armrun.graph import SUB_BYTE, Array, DType, Quantization, Shape, Tensor
from armrun.ops.base import Parameter

FLOAT32 = np.dtype(np.float32)
TYPE_NAMES = tuple(name for name, dtype in DTYPES.items() if name in (dtype.name, *SUB_BYTE))
TYPE_KEYS = ("dtype", "scale", "zero_point", "axis")
INPUT_KEYS = ("shape", *TYPE_KEYS, "dynamic")
OUTPUT_KEYS = ("name", "shape", *TYPE_KEYS, "dynamic")
CONSTANT_KEYS = ("shape", *TYPE_KEYS, "values", "array", "state")
# Seeded values are spread evenly around a middle: (middle, half the width).
SPREADS = {"bias": (0.0, 0.1), "gain": (1.0, 0.2), "slope": (0.25, 0.1)}
# Past this much data, the rest of a network is sized before its arrays are made.
UNSIZED_BYTES = 64 << 20
SMALL_BYTES = 4096  # an array that decides a shape is smaller


@dataclass
class Usage:
    """What a network and the files that it includes have taken so far."""

    layers: int = 0
    data_bytes: int = 0
    files: int = 0
    is_sizing: bool = False  # large arrays may be left hollow, until the total is known
    has_hollows: bool = False
    is_refused: bool = False

    def check(self, more_layers: int = 0, more_bytes: int = 0) -> None:
        self.is_refused = True
        limits.check_memory(self.data_bytes + more_bytes)
        if self.layers + more_layers > limits.MAX_LAYERS:
            raise Error(f"it expands past the limit of {limits.MAX_LAYERS} layers")
        self.is_refused = False


def hollow(shape: Shape, dtype: DType) -> Array:
    """Ones that take no memory."""
    return np.broadcast_to(np.ones((), dtype), shape)


def is_hollow(array: Array | None) -> bool:
    return array is not None and array.size > 1 and not any(array.strides)


def read_dtype(spec: Mapping, default: Any) -> DType:
    name = keys.get(spec, "dtype", str, None, TYPE_NAMES)
    return DTYPES[name] if name else default


def read_shape(spec: Mapping) -> Shape:
    return keys.get(spec, "shape", tuple[int, ...])


def literal(value: Any) -> Array:
    """Numbers written in the file, as bool, int64 or float64."""
    try:
        array = np.array(value)
    except ValueError:
        raise Error("its rows must all have the same length") from None
    require(array.dtype.kind in "bif", "it must be a number, or a list of numbers")
    return array if array.size else array.astype(np.int64)


def natural_dtype(array: Array) -> DType:
    """The type that a model would hold such values in."""
    if array.dtype.kind == "i" and np.array_equal(array, array.astype(np.int32)):
        return np.dtype(np.int32)
    return FLOAT32 if array.dtype.kind == "f" else array.dtype


def cast(array: Array, dtype: DType) -> Array:
    """Rounds floats, and refuses every other change of a value."""
    if array.dtype == dtype:
        return array
    if is_hollow(array):
        return hollow(array.shape, dtype)
    require(array.dtype.kind != "c" or dtype.kind == "c", f"complex values do not fit {dtype}")
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
    fits = np.isinf(result) == np.isinf(array) if dtype.kind in "fc" else result == array
    require(np.all(fits), f"its values do not all fit {dtype}")
    return result


class TensorMaker:
    def __init__(self, network: Mapping, usage: Usage) -> None:
        self.usage = usage
        self.seed = keys.get(network, "seed", int, 0)
        network.require(self.seed >= 0, "seed must not be negative", "seed")
        self.archive = None
        if name := keys.get(network, "weights", str | None, None):
            with network.at("weights"):
                self.archive = Archive(network.path.parent / name)

    def reserve(self, shape: Shape, dtype: DType) -> None:
        limits.check_shape(shape, dtype.itemsize)
        self.usage.data_bytes += math.prod(shape) * dtype.itemsize
        self.usage.check()

    def made(self, shape: Shape, dtype: DType, make: Callable[[], Array]) -> Array:
        self.reserve(shape, dtype)
        usage, is_small = self.usage, math.prod(shape) * dtype.itemsize < SMALL_BYTES
        if is_small or not usage.is_sizing or usage.data_bytes < UNSIZED_BYTES:
            return make()
        usage.has_hollows = True
        return hollow(shape, dtype)

    def stored(self, key: str) -> Array:
        if self.archive is None:
            raise Error(f"{key!r} needs a weights file; name one with the key `weights` at the top")
        return self.made(*self.archive.header(key), partial(self.archive.read, key))

    def parameter(self, name: str, parameter: Parameter, gain: float = 1) -> Tensor:
        """`gain` is the variance that a sum is to have, for inputs of variance 1."""
        tensor = Tensor(name, parameter.shape, FLOAT32, is_variable=parameter.role == "state")
        if tensor.is_variable:
            limits.check_shape(tensor.shape, FLOAT32.itemsize)
        elif parameter.values is not None:
            tensor.dtype, tensor.data = parameter.values.dtype, parameter.values
        elif self.archive:
            array = self.stored(name)
            if array.shape != tensor.shape:
                raise Error(f"array {name!r} is {list(array.shape)}, not {list(tensor.shape)}")
            tensor.data = cast(array, FLOAT32) if array.dtype.kind == "f" else array
            tensor.dtype = tensor.data.dtype
        else:
            tensor.data = self.seeded(name, parameter, gain)
        return tensor

    def seeded(self, name: str, parameter: Parameter, gain: float) -> Array:
        return self.made(parameter.shape, FLOAT32, partial(self.draw, name, parameter, gain))

    def draw(self, name: str, parameter: Parameter, gain: float) -> Array:
        """Values follow from the tensor's name, so they outlast changes to other layers."""
        weights = 0.0, math.sqrt(3 * gain / max(parameter.fan_in, 1))
        middle, reach = SPREADS.get(parameter.role, weights)
        # NumPy keeps a bit generator's stream the same in every release, but not a distribution's.
        bits = np.random.PCG64([self.seed, zlib.crc32(os.fsencode(name))])
        size = math.prod(parameter.shape)
        values = bits.random_raw(-(-size // 4)).view(np.int16)[:size].astype(FLOAT32)
        values *= reach / 32768
        values += middle
        return values.reshape(parameter.shape)

    def input(self, name: str, spec: Mapping) -> Tensor:
        keys.check_keys(spec, INPUT_KEYS)
        tensor = Tensor(name, (), read_dtype(spec, FLOAT32))
        self.set_shape(tensor, spec)
        return self.scaled(tensor, spec)

    def constant(self, name: str, spec: Mapping) -> Tensor:
        """A constant, or a state."""
        keys.check_keys(spec, CONSTANT_KEYS)
        tensor = Tensor(name, (), read_dtype(spec, FLOAT32))
        tensor.is_variable = keys.get(spec, "state", bool, False)
        if "values" in spec:
            require("array" not in spec, "give it `values` or `array`, not both")
            with spec.at("values"):
                array = literal(spec["values"])
                tensor.data = cast(array, read_dtype(spec, natural_dtype(array)))
        elif "array" in spec or (self.archive and not tensor.is_variable):
            with spec.at("array", name):
                array = self.stored(keys.get(spec, "array", str, name))
                natural = FLOAT32 if array.dtype == np.float64 else array.dtype
                tensor.data = cast(array, read_dtype(spec, natural))
        elif not tensor.is_variable:
            require(tensor.dtype == FLOAT32, "only float32 values can be seeded; give `values`")
            shape = read_shape(spec)
            tensor.data = self.seeded(name, Parameter(shape, math.prod(shape[1:])), 1)
        self.shape_constant(tensor, spec)
        return self.scaled(tensor, spec)

    def scaled(self, tensor: Tensor, spec: Mapping) -> Tensor:
        self.set_quantization(tensor, spec)
        self.check(tensor, spec)
        return tensor

    def shape_constant(self, tensor: Tensor, spec: Mapping) -> None:
        data = tensor.data
        tensor.shape = read_shape(spec) if data is None or "shape" in spec else data.shape
        with spec.at("shape"):
            limits.check_shape(tensor.shape, tensor.dtype.itemsize)
            if data is None:
                return
            if data.ndim == 0 and tensor.shape:  # one value fills it
                data = self.made(tensor.shape, data.dtype, partial(np.full, tensor.shape, data))
            fits = data.shape == tensor.shape or (data.ndim == 1 and data.size == tensor.size)
            require(fits, f"it is {list(tensor.shape)}, and its values are {list(data.shape)}")
        tensor.dtype, tensor.data = data.dtype, data.reshape(tensor.shape)

    def set_shape(self, tensor: Tensor, spec: Mapping, sizes: Shape | None = None) -> None:
        """Without inferred `sizes`, those of its key. A size of -1 may change, and starts as 1."""
        if sizes is None:
            sizes = read_shape(spec)
            tensor.shape = tuple(1 if size == -1 else size for size in sizes)
            with spec.at("shape"):
                limits.check_shape(tensor.shape, tensor.dtype.itemsize)
        dynamic = keys.get(spec, "dynamic", tuple[int, ...], ())
        if not set(dynamic) <= set(range(tensor.rank)):
            raise spec.error(f"dynamic must list axes from 0 to {tensor.rank - 1}", "dynamic")
        signature = tuple(-1 if axis in dynamic else size for axis, size in enumerate(sizes))
        tensor.shape_signature = signature if -1 in signature else None

    def set_quantization(self, tensor: Tensor, spec: Mapping) -> None:
        if (name := keys.get(spec, "dtype", str, None, TYPE_NAMES)) in SUB_BYTE:
            tensor.sub_byte, (low, high) = name, SUB_BYTE[name]
            if tensor.data is not None and np.any((tensor.data < low) | (tensor.data > high)):
                raise spec.error(f"{name} values must be from {low} to {high}", "dtype")
        if spec.get("scale") is None:
            for key in ("zero_point", "axis"):
                spec.require(key not in spec, f"{key} needs a scale", key)
            return
        scales = self.numbers(tensor, spec, "scale", FLOAT32)
        zero_points = self.numbers(tensor, spec, "zero_point", np.dtype(np.int64))
        if not scales.size or (tensor.data is None and not np.all(scales > 0)):
            raise spec.error("scale must be positive", "scale")
        if zero_points.size not in (1, scales.size):
            raise spec.error("there must be one zero point, or one for each scale", "zero_point")
        tensor.quantization = Quantization.of(scales, zero_points, keys.get(spec, "axis", int, 0))

    def numbers(self, tensor: Tensor, spec: Mapping, key: str, dtype: DType) -> Array:
        """A number, a list of them, or the name of an array, where `./` is the tensor's name."""
        value = spec.get(key, 0)
        with spec.at(key):
            if not (isinstance(value, str) and self.archive):
                return cast(literal(value), dtype).ravel()
            name = tensor.name + value[1:] if value.startswith("./") else value
            self.reserve(*self.archive.header(name))
            return cast(self.archive.read(name), dtype).ravel()

    def check(self, tensor: Tensor, spec: Mapping) -> None:
        if tensor.quantization:
            with spec.at("scale", f"tensor {tensor.name!r}"):
                check_quantization(tensor.quantization, tensor)
