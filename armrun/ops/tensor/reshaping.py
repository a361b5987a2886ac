"""Operators that give all of a tensor's elements a new shape or order. Most lower to views."""

import math
from typing import Any

import numpy as np

from armrun.errors import require
from armrun.graph import Array, Layer, Shape, Tensor, broadcast, replaced
from armrun.ir.builder import Builder
from armrun.ir.values import View
from armrun.ops import check
from armrun.ops.base import Operator, integers, operator


class Mover(Operator):
    """Moves stored values of any type, and computes none."""

    keeps_quantization = True
    takes_float16 = True


class Relabel(Mover):
    """Keeps the elements' order."""

    def lower(self, build: Builder, layer: Layer, x: View, *_: Any) -> View:
        return build.reshape(x, layer.output.shape)


@operator("RESHAPE", "ReshapeOptions")
class Reshape(Relabel):
    new_shape: tuple[int, ...] = ()  # counts only if `shape` is not a vector of integers

    def shapes(self, layer: Layer, x: Tensor, shape: Tensor | None) -> Shape:
        if shape is not None and shape.rank == 1 and shape.dtype.kind == "i":
            sizes = integers(shape)
        else:  # old converters wrote a scalar's shape as [0]
            sizes = [] if tuple(self.new_shape) == (0,) and x.size else list(self.new_shape)
        message = f"shape {list(x.shape)} cannot be reshaped to {sizes}"
        if -1 in sizes:
            # Axes of size 0 on both sides say nothing about the missing size.
            given = x.shape if 0 not in sizes else [size for size in x.shape if size]
            known = math.prod(size for size in sizes if size > 0)
            sizes[sizes.index(-1)] = math.prod(given) // known
        require(min(sizes, default=0) >= 0 and math.prod(sizes) == x.size, message)
        return tuple(sizes)

    def reference(self, layer: Layer, x: Array, shape: Array | None = None) -> Array:
        return x.reshape(layer.output.shape)


@operator("SQUEEZE", "SqueezeOptions")
class Squeeze(Relabel):
    squeeze_dims: tuple[int, ...] = ()  # every axis of size 1, if empty

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        ones = {axis for axis, size in enumerate(x.shape) if size == 1}
        gone = {check.axis(axis, x.rank) for axis in self.squeeze_dims} or ones
        require(gone <= ones, f"axes {sorted(gone)} of shape {list(x.shape)} must have size 1")
        return tuple(size for axis, size in enumerate(x.shape) if axis not in gone)

    def reference(self, layer: Layer, x: Array) -> Array:
        return np.squeeze(x, tuple({axis % x.ndim for axis in self.squeeze_dims}) or None)


@operator("EXPAND_DIMS", "ExpandDimsOptions")
class ExpandDims(Relabel):
    def shapes(self, layer: Layer, x: Tensor, axis: Tensor) -> Shape:
        at = check.axis(integers(axis, 1)[0], x.rank + 1)
        return (*x.shape[:at], 1, *x.shape[at:])

    def reference(self, layer: Layer, x: Array, axis: Array) -> Array:
        return np.expand_dims(x, axis.item())


@operator("TRANSPOSE", "TransposeOptions")
class Transpose(Mover):
    def shapes(self, layer: Layer, x: Tensor, permutation: Tensor) -> Shape:
        axes = [check.axis(axis, x.rank) for axis in integers(permutation, x.rank)]
        require(len(set(axes)) == x.rank, f"its permutation {axes} repeats an axis")
        return tuple(x.shape[axis] for axis in axes)

    def reference(self, layer: Layer, x: Array, permutation: Array) -> Array:
        return x.transpose(permutation.ravel())

    def lower(self, build: Builder, layer: Layer, x: View, permutation: View) -> View:
        return x.transpose(integers(layer.input(1)))


@operator("REVERSE_V2", "ReverseV2Options")
class Reverse(Mover):
    def shapes(self, layer: Layer, x: Tensor, axes: Tensor) -> Shape:
        chosen = [check.axis(axis, x.rank) for axis in integers(axes)]
        require(len(set(chosen)) == len(chosen), f"its axes {chosen} repeat one")
        return x.shape

    def reference(self, layer: Layer, x: Array, axes: Array) -> Array:
        return np.flip(x, tuple(axes.ravel()))

    def lower(self, build: Builder, layer: Layer, x: View, axes: View) -> View:
        chosen = {axis % x.rank for axis in integers(layer.input(1))}
        return x[tuple(slice(None, None, -1 if axis in chosen else 1) for axis in range(x.rank))]


@operator("BROADCAST_TO", "BroadcastToOptions")
class BroadcastTo(Mover):
    def shapes(self, layer: Layer, x: Tensor, shape: Tensor) -> Shape:
        sizes = tuple(integers(shape))
        fits = broadcast(x.shape, sizes) == sizes
        require(fits, f"shape {list(x.shape)} does not broadcast to {list(sizes)}")
        return sizes

    def reference(self, layer: Layer, x: Array, shape: Array) -> Array:
        return np.broadcast_to(x, tuple(shape.ravel()))

    def lower(self, build: Builder, layer: Layer, x: View, shape: View) -> View:
        return x.broadcast_to(layer.output.shape)


@operator("TILE", "TileOptions")
class Tile(Mover):
    def shapes(self, layer: Layer, x: Tensor, multiples: Tensor) -> Shape:
        counts = integers(multiples, x.rank)
        require(min(counts, default=0) >= 0, f"its multiples {counts} must not be negative")
        return tuple(size * count for size, count in zip(x.shape, counts))

    def reference(self, layer: Layer, x: Array, multiples: Array) -> Array:
        return np.tile(x, tuple(multiples.ravel()))

    def lower(self, build: Builder, layer: Layer, x: View, multiples: View) -> View:
        walk = []  # before each axis goes one that stands still
        for count, size, stride in zip(integers(layer.input(1)), x.shape, x.strides):
            walk += [pair for pair in ((count, 0), (size, stride)) if pair[0] != 1]
        repeated = x.restride([size for size, _ in walk], [stride for _, stride in walk])
        return build.reshape(repeated, layer.output.shape)


def _divided(size: int, block: int) -> int:
    require(block > 0 and size % block == 0, f"size {size} does not divide into blocks of {block}")
    return size // block


@operator("SPACE_TO_DEPTH", "SpaceToDepthOptions")
class SpaceToDepth(Mover):
    block_size: int = 2

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        (batch, height, width, channels), block = check.rank(x, 4), self.block_size
        return batch, _divided(height, block), _divided(width, block), channels * block * block

    def reference(self, layer: Layer, x: Array) -> Array:
        block = self.block_size
        cells = [x[:, row::block, column::block] for row, column in np.ndindex(block, block)]
        return np.concatenate(cells, -1)

    def lower(self, build: Builder, layer: Layer, x: View) -> View:
        (batch, height, width, _), block = layer.output.shape, self.block_size
        cells = build.reshape(x, (batch, height, block, width, block, x.shape[3]))
        return build.reshape(cells.moveaxis(2, 3), layer.output.shape)


@operator("DEPTH_TO_SPACE", "DepthToSpaceOptions")
class DepthToSpace(Mover):
    block_size: int = 2

    def shapes(self, layer: Layer, x: Tensor) -> Shape:
        (batch, height, width, channels), block = check.rank(x, 4), self.block_size
        return batch, height * block, width * block, _divided(_divided(channels, block), block)

    def reference(self, layer: Layer, x: Array) -> Array:
        result, block = np.empty(layer.output.shape, x.dtype), self.block_size
        for (row, column), cell in zip(np.ndindex(block, block), np.split(x, block * block, -1)):
            result[:, row::block, column::block] = cell
        return result

    def lower(self, build: Builder, layer: Layer, x: View) -> View:
        block = self.block_size
        cells = build.reshape(x, (*x.shape[:3], block, block, layer.output.shape[3]))
        return build.reshape(cells.moveaxis(2, 3), layer.output.shape)


def margins(tensor: Tensor, count: int) -> list[tuple[int, int]]:
    """The (before, after) pair of each of `count` axes."""
    flat = integers(tensor, 2 * count, (*check.INDEX_TYPES, np.int8))
    require(min(flat, default=0) >= 0, f"tensor {tensor.name!r} must not be negative")
    return list(zip(flat[::2], flat[1::2]))


def _blocks(layer: Layer) -> tuple[list[int], list[tuple[int, int]]]:
    """The block's size and the margins on each spatial axis. Those follow the batch."""
    blocks = integers(layer.input(1))
    require(0 < len(blocks) < layer.input().rank, "its block_shape does not match its input")
    require(min(blocks) > 0, f"its block_shape {blocks} must be positive")
    return blocks, margins(layer.input(2), len(blocks))


def _phases(blocks: list[int]) -> list[tuple[slice, ...]]:
    """For each place in a block, what picks it out of every block."""
    every = slice(None)
    return [(every, *map(slice, at, [None] * len(at), blocks)) for at in np.ndindex(*blocks)]


@operator("SPACE_TO_BATCH_ND", "SpaceToBatchNDOptions")
class SpaceToBatch(Mover):
    def shapes(self, layer: Layer, x: Tensor, block_shape: Tensor, paddings: Tensor) -> Shape:
        blocks, pairs = _blocks(layer)
        sizes = [_divided(sum(pair, n), b) for n, pair, b in zip(x.shape[1:], pairs, blocks)]
        return x.shape[0] * math.prod(blocks), *sizes, *x.shape[len(blocks) + 1 :]

    def reference(self, layer: Layer, x: Array, block_shape: Array, paddings: Array) -> Array:
        blocks, pairs = _blocks(layer)
        widths = [(0, 0), *pairs] + [(0, 0)] * (x.ndim - len(pairs) - 1)
        padded = np.pad(x, widths, constant_values=layer.output.zero_point)
        return np.concatenate([padded[phase] for phase in _phases(blocks)])

    def lower(self, build: Builder, layer: Layer, x: View, *_: View) -> View:
        (blocks, pairs), output = _blocks(layer), layer.output
        x = build.pad(x, ([(0, 0), *pairs] + [(0, 0)] * x.rank)[: x.rank], output.zero_point)
        for done, block in enumerate(blocks):  # each axis gives up its phase, to the front
            axis = 2 * done + 1
            x = build.reshape(x, replaced(x.shape, axis, x.shape[axis] // block, block))
            x = x.moveaxis(axis + 1, done)
        return build.reshape(x, output.shape)


@operator("BATCH_TO_SPACE_ND", "BatchToSpaceNDOptions")
class BatchToSpace(Mover):
    def shapes(self, layer: Layer, x: Tensor, block_shape: Tensor, crops: Tensor) -> Shape:
        blocks, pairs = _blocks(layer)
        sizes = [n * block - sum(pair) for n, pair, block in zip(x.shape[1:], pairs, blocks)]
        require(min(sizes) >= 0, "its crops are larger than its result")
        return _divided(x.shape[0], math.prod(blocks)), *sizes, *x.shape[len(blocks) + 1 :]

    def _uncropped(self, layer: Layer) -> tuple[list[int], tuple[slice, ...]]:
        """The result's shape before the crops, and what they keep of it."""
        shape, kept = list(layer.output.shape), [slice(None)]
        for axis, (before, after) in enumerate(_blocks(layer)[1], 1):
            kept.append(slice(before, before + shape[axis]))
            shape[axis] += before + after
        return shape, tuple(kept)

    def reference(self, layer: Layer, x: Array, block_shape: Array, crops: Array) -> Array:
        shape, kept = self._uncropped(layer)
        result, phases = np.empty(shape, x.dtype), _phases(block_shape.ravel().tolist())
        for phase, part in zip(phases, np.split(x, len(phases))):
            result[phase] = part
        return result[kept]

    def lower(self, build: Builder, layer: Layer, x: View, *_: View) -> View:
        (shape, kept), blocks = self._uncropped(layer), _blocks(layer)[0]
        x = build.reshape(x, (*blocks, shape[0], *x.shape[1:]))
        for done in range(len(blocks)):  # each phase goes behind its axis
            x = x.moveaxis(0, len(blocks) + 1 + done)
        return build.reshape(x, shape)[kept]
