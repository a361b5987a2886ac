"""Reads a tensor's type, quantization and data, however they are stored."""

import math
from dataclasses import replace

import numpy as np

from armrun import limits
from armrun.errors import Error, located, require
from armrun.formats.flat import Damaged, Table
from armrun.formats.tflite import schema
from armrun.graph import SUB_BYTE, Array, Packed, Quantization, Shape, Tensor, type_name, unpack

OPAQUE = np.dtype("V1")  # stands for every type that armrun cannot compute with
HELD_AS = {"int4": "i1", "int2": "i1", "uint4": "u1", "bfloat16": "f4", "resource": "i4"}
LACKING = ("string", "variant", *schema.TYPES[schema.TYPES.index("float8_e4m3fn") :])
NARROW_BITS = {"int4": 4, "int2": 2, "uint4": 4, "bfloat16": 16}
DTYPES = {name: np.dtype(HELD_AS.get(name, name)) for name in schema.TYPES if name not in LACKING}
ZERO_POINT_RANGES = {"int8": (-128, 127), "uint8": (0, 255), "int16": (-32768, 32767)}
INDEX_CODES = {1: "i", 2: "H", 3: "B"}


class TensorReader:
    def __init__(self, buffers: list[Table]) -> None:
        self.buffers = buffers
        self.lacking: dict[Tensor, str] = {}  # tensors that no layer can use, and what they are
        self.copied_bytes = 0
        self.finite: set[tuple[int, int]] = set()  # the block scales that signatures may share

    def buffer(self, index: int) -> Array:
        if index >= len(self.buffers):
            if index:
                raise Damaged(f"there is no buffer {index}")
            return np.empty(0, np.uint8)
        table = self.buffers[index]
        return table.view(schema.Buffer.DATA, schema.Buffer.OFFSET, schema.Buffer.SIZE)

    def read_all(self, tables: list[Table]) -> list[Tensor]:
        """A graph's tensors. Block scales are tensors too, and may come after their weights."""
        tensors = [self.read(table, index) for index, table in enumerate(tables)]
        for tensor, table in zip(tensors, tables):
            found = table.table(schema.Tensor.QUANTIZATION)
            if found and found.scalar(schema.Quantization.DETAILS_TYPE, "B") == schema.BLOCKWISE:
                with located(f"tensor {tensor.name!r}"):
                    self.read_blocks(tensor, found, tensors)
        return tensors

    def read_blocks(self, tensor: Tensor, quantization: Table, tensors: list[Tensor]) -> None:
        if not (details := quantization.table(schema.Quantization.DETAILS)):
            raise Damaged("its block quantization is missing")
        index, size = map(details.scalar, (schema.Block.SCALES, schema.Block.SIZE), "ii")
        block = details.numbers(schema.Block.SHAPE) or (1, size)
        if details.scalar(schema.Block.ZERO_POINTS, "i") >= 0:
            self.lacking[tensor] = "block-quantized tensors with zero points"
        elif tensor.dtype != np.int8:
            self.lacking[tensor] = f"block-quantized {tensor.type_name} tensors"
        elif tensor.rank != 2 or block[:-1] != (1,):
            self.lacking[tensor] = "quantization blocks that are not parts of a matrix's rows"
        if tensor in self.lacking:
            return
        (rows, depth), size = tensor.shape, block[1]
        if not 0 < size <= depth or depth % size:
            raise Damaged(f"blocks of {size} do not divide its rows of {depth} values")
        if not 0 <= index < len(tensors) or not tensors[index].is_constant:
            raise Damaged(f"its block scales, tensor {index}, are not a constant")
        scales, shape = tensors[index], (rows, depth // size)
        if scales.dtype != np.float16 or scales.shape not in (shape, (math.prod(shape),)):
            raise Damaged(f"its block scales are {scales}, and must be float16{list(shape)}")
        values = scales.values.reshape(shape)
        if (place := (values.ctypes.data, values.nbytes)) not in self.finite:
            require(np.isfinite(values).all(), "one of its block scales is not finite")
            self.finite.add(place)
        tensor.quantization = replace(Quantization.of(1), block_scales=values)

    def read(self, table: Table, index: int) -> Tensor:
        code = table.scalar(schema.Tensor.TYPE, "B")
        stored = schema.TYPES[code] if code < len(schema.TYPES) else f"type {code}"
        shape = () if stored == "resource" else table.numbers(schema.Tensor.SHAPE)
        name = table.text(schema.Tensor.NAME) or f"tensor_{index}"
        kind = Packed if stored in SUB_BYTE else Tensor
        tensor = kind(name, shape, DTYPES.get(stored, OPAQUE), index=index)
        tensor.sub_byte = stored if stored in SUB_BYTE else None
        tensor.is_bfloat16 = stored == "bfloat16"
        try:
            self.fill(tensor, table, stored)
        except Error as error:
            raise Error(f"tensor {name!r}: {error}") from None
        return tensor

    def fill(self, tensor: Tensor, table: Table, stored: str) -> None:
        signature = table.numbers(schema.Tensor.SIGNATURE)
        if -1 in tensor.shape:  # some exporters put the signature in the shape's place
            signature = tensor.shape
            tensor.shape = tuple(1 if size == -1 else size for size in signature)
        limits.check_shape(tensor.shape, tensor.dtype.itemsize)
        if -1 in signature and len(signature) == tensor.rank:
            pairs = zip(signature, tensor.shape)
            tensor.shape_signature = tuple(-1 if free == -1 else size for free, size in pairs)
        tensor.is_variable = table.scalar(schema.Tensor.IS_VARIABLE, "?", False)
        quantization = table.table(schema.Tensor.QUANTIZATION)
        details = quantization.scalar(schema.Quantization.DETAILS_TYPE, "B") if quantization else 0
        if tensor.dtype == OPAQUE:
            self.lacking[tensor] = f"{stored} tensors"
        elif details not in (0, schema.BLOCKWISE):
            self.lacking[tensor] = "tensors with custom or multi-axis quantization"
        elif table.scalar(schema.Tensor.OTHER_FILE, "I"):
            self.lacking[tensor] = "weights in another file"
        else:
            raw = self.buffer(table.scalar(schema.Tensor.BUFFER, "I"))
            sparsity = table.table(schema.Tensor.SPARSITY)
            if isinstance(tensor, Packed) and raw.size and not (sparsity or tensor.is_variable):
                tensor.stored = first_bytes(raw, tensor.bits, tensor.size)
            elif raw.size or sparsity:
                tensor.data = self.data(tensor, raw, stored, sparsity)
            if quantization:
                tensor.quantization = read_quantization(quantization, tensor)

    def data(self, tensor: Tensor, raw: Array, stored: str, sparsity: Table | None) -> Array:
        dtype = tensor.dtype
        if sparsity or stored in (*NARROW_BITS, "bool") or raw.ctypes.data % dtype.alignment:
            self.copied_bytes += tensor.nbytes
            limits.check_memory(self.copied_bytes)
        if sparsity is None:
            return decode(raw, stored, tensor.size).reshape(tensor.shape)
        places = sparse_places(sparsity, tensor.shape, 4 * raw.size)
        dense = np.zeros(tensor.size, dtype)
        dense[places] = decode(raw, stored, places.size)
        return dense.reshape(tensor.shape)


def first_bytes(raw: Array, bits: int, count: int) -> Array:
    size_bytes = (count * bits + 7) // 8
    if raw.size < size_bytes:
        raise Damaged(f"{count} values need {size_bytes} bytes, and {raw.size} are stored")
    return raw[:size_bytes]


def decode(raw: Array, stored: str, count: int) -> Array:
    """The first values of a buffer; in place, unless they are packed or misaligned."""
    dtype = DTYPES[stored]
    bits = NARROW_BITS.get(stored, 8 * dtype.itemsize)
    raw = first_bytes(raw, bits, count)
    if bits < 8:
        return unpack(raw, bits, dtype)[:count]
    if stored == "bfloat16":
        return (raw.view(np.uint16).astype(np.uint32) << 16).view(dtype)
    values = raw != 0 if stored == "bool" else raw.view(dtype)
    return values if values.flags.aligned else values.copy()


def read_quantization(table: Table, tensor: Tensor) -> Quantization | None:
    scales = table.array(schema.Quantization.SCALES, "f")
    has_values = tensor.is_constant or tensor.data is not None
    if not scales.size or (scales.size == 1 and scales[0] == 0 and not has_values):
        return None
    zero_points = table.array(schema.Quantization.ZERO_POINTS, "q").view(np.int64)
    if zero_points.size != scales.size:
        if zero_points.size > 1:
            raise Error(f"it has {scales.size} scales and {zero_points.size} zero points")
        zero_points = np.full(scales.size, zero_points.sum())
    # Old converters gave a depthwise layer's bias the axis of its weights.
    has_axis = scales.size > 1 and tensor.rank > 1
    axis = table.scalar(schema.Quantization.AXIS, "i") if has_axis else 0
    quantization = Quantization(scales, zero_points, axis)
    check_quantization(quantization, tensor)
    return quantization


def check_quantization(quantization: Quantization, tensor: Tensor) -> None:
    scales, axis = quantization.scales, quantization.axis
    if scales.size > 1 and not (0 <= axis < tensor.rank and tensor.shape[axis] == scales.size):
        raise Error(f"it has {scales.size} scales for axis {axis} of {list(tensor.shape)}")
    smallest, largest = extremes(scales)
    require(0 <= smallest <= largest < math.inf, "its scale is negative or not finite")
    low, high = ZERO_POINT_RANGES.get(type_name(tensor.dtype), (-(2**31), 2**31 - 1))
    smallest, largest = extremes(quantization.zero_points)
    if smallest < low or largest > high:
        raise Error(f"its zero point is outside the range of {tensor.dtype}")


def extremes(values: Array) -> tuple[float, float]:
    return (values.item(),) * 2 if values.size == 1 else (values.min(), values.max())


def sparse_places(sparsity: Table, shape: Shape, most_values: int) -> Array:
    """Where each stored value goes in the flattened dense tensor."""
    order = sparsity.numbers(schema.Sparsity.ORDER)
    block_map = sparsity.numbers(schema.Sparsity.BLOCK_MAP)
    levels = sparsity.tables(schema.Sparsity.LEVELS)
    count = len(shape) + len(block_map)
    if len(levels) != count or sorted(order) != list(range(count)):
        raise Damaged("its sparse levels do not match its shape")

    # A block is one more axis, which takes the low part of another's index.
    sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    for place, axis in enumerate(block_map, len(shape)):
        block = levels[order.index(place)].scalar(schema.Level.SIZE, "i")
        if not 0 <= axis < len(shape) or block < 1 or sizes[axis] % block:
            raise Damaged("its sparse blocks do not divide its shape")
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis] //= block
        strides[axis] *= block

    places = np.zeros(1, np.int64)
    for level, axis in zip(levels, order):
        if level.scalar(schema.Level.IS_SPARSE, "b"):
            counts, indices = sparse_level(level, places.size, sizes[axis])
            places = np.repeat(places, counts.astype(np.intp)) + indices * strides[axis]
            continue
        # Each position is backed by a stored value or by a later level's segment.
        too_many = places.size * sizes[axis] > max(most_values, level.document.size)
        if too_many or level.scalar(schema.Level.SIZE, "i") != sizes[axis]:
            raise Damaged("its sparse levels do not match its shape")
        places = np.add.outer(places, np.arange(sizes[axis]) * strides[axis]).ravel()
    return places


def sparse_level(level: Table, positions: int, size: int) -> tuple[Array, Array]:
    """How many indices each position of the level above has, and those indices."""

    def vector(type_slot: int, slot: int) -> Array:
        table, code = level.table(slot), INDEX_CODES.get(level.scalar(type_slot, "B"))
        if table is None or code is None:
            raise Damaged("its sparse indices are missing")
        return table.array(0, code).astype(np.int64)

    segments = vector(schema.Level.SEGMENTS_TYPE, schema.Level.SEGMENTS)
    indices = vector(schema.Level.INDICES_TYPE, schema.Level.INDICES)
    counts = np.diff(segments)
    is_whole = segments.size == positions + 1 and segments[0] == 0 and segments[-1] == indices.size
    if not is_whole or np.any(counts < 0) or np.any((indices < 0) | (indices >= size)):
        raise Damaged("its sparse indices are out of range")
    return counts, indices
