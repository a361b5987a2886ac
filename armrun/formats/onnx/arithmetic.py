"""Elementwise operators, reductions and norms."""

import math
from functools import partial, reduce
from typing import Any

import numpy as np

from armrun.errors import require
from armrun.formats.onnx.tracing import Value, choose, constant, dtype_of, ints, op

RENAMED = """Abs Add And:LOGICAL_AND BitwiseAnd:STABLEHLO_AND BitwiseXor:BITWISE_XOR Ceil Cos Div
Equal Erf Exp Floor Greater GreaterOrEqual:GREATER_EQUAL HardSwish:HARD_SWISH Less Log
LessOrEqual:LESS_EQUAL Mul Neg Not:LOGICAL_NOT Or:LOGICAL_OR PRelu Relu Round Sigmoid:LOGISTIC Sign
Sin Sqrt Sub Tanh Tile Xor:NOT_EQUAL"""
exp, log, sqrt, absolute = (partial(op, name) for name in ("EXP", "LOG", "SQRT", "ABS"))
larger, smaller = partial(op, "MAXIMUM"), partial(op, "MINIMUM")


def _log1p(x: Value) -> Value:
    """The second factor undoes the rounding of 1 + x."""
    whole = x + 1
    return op("EQUAL", whole, 1).select(x, log(whole) * (x > 1).select(1, x / (whole - 1)))


def _mod(a: Value, b: Value, *, fmod: int) -> Value:
    if fmod and a.dtype.kind == "f":
        return op("FLOOR_MOD", absolute(a), absolute(b)) * op("SIGN", a)
    return a - a / b * b if fmod else op("FLOOR_MOD", a, b)


def _pow(a: Value, b: Value) -> Value:
    if a.dtype.kind == "f" or b.dtype.kind != "f":
        return a ** b.cast(a.dtype)
    return op("ROUND", a.cast(b.dtype) ** b).cast(a.dtype)


def _clip(x: Value, low: Any = None, high: Any = None) -> Value:
    bounds = tuple(b.data.item() if b and b.is_constant else b for b in (low, high))
    if bounds == (0, 6) and (x.dtype.kind == "f" or x.tensor.quantization):
        return op("RELU6", x)
    x = larger(x, low) if low else x
    return smaller(x, high) if high else x


def _is_infinite(x: Value, *, detect_negative: int, detect_positive: int) -> Value:
    signs = -np.inf if detect_negative else np.nan, np.inf if detect_positive else np.nan
    return op("EQUAL", x, signs[0]) | op("EQUAL", x, signs[1])


def over(name: str, x: Value, axes: Any) -> Value:
    if x.dtype == bool:
        name = choose(name, REDUCE_MAX="REDUCE_ANY", REDUCE_MIN="REDUCE_ALL")
    return op(name, x, list(axes), keep_dims=True)


def _widened(x: Value) -> Value:
    return x.cast(np.float32) if x.dtype == np.float16 else x


def _lp(x: Value, axes: Any, p: int = 2) -> Value:
    sums = over("SUM", x * x if p == 2 else absolute(x) ** p, axes)
    return sqrt(sums) if p == 2 else sums ** (1 / p)


def _log_sum_exp(x: Value, axes: Any) -> Value:
    peak = over("REDUCE_MAX", x, axes)
    peak = (absolute(peak) < np.inf).select(peak, 0)
    return log(over("SUM", exp(x - peak), axes)) + peak


def _reduce(
    function: Any, x: Value, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0
) -> Value:
    chosen = list(map(x.axis, ints(axes) or ([] if noop_with_empty_axes else range(x.rank))))
    y = function(_widened(x), chosen).cast(x.dtype)
    left = (n for axis, n in enumerate(x.shape) if axis not in chosen)
    return y if keepdims else y.reshape(*left)


def _arg(name: str, x: Value, *, axis: int, keepdims: int, select_last_index: int = 0) -> Value:
    found = op(name, op("REVERSE_V2", x, [axis]) if select_last_index else x, [axis])
    found = x.shape[axis] - 1 - found if select_last_index else found
    return op("EXPAND_DIMS", found, [axis]) if keepdims else found


def _rowwise(name: str, x: Value, *, axis: int, opset: int) -> Value:
    if opset < 13 and x.axis(axis) < x.rank - 1:  # a row held all the axes from `axis` on
        return op(name, x.reshape(-1, math.prod(x.shape[axis:]))).reshape(*x.shape)
    return op(name, x.moveaxis(axis, -1)).moveaxis(-1, axis)


def _layer_norm(x: Value, gain: Value, bias: Any = None, *, axis: int, epsilon: float) -> Any:
    """In a form that compiler/patterns.py fuses."""
    wide, axes = _widened(x), range(x.axis(axis), x.rank)
    rest = wide - (mean := over("MEAN", wide, axes))
    inverse = op("RSQRT", over("MEAN", rest * rest, axes) + epsilon)
    y = (rest * inverse).cast(x.dtype) * gain
    return [y + bias if bias else y, mean, inverse]


def _instance_norm(x: Value, *affine: Value, epsilon: float) -> Value:
    return _layer_norm(x, *(each.along(1, x.rank) for each in affine), axis=2, epsilon=epsilon)[0]


def _batch_norm(x: Value, *statistics: Value, epsilon: float, momentum: float) -> Value:
    """The momentum serves only training."""
    gain, bias, mean, variance = (_widened(each).along(1, x.rank) for each in statistics)
    factor = gain / sqrt(variance + epsilon)
    return x * factor.cast(x.dtype) + (bias - mean * factor).cast(x.dtype)


def _lrn(x: Value, *, size: int, alpha: float, beta: float, bias: float) -> Value:
    require(size % 2, "its size must be odd")
    options: Any = {"radius": size // 2, "alpha": alpha / size, "beta": beta, "bias": bias}
    return op("LOCAL_RESPONSE_NORMALIZATION", x.moveaxis(1, -1), **options).moveaxis(-1, 1)


def _dropout(x: Value, ratio: Any = None, training: Any = None, *, seed: int = 0) -> list[Value]:
    require(not any(ints(training)), "training is not supported; export the model for inference")
    return [x, constant(True).broadcast(*x.shape)]


REDUCTIONS: dict[str, Any] = {
    **{name: partial(over, name.upper()) for name in ("Sum", "Mean")},
    **{name: partial(over, f"REDUCE_{name.upper()}") for name in ("Max", "Min", "Prod")},
    "L1": lambda x, axes: over("SUM", absolute(x), axes),
    "L2": _lp,
    "LogSum": lambda x, axes: log(over("SUM", x, axes)),
    "LogSumExp": _log_sum_exp,
    "SumSquare": lambda x, axes: over("SUM", x * x, axes),
}
TABLE: dict[str, Any] = {
    **{
        names[0]: partial(lambda name, *x: op(name, *x), names[-1].upper())
        for names in (pair.split(":") for pair in RENAMED.split())
    },
    **{f"Reduce{name}": partial(_reduce, function) for name, function in REDUCTIONS.items()},
    "Acos": lambda x: op("ATAN2", sqrt((1 - x) * (x + 1)), x),
    "ArgMax": partial(_arg, "ARG_MAX"),
    "ArgMin": partial(_arg, "ARG_MIN"),
    "Asin": lambda x: op("ATAN2", x, sqrt((1 - x) * (x + 1))),
    "Atan": lambda x: op("ATAN2", x, constant(1, x.dtype).broadcast(*x.shape)),
    "BatchNormalization": _batch_norm,
    "BitwiseNot": lambda x: x ^ ~x.dtype.type(0),
    "BitwiseOr": lambda a, b: a ^ b ^ op("STABLEHLO_AND", a, b),
    "Cast": lambda x, *, to: x.cast(dtype_of(to)),
    "CastLike": lambda x, other: x.cast(other.dtype),
    "Clip": _clip,
    "CumSum": lambda x, axis, **options: op("CUMSUM", x, ints(axis), **options),
    "Dropout": _dropout,
    "Expm1": lambda x: op("TANH", x * 0.5) * (exp(x) + 1),
    "Gelu": lambda x, *, approximate: op(
        "GELU", x, approximate=choose(approximate, none=False, tanh=True)
    ),
    "GlobalAveragePool": lambda x: over("MEAN", x, range(2, x.rank)),
    "GlobalLpPool": lambda x, *, p: _lp(x, range(2, x.rank), p),
    "GlobalMaxPool": lambda x: over("REDUCE_MAX", x, range(2, x.rank)),
    "HardSigmoid": lambda x, *, alpha, beta: op("RELU_0_TO_1", x * alpha + beta),
    "InstanceNormalization": _instance_norm,
    "IsInf": _is_infinite,
    "IsNaN": lambda x: op("NOT_EQUAL", x, x),
    "LRN": _lrn,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda x, *, alpha: op("LEAKY_RELU", x, alpha=alpha),
    "Log1p": _log1p,
    "LogSoftmax": partial(_rowwise, "LOG_SOFTMAX"),
    "LpNormalization": lambda x, *, axis, p: ((n := _lp(x, [axis], p)) > 0).select(x / n, x),
    "Max": lambda *terms: reduce(larger, terms),
    "Mean": lambda *terms: reduce(Value.__add__, terms) / len(terms),
    "Min": lambda *terms: reduce(smaller, terms),
    "Mod": _mod,
    "Pow": _pow,
    "Reciprocal": lambda x: 1 / x,
    "Softmax": partial(_rowwise, "SOFTMAX"),
    "Softplus": lambda x: op("RELU", x) + _log1p(exp(0 - absolute(x))),
    "Sum": lambda *terms: reduce(Value.__add__, terms),
    "Tan": lambda x: op("SIN", x) / op("COS", x),
    "Where": Value.select,
}
