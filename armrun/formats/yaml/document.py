"""Turns YAML text into plain values that remember their lines.

The values are built here from the parser's events, so that no tag runs code, a duplicate key is
seen, and aliases are counted at their full size before anything walks them.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from armrun.data.files import read_text
from armrun.errors import Error

MAX_TEXT_BYTES = 32 << 20
MAX_VALUES = 4_000_000
MAX_DEPTH = 40
LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
NO_BREAK = "\N{NO-BREAK SPACE}"

# YAML 1.2's forms: 1e-5 is a number, and a layer may be called `no` or `on`.
INTEGER = re.compile(r"[-+]?[0-9][0-9_]{0,30}(?<!_)")
HEXADECIMAL = re.compile(r"[-+]?0x[0-9a-fA-F]{1,30}")
REAL = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
WORDS: dict[str, Any] = {"true": True, "false": False, "null": None, "~": None, "": None}
WORDS |= {word: float(word.replace(".", "")) for word in (".inf", "+.inf", "-.inf", ".nan")}


class Placed(Error):
    """Its message starts with a file and a line."""


class Mapping(dict[str, Any]):
    def __init__(self, path: Path, line: int) -> None:
        self.path, self.line = path, line
        self.lines: dict[str, int] = {}

    def error(self, message: object, key: str = "") -> Placed:
        return Placed(f"{self.path}:{self.lines.get(key, self.line)}: {message}")

    def require(self, condition: object, message: str, key: str = "") -> None:
        if not condition:
            raise self.error(message, key)

    @contextmanager
    def at(self, key: str = "", subject: str = "") -> Iterator[None]:
        """Gives errors the line of a key, or of the mapping, unless they have one."""
        try:
            yield
        except Placed:
            raise
        except Error as error:
            subject = subject or key
            raise self.error(f"{subject}: {error}" if subject else error, key) from None

    def but(self, values: dict[str, Any]) -> "Mapping":
        """Other values in the same place."""
        copy = Mapping(self.path, self.line)
        copy.lines = self.lines
        copy.update(values)
        return copy


def plain_value(text: str) -> Any:
    """What a scalar without quotes means."""
    if (word := text.lower()) in WORDS:
        return WORDS[word]
    if INTEGER.fullmatch(text):
        return int(text.replace("_", ""))
    if HEXADECIMAL.fullmatch(text):
        return int(text, 16)
    return float(text) if REAL.fullmatch(text) else text


def with_plain_spaces(text: str) -> str:
    """Text from a web page has no-break spaces. Only quoted and block strings keep them."""
    if NO_BREAK not in text:
        return text
    text = re.sub(f"(?m)^[ {NO_BREAK}]+", lambda indent: " " * len(indent[0]), text)
    plain, at, depth = text.replace(NO_BREAK, " "), 0, 0
    parts: list[str] = []
    event: Any
    for event in yaml.parse(plain, LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH + 1:  # it will be refused, and the parser slows with depth
            break
        if getattr(event, "style", None):
            start, end = event.start_mark.index, event.end_mark.index
            # What comes before the value is an anchor, or a block's first line.
            start = plain.find(event.style if event.style in "'\"" else "\n", start, end) + 1 or end
            parts += plain[at:start], text[start:end]
            at = end
    return "".join([*parts, plain[at:]])


def load(path: Path) -> Mapping:
    try:
        text = read_text(path, MAX_TEXT_BYTES)
    except OSError as error:
        raise Placed(f"{path}: cannot read it: {error.strerror}") from None
    except Error as error:
        raise Placed(f"{path}: {error}") from None
    try:
        return Composer(path, with_plain_spaces(text)).document()
    except yaml.MarkedYAMLError as error:
        mark: Any = error.problem_mark
        line = "".join(text.splitlines()[mark.line : mark.line + 1])
        rest = line[mark.column :][:20]
        cause = f"{error.problem} at {rest!r}" if rest else error.problem
        if "\t" in line:
            cause = f"{cause}; indent with spaces, not tabs"
        elif error.context_mark and error.context_mark.line != mark.line:
            cause = f"{cause}, {error.context} that starts on line {error.context_mark.line + 1}"
        raise Placed(f"{path}:{mark.line + 1}: not valid YAML: {cause}") from None
    except yaml.YAMLError:
        raise Placed(f"{path}: not valid YAML: it holds control characters") from None


class Composer:
    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.events = yaml.parse(text, LOADER)
        self.anchors: dict[str, tuple[Any, int, int]] = {}  # a value, its size and its depth
        self.count = self.deepest = 0

    def error(self, event: Any, message: str) -> Placed:
        return Placed(f"{self.path}:{event.start_mark.line + 1}: {message}")

    def document(self) -> Mapping:
        root = None
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and (value := self.value(event, 0)) is not None:
                if root is not None:
                    raise self.error(event, "a second document starts here; keep one to a file")
                if not isinstance(value, Mapping):
                    raise self.error(event, "a network has the keys `inputs` and `layers`")
                root = value
        if root is None:
            raise Placed(f"{self.path}: the file is empty")
        return root

    def value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.error(event, f"*{event.anchor} names nothing that is complete above it")
            value, size, height = self.anchors[event.anchor or ""]
            self.spend(event, size, depth + height)
            return value
        if event.tag:
            raise self.error(event, f"tags such as {event.tag} are not allowed")
        count, deepest, self.deepest = self.count, self.deepest, depth
        self.spend(event, 1, depth)
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style else plain_value(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.value(item, depth + 1) for item in self.items()]
        else:
            value = self.mapping(event, depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = value, self.count - count, self.deepest - depth
        self.deepest = max(self.deepest, deepest)
        return value

    def spend(self, event: Any, count: int, depth: int) -> None:
        self.count += count
        self.deepest = max(self.deepest, depth)
        if self.count > MAX_VALUES:
            raise self.error(event, f"it expands past the limit of {MAX_VALUES} values")
        if depth > MAX_DEPTH:
            raise self.error(event, f"it is nested past the limit of {MAX_DEPTH}")

    def items(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def mapping(self, start: Any, depth: int) -> Mapping:
        mapping = Mapping(self.path, start.start_mark.line + 1)
        for event in self.items():
            if not isinstance(event, yaml.ScalarEvent):
                raise self.error(event, "a key must be a name")
            key = event.value
            if key in mapping:
                raise self.error(event, f"the key {key!r} is also on line {mapping.lines[key]}")
            mapping.lines[key] = event.start_mark.line + 1  # type: ignore[union-attr]
            mapping[key] = self.value(next(self.events), depth)
        merged = mapping.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, Mapping):
                raise mapping.error("<< takes a mapping, or a list of them", "<<")
            mapping.lines = other.lines | mapping.lines
            mapping.update(other | mapping)
        return mapping
