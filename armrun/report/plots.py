"""The plots of the HTML report, as inline SVG. The page's style sheet gives them their colours."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from html import escape

from armrun.report.layers import short_name, time_text
from armrun.report.text import count_text, printable
from armrun.tools.bench.latency import histogram
from armrun.tools.bench.layer_times import Inference, peak_macs_per_s
from armrun.tools.bench.results import LayerTime, Profile, Timing

MAX_BARS = 5000
BINS = 60
LEFT, RIGHT, TOP, BOTTOM = 66, 30, 12, 40  # the margins that hold the axes


@dataclass(frozen=True)
class Axis:
    """Maps values from `low` to `high` onto pixels from `start` to `stop`."""

    low: float
    high: float
    start: float
    stop: float
    is_log: bool = False

    def __call__(self, value: float) -> float:
        warp = math.log if self.is_log else float
        part = (warp(value) - warp(self.low)) / (warp(self.high) - warp(self.low))
        return round(self.start + part * (self.stop - self.start), 2)

    def ticks(self) -> list[float]:
        if self.is_log:
            first, last = math.ceil(math.log10(self.low)), math.floor(math.log10(self.high))
            return [10.0**power for power in range(first, last + 1)]
        least = (self.high - self.low) / 6
        decade = 10 ** math.floor(math.log10(least))
        step = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= least)
        return [i * step for i in range(math.ceil(self.low / step), int(self.high / step) + 1)]


def text(value: object) -> str:
    return escape(printable(value))


def _shape(tag: str, style: str, title: str = "", **attributes: object) -> str:
    listed = " ".join(f'{name}="{value}"' for name, value in attributes.items())
    return f'<{tag} class="{style}" {listed}>{title and f"<title>{text(title)}</title>"}</{tag}>'


def _label(x: float, y: float, label: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{text(label)}</text>'


def _svg(name: str, width: int, height: int, parts: Iterable[str]) -> str:
    body = "".join(parts)
    return f'<svg role="img" aria-label="{name}" viewBox="0 0 {width} {height}">{body}</svg>'


def _x_grid(x: Axis, height: int, title: str) -> list[str]:
    """A logarithmic axis has plain numbers, and any other has times."""
    unit, scale = ("", 1) if x.is_log else (" ms", 1) if x.high >= 1 else (" µs", 1000)
    parts = [_label((x.start + x.stop) / 2, height - 5, title)]
    for tick in x.ticks():
        parts.append(_shape("line", "grid", x1=x(tick), x2=x(tick), y1=TOP, y2=height - BOTTOM))
        parts.append(_label(x(tick), height - BOTTOM + 15, f"{tick * scale:g}{unit}"))
    return parts


def _layer_title(row: LayerTime) -> str:
    number = "" if row.index is None else f"{row.index} "
    return f"{number}{row.operator} {short_name(row.name, 60)}: {time_text(row.time_ms)}"


def timeline(profile: Profile, inference: Inference, styles: Mapping[str, str]) -> str:
    """One lane for each thread, with a bar for each window of work."""
    lanes = {thread: i for i, thread in enumerate(sorted({w.thread for w in inference.windows}))}
    width, lane_height = 1100, 34
    height = TOP + BOTTOM + lane_height * len(lanes)
    x = Axis(0, max(inference.steps_ns, 1) / 1e6, LEFT, width - RIGHT)
    parts = _x_grid(x, height, "time within one inference")
    for thread, lane in lanes.items():
        parts.append(_label(LEFT - 6, TOP + lane * lane_height + 20, f"thread {thread}", "end"))
    origin_ns = inference.first_step_ns
    for window in inference.windows[:: -(-len(inference.windows) // MAX_BARS) or 1]:
        row = profile.layers[window.row]
        left, right = (x((ns - origin_ns) / 1e6) for ns in window.span)
        top = TOP + lanes[window.thread] * lane_height + 2
        box = {"x": left, "y": top, "width": f"{max(right - left, 0.3):.2f}", "height": 30}
        parts.append(_shape("rect", f"bar {styles[row.operator]}", _layer_title(row), **box))
    return _svg("timeline", width, height, parts)


def distribution(timing: Timing) -> str:
    width, height = 540, 280
    counts, edges = histogram(timing.rounds_ms, BINS)
    x = Axis(edges[0], edges[-1], RIGHT, width - RIGHT)
    y = Axis(0, counts.max(), height - BOTTOM, TOP + 30)
    parts = _x_grid(x, height, "latency; the last bar includes all slower runs")
    for count, low, high in zip(counts, edges, edges[1:]):
        box = {"x": x(low), "y": y(count), "width": x(high) - x(low), "height": y(0) - y(count)}
        parts.append(_shape("rect", "bar c0", f"{count} from {time_text(low)}", **box))
    marks = {"median": timing.latency.median_ms, "p90": timing.latency.p90_ms}
    for line, (name, value) in enumerate(marks.items()):
        top = TOP + 10 + 13 * line
        parts.append(_shape("line", "mark", x1=x(value), x2=x(value), y1=top + 3, y2=y(0)))
        parts.append(_label(x(value), top, name))
    return _svg("latency distribution", width, height, parts)


def roofline(profile: Profile, styles: Mapping[str, str]) -> str:
    """Each layer's speed against its work per byte, under the limits where those are known."""
    rows = [row for row in profile.layers if row.multiply_adds and row.bytes_moved and row.time_ms]
    if not rows:
        return "<p>No layer has multiply-adds to plot.</p>"
    width, height, peak = 540, 280, profile.peak
    intensities = [row.multiply_adds / row.bytes_moved for row in rows]
    rates = [row.multiply_adds / row.time_ms * 1e3 for row in rows]
    roofs = {row.dtype: peak_macs_per_s(peak, row.dtype) for row in rows} if peak else {}
    bytes_per_s = (peak.memory_bytes_per_s or peak.bytes_per_s) if peak else 1
    knees = [roof / bytes_per_s for roof in roofs.values()]
    low, high = min(intensities + knees) / 4, max(intensities + knees) * 4
    heights = rates + list(roofs.values())
    x = Axis(low, high, LEFT, width - RIGHT, is_log=True)
    y = Axis(min(heights) / 4, max(heights) * 3, height - BOTTOM, TOP, is_log=True)
    parts = _x_grid(x, height, "multiply-adds per byte moved")
    for tick in y.ticks():
        parts.append(_shape("line", "grid", x1=x.start, x2=x.stop, y1=y(tick), y2=y(tick)))
        parts.append(_label(LEFT - 6, y(tick) + 4, f"{count_text(tick)}/s", "end"))
    for (dtype, roof), knee in zip(roofs.items(), knees):
        first = max(low, knee * y.low / roof)
        corners = [(first, roof * first / knee), (knee, roof), (high, roof)]
        points = " ".join(f"{x(a)},{y(b)}" for a, b in corners)
        parts.append(_shape("polyline", "mark", points=points))
        parts.append(_label(x.stop, y(roof) - 5, f"{dtype} limit", "end"))
    for row, intensity, rate in zip(rows, intensities, rates):
        radius = f"{2.5 + 14 * math.sqrt(row.time_ms / profile.total_ms):.1f}"
        dot = {"cx": x(intensity), "cy": y(rate), "r": radius}
        parts.append(_shape("circle", f"dot {styles[row.operator]}", _layer_title(row), **dot))
    return _svg("roofline", width, height, parts)
