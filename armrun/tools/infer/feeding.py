"""Decides which files fill which of a model's inputs, and reads them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from armrun.data import arrays
from armrun.data.arrays import Archive
from armrun.data.files import files_under
from armrun.data.random import aliases, find_input, input_shapes, random_inputs
from armrun.data.shapes import Window
from armrun.data.values import Target
from armrun.errors import Error, located, require
from armrun.formats import metadata
from armrun.graph import Array, Graph, Model, Shape, with_named_sizes
from armrun.tools.infer.detectors import yolo_export

SOUND_SUFFIXES = (".wav", ".flac", ".ogg", ".mp3")
Files = dict[tuple[int, ...], Path]  # one run's files, by the positions of the inputs they fill


@dataclass(frozen=True)
class Reading:
    """The options that say how to read files."""

    normalize: str | None = None
    fit: str | None = None
    rate: int | None = None
    stride: int | None = None
    quantize: bool = False


@dataclass
class Feed:
    """The arrays for one run."""

    files: list[Path]
    arrays: list[Array]
    notes: list[str] = field(default_factory=list)  # what was done or assumed
    picture: Path | None = None  # the first of the files that is one
    window: Window = field(default_factory=Window)


def kind_of(path: Path) -> str:
    suffix = path.suffix.lower()
    if suffix in (".npy", ".npz"):
        return suffix[1:]
    kinds = {"sound": SOUND_SUFFIXES, "text": arrays.TEXT_SUFFIXES, "raw": arrays.RAW_SUFFIXES}
    return next((kind for kind, suffixes in kinds.items() if suffix in suffixes), "picture")


class Feeder:
    def __init__(
        self, model: Model, graph: Graph, shapes: Mapping[str, Shape], reading: Reading, seed: int
    ) -> None:
        self.model, self.graph, self.reading, self.seed = model, graph, reading, seed
        self.aliases = aliases(model, graph)
        shapes = with_named_sizes(graph.inputs, shapes)
        chosen = input_shapes(graph, shapes, self.aliases)
        given = {find_input(graph.inputs, name, self.aliases) for name in shapes}
        self.shapes = {graph.inputs[position].name: chosen[position] for position in given}
        self.targets = [
            Target(tensor, shape if position in given else tensor.shape_signature or shape)
            for position, (tensor, shape) in enumerate(zip(graph.inputs, chosen))
        ]

    def plan(self, arguments: Sequence[str], more: Sequence[Path] = ()) -> list[Files]:
        """Each run's files. An argument is a file, a folder or NAME=FILE.

        Named files serve every run. The others fill the inputs that remain, in order.
        """
        named: Files = {}
        paths = list(more)
        for argument in arguments:
            name, equals, file = argument.partition("=")
            if equals and not Path(argument).exists():
                position = find_input(self.graph.inputs, name, self.aliases)
                require((position,) not in named, f"input {name!r} is given twice")
                named[position,] = Path(file).expanduser()
            else:
                path = Path(argument)
                files = files_under(path) if path.is_dir() else [path]
                require(files, f"{path}: the folder has no files")
                paths += files
        rest = tuple(at for at in range(len(self.targets)) if (at,) not in named)
        names = ", ".join(repr(self.graph.inputs[position].name) for position in rest)
        if not paths:
            require(not (named and rest), f"no file is given for {names}; add -i NAME=FILE")
            runs = [named]
        elif not rest:
            raise Error(f"{paths[0]}: the model has no input left for it")
        elif len(rest) == 1 or all(self._holds_several(path, rest[0]) for path in paths):
            runs = [named | {rest: path} for path in paths]
        elif len(paths) == 1 and kind_of(paths[0]) == "raw":  # refused with the length it needs
            runs = [named | {rest: paths[0]}]
        elif len(paths) == len(rest):
            runs = [named | {(position,): path for position, path in zip(rest, paths)}]
        else:
            raise Error(
                f"the model has {len(rest)} inputs to fill ({names}), not {len(paths)}; "
                "give a file for each, or one .npz or raw file that holds them all"
            )
        self._check_options({kind_of(path) for run in runs for path in run.values()})
        return runs

    def _holds_several(self, path: Path, first: int) -> bool:
        if kind_of(path) == "raw":
            return not path.is_file() or path.stat().st_size != self.graph.inputs[first].nbytes
        return kind_of(path) == "npz"

    def _check_options(self, kinds: set[str]) -> None:
        needs = {"normalize": ["picture"], "fit": ["picture"], "rate": ["sound"], "stride": ["raw"]}
        for option, wanted in (needs | {"quantize": ["npy", "npz", "text"]}).items():
            if getattr(self.reading, option) and kinds.isdisjoint(wanted):
                raise Error(f"--{option} is for {' or '.join(wanted)} files, and none is given")
        if self.reading.normalize:
            from armrun.data.pictures import Normalization

            Normalization.parse(self.reading.normalize)

    def read(self, files: Files) -> Feed:
        if not files:
            note = f"no input was given, so it is random (seed {self.seed})"
            return Feed([], random_inputs(self.graph, self.seed, self.shapes), [note])
        feed, filled = Feed(list(files.values()), []), dict[int, Array]()
        for positions, path in files.items():
            with located(path):
                require(path.exists(), "there is no such file")
                require(path.is_file(), "it is not an ordinary file")
                try:
                    values, notes = self._read_file(path, positions, feed)
                except OSError as error:
                    raise Error(error.strerror or str(error)) from None
            filled.update(zip(positions, values))
            if notes:
                feed.notes.append(f"{path}: {', '.join(notes)}")
        feed.arrays = [filled[position] for position in sorted(filled)]
        return feed

    def _read_file(
        self, path: Path, positions: tuple[int, ...], feed: Feed
    ) -> tuple[list[Array], list[str]]:
        kind, reading = kind_of(path), self.reading
        targets = [self.targets[position] for position in positions]
        if kind == "raw":
            return arrays.read_raw(path, targets, reading.stride), []
        if kind in ("picture", "sound"):
            array, notes = self._read_media(path, positions[0], feed)
            return [array], notes
        if kind == "npz":
            values = Archive(path, "it").pick([self._keys(position) for position in positions])
        elif kind == "npy":
            values = [arrays.read_npy(path)]
        else:
            values = [arrays.read_numbers(path, targets[0], reading.quantize)]
        done = [arrays.checked(*pair, reading.quantize) for pair in zip(values, targets)]
        return [array for array, _ in done], [note for _, notes in done for note in notes]

    def _keys(self, position: int) -> list[str]:
        tensor = self.graph.inputs[position]
        names = [name for name, each in self.aliases.items() if each is tensor]
        return list(dict.fromkeys([tensor.name, *names, f"arr_{position}", f"in{position}"]))

    @cached_property
    def _stated(self) -> tuple[list[metadata.TensorMetadata], metadata.Export | None]:
        inputs = [metadata.TensorMetadata()] * len(self.targets)
        if self.graph is self.model.graphs[0]:
            inputs = metadata.read(self.model).inputs
        return inputs, yolo_export(self.model, self.graph)

    def _read_media(self, path: Path, position: int, feed: Feed) -> tuple[Array, list[str]]:
        """The decoders are imported here, because each takes a while."""
        target, stated, export = self.targets[position], self._stated[0][position], self._stated[1]
        if kind_of(path) == "sound":
            from armrun.data.sound import read_sound

            return read_sound(path, target, self.reading.rate or stated.sample_rate or None)
        from armrun.data.pictures import Normalization, read_picture

        given = Normalization.parse(self.reading.normalize) if self.reading.normalize else None
        # Metadata describes real values, which the bytes of an unquantized input are not.
        is_real = target.tensor.is_quantized or target.tensor.dtype.kind == "f"
        own = Normalization(stated.mean, stated.std) if stated.mean and is_real else None
        fit, size = "stretch", (0, 0)
        if export:
            fit, size = "crop" if export.task == "classify" else "letterbox", export.size
            own = own or (Normalization((0,), (255,), ", as YOLO takes it") if is_real else None)
        array, notes, window = read_picture(path, target, given, own, self.reading.fit or fit, size)
        if not feed.picture:
            feed.picture, feed.window = path, window
        return array, notes
