"""The kernel for each primitive."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from armrun.arithmetic import ceil_divide
from armrun.backends.opencl import convolutions, maps, source, vision
from armrun.backends.opencl.driver import Device
from armrun.backends.opencl.schedules import Schedule, schedule_for
from armrun.errors import Unsupported
from armrun.graph import DType
from armrun.ir import primitives as p
from armrun.ir.transformer_primitives import HIDDEN_BELOW, Attention, BlockDense, Norm
from armrun.ir.values import FLOAT16, FLOAT32, INT32, Buffer, View, constant

MOBILE_ROW = 4096  # the longest that one work-item sums alone, where local memory is slow

MAX_SORTED = 1 << 16  # sorting takes time that grows with the square of a row's length
OUT_OF_RANGE = "an index is out of range"
COMBINATIONS = {
    "set": "(b)",
    "sum": "((WRAPPING)(a) + (b))",
    "product": "((WRAPPING)(a) * (b))",
    "max": "MAX_NUMBER(a, b)",
    "min": "MIN_NUMBER(a, b)",
}


def kernel_for(step: p.Step, device: Device, tuned: Mapping[str, Schedule]) -> source.Kernel:
    """Raises `Unsupported` for a step that has none."""
    if isinstance(step, p.Weighted) and not (step.input.size and step.weights.size):
        raise Unsupported("its input or its weights are empty")
    if isinstance(step, p.Conv):
        return convolutions.conv_kernel(step, device, schedule_for(step, device, tuned))
    if isinstance(step, p.Depthwise):
        return convolutions.depthwise_kernel(step, device, schedule_for(step, device, tuned))
    if isinstance(step, BlockDense):
        return convolutions.block_dense_kernel(step, device)
    if isinstance(step, p.Jump):
        raise Unsupported("it branches on data, which would stall the device's queue")
    if type(step) not in KERNELS:
        raise Unsupported(f"there is no OpenCL kernel for the primitive {type(step).__name__}")
    kernel = KERNELS[type(step)](step, device)
    if kernel.failure:
        kernel.operands["failure"] = source.absent(INT32)  # until the program has its flags
    return kernel


def _plain(
    name: str, device: Device, items: int, operands: dict[str, View], **numbers: Any
) -> source.Kernel:
    """A kernel whose work-items are independent."""
    kernel = source.Kernel(
        (name,), items, source.plain_group(device), operands, {"items": items, **numbers}
    )
    kernel.is_specialised = max(view.size for view in operands.values()) >= device.specialise_from
    return kernel


def _wrapping(lane: DType) -> str:
    return "float" if lane == FLOAT32 else "u" + source.type_name(lane)


def _identity(kind: str, dtype: DType) -> float:
    if kind in ("sum", "product"):
        return int(kind == "product")
    if dtype.kind == "f":
        return -math.inf if kind.endswith("max") else math.inf
    return np.iinfo(dtype).min if kind.endswith("max") else np.iinfo(dtype).max


def _pool(step: p.Pool, device: Device) -> source.Kernel:
    *pixels, depth = step.output.shape
    start, lane = _identity(step.kind, step.output.dtype), step.output.lane
    kernel = _plain(
        "pool",
        device,
        math.prod(pixels) * ceil_divide(depth, 4),
        {"input": step.input, "output": step.output},
        **convolutions.window_numbers(step),
        depth=depth,
        is_sum=step.kind == "sum",
        is_whole=source.is_aligned(step.input, 4) and source.is_aligned(step.output, 4),
        start=source.number(start, lane),
        fill=source.number(start if step.fill is None else step.fill, lane),
    )
    kernel.switches["HALVES"] = step.input.dtype == FLOAT16
    return kernel


def _share(kernel: source.Kernel, device: Device, length: int, lane: DType) -> int:
    """Gives each of the kernel's items to as many work-items as pay, and returns how many."""
    parts = 1
    pays = length > MOBILE_ROW if device.is_mobile else device.kind != "CPU"
    if pays and kernel.group * lane.itemsize <= device.local_bytes // 2:
        # Parts must meet, so a row gets more than a warp only if the device would else be idle.
        most = 32 if kernel.items > 16 * device.compute_units else kernel.group
        parts = source.power_below(min(most, length // 4, kernel.group))
    kernel.items *= parts
    kernel.switches["PARTS"] = parts
    kernel.shared = (source.type_name(lane), kernel.group) if parts > 1 else None
    return parts


def _reduce(step: p.Reduce, device: Device) -> source.Kernel:
    (_, length, inner), lane = step.input.shape, step.input.lane
    is_index, count = step.kind.startswith("arg"), step.output.size
    kernel = _plain(
        "reduce",
        device,
        count,
        {"input": step.input, "output": step.output},
        count=count,
        length=length,
        inner=inner,
        is_sum=step.kind == "sum",
        is_product=step.kind == "product",
        is_max=step.kind.endswith("max"),
        start=source.number(_identity(step.kind, step.input.dtype), lane),
        scale=source.number(step.scale if step.kind == "sum" and lane == FLOAT32 else 1, lane),
    )
    parts = _share(kernel, device, length, INT32 if is_index else lane)
    kernel.switches |= {
        "SPACING": 1 if inner == 1 or parts == 1 else kernel.group // parts,
        "IS_INDEX": is_index,
        "LANE": source.type_name(lane),
        "WRAPPING": _wrapping(lane),
    }
    kernel.detail = step.kind
    return kernel


def _rows(name: str, device: Device, operands: dict[str, View], **numbers: Any) -> source.Kernel:
    rows, length = operands["input"].shape
    kernel = _plain(name, device, rows, operands, rows=rows, length=length, **numbers)
    kernel.files = ("rows", name)
    _share(kernel, device, length, FLOAT32)
    return kernel


def _softmax(step: p.Softmax, device: Device) -> source.Kernel:
    operands = {"input": step.input, "output": step.output}
    return _rows("softmax", device, operands, beta=float(step.beta))


def _norm(step: Norm, device: Device) -> source.Kernel:
    operands = {"input": step.input, "output": step.output}
    for name, values, neutral in (("gain", step.gain, 1), ("bias", step.bias, 0)):
        values = np.full(step.input.shape[1], neutral) if values is None else values
        operands[name] = constant(values, FLOAT32)
    return _rows("norm", device, operands, epsilon=float(step.epsilon), centred=step.centred)


def _attention(step: Attention, device: Device) -> source.Kernel:
    operands = {name: view for name, view in vars(step).items() if isinstance(view, View)}
    numbers: dict[str, Any] = dict(
        zip(("groups", "heads", "tokens", "depth"), step.query.shape[1:])
    )
    numbers |= dict(zip(("keys", "width"), step.value.shape[2:]))
    numbers |= {"scale": float(step.scale), "cap": float(step.cap), "hidden_below": HIDDEN_BELOW}
    for name, view in operands.items():
        numbers |= {f"{name}_{axis}": stride for axis, stride in enumerate(view.strides[:5])}
    kernel = _plain("attention", device, math.prod(step.query.shape[:4]), operands, **numbers)
    kernel.switches = {"HAS_MASK": "mask" in operands, "HAS_ROTATION": "cos" in operands}
    return kernel


def _dynamic_quantize(step: p.DynamicQuantize, device: Device) -> source.Kernel:
    operands = {name: getattr(step, name) for name in ("input", *step.written)}
    return _rows("dynamic_quantize", device, operands, symmetric=step.symmetric)


def _scan(step: p.Scan, device: Device) -> source.Kernel:
    outer, length, inner = step.input.shape
    operands = {"input": step.input, "output": step.output}
    kernel = _plain("scan", device, outer * inner, operands, length=length, inner=inner)
    kernel.switches["WRAPPING"] = _wrapping(step.input.dtype)
    return kernel


def _gather(step: p.Gather, device: Device) -> source.Kernel:
    _, outer, length, inner = step.input.shape
    operands = {
        "input": source.as_bits(step.input),
        "indices": step.indices,
        "output": source.as_bits(step.output),
    }
    sizes = {"outer": outer, "length": length, "inner": inner, "picks": step.indices.shape[1]}
    kernel = _plain("gather", device, step.output.size, operands, **sizes)
    kernel.failure = OUT_OF_RANGE
    return kernel


def _scatter(step: p.Scatter, device: Device) -> source.Kernel:
    updates, output = step.updates, step.output
    if step.kind == "set":
        updates, output = source.as_bits(updates), source.as_bits(output)
    operands = {"updates": updates, "indices": step.indices, "output": output}
    sizes = {"length": output.shape[0], "picks": step.indices.size}
    kernel = _plain(
        "scatter", device, output.shape[1], operands, skip_negative=step.skip_negative, **sizes
    )
    kernel.switches = {
        "COMBINE(a, b)": COMBINATIONS[step.kind],
        "WRAPPING": _wrapping(output.dtype),
    }
    kernel.failure = OUT_OF_RANGE
    return kernel


def _resize(step: p.Resize, device: Device) -> source.Kernel:
    lane = step.input.lane
    operands = {"input": step.input, "output": step.output}
    for name, taps in (("rows", step.rows), ("columns", step.columns)):
        weights = taps.weight.astype(lane).view(INT32)
        operands[name] = constant(np.stack([taps.low, taps.high, weights], 1), INT32)
    sizes = dict(zip(("height", "width", "depth"), step.input.shape[1:]))
    sizes |= dict(zip(("output_height", "output_width"), step.output.shape[1:]))
    sizes |= {"bits": step.bits, "offset": step.offset}
    kernel = _plain("resize", device, step.output.size, operands, **sizes)
    kernel.switches = {"IS_FLOAT": lane == FLOAT32, "LANE": source.type_name(lane)}
    return kernel


def _sort(step: p.Sort, device: Device) -> source.Kernel:
    length, picks = step.input.shape[1], step.output.shape[1]
    if length > MAX_SORTED:
        raise Unsupported(f"the OpenCL kernel sorts rows of at most {MAX_SORTED} values")
    operands = {"input": step.input, "output": step.output}
    return _plain("sort", device, step.input.size, operands, length=length, picks=picks)


def _suppress(step: p.Suppress, device: Device) -> source.Kernel:
    (rows, count), picks = step.scores.shape, step.output.shape[1]
    operands = {name: getattr(step, name) for name in ("boxes", "scores", "limits", *step.written)}
    operands["scratch"] = View.whole(Buffer(4 * rows * count), (rows, count), FLOAT32)
    kernel = _plain("suppress", device, rows, operands, count=count, picks=picks)
    most = min(kernel.group, count // 4, device.local_bytes // 16)
    kernel.group = 1 if device.kind == "CPU" else source.power_below(most)
    kernel.items *= kernel.group
    kernel.shared = ("int2", kernel.group) if kernel.group > 1 else None
    return kernel


KERNELS: dict[type[p.Step], Callable[[Any, Device], source.Kernel]] = {
    p.Map: maps.map_kernel,
    p.Copy: maps.copy_kernel,
    p.Lookup: maps.lookup_kernel,
    p.Blend: maps.blend_kernel,
    p.Pool: _pool,
    p.Reduce: _reduce,
    p.Softmax: _softmax,
    Norm: _norm,
    Attention: _attention,
    p.DynamicQuantize: _dynamic_quantize,
    p.Scan: _scan,
    p.Gather: _gather,
    p.Scatter: _scatter,
    p.Resize: _resize,
    p.Sort: _sort,
    vision.PackPlanes: vision.pack_planes_kernel,
    vision.Warp: vision.warp_kernel,
    vision.Filter: vision.filter_kernel,
    vision.Routine: vision.routine_kernel,
    p.Suppress: _suppress,
}
