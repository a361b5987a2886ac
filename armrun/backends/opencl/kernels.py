"""The kernel for each primitive."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from armrun import native
from armrun.arithmetic import ceil_divide
from armrun.backends.opencl import convolutions, maps, source
from armrun.backends.opencl.driver import Device
from armrun.backends.opencl.schedules import Schedule, schedule_for
from armrun.backends.opencl.source import Kernel, absent, as_bits, is_aligned, number, type_name
from armrun.errors import Unsupported
from armrun.graph import DType
from armrun.ir import primitives as p
from armrun.ir.image_primitives import PLANE_FIELDS, SAMPLE_BITS, Filter, PackPlanes, Routine, Warp
from armrun.ir.transformer_primitives import HIDDEN_BELOW, Attention, BlockDense, Norm
from armrun.ir.values import FLOAT16, FLOAT32, INT32, UINT8, View, constant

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


def kernel_for(step: p.Step, device: Device, tuned: Mapping[str, Schedule]) -> Kernel:
    """Raises `Unsupported` for a step that has none."""
    if isinstance(step, p.Weighted) and not (step.input.size and step.weights.size):
        raise Unsupported("its input or its weights are empty")
    if isinstance(step, p.Conv):
        return convolutions.conv_kernel(step, device, schedule_for(step, device, tuned))
    if isinstance(step, p.Depthwise):
        return convolutions.depthwise_kernel(step, device, schedule_for(step, device, tuned))
    if isinstance(step, p.Jump):
        raise Unsupported("it branches on data, which would stall the device's queue")
    if type(step) not in KERNELS:
        raise Unsupported(f"there is no OpenCL kernel for the primitive {type(step).__name__}")
    kernel = KERNELS[type(step)](step, device)
    if kernel.failure:
        kernel.operands["failure"] = absent(INT32)  # until the program has its flags
    return kernel


def _wrapping(lane: DType) -> str:
    return "float" if lane == FLOAT32 else "u" + type_name(lane)


def _identity(kind: str, dtype: DType) -> float:
    if kind in ("sum", "product"):
        return int(kind == "product")
    if dtype.kind == "f":
        return -math.inf if kind.endswith("max") else math.inf
    return np.iinfo(dtype).min if kind.endswith("max") else np.iinfo(dtype).max


def _pool(step: p.Pool, device: Device) -> Kernel:
    *pixels, depth = step.output.shape
    start, lane = _identity(step.kind, step.output.dtype), step.output.lane
    kernel = Kernel.plain("pool", step, device, math.prod(pixels) * ceil_divide(depth, 4))
    kernel.numbers |= convolutions.window_numbers(step) | {
        "depth": depth,
        "is_sum": step.kind == "sum",
        "is_whole": is_aligned(step.input, 4) and is_aligned(step.output, 4),
        "start": number(start, lane),
        "fill": number(start if step.fill is None else step.fill, lane),
    }
    kernel.switches["HALVES"] = step.input.dtype == FLOAT16
    return kernel


def _share(kernel: Kernel, device: Device, length: int, lane: DType) -> int:
    """Gives each of the kernel's items to as many work-items as pay, and returns how many."""
    parts = 1
    pays = length > MOBILE_ROW if device.is_mobile else device.kind != "CPU"
    if pays and kernel.group * lane.itemsize <= device.local_bytes // 2:
        # Parts must meet, so a row gets more than a warp only if the device would else be idle.
        most = 32 if kernel.items > 16 * device.compute_units else kernel.group
        parts = source.power_below(min(most, length // 4, kernel.group))
    kernel.items *= parts
    kernel.switches["PARTS"] = parts
    kernel.shared = (type_name(lane), kernel.group) if parts > 1 else None
    return parts


def _reduce(step: p.Reduce, device: Device) -> Kernel:
    (_, length, inner), lane = step.input.shape, step.input.lane
    is_index, count = step.kind.startswith("arg"), step.output.size
    kernel = Kernel.plain("reduce", step, device, count, count=count, length=length, inner=inner)
    kernel.numbers |= {
        "is_sum": step.kind == "sum",
        "is_product": step.kind == "product",
        "is_max": step.kind.endswith("max"),
        "start": number(_identity(step.kind, step.input.dtype), lane),
        "scale": number(step.scale if step.kind == "sum" and lane == FLOAT32 else 1, lane),
    }
    parts = _share(kernel, device, length, INT32 if is_index else lane)
    kernel.switches |= {
        "SPACING": 1 if inner == 1 or parts == 1 else kernel.group // parts,
        "IS_INDEX": is_index,
        "LANE": type_name(lane),
        "WRAPPING": _wrapping(lane),
    }
    kernel.detail = step.kind
    return kernel


def _rows(name: str, step: p.Transform, device: Device, **numbers: Any) -> Kernel:
    rows, length = step.input.shape
    kernel = Kernel.plain(f"rows {name}", step, device, rows, rows=rows, length=length, **numbers)
    _share(kernel, device, length, FLOAT32)
    return kernel


def _norm(step: Norm, device: Device) -> Kernel:
    kernel = _rows("norm", step, device, epsilon=float(step.epsilon), centred=step.centred)
    for name, values, neutral in (("gain", step.gain, 1), ("bias", step.bias, 0)):
        values = np.full(step.input.shape[1], neutral) if values is None else values
        kernel.operands[name] = constant(values, FLOAT32)
    return kernel


def _attention(step: Attention, device: Device) -> Kernel:
    kernel = Kernel.plain("attention", step, device, math.prod(step.query.shape[:4]))
    numbers = kernel.numbers
    numbers |= dict(zip(("groups", "heads", "tokens", "depth"), step.query.shape[1:]))
    numbers |= dict(zip(("keys", "width"), step.value.shape[2:]))
    numbers |= {"scale": float(step.scale), "cap": float(step.cap), "hidden_below": HIDDEN_BELOW}
    for name, view in step.views.items():
        numbers |= {f"{name}_{axis}": stride for axis, stride in enumerate(view.strides[:5])}
    kernel.switches = {"HAS_MASK": step.mask is not None, "HAS_ROTATION": step.cos is not None}
    return kernel


def _dynamic_quantize(step: p.DynamicQuantize, device: Device) -> Kernel:
    return _rows("dynamic_quantize", step, device, symmetric=step.symmetric)


def _scan(step: p.Scan, device: Device) -> Kernel:
    outer, length, inner = step.input.shape
    kernel = Kernel.plain("scan", step, device, outer * inner, length=length, inner=inner)
    kernel.switches["WRAPPING"] = _wrapping(step.input.dtype)
    return kernel


def _gather(step: p.Gather, device: Device) -> Kernel:
    _, outer, length, inner = step.input.shape
    sizes = {"outer": outer, "length": length, "inner": inner, "picks": step.indices.shape[1]}
    kernel = Kernel.plain("gather", step, device, step.output.size, **sizes)
    kernel.operands |= {"input": as_bits(step.input), "output": as_bits(step.output)}
    kernel.failure = OUT_OF_RANGE
    return kernel


def _scatter(step: p.Scatter, device: Device) -> Kernel:
    (length, width), picks = step.output.shape, step.indices.size
    kernel = Kernel.plain("scatter", step, device, width, length=length, picks=picks)
    kernel.numbers["skip_negative"] = step.skip_negative
    if step.kind == "set":
        kernel.operands |= {"updates": as_bits(step.updates), "output": as_bits(step.output)}
    kernel.switches["COMBINE(a, b)"] = COMBINATIONS[step.kind]
    kernel.switches["WRAPPING"] = _wrapping(kernel.operands["output"].dtype)
    kernel.failure = OUT_OF_RANGE
    return kernel


def _resize(step: p.Resize, device: Device) -> Kernel:
    lane, items = step.input.lane, step.output.size
    kernel = Kernel.plain("resize", step, device, items, bits=step.bits, offset=step.offset)
    kernel.numbers |= dict(zip(("height", "width", "depth"), step.input.shape[1:]))
    kernel.numbers |= dict(zip(("output_height", "output_width"), step.output.shape[1:]))
    kernel.operands["rows"], kernel.operands["columns"] = map(constant, step.tables())
    kernel.switches = {"IS_FLOAT": lane == FLOAT32, "LANE": type_name(lane)}
    return kernel


def _sort(step: p.Sort, device: Device) -> Kernel:
    length, picks = step.input.shape[1], step.output.shape[1]
    if length > MAX_SORTED:
        raise Unsupported(f"the OpenCL kernel sorts rows of at most {MAX_SORTED} values")
    return Kernel.plain("sort", step, device, step.input.size, length=length, picks=picks)


def _suppress(step: p.Suppress, device: Device) -> Kernel:
    (rows, count), picks = step.scores.shape, step.output.shape[1]
    kernel = Kernel.plain("suppress", step, device, rows, count=count, picks=picks)
    kernel.operands["scratch"] = View.new((rows, count), FLOAT32)
    most = min(kernel.group, count // 4, device.local_bytes // 16)
    kernel.group = 1 if device.kind == "CPU" else source.power_below(most)
    kernel.items *= kernel.group
    kernel.shared = ("int2", kernel.group) if kernel.group > 1 else None
    return kernel


def _pack_planes(step: PackPlanes, device: Device) -> Kernel:
    height, width, channels = step.output.shape
    planes = dict(zip(PLANE_FIELDS, step.planes))
    kernel = Kernel.plain("sample pack_planes", step, device, height * width, width=width)
    for name, view in planes.items():
        for axis, stride, shift in zip(("row", "column"), view.strides, step.shifts(view)):
            kernel.numbers |= {f"{name}_{axis}_step": stride, f"{name}_{axis}_shift": shift}
    for name, dtype in (("matrix", FLOAT32), ("rows", INT32), ("columns", INT32)):
        if (values := getattr(step, name)) is not None:
            kernel.operands[name] = constant(values, dtype)
    kernel.is_specialised = step.output.size >= device.specialise_from
    kernel.switches = {
        "SAMPLES": ", ".join(f"SAMPLE({name})" for name in planes),
        "PLANES": len(planes),
        "CHANNELS": channels,
        "MIXES": step.matrix is not None,
        "TAP_SIZE": 0 if step.rows is None else step.rows.shape[1],
        "BITS": SAMPLE_BITS,
    }
    return kernel


def _warp(step: Warp, device: Device) -> Kernel:
    height, width, channels = step.output.shape
    kernel = Kernel.plain("sample warp", step, device, height * width, width=width)
    kernel.numbers |= dict(zip(("input_height", "input_width"), step.input.shape))
    kernel.numbers |= {"replicates": step.replicates, "border_value": step.border_value}
    kernel.is_specialised = step.output.size >= device.specialise_from
    kernel.switches = {
        "CHANNELS": channels,
        "MATRIX_ROWS": step.matrix.shape[0] if step.matrix else 0,
        "IS_BILINEAR": step.is_bilinear,
        "BITS": SAMPLE_BITS,
    }
    return kernel


def _filter(step: Filter, device: Device) -> Kernel:
    numbers = dict(zip(("height", "width", "depth"), step.input.shape))
    numbers |= {"divisor": step.divisor, "bias": step.bias}
    numbers |= {"border": -1 if step.border is None else step.border, "row_step": step.row_step}
    kernel = Kernel.plain("filter", step, device, step.output.size, **numbers)
    kernel.operands["weights"] = constant(step.weights)
    kernel.is_specialised = step.output.size >= device.specialise_from
    kernel.switches = dict(zip(("ROWS", "COLUMNS"), step.weights.shape))
    for kind in ("sum", "min", "median"):
        kernel.switches[f"IS_{kind.upper()}"] = step.kind == kind
    kernel.detail = step.kind
    return kernel


def _routine(step: Routine, device: Device) -> Kernel:
    if step.scratch:
        raise Unsupported(f"its step {step.name} is serial by nature")
    operands = dict.fromkeys(PLANE_FIELDS, absent(UINT8))
    for name, view in step.views.items():
        item = view.dtype.itemsize
        whole = (view.nbytes,), (1,), view.offset * item, view.walk * item
        operands[name] = View(view.buffer, UINT8, *whole)
    given = native.make("RoutineNumbers", **step.numbers)
    numbers = {name: getattr(given, name) for name, _ in given._fields_}
    group = source.plain_group(device)
    kernel = Kernel(("routines", "routine"), given.items, group, operands, numbers)
    kernel.switches["ROUTINE"] = kernel.detail = step.name
    return kernel


KERNELS: dict[type[p.Step], Callable[[Any, Device], Kernel]] = {
    p.Map: maps.map_kernel,
    p.Copy: maps.copy_kernel,
    p.Lookup: maps.lookup_kernel,
    p.Blend: maps.blend_kernel,
    BlockDense: convolutions.block_dense_kernel,
    p.Pool: _pool,
    p.Reduce: _reduce,
    p.Softmax: lambda step, device: _rows("softmax", step, device, beta=float(step.beta)),
    Norm: _norm,
    Attention: _attention,
    p.DynamicQuantize: _dynamic_quantize,
    p.Scan: _scan,
    p.Gather: _gather,
    p.Scatter: _scatter,
    p.Resize: _resize,
    p.Sort: _sort,
    PackPlanes: _pack_planes,
    Warp: _warp,
    Filter: _filter,
    Routine: _routine,
    p.Suppress: _suppress,
}
