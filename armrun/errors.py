"""The exceptions that armrun raises, and how a name is made safe to show."""

import reprlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

MOST_LISTED = 70


class Error(Exception):
    """A failure caused by a file or an argument. The message names the cause and the way out."""


class Unsupported(Error):
    """A backend cannot run a well-formed layer. The next backend in the list may."""


class WrongShapes(Error):
    """A graph cannot run on inputs of these shapes, on any backend."""


class DataDependent(Error):
    """A shape follows values that are known only at run time."""

    def __init__(self, message: str, tensor: Any = None) -> None:
        super().__init__(message)
        self.tensor = tensor  # the one whose values were asked for


def require(condition: object, message: str) -> None:
    if not condition:
        raise Error(message)


@contextmanager
def located(place: object) -> Iterator[None]:
    """Puts a file or a layer in front of the message of any error raised inside.

    A damaged file can hold any numbers, so NumPy's and Python's complaints about them become
    errors too.
    """
    try:
        yield
    except Error as error:
        error.args = (f"{place}: {error}",)
        raise
    except MemoryError:
        raise Error(f"{place}: there is not enough memory for it") from None
    except (ArithmeticError, AssertionError, LookupError, TypeError, ValueError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise Error(f"{place}: its tensors or options are not valid ({cause})") from error


@contextmanager
def failing_as(cause: str) -> Iterator[None]:
    """For a library whose exceptions have no base in common."""
    try:
        yield
    except Exception as error:
        raise Error(f"{cause}: {' '.join(str(error).split())}") from None


def nearest(word: str, known: Iterable[str], noun: str) -> str:
    """The message for an unknown word."""
    import difflib

    names = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower()[:100], names, 1, 0)
    message = f"unknown {noun} {reprlib.repr(word)}"
    if close:
        message += f"; the nearest is {names[close[0]]!r}"
    if 1 < len(names) <= MOST_LISTED:
        message += f" (known: {', '.join(names.values())})"
    return message


def printable(text: object) -> str:
    """Spells out control characters, so that a name cannot drive the terminal or break a row."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))
