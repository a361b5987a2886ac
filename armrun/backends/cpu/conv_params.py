"""The parameters that convolutions and depthwise convolutions share: their input and epilogue."""

from typing import Any

import numpy as np

from armrun import native
from armrun.arithmetic import round_up
from armrun.backends.cpu import requantization
from armrun.backends.cpu.binding import Context, mix_params
from armrun.compiler.epilogues import UNBOUNDED
from armrun.errors import Unsupported
from armrun.graph import Array
from armrun.ir.primitives import Weighted
from armrun.ir.values import FLOAT32, INT8, INT32, UINT8, View, collapse

MAX_SCRATCH_BYTES = 1 << 30  # kernels address it with 32 bits


def _enumerator(name: str) -> int:
    return native.enum("k" + name.title().replace("_", ""))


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
        out.activation, out.join = map(_enumerator, (step.activation or "no_activation", step.join))
        out.revisits = step.has_long_epilogue
        out.slopes = per_channel(step.slopes, step.output.dtype)
    if step.input_scales is not None:
        out.output_stage, out.scales_per_pixel = native.enum("kHybrid"), scales_per_pixel(step)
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
    chosen = requantization.choose(step, context.traits, weights, zero)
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


def scales_per_pixel(step: Weighted) -> bool:
    return step.input_scales is not None and step.input_scales.size != step.input.shape[0]
