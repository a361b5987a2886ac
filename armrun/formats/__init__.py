"""Reads models from files: `.tflite`, `.onnx`, `.litertlm`, `.armrun`, YAML, or a built-in one.

Each reader is imported when it is needed, because it brings all the operators with it.
"""

import io
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

from armrun.errors import Error, located, require
from armrun.formats.compiled import CompiledFile, is_compiled
from armrun.formats.foreign import BUNDLE
from armrun.formats.sources import check_unchanged, config_names, find, is_yaml, read_bytes
from armrun.graph import Model, Shape

SOURCE_WEIGHTS = "weights.npz"


def open_model(source: str | Path) -> Model | CompiledFile:
    """As `read_model`, but a compiled file's source model is left unread."""
    require(isinstance(source, str | PathLike), f"a model is a path, not {type(source).__name__}")
    path = find(source)
    if is_compiled(path):
        return CompiledFile(path)
    if is_yaml(path):
        return _format("yaml").read(path)
    is_onnx = path.suffix.lower() == ".onnx"
    content = read_bytes(path, is_tflite=not is_onnx)
    with located(path):
        if is_onnx:
            return _format("onnx.reader").read(content, path.stem, path.parent)
        kind = "litertlm" if content[:8] == BUNDLE else "tflite"
        return read_source(kind, content, b"", path.stem)


def read_model(source: str | Path) -> Model:
    opened = open_model(source)
    return opened if isinstance(opened, Model) else read_compiled(opened)


def read_compiled(file: CompiledFile) -> Model:
    """A compiled file's source model."""
    with located(file.name):
        weights = file.read(file.header.source_weights)
        model = read_source(file.manifest["source"], file.source, weights, file.name)
    model.compiled = file
    file.resize(model)
    return model


def source_of(model: Model) -> tuple[str, Any, bytes]:
    """A model in a stored format: the format's name, its file, and the weights beside that."""
    check_unchanged(model.content)
    if model.bundle:
        return "litertlm", model.bundle.content, b""
    if model.content is not None:
        return model.format, model.content, b""
    require(model.format != "onnx", "with its weights, it is past the limit of 2 GiB for one file")
    from armrun.data.arrays import write_archive

    (text, arrays), weights = _format("yaml.writer").write(model, SOURCE_WEIGHTS), io.BytesIO()
    write_archive(weights, arrays)
    return "yaml", text.encode(), weights.getvalue()


def read_source(kind: str, content: Any, weights: bytes, name: str) -> Model:
    """The reverse of `source_of`."""
    if kind == "tflite":
        return _format("tflite").read(content, name)
    if kind == "onnx":
        return _format("onnx.reader").read(content, name)
    if kind == "litertlm":
        bundle = _format("litertlm").Bundle(content)
        model = read_source("tflite", bundle.decoder, b"", name)
        model.bundle = bundle
        return model
    if kind != "yaml":
        raise Error(f"its source model is {kind}, which only a later release reads")
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, SOURCE_WEIGHTS).write_bytes(weights)
        Path(folder, "source.yaml").write_bytes(content)
        model = _format("yaml").read(Path(folder, "source.yaml"))
    model.name = name
    return model


def as_plain(model: Model, shapes: Sequence[Shape]) -> Model:
    """An ONNX model in the operators that other formats hold. Its inputs get these shapes."""
    return _format("onnx.export").plain(model, shapes) if model.format == "onnx" else model


def as_tflite(model: Model) -> Model:
    """The model as it is after a way through a .tflite file."""
    return read_source("tflite", _format("tflite").write(model), b"", model.name)


def _format(module: str) -> Any:
    if module.startswith("onnx") and not find_spec("onnx"):
        raise Error("ONNX models need the onnx package; run `pip install 'armrun[onnx]'`")
    return import_module(f"{__name__}.{module}")
