"""The kernels for the image primitives: pack_planes.cl, warp.cl, filter.cl and routine.cl."""

from __future__ import annotations

from armrun import native
from armrun.backends.opencl.driver import Device
from armrun.backends.opencl.source import Kernel, absent, plain_group
from armrun.errors import Unsupported
from armrun.ir.image_primitives import PLANE_FIELDS, SAMPLE_BITS, Filter, PackPlanes, Routine, Warp
from armrun.ir.values import FLOAT32, INT32, UINT8, View, constant


def pack_planes_kernel(step: PackPlanes, device: Device) -> Kernel:
    height, width, channels = step.output.shape
    planes = dict(zip(PLANE_FIELDS, step.planes))
    operands, numbers = planes | {"output": step.output}, {"items": height * width, "width": width}
    for name, view in planes.items():
        for axis, stride, shift in zip(("row", "column"), view.strides, step.shifts(view)):
            numbers |= {f"{name}_{axis}_step": stride, f"{name}_{axis}_shift": shift}
    for name, dtype in (("matrix", FLOAT32), ("rows", INT32), ("columns", INT32)):
        if (values := getattr(step, name)) is not None:
            operands[name] = constant(values, dtype)
    kernel = Kernel(
        ("sample", "pack_planes"), height * width, plain_group(device), operands, numbers
    )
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


def warp_kernel(step: Warp, device: Device) -> Kernel:
    height, width, channels = step.output.shape
    names = ("input", "xs", "ys", "matrix", "output")
    operands = {name: view for name in names if (view := getattr(step, name))}
    numbers = dict(zip(("input_height", "input_width"), step.input.shape))
    numbers |= {"items": height * width, "width": width}
    numbers |= {"replicates": step.replicates, "border_value": step.border_value}
    kernel = Kernel(("sample", "warp"), height * width, plain_group(device), operands, numbers)
    kernel.is_specialised = step.output.size >= device.specialise_from
    kernel.switches = {
        "CHANNELS": channels,
        "MATRIX_ROWS": step.matrix.shape[0] if step.matrix else 0,
        "IS_BILINEAR": step.is_bilinear,
        "BITS": SAMPLE_BITS,
    }
    return kernel


def filter_kernel(step: Filter, device: Device) -> Kernel:
    operands = {"input": step.input, "weights": constant(step.weights), "output": step.output}
    numbers = dict(zip(("height", "width", "depth"), step.input.shape))
    numbers |= {"items": step.output.size, "divisor": step.divisor, "bias": step.bias}
    numbers |= {"border": -1 if step.border is None else step.border, "row_step": step.row_step}
    kernel = Kernel(("filter",), step.output.size, plain_group(device), operands, numbers)
    kernel.is_specialised = step.output.size >= device.specialise_from
    kernel.switches = dict(zip(("ROWS", "COLUMNS"), step.weights.shape))
    kernel.switches |= {
        f"IS_{kind.upper()}": step.kind == kind for kind in ("sum", "min", "median")
    }
    kernel.detail = step.kind
    return kernel


def routine_kernel(step: Routine, device: Device) -> Kernel:
    if step.scratch:
        raise Unsupported(f"its step {step.name} is serial by nature")
    operands = dict.fromkeys(PLANE_FIELDS, absent(UINT8))
    for name, view in vars(step).items():
        if isinstance(view, View):
            item = view.dtype.itemsize
            whole = (view.size * item,), (1,), view.offset * item, view.walk * item
            operands[name] = View(view.buffer, UINT8, *whole)
    given = native.make("RoutineNumbers", **step.numbers)
    numbers = {name: getattr(given, name) for name, _ in given._fields_}
    kernel = Kernel(("routines", "routine"), given.items, plain_group(device), operands, numbers)
    kernel.switches["ROUTINE"] = kernel.detail = step.name
    return kernel
