"""Products, convolutions, pooling and resizing. Images are channels-last between two transposes."""

import math
from functools import partial, reduce
from typing import Any

import numpy as np

from armrun.errors import require
from armrun.formats.onnx.tracing import Value, choose, constant, ints, op
from armrun.graph import Quantization
from armrun.limits import check_shape
from armrun.ops.nn.sliding import per_axis


def _bias(bias: Any, x: Value, weights: Value, axis: int = 0) -> Any:
    """A quantized layer has it in the scale of its sums."""
    scaling = weights.tensor.quantization
    require(not scaling or scaling.scales.size == 1 or scaling.axis == axis, "scales by input")
    if not (scaling and bias):
        return bias
    own, scales = bias.tensor.quantization or Quantization.of(1), scaling.scales * x.tensor.scale
    steps = np.rint((bias.data - own.zero_points) * own.scales.astype(float) / scales)
    require(np.abs(steps).max() < 2**31, "its bias does not fit 32 bits")
    return constant(steps, np.int32, Quantization.of(scales))


def dense(x: Value, w: Value, bias: Any = None, dtype: Any = None) -> Value:
    return op("FULLY_CONNECTED", x, w, _bias(bias, x, w), dtype=dtype, keep_num_dims=True)


def matmul(a: Value, b: Value, dtype: Any = None, /) -> Value:
    if b.rank == 2 and b.is_constant:
        return dense(a, b.transpose(1, 0), None, dtype)
    left, right = a.reshape(1, -1) if a.rank == 1 else a, b.reshape(-1, 1) if b.rank == 1 else b
    y = op("BATCH_MATMUL", left, right, _bias(None, a, b, b.rank - 1), dtype=dtype)
    return y.reshape(*y.shape[:-2], *a.shape[-2:-1], *b.shape[-1:] * (b.rank > 1))


def gemm(a: Value, b: Value, c: Any = None, **options: Any) -> Value:
    alpha, beta = options.get("alpha", 1), options.get("beta", 1)
    a = a.moveaxis(-1, -2) if options.get("transA") else a
    b = b if options.get("transB") else b.transpose(1, 0)
    if alpha == beta == 1 and (not c or c.shape == b.shape[:1]):
        return dense(a, b, c)
    require(a.dtype.kind == "f", "its factors need floats")
    return dense(a, b) * alpha + c * beta if c and beta else dense(a, b) * alpha


class Window:
    """How a kernel slides over an image of any rank. One of a single axis gets a height of 1."""

    def __init__(self, x: Value, kernel: Any, options: dict[str, Any]) -> None:
        self.axes, self.mode = x.rank - 2, options.get("auto_pad", "NOTSET")
        require([*options.get("kernel_shape", kernel)] == [*kernel], "its kernel_shape is wrong")
        self.kernel, self.strides, self.dilations = (
            self.widened(per_axis(options.get(name, sizes), self.axes, name), 1)
            for name, sizes in (("kernel", kernel), ("strides", 1), ("dilations", 1))
        )
        self.extents = (np.array(self.kernel) - 1) * self.dilations + 1
        self.image = np.array(self.widened(x.shape[2:], 1))
        ends = np.reshape(options.get("pads", [0] * 2 * self.axes), (2, self.axes))
        self.pads = np.array([self.widened(side, 0) for side in ends])
        total = np.maximum(-self.image % self.strides + self.extents - self.strides, 0)
        if choose(self.mode, NOTSET=False, VALID=False, SAME_UPPER=True, SAME_LOWER=True):
            self.pads = self.halves(total)
        self.is_same = np.array_equal(self.pads, [total // 2, total - total // 2])

    def widened(self, sizes: Any, first: int) -> tuple[int, ...]:
        return (first,) * (self.axes == 1) + tuple(sizes)

    def halves(self, total: Any) -> Any:
        return np.array([total // 2, total - total // 2])[:: 1 if self.mode == "SAME_UPPER" else -1]

    def enter(self, x: Value) -> Value:
        return x.moveaxis(1, -1).reshape(x.shape[0], *self.widened(x.shape[2:], 1), x.shape[1])

    def leave(self, y: Value) -> Value:
        return y.reshape(y.shape[0], *y.shape[-self.axes - 1 :]).moveaxis(-1, 1)

    def padded(self, x: Value, fill: Any = None) -> Value:
        return x.pad([(0, 0), *self.pads.T, (0, 0)], fill)


def conv(x: Value, w: Value, bias: Any = None, dtype: Any = None, **options: Any) -> Value:
    window, name = Window(x, w.shape[2:], options), "CONV_2D"
    require(x.shape[1] == w.shape[1] * options["group"], f"{w.tensor} does not match {x.tensor}")
    own: Any = {"stride": window.strides, "dilation": window.dilations, "dtype": dtype}
    x, w = window.enter(x), window.enter(w)
    bias = _bias(bias, x, w)
    if x.rank == 5:
        name, w = "CONV_3D", w.moveaxis(0, -1)
    elif options["group"] == x.shape[3] > 1:
        own["depth_multiplier"] = w.shape[0] // x.shape[3]
        name, w = "DEPTHWISE_CONV_2D", w.transpose(3, 1, 2, 0)
    x, own["padding"] = (x, "same") if window.is_same else (window.padded(x), "valid")
    return window.leave(op(name, x, w, bias, **own))


def _conv_transpose(x: Value, w: Value, bias: Any = None, **options: Any) -> Value:
    """The whole result of each group, cropped by the padding."""
    window, group = Window(x, w.shape[2:], options), options["group"]
    require(0 < group <= x.shape[1] == w.shape[0], f"{w.tensor} does not match {x.tensor}")
    extra = window.widened(options.get("output_padding", [0] * window.axes), 0)
    whole = (window.image - 1) * window.strides + window.extents + extra
    if (size := options.get("output_shape")) or window.mode.startswith("SAME"):
        wanted = window.widened(size, 1) if size else window.image * window.strides
        whole = np.maximum(whole, wanted)
        window.pads = window.halves(whole - wanted)
    x, w, window.pads = window.enter(x), window.enter(w.moveaxis(0, 1)), -window.pads
    w = op("BUILTIN_DILATE", w, [1, *window.dilations, 1], 0) if max(window.dilations) > 1 else w
    shape, bias = [x.shape[0], *whole, w.shape[0]], _bias(bias, x, w)
    name, w = ("CONV_3D_TRANSPOSE", w.moveaxis(0, 3)) if x.rank == 5 else ("TRANSPOSE_CONV", w)
    groups = zip(w.split(group), x.split(group), bias.split(group) if bias else [None] * group)
    parts = [op(name, shape, *each, stride=window.strides, padding="valid") for each in groups]
    y = op("CONCATENATION", *parts, axis=-1) if parts[1:] else parts[0]
    return window.leave(window.padded(y))


def _pool(is_max: bool, x: Value, **options: Any) -> Value:
    """A mean of padded windows is corrected by a constant, where the padding does not count."""
    window = Window(x, options["kernel_shape"], options)
    counts_pads = options.get("count_include_pad")
    image, steps, (before, after) = window.image, np.array(window.strides), window.pads
    moves = (room := image + before + after - window.extents) // steps
    if options["ceil_mode"] and window.mode == "NOTSET":  # no window may start in the far padding
        moves = np.minimum(-(-room // steps), (image + before - 1) // steps)
    window.pads = np.array([before, after + np.maximum(moves * steps - room, 0)])
    is_open = counts_pads and max(window.dilations) > 1 and any(window.pads[1] > after)
    require(not is_open, "runtimes differ on how a dilated window counts ceil_mode's padding")
    x, name = window.enter(x), "MAX_POOL_2D" if is_max else "AVERAGE_POOL_2D"
    pool = partial(op, name, size=window.kernel, stride=window.strides)
    is_plain = x.rank == 4 and max(window.dilations) == 1
    if is_plain and window.is_same and not counts_pads and all(moves == (image - 1) // steps):
        return window.leave(pool(x, padding="same"))
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    fill = constant(lowest, x.dtype, x.tensor.quantization) if is_max else None
    x = window.padded(x, fill)
    sizes = (np.array([1, *each, 1]) for each in (window.kernel, window.strides, window.dilations))
    kind = "max" if is_max else "sum"
    y = pool(x) if is_plain else op("REDUCE_WINDOW", x, fill or 0, *sizes, function=kind)
    factors = np.array(math.prod(window.kernel) if is_plain else 1.0)
    for axis, n in enumerate([] if is_max else image):
        taps = np.arange(window.kernel[axis]) * window.dilations[axis] - before[axis]
        places = np.add.outer(np.arange(moves[axis] + 1) * steps[axis], taps)
        low, high = (-before[axis], n + after[axis]) if counts_pads else (0, n)
        factors = np.divide.outer(factors, ((places >= low) & (places < high)).sum(1))
    is_done = is_max or np.all(factors == 1)
    return window.leave(y if is_done else y * constant(factors[..., None], y.dtype))


# Where outputs i of m lie among n inputs, at a scale s. RESIZE_BILINEAR has the first four.
POSITIONS = {
    "half_pixel": lambda i, m, n, s: (i + 0.5) / s - 0.5,
    "pytorch_half_pixel": lambda i, m, n, s: ((i + 0.5) / s - 0.5) * (m > 1),
    "asymmetric": lambda i, m, n, s: i / s,
    "align_corners": lambda i, m, n, s: i * (n - 1) / max(m - 1, 1),
    "half_pixel_symmetric": lambda i, m, n, s: (i + 0.5 - m / 2) / s + n / 2 - 0.5,
    "tf_half_pixel_for_nn": lambda i, m, n, s: (i + 0.5) / s,
}
NEAREST: Any = {"floor": np.floor, "round_prefer_floor": lambda at: np.ceil(at - 0.5)}
NEAREST |= {"ceil": np.ceil, "round_prefer_ceil": lambda at: np.floor(at + 0.5)}


def _resample(x: Value, axis: int, at: Any, scale: float, options: dict[str, Any]) -> Value:
    """Each output is a weighted sum of a few gathered inputs."""
    last, reach = x.shape[axis] - 1, choose(options["mode"], nearest=0, linear=1, cubic=2)
    if not reach:
        picks = choose(options["nearest_mode"], **NEAREST)(at.astype(np.float32))
        return x.take(picks.clip(0, last).astype(np.int32), axis)
    require(x.dtype.kind == "f", "it interpolates only floats in this way")
    zoom, a = min(scale, 1) if options.get("antialias") else 1, options["cubic_coeff_a"]
    taps = np.floor(at) + 1 + np.arange(-math.ceil(reach / zoom), math.ceil(reach / zoom))[:, None]
    gap = np.minimum(np.abs(taps - at) * zoom, reach)
    near, far = ((a + 2) * gap - a - 3) * gap * gap + 1, ((gap - 5) * gap + 8) * gap * a - 4 * a
    weights = np.where(gap <= 1, near, far) if reach == 2 else 1 - gap
    weights = weights * ((taps >= 0) & (taps <= last)) if options["exclude_outside"] else weights
    shares = (constant(each, x.dtype).along(axis, x.rank) for each in weights / weights.sum(0))
    picked = (x.take(each, axis) for each in taps.clip(0, last).astype(np.int32))
    return reduce(Value.__add__, map(Value.__mul__, picked, shares))


def _resize(x: Value, _: Any = None, scales: Any = None, sizes: Any = None, **options: Any) -> Any:
    axes, old = options.get("axes", list(range(x.rank))), np.array(x.shape)
    rule, factors = options["coordinate_transformation_mode"], np.ones(x.rank)
    policy = options.get("keep_aspect_ratio_policy", "stretch")
    joint = choose(policy, stretch=np.asarray, not_larger=np.min, not_smaller=np.max)
    factors[axes] = joint(ints(sizes) / old[axes]) if ints(sizes) else ints(scales)
    new = (factors * old + 0.5 if ints(sizes) else np.float32(factors * old)).astype(int)
    check_shape(tuple(new.tolist()), 8)
    require(new.all(), f"it cannot resize {x.tensor} to {new.tolist()}")
    is_image = x.rank == 4 and all(new[:2] == old[:2]) and np.allclose(factors * old, new, 1e-7)
    is_plain = options["mode"] == "linear" and not options.get("antialias")
    if is_image and is_plain and rule in [*POSITIONS][:4] and min(new[2:]) > 1:
        own: Any = {"half_pixel_centers": "half" in rule, "align_corners": "corners" in rule}
        return op("RESIZE_BILINEAR", x.moveaxis(1, -1), list(new[2:]), **own).moveaxis(-1, 1)
    for axis in reversed(range(x.rank)):
        at = choose(rule, **POSITIONS)(np.arange(new[axis]), new[axis], old[axis], factors[axis])
        x = x if factors[axis] == 1 else _resample(x, axis, at, factors[axis], options)
    return x


TABLE: dict[str, Any] = {
    "AveragePool": partial(_pool, False),
    "Conv": conv,
    "ConvTranspose": _conv_transpose,
    "Gemm": gemm,
    "MatMul": matmul,
    "MaxPool": partial(_pool, True),
    "Resize": _resize,
}
