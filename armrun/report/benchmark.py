"""A benchmark's latencies, comparisons and summary, as tables."""

from collections import Counter, defaultdict
from statistics import geometric_mean
from typing import Any

from armrun.report.console import fields, styled, table
from armrun.report.layers import layer_tables, shapes_text, time_text
from armrun.report.placement import backend_text
from armrun.report.text import bytes_text, plural
from armrun.tools.bench.latency import Ratio, histogram
from armrun.tools.bench.results import Machine, Result, Timing

BARS = " ▁▂▃▄▅▆▇█"
BINS = 32


def machine_text(machine: Machine) -> str:
    host = f"{machine.host}: " if machine.host else ""
    return f"{host}{machine.cpu}, {machine.architecture}, {plural(len(machine.cpus), 'CPU')}"


def conditions_text(machine: Machine) -> str:
    """Such as "governor schedutil, 600 to 2400 MHz, 45 to 71 °C". Empty if the system is silent."""
    parts = [f"governor {machine.governor}"] if machine.governor else []
    for name, unit in ("clock_mhz", "MHz"), ("temperature_c", "°C"):
        before, after = (getattr(each, name, None) for each in (machine.before, machine.after))
        parts += [f"{before:.0f} to {after:.0f} {unit}"] if before and after else []
    return ", ".join(parts)


def timing_text(timing: Timing) -> str:
    fallbacks = f" with {plural(len(timing.fallbacks), 'fallback')}" if timing.fallbacks else ""
    return backend_text(timing.backend, timing.level) + fallbacks


def title_text(result: Result) -> str:
    place = timing_text(result.timing) + (f" at {result.host}" if result.host else "")
    return f"{result.model} on {place}, {plural(result.threads, 'thread')}"


def _factor(value: Any) -> str:
    return f"{value:.2f}" if value >= 0.1 else f"{value:.2g}"


def ratio_text(ratio: Ratio) -> str:
    interval = "" if ratio.low is None else f" ({_factor(ratio.low)} to {_factor(ratio.high)})"
    return f"{_factor(ratio.value)}x{interval}"


def latency_figures(timing: Timing) -> dict[str, str]:
    latency, memory = timing.latency, timing.memory_bytes
    times = "median", "mean", "p90", "p99", "min"
    return {
        **{name: time_text(getattr(latency, f"{name}_ms")) for name in times},
        "spread": f"{latency.spread:.1%}",
        "samples": str(latency.samples),
        "first run": time_text(timing.first_run_ms),
        "load": time_text(timing.load_ms),
        "peak memory": "unknown" if memory is None else bytes_text(memory),
    }


def result_tables(result: Result, max_rows: int) -> list[Any]:
    """The parts to `show`: where the time goes, and then how long it takes."""
    timings = [result.timing, *result.versus]
    figures = [latency_figures(timing) for timing in timings]
    if result.phase:
        for timing, each in zip(timings, figures):
            each["anonymous memory"] = bytes_text(timing.anonymous_bytes or 0)
            each["tokens/s"] = f"{result.tokens_per_s(timing):.1f}"
            if result.phase == "prefill":
                each["time to first token"] = each["median"]
    rows = [[name, *(each[name] for each in figures)] for name in figures[0]]
    counts, edges = histogram(result.timing.rounds_ms, BINS)
    bars = "".join(BARS[height] for height in -(-counts * (len(BARS) - 1) // counts.max()))
    notes = [("histogram", f"{time_text(edges[0])} {bars} {time_text(edges[-1])}+")]
    for other in result.versus:
        notes.append(("speed-up", f"{ratio_text(result.speedup(other))} over {timing_text(other)}"))
    title = styled(f"{title_text(result)}, input {shapes_text(result.inputs)}", "bold")
    latency = table(["unprofiled", *(f">{timing_text(timing)}" for timing in timings)], rows)
    return [title, "", *layer_tables(result.profile, max_rows), "", latency, "", fields(notes), ""]


def summary_tables(results: list[Result]) -> list[Any]:
    """One line for each result, and then one table for each backend that it was raced against."""
    one_thread_ms: dict[object, float] = {}
    is_sweep = len({result.threads for result in results}) > 1
    rows, has_tokens = [], any(result.phase for result in results)
    for result in results:
        figures = latency_figures(result.timing)
        median_ms = result.timing.latency.median_ms
        scaling = one_thread_ms.setdefault((result.digest, result.phase), median_ms) / median_ms
        row = [figures[name] for name in ("median", "spread", "load", "peak memory")]
        row += [f"{result.tokens_per_s(result.timing):.1f}" if result.phase else ""] * has_tokens
        rows.append([result.model, result.threads, *row, *[f"{scaling:.2f}x"] * is_sweep])
    columns = ["~model", ">threads", ">median", ">spread", ">load", ">memory"]
    columns += [">tokens/s"] * has_tokens
    title = f"Summary for {backend_text(results[0].timing.backend, results[0].timing.level)}"
    parts = [styled(title, "bold"), "", table(columns + [">scaling"] * is_sweep, rows)]

    races = defaultdict(list)
    for result in results:
        for other in result.versus:
            races[backend_text(other.backend, other.level), result.threads].append((result, other))
    for (backend, threads), race in races.items():
        title = f"Against {backend} on {plural(threads, 'thread')}"
        parts += ["", styled(title, "bold"), "", _race_table(race)]
    return parts


def hosts_table(hosts: list[Machine], results: list[Result]) -> list[Any]:
    """The median of each model, with a column for each host. A default thread count may differ."""
    rows: dict[tuple[str, int, str], dict[str | None, str]] = defaultdict(dict)
    turns = Counter[tuple[str, str | None]]()
    for result in results:
        turns[result.model, result.host] += 1
        key = result.model, turns[result.model, result.host]
        median = time_text(result.timing.latency.median_ms)
        rows[(*key, "")][result.host] = f"{median} ({result.threads})"
        for other in result.versus:
            rows[(*key, other.backend)][result.host] = f"{_factor(result.speedup(other).value)}x"
    listed = [
        [f"  speed-up over {rival}" if rival else model, *(row.get(x.host, "") for x in hosts)]
        for (model, _, rival), row in rows.items()
    ]
    columns = ["~model", *(f">{machine.host}" for machine in hosts)]
    return [styled("Median (threads) on each host", "bold"), "", table(columns, listed)]


def _race_table(race: list[tuple[Result, Timing]]) -> Any:
    ratios = [result.speedup(other) for result, other in race]
    rows = []
    for (result, other), ratio in zip(race, ratios):
        figures = [latency_figures(other)[name] for name in ("median", "load", "peak memory")]
        interval = "" if ratio.low is None else f"{_factor(ratio.low)}-{_factor(ratio.high)}"
        rows.append([result.model, *figures, f"{_factor(ratio.value)}x", interval])
    mean = geometric_mean(ratio.value for ratio in ratios)
    rows.append(["geometric mean", "", "", "", f"{_factor(mean)}x", ""])
    columns = ["~model", ">its\nmedian", ">its\nload", ">its\nmemory", ">speed-up"]
    return table([*columns, ">95%\ninterval"], rows)
