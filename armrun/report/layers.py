"""The per-layer table and the totals by operator."""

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
    """A row of sums, such as heads a block's layers."""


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
    idle = "" if isinstance(row, BlockTime) else "no work"
    return idle if row.merged_into is None else f"merged into {row.merged_into}"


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


def by_operator(profile: Profile) -> list[BlockTime]:
    """The sums of each operator's layers, slowest first."""
    groups = defaultdict(list)
    for row in profile.layers:
        groups[row.operator].append(row)
    return sorted(map(_sums, groups, groups.values()), key=lambda total: -total.time_ms)


def by_block(profile: Profile) -> list[list[LayerTime]]:
    """Each block's row of sums, and then its layers. A layer outside any block stands alone."""
    groups = defaultdict(list)
    for at, row in enumerate(profile.layers):
        groups[row.block or at].append(row)
    return [[_sums(own[0].block, own), *own] if own[0].block else own for own in groups.values()]


def _sums(name: str, rows: list[LayerTime]) -> BlockTime:
    size = plural(len(rows), "layer")
    result = BlockTime(rows[0].index, name, size, rows[0].inputs, rows[-1].outputs, "")
    for field in ("time_ms", "multiply_adds", "bytes_moved"):
        setattr(result, field, sum(getattr(row, field) for row in rows))
    return result


def last_rows(profile: Profile, hidden: Sequence[LayerTime] = ()) -> list[BlockTime]:
    times = {plural(len(hidden), "other layer"): sum(x.time_ms for x in hidden)} if hidden else {}
    times |= {"overhead": profile.overhead_ms, "total": profile.total_ms}
    return [BlockTime(None, name, "", [], [], "", time_ms=ms) for name, ms in times.items()]


def layer_tables(profile: Profile, max_rows: int = MAX_ROWS) -> list[Any]:
    """The parts to `show`. Past `max_rows`, the quickest layers share one row."""
    slowest = sorted(profile.layers, key=lambda row: -row.time_ms)
    hidden = slowest[max_rows:] if max_rows else []
    hidden_ids = set(map(id, hidden))
    groups = ([row for row in own if id(row) not in hidden_ids] for own in by_block(profile))
    rows = [row for own in groups if own and not isinstance(own[-1], BlockTime) for row in own]
    width = console().width
    layout = _wide_table if width >= WIDE_COLUMNS else _narrow_table
    layers = layout([*rows, *last_rows(profile, hidden)], profile.total_ms, width)
    parts = [layers, "", _operator_table(profile)]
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
        is_hot = row.kernel and share >= HOT_SHARE
        cells |= {
            "time": time_text(row.time_ms),
            "share": styled(f"{share:.1%}", "bold red" if is_hot else ""),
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


def _wide_table(rows: list[LayerTime], total_ms: float, width: int) -> Any:
    columns = [">#", "~name", "~operator", "~input", "~output", "backend", "~kernel", ">time"]
    columns += [">share", ">MACs", ">moved", ">of limit", "bound"]
    lines = [_cells(row, total_ms, 28 if width < 200 else 48) for row in rows]
    return table(columns, [[line.get(c.lstrip(">~"), "") for c in columns] for line in lines])


def _narrow_table(rows: list[LayerTime], total_ms: float, width: int) -> Any:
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
        if "time" in cells and row.operator:
            lines.append([styled(cells.get(key, ""), "dim") for key in lower])
    marks = [">", "~", "~", "~", ">", ">", ">"]
    result = table([f"{mark}{a}\n{b}" for mark, a, b in zip(marks, upper, lower)], lines)
    if width < 100:
        result.padding = 0
    return result


def _operator_table(profile: Profile) -> Any:
    rows = [*(row for row in by_operator(profile) if row.time_ms), last_rows(profile)[0]]
    lines = (_cells(row, profile.total_ms, 80) | {"n": row.operator.split(" ")[0]} for row in rows)
    cells = ([str(line[key]) for key in ("name", "n", "time", "share", "MACs")] for line in lines)
    return table(["~operator", ">layers", ">time", ">share", ">MACs"], cells)
