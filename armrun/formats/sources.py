"""Finds and opens the file that a user means by a model."""

import mmap
import os
from pathlib import Path
from typing import Any

from armrun import limits
from armrun.errors import Error, located, require
from armrun.formats import foreign

SUFFIXES = (".tflite", ".onnx", ".litertlm", ".armrun", ".yaml", ".yml")
MIN_MAPPED_BYTES = 32 << 20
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
        raise Error(f"{path}: it is not a file; give a .tflite, .onnx or .yaml file")
    require(not path.suffix, f"{path}: no such file")
    raise Error(f"{source}: no such file or built-in network; those are {', '.join(names)}")


class Mapped(mmap.mmap):
    """A file's bytes, which the system may drop from memory once they are packed."""

    path: Path
    opened: os.stat_result


def read_bytes(path: Path, is_tflite: bool = False) -> Any:
    """A copy, unless the file is large: a mapping follows a file that is changed while in use."""
    with located(path):
        try:
            # With a buffer, the look at its start would cost a second copy of the whole.
            with path.open("rb", buffering=0) as file:
                if is_tflite and file.seekable():  # a pipe can be read only once
                    foreign.check_is_tflite(file, path.name)
                    file.seek(0)
                opened = os.fstat(file.fileno())
                limits.check_memory(opened.st_size)
                if opened.st_size < MIN_MAPPED_BYTES:
                    return file.read()
                mapped = Mapped(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise Error(f"cannot read it: {error.strerror}") from None
    mapped.path, mapped.opened = path.absolute(), opened
    return mapped


def check_unchanged(content: object) -> None:
    """Refuses a mapped file that was written in place. One that was replaced or removed is safe."""
    content = content.obj if isinstance(content, memoryview) else content
    if isinstance(content, Mapped) and content.path.exists():
        then, now = content.opened, content.path.stat()
        is_changed = (then.st_size, then.st_mtime_ns) != (now.st_size, now.st_mtime_ns)
        if is_changed and os.path.samestat(then, now):
            raise Error("its file was changed while in use; load it again")
