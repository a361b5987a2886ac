"""`armrun compare`: did it get slower, and in which layers?"""

import dataclasses
import re
from pathlib import Path
from typing import Any

import click

from armrun.cli.common import CHECK_FAILED, INPUT_FILE, check_apart, file_option, options
from armrun.data.files import write_text
from armrun.report.comparison import comparison_tables
from armrun.report.console import markdown, show
from armrun.report.text import print_json
from armrun.tools.bench.comparison import Comparison, compare
from armrun.tools.bench.results import read_benchmark

UNCLEAR = 3
STATUS = {"pass": 0, "regression": CHECK_FAILED, "unclear": UNCLEAR}


def _parse_percentage(_ctx: Any, _param: Any, text: str) -> float:
    """The sign is required, because a bare 0.5 could mean 0.5% or 50%."""
    match = re.fullmatch(r"\s*(\d{1,6}(?:[.,]\d{1,6})?)\s*%\s*|0", text)
    if not match:
        raise click.BadParameter(f"{text!r} is not a percentage, such as 5%")
    return float((match[1] or "0").replace(",", ".")) / 100


def verdict_options(command: Any) -> Any:
    limit = click.option(
        "--max-regression",
        metavar="PERCENT",
        default="5%",
        show_default=True,
        callback=_parse_percentage,
        help="How much slower the new model may be.",
    )
    about = "Write the comparison's summary for a pull request."
    return limit(file_option("--markdown", "md", help=about)(command))


@click.command("compare")
@click.argument("old", type=INPUT_FILE)
@click.argument("new", type=INPUT_FILE)
@verdict_options
@options("json")
def command(old: Path, new: Path, max_regression: float, md: Path | None, as_json: bool) -> None:
    """Say whether it got slower, and in which layers.

    OLD and NEW come from `armrun bench --json`. The exit status is 0 if no model is slower by more
    than the limit, 1 if one is, and 3 if noise hides the answer.

    \b
    Example:
      armrun bench model.tflite --json > new.json
      armrun compare old.json new.json --max-regression 5%
    """
    check_apart([md], [old, new])
    conclude(compare(read_benchmark(old), read_benchmark(new), max_regression), md, as_json)


def conclude(comparison: Comparison, summary: Path | None, as_json: bool) -> None:
    *details, verdict = comparison_tables(comparison)
    if summary:
        write_text(summary, f"**{verdict}**\n\n{markdown(*details)}")
    if as_json:
        print_json(dataclasses.asdict(comparison))
    else:
        show(*details, verdict)
    raise SystemExit(STATUS[comparison.verdict])
