"""YOLO exports, poses and --fit, on made-up heads with known answers and on a published model."""

import json
import zipfile

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from sketches import model_of, saved

from armrun.cli import main
from armrun.tools.validate.cases import const, f32

ANCHORS = 84  # of a 64x64 input
NAMES = {0: "cat", 1: "dog"}


def detector(folder, head, file="metadata.json", **stated):
    """Whatever the picture, it gives `head`."""

    def draw(g):
        mean = g.layer("MEAN", f32(1, 64, 64, 3), [0, 1, 2, 3])
        return g.layer("ADD", const(f32(values=head)), g.layer("MUL", mean, const(f32(values=0))))

    path = saved(model_of(draw)[0], folder)
    if file:
        document = {"task": "detect", "names": NAMES} | stated
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(file, json.dumps(document) if "json" in file else repr(document))
    Image.new("RGB", (200, 100), "red").save(folder / "wide.png")
    return path


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def found(model, *options, picture=None):
    result = invoke("infer", model, picture or model.with_name("wide.png"), "--json", *options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["runs"][0]["outputs"][0]["results"]


def raw_head(scale=1, extra=()):
    """A dog, a weaker copy of it, and a cat in the same place."""
    rows = np.zeros((ANCHORS, 6 + len(extra)))
    rows[:3, :6] = [[0.5, 0.5, 0.5, 0.25, *x] for x in ((0.1, 0.9), (0, 0.8), (0.6, 0))]
    rows[:, :4] *= scale
    rows[:3, 6:] = extra
    return rows.T[None]


@pytest.mark.parametrize("file", ["metadata.json", "temp_meta.txt", None])
@pytest.mark.parametrize("scale", [1, 64])
def test_a_raw_head_is_suppressed_and_put_on_the_photo(tmp_path, file, scale):
    results = found(detector(tmp_path, raw_head(scale), file))
    assert [(x["class"], x["label"]) for x in results] == [(1, file and "dog"), (0, file and "cat")]
    assert results[0]["box_pixels"] == [50, 25, 150, 75]


@pytest.mark.parametrize(
    ("fit", "box"), [("stretch", [50, 37.5, 150, 62.5]), ("CROP", [75, 37.5, 125, 62.5])]
)
def test_other_fits(tmp_path, fit, box):
    assert found(detector(tmp_path, raw_head()), "--fit", fit)[0]["box_pixels"] == box


@pytest.mark.parametrize("file", ["metadata.json", None])
def test_a_decoded_head_is_taken_as_it_is(tmp_path, file):
    head = np.zeros((1, 300, 6))
    head[0, :2] = [[16, 24, 48, 40, 0.7, 1], [16, 24, 48, 40, 0.6, 1]]
    results = found(detector(tmp_path, head, file))
    assert [(x["class"], x["box_pixels"]) for x in results] == [(1, [50, 25, 150, 75])] * 2


def test_yolov5_multiplies_by_its_objectness(tmp_path):
    head = np.zeros((1, 3 * ANCHORS, 7))
    head[0, 5] = [0.5, 0.5, 0.5, 0.25, 0.8, 0.1, 0.75]
    (only,) = found(detector(tmp_path, head, None))
    assert (only["class"], only["score"]) == (1, pytest.approx(0.6))


def test_keypoints_are_listed_and_drawn(tmp_path):
    head = raw_head(extra=[0.25, 0.5, 0.9, 0.5, 0.625, 0.1])
    model = detector(tmp_path, head, task="pose", kpt_shape=[2, 3])
    points = found(model, "--draw", tmp_path / "out.png")[0]["keypoints"]
    assert [(x["x"], x["y"]) for x in points] == [(50, 50), (100, 75)]

    pose = np.tile([0.25, 0.5, 0.8], (1, 1, 17, 1))
    model = detector(tmp_path, pose, None)
    (person,) = found(model, "--draw", tmp_path / "out.png")
    assert person["keypoints"][5] == {
        "keypoint": "left shoulder",
        "x": 100,
        "y": 25,
        "score": pytest.approx(0.8),
    }
    assert "right ankle" in invoke("infer", model, tmp_path / "wide.png").stdout
    assert len(Image.open(tmp_path / "out.png").crop((195, 45, 205, 55)).getcolors()) > 1


def test_draw_says_what_it_cannot_decode(tmp_path):
    model = detector(tmp_path, raw_head(extra=[0.3]), task="obb")
    result = invoke("infer", model, tmp_path / "wide.png", "--draw", tmp_path / "out.png")
    assert result.exit_code == 2
    assert "cannot decode outputs of [1, 7, 84]" in result.stderr


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_boxes_are_on_the_upright_photo(tmp_path, suffix):
    (exif := Image.Exif())[0x112] = 6
    Image.new("RGB", (100, 200)).save(picture := tmp_path / f"side.{suffix}", exif=exif)
    best = found(detector(tmp_path, raw_head()), picture=picture)[0]
    assert best["box_pixels"] == [50, 25, 150, 75]


def test_names_may_be_a_list_and_the_size_one_number(tmp_path):
    model = detector(tmp_path, raw_head(), names=["cat", "dog"], imgsz=64)
    assert found(model)[0]["label"] == "dog"


@pytest.mark.parametrize("stated", [{"names": 7}, {"imgsz": [1e999, 1]}, {"imgsz": [-5, 5]}])
def test_damaged_metadata_is_an_error(tmp_path, stated):
    result = invoke("infer", detector(tmp_path, raw_head(), **stated), tmp_path / "wide.png")
    assert (result.exit_code, "export metadata is damaged" in result.stderr) == (2, True)


@pytest.mark.parametrize("command", [["convert"], ["compile", "-o"]])
def test_the_metadata_goes_with_the_model(tmp_path, command):
    target = tmp_path / ("other.armrun" if command[1:] else "other.tflite")
    assert invoke(command[0], detector(tmp_path, raw_head()), *command[1:], target).exit_code == 0
    assert found(target)[0]["label"] == "dog"


def test_folders_are_read_with_their_subfolders(tmp_path):
    model = detector(tmp_path, raw_head())
    for name in ("a/1.png", "a/b/2.png", ".hidden/3.png", "a/.4.png"):
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (9, 9)).save(tmp_path / "photos" / name)
    runs = json.loads(invoke("infer", model, tmp_path / "photos", "--json").stdout)["runs"]
    assert [run["files"][0][-5:] for run in runs] == ["1.png", "2.png"]


def test_a_published_export_finds_the_hot_dog(shared):
    model = shared / "models/detect/yolov8n_coco_hybrid.tflite"
    (only,) = found(model, picture=shared / "inputs/hot_dog.jpg")
    assert (only["label"], only["score"]) == ("hot dog", pytest.approx(0.91, abs=0.02))
    assert only["box_pixels"] == pytest.approx([90, 82, 482, 230], abs=2)
