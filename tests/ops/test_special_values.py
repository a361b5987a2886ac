"""NaN, infinities and huge values in the cases' inputs, wherever LiteRT's kernel sets agree."""

import re
import zlib
from collections import defaultdict

import numpy as np
import pytest
from litert_oracle import in_every_kernel_set

import armrun
from armrun.tools.validate.cases import all_cases, case, const, f32

SPECIAL = (np.nan, np.inf, -np.inf, 1e30, -1e10)
LARGEST = np.finfo(np.float32).max
# What docs/numerics.md lists as different.
DIFFERENT = re.compile(
    "QUANTIZE|UNIQUE|NON_MAX_SUPPRESSION|RFFT2D|AudioSpectrogram|.*CONV.* live"
    "|.*REDUCE_WINDOW.*(MAXIMUM|MINIMUM|=max|=min)"
    "|RANDOM|MULTINOMIAL"  # and what has no one right answer
)
CLAMPED_WITHOUT_XNNPACK = ("ADD", "SUB", "MUL", "DIV", "FULLY_CONNECTED", "TRANSPOSE_CONV")
CLAMPED_WITHOUT_XNNPACK += ("CONV_2D", "DEPTHWISE_CONV_2D")
ON_OPENCL = re.compile("ARG_M|REDUCE_M|MAX_POOL_2D|SEGMENT_MAX|MAXIMUM|CAST|^TRANSPOSE_CONV|^SIGN")


def floats(arrays):
    return [array for array in arrays if array.dtype.kind == "f" and array.size]


def is_tried(row):
    if not row.oracle or DIFFERENT.match(row.name):
        return False
    arrays = row.inputs()
    return floats(arrays) and sum(x.size for x in arrays) < 5000 and not row.is_quantized


ROWS = defaultdict(list)
for each in filter(is_tried, all_cases()):
    ROWS[each.operator].append(each)


def spoiled(row):
    random = np.random.default_rng(zlib.crc32(row.name.encode()))
    for value in SPECIAL:
        arrays = [array.copy() for array in row.inputs()]
        target = floats(arrays)[random.integers(len(floats(arrays)))]
        target.flat[random.integers(target.size)] = value
        yield value, arrays


def near(got, want):
    if want.dtype.kind not in "fc":
        return got == want
    # One huge output must not widen the tolerance of the others.
    return np.isclose(
        got, want, rtol=2e-2 if want.itemsize == 2 else 2e-3, atol=2e-3, equal_nan=True
    )


def check(row, backends):
    model = row.model()
    networks = {name: armrun.Network(model, name, threads=1, winograd=False) for name in backends}
    for value, arrays in spoiled(row):
        sets = in_every_kernel_set(model, arrays)
        if len(sets) < 2 or len({outputs[0].shape for outputs in sets}) > 1:
            continue
        for name, network in networks.items():
            network.reset()
            for got, want, *others in zip(network.run(*arrays), *sets):
                agreed = np.all([near(other, want) for other in [want, *others]], 0)
                if row.operator in CLAMPED_WITHOUT_XNNPACK:
                    agreed &= np.abs(want) != LARGEST
                wrong = agreed & ~near(got, want)
                where = f"{row.name} on {name}, with {value}"
                assert not wrong.any(), f"{where}: {got[wrong][:3]}, not {want[wrong][:3]}"


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("operator", ROWS)
def test_special_values_follow_litert(operator):
    for row in ROWS[operator][:8]:
        check(row, ("ref", "neon,ref"))


@pytest.mark.parametrize("operator", list(filter(ON_OPENCL.search, ROWS)))
def test_special_values_on_opencl(operator):
    try:
        armrun.Network(ROWS[operator][0].model(), "opencl")
    except armrun.Unsupported as error:
        pytest.skip(str(error))
    for row in ROWS[operator][:2]:
        check(row, ("opencl",))


@pytest.mark.parametrize("stride", [(2, 2), (3, 2), (4, 1)])
@pytest.mark.parametrize("kernel", [(3, 3), (5, 2), (1, 4)])
def test_a_nan_pixel_reaches_one_kernel_of_a_transposed_convolution(kernel, stride):
    image = [4 * step + max(taps - step, 0) for taps, step in zip(kernel, stride)]
    inputs = [1, *image, 5], const(f32(5, *kernel, 3)), f32(1, 4, 4, 3), const(f32(5))
    row = case("TRANSPOSE_CONV", *inputs, stride=stride, padding="valid", activation="relu6")
    (x,) = row.inputs()
    x[0, 1, 2, 0] = np.nan
    got, want = (armrun.Network(row.model(), name).run(x) for name in ("neon", "ref"))
    assert np.isnan(got[0]).sum() == 5 * kernel[0] * kernel[1]
    assert row.mismatch(got, want, True) is None


@pytest.mark.parametrize("backend", ["ref", "neon"])
@pytest.mark.parametrize("name", ["ARG_MAX", "ARG_MIN"])
def test_the_index_of_nothing_but_nan_is_0(name, backend):
    for shape in (40, 1), (40, 19):
        row = case(name, f32(values=np.full(shape, np.nan)), 0)
        assert not armrun.Network(row.model(), backend).run(*row.inputs())[0].any()


@pytest.mark.parametrize("backend", ["ref", "neon"])
def test_the_extreme_of_a_window_skips_nan(backend):
    x = f32(values=[[np.nan, 1, 3], [5, np.nan, 2], [1, 4, np.nan]])
    row = case("REDUCE_WINDOW", x, 0.0, *np.int64([[1, 3], [1, 1], [1, 1]]), function="max")
    (y,) = armrun.Network(row.model(), backend).run(*row.inputs())
    assert y.ravel().tolist() == [3, 5, 4]
