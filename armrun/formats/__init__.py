"""Reads models from files: `.tflite`, YAML, or a built-in network by its name."""

from __future__ import annotations

from pathlib import Path

from armrun.errors import Error, located
from armrun.formats import tflite
from armrun.formats.sources import config_names, find, is_yaml, read_bytes
from armrun.graph import Model

__all__ = ["config_names", "read_model", "tflite"]


def read_model(source: str | Path) -> Model:
    if not isinstance(source, str | Path):
        raise Error(f"a model is a path or a name, not {type(source).__name__}")
    path = find(source)
    if is_yaml(path):
        from armrun.formats.yaml import read  # here, so that a .tflite run does not pay for it

        return read(path)
    content = read_bytes(path, is_tflite=True)
    with located(path):
        return tflite.read(content, path.stem)
