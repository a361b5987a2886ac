"""Reading and writing users' files. A file that is written is whole or is left as it was."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from armrun.errors import Error, require

NAME_CHARACTERS = 80


def read_text(path: Path, limit_bytes: int) -> str:
    with path.open("rb") as file:
        content = file.read(limit_bytes + 1)
    if len(content) > limit_bytes:
        raise Error(f"it is longer than {limit_bytes} bytes, the limit for such a file")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Error(f"it is not UTF-8 text (at byte {error.start}); save it as UTF-8") from None


def files_under(folder: Path) -> list[Path]:
    """In order of name, with subfolders and without what is hidden."""
    found = (path for path in folder.rglob("[!.]*") if not path.is_dir())
    return sorted(path for path in found if "/." not in f"/{path.relative_to(folder)}")


def check_writable(path: Path) -> None:
    require(not path.is_dir(), f"cannot write {path}: it is a folder; name a file")
    place = path if path.exists() else path.resolve().parent
    has_place = path.exists() or place.is_dir()
    require(has_place, f"cannot write {path}: there is no folder {path.parent}")
    require(os.access(place, os.W_OK), f"cannot write {path}: permission denied")


class _Checked(io.BufferedRandom):
    """Hides its descriptor. Pillow and NumPy write straight to one, and can miss a short write."""

    def fileno(self) -> int:
        raise io.UnsupportedOperation("fileno")


@contextmanager
def replace(path: str | Path) -> Iterator[BinaryIO]:
    """Opens a binary file that takes the place of `path` when the block ends well."""
    path = Path(path)
    check_writable(path)
    target = path.resolve()
    partial = target.with_name(f".armrun-{os.urandom(6).hex()}.part")
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout, which must stay what it is
            yield (content := io.BytesIO())
            path.write_bytes(content.getbuffer())
            return
        with _Checked(io.FileIO(partial, "x+")) as file:
            yield file
        if target.exists():
            partial.chmod(target.stat().st_mode)
        partial.replace(target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: str | Path, text: str) -> None:
    with replace(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def file_name(name: str) -> str:
    """A model's or a layer's name as a part of one file name."""
    return re.sub(r"[^\w-]+", "_", name, flags=re.ASCII).strip("_-")[-NAME_CHARACTERS:]
