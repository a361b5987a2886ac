"""Runs the examples of the README and the manual, page by page, beside stand-in files."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx_models
import pytest
from bundles import bundle
from click.testing import CliRunner
from PIL import Image

from armrun import formats
from armrun.backends.opencl import devices
from armrun.cli import bench, main
from armrun.errors import Error
from armrun.formats import tflite
from armrun.tools.bench import benchmark

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NETWORK = """
name: classifier
inputs:
  image: {shape: [-1, 32, 32, 3], dtype: float32}
layers:
  - {type: conv2d, filters: 8, kernel: 3, stride: 2, activation: relu}
  - {type: average_pool2d, size: 16}
  - {type: fully_connected, units: 10}
  - {type: softmax}
"""
CLASSIFIER = """(float[1,3,32,32] x, float[8,3,3,3] W, float[8,10] D) => (float[] y) {
    a = Conv (x, W)
    b = MaxPool <kernel_shape = [3,3], pads = [1,1,1,1], strides = [2,2]> (a)
    c = GlobalAveragePool (b)
    d = Flatten (c)
    y = Gemm (d, D)
}"""
ONNX = """(float[batch,3,32,32] image, float[10,3,3,3] W) => (float[batch,10] y) {
    a = Conv (image, W) b = GlobalAveragePool (a) c = Flatten (b) y = Softmax (c) }"""
OTHERS = {
    "stream": """
inputs: {audio: {shape: [1, 4]}, state: {shape: [1, 4]}}
layers: [{type: add, inputs: [audio, state]}]""",
    "style": """
inputs: {image: {shape: [1, 8, 8, 3]}, style: {shape: [3]}}
layers: [{type: mul, inputs: [image, style]}]""",
}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, *languages):
    found = re.findall(r"^( *)```(\w*)\n(.*?)^\1```", page.read_text("utf-8"), re.M | re.S)
    return [
        re.sub(f"(?m)^{indent}", "", body)
        for indent, language, body in found
        if language in languages
    ]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("network.yaml").write_text(NETWORK)
    Path("quantized.yaml").write_text(NETWORK + "quantize: int8\n")
    Path("model_float.tflite").write_bytes(tflite.write(formats.read_model("network.yaml")))
    quantized = formats.read_model("quantized.yaml")
    for name in ("model.tflite", "model_int8.tflite"):
        Path(name).write_bytes(tflite.write(quantized))
    for name, text in OTHERS.items():
        Path(f"{name}.yaml").write_text(text)
        Path(f"{name}.tflite").write_bytes(tflite.write(formats.read_model(f"{name}.yaml")))
    arrays = {"audio": np.ones((1, 4), np.float32), "state": np.zeros((1, 4), np.float32)}
    np.savez("both.npz", **arrays)
    for name, array in (arrays | {"style": np.ones(3, np.float32)}).items():
        np.save(f"{name}.npy", array)
    bundle(Path("model.litertlm"))
    onnx_models.saved(onnx_models.model(ONNX), tmp_path)
    onnx_models.saved(onnx_models.model(CLASSIFIER), tmp_path, "resnet18.onnx")
    for name in ("photo.jpg", "photos/class_a/1.jpg", "photos/class_b/2.png"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.radial_gradient("L").convert("RGB").save(name)
    Path("frame.nv12").write_bytes(bytes(2048 * 1080 * 3 // 2))
    Path("labels.txt").write_text("".join(f"class {letter}\n" for letter in "abcdefghij"))
    np.save("input.npy", np.zeros((1, 32, 32, 3), quantized.graphs[0].inputs[0].dtype))


def has_opencl():
    try:
        return bool(devices())
    except Error:
        return False


def commands(page):
    for language, prompt in (("sh", ""), ("console", r"\$ ")):
        for block in blocks(page, language):
            pattern = rf"(?m)^{prompt}(?:\.venv/bin/)?(armrun .*)"
            yield from re.findall(pattern, block.replace("\\\n", " "))


def run_command(line):
    """As it is written, but briefly, and on the cores and the device that this machine has."""
    words = shlex.split(line, comments=True)[1:]
    cut = next((i for i, word in enumerate(words) if word in (">", "|")), len(words))
    words, rest = words[:cut], words[cut:]
    own = {"--cpus": ",".join(map(str, os.sched_getaffinity(0))), "--device": "0"}
    words = [own.get(before, word) for before, word in zip(["", *words], words)]
    if words[0] == "bench":
        words += ["--seconds", "0.02", "--warmup", "1"]
    elif words[0] == "validate" and all(word[0] == "-" for word in words[1:2]):
        words += ["--operator", "SQUARE"]
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    statuses = (0, 1, 3) if {"compare", "--baseline"} & {*words} else (0,)  # it follows the clock
    assert result.exit_code in statuses, f"{line}\n{result.stderr}"
    assert result.stdout and "has no effect" not in result.stderr, f"{line}\n{result.stderr}"
    if rest[:1] == [">"]:
        Path(rest[1]).write_text(result.stdout, "utf-8")


@each_page
def test_commands(page, folder, monkeypatch):
    monkeypatch.setattr(benchmark, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(bench, "SUITE", ("network.yaml", "quantized.yaml"))
    lines = list(commands(page))
    lines = [line for line in lines if not re.search("--host|--report", line)]  # see test_boards
    left = [line for line in lines if re.search("(?i)opencl|gpu| tune ", line) and not has_opencl()]
    for line in lines:
        if line not in left:
            run_command(line)
    if left:
        pytest.skip(f"there is no OpenCL device for {left}")


def test_a_missing_file_fails_an_example(folder):
    with pytest.raises(AssertionError, match="no such file"):
        run_command("armrun infer absent.tflite")


@each_page
def test_no_command_escapes_by_its_fence(page):
    for block in blocks(page, "", "text", "bash", "shell"):
        assert not re.search(r"(?m)^(\$ )?armrun [^[\n]*$", block), block  # a synopsis has [


@each_page
def test_named_scripts_exist(page):
    for name in re.findall(r"\b(?:benchmarks|tests|scripts)/[\w.-]*\w", page.read_text("utf-8")):
        assert (ROOT / name).exists(), name


@each_page
def test_networks(page, folder):
    for block in blocks(page, "yaml"):
        if re.search("(?m)^inputs:", block) and re.search("(?m)^layers:", block):
            Path("example.yaml").write_text(block, "utf-8")
            result = CliRunner().invoke(main, ["infer", "example.yaml"], catch_exceptions=False)
            assert result.exit_code == 0, f"{block}\n{result.stderr}"


@each_page
def test_python(page, folder):
    """A page's blocks build on each other. They get a process, as some register operators."""
    if script := "\n".join(blocks(page, "python")):
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@each_page
def test_links(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall("(?m)^#+ (.*)", path.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_make_targets_exist():
    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
    named = [
        name
        for page in PAGES
        for name in re.findall(r"(?m)(?:^|`)make ([a-z-]+)\b(?: *#|`|$)", page.read_text("utf-8"))
    ]
    assert named and set(named) <= set(targets)
