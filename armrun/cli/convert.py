"""`armrun convert`: a YAML network or an ONNX model to `.tflite`, or a model to YAML."""

from contextlib import ExitStack
from pathlib import Path

import click

from armrun import formats
from armrun.cli.common import FILE_NAME, OutputPath, options
from armrun.cli.unused import note_unused
from armrun.data.arrays import write_archive
from armrun.data.files import replace
from armrun.data.random import input_shapes
from armrun.errors import Error, located, require
from armrun.formats import metadata, tflite
from armrun.formats.sources import is_yaml
from armrun.formats.yaml import writer
from armrun.graph import Model, Shape
from armrun.planner.arguments import complete_shapes
from armrun.report.text import bytes_text, notice, printable


@click.command("convert")
@click.argument("source", metavar="FROM", type=FILE_NAME)
@click.argument("target", metavar="TO", type=OutputPath())
@click.option(
    "--force", is_flag=True, help="Replace a .npz file that has the name of TO's weights."
)
@options("shape")
def command(source: str, target: Path, force: bool, shapes: dict[str, Shape]) -> None:
    """Convert a YAML network or an ONNX model to .tflite, or a model to YAML.

    TO's suffix chooses the format. YAML comes with a .npz file of weights beside it.

    \b
    Examples:
      armrun convert mobilenet_v2_int8 mobilenet.tflite
      armrun convert model.onnx model.tflite --shape batch=1
      armrun convert model.tflite network.yaml
    """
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
            notice(f"{source}: its inputs are fixed at {', '.join(str(list(x)) for x in sizes)}")
        model = formats.as_plain(model, sizes)
        written = (
            write_yaml(model, target, force) if is_yaml(target) else write_tflite(model, target)
        )
    if metadata.KEY in model.metadata and (is_yaml(target) or not model.compiled):
        notice(f"{source}: its labels and other metadata are left out of {target}")
    if model.bundle:
        notice(f"{source}: its tokenizer, chat template and stop tokens are left out of {target}")
    for path in written:
        click.echo(f"wrote {printable(path)} ({bytes_text(path.stat().st_size)})")


def write_tflite(model: Model, target: Path) -> list[Path]:
    # Metadata names tensors by number and files in an archive, and neither is carried over.
    # But a compiled file gives back the very file that it was made from.
    bare = Model(model.name, model.graphs, model.signatures, {}, model.description)
    content = model.content if model.compiled and model.content else tflite.write(bare)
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
