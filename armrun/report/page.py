"""A benchmark as one HTML page that needs no other file."""

from collections.abc import Callable, Sequence
from pathlib import Path
from string import Template
from typing import Any

from armrun.report import benchmark as report
from armrun.report import layers
from armrun.report.layers import BlockTime, shapes_text, short_name, time_text
from armrun.report.plots import distribution, roofline, text, timeline
from armrun.report.text import bytes_text, count_text
from armrun.tools.bench.layer_times import Recording
from armrun.tools.bench.results import Benchmark, LayerTime, Profile, Result

COLOURS = 8  # c0 to c7 in the style sheet; the last is for all the quickest operators


def html_page(benchmark: Benchmark, recordings: Sequence[Recording]) -> str:
    machines = map(report.machine_text, benchmark.machines)
    heading = " · ".join([f"armrun {benchmark.armrun}", *machines, benchmark.date])
    body = f"<h1>{text(heading)}</h1>" + "".join(map(_section, benchmark.results, recordings))
    title = ", ".join(dict.fromkeys(result.model for result in benchmark.results))
    template = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    return Template(template).substitute(title=text(title), body=body)


def _section(result: Result, recording: Recording) -> str:
    profile, warnings = result.profile, result.warnings + result.timing.latency.warnings
    ranked, total_ms = layers.by_operator(profile), profile.total_ms
    styles = {row.name: f"c{min(i, COLOURS - 1)}" for i, row in enumerate(ranked)}
    legend = " ".join(
        f'<span class="key {styles[x.name]}">{text(x.name)} {x.time_ms / total_ms:.1%}</span>'
        for x in ranked
        if x.time_ms
    )
    limits = f"Limits, as measured: {layers.peak_text(profile.peak)}." if profile.peak else ""
    return f"""
<section>
<h2>{text(report.title_text(result))}</h2>
{_latency_table(result)}
{"".join(f'<p class="warning">Warning: {each}.</p>' for each in warnings)}
<h3>Timeline</h3>
{timeline(profile, recording.typical, styles)}
<p>{legend}</p>
<div class="pair">
<div><h3>Latency distribution</h3>{distribution(result.timing)}</div>
<div><h3>Roofline</h3>{roofline(profile, styles)}</div>
</div>
<h3>Layers</h3>
<p>Click a heading to sort, or a block to unfold it. {limits}</p>
{_layer_table(profile, styles)}
</section>"""


def _cell(value: object, title: str = "") -> str:
    return f'<td title="{text(title)}">{text(value)}</td>' if title else f"<td>{text(value)}</td>"


def _number(value: float | None, to_text: Callable[[Any], str] = str) -> str:
    shown = "" if value is None else to_text(value)
    return f'<td class="number" data-value="{-1 if value is None else value}">{shown}</td>'


def _table(name: str, headings: str, groups: Sequence[list[list[str]]], footer: str = "") -> str:
    """A heading that starts with ">" has numbers under it. A group folds into its first row."""
    head = "".join(
        f'<th class="{"number" * (heading[0] == ">")}"><button>{heading.lstrip(">")}</button></th>'
        for heading in headings.split(",")
    )
    bodies = ("".join(f"<tr>{''.join(row)}</tr>\n" for row in rows) for rows in groups)
    return (
        f'<div class="scroll"><table class="{name}"><thead><tr>{head}</tr></thead>'
        f"<tbody>{'</tbody><tbody>'.join(bodies)}</tbody><tfoot>{footer}</tfoot></table></div>"
    )


def _latency_table(result: Result) -> str:
    rows = []
    for timing in [result.timing, *result.versus]:
        figures = {"backend": report.timing_text(timing)} | report.latency_figures(timing)
        if result.versus:
            ratio = "" if timing is result.timing else report.ratio_text(result.speedup(timing))
            figures["speed-up over it (95%)"] = ratio
        rows.append([[*map(_cell, figures.values())]])
    return _table("latency", ",".join(figures), rows)


def _layer_table(profile: Profile, styles: dict[str, str]) -> str:
    def cells(row: LayerTime) -> list[str]:
        is_block, name = isinstance(row, BlockTime), short_name(row.name, 26, row.block)
        is_timed = row.kernel or is_block
        button = f'<button aria-expanded="false" title="{text(row.name)}">{text(name)}</button>'
        style = "" if is_block else f"key {styles[row.operator]}"
        return [
            _number(row.index),
            f"<td>{button}</td>" if is_block and row.operator else _cell(name, row.name),
            f'<td class="{style}">{text(row.operator)}</td>',
            _cell(shapes_text(row.outputs), f"from {shapes_text(row.inputs)}"),
            _cell(layers.runner_text(row)),
            _cell(short_name(layers.kernel_text(row), 28), row.kernel),
            _number(row.time_ms if is_timed else None, time_text),
            _number(row.time_ms / profile.total_ms if is_timed else None, "{:.1%}".format),
            _number(row.multiply_adds or None, count_text),
            _number(row.bytes_moved or None, bytes_text),
            _number(row.of_limit, "{:.0%}".format),
            _cell(row.bound or ""),
        ]

    groups = [[*map(cells, rows)] for rows in layers.by_block(profile)]
    footer = "".join(f"<tr>{''.join(cells(row))}</tr>" for row in layers.last_rows(profile))
    headings = ">#,name,operator,output,backend,kernel,>time,>share,>MACs,>moved,>of limit,bound"
    return _table("layers", headings, groups, footer)
