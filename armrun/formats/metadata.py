"""TFLite metadata: how to prepare a model's inputs, and the labels of its outputs.

It is a second FlatBuffer inside the model. The files that it names are in a zip archive at the
model's end. Ultralytics puts a file of its own there, and the same keys in an ONNX file.
"""

import io
import json
from ast import literal_eval
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from armrun.errors import Error, located, require
from armrun.formats.flat import Document, Table, slots
from armrun.graph import Model

KEY = "TFLITE_METADATA"
IDENTIFIER = b"M001"
MAX_FILE_BYTES = 16 << 20
EXPORT_FILES = ("metadata.json", "temp_meta.txt")
EXPORT_KEYS = ("task", "names", "imgsz", "kpt_shape", "end2end", "args")

NORMALIZATION = 1  # a kind of process unit
IMAGE, BOXES, AUDIO = 2, 3, 4  # kinds of content
LABEL_KINDS = (2, 3)  # kinds of file: labels along an axis, and labels by value

RootSlot = slots("NAME DESCRIPTION VERSION GRAPHS AUTHOR LICENSE")
GraphSlot = slots("_ _ INPUTS OUTPUTS FILES")
TensorSlot = slots("NAME DESCRIPTION _ CONTENT PROCESS_UNITS _ FILES")
FileSlot = slots("NAME _ KIND")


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


@dataclass
class Export:
    """What Ultralytics says of a model."""

    task: str  # detect, pose, segment, classify or obb
    names: list[str] = field(default_factory=list)  # as numbered lines of a label file
    size: tuple[int, int] = (0, 0)  # width and height, for an input that leaves them free
    keypoint_shape: tuple[int, int] = (0, 3)  # how many, and the values of each
    is_decoded: bool = False  # the head has done its own suppression


def read(model: Model) -> Metadata:
    graph, content = model.graphs[0], model.metadata.get(KEY, b"")
    inputs, outputs = ([TensorMetadata() for _ in side] for side in (graph.inputs, graph.outputs))
    metadata = Metadata(inputs, outputs)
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
            for tensors, slot in ((inputs, GraphSlot.INPUTS), (outputs, GraphSlot.OUTPUTS)):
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


def packed(model: Model) -> dict[str, bytes]:
    """The files in the archive at a model's end."""
    if not model.content or b"PK\x05\x06" not in bytes(model.content[-(1 << 16) - 22 :]):
        return {}
    import zipfile  # here, because it is slow to import and most models have no archive
    import zlib

    try:
        with zipfile.ZipFile(io.BytesIO(model.content)) as archive:
            size_bytes = sum(each.file_size for each in archive.infolist())
            require(size_bytes <= MAX_FILE_BYTES, "its packed files are past the limit of 16 MiB")
            return {name: archive.read(name) for name in archive.namelist()}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError):
        return {}  # the mark of an archive may be a chance pattern in the weights


def with_packed(content: bytes, model: Model) -> bytes:
    """A .tflite file's content, followed by the archive that says what `model` says of itself."""
    import zipfile

    files = packed(model)
    if model.format == "onnx" and (stated := _exported(model)):
        files[EXPORT_FILES[0]] = json.dumps(stated, default=str).encode()
    if not files:
        return content
    with zipfile.ZipFile(result := io.BytesIO(content), "a") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return result.getvalue()


def _exported(model: Model) -> Any:
    """ONNX properties and the older file hold Python literals."""
    with located(f"{model.name}: its export metadata"):
        try:
            if model.metadata.keys() >= {"task", "names"}:
                texts = {k: x.decode() for k, x in model.metadata.items() if k in EXPORT_KEYS}
                return {k: x if k == "task" else literal_eval(x) for k, x in texts.items()}
            files = packed(model)
            for name in (name for name in EXPORT_FILES if b"task" in files.get(name, b"")):
                text = files[name].decode()
                return json.loads(text) if name.endswith(".json") else literal_eval(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
            raise Error(f"it cannot be read ({error})") from None
    return None


def export(model: Model) -> Export | None:
    stated = _exported(model)
    if not isinstance(stated, dict) or not stated.keys() >= {"task", "names"}:
        return None
    try:
        height, width = map(int, np.broadcast_to(stated.get("imgsz", 0), 2).tolist())
        count, each = map(int, stated.get("kpt_shape", (0, 3)))
        if each not in (2, 3) or min(count, height, width) < 0:
            raise ValueError("its imgsz or kpt_shape is impossible")
        given = stated["names"]
        pairs = enumerate(given) if isinstance(given, list) else given.items()
        names = [f"{int(index)}: {name}" for index, name in pairs]
        is_decoded = bool(stated.get("end2end") or stated.get("args", {}).get("nms"))
        return Export(str(stated["task"]), names, (width, height), (count, each), is_decoded)
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise Error(f"{model.name}: its export metadata is damaged ({error})") from None


def labels_text(model: Model, output: int = 0) -> str | None:
    """The packed label file of an output. Without metadata, a sole text file is taken for it."""
    if stated := export(model):
        return None if output else "\n".join(stated.names)
    metadata, files = read(model), packed(model)
    name = metadata.outputs[output].label_file or metadata.label_file
    texts = [each for each in files if each.lower().endswith(".txt")]
    if not files or (not name and (KEY in model.metadata or len(texts) != 1)):
        return None
    require(not name or name in files, f"its packed label file {name!r} cannot be read")
    return files[name or texts[0]].decode("utf-8-sig", errors="replace")
