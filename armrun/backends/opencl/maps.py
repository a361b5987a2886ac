"""Prints maps as OpenCL C. Copies, lookups and blends run as maps too."""

import numpy as np

from armrun.backends.opencl import source
from armrun.backends.opencl.driver import Device
from armrun.backends.opencl.source import Kernel, as_bits, type_name
from armrun.ir import primitives as p
from armrun.ir.values import FLOAT32, Expression, Scalar, Value, View, collapse, constant

SHARED_RANK = 3  # maps of lower rank are padded to it, so that they share programs


def copy_kernel(step: p.Copy, device: Device) -> Kernel:
    bits = p.Map(value=as_bits(step.input), output=as_bits(step.output), shift=step.shift)
    return map_kernel(bits, device, "copy")


def lookup_kernel(step: p.Lookup, device: Device) -> Kernel:
    index, output = (as_bits(_rows(view, 1)) for view in (step.input, step.output))
    entries = step.table.view(output.dtype)
    value = Expression("table", (index,), index.shape, entries.dtype, entries)
    return map_kernel(p.Map(value=value, output=output), device, "lookup")


def blend_kernel(step: p.Blend, device: Device) -> Kernel:
    a, b, output = (_rows(view, step.b.size) for view in (step.a, step.b, step.output))
    return map_kernel(p.Map(value=step.mix.expression(a, b), output=output), device, step.mix.kind)


def _rows(view: View, length: int) -> View:
    return view.restride((view.size // length, length), (length, 1))


def map_kernel(step: p.Map, device: Device, detail: str = "") -> Kernel:
    value, output, shift = step.value, step.output, step.shift
    names = {view: f"input{i}" for i, view in enumerate(value.views())}
    views = _flattened({"output": output} | {name: view for view, name in names.items()})
    is_specialised = output.size >= device.specialise_from
    padding = (None,) * (0 if is_specialised else SHARED_RANK - views["output"].rank)
    views = {name: view[padding] for name, view in views.items()}
    # Views that move along the last axis are read and written four elements at a time.
    vectors = [name for name, view in views.items() if view.strides[-1]] if is_specialised else []
    are_whole = (source.is_aligned(views[n], 4) and views[n].dtype != np.float16 for n in vectors)
    if shift or not all(are_whole):
        vectors = []
    width = 4 if vectors else 1

    shape = (*views["output"].shape[:-1], views["output"].shape[-1] // width)
    items = output.size // width
    kernel = Kernel(("map",), items, source.plain_group(device), dict(views), {}, detail=detail)
    kernel.is_specialised = is_specialised
    kernel.numbers["items"] = kernel.items
    lines = ["uint index = get_global_id(0);", "if (index >= s->items) return;"]
    for axis in reversed(range(len(shape))):
        kernel.numbers[f"size{axis}"] = shape[axis]
        stride = width if axis == len(shape) - 1 else 1
        lines.append(f"const int i{axis} = take(&index, s->size{axis}) * {stride};")
    for name, view in views.items():
        kernel.numbers |= {f"{name}_stride{axis}": n for axis, n in enumerate(view.strides)}
        place = " + ".join(f"i{axis} * s->{name}_stride{axis}" for axis in range(len(shape)))
        if shift and name == "output":
            kernel.operands["shift"], place = shift, f"{place} + *s->shift"
        lines.append(f"const int {name}_at = {place};")
    for name in vectors:
        lines.append(f"{name.upper()} {name}[4];")
        if name != "output":
            lines.append(f"vstore4({_vector(name, 'const ')}, 0, {name});")
    loads = {view: _load(name, view, name in vectors) for view, name in names.items()}
    statements, result = _statements(value, loads, kernel)
    lines += [f"UNROLL for (int i = 0; i < {width}; ++i) {{", *statements]
    if vectors:
        lines += [f"output[i] = {result};", "}", f"{_vector('output')} = vload4(0, output);"]
    elif output.dtype == np.float16:
        lines += [f"vstore_half_rte({result}, 0, s->output + output_at);", "}"]
    else:
        lines += [f"s->output[output_at] = {result};", "}"]
    kernel.printed = "\n".join(["INLINE void map(const Step* s) {", *lines, "}"])
    return kernel


def _flattened(views: dict[str, View]) -> dict[str, View]:
    """The views in the output's shape, with as few axes as can be, in the order of its memory."""
    output = views["output"]
    order = sorted(range(output.rank), key=lambda axis: -abs(output.strides[axis]))
    turned = [view.broadcast_to(output.shape).transpose(order) for view in views.values()]
    sizes, strides = collapse(turned[0].shape, [view.strides for view in turned])
    return {
        name: view.restride(sizes or [1], steps or [0])
        for name, view, steps in zip(views, turned, strides)
    }


def _vector(name: str, qualifier: str = "") -> str:
    return f"*(global {qualifier}VECTOR({name.upper()})*)(s->{name} + {name}_at)"


def _load(name: str, view: View, is_vector: bool) -> str:
    if view.dtype == np.float16:
        return f"vload_half(0, s->{name} + {name}_at)"
    return f"{name}[i]" if is_vector else f"s->{name}[{name}_at]"


def _statements(value: Value, loads: dict[View, str], kernel: Kernel) -> tuple[list[str], str]:
    """One statement for each node, and the name of the result. It adds the arguments they need."""
    names: dict[Value, str] = {}
    lines = []
    for node in value.nodes():
        names[node] = name = f"v{len(names)}"
        if isinstance(node, Scalar):
            kernel.numbers[name], code = source.number(node.value, node.dtype), f"s->{name}"
        elif isinstance(node, Expression):
            operands = [names[operand] for operand in node.operands]
            code = _instruction(node, name, operands, kernel)
            if node.name in ("divide", "remainder") and node.dtype != FLOAT32:
                kernel.failure = "it divides an integer by zero"
                lines.append(f"if (!{operands[1]}) *s->failure = 1;")
        elif isinstance(node, View):
            code = loads[node]
        # Calls widen their operands, so a load may keep its own type.
        kind = "float" if node.dtype.kind == "f" else type_name(node.dtype)
        lines.append(f"const {kind} {name} = {code};")
    return lines, names[value]


def _instruction(node: Expression, name: str, operands: list[str], kernel: Kernel) -> str:
    if node.table is not None:
        kernel.operands[f"{name}_table"] = constant(node.table)
        kernel.numbers[f"{name}_last"] = node.table.size - 1
        return f"s->{name}_table[clamp_int({operands[0]}, 0, s->{name}_last)]"
    lane = node.operands[-1].lane
    if node.name == "convert":
        truncated = f"truncate_{type_name(node.dtype)}({operands[0]})"
        return truncated if lane == FLOAT32 else operands[0]
    return f"{node.name}_{type_name(lane)}({', '.join(operands)})"
