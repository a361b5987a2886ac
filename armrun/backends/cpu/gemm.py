"""One record for each numeric format of matrix product. See native/kernels/formats.h."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from armrun import native
from armrun.arithmetic import round_up
from armrun.graph import Array, DType
from armrun.ir.primitives import Weighted
from armrun.ir.values import BFLOAT16, FLOAT16, FLOAT32, INT8, INT32

# By the type of a step's weights: the format's name, and the types of the packed ones and of sums.
FORMATS: dict[str, tuple[str, DType, DType]] = {
    "float32": ("f32", FLOAT32, FLOAT32),
    "float16": ("f16", FLOAT16, FLOAT16),
    BFLOAT16.name: ("bf16", BFLOAT16, FLOAT32),
    "int8": ("i8", INT8, INT32),
    "uint8": ("i8", INT8, INT32),
}


@dataclass(frozen=True)
class GemmFormat:
    """A format on one instruction set. native/include/isa.h explains the numbers."""

    name: str  # its kernels are conv_NAME, depthwise_NAME and peak_NAME
    activations: DType
    weights: DType
    sums: DType
    lanes: int
    tile_vectors: int
    depth: int
    run: int
    staged_bytes: int
    pairs_overflow: bool

    @property
    def is_integer(self) -> bool:
        return self.sums == INT32

    @property
    def converts(self) -> bool:
        """Whether the step reads another type than the input has."""
        return self.staged_bytes != self.activations.itemsize

    def packed_size(self, outputs: int, runs: int, length: int) -> int:
        return round_up(outputs, self.lanes) * runs * round_up(length, self.depth)

    def blocks(self, outputs: int, block: int) -> list[tuple[int, int, int]]:
        """(first channel, blocks, their padded width) for the full blocks, and then the rest."""
        full, rest = divmod(outputs, block)
        both = [(0, full, block), (outputs - rest, int(rest > 0), round_up(rest, self.lanes))]
        return [each for each in both if each[1]]

    def pack(self, weights: Array, block: int, packed: Array) -> Array:
        """Takes [sets, outputs, runs, run length] to zeros of [sets, packed size], in the order in
        which tiles of `block` channels read it."""
        lanes, depth, run = self.lanes, self.depth, self.run
        sets, outputs, runs, length = weights.shape
        steps = round_up(length, depth) // depth
        unit = f"u{run * weights.itemsize}"  # NumPy moves whole numbers faster than short rows
        for first, count, width in self.blocks(outputs, block):
            part = weights[:, first : first + count * width]
            if part.shape[1] % lanes or length % depth or (run > 1 and part.strides[3] != 1):
                whole = np.zeros((sets, count * width, runs, steps * depth), weights.dtype)
                whole[:, : part.shape[1], :, :length] = part
                part = whole
            source = part.view(unit).reshape(sets, count, -1, lanes, runs, steps, depth // run)
            source = source.transpose(0, 1, 4, 5, 2, 6, 3)
            start = first * runs * steps * depth
            packed[:, start : start + part[0].size].view(unit).reshape(source.shape)[...] = source
        return packed


def format_of(step: Weighted, isa: str) -> GemmFormat:
    return _format(step.input.dtype, step.weights.dtype, isa)


@cache
def _format(activations: DType, given: DType, isa: str) -> GemmFormat:
    name, weights, sums = FORMATS[given.name]
    traits = native.traits(isa)
    own = getattr(traits, name)
    numbers = {field: getattr(own, field) for field, _ in own._fields_}
    lanes = 4 * traits.lanes // sums.itemsize
    return GemmFormat(name, activations, weights, sums, lanes, **numbers)
