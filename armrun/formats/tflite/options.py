"""Moves an operator's options between its dataclass fields and its table in the file."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from armrun.errors import Error, require
from armrun.formats.flat import Table, Tree
from armrun.formats.tflite import schema
from armrun.formats.topology import graph_fields
from armrun.graph import Graph, map_graphs


@dataclasses.dataclass
class Option:
    name: str
    default: Any
    fields: list[schema.Field]  # several for a tuple, and none if TFLite lacks the option
    choices: Sequence[str]
    is_graph: bool


@functools.cache
def options_of(kind: Any) -> list[Option]:
    options = []
    for each in dataclasses.fields(kind):
        names = each.metadata.get("stored_as") or [each.name.title().replace("_", "")]
        fields = [schema.option_field(kind.options_table, name) for name in names]
        choices, is_graph = each.metadata.get("choices", ()), each.name in graph_fields(kind)
        options.append(Option(each.name, each.default, [*filter(None, fields)], choices, is_graph))
    return options


def read_field(table: Table | None, field: schema.Field, default: Any) -> Any:
    if field.is_vector:
        return table.numbers(field.slot, field.code) if table and table.has(field.slot) else default
    if field.code == "s":
        return table.text(field.slot) if table else ""
    # Without a table LiteRT takes zeros, not the schema's defaults.
    return table.scalar(field.slot, field.code, field.default) if table else type(field.default)()


def read_options(kind: Any, layer: Table, graphs: list[Graph]) -> dict[str, Any]:
    table, values = None, {}
    if kind.options_table:
        type_slot, slot, code = schema.options_place(kind.options_table)
        table = layer.table(slot) if layer.scalar(type_slot, "B") == code else None
    for option in (option for option in options_of(kind) if option.fields):
        stored = [read_field(table, field, option.default) for field in option.fields]
        value = stored[0] if len(stored) == 1 else tuple(stored)
        if option.is_graph or option.choices:
            known: Sequence[Any] = graphs if option.is_graph else option.choices
            is_list = option.fields[0].is_vector
            if not all(0 <= index < len(known) for index in (value if is_list else stored)):
                raise Error(f"its option {option.name!r} has the unknown value {value}")
            value = tuple(known[index] for index in value) if is_list else known[stored[0]]
        values[option.name] = value
    return values


def write_field(field: schema.Field, value: Any) -> Any:
    if value is None or field.code == "s":
        return value
    array = np.array(value, field.code)
    return np.atleast_1d(array) if field.is_vector else array[()]


def write_options(operator: Any, graphs: dict[Graph, int]) -> Tree:
    """The slots of a layer that hold its options."""
    table: Tree = {}
    for option in options_of(operator.__class__):
        value = getattr(operator, option.name)
        if not option.fields:
            require(value == option.default, f"TFLite has no option {option.name!r}")
            continue
        if option.is_graph:
            value = map_graphs(graphs.__getitem__, value)
        elif option.choices:
            require(value in option.choices, f"TFLite has no {option.name} {value!r}")
            value = option.choices.index(value)
        for field, item in zip(option.fields, value if len(option.fields) > 1 else [value]):
            table[field.slot] = write_field(field, item)
    if not operator.options_table:
        return {}
    type_slot, slot, code = schema.options_place(operator.options_table)
    return {type_slot: np.uint8(code), slot: table}
