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
from wavescope.executor import (
    START_TIMEOUT_S,
    ExecutorError,
    FatalWorkerError,
    Item,
    Lost,
    MakeWorker,
    Result,
)
from wavescope.jsontext import to_json

# A piece that takes this many workers down with it is the cause, not a bystander.
_MAX_ATTEMPTS = 3
_CONNECT_TIMEOUT_S = 10  # Ray itself retries a dead address for minutes


class _Actor(Generic[Item, Result]):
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
        except FatalWorkerError as error:
            return Lost(str(error))
        except WavescopeError as error:
            return error


@dataclass(slots=True)
class _Slot:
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
        self._slots = _slots(gpu)
        try:
            self.facts = self._start_alike()
        except BaseException:
            self.close()
            raise
        print(f"Ray: {len(self._slots)} workers")

    def map(self, items: Iterable[Item]) -> Iterator[tuple[Item, Result | Lost]]:
        pieces = list(items)
        for slot in self._slots:
            if slot.index is not None:  # left over from a map that was abandoned
                self._launch(slot)
        waiting = deque(range(len(pieces)))
        attempts: Counter[int] = Counter()
        results: dict[int, Result | Lost] = {}
        for wanted, piece in enumerate(pieces):
            while wanted not in results:
                self._dispatch(pieces, waiting)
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
        """Start every slot, and keep the largest group of equal devices."""
        for slot in self._slots:
            self._launch(slot)
        ray.wait([slot.call for slot in self._slots], num_returns=len(self._slots), timeout=START_TIMEOUT_S)
        answers = [_answer(slot) for slot in self._slots]
        started = [answer for answer in answers if isinstance(answer, Mapping)]
        if not started:
            reason = answers[0].reason if isinstance(answers[0], Lost) else answers[0]
            raise ExecutorError(f"No Ray worker could start: {reason}")
        facts = max(sorted(started, key=to_json), key=started.count)
        for slot, answer in zip(list(self._slots), answers, strict=True):
            self._admit(slot, answer, facts)
        return facts

    def _admit(self, slot: _Slot, answer: object, facts: Mapping[str, Any]) -> None:
        slot.call = None
        if answer != facts:
            print(f"Ray: leaving out a device on node {slot.node_id[:8]}, unlike the rest or gone: {answer}")
            ray.kill(slot.actor)
            self._slots.remove(slot)

    def _launch(self, slot: _Slot) -> None:
        if slot.actor is not None:
            ray.kill(slot.actor)
        place = NodeAffinitySchedulingStrategy(slot.node_id, soft=False)
        slot.actor = ray.remote(_Actor).options(scheduling_strategy=place, **slot.resources).remote()
        slot.call = slot.actor.start.remote(self._make_worker)
        slot.index = None
        slot.deadline = time.monotonic() + START_TIMEOUT_S

    def _dispatch(self, pieces: list[Item], waiting: deque[int]) -> None:
        for slot in self._slots:
            if slot.call is None and waiting:
                slot.index = waiting.popleft()
                slot.deadline = time.monotonic() + self._timeout_s
                slot.call = slot.actor.work.remote(pieces[slot.index])

    def _collect(self) -> tuple[int | None, Any]:
        """Wait for one slot to answer or run out of time. Returns its piece, if any, and the answer."""
        busy = {slot.call: slot for slot in self._slots if slot.call is not None}
        if not busy:
            raise ExecutorError("Every Ray worker was lost. Resume the run when the cluster is back.")
        due = min(busy.values(), key=lambda slot: slot.deadline)
        ready, _ = ray.wait(list(busy), timeout=max(0.0, due.deadline - time.monotonic()))
        slot = busy[ready[0]] if ready else due
        index = slot.index
        answer = _answer(slot, self._timeout_s)
        if index is None:
            self._admit(slot, answer, self.facts)
        elif isinstance(answer, WavescopeError | RayTaskError):
            raise answer
        elif isinstance(answer, Lost | RayError):
            self._launch(slot)
        else:
            slot.call = slot.index = None
        return index, answer


def _answer(slot: _Slot, allowed_s: float = START_TIMEOUT_S) -> Any:
    ready, _ = ray.wait([slot.call], timeout=0)
    if not ready:
        return Lost(f"hung for {allowed_s:g} s")
    try:
        return ray.get(slot.call)
    except RayError as error:
        return error


def _join(address: str) -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        head = urlsplit(address if "//" in address else f"//{address}")
        if head.port:
            socket.create_connection((head.hostname, head.port), timeout=_CONNECT_TIMEOUT_S).close()
        ray.init(address=address, log_to_driver=False, logging_level="error")
    except (OSError, ValueError, RuntimeError, RayError) as error:
        raise ExecutorError(f"Cannot join the Ray cluster at {address}: {error}") from error


def _slots(gpu: bool) -> list[_Slot]:
    slots = []
    for node in ray.nodes():
        resources = node["Resources"] if node["Alive"] else {}
        if gpu:
            whole_gpu = {"num_gpus": 1, "num_cpus": 0}
            slots += [_Slot(node["NodeID"], whole_gpu) for _ in range(int(resources.get("GPU", 0)))]
        elif resources.get("CPU"):
            slots.append(_Slot(node["NodeID"], {"num_cpus": resources["CPU"]}))
    if not slots:
        ray.shutdown()
        raise ExecutorError(f"The Ray cluster has no node with a {'GPU' if gpu else 'CPU'}.")
    return slots
