"""Types that no operator has code for, tried on the float32 cases with their tensors retyped."""

import numpy as np
import pytest
from litert_oracle import in_litert
from sketches import model_of

import armrun
from armrun.backends.opencl import driver
from armrun.errors import Unsupported
from armrun.formats.topology import tensors_of
from armrun.ops import OPERATORS
from armrun.ops.tensor.reshaping import Mover
from armrun.tools.validate.cases import all_cases, c64, given

# Their float32 tensors stand for bits.
FIXED_WIDTH = ("LSH_PROJECTION", "BITCAST", "MaxPoolingWithArgmax2D", "MaxUnpooling2D")


def tensors(model):
    return [tensor for graph in model.graphs for tensor in tensors_of(graph)]


def float_cases():
    for case in all_cases():
        is_tried = OPERATORS[case.operator].origin != "armrun" and case.operator not in FIXED_WIDTH
        if is_tried and any(tensor.dtype == np.float32 for tensor in tensors(case.model())):
            yield case


def retyped(case, dtype, convert):
    """The model and inputs with `dtype` for float32, and `convert` applied to those values."""
    model = case.model()
    with np.errstate(over="ignore"):
        for tensor in tensors(model):
            if tensor.dtype == np.float32:
                tensor.dtype = np.dtype(dtype)
                if tensor.data is not None:
                    tensor.data = np.asarray(convert(tensor.data), dtype)
        arrays = [np.asarray(convert(x), dtype) if x.dtype == "f" else x for x in case.inputs()]
    return model, arrays


def run_twice(model, arrays, backend):
    network = armrun.Network(model, backend=backend, threads=1, exact=True)
    return network.run(*arrays) + network.run(*arrays)


def assert_close(outputs, expected, share):
    for got, want in zip(outputs, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        largest = float(np.abs(want[np.isfinite(want)].astype(complex)).max(initial=0))
        atol = share * largest if want.dtype.kind in "fc" else want.dtype.itemsize <= 2
        np.testing.assert_allclose(got.astype(complex), want.astype(complex), 0, atol)


def halved(x):
    return x.astype(np.float16)


FLOAT_CASES = list(float_cases())


@pytest.mark.parametrize("case", FLOAT_CASES, ids=lambda case: case.name)
def test_float16_is_float32_rounded(case):
    model, arrays = retyped(case, np.float16, halved)
    expected = run_twice(model, arrays, "ref")
    share = max(2e-3, case.tolerance or 0)
    assert_close(run_twice(model, arrays, "neon"), expected, share)
    if len(model.graphs[0].layers) == len(model.graphs) == 1:  # nothing is rounded on the way
        wide = run_twice(*retyped(case, np.float32, halved), "ref")
        with np.errstate(over="ignore"):
            rounded = [x.astype(like.dtype) for x, like in zip(wide, expected)]
        has_state = any(tensor.is_variable for tensor in tensors(model))
        assert_close(expected, rounded, 0.02 if has_state else 0)


@pytest.mark.parametrize("name", ["CONV_2D", "MAX_POOL_2D", "SOFTMAX", "RNN", "GATHER"])
def test_float16_on_opencl(name):
    """A sample, since each program takes long to build."""
    try:
        driver.choose_device(None)
    except Unsupported as error:
        pytest.skip(str(error))
    case = next(each for each in FLOAT_CASES if each.operator == name)
    model, arrays = retyped(case, np.float16, halved)
    assert_close(run_twice(model, arrays, "opencl"), run_twice(model, arrays, "ref"), 2e-3)


def moves_only(case):
    """LiteRT takes no complex numbers in the two that are left out."""
    return case.operator not in ("SCATTER_ND", "ONE_HOT") and all(
        isinstance(layer.operator, (Mover, OPERATORS["SELECT_V2"]))
        and getattr(layer.operator, "activation", "none") == "none"
        for layer in case.model().graphs[0].layers
    )


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("case", [*filter(moves_only, FLOAT_CASES)], ids=lambda case: case.name)
def test_complex_numbers_move_as_floats_do(case, dtype):
    floats = armrun.Network(case.model(), backend="ref").run(*case.inputs())
    model, arrays = retyped(case, dtype, lambda x: x * (1 + 2j))
    expected = [x.astype(dtype) * (1 + 2j) if x.dtype == "f" else x for x in floats]
    for backend in ("ref", "neon"):
        assert_close(armrun.Network(model, backend=backend).run(*arrays), expected, 0)


def test_the_magnitude_of_complex128_runs_on_ref():
    model, arrays = model_of(lambda g: g.layer("COMPLEX_ABS", given(np.array([3e200 + 4e200j]))))
    (size,) = armrun.Network(model, backend="neon,ref").run(*arrays)
    assert size.dtype == np.float64 and size == pytest.approx(5e200, rel=1e-15)


def test_complex_numbers_take_no_activation():
    with pytest.raises(armrun.Error, match="no fused activation"):
        model_of(lambda g: g.layer("MUL", c64(2), c64(2), activation="relu"))


@pytest.mark.parametrize("name", ["SIGN", "ATAN2", "BUCKETIZE"])
def test_float64_falls_back_to_ref(name):
    x = given(np.array([-1e-300, 0.5 - 1e-12, 0.5, 1e300]))
    operands = [x, given(np.array([1e-300, 2, -3, 1e300]))] if name == "ATAN2" else [x]
    options = {"boundaries": (0.0, 0.5)} if name == "BUCKETIZE" else {}
    model, arrays = model_of(lambda g: g.layer(name, *operands, **options))
    (found,) = armrun.Network(model).run(*arrays)
    np.testing.assert_allclose(found, in_litert(model, arrays)[0], 1e-14)
