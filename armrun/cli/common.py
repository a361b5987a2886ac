"""The options that several commands share."""

import platform
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import click

from armrun.backends import DEFAULT, ISAS, check_used
from armrun.backends.base import PRECISIONS
from armrun.backends.cpu.target import features
from armrun.cli.unused import note_backend_options, note_model_options
from armrun.data.files import check_writable
from armrun.data.random import aliases, input_shapes
from armrun.errors import located, require
from armrun.formats import open_model, read_model
from armrun.graph import Model, Shape
from armrun.limits import MAX_THREADS
from armrun.network import Network
from armrun.report.text import notice

CHECK_FAILED = 1
BAD_INPUT = 2
TWICE = "is named twice, and would be overwritten"
FILE_NAME = click.Path(readable=False)  # checks nothing, but has the shell complete file names
INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


class OutputPath(click.Path):
    """A file that a command will write. One that cannot be written is refused before any work."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Path:
        check_writable(Path(value))
        return Path(value)


def file_option(*names: str, help: str) -> Any:
    return click.option(*names, type=OutputPath(), metavar="FILE", help=help)


def check_apart(outputs: Iterable[Path | None], inputs: Iterable[Path], fault: str = TWICE) -> None:
    """Refuses an output that is also an input, or another output."""
    taken = {path.resolve() for path in inputs}
    for path in filter(None, outputs):
        require(path.resolve() not in taken, f"{path} {fault}")
        taken.add(path.resolve())


def parse_shapes(_ctx: Any, _param: Any, values: tuple[str, ...]) -> dict[str, Shape]:
    """Shapes by input name. The name is "" where it was left out."""
    shapes = {}
    for value in values:
        name, _, sizes = value.rpartition("=")
        if not re.fullmatch(r"\d{1,10}([x,]\d{1,10})*", sizes, re.IGNORECASE):
            raise click.BadParameter(f"{value!r} is not like NAME=1x224x224x3")
        if name in shapes:
            raise click.BadParameter(f"{value!r} is a second shape for the same input")
        shapes[name] = tuple(map(int, re.findall(r"\d+", sizes)))
    return shapes


def _explain_neon(context: Any, _param: Any, backends: str) -> str:
    machine = platform.machine()
    if "neon" in backends.lower() and "neon" not in features() and not context.params.get("hosts"):
        notice(f"this CPU has no NEON, so neon runs the same kernels as built for {machine}")
    return backends


shape_option = partial(click.option, "--shape", "shapes", metavar="NAME=1x224x224x3", multiple=True)
OPTIONS = {
    "backend": click.option(
        "--backend",
        metavar="LIST",
        default=DEFAULT,
        callback=_explain_neon,
        help="Backends in order of preference, from neon (or cpu), opencl and ref; or the peer "
        f"litert or onnxruntime.  [default: {DEFAULT}]",
    ),
    "threads": click.option(
        "--threads", type=click.IntRange(1, MAX_THREADS), help="How many CPU threads to use."
    ),
    "exact": click.option(
        "--exact", is_flag=True, help="Round as TFLite's reference kernels do, bit for bit."
    ),
    "isa": click.option(
        "--isa",
        type=click.Choice(ISAS, case_sensitive=False),
        metavar="ISA",
        envvar="ARMRUN_ISA",
        help=f"Force an instruction set: {', '.join(ISAS)}.",
    ),
    "precision": click.option(
        "--precision",
        type=click.Choice(PRECISIONS, case_sensitive=False),
        help="The format of float layers. Check a model with `validate` first.  [default: fp32]",
    ),
    "device": click.option("--device", help="The OpenCL device, as `armrun devices` lists it."),
    "signature": click.option("--signature", metavar="NAME", help="The model's entry point."),
    "shape": shape_option(
        callback=parse_shapes,
        help="A dynamic input's shape, or a size that ONNX names. A sole input needs no NAME=.",
    ),
    "seed": click.option(
        "--seed", type=click.IntRange(0), metavar="N", default=0, help="The seed of random inputs."
    ),
    "no-fuse": click.option("--no-fuse", is_flag=True, help="Give each layer its own steps."),
    "no-winograd": click.option(
        "--no-winograd", is_flag=True, help="Compute float 3x3 convolutions directly."
    ),
    "json": click.option(
        "--json", "as_json", is_flag=True, help="Print one JSON document in place of the tables."
    ),
}


def open_network(source: str, shapes: Mapping[str, Shape], **settings: Any) -> Network:
    """Compiles a model as the common options say."""
    check_used([settings["backend"]], settings["isa"], settings["device"])
    opened = read_model(source) if shapes else open_model(source)
    backend, sizes = settings["backend"], None
    note_backend_options([backend])
    if shapes and isinstance(opened, Model):
        with located(source):
            graph = opened.entry_point(settings["signature"])[0]
            sizes = input_shapes(graph, shapes, aliases(opened, graph))
    network = Network(opened, shapes=sizes, **settings)
    note_model_options(opened.name, network.outline.entry_point(network.signature)[0], backend)
    return network


def options(*names: str, without: tuple[str, ...] = ()) -> Callable[[Any], Any]:
    """Adds the named options to a command, or all but the --no- ones.

    They arrive as backend, threads, exact, isa, precision, device and signature, which are also the
    keywords of `armrun.load`, and as shapes, seed and as_json.
    """

    def add(command: Any) -> Any:
        for name in reversed(names or [name for name in OPTIONS if not name.startswith("no-")]):
            if name not in without:
                command = OPTIONS[name](command)
        return command

    return add
