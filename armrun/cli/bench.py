"""`armrun bench`: how long does it take, and where does the time go?"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import click

from armrun.backends import check_used, parse_names
from armrun.backends.topology import Topology
from armrun.cli import unused
from armrun.cli.common import BAD_INPUT, FILE_NAME, check_apart, file_option, options
from armrun.cli.compare import conclude, verdict_options
from armrun.cli.hosts import Outcome, run_on, serve
from armrun.cli.reading import reading_options
from armrun.data.files import write_text
from armrun.errors import Error, require
from armrun.limits import MAX_THREADS
from armrun.network import Network
from armrun.report import benchmark as report
from armrun.report.armnn import armnn_json
from armrun.report.console import fields, show
from armrun.report.exports import layers_csv, trace_json
from armrun.report.layers import MAX_ROWS
from armrun.report.page import html_page
from armrun.report.placement import placement_notes
from armrun.report.text import notice, plural, print_json
from armrun.tools.bench.benchmark import Schedule, Setup, find_models, measure
from armrun.tools.bench.comparison import compare_turns
from armrun.tools.bench.layer_times import Recording
from armrun.tools.bench.machine import conditions, describe, pin, start_benchmark
from armrun.tools.bench.remote import check_host
from armrun.tools.bench.results import Benchmark, Machine, to_document

SUITE = ("mobilenet_v2", "mobilenet_v2_int8", "resnet18", "keyword_spotter_int8")
SECONDS_FOR_ONE, SECONDS_FOR_EACH = 2.0, 1.0
GATE_SECONDS = 30.0
ROWS_FOR_EACH = 5
MAX_RUNS = 1_000_000
MAX_SECONDS = 3600
MAX_CPU = 8191


def _list_option(name: str, low: int, high: int, help: str) -> Any:
    """It takes a list such as 1,2,4 or 4-7."""

    def parse(_ctx: Any, _param: Any, text: str | None) -> list[int]:
        if text is None:
            return []
        numbers: dict[int, None] = {}
        for item in re.split(r"\s*[,;\s]\s*", text.strip(" ,;")):
            match = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", item)
            first, last = (int(match[1]), int(match[2] or match[1])) if match else (-1, -1)
            if not low <= first <= last <= high:
                raise click.BadParameter(
                    f"{text!r} is not a list of numbers from {low} to {high}, such as 1,2,4 or 4-7"
                )
            numbers |= dict.fromkeys(range(first, last + 1))
        return list(numbers)

    return click.option(name, metavar="LIST", callback=parse, help=help)


@click.command("bench")
@click.argument("models", metavar="[MODEL]...", nargs=-1, type=FILE_NAME)
@options(without=("threads",))
@_list_option(
    "--threads",
    1,
    MAX_THREADS,
    "How many CPU threads to use. A list, such as 1,2,4, times each count.",
)
@_list_option("--cpus", 0, MAX_CPU, "Keep to these cores, as in 4-7.")
@click.option(
    "--host",
    "hosts",
    metavar="[USER@]BOARD",
    multiple=True,
    is_eager=True,
    help="Run there, through ssh, and report here. Repeatable.",
)
@click.option(
    "--remote-armrun", metavar="PATH", help="The board's armrun, if it is not on its PATH."
)
@click.option("--serve", "is_board", is_flag=True, hidden=True)
@click.option("--vs", metavar="BACKEND", multiple=True, help="Race another backend. Repeatable.")
@click.option(
    "--baseline",
    metavar="MODEL",
    type=FILE_NAME,
    help="Time this older model in turns with MODEL, on one thread by default, as a gate.",
)
@verdict_options
@reading_options
@click.option("--runs", type=click.IntRange(1, MAX_RUNS), help="Time this many inferences.")
@click.option(
    "--seconds",
    type=click.FloatRange(0, MAX_SECONDS, min_open=True),
    help="Time each backend for this long; with --runs, until both are reached.  "
    "[default: 2, or 1 for several models; at most 30 with --baseline]",
)
@click.option(
    "--warmup",
    type=click.IntRange(0, MAX_RUNS),
    help="Untimed inferences after the first.  [default: 0.2 s of them]",
)
@click.option("--prefill", type=click.IntRange(1), help="A language model's prompt, in tokens.")
@click.option("--decode", type=click.IntRange(1), help="Its answer.  [default: 128 for both]")
@options("no-fuse", "no-winograd")
@click.option(
    "--layers",
    type=click.IntRange(0),
    metavar="N",
    help="List only the N slowest layers, or all for 0.  [default: 80, or 5 for several models]",
)
@file_option("--csv", help="Write the layers' times.")
@file_option("--trace", help="Write a timeline for Perfetto.")
@file_option("--armnn-json", help="Write the profile as Arm NN's profiler would.")
@file_option("--html", help="Write a page with plots.")
def command(
    models: tuple[str, ...],
    backend: str,
    vs: tuple[str, ...],
    baseline: str | None,
    max_regression: float,
    named: tuple[str, ...],
    reading: Any,
    threads: list[int],
    cpus: list[int],
    hosts: tuple[str, ...],
    remote_armrun: str | None,
    is_board: bool,
    runs: int | None,
    seconds: float | None,
    warmup: int | None,
    no_fuse: bool,
    no_winograd: bool,
    layers: int | None,
    shapes: dict[str, Any],
    seed: int,
    as_json: bool,
    **others: Any,
) -> None:
    """Time models, and show where the time goes.

    A MODEL may also be a folder of models. With none, it times a short built-in suite.

    \b
    Examples:
      armrun bench model.tflite --vs litert
      armrun bench new.tflite --baseline old.tflite --max-regression 5%
      armrun bench model.tflite --threads 1,2,4 --cpus 4-7
      armrun bench model.tflite --host pi@raspberrypi --host rock5b
      armrun bench model.tflite --json --html report.html > result.json
    """
    if is_board:
        return serve(_run_here)
    hosts = tuple(dict.fromkeys(hosts))
    for host in hosts:
        check_host(host)
    require(hosts or remote_armrun is None, "--remote-armrun needs --host")
    require(not (hosts and named), "-i does not work with --host; copy the file, and run it there")
    files = {name: others.pop(name) for name in ("csv", "trace", "armnn_json", "html", "md")}
    tokens = others.pop("prefill"), others.pop("decode")
    paths = find_models(models or SUITE)
    is_gate = baseline is not None
    for name, flag in unused.typed_options().items():
        require(is_gate or name not in ("max_regression", "md"), f"{flag} needs --baseline")
        is_refused = is_gate and name in ("vs", "runs", "layers", "prefill", "decode", "armnn_json")
        require(not is_refused, f"{flag} does not work with --baseline")
    if baseline is not None:
        paths += find_models([baseline])
        require(len(paths) == 2, "--baseline compares two models: give one MODEL and one baseline")
    is_single = len(paths) == 1 and len(threads) <= 1 and len(hosts) <= 1
    advice = "give one model, one thread count and one host"
    require(is_single or not files["armnn_json"], f"--armnn-json holds one profile: {advice}")
    check_apart(files.values(), [*paths, *(Path(each.rpartition("=")[2]) for each in named)])
    require(not math.isnan(seconds or 0), "--seconds is not a number")
    check_used([backend, *vs], others["isa"], others["device"])
    unused.note_backend_options([backend, *vs])
    unused.note_unused("layers", as_json, "--json has every layer")
    if runs is None and seconds is None:
        usual = SECONDS_FOR_ONE if len(paths) == 1 else SECONDS_FOR_EACH
        seconds = GATE_SECONDS if is_gate else usual
    if layers is None:
        layers = MAX_ROWS if is_single else ROWS_FOR_EACH
    setup = Setup(
        [",".join(parse_names(names)) for names in (backend, *vs)],
        threads or [1 if is_gate else None],  # a shared machine starves the others unevenly
        others | {"fuse": not no_fuse, "winograd": not no_winograd},
        shapes,
        seed,
        Schedule(runs or 0, seconds or 0.0, warmup, max_regression if is_gate else None),
        *tokens,
        cpus,
        named,
        vars(reading),
    )

    boards = [run_on(host, remote_armrun or "armrun", paths, setup) for host in hosts]
    benchmark = start_benchmark()
    recordings: list[Recording] = []
    errors: list[Error] = []
    try:
        for outcome in chain(*boards) if hosts else _run_here(paths, setup):
            if isinstance(outcome, Machine):
                _take_machine(benchmark, outcome, as_json)
            elif isinstance(outcome, tuple):
                benchmark.results.append(outcome[0])
                recordings.append(outcome[1])
                _show_result(benchmark, None if as_json or is_gate else layers, is_gate)
            elif len(paths) == 1 + is_gate and len(hosts) <= 1 and not benchmark.results:
                raise outcome
            else:
                notice(f"Error: {outcome}")
                errors.append(outcome)
        if is_gate:
            require(not errors, "there is no verdict, as not everything could be timed")
            conclude(compare_turns(benchmark.results, max_regression), files["md"], as_json)
        elif benchmark.results and as_json:
            print_json(to_document(benchmark))
        elif benchmark.results and len(hosts) > 1:
            show(*report.hosts_table(benchmark.machines, benchmark.results))
        elif benchmark.results and (not is_single or benchmark.results[0].phase):
            show(*report.summary_tables(benchmark.results))
    finally:  # a closed pipe or Ctrl-C loses nothing that was measured
        for board in boards:
            board.close()
        if recordings:
            _write_files(files, benchmark, recordings)
    if errors:
        count = "some" if hosts else f"{len(errors)} of {len(paths)}"
        notice(f"{count} models could not be timed")
        raise SystemExit(BAD_INPUT)


def _run_here(paths: Sequence[Path], setup: Setup) -> Iterator[Outcome]:
    noted, notice_once = set(), cache(notice)

    def notify(network: Network, *notes: str) -> None:
        if network.model.name not in noted:
            noted.add(network.model.name)
            unused.note_model_options(network.model.name, network.graph, setup.backends[0])
            unused.note_input_options(network.graph, bool(setup.files))
        for line in [*notes, *placement_notes(network)[1:]]:  # the results name the backend
            notice_once(line)

    if setup.cpus:
        pin(set(setup.cpus))
    if (most := max(count or 1 for count in setup.threads)) > (cores := Topology.read().usable):
        notice(
            f"Warning: {most} threads are more than the {plural(cores, 'usable core')}, "
            "so armrun may start fewer and a comparison may be unfair"
        )
    yield (machine := describe())
    for group in zip(paths) if setup.schedule.max_regression is None else [paths]:
        try:
            yield from measure(group, setup, notify)
        except Error as error:
            yield error
    yield replace(machine, after=conditions())


def _take_machine(benchmark: Benchmark, machine: Machine, as_json: bool) -> None:
    if machine.host:
        others = [each for each in benchmark.hosts or () if each.host != machine.host]
        benchmark.hosts = [*others, machine]
    benchmark.machine = benchmark.hosts[0] if benchmark.hosts else machine
    if machine.before and machine.after:
        if not as_json and (text := report.conditions_text(machine)):
            show(fields([("conditions", text)]), "")
        for sign in dict.fromkeys(machine.before.throttling + machine.after.throttling):
            notice(f"Warning: {machine.host or 'this machine'} is throttled: {sign}")


def _show_result(benchmark: Benchmark, max_rows: int | None, is_gate: bool) -> None:
    """The latest one, or only its warnings if `max_rows` is None."""
    *earlier, result = benchmark.results
    if max_rows is not None:
        is_first = all(each.host != result.host for each in earlier)
        heading = [report.machine_text(benchmark.machines[-1]), ""] if is_first else []
        show(*heading, *report.result_tables(result, max_rows))
    for warning in result.warnings:
        notice(f"Warning: the machine was busy while {result.model} ran: {warning}")
    for timing in [] if is_gate else [result.timing, *result.versus]:  # its interval has the noise
        for warning in timing.latency.warnings:
            notice(f"Warning: {result.model} on {report.timing_text(timing)}: {warning}")


def _write_files(
    files: dict[str, Path | None], benchmark: Benchmark, recordings: list[Recording]
) -> None:
    contents = {
        "csv": lambda: layers_csv(benchmark),
        "trace": lambda: trace_json(benchmark, recordings),
        "armnn_json": lambda: armnn_json(benchmark.results[-1], recordings[-1]),
        "html": lambda: html_page(benchmark, recordings),
    }
    for name, content in contents.items():
        if path := files[name]:
            write_text(path, content())
