"""The files that `armrun infer` writes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from armrun.cli.common import check_apart
from armrun.data import arrays
from armrun.data.files import file_name
from armrun.data.shapes import Window
from armrun.errors import Error, require
from armrun.graph import Tensor
from armrun.tools.infer.answers import Answer


@dataclass(frozen=True)
class Destinations:
    """-o, --draw and --dump-layers. Pillow is imported only where a picture is written."""

    output: Path | None
    draw: Path | None
    layers: Path | None

    def check(self, outputs: Sequence[Tensor], sources: Sequence[Path]) -> None:
        suffix = self.output.suffix.lower() if self.output else ".npz"
        if suffix == ".npy" and len(outputs) != 1:
            raise Error(f"{self.output}: the model has {len(outputs)} outputs; name a .npz file")
        for path in (None if suffix in arrays.SUFFIXES else self.output), self.draw:
            if path:
                from armrun.data.pictures import picture_format

                kinds = "" if path is self.draw else ".npz, .npy, .txt, .raw, "
                require(picture_format(path), f"{path}: name a {kinds}.png or .jpg file")
        check_apart([self.output, self.draw], sources, "is also an input or another output")
        if self.layers:
            place = self.layers.absolute()
            existing = next(each for each in (place, *place.parents) if each.exists())
            can_write = existing.is_dir() and os.access(existing, os.W_OK)
            require(can_write, f"cannot write in {self.layers}: {existing} is no writable folder")

    def numbered(self, number: int, source: Path) -> "Destinations":
        """For one of several runs: out.png becomes out-3-cat.png."""
        tag = f"{number}-{file_name(source.stem)}"
        output, draw = (p and p.with_stem(f"{p.stem}-{tag}") for p in (self.output, self.draw))
        return Destinations(output, draw, self.layers and self.layers / tag)

    def save(self, answers: Sequence[Answer], picture: Path | None, window: Window) -> list[str]:
        """Writes -o and --draw, and says what it wrote."""
        notes = []
        if self.output and self.output.suffix.lower() in arrays.SUFFIXES:
            tensors, values = [a.tensor for a in answers], [a.array for a in answers]
            arrays.write_arrays(self.output, tensors, values)
            notes.append(f"wrote {self.output}")
        elif self.output:
            notes += _write_pictures(self.output, answers)
        has_marks = any(a.found or a.kind in ("detections", "points") for a in answers)
        if self.draw and picture and has_marks:
            from armrun.data.pictures import open_picture, write_picture
            from armrun.report.drawing import draw

            write_picture(self.draw, draw(open_picture(picture)[0], answers, window))
            notes.append(f"wrote {self.draw}")
        elif self.draw:
            if not any(answer.kind == "picture" for answer in answers):
                require(picture, "--draw needs a picture as input")
                shapes = ", ".join(str(list(answer.array.shape)) for answer in answers)
                raise Error(
                    f"--draw has nothing to paint: armrun cannot decode outputs of {shapes} "
                    "as classes, boxes, points or a mask; -o saves their values"
                )
            notes += _write_pictures(self.draw, answers)
        return notes


def _write_pictures(path: Path, answers: Sequence[Answer]) -> list[str]:
    """The first output that is a picture goes to `path`, and later ones to NAME-2 and so on."""
    from armrun.data.pictures import to_picture, write_picture

    notes = []
    pictures = [answer for answer in answers if answer.kind == "picture"] or answers[:1]
    for number, answer in enumerate(pictures, 1):
        array = answer.array if answer.mask is None else answer.mask.astype("uint8")
        tensor = answer.tensor if answer.mask is None else Tensor("", array.shape, array.dtype)
        picture, mapping = to_picture(tensor, array)
        place = path if number == 1 else path.with_stem(f"{path.stem}-{number}")
        write_picture(place, picture)
        notes.append(f"wrote {place}, in which {mapping}")
    return notes
