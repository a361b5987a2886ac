"""Random numbers, from the counter-based generators Philox 4x32-10 and Threefry 2x32-20.

They are those of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3". Each is written once
for arrays and expressions alike, on 32-bit words in int64; LiteRT's values are their check.
A generator's state is int64 [key, counter] or [key, counter, the counter's upper half].
"""

import math
import secrets
from collections.abc import Callable
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, INT32, INT64, Value, View, apply, constant, where
from armrun.ops import check
from armrun.ops.base import Int64, Operator, Specializer, integers, operator, option
from armrun.ops.tensor.indexing import count_up_to

WORD = 2**32 - 1
FRACTION_BITS = 23  # a word's low bits make a float32 in [0, 1)
Keep = Callable[[Any], Any]  # stores an expression, so that later rounds do not compute it again
Rounds = Callable[[Any, Any, Any, Keep], list[Any]]
# Seeds for layers that have none. They stay with the model, so that its backends can be compared.
_drawn_seeds: WeakKeyDictionary[Operator, list[int]] = WeakKeyDictionary()


def _halves(x: Any) -> tuple[Any, Any]:
    return x & WORD, (x >> 32) & WORD


def philox(key: Any, counter: Any, upper: Any, keep: Keep) -> list[Any]:
    keys, (a, b), (c, d) = _halves(key), _halves(counter), _halves(upper)
    for turn in range(10):
        first, second = _halves(keep(a * 0xD2511F53)), _halves(keep(c * 0xCD9E8D57))
        a = keep((second[1] ^ b ^ (keys[0] + turn * 0x9E3779B9)) & WORD)
        c = keep((first[1] ^ d ^ (keys[1] + turn * 0xBB67AE85)) & WORD)
        b, d = second[0], first[0]
    return [a, b, c, d]


def threefry(key: Any, counter: Any, upper: Any, keep: Keep) -> list[Any]:
    keys, (a, b) = [*_halves(key)], _halves(counter)
    keys.append(keys[0] ^ keys[1] ^ 0x1BD11BDA)
    for turn in range(6):
        a, b = (a + keys[turn % 3]) & WORD, (b + keys[(turn + 1) % 3] + turn) & WORD
        for bits in () if turn == 5 else (17, 29, 16, 24) if turn % 2 else (13, 15, 26, 6):
            a = keep((a + b) & WORD)
            b = keep((((b << bits) | (b >> (32 - bits))) & WORD) ^ a)
    return [a, b]


def _blocks(count: int, rounds: Rounds = philox) -> int:
    """How far the counter moves to give this many words."""
    return -(-count // (4 if rounds is philox else 2))


def _word_array(state: Array, count: int, rounds: Rounds = philox) -> Array:
    counters = state[1:2] + np.arange(_blocks(count, rounds), dtype=np.int64)
    words = rounds(state[:1], counters, state[2:] if len(state) > 2 else state[:1], np.asarray)
    return np.stack(words, -1).ravel()[:count].astype(np.int32)


def _word_view(build: Builder, state: View, count: int, rounds: Rounds = philox) -> View:
    counters = build.store(state[1:2] + constant(np.arange(_blocks(count, rounds)), INT64))
    words = rounds(state[:1], counters, state[2:] if state.size > 2 else state[:1], build.store)
    joined = build.concatenate([build.store(word, INT32)[:, None] for word in words], 1)
    return build.reshape(joined, (joined.size,))[:count]


@operator("STABLEHLO_RNG_BIT_GENERATOR", "StablehloRngBitGeneratorOptions")
class RngBitGenerator(Operator):
    """The next state, and random integers of the shape and type that the output declares."""

    algorithm: str = option("default", choices=("default", "philox", "threefry"))

    @property
    def rounds(self) -> Rounds:
        return threefry if self.algorithm == "threefry" else philox

    output_types = (np.uint64, np.uint32)

    def shapes(self, layer: Layer, state: Tensor) -> list[Shape]:
        require(len(layer.outputs) == 2, "it must have 2 outputs")
        check.dtype(state, np.uint64)
        check.dtype(layer.output, np.uint64)
        check.dtype(layer.outputs[1], np.uint32, np.int32, np.uint64, np.int64)
        fits = state.shape == (2,) or (state.shape == (3,) and self.rounds is philox)
        require(fits, f"its state is {state}, and must have 2 values, or 3 for Philox")
        return [state.shape, layer.outputs[1].shape]

    def reference(self, layer: Layer, state: Array) -> list[Array]:
        bits, state = layer.outputs[1], state.astype(np.int64)
        words = _word_array(state, bits.nbytes // 4, self.rounds)
        state[1:2] += _blocks(words.size, self.rounds)
        return [state, words.view(bits.dtype).reshape(bits.shape)]

    def lower(self, build: Builder, layer: Layer, state: View) -> list[View]:
        bits, signed = layer.outputs[1], build.bitcast(state, INT64)
        words = _word_view(build, signed, bits.nbytes // 4, self.rounds)
        following = signed + np.array([0, _blocks(words.size, self.rounds), 0][: state.size])
        result = build.reshape(build.bitcast(words, bits.dtype), bits.shape)
        return [build.bitcast(following, np.uint64), result]


@operator("RANDOM_UNIFORM", "RandomOptions")
class RandomUniform(Operator):
    """Values in [0, 1). In a static graph, the last input is a variable: the generator's state."""

    seed: Int64 = Int64(0)
    seed2: Int64 = Int64(0)  # if both are 0, they are drawn when the model is read

    output_types: ClassVar[tuple[Any, ...]] = (FLOAT32,)

    def expand(self, specializer: Specializer, layer: Layer) -> list[Tensor]:
        *given, state = self.arguments(layer.inputs)
        require(state is None, "it makes its own state")
        drawn = _drawn_seeds.setdefault(self, [secrets.randbits(63), secrets.randbits(63)])
        seeds = np.array([self.seed, self.seed2]).astype(np.int32)  # LiteRT keeps the low halves
        key, upper = seeds.tolist() if seeds.any() else drawn
        first = np.array([key, 0, upper], INT64)
        state = Tensor(f"{layer.name}/state", (3,), INT64, data=first, is_variable=True)
        layer.inputs = [*given, specializer.resources.setdefault(self, state)]
        return specializer.keep(layer)

    def shapes(self, layer: Layer, shape: Tensor, *_: Any) -> Shape:
        check.rank(shape, 1)
        return tuple(integers(shape))

    def draw_array(self, state: Array, count: int, blocks: int) -> Array:
        words = _word_array(state, count)
        state[1:2] += blocks
        return words

    def draw_view(self, build: Builder, state: View, count: int, blocks: int) -> View:
        before = build.copy(state)
        build.assign(state, before + np.array([0, blocks, 0]))
        return _word_view(build, before, count)

    def uniform_array(self, state: Array, count: int) -> Array:
        words = self.draw_array(state, count, _blocks(count))
        return (words % 2**FRACTION_BITS / 2**FRACTION_BITS).astype(np.float32)

    def uniform_view(self, build: Builder, state: View, count: int) -> Value:
        words = self.draw_view(build, state, count, _blocks(count))
        return (words & (2**FRACTION_BITS - 1)).astype(FLOAT32) * 2.0**-FRACTION_BITS

    def reference(self, layer: Layer, shape: Array, state: Any = None) -> Array:
        return self.uniform_array(state, layer.output.size).reshape(layer.output.shape)

    def lower(self, build: Builder, layer: Layer, _: View, state: View) -> View:
        return build.reshape(self.uniform_view(build, state, layer.output.size), layer.output.shape)


@operator("RANDOM_STANDARD_NORMAL", "RandomOptions")
class RandomStandardNormal(RandomUniform):
    """The Box-Muller transform of each pair of uniform values."""

    def reference(self, layer: Layer, shape: Array, state: Any = None) -> Array:
        size = layer.output.size
        first, second = self.uniform_array(state, size + size % 2).reshape(-1, 2).T
        radius, angle = np.sqrt(-2 * np.log(np.maximum(first, 1e-7))), 2 * np.pi * second
        pairs = np.stack([radius * np.sin(angle), radius * np.cos(angle)], -1)
        return pairs.ravel()[:size].reshape(layer.output.shape)

    def lower(self, build: Builder, layer: Layer, _: View, state: View) -> View:
        size = layer.output.size
        uniform = build.store(self.uniform_view(build, state, size + size % 2))
        radius = build.store(apply("sqrt", -2 * apply("log", uniform[::2, None].clamp(1e-7, 1))))
        angle = uniform[1::2, None] * math.tau
        pairs = build.concatenate([radius * apply(name, angle) for name in ("sin", "cos")], 1)
        return build.reshape(build.reshape(pairs, (pairs.size,))[:size], layer.output.shape)


@operator("MULTINOMIAL", "RandomOptions")
class Multinomial(RandomUniform):
    """Draws classes by the softmax of each row. A logit that is not finite is never drawn."""

    output_types = (INT64,)

    def shapes(self, layer: Layer, logits: Tensor, *others: Any) -> Shape:
        check.dtype(layer.output, INT32, INT64)
        require(check.floats(logits, 2)[1], "it has no classes to draw")
        return logits.shape[0], integers(others[0], 1)[0]

    def skipped(self, layer: Layer) -> int:
        """TensorFlow reserves far more of the stream for each run than it uses."""
        rows, count = layer.output.shape
        return rows * _blocks(count) * 2048

    def reference(self, layer: Layer, logits: Array, count: Array, state: Any = None) -> Array:  # type: ignore[override]
        words = self.draw_array(state, 2 * layer.output.size, self.skipped(layer)).view(np.uint32)
        uniform = (words[::2] % 2**20 / 2**20 + words[1::2] / 2**52).reshape(layer.output.shape)
        logits = np.where(np.isfinite(logits), logits.astype(float), -np.inf)
        sums = np.nan_to_num(np.exp(logits - logits.max(1, keepdims=True))).cumsum(1)
        drawn = [np.searchsorted(row, u * row[-1], "right") for row, u in zip(sums, uniform)]
        return np.reshape(drawn, layer.output.shape)

    def lower(self, build: Builder, layer: Layer, logits: View, _: View, state: View) -> View:  # type: ignore[override]
        words = self.draw_view(build, state, 2 * layer.output.size, self.skipped(layer))
        bits = ((words[::2] & (2**20 - 1)) << 4) | ((words[1::2] >> 28) & 15)
        uniform = build.reshape(bits.astype(FLOAT32) * 2.0**-24, layer.output.shape)
        is_finite = abs(logits) < math.inf
        peak = build.reduce("max", where(is_finite, logits, -math.inf), 1, keepdims=True)
        # In fixed point, because a float32 running sum would swallow the unlikely classes.
        weights = where(is_finite, apply("exp", logits - peak) * 2.0**32, 0.0)
        sums = build.cumsum(weights.astype(INT64), 1)
        return count_up_to(build, sums, (uniform * sums[:, -1:].astype(FLOAT32)).astype(INT64))
