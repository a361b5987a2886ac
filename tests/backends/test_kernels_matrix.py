"""Convolutions of seeded random geometry on every ISA, and the contract that windows keep."""

import os
from itertools import pairwise

import numpy as np
import pytest

import armrun
from armrun.backends import ISAS
from armrun.backends.base import Options
from armrun.backends.cpu import peak, schedule, target
from armrun.backends.cpu.target import isas
from armrun.backends.topology import Topology
from armrun.tools.validate.cases import all_cases, const, f32, graph_case, i8, i16, i32, i64, u8

TESTED_ISAS = [os.environ["ARMRUN_ISA"]] if os.environ.get("ARMRUN_ISA") else isas()
SEEDS = int(os.environ.get("ARMRUN_SEEDS", 24))


def weighted_layer(g, random, kind, name, x, outputs, **options):
    """One convolution whose results spread over the output's range."""
    kernel = options.pop("kernel")
    depthwise = name == "DEPTHWISE_CONV_2D"
    depth = x.shape[3] // options.pop("groups", 1)
    shape = (1, *kernel, outputs) if depthwise else (outputs, *kernel, depth)
    if kind == "float32":
        return g.layer(name, x, const(f32(*shape)), const(f32(outputs)), **options)
    scale = 0.01 / np.sqrt(np.prod(kernel) * (1 if depthwise else depth))
    if kind == "int16":
        weights = const(i8(*shape, scale=scale, low=-127))
        return g.layer(name, x, weights, const(i64(outputs)), out=i16(), **options)
    if kind == "int8":
        scales = scale * random.uniform(0.5, 1.5, outputs)
        weights = i8(*shape, scale=scales, axis=3 * depthwise, low=random.choice([-127, -128]))
        out = i8(zero=random.choice([-128, -128, 0, 7]))
    else:
        weights = u8(*shape, scale=scale, zero=random.choice([0, 101, 128, 170, 255]))
        out = u8(zero=random.choice([0, 0, 128, 77]))
    return g.layer(name, x, const(weights), const(i32(outputs)), out=out, **options)


def image(random, kind, *shape):
    if kind in ("float32", "int16"):
        return f32(*shape) if kind == "float32" else i16(*shape)
    return i8(*shape, zero=random.integers(-128, 128)) if kind == "int8" else u8(*shape, zero=9)


def random_layer(name, kind, seed):
    def draw(g):
        random = np.random.default_rng(seed)

        def pick(*choices):
            return choices[random.integers(len(choices))]

        channels, groups = pick(1, 3, 4, 8, 16, 17, 24, 32, 48, 70), 1
        outputs = channels * pick(1, 1, 1, 2)
        if name == "CONV_2D":
            groups = pick(1, 1, 1, 2) if channels % 2 == 0 else 1
            outputs = groups * pick(1, 5, 16, 24, 33, 48, 64, 83)
        kernel = pick((1, 1), (3, 3), (3, 3), (3, 3), (5, 5), (2, 4), (1, 3), (7, 1))
        stride = pick((1, 1), (1, 1), (2, 2), (1, 2), (3, 1))
        dilation = pick((1, 1), (1, 1), (1, 1), (2, 2), (1, 3))
        padding = pick("same", "same", "valid")
        least = [(k - 1) * d + 1 if padding == "valid" else 1 for k, d in zip(kernel, dilation)]
        size = [n + int(random.integers(12)) for n in least]
        x = g.tensor(image(random, kind, pick(1, 1, 2), *size, channels))
        options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}
        activation = pick("none", "none", "relu6")
        return weighted_layer(
            g, random, kind, name, x, outputs, kernel=kernel, activation=activation, **options
        )

    return graph_case(name, f"{kind} {seed}", draw, tolerance=2e-4 if kind == "float32" else None)


def run(case, **options):
    return armrun.Network(case.model(), **{"backend": "neon", **options}).run(*case.inputs())


def check_on_every_isa(case):
    expected = run(case, backend="ref")
    for exact in (False, True) if expected[0].dtype != np.float32 else (False,):
        results = [run(case, isa=isa, exact=exact, threads=1) for isa in TESTED_ISAS]
        for isa, outputs in zip(TESTED_ISAS, results):
            assert case.mismatch(outputs, expected, exact) is None, (case.name, isa, exact)
            assert outputs[0].dtype == np.float32 or np.array_equal(outputs[0], results[0][0])


@pytest.mark.parametrize("kind", ["float32", "int8", "uint8", "int16"])
@pytest.mark.parametrize("name", ["CONV_2D", "DEPTHWISE_CONV_2D"])
def test_random_geometry(name, kind):
    for seed in range(SEEDS):
        check_on_every_isa(random_layer(name, kind, seed))


def fixed_layer(kind, shape, outputs, kernel, name="CONV_2D", **options):
    def draw(g):
        random = np.random.default_rng(0)
        x = g.tensor(image(random, kind, *shape))
        return weighted_layer(g, random, kind, name, x, outputs, kernel=kernel, **options)

    return graph_case(name, f"{kind} {shape}", draw, tolerance=2e-4 if kind == "float32" else None)


@pytest.mark.parametrize("kind", ["float32", "int8", "uint8"])
def test_rows_longer_than_a_chunk(kind):
    check_on_every_isa(fixed_layer(kind, (1, 2, 4100, 3), 5, (2, 3), padding="same"))
    check_on_every_isa(fixed_layer(kind, (2, 45, 47, 4), 4, (1, 1)))


@pytest.mark.parametrize("kind", ["float32", "int8", "uint8"])
def test_one_pixel_with_many_blocks(kind):
    for outputs in (32, 128, 203, 300):
        check_on_every_isa(fixed_layer(kind, (1, 1, 1, 37), outputs, (1, 1)))


@pytest.mark.parametrize("shape", [(1, 16, 16, 64), (2, 13, 22, 48)])
def test_winograd_is_used_and_can_be_turned_off(shape):
    case = fixed_layer("float32", shape, 70, (3, 3), padding="same", activation="relu")
    check_on_every_isa(case)
    for allowed in (True, False):
        network = armrun.Network(case.model(), "neon", winograd=allowed)
        kernels = [event.step.kernel for event in network.profile(*case.inputs())[1]]
        assert any("winograd" in kernel for kernel in kernels) == allowed


def test_sums_at_the_ends_of_the_bytes():
    """Two products of -128 and -128 overflow 16 bits, and large scales overflow int32."""

    def draw(g, scale):
        x = i8(1, 2, 2, 8, low=-128, high=-128, scale=scale)
        weights = const(i8(4, 1, 1, 8, low=-128, high=-128, scale=1.0))
        return g.layer("CONV_2D", x, weights, const(i32(4, low=0, high=0)), out=i8(scale=2048.0))

    for scale, expected in ((1.0, 64), (2048.0 * 2**16, 127)):
        case = graph_case("CONV_2D", "ends", lambda g, scale=scale: draw(g, scale))
        for isa in TESTED_ISAS:
            assert np.all(run(case, isa=isa)[0] == expected)


@pytest.mark.parametrize("zero", [-128, 3])
def test_dead_channels_keep_their_constants(zero):
    """A huge bias with a tiny scale, a huge scale that always saturates, and a live channel."""
    weights = np.zeros((4, 1, 1, 8))
    weights[1], weights[2], weights[3] = -127, 127, np.arange(8)

    def draw(g):
        filters = i8(scale=[1e-7, 0.5, 0.5, 0.01], values=weights)
        bias = i32(values=[100_000_000, -500, 500, 7])
        x = i8(1, 5, 5, 8, zero=-128)
        return g.layer("CONV_2D", x, const(filters), const(bias), out=i8(zero=zero))

    case = graph_case("CONV_2D", "dead", draw)
    check_on_every_isa(case)
    assert np.all(run(case)[0][..., :3] == [zero + 10, -128, 127])


def test_any_split_of_a_window_gives_the_bytes_of_the_whole(monkeypatch):
    random = np.random.default_rng(0)

    def random_cuts(size):
        inner = random.choice(np.arange(1, size), min(size - 1, 3), replace=False) if size else []
        edges = [0, *sorted(map(int, inner)), size]
        return list(pairwise(edges))

    def random_windows(launch, threads):
        parts = [(*r, *b) for r in random_cuts(launch.rows) for b in random_cuts(launch.blocks)]
        return [parts[i] for i in random.permutation(len(parts))]

    kinds = ("float32", "int8", "uint8")
    cases = [
        random_layer(name, kind, seed)
        for name in ("CONV_2D", "DEPTHWISE_CONV_2D")
        for kind in kinds
        for seed in range(4)
    ]
    cases += [fixed_layer("float32", (2, 13, 22, 48), 70, (3, 3), padding="same")]
    cases += {case.operator: case for case in all_cases()}.values()
    for case in cases:
        whole = run(case, threads=1)
        with monkeypatch.context() as patch:
            patch.setattr(schedule, "windows", random_windows)
            split = run(case, threads=2)
        assert [a.tobytes() for a in split] == [a.tobytes() for a in whole], case.name


@pytest.mark.parametrize("kind", ["float32", "int8", "uint8"])
def test_row_bands_give_the_bytes_of_whole_layers(kind, monkeypatch):
    def draw(g, seed):
        random = np.random.default_rng(seed)
        x = g.tensor(image(random, kind, 1 + seed % 2, 61, 23, 5))
        for name, kernel in (
            ("CONV_2D", 1 + seed % 3),
            ("DEPTHWISE_CONV_2D", 3),
            ("CONV_2D", 1),
        ) * 2:
            options = {"kernel": (kernel, kernel), "padding": random.choice(["same", "valid"])}
            options[random.choice(["stride", "dilation"])] = (int(random.choice([1, 1, 2])), 1)
            x = weighted_layer(g, random, kind, name, x, 12, **options)
        return x

    monkeypatch.setattr(Topology, "cache_bytes", lambda *_: 60_000 if kind == "float32" else 15_000)
    moved = 0
    for seed in range(SEEDS // 3):
        case = graph_case("CONV_2D", f"chain {seed}", lambda g, seed=seed: draw(g, seed))
        whole = run(case, fuse=False, threads=1)[0]
        for threads in (1, 2):
            network = armrun.Network(case.model(), "neon", threads=threads)
            outputs, events = network.profile(*case.inputs())
            assert outputs[0].tobytes() == whole.tobytes(), (seed, threads)
            moved += len(events) > 3 * len({event.step for event in events})
    assert moved, "no chain ran in bands"


def test_limits_are_measured():
    here = target.Target.here(Options(isa=TESTED_ISAS[0]))
    limits = peak.measure(here, peak.LEAST_STREAMED_BYTES)
    assert min(rate for name, rate in vars(limits).items() if "16" not in name) > 0


def test_an_isa_that_the_cpu_lacks_is_refused():
    absent = next(isa for isa in ISAS if isa not in isas())
    with pytest.raises(armrun.Error, match=f"lacks {absent}"):
        run(random_layer("CONV_2D", "float32", 0), isa=absent)
