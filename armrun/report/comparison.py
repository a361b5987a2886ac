"""The answer of `armrun compare` and `armrun bench --baseline`, as tables or as Markdown."""

from typing import Any

from armrun.report.console import fields, styled, table
from armrun.report.layers import short_name, time_text
from armrun.report.text import plural, printable
from armrun.tools.bench.comparison import Change, Comparison, LayerChange

MAX_LAYERS = 8
LAYER_COLUMNS = [">#", "~name", "~operator", ">old", ">new", ">change"]
STYLES = {"pass": "green", "regression": "bold red", "unclear": "yellow"}
VERDICTS = {
    "pass": "No regression of more than {}.",
    "regression": "Regression: slower by more than {}.",
    "unclear": "Unclear: the noise hides whether it is slower by more than {}. "
    "Use `armrun bench NEW --baseline OLD`, with more --seconds or an idle machine.",
}


def comparison_tables(comparison: Comparison) -> list[Any]:
    parts: list[Any] = [fields(notes), ""] if (notes := _notes(comparison)) else []
    for change in comparison.changes:
        parts += _change_tables(change)
    return [*parts, styled(_verdict_text(comparison), STYLES[comparison.verdict])]


def comparison_markdown(comparison: Comparison) -> str:
    """For a pull request."""
    lines = [f"**{_verdict_text(comparison)}**", "", *_bullets(_notes(comparison))]
    for change in comparison.changes:
        lines += [f"### {_code(_title(change))}: {change.verdict}", "", *_bullets(_facts(change))]
        rules = ["--:" if column[0] == ">" else "---" for column in LAYER_COLUMNS]
        rows = [[column[1:] for column in LAYER_COLUMNS], rules]
        for index, name, operator, *times in (_layer_row(each, 60) for each in _moved(change)):
            rows.append([index, _code(name), _code(operator), *times])
        lines += [*(f"| {' | '.join(row)} |" for row in rows), ""] * (len(rows) > 2)
    return "\n".join(lines)


def _code(text: object) -> str:
    """A code span keeps a name from being markup, a link or a mention. Two signs would end it."""
    return "`" + printable(text).replace("`", "'").replace("|", "¦") + "`" if text else ""


def _bullets(rows: list[tuple[str, object]]) -> list[str]:
    return [*(f"- {_code(f'{name}: {value}')}" for name, value in rows), ""] * bool(rows)


def _verdict_text(comparison: Comparison) -> str:
    return VERDICTS[comparison.verdict].format(f"{comparison.max_regression * 100:g}%")


def _notes(comparison: Comparison) -> list[tuple[str, object]]:
    notes = _difference_rows(comparison.differences)
    notes += [("only in old", name) for name in comparison.only_old]
    return notes + [("only in new", name) for name in comparison.only_new]


def _difference_rows(differences: dict[str, tuple[str, str]]) -> list[tuple[str, object]]:
    return [(key, f"{old} -> {new}") for key, (old, new) in differences.items()]


def _title(change: Change) -> str:
    place = f" at {change.host}" if change.host else ""
    return f"{change.model}{place}, {plural(change.threads, 'thread')}"


def _facts(change: Change) -> list[tuple[str, object]]:
    value, low, high = (f"{each - 1:+.1%}" for each in vars(change.ratio).values())
    return [
        *_difference_rows(change.differences),
        ("median", f"{time_text(change.old_ms)} -> {time_text(change.new_ms)}"),
        ("change", f"{value} ({low} to {high}, at 95% confidence)"),
    ]


def _moved(change: Change) -> list[LayerChange]:
    return [layer for layer in change.layers[:MAX_LAYERS] if layer.change_ms]


def _change_tables(change: Change) -> list[Any]:
    verdict = "verdict", styled(change.verdict, STYLES[change.verdict])
    parts: list[Any] = [styled(_title(change), "bold"), fields([*_facts(change), verdict])]
    if moved := _moved(change):
        parts += ["", table(LAYER_COLUMNS, (_layer_row(layer, 28) for layer in moved))]
    # Two kernels' names do not fit beside the numbers in 80 columns.
    kernels: list[tuple[str, object]] = [
        (f"kernel of {layer.index}", f"{layer.old_kernel} -> {layer.new_kernel}")
        for layer in moved
        if layer.old_kernel and layer.new_kernel and layer.old_kernel != layer.new_kernel
    ]
    if kernels:
        parts += ["", fields(kernels)]
    return [*parts, ""]


def _layer_row(layer: LayerChange, name_width: int) -> list[str]:
    return [
        "" if layer.index is None else str(layer.index),
        short_name(layer.name, name_width),
        layer.operator,
        "added" if layer.old_ms is None else time_text(layer.old_ms),
        "removed" if layer.new_ms is None else time_text(layer.new_ms),
        "+" * (layer.change_ms > 0) + time_text(layer.change_ms),
    ]
