"""The C library, as a user builds against it.

ARMRUN_C_COMPILER and ARMRUN_C_FLAGS build against another copy, such as a sanitized or a
cross-compiled one. ARMRUN_C_RUNNER and ARMRUN_C_ISA then say how its programs run.
"""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from compiling import call, resealed
from sketches import model_of, saved, two_signatures

import armrun
from armrun import native
from armrun.data.random import random_inputs
from armrun.tools.validate.cases import const, f32, i32

ROOT = Path(__file__).parent.parent
COMPILER, RUNNER = (
    shlex.split(os.environ.get(f"ARMRUN_C_{name}", default))
    for name, default in (("COMPILER", "cc"), ("RUNNER", ""))
)
ISA = ["--isa", os.environ["ARMRUN_C_ISA"]] if "ARMRUN_C_ISA" in os.environ else []
only_native = pytest.mark.skipif("ARMRUN_C_COMPILER" in os.environ, reason="another copy")


def build(source, folder):
    flags = os.environ.get("ARMRUN_C_FLAGS") or call("config", "--cflags", "--libs").stdout
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    command = [*COMPILER, *strict, ROOT / source, "-o", folder / "program", *shlex.split(flags)]
    subprocess.run(command, check=True)
    return [*RUNNER, folder / "program"]


def compiled(source, path, *options):
    call("compile", source, "-o", path, "--threads", 2, *ISA, *options)
    return path


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return build("examples/run_model.c", tmp_path_factory.mktemp("example"))


@pytest.mark.parametrize(
    "name", ["keyword_spotter_int8", "lstm_int8", "mobilenet_v2_int8", "edges"]
)
def test_the_example_gives_pythons_bytes(example, name, tmp_path):
    network = armrun.load(name)
    inputs = random_inputs(network.graph, 0)
    path = compiled(name, tmp_path / "model.armrun", "--cache-kib", 256)
    done = subprocess.run([*example, path], input=b"".join(inputs), capture_output=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout == b"".join(network.run(*inputs))
    assert re.search(rb"\d [A-Z]\w+ +[\d.]+ us", done.stderr)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda path: path.write_bytes(b""), "empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:20]), "cut short"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1] + b"?"), "damaged"),
        (lambda path: path.write_bytes(b"\0\0\0\0TFL3" * 99), "not a .armrun file"),
        (lambda path: resealed(path, version=2), "later release"),
        (lambda path: resealed(path, layout=b"0"), "another build .* `armrun compile`"),
        (lambda path: resealed(path, isa=b"sve9"), r"\(sve9\); run `armrun compile --isa \w+`"),
    ],
)
def test_a_file_that_cannot_run_is_refused(example, change, message, tmp_path):
    change(path := compiled("pooling", tmp_path / "model.armrun"))
    done = subprocess.run([*example, path], capture_output=True, text=True)
    assert done.returncode == 2 and re.search(f"model.armrun: .*{message}", done.stderr)


def test_every_function(tmp_path):
    def draw(g):
        rows = g.layer("GATHER", const(f32(4, 64, 256)), i32(1, low=0, high=3))
        return g.layer("FULLY_CONNECTED", rows, const(f32(256, 256)), None)

    sizes = ["--signature", "scale", "--shape", "1x3", "--shape", "2x3"]
    first = compiled(saved(two_signatures(), tmp_path), tmp_path / "two.armrun", *sizes)
    second = compiled(saved(model_of(draw)[0], tmp_path), tmp_path / "gather.armrun")
    done = subprocess.run(
        [*build("tests/c_library.c", tmp_path), first, second], capture_output=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@only_native
def test_only_the_headers_functions_are_exported():
    folder = native.core_path().parent
    command = [
        "nm",
        "--dynamic",
        "--defined-only",
        "--format=just-symbols",
        folder / "libarmrun.so",
    ]
    exported = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    declared = re.findall(r"(armrun_\w+)\(", (folder.parent / "include" / "armrun.h").read_text())
    assert sorted(exported) == sorted(declared)


@only_native
@pytest.mark.skipif(not (ROOT / "build" / "native").exists(), reason="needs `make native`")
@pytest.mark.skipif(not shutil.which("pkg-config"), reason="needs pkg-config")
def test_an_installed_copy_is_found_by_cmake_and_pkg_config(tmp_path):
    def run(*command, **variables):
        settings = {"cwd": tmp_path, "env": os.environ | variables, "capture_output": True}
        done = subprocess.run(command, text=True, **settings)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    source, prefix = ROOT / "examples" / "run_model.c", tmp_path / "prefix"
    run("cmake", "--install", ROOT / "build" / "native", "--prefix", prefix)
    assert not (prefix / "armrun").exists()
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.18)\nproject(user C)\nfind_package(armrun 0.1 REQUIRED)\n"
        f"add_executable(user {source})\ntarget_link_libraries(user armrun::armrun)\n"
    )
    run("cmake", "-S", ".", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "build")
    (description,) = prefix.rglob("armrun.pc")
    flags = run("pkg-config", "--cflags", "--libs", "armrun", PKG_CONFIG_PATH=description.parent)
    run("cc", source, *shlex.split(flags))
    network, path = armrun.load("edges"), compiled("edges", tmp_path / "model.armrun")
    zeros = [np.zeros(tensor.shape, tensor.dtype) for tensor in network.inputs]
    done = subprocess.run(
        [tmp_path / "build/user", path], input=b"".join(zeros), capture_output=True
    )
    assert done.stdout == b"".join(network.run(*zeros))
