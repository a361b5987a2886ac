"""Seeded random graphs, as cases. They meet views, flips and fusions that no list foresees."""

import math
from dataclasses import replace

from armrun.tools.validate.cases import const, f32, graph_case, i8, i32, u8


class Grower:
    """Adds layers of one type. Each reads the newest tensor, and maybe an older one."""

    def __init__(self, g, kind):
        self.g, self.kind, self.random = g, kind, g.random
        self.tensors = [
            g.tensor(self.operand(self.number(1, 2), *self.sizes(2, 7), self.channels()))
        ]

    def number(self, low, high):
        return int(self.random.integers(low, high, endpoint=True))

    def sizes(self, count, most):
        return [self.number(1, most) for _ in range(count)]

    def pick(self, *choices):
        return choices[self.number(0, len(choices) - 1)]

    def channels(self):
        return self.pick(1, 3, 4, 8, 17, 32)

    def operand(self, *shape):
        if self.kind is f32:
            return f32(*shape)
        zero = self.number(-40, 40) + 128 * (self.kind is u8)
        return self.kind(*shape, scale=self.random.uniform(0.02, 0.1), zero=zero)

    def layer(self, name, *operands, **options):
        return self.g.layer(name, *operands, out=self.operand(), **options)

    def activation(self):
        return self.pick("none", "none", "relu", "relu6")

    def unary(self, x):
        return self.layer(self.pick("RELU", "RELU6", "LEAKY_RELU", "HARD_SWISH"), x)

    def binary(self, x):
        shape = [self.pick(size, size, 1) for size in x.shape][self.number(0, x.rank) :]
        older = [tensor for tensor in self.tensors if tensor.shape == x.shape]
        other = self.pick(self.operand(*shape), const(self.operand(*shape)), older[0], older[0])
        pair = self.pick((x, other), (other, x))
        return self.layer(self.pick("ADD", "SUB", "MUL"), *pair, activation=self.activation())

    def weighted(self, x):
        size, channels = self.sizes(2, 3), x.shape[3]
        if self.pick(True, False):
            name, shape, fan_in = "DEPTHWISE_CONV_2D", (1, *size, channels), math.prod(size)
        else:
            name, shape = "CONV_2D", (self.channels(), *size, channels)
            fan_in, channels = math.prod(shape[1:]), shape[0]
        reach = fan_in**-0.5
        if self.kind is f32:
            weights, bias = f32(*shape, low=-reach, high=reach), f32(channels)
        else:
            weights = self.kind(*shape, scale=reach / 100, low=-127 * (self.kind is i8))
            bias = i32(channels, scale=x.scale * reach / 100)
        options = {"stride": self.pick((1, 1), (2, 2)), "activation": self.activation()}
        if size[0] <= x.shape[1] and size[1] <= x.shape[2]:
            options["padding"] = self.pick("same", "valid")
        return self.layer(name, x, const(weights), const(bias), **options)

    def pool(self, x):
        name = self.pick("MAX_POOL_2D", "AVERAGE_POOL_2D")
        size = tuple(self.number(1, min(3, size)) for size in x.shape[1:3])
        return self.g.layer(name, x, size=size, padding=self.pick("same", "valid"))

    def reduce(self, x):
        axes = self.pick([1, 2], [self.number(0, 3)])
        return self.g.layer(self.pick("MEAN", "REDUCE_MAX"), x, axes, keep_dims=True)

    def transpose(self, x):
        return self.g.layer("TRANSPOSE", x, self.random.permutation(4).tolist())

    def reshape(self, x):
        return self.g.layer("RESHAPE", x, self.random.permutation(x.shape).tolist())

    def slice(self, x):
        begins = [self.pick(0, self.number(0, size - 1)) for size in x.shape]
        strides = [self.pick(1, 1, 2, -1) for _ in begins]
        return self.g.layer("STRIDED_SLICE", x, begins, begins, strides, end_mask=15)

    def pad(self, x):
        widths = [[self.number(0, 2 * (axis in (1, 2))) for _ in "ab"] for axis in range(4)]
        return self.g.layer("PAD", x, widths)

    def concatenate(self, x):
        axis = self.pick(1, 3, 3)
        sibling = self.g.layer("RELU", x)
        other = self.pick(x, sibling, replace(self.kind(*x.shape), quantization=x.quantization))
        return self.g.layer("CONCATENATION", *self.pick((x, other), (other, x)), axis=axis)

    def gather(self, x):
        axis = self.number(0, 3)
        return self.g.layer("GATHER", x, i32(3, low=0, high=x.shape[axis] - 1), axis=axis)

    def grow(self):
        steps = [self.unary, self.binary, self.weighted] * 3
        steps += [self.pool, self.reduce, self.transpose, self.reshape, self.slice, self.gather]
        steps += [self.pad, self.concatenate] * 2
        for _ in range(self.number(3, 9)):
            self.tensors.append(self.pick(*steps)(self.tensors[-1]))
        return list(dict.fromkeys([self.tensors[-1], self.pick(*self.tensors[1:])]))


def random_cases(count):
    """Single steps add up over layers, so only exact mode holds integers to the reference.

    In the default mode they must still be the same on every ISA and thread count.
    """
    kinds = {"float32": (f32, 1e-4), "int8": (i8, math.inf), "uint8": (u8, math.inf)}
    return [
        graph_case(
            "ADD",
            f"random {name} graph {seed}",
            lambda g, kind=kind: Grower(g, kind).grow(),
            tolerance=tolerance,
        )
        for seed in range(count)
        for name, (kind, tolerance) in kinds.items()
    ]
