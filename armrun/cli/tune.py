"""`armrun tune`: finds and stores the fastest OpenCL schedules for a model."""

from dataclasses import asdict
from typing import Any

import click

from armrun.backends.opencl import OpenClBackend, tuning
from armrun.cli.common import FILE_NAME, open_network, options
from armrun.data.files import check_writable
from armrun.errors import located, require
from armrun.graph import Shape
from armrun.report.console import progress, show, table
from armrun.report.text import notice, plural, print_document
from armrun.tools.bench.tuner import LEVELS, Tuned, tune


@click.command("tune")
@click.argument("model", type=FILE_NAME)
@click.option(
    "--level",
    type=click.Choice(list(LEVELS), case_sensitive=False),
    default="normal",
    show_default=True,
    help="Try 4, 24 or all of the sizes for each shape of convolution.",
)
@options("device", "exact", "precision", "signature", "shape", "json")
def command(
    model: str, level: str, shapes: dict[str, Shape], as_json: bool, **settings: Any
) -> None:
    """Search OpenCL work-group and tile sizes, and store the best for later runs.

    \b
    Example:
      armrun tune model.tflite --level rapid
    """
    path = tuning.tuning_path()
    tuning.read_tunings(path)  # a damaged file is reported before any work, and left alone
    path.parent.mkdir(parents=True, exist_ok=True)
    check_writable(path)
    network = open_network(model, shapes, backend="opencl,ref", isa=None, **settings)
    backend = OpenClBackend(network.options)  # it raises if there is no device
    source, plan = network.model, network.plan()
    for fallback in plan.fallbacks[:1]:
        notice(f"not all layers run on OpenCL: {fallback.layer}: {fallback.reason}")
    notice(f"tuning {source.name} on {backend.device.identity}")
    results: list[Tuned] = []
    with located(source.name):
        for segment in plan.segments:
            if segment.backend.name == backend.name:
                graph = segment.program.graph
                results += tune(backend, graph, level, lambda rounds: progress(rounds, "tuning"))
        require(results, "it has no convolution or matrix product on OpenCL, so nothing to tune")
    tuning.store_schedules(backend.device, {each.signature: each.schedule for each in results})
    notice(f"stored {plural(len(results), 'shape')} in {path}")
    if as_json:
        listed = [
            {"signature": each.signature, "schedule": asdict(each.schedule)}
            | {"before_ms": each.before_ns / 1e6, "after_ms": each.after_ns / 1e6}
            for each in results
        ]
        print_document(device=backend.device.identity, file=str(path), level=level, shapes=listed)
    else:
        show(_table(results))


def _table(results: list[Tuned]) -> Any:
    rows: list[Any] = [(x.layer, x.signature, x.schedule, x.before_ns, x.after_ns) for x in results]
    rows.append(("all", "", "", sum(row[3] for row in rows), sum(row[4] for row in rows)))
    columns = ["~first layer", "~shape", "schedule", ">before ms", ">after ms"]
    return table(columns, [(*row[:3], *(f"{ns / 1e6:.4f}" for ns in row[3:])) for row in rows])
