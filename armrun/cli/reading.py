"""The options that say how to read input files."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import click

from armrun.cli.common import FILE_NAME, INPUT_FILE
from armrun.graph import Array
from armrun.report.text import notice
from armrun.tools.infer.feeding import Feeder, Files, Reading

LABELS = click.option(
    "--labels", type=INPUT_FILE, help="The classes' names, if the model does not hold them."
)
OPTIONS = (
    click.option(
        "-i",
        "--input",
        "named",
        type=FILE_NAME,
        metavar="[NAME=]FILE",
        multiple=True,
        help="A file or a folder, or the file for the input with this name.",
    ),
    click.option(
        "--normalize",
        metavar="HOW",
        help="What pixels become: a range such as 0..1, imagenet, none, or MEAN/DEVIATION.",
    ),
    click.option(
        "--fit",
        type=click.Choice(("stretch", "crop", "letterbox"), case_sensitive=False),
        help="How a picture gets the input's shape.  [default: stretch, but not for YOLO]",
    ),
    click.option(
        "--rate", type=click.IntRange(1, 10**6), metavar="HZ", help="The model's sample rate."
    ),
    click.option(
        "--stride", type=click.IntRange(1), metavar="BYTES", help="The row stride of a raw frame."
    ),
    click.option("--quantize", is_flag=True, help="Arrays hold real values: quantize them."),
)


def reading_options(function: Any, chosen: Sequence[Any] = OPTIONS) -> Any:
    """Adds the options. They arrive as `named` and `reading`."""

    @functools.wraps(function)
    def command(**given: Any) -> None:
        defaults = vars(Reading())
        reading = Reading(**{name: given.pop(name, usual) for name, usual in defaults.items()})
        function(reading=reading, **given)

    for option in reversed(chosen):
        command = option(command)
    return command


def read_runs(feeder: Feeder, runs: Iterable[Files]) -> Iterator[list[Array]]:
    """Each run's arrays. The notes on the first stand for all."""
    for number, feed in enumerate(map(feeder.read, runs)):
        if number == 0:
            notice(*feed.notes)
        yield feed.arrays
