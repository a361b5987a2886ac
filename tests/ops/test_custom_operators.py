"""What the cases of the custom operators cannot show: refusals, failed runs and index bits."""

import numpy as np
import pytest
from sketches import model_of

import armrun
from armrun.tools.validate.cases import f16, f32, given, i8

BACKENDS = ("ref", "neon")


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_index_counts_down_the_columns_and_is_stored_as_bits(backend):
    x = f32(1, 2, 3, 1, values=[3, 2, 5, 4, 0, 5])
    model, arrays = model_of(lambda g: g.layer("MaxPoolingWithArgmax2D", x, size=(2, 3)))
    peak, index = armrun.Network(model, backend=backend).run(*arrays)
    assert (peak.item(), index.view(np.int32).item()) == (5, 4)


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_index_outside_its_window_fails_the_run(backend):
    indices = given(np.full((1, 1, 1, 1), 4, np.int32).view(np.float32))
    model, arrays = model_of(lambda g: g.layer("MaxUnpooling2D", f32(1, 1, 1, 1), indices))
    with pytest.raises(armrun.Error, match="out of range"):
        armrun.Network(model, backend=backend).run(*arrays)


def test_numeric_verify_fails_the_run_past_its_tolerance():
    options = {"tolerance": 1.0, "log_if_failed": True}
    model, _ = model_of(lambda g: g.layer("NumericVerify", i8(1, scale=0.5), f32(1), **options))
    network = armrun.Network(model, backend="neon,ref")
    assert network.run(np.int8([4]), np.float32([2.25]))[0] == -0.25
    with pytest.raises(armrun.Error, match=r"off by 3, past its tolerance of 0\.5"):
        network.run(np.int8([4]), np.float32([5]))


@pytest.mark.parametrize(
    ("name", "operands", "options", "cause"),
    [
        ("AudioSpectrogram", [f32(9, 1)], {"window_size": 1}, "window_size"),
        ("AudioSpectrogram", [f32(9, 1)], {"stride": 0}, "stride"),
        ("Mfcc", [f32(1, 1, 33), [4000]], {}, "above half the sample rate"),
        ("Mfcc", [f32(1, 1, 33), [0]], {}, "sample rate is 0"),
        ("Mfcc", [f32(1, 1, 33), [8000]], {"dct_coefficient_count": 41}, "41 coefficients"),
        ("aeq.hadamard_rotation", [f32(1, 6)], {"hadamard_size": 4}, "divides the last axis"),
        ("MaxPoolingWithArgmax2D", [f16(1, 2, 2, 1)], {}, "must be float32"),
    ],
)
def test_refusals_name_the_cause(name, operands, options, cause):
    with pytest.raises(armrun.Error, match=cause):
        model_of(lambda g: g.layer(name, *operands, **options))
