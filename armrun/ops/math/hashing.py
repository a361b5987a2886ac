"""LSH_PROJECTION, and the hash that defines it: FarmHash's 64-bit fingerprint.

The hash is written once for int64 arrays and expressions alike; LiteRT's values are its check.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, INT32, INT64, UINT8, Value, View
from armrun.ops import check
from armrun.ops.base import Operator, operator, option

K1, K2 = 0xB492B66FBE98F273 - 2**64, 0x9AE16A3B2F90404F - 2**64
MAX_ITEM_BYTES = 60  # with its seed, a longer one would take another algorithm


def _down(x: Any, bits: int) -> Any:
    return (x >> bits) & (2 ** (64 - bits) - 1)


def _rotated(x: Any, bits: int) -> Any:
    return _down(x, bits) | (x << (64 - bits))


def fingerprint(read: Callable[[int, str], Any], size: int, keep: Callable[[Any], Any]) -> Any:
    """Of keys of 4 to 64 bytes. `read(offset, type)` gives an integer of each key, as int64."""
    factor = K2 + 2 * size

    def word(offset: int) -> Any:
        return read(offset % size, "int64")

    def mixed(u: Any, v: Any) -> Any:
        v = keep(v)
        for _ in range(2):
            u = keep((u ^ v) * factor)
            u = u ^ _down(u, 47)
        return keep(u * factor)

    def folded(a: Any, b: Any, c: Any, d: Any, extra: Any) -> tuple[Any, Any]:
        first = keep(_rotated(a + b, 43) + _rotated(c, 30) + d)
        return first, mixed(first, a + _rotated(b + extra, 18) + c)

    if size < 8:
        return mixed(size + (read(0, "uint32") << 3), read(size - 4, "uint32"))
    if size <= 16:
        a, b = word(0) + K2, word(-8)
        return mixed(_rotated(b, 37) * factor + a, (_rotated(a, 25) + b) * factor)
    a = word(0) * (K1 if size <= 32 else K2)
    y, z = folded(a, word(8), word(-8) * factor, word(-16) * K2, K2)
    if size <= 32:
        return z
    ends = (y + word(-32)) * factor, (z + word(-24)) * factor
    return folded(word(16) * factor, word(24), *ends, a)[1]


@operator("LSH_PROJECTION", "LSHProjectionOptions")
class LshProjection(Operator):
    """A bit for each seed: whether the weighted sum of the hashes of x's items is positive.

    "sparse" joins each row of bits into a number, with the row's own number above them.
    """

    form: str = option("dense", "Type", choices=("unknown", "sparse", "dense"))

    takes_float16 = True  # it hashes the stored bytes
    output_types = (INT32,)

    def shapes(self, layer: Layer, seeds: Tensor, x: Tensor, weights: Tensor | None) -> Shape:
        require(self.form != "unknown", "its form must be sparse or dense")
        require(check.floats(seeds, 2)[1] <= 32, "it gives at most 32 bits for each row of seeds")
        fits = x.rank and 0 < x.nbytes <= MAX_ITEM_BYTES * x.shape[0]
        require(fits, f"each item of {x} must have from 1 to {MAX_ITEM_BYTES} bytes")
        if weights:
            check.shape(weights, x.shape[:1], FLOAT32)
        return (seeds.size,) if self.form == "dense" else seeds.shape[:1]

    def reference(self, layer: Layer, seeds: Array, x: Array, weights: Any = None) -> Array:
        keys = np.empty((seeds.size, len(x), 4 + x[0].nbytes), np.uint8)
        keys[..., :4] = seeds.flatten().view(np.uint8).reshape(-1, 1, 4)
        keys[..., 4:] = x.flatten().view(np.uint8).reshape(len(x), -1)

        def read(at: int, dtype: str) -> Array:
            return keys[..., at : at + np.dtype(dtype).itemsize].copy().view(dtype).astype(np.int64)

        hashes = fingerprint(read, keys.shape[2], np.asarray)[..., 0].astype(float)
        bits = (hashes * (1 if weights is None else weights)).sum(1) > 0
        if self.form == "dense":
            return bits
        numbers = np.arange(len(seeds))
        for column in bits.reshape(seeds.shape).T:
            numbers = 2 * numbers + column
        return numbers

    def lower(self, build: Builder, layer: Layer, seeds: View, x: View, weights: Any) -> Value:
        grid = (seeds.size, x.shape[0])
        heads = build.reshape(build.bitcast(seeds, UINT8), (grid[0], 1, 4))
        tails = build.reshape(build.bitcast(x, UINT8), (grid[1], layer.input(1).nbytes // grid[1]))
        keys = build.concatenate([v.broadcast_to(grid + v.shape[-1:]) for v in (heads, tails)], 2)

        def read(at: int, dtype: str) -> Value:
            part = build.copy(keys[..., at : at + np.dtype(dtype).itemsize])
            return build.reshape(build.bitcast(part, dtype), grid).astype(INT64)

        hashes = fingerprint(read, keys.shape[2], build.store).astype(FLOAT32) * 2.0**-63
        bits = build.reduce("sum", hashes * (1.0 if weights is None else weights), 1) > 0
        if self.form == "dense":
            return bits
        rows, width = seeds.shape
        shifted = build.reshape(bits, seeds.shape) << np.arange(width)[::-1]
        return build.reduce("sum", shifted, 1) + (np.arange(rows) << width)
