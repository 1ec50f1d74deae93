"""One worker on a thread a core, for pieces that only wait for other programs and time nothing."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Generic

from wavescope.environment import core_count
from wavescope.executor import Item, MakeWorker, Result

_MAX_THREADS = 8  # each runs a compiler, which can take a gigabyte


class ThreadExecutor(Generic[Item, Result]):
    """The worker must be safe to call from many threads, and give its programs their own time limits."""

    def __init__(self, make_worker: MakeWorker[Item, Result]) -> None:
        self._worker = make_worker()
        self.facts = self._worker.facts()
        self._pool = ThreadPoolExecutor(min(core_count(), _MAX_THREADS))

    def map(self, items: Iterable[Item]) -> Iterator[tuple[Item, Result]]:
        return self._pool.map(lambda item: (item, self._worker(item)), items)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
