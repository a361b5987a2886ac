"""Lets Ctrl-C through a library call that cannot be paused, by waiting for it from outside."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

QUICK_SECONDS = 0.3
Result = TypeVar("Result")


class Waiter:
    """A call that is interrupted goes on in the background, and the next one waits for it.

    A thread costs tens of microseconds, so it is used only until a call has proved `is_quick`.
    """

    def __init__(self) -> None:
        self.is_quick = False
        self._thread: tuple[threading.Thread, Future[Any]] | None = None

    def run(self, call: Callable[[], Result]) -> Result:
        self.finish()
        outcome, start = Future[Result](), time.monotonic()

        def work() -> None:
            try:
                outcome.set_result(call())
            except BaseException as error:
                outcome.set_exception(error)

        self._thread = threading.Thread(target=work, name="armrun", daemon=True), outcome
        self._thread[0].start()
        self.finish()
        self.is_quick = time.monotonic() - start < QUICK_SECONDS
        return outcome.result()

    def finish(self) -> None:
        # An interrupted `join` would take the thread for ended.
        if self._thread and self._thread[0] in threading.enumerate():
            self._thread[1].exception()  # waits
        self._thread = None
