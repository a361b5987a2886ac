"""Locks that leave a forked child with whole plans and whole state."""

import os
import threading
import time
from typing import Any
from weakref import WeakSet

GIVE_WAY_SECONDS = 0.001


class Locked:
    """Has a lock, which a forked child gets afresh: the thread that held it is not there."""

    fork_order = 0  # locks are taken in this order, as they nest

    def __init__(self) -> None:
        self.lock: Any = threading.RLock()
        with _registry:
            _alive.add(self)

    @property
    def delays_fork(self) -> bool:
        """Whether a child could not go on from the middle of what the lock guards."""
        return True


class _GivingWay:
    """Stands for a lock that a fork waits for. A thread in a tight loop would else always win."""

    def __init__(self, lock: Any) -> None:
        self.lock = lock

    def __enter__(self) -> None:
        time.sleep(GIVE_WAY_SECONDS)
        self.lock.acquire()

    def __exit__(self, *_: object) -> None:
        self.lock.release()


_alive: WeakSet[Locked] = WeakSet()
_registry = threading.RLock()
_one_fork = threading.RLock()
_held: list[tuple[Locked, Any]] = []


def _before_fork() -> None:
    _one_fork.acquire()
    with _registry:
        holders = sorted((each for each in _alive if each.delays_fork), key=lambda x: x.fork_order)
    for holder in holders:
        lock = holder.lock
        holder.lock = _GivingWay(lock)
        try:
            lock.acquire()
        finally:
            holder.lock = lock
        _held.append((holder, lock))


def _in_parent() -> None:
    while _held:
        _held.pop()[1].release()
    _one_fork.release()


def _in_child() -> None:
    global _registry, _one_fork
    _registry, _one_fork = threading.RLock(), threading.RLock()
    _held.clear()
    for holder in _alive:
        holder.lock = threading.RLock()


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
