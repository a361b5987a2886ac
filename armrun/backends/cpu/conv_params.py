"""The parameters that convolutions and depthwise convolutions share: their input and epilogue."""

from typing import Any, NamedTuple

import numpy as np

from armrun import native
from armrun.arithmetic import round_up
from armrun.backends.cpu.binding import Context, mix_params
from armrun.compiler.epilogues import UNBOUNDED
from armrun.errors import Unsupported
from armrun.graph import Array
from armrun.ir.primitives import Requantization, Weighted
from armrun.ir.values import FLOAT32, INT8, INT32, UINT8, View, collapse

MAX_SCRATCH_BYTES = 1 << 30  # kernels address it with 32 bits


def check_scratch(size_bytes: int) -> int:
    if size_bytes > MAX_SCRATCH_BYTES:
        raise Unsupported("its padded rows are past the limit of 1 GiB")
    return size_bytes


def pixel_step(view: View | None) -> int | None:
    """The bytes from each pixel to the next, or None if they are not evenly spaced."""
    if view is None:
        return 0
    _, (steps,) = collapse(view.shape[:3], [view.strides[:3]])
    return None if steps[1:] else (steps or [view.shape[3]])[0] * view.dtype.itemsize


def sliding(step: Weighted, context: Context, span: int) -> Any:
    x, geometry = step.input, step.geometry
    if max(geometry.span(axis, step.output.shape[axis + 1] + 1) for axis in (0, 1)) >= 1 << 30:
        raise Unsupported("its stride or dilation is past the limit of 2^30 pixels")
    return native.struct("Sliding")(
        context.ref(x),
        *(stride * x.dtype.itemsize for stride in x.strides[:3]),
        *x.shape[1:],
        *step.output.shape[1:3],
        *geometry.size,
        *geometry.stride,
        *geometry.dilation,
        *geometry.before,
        span,
        step.input_zero,
    )


def signed_weights(step: Weighted, weights: Array) -> tuple[Array, int]:
    """The weights with their zero point, as int8 if they are uint8."""
    if weights.dtype == UINT8:
        return (weights ^ 0x80).view(INT8), step.weight_zero - 128
    return weights, step.weight_zero


def epilogue(
    step: Weighted, context: Context, weights: Array | None = None, zero: int = 0, fold: int = 1
) -> Any:
    """`weights` are int8 [channels, depth] around `zero`. Channels repeat `fold` times."""
    channels = step.output.shape[3]
    padded = round_up(channels * fold, 4 * context.traits.lanes)

    def per_channel(values: Any, dtype: Any) -> int | None:
        if values is None:
            return None
        array = np.zeros(padded, dtype)
        with np.errstate(over="ignore"):  # past float16, which `validate` reports
            array[: channels * fold].reshape(fold, channels)[:] = values
        return context.share(array)

    out = native.make(
        "Epilogue",
        output=context.ref(step.output),
        output_step=pixel_step(step.output),
        residual=context.ref(step.residual),
        residual_step=pixel_step(step.residual),
    )
    bias = 0 if step.bias is None else step.bias
    if step.output.dtype.kind == "f":
        out.clamps_first = (step.low, step.high) != UNBOUNDED
        out.clamps_last = step.last_clamp != UNBOUNDED
        out.first_clamp, out.last_clamp = (step.low, step.high), step.last_clamp
        names = step.activation or "no_activation", step.join
        out.activation, out.join = (native.enum("k" + x.title().replace("_", "")) for x in names)
        out.revisits = step.has_long_epilogue
        out.slopes = per_channel(step.slopes, step.output.dtype)
    if step.input_scales is not None:
        out.output_stage = native.enum("kHybrid")
        out.scales_per_pixel = step.input_scales.size != step.input.shape[0]
        out.input_scales, out.input_zeros = map(context.ref, (step.input_scales, step.input_zeros))
        out.bias, out.offsets = per_channel(0, INT32), per_channel(bias, FLOAT32)
        out.scales = per_channel(step.weight_scales, FLOAT32)
        if weights is not None:
            key = f"{context.source_key(step.weights)} sums {padded} {zero}"
            out.weight_sums = context.stored(key, lambda: _padded_sums(weights, zero, padded))
        return out
    if weights is None:
        out.bias = per_channel(bias, step.output.dtype)
        return out
    sums = _padded_sums(weights, zero, channels).astype(np.int64)
    chosen = _output_stage(step, context.traits, weights, zero)
    # sum(w * (x - zero)) = sum(w * x) - zero * sum(w). The last term is constant, so it joins the
    # bias and the kernel multiplies raw bytes.
    out.bias = per_channel(chosen.bias - step.input_zero * sums, INT32)
    out.output_stage, out.scales = native.enum(chosen.name), per_channel(chosen.scales, FLOAT32)
    if chosen.name == "kPlainBytes" and context.traits.avoids_conversions:
        out.offsets = per_channel(np.multiply(chosen.scales, -(2.0**23)), FLOAT32)
    if stage := step.requantization:
        out.zero_point, out.low, out.high = stage.zero_point, stage.low, stage.high
        out.multipliers = per_channel(stage.multipliers, INT32)
        out.exponents = per_channel(stage.exponents, INT32)
        out.mix, out.table = mix_params(step.mix), context.keep(step.table)
    return out


def _padded_sums(weights: Array, zero: int, padded: int) -> Array:
    sums = np.zeros(padded, INT32)
    # einsum widens as it goes, at twice the speed of `sum`.
    sums[: len(weights)] = np.einsum("oi->o", weights, dtype=INT32) - zero * weights.shape[1]
    return sums


MAX_PROVEN_DEPTH = 2048  # beyond it, the epilogue is too small a share to be worth a proof
PLAIN_BITS, SMALL_BITS = 0x4B000000, 0x4B400000  # the floats 2^23 and 1.5 * 2^23


class OutputStage(NamedTuple):
    name: str
    bias: Array | int
    scales: Array | float = 0


def _output_stage(step: Weighted, traits: Any, weights: Array, zero: int) -> OutputStage:
    """The quickest requantization that is right for every input.

    NEON's quick ways need sums that are provably small; see native/simd/dot_neon.h.
    """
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
