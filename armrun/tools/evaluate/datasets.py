"""The files of a data set with their true answers, and the matching of its classes to a model's."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from armrun.data.files import files_under, read_text
from armrun.data.labels import Labels
from armrun.errors import Error, located, require
from armrun.graph import Array

MAX_FILE_BYTES = 1 << 30
_ROW = re.compile(
    r"""["']?(.{1,4096}?\.[a-zA-Z]\w{1,4})["']?\s*[,;|\s]\s*["']?([^"]+?)["']?[,;\s]*"""
)


@dataclass(frozen=True)
class Sample:
    path: Path
    classes: list[str]  # its own, or one for each box
    boxes: Array | None = None  # left, top, right, bottom in pixels, and 1 for a crowd


def read_samples(folder: Path, annotations: Path | None) -> tuple[list[Sample], dict[str, str]]:
    """Also gives the number that a class has beside its name, if the data set has those."""
    require(folder.is_dir(), f"{folder}: it is not a folder; the pictures' folder comes last")
    if annotations is None:
        classes = sorted(x for x in folder.iterdir() if x.is_dir() and x.name[0] != ".")
        samples = [Sample(path, [x.name]) for x in classes for path in files_under(x)]
        require(samples, f"{folder}: give it a subfolder for each class, or add --annotations")
        return samples, {}
    with located(annotations):
        text = read_text(annotations, MAX_FILE_BYTES)
        if annotations.suffix.lower() != ".json":
            return _listed(folder, text), {}
        try:
            return _coco(folder, json.loads(text))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise Error(f"it is not in COCO's format for boxes: {cause}") from None


def _listed(folder: Path, text: str) -> list[Sample]:
    """Titles above the first row are passed over."""
    samples = []
    for number, line in enumerate(text.splitlines(), 1):
        if match := _ROW.fullmatch(line.strip()):
            samples.append(Sample(folder / match[1].replace("\\", "/"), [match[2]]))
        elif samples and line.strip(' \t,;"') and not line.startswith("#"):
            raise Error(f"line {number}: {line[:60]!r} is not a file and then its class")
    require(samples, "no line has a file and then its class, as in `cats/1.jpg,tabby`")
    return samples


def _coco(
    folder: Path, document: dict[str, list[dict[str, Any]]]
) -> tuple[list[Sample], dict[str, str]]:
    names = {each["id"]: str(each["name"]) for each in document["categories"]}
    by_image = defaultdict(list)
    for each in document["annotations"]:
        by_image[each["image_id"]].append(each)
    samples = []
    for image in sorted(document["images"], key=lambda image: image["id"]):
        own = by_image[image["id"]]
        rows = [[*x["bbox"], x.get("iscrowd", 0)] for x in own]
        boxes = np.array(rows, float).reshape(len(own), 5)
        boxes[:, 2:4] += boxes[:, :2]
        classes = [names[x["category_id"]] for x in own]
        samples.append(Sample(folder / image["file_name"], classes, boxes))
    require(any(sample.classes for sample in samples), "it has no boxes")
    return samples, {name: str(number) for number, name in names.items()}


def _plain(name: str) -> str:
    return " ".join(re.sub(r"[_-]", " ", name).casefold().split())


def match_classes(
    names: Iterable[str], numbers: dict[str, str], labels: Labels, count: int | None
) -> dict[str, int]:
    """By label, then by a part of one such as "n01440764 tench, Tinca tinca", then by number."""
    whole, parts = defaultdict(set), defaultdict(set)
    for index, label in labels.items():
        whole[_plain(label)].add(index)
        for part in re.split(r",|(?<=^n\d{8}) ", label):
            parts[_plain(part)].add(index)
    matched, missing = {}, []
    for name in dict.fromkeys(names):
        found = sorted(whole.get(_plain(name)) or parts.get(_plain(name)) or ())
        require(len(found) < 2, f"class {name!r} matches the labels {found}; give its number")
        # COCO's numbers have gaps that most models close, so a name must match if there are labels.
        number = name if labels else numbers.get(name, name)
        if not found and re.fullmatch(r"\d{1,9}", number) and int(number) < (count or 1 << 30):
            found = [int(number)]
        if found:
            matched[name] = found[0]
        else:
            missing.append(repr(name))
    if missing:
        more = f" and {len(missing) - 5} more" if missing[5:] else ""
        hint = "use its labels or numbers" if labels else "add --labels, or use numbers"
        limit = f" below {count}" if count else ""
        raise Error(f"it has no class {', '.join(missing[:5])}{more}; {hint}{limit}")
    return matched
