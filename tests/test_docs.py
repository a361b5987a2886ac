"""Runs the examples of the README and the manual, page by page, beside stand-in files."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from armrun import formats
from armrun.backends.opencl import devices
from armrun.cli import main
from armrun.errors import Error
from armrun.tools import benchmark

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
MACHINE_OPTIONS = {"--cpus", "--isa", "--device"}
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
    Path("model_float.tflite").write_bytes(formats.tflite.write(formats.read_model("network.yaml")))
    quantized = formats.read_model("quantized.yaml")
    for name in ("model.tflite", "model_int8.tflite"):
        Path(name).write_bytes(formats.tflite.write(quantized))
    Path("photos").mkdir()
    for name in ("photo.jpg", "photos/a.jpg", "photos/b.png"):
        Image.radial_gradient("L").convert("RGB").save(name)
    Path("frame.nv12").write_bytes(bytes(2048 * 1080 * 3 // 2))
    Path("labels.txt").write_text("".join(f"class {letter}\n" for letter in "abcdefghij"))
    np.save("input.npy", np.zeros((1, 32, 32, 3), quantized.graphs[0].inputs[0].dtype))


def has_opencl():
    try:
        return bool(devices())
    except Error:
        return False


def run_command(line):
    words = shlex.split(line, comments=True)[1:]
    cut = next((i for i, word in enumerate(words) if word in (">", "|")), len(words))
    words, rest = words[:cut], words[cut:]
    needs_opencl = re.search(r"(?i)opencl|gpu|^tune", " ".join(words))
    is_whole_suite = words[0] in ("bench", "validate") and all(w[0] == "-" for w in words[1:2])
    if is_whole_suite or MACHINE_OPTIONS & set(words) or (needs_opencl and not has_opencl()):
        words.append("--help")  # unknown options are refused first
    elif words[0] == "bench":
        words += ["--seconds", "0.02", "--warmup", "1"]
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    absent = [word for word in words[1:] if not Path(word.split("=")[-1]).exists()]
    if re.search("(?i)no such file|does not exist", result.stderr):
        assert any(word.split("=")[-1] in result.stderr for word in absent), line
        return
    may_fail = words[0] == "compare" or "--min-snr" in words
    assert result.exit_code in ((0, 1, 3) if may_fail else (0,)), f"{line}\n{result.stderr}"
    if rest[:1] == [">"]:
        Path(rest[1]).write_text(result.stdout, "utf-8")


@each_page
def test_commands(page, folder, monkeypatch):
    monkeypatch.setattr(benchmark, "SETTLE_SECONDS", 0)
    for language, prompt in (("sh", ""), ("console", r"\$ ")):
        for block in blocks(page, language):
            pattern = rf"(?m)^{prompt}(?:\.venv/bin/)?(armrun .*)"
            for line in re.findall(pattern, block.replace("\\\n", " ")):
                run_command(line)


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
