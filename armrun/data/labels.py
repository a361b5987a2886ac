"""Label files as people save them, fitted to a model's classes."""

import csv
import json
import re
from pathlib import Path

from armrun.data.files import read_text
from armrun.errors import Error, require

MAX_FILE_BYTES = 16 << 20
Labels = dict[int, str]

_NUMBERED = re.compile(r"""["']?(\d{1,9}(?:\.\d*)?(?:E\+0\d)?)["']?(?:\s*[,;|:]|\)?\s)(.*)""")
_BACKGROUND = re.compile(r"_*(background|bg|dummy|unlabell?ed|\?\?\?)_*", re.IGNORECASE)
_NAME_HEADING = re.compile(r"((class|display)[ _]?)?(labels?|names?)|class(es)?|category", re.I)
_INDEX_HEADING = re.compile(r"((class|label)[ _]?)?(index|idx|id)", re.IGNORECASE)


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
        names = (x[-1] if x and isinstance(x, list) else x for x in document.values())
        return [f"{index}: {name}" for index, name in zip(document, names)]
    require(isinstance(document, list), "it is neither a list of labels nor a map from indices")
    return list(map(str, document))


def fit_labels(lines: list[str], classes: int | None) -> tuple[Labels, str | None]:
    """The label of each class, and what was assumed to make them fit, if anything.

    Lines are numbered, as in "3 cat" or "3,cat", or else stand in the order of the classes.
    """
    lines = [" ".join(line.split()) for line in _without_columns(lines)]
    require(any(lines), "it holds no labels")
    if classes and any(lines[classes:]) and all(lines[:classes]) and not lines[classes]:
        return fit_labels(lines[:classes], classes)[0], f"the text below line {classes} is left out"
    labels = _numbered(lines) or _in_order(lines, classes)
    first, last = min(labels), max(labels)
    has_background = bool(_BACKGROUND.fullmatch(labels[first]))
    is_whole = len(labels) == last - first + 1
    if classes is None or len(labels) == last + 1 == classes:
        return labels, None
    if last == classes - 1 or (last < classes and not is_whole):
        return labels, f"{classes - len(labels)} of the model's {classes} classes have no label"
    if last == classes and (first == 1 or has_background):
        how = f"without {labels[0]!r}" if first == 0 else "as counted from 1"
        note = f"the labels are taken {how}, for the model has {classes} classes"
        return {index - 1: name for index, name in labels.items() if index}, note
    if last == classes - 2 and first == 0 and not has_background and classes > 2:
        note = f"{len(labels)} labels for {classes} classes: class 0 is taken to be the background"
        return {0: "background"} | {index + 1: name for index, name in labels.items()}, note
    advice = f"; if {labels[first]!r} is a title, remove it" if last == classes else ""
    span = "" if is_whole and first == 0 else f", numbered {first} to {last}"
    raise Error(f"it has {len(labels)} labels{span}, but the model has {classes} classes{advice}")


def _without_columns(lines: list[str]) -> list[str]:
    """A table whose heading names an index and a label becomes lines of those two."""
    for top, heading in enumerate(lines[:10]):
        separator = max(",;|\t", key=heading.count)
        cells = [_unquoted(cell) for cell in heading.split(separator)]
        indices = [at for at, cell in enumerate(cells) if _INDEX_HEADING.fullmatch(cell)]
        names = [at for at, cell in enumerate(cells) if _NAME_HEADING.fullmatch(cell)]
        if indices and names:
            try:
                body = (f"{line}\n" for line in lines[top + 1 :])  # a cell may span lines
                rows = list(csv.reader(body, delimiter=separator, skipinitialspace=True))
            except csv.Error as error:
                raise Error(f"it is not a table: {error}") from None
            padded = (row + [""] * len(cells) for row in rows)
            return [""] * (top + 1) + [f"{row[indices[0]]},{row[names[-1]]}" for row in padded]
    return lines


def _numbered(lines: list[str]) -> Labels | None:
    """None unless most lines start with an index. Titles above the first index are passed over."""
    filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip(' ,;"'))
    rows = [(number, line, _NUMBERED.fullmatch(line)) for number, line in filled]
    indices = [float(match[1]) for _, _, match in rows if match]
    # Names such as "20 km/h" and "0.5 euro" start with numbers too, but do not count from 0 or 1.
    is_counting = indices and min(indices) <= 1 and all(index.is_integer() for index in indices)
    if not is_counting or len(indices) < min(len(rows), max(len(rows) / 2, 2)):
        return None
    labels: Labels = {}
    for number, line, match in rows:
        if match:
            index = int(float(match[1]))
            require(index not in labels, f"line {number}: index {index} is there twice")
            labels[index] = _unquoted(match[2].rstrip(",;|"))
        elif labels and not line.startswith("#"):
            raise Error(f"line {number}: {line[:40]!r} has no index, unlike the lines above it")
    return labels


def _in_order(lines: list[str], classes: int | None) -> Labels:
    """An empty line within the list is a class with no name, if only that makes the count fit."""
    names = [_unquoted(line.rstrip(",;") or line) for line in lines]
    while names and not names[-1]:
        names.pop()
    if len(names) != classes:
        names = [name for name in names if name and not name.startswith("# ")]
    if len(names) != classes and names and _NAME_HEADING.fullmatch(names[0]):
        del names[0]
    require(names, "it holds no labels")
    return dict(enumerate(names))


def _unquoted(name: str) -> str:
    name = name.strip()
    if len(name) > 1 and name[0] == name[-1] and name[0] in "\"'":
        return name[1:-1].replace('""', '"').strip()
    return name
