"""Picks the quickest way from 8-bit sums to the output that is right for every input.

NEON's quick ways need sums that are provably small; see native/simd/dot_neon.h.
"""

from typing import Any, NamedTuple

import numpy as np

from armrun.graph import Array
from armrun.ir.primitives import Requantization, Weighted
from armrun.ir.values import FLOAT32, INT32

MAX_PROVEN_DEPTH = 2048  # beyond it, the epilogue is too small a share to be worth a proof
PLAIN_BITS, SMALL_BITS = 0x4B000000, 0x4B400000  # the floats 2^23 and 1.5 * 2^23


class OutputStage(NamedTuple):
    name: str
    bias: Array | int
    scales: Array | float = 0


def choose(step: Weighted, traits: Any, weights: Array, zero: int) -> OutputStage:
    """`weights` are int8 [channels, depth] around `zero`."""
    stage = step.requantization
    bias = 0 if step.bias is None else step.bias.astype(np.int64)
    if stage is None:
        return OutputStage("kSums", bias)
    if stage.multipliers is not None:
        return OutputStage("kExactBytes", bias)
    scales, depth = np.abs(stage.scales), weights.shape[1]
    if not (scales.max() < 1 or np.all((depth * 2**16 + abs(bias)) * scales < 2**30)):
        return OutputStage("kLargeBytes", bias, stage.scales)
    if not traits.avoids_conversions:
        return OutputStage("kPlainBytes" if _is_plain(stage) else "kBytes", bias, stage.scales)
    proven = None
    if depth <= MAX_PROVEN_DEPTH and stage.high - stage.low == 255:
        proven = _without_conversions(stage, bias, *_extremes(weights, zero, step.input_zero))
    return proven or OutputStage("kBytes", bias, stage.scales)


def _is_plain(stage: Requantization) -> bool:
    return stage.high - stage.low == 255 and stage.zero_point == stage.low


def _extremes(weights: Array, zero: int, input_zero: int) -> tuple[Array, Array]:
    """Each channel's least and greatest sum of products, over all int8 inputs."""
    centred = weights.astype(np.int16) - zero if zero else weights
    ups = np.maximum(centred, 0).sum(axis=1, dtype=INT32).astype(np.int64)
    downs = centred.sum(axis=1, dtype=INT32) - ups
    low, high = -128 - input_zero, 127 - input_zero
    return ups * low + downs * high, ups * high + downs * low


def _without_conversions(
    stage: Requantization, bias: Array | int, least: Array, most: Array
) -> OutputStage | None:
    def steps(sums: Array) -> Array:
        scaled = np.rint((sums + bias).astype(INT32).astype(FLOAT32) * stage.scales)
        return scaled.clip(stage.low - stage.zero_point, stage.high - stage.zero_point)

    # Training leaves dead channels, whose wild bias or scale would spoil the proof for the whole
    # layer. Their output is constant, so any bias and scale that give that constant will do.
    constant, unit = steps(least), 4 * (most - least + 1)
    tame = constant.astype(np.int64) * unit
    is_dead = (constant == steps(most)) & (abs(tame) < 2**21) & (np.abs(bias) < 2**30)
    bias = np.where(is_dead, tame - least, bias)
    scales = np.where(is_dead, 1 / unit, stage.scales).astype(FLOAT32)

    reach = np.maximum(most + bias, -(least + bias))
    if not np.all(reach * abs(scales) < 32000):
        return None
    fits = (most + bias).max() < 2**23 and reach.max() < 2**30 and scales.min() > 2**-100
    if _is_plain(stage) and fits:
        return OutputStage("kPlainBytes", bias + PLAIN_BITS, scales)
    return OutputStage("kSmallBytes", bias + SMALL_BITS, scales) if reach.max() < 2**22 else None
