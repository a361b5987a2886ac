"""Blocks of layers: how they are found, and how names and tables show them."""

import pytest

from armrun.report.console import show
from armrun.report.layers import layer_tables, short_name
from armrun.tools.bench.blocks import find_blocks, path_of
from armrun.tools.bench.results import LayerTime, Profile

TORCH = "__main__.Net/a.b.Encoder_encoder/a.b.BertLayer_{}/torch.nn.Linear_{};2"
BLOCK = ["FC", "RESHAPE"] * 3 + ["MATMUL", "SOFTMAX", "MATMUL", "FC", "ADD", "NORM"]


@pytest.mark.parametrize(
    ("name", "path"),
    [
        (TORCH.format(3, "fc_1"), "Net/encoder/BertLayer_3/fc_1"),
        ("m/layer_1/norm;;m/layer_2/attention/query;", "m/layer_2/attention/query"),
        ("m/up/silu;;m/down/twin/silu;", "m/up/silu"),
        ("m/conv_9/Relu6;m/conv_10/shared/constant/bias", "m/conv_9/Relu6"),
        ("/encoder/layer.3/MatMul", "encoder/layer.3/MatMul"),
        ("m/tf.math.add_43/Add", "m/tf.math.add_43/Add"),
        (";", ";"),
        ("", ""),
    ],
)
def test_paths(name, path):
    assert "/".join(path_of(name)) == path


@pytest.mark.parametrize("width", [20, 24, 28, 60])
def test_a_cut_name_keeps_its_blocks_number_and_its_end(width):
    name = short_name("model/encoder/layer.11/attention/output/dense/MatMul", width)
    assert len(name) <= width and "layer.11" in name and name.endswith("/MatMul")


@pytest.mark.parametrize("count", [2, 3, 12])
def test_paths_give_blocks(count):
    names = [TORCH.format(number, f"fc{at}") for number in range(count) for at in range(25)]
    blocks = find_blocks(["input", *names, "output"], ["FC"] * (len(names) + 2))
    inner = [f"Net/encoder/BertLayer_{at // 25}" for at in range(len(names))]
    assert blocks == ["", *inner, ""]


@pytest.mark.parametrize("count", [4, 5, 12, 500])
@pytest.mark.parametrize("name", ["node_{}", "model/op_{}/result"])
def test_repetition_gives_blocks_where_names_do_not(count, name):
    operators = ["GATHER", *BLOCK * count, "MEAN"]
    blocks = find_blocks([*map(name.format, range(len(operators)))], operators)
    assert blocks == ["", *(f"block {at // 12 + 1}" for at in range(12 * count)), ""]


@pytest.mark.parametrize("operators", [BLOCK * 3, ["FC"] * 99, [*map(str, range(99))]])
def test_a_short_or_shapeless_model_has_none(operators):
    assert not any(find_blocks([*map(str, range(len(operators)))], operators))


@pytest.mark.parametrize("columns", [80, 200])
def test_a_blocks_row_counts_its_unlisted_layers_too(capsys, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    times = {"big/slow": 7.0, "big/quick": 0.5, "small/a": 0.25, "small/b": 0.25}
    layers = [
        LayerTime(at, name, "ADD", [], [], "", "ref", "", "k", ms, block=name.split("/")[0])
        for at, (name, ms) in enumerate(times.items())
    ]
    show(*layer_tables(Profile(1, 10.0, 2.0, layers, None), 1))
    shown = capsys.readouterr().out
    (heading,) = [line for line in shown.splitlines() if "big" in line]
    assert "7.500 ms" in heading and "2 layers" in shown and "slow" in shown
    assert "small" not in shown and "3 other layers" in shown
