"""Label files as people save them, fitted to a model's classes."""

from __future__ import annotations

import csv
import json
import re
from pathlib import Path

from armrun.data.files import read_text
from armrun.errors import Error, require

MAX_FILE_BYTES = 16 << 20
Labels = dict[int, str]

_NUMBERED = re.compile(r"""["']?(\d{1,9})(?:\.0+)?["']?(?:\s*([,;|:\t])|[.)]?\s)\s*(.*)""")
_BACKGROUND = re.compile(r"[\W_]*(background|bg|dummy|unlabell?ed|\?\?\?)[\W_]*", re.IGNORECASE)
_HEADING = re.compile(r"#.*|(class[ _]?|display_)?(labels?|names?|class|classes|category)", re.I)


def read_label_lines(path: Path) -> list[str]:
    """A JSON list, or a JSON object keyed by index, gives the lines that a text file would have."""
    text = read_text(path, MAX_FILE_BYTES)
    if path.suffix.lower() != ".json":
        return text.splitlines()
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Error(f"it is not JSON: {error}") from None
    if isinstance(document, dict) and all(key.isdecimal() for key in document):
        names = (
            name[-1] if name and isinstance(name, list) else name for name in document.values()
        )
        return [f"{index}: {name}" for index, name in zip(document, names)]
    require(isinstance(document, list), "it is neither a list of labels nor a map from indices")
    return list(map(str, document))


def fit_labels(lines: list[str], classes: int | None) -> tuple[Labels, str | None]:
    """The label of each class, and what was assumed to make them fit, if anything.

    Lines are numbered, as in "3 cat" or "3,cat", or else stand in the order of the classes.
    """
    lines = [line.strip() if line.strip(' \t,;"') else "" for line in lines]
    require(any(lines), "it holds no labels")
    if classes and classes < len(lines) and all(lines[:classes]) and not lines[classes]:
        labels, note = fit_labels(lines[:classes], classes)
        return labels, f"the text below line {classes} is left out" if any(
            lines[classes:]
        ) else note
    labels = _numbered(lines) or _in_order(lines, classes)
    first, last = min(labels), max(labels)
    has_background = bool(_BACKGROUND.fullmatch(labels[first]))
    is_whole = len(labels) == last - first + 1
    if classes is None or (last == classes - 1) or (last < classes and not is_whole):
        return labels, None
    if last == classes and (first == 1 or has_background):
        left_out = f"without {labels[0]!r}" if first == 0 else "as counted from 1"
        note = f"the labels are taken {left_out}, for the model has {classes} classes"
        return {index - 1: name for index, name in labels.items() if index}, note
    if last == classes - 2 and first == 0 and not has_background and classes > 2:
        note = f"{len(labels)} labels for {classes} classes: class 0 is taken to be the background"
        return {0: "background"} | {index + 1: name for index, name in labels.items()}, note
    advice = f"; if {labels[first]!r} is a title, remove it" if last == classes else ""
    span = "" if is_whole and first == 0 else f", numbered {first} to {last}"
    raise Error(f"it has {len(labels)} labels{span}, but the model has {classes} classes{advice}")


def _numbered(lines: list[str]) -> Labels | None:
    """None unless most lines start with an index. Titles above the first index are passed over."""
    rows = [
        (number, line, _NUMBERED.fullmatch(line)) for number, line in enumerate(lines, 1) if line
    ]
    indices = [int(match[1]) for _, _, match in rows if match]
    # Names such as "20 km/h" and "30 km/h" start with numbers too, but not from 0 or 1.
    if not indices or min(indices) > 1 or len(indices) < min(len(rows), max(len(rows) / 2, 2)):
        return None
    labels: Labels = {}
    column = None  # of the name, among those after the index, if a heading tells
    for number, line, match in rows:
        if match:
            index, separator, name = int(match[1]), match[2], match[3]
            require(index not in labels, f"line {number}: index {index} is there twice")
            if column is not None and separator:
                name = "".join(_cells(name, separator)[column : column + 1])
            labels[index] = _unquoted(name.rstrip(",;|\t"))
        elif not labels:
            headings = [_unquoted(cell) for cell in re.split("[,;|\t]", line)[1:]]
            named = [at for at, heading in enumerate(headings) if _HEADING.fullmatch(heading)]
            column = named[-1] if named and len(headings) > 1 else None
        elif not line.startswith("#"):
            raise Error(f"line {number}: {line[:40]!r} has no index, unlike the lines above it")
    return labels


def _in_order(lines: list[str], classes: int | None) -> Labels:
    """An empty line within the list is a class with no name, if only that makes the count fit."""
    names = [_unquoted(line.rstrip(",;\t")) for line in lines]
    while not names[-1] and len(names) > 1:
        names.pop()
    if len(names) != classes:
        names = [name for name in names if name]
    while len(names) != classes and len(names) > 1 and _HEADING.fullmatch(names[0]):
        names.pop(0)
    require(names, "it holds no labels")
    return dict(enumerate(names))


def _cells(text: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
    except csv.Error as error:
        raise Error(str(error)) from None


def _unquoted(name: str) -> str:
    name = name.strip()
    if len(name) > 1 and name[0] == name[-1] and name[0] in "\"'":
        return name[1:-1].replace('""', '"').strip()
    return name
