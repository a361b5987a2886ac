"""Quantized operators, in the standard's domain and in ONNX Runtime's.

A node between DequantizeLinear and QuantizeLinear is first traced in floats. QuantizeLinear then
has it traced again on the integers, and if their layers take it, the float ones are left unused.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from armrun.errors import Error, require
from armrun.formats.onnx.arithmetic import TABLE as FLOATS
from armrun.formats.onnx.arithmetic import larger, over, smaller
from armrun.formats.onnx.movement import concat
from armrun.formats.onnx.tracing import TRACE, Value, constant, dtype_of, ints, op, traced
from armrun.formats.onnx.windows import conv, dense, gemm, matmul
from armrun.graph import SUB_BYTE, Quantization, unpack

# These mean the same on quantized tensors. A clamp may follow any of them before the rounding.
ON_INTEGERS = """Add AveragePool Clip Concat Conv ConvTranspose Flatten Gemm GlobalAveragePool
HardSwish LeakyRelu MatMul MaxPool Mul Relu Reshape Resize Sigmoid Slice Squeeze Sub Tanh Transpose
ReduceMean Unsqueeze"""


def replayable(function: Any, *inputs: Any, is_clamp: bool = False) -> Value:
    """Applies a function, and notes how to apply it to the integers behind its inputs."""
    result, notes, layer = function(*inputs), TRACE.get().specializer.notes, TRACE.get().layer
    # Each input's way to its integers, and whether it is only those dequantized.
    found = [notes.get(x and x.tensor, (None, False)) for x in inputs]

    def replay() -> Value:
        ways = [found[0][0]] if is_clamp else [is_stored and way for way, is_stored in found]
        values = [way() if way else x for x, way in zip_longest(inputs, ways)]
        TRACE.get().layer = layer
        return function(*values)

    if found[0][1] or (found[0][0] and is_clamp):
        notes.setdefault(result.tensor, (replay, False))
    return result


def _spread(x: Value, each: Value, axis: int = 1, block_size: int = 0) -> Value:
    """A scale or a zero point as float32, in a shape that broadcasts."""
    each = each.cast(np.float32)
    if block_size:
        return each.take(np.arange(x.shape[axis]) // block_size, axis)
    return each.reshape() if each.size == 1 else each.along(axis, x.rank)


def _dequantize(x: Value, scale: Value, zero: Any = None, **parts: Any) -> Value:
    def stored() -> Value:
        require(not parts.get("block_size") and (x.is_constant or scale.size == 1), "many scales")
        axis = x.axis(parts.get("axis", 1)) if scale.size > 1 else 0
        return x.labelled(Quantization.of(ints(scale), ints(zero) or 0, axis))

    steps = x.cast(np.float32) - _spread(x, zero, **parts) if zero else x.cast(np.float32)
    real = (steps * _spread(x, scale, **parts)).cast(scale.dtype)
    TRACE.get().specializer.notes[real.tensor] = stored, True
    return real


def _quantize(x: Value, scale: Value, zero: Any = None, **parts: Any) -> Value:
    """From floats it is no QUANTIZE, which rounds halves away from zero."""
    code, trace = parts.pop("output_dtype", 0), TRACE.get()
    dtype = zero.dtype if zero else dtype_of(code) if code else np.dtype(np.uint8)
    narrow, replay = zero and zero.tensor.sub_byte, trace.specializer.notes.get(x.tensor, [0])[0]

    def on_integers() -> list[Value]:
        target = Quantization.of(ints(scale), ints(zero) or 0)
        token = TRACE.set(replace(trace, target=target))
        try:
            y = replay()
        finally:
            TRACE.reset(token)
        require(y.dtype == dtype and y.labelled(target) is y, "it would be rounded twice")
        return [y]

    if replay and dtype.itemsize == scale.size == 1 and not narrow:
        with suppress(Error):
            graph = traced(on_integers)
            trace.specializer.layers += graph.layers
            return Value(graph.outputs[0])
    low, high = SUB_BYTE.get(narrow, (np.iinfo(dtype).min, np.iinfo(dtype).max))
    steps = op("ROUND", x.cast(np.float32) / _spread(x, scale, **parts))
    steps = steps + _spread(x, zero, **parts) if zero else steps
    return smaller(larger(steps, low), high).cast(dtype)


def _dynamic_quantize(x: Value) -> list[Value]:
    low, high = (over(name, x, range(x.rank)).reshape() for name in ("REDUCE_MIN", "REDUCE_MAX"))
    span = larger(high, 0) - smaller(low, 0)
    scale = (span > 0).select(span / 255, 1)
    zero = _quantize(0 - smaller(low, 0), scale)
    return [_quantize(x, scale, zero), scale, zero]


def _qlinear(function: Any, *x: Any, axis: int = -1, bias: Any = None, **options: Any) -> Value:
    """Each operand comes with its scale and zero point, and then those of the result, if any."""
    starts = range(0, len(x) - 2, 3)
    reals = [_dequantize(*x[at : at + 3], axis=axis if at else -2) for at in starts]
    reals += [_dequantize(bias, x[1] * x[4], axis=0)] if bias else []
    y = replayable(partial(function, **options), *reals)
    return _quantize(y, *result) if any(result := x[3 * len(starts) :]) else y


def _qgemm(*x: Any, alpha: float = 1, transA: int = 0, transB: int = 0) -> Value:
    product = partial(gemm, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return _qlinear(product, *x[:6], *x[7:], axis=1 - transB, bias=(*x, None)[6])


def _sums(product: Any, ones: Any, x: Value, w: Value, x_zero: Any, w_zero: Any) -> Value:
    """sum((x - zero) * w) = sum(x * w) - zero * sum(w), so the zero point may come at run time."""
    if w.is_constant and (not w_zero or (w_zero.is_constant and not np.ptp(w_zero.data))):
        w = w.labelled(Quantization.of(1, w_zero.data.item(0) if w_zero else 0))
    else:
        x, w = x.cast(np.int16), w.cast(np.int16)
        w = (w - w_zero.cast(np.int16) if w_zero else w).labelled(Quantization.of(1))
    unit = constant(np.ones(ones, x.dtype))
    sums, totals = (product(y.labelled(Quantization.of(1)), w, np.int32) for y in (x, unit))
    return sums - totals * x_zero.cast(np.int32) if x_zero else sums


def _matmul_integer(a: Value, b: Value, a_zero: Any = None, b_zero: Any = None) -> Value:
    rows = a_zero.along(0, 2) if a_zero and a_zero.rank == 1 and a.rank > 1 else a_zero
    return _sums(matmul, (1, a.shape[-1])[a.rank < 2 :], a, b, rows, b_zero)


def _conv_integer(x: Value, w: Value, x_zero: Any = None, w_zero: Any = None, **more: Any) -> Value:
    ones, zeros = (1, *x.shape[1:]), w_zero and w_zero.along(0, w.rank)
    return _sums(lambda y, w, dtype: conv(y, w, None, dtype, **more), ones, x, w, x_zero, zeros)


def _matmul_bits(x: Value, w: Value, scales: Value, *more: Any, **options: Any) -> Value:
    """The integer kernel quantizes x, which an accuracy_level of 1 to 3 forbids."""
    (zeros, groups, bias), bits = (*more, None, None, None)[:3], options.get("bits", 4)
    require(not groups and bits in (2, 4, 8), "it must have 2, 4 or 8 bits, and no g_idx")
    blocks = scales.data.reshape(units := options["N"], -1, 1)

    def unpacked(data: Any) -> Any:
        values = unpack(data.ravel(), bits, data.dtype) if data.itemsize == 1 else data
        return values.reshape(units, -1).astype(np.promote_types(values.dtype, np.int16))

    middle = unpacked(zeros.data)[:, : blocks.shape[1], None] if zeros else 1 << bits - 1
    steps = unpacked(w.data).reshape(units, -1, options["block_size"]) - middle
    x = x.pad([(0, 0)] * (x.rank - 1) + [(0, steps[0].size - options["K"])])
    if options.get("accuracy_level") in (1, 2, 3) or np.any(steps != steps.astype(np.int8)):
        return dense(x, constant((steps * blocks).reshape(units, -1), x.dtype), bias)
    scaling = replace(Quantization.of(1), block_scales=blocks[..., 0].astype(np.float16))
    weights = constant(steps.reshape(units, -1), np.int8, scaling)
    weights.tensor.sub_byte = "int4" if steps.min() >= -8 and steps.max() < 8 else None
    return op("FULLY_CONNECTED", x, weights, bias, keep_num_dims=True)


TABLE: dict[str, Any] = {
    "ConvInteger": _conv_integer,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "MatMulInteger": _matmul_integer,
    "QLinearConv": lambda *x, **more: _qlinear(conv, *x[:8], axis=0, bias=(*x, None)[8], **more),
    "QLinearMatMul": lambda *x: _qlinear(matmul, *x),
    "QuantizeLinear": _quantize,
    "com.microsoft.MatMulNBits": _matmul_bits,
    "com.microsoft.QGemm": _qgemm,
    "com.microsoft.QLinearConcat": lambda *x, axis: _qlinear(
        partial(concat, axis=axis), *x[2:], *x[:2]
    ),
    **{
        f"com.microsoft.QLinear{name}": partial(lambda f, *x: _qlinear(f, *x), FLOATS[name])
        for name in ("Add", "GlobalAveragePool", "Mul", "Sigmoid")
    },
}
