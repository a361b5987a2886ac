"""Finds and opens the file that a user means by a model."""

from __future__ import annotations

import os
from pathlib import Path

from armrun import limits
from armrun.errors import Error, located
from armrun.formats import foreign

PACKAGE = Path(__file__).resolve().parent.parent
# A wheel holds the folder inside the package, and a checkout beside it.
CONFIGS = PACKAGE / "configs" if (PACKAGE / "configs").is_dir() else PACKAGE.parent / "configs"


def config_names() -> list[str]:
    """The built-in networks."""
    return sorted(path.stem for path in CONFIGS.glob("*.yaml"))


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def find(source: str | Path, folder: Path = Path()) -> Path:
    """The file that `source` names, relative to `folder`, or else a built-in network's."""
    path = folder / source
    if os.path.isfile(path):
        return path
    names = config_names()
    name = str(source).lower().replace("-", "_")
    if name in names:
        return CONFIGS / f"{name}.yaml"
    if os.path.isdir(path) and (kind := foreign.holder_of(os.listdir(path))):
        raise Error(f"{path}: the folder holds {kind}")
    if os.path.exists(path):
        raise Error(f"{path}: it is not a file; give a .tflite or .yaml file")
    if path.suffix:
        raise Error(f"{path}: no such file")
    raise Error(f"{source}: no such file or built-in network; those are {', '.join(names)}")


def read_bytes(path: Path, is_tflite: bool = False) -> bytes:
    """A copy, where a memory map would crash the process if the file were cut while in use."""
    with located(path):
        try:
            if is_tflite and path.is_file():  # a pipe can be read only once
                with path.open("rb") as file:
                    foreign.check_is_tflite(file, path.name)
            limits.check_memory(path.stat().st_size)
            return path.read_bytes()
        except OSError as error:
            raise Error(f"cannot read it: {error.strerror}") from None
