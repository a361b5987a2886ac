"""Image filters. Each is a window around every pixel, taken channel by channel."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from itertools import compress
from typing import Any, ClassVar

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, INT16, UINT8, Value, View, apply, where
from armrun.ops.base import operator, option, results, variant
from armrun.ops.vision import conventions
from armrun.ops.vision.conventions import ImageOperator, check_image, check_plane, ranged, shifted
from armrun.quant import rounding

MAX_SIDE = 31
MAX_WEIGHT = 2**22  # of all of a window's together, so that sums fit in 31 bits
BINOMIAL = {3: [1, 2, 1], 5: [1, 4, 6, 4, 1], 7: [1, 6, 15, 20, 15, 6, 1]}
DIFFERENCE = {3: [-1, 0, 1], 5: [-1, -2, 0, 2, 1], 7: [-1, -4, -5, 0, 5, 4, 1]}


@dataclass(eq=False, repr=False)
class Filter(ImageOperator):
    border: str = option("replicate", choices=conventions.BORDERS)
    border_value: int = ranged(0, 0, 255)

    kind: ClassVar[Any] = "sum"
    windows: ClassVar[Callable[..., list[Array]]]  # gives the weights for each output

    def division(self) -> tuple[int, int]:
        """A sum's divisor, and what is added to its size before."""
        return 1, 0

    def output_count(self, layer: Layer) -> int:
        return len(self.windows())

    def sizes(self, layer: Layer, x: Tensor) -> list[Shape]:
        check_image(x)
        unused = self.border == "replicate" and self.border_value
        require(not unused, "its border_value needs `border: constant`")
        self.division()
        return [x.shape for _ in self.windows()]

    def reference(self, layer: Layer, x: Array) -> list[Array]:
        dtype = results(self.dtypes(layer))[0]
        return [self.filtered(x, weights, dtype) for weights in self.windows()]

    def filtered(self, x: Array, weights: Array, dtype: Any) -> Array:
        widths = [(side // 2, side // 2) for side in (*weights.shape, 1)[: x.ndim]]
        is_constant = self.border == "constant"
        how: Any = {"constant_values": self.border_value} if is_constant else {"mode": "edge"}
        moved = shifted(np.pad(x, widths, **how), *weights.shape)
        if self.kind != "sum":
            moved = list(compress(moved, weights.flat))
        if self.kind == "median":
            parts = conventions.bands(len(x), x[0].size * len(moved))
            ranked = (np.sort([each[band] for each in moved], axis=0) for band in parts)
            return np.concatenate([each[len(moved) // 2].copy() for each in ranked])
        if self.kind != "sum":
            return reduce(np.minimum if self.kind == "min" else np.maximum, moved)
        total = sum(each.astype(np.int64) * weight for each, weight in zip(moved, weights.flat))
        divisor, bias = self.division()
        return rounding.saturate(np.sign(total) * ((np.abs(total) + bias) // divisor), dtype)

    def lower(self, build: Builder, layer: Layer, x: View) -> list[View]:
        image, dtype = build.reshape(x, (*x.shape, 1)[:3]), results(self.dtypes(layer))[0]
        fields: dict[str, Any] = dict(zip(("divisor", "bias"), self.division()))
        fields["border"] = self.border_value if self.border == "constant" else None
        filtered = (build.filter(self.kind, image, w, dtype, **fields) for w in self.windows())
        return [build.reshape(each, x.shape) for each in filtered]


def rectangle(size: tuple[int, ...]) -> Array:
    conventions.check_sides(size, MAX_SIDE)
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

    output_types = ("dtype",)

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


variant(Erode, "DILATE", origin="armrun", kind="max")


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


@operator("DERIVATIVE", origin="armrun")
class Derivative(Scharr):
    def across(self) -> Array:
        return np.array([DIFFERENCE[3]])


@operator("NON_LINEAR_FILTER", origin="armrun")
class NonLinearFilter(MedianFilter):
    """Of the pixels under a mask. Of an even number, the median is the greater middle one."""

    function: str = option("median", choices=("median", "min", "max"))
    mask: tuple[tuple[int, ...], ...] | str = option("box", choices=("box", "cross", "disk"))

    kind = property(lambda self: self.function)

    def windows(self) -> list[Array]:
        side = check_side(self.size, 3, 5)
        down, across = np.abs(np.indices((side, side)) - side // 2)
        if isinstance(self.mask, str):
            return [down * across <= {"box": 4, "cross": 0, "disk": 2}[self.mask]]
        is_square = [len(row) for row in self.mask] == [side] * side and np.any(self.mask)
        require(is_square, f"at size {side} its mask must be {side} rows of {side}, and not all 0")
        return [np.array(self.mask) != 0]

    def lower(self, build: Builder, layer: Layer, x: View) -> list[Any]:
        (mask,), rim = self.windows(), self.size // 2
        if self.function != "median" or mask.all():
            return super().lower(build, layer, x)
        padded = build.pad(x, [(rim, rim), (rim, rim), (0, 0)][: x.rank], self.border_value)
        if self.border == "replicate":
            padded = build.gather(x, np.pad(np.arange(x.shape[0]), rim, "edge"))
            padded = build.gather(padded, np.pad(np.arange(x.shape[1]), rim, "edge"), 1)
        cells = list(compress(shifted(padded, *mask.shape), mask.flat))
        for _ in range((len(cells) + 1) // 2):  # each turn takes out the largest that is left
            largest = cells.pop()
            for at, cell in enumerate(cells):
                cells[at] = apply("minimum", cell, largest)
                largest = apply("maximum", cell, largest)
        return [largest]


def is_peak(padded: Array) -> Array:
    """Of equal neighbours, the last in reading order is the peak."""
    cells = shifted(padded, 3, 3)
    return (cells[4] >= reduce(np.maximum, cells[:4])) & (cells[4] > reduce(np.maximum, cells[5:]))


@operator("NON_MAXIMA_SUPPRESSION", origin="armrun")
class NonMaximaSuppression(ImageOperator):
    """Keeps the peak of each 3x3 window, and makes the rest 0. Outside the image lies 0."""

    def sizes(self, layer: Layer, x: Tensor) -> Shape:
        return check_plane(x, UINT8, INT16, FLOAT32)

    def reference(self, layer: Layer, x: Array) -> Array:
        return np.where(is_peak(np.pad(x, 1)), x, 0)

    def lower(self, build: Builder, layer: Layer, x: View) -> Value:
        cells, larger = shifted(build.pad(x, [(1, 1)] * 2), 3, 3), partial(apply, "maximum")
        return where((x >= reduce(larger, cells[:4])) & (x > reduce(larger, cells[5:])), x, 0)


BLUR = GaussianFilter(size=5)


@operator("GAUSSIAN_PYRAMID", origin="armrun")
class GaussianPyramid(ImageOperator):
    """The image, then every other row and column of each level's blur, counted from the last."""

    levels: int = ranged(4, 1, 16)

    def output_count(self, layer: Layer) -> int:
        self.check_ranges()
        return self.levels

    def sizes(self, layer: Layer, x: Tensor) -> list[Shape]:
        height, width, _ = check_image(x)
        return [(-(-height >> k), -(-width >> k), *x.shape[2:]) for k in range(self.levels)]

    def reference(self, layer: Layer, x: Array) -> list[Array]:
        levels = [x]
        for _ in range(self.levels - 1):
            (blur,) = BLUR.reference(layer, levels[-1])
            levels.append(blur[1 - blur.shape[0] % 2 :: 2, 1 - blur.shape[1] % 2 :: 2])
        return levels

    def lower(self, build: Builder, layer: Layer, x: View) -> list[Any]:
        levels, (weights,) = [build.reshape(x, (*x.shape, 1)[:3])], BLUR.windows()
        fields: dict[str, Any] = {"border": None, "divisor": 256, "row_step": 2}
        for _ in range(self.levels - 1):
            rows = build.filter("sum", levels[-1], weights, UINT8, **fields)
            kept = rows[:, 1 - rows.shape[1] % 2 :: 2]
            levels.append(build.pack_planes([kept[..., c] for c in range(kept.shape[2])]))
        return [level[..., 0] if x.rank == 2 else level for level in levels]


@operator("LAPLACIAN_PYRAMID", origin="armrun")
class LaplacianPyramid(GaussianPyramid):
    """Each level of a Gaussian pyramid less its own blur."""

    output_types = (INT16,)

    def reference(self, layer: Layer, x: Array) -> list[Array]:
        levels = super().reference(layer, x)
        return [level.astype(INT16) - BLUR.reference(layer, level)[0] for level in levels]

    def lower(self, build: Builder, layer: Layer, x: View) -> list[Any]:
        return [each - BLUR.lower(build, layer, each)[0] for each in super().lower(build, layer, x)]
