"""Workers on a Ray cluster: one long-lived actor to a whole device, so that compile caches last."""

import os
import socket
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic
from urllib.parse import urlsplit

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from wavescope.errors import WavescopeError
from wavescope.jobs.executors.protocol import (
    START_TIMEOUT_S,
    ExecutorError,
    Item,
    Lost,
    MakeWorker,
    Result,
    SpoiledError,
)
from wavescope.jsontext import to_json

# A piece that takes this many workers down with it is the cause, not a bystander.
_MAX_ATTEMPTS = 3


class _Host(Generic[Item, Result]):
    """The actor. Expected failures are returned, so that Ray does not wrap them in a traceback."""

    def start(self, make_worker: MakeWorker[Item, Result]) -> Mapping[str, Any] | WavescopeError:
        try:
            self._worker = make_worker()
        except WavescopeError as error:
            return error
        return dict(self._worker.facts())

    def work(self, item: Item) -> Result | Lost | WavescopeError:
        try:
            return self._worker(item)
        except SpoiledError as error:
            return Lost(str(error))
        except WavescopeError as error:
            return error


@dataclass(slots=True)
class _Seat:
    """One device. `call` is what its actor is doing: starting if `index` is None, else that piece."""

    node_id: str
    resources: Mapping[str, float]
    actor: Any = None
    call: Any = None
    index: int | None = None
    deadline: float = 0.0


class RayExecutor(Generic[Item, Result]):
    def __init__(
        self, make_worker: MakeWorker[Item, Result], timeout_s: float, address: str, *, gpu: bool
    ) -> None:
        self._make_worker = make_worker
        self._timeout_s = timeout_s
        _join(address)
        self._seats = _seats(gpu)
        try:
            self.facts = self._start_alike()
        except BaseException:
            self.close()
            raise
        print(f"Ray: {len(self._seats)} workers")

    def map(self, items: Iterable[Item]) -> Iterator[tuple[Item, Result | Lost]]:
        pieces = list(items)
        for seat in self._seats:
            if seat.index is not None:  # left over from a map that was abandoned
                self._launch(seat)
        waiting = deque(range(len(pieces)))
        attempts: Counter[int] = Counter()
        results: dict[int, Result | Lost] = {}
        for wanted, piece in enumerate(pieces):
            while wanted not in results:
                self._hand_out(pieces, waiting)
                index, answer = self._collect()
                if index is None:
                    continue
                attempts[index] += 1
                if not isinstance(answer, RayError):
                    results[index] = answer
                elif attempts[index] < _MAX_ATTEMPTS:
                    print("Ray: a worker was lost; its piece goes to the next free one")
                    waiting.appendleft(index)
                else:
                    results[index] = Lost(f"crashed its process {_MAX_ATTEMPTS} times")
            yield piece, results.pop(wanted)

    def close(self) -> None:
        ray.shutdown()  # the actors end with their driver

    def _start_alike(self) -> Mapping[str, Any]:
        """Start every seat, and keep the largest group of equal devices."""
        for seat in self._seats:
            self._launch(seat)
        ray.wait([seat.call for seat in self._seats], num_returns=len(self._seats), timeout=START_TIMEOUT_S)
        answers = [_answer(seat) for seat in self._seats]
        started = [answer for answer in answers if isinstance(answer, Mapping)]
        if not started:
            reason = answers[0].reason if isinstance(answers[0], Lost) else answers[0]
            raise ExecutorError(f"No Ray worker could start: {reason}")
        facts = max(sorted(started, key=to_json), key=started.count)
        for seat, answer in zip(list(self._seats), answers, strict=True):
            self._admit(seat, answer, facts)
        return facts

    def _admit(self, seat: _Seat, answer: object, facts: Mapping[str, Any]) -> None:
        seat.call = None
        if answer != facts:
            print(f"Ray: leaving out a device on node {seat.node_id[:8]}, unlike the rest or gone: {answer}")
            ray.kill(seat.actor)
            self._seats.remove(seat)

    def _launch(self, seat: _Seat) -> None:
        if seat.actor is not None:
            ray.kill(seat.actor)
        place = NodeAffinitySchedulingStrategy(seat.node_id, soft=False)
        seat.actor = ray.remote(_Host).options(scheduling_strategy=place, **seat.resources).remote()
        seat.call = seat.actor.start.remote(self._make_worker)
        seat.index, seat.deadline = None, time.monotonic() + START_TIMEOUT_S

    def _hand_out(self, pieces: list[Item], waiting: deque[int]) -> None:
        for seat in self._seats:
            if seat.call is None and waiting:
                seat.index, seat.deadline = waiting.popleft(), time.monotonic() + self._timeout_s
                seat.call = seat.actor.work.remote(pieces[seat.index])

    def _collect(self) -> tuple[int | None, Any]:
        """Wait for one seat to answer or run out of time. Returns its piece, if any, and the answer."""
        busy = {seat.call: seat for seat in self._seats if seat.call is not None}
        if not busy:
            raise ExecutorError("Every Ray worker was lost. Resume the run when the cluster is back.")
        due = min(busy.values(), key=lambda seat: seat.deadline)
        ready, _ = ray.wait(list(busy), timeout=max(0.0, due.deadline - time.monotonic()))
        seat = busy[ready[0]] if ready else due
        index, answer = seat.index, _answer(seat, self._timeout_s)
        if index is None:
            self._admit(seat, answer, self.facts)
        elif isinstance(answer, WavescopeError | RayTaskError):
            raise answer
        elif isinstance(answer, Lost | RayError):
            self._launch(seat)
        else:
            seat.call = seat.index = None
        return index, answer


def _answer(seat: _Seat, allowed_s: float = START_TIMEOUT_S) -> Any:
    ready, _ = ray.wait([seat.call], timeout=0)
    if not ready:
        return Lost(f"hung for {allowed_s:g} s")
    try:
        return ray.get(seat.call)
    except RayError as error:
        return error


def _join(address: str) -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        head = urlsplit(address if "//" in address else f"//{address}")
        if head.port:  # Ray itself retries a dead address for minutes
            socket.create_connection((head.hostname, head.port), timeout=10).close()
        ray.init(address=address, log_to_driver=False, logging_level="error")
    except (OSError, ValueError, RuntimeError, RayError) as error:
        raise ExecutorError(f"Cannot join the Ray cluster at {address}: {error}") from error


def _seats(gpu: bool) -> list[_Seat]:
    seats = []
    for node in ray.nodes():
        resources = node["Resources"] if node["Alive"] else {}
        if gpu:
            whole_gpu = {"num_gpus": 1, "num_cpus": 0}
            seats += [_Seat(node["NodeID"], whole_gpu) for _ in range(int(resources.get("GPU", 0)))]
        elif resources.get("CPU"):
            seats.append(_Seat(node["NodeID"], {"num_cpus": resources["CPU"]}))
    if not seats:
        ray.shutdown()
        raise ExecutorError(f"The Ray cluster has no node with a {'GPU' if gpu else 'CPU'}.")
    return seats
