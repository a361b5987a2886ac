"""Checks a mapping's keys, and converts its values to the types that annotations ask for."""

import reprlib
import types
import typing
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from armrun.errors import Error, nearest
from armrun.formats.yaml.document import Mapping, plain_value
from armrun.ops.base import Int64

NOUNS = {
    int: "a whole number of 32 bits",
    Int64: "a whole number of 64 bits",
    float: "a number",
    bool: "true or false",
    str: "a name",
    list: "a list",
    Mapping: "a mapping of keys to values",
    types.NoneType: "null",
}
FLAGS = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}
LARGEST_FLOAT = float(np.finfo(np.float32).max)
REQUIRED: Any = object()
WRONG = object()


def check_keys(mapping: Mapping, known: Collection[str]) -> None:
    for key in mapping:
        if key not in known:
            mapping.require(":" not in key, f"{key!r} needs a space after its colon", key)
            raise mapping.error(nearest(key, known, "key"), key)


def get(
    mapping: Mapping, key: str, hint: Any, default: Any = REQUIRED, choices: Sequence[str] = ()
) -> Any:
    """A key's value as the type `hint`. A word must be one of the `choices`, if there are any."""
    if key not in mapping:
        if default is REQUIRED:
            raise mapping.error(f"the key {key!r} is missing")
        return default
    value = convert(mapping[key], hint)
    if value is WRONG:
        raise mapping.error(f"{key} must be {noun(hint)}, not {show(mapping[key])}", key)
    if choices and isinstance(value, str):
        with mapping.at(key):
            return choose(value, choices)
    return value


def choose(word: str, choices: Sequence[str]) -> str:
    for choice in choices:
        if folded(choice) == folded(word):
            return choice
    raise Error(nearest(word, choices, "value"))


def folded(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def show(value: Any) -> str:
    if value is None:
        return "empty"
    return "a mapping" if isinstance(value, dict) else reprlib.repr(value)


def is_union(hint: Any) -> bool:
    return typing.get_origin(hint) in (types.UnionType, typing.Union)


def convert(value: Any, hint: Any) -> Any:
    """Gives WRONG for a value that does not fit."""
    if is_union(hint):
        # A number is a name only where it can be nothing else.
        members = sorted(typing.get_args(hint), key=lambda member: member is str)
        tries = (convert(value, member) for member in members)
        return next((result for result in tries if result is not WRONG), WRONG)
    if typing.get_origin(hint) is tuple:
        return convert_tuple(value, typing.get_args(hint))
    if hint is str and type(value) is int:
        return str(value)
    if hint in (int, Int64, float) and isinstance(value, str):  # a number in quotes
        value = plain_value(value)
    if hint is bool and isinstance(value, str):
        return FLAGS.get(value.lower(), WRONG)
    if hint is bool:
        return bool(value) if value in (0, 1) else WRONG
    if hint in (int, Int64):
        most = 2**31 if hint is int else 2**63
        is_whole = type(value) in (int, float) and -most <= value < most and value % 1 == 0
        return int(value) if is_whole else WRONG
    if hint is float:
        fits = type(value) in (int, float) and (abs(value) <= LARGEST_FLOAT or abs(value) == np.inf)
        return float(np.float32(value)) if fits else WRONG
    return value if hint is Any or isinstance(value, typing.get_origin(hint) or hint) else WRONG


def convert_tuple(value: Any, hints: tuple[Any, ...]) -> Any:
    """One value stands for all of a fixed tuple's."""
    is_open = hints[-1] is ...
    items = value if isinstance(value, list) else [value] * (1 if is_open else len(hints))
    hints = hints[:1] * len(items) if is_open else hints
    converted = tuple(map(convert, items, hints))
    return WRONG if len(items) != len(hints) or any(c is WRONG for c in converted) else converted


def noun(hint: Any) -> str:
    members = typing.get_args(hint)
    if is_union(hint):
        return ", or ".join(map(noun, members))
    if typing.get_origin(hint) is tuple:
        count = "" if members[-1] is ... else f" of {len(members)}"
        return f"a list{count} with each item {noun(members[0])}"
    return NOUNS.get(hint, "something else")


def mappings(mapping: Mapping, key: str) -> dict[str, Mapping]:
    """A section that holds one mapping for each name."""
    section = get(mapping, key, Mapping | None, None) or {}
    return {name: get(section, name, Mapping) for name in section}  # type: ignore[arg-type]


def names(mapping: Mapping, key: str) -> tuple[str, ...]:
    """One name or a list of them."""
    return get(mapping, key, tuple[str, ...], ())
