"""A lock that a forked worker never inherits in a held state."""

import os
import threading
import weakref

_LOCKS: "weakref.WeakSet[Lock]" = weakref.WeakSet()


class Lock:
    """Reentrant. The thread that holds a lock at a fork does not exist in the child, to release it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _LOCKS.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


def _renew() -> None:
    for lock in _LOCKS:
        lock._lock = threading.RLock()


os.register_at_fork(after_in_child=_renew)
