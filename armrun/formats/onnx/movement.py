"""Operators that make, reshape, cut, index or rank tensors."""

import itertools
import math
from typing import Any

import numpy as np

from armrun.errors import require
from armrun.formats.onnx.tracing import TRACE, Value, choose, constant, ints, op, traced
from armrun.graph import placeholder
from armrun.limits import check_shape

ZERO = np.float32(0)


def _reshape(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    return x.reshape(*(n if n or allowzero else x.shape[at] for at, n in enumerate(ints(shape))))


def _like_numpy(function: Any, x: Value, axes: Any) -> Value:
    return x.reshape(*function(np.broadcast_to(0, x.shape), axes and tuple(ints(axes))).shape)


def concat(*parts: Value, axis: int) -> Value:
    """Quantized parts first get the result's scale."""
    alike = (op("QUANTIZE", x, dtype=x.dtype) if TRACE.get().target else x for x in parts)
    return op("CONCATENATION", *alike, axis=axis)


def _slice(x: Value, starts: Value, ends: Value, axes: Any = None, steps: Any = None) -> Value:
    """Unlike Python, it clamps the start of a backward slice to 0."""
    given = zip(ints(axes) or range(x.rank), ints(starts), ints(ends), ints(steps) or [1] * x.rank)
    return x.cut({x.axis(at): slice(max(start, -x.shape[at]), *rest) for at, start, *rest in given})


def _split(x: Value, split: Any = None, *, axis: int, outputs: int, num_outputs: int = 0) -> Any:
    edges = list(itertools.accumulate(ints(split), initial=0))
    require(not edges[1:] or edges[-1] == x.shape[axis], f"its parts do not add up to {x.tensor}")
    require(num_outputs in (0, outputs), f"its num_outputs must be {outputs}")
    parts = [x.cut({x.axis(axis): slice(*pair)}) for pair in itertools.pairwise(edges)]
    return parts or x.split(outputs, axis)


def _pad(x: Value, pads: Value, fill: Any = None, axes: Any = None, *, mode: Any) -> Value:
    widths = np.zeros((x.rank, 2), np.int64)
    widths[ints(axes) or slice(None)] = np.reshape(ints(pads), (2, -1)).T
    check_shape(tuple((widths.clip(0).sum(1) + x.shape).tolist()), 8)
    if choose(mode, constant=True, reflect=False, edge=False, wrap=False):
        return x.pad(widths, fill if fill and fill.size else None)
    x = x.pad(widths.clip(None, 0))
    for axis in np.flatnonzero(widths.max(1) > 0).tolist():
        x = x.take(np.pad(np.arange(x.shape[axis]), widths[axis].clip(0), mode), axis)
    return x


def _wrapped(indices: Value, sizes: Any) -> Value:
    """Negative indices count from the end."""
    return (indices < 0).select(indices + np.asarray(sizes, indices.dtype), indices)


def _points(x: Value, indices: Value, axis: int) -> Value:
    """Each index as coordinates in x, where its own place gives all but `axis`."""
    places: list[Any] = list(np.indices(indices.shape, indices.dtype))
    places[axis] = _wrapped(indices, x.shape[axis])
    return op("PACK", *places, axis=indices.rank)


def _gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    places = np.indices(indices.shape[:-1], indices.dtype)[:batch_dims, ..., None]
    own = _wrapped(indices, x.shape[batch_dims:][: indices.shape[-1]])
    return op("GATHER_ND", x, op("CONCATENATION", *places, own, axis=-1))


def _scatter(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    name = choose(reduction, none=None, add="ADD", mul="MULTIPLY", max="MAXIMUM", min="MINIMUM")
    pair, depth = [Value(placeholder(x.tensor, ())) for _ in range(2)], indices.shape[-1]
    body = traced(lambda: [op(f"STABLEHLO_{name}", *pair) if name else pair[1]])
    body.inputs = [each.tensor for each in pair]
    axes: Any = {"update_window_dims": tuple(range(indices.rank - 1, updates.rank))}
    axes["inserted_window_dims"] = axes["scatter_dims_to_operand_dims"] = tuple(range(depth))
    inputs = x, _wrapped(indices, x.shape[:depth]), updates
    return op("STABLEHLO_SCATTER", *inputs, index_vector_dim=indices.rank - 1, body=body, **axes)


def _one_hot(indices: Value, depth: Value, values: Value, *, axis: int) -> Value:
    count, (off, on) = int(depth.data.item()), values.split(2)
    return op("ONE_HOT", _wrapped(indices.cast(np.int32), count), [count], on, off, axis=axis)


def _trilu(x: Value, k: Any = None, *, upper: int) -> Value:
    rows, columns = (constant(np.arange(size), np.int64) for size in x.shape[-2:])
    kept = op("GREATER_EQUAL" if upper else "LESS_EQUAL", columns - rows.along(0, 2), k or 0)
    return kept.select(x, x.dtype.type(0))


def _range(start: Value, limit: Value, delta: Value) -> Value:
    first, last, step = (each.data.item() for each in (start, limit, delta))
    check_shape((max(math.ceil((last - first) / step), 0),), 8)
    return constant(np.arange(first, last, step), start.dtype)


def _top_k(x: Value, k: Value, *, axis: int, largest: int, sorted: int) -> list[Value]:
    """The results are sorted whether or not that is asked for."""

    def ordered(y: Value) -> Value:
        return y if largest else op("NEG", y) if y.dtype.kind == "f" else y ^ ~y.dtype.type(0)

    values, indices = op("TOPK_V2", ordered(x.moveaxis(axis, -1)), ints(k))
    return [each.moveaxis(-1, axis) for each in (ordered(values), indices.cast(np.int64))]


TABLE: dict[str, Any] = {
    "Concat": concat,
    "ConstantOfShape": lambda shape, *, value=ZERO: op("FILL", shape, value),
    "Expand": lambda x, shape: x.broadcast(*np.broadcast_shapes(x.shape, tuple(ints(shape)))),
    "Flatten": lambda x, *, axis: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "Gather": lambda x, indices, *, axis: x.take(_wrapped(indices, x.shape[x.axis(axis)]), axis),
    "GatherElements": lambda x, indices, *, axis: op("GATHER_ND", x, _points(x, indices, axis)),
    "GatherND": _gather_nd,
    "Identity": lambda x: x,
    "OneHot": _one_hot,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "ScatterElements": lambda x, at, y, *, axis, **how: _scatter(x, _points(x, at, axis), y, **how),
    "ScatterND": _scatter,
    "Shape": lambda x, *, start=0, end=None: constant(x.shape[start:end], np.int64),
    "Size": lambda x: constant(x.size, np.int64),
    "Slice": _slice,
    "Split": _split,
    "Squeeze": lambda x, axes=None: _like_numpy(np.squeeze, x, axes),
    "TopK": _top_k,
    "Transpose": lambda x, *, perm=(): x.transpose(*(perm or range(x.rank)[::-1])),
    "Trilu": _trilu,
    "Unsqueeze": lambda x, axes: _like_numpy(np.expand_dims, x, axes),
}
