"""`armrun inspect`: what a model holds, and how it would run."""

from pathlib import Path
from typing import Any

import click

from armrun.backends import check_used
from armrun.cli.common import FILE_NAME, OutputPath, options
from armrun.cli.unused import note_backend_options, note_model_options
from armrun.data.files import write_text
from armrun.errors import require
from armrun.formats import read_model
from armrun.graph import Shape
from armrun.report.console import show
from armrun.report.inspection import dot_text, inspection_document, inspection_parts
from armrun.report.text import notice, print_document
from armrun.tools.inspection import inspect


@click.command("inspect")
@click.argument("model", type=FILE_NAME)
@click.option("--dot", type=OutputPath(), help="Save the graph for Graphviz.")
@options(without=("seed",))
def command(
    model: str, dot: Path | None, shapes: dict[str, Shape], as_json: bool, **settings: Any
) -> None:
    """Show a model's tensors, layers, memory and placement.

    It also works on a model that cannot run, and says why it cannot.

    \b
    Example:
      armrun inspect model.tflite --dot model.dot
    """
    require(not dot or dot.resolve() != Path(model).resolve(), f"--dot {dot} is the model itself")
    check_used([settings["backend"]], settings["isa"], settings["device"])
    found = inspect(read_model(model), shapes, **settings)
    note_backend_options([settings["backend"]])
    note_model_options(model, found.graph, settings["backend"])
    if dot:
        write_text(dot, dot_text(found))
        notice(f"wrote {dot}")
    if as_json:
        print_document(**inspection_document(found))
    else:
        show(*inspection_parts(found))
