"""Fusion and the memory plan, on steps made by hand and run by a small NumPy interpreter."""

import numpy as np
import pytest

from armrun.compiler.fusion import optimise
from armrun.compiler.inlining import MAX_INSTRUCTIONS, MAX_VIEWS
from armrun.compiler.memory import check_extents, plan
from armrun.errors import Error
from armrun.graph import Layer
from armrun.ir import primitives as p
from armrun.ir.builder import Builder
from armrun.ir.values import Expression, Scalar, View, apply, constant

INSTRUCTIONS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "and": np.bitwise_and,
    "xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "clamp": np.clip,
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
}


class Machine:
    """Runs steps in a planned arena, so that a wrong plan gives wrong results too."""

    def __init__(self, steps, external, in_place):
        check_extents(steps)
        placed, self.turn = plan(steps, external, in_place=in_place), 0
        arena = np.full(placed.size_bytes, 0x55, np.uint8)
        self.memory = {b: arena[at : at + b.size_bytes] for b, at in placed.offsets.items()}
        self.memory |= {b: np.zeros(b.size_bytes, np.uint8) for b in external}

    def array(self, view):
        item, memory = view.dtype.itemsize, self.memory.get(view.buffer, view.buffer.data)
        offset = (view.offset + self.turn * view.walk) * item
        return np.ndarray(view.shape, view.dtype, memory, offset, [s * item for s in view.strides])

    def evaluate(self, x):
        if isinstance(x, View):
            return self.array(x).astype(x.lane)
        if isinstance(x, Scalar):
            return np.array(x.value, x.dtype)
        return INSTRUCTIONS[x.name](*map(self.evaluate, x.operands))

    def conv(self, step):
        x = self.evaluate(step.input) @ self.evaluate(step.weights)[0, :, 0, 0].T
        x = x if step.bias is None else x + step.bias
        if stage := step.requantization:
            x = np.clip(np.rint(x * stage.scales) + stage.zero_point, stage.low, stage.high)
            x = x.astype(step.output.dtype)
            if step.mix:
                x = self.evaluate(step.mix.expression(constant(x), step.residual)).astype(x.dtype)
            return x if step.table is None else step.table[x.view(np.uint8)]
        x = np.clip(x, step.low, step.high) + (self.array(step.residual) if step.residual else 0)
        if step.activation:
            x = INSTRUCTIONS[step.activation](x, *([step.slopes] * (step.slopes is not None)))
        return np.clip(x, *step.last_clamp)

    def result(self, step):
        if isinstance(step, p.Conv):
            return self.conv(step)
        if isinstance(step, p.Reduce):
            return self.array(step.input).sum(1).reshape(step.output.shape) * step.scale
        if isinstance(step, p.Softmax):
            x = np.exp(step.beta * self.array(step.input).astype(float))
            return (x / x.sum(1, keepdims=True)).reshape(step.output.shape)
        if isinstance(step, p.Blend):
            return self.evaluate(step.mix.expression(step.a, step.b))
        if isinstance(step, p.Lookup):
            return step.table[self.array(step.input).view(np.uint8)].reshape(step.output.shape)
        return self.evaluate(step.value) if isinstance(step, p.Map) else self.array(step.input)

    def run(self, steps):
        at = 0
        while at < len(steps):
            step, at = steps[at], at + 1
            if isinstance(step, p.Repeat):
                self.turn = (self.turn + 1) % step.count
                at = steps.index(step.target) if self.turn else at
            elif not isinstance(step, p.Label):
                self.array(step.output)[...] = self.result(step).astype(step.output.dtype)


def compiled(function, dtype="float32", shape=(1, 3, 4, 5), fuse=True, byte="int8"):
    build = Builder(byte=np.dtype(byte), fuse=fuse)
    x = build.empty(shape, dtype)
    y = build.store(function(build, x))
    y = build.assign(build.empty(y.shape, y.dtype), y)
    return optimise(build.steps, [x.buffer], [y.buffer], fuse), x, y


def fused(function, *arguments, **options):
    """The fused steps, after checking that they give what the plain ones do."""
    results = []
    for fuse in (False, True):
        steps, x, y = compiled(function, *arguments, fuse=fuse, **options)
        machine = Machine(steps, [x.buffer, y.buffer], in_place=not fuse)
        machine.array(x)[...] = (np.random.default_rng(0).normal(size=x.shape) * 50).astype(int)
        machine.run(steps)
        results.append(machine.array(y))
    np.testing.assert_allclose(*results, rtol=1e-4 * (y.dtype.kind == "f"), atol=1e-3)
    return steps


def kinds(steps):
    return " ".join(type(step).__name__ for step in steps)


def conv(build, x):
    weights = np.random.default_rng(1).integers(-9, 9, (5, 1, 1, x.shape[3]))
    if x.dtype == "float32":
        weights = constant(weights / 100, "float32")
        return build.conv(x, weights, p.Geometry(), x.shape[1:3], x.dtype)
    stage = p.Requantization(np.full(5, 0.05, "float32"), 3, -128, 127)
    weights = constant(weights, "int8")
    return build.conv(x, weights, p.Geometry(), x.shape[1:3], x.dtype, requantization=stage)


def chain(*functions):
    """A convolution and then one stored step for each function of its result and its input."""

    def network(build, x):
        y = conv(build, x)
        for function in functions:
            y = build.store(function(y, x))
        return y

    return network


def spelled_hard_swish(build, x):
    y = conv(build, x)
    return build.store(y * build.store(build.store(y + 3).clamp(0, 6))) * (1 / 6)


CHANNELS = np.arange(1, 6, dtype="float32")
TABLE = np.random.default_rng(2).permutation(256).astype("int8")
MIX = p.Mix("add", 3, 5, 7, -128, 127, shift=3)
SCALE, SHIFT = (lambda y, x: y * CHANNELS), (lambda y, x: y - CHANNELS)
RELU, RESIDUAL = (lambda y, x: y.clamp(0, 60)), (lambda y, x: x + y)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (chain(SHIFT, SCALE, RELU, RESIDUAL, RELU), "Conv"),
        (chain(RESIDUAL, lambda y, x: apply("prelu", y, CHANNELS), RELU), "Conv"),
        (chain(RELU, SCALE), "Conv Map"),
        (chain(RESIDUAL, RELU, RESIDUAL), "Conv Map"),
        (chain(lambda y, x: CHANNELS - y), "Conv Map"),
        (chain(lambda y, x: y + y), "Conv Map"),
        (chain(lambda y, x: y * CHANNELS[:4, None]), "Conv Map"),
        (spelled_hard_swish, "Conv"),
        (lambda b, x: b.softmax(x * 0.05, 0.5), "Softmax"),
        (lambda b, x: b.softmax(x * -0.05), "Map Softmax"),
        (lambda b, x: b.reduce("sum", x, (1, 2)) * 0.25, "Reduce"),
        (lambda b, x: b.concatenate([conv(b, x), b.store(x * 2), conv(b, x)], 3), "Conv Conv Map"),
        (lambda b, x: b.pad(conv(b, x), [(0, 0)] * 3 + [(0, 3)]), "Conv Copy"),
        (lambda b, x: b.pad(conv(b, x), [(0, 0), (0, 0), (1, 0), (0, 0)]), "Conv Copy Copy"),
        (lambda b, x: conv(b, b.dense(b.dense(x.moveaxis(3, 1)).moveaxis(1, 3))), "Conv"),
        (lambda b, x: b.reshape(x + CHANNELS, (6, 10)) * 2, "Map"),
        (lambda b, x: b.store(x[:, :1] * 2) + x, "Map Map"),
    ],
)
def test_float_fusion(function, expected):
    assert kinds(fused(function)) == expected


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda b, x: b.lookup(b.blend(MIX, conv(b, x), x), TABLE), "Conv"),
        (lambda b, x: b.blend(MIX, x, conv(b, x)), "Conv"),
        (lambda b, x: b.blend(MIX, b.lookup(conv(b, x), TABLE), x), "Conv Blend"),
        (lambda b, x: b.lookup(b.lookup(x, TABLE), TABLE), "Lookup"),
        (lambda b, x: conv(b, b.lookup(x, np.arange(-128, 128, dtype="int8"))), "Conv"),
        (lambda b, x: b.store(b.store(x * 7, "int8") >> 1, "int8"), "Map"),
    ],
)
def test_byte_fusion(function, expected):
    assert kinds(fused(function, "int8")) == expected


def test_flips_fold_into_their_neighbours():
    def network(build, x):
        return conv(build, conv(build, build.store(x * 3, "int8")))

    assert kinds(fused(network, "int8", byte="uint8")) == "Map Conv Conv"


def test_a_read_does_not_move_past_a_write():
    def network(build, x):
        state, ys = build.copy(x[0, 0], mutable=True), build.empty(x.shape[1:], x.dtype)
        with build.repeat(3) as turn:
            before = build.store(state * 2)
            build.assign(state, build.store(state + turn(x[0])))
            build.assign(turn(ys), build.store(before + build.store(state * 3)))
        return ys

    assert kinds(fused(network)) == "Copy Label Map Map Copy Map Repeat Copy"


def test_only_a_copy_that_never_changes_leaves_its_loop():
    def network(build, x):
        state = build.copy(x[0, 0], mutable=True)
        with build.repeat(3) as turn:
            fixed, moving = build.dense(x[0, 0, ::-1]), build.dense(turn(x[0])[::-1])
            build.assign(state, build.dense(state[::-1]) * 0.5 + fixed - moving)
        return state

    assert kinds(fused(network)) == "Copy Copy Label Copy Map Repeat Copy"


def test_a_write_does_not_move_before_one_that_it_covers():
    def network(build, x):
        part = conv(build, x)
        whole = build.assign(build.empty((2, *x.shape[1:]), x.dtype), 1)
        build.assign(whole[1:], part)
        return whole

    assert kinds(fused(network)) == "Conv Copy Copy"


def random_step(build, values, random):
    x, other = (values[-int(i) % len(values)] for i in random.geometric(0.6, 2))
    axis = int(random.integers(x.rank))
    return random.choice(
        [
            lambda: build.dense(x.transpose(random.permutation(x.rank))),
            lambda: build.reshape(x, random.permutation(x.shape).tolist()),
            lambda: build.copy(x[(slice(None),) * axis + (slice(None, None, -2),)]),
            lambda: build.concatenate([x, other if other.shape == x.shape else x], axis),
            lambda: build.pad(x, random.integers(0, 2, (x.rank, 2)), 9),
            lambda: build.store(x * (other if other.shape == x.shape else 3), x.dtype),
            lambda: build.store(build.store(x + np.arange(x.shape[-1]), "uint8") >> 1, x.dtype),
            lambda: build.lookup(x, TABLE),
        ]
    )()


@pytest.mark.parametrize("byte", ["int8", "uint8"])
def test_random_networks_keep_their_bytes(byte):
    for seed in range(150):

        def network(build, x, seed=seed):
            values, random = [x], np.random.default_rng(seed)
            for _ in range(8):
                values.append(random_step(build, values, random))
            return values[-1]

        fused(network, "int8", (2, 3, 4), byte=byte)


def test_maps_stay_within_their_limits():
    def network(build, x):
        y = x
        for i in range(100):
            y = build.store(y + (CHANNELS * i if i < 30 else i))
        return y

    for step in fused(network):
        nodes = [type(node) for node in step.value.nodes()]
        assert nodes.count(View) <= MAX_VIEWS and nodes.count(Expression) <= MAX_INSTRUCTIONS


def test_a_fused_step_names_its_layers():
    layers = [Layer(name, None, [], []) for name in "abc"]

    def network(build, x):
        for layer, function in zip(layers, (conv, lambda b, y: y + 1, lambda b, y: y.clamp(0, 1))):
            build.layer = layer
            x = build.store(function(build, x))
        build.layer = None
        return x

    (step,) = fused(network)
    assert [layer.name for layer in [step.layer, *step.merged]] == ["a", "b", "c"]


def test_an_input_is_measured_once_unless_it_may_change_or_be_skipped():
    build = Builder()
    x, state = (build.empty((2, 3), "float32", mutable) for mutable in (False, True))
    with build.branch():
        skipped = build.dynamic_quantize(x, True)
    first = build.dynamic_quantize(x, True)
    assert first != skipped and build.dynamic_quantize(
        x[:], True
    ) == first != build.dynamic_quantize(x, False)
    assert build.dynamic_quantize(state, True) != build.dynamic_quantize(state, True)


def test_unused_steps_go_without_fusion():
    steps, _, _ = compiled(lambda b, x: [conv(b, x), x][1], fuse=False)
    assert kinds(steps) == "Copy"


def test_a_chain_needs_two_buffers_or_one():
    steps, x, y = compiled(chain(*[RELU] * 50), shape=(1, 4, 4, 5), fuse=False)
    assert plan(steps, [x.buffer, y.buffer]).size_bytes == 2 * 320
    assert plan(steps, [x.buffer, y.buffer], in_place=True).size_bytes == 320


def test_held_space_goes_only_to_buffers_of_its_size():
    def network(build, x):
        wide = build.store(x * 2)
        narrow = build.store(wide[:2] + 1)
        return build.store(build.store(narrow + 2) + 3)

    steps, x, y = compiled(network, shape=(4, 16), fuse=False)
    assert plan(steps, [x.buffer, y.buffer]).size_bytes == 256 + 128
    assert plan(steps, [x.buffer, y.buffer], held_bytes=256).size_bytes == 256 + 2 * 128


def test_a_transposed_input_is_not_overwritten():
    def network(build, x):
        y = build.store(x * 2)
        return build.store(y + y.transpose((1, 0)))

    steps, x, y = compiled(network, shape=(4, 4), fuse=False)
    assert plan(steps, [x.buffer, y.buffer], in_place=True).size_bytes == 2 * 64


def test_too_much_memory_is_refused():
    build = Builder()
    parts = [build.assign(build.empty([2**30], "int8"), 0) for _ in range(17)]
    build.store(sum(part[:1] for part in parts))
    with pytest.raises(Error, match="past the limit of 16 GiB"):
        plan(build.steps, [])


@pytest.mark.parametrize(("count", "skip"), [(4, 0), (3, -1), (3, 1)])
def test_a_view_outside_its_buffer_is_refused(count, skip):
    build = Builder()
    x = build.empty((3, 2), "float32")
    with build.repeat(count) as turn:
        build.copy(turn(x.restride(x.shape, x.strides, skip)))
    with pytest.raises(Error, match="outside a tensor"):
        check_extents(build.steps)
