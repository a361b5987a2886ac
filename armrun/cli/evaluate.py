"""`armrun evaluate`: how often is a model right, and what does another form of it lose?"""

from pathlib import Path
from typing import Any

import click

from armrun.cli.common import BAD_INPUT, FILE_NAME, INPUT_FILE, open_network, options
from armrun.cli.reading import LABELS, reading_options
from armrun.errors import Error, require
from armrun.formats.sources import find
from armrun.graph import Shape
from armrun.report.console import progress, show, table
from armrun.report.layers import time_text
from armrun.report.placement import placement_notes
from armrun.report.text import bytes_text, notice, plural, print_document
from armrun.tools.evaluate.datasets import read_samples
from armrun.tools.evaluate.entrant import Entrant
from armrun.tools.infer.feeding import Feeder, Reading

WORST_CLASSES = 5
HEADINGS = {"top1": "top-1", "top5": "top-5", "map": "mAP", "map50": "mAP50"}


@click.command("evaluate")
@click.argument("models", nargs=-1, required=True, metavar="MODEL...", type=FILE_NAME)
@click.argument("folder", type=click.Path(path_type=Path))
@click.option(
    "--annotations",
    type=INPUT_FILE,
    help="A list with a file and its class on each line, or COCO's .json for a detector.",
)
@LABELS
@reading_options
@options(without=("seed",))
def command(
    models: tuple[str, ...],
    folder: Path,
    annotations: Path | None,
    labels: Path | None,
    named: tuple[str, ...],
    reading: Reading,
    shapes: dict[str, Shape],
    as_json: bool,
    **settings: Any,
) -> None:
    """Measure accuracy on labelled pictures.

    FOLDER has a subfolder for each class, or the files that --annotations names.

    \b
    Examples:
      armrun evaluate float.onnx int8.tflite photos --labels labels.txt
      armrun evaluate yolo.tflite val2017 --annotations instances_val2017.json
    """
    samples, numbers = read_samples(folder, annotations)
    entrants, plans, has_boxes = [], [], samples[0].boxes is not None
    for model in models:
        network = open_network(model, shapes, **settings)
        feeder = Feeder(network.model, network.graph, shapes, reading, 0)
        plans.append(feeder.plan(named, [sample.path for sample in samples]))
        require(len(plans[-1]) == len(samples), f"{model}: give its other inputs with -i NAME=FILE")
        entrants.append(Entrant(find(model), network, feeder, labels, has_boxes))
    failures = []
    for sample, *files in progress(list(zip(samples, *plans)), "evaluating"):
        try:
            feeds = [each.feeder.read(own) for each, own in zip(entrants, files)]
        except Error as error:
            notice(f"Error: {error}")
            failures.append({"file": str(sample.path), "error": str(error)})
            continue
        answers = [each.answer(feed) for each, feed in zip(entrants, feeds)]
        for each, feed, answer in zip(entrants, feeds, answers):
            if not each.classes:
                each.match(answer, samples, numbers)
                for note in placement_notes(each.network) + feed.notes + each.explainer.notes:
                    notice(f"{each.path.name}: {note}")
            each.add(sample, feed, answer, entrants[0].best(answers[0]))
    count = len(samples) - len(failures)
    require(count, f"{folder}: none of its {plural(len(samples), 'file')} could be read")
    results = [each.document(count) for each in entrants]
    for each in entrants:
        if any(abs(offset) == 1 for offset, _ in each.offsets.most_common(1)):
            advice = "the classes may be numbered otherwise, so name them and give --labels"
            notice(f"{each.path.name}: warning: its answers are most often off by one; {advice}")
    if as_json:
        print_document(files=count, failed=failures, results=results)
    else:
        show(*_tables(results, f"{plural(count, 'file')} scored, {len(failures)} unreadable"))
    if failures:
        share = f"{len(failures)} of {len(samples)}"
        notice(f"Error: {share} files could not be read, and are left out")
        raise SystemExit(BAD_INPUT)


def _tables(results: list[dict[str, Any]], title: str) -> list[Any]:
    main, other = (key for key in HEADINGS if key in results[0])
    columns = {
        "~model": "{model}".format_map,
        f">{HEADINGS[main]}": lambda x: f"{x[main]:.1%}",
        ">95% interval": "{interval[0]:.1%} to {interval[1]:.1%}".format_map,
        f">{HEADINGS[other]}": lambda x: f"{x[other]:.1%}",
        **({">agreement": "{agreement:.1%}".format_map} if results[1:] else {}),
        ">latency": lambda x: time_text(x["latency_ms"]),
        ">size": lambda x: bytes_text(x["bytes"]),
    }
    scores = [{x["name"]: x["score"] for x in result["classes"]} for result in results]
    classes = results[0]["classes"]
    worst = sorted(classes, key=lambda x: min(own.get(x["name"], 1) for own in scores))
    rows = [
        (x["name"], x["count"], *(f"{own.get(x['name'], 0):.1%}" for own in scores))
        for x in worst[:WORST_CLASSES]
    ]
    names = [f">{Path(result['model']).name}" for result in results]
    whole = table(list(columns), [[cell(x) for cell in columns.values()] for x in results])
    return [title, "", whole, "", table(["~worst classes", ">count", *names], rows)]
