"""`armrun convert`: a model to `.tflite` or to YAML, quantized if that is asked for."""

import dataclasses
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import click
import numpy as np

from armrun import formats
from armrun.cli.common import FILE_NAME, OutputPath, options
from armrun.cli.reading import OPTIONS, read_runs, reading_options
from armrun.cli.unused import note_unused
from armrun.data.arrays import write_archive
from armrun.data.files import replace
from armrun.data.random import input_shapes
from armrun.errors import Error, located, require
from armrun.formats import metadata, tflite
from armrun.formats.quantizer import quantize
from armrun.formats.sources import is_yaml
from armrun.formats.yaml import writer
from armrun.graph import Array, Layer, Model, Shape
from armrun.planner.arguments import complete_shapes
from armrun.report.console import progress
from armrun.report.text import bytes_text, notice, printable
from armrun.tools.infer.feeding import Feeder, Reading


@click.command("convert")
@click.argument("source", metavar="FROM", type=FILE_NAME)
@click.argument("target", metavar="TO", type=OutputPath())
@click.option(
    "--force", is_flag=True, help="Replace a .npz file that has the name of TO's weights."
)
@click.option(
    "--quantize",
    "dtype",
    type=click.Choice(("int8", "uint8"), case_sensitive=False),
    help="Quantize a float model, calibrated on -i. Inputs and outputs stay float.",
)
@click.option(
    "--keep-float",
    metavar="NAME",
    multiple=True,
    help="Leave these layers in float: a name, a pattern such as 'head/*', or an operator.",
)
@partial(reading_options, chosen=OPTIONS[:-1])
@options("shape")
def command(
    source: str,
    target: Path,
    force: bool,
    dtype: str | None,
    keep_float: tuple[str, ...],
    named: tuple[str, ...],
    reading: Reading,
    shapes: dict[str, Shape],
) -> None:
    """Convert a model to .tflite or to YAML, and quantize it if asked.

    TO's suffix chooses the format. YAML comes with a .npz file of weights beside it.

    \b
    Examples:
      armrun convert model.onnx model.tflite --shape batch=1
      armrun convert model.onnx int8.tflite --quantize int8 -i photos
      armrun convert model.tflite network.yaml
    """
    require(named or not dtype, "--quantize needs real inputs to calibrate on: add -i FOLDER")
    is_plain = not (named or keep_float) and reading == Reading()
    require(dtype or is_plain, "-i, --keep-float and the options for reading need --quantize int8")
    if not is_yaml(target) and target.suffix.lower() != ".tflite":
        raise Error(f"{target}: its name must end in .tflite or .yaml")
    if target.exists() and Path(source).exists() and target.samefile(source):
        raise Error(f"{target} is the file to convert; name another")
    note_unused("force", not is_yaml(target), "a .tflite file has no weights beside it")
    model = formats.read_model(source)
    require(not shapes or model.format == "onnx", "--shape is for ONNX models")
    with located(source):
        sizes = complete_shapes(model.graphs[0].inputs, input_shapes(model.graphs[0], shapes))
        if model.format == "onnx" and any(x.shape_signature for x in model.graphs[0].inputs):
            text = f"its inputs are fixed at {', '.join(str(list(x)) for x in sizes)}"
            is_free = any(-1 in (x.shape_signature or ())[1:] for x in model.graphs[0].inputs)
            require(shapes or not (dtype and is_free), f"{text}; give the real sizes with --shape")
            notice(f"{source}: {text}; --shape changes that")
        described, model = model, formats.as_plain(model, sizes)
        if dtype:
            fixed = {x.name: x.shape for x in model.graphs[0].inputs if described.format == "onnx"}
            feeder = Feeder(described, described.graphs[0], fixed, reading, 0)
            samples = read_runs(feeder, progress(feeder.plan(named), "calibrating"))
            model = quantized(model, samples, dtype, keep_float)
        if is_yaml(target):
            written = write_yaml(model, target, force)
        else:
            written = write_tflite(model, target, described)
    if is_yaml(target) and (metadata.KEY in model.metadata or metadata.export(described)):
        notice(f"{source}: its labels and other metadata are left out of {target}")
    if model.bundle:
        notice(f"{source}: its tokenizer, chat template and stop tokens are left out of {target}")
    for path in written:
        click.echo(f"wrote {printable(path)} ({bytes_text(path.stat().st_size)})")


def quantized(
    model: Model, samples: Iterable[list[Array]], dtype: str, names: Sequence[str]
) -> Model:
    graph, kept = model.graphs[0], set[Layer]()
    is_quantized = any(x.is_quantized for layer in graph.layers for x in layer.given_inputs)
    require(not is_quantized, "it is quantized already; give its float form")
    require(len(model.signatures) < 2, "it has several signatures, and --quantize takes one")
    for name in names:
        found = {x for x in graph.layers if name in (x.name, x.kind) or fnmatchcase(x.name, name)}
        require(found, f"--keep-float {name!r} matches no layer; `armrun inspect` lists them")
        kept |= found
    # One range cannot hold an output that joins unlike values, such as boxes and their scores.
    ends, tail = set(graph.outputs), set[Layer]()
    for layer in reversed(graph.layers):
        if layer.kind in ("CONCATENATION", "TRANSPOSE", "RESHAPE") and layer.output in ends:
            ends.update(layer.given_inputs)
            tail.add(layer)
    if any(layer.kind == "CONCATENATION" for layer in tail):
        kept |= tail
    quantize(model, samples, np.dtype(dtype), True, kept)
    computing = (layer for layer in graph.layers if layer.kind != "DEQUANTIZE")
    floats = [layer for layer in computing if any(y.dtype.kind == "f" for y in layer.outputs)]
    if floats:
        kinds = ", ".join(dict.fromkeys(layer.kind for layer in floats))
        notice(f"{len(floats)} of {len(graph.layers)} layers stay in float: {kinds}")
    return dataclasses.replace(model, compiled=None)


def write_tflite(model: Model, target: Path, described: Model) -> list[Path]:
    # Other metadata names tensors by number. A compiled file gives back the very file that it was
    # made from.
    stated = {key: value for key, value in model.metadata.items() if key == metadata.KEY}
    bare = Model(model.name, model.graphs, model.signatures, stated, model.description)
    is_whole = model.compiled and model.content
    content = model.content if is_whole else metadata.with_packed(tflite.write(bare), described)
    with replace(target) as file:
        file.write(content)
    return [target]


def write_yaml(model: Model, target: Path, force: bool) -> list[Path]:
    weights = target.with_suffix(".npz")
    text, arrays = writer.write(model, weights.name)
    if arrays and weights.exists() and not target.exists() and not force:
        raise Error(f"its weights would replace {weights}; choose another name, or add --force")
    with ExitStack() as files:  # neither file is replaced until both are written
        file = files.enter_context(replace(target))
        file.write(text.encode())
        file.flush()
        if arrays:
            write_archive(files.enter_context(replace(weights)), arrays)
    return [target, weights] if arrays else [target]
