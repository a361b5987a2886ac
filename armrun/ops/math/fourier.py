"""The Fourier transform, and the parts of complex numbers. A backend holds one as two floats."""

import math
from collections.abc import Callable

import numpy as np

from armrun.errors import Unsupported, require
from armrun.graph import Array, DType, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.primitives import Geometry
from armrun.ir.values import FLOAT32, Value, View, apply, constant
from armrun.ops import check
from armrun.ops.base import Operator, integers, operator
from armrun.ops.elementwise import COMPLEX, define
from armrun.ops.math.conversion import complex_from_pairs, complex_from_parts, complex_parts

DIRECT_LENGTH = 64  # up to here one product is as cheap as two
MAX_FACTORS = 1 << 25  # the floats in a transform's matrices: enough for a length of 65,536


def _turns(steps: Array, length: int) -> Array:
    """e^(-2 pi i steps / length), with its two parts on a new last axis."""
    angles = -2 * np.pi / length * np.arange(length)
    return np.stack([np.cos(angles), np.sin(angles)], -1).astype(np.float32)[steps % length]


def transform(build: Builder, x: View, bins: int) -> View:
    """The first complex `bins` of the discrete Fourier transform of each row of real [rows, n].

    With n = p q, sample q a + b and bin c + p d meet in the factor w^(q a c) w^(b (c + p d)).
    So one product sums over a, and then one for each c sums over b.
    """
    rows, n = x.shape
    p = max(d for d in range(1, math.isqrt(n) + 1) if n % d == 0) if n > DIRECT_LENGTH else 1
    q, blocks = n // p, -(-bins // p)
    if 4 * n * blocks > MAX_FACTORS + 4 * n:
        raise Unsupported(f"a transform of length {n} is too long")
    a, b, d = np.arange(p), np.arange(q), np.arange(blocks)
    late = _turns(np.multiply.outer(np.add.outer(a, p * d), b), n)  # [c, d, b, part]
    if p == 1:
        pairs = build.matmul(x[None], constant(late.transpose(0, 2, 1, 3).reshape(1, n, -1)))
        return complex_from_pairs(build, build.reshape(pairs, (rows, bins, 2)))
    early = _turns(q * np.outer(a, a), n).transpose(0, 2, 1).reshape(1, 2 * p, p)
    samples = build.reshape(build.reshape(x, (rows, p, q)).moveaxis(1, 0), (1, p, rows * q))
    partial = build.reshape(build.matmul(constant(early), samples), (p, 2, rows, q))
    # A complex product as a kernel two high, over the real and the imaginary row.
    cos, sin = late[..., 0], late[..., 1]
    kernels = np.stack([cos, -sin, sin, cos], 2).reshape(p, 2 * blocks, 2, 1, q)
    pairs = build.conv(partial, constant(kernels), Geometry(size=(2, 1)), (1, rows), FLOAT32)
    spectrum = complex_from_pairs(build, build.reshape(pairs, (p, rows, blocks, 2)))
    return build.reshape(spectrum.moveaxis(0, 2), (rows, blocks * p))[:, :bins]


@operator("RFFT2D", "Rfft2dOptions")
class RealFourier(Operator):
    """Over the last two axes, which are cut or padded with zeros to `fft_length`."""

    output_types = (np.complex64,)

    def shapes(self, layer: Layer, x: Tensor, fft_length: Tensor) -> Shape:
        check.dtype(x, np.float32)
        height, width = integers(fft_length, 2)
        require(x.rank >= 2, "its input must have rank 2 or more")
        require(height > 0 and width > 0, "its fft_length must be positive")
        return (*x.shape[:-2], height, width // 2 + 1)

    def reference(self, layer: Layer, x: Array, fft_length: Array) -> Array:
        lengths = fft_length.ravel().tolist()
        return np.fft.rfft2(x.astype(np.float64), lengths).astype(np.complex64)

    def lower(self, build: Builder, layer: Layer, x: View, fft_length: View) -> View:
        (height, width), shape = integers(layer.input(1)), layer.output.shape
        images, bins = math.prod(shape[:-2]), shape[-1]
        if not images:
            return build.empty(shape, np.complex64)
        x = build.reshape(x, (images, *x.shape[-2:]))[:, :height, :width]
        x = build.pad(x, [(0, 0), (0, height - x.shape[1]), (0, width - x.shape[2])])
        spectrum = transform(build, build.reshape(x, (images * height, width)), bins)
        if height > 1:
            columns = build.reshape(spectrum, (images, height, bins)).moveaxis(1, 2)
            (a, b), (c, d) = (
                complex_parts(build, transform(build, part, height))
                for part in complex_parts(build, build.reshape(columns, (images * bins, height)))
            )
            spectrum = complex_from_parts(build, a - d, b + c)
            spectrum = build.reshape(spectrum, (images, bins, height)).moveaxis(2, 1)
        return build.reshape(spectrum, shape)


class OfComplex(Operator):
    """A real function of complex numbers. Its `expression` takes their two parts."""

    plain: Callable[..., Array]
    expression: Callable[..., Value]

    def dtypes(self, layer: Layer) -> DType:
        return np.dtype(np.float64) if layer.input().dtype == np.complex128 else FLOAT32

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        check.dtype(x, *COMPLEX)
        return x.shape

    def reference(self, layer: Layer, x: Array) -> Array:
        return self.plain(x)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        return self.expression(*complex_parts(build, x))


define(OfComplex, "REAL", None, np.real, lambda real, _: real)
define(OfComplex, "IMAG", None, np.imag, lambda _, imaginary: imaginary)
define(OfComplex, "COMPLEX_ABS", None, np.abs, lambda a, b: apply("sqrt", a * a + b * b))
