"""TFLite's conventions for 8-bit tensors: which scale each kind of tensor gets."""

import math
from typing import Any

import numpy as np

from armrun.errors import require
from armrun.graph import Array, DType, Layer, Quantization, Tensor
from armrun.quant import rounding

INT8, INT16, INT32, INT64 = map(np.dtype, ("int8", "int16", "int32", "int64"))
Range = tuple[float, float]

# Outputs whose range is the operator's own: (the real value of the lowest step, the span).
FIXED_RANGES = {
    "SOFTMAX": (0, 1),
    "LOGISTIC": (0, 1),
    "TANH": (-1, 2),
    "L2_NORMALIZATION": (-1, 2),
    "LOG_SOFTMAX": (-16 * 255 / 256, 16),
}
SMALLEST_SPAN = 1e-6  # so that a tensor of zeros still gets a positive scale
# LiteRT refuses, or aborts on, output steps much finer than those that a layer computes in. The
# tightest of its limits, HARD_SWISH's, is 128 times.
MOST_GAIN = 127
TABLES = ("ELU", "EXP", "GELU")  # these take any scales


def range_of(array: Array) -> Range:
    """It includes 0, which padding needs to be exact."""
    low, high = float(array.min(initial=0)), float(array.max(initial=0))
    require(np.isfinite(high - low), "its values are not all finite")
    return low, high


def spanning(values: Range, dtype: DType, least: float = 0) -> Quantization:
    """An 8-bit scale is no less than `least`."""
    low, high = values
    if dtype == INT16:
        return Quantization.of(max(-low, high, SMALLEST_SPAN) / 32767)
    scale = max(high - low, SMALLEST_SPAN, 255 * least) / 255
    return Quantization.of(scale, np.iinfo(dtype).min + round(-low / scale))


def least_scale(layer: Layer) -> float:
    """The finest scale to give the output of a layer whose inputs are quantized."""
    operator = layer.operator
    scales = [float(tensor.scales.max()) for tensor in layer.given_inputs if tensor.is_scaled]
    if operator.name in TABLES:
        return 0
    if operator.name == "BATCH_MATMUL" or "weights" in operator.input_names:
        return 2 * math.prod(scales)  # a ratio of 1 or more moves sums left, where they can wrap
    if operator.name == "SQUARED_DIFFERENCE":
        return max(scales) ** 2 / MOST_GAIN
    if operator.name == "MUL":
        return math.prod(scales) / MOST_GAIN
    if operator.name == "PRELU":
        return scales[0] * max(1, scales[1]) / MOST_GAIN
    return max(scales) * max(1, abs(getattr(operator, "alpha", 1))) / MOST_GAIN


def implied(operator: Any, data: Tensor) -> Quantization | None:
    """The output's quantization, where the operator leaves no choice."""
    if operator.name not in FIXED_RANGES:
        return data.quantization if operator.keeps_quantization else None
    if data.dtype == INT16:
        return Quantization.of(2.0**-15)
    low, span = FIXED_RANGES[operator.name]
    return Quantization.of(span / 256, np.iinfo(data.dtype).min + round(-low * 256 / span))


def stored_as(constant: Tensor, dtype: DType, quantization: Quantization) -> Tensor:
    tensor = Tensor(constant.name, constant.shape, dtype, quantization)
    tensor.data = rounding.quantize(constant.values, tensor)
    return tensor


def symmetric(constant: Tensor, dtype: DType, axis: int | None = None, least: Any = 0) -> Tensor:
    """With zero point 0, and a scale for each index of `axis` that is no less than `least`."""
    others = tuple(each for each in range(constant.rank) if each != axis)
    peaks = np.abs(constant.values).max(others, initial=SMALLEST_SPAN)
    range_of(peaks)
    scales = np.maximum(peaks / np.iinfo(dtype).max, least)
    return stored_as(constant, dtype, Quantization.of(scales, 0, axis or 0))


def match_constants(layer: Layer, data: Tensor) -> None:
    """Quantizes a layer's float constants to go with its quantized `data`."""
    places = {name: at for at, name in enumerate(layer.operator.input_names[: len(layer.inputs)])}
    if "weights" in places:
        match_weights(layer, data, places["weights"], places.get("bias"))
    for place, tensor in enumerate(layer.inputs):
        if tensor and is_real_constant(tensor):
            same = data.quantization if layer.operator.keeps_quantization else None
            own = same or spanning(range_of(tensor.values), data.dtype)
            layer.inputs[place] = stored_as(tensor, data.dtype, own)


def is_real_constant(tensor: Tensor) -> bool:
    return tensor.is_constant and tensor.dtype == np.float32


def match_weights(layer: Layer, data: Tensor, place: int, bias_place: int | None) -> None:
    weights = layer.input(place)
    require(weights.is_constant or weights.is_quantized, f"its weights {weights} are not quantized")
    bias = None if bias_place is None else layer.inputs[bias_place]
    least: Array = np.zeros(1)
    if bias and is_real_constant(bias):
        least = np.abs(bias.values) / (data.scale * 2**30)  # or the bias would not fit int32
    if is_real_constant(weights) and data.dtype == np.uint8:
        own = spanning(range_of(weights.values), data.dtype, float(least.max(initial=0)))
        weights = stored_as(weights, data.dtype, own)
    elif is_real_constant(weights):
        require(weights.rank > 1, f"its weights {weights} must have rank 2 or more")
        axis = weights.rank - 1 if layer.operator.name == "DEPTHWISE_CONV_2D" else 0
        fits = least.shape == (weights.shape[axis],)
        weights = symmetric(weights, INT8, axis, least if fits else 0)
    layer.inputs[place] = weights
    if bias_place is None or not bias or not is_real_constant(bias):
        return
    scales = weights.scales * data.scales[0]
    fits = scales.size == 1 or bias.shape == scales.shape
    require(fits, f"its bias {bias} does not match {weights}")
    wide = INT64 if data.dtype == INT16 else INT32
    layer.inputs[bias_place] = stored_as(bias, wide, Quantization.of(scales))
