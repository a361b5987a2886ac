"""Cases for convolutions and matrix products."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from armrun.graph import Shape

from . import Case, Operand, case, const, f32, i8, i16, i32, i64, narrow, u8

INTEGERS = ("int8", "uint8", "int16")
KINDS = ("float", *INTEGERS, "hybrid")


def operands(kind: str, x: Shape, weights: Shape, axis: int) -> tuple[Operand, ...]:
    """The input, weights, bias and output, scaled so that few outputs saturate.

    Weights have a scale for each index of `axis`, unless the kind is uint8 or ends in "-tensor".
    """
    channels = weights[axis]
    reach = math.sqrt(math.prod(weights) / channels)
    scales = 0.01 if kind.endswith("-tensor") else np.linspace(0.004, 0.012, channels)
    filters = i8(*weights, scale=scales, axis=axis, low=-127)

    def bias(make: Any, scale: float, high: int) -> Operand:
        return make(channels, scale=np.float32(scales) * np.float32(scale), low=-high, high=high)

    return {
        "float": (f32(*x), f32(*weights), f32(channels), f32()),
        "hybrid": (f32(*x, low=-1), filters, f32(channels), f32()),
        "int8": (i8(*x, zero=-9), filters, bias(i32, 0.05, 4000), i8(scale=reach / 23, zero=5)),
        "uint8": (
            u8(*x, zero=121),
            u8(*weights, scale=0.01, zero=139),
            i32(channels, scale=0.0005),
            u8(scale=reach / 19, zero=117),
        ),
        "int16": (i16(*x), filters, bias(i64, 0.0002, 10**6), i16(scale=reach / 4100)),
        "int16-narrow": (i16(*x), filters, bias(i32, 0.0002, 10**6), i16(scale=reach / 4100)),
    }[kind.removesuffix("-tensor")]


def weighted(name: str, kind: str, x: Shape, weights: Shape, live: int = 0, **options: Any) -> Case:
    """The first `live` of the weights and the bias are inputs, not constants."""
    axis = {"DEPTHWISE_CONV_2D": 3, "CONV_3D": 4, "CONV_3D_TRANSPOSE": 3}.get(name, 0)
    data, *stored, out = operands(kind, x, weights, axis)
    filters, bias = (each if i < live else const(each) for i, each in enumerate(stored))
    inputs: list[Any] = [data, filters, bias if options.pop("bias", True) else None]
    if image := options.pop("image", None):
        inputs[:2] = [x[0], *image, weights[axis]], filters, data
    words = [kind, x, weights, *(f"{key}={value}" for key, value in options.items())]
    words += ["live"] * live + ["unbiased"] * (inputs[-1] is None)
    title = " ".join(str(word).replace(" ", "") for word in words)
    return case(name, *inputs, out=out, title=title, **options)


conv, dense = partial(weighted, "CONV_2D"), partial(weighted, "FULLY_CONNECTED")
matmul = partial(case, "BATCH_MATMUL")


def depthwise(kind: str, x: Shape, weights: Shape, **options: Any) -> Case:
    multiplier = weights[3] // x[3]
    return weighted("DEPTHWISE_CONV_2D", kind, x, weights, depth_multiplier=multiplier, **options)


def blocks(bits: int, rows: int, units: int, depth: int, block: int, **options: Any) -> Case:
    """With no `block`, each row has a scale. Only LiteRT's builtin kernel takes blocks, of int4."""
    oracle = "reference" if not block else "builtin" if bits == 4 and units >= 4 else None
    inputs = f32(rows, depth, low=-1), narrow(bits, units, depth, block), const(f32(units))
    found = case("FULLY_CONNECTED", *inputs, oracle=oracle, **options)
    return replace(found, name=f"{found.name} block={block}")


def transposed(kind: str, x: Shape, weights: Shape, image: Shape, **options: Any) -> Case:
    name = "TRANSPOSE_CONV" if len(x) == 4 else "CONV_3D_TRANSPOSE"
    return weighted(name, kind, x, weights, image=image, **options)


def mediapipe(x: Shape, weights: Shape, **options: Any) -> Case:
    inputs = f32(*x), const(f32(*weights)), const(f32(weights[0]))
    return case("Convolution2DTransposeBias", *inputs, oracle="xnnpack", **options)


def for_each_kind(kind: str) -> list[Case]:
    return [
        conv(kind, (1, 9, 10, 3), (17, 3, 3, 3), stride=(2, 2), activation="relu6"),
        conv(kind, (2, 5, 7, 19), (67, 1, 1, 19)),
        conv(kind, (2, 9, 8, 5), (7, 3, 2, 5), dilation=(2, 3), stride=(1, 2), padding="valid"),
        conv(kind, (1, 6, 5, 12), (9, 3, 3, 4), activation="relu"),
        depthwise(kind, (1, 9, 11, 35), (1, 3, 3, 35), activation="relu6"),
        depthwise(kind, (2, 10, 9, 8), (1, 5, 5, 8), stride=(2, 2)),
        depthwise(kind, (1, 8, 9, 3), (1, 2, 3, 6), dilation=(2, 2), padding="valid"),
        depthwise(kind, (2, 9, 8, 1), (1, 4, 3, 8), stride=(2, 1)),
        dense(kind, (1, 131), (70, 131), activation="relu"),
        dense(kind, (7, 3, 6), (15, 18), bias=False),
        transposed(kind, (1, 4, 5, 6), (7, 3, 3, 6), (8, 10), stride=(2, 2)),
        transposed(kind, (2, 3, 4, 5), (3, 4, 5, 5), (6, 11), stride=(2, 3), activation="relu"),
    ]


CASES = [
    *(each for kind in KINDS for each in for_each_kind(kind)),
    conv("float", (1, 14, 13, 33), (40, 3, 3, 33), activation="relu_n1_to_1", tolerance=5e-4),
    conv("float", (1, 3, 2, 4), (5, 7, 5, 4), stride=(4, 1)),
    conv("float", (2, 6, 5, 4), (5, 3, 3, 4), live=2, activation="relu"),
    conv("int8", (1, 14, 13, 33), (70, 3, 3, 33)),
    conv("int8", (1, 6, 5, 40), (5, 3, 3, 40), live=1),
    conv("int8-tensor", (1, 7, 7, 16), (16, 1, 1, 16), stride=(2, 2)),
    conv("hybrid-tensor", (2, 6, 5, 4), (5, 3, 3, 4)),
    conv("int16-narrow", (1, 6, 5, 4), (9, 3, 3, 4)),
    depthwise("float", (1, 6, 7, 3), (1, 3, 3, 6), live=2),
    depthwise("int8", (1, 11, 12, 70), (1, 3, 3, 70), stride=(2, 2), padding="valid"),
    depthwise("int8", (1, 5, 4, 3), (1, 3, 3, 3), live=1),
    dense("float", (2, 3, 20), (33, 20), keep_num_dims=True),
    dense("float", (5, 20), (9, 20), live=2, activation="relu"),
    dense("int8-tensor", (13, 64), (65, 64)),
    dense("int8-tensor", (3, 600), (17, 600), live=2),
    dense("hybrid-tensor", (5, 40), (19, 40), asymmetric_quantize_inputs=True),
    blocks(4, 1, 65, 96, 32),
    blocks(4, 2, 3, 48, 16),
    blocks(4, 2, 16, 80, 16, activation="relu"),
    blocks(4, 7, 5, 192, 64),
    blocks(4, 7, 17, 96, 48),
    blocks(4, 3, 7, 48, 24),
    blocks(4, 40, 63, 256, 128),
    blocks(4, 1, 15, 1040, 0),
    blocks(4, 40, 64, 48, 0, asymmetric_quantize_inputs=True, activation="relu6"),
    blocks(4, 2, 4, 24, 0),
    blocks(2, 7, 67, 64, 32),
    blocks(2, 2, 17, 32, 0),
    blocks(8, 1, 17, 128, 64),
    blocks(8, 40, 70, 48, 16),
    dense("int16-narrow", (3, 40), (19, 40)),
    dense("int16-tensor", (1, 34000), (2, 34000)),
    transposed("float", (1, 3, 4, 2), (5, 3, 2, 2), (8, 9), stride=(2, 2), padding="valid"),
    transposed("float", (1, 3, 3, 2), (3, 1, 2, 2), (9, 8), stride=(3, 3), bias=False),
    transposed("float", (1, 5, 4, 3), (4, 3, 5, 3), (5, 4), live=2),
    transposed("int8", (1, 4, 4, 8), (4, 2, 2, 8), (8, 8), stride=(2, 2), bias=False),
    transposed("int16-narrow", (1, 3, 4, 5), (4, 3, 3, 5), (6, 7), stride=(2, 2)),
    transposed("float", (2, 2, 3, 4, 3), (3, 2, 3, 5, 3), (4, 6, 4), stride=(2, 2, 1)),
    transposed(
        "float", (1, 2, 3, 2, 3), (4, 2, 1, 2, 3), (6, 4, 2), stride=(2, 1, 1), padding="valid"
    ),
    weighted("CONV_3D", "float", (2, 5, 6, 4, 3), (3, 3, 2, 3, 7), stride=(2, 1, 2)),
    weighted("CONV_3D", "float", (1, 6, 5, 4, 2), (2, 3, 3, 2, 17), dilation=(3, 2, 1)),
    weighted("CONV_3D", "float", (1, 4, 5, 4, 2), (3, 1, 2, 2, 3), padding="valid", bias=False),
    mediapipe((1, 4, 6, 5), (3, 2, 2, 5), stride=(2, 2), padding="valid"),
    mediapipe((1, 4, 6, 5), (17, 4, 4, 5), stride=(2, 2)),
    mediapipe((1, 4, 3, 2), (3, 2, 3, 2), stride=(2, 3), padding="valid"),
    matmul(f32(2, 3, 7, 17), f32(2, 3, 17, 19)),
    matmul(f32(2, 1, 9, 5), f32(3, 4, 9), adj_x=True, adj_y=True),
    matmul(f32(1, 2, 8, 9), f32(7, 2, 8, 1), adj_x=True),
    matmul(f32(2, 3, 4, 6), f32(2, 1, 6, 5)),
    matmul(f32(3, 1, 5, 24), const(i8(2, 24, 17, low=-127))),
    matmul(i8(1, 2, 4, 9, zero=4), const(i8(3, 2, 9, 6)), out=i8(scale=1.1)),
    matmul(f32(2, 5, 9), const(f32(9, 33))),
    matmul(f32(0, 2, 3), f32(0, 3, 4), oracle=None),
    matmul(const(f32(5, 9)), f32(3, 9, 4)),
    matmul(f32(2, 5, 24), const(i8(24, 17, low=-127))),
    matmul(f32(2, 5, 24), const(i8(2, 17, 24)), adj_y=True, asymmetric_quantize_inputs=True),
    matmul(i8(2, 5, 300, zero=-128), i8(2, 300, 17, zero=7), out=i8(scale=9, zero=3)),
    matmul(i8(3, 20, 5, zero=4), const(i8(20, 33)), adj_x=True, out=i8(scale=1.3, zero=-7)),
    matmul(i8(2, 4, 9, zero=4), const(i8(2, 6, 9, zero=-3)), adj_y=True, out=i8(scale=1.1)),
    matmul(i8(2, 4, 9), i8(2, 9, 5), out=i32(scale=0.0025)),
    matmul(i16(2, 4, 19), i16(2, 19, 5), out=i16(scale=0.006)),
    matmul(i16(2, 4, 19), const(i16(19, 5)), out=i16(scale=0.006)),
]
