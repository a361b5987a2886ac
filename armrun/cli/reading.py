"""The options that say how to read input files."""

import functools
from typing import Any

import click

from armrun.cli.common import FILE_NAME
from armrun.tools.infer.feeding import Reading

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
        "--rate", type=click.IntRange(1, 10**6), metavar="HZ", help="The model's sample rate."
    ),
    click.option(
        "--stride", type=click.IntRange(1), metavar="BYTES", help="The row stride of a raw frame."
    ),
    click.option("--quantize", is_flag=True, help="Arrays hold real values: quantize them."),
)


def reading_options(function: Any) -> Any:
    """Adds the options. They arrive as `named` and `reading`."""

    @functools.wraps(function)
    def command(**given: Any) -> None:
        reading = Reading(**{name: given.pop(name) for name in vars(Reading())})
        function(reading=reading, **given)

    for option in reversed(OPTIONS):
        command = option(command)
    return command
