"""Packs the weights of convolutions, and gives their kernels their arguments."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from armrun.arithmetic import ceil_divide
from armrun.backends.opencl.driver import Device
from armrun.backends.opencl.schedules import Product, Schedule
from armrun.backends.opencl.source import Kernel, absent, is_aligned, plain_group
from armrun.compiler.precision import MAX_HALF_TERMS
from armrun.errors import Unsupported
from armrun.graph import Array
from armrun.ir import primitives as p
from armrun.ir.transformer_primitives import BlockDense
from armrun.ir.values import FLOAT16, FLOAT32, INT8, INT16, INT32, UINT8, View, collapse, constant

BIAS, SCALE, SLOPE, EXPONENT, WEIGHT_SUM = 0, 1, 2, 2, 3  # as in epilogue.cl

ACTIVATIONS = ("prelu", "hard_swish", "silu", "gelu", "gelu_tanh")


def window_numbers(step: p.Weighted | p.Pool) -> dict[str, Any]:
    geometry, (_, height, width, _) = step.geometry, step.output.shape
    if max(geometry.span(0, height), geometry.span(1, width), *map(abs, geometry.before)) >= 2**30:
        raise Unsupported("its window is too large for 32-bit indices")
    pairs = vars(geometry).items()
    numbers = {f"{name}_{axis}": value for name, pair in pairs for axis, value in zip("yx", pair)}
    sizes = dict(zip(("height", "width"), step.input.shape[1:]))
    return numbers | sizes | {"output_height": height, "output_width": width}


def conv_kernel(step: p.Conv, device: Device, schedule: Schedule) -> Kernel:
    shape, groups, depth = Product.of(step), step.groups, step.weights.shape[4]
    sets, channels, *size, _ = step.weights.shape
    filters = channels // groups
    weights, weight_zero, weight_sums = _conv_weights(step)
    kernel = _epilogue(step, device, schedule, "conv", _channels(step, sets, groups, weight_sums))
    column_blocks = ceil_divide(shape.columns, schedule.lanes * schedule.vectors)
    pixel_blocks = ceil_divide(shape.pixels, schedule.tiles * schedule.rows)
    kernel.items = column_blocks * pixel_blocks * shape.slices * schedule.group
    kernel.operands["weights"] = weights
    kernel.numbers |= {
        **dict(zip(("input_image", "input_row", "input_pixel"), step.input.strides)),
        **{f"weights_{axis}": stride for axis, stride in zip(WEIGHT_AXES, weights.strides)},
        "size_y": size[0],
        "size_x": size[1],
        "is_padded": step.geometry.pads(step.input, step.output.shape[1:]),
        "whole_input": depth % 4 == 0 and is_aligned(step.input, 4),
        "whole_weights": is_aligned(weights, 4),
        "whole_output": kernel.numbers["whole_output"] and filters % 4 == 0,
        "weight_zero": weight_zero,
        "column_blocks": column_blocks,
        "pixel_blocks": pixel_blocks,
        "pixels": shape.pixels,
        "groups": groups,
        "filters": filters,
        "depth": depth,
        "words": shape.words,
    }
    # Unrolling puts the loads of several turns in flight together, as far as registers allow.
    loads = schedule.rows + schedule.vectors * 4
    unrolls = kernel.is_specialised and not device.is_mobile
    kernel.switches |= {
        "WORDS": shape.words_at_once,
        "TURNS_UNROLLED": max(32 // loads, 2) if unrolls else 1,
        "VECTORS": schedule.vectors,
        "LANES": schedule.lanes,
        "TILES": schedule.tiles,
        "PARTS": schedule.parts,
        "HALF_SUMS": device.has_fp16 and step.input.dtype == FLOAT16 and depth <= MAX_HALF_TERMS,
    }
    if schedule.parts > 1:
        kind = "float4" if step.input.dtype.kind == "f" else "int4"
        kernel.shared = kind, schedule.shared_vectors
    return kernel


WEIGHT_AXES = ("set", "group", "row", "pixel", "word", "channel")


def _conv_weights(step: p.Conv) -> tuple[View, int, Array | None]:
    """Weights along WEIGHT_AXES, their zero, and each channel's sum of weights less that zero."""
    sets, channels, height, width, depth = step.weights.shape
    shape = (sets, step.groups, channels // step.groups, height, width, depth)
    grouped = step.weights.reshaped(shape)
    assert grouped
    values = grouped.data
    if values is None:
        return grouped.transpose((0, 1, 3, 4, 5, 2)), 0, None
    if values.dtype.kind == "f":
        return constant(_padded(np.moveaxis(values, 2, -1))), 0, None
    sums = values.sum((3, 4, 5), np.int64) - step.weight_zero * height * width * depth
    zero = step.weight_zero
    if values.dtype == UINT8:
        values, zero = (values ^ 0x80).view(INT8), zero - 128
    words = _padded(values).view(INT32)
    return constant(_padded(np.moveaxis(words, 2, -1))), zero, sums.reshape(sets, channels)


def _padded(values: Array) -> Array:
    """A dense copy, with zeros that fill the last axis to a multiple of four."""
    length = values.shape[-1]
    result = np.zeros((*values.shape[:-1], length + -length % 4), values.dtype)
    result[..., :length] = values
    return result


def depthwise_kernel(step: p.Depthwise, device: Device, schedule: Schedule) -> Kernel:
    values = step.weights.data
    assert values is not None
    if values.dtype.kind != "f":
        if abs(step.weight_zero) > 255:
            raise Unsupported("its weights' zero point does not fit in a byte")
        values = values.astype(INT16) - INT16.type(step.weight_zero)
    schedule = replace(schedule, vectors=1, tiles=1, parts=1)
    kernel = _epilogue(step, device, schedule, "depthwise", _channels(step, 1, 1, None))
    images, height, width, channels = step.output.shape
    kernel.items = images * height * ceil_divide(width, schedule.rows) * ceil_divide(channels, 4)
    kernel.operands["weights"] = constant(_padded(values))
    kernel.numbers |= {"items": kernel.items, "whole_input": is_aligned(step.input, 4)}
    kernel.switches["SMALL_KERNEL"] = kernel.is_specialised and math.prod(step.geometry.size) <= 25
    return kernel


def block_dense_kernel(step: BlockDense, device: Device) -> Kernel:
    schedule = Schedule(rows=1, vectors=1, lanes=plain_group(device), tiles=1, parts=1)
    kernel = _epilogue(step, device, schedule, "block_dense", _channels(step, 1, 1, None))
    (channels, blocks), (_, rows, _, depth) = step.block_scales.shape, step.input.shape
    kernel.items, kernel.detail = rows * ceil_divide(channels, 4), ""
    kernel.operands |= {"weights": step.weights, "block_scales": constant(step.block_scales)}
    kernel.numbers |= {
        "items": kernel.items,
        "input_row": step.input.strides[1],
        "weights_row": step.weights.strides[0],
        "blocks": blocks,
        "sixteens": depth // blocks // 16,
    }
    kernel.switches |= {
        "FLOAT_SUMS": True,
        "FOUR_BITS": step.weights.dtype == UINT8,
        "HALF_SCALES": step.block_scales.dtype != FLOAT32,
    }
    return kernel


def _channels(step: p.Weighted, sets: int, groups: int, weight_sums: Array | None) -> View:
    """The constants of each channel, as epilogue.cl reads them."""
    words = np.zeros((4, sets, step.output.shape[3]), INT32)
    floats, stage = words.view(FLOAT32), step.requantization
    bias = 0 if step.bias is None else step.bias
    if step.output.dtype.kind == "f":
        floats[BIAS] = bias
        floats[SCALE] = 0 if step.weight_scales is None else step.weight_scales
        floats[SLOPE] = 0 if step.slopes is None else step.slopes
        words[WEIGHT_SUM] = 0 if weight_sums is None else weight_sums
    else:
        # sum((x - zero) * w) = sum(x * w) - zero * sum(w), and the last term is constant.
        words[BIAS] = bias if weight_sums is None else bias - step.input_zero * weight_sums
    if stage and stage.multipliers is not None and stage.exponents is not None:
        words[SCALE], words[EXPONENT] = stage.multipliers, stage.exponents
    elif stage:
        floats[SCALE] = stage.scales
    padded = _padded(words.reshape(4, sets * groups, -1))
    return constant(padded.reshape(4, -1, 4).swapaxes(0, 1))


def _epilogue(
    step: p.Weighted, device: Device, schedule: Schedule, name: str, channels: View
) -> Kernel:
    """A kernel with what every `Weighted` step needs."""
    if not -128 <= step.input_zero < 128:
        raise Unsupported("its input's zero point does not fit in a byte")
    output, residual = step.output, step.residual
    ends = output, residual or output
    _, pixel_strides = collapse(output.shape[:3], [each.strides[:3] for each in ends])
    operands = {"input": step.input, "output": output, "channels": channels}
    operands["residual"] = residual or absent(output.dtype)
    numbers = window_numbers(step) | {
        "input_zero": step.input_zero,
        "output_channels": output.shape[3],
        **dict(zip(("output_pixel", "residual_pixel"), map(sum, pixel_strides))),
        "whole_output": is_aligned(output, 4) and (not residual or is_aligned(residual, 4)),
        "has_residual": residual is not None,
    }
    if output.dtype.kind == "f":
        numbers |= {"low": float(step.low), "high": float(step.high)}
        numbers |= {f"is_{name}": step.activation == name for name in ACTIVATIONS}
        numbers |= {name: step.join == name for name in ("add_after", "multiply_after")}
        numbers["has_last_clamp"] = step.last_clamp != (-math.inf, math.inf)
        numbers["last_low"], numbers["last_high"] = map(float, step.last_clamp)
    if step.input_scales and step.input_zeros:
        operands |= {"input_scales": step.input_scales, "input_zeros": step.input_zeros}
        numbers["pixels_per_scale"] = math.prod(output.shape[:3]) // step.input_scales.size
    if step.requantization:
        operands["table"] = absent(INT8) if step.table is None else constant(step.table.view(INT8))
        numbers |= _byte_numbers(step, step.requantization)
    switches: dict[str, int | str] = {
        "FLOAT_SUMS": step.input.dtype.kind == "f",
        "FLOAT_OUTPUT": output.dtype.kind == "f",
        "BYTE_OUTPUT": step.requantization is not None,
        "HALVES": output.dtype == FLOAT16,
        "ROWS": schedule.rows,
    }
    kernel = Kernel(("epilogue", name), 0, schedule.group, operands, numbers, switches)
    kernel.is_specialised = step.multiply_adds >= device.specialise_from
    kernel.detail = f"{step.input.dtype} {schedule}"
    return kernel


def _byte_numbers(step: p.Weighted, stage: p.Requantization) -> dict[str, Any]:
    mix = step.mix or p.Mix("add", 0, 0, 0, 0, 0)
    return {
        **{name: getattr(stage, name) for name in ("zero_point", "low", "high")},
        **{f"mix_{name}": value for name, value in vars(mix).items() if name != "kind"},
        "mix_adds": mix.kind == "add",
        "mix_scale": float(mix.scale),
        "is_fixed_point": stage.multipliers is not None,
        "has_table": step.table is not None,
    }
