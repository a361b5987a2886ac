"""Lays values out as YAML, one layer to a line."""

import json
import re
from typing import Any

import numpy as np

from armrun.formats.yaml.document import plain_value

WIDTH = 100


def flow(value: Any) -> str:
    """A value on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{flow(key)}: {flow(item)}" for key, item in value.items()) + "}"
    value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(flow, value)) + "]"
    if isinstance(value, str):
        is_plain = re.fullmatch(r"\w[\w./-]*", value, re.ASCII) and plain_value(value) == value
        return value if is_plain else quoted(value)
    if isinstance(value, float):  # the fewest digits that give the same float32
        with np.errstate(over="ignore"):
            short = np.float32(value)
        return re.sub("(inf|nan)", r".\1", str(short) if short.item() == value else repr(value))
    return json.dumps(value)


def quoted(text: str) -> str:
    escaped = (c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in text)
    return f'"{"".join(escaped)}"'


def wrapped(start: str, value: Any) -> list[str]:
    """A mapping that is too long for a line is broken between its keys."""
    if not isinstance(value, dict) or not value:
        return [start + flow(value)]
    parts = [flow({key: item})[1:-1] for key, item in value.items()]
    lines, indent = [f"{start}{{{parts[0]}"], " " * (len(start) - len(start.lstrip()) + 3)
    for part in parts[1:]:
        if len(lines[-1]) + len(part) + 3 <= WIDTH:
            lines[-1] += f", {part}"
        else:
            lines[-1:] = [f"{lines[-1]},", indent + part]
    return [*lines[:-1], lines[-1] + "}"]


def block_lines(sections: dict[str, Any], indent: str = "") -> list[str]:
    lines = []
    for key, section in sections.items():
        if isinstance(section, dict) and section:
            items = [(f"{indent}  {flow(name)}: ", each) for name, each in section.items()]
        elif key == "layers" and section:
            items = [(f"{indent}  - ", each) for each in section]
        else:
            lines.append(f"{indent}{key}: {flow(section)}")
            continue
        lines += [f"{indent}{key}:", *(line for item in items for line in wrapped(*item))]
    return lines
