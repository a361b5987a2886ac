"""The per-layer table and the totals by operator."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from armrun.backends.cpu.peak import Peak
from armrun.report.console import console, styled, table
from armrun.report.text import bytes_text, count_text, plural, printable, shape_text
from armrun.tools.bench.blocks import path_of
from armrun.tools.bench.results import LayerTime, Profile

MAX_ROWS = 80
WIDE_COLUMNS = 170  # what a table with one line for each layer needs
HOT_SHARE = 0.10


class BlockTime(LayerTime):
    """The row that heads a block's layers, with their sums."""


def time_text(time_ms: float) -> str:
    for unit, size_ms in (("s", 1e3), ("ms", 1.0)):
        if abs(time_ms) >= size_ms * 0.9995:
            return f"{time_ms / size_ms:#.4g}".rstrip(".") + f" {unit}"
    return f"{time_ms * 1e3:.{2 if abs(time_ms) < 0.01 else 1}f} µs"


def shapes_text(shapes: Sequence[Sequence[int]], most: int = 2) -> str:
    more = len(shapes) - most
    return ", ".join(map(shape_text, shapes[:most])) + f" +{more}" * (more > 0)


def kernel_text(row: LayerTime) -> str:
    """The ISA is left out, as it has its own column, and lesser kernels are only counted."""
    if row.kernel:
        main, *others = row.kernel.split(" + ")
        return main.removesuffix(f" {row.level}") + f" +{len(others)}" * bool(others)
    if isinstance(row, BlockTime):
        return ""
    return "no work" if row.merged_into is None else f"merged into {row.merged_into}"


def runner_text(row: LayerTime) -> str:
    """The native backend goes by its ISA, so that nothing is called NEON that is not."""
    return row.level if row.backend == "neon" else row.backend


def peak_text(peak: Peak) -> str:
    rates = {
        "MAC/s in float32": peak.float_macs_per_s,
        "MAC/s in fp16": peak.fp16_macs_per_s,
        "MAC/s in bf16": peak.bf16_macs_per_s,
        "MAC/s in int8": peak.int8_macs_per_s,
        "B/s": peak.bytes_per_s,
        "B/s from main memory": peak.memory_bytes_per_s,
    }
    return ", ".join(count_text(rate) + unit for unit, rate in rates.items() if rate)


def by_operator(profile: Profile) -> list[tuple[str, int, float, int]]:
    """Each operator's name, layers, time and multiply-adds, slowest first."""
    groups = defaultdict(list)
    for row in profile.layers:
        groups[row.operator].append(row)
    totals = [
        (name, len(rows), sum(row.time_ms for row in rows), sum(row.multiply_adds for row in rows))
        for name, rows in groups.items()
    ]
    return sorted(totals, key=lambda total: -total[2])


def by_block(profile: Profile) -> list[list[LayerTime]]:
    """Each block's row of sums, and then its layers. A layer outside any block stands alone."""
    groups: dict[object, list[LayerTime]] = defaultdict(list)
    for at, row in enumerate(profile.layers):
        groups[row.block or at].append(row)
    return [[_sums(rows), *rows] if rows[0].block else rows for rows in groups.values()]


def _sums(rows: list[LayerTime]) -> LayerTime:
    first, size = rows[0], plural(len(rows), "layer")
    result = BlockTime(first.index, first.block, size, first.inputs, rows[-1].outputs, "")
    for name in ("time_ms", "multiply_adds", "bytes_moved"):
        setattr(result, name, sum(getattr(row, name) for row in rows))
    return result


def layer_tables(profile: Profile, max_rows: int = MAX_ROWS) -> list[Any]:
    """The parts to `show`. Past `max_rows`, the quickest layers share one row."""
    slowest = sorted(profile.layers, key=lambda row: -row.time_ms)
    hidden = slowest[max_rows:] if max_rows else []
    hidden_ids = set(map(id, hidden))
    groups = ([row for row in own if id(row) not in hidden_ids] for own in by_block(profile))
    rows = [row for own in groups if own and not isinstance(own[-1], BlockTime) for row in own]
    sums = [("overhead", profile.overhead_ms), ("total", profile.total_ms)]
    if hidden:
        sums.insert(0, (plural(len(hidden), "other layer"), sum(row.time_ms for row in hidden)))
    width = console().width
    layout = _wide_table if width >= WIDE_COLUMNS else _narrow_table
    parts = [layout(rows, sums, profile.total_ms, width), "", _operator_table(profile)]
    if profile.peak:
        parts += ["", styled(f"Limits, as measured: {peak_text(profile.peak)}", "dim")]
    return parts


def _cells(row: LayerTime, total_ms: float, name_width: int) -> dict[str, Any]:
    share = row.time_ms / total_ms
    cells: dict[str, Any] = {
        "#": "" if row.index is None else row.index,
        "name": "  " * bool(row.block) + short_name(row.name, name_width, row.block),
        "operator": "  " * bool(row.block) + row.operator,
        "input": shapes_text(row.inputs),
        "output": shapes_text(row.outputs),
        "backend": runner_text(row),
        "kernel": kernel_text(row),
    }
    if row.kernel or isinstance(row, BlockTime):
        cells |= {
            "time": time_text(row.time_ms),
            "share": styled(f"{share:.1%}", "bold red" if share >= HOT_SHARE else ""),
            "MACs": count_text(row.multiply_adds) if row.multiply_adds else "",
            "moved": bytes_text(row.bytes_moved) if row.bytes_moved else "",
            "of limit": "" if row.of_limit is None else f"{row.of_limit:.0%}",
            "bound": row.bound or "",
        }
    if isinstance(row, BlockTime):
        cells |= {"#": ""} | {key: styled(cells[key], "bold") for key in ("name", "time")}
    return cells


def short_name(name: str, width: int, block: str = "") -> str:
    """Within its block, if that is given. Else a cut keeps the block's number and the end."""
    parts = [*map(printable, path_of(name))]
    name = "/".join(parts).removeprefix(f"{block}/")
    if len(name) <= width:
        return name
    numbered = [part for part in (parts[:-1][1:] + parts[:-1][:1]) if part[-1:].isdigit()]
    if numbered and not block and numbered[0] not in name[1 - width :]:
        head = numbered[0][-(width // 2) :]
        return f"{head}…{name[len(head) + 1 - width :]}"
    return "…" + name[1 - width :]


def _wide_table(
    rows: list[LayerTime], sums: list[tuple[str, float]], total_ms: float, width: int
) -> Any:
    columns = [">#", "~name", "~operator", "~input", "~output", "backend", "~kernel", ">time"]
    columns += [">share", ">MACs", ">moved", ">of limit", "bound"]
    lines = [_cells(row, total_ms, 28 if width < 200 else 48) for row in rows]
    lines += [
        {"name": name, "time": time_text(time_ms), "share": f"{time_ms / total_ms:.1%}"}
        for name, time_ms in sums
    ]
    return table(columns, [[line.get(c.lstrip(">~"), "") for c in columns] for line in lines])


def _narrow_table(
    rows: list[LayerTime], sums: list[tuple[str, float]], total_ms: float, width: int
) -> Any:
    """Two lines for each layer that has work of its own."""
    upper = ["#", "operator", "input", "kernel", "MACs", "time", "of limit"]
    lower = ["", "name", "output", "backend", "moved", "share", "bound"]
    lines = []
    for row in rows:
        cells = _cells(row, total_ms, max((width - 46) // 2, 12))
        cells |= {"input": shapes_text(row.inputs, 1), "output": shapes_text(row.outputs, 1)}
        if isinstance(row, BlockTime):
            cells["operator"], cells["name"] = cells["name"], cells["operator"]
        lines.append([cells.get(key, "") for key in upper])
        if "time" in cells:
            lines.append([styled(cells.get(key, ""), "dim") for key in lower])
    for name, time_ms in sums:
        lines.append(["", name, "", "", "", time_text(time_ms), ""])
    marks = [">", "~", "~", "~", ">", ">", ">"]
    result = table([f"{mark}{a}\n{b}" for mark, a, b in zip(marks, upper, lower)], lines)
    if width < 100:
        result.padding = 0
    return result


def _operator_table(profile: Profile) -> Any:
    rows = [
        [
            name,
            count,
            time_text(time_ms),
            f"{time_ms / profile.total_ms:.1%}",
            count_text(macs) if macs else "",
        ]
        for name, count, time_ms, macs in by_operator(profile)
        if time_ms
    ]
    share = profile.overhead_ms / profile.total_ms
    rows.append(["overhead", "", time_text(profile.overhead_ms), f"{share:.1%}", ""])
    return table(["~operator", ">layers", ">time", ">share", ">MACs"], rows)
