"""The exceptions that armrun raises."""

from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """A failure caused by a file or an argument. The message names the cause and the way out."""


class Unsupported(Error):
    """A backend cannot run a well-formed layer. The next backend in the list may."""


class DataDependent(Error):
    """A shape follows values that are known only at run time."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Error(message)


@contextmanager
def located(place: object) -> Iterator[None]:
    """Puts a file or a layer in front of the message of any error raised inside."""
    try:
        yield
    except Error as error:
        error.args = (f"{place}: {error}",)
        raise
