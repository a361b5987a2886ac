"""A benchmark's layers as CSV, and its events as a trace that Perfetto opens."""

import csv
import dataclasses
import io
import json
from collections.abc import Sequence
from typing import Any

from armrun.report.benchmark import title_text
from armrun.report.text import printable, shape_text
from armrun.tools.bench.layer_times import Recording
from armrun.tools.bench.results import Benchmark, LayerTime, Result

TRACED_INFERENCES = 5


def layers_csv(benchmark: Benchmark) -> str:
    columns = [field.name for field in dataclasses.fields(LayerTime) if field.name != "block"]
    output = io.StringIO()
    about = ["model", "threads", *["host"] * bool(benchmark.hosts)]
    writer = csv.DictWriter(output, [*about, *columns, "share", "block"])
    writer.writeheader()
    for result in benchmark.results:
        profile = result.profile
        common = {name: getattr(result, name) for name in about}
        overhead = {"name": "overhead", "time_ms": profile.overhead_ms}
        rows: list[dict[str, Any]] = [*map(dataclasses.asdict, profile.layers), overhead]
        for row in rows:
            row |= common | {"share": row["time_ms"] / profile.total_ms}
            writer.writerow({column: _csv_cell(value) for column, value in row.items()})
    return output.getvalue()


def _csv_cell(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from taking a name for a formula."""
    if isinstance(value, list):
        return " ".join(map(shape_text, value))
    if isinstance(value, str):
        return "'" * value.lstrip().startswith(tuple("=+-@")) + printable(value)
    return value


def trace_json(benchmark: Benchmark, recordings: Sequence[Recording]) -> str:
    """Chrome's trace event format, with a process for each result and a track for each thread."""
    events = []
    for process, (result, recording) in enumerate(zip(benchmark.results, recordings), 1):
        events += [event | {"pid": process} for event in _trace_events(result, recording)]
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ns"})


def _trace_events(result: Result, recording: Recording) -> list[dict[str, Any]]:
    inferences = recording.inferences[:TRACED_INFERENCES]
    origin_ns = min([span.start_ns for span in recording.scopes] + [inferences[0].start_ns])

    def complete(name: str, kind: str, track: int, start_ns: int, end_ns: int) -> dict[str, Any]:
        times = {"ts": (start_ns - origin_ns) / 1e3, "dur": (end_ns - start_ns) / 1e3}
        return {"ph": "X", "name": name, "cat": kind, "tid": track, **times}

    events = [complete(s.name, "load", 0, s.start_ns, s.end_ns) for s in recording.scopes]
    tracks = {0: "calls"}
    for inference in inferences:
        events.append(complete("inference", "inference", 0, inference.start_ns, inference.end_ns))
        for window in inference.windows:
            row, track = result.profile.layers[window.row], window.thread + 1
            tracks[track] = f"thread {window.thread}"
            details = {"layer": row.index, "operator": row.operator, "kernel": window.kernel}
            event = complete(row.name or row.operator, row.operator, track, *window.span)
            events.append(event | {"args": details | {"level": row.level}})
    names = [{"name": "process_name", "tid": 0, "args": {"name": title_text(result)}}]
    names += [{"name": "thread_name", "tid": i, "args": {"name": n}} for i, n in tracks.items()]
    return [{"ph": "M", **each} for each in names] + events
