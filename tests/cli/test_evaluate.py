"""`evaluate` on data sets whose scores are known, mAP beside pycocotools, and quantizing."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sketches import model_of, saved
from test_detectors import detector, invoke, raw_head

import armrun
from armrun.tools.evaluate.datasets import read_samples
from armrun.tools.evaluate.scores import Precisions
from armrun.tools.infer.answers import Found
from armrun.tools.validate.cases import const, f32

# A picture's class, and its colour. The model takes the last green one for red.
PICTURES = [("red", "red")] * 3 + [("dark_green", "lime"), ("dark_green", "red"), ("Blue", "blue")]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    def draw(g):
        x = g.layer("CONV_2D", f32(1, 8, 8, 3), const(f32(values=np.eye(3)[:, None, None])), None)
        weights = const(f32(values=np.eye(7, 3) * 2))
        x = g.layer("FULLY_CONNECTED", g.layer("MEAN", x, [1, 2]), weights, None)
        x.name = "head/dense"
        return g.layer("SOFTMAX", x)

    monkeypatch.chdir(tmp_path)
    saved(model_of(draw)[0], tmp_path)
    (tmp_path / "labels.txt").write_text(
        "red\nn01234567 green, dark green\nblue\ncrane\ncrane\nx\ny\n"
    )
    for number, (name, colour) in enumerate(PICTURES):
        (tmp_path / "set" / name).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (10, 12), colour).save(tmp_path / "set" / name / f"a {number}.png")
    return tmp_path


def evaluate(*arguments, status=0):
    result = invoke("evaluate", *arguments, "--json")
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if result.stdout else result.stderr


def test_subfolders_are_classes(folder):
    (result,) = evaluate("model.tflite", "set", "--labels", "labels.txt")["results"]
    assert (result["top1"], result["top5"]) == (5 / 6, 5 / 6)
    assert result["interval"] == pytest.approx([0.4365, 0.9699], abs=1e-4)
    assert result["classes"][0] == {"class": 1, "name": "dark_green", "score": 0.5, "count": 2}


@pytest.mark.parametrize(
    "form",
    ["{} {}\n", "{},{}\r\n\r\n", '"{}";"{}";\n', "{}\t{}\r", "{} , {}\n,\n"],
)
def test_a_list_as_people_save_it(folder, form):
    numbers = {"red": 0, "dark_green": 1, "Blue": 2}
    rows = [
        form.format(f"{name}\\a {at}.png", numbers[name]) for at, (name, _) in enumerate(PICTURES)
    ]
    (folder / "list.csv").write_text("\ufeffMy set\nfile,class\n" + "".join(rows), newline="")
    assert (
        evaluate("model.tflite", "set", "--annotations", "list.csv")["results"][0]["top1"] == 5 / 6
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [("purple", "no class 'purple'"), ("7", "no class '7'"), ("crane", "the labels [3, 4]")],
)
def test_a_class_must_match_one_label(folder, name, message):
    (folder / "set/red").rename(folder / "set" / name)
    assert message in evaluate("model.tflite", "set", "--labels", "labels.txt", status=2)


def colours(name, count, first, *tail):
    """Red, green and blue are its classes from `first` on."""

    def draw(g):
        weights = const(f32(values=np.eye(count, 3, -first)))
        x = g.layer("FULLY_CONNECTED", g.layer("MEAN", f32(1, 8, 8, 3), [1, 2]), weights, None)
        return g.layer(tail[0], x, *tail[1:]) if tail else x

    return saved(model_of(draw)[0], Path()).rename(f"{name}.tflite")


def test_numbers_suit_imagenet_with_and_without_its_background(folder):
    (folder / "set/Blue/a 5.png").rename(folder / "set/at 10.15.32 AM.png")
    (folder / "list.txt").write_text("red/a 0.png 0\nat 10.15.32 AM.png 2\n")
    models = colours("a", 1000, 0), colours("b", 1001, 1), colours("c", 5, 1)
    result = invoke("evaluate", *models, "set", "--annotations", "list.txt", "--json")
    scores = [(x["top1"], x["agreement"]) for x in json.loads(result.stdout)["results"]]
    assert scores == [(1, 1), (1, 1), (0, 0)]
    assert [x[0] for x in result.stderr.splitlines() if "off by one" in x] == ["c"]


def test_a_yaml_networks_size_includes_its_weights(folder):
    assert invoke("convert", colours("a", 1000, 0), "a.yaml").exit_code == 0
    (folder / "list.txt").write_text("Blue/a 5.png 2")
    assert evaluate("a.yaml", "set", "--annotations", "list.txt")["results"][0]["bytes"] > 12_000


def test_a_model_may_give_only_its_best_class(folder):
    model = colours("best", 7, 0, "ARG_MAX", 1)
    assert evaluate(model, "set", "--labels", "labels.txt")["results"][0]["top1"] == 5 / 6
    (folder / "list.txt").write_text("Blue/a 5.png 2")
    assert evaluate(model, "set", "--annotations", "list.txt")["results"][0]["top1"] == 1


def test_a_bad_picture_is_counted_and_the_rest_go_on(folder):
    (folder / "set/Blue/a 0.png").write_bytes(b"\x89PNG")
    document = evaluate("model.tflite", "set", "--labels", "labels.txt", status=2)
    assert (document["files"], document["results"][0]["top1"]) == (6, 5 / 6)
    assert [each["file"] for each in document["failed"]] == ["set/Blue/a 0.png"]


def test_a_quantized_form_stands_beside_its_source(folder):
    for name, kept in ("int8", []), ("mixed", ["--keep-float", "head/*"]):
        flags = ["--quantize", "int8", "-i", "set", *kept]
        assert invoke("convert", "model.tflite", f"{name}.tflite", *flags).exit_code == 0
        layers = armrun.load(f"{name}.tflite").graph.layers
        types = [x.input(1).dtype.name for x in layers if x.kind in ("CONV_2D", "FULLY_CONNECTED")]
        assert types == ["int8", "float32" if kept else "int8"]
    arguments = "model.tflite", "int8.tflite", "set", "--labels", "labels.txt"
    assert [(x["top1"], x["agreement"]) for x in evaluate(*arguments)["results"]] == [
        (5 / 6, 1)
    ] * 2
    assert "83.3%" in invoke("evaluate", *arguments).stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--quantize int8", "add -i FOLDER"),
        ("-i set", "need --quantize"),
        ("--quantize int8 -i set --keep-float tail", "'tail' matches no layer"),
        ("--quantize int8 -i labels.txt", "labels.txt"),
    ],
)
def test_a_bad_conversion_writes_nothing(folder, flags, message):
    result = invoke("convert", "model.tflite", "out.tflite", *flags.split())
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert not (folder / "out.tflite").exists()


def test_quantizing_keeps_scores_beside_boxes_and_calibrates_at_real_sizes(folder):
    def draw(g):
        image = g.tensor(f32(1, 1, 1, 3))
        image.shape_signature = (1, -1, -1, 3)
        x = g.layer("REDUCE_MAX", image, [1, 2])
        parts = (g.layer("MUL", x, const(f32(values=[gain]))) for gain in (640, 0.5))
        return g.layer("TRANSPOSE", g.layer("CONCATENATION", *parts, axis=1), [1, 0])

    saved(model_of(draw)[0], folder)
    Image.fromarray(np.eye(8, dtype=np.uint8) * 255).save("line.png")
    flags = "--quantize", "int8", "-i", "line.png", "--normalize", "0..1"
    assert invoke("convert", "model.tflite", "out.tflite", *flags).exit_code == 0
    (got,) = armrun.load("out.tflite").run(np.ones((1, 1, 1, 3), np.float32))
    assert got.ravel() == pytest.approx([640] * 3 + [0.5] * 3, rel=0.01)


def coco(images, boxes):
    return {
        "images": [{"id": at, "file_name": name} for at, name in enumerate(images)],
        "categories": [{"id": 3, "name": "cat"}, {"id": 7, "name": "Dog"}],
        "annotations": [
            {"id": at + 1, "image_id": image, "category_id": kind, "bbox": box}
            | {"iscrowd": is_crowd, "area": box[2] * box[3]}
            for at, (image, kind, box, is_crowd) in enumerate(boxes)
        ],
    }


def test_a_detector_is_scored_in_the_photos_pixels(tmp_path):
    model, file = detector(tmp_path, raw_head()), tmp_path / "boxes.json"
    boxes = [(0, 7, [50, 25, 100, 50], 0), (0, 3, [50, 25, 72, 50], 0)]  # IoU 1 and 0.72
    file.write_text(json.dumps(coco(["wide.png"], boxes)))
    (result,) = evaluate(model, tmp_path, "--annotations", file)["results"]
    assert (result["map"], result["map50"]) == (0.75, 1)
    np.save(tmp_path / "a.npy", np.zeros((1, 64, 64, 3), np.float32))
    file.write_text(json.dumps(coco(["a.npy"], boxes)))
    assert "need a picture" in evaluate(model, tmp_path, "--annotations", file, status=2)
    file.write_text('{"images": []}')
    assert "lacks 'categories'" in evaluate(model, tmp_path, "--annotations", file, status=2)


@pytest.mark.parametrize("seed", range(3))
def test_map_is_that_of_pycocotools(tmp_path, seed):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    random, file = np.random.default_rng(seed), tmp_path / "boxes.json"
    boxes = [
        (
            int(random.integers(12)),
            int(random.choice([3, 7])),
            random.integers(20, 60, 4).tolist(),
            int(random.random() < 0.15),
        )
        for _ in range(70)
    ]
    file.write_text(json.dumps(coco(["a.png"] * 14, boxes)))
    guesses = [
        {"image_id": image + (random.random() < 0.1), "category_id": kind}
        | {"bbox": (box + random.integers(-6, 7, 4)).tolist(), "score": random.integers(1, 40) / 64}
        for image, kind, box, _ in boxes[:60] * 2 + boxes[:1] * 150
    ]
    truth = COCO(file)
    truth.dataset["info"] = {}
    theirs = COCOeval(truth, truth.loadRes(guesses), "bbox")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()

    ours = Precisions()
    for at, sample in enumerate(read_samples(tmp_path, file)[0]):
        own = sorted((x for x in guesses if x["image_id"] == at), key=lambda x: -x["score"])
        corners = (np.reshape(x["bbox"], (2, 2)).cumsum(0).ravel() / 256 for x in own)
        found = [
            Found(x["category_id"], None, x["score"], tuple(box)) for x, box in zip(own, corners)
        ]
        ours.add(found, [{"cat": 3, "Dog": 7}[x] for x in sample.classes], sample.boxes, (256, 256))
    figures = ours.figures()[0]
    assert 0.05 < figures["interval"][0] < figures["map"] < figures["interval"][1]
    assert [figures["map"], figures["map50"]] == pytest.approx(theirs.stats[:2], abs=1e-9)
