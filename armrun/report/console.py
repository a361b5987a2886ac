"""Tables and progress bars. Strings are shown as they are: only a `Text` carries a style."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from armrun.report.text import printable

PIPED_COLUMNS = 400  # a pipe has no edge, and scripts want whole names
Item = TypeVar("Item")


def console() -> Console:
    """Standard output: plain when piped, and without colour under NO_COLOR."""
    width = None if sys.stdout.isatty() or "COLUMNS" in os.environ else PIPED_COLUMNS
    return Console(markup=False, emoji=False, highlight=False, width=width)


def styled(value: object, style: str = "") -> Text:
    return value if isinstance(value, Text) else Text(printable(value), style)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A heading that starts with ">" is set to the right and never cut, as suits numbers.

    One that starts with "~" has names, which are cut to fit. Other columns wrap.
    """
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for heading in columns:
        is_number = heading.startswith(">")
        justify: Any = "right" if is_number else "left"
        result.add_column(heading.lstrip(">~"), justify=justify, no_wrap=is_number, overflow="fold")
    for row in rows:
        cells = [styled(value) for value in row]
        for heading, cell in zip(columns, cells):
            if heading.startswith("~"):
                cell.no_wrap, cell.overflow = True, "ellipsis"
        result.add_row(*cells)
    return result


def fields(rows: Iterable[tuple[str, object]]) -> Table:
    """Names with their values beside them."""
    result = Table.grid(padding=(0, 2))
    result.add_column(style="bold", no_wrap=True)
    result.add_column(overflow="fold")
    for name, value in rows:
        result.add_row(styled(name), styled(value))
    return result


def show(*parts: Any) -> None:
    """Prints lines of text and tables, one under another."""
    output = console()
    with output.capture() as capture:
        for part in parts:
            output.print(styled(part) if isinstance(part, str) else part)
    print("\n".join(line.rstrip(" ") for line in capture.get().splitlines()), flush=True)


def markdown(*parts: Any) -> str:
    """What `show` takes, for a pull request. In a code span, a name is no markup or mention."""

    def code(text: object) -> str:
        return "`" + str(text).replace("`", "'").replace("|", "¦") + "`" if str(text) else ""

    def block(part: Any) -> str:
        if not isinstance(part, Table):
            return f"#### {code(part)}"
        rows = [[*map(code, row)] for row in zip(*(column.cells for column in part.columns))]
        if not part.show_header:
            return "\n".join(f"- {name} {value}" for name, value in rows)
        head = [(str(x.header), "--:" if x.justify == "right" else "---") for x in part.columns]
        return "\n".join(f"| {' | '.join(row)} |" for row in [*zip(*head), *rows])

    return "".join(f"{block(part)}\n\n" for part in parts if part)


def progress(items: Sequence[Item], description: str) -> Iterator[Item]:
    """Yields the items, under a bar on standard error if that is a terminal."""
    if len(items) < 2 or not sys.stderr.isatty():
        yield from items
        return
    from rich.progress import Progress

    errors = Console(stderr=True, markup=False, highlight=False)
    with Progress(console=errors, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        yield from bar.track(items, description=description)
