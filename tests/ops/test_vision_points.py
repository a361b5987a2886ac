"""Detectors at any size and thread count, their bad options, and their points in `infer`."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from natively import check_natively
from PIL import Image

import armrun
from armrun.backends.opencl import driver
from armrun.cli import main
from armrun.errors import Unsupported
from armrun.tools.validate.cases import given
from armrun.tools.validate.cases.vision import WHOLE_PLANE, case, image

each = pytest.mark.parametrize


def infer(*words):
    return CliRunner().invoke(main, ["infer", *map(str, words)], catch_exceptions=False)


def results(result, name):
    runs = json.loads(result.stdout)["runs"]
    return [each["results"] for run in runs for each in run["outputs"] if each["name"] == name]


@pytest.fixture
def photo(shared):
    return Image.open(shared / "inputs/cats_and_dogs.jpg").convert("RGB").resize((700, 540))


@each("name", [*WHOLE_PLANE.split(), "MEAN_STD_DEV", "HOG_DESCRIPTOR"])
def test_any_size_gives_the_result_of_the_reference(name):
    marks = {"tolerance": 2e-5} if name not in WHOLE_PLANE else {}
    for size in ((1, 1), (1, 40), (33, 1), (7, 7), (8, 135), (260, 257)):  # threads split the last
        check_natively(case(name, image(*size), **marks))


def test_flow_gives_the_bits_of_the_reference_on_any_thread_count(photo):
    old = np.asarray(photo.convert("L"))
    points = np.random.default_rng(0).uniform(-5, 600, (40, 2)).astype(np.float32)
    for window in (4, 29):
        arrays = map(given, (old, np.roll(old, (3, -9), (0, 1)), points))
        check_natively(case("OPTICAL_FLOW", *arrays, window=window))


def test_only_the_serial_step_leaves_opencl():
    try:
        driver.choose_device(None)
    except Unsupported as error:
        pytest.skip(str(error))
    model = case("FAST_CORNERS", image(20, 30)).model()
    plan = armrun.Network(model, "opencl,neon").plan()
    assert [segment.backend.name for segment in plan.segments] == ["opencl", "neon"]
    assert ["serial by nature" in each.reason for each in plan.fallbacks] == [True]


@each(
    ("shape", "layer", "message"),
    [
        ([9, 9, 3], "histogram", "must be one plane.*to: gray"),
        ([9, 40000], "integral_image", "sides from 1 to 32768"),
        ([9, 9], "histogram, bins: 0", "its bins is 0, and must be from 1 to 256"),
        ([9, 9], "gaussian_pyramid, levels: 0", "from 1 to 16"),
        ([9, 9], "non_linear_filter, mask: [[1, 1], [1, 1]]", "3 rows of 3"),
        ([9, 9], "non_linear_filter, mask: ring", "unknown value 'ring'"),
        ([9, 9], "canny_edge, lower: 9, upper: 3", "must not be below"),
        ([9, 9], "canny_edge, size: 4", "3 or 5 or 7"),
        ([9, 9], "fast_corners, threshold: 0", "from 1 to 255"),
        ([9, 9], "fast_corners, max_points: 0", "from 1 to 1048576"),
        ([9, 9], "harris_corners, block: 2", "its block is 2"),
        ([9, 9], "hog_descriptor, block: 12", "1 to 8 cells"),
        ([9, 9], "hog_descriptor, cell: 1", "1 to 8 cells"),
        ([9, 9], "hog_descriptor, norm: l2, clip: 0.5", "needs `norm: l2hys`"),
        ([9, 9], "hog_detector, cell: 0", "its cell is 0"),
        ([9, 9], "hog_detector, window: 20", "a block and whole strides"),
        ([9, 9], "hog_detector, weights: [1.5]", r"must be \[3781\]"),
        ([9, 9], "optical_flow, old: x, new: x, points: [1.5, 2]", "rows of 2 or 3"),
        ([9, 9], "optical_flow, old: x, new: x, points: [[1, 2]], window: 31", "from 3 to 29"),
        ([9, 9], "accumulate, accumulator: x", "must be int16"),
    ],
)
def test_bad_layers_are_refused(tmp_path, shape, layer, message):
    text = f"inputs: {{x: {{shape: {shape}, dtype: uint8}}}}\nlayers: [{{type: {layer}}}]"
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(armrun.Error, match=message):
        armrun.load(tmp_path / "bad.yaml")


def test_corners_are_listed_and_painted(tmp_path):
    pixels = np.zeros((330, 400, 3), np.uint8)
    pixels[100:200, 50:300] = 200
    Image.fromarray(pixels).save(tmp_path / "box.png")
    result = infer("corners", tmp_path / "box.png", "--json", "--draw", tmp_path / "drawn.png")
    found = [(point["x"], point["y"]) for point in results(result, "corners")[0]]
    assert found == [(50, 100), (299, 100), (50, 199), (299, 199)]
    painted = np.argwhere((np.asarray(Image.open(tmp_path / "drawn.png")) != pixels).any(2))
    distances = np.abs(painted[:, None, ::-1] - found).max(2)
    assert distances.min(0).max() == 0 and distances.min(1).max() <= 3
    assert "max_points" not in result.stderr
    assert "corners: 4 points" in infer("corners", tmp_path / "box.png").stdout


def test_a_picture_without_corners_is_still_drawn(tmp_path):
    Image.new("RGB", (2, 1)).save(tmp_path / "tiny.png")
    result = infer("corners", tmp_path / "tiny.png", "--draw", tmp_path / "drawn.png")
    assert "corners: 0 points" in result.stdout and (tmp_path / "drawn.png").exists()


def test_a_full_list_says_so(shared):
    assert "reached its max_points, 500" in infer("corners", shared / "inputs/parrot.jpg").stderr


@each("compiled", [False, True])
def test_track_follows_corners_through_a_folder(photo, tmp_path, compiled):
    (tmp_path / "frames").mkdir()
    for at in range(3):
        frame = photo.crop((7 * at, 40 - 3 * at, 640 + 7 * at, 520 - 3 * at))
        frame.save(tmp_path / f"frames/{at}.bmp")
    model = tmp_path / "track.armrun" if compiled else "track"
    if compiled:
        armrun.load("track").save(model)
    words = [model, tmp_path / "frames", "--json"]
    result = infer(*words, "--keep-state", "--draw", tmp_path / "drawn.bmp")
    (corners, *_), (first, _, last) = results(result, "corners"), results(result, "tracks")
    assert not first and len(last) > 0.8 * len(corners) > 50
    for point in last:
        start = corners[point["row"]]
        moves = point["dx"], point["dy"], point["x"] - start["x"], point["y"] - start["y"]
        assert moves == pytest.approx((-7, 3, -14, 6), abs=0.1)
    is_painted = (np.asarray(Image.open(tmp_path / "drawn-3-2.bmp")) != np.asarray(frame)).any(2)
    assert all(is_painted[round(p["y"] - 5), round(p["x"] + 12)] for p in last[:20])  # the tracks
    assert not any(results(infer(*words), "tracks"))
