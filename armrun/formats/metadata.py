"""TFLite metadata: how to prepare a model's inputs, and the labels of its outputs.

It is a second FlatBuffer inside the model. The files that it names are in a zip archive at the
model's end.
"""

import io
from dataclasses import dataclass, field

from armrun.errors import Error, located, require
from armrun.formats.flat import Document, Table
from armrun.graph import Model

KEY = "TFLITE_METADATA"
IDENTIFIER = b"M001"
MAX_FILE_BYTES = 16 << 20

NORMALIZATION = 1  # a kind of process unit
IMAGE, BOXES, AUDIO = 2, 3, 4  # kinds of content
LABEL_KINDS = (2, 3)  # kinds of file: labels along an axis, and labels by value


class RootSlot:
    NAME, DESCRIPTION, VERSION, GRAPHS, AUTHOR, LICENSE = range(6)


class GraphSlot:
    INPUTS, OUTPUTS, FILES = range(2, 5)


class TensorSlot:
    NAME, DESCRIPTION, _, CONTENT, PROCESS_UNITS, _, FILES = range(7)


class FileSlot:
    NAME, _, KIND = range(3)


@dataclass
class TensorMetadata:
    name: str = ""
    description: str = ""
    mean: tuple[float, ...] = ()  # input = (pixel - mean) / std; one value, or one per channel
    std: tuple[float, ...] = ()
    is_image: bool = False
    sample_rate: int = 0  # in Hz; 0 if it is not known to be sound
    box_order: tuple[int, ...] = ()  # where left, top, right and bottom are in a box
    label_file: str = ""


@dataclass
class Metadata:
    """`inputs` and `outputs` match the main graph's, and are blank where the file says nothing."""

    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]
    about: dict[str, str] = field(default_factory=dict)  # name, description, version and so on
    label_file: str = ""  # one that belongs to no single output


def read(model: Model) -> Metadata:
    graph, content = model.graphs[0], model.metadata.get(KEY, b"")
    metadata = Metadata(
        [TensorMetadata() for _ in graph.inputs], [TensorMetadata() for _ in graph.outputs]
    )
    if not content:
        return metadata
    with located("its metadata"):
        require(content[4:8] == IDENTIFIER, "it is in a format that armrun does not know")
        root = Document(content).root()
        for key in ("name", "description", "version", "author", "license"):
            if text := root.text(getattr(RootSlot, key.upper())):
                metadata.about[key] = text
        for table in root.tables(RootSlot.GRAPHS)[:1]:
            metadata.label_file = label_file(table.tables(GraphSlot.FILES))
            ends = (metadata.inputs, GraphSlot.INPUTS), (metadata.outputs, GraphSlot.OUTPUTS)
            for tensors, slot in ends:
                for tensor, stored in zip(tensors, table.tables(slot)):
                    fill(tensor, stored)
    return metadata


def label_file(files: list[Table]) -> str:
    """The first of several is the default language."""
    labels = (file for file in files if file.scalar(FileSlot.KIND, "b") in LABEL_KINDS)
    return next((file.text(FileSlot.NAME) for file in labels), "")


def union(table: Table | None, kind: int) -> Table | None:
    """The member of a union in a table's first two slots, if it is of this kind."""
    return table.table(1) if table and table.scalar(0, "B") == kind else None


def fill(tensor: TensorMetadata, table: Table) -> None:
    tensor.name, tensor.description = map(table.text, (TensorSlot.NAME, TensorSlot.DESCRIPTION))
    tensor.label_file = label_file(table.tables(TensorSlot.FILES))
    content = table.table(TensorSlot.CONTENT)
    tensor.is_image = union(content, IMAGE) is not None
    if audio := union(content, AUDIO):
        tensor.sample_rate = audio.scalar(0, "I")
    if boxes := union(content, BOXES):
        tensor.box_order = boxes.numbers(0, "I")
    for unit in table.tables(TensorSlot.PROCESS_UNITS):
        if normalization := union(unit, NORMALIZATION):
            tensor.mean, tensor.std = normalization.numbers(0, "f"), normalization.numbers(1, "f")
            usable = tensor.mean and tensor.std and all(value > 0 for value in tensor.std)
            require(usable, "its normalisation needs a mean and a positive deviation")


def labels_text(model: Model, output: int = 0) -> str | None:
    """The packed label file of an output. Without metadata, a sole text file is taken for it."""
    if not model.content or b"PK\x05\x06" not in bytes(model.content[-(1 << 16) - 22 :]):
        return None
    import zipfile  # here, because it is slow to import and most models have no archive
    import zlib

    metadata = read(model)
    name = metadata.outputs[output].label_file or metadata.label_file
    try:
        with zipfile.ZipFile(io.BytesIO(model.content)) as archive:
            texts = [each for each in archive.namelist() if each.lower().endswith(".txt")]
            if not name and (KEY in model.metadata or len(texts) != 1):
                return None
            with archive.open(name or texts[0]) as file:
                content = file.read(MAX_FILE_BYTES + 1)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, ValueError) as error:
        if not name:  # the mark of an archive was a chance pattern in the weights
            return None
        raise Error(f"its packed label file {name!r} cannot be read ({error})") from None
    require(len(content) <= MAX_FILE_BYTES, "its packed label file is past the limit of 16 MiB")
    return content.decode("utf-8-sig", errors="replace")
