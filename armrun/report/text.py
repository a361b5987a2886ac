"""Names and numbers as short, safe text."""

import json
import math
import sys
from collections.abc import Sequence
from typing import Any

from armrun.errors import printable


def shape_text(shape: Sequence[int]) -> str:
    return "x".join("?" if size < 0 else str(size) for size in shape) or "scalar"


def count_text(count: float) -> str:
    """1234567 is "1.23 M"."""
    for prefix, unit in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= unit * 0.9995:
            return f"{count / unit:.3g} {prefix}"
    return f"{count:.0f}"


def bytes_text(size_bytes: float) -> str:
    for name, unit in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size_bytes >= unit:
            return f"{size_bytes / unit:.1f} {name}"
    return f"{size_bytes:.0f} B"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" + "s" * (count != 1)


def notice(*messages: object) -> None:
    """Tells the user something on standard error, apart from the results."""
    for message in messages:
        print(printable(message), file=sys.stderr)


def print_json(document: dict[str, Any]) -> None:
    print(json.dumps(_strict(document), indent=1 if sys.stdout.isatty() else None), flush=True)


def print_document(**fields: Any) -> None:
    """What --json prints, under the version of its format."""
    print_json({"format": 1, **fields})


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become the strings "nan", "inf" and "-inf"."""
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, complex):
        return _strict([value.real, value.imag])
    if isinstance(value, dict):
        return {key: _strict(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [_strict(each) for each in value]
    if hasattr(value, "tolist"):
        return _strict(value.tolist())
    return value if isinstance(value, int | None) else str(value)
