"""The commands infer, validate, inspect and devices, as users call them."""

import json
import os
import re
import resource
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from armrun.backends.cpu.target import isas
from armrun.cli import COMMANDS, main
from armrun.cli import validate as validate_command
from armrun.formats import read_model, tflite
from armrun.network import Network
from armrun.ops import OPERATORS

NETWORKS = {
    "colours": """
inputs: {image: {shape: [1, 8, 8, 3]}}
layers: [{type: mean, axes: [1, 2]}, {type: softmax, name: scores, beta: 4}]""",
    "regions": """
inputs: {image: {shape: [1, 16, 16, 3]}}
layers: [{type: arg_max, axis: 3}]""",
    "negative": """
inputs: {image: {shape: [1, 16, 16, 3]}}
layers: [neg]""",
    "difference": """
inputs: {a: {shape: [-1, 2]}, b: {shape: [-1, 2]}}
layers: [{type: sub, inputs: [a, b], name: gap}]""",
    "frame": """
inputs: {y: {shape: [2, 2], dtype: uint8}, uv: {shape: [1, 1, 2], dtype: uint8}}
layers:
  - {type: reshape, inputs: [uv], shape: [1, 2]}
  - {type: concatenation, inputs: [y, previous], axis: 0}""",
    "logarithm": """
inputs: {x: {shape: [4]}}
layers: [neg, {type: log, name: "../[red]x\\e[2J\\" <b>"}, {type: add, b: 1, name: "[/]"}]""",
    "bytes": """
inputs: {x: {shape: [2], dtype: int8, scale: 0.5, zero_point: 1}}
layers: [dequantize]""",
    "memory": """
inputs: {x: {shape: [1, 2, 3]}}
layers: [{type: unidirectional_sequence_lstm, units: 2}]""",
    "float": """
inputs: {image: {shape: [1, 8, 8, 3]}}
layers:
  - {type: conv2d, filters: 8, kernel: 3, name: stem}
  - {type: conv2d, filters: 4, name: left}
  - {type: conv2d, filters: 4, name: right, inputs: [stem]}
  - {type: add, inputs: [left, right]}
  - {type: fully_connected, units: 10}""",
}
NETWORKS["int8"] = NETWORKS["float"] + "\nquantize: int8"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COLUMNS", raising=False)
    for name, text in NETWORKS.items():
        Path(f"{name}.yaml").write_text(text)
    Path("labels.txt").write_text("red\ngreen\n[bold]blue\n")
    Path("photos").mkdir()
    for colour in ("red", "blue"):
        Image.new("RGB", (20, 10), colour).save(f"photos/{colour}.png")


def armrun(line, status=0):
    """Runs a command line, and checks its exit status."""
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def document(line, status=0):
    return json.loads(armrun(f"{line} --json", status).stdout, parse_constant=pytest.fail)


def values(line):
    return [run["outputs"][0]["values"] for run in document(line)["runs"]]


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_every_help_has_an_example(name):
    assert f"  armrun {name}" in armrun(f"{name} --help").stdout.partition("Example")[2]


def test_version_and_completion():
    assert armrun("--version").stdout.startswith("armrun, version 0.")
    typed = {"_ARMRUN_COMPLETE": "bash_complete", "COMP_WORDS": "armrun va", "COMP_CWORD": "1"}
    assert CliRunner().invoke(main, env=typed, prog_name="armrun").stdout == "plain,validate\n"


@pytest.mark.parametrize("words", ["infer", "infer m", "infer m -i", "bench", "inspect", "convert"])
def test_file_names_are_completed(words):
    typed = {"COMP_WORDS": f"armrun {words} ph", "COMP_CWORD": str(len(words.split()) + 1)}
    typed["_ARMRUN_COMPLETE"] = "bash_complete"
    assert CliRunner().invoke(main, env=typed, prog_name="armrun").stdout == "file,ph\n"


def test_a_photo_gives_labelled_classes_and_says_what_was_assumed():
    result = armrun("infer colours.yaml photos/blue.png --labels labels.txt --top 1")
    assert result.stdout.splitlines()[-1].split() == ["0.999", "2", "[bold]blue"]
    assert "resized from 20x10 to 8x8" in result.stderr and "--normalize" in result.stderr
    assert f"({isas()[0]})" in result.stderr


def test_random_input_is_said_and_seeded():
    assert "random (seed 0)" in armrun("infer colours.yaml").stderr
    assert values("infer colours.yaml") == values("infer colours.yaml --seed 0")
    assert values("infer colours.yaml") != values("infer colours.yaml --seed 1")
    assert np.shape(values("infer difference.yaml --shape a=3x2 --shape b=3x2")) == (1, 3, 2)


def test_one_bad_file_in_a_folder_does_not_stop_the_rest():
    Path("photos/broken.png").write_text("<html>")
    runs = document("infer colours.yaml photos -o out.npy", 2)["runs"]
    assert "broken.png: it is not a picture" in runs[1]["error"]
    assert [runs[at]["outputs"][0]["results"][0]["class"] for at in (0, 2)] == [2, 0]
    assert [np.load(f"out-{tag}.npy").argmax() for tag in ("1-blue", "3-red")] == [2, 0]


def test_a_broken_link_in_a_folder_is_reported():
    Path("linked").mkdir()
    Image.new("RGB", (8, 8)).save("linked/a.png")
    Path("linked/b.png").symlink_to("gone.png")
    first, second = document("infer colours.yaml linked", 2)["runs"]
    assert first["outputs"] and "no such file" in second["error"]


def test_classes_that_tie_at_zero_are_listed_only_on_request():
    Path("peaks.yaml").write_text("inputs: {x: {shape: [1, 7]}}\nlayers: [softmax]")
    Path("x.txt").write_text("0 0 0 500 0 501 0")
    for option, classes in ("", [5, 3]), ("--top 3", [5, 3, 0]):
        (output,) = document(f"infer peaks.yaml x.txt {option}")["runs"][0]["outputs"]
        assert [each["class"] for each in output["results"]] == classes


def test_a_table_of_numbers_is_not_drawn_as_a_picture():
    layers = "layers: [{type: reshape, shape: [1, 64, 12]}]"
    Path("table.yaml").write_text(f"inputs: {{x: {{shape: [1, 16, 16, 3]}}}}\n{layers}")
    Image.new("RGB", (8, 8)).save("a.png")
    assert "cannot decode" in armrun("infer table.yaml a.png --draw b.png", 2).stderr


def test_a_mask_is_summarised_and_drawn():
    picture = Image.new("RGB", (640, 640), "red")
    picture.paste("blue", (480, 0, 640, 640))
    picture.save("two.png")
    (run,) = document("infer regions.yaml two.png --labels labels.txt --draw drawn.png")["runs"]
    shares = {each["label"]: each["share"] for each in run["outputs"][0]["results"]}
    assert shares == {"red": 0.75, "[bold]blue": 0.25}
    drawn = Image.open("drawn.png")
    assert drawn.getpixel((300, 500)) == (255, 0, 0)
    assert drawn.getpixel((600, 500)) != (0, 0, 255)


def test_a_picture_output_is_saved_as_one():
    armrun("infer negative.yaml photos/red.png -o out.png")
    assert Image.open("out.png").getpixel((3, 3)) == (0, 255, 255)


@pytest.mark.parametrize(
    "inputs",
    ["a.npy b.txt", "-i b=b.txt -i a=a.npy", "-i 1=b.txt a.npy", "both.npz", "a.raw b.txt"],
)
def test_several_inputs_by_order_or_by_name(inputs):
    a, b = np.array([[5, 7]], np.float32), np.array([[1, 2]], np.float32)
    np.save("a.npy", a), a.tofile("a.raw"), np.savetxt("b.txt", b), np.savez("both.npz", b=b, a=a)
    assert "gap: float32 1x2 = 4 5" in armrun(f"infer difference.yaml {inputs} -o o.npz").stdout
    assert np.load("o.npz")["gap"].tolist() == [[4, 5]]


def test_each_raw_frame_fills_all_the_planes():
    Path("a.nv12").write_bytes(bytes([1, 2, 0, 3, 4, 0, 5, 6, 0]))
    assert values("infer frame.yaml a.nv12 a.nv12 --stride 3") == [[[1, 2], [3, 4], [5, 6]]] * 2
    assert "it has 9 bytes" in armrun("infer frame.yaml a.nv12", 2).stderr


def test_a_text_output_can_be_fed_back():
    (first,) = values("infer negative.yaml -o out.txt")
    assert (np.array(values("infer negative.yaml out.txt")[0]) == -np.array(first)).all()


def test_real_values_are_quantized_only_on_request():
    np.save("x.npy", np.array([1.5, -2], np.float32))
    assert "--quantize" in armrun("infer bytes.yaml x.npy", 2).stderr
    assert values("infer bytes.yaml x.npy --quantize") == [[1.5, -2]]


def test_state_is_carried_only_on_request():
    np.save("x.npy", np.ones((1, 2, 3), np.float32))
    first, second = values("infer memory.yaml x.npy x.npy")
    kept = values("infer memory.yaml x.npy x.npy --keep-state")
    assert first == second == kept[0] != kept[1]
    assert kept == values("infer memory.yaml x.npy x.npy --keep-state --dump-layers layers")


def test_the_first_nan_is_traced_and_layers_are_dumped_inside_the_folder():
    np.save("x.npy", np.array([-1, -1, 1, -1], np.float32))
    assert "the first NaN is in layer 1 (LOG)" in armrun("infer logarithm.yaml x.npy").stderr
    assert values("infer logarithm.yaml x.npy --dump-layers new/layers") == [[1, 1, "nan", 1]]
    dumped = sorted(Path("new").rglob("*.npy"))
    assert [path.parent for path in dumped] == [Path("new/layers")] * 3
    assert np.load(dumped[0]).tolist() == [1, 1, -1, 1]


def test_profile_lists_the_layers():
    assert "FULLY_CONNECTED" in armrun("infer float.yaml --profile").stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("infer absent.tflite", "absent.tflite"),
        ("infer colours.yaml absent.jpg", "absent.jpg: there is no such file"),
        ("infer colours.yaml labels.txt", "it has 0 numbers, but input 'image' takes float32"),
        ("infer colours.yaml f64.npy", "it holds float64 [1, 8, 8, 3], but input 'image' takes"),
        ("infer colours.yaml flat.npy", "it holds float32 [192], but"),
        ("infer colours.yaml -i picture=f64.npy", "no input 'picture'; its inputs are 'image'"),
        ("infer colours.yaml flat.npy --normalize 0..1", "--normalize is for picture files"),
        ("infer colours.yaml --shape 1x9x9x3", "must have shape [1, 8, 8, 3]"),
        ("infer colours.yaml --shape big", "not like NAME=1x224x224x3"),
        ("infer colours.yaml -o absent/out.npz", "there is no folder absent"),
        ("infer colours.yaml -o out.xyz", "name a .npz"),
        ("infer colours.yaml -o out.png", "which is not a picture"),
        ("infer colours.yaml --draw out.png", "--draw needs a picture"),
        ("infer colours.yaml photos/red.png --draw photos/red.png", "is also an input"),
        ("infer colours.yaml --dump-layers labels.txt/in", "no writable folder"),
        ("infer float.yaml --labels labels.txt", "it has 3 labels, but the model has 10 classes"),
        ("infer difference.yaml photos/red.png", "2 inputs to fill"),
        ("infer difference.yaml both.raw", "give the sizes with --shape"),
        ("infer difference.yaml -i a=flat.npy", "no file is given for 'b'"),
        ("infer bytes.yaml photos/red.png", "which is not one picture"),
        ("infer colours.yaml --threshold nan", "--threshold is not a number"),
        ("infer colours.yaml --device 0", "add --backend opencl"),
        ("inspect colours.yaml --device 0", "add --backend opencl"),
        ("validate --backend cpu --device 0", "add --backend opencl"),
        ("infer colours.yaml --backend ref --isa portable", "add --backend neon"),
        ("inspect colours.yaml --backend ref --isa portable", "add --backend neon"),
        ("validate --backend ref --isa portable", "add --backend neon"),
        ("validate float.yaml --min-snr nan", "--min-snr is not a number"),
        ("validate --min-snr 3", "--min-snr needs a MODEL"),
        ("validate --operator NOTHING", "no cases for NOTHING"),
        ("validate float.yaml --all", "--all cannot go with a MODEL"),
        ("validate float.yaml --backend ref --against ref", "nothing to compare with"),
        ("validate float.yaml --against regions.yaml", "the two models' inputs differ"),
        ("inspect labels.txt", "labels.txt"),
        ("inspect float.yaml --backend npu", "unknown backend"),
    ],
)
def test_bad_input_gives_its_cause_and_status_2(line, message, monkeypatch):
    monkeypatch.delenv("ARMRUN_ISA", raising=False)
    np.save("f64.npy", np.zeros((1, 8, 8, 3)))
    np.save("flat.npy", np.zeros(192, np.float32))
    Path("both.raw").write_bytes(bytes(48))
    assert message in armrun(line, 2).stderr


def test_a_closed_pipe_ends_quietly():
    command = [sys.executable, "-m", "armrun", "inspect", "float.yaml"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


@pytest.mark.parametrize(
    "line", ["--help", "infer --help", "infer absent.yaml", "infer colours.yaml --json"]
)
def test_a_closed_pipe_is_no_failed_check(line):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, "-m", "armrun", *line.split()], stdout=writer, stderr=writer
    )
    os.close(writer)
    assert done.returncode == 141


def test_a_closed_pipe_still_saves_files(monkeypatch):
    monkeypatch.setattr("armrun.cli.infer.show", Mock(side_effect=BrokenPipeError))
    armrun("infer colours.yaml -o out.npy", 141)
    assert np.load("out.npy").shape == (1, 3)


def test_a_full_standard_output_is_an_error():
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "armrun", "inspect", "colours.yaml"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and done.stderr.count("No space left") == 1


PICTURES = ("jpg", "bmp", "tiff", "ppm", "png", "webp", "gif", "tga", "pcx", "jp2")
QUICK = "--runs 3 --warmup 0 --backend ref"


@pytest.mark.parametrize(
    "line",
    [
        *(f"infer negative.yaml -o old.{s}" for s in (*PICTURES, "npy", "npz", "raw", "txt")),
        "infer colours.yaml photos/red.png --draw old.jpg",
        "inspect float.yaml --dot old.dot",
        "convert float.yaml old.tflite",
        "convert float.yaml old.yaml",
    ],
)
def test_a_short_write_keeps_the_old_file(line):
    """The disk fills one byte before the end, where only the last write or the flush can tell."""
    path = Path(line.split()[-1])
    armrun(line)
    size, before = path.stat().st_size, set(Path().iterdir())
    path.write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size - 1, limits[1]))
    try:
        result = armrun(line, 2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "cannot write" in result.stderr and "wrote" not in result.output
    assert path.read_text() == "old" and set(Path().iterdir()) == before


@pytest.mark.parametrize(
    ("line", "flags"),
    [
        ("infer negative.yaml photos/red.png --seed 1 --top 2", "--seed --top"),
        ("infer colours.yaml --seed 1 --top 2 --threshold 0.5 --threads 1", "--threshold"),
        ("infer colours.yaml --exact --backend ref --threads 1", "--threads --exact"),
        ("infer int8.yaml --exact --keep-state", "--keep-state"),
        ("infer regions.yaml photos --keep-state --top 1", "--keep-state"),
        ("infer memory.yaml six.txt six.txt --keep-state --quantize", "--quantize"),
        ("infer negative.yaml photos", ""),
        ("validate colours.yaml --against ref -i photos/red.png --seed 1", "--seed"),
        ("inspect colours.yaml --exact", "--exact"),
        ("convert colours.yaml out.tflite --force", "--force"),
        (f"bench float.yaml {QUICK} --no-fuse --json --layers 2", "--no-fuse --layers"),
    ],
)
def test_an_option_that_cannot_apply_gets_a_notice(line, flags):
    Path("six.txt").write_text("1 2 3 4 5 6")
    assert re.findall(r"(\S+) has no effect: ", armrun(line).stderr) == flags.split()


def test_an_escape_in_a_name_stays_out_of_text_files():
    text = NETWORKS["bytes"].replace("[dequantize]", '[{type: dequantize, name: "a\\e[2J\\x9b"}]')
    Path("odd.yaml").write_text(text)
    lines = ["infer odd.yaml -o o.txt", "inspect odd.yaml --dot o.dot", "convert odd.yaml o.yaml"]
    lines += [f"bench odd.yaml {QUICK} --csv o.csv --html o.html --trace o.1 --armnn-json o.2"]
    texts = [armrun(line).output for line in lines] + [p.read_text() for p in Path().glob("o.*")]
    assert len(texts) == 11 and not re.search("[\x1b\x9b]", "".join(texts))
    assert Path("o.txt").read_text().startswith(r"a\x1b[2J\x9b: ")


def test_a_heic_picture_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    for name in ("a.HEIC", "a.jpg"):
        Path(name).write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
        assert (
            "HEIC picture, which needs a plug-in" in armrun(f"infer colours.yaml {name}", 2).stderr
        )


def test_the_picture_limit():
    with open("large.pgm", "wb") as file:
        file.truncate(file.write(b"P5 12000 9000 255 ") + 12000 * 9000)
    assert "resized from 12000x9000" in armrun("infer colours.yaml large.pgm").stderr
    Path("large.pgm").write_bytes(b"P5 16000 16000 255 ")
    assert "limit of 250 megapixels" in armrun("infer colours.yaml large.pgm", 2).stderr


def test_a_closed_output_still_saves_files():
    command = ["sh", "-c", '"$0" -m armrun infer colours.yaml -o out.npy >&-', sys.executable]
    assert subprocess.run(command).returncode == 0 and np.load("out.npy").shape == (1, 3)


def test_ctrl_c_ends_quietly(monkeypatch):
    monkeypatch.setattr(Network, "run", lambda *_: signal.default_int_handler(signal.SIGINT, None))
    assert armrun("infer negative.yaml photos/red.png", 130).stderr.count("\n") == 1


def test_validate_counts_operators_on_every_isa():
    found = document("validate --backend neon --operator softmax --operator ABS")["backends"]
    assert [(each["level"], each["operators"]) for each in found] == [(x, 2) for x in isas()]


def test_validate_says_what_it_had_no_time_for(monkeypatch):
    monkeypatch.setattr(validate_command, "SECONDS", 0)
    line = "validate --backend neon --isa portable --operator ADD"
    assert "--all runs them all" in armrun(line).stdout
    assert document(line)["backends"][0]["passed"] == {"ADD": 1}


def test_validate_exits_with_1_when_a_kernel_is_wrong(monkeypatch):
    armrun("validate float.yaml")
    monkeypatch.setattr(OPERATORS["ADD"], "lower", lambda self, build, layer, a, b: a)
    assert "values differ" in armrun("validate --backend neon --operator ADD", 1).stdout
    (found,) = document("validate float.yaml --against ref", 1)["models"]
    assert [layer["passed"] for layer in found["layers"]] == [True, True, True, False, True]
    assert found["layers"][4]["accumulated"]["snr_db"] < 20
    assert not found["outputs"][0]["passed"]


@pytest.mark.parametrize("ending", ["", ", dequantize"])
@pytest.mark.parametrize(("steps", "status"), [(1, 0), (2, 1)])
def test_an_output_may_be_one_step_off_and_no_more(monkeypatch, ending, steps, status):
    Path("small.yaml").write_text(f"""
inputs: {{x: {{shape: [8], dtype: int8, scale: 0.5}}}}
layers: [{{type: relu_n1_to_1, scale: 0.125}}{ending}]""")
    run = Network.run

    def spoilt(self, *inputs):
        (output,) = run(self, *inputs)
        output[0] += (self.backends[0].name == "neon") * steps * (0.125 if ending else 1)
        return [output]

    monkeypatch.setattr(Network, "run", spoilt)
    assert "2.00% or 1 step" in armrun("validate small.yaml --against ref", status).stdout
    assert "and 90 dB" in armrun("validate small.yaml --against ref --min-snr 90", 1).stdout
    armrun("validate small.yaml --against ref --exact", 1)


def test_plain_integers_are_allowed_no_error():
    (found,) = document("validate frame.yaml --against ref")["models"]
    assert [(each["allowed"], each["allowed_steps"]) for each in found["outputs"]] == [(0, 0)]


def test_validate_says_when_an_output_is_too_faint_to_check():
    Path("faint.yaml").write_text("""
inputs: {x: {shape: [8], dtype: int8, scale: 0.5}}
layers: [{type: relu_n1_to_1, scale: 1}]""")
    assert "zeros would pass" in armrun("validate faint.yaml --against ref").stderr
    assert "zeros would pass" not in armrun("validate int8.yaml --against ref").stderr


def test_litert_catches_a_fault_that_the_reference_shares(monkeypatch):
    monkeypatch.setattr(OPERATORS["NEG"], "lower", lambda self, build, layer, x: x)
    monkeypatch.setattr(OPERATORS["NEG"], "reference", lambda self, layer, x: x)
    armrun("validate negative.yaml --against ref")
    armrun("validate negative.yaml", 1)


def test_an_exact_integer_model_equals_litert():
    (found,) = document("validate int8.yaml --exact -i photos")["models"]
    assert {layer["own"]["max_error"] for layer in found["layers"]} == {0}
    assert {each["against"]: each["max_error"] for each in found["outputs"]}[
        "litert reference"
    ] == 0


@pytest.mark.parametrize(("factor", "sign"), [(200, "one step is"), (0.05, "outside its range")])
def test_a_ruined_layer_is_found_by_structure(factor, sign):
    model = read_model("int8.yaml")
    layers = model.graphs[0].layers
    left, right = (layer for layer in layers if layer.name in ("left", "right"))
    right.output.quantization.scales[:] *= factor
    at = layers.index(left)
    layers[at : at + 2] = right, left
    for number, layer in enumerate(layers):
        layer.output.name = f"renamed{number}"
    Path("ruined.tflite").write_bytes(tflite.write(model))
    armrun("validate int8.yaml --against float.yaml --min-snr 20")
    line = "validate ruined.tflite --against float.yaml --min-snr 20"
    assert sign in armrun(line, 1).stdout
    worst = document(line, 1)["models"][0]["layers"][0]
    assert (worst["index"], worst["counterpart"]["name"]) == (at, "right")


def test_inspect_counts_work_and_places_layers():
    found = document("inspect float.yaml")
    assert found["operators"] == {"CONV_2D": 3, "ADD": 1, "FULLY_CONNECTED": 1}
    pixels = np.prod(found["layers"][0]["outputs"][0]["shape"][1:3])
    assert found["multiply_adds"] == pixels * (27 * 8 + 2 * 8 * 4 + 4 * 10)
    assert {layer["backend"] for layer in found["layers"]} == {"neon"}


def test_inspect_works_on_a_model_that_cannot_run():
    model = read_model("difference.yaml")
    model.graphs[0].inputs[0].shape = (1, 3)
    Path("misfit.tflite").write_bytes(tflite.write(model))
    assert "It cannot run: layer 0 (SUB)" in armrun("inspect misfit.tflite").stdout
    assert not document("inspect misfit.tflite")["can_run"]


def test_names_stay_text_in_tables_and_drawings():
    shown = armrun("inspect logarithm.yaml --dot graph.dot").stdout
    assert '../[red]x\\x1b[2J" <b>' in shown and "\x1b" not in shown
    assert r'"1 LOG\n../[red]x\\x1b[2J\" <b>\nneon"' in Path("graph.dot").read_text()


def test_devices_names_the_isa_in_use():
    assert document("devices")["cpu"]["level"] == isas()[0]
    assert ["in", "use", "portable"] in map(
        str.split, armrun("devices --isa portable").stdout.splitlines()
    )


@pytest.mark.parametrize(
    ("model", "file", "labels", "answer"),
    [
        ("mobilenet_v2_1.0_224_uint8", "parrot.jpg", "", "macaw"),
        ("mobilenet_v2_1.0_224_int8", "parrot.jpg", "", "macaw"),
        ("mobilenet_v1_0.25_224_float32", "parrot.jpg", "imagenet_labels.txt", "macaw"),
        ("mobilenet_v2_pytorch_nchw_int8", "parrot.jpg", "imagenet_labels.txt", "macaw"),
        ("ssd_mobilenet_v1_coco_uint8", "cat.bmp", "", "cat"),
        ("yamnet_int8", "speech.wav", "", "Speech"),
    ],
)
def test_real_models_give_their_known_answers(shared, model, file, labels, answer):
    labels = labels and f"--labels {shared}/inputs/{labels}"
    (run,) = document(f"infer {shared}/models/real/{model}.tflite {shared}/inputs/{file} {labels}")[
        "runs"
    ]
    assert run["outputs"][0]["results"][0]["label"] == answer


def test_an_attention_mask_is_found_to_wreck_the_range(shared):
    stem = shared / "models/converted/mha_embedding"
    line = f"validate {stem}_int8.tflite --against {stem}_f32.tflite --min-snr 20"
    assert "comes from layer 24 (MUL)" in armrun(line, 1).stdout
