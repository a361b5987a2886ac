"""Image filters. Each is a window around every pixel, taken channel by channel."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import View
from armrun.ops.base import operator, option
from armrun.ops.vision.conventions import (
    BORDERS,
    ImageOperator,
    bands,
    check_byte,
    check_image,
    check_sides,
)
from armrun.quant import rounding

MAX_SIDE = 31
MAX_WEIGHT = 2**22  # of all of a window's together, so that sums fit in 31 bits
BINOMIAL = {3: [1, 2, 1], 5: [1, 4, 6, 4, 1], 7: [1, 6, 15, 20, 15, 6, 1]}
DIFFERENCE = {3: [-1, 0, 1], 5: [-1, -2, 0, 2, 1], 7: [-1, -4, -5, 0, 5, 4, 1]}


@dataclass(eq=False, repr=False)
class Filter(ImageOperator):
    border: str = option("replicate", choices=BORDERS)
    border_value: int = 0

    kind: ClassVar[str] = "sum"

    def windows(self) -> list[Array]:
        """The weights for each output."""
        raise NotImplementedError

    def division(self) -> tuple[int, int]:
        """A sum's divisor, and what is added to its size before."""
        return 1, 0

    def output_count(self, layer: Layer) -> int:
        return len(self.windows())

    def sizes(self, layer: Layer, x: Tensor) -> list[Shape]:
        check_image(x)
        check_byte(self.border_value, "border_value")
        unused = self.border == "replicate" and self.border_value
        require(not unused, "its border_value needs `border: constant`")
        self.division()
        return [x.shape for _ in self.windows()]

    def reference(self, layer: Layer, x: Array) -> list[Array]:
        return [self.filtered(x, weights, layer.outputs[0].dtype) for weights in self.windows()]

    def filtered(self, x: Array, weights: Array, dtype: Any) -> Array:
        widths = [(side // 2, side // 2) for side in (*weights.shape, 1)[: x.ndim]]
        if self.border == "constant":
            padded = np.pad(x, widths, constant_values=self.border_value)
        else:
            padded = np.pad(x, widths, "edge")
        height, width = x.shape[:2]
        moved = [padded[i : i + height, j : j + width] for i, j in np.ndindex(weights.shape)]
        if self.kind == "median":
            parts = bands(height, x[0].size * len(moved))
            medians = (np.median([each[band] for each in moved], axis=0) for band in parts)
            return np.concatenate([median.astype(dtype) for median in medians])
        if self.kind != "sum":
            return reduce(np.minimum if self.kind == "min" else np.maximum, moved)
        total = sum(each.astype(np.int64) * weight for each, weight in zip(moved, weights.flat))
        divisor, bias = self.division()
        return rounding.saturate(np.sign(total) * ((np.abs(total) + bias) // divisor), dtype)

    def lower(self, build: Builder, layer: Layer, x: View) -> list[View]:
        image, dtype = build.reshape(x, check_image(layer.input())), layer.outputs[0].dtype
        fields: dict[str, Any] = dict(zip(("divisor", "bias"), self.division()))
        fields["border"] = self.border_value if self.border == "constant" else None
        filtered = (build.filter(self.kind, image, w, dtype, **fields) for w in self.windows())
        return [build.reshape(each, x.shape) for each in filtered]


def rectangle(size: tuple[int, ...]) -> Array:
    check_sides(size, MAX_SIDE)
    require(size[0] % 2 and size[1] % 2, f"its size is {list(size)}, and both sides must be odd")
    return np.ones(size, np.int64)


def check_side(size: int, *allowed: int) -> int:
    require(size in allowed, f"its size is {size}, and must be {' or '.join(map(str, allowed))}")
    return size


@dataclass(eq=False, repr=False)
class Mean(Filter):
    """A filter that divides by the sum of its weights."""

    rounding: str = option("truncate", choices=("truncate", "nearest"))

    def total(self) -> int:
        return max(abs(int(self.windows()[0].sum())), 1)

    def division(self) -> tuple[int, int]:
        return self.total(), self.total() // 2 if self.rounding == "nearest" else 0


@operator("BOX_FILTER", origin="armrun")
class BoxFilter(Mean):
    size: tuple[int, int] = (3, 3)

    def windows(self) -> list[Array]:
        return [rectangle(self.size)]


@operator("GAUSSIAN_FILTER", origin="armrun")
class GaussianFilter(Mean):
    size: int = 3

    def windows(self) -> list[Array]:
        weights = BINOMIAL[check_side(self.size, *BINOMIAL)]
        return [np.outer(weights, weights)]


@operator("CUSTOM_CONVOLUTION", origin="armrun")
class CustomConvolution(Mean):
    """A correlation with rows of whole numbers. A `divisor` of 0 stands for their sum."""

    matrix: tuple[int | tuple[int, ...], ...] = ()  # a bare number is read only to be refused
    divisor: int = 0
    dtype: str = option("uint8", choices=("uint8", "int16"))

    def dtypes(self, layer: Layer) -> Any:
        return np.dtype(self.dtype)

    def windows(self) -> list[Array]:
        is_even = [len(shape) for shape in set(map(np.shape, self.matrix))] == [1]
        require(is_even, "it needs a `matrix`: a list of rows of one length, such as [[1, 2, 1]]")
        weights = np.array(self.matrix, np.int64)
        rectangle(weights.shape)
        is_small = np.abs(weights).sum() <= MAX_WEIGHT
        require(is_small, f"the sizes of its weights must add up to at most {MAX_WEIGHT}")
        return [weights]

    def total(self) -> int:
        require(0 <= self.divisor <= 2**30, "its divisor must be from 0 to 2^30")
        return self.divisor or super().total()


@operator("MEDIAN_FILTER", origin="armrun")
class MedianFilter(Filter):
    size: int = 3

    kind = "median"

    def windows(self) -> list[Array]:
        return [rectangle((check_side(self.size, 3, 5),) * 2)]


@operator("ERODE", origin="armrun")
class Erode(Filter):
    size: tuple[int, int] = (3, 3)

    kind = "min"

    def windows(self) -> list[Array]:
        return [rectangle(self.size)]


@operator("DILATE", origin="armrun")
class Dilate(Erode):
    kind = "max"


@operator("SCHARR", origin="armrun")
class Scharr(Filter):
    """The unscaled gradients to the right and downwards, or one of them."""

    direction: str = option("both", choices=("both", "x", "y"))

    def across(self) -> Array:
        return np.outer([3, 10, 3], DIFFERENCE[3])

    def dtypes(self, layer: Layer) -> Any:
        return np.int32 if len(self.across()) == 7 else np.int16

    def windows(self) -> list[Array]:
        both = {"x": self.across(), "y": self.across().T}
        return [weights for name, weights in both.items() if self.direction in ("both", name)]


@operator("SOBEL", origin="armrun")
class Sobel(Scharr):
    size: int = 3

    def across(self) -> Array:
        return np.outer(BINOMIAL[check_side(self.size, *BINOMIAL)], DIFFERENCE[self.size])
