"""The parts and products of complex numbers. A backend holds each as a pair of floats."""

import numpy as np

from armrun.graph import Array, DType, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, Value, View, apply
from armrun.ops.base import Operator, check_type, operator
from armrun.ops.elementwise import COMPLEX
from armrun.ops.math.conversion import complex_parts


@operator("REAL")
class Real(Operator):
    def dtypes(self, layer: Layer) -> DType:
        return np.dtype(np.float64) if layer.input().dtype == np.complex128 else FLOAT32

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        check_type(x, *COMPLEX)
        return x.shape

    def reference(self, layer: Layer, x: Array) -> Array:
        return x.real

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        return complex_parts(build, x)[0]


@operator("IMAG")
class Imaginary(Real):
    def reference(self, layer: Layer, x: Array) -> Array:
        return x.imag

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        return complex_parts(build, x)[1]


@operator("COMPLEX_ABS")
class ComplexAbs(Real):
    def reference(self, layer: Layer, x: Array) -> Array:
        return np.abs(x)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        real, imaginary = complex_parts(build, x)
        return apply("sqrt", real * real + imaginary * imaginary)
