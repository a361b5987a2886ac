"""`armrun validate`: are the kernels right, and which layer spoils a model's accuracy?"""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click
import numpy as np

from armrun import backends
from armrun.cli.common import CHECK_FAILED, FILE_NAME, open_network, options
from armrun.cli.reading import read_runs, reading_options
from armrun.cli.unused import note_backend_options, note_input_options, typed_options
from armrun.errors import Error, Unsupported, require
from armrun.formats import as_plain, read_model
from armrun.graph import Shape
from armrun.network import Network
from armrun.report import validation as report
from armrun.report.console import progress, show
from armrun.report.placement import placement_document, placement_notes
from armrun.report.text import notice, print_document
from armrun.tools.infer.feeding import Feeder, Reading
from armrun.tools.validate.diagnosis import diagnose
from armrun.tools.validate.model import check_model
from armrun.tools.validate.operators import Tally, Validation, choose_cases, tallies_for

SECONDS = 45  # after which no more cases start, so that the command ends within a minute
FOR_MODELS = {"named", "min_snr", "shapes", "seed", "signature", "reading", *vars(Reading())}
FOR_MODELS |= {"precision"}
FOR_CASES = {"operators", "run_all"}


@click.command("validate")
@click.argument("models", nargs=-1, metavar="[MODEL]...", type=FILE_NAME)
@click.option(
    "--against",
    type=FILE_NAME,
    metavar="ref|litert|onnxruntime|MODEL",
    help="What to compare with. Another model is, as a rule, the float form of this one.",
)
@click.option("--min-snr", type=float, metavar="DB", help="Fail if an output's SNR is lower.")
@reading_options
@click.option("--operator", "operators", metavar="NAME", multiple=True, help="Only its cases.")
@click.option("--all", "run_all", is_flag=True, help="Run every case, however long it takes.")
@options()
def command(models: tuple[str, ...], against: str | None, as_json: bool, **given: Any) -> None:
    """Check the kernels, or a model layer by layer.

    With no MODEL, it checks the operators on every backend and instruction set present. It exits
    with 1 if a check fails.

    \b
    Examples:
      armrun validate
      armrun validate model.tflite --exact -i photo.jpg
      armrun validate int8.tflite --against float.tflite --min-snr 20
    """
    typed = typed_options()
    unused = FOR_CASES if models else FOR_MODELS
    for name in typed.keys() & unused:
        raise click.UsageError(f"{typed[name]} {'cannot go with' if models else 'needs'} a MODEL")
    require(not math.isnan(given["min_snr"] or 0), "--min-snr is not a number")
    against = against and backends.NAMES.get(against.lower(), against)
    require(against not in ("neon", "opencl"), f"name {against} with --backend, not --against")
    given = {key: value for key, value in given.items() if key not in unused}
    if models:
        results = [check_one(model, against, as_json, **given) for model in models]
        document = {"passed": all(each["passed"] for each in results), "models": results}
    else:
        given["backend"] = given["backend"] if "backend" in typed else None
        document = check_cases(against, as_json, **given)
    if as_json:
        print_document(**document)
    if not document["passed"]:
        raise SystemExit(CHECK_FAILED)


def check_cases(
    against: str | None, as_json: bool, operators: Sequence[str], run_all: bool, **settings: Any
) -> dict[str, Any]:
    backend, isa, device = settings["backend"], settings["isa"], settings["device"]
    deadline = time.monotonic() + (math.inf if run_all else SECONDS)
    names = backends.parse_names(backend or "neon,opencl")
    backends.check_used([names], isa, device)
    note_backend_options(names)
    against = against or ("litert" if names == ["ref"] else "ref")
    require(against in ("ref", "litert"), f"--against {against} needs a MODEL")
    tallies: list[Tally] = []
    threads = settings["threads"] or backends.default_threads()
    for name in (name for name in names if name != against):
        try:
            tallies += tallies_for(name, isa, device, threads)
        except Unsupported as error:
            if backend or device or name == "neon":
                raise
            notice(f"{name} is not checked: {error}")
    require(tallies, "the backend and --against are the same")
    validation = Validation(choose_cases(operators, against), against, settings["exact"], deadline)
    validation.run(tallies, lambda cases: progress(cases, "checking"))
    if not as_json:
        show(*report.cases_parts(tallies, against))
    passed = all(tally.is_good for tally in tallies)
    return {"passed": passed, "against": against, "backends": report.cases_document(tallies)}


def check_one(
    model: str,
    against: str | None,
    as_json: bool,
    min_snr: float | None,
    named: Sequence[str],
    reading: Reading,
    shapes: dict[str, Shape],
    seed: int,
    **settings: Any,
) -> dict[str, Any]:
    network = open_network(model, shapes, **settings)
    feeder = Feeder(network.model, network.graph, shapes, reading, seed)
    feeds = list(read_runs(feeder, feeder.plan(named)))
    note_input_options(network.graph, bool(named))
    notes = placement_notes(network)
    if not named and any(t.sub_byte for layer in network.graph.walk() for t in layer.outputs):
        # `ref` shares the reader, so only LiteRT can show a wrong range, and only past its ends.
        feeds.append([np.asarray(x * 64, x.dtype) if x.dtype.kind == "f" else x for x in feeds[0]])
    if against in (None, "ref", *backends.PEERS):
        check = check_model(network, feeds, against, min_snr)
        passed, notes = check.passed, notes + check.notes
        document, parts = report.model_document(check), report.model_parts(model, check)
    else:
        diagnosis = diagnose(network, open_other(against or "", network), feeds)
        passed = min_snr is None or diagnosis.snr_db >= min_snr
        document = {"against": against} | report.diagnosis_document(diagnosis)
        parts = report.diagnosis_parts(diagnosis, min_snr)
    notice(*notes)
    if not as_json:
        show(*parts)
    return placement_document(network) | {"passed": passed} | document


def open_other(source: str, network: Network) -> Network:
    """With the same sizes where its own are free."""
    other = Network(read_model(source), "ref", signature=network.signature)
    shapes = [
        own.shape if -1 in (their.shape_signature or ()) else their.shape
        for own, their in zip(network.inputs, other.inputs)
    ]
    if len(shapes) != len(other.inputs):
        return other
    if other.model.format == "onnx" != network.model.format:
        with suppress(Error):  # in the form that `convert` gives it, its layers have the same axes
            return Network(as_plain(other.model, shapes), "ref")
    return other.with_signature(other.signature, shapes)
