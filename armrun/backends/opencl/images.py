"""The kernels for the image primitives: native/opencl/weave.cl and filter.cl."""

from __future__ import annotations

from armrun.backends.opencl.driver import Device
from armrun.backends.opencl.source import Kernel, plain_group
from armrun.compiler.images import PLANE_FIELDS, Filter, Weave
from armrun.compiler.values import FLOAT32, INT32, constant


def weave_kernel(step: Weave, device: Device) -> Kernel:
    height, width, channels = step.output.shape
    planes = dict(zip(PLANE_FIELDS, step.planes))
    operands, numbers = planes | {"output": step.output}, {"items": height * width, "width": width}
    for name, view in planes.items():
        for axis, stride, shift in zip(("row", "column"), view.strides, step.shifts(view)):
            numbers |= {f"{name}_{axis}_step": stride, f"{name}_{axis}_shift": shift}
    for name, dtype in (("matrix", FLOAT32), ("rows", INT32), ("columns", INT32)):
        if (values := getattr(step, name)) is not None:
            operands[name] = constant(values, dtype)
    kernel = Kernel(("weave",), height * width, plain_group(device), operands, numbers)
    kernel.is_specialised = step.output.size >= device.specialise_from
    kernel.switches = {
        "SAMPLES": ", ".join(f"SAMPLE({name})" for name in planes),
        "PLANES": len(planes),
        "CHANNELS": channels,
        "MIXES": step.matrix is not None,
        "PICKS": step.rows is not None,
    }
    return kernel


def filter_kernel(step: Filter, device: Device) -> Kernel:
    operands = {"input": step.input, "weights": constant(step.weights), "output": step.output}
    numbers = dict(zip(("height", "width", "depth"), step.input.shape))
    numbers |= {"items": step.output.size, "divisor": step.divisor, "bias": step.bias}
    numbers["border"] = -1 if step.border is None else step.border
    kernel = Kernel(("filter",), step.output.size, plain_group(device), operands, numbers)
    kernel.is_specialised = step.output.size >= device.specialise_from
    kernel.switches = dict(zip(("ROWS", "COLUMNS"), step.weights.shape))
    kernel.switches |= {
        f"IS_{kind.upper()}": step.kind == kind for kind in ("sum", "min", "median")
    }
    kernel.detail = step.kind
    return kernel
