"""The kernels of all primitives but maps and weighted ones, against NumPy on every ISA."""

import itertools

import numpy as np
import pytest
from kernel_harness import Failed, run, sample
from numpy.testing import assert_allclose, assert_array_equal

from armrun import native
from armrun.backends.cpu.target import isas
from armrun.ir import primitives as p
from armrun.quant import rounding

pytestmark = pytest.mark.parametrize("isa", isas())

LANE_TYPES = ["float32", "int32", "int64"]


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "int64"])
def test_copy(isa, dtype):
    turns = [
        ((37, 150), (1, 0)),
        ((9, 12), (1, 0)),
        ((5, 70), (1, 0)),
        ((2, 19, 5, 3), (0, 2, 1, 3)),
    ]
    turns += [((3, 4, 5, 6, 7), (4, 2, 0, 3, 1)), ((6, 5, 40), (1, 0, 2))]
    turns += [(shape, (1, 0)) for n in (2, 3, 4) for shape in ((n, 3001), (3001, n))]
    for shape, axes in turns:
        x = sample(shape, dtype)
        result = run(isa, lambda build, x, axes=axes: x.transpose(axes), x)
        assert_array_equal(result, x.transpose(axes))
    x = sample((9, 1100), dtype)
    keys = [np.s_[:, 1 : n + 1] for n in (1, 2, 3, 5, 9, 17, 33, 1099)] + [np.s_[::-1, ::-3]]
    for key, result in zip(keys, run(isa, lambda build, x: tuple(x[key] for key in keys), x)):
        assert_array_equal(result, x[key])
    for width in (1, 3, 7, 20, 150):
        widths = ((1, 2), (0, 1), (width, 2))
        x = sample((3, 4, 5), dtype)
        result = run(isa, lambda build, x, widths=widths: build.pad(x, widths, 9), x)
        assert_array_equal(result, np.pad(x, widths, constant_values=9))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_blend(isa, dtype):
    low, high = np.iinfo(dtype).min + 3, np.iinfo(dtype).max - 5
    add = p.Mix("add", 700_001, -345_678, 1 << 22, low, high, shift=20)
    multiply = p.Mix("multiply", 3, 100, 17, low, high, scale=1 / 64)
    for shape, period in (
        ((2501,), 2501),
        ((7,), 7),
        ((900, 3), 3),
        ((2501,), 1),
        ((3, 1100), 1100),
    ):
        a, b = sample(shape, dtype), sample(period, dtype, 1)
        sums, products = run(
            isa, lambda build, a, b: (build.blend(add, a, b), build.blend(multiply, a, b)), a, b
        )
        a, b = a.astype(int), b.astype(int)
        assert_array_equal(sums, np.clip((a * 700_001 - b * 345_678 + (1 << 22)) >> 20, low, high))
        assert_array_equal(products, np.clip(np.rint((a - 3) * (b - 100) / 64) + 17, low, high))


@pytest.mark.parametrize("count", [1, 63, 4099])
def test_lookup(isa, count):
    x, entries = (np.arange(count) * 7).astype(np.uint8), sample(256, "uint8")
    assert_array_equal(run(isa, lambda build, x: build.lookup(x, entries), x), entries[x])
    assert_array_equal(run(isa, lambda build, x: build.lookup(x, p.FLIP), x), x ^ 0x80)


def pooled(kind, x, geometry, size, fill):
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    result = np.full((len(x), *size, x.shape[3]), lowest if kind == "max" else 0, np.float64)
    for *at, i, j in np.ndindex(*size, *geometry.size):
        terms = zip(at, (i, j), geometry.stride, geometry.dilation, geometry.before)
        row, column = (o * stride + k * step - before for o, k, stride, step, before in terms)
        is_inside = 0 <= row < x.shape[1] and 0 <= column < x.shape[2]
        if is_inside or fill is not None:
            pixel = result[:, at[0], at[1]]
            (np.maximum if kind == "max" else np.add)(
                pixel, x[:, row, column] if is_inside else fill, out=pixel
            )
    return result


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int16"])
@pytest.mark.parametrize("kind, fill", [("max", None), ("max", 50), ("sum", None)])
def test_pool(isa, dtype, kind, fill):
    cases = [
        (p.Geometry((2, 2), (2, 2)), (3, 4), 83),
        (p.Geometry((3, 3), before=(1, 1)), (6, 9), 1),
        (p.Geometry((2, 3), (1, 2), (3, 2), (5, 3)), (8, 8), 19),
    ]
    for geometry, size, channels in cases:
        x = sample((2, 6, 9, channels), dtype)

        def make(build, x, geometry=geometry, size=size):
            result = build.pool(kind, x, geometry, size)
            build.steps[-1].fill = fill
            return result

        assert_allclose(run(isa, make, x), pooled(kind, x, geometry, size, fill), atol=1e-5)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", *LANE_TYPES])
@pytest.mark.parametrize(
    "shape", [(2, 1001, 1), (150, 21, 1), (70, 3, 1), (2, 300, 5), (2, 7, 333)]
)
def test_reduce(isa, dtype, shape):
    x = sample(shape, dtype)
    kinds = ("sum", "product", "max", "min", "argmax", "argmin")
    if dtype == "float32":
        x = 1 + x / 100
        x[0, -2:, 0] = x[1, 0, 0] = np.nan
    results = run(isa, lambda build, x: tuple(build.reduce(kind, x, 1) for kind in kinds), x)
    lane = results[0].dtype
    expected = x.sum(1, lane), x.prod(1, lane), np.nanmax(x, 1), np.nanmin(x, 1)
    expected += np.nanargmax(x, 1), np.nanargmin(x, 1)
    for kind, result, wanted in zip(kinds, results, expected):
        if dtype == "float32" and kind in kinds[:2]:
            assert_allclose(result, wanted, 1e-5)
        else:
            assert_array_equal(result, wanted, kind)


def test_reduce_scales_sums_and_takes_nothing(isa):
    x = sample((3, 40, 6), "float32")
    mean = run(isa, lambda build, x: build.reduce("sum", x, 1, scale=1 / 40), x)
    assert_allclose(mean, x.mean(1), atol=1e-6)
    assert_array_equal(run(isa, lambda build, x: build.reduce("product", x[:, :0], 1), x), 1)


@pytest.mark.parametrize("dtype", LANE_TYPES)
def test_scan(isa, dtype):
    x = sample((3, 5, 37), dtype)
    for axis in (1, 2):
        result = run(isa, lambda build, x, axis=axis: build.cumsum(x, axis), x)
        assert_array_equal(result, x.cumsum(axis, dtype))


@pytest.mark.parametrize("shape", [(1, 1), (3, 15), (2, 1001), (150, 2), (70, 7), (70, 21)])
def test_softmax(isa, shape):
    x = sample(shape, "float32") * 4
    for beta in (1, 0.3, -2):
        weights = np.exp(beta * x.astype(float))
        result = run(isa, lambda build, x, beta=beta: build.softmax(x, beta), x)
        assert_allclose(result, weights / weights.sum(1, keepdims=True), 2e-5, 1e-37)


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("count", [1, 13, 333])
def test_dynamic_quantize(isa, symmetric, count):
    x = sample((9, count), "float32")
    x[0], x[1], x[2] = 0, abs(x[1]), -abs(x[2])
    values, scales, zeros = run(isa, lambda build, x: build.dynamic_quantize(x, symmetric), x)
    steps, expected = rounding.quantize_rows(x, symmetric)
    assert_array_equal(values - zeros[:, None], steps)
    assert_array_equal(scales, expected[:, 0])


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
@pytest.mark.parametrize("channels", [1, 3, 21, 64])
def test_resize(isa, dtype, channels):
    x, bits = sample((2, 5, 7, channels), dtype), 0 if dtype == "float32" else 10

    def taps(inputs, outputs):
        at = np.linspace(0, inputs - 1, outputs)
        weight = (at % 1 * 1024).astype(np.int32) if bits else (at % 1).astype(np.float32)
        return p.Taps(at.astype(np.int32), np.ceil(at).astype(np.int32), weight)

    for rows, columns in ((taps(5, 14), taps(7, 23)), (taps(5, 2), taps(7, 4))):
        total = x.astype(float)
        for axis, each in ((2, columns), (1, rows)):
            weight = each.weight.reshape(-1, *[1] * (3 - axis))
            total = (
                total.take(each.low, axis) * (2**bits - weight)
                + total.take(each.high, axis) * weight
            )
        result = run(isa, lambda build, x, r=rows, c=columns: build.resize(x, r, c, bits), x)
        assert_allclose(result, rounding.away(total / 4**bits) if bits else total, atol=1e-5)


@pytest.mark.parametrize("inner", [1, 3, 4, 7, 12, 20, 100, 1100])
def test_gather(isa, inner):
    x, indices = sample((2, 3, 5, inner), "uint8"), sample((2, 190), "int32") % 5
    result = run(isa, lambda build, x, indices: build.gather(x, indices, 2, 1), x, indices)
    assert_array_equal(result, [x[i][:, indices[i]] for i in (0, 1)])


@pytest.mark.parametrize("dtype", LANE_TYPES)
def test_scatter(isa, dtype):
    start, updates = sample((4, 19), dtype), sample((6, 19), dtype, 1)
    indices = np.int32([3, 0, -1, 3, 2, 0])
    joins = {"sum": np.add, "product": np.multiply, "max": np.maximum, "min": np.minimum}
    for kind, join in {**joins, "set": lambda old, new: new}.items():
        expected = start.copy()
        for index, update in zip(indices[indices >= 0], updates[indices >= 0]):
            expected[index] = join(expected[index], update)
        result = run(
            isa,
            lambda b, *views, k=kind: b.scatter(k, *views, skip_negative=True),
            start,
            indices,
            updates,
        )
        assert_array_equal(result, expected)


@pytest.mark.parametrize("index", [-1, 4, 2**31 - 1, -(2**31)])
def test_bad_indices_fail(isa, index):
    x, indices = sample((4, 3), "float32"), np.int32([0, 1, index, 2])
    for make in (lambda b, x, i: b.gather(x, i), lambda b, x, i: b.scatter("sum", x, i, -x)):
        with pytest.raises(Failed, match=str(native.enum("kBadIndex"))):
            run(isa, make, x, indices)


@pytest.mark.parametrize("dtype", LANE_TYPES)
def test_sort(isa, dtype):
    x = (sample((3, 90), "int8") // 8).astype(dtype)
    if dtype == "float32":
        x[0, ::7], x[1, 2:], x[0, 1] = np.nan, np.nan, -np.inf
    for count in (1, 5, 90):
        result = run(isa, lambda build, x, count=count: build.top_indices(x, count), x)
        assert_array_equal(result, np.argsort(-x, kind="stable")[:, :count])


def suppressed(boxes, scores, least, overlap, sigma):
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas, scores = (high - low).prod(1), scores.astype(float)
    while scores.max() >= least:
        best = scores.argmax()
        yield best, scores[best]
        both = np.maximum(np.minimum(high, high[best]) - np.maximum(low, low[best]), 0).prod(1)
        shared = both / np.maximum(areas + areas[best] - both, 1e-30)
        scores *= np.exp(-(shared**2) / (2 * sigma)) if sigma else 1
        scores[shared > overlap] = scores[best] = -1


@pytest.mark.parametrize("limits", [(0.1, 0.3, 0), (5, 0.5, 0), (99, 0.5, 0), (1, 0.8, 0.25)])
def test_suppress(isa, limits):
    boxes, scores = sample((75, 4), "float32"), abs(sample((3, 75), "float32", 1)).round(1)
    boxes[3] = 1
    indices, kept = run(
        isa, lambda build, *views: build.suppress(*views, 20), boxes, scores, np.float32(limits)
    )
    for row in range(3):
        picks = itertools.chain(suppressed(boxes, scores[row], *limits), itertools.repeat((-1, 0)))
        expected = np.array(list(itertools.islice(picks, 20)))
        assert_array_equal(indices[row], expected[:, 0])
        assert_allclose(kept[row], expected[:, 1], 1e-5)
