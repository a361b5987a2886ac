"""`.armrun` files from Python: what they hold, what they refuse, and when they compile again."""

import gc
import json
import os
import pickle
import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from compiling import call, resealed
from numpy.testing import assert_array_equal
from sketches import classifier, model_of, recurrent, saved, two_signatures

import armrun
from armrun import Error, Network, formats, native
from armrun.backends import ISAS
from armrun.backends.base import Options
from armrun.backends.cpu.backend import CpuBackend
from armrun.backends.cpu.target import Target, isas
from armrun.formats import outline
from armrun.graph import Tensor
from armrun.ops import OPERATORS
from armrun.planner import driver
from armrun.planner.saved import Saved
from armrun.tools.validate.cases import all_cases, case, const, f16, f32, i8, i32

pytestmark = pytest.mark.filterwarnings("error")
STORED = Path(__file__).parents[1] / "compiled_v1"


def same(got, want):
    assert [(x.shape, x.dtype, x.tobytes()) for x in got] == [
        (x.shape, x.dtype, x.tobytes()) for x in want
    ]


@pytest.fixture
def file(tmp_path):
    network = armrun.load(saved(classifier()[0], tmp_path), threads=2)
    network.save(tmp_path / "model.armrun", shapes=[{"image": (2, 9, 9, 3)}])
    return tmp_path / "model.armrun"


@pytest.fixture
def no_compiler(monkeypatch):
    return lambda: monkeypatch.setattr(driver, "compile_graph", None)


@pytest.mark.parametrize(
    ("data", "digest"),
    [
        (b"", 0xEF46DB3751D8E999),
        (b"abc", 0x44BC2CF5AD770999),
        (b"Nobody inspects the spammish repetition", 0xFBCEA83C8A378BF1),
    ],
)
def test_the_checksum_is_xxh64(data, digest):
    assert native.checksum(np.frombuffer(data, np.uint8)) == digest


def test_every_kind_of_step_survives_saving(tmp_path):
    path, saves = tmp_path / "case.armrun", 0
    for row in {row.operator: row for row in all_cases()}.values():
        try:
            is_yaml = not row.oracle and OPERATORS[row.operator].origin == "armrun"
            model = row.model() if is_yaml else formats.as_tflite(row.model())
            network = Network(model, "neon", threads=2)
            network.save(path)
        except Error as error:
            assert "needs Python" in str(error) or "no listed backend" in str(error), row.name
            continue
        same(armrun.load(path, threads=1).run(*row.inputs()), network.run(*row.inputs()))
        saves += 1
    assert saves > 150


def test_a_saved_program_runs_without_its_source(file, monkeypatch):
    model, inputs = classifier()
    want = Network(model).run(*inputs)
    monkeypatch.setattr(formats, "read_compiled", None)
    network = armrun.load(file)
    same(network.run(*inputs), want)
    (tensor,) = network.inputs
    assert (tensor.name, tensor.shape_signature) == ("image", (-1, -1, -1, 3))
    assert network.outputs[0].shape == (1, 5) and network.backends[0].level == isas()[0]


def test_each_saved_shape_runs_and_profiles_without_the_compiler(file, no_compiler):
    plain = Network(classifier()[0])
    images = [np.full(shape, 0.5, np.float32) for shape in ((1, 6, 6, 3), (2, 9, 9, 3))]
    wanted = [plain.profile(image) for image in images]
    no_compiler()
    network = armrun.load(file)
    for image, (outputs, events) in zip(images, wanted):
        got, own = network.clone().profile(image)
        same(got, outputs)
        rows = [{(str(e.step.layer), e.step.kernel) for e in each} for each in (own, events)]
        assert rows[0] == rows[1] and len(rows[0]) >= 3


def test_another_shape_is_compiled_over_the_saved_weights(file):
    network, image = armrun.load(file), np.ones((3, 7, 8, 3), np.float32)
    same(network.run(image), Network(classifier()[0]).run(image))
    constants = network.plan([image.shape]).segments[0].program.code.constants
    assert all(np.shares_memory(x, network.model.compiled.content) for x in constants.values())


def test_saved_weights_that_overflow_neon_still_avoid_its_kernel_at_another_shape(tmp_path):
    def draw(g):
        x, weights = g.tensor(i8(1, 32)), g.tensor(const(i8(8, 32, zero=0)))
        x.shape_signature, weights.data = (-1, 32), np.full((8, 32), -128, np.int8)
        return g.layer("FULLY_CONNECTED", x, weights, None, out=i8(1, 8))

    path = tmp_path / "a53.armrun"
    call("compile", saved(model_of(draw)[0], tmp_path), "-o", path, "--isa", "neon")
    model, backend = formats.read_model(path), CpuBackend(Options(), Target.of("neon", 1, 1 << 19))
    constants = Saved(model.compiled, 1).constants()
    backend.store.entries.update(constants)
    plan = driver.compile_plan(model.graphs[0], [(3, 32)], [backend], {})
    assert [step.kernel for step in plan.steps if "conv" in step.kernel] == ["conv_i8 portable"]


def test_saving_a_loaded_file_keeps_its_shapes(file, no_compiler):
    armrun.load(file).save(file, shapes=[[(3, 4, 4, 3)]])
    call("compile", file, "-o", file, "--shape", "1x5x5x3")
    no_compiler()
    network = armrun.load(file)
    assert network.inputs[0].shape == (1, 5, 5, 3)
    for shape in ((1, 6, 6, 3), (2, 9, 9, 3), (3, 4, 4, 3)):
        assert network.run(np.ones(shape, np.float32))[0].shape == (shape[0], 5)


@pytest.mark.parametrize("backend", ["ref", "litert"])
def test_its_options_hold_on_another_backend_but_not_for_the_peer(backend):
    assert armrun.load(STORED / "tflite.armrun", backend).options.exact == (backend == "ref")


@pytest.mark.parametrize("narrow", [{"sub_byte": "int4"}, {"is_bfloat16": True}])
def test_its_outline_keeps_narrow_types(narrow):
    tensor = Tensor("x", (2,), np.dtype("i1" if "sub_byte" in narrow else "f4"), **narrow)
    described = json.loads(json.dumps(outline.describe_tensor(tensor)))
    assert vars(outline.read_tensor(described)) == vars(tensor)


def test_a_benchmark_records_the_options_of_the_file(file):
    call("compile", file, "-o", file, "--exact", "--no-fuse")
    (result,) = json.loads(call("bench", file, "--runs", 1, "--json").stdout)["results"]
    assert result["options"].items() >= {"exact": True, "fuse": False, "winograd": True}.items()


def test_convert_gives_back_its_source(file, tmp_path):
    call("compile", file, "-o", file, "--shape", "4x8x8x3")
    call("convert", file, tmp_path / "back.tflite")
    assert (tmp_path / "back.tflite").read_bytes() == (tmp_path / "model.tflite").read_bytes()


def test_any_path_like_object_names_it(file):
    (entry,) = (each for each in os.scandir(file.parent) if each.name == file.name)
    assert armrun.load(entry).outputs[0].shape == (1, 5)


def test_under_another_name_it_is_recognised(file):
    with pytest.raises(Error, match=r"compiled file.*must end in \.armrun"):
        armrun.load(file.rename(file.with_suffix(".bin")))


def test_constants_of_one_shape_count_towards_the_cache_of_plans(monkeypatch):
    def draw(g):
        x = g.tensor(f32(300, 300))
        x.shape_signature = (-1, 300)
        shape, ones = g.layer("SHAPE", x), g.layer("FILL", [300, 300], 1.0)
        g.graph.layers[-1].inputs[0] = shape
        return g.layer("ADD", x, g.layer("CUMSUM", ones, 0))

    monkeypatch.setattr("armrun.planner.cache.KEPT_BYTES", 2 << 20)
    network = Network(model_of(draw)[0], "neon")
    for rows in range(300, 330):
        assert network.run(np.zeros((rows, 300), np.float32))[0][-1, 0] == rows
    gc.collect()
    assert 1 << 20 < sum(x.nbytes for x in network.backends[0].store.entries.values()) < 3 << 20


def test_run_into_checks_the_outputs_for_the_shapes_that_it_is_given():
    network, images = Network(classifier()[0]), np.ones((2000, 3, 3, 3), np.float32)
    with pytest.raises(Error, match="needs a writable, C-contiguous array"):
        network.run_into([images], [np.empty((1, 5), np.float32)])
    same(network.run_into([images], [np.empty((2000, 5), np.float32)]), network.run(images))


def test_signatures_share_their_state_which_starts_from_its_first_values(tmp_path, no_compiler):
    x, rows = np.float32([1, 2, 3]), np.ones((1, 3), np.float32)

    def story(network):
        add, scale = network.with_signature("add"), network.with_signature("scale")
        told = [*add.run(x), *scale.run(rows)]
        network.reset()
        return told + scale.run(rows)

    plain = armrun.load(saved(two_signatures(), tmp_path))
    want = story(plain)
    plain.run(x)
    plain.save(tmp_path / "two.armrun")
    no_compiler()
    same(story(armrun.load(tmp_path / "two.armrun")), want)


@pytest.mark.parametrize("then", ["profile", "reset", "state", "with_signature"])
def test_state_needs_no_source_and_outlasts_its_reading(tmp_path, monkeypatch, then):
    model, inputs = recurrent()
    Network(model).save(tmp_path / "m.armrun")

    def story(network):
        if then == "profile":
            network.profile(*inputs)
        elif then == "reset":
            network.reset()
        elif then == "with_signature":
            network.with_signature(None).run(*inputs)
        return network.run(*inputs) + list(network.state.values())

    with monkeypatch.context() as patch:
        patch.delattr("armrun.formats.read_compiled")
        network, plain = armrun.load(tmp_path / "m.armrun"), Network(model)
        for _ in range(2):
            same(network.run(*inputs), plain.run(*inputs))
    same(story(network), story(plain))


def test_an_index_out_of_range_names_its_layer(tmp_path):
    model, _ = model_of(lambda g: g.layer("GATHER", const(f32(4, 2)), i32(1, low=0, high=3)))
    Network(model).save(tmp_path / "m.armrun")
    with pytest.raises(Error, match=r"m: layer 0 \(GATHER\): an index is out of range"):
        armrun.load(tmp_path / "m.armrun").run(np.int32([4]))


def test_a_pickle_of_it_needs_no_file(tmp_path):
    model, inputs = recurrent()
    Network(model).save(tmp_path / "m.armrun")
    sent = pickle.dumps(armrun.load(tmp_path / "m.armrun"))
    (tmp_path / "m.armrun").unlink()
    same(pickle.loads(sent).run(*inputs), Network(model).run(*inputs))


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (
            lambda g: g.layer("WHERE", g.layer("GREATER", f32(4), 0.0)),
            r"layer 1 \(WHERE\): the size",
        ),
        (lambda g: g.layer("RANGE", 0, i32(low=3, high=4), 1), r"layer 0 \(RANGE\): its shapes"),
        (lambda g: g.layer("ADD", *[g.tensor(f32(2))] * 2), "must end in .armrun"),
    ],
)
def test_what_cannot_be_saved_is_named_and_leaves_the_old_file(draw, message, tmp_path):
    path = tmp_path / ("old.tflite" if "end in" in message else "old.armrun")
    path.write_text("old")
    with pytest.raises(Error, match=message):
        Network(model_of(draw)[0]).save(path)
    assert path.read_text() == "old"


def test_only_cpu_programs_are_saved(tmp_path):
    with pytest.raises(Error, match="for the CPU, not for ref"):
        Network(classifier()[0], "ref").save(tmp_path / "m.armrun")


def test_any_cut_or_changed_byte_is_an_error(file):
    content, random = file.read_bytes(), np.random.default_rng(0)
    for at in [*range(200), *random.integers(0, len(content), 50), len(content) - 1]:
        changed = content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :]
        for damaged in (content[:at], changed):
            file.write_bytes(damaged)
            with pytest.raises(Error, match=r"model\.armrun: .*(damaged|empty|not a \.armrun)"):
                armrun.load(file)


def test_a_later_format_is_named(file):
    with pytest.raises(Error, match="reads version 1 of the format, not 2"):
        armrun.load(resealed(file, version=2))


@pytest.mark.parametrize(
    ("header", "options", "reason"),
    [
        ({"layout": b"0" * 32}, {}, "another build"),
        ({"isa": b"sve9"}, {}, "sve9 on another CPU"),
        ({}, {"exact": True}, "exact=False"),
        ({}, {"fuse": False}, "fuse=True"),
    ],
)
def test_a_mismatch_compiles_again_with_a_notice(file, header, options, reason):
    model, inputs = classifier()
    with pytest.warns(RuntimeWarning, match=f"{reason}.*compiled again.*armrun compile"):
        network = armrun.load(resealed(file, **header), **options)
    same(network.run(*inputs), Network(model, **options).run(*inputs))


@pytest.mark.parametrize("name", ["tflite", "yaml"])
def test_files_of_format_1_open_whole(name):
    answers = np.load(STORED / "answers.npz")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        network = armrun.load(STORED / f"{name}.armrun")
    assert network.options.exact and network.inputs[0].shape == answers["x"].shape
    assert_array_equal(network.run(answers["x"])[0], answers["y"])


@pytest.mark.parametrize("isa", ISAS)
def test_any_isa_can_be_compiled_for(isa, tmp_path):
    path = tmp_path / "board.armrun"
    words = ["--isa", isa, "--threads", 6, "--cache-kib", 128, "--json"]
    said = json.loads(call("compile", "keyword_spotter_int8", "-o", path, *words).stdout)
    assert (said["isa"], said["threads"], said["cache_bytes"]) == (isa, 6, 128 << 10)
    plain = armrun.load("keyword_spotter_int8")
    x = np.random.default_rng(0).integers(-128, 128, plain.inputs[0].shape, np.int8)
    with warnings.catch_warnings(record=True) as notices:
        warnings.simplefilter("always")
        same(armrun.load(path).run(x), plain.run(x))
    assert len(notices) == (isa not in isas())


def test_the_command_saves_several_shapes_and_keeps_them_when_it_compiles_again(tmp_path):
    source, first, second = (
        saved(classifier()[0], tmp_path),
        *(tmp_path / f"{n}.armrun" for n in "ab"),
    )
    call("compile", source, "-o", first, "--shape", "4x8x8x4", status=2)
    call(
        "compile", source, "-o", first, "--shape", "4x8x8x3", "--shape", "image=1x5x5x3", "--exact"
    )
    said = json.loads(call("compile", first, "-o", second, "--json").stdout)
    assert [entry["shapes"] for entry in said["entries"]] == [[[4, 8, 8, 3]], [[1, 5, 5, 3]]]
    network = armrun.load(second)
    assert network.inputs[0].shape == (4, 8, 8, 3) and network.options.exact
    shown = json.loads(call("inspect", second, "--json").stdout)["compiled"]
    assert shown["shapes"] == [[[4, 8, 8, 3]], [[1, 5, 5, 3]]] and shown["isa"] == said["isa"]
    assert "1x5x5x3" in call("inspect", second).stdout


def test_every_command_takes_it(file, tmp_path):
    assert "1x5" in call("infer", file).stdout
    assert "CONV_2D" in call("inspect", file).stdout
    call("validate", file)
    call("convert", file, tmp_path / "back.tflite")
    result = json.loads(call("bench", file, "--runs", 3, "--vs", "litert", "--json").stdout)
    layers = result["results"][0]["profile"]["layers"]
    assert [x["operator"] for x in layers if x["time_ms"]] == ["CONV_2D", "MEAN", "FULLY_CONNECTED"]


@pytest.mark.parametrize("widens", [False, True])
def test_shapes_share_one_copy_of_the_weights(widens):
    def draw(g):
        x = g.tensor(f32(1, 3000))
        x.shape_signature = (-1, 3000)
        weights = g.layer("DEQUANTIZE", const(f16(80, 3000))) if widens else const(f32(80, 3000))
        return g.layer("FULLY_CONNECTED", x, weights, None)

    network = Network(model_of(draw)[0], "neon")
    for rows in (40, 1, 7):
        x = np.random.default_rng(0).random((rows, 3000), np.float32)
        same(network.run(x), Network(network.model, "neon", shapes=[x.shape]).run(x))
    stored = sum(array.nbytes for array in network.backends[0].store.entries.values())
    assert 80 * 3000 * 4 <= stored < 1.01 * 80 * 3000 * 4


def test_a_large_source_is_mapped_and_a_change_to_it_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr("armrun.formats.sources.MIN_MAPPED_BYTES", 1)
    path = saved(classifier()[0], tmp_path)
    network = armrun.load(path)
    network.run(np.ones((2, 6, 6, 3), np.float32))
    path.write_bytes(b"")
    with pytest.raises(Error, match="changed while in use"):
        network.run(np.ones((3, 6, 6, 3), np.float32))
    with pytest.raises(Error, match="changed while in use"):
        network.save(tmp_path / "model.armrun")
    with pytest.raises(Error, match="changed while in use"):
        pickle.dumps(network)


@pytest.mark.parametrize("name", ["mobilenet_v2_1.0_224_uint8", "ssd_mobilenet_v1_coco_uint8"])
def test_infer_says_the_same_and_imports_no_compiler(name, shared, tmp_path):
    source, path = shared / "models" / "real" / f"{name}.tflite", tmp_path / f"{name}.armrun"
    words = [shared / "inputs" / "cats_and_dogs.jpg", "--json"]
    call("compile", source, "-o", path)
    command = [sys.executable, "-X", "importtime", "-m", "armrun", "infer", path, *words]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == call("infer", source, *words).stdout
    assert "armrun.network" in done.stderr
    assert not re.findall(r"armrun\.(?:ops|compiler|ir)\b\S*", done.stderr)


def test_a_model_compiles_to_the_same_bytes_wherever_its_tables_lie(tmp_path):
    lookup = case("GATHER", const(f32(4000, 8)), i32(3, low=0, high=99))
    path = saved(lookup.model(), tmp_path)
    networks = {name: armrun.load(path) for name in ("a.armrun", "b.armrun")}
    for name, network in networks.items():
        network.save(tmp_path / name)
    assert (tmp_path / "a.armrun").read_bytes() == (tmp_path / "b.armrun").read_bytes()
