"""One worker in a child process, replaced when it crashes or hangs."""

import multiprocessing
import os
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Any, Generic

from wavescope.errors import WavescopeError
from wavescope.executor import (
    START_TIMEOUT_S,
    ExecutorError,
    FatalWorkerError,
    Item,
    Lost,
    MakeWorker,
    Result,
)
from wavescope.processes import kill_tree, process_group


class LocalExecutor(Generic[Item, Result]):
    def __init__(self, make_worker: MakeWorker[Item, Result], timeout_s: float) -> None:
        self._make_worker = make_worker
        self._timeout_s = timeout_s
        self._group = ExitStack()
        try:
            self.facts = self._start()
        except BaseException:
            self._group.close()
            raise

    def map(self, items: Iterable[Item]) -> Iterator[tuple[Item, Result | Lost]]:
        for item in items:
            if not self._process.is_alive():
                self._start()
            with suppress(BrokenPipeError):  # reported as a crash, just below
                self._pipe.send(item)
            yield item, self._receive(self._timeout_s)

    def close(self) -> None:
        if self._process.is_alive() and self._process.pid:
            kill_tree(self._process.pid)
        self._group.close()
        self._process.join()
        self._pipe.close()

    def _start(self) -> Mapping[str, Any]:
        context = multiprocessing.get_context("spawn")  # CUDA and OpenMP do not survive a fork
        self._pipe, theirs = context.Pipe()
        self._group.close()  # what a crashed worker had started
        group = self._group.enter_context(process_group())
        self._process = context.Process(target=_serve, args=(self._make_worker, theirs, group), daemon=True)
        self._process.start()
        theirs.close()
        facts: Mapping[str, Any] | Lost = self._receive(START_TIMEOUT_S)
        if isinstance(facts, Lost):
            raise ExecutorError(f"The worker could not start: {facts.reason}.")
        return facts

    def _receive(self, timeout_s: float) -> Any:
        try:
            answer = self._pipe.recv() if self._pipe.poll(timeout_s) else Lost(f"hung for {timeout_s:g} s")
        except (EOFError, ConnectionResetError):
            self._process.join()
            answer = Lost(f"crashed its process (exit code {self._process.exitcode})")
        if isinstance(answer, Lost | Exception):
            self.close()
        if isinstance(answer, Exception):
            raise answer
        return answer


def _serve(make_worker: MakeWorker[Item, Result], pipe: Connection, group: int) -> None:
    # Killed from outside with its group, since a hung kernel may never let one of its own threads run.
    try:
        os.setpgid(0, group)
    except PermissionError:  # the group has ended with the parent
        return
    try:
        worker = make_worker()
        pipe.send(dict(worker.facts()))
        while True:
            pipe.send(worker(pipe.recv()))
    except FatalWorkerError as error:
        pipe.send(Lost(str(error)))
    except WavescopeError as error:
        pipe.send(error)
    except Exception:
        with suppress(BrokenPipeError):  # the parent has gone
            pipe.send(RuntimeError(f"in the worker:\n{traceback.format_exc()}"))
