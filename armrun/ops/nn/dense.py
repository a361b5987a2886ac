"""Matrix products."""

import math

import numpy as np

from armrun import limits
from armrun.errors import Unsupported, require
from armrun.graph import Array, Layer, Shape, Tensor, broadcast
from armrun.ir.builder import Builder
from armrun.ir.values import FLOAT32, INT8, UINT8, Value, View, constant
from armrun.ops import check
from armrun.ops.base import Operator, Parameter, activation_option, operator, option
from armrun.ops.nn.convolution import Filter, count_of, filter_parameters
from armrun.ops.nn.products import Bias, Weighting, bias_type_option

BLOCK_STEP = 16  # `BlockDense` takes blocks of any multiple of this


def lower_product(build: Builder, weighting: Weighting, x: View, weights: View, bias: Bias) -> View:
    """[batch, rows, depth] by [batch or 1, units, depth], as the output's type."""
    result = weighting.lower(build, x[:, :, None], weights[:, :, None, None], bias)
    return build.reshape(build.store(result, weighting.output.dtype), weighting.output.shape)


@operator("FULLY_CONNECTED", "FullyConnectedOptions")
class FullyConnected(Filter):
    """Weights are [units, depth]. The input is read as rows of `depth` values."""

    activation: str = activation_option()
    keep_num_dims: bool = False
    asymmetric_quantize_inputs: bool = False
    weights_format: str = option("default", "WeightsFormat", choices=("default", "shuffled"))
    bias_type: str = bias_type_option()

    takes_blocks = True

    def parameters(self, x: Tensor, *, units: int) -> dict[str, Parameter]:
        flat = x.rank > 1 and not self.keep_num_dims
        depth = math.prod(x.shape[1:] if flat else x.shape[-1:])
        return filter_parameters((count_of(units, "units"), depth), 0)

    def weighting(self, layer: Layer) -> Weighting:
        weighting = super().weighting(layer)
        # LiteRT's kernel for blocks does not read the option.
        weighting.symmetric = not (self.asymmetric_quantize_inputs or layer.input(1).block_size)
        weighting.in_double = True
        return weighting

    def shapes(self, layer: Layer, x: Tensor, weights: Tensor, bias: Tensor | None) -> Shape:
        require(self.weights_format == "default", "shuffled weights are not supported")
        units, depth = check.rank(weights, 2)
        require(x.dtype == FLOAT32 or not weights.block_size, "block scales need a float input")
        self.weighting(layer).check(units)
        fits = x.shape[-1:] == (depth,) if self.keep_num_dims else x.size % depth == 0
        require(fits, f"its input {x} does not have rows of {depth} values, as its weights do")
        return (*x.shape[:-1], units) if self.keep_num_dims else (x.size // depth, units)

    def multiply_adds(self, layer: Layer) -> int:
        return layer.output.size * layer.input(1).shape[1]

    def reference(self, layer: Layer, x: Array, weights: Array, bias: Array | None = None) -> Array:
        rows = x.reshape(-1, weights.shape[1])

        def products(rows: Array, weights: Array) -> Array:
            if (scales := layer.input(1).block_scales) is not None:
                weights = weights * scales.repeat(layer.input(1).block_size, 1)
            return rows @ weights.T

        result = self.weighting(layer).reference(products, rows, weights, bias)
        return result.reshape(layer.output.shape)

    def packed_bits(self, layer: Layer) -> int:
        """Not 0 for weights that `BlockDense` takes as they are."""
        weights = layer.input(1)
        is_narrow = weights.sub_byte in ("int4", "int2") and layer.input().dtype == FLOAT32
        fits = weights.is_constant and (weights.block_size or weights.shape[1]) % BLOCK_STEP == 0
        return max(weights.bits, 4) if fits and (weights.block_size or is_narrow) else 0

    def lower(self, build: Builder, layer: Layer, x: View, weights: View, bias: Bias) -> Value:
        (units, depth), weighting = layer.input(1).shape, self.weighting(layer)
        rows, bits = build.reshape(x, (x.size // depth, depth)), self.packed_bits(layer)
        if bits:
            weights = weights.on(weights.buffer, INT8 if bits == 8 else UINT8)
        elif block := weighting.weights.block_size:  # zeros make each block as long as it must be
            if weights.data is None:
                raise Unsupported("its blocks must be constant")
            widths = [(0, 0), (0, 0), (0, -block % BLOCK_STEP)]
            weights = constant(np.pad(weights.data.reshape(units, -1, block), widths))
            rows = build.pad(build.reshape(rows, (rows.shape[0], depth // block, block)), widths)
            rows = build.reshape(rows, (rows.shape[0], weights.size // units))
        else:
            return lower_product(build, weighting, rows[None], weights[None], bias)
        weights = build.reshape(weights, (units, weights.size // units))
        bias = bias and build.reshape(bias, (units,))
        result = weighting.lower_blocks(build, rows, weights, bias)
        return build.reshape(result, layer.output.shape)


@operator("BATCH_MATMUL", "BatchMatMulOptions")
class BatchMatmul(Operator):
    """Products of the last two axes, each transposed first if asked. The other axes broadcast."""

    adj_x: bool = False
    adj_y: bool = False
    asymmetric_quantize_inputs: bool = False

    def weighting(self, layer: Layer) -> Weighting:
        symmetric = not self.asymmetric_quantize_inputs
        return Weighting(layer.input(0), layer.input(1), None, layer.output, symmetric=symmetric)

    def shapes(self, layer: Layer, x: Tensor, y: Tensor) -> Shape:
        require(min(x.rank, y.rank) >= 2, f"its inputs {x} and {y} must have rank 2 or more")
        rows, depth = x.shape[-2:][:: -1 if self.adj_x else 1]
        matching, columns = y.shape[-2:][:: -1 if self.adj_y else 1]
        require(depth == matching, f"the inner sizes of {x} and {y} differ")
        self.weighting(layer).check(columns)
        return (*broadcast(x.shape[:-2], y.shape[:-2]), rows, columns)

    def multiply_adds(self, layer: Layer) -> int:
        return layer.output.size * layer.input().shape[-2 if self.adj_x else -1]

    def reference(self, layer: Layer, x: Array, y: Array) -> Array:
        x = x.swapaxes(-1, -2) if self.adj_x else x
        y = y.swapaxes(-1, -2) if self.adj_y else y
        is_hybrid = self.weighting(layer).is_hybrid  # then each row of the output needs its scale
        shape = (*layer.output.shape[:-1], x.shape[-1]) if is_hybrid else x.shape
        limits.check_shape(shape, x.itemsize)

        def products(rows: Array, y: Array) -> Array:
            return (rows.reshape(shape) @ y).reshape(-1, y.shape[-1])

        rows = np.broadcast_to(x, shape).reshape(-1, shape[-1])
        return self.weighting(layer).reference(products, rows, y, None).reshape(layer.output.shape)

    def lower(self, build: Builder, layer: Layer, x: View, y: View) -> Value:
        x = x.moveaxis(-1, -2) if self.adj_x else x
        y = y if self.adj_y else y.moveaxis(-1, -2)
        shape, last = layer.output.shape, layer.output.rank - 2
        x, y = (each[(None,) * (len(shape) - each.rank)] for each in (x, y))
        # An axis that only one operand has adds to its rows, so that the other is not repeated.
        left = [axis for axis in range(last) if y.shape[axis] == 1]
        right = [axis for axis in range(last) if x.shape[axis] == 1 != y.shape[axis]]
        both = [axis for axis in range(last) if axis not in left + right]

        def matrices(operand: View) -> View:
            ordered = operand.transpose([*both, *left, *right, last, last + 1])
            sizes = ordered.shape[: len(both)], ordered.shape[len(both) : -1], ordered.shape[-1:]
            return build.reshape(ordered, [*map(math.prod, sizes)])

        result = lower_product(build, self.weighting(layer), matrices(x), matrices(y), None)
        order = [*both, *left, last, *right, last + 1]
        result = build.reshape(result, [shape[axis] for axis in order])
        return result.transpose([order.index(axis) for axis in range(len(shape))])
