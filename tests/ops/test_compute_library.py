"""Compute Library's network layers on worked examples, and the table of its kernels."""

import re
from pathlib import Path

import numpy as np
import pytest
from sketches import model_of

import armrun
from armrun.formats.yaml.keys import folded
from armrun.ops import OPERATORS
from armrun.tools.validate.cases import given

RAMP = np.arange(48, dtype=np.float32).reshape(2, 4, 6, 1)
close = np.testing.assert_allclose


@pytest.fixture(params=["ref", "neon"])
def run(request):
    def run(name, *arrays, **options):
        model, inputs = model_of(lambda g: g.layer(name, *map(given, arrays), **options))
        return armrun.Network(model, request.param).run(*inputs)[0]

    return run


def kernel_table():
    page = (Path(__file__).parents[2] / "docs/migrating.md").read_text("utf-8")
    return re.findall(r"(?m)^\| (`NE\w+Kernel`.*) \| (.*) \|$", page)


def test_each_layer_in_the_table_exists():
    known = set(map(folded, OPERATORS))
    for _, job in kernel_table():
        layers = re.findall(r"`(.*?)`", job)
        assert layers or job.startswith("Engine: "), job
        assert set(map(folded, layers)) <= known, job
    assert sum(kernels.count("Kernel`") for kernels, _ in kernel_table()) == 135


def test_the_table_has_each_kernel_once(shared):
    wanted = re.findall(r"(?m)^NE\w+", (shared / "facts/kernels.txt").read_text())
    listed = re.findall(r"NE\w+", " ".join(kernels for kernels, _ in kernel_table()))
    assert sorted(listed) == sorted(wanted)


def test_normalizations(run):
    vectors = [1.0, 2], [3.0, 15], [10.0, 20], [2.0, -4]
    close(run("BATCH_NORMALIZATION", [[5.0, 10]], *vectors, epsilon=1), [[14, 12]])
    close(run("BATCH_NORMALIZATION", [[5.0, 10]], *vectors[:2], epsilon=1), [[2, 2]])
    close(run("MEAN_STD_DEV_NORMALIZATION", [[1.0, 5], [7, 7]]), [[-1, 1], [0, 0]], 1e-6)


def test_moves(run):
    assert run("CHANNEL_SHUFFLE", [[0, 1, 2, 3, 4, 5]], groups=2).tolist() == [[0, 3, 1, 4, 2, 5]]
    assert run("REORG", RAMP)[0, 1, 2].tolist() == [16, 17, 22, 23]


def test_locally_connected_with_shared_weights_is_a_convolution(run):
    kernel = np.random.default_rng(0).random((5, 2, 3, 1), np.float32)
    gains = np.arange(1, 7, dtype=np.float32).reshape(3, 2, 1)
    own = run("LOCALLY_CONNECTED", RAMP, kernel * gains[..., None, None, None], stride=(1, 2))
    close(own, run("CONV_2D", RAMP, kernel, stride=(1, 2), padding="valid") * gains, 1e-5)


def test_roi_pooling(run):
    rois = [[1.0, 0, 0, 12, 8], [0, 2, 2, 8, 6], [0, 10, 0, 14, 4]]
    pooled = run("ROI_POOLING", RAMP, rois, size=(2, 2), spatial_scale=0.5)
    assert pooled.reshape(3, 4).tolist() == [[32, 35, 44, 47], [7, 9, 13, 15], [5, 0, 11, 0]]
    with pytest.raises(armrun.Error, match="out of range"):
        run("ROI_POOLING", RAMP, [[2.0, 0, 0, 1, 1]], size=(1, 1))


def test_crop_resize(run):
    boxes, options = [[0.0, 0, 1, 1], [1, 0.5, 0, 1.5]], {"size": (2, 3), "extrapolation_value": -1}
    samples = run("CROP_RESIZE", RAMP, boxes, [1, 0], **options).reshape(2, 6)
    close(samples, [[24, 26.5, 29, 42, 44.5, 47], [20.5, 23, -1, 2.5, 5, -1]])
    assert run("CROP_RESIZE", RAMP, boxes[:1], [0], size=(1, 1), interpolation="nearest") == 15
    with pytest.raises(armrun.Error, match="out of range"):
        run("CROP_RESIZE", RAMP, boxes, [0, -1], **options)


def test_prior_box(run):
    x, image = np.zeros((1, 1, 2, 1), np.float32), np.zeros((1, 10, 40, 3), np.float32)
    options = {"min_sizes": (4,), "max_sizes": (9,), "aspect_ratios": (4, 0.25, 1)}
    boxes, variances = run("PRIOR_BOX", x, image, **options).reshape(2, 2, 4, 4)
    pixels = [[28, 3, 32, 7], [27, 2, 33, 8], [26, 4, 34, 6], [29, 1, 31, 9]]
    close(boxes[1] * [40, 10, 40, 10], pixels, 1e-6)
    close(variances, np.tile([0.1, 0.1, 0.2, 0.2], (2, 4, 1)))
    assert run("PRIOR_BOX", x, image, min_sizes=(99,), clip=True)[0].tolist() == [0, 0, 1, 1] * 2


def test_yolo(run):
    scores = run("YOLO", np.zeros((1, 1, 1, 12), np.float32), classes=1)
    close(scores.ravel(), [0.5, 0.5, 0, 0, 0.5, 0.5] * 2, 1e-6)


def test_yaml_makes_their_weights(tmp_path):
    (tmp_path / "net.yaml").write_text("""
inputs: {x: {shape: [2, 6, 6, 4]}}
layers:
  - {type: locally_connected, filters: 12, kernel: 3}
  - batch_normalization
  - {type: channel_shuffle, groups: 3}
  - reorg
  - {type: yolo, classes: 3}""")
    x = np.random.default_rng(0).random((2, 6, 6, 4), np.float32)
    own, wanted = (armrun.load(tmp_path / "net.yaml", name).run(x)[0] for name in ("neon", "ref"))
    assert own.shape == (2, 2, 2, 48) and own.std() > 0.1
    close(own, wanted, atol=1e-5)
