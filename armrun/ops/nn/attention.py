"""The custom operators of language models: attention, and the rotation that evens out channels."""

import math
from functools import reduce

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor, broadcast
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, Value, View, constant
from armrun.ops import check
from armrun.ops.base import MapOptions, operator

FACTOR_BITS = 5  # a Hadamard transform runs as products with matrices of at most 32 rows


@operator("odml.scaled_dot_product_attention", origin="custom")
class Attention(MapOptions):
    """On [batch, tokens, heads, depth]. Runs of query heads share a head of keys and values.

    The mask is added to the logits, which are [batch, heads, queries, keys].
    """

    scale: float | None = None  # 1 / sqrt(depth) if there is none
    logit_cap: float | None = None  # logits become cap * tanh(logit / cap)

    def shapes(self, layer: Layer, *inputs: Tensor) -> Shape:
        query, key, value, mask = inputs
        check.dtype(query, FLOAT32)
        check.same_type(*layer.given_inputs)
        (batch, queries, heads, depth), (_, keys, groups, _) = map(check.rank, (query, key), (4, 4))
        check.shape(key, (batch, keys, groups, depth))
        check.shape(value, (batch, keys, groups, check.rank(value, 4)[3]))
        require(key.size and heads % groups == 0, f"its keys {key} do not suit {heads} heads")
        logits = (batch, heads, queries, keys)
        fits = not mask or broadcast(mask.shape, logits) == logits
        require(fits, f"its mask {mask} does not broadcast to {list(logits)}")
        return batch, queries, heads, value.shape[3]

    def _scale(self, depth: int) -> float:
        return depth**-0.5 if self.scale is None else self.scale

    def multiply_adds(self, layer: Layer) -> int:
        return (layer.input().size + layer.output.size) * layer.input(1).shape[1]

    def reference(
        self, layer: Layer, query: Array, key: Array, value: Array, mask: Array | None = None
    ) -> Array:
        key, value = (x.astype(float).repeat(query.shape[2] // x.shape[2], 2) for x in (key, value))
        logits = np.einsum("bqhd,bkhd->bhqk", query, key) * self._scale(key.shape[3])
        if self.logit_cap:
            logits = self.logit_cap * np.tanh(logits / self.logit_cap)
        logits = logits if mask is None else logits + mask
        weights = np.exp(logits - logits.max(-1, keepdims=True))
        return np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), value)

    def lower(self, build: Builder, layer: Layer, *inputs: View) -> Value:
        query, key, value, mask = inputs
        (batch, queries, heads, depth), (_, keys, groups, _) = query.shape, key.shape
        lead = batch, groups, heads // groups, queries
        if mask:
            mask = build.reshape(mask.broadcast_to((batch, heads, queries, keys)), (*lead, keys))
        rows = build.reshape(query.moveaxis(2, 1), (*lead, depth))
        key, value = key.moveaxis(2, 1), value.moveaxis(2, 1)
        scale, cap = self._scale(depth), abs(self.logit_cap or 0)
        mixed = build.attention(rows, key, value, mask, scale, cap)
        return build.reshape(mixed.moveaxis(3, 1), layer.output.shape)


@operator("aeq.hadamard_rotation", origin="custom")
class Hadamard(MapOptions):
    """The orthonormal Walsh-Hadamard transform of each block along the last axis."""

    hadamard_size: int = 1

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        check.dtype(x, FLOAT32)
        size = self.hadamard_size
        fits = size > 0 and size.bit_count() == 1 and x.rank and x.shape[-1] % size == 0
        require(fits, f"its hadamard_size {size} must be a power of 2 that divides the last axis")
        return x.shape

    def reference(self, layer: Layer, x: Array) -> Array:
        for bit in range(self.hadamard_size.bit_length() - 1):
            a, b = x.astype(float).reshape(-1, 2, 1 << bit).swapaxes(0, 1)
            x = np.stack([a + b, a - b], 1) / math.sqrt(2)
        return x.reshape(layer.output.shape)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        # The matrix is a Kronecker product. Each factor takes the index's lowest bits, which then
        # move to the top, so that all are back in place at the end.
        size, bits = self.hadamard_size, self.hadamard_size.bit_length() - 1
        for done in range(0, bits, FACTOR_BITS):
            pairs = [np.array([[1, 1], [1, -1]]) / math.sqrt(2)] * min(FACTOR_BITS, bits - done)
            factor = constant(reduce(np.kron, pairs)[None], FLOAT32)
            width = factor.shape[1]
            x = build.matmul(build.reshape(x, (1, x.size // width, width)), factor)
            x = build.reshape(x, (x.size // size, size // width, width)).moveaxis(2, 1)
        return build.reshape(x, layer.output.shape)
