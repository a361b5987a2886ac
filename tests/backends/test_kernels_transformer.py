"""The kernels of transformers against NumPy, on every instruction set and with fenced memory."""

import numpy as np
import pytest
from kernel_harness import run, sample
from numpy.testing import assert_allclose

from armrun.backends.cpu import transformer_kernels
from armrun.backends.cpu.target import isas
from armrun.ir.values import constant

pytestmark = pytest.mark.parametrize("isa", isas())


@pytest.mark.parametrize("count", [1, 15, 16, 67, 384])
@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("keeps_floats", [False, True])
def test_a_norm_and_its_quantization(isa, centred, count, keeps_floats):
    x = sample((5, count), np.float32) + 100
    gain, bias = (sample(count, np.float32, seed) if centred else None for seed in (1, 2))
    wide = x.astype(float) - centred * x.astype(float).mean(1, keepdims=True)
    want = wide / np.sqrt((wide**2).mean(1, keepdims=True) + 1e-3)
    want = want * gain + bias if centred else want

    def make(build, x):
        result = build.norm(x, 1e-3, centred=centred, gain=gain, bias=bias)
        floats = [result] * keeps_floats
        quantized = build.dynamic_quantize(result, False)
        build.steps = transformer_kernels.with_quantizing_norms(
            build.steps, [view.buffer for view in floats]
        )
        assert len(build.steps) == 1
        return *quantized, *floats

    values, scales, zeros, *floats = run(isa, make, x)
    real = (values.astype(int) - zeros[:, None]) * scales[:, None]
    assert (abs(real - want) <= scales[:, None] + 1e-4).all()
    for got in floats:
        assert_allclose(got, want, atol=2e-4)


def masks(kind, tokens, keys):
    place = np.arange(keys) - (np.arange(tokens)[:, None] + max(keys - tokens - 40, 0))
    if kind == "padding":
        return np.where(np.arange(keys) > keys // 2, -np.inf, 0).astype(np.float32)[None]
    if kind == "heads":
        return sample((2, 3, tokens, keys), np.float32)
    hidden = (place > 0) | ((place < -20) & (np.arange(keys) > 2)) * (kind == "window")
    mask = np.where(hidden, -np.inf if kind == "window" else -1e9, 0).astype(np.float32)
    if kind == "causal":
        mask[-1] = np.finfo(np.float32).min  # such a row attends to all keys alike
    return mask


@pytest.mark.parametrize(
    ("tokens", "keys", "depth", "width"),
    [
        (1, 1, 2, 1),
        (1, 150, 64, 64),
        (3, 33, 18, 70),
        (9, 5, 6, 3),
        (17, 230, 32, 32),
        (70, 99, 8, 9),
    ],
)
@pytest.mark.parametrize("kind", [None, "causal", "window", "padding", "heads"])
def test_attention(isa, tokens, keys, depth, width, kind):
    is_turned, rotates, cap = (
        kind in ("causal", "heads"),
        kind != "padding",
        5.0 * (kind == "heads"),
    )
    query = sample((2, tokens, 2, 3, depth), np.float32).transpose(0, 2, 3, 1, 4)
    key, value = (sample((2, 2, keys, n), np.float32, n) for n in (depth, width))
    cos, sin = (sample((tokens, n, depth // 2), np.float32, n) / 3 for n in (1, 2))
    mask = kind and masks(kind, tokens, keys)

    halves = query.reshape(*query.shape[:4], 2, -1).astype(float)
    turned = halves * cos + halves[..., ::-1, :] * sin * [[-1], [1]] if rotates else halves
    scores = turned.reshape(query.shape) @ key[:, :, None].swapaxes(3, 4) * 0.03
    scores = (cap * np.tanh(scores / cap) if cap else scores).astype(np.float32)
    scores = scores + (mask if kind else 0)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    want = weights / weights.sum(-1, keepdims=True) @ value[:, :, None]
    if kind == "padding":  # whole tiles that the mask hides are not read
        key[:, :, keys // 2 + 16 :] = value[:, :, keys // 2 + 16 :] = np.nan

    def make(build, query, key, value, cos, sin, mask=None):
        key, value = (x.moveaxis(2, 3) if is_turned else x for x in (key, value))
        query, rotation = query.transpose((0, 2, 3, 1, 4)), (cos, sin) if rotates else None
        result = build.attention(query, key, value, mask, 0.03, cap, rotation)
        build.steps = list(transformer_kernels.with_tiled_masks(build.steps, isa))
        return result

    stored = [x.swapaxes(2, 3) if is_turned else x for x in (key, value)]
    arrays = [query.transpose(0, 3, 1, 2, 4), *stored, cos, sin] + [mask] * bool(kind)
    assert_allclose(run(isa, make, *arrays), want, atol=1e-4)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(
    ("rows", "outputs", "blocks", "block", "scale_type"),
    [
        (1, 130, 3, 32, "f2"),
        (2, 3, 5, 16, "f4"),
        (7, 64, 1, 272, "f4"),
        (20, 70, 2, 128, "f2"),
        (13, 600, 2, 48, "f2"),
    ],
)
def test_block_dense(isa, bits, rows, outputs, blocks, block, scale_type):
    weights = sample((outputs, blocks * block), np.int8) >> 8 - bits
    x, bias = sample((rows, blocks * block), np.float32), sample(outputs, np.float32)
    weights[0], x[0] = -(1 << bits - 1), np.where(np.arange(blocks * block), 9, -9)  # the extremes
    scales = (sample((outputs, blocks), np.float32, 1) / 64).astype(scale_type)
    pairs = weights.view(np.uint8)
    stored = weights if bits == 8 else pairs[:, ::2] & 15 | pairs[:, 1::2] << 4

    def make(build, x):
        result = build.block_dense(x, constant(stored), scales, False, bias=bias)
        return result, *build.dynamic_quantize(x, False)

    got, values, input_scales, zeros = run(isa, make, x)
    real = (values.astype(float) - zeros[:, None]) * input_scales[:, None]
    want = real @ (weights * np.repeat(scales.astype(float), block, 1)).T + bias
    assert_allclose(got, want, atol=1e-5 * abs(want).max())
