"""Has workers time what is not yet known, and hands on the results in batches."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from wavescope.executor import Executor, Lost
from wavescope.tuning.live.orders import TimingOrder
from wavescope.tuning.shapes.mapping import Config, Shape, key
from wavescope.tuning.trials import LOST, Trial

_SAVE_EVERY_S = 2
_TOGETHER = 128  # configs in one order, so that a crash or a timeout costs little


class Dispatcher:
    """`measure` is the tuning loop's view: each pair of shape and config is timed once, ever."""

    def __init__(
        self,
        executor: Executor[Any, Any],
        interleave: bool,
        known: Iterable[Trial] = (),
        save: Callable[[list[Trial]], None] = lambda _: None,
        report: Callable[[int, str], None] = lambda *_: None,
    ) -> None:
        """With `interleave` a shape's configs go to one worker together, and otherwise one by one."""
        self._executor = executor
        self._together = _TOGETHER if interleave else 1
        self._save, self._report = save, report
        self._known: dict[tuple[str, str], Trial] = {}
        self._crashed: set[str] = set()
        self._remember(known)

    @property
    def crashed(self) -> frozenset[str]:
        return frozenset(self._crashed)

    def measure(self, stage: str, orders: Sequence[TimingOrder]) -> list[Trial]:
        unsaved: list[Trial] = []
        saved_at = time.monotonic()
        self._report(len(self._known), stage)
        try:
            for trials in self._run(orders, self._together):
                self._remember(trials)
                self._report(len(self._known), stage)
                unsaved += trials
                if time.monotonic() - saved_at > _SAVE_EVERY_S:
                    batch, unsaved, saved_at = unsaved, [], time.monotonic()
                    self._save(batch)
        finally:
            if unsaved:
                self._save(unsaved)
        pairs = dict.fromkeys(_pair(order.shape, config) for order in orders for config in order.configs)
        return [self._known[pair] for pair in pairs if pair in self._known]

    def _run(self, orders: Sequence[TimingOrder], together: int) -> Iterator[list[Trial]]:
        """When a worker is lost, its shape and config wait until the culprit is known."""
        lost: list[tuple[TimingOrder, Lost]] = []
        held: set[str] = set()
        for order, answer in self._executor.map(self._pieces(orders, together, held)):
            if isinstance(answer, Lost):
                lost.append((order, answer))
                held |= {key(order.shape), *map(key, order.configs)}
            else:
                yield answer
        if lost:
            yield from self._isolate(lost, orders)
            yield from self._run(orders, together)

    def _isolate(
        self, lost: Sequence[tuple[TimingOrder, Lost]], orders: Sequence[TimingOrder]
    ) -> Iterator[list[Trial]]:
        """The shape is at fault if it loses a worker with no config at all. Else a group is tried singly."""
        alone = {key(order.shape): replace(order, configs=[]) for order, _ in lost}
        verdicts = {key(order.shape): answer for order, answer in self._executor.map(alone.values())}
        for order in self._pieces(orders, _TOGETHER, set()):
            if isinstance(verdict := verdicts.get(key(order.shape)), Lost):
                yield _failures(order, f"making the inputs or the reference {verdict.reason}")
        for order, answer in lost:
            if len(order.configs) > 1:
                yield from self._run([order], 1)
            elif not isinstance(verdicts[key(order.shape)], Lost):
                yield _failures(order, LOST + answer.reason, crashed=True)

    def _pieces(self, orders: Sequence[TimingOrder], together: int, held: set[str]) -> Iterator[TimingOrder]:
        asked: set[tuple[str, str]] = set()
        for order in orders:
            pairs = {_pair(order.shape, config): config for config in order.configs}
            fresh = [
                config for pair, config in pairs.items() if pair not in self._known and pair not in asked
            ]
            asked |= pairs.keys()
            for start in range(0, len(fresh), together):
                barred = self._crashed | held
                configs = [config for config in fresh[start : start + together] if key(config) not in barred]
                if configs and key(order.shape) not in held:
                    yield replace(order, configs=configs, crashed=self.crashed)

    def _remember(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            self._known[_pair(trial.shape, trial.config)] = trial
            if trial.crashed:
                self._crashed.add(key(trial.config))


def _failures(order: TimingOrder, reason: str, crashed: bool = False) -> list[Trial]:
    return [Trial(order.shape, config, None, None, 0, "failed", reason, crashed) for config in order.configs]


def _pair(shape: Shape, config: Config) -> tuple[str, str]:
    return key(shape), key(config)
