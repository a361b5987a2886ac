"""The answer of `armrun compare` and `armrun bench --baseline`, as tables."""

from typing import Any

from armrun.report.console import fields, styled, table
from armrun.report.layers import short_name, time_text
from armrun.report.text import plural
from armrun.tools.bench.comparison import Change, Comparison, LayerChange

MAX_LAYERS = 8
STYLES = {"pass": "green", "regression": "bold red", "unclear": "yellow"}
VERDICTS = {
    "pass": "No regression of more than {}.",
    "regression": "Regression: slower by more than {}.",
    "unclear": "Unclear: the noise hides whether it is slower by more than {}. "
    "Use `armrun bench NEW --baseline OLD`, with more --seconds or an idle machine.",
}


def comparison_tables(comparison: Comparison) -> list[Any]:
    """The verdict is the last part."""
    notes = _difference_rows(comparison.differences)
    notes += [("only in old", name) for name in comparison.only_old]
    notes += [("only in new", name) for name in comparison.only_new]
    parts: list[Any] = [fields(notes), ""] if notes else []
    for change in comparison.changes:
        parts += _change_tables(change)
    verdict = VERDICTS[comparison.verdict].format(f"{comparison.max_regression * 100:g}%")
    return [*parts, styled(verdict, STYLES[comparison.verdict])]


def _difference_rows(differences: dict[str, tuple[str, str]]) -> list[tuple[str, object]]:
    return [(key, f"{old} -> {new}") for key, (old, new) in differences.items()]


def _change_tables(change: Change) -> list[Any]:
    value, low, high = (f"{each - 1:+.1%}" for each in vars(change.ratio).values())
    rows = [
        *_difference_rows(change.differences),
        ("median", f"{time_text(change.old_ms)} -> {time_text(change.new_ms)}"),
        ("change", f"{value} ({low} to {high}, at 95% confidence)"),
        ("verdict", styled(change.verdict, STYLES[change.verdict])),
    ]
    place = f" at {change.host}" if change.host else ""
    title = f"{change.model}{place}, {plural(change.threads, 'thread')}"
    parts: list[Any] = [styled(title, "bold"), fields(rows)]
    if moved := [layer for layer in change.layers[:MAX_LAYERS] if layer.change_ms]:
        columns = [">#", "~name", "~operator", ">old", ">new", ">change"]
        parts += ["", table(columns, map(_layer_row, moved))]
    # Two kernels' names do not fit beside the numbers in 80 columns.
    kernels = [
        (f"kernel of {layer.index}", f"{layer.old_kernel} -> {layer.new_kernel}")
        for layer in moved
        if layer.old_kernel and layer.new_kernel and layer.old_kernel != layer.new_kernel
    ]
    if kernels:
        parts += ["", fields(kernels)]
    return [*parts, ""]


def _layer_row(layer: LayerChange) -> list[object]:
    return [
        "" if layer.index is None else layer.index,
        short_name(layer.name, 28),
        layer.operator,
        "added" if layer.old_ms is None else time_text(layer.old_ms),
        "removed" if layer.new_ms is None else time_text(layer.new_ms),
        "+" * (layer.change_ms > 0) + time_text(layer.change_ms),
    ]
