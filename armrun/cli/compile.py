"""`armrun compile`: saves a model's CPU programs, for this machine or for a board."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from armrun.backends import default_threads, parse_names
from armrun.backends.base import Options
from armrun.backends.cpu.backend import CpuBackend
from armrun.backends.cpu.target import DEFAULT_CACHE_BYTES, Target, isas
from armrun.backends.topology import Topology
from armrun.cli.common import FILE_NAME, OutputPath, options, parse_shapes, shape_option
from armrun.data.random import aliases, find_input
from armrun.errors import located, require
from armrun.formats import read_model
from armrun.graph import Graph, Model, Shape
from armrun.planner.arguments import complete_shapes
from armrun.planner.saved import inherit
from armrun.planner.saving import Shapes, save
from armrun.report.text import bytes_text, plural, print_document, printable

BOARD_THREADS = 4


def _parse_each(_ctx: Any, _param: Any, values: tuple[str, ...]) -> list[tuple[str, Shape]]:
    return [pair for value in values for pair in parse_shapes(None, None, (value,)).items()]


def _shape_sets(model: Model, graph: Graph, named: list[tuple[str, Shape]]) -> list[Shapes]:
    """The n-th shape that is given for each input belongs to the n-th set. One serves them all."""
    given: dict[str, list[Shape]] = {}
    for name, shape in named:
        if not name or not any(name in tensor.size_names for tensor in graph.inputs):
            name = graph.inputs[find_input(graph.inputs, name, aliases(model, graph))].name
        given.setdefault(name, []).append(shape)
    count = max(map(len, given.values()), default=0)
    is_even = all(len(shapes) in (1, count) for shapes in given.values())
    require(is_even, f"give each input one --shape, or {count} of them")
    sets = ({name: shapes[i % len(shapes)] for name, shapes in given.items()} for i in range(count))
    return [tuple(complete_shapes(graph.inputs, each)) for each in sets]


@click.command("compile")
@click.argument("source", metavar="MODEL", type=FILE_NAME)
@click.option("-o", "--output", type=OutputPath(), required=True, help="The .armrun file to write.")
@options("backend", "threads", "exact", "isa", "precision", "signature")
@shape_option(
    callback=_parse_each,
    help="The shape of a dynamic input. Repeat it for an input to save several sizes.",
)
@click.option(
    "--cache-kib",
    type=click.IntRange(16, 1 << 20),
    metavar="N",
    help="The size of one core's L2 cache on the target.",
)
@options("no-fuse", "no-winograd", "json")
def command(
    source: str,
    output: Path,
    backend: str,
    threads: int | None,
    exact: bool,
    isa: str | None,
    precision: str | None,
    signature: str | None,
    shapes: list[tuple[str, Shape]],
    cache_kib: int | None,
    no_fuse: bool,
    no_winograd: bool,
    as_json: bool,
) -> None:
    """Save a compiled model, which loads at once and runs from C.

    The target is this machine. With an --isa that this machine lacks, it is a board with 4 threads
    and 512 KiB of L2 cache, unless the options say otherwise.

    \b
    Examples:
      armrun compile model.tflite -o model.armrun
      armrun compile model.tflite -o pi5.armrun --isa dotprod --threads 4 --cache-kib 512
    """
    require(parse_names(backend)[0] == "neon", "a .armrun file holds programs for the CPU only")
    model = read_model(source)
    with located(source):
        shape_sets = _shape_sets(model, model.entry_point(signature)[0], shapes)
    settings = Options(1, exact, isa, None, not no_fuse, not no_winograd, precision or "fp32")
    isa = isa or isas()[0]
    if isa in isas():
        target = Target.on(Topology.read(), isa, threads or default_threads())
    else:
        target = Target.of(isa, threads or BOARD_THREADS, DEFAULT_CACHE_BYTES)
    if cache_kib:
        target = replace(target, cache_bytes=cache_kib << 10)
    if model.compiled:
        settings = inherit(model.compiled, settings)
        settings = replace(settings, precision=precision or model.compiled.manifest["precision"])
    cpu = CpuBackend(replace(settings, threads=target.threads), target)
    cpu.check_precision()
    entries = save(output, model, cpu, signature, shape_sets)
    size_bytes = output.stat().st_size
    if as_json:
        listed = [{"signature": each.signature, "shapes": each.shapes} for each in entries]
        facts = {"isa": isa, "threads": target.threads, "cache_bytes": target.cache_bytes}
        print_document(file=str(output), bytes=size_bytes, **facts, entries=listed)
    else:
        programs = plural(len({(each.graph, each.shapes) for each in entries}), "program")
        click.echo(
            f"wrote {printable(output)} ({bytes_text(size_bytes)}): {programs} for {isa}, "
            f"{plural(target.threads, 'thread')} and {bytes_text(target.cache_bytes)} of L2 cache"
        )
