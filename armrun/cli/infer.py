"""`armrun infer`: runs a model on users' files, and says what came out."""

import math
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import click

from armrun.cli.common import BAD_INPUT, FILE_NAME, OutputPath, open_network, options
from armrun.cli.reading import LABELS, reading_options
from armrun.cli.saving import Destinations
from armrun.cli.unused import note_input_options, note_unused
from armrun.errors import Error, require
from armrun.graph import Graph, Shape
from armrun.network import Network
from armrun.report.answers import answer_document, answer_parts
from armrun.report.console import progress, show, styled
from armrun.report.placement import placement_document, placement_notes
from armrun.report.text import notice, print_document
from armrun.tools.infer.answers import Explainer
from armrun.tools.infer.feeding import Feed, Feeder, Reading
from armrun.tools.infer.tracing import dump_layers, first_not_finite, is_finite


@click.command("infer")
@click.argument("model", type=FILE_NAME)
@click.argument("inputs", nargs=-1, metavar="[INPUT]...", type=FILE_NAME)
@reading_options
@LABELS
@click.option("--top", type=click.IntRange(1), metavar="N", help="Results to show.  [default: 5]")
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    metavar="SCORE",
    default=0.5,
    help="The least score of a detection or of a mask's foreground.  [default: 0.5]",
)
@click.option(
    "-o", "--output", type=OutputPath(), help="Save outputs: .npz, .npy, .txt, .raw or a picture."
)
@click.option("--draw", type=OutputPath(), help="Save the picture with the results painted on.")
@click.option(
    "--dump-layers",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Save every layer's output as .npy.",
)
@click.option("--profile", is_flag=True, help="Show the time that each layer takes.")
@click.option("--keep-state", is_flag=True, help="Carry the model's state from file to file.")
@options()
def command(
    model: str,
    inputs: tuple[str, ...],
    named: tuple[str, ...],
    reading: Reading,
    labels: Path | None,
    top: int | None,
    threshold: float,
    output: Path | None,
    draw: Path | None,
    dump_layers: Path | None,
    profile: bool,
    keep_state: bool,
    shapes: dict[str, Shape],
    seed: int,
    as_json: bool,
    **settings: Any,
) -> None:
    """Run a model on pictures, sound or arrays.

    An INPUT is a file or a folder of them. With none, the input is seeded noise.

    \b
    Examples:
      armrun infer mobilenet.tflite parrot.jpg --labels labels.txt --top 3
      armrun infer ssd.tflite street.jpg --draw boxes.png
      armrun infer model.tflite -i audio=a.npy -i state=b.npy -o out.npz
    """
    require(not math.isnan(threshold), "--threshold is not a number")
    network = open_network(model, shapes, **settings)
    # Random inputs must suit the layers that read them, which takes the whole model.
    described = network.outline if inputs or named else network.model
    graph = described.entry_point(network.signature)[0]
    feeder = Feeder(described, graph, shapes, reading, seed)
    runs = feeder.plan([*inputs, *named])
    note_input_options(graph, any(runs))
    note_unused("keep_state", len(runs) == 1, "there is only one run")
    note_unused("keep_state", len(runs) > 1 and not has_state(graph), "the model has no state")
    destinations = Destinations(output, draw, dump_layers)
    sources = [path for files in runs for path in files.values()]
    destinations.check(network.outputs, [Path(model), *sources, *filter(None, [labels])])
    explainer = Explainer(described, graph, labels, top, threshold)
    session = Session(network, explainer, keep_state, profile, as_json, network.clone())
    documents = []
    for number, files in enumerate(progress(runs, "running"), 1):
        if len(runs) == 1:
            documents.append(session.run(feeder.read(files), destinations))
            break
        source = list(files.values())[-1]
        try:
            feed = feeder.read(files)
            documents.append(session.run(feed, destinations.numbered(number, source), source))
        except Error as error:
            message = str(error) if str(error).startswith(str(source)) else f"{source}: {error}"
            notice(f"Error: {message}")
            documents.append({"files": list(map(str, files.values())), "error": message})
    if any("error" not in document for document in documents):
        note_unused("top", "top" not in explainer.used, "no output has classes to rank")
        is_unused = "threshold" not in explainer.used
        note_unused("threshold", is_unused, "the model gives no detections or foreground mask")
    if as_json:
        print_document(**placement_document(network), runs=documents)
    if failures := sum("error" in document for document in documents):
        notice(f"Error: {failures} of {len(runs)} inputs failed")
        raise SystemExit(BAD_INPUT)


def has_state(graph: Graph) -> bool:
    return any(
        layer.operator.name == "VAR_HANDLE" or any(t.is_variable for t in layer.given_inputs)
        for layer in graph.walk()
    )


@dataclass
class Session:
    network: Network
    explainer: Explainer
    keep_state: bool
    profile: bool
    as_json: bool
    tracer: Network  # a twin for looking inside a run, which leaves the network's state alone

    def __post_init__(self) -> None:
        self.notice_once = cache(notice)  # however many files a note holds for

    def run(self, feed: Feed, to: Destinations, title: Path | None = None) -> dict[str, Any]:
        """Runs once and shows the results, or returns them for the JSON document."""
        if not self.keep_state:
            self.network.reset()
            self.tracer.reset()
        self.say(feed.notes)
        outputs = self.infer(feed)
        answers = self.explainer.explain(feed.arrays, outputs, feed.window)
        notes = self.explainer.notes + self.look_inside(feed, is_finite(outputs), to.layers)
        self.say(placement_notes(self.network) + notes)
        document: dict[str, Any] = {"files": list(map(str, feed.files))}
        size = feed.window.picture_size
        if self.as_json:
            document["notes"] = feed.notes + notes
            document["outputs"] = [answer_document(answer, size) for answer in answers]
        parts: list[Any] = [styled(title, "bold underline")] if title else []
        parts += answer_parts(answers, size)
        if self.profile:
            from armrun.report.layers import layer_tables
            from armrun.tools.bench.layer_times import profile_network

            profile, _ = profile_network(self.network.clone(), feed.arrays)
            document["profile"] = asdict(profile)
            parts += ["", *layer_tables(profile)]
        try:
            if not self.as_json:
                show(*parts, *[""] * bool(title))
        finally:  # a closed pipe loses no file
            self.say(to.save(answers, feed.picture, feed.window))
        return document

    def infer(self, feed: Feed) -> list[Any]:
        try:
            return self.network.run(*feed.arrays)
        except Error as error:
            is_dynamic = any(-1 in (each.shape_signature or ()) for each in self.network.inputs)
            if is_dynamic and not feed.files:
                raise Error(f"{error}; give a size that the model can run with --shape") from None
            raise

    def look_inside(self, feed: Feed, is_finite: bool, folder: Path | None) -> list[str]:
        if is_finite and not folder:
            return []
        trace = self.tracer.layer_outputs(*feed.arrays)
        origin = first_not_finite(self.network.inputs, feed.arrays, trace)
        notes = [origin or "an output is not finite"] if origin or not is_finite else []
        if folder:
            notes.append(f"wrote {dump_layers(folder, trace)} arrays in {folder}")
        return notes

    def say(self, notes: list[str]) -> None:
        for note in notes:
            self.notice_once(note)
