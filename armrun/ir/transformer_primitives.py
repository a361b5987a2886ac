"""The primitives of transformers, and their making. Their tensors are float32."""

from typing import Any

from armrun.graph import Array
from armrun.ir.emitter import Emitter
from armrun.ir.primitives import Step, Transform, Weighted
from armrun.ir.values import FLOAT32, Value, View

HIDDEN_BELOW = 1e6  # how far under its row's largest a mask's value must be to hide a key


class Norm(Transform):
    """For each row of [rows, n]: (x - mean) / sqrt(variance + epsilon) * gain + bias.

    Unless it is `centred`, the mean is taken as 0, which gives the RMS norm.
    """

    epsilon: float
    centred: bool
    gain: Array | None = None  # both are [n]
    bias: Array | None = None


class Attention(Step):
    """softmax(scale * query . key + mask) . value, without storing the scores.

    The heads of a group share its keys and values. With a `cap`, the scaled products become
    cap * tanh(product / cap). A key whose mask is HIDDEN_BELOW under the row's largest may be left
    unread, and a mask of -1e30 or less replaces its score. With `cos` and `sin`, the halves (a, b)
    of each query first become (a * cos[0] - b * sin[0], b * cos[1] + a * sin[1]).

    Views may have any strides, zero included, but the last axis is dense. Keys and values may be
    dense along their last but one instead.
    """

    query: View  # [batch, groups, heads in a group, tokens, depth]
    key: View  # [batch, groups, keys, depth]
    value: View  # [batch, groups, keys, width]
    mask: View | None  # [batch, groups, heads, tokens, keys]
    output: View  # [batch, groups, heads, tokens, width]
    scale: float
    cap: float = 0.0
    cos: View | None = None  # both are [batch, groups, heads, tokens, 2, depth / 2]
    sin: View | None = None

    @property
    def multiply_adds(self) -> int:
        return (self.query.size + self.output.size) * self.key.shape[2]


class BlockDense(Weighted):
    """A hybrid matrix product whose weights have a scale for each block along their depth.

    The input is dense [1, rows, 1, depth] bytes with a scale for each row. Weights are constant
    and dense: int8 [outputs, depth], or uint8 [outputs, depth / 2] with two signed 4-bit values in
    each byte, the first in its low half. `block_scales` is [outputs, blocks], as float16 or
    float32, and a block's depth is a multiple of 16. `weight_scales` applies on top.
    """

    block_scales: Array

    @property
    def multiply_adds(self) -> int:
        return self.output.size * self.input.shape[3]


class TransformerEmitter(Emitter):
    def norm(self, x: Value, epsilon: float, **fields: Any) -> View:
        """A `Norm` of [rows, n]."""
        return self.make(Norm, self.dense(x), x.shape, FLOAT32, epsilon=epsilon, **fields)

    def attention(
        self,
        query: Value,
        key: Value,
        value: Value,
        mask: Value | None,
        scale: float,
        cap: float = 0.0,
        rotation: tuple[Value, Value] | None = None,
    ) -> View:
        """An `Attention`. The mask, cosines and sines have any shape that broadcasts."""
        batch, groups, heads, tokens, depth = query.shape
        keys, width = value.shape[2:]
        # The layer after it mostly wants a token's heads side by side.
        result = self.empty((batch, tokens, groups, heads, width), FLOAT32)
        fields: dict[str, Any] = {"output": result.transpose((0, 2, 3, 1, 4)), "mask": None}
        if mask is not None:
            fields["mask"] = self._spread(mask, (batch, groups, heads, tokens, keys))
        for name, table in zip(("cos", "sin"), rotation or ()):
            fields[name] = self._spread(table, (batch, groups, heads, tokens, 2, depth // 2))
        for name, view in (("key", self.store(key)), ("value", self.store(value))):
            fields[name] = view if 1 in view.strides[2:] else self.dense(view)
        self.emit(Attention(query=self._spread(query, query.shape), scale=scale, cap=cap, **fields))
        return fields["output"]

    def _spread(self, x: Value, shape: tuple[int, ...]) -> View:
        """Broadcast to `shape`, and dense along the last axis."""
        view = self.store(x, FLOAT32)
        view = view.broadcast_to((*view.shape[:-1], shape[-1]))
        return (view if view.strides[-1] == 1 else self.copy(view)).broadcast_to(shape)
