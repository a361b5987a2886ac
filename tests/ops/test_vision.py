"""Pixel formats, bad input to the image layers, and whole pipelines."""

import itertools
import json

import numpy as np
import pytest
from click.testing import CliRunner
from natively import check_natively
from PIL import Image
from sketches import model_of

import armrun
from armrun.backends.opencl import driver
from armrun.cli import main
from armrun.errors import Unsupported
from armrun.formats.sources import CONFIGS
from armrun.ops.vision.frames import COLOURED, FORMATS
from armrun.tools.validate.cases import given
from armrun.tools.validate.cases.vision import case, graph_case, planes

each = pytest.mark.parametrize


@pytest.fixture(params=["ref", "neon", "opencl"])
def backend(request):
    if request.param == "opencl":
        try:
            driver.choose_device(None)
        except Unsupported as error:
            pytest.skip(str(error))
    return request.param


def run(backend, name, *arrays, **options):
    model, inputs = model_of(lambda g: g.layer(name, *map(given, arrays), **options))
    return armrun.Network(model, backend).run(*inputs)


def infer(*words):
    return CliRunner().invoke(main, ["infer", *map(str, words)], catch_exceptions=False)


@each(
    ("name", "channels", "frame"),
    [
        ("rgb888", ["ab", "cd", "ef"], "acebdf"),
        ("rgba8888", ["ab", "cd", "ef", "gh"], "acegbdfh"),
        ("yuyv422", ["abcd", "uU", "vV"], "aubvcUdV"),
        ("uyvy422", ["abcd", "uU", "vV"], "uavbUcVd"),
        ("nv12", ["abcd efgh", "uU", "vV"], "abcdefgh uvUV"),
        ("nv21", ["abcd efgh", "uU", "vV"], "abcdefgh vuVU"),
        ("iyuv", ["abcd efgh", "uU", "vV"], "abcdefgh uU vV"),
        ("yuv444", ["ab", "uU", "vV"], "ab uU vV"),
    ],
)
def test_the_order_of_bytes(backend, name, channels, frame):
    arrays = [np.uint8([list(row.encode()) for row in text.split()]) for text in channels]
    combined = run(backend, "CHANNEL_COMBINE", *arrays, format=name)
    assert b" ".join(plane.tobytes() for plane in combined).decode() == frame


@each("name", COLOURED)
def test_extract_undoes_combine_at_any_width(backend, name):
    random, form = np.random.default_rng(0), FORMATS[name]
    for width in (1, 7, 17, 33, 67, 129):
        shapes = form.channel_shapes((3 * form.chroma[0], width * form.chroma[1]))
        channels = [random.integers(0, 256, shape, np.uint8) for shape in shapes]
        frame = run(backend, "CHANNEL_COMBINE", *channels, format=name)
        np.testing.assert_equal(frame, run("ref", "CHANNEL_COMBINE", *channels, format=name))
        np.testing.assert_equal(run(backend, "CHANNEL_EXTRACT", *frame, format=name), channels)


def test_every_conversion_gives_the_bytes_of_the_reference():
    ways = itertools.cycle(itertools.product(("bt601", "bt709"), ("full", "limited")))
    for (source, to), (standard, span) in zip(itertools.product(FORMATS, repeat=2), ways):
        options = {"format": source, "to": to, "standard": standard, "range": span}
        check_natively(case("COLOR_CONVERT", *planes(source, (4, 70)), **options))


@each("seed", range(60))
def test_random_pipelines_give_the_bytes_of_the_reference(seed):
    def draw(g):
        def between(low, high):
            return int(g.random.integers(low, high + 1))

        def pick(*choices):
            return choices[between(0, len(choices) - 1)]

        name, size = pick(*FORMATS), (2 * between(1, 12), 2 * between(1, 150))
        to = pick("gray", "rgb888", "rgba8888")
        x = g.layer("COLOR_CONVERT", *planes(name, size), format=name, to=to)
        for _ in range(3):
            odd = 2 * between(0, 4) + 1, 2 * between(0, 4) + 1
            part = between(1, x.shape[0]), between(1, x.shape[1])
            scale = {"size": (between(1, 30), between(1, 150))}
            scale["interpolation"] = pick("nearest", "bilinear", "area")
            most = pick(1, 9, 3000)
            matrix = tuple(map(tuple, g.random.integers(-pick(0, most), most + 1, odd).tolist()))
            edge = pick({}, {"border": "constant", "border_value": between(0, 255)})
            mean = edge | {"rounding": pick("truncate", "nearest")}
            name, options = pick(
                ("CROP", {"size": part}),
                (pick("SCALE", "LETTERBOX"), scale),
                (pick("ERODE", "DILATE"), edge | {"size": odd}),
                ("MEDIAN_FILTER", edge | {"size": pick(3, 5)}),
                ("BOX_FILTER", mean | {"size": odd}),
                ("CUSTOM_CONVOLUTION", mean | {"matrix": matrix, "divisor": pick(0, 1, 64, 77)}),
            )
            x = g.layer(name, x, **options)
        return x

    check_natively(graph_case("SCALE", f"pipeline {seed}", draw))


def test_a_median_is_right_for_every_count_of_bright_pixels():
    """By the 0-1 principle these decide. Columns are sorted first, so only their counts matter."""
    counts = np.array(list(itertools.product(range(6), repeat=5)))
    x = np.uint8(np.arange(5)[:, None] < counts.ravel())
    medians = run("neon", "MEDIAN_FILTER", x, size=5)[0][2, 2::5]
    np.testing.assert_equal(medians, counts.sum(1) > 12)


@each("interpolation", ["nearest", "bilinear"])
def test_remap_gives_the_border_value_for_places_that_are_lost(backend, interpolation):
    xs = np.float32([[np.nan, 1, np.inf, -np.inf, 3e38, -2, 4, 1, 1]])
    ys = np.float32([[1, np.nan, 1, 1, 1, 1, 1, 3, 2]])
    x = np.arange(12, dtype=np.uint8).reshape(3, 4)
    (result,) = run(backend, "REMAP", x, xs, ys, border_value=99, interpolation=interpolation)
    assert result.tolist() == [[99] * 8 + [9]]


@each("layer", ["crop, size: 2", "scale, size: 2", "reshape, new_shape: [4]"])
def test_a_view_of_a_state_keeps_the_values_from_before_its_update(backend, tmp_path, layer):
    (tmp_path / "trail.yaml").write_text(f"""
inputs: {{x: {{shape: [2, 2], dtype: uint8}}}}
tensors: {{trail: {{shape: [2, 2], dtype: uint8, state: true}}}}
layers:
  - {{name: old, inputs: [trail], type: {layer}}}
  - {{name: new, type: accumulate_weighted, inputs: [x, trail], alpha: 0.5}}
outputs: [old, new]""")
    network, x = armrun.load(tmp_path / "trail.yaml", backend), np.full((2, 2), 80, np.uint8)
    assert [each.max() for each in network.run(x) + network.run(x)] == [0, 40, 40, 60]


def test_a_scaled_image_is_refused_for_its_scale(tmp_path):
    text = "inputs: {x: {shape: [4, 4], dtype: uint8, scale: 0.1}}\nlayers: [erode]"
    (tmp_path / "scaled.yaml").write_text(text)
    with pytest.raises(armrun.Error, match="'x' must not have a scale"):
        armrun.load(tmp_path / "scaled.yaml")


def test_a_grey_picture_of_any_size_fills_a_plane(tmp_path):
    text = "inputs: {x: {shape: [-1, -1], dtype: uint8}}\nlayers: [bitwise_not]"
    (tmp_path / "negative.yaml").write_text(text)
    pixels = np.arange(30, dtype=np.uint8).reshape(5, 6)
    Image.fromarray(pixels).save(tmp_path / "grey.png")
    infer(tmp_path / "negative.yaml", tmp_path / "grey.png", "-o", tmp_path / "out.npy")
    np.testing.assert_equal(np.load(tmp_path / "out.npy"), ~pixels)


def test_a_frame_is_converted_only_where_it_is_sampled():
    steps = armrun.load("nv12_mobilenet", backend="neon").plan().steps
    assert sum(step.bytes_moved for step in steps if "pack_planes" in step.kernel) < 1920 * 1080 * 3


@each(
    ("shapes", "layer", "message"),
    [
        (
            "[4, 5] [2, 2] [2, 2]",
            "channel_combine, format: nv12",
            "width is 5, and nv12 needs an e",
        ),
        ("[3, 4] [1, 2] [1, 2]", "channel_combine, format: iyuv", "height is 3, and iyuv needs an"),
        ("[3, 5, 2]", "channel_extract, format: yuyv422", "width is 5"),
        ("[3, 4, 3]", "color_convert, format: rgb888, to: nv21", "height is 3"),
        ("[4, 4] [4, 4] [4, 4]", "channel_combine, format: rgba8888", r"4 planes \(R, G, B, A\)"),
        ("[4, 4]", "color_convert, format: nv12", r"2 planes \(Y, UV\) for nv12, and is given 1"),
        ("[4, 4] [4, 4] [4, 3]", "channel_combine, format: rgb888", r"\[4, 3\].*\[4, 4\]"),
        ("[4, 4] [4, 4] [4, 4]", "channel_combine, format: nv12", r"\[4, 4\].*\[2, 2\]"),
        ("[4, 4, 3]", "channel_extract, format: rgb888, channel: u", "channels r, g, b, not u"),
        ("[4, 4, 3]", "color_convert, format: rgb88", "nearest is 'rgb888'"),
        ("[4, 4]", "crop, size: 3, start: [2, 0]", r"does not lie inside \[4, 4\]"),
        ("[4, 4]", "scale, size: [0, 3]", "from 1 to 32768"),
        ("[4, 4, 5]", "scale, size: 2", "at most 4"),
        ("[4, 4]", "box_filter, size: 4", "must be odd"),
        ("[4, 4]", "erode, size: 33", "from 1 to 31"),
        ("[4, 4]", "median_filter, size: 7", "must be 3 or 5"),
        ("[4, 4]", "dilate, border_value: 3", "needs `border: constant`"),
        ("[4, 4]", "custom_convolution, matrix: [[1, 2, 3], [1]]", "rows of one length"),
        ("[4, 4]", "custom_convolution, matrix: [1, 2, 1]", "a list of rows"),
        ("[4, 4]", "model, path: bad.yaml", "includes itself"),
        ("[4, 4]", "warp_perspective, matrix: [[1, 0, 0], [0, 1, 0]]", r"\[2, 3\].*\[3, 3\]"),
        ("[4, 4]", "table_lookup, table: [1, 2]", r"\[256\]"),
        ("[4, 4] [4, 4]", "magnitude", "must be int16"),
        ("[4, 4] [4, 4]", "accumulate_weighted, alpha: 1.5", "from 0 to 1"),
    ],
)
def test_bad_layers_are_refused(tmp_path, shapes, layer, message):
    shapes = shapes.replace("] [", "]|[").split("|")
    names = ", ".join("abcd"[: len(shapes)])
    inputs = ", ".join(f"{name}: {{shape: {s}, dtype: uint8}}" for name, s in zip("abcd", shapes))
    path = tmp_path / "bad.yaml"
    path.write_text(f"inputs: {{{inputs}}}\nlayers: [{{type: {layer}, inputs: [{names}]}}]")
    with pytest.raises(armrun.Error, match=message):
        armrun.load(path)


def test_a_raw_frame_of_the_wrong_length_is_refused(tmp_path):
    (tmp_path / "short.nv12").write_bytes(bytes(1920 * 1080))
    result = infer("nv12_mobilenet", tmp_path / "short.nv12")
    assert result.exit_code == 2 and "3110400 bytes" in result.stderr


def test_the_edge_pipeline_writes_a_picture(tmp_path):
    pixels = np.zeros((40, 70, 3), np.uint8)
    pixels[:, 30:] = 200
    Image.fromarray(pixels).save(tmp_path / "step.png")
    assert infer("edges", tmp_path / "step.png", "-o", tmp_path / "edges.png").exit_code == 0
    expected = np.zeros((40, 70), np.uint8)
    expected[:, 28:32] = 255
    np.testing.assert_equal(np.asarray(Image.open(tmp_path / "edges.png")), expected)


def test_a_parrot_in_an_nv12_frame_is_a_macaw(shared, tmp_path):
    """The built-in pipeline, around a trained model, on a frame with padded rows."""
    photo = Image.open(shared / "inputs/parrot.jpg").convert("RGB").resize((1080, 1080))
    rgb = np.pad(photo, [(0, 0), (420, 420), (0, 0)])
    frame = run("ref", "COLOR_CONVERT", rgb, format="rgb888", to="nv12", standard="bt709")
    rows = np.vstack([plane.reshape(-1, 1920) for plane in frame])
    np.pad(rows, [(0, 0), (0, 128)]).tofile(tmp_path / "parrot.nv12")
    (tmp_path / "trained.tflite").symlink_to(
        shared / "models/real/mobilenet_v2_1.0_224_int8.tflite"
    )
    text = (CONFIGS / "nv12_mobilenet.yaml").read_text()
    (tmp_path / "camera.yaml").write_text(text.replace("mobilenet_v2_int8", "trained.tflite"))
    words = [tmp_path / "camera.yaml", tmp_path / "parrot.nv12", "--stride", 2048, "--top", 1]
    words += ["--labels", shared / "inputs/imagenet_labels.txt", "--profile", "--json"]
    (result,) = json.loads(infer(*words).stdout)["runs"]
    assert "macaw" in json.dumps(result["outputs"])
    names = [layer["name"] for layer in result["profile"]["layers"]]
    assert {"rgb", "small"} <= set(names)
    assert sum(name.startswith("mobilenet/") for name in names) > 60
